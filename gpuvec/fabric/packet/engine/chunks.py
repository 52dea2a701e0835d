"""A chunk on its way, and how it is packed into one word."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.model.topology import SHORTEST_WIRE_PS, transfer_ps
from gpuvec.fabric.packet.engine.shape import Shape


class Chunks(NamedTuple):
    port: Array  # by which it wants to leave the node that it is heading for
    offset_ns: Array  # of its arrival, within the tick
    lane: Array  # host * lanes + lane, of its flow
    short: Array  # 1 for a flow's short chunk
    marked: Array | None  # 1 once a switch has marked it, under ECN
    core: Array | None  # which of its spine's cores it takes, with three tiers


def wire_ps(shape: Shape, size: Array, byte_cost: ArrayLike) -> Array:
    """`size` includes the header."""
    wire = transfer_ps(size.astype(jnp.int64), byte_cost)
    return jnp.maximum(wire.astype(shape.clock), SHORTEST_WIRE_PS)


@dataclass(frozen=True)
class Packing:
    """A chunk as one word, whose order is that of service: port, time, tie-break, and the rest."""

    shape: Shape

    @property
    def no_port(self) -> int:
        return self.shape.clos.most_ports

    @property
    def _core_shift(self) -> int:
        return 1 + self.shape.ecn

    @property
    def _lane_shift(self) -> int:
        return self._core_shift + (self.shape.clos.routes_per_spine - 1).bit_length()

    @property
    def _tie_shift(self) -> int:
        return self._lane_shift + (self.shape.clos.hosts * self.shape.lanes - 1).bit_length()

    @property
    def _offset_shift(self) -> int:
        return self._tie_shift + (self.no_port - 1).bit_length()

    @property
    def _port_shift(self) -> int:
        return self._offset_shift + (self.shape.tick_ns - 1).bit_length()

    @property
    def bits(self) -> int:
        return self._port_shift + self.no_port.bit_length()

    @property
    def dtype(self) -> type[np.signedinteger]:
        return np.int32 if self.bits < 32 else np.int64

    @property
    def empty(self) -> int:
        """Sorts after every chunk."""
        return self.no_port << self._port_shift

    def pack(self, chunks: Chunks) -> Array:
        shifts = self._port_shift, self._offset_shift, self._lane_shift, 0, 1, self._core_shift
        fields = zip(chunks, shifts, strict=True)
        return reduce(or_, (x.astype(self.dtype) << shift for x, shift in fields if x is not None))

    def unpack(self, words: Array) -> Chunks:
        def field(low: int, high: int) -> Array:
            return ((words >> low) & ((1 << high - low) - 1)).astype(jnp.int32)

        return Chunks(
            port=(words >> self._port_shift).astype(jnp.int32),
            offset_ns=field(self._offset_shift, self._port_shift),
            lane=field(self._lane_shift, self._tie_shift),
            short=field(0, 1),
            marked=field(1, 2) if self.shape.ecn else None,
            core=field(self._core_shift, self._lane_shift) if self.shape.clos.cores else None,
        )

    def with_tie(self, words: Array, rank: Array) -> Array:
        return words | rank.astype(self.dtype) << self._tie_shift

    def sort_key(self, words: Array) -> Array:
        """The part that orders the chunks of a switch. It always fits in 32 bits."""
        return (words >> self._tie_shift).astype(jnp.int32)
