"""One seed from step to step. `vmap`, `jit` and `jax.enable_x64` go around these.

Under `vmap` every stage costs its time in every step. So a step offers each stage its turn, in an
order that lets one step carry a frame from its sender, through the router, to its receiver.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.pool.engine import arrivals, bookings, buses, clients, hosts, queue, running, scheduler
from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import (
    Area,
    Clients,
    Events,
    Hosts,
    Jobs,
    Leases,
    Scheduler,
    Staged,
    State,
    View,
)
from gpuvec.pool.engine.tools import whole
from gpuvec.pool.engine.turns import Phase, next_turn
from gpuvec.runtime.arrays import bits, pin
from gpuvec.runtime.batch import check_seed
from gpuvec.runtime.digest import event_hash


def init(shape: Shape, params: Params, seed: ArrayLike) -> State:
    """The state of `seed` before anything has happened."""
    check_seed(seed)
    zero = whole(0)
    by_job, by_host = jnp.zeros(shape.jobs, jnp.int64), jnp.zeros(shape.hosts, jnp.int64)
    by_lease, by_client = jnp.zeros(shape.leases, jnp.int64), jnp.zeros(shape.clients, jnp.int64)
    unset = dict.fromkeys(["start", "host", "end", "settled"], by_job - 1)
    state = State(
        seed=jnp.asarray(seed, jnp.uint32),
        tick=zero,
        short=zero,
        jobs=Jobs(**dict.fromkeys(Jobs._fields, by_job) | unset),
        clients=Clients(by_client, by_client, zero, zero, zero, zero, zero),
        hosts=Hosts(**dict.fromkeys(Hosts._fields, by_host)),
        view=View(
            known=jnp.full(shape.hosts, not shape.segments),
            expiry=by_host + NEVER,
            failures=by_host,
            booked=by_host,
            owner=by_host - 1,
            used=by_host,
            gpu_due=bookings.no_gpus_due(shape, params),
        ),
        leases=Leases(
            **dict.fromkeys(Leases._fields, by_lease)
            | {"job": by_lease - 1, "closes": by_lease + NEVER}
        ),
        queue=queue.init_queue(shape),
        scheduler=Scheduler(cursor=zero, changed=jnp.bool_(False), granting=zero - 1, grantee=zero),
        network=buses.init_network(shape) if shape.segments else None,
        in_use=Area(zero, zero, zero),
        waiting=Area(zero, zero, zero),
        events=zero,
        digest=(jnp.uint32(0), jnp.uint32(0)),
    )
    return clients.begin(shape, params, hosts.begin(shape, params, state))


# Stages that write a column of jobs come before those that read it, or XLA would copy the column.
_STAGES: dict[Phase, Callable[[Shape, Params, State, Array], Staged]] = {
    Phase.SUBMIT: clients.submit,
    Phase.CLOSE: running.close,
    Phase.CHANGE: hosts.change,
    Phase.GRANT: scheduler.grant,
    Phase.BEACON: hosts.beacon,
    Phase.SEND: buses.send,
    Phase.FORWARD: buses.forward,
    Phase.ARRIVE: arrivals.arrive,
    Phase.EXPIRE: scheduler.expire,
    Phase.PASS: scheduler.make_pass,
}
_INSTANT = (Phase.CLOSE, Phase.CHANGE, Phase.SUBMIT, Phase.PASS)  # those that need no network


def step(shape: Shape, params: Params, state: State) -> tuple[State, tuple[Events, ...]]:
    """The state after the next few things have happened, and their events."""
    log: list[Events] = []
    for phase, stage in _STAGES.items():
        if not (shape.segments or phase in _INSTANT) or (
            phase is Phase.CHANGE and not shape.failing
        ):
            continue
        with jax.named_scope(stage.__name__):
            turn = next_turn(shape, params, state)
            acts = turn.phase == int(phase)
            state = state._replace(tick=pin(jnp.where(acts, turn.now, state.tick)))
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
