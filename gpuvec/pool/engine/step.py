"""One seed from step to step. `vmap`, `jit` and `jax.enable_x64` go around these.

Under `vmap` every stage costs its time in every step. So a step offers each stage its turn, in an
order that lets one step carry a frame from its sender, through the router, to its receiver.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.pool.engine import containers, ledger, network, nodes, policies, scheduler
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import (
    Area,
    ClientState,
    Events,
    HostState,
    HostView,
    LeaseTable,
    SchedulerState,
    Staged,
    State,
)
from gpuvec.pool.engine.support import earliest, first, least, or_never, pick, whole
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import Jobs, Kind
from gpuvec.runtime.arrays import bits
from gpuvec.runtime.batch import check_seed
from gpuvec.runtime.digest import event_hash


class Phase(IntEnum):
    """The model's order within a tick, after two that finish what another has begun."""

    SEND = 0
    GRANT = 1
    CLOSE = 2
    CHANGE = 3
    SUBMIT = 4
    BEACON = 5
    FORWARD = 6
    ARRIVE = 7
    EXPIRE = 8
    PASS = 9
    DONE = 10


def _table(columns: Any, rows: int, **values: int) -> Any:
    """A named tuple of arrays, which are 0 unless given a value."""
    return columns(*(jnp.full(rows, values.get(name, 0), jnp.int64) for name in columns._fields))


def init(shape: Shape, params: Params, seed: ArrayLike) -> State:
    """The state of `seed` before anything has happened."""
    check_seed(seed)
    zero, by_client = whole(0), jnp.zeros(shape.clients, jnp.int64)
    known = jnp.full(shape.hosts, not shape.segments)
    view = _table(HostView, shape.hosts, expiry=NEVER, owner=-1)
    state = State(
        seed=jnp.asarray(seed, jnp.uint32),
        tick=zero,
        short=zero,
        jobs=_table(Jobs, shape.jobs, start=-1, host=-1, end=-1, settled=-1),
        clients=ClientState(by_client, by_client, zero, zero, zero, zero, zero),
        hosts=_table(HostState, shape.hosts),
        view=view._replace(known=known, gpu_due=containers.no_gpus_due(shape, params)),
        leases=_table(LeaseTable, shape.leases, job=-1, closes=NEVER),
        queue=containers.empty_queue(shape),
        scheduler=SchedulerState(changed=jnp.bool_(False), granting=zero - 1, grantee=zero),
        network=network.init_network(shape) if shape.segments else None,
        in_use=Area(zero, zero, zero),
        waiting=Area(zero, zero, zero),
        events=zero,
        digest=(jnp.uint32(0), jnp.uint32(0)),
    )
    state = policies.begin(shape, params, state)
    return nodes.plan_clients(shape, params, nodes.plan_hosts(shape, params, state))


def last_tick(params: Params, state: State) -> Array:
    """Where the run ends, as things stand."""
    clients = state.clients
    given_up = jnp.minimum(clients.last_progress + params.patience, params.latest_end)
    early = jnp.where(clients.settled == clients.submitted, clients.last_settled, given_up)
    return jnp.where(params.open_ended & (clients.due.min() >= NEVER), early, params.latest_end)


def next_turn(shape: Shape, params: Params, state: State) -> list[Array]:
    """When the next thing happens, and its phase. A stage acts only when it is its turn."""
    hosts, scheduler, lan = state.hosts, state.scheduler, state.network
    times = {
        Phase.CLOSE: least(state.leases.closes),
        Phase.SUBMIT: least(state.clients.due),
        Phase.PASS: or_never(scheduler.changed & (state.queue.length > 0), state.tick),
        Phase.DONE: last_tick(params, state),
    }
    if shape.failing:
        times[Phase.CHANGE] = least(jnp.minimum(hosts.scheduled_due, hosts.random_due))
    if lan is not None:
        times |= {
            Phase.SEND: or_never(lan.outbox.kind > 0, state.tick),
            Phase.GRANT: or_never(scheduler.granting >= 0, state.tick),
            Phase.BEACON: least(hosts.beacon_due),
            Phase.FORWARD: least(lan.routing.due),
            Phase.ARRIVE: least(lan.arriving.due),
            Phase.EXPIRE: least(state.view.expiry),
        }
    return earliest(times, unless=state.short > 0, then=(state.tick, Phase.DONE))


def arrive(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """A frame reaches the nodes of a segment, and those that it concerns act on it."""
    lan = state.lan
    segment = first(lan.arriving.due == state.tick)
    frame = containers.peek(lan.arriving, segment)
    arriving = containers.pop(lan.arriving, segment, acts)
    state, kind = state._replace(network=lan._replace(arriving=arriving)), pick(acts, frame.kind)

    state, beacon = scheduler.hear_beacon(shape, params, state, kind == int(Kind.BEACON), frame)
    # A beacon's subject is a host, which need not be within the table of jobs.
    job = pick(frame.subject < shape.jobs, frame.subject)
    frame = frame._replace(subject=job)
    requested, done = kind == int(Kind.JOB_REQUEST), kind == int(Kind.JOB_DONE)
    state, request = scheduler.hear_request(shape, params, state, requested, job)
    state, grant = nodes.hear_grant(shape, params, state, kind == int(Kind.LEASE_GRANT), frame)
    overheard = done & (segment == params.scheduler_segment)
    state = ledger.release(shape, params, state, overheard, frame.lease)
    completed = done & (segment == frame.target)
    completion = Events(completed, state.tick, Kind.COMPLETE, job, frame.node)
    return ledger.settle(state, completed, job), [*beacon, *request, *grant, completion]


# Stages that write a column of jobs come before those that read it, or XLA would copy the column.
_STAGES: dict[Phase, Callable[[Shape, Params, State, Array], Staged]] = {
    Phase.SUBMIT: nodes.submit,
    Phase.CLOSE: nodes.close,
    Phase.CHANGE: nodes.change,
    Phase.GRANT: scheduler.grant,
    Phase.BEACON: nodes.beacon,
    Phase.SEND: network.send,
    Phase.FORWARD: network.forward,
    Phase.ARRIVE: arrive,
    Phase.EXPIRE: scheduler.expire,
    Phase.PASS: scheduler.make_pass,
}
_INSTANT = (Phase.CLOSE, Phase.SUBMIT, Phase.PASS)  # those that need no network


def step(shape: Shape, params: Params, state: State) -> tuple[State, tuple[Events, ...]]:
    """The state after the next few things have happened, and their events."""
    log: list[Events] = []
    for phase, stage in _STAGES.items():
        if not (shape.failing if phase is Phase.CHANGE else shape.segments or phase in _INSTANT):
            continue
        with jax.named_scope(stage.__name__):
            now, turn = next_turn(shape, params, state)
            acts = turn == int(phase)
            state = state._replace(tick=pick(acts, now, state.tick))
            state, events = stage(shape, params, state, acts)
        log += events
    with jax.named_scope("digest"):
        (high, low), count = state.digest, state.events
        for happened, *fields in log:
            more_high, more_low = event_hash(*map(bits, fields))
            high += jnp.where(happened, more_high, 0).sum(dtype=jnp.uint32)
            low += jnp.where(happened, more_low, 0).sum(dtype=jnp.uint32)
            count += whole(happened).sum()
    return state._replace(digest=(high, low), events=count), tuple(log)
