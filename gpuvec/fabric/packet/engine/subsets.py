"""The stages of a sprint's tick that skip idle lanes, where hosts have very many.

Each finds the few lanes that it has work for, and runs the rules of `step` on those alone. To find
them without a pass over all, a sprint keeps notes on each run of consecutive lanes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.packet.engine import flows, hosts
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.step import Stage, move_on, next_boundary, run_stage
from gpuvec.fabric.packet.engine.support import calendar, tiles, turns
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import quotient, set_at, take

_RUN = 64  # lanes
_NO_COUNT = np.iinfo(np.int32).max


class Noted(NamedTuple):
    """A state, and the notes [host, run]."""

    state: State
    next_turns: Array  # see `next_in_line`
    counter: Array  # none of the run's flows is released before this counter
    threshold: Array  # reaches this


def suit(shape: Shape) -> bool:
    """Not where feedback acts on lanes that get none: late notices, or a shared control's."""
    return shape.sparse and not (shape.notices or (shape.per_connection and shape.shared_keys))


def with_notes(shape: Shape, state: State) -> Noted:
    """Which rule nothing out as yet."""
    zeros = jnp.zeros((shape.graph.hosts, -(-shape.lanes // _RUN)), jnp.int32)
    return Noted(state, jnp.full(zeros.shape, turns.UNKNOWN, jnp.int64), zeros, zeros)


def without_notes(params: Params, noted: Noted) -> State:
    """With a cursor in every lane again, so that `step` could go on from it."""
    lanes = noted.state.lanes
    cursor = jnp.minimum(take(lanes.cursor, params.lanes.first), params.lanes.end)
    return noted.state._replace(lanes=lanes._replace(cursor=cursor))


def run(stage: Stage, shape: Shape, params: Params, state: State, tick: Array) -> State:
    """With its events, which are of that tick, in the digest."""
    state, log = run_stage(stage, shape, params, state)
    return state.digested(shape, log, tick)


def _run_of(shape: Shape, lane: Array) -> Array:
    """Its place in the flattened notes."""
    host, runs = quotient(lane, shape.lanes), -(-shape.lanes // _RUN)
    return host * runs + quotient(lane - host * shape.lanes, _RUN)


def _with_run(shape: Shape, state: State, host: Array, run: Array) -> tuple[State, Array]:
    """And the first of its lanes. A host's last run is filled up from the one before."""
    size = min(_RUN, shape.lanes)
    first = serial.kept(jnp.minimum(run * _RUN, shape.lanes - size))
    return tiles.with_run(state, host, first, size), first


def _start(shape: Shape, params: Params, noted: Noted) -> Noted:
    chosen, noted = _among_released(flows.starting, shape, params, noted, renew=True)

    def act(few: State) -> State:
        return run(flows.start_flows, shape, params, few, few.tick)

    return tiles.for_each(chosen, lambda tile, noted: _on_line(shape, tile, act, noted), noted)


def _time(shape: Shape, params: Params, noted: Noted) -> Noted:
    if not shape.timed:
        return noted

    def time(tile: Array, state: State) -> State:
        return tiles.on_line(tile, lambda few: flows.time_flows(shape, params, few)[0], state)

    chosen, _ = _among_released(flows.timing, shape, params, noted, renew=False)
    return noted._replace(state=tiles.for_each(chosen, time, noted.state))


def _among_released(
    choose: Callable[[Shape, Params, State], Array],
    shape: Shape,
    params: Params,
    noted: Noted,
    renew: bool,
) -> tuple[Array, Noted]:
    """[host, lane] Those chosen in runs where a flow may be released, or was as the tick began."""
    state = noted.state

    def look(place: Array, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
        (chosen, counter, threshold), at = so_far, serial.unravel(place, noted.counter.shape)
        host, run = (x.astype(jnp.int32) for x in at)
        few, first = _with_run(shape, state, host, run)
        chosen = lax.dynamic_update_slice(
            chosen, serial.kept(choose(shape, params, few)), (host, first)
        )
        if not renew:
            return chosen, counter, threshold
        which, least = _awaited(params, few)
        return chosen, serial.write(counter, at, which), serial.write(threshold, at, least)

    reached = (take(state.counters, noted.counter) if shape.counters else 0) >= noted.threshold
    start: tuple[Array, ...] = jnp.zeros_like(state.lanes.received), noted.counter, noted.threshold
    chosen, counter, threshold = serial.for_each(reached, look, start)
    return chosen, noted._replace(counter=counter, threshold=threshold)


def _awaited(params: Params, few: State) -> tuple[Array, Array]:
    """A counter, and the least count at which it releases a flow: 0 if they wait for several."""
    waiting, spec = flows.waiting(few.lanes), few.lanes.look_up
    counters = spec(params.flows.wait)
    counter = jnp.where(waiting, counters, 0).max()
    thresholds = jnp.where(counters == counter, spec(params.flows.threshold), 0)
    return counter, jnp.where(waiting, thresholds, _NO_COUNT).min()


def _send(shape: Shape, params: Params, noted: Noted) -> Noted:
    state = noted.state

    def ready(host: Array, run: Array) -> tuple[Array, Array, Array]:
        few, first = _with_run(shape, state, host, run)
        credit = hosts.paced_credits(shape, params, few)[1][0]
        lane = first + jnp.arange(len(credit), dtype=jnp.int32)
        return lane, few.lanes.flow[0], (credit > 0) & (lane >= run * _RUN)

    known = noted.next_turns
    if not _credit_is_the_lanes_own(shape):
        known = jnp.full_like(known, turns.UNKNOWN)
    line, known = turns.next_in_line(shape, state.last_served, known, _RUN, ready)

    def act(few: State) -> State:
        return run(hosts.send, shape, params, few, few.tick)

    return _on_line(shape, line, act, noted._replace(next_turns=known))


def _credit_is_the_lanes_own(shape: Shape) -> bool:
    """Whether it changes only as its flow starts, sends or hears. A user's window may not."""
    others = shape.paced, shape.detours, shape.queued, shape.off_network, shape.goes_back
    return shape.control.cls.is_built_in and not any(others)


def _on_line(shape: Shape, line: Array, act: Callable[[State], State], noted: Noted) -> Noted:
    """For what can change the lanes' credits."""
    (lane, there), known = tiles.lanes_of(line), noted.next_turns
    if _credit_is_the_lanes_own(shape):
        known = set_at(known, _run_of(shape, lane), jnp.int64(turns.UNKNOWN), there)
    return noted._replace(state=tiles.on_line(line, act, noted.state), next_turns=known)


def _cross_boundary(shape: Shape, params: Params, noted: Noted) -> Noted:
    """Also finishes and loads flows, while their lanes are at hand."""
    tick, arrived, word = noted.state.tick, noted.state.at_hosts.words, shape.chunk_word
    state, _ = move_on(shape, params, noted.state)
    chosen = calendar.lanes_with_news(shape, state)
    if shape.off_network:
        chosen |= flows.ending(shape, params, state).ravel()
    if shape.counters:  # or else nothing waits for a flow to be received, and its news will come
        lane = word.unpack(arrived).lane
        signal = take(params.flows.signal_received, jnp.maximum(take(state.lanes.flow, lane), 0))
        chosen = set_at(chosen, lane, jnp.bool_(True), (arrived < word.empty) & (signal >= 0))

    def settle(tile: Array, noted: Noted) -> Noted:
        def act(few: State) -> State:
            news = calendar.read_news(shape, few, *tiles.lanes_of(tile))
            few = hosts.take_feedback(shape, params, few, news)
            # A tile is one row, so its flows count as the first host's.
            counts = few.finished_by_host
            few = few._replace(finished_by_host=serial.read(counts, 0)[None])
            few = run(flows.finish_flows, shape, params, few, tick)
            return few._replace(finished_by_host=serial.write(counts, 0, few.finished_by_host))

        return _load(shape, params, tile, _on_line(shape, tile, act, noted))

    return tiles.for_each(chosen, settle, noted._replace(state=state))


def _load(shape: Shape, params: Params, tile: Array, noted: Noted) -> Noted:
    """Only a lane that has just become free can take a flow. A stream's first keeps its cursor."""
    state, plan, (lane, there) = noted.state, params.lanes, tiles.lanes_of(tile)
    lanes, first, end = state.lanes, take(plan.first, lane), take(plan.end, lane)
    few = lanes._replace(flow=take(lanes.flow, lane), cursor=take(lanes.cursor, first))
    free = there & (few.flow < 0) & (few.cursor < end)

    def below(bound: Array) -> Array:
        """The place in the tile of its first lane from that one on."""
        return (there.T & (bound > lane.T)).sum(axis=0, dtype=jnp.int32)[None]

    def load(old: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        own = plan._replace(end=end, first=below(first), last=below(take(plan.last, lane) + 1) - 1)
        loaded, _ = flows.load_flows(shape, params._replace(lanes=own), state._replace(lanes=few))
        return (
            set_at(old[0], lane, loaded.lanes.flow, free),
            set_at(old[1], first, loaded.lanes.cursor, free),
            set_at(old[2], _run_of(shape, lane), jnp.int32(0), free),
        )

    old = lanes.flow, lanes.cursor, noted.threshold
    flow, cursor, threshold = serial.when(free.any(), load, old)
    state = state._replace(lanes=lanes._replace(flow=flow, cursor=cursor))
    return noted._replace(state=state, threshold=threshold)


def _done_already(shape: Shape, params: Params, noted: Noted) -> Noted:
    return noted


IN_PLACE_OF: dict[Stage, Callable[[Shape, Params, Noted], Noted]] = {
    flows.start_flows: _start,
    hosts.send: _send,
    next_boundary: _cross_boundary,
    flows.finish_flows: _done_already,
    flows.load_flows: _done_already,
    flows.time_flows: _time,
}
