"""What travels as one integer: a chunk, its echo, a flow's way down, and a connection's state."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.network import Graph, Ints
from gpuvec.fabric.policies.base import TAGS
from gpuvec.runtime.arrays import pin, quotient, set_rows, take
from gpuvec.runtime.words import Word


class Chunk(NamedTuple):
    """A chunk on its way."""

    port: Any  # by which it wants to leave the node that it is heading for
    offset_ns: Any  # of its arrival, within the tick
    lane: Any  # host * lanes + lane, of its flow
    route: Any  # less its first choice, which is made by then
    marked: Any  # 1 once a switch has marked it
    short: Any  # 1 for a flow's short chunk


class ChunkWord(Word[Chunk]):
    def __init__(self, graph: Graph, tick_ns: int, lanes: int, marks: bool) -> None:
        ports, routes = graph.most_ports, graph.stride(1)
        super().__init__(Chunk(ports, tick_ns + 1, lanes, routes, 1 + marks, 2))
        # It sorts after every chunk, as one that is too late for the tick at the last port.
        self.empty: int = ports - 1 << self.shifts.port | tick_ns << self.shifts.offset_ns
        self.tie_bits = (ports - 1).bit_length()

    def sort_key(self, words: Array, tie: Array) -> Array:
        """By port, by time, and then by the `tie` of the port that each comes in by."""
        return jnp.asarray(words >> self.shifts.offset_ns, jnp.int32) << self.tie_bits | tie

    def with_tie(self, words: Array, tie: Array) -> Array:
        """Wider words, which sort as their `sort_key` does."""
        at: int = self.shifts.offset_ns
        dtype = np.int32 if self.bits + self.tie_bits < 32 else np.int64
        rest: Array = words & 2**at - 1
        return self.sort_key(words, tie).astype(dtype) << at | rest.astype(dtype)

    def without_tie(self, words: Array) -> Array:
        at: int = self.shifts.offset_ns
        rest: Array = words & 2**at - 1
        return (words >> at + self.tie_bits << at | rest).astype(self.dtype)


class Echo(NamedTuple):
    """What a chunk's acknowledgement brings back, if a policy listens."""

    left_ns: Any
    tag: Any


ECHO = Word(Echo(2**42, TAGS))


class Way(NamedTuple):
    """What switches need to know of a flow's target."""

    down_ports: Any  # one for each tier of switches, the lowest tier's in the lowest bits
    turning_tier: Any


class WayWord(Word[Way]):
    def __init__(self, graph: Graph) -> None:
        self._graph, self._port_bits = graph, int(graph.down_ports.max()).bit_length()
        super().__init__(Way(1 << graph.tiers * self._port_bits, graph.tiers + 1))
        self._by_host = (graph.down_ports.T << self._port_bits * np.arange(graph.tiers)).sum(axis=1)

    def between(self, src: Ints, dst: Ints) -> Any:
        return self.pack(Way(self._by_host[dst], self._graph.turning_tier(src, dst)))

    def down_port(self, way: Way, level: Any) -> Array:
        """At the switches of the tier `level + 1`."""
        shift = jnp.asarray(level * self._port_bits, way.down_ports.dtype)
        return jnp.asarray(way.down_ports >> shift & 2**self._port_bits - 1, jnp.int32)


way_word = lru_cache(maxsize=16)(WayWord)


def group_of(graph: Graph, tier: int, host: Array) -> Array:
    """`graph.groups[tier][host]`, with no gather where the groups are equal runs of hosts."""
    groups = graph.groups[tier]
    size = int(np.count_nonzero(groups == 0))
    if (groups == np.arange(graph.hosts) // size).all():
        return quotient(host, size)
    return take(groups.astype(np.int32), host)


def as_rows(tree: Any) -> Array:
    """[host, lane, word] A tree of arrays [host, lane, ...] of any type, as int64."""

    def words(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            x = lax.bitcast_convert_type(x.astype(jnp.float64), jnp.int64)
        return pin(x.astype(jnp.int64)).reshape(*x.shape[:2], -1)

    return jnp.concatenate([*map(words, jax.tree.leaves(tree))], axis=-1)


def from_rows(rows: Array, like: Any) -> Any:
    """The inverse of `as_rows`."""
    leaves, structure = jax.tree.flatten(like)

    def leaf(words: Array, x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            words = lax.bitcast_convert_type(words, jnp.float64)
        return words.astype(x.dtype).reshape(x.shape)

    ends = np.cumsum([x[0, 0].size for x in leaves[:-1]], dtype=int)
    return jax.tree.unflatten(structure, map(leaf, jnp.split(rows, ends, axis=-1), leaves))


def put_rows(table: Array, row: Array, tree: Any, where: Array) -> tuple[Array, Any]:
    """The table with some lanes' trees in it, and the trees, to use in their place from here on."""
    table = set_rows(table, row, as_rows(tree), where)
    # A GPU would otherwise change the lanes first, and so have to copy each of their arrays.
    both: tuple[Array, Any] = lax.optimization_barrier((table, tree))
    return both


def raised(column: Array, by_host: Array) -> Array:
    """Hosts' links come first. Unlike a splice, a sum lets a GPU update the column in place."""
    return column + pin(jnp.pad(by_host, (0, len(column) - len(by_host)))).astype(column.dtype)
