"""The order in which a host sends and receives, worked out for a whole tick at once."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.support.packing import Chunk
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import pin, quotient, remainder, take

# A turn is one sortable number: the round, the flow's place in a round, and its lane.
_FIELD = 2**24  # above any number of flows
_ROUND = _FIELD**2
_NO_TURN = 2**62
UNKNOWN = -1


def _first_turns(flow: Array, last_served: Array, lane: Array) -> Array:
    return ((flow - last_served - 1) & (_FIELD - 1)).astype(jnp.int64) * _FIELD + lane


def next_in_line(
    shape: Shape,
    last_served: Array,
    known: Array,
    size: int,
    ready: Callable[[Array, Array], tuple[Array, Array, Array]],
) -> tuple[Array, Array]:
    """For a sprint: the line [host, slot + 1] of the only lanes that can have a turn, and `known`.

    They are a host's first ready ones in a round. `ready(host, run)` gives the lanes of a run of
    that `size`, their flows, and whether each is ready. `known[host, run]` is its next turn, by
    flow and lane, or UNKNOWN. That holds until one of the run's lanes changes or is in the line.
    """
    (hosts, runs), count = known.shape, shape.layout.sent_slots + 1

    def of_host(host: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
        last, own = serial.read(last_served, host), serial.read(both[1], host)

        def turned(turns: Array, places: Array) -> Array:
            """Counted from a flow that is so many places earlier."""
            moved = turns + places.astype(jnp.int64) * _FIELD & _ROUND - 1
            return jnp.where((turns >= 0) & (turns < _NO_TURN), moved, turns)

        def visit(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            """The run with the earliest turn gives it up. Unknown ones come first, with none."""
            place, turn, earliest, line = carry
            lane, real = remainder(turn, _FIELD).astype(jnp.int32), turn >= 0
            run = jnp.where(real, quotient(lane, size), turn.astype(jnp.int32) + runs)
            lanes, flows, able = ready(host, pin(run))
            turns = _first_turns(flows, last, lanes.astype(jnp.int64))
            following = pin(jnp.where(able & (turns > turn), turns, _NO_TURN)).min()
            earliest = pin(jnp.where(jnp.arange(runs, dtype=jnp.int32) == run, following, earliest))
            line = serial.write(line, (host, place), jnp.where(real, host * shape.lanes + lane, -1))
            return place + real.astype(jnp.int32), earliest.min(), earliest, line

        def wanted(carry: tuple[Array, ...]) -> Array:
            return (carry[0] < count) & (carry[1] < _NO_TURN)

        own = pin(jnp.where(own < 0, jnp.arange(-runs, 0, dtype=jnp.int64), turned(own, -last - 1)))
        start: tuple[Array, ...] = jnp.int32(0), own.min(), own, both[0]
        *_, own, line = lax.while_loop(wanted, visit, start)
        return line, serial.write(both[1], host, turned(own, last + 1))

    return serial.count_to(hosts, of_host, (jnp.full((hosts, count), -1, jnp.int32), known))


class Turns:
    """Each round goes through the flows by number, from the one after `last_served[host]`.

    A lane has a turn in each of `credit[host, lane]` rounds. The attributes are [slot, host].
    """

    def __init__(self, shape: Shape, flow: Array, last_served: Array, credit: Array) -> None:
        self._shape, self._last_served = shape, last_served
        self._quota = pin(jnp.clip(credit, 0, shape.layout.sent_slots + 1))
        lanes = flow.shape[1]
        own = jnp.arange(lanes, dtype=jnp.int64)
        self._first = pin(_first_turns(flow, last_served[:, None], own))
        self._turn = self._coming(slots := shape.layout.sent_slots)
        self.taken = self._turn < _NO_TURN
        self.more = self._quota.sum(axis=1) > slots  # [host] whether it has turns beyond them
        host = jnp.arange(len(flow), dtype=jnp.int32)[None]
        self.lane = host * lanes + remainder(self._turn, _FIELD).astype(jnp.int32)
        self.round = quotient(self._turn, _ROUND)

    def _coming(self, count: int) -> Array:
        first, quota = self._first, self._quota

        def following(turn: Array, _: None) -> tuple[Array, Array]:
            this_round = (turn[:, None] & -_ROUND) + first
            coming = jnp.where(this_round > turn[:, None], this_round, this_round + _ROUND)
            turn = jnp.where(coming < quota * _ROUND, coming, _NO_TURN).min(axis=1)
            return turn, turn

        if first.shape[1] == 1:
            round_ = jnp.arange(count, dtype=jnp.int64)[:, None]
            return jnp.where(round_ < quota.T, first.T + round_ * _ROUND, _NO_TURN)
        start = jnp.full(len(first), -1, jnp.int64)
        return lax.scan(following, start, length=count, unroll=self._shape.unroll)[1]

    def of_lane(self, column: Array) -> Array:
        """[slot, host, ...] Each turn's entry in a column [host, lane, ...]."""
        if column.shape[1] == 1:
            return column.swapaxes(0, 1)
        if column.ndim == 2:
            return take(column, self.lane)
        return column.reshape(-1, *column.shape[2:])[self.lane]

    def used(self, goes: Array) -> tuple[Array, Array]:
        """From the turns that were used, how many each lane had, and the new `last_served`."""
        last = jnp.where(goes, self._turn, -1).max(axis=0)
        sent = pin(jnp.minimum(self._quota, quotient(last[:, None] - self._first + _ROUND, _ROUND)))
        places_on = remainder(quotient(last, _FIELD), _FIELD).astype(jnp.int32) + 1
        return sent, (self._last_served + jnp.where(last < 0, 0, places_on)) & (_FIELD - 1)


def in_turn(
    shape: Shape,
    chunks: Chunk,
    present: Array,
    rule: Callable[[Array, Array], Array],
    start: Array,
    own: Array,
) -> tuple[Array, Array]:
    """[slot, host] A lane's value before and after each chunk, by `rule(before, own)`.

    Each step settles every host's next arrival, and hands the result to the rest of its lane's.
    """
    offset = jnp.where(present, chunks.offset_ns, shape.tick_ns)
    rank = pin(jnp.where(present, (offset[:, None] < offset).sum(axis=0, dtype=jnp.int32), -1))
    own, lane = pin(own), pin(chunks.lane)

    def arrive(carried: tuple[Array, Array], turn: Array) -> tuple[tuple[Array, Array], None]:
        (before, after), now = carried, rank == turn
        new = rule(before, own)
        its_lane, result = (jnp.where(now, x, 0).sum(axis=0, dtype=x.dtype) for x in (lane, new))
        before = jnp.where((rank > turn) & (lane == its_lane), result, before)
        return (before, jnp.where(now, new, after)), None

    turns = jnp.arange(len(rank), dtype=jnp.int32)
    return lax.scan(arrive, (start, start), turns, unroll=shape.unroll)[0]
