"""One seed from event to event, and what it leaves behind."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.flow.engine import neighbours, places, sharing, tasks, timers
from gpuvec.fabric.flow.engine.params import Params
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.state import Backlog, Places, Sending, Sharing, State, Times
from gpuvec.fabric.flow.engine.support import List, Ranges, gather, repeat, when
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.transfers import UNCAPPED, WHOLE
from gpuvec.runtime.arrays import quotient, remainder
from gpuvec.runtime.batch import check_seed

_ROUNDS_ON_GPU = 2  # in a step
_EFFORT = 2**15  # rows that a CPU visits in a step, which so takes some milliseconds
_AN_EVENT = 8  # costs about as much as so many rows


def init(shape: Shape, params: Params, seed: ArrayLike) -> State:
    """The state of `seed` at boundary 0."""
    check_seed(seed)
    by_task, room = shape.timer_levels[0], shape.room
    short, long = (partial(jnp.zeros, dtype=dtype) for dtype in (jnp.int32, jnp.int64))
    released, started = Ranges.none(2 * shape.block), Ranges.none(shape.block)
    backlog = Backlog(short(()), released, started, short(shape.counters))
    return State(
        seed=jnp.asarray(seed, jnp.uint32),
        tick=long(()),
        epoch=short(()),
        finished=short(()),
        times=Times(*[long(by_task) - 1] * 3),
        timers=timers.new(
            shape, jnp.where(params.tasks.waits, timers.NEVER, params.starts.earliest)
        ),
        counts=jnp.asarray(params.gates.first),
        backlog=backlog if shape.backend == "gpu" else None,
        leads=short(by_task),
        places=Places(short(room) + NONE, short(room), short(room), long(room)),
        sending=Sending(*[long(room)] * 3),
        free=List(shape.sending - 1 - jnp.arange(room, dtype=jnp.int32), jnp.int32(shape.sending)),
        reach=short(()),
        stale=jnp.bool_(False),
        rings=neighbours.no_rings(shape),
        sharing=Sharing(
            round=long(()),
            unfixed=List.empty(shape),
            changed=List.empty(shape),
            bid=long(room),
            spare=long(shape.links),
            weight=long(shape.links),
            undercut=long(shape.links),
            pooled=jnp.bool_(False),
            bids=long(room) + UNCAPPED if shape.long else None,
            fixed=long(room) if shape.long else None,
        ),
        effort=short(()),
        booked=long(shape.routings * shape.rows),
        overflowed=jnp.bool_(False),
    )


def _settled(shape: Shape, state: State) -> Array:
    return ~(tasks.busy(shape, state) | state.stale | (state.sharing.unfixed.length > 0))


def done(shape: Shape, params: Params, state: State) -> Array:
    stopped = _settled(shape, state) & jnp.greater_equal(state.tick, params.time_limit)
    return jnp.equal(state.finished, params.task_count) | stopped | state.overflowed


def _attend_to_tasks(shape: Shape, params: Params, state: State) -> State:
    def wanted(state: State) -> Array:
        return tasks.busy(shape, state) & ~state.overflowed

    return repeat(shape, wanted, partial(tasks.attend, shape, params), state)


def _share_links(shape: Shape, params: Params, state: State) -> State:
    ready = (
        state.stale
        & ~tasks.busy(shape, state)
        & (state.sharing.unfixed.length == 0)
        & ~state.overflowed
    )
    state = when(shape, ready, partial(sharing.reopen, shape, params), state)
    rounds = partial(sharing.share, shape, params)
    return repeat(
        shape, lambda state: state.sharing.unfixed.length > 0, rounds, state, _ROUNDS_ON_GPU
    )


def next_event(shape: Shape, params: Params, state: State) -> Array:
    """The boundary at which a task is due or the faults change."""
    return jnp.minimum(
        gather(params.epochs.start, state.epoch + 1), timers.first(shape, state.timers)[0]
    )


def _jump(shape: Shape, params: Params, state: State) -> State:
    """To the next boundary at which anything happens."""
    jumps = _settled(shape, state) & ~done(shape, params, state)
    tick = jnp.minimum(next_event(shape, params, state), params.time_limit)
    begins = jumps & (tick == gather(params.epochs.start, state.epoch + 1))
    state = state._replace(tick=jnp.where(jumps, tick, state.tick))
    return places.enter_epoch(shape, params, begins, state)


def step(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """Some work later. On a GPU that is at most one boundary, and may be only a part of one."""

    def onward(state: State) -> State:
        for stage in _jump, _attend_to_tasks, _share_links:
            with jax.named_scope(stage.__name__):
                state = stage(shape, params, state)
        return state._replace(effort=state.effort + _AN_EVENT)

    def wanted(state: State) -> Array:
        return (state.effort < _EFFORT) & ~done(shape, params, state)

    return repeat(shape, wanted, onward, state._replace(effort=0 * state.effort)), None


def progress(shape: Shape, params: Params, state: State) -> Array:
    return state.finished.astype(jnp.float32) / jnp.asarray(params.task_count, jnp.float32)


class Totals(NamedTuple):
    """The arguments of `flow_outcome`. They end with the shape's spare entries."""

    start_ns: Array
    received_ns: Array
    end_ns: Array
    sent: Array
    carried: Array


def totals(shape: Shape, params: Params, state: State) -> Totals:
    """What has happened by the boundary at which the seed is done."""
    now, (start, received, end) = state.tick * params.tick_ns, state.times
    left = jnp.where(end < 0, places.bytes_left(state, state.leads), 0)
    return Totals(
        start_ns=jnp.where(start < now, start, -1),
        received_ns=jnp.where(received < now, received, -1),
        end_ns=jnp.where(end <= now, end, -1),
        sent=jnp.where(start < 0, 0, params.tasks.size - left),
        carried=carried(shape, params, state),
    )


def carried(shape: Shape, params: Params, state: State) -> Array:
    """[link] Bytes of payload. Their sums with the weights need two words."""
    left = jnp.where(state.places.task == NONE, 0, places.bytes_left(state, jnp.arange(shape.room)))
    moved = state.booked.at[state.places.row].add(-left).reshape(shape.routings, shape.rows, 1)
    high, low = (
        jnp.zeros(shape.links, jnp.int64).at[params.paths.links].add(part * params.paths.weights)
        for part in (quotient(moved, WHOLE), remainder(moved, WHOLE))
    )
    return jnp.asarray(gather(high + quotient(low, WHOLE), params.links.stand_in))
