"""Switches under PFC. A pause hides when a chunk will leave, so each link has a ring to wait in.

A chunk is written into the calendar only when it begins to leave.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.purposes import LOSS, MARK
from gpuvec.fabric.packet.engine import links, routes, switches
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, Events, Queues, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.packing import Chunk, way_word
from gpuvec.fabric.packet.engine.support.ranking import ranks
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, bits, joined, pin, quotient, set_at, stored, take

_COUNT_BITS = 20  # a tick's arrivals at a link are counted below their bytes, in one sum


def empty(shape: Shape) -> Queues:
    graph = shape.graph
    entries = (graph.link_count - graph.hosts) * shape.ring + 1
    few, many, no = (jnp.zeros(graph.link_count, x) for x in (jnp.int32, jnp.int64, jnp.bool_))
    ring = Cells.filled(shape, (entries,), jnp.zeros((), shape.queued_word.dtype))
    return Queues(ring, few, few, many, many, many, no, jnp.int32(0), no, many, many)


@stored
def _payload(params: Params, state: State, chunks: Chunk) -> Array:
    short = take(state.lanes.look_up(params.flows.short), chunks.lane)
    return jnp.where(chunks.short > 0, short, params.chunk)


def _entry(shape: Shape, link: ArrayLike, number: Array) -> Array:
    wide = shape.graph.link_count * shape.ring >= 2**31
    link, number = (jnp.asarray(x, jnp.int64 if wide else jnp.int32) for x in (link, number))
    return (link - shape.graph.hosts) * shape.ring + (number & shape.ring - 1)


def admit(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """Puts this tick's arrivals in the queues of their links. Arrays are [cell]."""
    if (queues := state.queues) is None:
        return state, None
    graph, word, cells = shape.graph, shape.chunk_word, state.at_switches
    came_by = shape.layout.ports.astype(np.int32)
    first_link: Any = graph.first_link[graph.links.src[came_by]].astype(np.int32)
    chunks, kept = word.unpack(cells.words), cells.words < word.empty
    link = pin(first_link + jnp.where(kept, chunks.port, 0))
    payload, events = _payload(params, state, chunks), None
    if shape.lossy:
        state, events = _drop(shape, params, state, chunks, kept, link, payload)
        kept &= ~events.happened

    tie = take(switches.ties(shape, state), came_by - first_link)
    keys = (cells.words >> word.shifts.tie).astype(jnp.int32) | tie
    keys = jnp.where(kept, keys, word.empty >> word.shifts.tie)
    by_bank = (keys[bank.cells].reshape(-1, bank.width) for bank in shape.layout.banks)
    rank = joined([ranks(own, word.shifts.port - word.shifts.tie) for own in by_bank])
    entry = _entry(shape, link, take(queues.head + queues.length, link) + rank)
    entry = jnp.where(kept, entry, len(queues.ring.words) - 1)
    stored_as = shape.queued_word.pack(chunks._replace(port=jnp.asarray(came_by - first_link)))
    ring = jax.tree.map(
        lambda old, new: set_at(old, entry, new), queues.ring, cells._replace(words=stored_as)
    )

    size = jnp.where(kept, payload + params.header, 0).astype(jnp.int64)
    sums = add_at(
        jnp.zeros_like(queues.waiting), link, size << _COUNT_BITS | kept.astype(jnp.int64)
    )
    queues = queues._replace(
        ring=ring,
        fresh=sums,
        use=add_at(queues.use, jnp.asarray(came_by), size),
    )
    return state._replace(queues=queues), events


def _drop(
    shape: Shape,
    params: Params,
    state: State,
    chunks: Chunk,
    present: Array,
    link: Array,
    payload: Array,
) -> tuple[State, Events]:
    """Those that come in by a port whose headroom is full, or that a fault loses."""
    queues, lanes, loss = state.queues, state.lanes, links.links_now(params, state).loss
    assert queues is not None and params.pfc is not None
    full = queues.asking & (queues.use - queues.pooled >= params.pfc.headroom)
    lost, flow = take(full, shape.layout.ports.astype(np.int32)), take(lanes.flow, chunks.lane)
    if loss is not None:
        now = bits(state.tick * shape.tick_ns)
        drawn = links.chunk_draw(state.seed, now, LOSS, link, chunks.offset_ns, flow)
        lost |= drawn < take(loss, link)
    lost = pin(lost & present)
    notice_ns = chunks.offset_ns + take(lanes.look_up(params.flows.retry_ns), chunks.lane)
    notices = calendar.drop_entries(shape, chunks.lane, notice_ns, chunks.short)
    ports = state.ports._replace(dropped=add_at(state.ports.dropped, link, lost.astype(jnp.int64)))
    events = Events(lost, chunks.offset_ns, Kind.DROP, flow, link, payload)
    return calendar.book(shape, state, lost, notices)._replace(ports=ports), events


def transmit(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """Each link that is not paused sends what can begin in this tick. Arrays are [slot, link]."""
    if (queues := state.queues) is None:
        return state, None
    graph, layout, lanes, hosts = shape.graph, shape.layout, state.lanes, shape.graph.hosts
    count = queues.length + (queues.fresh & 2**_COUNT_BITS - 1).astype(jnp.int32)
    state = state.flagged(Trouble.OUT_OF_QUEUE, count > shape.ring)
    paused = links.paused(params, state)
    ready = jnp.where(paused | ~state.running(params), 0, count)
    by_link = (
        links.links_now(params, state),
        state.ports,
        layout.far_ends,
        (queues.head, queues.length, queues.waiting),
        ready,
    )
    link, port, far_end, (head, waited, waiting), ready = jax.tree.map(
        lambda column: column[hosts:], by_link
    )
    far_end = jax.tree.map(lambda column: column.astype(np.int32), far_end)
    number = np.arange(hosts, graph.link_count, dtype=np.int32)
    slot = np.arange(layout.most_slots, dtype=np.int32)[:, None]
    slots = layout.most_slots - far_end.fewer_slots

    entry = _entry(shape, number, head + slot)
    words, *carried = jax.tree.map(lambda ring: take(ring, entry), queues.ring)
    chunks = shape.queued_word.unpack(words)
    size = _payload(params, state, chunks) + params.header
    wire = links.wire_ps(shape, size, link.byte_cost)
    arrival = jnp.where(slot < waited, 0, chunks.offset_ns).astype(shape.clock) * PS_PER_NS

    def begin(free: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        there, arrival, wire = chunk
        begins = jnp.where(there, jnp.maximum(free, arrival), shape.tick_ps)
        return jnp.where(begins < shape.tick_ps, begins + wire, free), begins

    there = jnp.minimum(ready, slots) > slot
    free_ps, begins = lax.scan(begin, port.free_ps, (there, arrival, wire), unroll=shape.unroll)
    goes = pin(begins < shape.tick_ps)
    state = state.flagged(Trouble.OUT_OF_SLOTS, (ready > slots) & (free_ps < shape.tick_ps))

    flow, offset_ns = take(lanes.flow, chunks.lane), quotient(begins, PS_PER_NS).astype(jnp.int32)
    kind = jnp.int32(Kind.FORWARD)
    if link.marking is not None:
        now = bits(state.tick * shape.tick_ns)
        drawn = links.chunk_draw(state.seed, now, MARK, jnp.asarray(number), offset_ns, flow)
        marks = links.marks(waiting, drawn, params.marking_stretch, *link.marking)
        chunks = chunks._replace(marked=chunks.marked | marks.astype(jnp.int32))
        kind = jnp.where(marks, np.int32(Kind.MARK), kind)
    far_end_ns = links.far_end_ns(begins + wire, link.delay_ns)
    way = way_word(graph).unpack(take(lanes.look_up(params.flows.way), chunks.lane))
    next_port = routes.next_port(graph, far_end, way, chunks.route, range(2, graph.tiers))
    onward = chunks._replace(port=next_port, offset_ns=far_end_ns, tie=None)
    turn = port.next_slot + slot
    column = far_end.first_cell + jnp.where(turn < slots, turn, turn - slots)
    state = calendar.book(
        shape, state, goes, calendar.chunk_entries(shape, column, onward), *carried
    )

    def summed(x: Array) -> Array:
        """[link] Over the chunks that go, and 0 for a host's."""
        return pin(jnp.pad(jnp.where(goes, x, 0).sum(axis=0, dtype=x.dtype), (hosts, 0)))

    sent, size, ports = summed(jnp.int32(1)), size.astype(jnp.int64), state.ports
    turn, slots = ports.next_slot + sent, shape.slots.counts.astype(np.int32)
    came_by = graph.first_link[graph.links.src[number]].astype(np.int32) + chunks.port
    counted = paused & state.running(params) & (state.finished < params.flow_count)
    return state._replace(
        ports=ports._replace(
            free_ps=ports.free_ps + pin(jnp.pad(free_ps - port.free_ps, (hosts, 0))),
            next_slot=jnp.where(turn < slots, turn, turn - slots),
            accepted=ports.accepted + sent.astype(jnp.int64),
            work_ps=ports.work_ps + summed(wire).astype(jnp.int64),
        ),
        queues=queues._replace(
            head=queues.head + sent,
            length=count - sent,
            waiting=queues.waiting + (queues.fresh >> _COUNT_BITS) - summed(size),
            fresh=None,
            use=add_at(queues.use, came_by, -size, goes),
            paused_ticks=queues.paused_ticks + counted.astype(jnp.int64),
        ),
    ), Events(
        goes, offset_ns, kind, flow, jnp.asarray(number), far_end_ns - offset_ns.astype(shape.clock)
    )


def ask_for_pauses(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """At the end of the tick, each port sets its use against its switch's threshold."""
    if (queues := state.queues) is None or (rules := params.pfc) is None:
        return state, None
    graph, use, asking = shape.graph, queues.use, queues.asking
    switch = jnp.asarray(graph.links.src, jnp.int32)
    held = jnp.where(asking, jnp.minimum(use, queues.pooled), use)
    free = jnp.maximum(add_at(jnp.asarray(rules.pool), switch, -held), 0)
    threshold = take(free * rules.alpha >> 16, switch)
    clears = (held == use) & (use + rules.resume <= threshold)
    asks = (use > 0) & jnp.where(asking, ~clears, use >= threshold)
    flips = pin((asks != asking) & state.running(params))
    pooled = jnp.minimum(use, jnp.maximum(queues.pooled, threshold))
    queues = queues._replace(
        pooled=jnp.where(flips & asks, pooled, held),
        asking=asking ^ flips,
        frames=queues.frames + flips.sum(dtype=jnp.int32),
        pauses=queues.pauses + (flips & asks).astype(jnp.int64),
    )
    frames = calendar.frame_entries(shape, jnp.asarray(rules.frame_ticks) + 1)
    kind = jnp.where(asks, np.int32(Kind.PAUSE), np.int32(Kind.RESUME))
    back = jnp.asarray(graph.links.back, jnp.int32)
    events = Events(flips, shape.tick_ns - 1, kind, jnp.int32(-1), back, use)
    return calendar.book(shape, state, flips, frames)._replace(queues=queues), events


def heed_frames(state: State, frames: Array | None) -> State:
    if (queues := state.queues) is None or frames is None:
        return state
    paused, left = queues.paused ^ (frames > 0), queues.frames - frames.sum(dtype=jnp.int32)
    return state._replace(queues=queues._replace(paused=paused, frames=left))
