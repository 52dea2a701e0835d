"""Calls the methods of queue orders and placements, and checks what they return.

A wrong type or shape is refused while the program is traced. A wrong value shows only in the run,
so each function also gives the bits of `Mistake`, which stop the seed.
"""

from enum import IntFlag
from typing import Any

import jax.numpy as jnp
from jax import Array

from gpuvec.inputs.errors import InputError
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Placement, Queue, QueueOrder
from gpuvec.runtime.policies import as_array, as_state, call, wrong_result

_PLACE = "the place of a waiting job or -1, alone or in a pair with the free GPUs of each host"
_KEY = "an integer within ±(2**58 - 1)"
_HOST = "the number of a host with room for the job, as `cluster.best` does"


class Mistake(IntFlag):
    """The value that was impossible. The engine keeps the lower bits for its full arrays."""

    KEY = 32
    GROUP = 64
    PLACE = 128
    FREE = 256
    HOST = 512
    RANK = 1024


def refuse_mistakes(order: QueueOrder, placement: Placement, bits: int) -> None:
    """Raise the error for the first mistake among these bits, if there is one."""
    groups = f"an integer from 0 to {order.groups - 1}, unless `groups` is raised"
    for mistake, policy, method, got, wanted in (
        (Mistake.KEY, order, "key", "a key out of range", _KEY),
        (Mistake.GROUP, order, "group", "a group that does not exist", groups),
        (Mistake.PLACE, order, "choose", "a place at which no job waits", _PLACE),
        (Mistake.FREE, order, "choose", "GPUs that are not free", "from 0 to `cluster.free`"),
        (Mistake.HOST, placement, "choose", "a host that is full or does not exist", _HOST),
        (Mistake.RANK, order, "preemption_rank", "a rank out of range", _KEY),
    ):
        if bits & mistake:
            raise wrong_result(policy, method, got, wanted)


def _bit(mistake: Mistake, made: Array) -> Array:
    return jnp.where(made, jnp.int64(mistake.value), 0)


def _integer(policy: QueueOrder | Placement, method: str, *arguments: Any) -> Array:
    value = call(policy, method, *arguments)
    return as_array(policy, method, value, "one integer", "iub").astype(jnp.int64)


def initial_state(policy: QueueOrder | Placement, cluster: Cluster) -> Any:
    return as_state(policy, "init", call(policy, "init", cluster))


def next_state(
    policy: QueueOrder | Placement, job: Job, cluster: Cluster, state: Any, *more: Array
) -> Any:
    return as_state(policy, "update", call(policy, "update", job, cluster, state, *more), state)


def rank(order: QueueOrder, job: Job, now_us: Array) -> Array:
    return jnp.clip(_integer(order, "preemption_rank", job, now_us), 1 - NEVER, NEVER - 1)


def demoted_in(order: QueueOrder, job: Job) -> Array:
    """At least 1, so that the clock moves on."""
    return jnp.clip(_integer(order, "demoted_in", job), 1, NEVER)


def waits_as(order: QueueOrder, job: Job, now_us: Array) -> tuple[Array, Array, Array, Array]:
    """What a job keeps while it waits: its key, group and rank. And then the mistakes.

    With `by_size`, the caller knows the group.
    """
    if not (isinstance(order.groups, int) and order.groups >= 1):
        raise InputError(f"{order.name}.groups: set it to a whole number, 1 or more")
    own = group = jnp.int64(0)
    if order.preempts != "never":
        own = _integer(order, "preemption_rank", job, now_us)
    key = own if order.preempts == "always" else _integer(order, "key", job)
    mistakes = _bit(Mistake.RANK, (own <= -NEVER) | (own >= NEVER))
    mistakes = jnp.where(
        mistakes > 0, mistakes, _bit(Mistake.KEY, (key <= -NEVER) | (key >= NEVER))
    )
    if not order.by_size:
        group = _integer(order, "group", job)
        mistakes |= _bit(Mistake.GROUP, (group < 0) | (group >= order.groups))
    return key, group, own, mistakes


def next_place(
    order: QueueOrder, queue: Queue, cluster: Cluster, state: Any
) -> tuple[Array, Array, Array, Array]:
    """The place of the next job, the GPUs [host] that it may have, whether it may join each host's
    shared ones, and the mistakes.
    """
    choice, hosts = call(order, "choose", queue, cluster, state), cluster.free.shape
    given: Any = choice if isinstance(choice, tuple) and len(choice) in (2, 3) else (choice,)
    unrestricted = None, cluster.free, jnp.ones(hosts, bool)
    place, free, joinable = given + unrestricted[len(given) :]
    place = as_array(order, "choose", place, _PLACE).astype(jnp.int64)
    joinable = as_array(order, "choose", joinable, _PLACE, "b", hosts)
    mistakes = _bit(Mistake.PLACE, (place != -1) & (queue.job(place).gpus == 0))
    if given[1:]:
        free = as_array(order, "choose", free, _PLACE, shape=hosts).astype(jnp.int64)
        mistakes |= _bit(Mistake.FREE, ((free < 0) | (free > cluster.free)).any())
    return place, free, joinable, mistakes


def next_host(
    placement: Placement, job: Job, cluster: Cluster, state: Any
) -> tuple[Array, Array, Array]:
    """The job's host, the host to start from if it spans, and the mistakes."""
    host = call(placement, "choose", job, cluster, state)
    host = as_array(placement, "choose", host, _HOST).astype(jnp.int64)
    has_room = (jnp.arange(len(cluster.free)) == host) & (cluster.free >= job.gpus)
    start = _integer(placement, "span_from", job, cluster, state)
    return host, start, _bit(Mistake.HOST, ~(job.spans | has_room.any()))
