"""Everything that one seed carries from tick to tick. All of it is integer."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import bits, take
from gpuvec.runtime.digest import event_hash


class Ports(NamedTuple):
    """[link]"""

    free_ps: Array  # when it will have sent all that it holds, from the start of this tick
    next_slot: Array  # in the calendar; a link uses its slots in rotation
    accepted: Array  # chunks
    dropped: Array  # chunks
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


BLANK_RECORD = (-1, 0, 0, 0, 0)


class Windows(NamedTuple):
    """[host, lane] DCTCP's variables, as docs/fabric-model.md names them."""

    cwnd: Array
    alpha: Array
    acked: Array
    marked: Array
    observing: Array
    waiting: Array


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
    windows: Windows | None

    def look_up(self, column: ArrayLike) -> Array:
        """Each lane's entry in a column by flow; any entry, for a free lane."""
        return take(column, jnp.maximum(self.flow, 0))


class Route(NamedTuple):
    """An adaptive connection's state."""

    number: Array  # -1 before its first flow
    cool_at: Array  # the boundary at which its cooldown ends
    flowlet_bytes: Array


class Adaptation(NamedTuple):
    scores: Array  # [sample mod samples, direction, cable]
    sampled: Array  # [3, direction, cable] time busy, drops and arrivals, at the last sample
    routes: Route  # [host, lane]
    resting: Array  # [connection, field of Route], between a connection's flows
    quiet: Array  # boundaries for which the network has been idle


class Turns(NamedTuple):
    number: Array  # [place] in the order of service, or -1 for an empty slot
    chunks: Array  # how many have one


class State(NamedTuple):
    seed: Array
    tick: Array  # the boundary that the seed has reached
    running: Array  # False at the time limit, where a seed waits for the rest of its block
    finished_by_host: Array  # [host] flows
    epoch: Array | None  # of the faults
    marks: Array | None  # that senders have learnt of
    ports: Ports
    calendar: Array  # [tick mod depth, cell]
    bookings: tuple[tuple[Array, Array], ...]  # cells and what to add; none between ticks
    row: Array  # of this tick in the calendar
    at_switches: Array  # [place] this tick's chunks, packed
    turns: Turns | None  # None if their places are in the order of service
    at_hosts: Array  # [slot, host] this tick's chunks, packed
    lanes: Lanes
    last_served: Array  # [host] flow
    counters: Array  # [counter]
    records: Array  # [flow, field of Record] of finished flows
    adaptation: Adaptation | None
    crowded: Array  # [host] whether it had more to send in a tick than there are slots
    digest_halves: Array  # [2]

    @property
    def finished(self) -> Array:
        return self.finished_by_host.sum(axis=-1, dtype=jnp.int32)

    @property
    def digest(self) -> tuple[Array, Array]:
        return self.digest_halves[..., 0], self.digest_halves[..., 1]


class Events(NamedTuple):
    """Things that may have happened in a tick. The arrays broadcast together."""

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


class Digested(Events):
    """Events that the state's digest holds already."""
