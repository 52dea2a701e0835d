"""A task's life: it is released, starts, drains if it is a transfer, is received, and finishes."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.flow.engine import neighbours, places, timers
from gpuvec.fabric.flow.engine.params import Params
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.sharing import drains_at
from gpuvec.fabric.flow.engine.state import State, Times
from gpuvec.fabric.flow.engine.support import (
    Where,
    count,
    each,
    gather,
    in_turn,
    kept,
    scatter,
    when,
)
from gpuvec.fabric.model.columns import NONE
from gpuvec.runtime.serial import window

_MOST_ROWS = 4096  # that join at once on a GPU


def _behind(state: State) -> Array:
    if state.backlog is None:
        return jnp.zeros((), bool)
    return jnp.greater(state.backlog.released.left + state.backlog.started.left, 0)


def busy(shape: Shape, state: State) -> Array:
    """Whether tasks still have something to do at this boundary."""
    return (timers.first(shape, state.timers)[0] <= state.tick) | _behind(state)


def attend(shape: Shape, params: Params, state: State) -> State:
    """To the tasks of one block that are due, once the last block is dealt with."""
    block, free = timers.first(shape, state.timers)[1], ~_behind(state)
    until = jnp.where(free & (state.sharing.unfixed.length == 0), state.tick, -1)
    later, due = timers.expire(shape, state.timers, block, until)
    start, end = (window(x, block * shape.block, shape.block) for x in state.times[::2])
    phase = jnp.where(start < 0, 0, jnp.where(end < 0, 1, 2))
    phase = kept(jnp.where(due, phase, NONE).astype(jnp.int32))

    def onward(rule: Callable[..., State], own: Array, where: Where, state: State) -> State:
        return rule(shape, params, block * shape.block + own, where, state)

    state = state._replace(timers=later)
    for number, rule in enumerate((_start, _drain, _end)):
        state = each(shape, phase == number, partial(onward, rule), state)
    if (backlog := state.backlog) is None:
        return state
    released, _, waiter, any_released = backlog.released.take(shape.block)
    started, own, row, any_started = backlog.started.take(min(shape.sending, _MOST_ROWS))
    block = jnp.where(free, block, backlog.block)
    state = state._replace(
        backlog=backlog._replace(block=block, released=released, started=started)
    )
    state = _release(shape, params, waiter, any_released, state)
    return places.join(shape, params, block * shape.block + own, row, any_started, state)


def _boundary_after(params: Params, time_ns: Array) -> Array:
    """The end of the tick that holds it."""
    return lax.div(time_ns, jnp.asarray(params.tick_ns)) + 1


def _set_timer(shape: Shape, task: Array, tick: Array, where: Where, state: State) -> State:
    return state._replace(timers=timers.set_for(shape, state.timers, task, tick, where))


def _start(shape: Shape, params: Params, task: Array, where: Where, state: State) -> State:
    work, path = gather((params.tasks.work, params.tasks.path), task)
    now, ends = state.tick * params.tick_ns, state.tick + work
    times = Times(now, *(jnp.where(work > 0, ends * params.tick_ns - x, -1) for x in (1, 0)))
    state = state._replace(times=scatter(shape, "set", state.times, task, times, where))
    state = when(shape, where & (work > 0), partial(_set_timer, shape, task, ends), state)
    first, stop = (gather(params.paths.first_row, path + more) for more in (0, 1))
    if state.backlog is None:
        return in_turn(first, stop, partial(places.join, shape, params, task), state)
    started = state.backlog.started.refilled(first, stop, where)
    return state._replace(backlog=state.backlog._replace(started=started))


def _drain(shape: Shape, params: Params, task: Array, where: Where, state: State) -> State:
    """A transfer that was slowed keeps its timer, which then only has to be set again."""
    lead, specs = gather(state.leads, task), gather(params.tasks, task)
    own = kept(gather(state.sending, lead))
    drains, rate = drains_at(own), jnp.maximum(own.rate, 1)
    drained = where & (drains <= state.tick)
    last_ns = lax.div(own.left_at(state.tick - 1) * params.tick_ns + rate - 1, rate)
    received = (state.tick - 1) * params.tick_ns + last_ns + specs.arrive_ns
    end = received + specs.ack_ns
    due = _boundary_after(params, jnp.where(specs.signal_received < 0, end - 1, received))
    times = scatter(shape, "set", state.times[1:], task, (received, end), drained)
    left = scatter(shape, "set", state.sending.left, lead, 0, drained)
    state = state._replace(
        times=Times(state.times.start, *times),
        sending=state.sending._replace(left=left),
        timers=timers.set_for(shape, state.timers, task, jnp.where(drained, due, drains), where),
    )
    return when(shape, drained, partial(neighbours.disturb, shape, lead), state)


def _end(shape: Shape, params: Params, task: Array, where: Where, state: State) -> State:
    """It is received, or finishes, or both."""
    (_, received, end), now = gather(state.times, task), state.tick * params.tick_ns
    is_received, finishes = where & (received >= now - params.tick_ns), where & (end <= now)
    specs = gather(params.tasks, task)
    counters = jnp.append(specs.signal_received, specs.signal_finished)
    finish = partial(_set_timer, shape, task, _boundary_after(params, end - 1))
    state = when(shape, where & ~finishes, finish, state)
    state = state._replace(finished=state.finished + count(finishes))
    raised = jnp.append(is_received, finishes) & (counters >= 0)
    return each(shape, raised, partial(_signal, shape, params, counters), state)


def _signal(
    shape: Shape, params: Params, counters: Array, signal: Array, where: Where, state: State
) -> State:
    """Raises a counter, and finds the tasks that this releases."""
    counter = jnp.maximum(gather(counters, signal), 0)
    old = kept(gather(state.counts, counter))
    # No count is negative, but the test has them read before they are written.
    state = state._replace(counts=scatter(shape, "add", state.counts, counter, old >= 0, where))
    first, stop = (gather(params.gates.released, x) for x in (old, gather(state.counts, counter)))
    if state.backlog is None:
        return in_turn(first, stop, partial(_release, shape, params), state)
    claims = scatter(shape, "set", state.backlog.claims, counter, signal, where)
    speaks = where & (gather(claims, counter) == signal)
    released = state.backlog.released.refilled(first, stop, speaks)
    return state._replace(backlog=state.backlog._replace(released=released, claims=claims))


def _release(shape: Shape, params: Params, waiter: Array, where: Where, state: State) -> State:
    """Sets the timer of a task whose counter has reached its threshold."""
    task = gather(params.gates.waiters, waiter)
    earliest, gap = gather(params.starts, task)
    return _set_timer(shape, task, jnp.maximum(earliest, state.tick + gap), where, state)
