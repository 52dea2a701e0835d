"""What switches do with a list of chunks: queue or drop each one, and find its next step.

The list may hold the chunks of several seeds. Each then reads the tables of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.purposes import LOSS, MARK
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.engine import calendar, congestion, faults
from gpuvec.fabric.packet.engine.chunks import Chunks, Packing, wire_ps
from gpuvec.fabric.packet.engine.params import Links, Marking
from gpuvec.fabric.packet.engine.queues import Offer, unpair
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events
from gpuvec.fabric.packet.engine.wiring import Places
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, max_at, pin, quotient, take


class Tables(NamedTuple):
    """What chunks read. Each is flat or a scalar, after any axis of seeds."""

    links: Links
    flow: Any  # [lane]
    dst: Any  # [flow]
    short: Any  # [flow]
    retry_ns: Any  # [flow]
    chunk: Any
    header: Any
    seed: Any
    now: Any  # the low bits of the tick's start, in ns
    row: Any  # of the calendar


class Tally(NamedTuple):
    """[link] What chunks change, after any axis of seeds."""

    queue: Array
    peak_ps: Array
    sums: tuple[Array, ...]  # of this tick; see `Sums`


class Sums(NamedTuple):
    accepted: Array
    dropped: Array
    work_ps: Array

    @staticmethod
    def _count_bits(shape: Shape) -> int:
        return (shape.slots * shape.clos.most_ports).bit_length()

    def packed(self, shape: Shape) -> tuple[Array, ...]:
        """In one word if they fit, since each costs a scatter."""
        accepted, dropped, work = (x.astype(jnp.int64) for x in self)
        width = self._count_bits(shape)
        counts = accepted | dropped << width
        fits = 2 * width + shape.horizon_ps.bit_length() < 64
        return (counts | work << 2 * width,) if fits else (counts, work)

    @classmethod
    def unpacked(cls, shape: Shape, words: tuple[Array, ...]) -> "Sums":
        (first, *rest), width = words, cls._count_bits(shape)
        counts = first & 2**width - 1, first >> width & 2**width - 1
        return cls(*counts, rest[0] if rest else first >> 2 * width)


class Seats(NamedTuple):
    """Which seed of a block each chunk belongs to, or None for one seed."""

    seat: Array | None = None

    def find(self, table: Any, index: Array) -> Array:
        """An index into each chunk's own part of a table, as one into all of it."""
        if self.seat is None or table.ndim == 1:
            return index
        seat = self.seat if table.size < 2**31 else self.seat.astype(jnp.int64)
        return seat * int(table.shape[1]) + index.astype(seat.dtype)

    def take(self, table: Any, index: Array) -> Array:
        return take(table, self.find(table, index))

    def own(self, scalar: Any) -> Any:
        return scalar if self.seat is None or scalar.ndim == 0 else take(scalar, self.seat)


class Served(NamedTuple):
    tally: Tally
    cell: Array  # [chunk] in its own seed's calendar
    value: Array  # [chunk] to add there
    events: Events


def serve(
    shape: Shape,
    tables: Tables,
    tally: Tally,
    seats: Seats,
    places: Places,
    words: Array,
    run_queues: Callable[[Offer], tuple[Array, Array]],
) -> Served:
    packing, links, look_up = Packing(shape), tables.links, seats.take
    chunks, present = packing.unpack(words), words < packing.empty
    link = pin(jnp.where(present, chunks.port, 0) + places.first_link)
    port = pin(seats.find(tally.queue, link))
    flow = look_up(tables.flow, chunks.lane)
    dst, short, retry_ns = (
        look_up(column, jnp.maximum(flow, 0))
        for column in (tables.dst, tables.short, tables.retry_ns)
    )
    payload = pin(jnp.where(chunks.short > 0, short, seats.own(tables.chunk)))
    wire = pin(wire_ps(shape, payload + seats.own(tables.header), look_up(links.byte_cost, link)))
    arrival, sound = chunks.offset_ns.astype(shape.clock) * PS_PER_NS, present

    def luck(purpose: int) -> Array:
        seed, now = seats.own(tables.seed), seats.own(tables.now)
        return faults.chunk_luck(seed, now, purpose, link, chunks.offset_ns, flow)

    if links.loss is not None:
        sound &= luck(LOSS) >= look_up(links.loss, link)
    latest = jnp.where(sound, arrival + look_up(links.capacity_ps, link) - wire, -1)
    before, after = run_queues(Offer(port, take(tally.queue, port), arrival, wire, latest))
    (free, slot), (departure, _) = unpair(shape, before), unpair(shape, after)
    fits = departure > free

    kind = jnp.where(fits, np.int32(Kind.FORWARD), np.int32(Kind.DROP))
    if links.marking is not None and chunks.marked is not None:
        marking = Marking(*(look_up(column, link) for column in links.marking))
        marks = fits & congestion.marks(marking, free - arrival, luck(MARK))
        chunks = chunks._replace(marked=chunks.marked | marks.astype(jnp.int32))
        kind = jnp.where(marks, np.int32(Kind.MARK), kind)

    far_end = pin(calendar.far_end_ns(departure, look_up(links.delay_ns, link)))
    onward = chunks._replace(port=_next_port(shape, places, link, chunks, dst), offset_ns=far_end)
    entries = calendar.unless(
        ~fits,
        calendar.chunk_entries(shape, link, slot, onward),
        calendar.drop_entries(shape, chunks.lane, chunks.offset_ns + retry_ns, chunks.short),
    )
    speed = None if links.speed is None else look_up(links.speed, link)
    backlog = faults.at_full_speed(jnp.where(fits, departure - arrival, 0), speed)
    sums = Sums(fits, ~fits, jnp.where(fits, wire, 0)).packed(shape)
    tally = Tally(
        queue=max_at(tally.queue, port, after),
        peak_ps=max_at(tally.peak_ps, port, backlog),
        sums=tuple(add_at(old, port, x, present) for old, x in zip(tally.sums, sums, strict=True)),
    )
    transit_ns = far_end - chunks.offset_ns.astype(shape.clock)
    value = jnp.where(fits, transit_ns, payload.astype(shape.clock))
    events = Events(present, chunks.offset_ns, kind, flow, link, value)
    return Served(
        tally, calendar.cells(shape, seats.own(tables.row), entries), entries.value, events
    )


def _next_port(shape: Shape, places: Places, link: Array, chunks: Chunks, dst: Array) -> Array:
    """The way on from the switch that `link` leads to. A host does not look at it."""
    clos = shape.clos
    leaf = quotient(dst, clos.hosts_per_leaf)
    at_leaf = dst - leaf * clos.hosts_per_leaf
    if chunks.core is None:
        return jnp.where(link < clos.spine_to_leaf(0, 0), leaf, at_leaf)
    pod = quotient(leaf, clos.leaves_per_pod)
    climbs = (places.tier == 0) & (pod != places.pod)
    at_spine = jnp.where(
        climbs, clos.leaves_per_pod + chunks.core, leaf - pod * clos.leaves_per_pod
    )
    from_spine = jnp.where(chunks.port < clos.leaves_per_pod, at_leaf, pod)
    return jnp.where(places.tier == 1, from_spine, at_spine)
