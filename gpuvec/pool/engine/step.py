"""One seed from step to step. `vmap`, `jit` and `jax.enable_x64` go around these.

Under `vmap` every stage costs its time in every step. So a step offers each stage its turn, in an
order that lets one step carry a frame from its sender, through the router, to its receiver.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine import (
    buses,
    ledger,
    network,
    nodes,
    outlook,
    queueing,
    runs,
    scheduler,
    usage,
)
from gpuvec.pool.engine.beacons import send_beacons
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.racks import begin_sprint, next_change, next_close
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.shortcuts import when
from gpuvec.pool.engine.state import (
    ABSENT,
    FREE,
    Area,
    ClientState,
    Events,
    HostState,
    HostView,
    LeaseTable,
    Progress,
    SchedulerState,
    State,
)
from gpuvec.pool.engine.support import (
    digested,
    earliest,
    emit,
    first,
    least,
    numbers,
    or_never,
    pick,
    whole,
)
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import Jobs, Kind
from gpuvec.runtime.arrays import take
from gpuvec.runtime.batch import check_seed

SPRINT = 8192  # steps of one seed between two pauses, which take some milliseconds


class Phase(IntEnum):
    """The model's order within a tick, after two that finish what another has begun."""

    SEND = 0
    GRANT = 1
    CLOSE = 2
    CHANGE = 3
    DRAIN = 4
    SUBMIT = 5
    BEACON = 6
    FORWARD = 7
    ARRIVE = 8
    EXPIRE = 9
    PASS = 10
    DONE = 11


def _table(columns: Any, rows: int, *unused: str, **values: int) -> Any:
    """A named tuple of arrays, which are 0 unless given a value, and None if they are unused."""
    return columns(
        *(
            None if name in unused else jnp.full(rows, values.get(name, 0), jnp.int64)
            for name in columns._fields
        )
    )


def _unless(**needed: object) -> list[str]:
    return [name for name, is_needed in needed.items() if not is_needed]


def _empty_view(shape: Shape, params: Params) -> HostView:
    tables = "gpu_due", "holder", "parts", "shared_due"
    unused = _unless(drained_until=shape.drains, roomiest=shape.sharing)
    view: HostView = _table(HostView, shape.hosts, *tables, *unused, expiry=NEVER, owner=-1)
    due = outlook.no_gpus_due(shape, params)
    return view._replace(
        known=jnp.full(shape.hosts, not shape.segments),
        unbooked=jnp.asarray(params.hosts.gpus, jnp.int32),
        gpu_due=due if shape.looks_ahead else None,
        holder=jnp.where(due == 0, jnp.int32(FREE), ABSENT) if shape.holds else None,
        parts=jnp.full_like(due, -1) if shape.sharing else None,
        shared_due=jnp.zeros_like(due) if shape.sharing and shape.looks_ahead else None,
    )


def init(shape: Shape, params: Params, seed: ArrayLike) -> State:
    """The state of `seed` before anything has happened."""
    check_seed(seed)
    zero, by_client = whole(0), jnp.zeros(shape.clients, jnp.int64)
    by_draw, spans_network = jnp.zeros(shape.draws, jnp.int64), shape.spanning and shape.segments
    of_jobs = _unless(
        preemptions=shape.preempts, lost=shape.loses_work, wait=shape.resumes, timed_out=shape.kills
    )
    of_leases = _unless(
        place=shape.revoking or shape.preempts,
        width=shape.spanning,
        due=shape.looks_ahead,
        grants=spans_network,
        sender=spans_network,
        speed=shape.speeds,
        ends=shape.demotes,
        slot=shape.sharing,
        started=shape.loses_work,
        **dict.fromkeys(("delay", "computing", "length"), shape.resumes or shape.kills),
        **dict.fromkeys(("left", "service"), shape.preempts),
    )
    leases = _table(LeaseTable, shape.leases, *of_leases, job=-1, closes=NEVER)
    state = State(
        seed=jnp.asarray(seed, jnp.uint32),
        tick=zero,
        short=zero,
        jobs=_table(Jobs, shape.jobs, *of_jobs, start=-1, host=-1, end=-1, settled=-1, wait=-1),
        progress=_table(Progress, shape.jobs) if shape.resumes else None,
        clients=ClientState(by_client, by_client, zero, zero, zero, zero, zero),
        hosts=_table(HostState, shape.hosts),
        view=_empty_view(shape, params),
        leases=leases._replace(spare=numbers(leases.job)),
        queue=queueing.empty_queue(shape),
        scheduler=SchedulerState(
            changed=jnp.bool_(False),
            leased=zero,
            granting=zero - 1,
            grantee=zero,
            claimant=zero - 1 if shape.preempts else None,
            drains=zero if shape.drains else None,
        ),
        network=network.init_network(shape) if shape.segments else None,
        usage=usage.no_usage(shape) if shape.users else None,
        in_use=Area(by_draw, by_draw, by_draw),
        waiting=Area(zero, zero, zero),
        events=zero,
        digest=(jnp.uint32(0), jnp.uint32(0)),
    )
    state = queueing.begin(shape, params, state)
    return nodes.plan_clients(shape, params, nodes.plan_hosts(shape, params, state))


def last_tick(params: Params, state: State) -> Array:
    """Where the run ends, as things stand."""
    clients = state.clients
    given_up = jnp.minimum(clients.last_progress + params.patience, params.latest_end)
    early = jnp.where(clients.settled == clients.submitted, clients.last_settled, given_up)
    return jnp.where(params.open_ended & (clients.due.min() >= NEVER), early, params.latest_end)


def _times(shape: Shape, params: Params, state: State) -> dict[Phase, Array]:
    """When each phase next has something to do."""
    hosts, scheduler, lan = state.hosts, state.scheduler, state.network
    times = {
        Phase.CLOSE: next_close(state),
        Phase.SUBMIT: least(state.clients.due),
        Phase.PASS: or_never(scheduler.changed & (state.queue.length > 0), state.tick),
        Phase.DONE: last_tick(params, state),
    }
    if shape.failing:
        times[Phase.CHANGE] = next_change(state)
    if shape.drains:
        times[Phase.DRAIN] = take(params.drains.time, scheduler.drains)
    if lan is not None:
        times |= {
            Phase.SEND: or_never(lan.outbox.kind > 0, state.tick),
            Phase.GRANT: or_never(scheduler.granting >= 0, state.tick),
            Phase.BEACON: least(hosts.beacon_due),
            Phase.FORWARD: least(lan.routing.due),
            Phase.ARRIVE: least(lan.arriving.due),
            Phase.EXPIRE: least(state.view.expiry),
        }
    return times


def next_turn(shape: Shape, params: Params, state: State) -> list[Array]:
    """When the next thing happens, and its phase. A stage acts only when it is its turn."""
    times = _times(shape, params, state)
    return earliest(times, unless=state.short > 0, then=(state.tick, Phase.DONE))


def arrive(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """A frame reaches the nodes of a segment, and those that it concerns act on it."""
    lan = state.lan
    segment = first(lan.arriving.due == state.tick)
    heard = buses.peek(lan.arriving, segment)
    arriving = buses.pop(lan.arriving, segment, acts)
    state, kind = state._replace(network=lan._replace(arriving=arriving)), pick(acts, heard.kind)

    # A beacon's subject is a host, which need not be within the table of jobs.
    job = pick(heard.subject < shape.jobs, heard.subject)
    frame, done = heard._replace(subject=job), kind == int(Kind.JOB_DONE)
    hearers: list[tuple[Array, Callable[..., State], Any]] = [
        (kind == int(Kind.BEACON), scheduler.hear_beacon, heard),
        (kind == int(Kind.JOB_REQUEST), scheduler.hear_request, job),
        (kind == int(Kind.LEASE_GRANT), nodes.hear_grant, frame),
        (done & (segment == params.scheduler_segment), ledger.release, frame.lease),
    ]
    for concerned, hear, what in hearers:
        state = when(state, concerned, partial(hear, shape, params), what)
    completed = done & (segment == frame.target)
    return emit(ledger.settle(state, completed, job), completed, Kind.COMPLETE, job, frame.node)


Stage = Callable[[Shape, Params, State, Array], State]


def _stages(shape: Shape) -> dict[Phase, Stage]:
    """Those that write a column of jobs come before those that read it, or XLA would copy it."""
    every: list[tuple[Phase, Stage, object]] = [
        (Phase.SUBMIT, nodes.submit, True),
        (Phase.CLOSE, runs.close, True),
        (Phase.CHANGE, nodes.change, shape.failing),
        (Phase.DRAIN, scheduler.drain, shape.drains),
        (Phase.GRANT, scheduler.grant, shape.segments),
        (Phase.BEACON, nodes.beacon, shape.segments),
        (Phase.SEND, network.send, shape.segments),
        (Phase.FORWARD, network.forward, shape.segments),
        (Phase.ARRIVE, arrive, shape.segments),
        (Phase.EXPIRE, scheduler.expire, shape.segments),
        (Phase.PASS, scheduler.make_pass, True),
    ]
    return {phase: stage for phase, stage, is_needed in every if is_needed}


def _take_turns(shape: Shape, params: Params, state: State, stages: dict[Phase, Stage]) -> State:
    for phase, stage in stages.items():
        with jax.named_scope(stage.__name__):
            now, turn = next_turn(shape, params, state)
            acts = turn == int(phase)
            state = state._replace(tick=pick(acts, now, state.tick))
            state = when(state, acts, partial(stage, shape, params))
    return state


def step(shape: Shape, params: Params, state: State) -> tuple[State, tuple[Events, ...]]:
    """The state after the next few things have happened, and their events."""
    state = _take_turns(shape, params, state, _stages(shape))
    with jax.named_scope("digest"):
        return digested(state, state.log)._replace(log=()), state.log


def sprint(shape: Shape, params: Params, state: State) -> State:
    """One seed on a CPU, many steps later. A stage does no work unless it is its turn."""

    def goes_on(carried: tuple[Array, State]) -> Array:
        return (carried[0] < SPRINT) & (next_turn(shape, params, carried[1])[1] != int(Phase.DONE))

    def take_step(carried: tuple[Array, State]) -> tuple[Array, State]:
        (taken, state), stages = carried, _stages(shape)
        if stages.pop(Phase.BEACON, None):
            acts = next_turn(shape, params, state)[1] == int(Phase.BEACON)
            times = _times(shape, params, state)
            until = reduce(jnp.minimum, (times[other] for other in times if other != Phase.BEACON))
            state, sent = send_beacons(shape, params, state, acts, until, SPRINT - taken)
            taken += sent
        return taken + 1, _take_turns(shape, params, state, stages)

    start = whole(0), begin_sprint(shape, state)
    return lax.while_loop(goes_on, take_step, start)[1]._replace(racks=None)
