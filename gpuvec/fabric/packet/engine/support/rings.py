"""The rings in which chunks wait under PFC: one for each link of a switch, all in one array."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, Queues, State
from gpuvec.fabric.packet.engine.support.packing import Chunk
from gpuvec.fabric.packet.engine.support.ranking import ranks
from gpuvec.runtime.arrays import add_at, joined, pin, set_at, take

_LINE = 16  # entries of a ring that lie together. Then come the other rings', to share their pages
_FEW_SLOTS = 8  # for which a CPU is quicker with no loop
_COUNT_BITS = 20  # a tick's arrivals at a link are counted below their bytes, in one sum


def empty(shape: Shape) -> Queues:
    graph = shape.graph
    entries = (graph.link_count - graph.hosts) * shape.ring + 1  # the last takes what is not kept
    few, many, no = (jnp.zeros(graph.link_count, x) for x in (jnp.int32, jnp.int64, jnp.bool_))
    ring = Cells.filled(shape, (entries,), jnp.zeros((), shape.queued_word.dtype))
    return Queues(ring, few, few, many, many, many, no, jnp.int32(0), no, many, many)


def reusing(new: State, old: State) -> State:
    """The rings are most of a state, and what an empty one holds is never used."""
    if new.queues is None or old.queues is None:
        return new
    return new._replace(queues=new.queues._replace(ring=old.queues.ring))


def _entry(shape: Shape, link: ArrayLike, number: Array) -> Array:
    graph, wide = shape.graph, shape.graph.link_count * shape.ring >= 2**31
    link, number = (jnp.asarray(x, jnp.int64 if wide else jnp.int32) for x in (link, number))
    line = (number & shape.ring - _LINE) * (graph.link_count - graph.hosts)
    return line + (link - graph.hosts) * _LINE + (number & _LINE - 1)


class Arriving(NamedTuple):
    """[cell] A tick's chunks at switches."""

    chunks: Chunk
    present: Array
    link: Array  # that each wants
    came_by: Any  # its port

    @classmethod
    def of(cls, shape: Shape, cells: Cells) -> "Arriving":
        word, came_by = shape.chunk_word, shape.layout.ports.astype(np.int32)
        chunks, present = word.unpack(cells.words), cells.words < word.empty
        link = pin(jnp.where(present, chunks.port, 0) + _first_link(shape, came_by))
        return cls(chunks, present, link, came_by)


def _first_link(shape: Shape, link: Any) -> Any:
    """Of the switch that it leaves."""
    return shape.graph.first_link[shape.graph.links.src[link]].astype(np.int32)


def append(
    shape: Shape, queues: Queues, cells: Cells, kept: Array, size: Array, ties: Array
) -> Queues:
    """Adds the arrivals that are kept, each after those that reach its link before it."""
    word, (chunks, _, link, came_by) = shape.chunk_word, Arriving.of(shape, cells)
    port = came_by - _first_link(shape, came_by)

    def ranked(bank: Any) -> Array:
        own = jnp.where(kept, cells.words, word.empty)[bank.cells].reshape(-1, bank.width)
        tie = take(ties, shape.layout.ingress_ports(bank))
        port_shift = word.shifts.port - word.shifts.offset_ns + word.tie_bits
        return ranks(word.sort_key(own, tie), port_shift)

    number = take(queues.head + queues.length, link) + joined([*map(ranked, shape.layout.banks)])
    entry = jnp.where(kept, _entry(shape, link, number), len(queues.ring.words) - 1)
    cells = cells._replace(words=shape.queued_word.pack(chunks._replace(port=jnp.asarray(port))))
    size = jnp.where(kept, size, 0).astype(jnp.int64)
    sums = add_at(jnp.zeros_like(queues.use), link, size << _COUNT_BITS | kept.astype(jnp.int64))
    return queues._replace(
        ring=jax.tree.map(lambda old, new: set_at(old, entry, new), queues.ring, cells),
        length=queues.length + (sums & 2**_COUNT_BITS - 1).astype(jnp.int32),
        waiting=queues.waiting + (sums >> _COUNT_BITS),
        use=add_at(queues.use, jnp.asarray(came_by), size),
    )


class Heads:
    """The first chunks in the rings, as arrays [slot, link of a switch]."""

    def __init__(self, shape: Shape, queues: Queues) -> None:
        self._shape, self._queues, graph = shape, queues, shape.graph
        self.link = np.arange(graph.hosts, graph.link_count, dtype=np.int32)
        self.slot = np.arange(shape.layout.most_slots, dtype=np.int32)[:, None]
        entry = _entry(shape, self.link, self.own(queues.head) + self.slot)
        words, *self.carried = jax.tree.map(lambda ring: take(ring, entry), queues.ring)
        self.chunks: Chunk = shape.queued_word.unpack(words)

    def own(self, by_link: Any) -> Any:
        """Tables by link, without the hosts' links."""
        return jax.tree.map(lambda column: column[self._shape.graph.hosts :], by_link)

    def by_link(self, values: Array) -> Array:
        """The inverse, with 0 for a host's link."""
        return pin(jnp.pad(values, (self._shape.graph.hosts, 0)))

    def summed(self, goes: Array, values: Array) -> Array:
        return self.by_link(jnp.where(goes, values, 0).sum(axis=0, dtype=values.dtype))

    def begin(self, free_ps: Array, earliest_ps: Array, wire_ps: Array) -> tuple[Array, Array]:
        """When each link is free after those that can begin in this tick, and when each would."""
        shape = self._shape

        def one(free: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
            begins = jnp.maximum(free, chunk[0])
            return jnp.where(begins < shape.tick_ps, begins + chunk[1], free), begins

        chunks = pin(earliest_ps), wire_ps
        if len(wire_ps) > _FEW_SLOTS:
            return lax.scan(one, free_ps, chunks, unroll=shape.unroll)
        begins = []
        for chunk in zip(*chunks, strict=True):
            free_ps, own = one(free_ps, chunk)
            begins.append(own)
        return pin(free_ps), pin(jnp.stack(begins))

    def without(self, goes: Array, sent: Array, size: Array) -> Queues:
        """A ring that empties begins again at its start, which is likely to be in the cache."""
        queues, size = self._queues, size.astype(jnp.int64)
        came_by = _first_link(self._shape, self.link) + self.chunks.port
        return queues._replace(
            head=jnp.where(queues.length > sent, queues.head + sent, 0),
            length=queues.length - sent,
            waiting=queues.waiting - self.summed(goes, size),
            use=add_at(queues.use, came_by, jnp.where(goes, -size, 0)),
        )
