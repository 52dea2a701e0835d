"""Everything that one seed carries from tick to tick. Only a policy's own state can be a float."""

from collections.abc import Sequence
from enum import IntFlag
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import bits, take, total
from gpuvec.runtime.digest import event_hash


class Ports(NamedTuple):
    """[link]"""

    free_ps: Array  # when it will have sent all that it holds, from the start of this tick
    next_slot: Array  # in the calendar; a link uses its slots in rotation
    accepted: Array  # chunks
    dropped: Array  # chunks
    trimmed: Array | None  # chunks
    work_ps: Array  # wire time of the accepted chunks
    backlog_sum_ns: Array
    backlog_peak_ps: Array


class Record(NamedTuple):
    """What is reported of a flow; see `Outcome`."""

    start_ns: Array  # -1 until it starts
    last_delivery_ns: Array
    delivered_bytes: Array
    retried_bytes: Array
    route_changes: Array
    end_ns: Array | None = None  # only under go-back-N, where stray copies can put it off

    def lasting(self, shape: Shape) -> "Record":
        """With None for what is known of any finished flow, which so needs no room."""
        known: dict[str, Any] = dict.fromkeys(
            ["delivered_bytes"] + ["route_changes"] * (not shape.moves)
        )
        return self._replace(**known)

    def completed(self, by: "Record") -> "Record":
        own: dict[str, Any] = {name: x for name, x in self._asdict().items() if x is not None}
        return by._replace(**own)


def blank_record(shape: Shape) -> tuple[Any, ...]:
    return (-1, 0, 0, 0, 0) + (0,) * shape.goes_back


class Connection(NamedTuple):
    """What a connection's flows hand on, each to the next."""

    sent_bytes: Any  # None if there is nothing to hand on
    router: Any  # its state


class Crossing(NamedTuple):
    """A task's way through its server's scale-up switch, or its computation."""

    begins: Array  # the boundary from which it crosses, or at which it does its last work
    left: Array  # in 1/BYTE of a byte; 1 for a computation that is under way


class GoBack(NamedTuple):
    """A flow's place in its sequence of chunks, as docs/transport-model.md names it."""

    expected: Array  # by the target, times 2, plus 1 once it has sent a NAK for that chunk
    acked: Array
    outstanding: Array
    nak: Array  # whether the sender has learnt of one at this boundary
    timer: Array  # the boundary at which it was set
    owed: Array  # chunks to hear of before it can expire


class Notices(NamedTuple):
    """Those of drops that are too far ahead for the calendar, in a ring for each lane."""

    due: Array  # [host, lane, entry] boundary
    drops: Array  # [host, lane, entry] as the calendar counts them
    head: Array
    length: Array
    next_due: Array  # or NEVER
    chunks: Array  # in all of its entries


class Lanes(NamedTuple):
    """[host, lane] The flows that are under way, or next to start."""

    flow: Array  # -1 in a free lane
    cursor: Array  # the place in the queue of the next flow of this lane's stream
    unsent: Array  # full chunks
    unsent_short: Array  # 0 or 1
    in_flight: Array  # chunks
    sent: Array  # chunks, modulo 2**32
    received: Array  # whether the target has it all
    record: Record
    due: Array | None  # the boundary at which it starts, if that is known and yet to come
    control: Any  # its state
    connection: Connection
    router_before: Any  # its state before this boundary's acknowledgements, if they can move it
    crossing: Crossing | None
    go_back: GoBack | None
    notices: Notices | None
    lane: Array | None = None  # host * lanes + lane, if these are only some: see subsets.py

    def look_up(self, column: ArrayLike) -> Array:
        """Each lane's entry in a column by flow; any entry, for a free lane."""
        return take(column, jnp.maximum(self.flow, 0))

    def payload(self, params: Params, full: Array, short: Array) -> Array:
        """The bytes in so many full and short chunks of each lane's flow."""
        rest = self.look_up(params.flows.short).astype(jnp.int64)
        return full * jnp.asarray(params.chunk, jnp.int64) + short * rest


class Telemetry(NamedTuple):
    scores: Array  # [sample mod samples, direction, cable] of the cables between switches
    sampled: Array  # [3, direction, cable] time busy, drops and arrivals, at the last sample
    quiet: Array  # boundaries for which the network has been idle


class Cells(NamedTuple):
    """Packed chunks or feedback, and what travels with them."""

    words: Array
    echoes: Array | None = None  # if a policy listens
    numbers: Array | None = None  # in their flows' sequences, modulo 2**32, under go-back-N

    @classmethod
    def filled(cls, shape: Shape, size: tuple[int, ...], word: Array) -> "Cells":
        echoes = jnp.zeros(size, jnp.int64) if shape.echoes else None
        numbers = jnp.zeros(size, jnp.int32) if shape.goes_back else None
        return cls(jnp.full(size, word), echoes, numbers)


class Queues(NamedTuple):
    """[link] The switches under PFC. As a port, a link stands for the one that comes back."""

    ring: Cells  # see support/rings.py
    head: Array
    length: Array  # chunks that wait for it
    waiting: Array  # their bytes
    use: Array  # as a port: bytes that came in by it, and wait
    pooled: Array  # those of them that are not in its headroom
    asking: Array  # as a port: whether its last frame was a pause
    frames: Array  # [] under way
    paused: Array  # by a frame
    pauses: Array  # as a port
    paused_ticks: Array


class Trouble(IntFlag):
    """Why a seed's results cannot be used."""

    OUT_OF_SLOTS = 1
    NO_SUCH_ROUTE = 2
    NO_SUCH_TAG = 4
    OUT_OF_QUEUE = 8
    OUT_OF_NOTICES = 16


class State(NamedTuple):
    seed: Array
    tick: Array  # the boundary that the seed has reached
    finished_by_host: Array  # [host] flows; only the sum counts
    epoch: Array | None  # of the faults
    fault_state: Array | None  # that it has
    marks: Array | None  # that senders have learnt of
    recovery_events: Array | None  # go-back-N's: discards, rewinds and timeouts
    timeouts: Array | None
    ports: Ports
    queues: Queues | None
    calendar: Cells  # [tick mod depth, cell]
    bookings: tuple[tuple[Array, Array], ...]  # cells and what to add; none between ticks
    booked: Array | None  # [tick mod depth] whether a row holds anything, if links are distant
    row: Array  # of this tick in the calendar
    at_switches: Cells  # [cell] this tick's chunks; if `shape.presorted`, those of `Rows`
    at_hosts: Cells  # [slot, host] this tick's chunks
    lanes: Lanes
    last_served: Array  # [host] flow
    counters: Array  # [counter]
    cleared: Array | None  # [flow] whether it has ever had nothing left to cross or send
    records: Array  # [flow, field of a lasting Record] of finished flows
    connections: Array | None  # [connection, word of Connection] between its flows
    controls: Array | None  # [hash key, word] whether a control has a state there, and that state
    paces: Array | None  # [hash key] when its next chunk may leave, in ps
    telemetry: Telemetry | None
    trouble: Array  # [host] bits of `Trouble`
    digest_halves: Array  # [2]

    def has_turn(self, params: Params) -> Array | bool:
        """[host, lane] Whether the flow that each is behind, if any, has sent all."""
        if self.cleared is None or params.flows.behind is None:
            return True
        ahead = self.lanes.look_up(params.flows.behind)
        return (ahead < 0) | take(self.cleared, jnp.maximum(ahead, 0))

    def running(self, params: Params) -> Array:
        """False at the time limit, where a seed waits for the rest of its block."""
        return jnp.less(self.tick, params.time_limit)

    def flagged(self, trouble: Trouble, where: Array) -> "State":
        """With that trouble, if it is anywhere."""
        return self._replace(trouble=self.trouble | where.any().astype(jnp.int32) * int(trouble))

    def digested(self, shape: Shape, log: Sequence["Events"], tick: Array) -> "State":
        """With these events of that tick in its digest."""
        if not log:
            return self
        hashes = zip(*(events.hashes(bits(tick * shape.tick_ns)) for events in log), strict=True)
        return self._replace(digest_halves=self.digest_halves + jnp.stack([*map(total, hashes)]))

    @property
    def digest(self) -> tuple[Array, Array]:
        """Its high and low halves."""
        return self.digest_halves[..., 0], self.digest_halves[..., 1]

    @property
    def finished(self) -> Array:
        return self.finished_by_host.sum(axis=-1, dtype=jnp.int32)


class Events(NamedTuple):
    """Things that may have happened in a tick. The arrays of their fields broadcast together."""

    happened: Array
    offset_ns: Array | int  # from the start of the tick
    kind: Array | Kind
    flow: Array
    link: Array | int = -1
    value: Array | int = 0

    def hashes(self, now: Array) -> tuple[Array, ...]:
        """What each adds to the halves of a digest, in a tick that began at `now`."""
        happened, offset, kind, flow, link, value = self
        halves = event_hash(now + bits(offset), bits(kind), bits(flow), bits(link + 1), bits(value))
        return tuple(jnp.where(happened, half, 0) for half in halves)
