"""All switches for one tick: queue the arrivals in order, and book each one's next step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.core.arrays import add_at, max_at, pin, quotient, remainder, take
from gpuvec.fabric.engine import calendar, congestion, faults
from gpuvec.fabric.engine.chunks import Chunks, Packing, wire_ps
from gpuvec.fabric.engine.params import Links, Params
from gpuvec.fabric.engine.shape import Shape
from gpuvec.fabric.engine.state import Events, Ports, State
from gpuvec.fabric.engine.wiring import wire_up
from gpuvec.fabric.outcome import Kind
from gpuvec.fabric.purposes import LOSS, MARK
from gpuvec.fabric.topology import PS_PER_NS

_COUNT_BITS = 20  # enough for all the slots of a switch


class _Offer(NamedTuple):
    """[row, i] A chunk at its output port."""

    link: Array
    arrival_ps: Array
    wire_ps: Array
    latest_ps: Array  # it fits if the link will be free by then; never, for an empty place


def _pair(time_ps: Array, count: Array | int) -> Array:
    """A time and a count in one word. Words add and compare, so one loop or scatter serves both."""
    return time_ps.astype(jnp.int64) << _COUNT_BITS | jnp.asarray(count).astype(jnp.int64)


def _unpair(shape: Shape, word: Array) -> tuple[Array, Array]:
    return (word >> _COUNT_BITS).astype(shape.clock), (word & 2**_COUNT_BITS - 1).astype(jnp.int32)


def forward(shape: Shape, params: Params, state: State) -> tuple[State, Events]:
    packing, links, specs = Packing(shape), faults.links_now(params, state), params.flows
    chunks, present = packing.unpack(state.at_switches), state.at_switches < packing.empty
    link = pin(jnp.where(present, chunks.port, 0) + wire_up(shape.clos, shape.slots).first_link)

    def of_flow(column: jax.typing.ArrayLike) -> Array:
        return take(state.lanes.look_up(column), chunks.lane)

    payload = jnp.where(chunks.short > 0, of_flow(specs.short), params.chunk)
    wire = pin(wire_ps(shape, params, payload, take(links.byte_cost, link)))
    arrival = chunks.offset_ns.astype(shape.clock) * PS_PER_NS
    flow, sound = take(state.lanes.flow, chunks.lane), present

    def luck(purpose: int) -> Array:
        return faults.chunk_luck(shape, state, purpose, link, chunks.offset_ns, flow)

    if links.loss is not None:
        sound &= luck(LOSS) >= take(links.loss, link)
    latest = jnp.where(sound, arrival + take(links.capacity_ps, link) - wire, -1)
    offer = _Offer(link, pin(arrival), wire, pin(latest))
    free, slot = _run_queues(shape, state.ports, offer)
    fits, departure = free <= offer.latest_ps, jnp.maximum(free, offer.arrival_ps) + wire

    kind = jnp.where(fits, np.int32(Kind.FORWARD), np.int32(Kind.DROP))
    if links.marking is not None and chunks.marked is not None:
        marks = fits & congestion.marks(links.marking, link, free - offer.arrival_ps, luck(MARK))
        chunks = chunks._replace(marked=chunks.marked | marks.astype(jnp.int32))
        kind = jnp.where(marks, np.int32(Kind.MARK), kind)

    far_end = pin(calendar.far_end_ns(departure, take(links.delay_ns, link)))
    port = _next_port(shape, link, chunks, of_flow(specs.dst))
    retry_ns = chunks.offset_ns + of_flow(specs.retry_ns)
    entries = calendar.unless(
        ~fits,
        calendar.chunk_entries(shape, link, slot, chunks._replace(port=port, offset_ns=far_end)),
        calendar.drop_entries(shape, chunks.lane, retry_ns, chunks.short),
    )
    queue_after = _pair(departure, slot + 1)
    state = state._replace(
        ports=_tally(shape, state.ports, links, offer, present, fits, queue_after),
        calendar=calendar.add(shape, state, present, entries),
    )
    transit_ns = far_end - chunks.offset_ns.astype(shape.clock)
    value = jnp.where(fits, transit_ns, payload.astype(shape.clock))
    return state, Events(present, chunks.offset_ns, kind, flow, link, value)


def _run_queues(shape: Shape, ports: Ports, offer: _Offer) -> tuple[Array, Array]:
    """Walk along the rows. For each chunk: when its link is free, and the link's next slot."""

    def arrive(queue: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        new_queue, arrival, wire, latest = chunk
        queue = jnp.where(new_queue < 0, queue, new_queue)
        free, _ = _unpair(shape, queue)
        longer = queue + _pair(jnp.maximum(arrival - free, 0) + wire, 1)
        return jnp.where(free <= latest, longer, queue), queue

    link, *times = offer
    same_link = link == jnp.pad(link[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
    new_queue = pin(jnp.where(same_link, -1, take(_pair(ports.free_ps, ports.next_slot), link)))
    columns = tuple(x.T for x in (new_queue, *times))
    _, queues = lax.scan(arrive, jnp.zeros(len(link), jnp.int64), columns, unroll=shape.unroll)
    return _unpair(shape, pin(queues.T))


def _next_port(shape: Shape, link: Array, chunks: Chunks, dst: Array) -> Array:
    """The way on from the switch that `link` leads to. A host does not look at it."""
    clos, wiring = shape.clos, wire_up(shape.clos, shape.slots)
    leaf = quotient(dst, clos.hosts_per_leaf)
    at_leaf = dst - leaf * clos.hosts_per_leaf
    if chunks.core is None:
        return jnp.where(link < clos.spine_to_leaf(0, 0), leaf, at_leaf)
    pod = quotient(leaf, clos.leaves_per_pod)
    climbs = (wiring.tier == 0) & (pod != wiring.pod)
    at_spine = jnp.where(
        climbs, clos.leaves_per_pod + chunks.core, leaf - pod * clos.leaves_per_pod
    )
    from_spine = jnp.where(chunks.port < clos.leaves_per_pod, at_leaf, pod)
    return jnp.where(wiring.tier == 1, from_spine, at_spine)


def _tally(
    shape: Shape,
    ports: Ports,
    links: Links,
    offer: _Offer,
    present: Array,
    fits: Array,
    queue_after: Array,
) -> Ports:
    queues = _pair(ports.free_ps, ports.next_slot)
    free, next_slot = _unpair(shape, max_at(queues, offer.link, jnp.where(fits, queue_after, 0)))
    work_or_drop = _pair(jnp.where(fits, offer.wire_ps, 0), present & ~fits)
    work, dropped = _unpair(shape, add_at(jnp.zeros_like(queues), offer.link, work_or_drop))
    backlog = jnp.where(fits, _unpair(shape, queue_after)[0] - offer.arrival_ps, 0)
    if links.speed is not None:
        backlog = faults.at_full_speed(backlog, take(links.speed, offer.link))
    return ports._replace(
        free_ps=free,
        next_slot=remainder(next_slot, shape.slots),
        accepted=ports.accepted + (next_slot - ports.next_slot).astype(jnp.int64),
        dropped=ports.dropped + dropped.astype(jnp.int64),
        work_ps=ports.work_ps + work.astype(jnp.int64),
        backlog_peak_ps=max_at(ports.backlog_peak_ps, offer.link, backlog),
    )
