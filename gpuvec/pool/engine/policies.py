"""Shows the engine's arrays to the queue order and the placement, and takes their answers."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine import containers
from gpuvec.pool.engine.ledger import client_of, limit_of
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.support import either, first, numbers, pick, row, shift, stop, whole
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Queue
from gpuvec.runtime.arrays import bits, pin, take

# The operations that XLA is known to put in one kernel. It aborts on some others, such as a sort.
_PLAIN = re.compile(
    r"add|sub|mul|div|rem|neg|abs|sign|max|min|clamp|and|or|xor|not|eq|ne|[lg][te]|shift_\w+|jit"
    r"|select_n|convert_element_type|broadcast_in_dim|reshape|squeeze|concatenate|stack|unstack"
    r"|iota|slice|dynamic_slice|gather|reduce_(sum|max|min|and|or)|argmin|argmax|cumsum"
    r"|exp|log|sqrt|integer_pow|floor|ceil|round"
)


def _job(shape: Shape, params: Params, state: State, number: Array) -> Job:
    own, client = row(state.jobs, number), client_of(params, state, number)
    # Where none can span, a constant says so, and XLA drops what is done for those that do.
    spans = own.gpus > params.largest_host if shape.spanning else jnp.bool_(False)
    limit = limit_of(params, state, number)
    return Job(number, client, own.gpus, spans, limit, own.submit, own.restarts, state.seed)


def _cluster(shape: Shape, params: Params, state: State) -> Cluster:
    view, sizes = state.view, jnp.asarray(params.hosts.gpus)

    def gpu_due() -> Array:
        if not shape.looks_ahead:
            raise ValueError("it looks ahead; set `looks_ahead = True` in its class")
        return view.gpu_due

    def free_by(time: ArrayLike) -> Array:
        due = containers.gpus_due_by(gpu_due(), jnp.clip(whole(time), 0, NEVER - 1))
        return pick(view.known, due)

    def fit_time(job: Job) -> Array:
        arguments = gpu_due(), jnp.where(view.known, sizes, 0), whole(job.gpus)
        on_one = containers.time_for_one_host(*arguments)
        if not shape.spanning:
            return on_one
        return pick(job.spans, containers.time_for_whole_hosts(shape, *arguments), on_one)

    free = pick(view.known, sizes - view.booked)
    return Cluster(sizes, free, jnp.asarray(params.largest_host), state.tick, free_by, fit_time)


def _queue(shape: Shape, params: Params, state: State) -> Queue:
    queue = state.queue

    def find(bound: ArrayLike) -> Array:
        return containers.find(shape, queue, jnp.broadcast_to(whole(bound), (shape.groups,)))

    def job(place: ArrayLike) -> Job:
        at = jnp.clip(whole(place), 0, shape.jobs - 1)
        waits = (at == place) & (shape.in_order or take(queue.key, at) < NEVER)
        found = _job(shape, params, state, take(queue.job, at))
        return either(waits, found, jax.tree.map(jnp.zeros_like, found))._replace(seed=state.seed)

    least_keys = containers.least_keys(shape, queue)
    return Queue(queue.length, jnp.asarray(params.sizes), least_keys, find, job)


def _checked(shape: Shape, state: State, mistakes: Array, where: Array) -> State:
    return stop(state, mistakes, where) if shape.checks_policies else state


def begin(shape: Shape, params: Params, state: State) -> State:
    """Give both policies their initial states."""
    cluster = _cluster(shape, params, state)
    scheduler = state.scheduler._replace(
        queue_state=calls.initial_state(shape.queue.bind(params.queue), cluster),
        placement_state=calls.initial_state(shape.placement.bind(params.placement), cluster),
    )
    return state._replace(scheduler=scheduler)


def enqueue(
    shape: Shape,
    params: Params,
    state: State,
    where: Array,
    job: Array,
    place: Array,
    restarts: Array,
) -> State:
    """The job waits at its place, with the key and the group that the queue order gives it."""
    seen = _job(shape, params, state, job)._replace(restarts=restarts)
    order, sizes = shape.queue.bind(params.queue), jnp.asarray(params.sizes)
    key, group, mistakes = calls.key_and_group(order, seen, sizes)
    group = jnp.clip(group, 0, shape.groups - 1) if shape.groups > 1 else whole(0)
    state = state._replace(
        queue=containers.insert(shape, state.queue, place, key, group, where),
        waiting=shift(params, state.waiting, state.tick, whole(1), where),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )
    return _checked(shape, state, mistakes, where)


def choose_job(
    shape: Shape, params: Params, state: State, acts: Array
) -> tuple[State, Array, Array, Array]:
    """Whether the queue order chooses a job that fits, its place, and the GPUs that it may have."""
    order, cluster = shape.queue.bind(params.queue), _cluster(shape, params, state)
    old = state.scheduler.queue_state
    place, free, mistakes = calls.next_place(order, _queue(shape, params, state), cluster, old)
    chosen = jnp.bool_(True) if shape.in_order else place >= 0
    mistakes = mistakes if shape.checks_policies else whole(0)
    answer = chosen, jnp.clip(place, 0, shape.jobs - 1), free, mistakes
    # A GPU would otherwise read the queue again after the pass has changed it, from a copy.
    chosen, place, free, mistakes = lax.optimization_barrier(answer)
    state, free = _checked(shape, state, mistakes, acts), pin(free)
    job = _job(shape, params, state, take(state.queue.job, place))
    found = pin(acts & chosen & cluster.fits(job.gpus, free))
    new = either(found, calls.next_state(order, job, cluster, old), old)
    state = state._replace(scheduler=state.scheduler._replace(queue_state=new))
    return state, found, place, free


def choose_hosts(
    shape: Shape, params: Params, state: State, where: Array, number: Array, free: Array
) -> tuple[State, Array]:
    """[host] The GPUs that the job uses where the placement puts it, given those that are free."""
    placement, old = shape.placement.bind(params.placement), state.scheduler.placement_state
    job = _job(shape, params, state, number)
    cluster = replace(_cluster(shape, params, state), free=free)
    last, start, mistakes = calls.next_host(placement, job, cluster, old)
    used = jnp.where(numbers(free) == (last := pin(last)), job.gpus, 0)
    if shape.spanning:
        several, last_of_several = _whole_hosts(cluster, job.gpus, start)
        used, last = pick(job.spans, several, used), jnp.where(job.spans, last_of_several, last)
    new = either(where, calls.next_state(placement, job, cluster, old, last), old)
    state = state._replace(scheduler=state.scheduler._replace(placement_state=new))
    return _checked(shape, state, mistakes, where), used


def _whole_hosts(cluster: Cluster, gpus: Array, start: Array) -> tuple[Array, Array]:
    """The GPUs [host] that a job uses on wholly free hosts from `start` on, and the last host."""
    host, empty = numbers(cluster.free), jnp.where(cluster.free == cluster.gpus, cluster.free, 0)
    wrapped = host < start
    before = pin(empty.cumsum()) - empty - jnp.where(wrapped, empty, 0).sum()
    used = pin(jnp.clip(gpus - before - jnp.where(wrapped, empty.sum(), 0), 0, empty))
    turn = pin(host + jnp.where(wrapped, len(host), 0))
    return used, first(turn == jnp.where(used > 0, turn, -1).max())


def suits_one_kernel(shape: Shape) -> bool:
    """Whether a step has only plain operations, as tracing the policies on stand-ins shows."""

    def call_all() -> None:
        order, placement = (
            own.bind({key: jnp.ones(size, dtype) for key, size, dtype in own.traced})
            for own in (shape.queue, shape.placement)
        )
        one, lengths = whole(1), (shape.hosts, shape.sizes, shape.groups)
        hosts, sizes, keys = (jnp.ones(length, jnp.int64) for length in lengths)
        job = Job(one, one, one, one > 0, one, one, one, bits(one))
        cluster = Cluster(hosts, hosts, one, one, lambda _: hosts, lambda _: one)
        own, other = calls.initial_state(order, cluster), calls.initial_state(placement, cluster)
        calls.key_and_group(order, job, sizes)
        calls.next_place(order, Queue(one, sizes, keys, lambda _: one, lambda _: job), cluster, own)
        calls.next_state(order, job, cluster, own)
        calls.next_host(placement, job, cluster, other)
        calls.next_state(placement, job, cluster, other, one)

    with jax.enable_x64(True):
        operations = re.findall(r" = (\w+)", str(jax.make_jaxpr(call_all)()))
    return not shape.sorts_hosts and all(map(_PLAIN.fullmatch, operations))
