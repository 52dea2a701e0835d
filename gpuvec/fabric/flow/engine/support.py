"""Loops, branches and scatters in the form that suits each kind of device.

A CPU runs one seed as a single kernel, and takes one task or place at a time, in loops that last as
long as there is work. So an event costs what it touches, however large the tables are. A GPU must
not ask the host whether to go on, so it takes many at once under a mask, and work that is left over
waits for the next step. A rule is written for both: its indices are scalars or vectors, and its
`where` is True or that mask.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import MERGES, pin

Carry = TypeVar("Carry")
Where = Any  # True, or a mask
Body = Callable[[Array, Where, Carry], Carry]  # takes an index first


def repeat(
    shape: Shape,
    wanted: Callable[[Carry], Array],
    body: Callable[[Carry], Carry],
    carry: Carry,
    times_on_gpu: int = 1,
) -> Carry:
    """`body` must change nothing when it is not wanted."""
    if shape.backend == "cpu":
        return lax.while_loop(wanted, body, carry)
    for _ in range(times_on_gpu):
        carry = body(carry)
    return carry


def when(shape: Shape, where: Array, body: Callable[[Where, Carry], Carry], carry: Carry) -> Carry:
    """A branch, which a CPU skips and a GPU masks."""
    if shape.backend == "gpu":
        return body(where, carry)
    return serial.when(where, partial(body, True), carry)


def sweep(shape: Shape, length: Array, body: Body[Carry], carry: Carry) -> Carry:
    """Goes through the first `length` places, or entries of a list of them."""
    if shape.backend == "gpu":
        index = jnp.arange(shape.room, dtype=jnp.int32)
        return body(index, index < length, carry)
    return in_turn(np.int32(0), length, body, carry)


def in_turn(first: Any, stop: Array, body: Body[Carry], carry: Carry) -> Carry:
    """A CPU's loop over a range."""

    def onward(both: tuple[Any, Carry]) -> tuple[Any, Carry]:
        return both[0] + 1, body(both[0], True, both[1])

    return lax.while_loop(lambda both: both[0] < stop, onward, (first, carry))[1]


def each(shape: Shape, mask: Array, body: Body[Carry], carry: Carry) -> Carry:
    """Goes through the entries that are set, of which a CPU can have 31."""
    index = jnp.arange(len(mask), dtype=jnp.int32)
    if shape.backend == "gpu":
        return body(index, mask, carry)
    bits = (mask.astype(jnp.int32) << index).sum(dtype=jnp.int32)
    return serial.for_bits(bits, 0, lambda entry, carry: body(entry, True, carry), carry)


def gather(table: Any, index: ArrayLike) -> Any:
    """Entries or rows of an array, or of each array in a tree. Every index must be in range."""
    at = lax.convert_element_type(index, jnp.uint32)  # which is quicker to clamp

    def take(x: Array) -> Any:
        if not at.ndim:
            return serial.peek(x, at)
        entries = jnp.asarray(x).at[at]
        return entries.get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(take, table)


def scatter(shape: Shape, method: str, table: Any, index: Array, value: Any, where: Where) -> Any:
    """Changes entries of an array, or of each in a tree. Every index must be in range.

    `where` goes by the first axis of `index`, which can have another for the links of a row.
    """

    def at_once(old: Array, new: Array) -> Array:
        entries = old.at[jnp.where(where, index.T, -1).T]
        return getattr(entries, method)(new, mode="drop", wrap_negative_indices=False)  # type: ignore[no-any-return]

    def one(old: Array, at: Array, new: Array) -> Array:
        entry = kept(gather(old, at))
        new = MERGES[method](entry, new)
        return serial.write(old, at, new if where is True else jnp.where(where, new, entry))

    def one_by_one(old: Array, new: Array) -> Array:
        """XLA allows no scatter in a single kernel."""
        for column in range(len(index)):
            old = one(old, index[column], new[column])
        return old

    def change(old: Array, new: ArrayLike) -> Array:
        new = jnp.broadcast_to(jnp.asarray(new, old.dtype), index.shape)
        if shape.backend == "gpu":
            return at_once(old, new)
        return one_by_one(old, new) if index.ndim else one(old, index, new)

    return jax.tree.map(change, table, value)


def kept(values: Any) -> Any:
    """For what is read from a table that then changes. XLA would copy the table to read it late."""
    return jax.tree.map(pin, values)


def after(read: Array, index: Array) -> Array:
    """`index`, for a write that has to wait for that read. XLA would otherwise copy the table.

    LLVM sees that the test never holds, and XLA does not.
    """
    return lax.select(read | 1 == 0, jnp.zeros_like(index), index)


def count(where: Where) -> Array:
    return jnp.sum(where, dtype=jnp.int32)


class List(NamedTuple):
    """Of places, with room for one more, since a CPU writes past its end rather than branch."""

    places: Array
    length: Array

    @classmethod
    def empty(cls, shape: Shape) -> "List":
        return cls(jnp.zeros(shape.room, jnp.int32), jnp.int32(0))

    def emptied(self) -> "List":
        return self._replace(length=jnp.int32(0))

    def plus(self, shape: Shape, place: Array, where: Where) -> "List":
        if shape.backend == "cpu":
            return List(serial.write(self.places, self.length, place), self.length + count(where))
        lengths = self.length + jnp.cumsum(where, dtype=jnp.int32)
        return List(scatter(shape, "set", self.places, lengths - 1, place, where), lengths[-1])


class Ranges(NamedTuple):
    """Runs of consecutive numbers, which a GPU takes out a few at a time."""

    ends: Array  # [range] how many numbers there are, up to its end
    stops: Array  # [range] the number after its last
    taken: Array

    @classmethod
    def none(cls, count: int) -> "Ranges":
        return cls(jnp.zeros(count, jnp.int32), jnp.zeros(count, jnp.int32), jnp.int32(0))

    @property
    def left(self) -> Array:
        return self.ends[-1] - self.taken

    def refilled(self, firsts: Array, stops: Array, where: Array) -> "Ranges":
        """Any that is wanted needs none to be left."""
        ends = jnp.cumsum(jnp.where(where, stops - firsts, 0), dtype=jnp.int32)
        new = Ranges(ends, stops, jnp.int32(0))
        return Ranges(*(jnp.where(self.left > 0, *both) for both in zip(self, new, strict=True)))

    def take(self, most: int) -> tuple["Ranges", Array, Array, Array]:
        """What is then left; and [most] each number's range, itself, and whether there was one."""
        place = self.taken + jnp.arange(most, dtype=jnp.int32)
        present = place < self.ends[-1]
        own = (self.ends[None, :-1] <= place[:, None]).sum(axis=1, dtype=jnp.int32)
        number = jnp.where(present, gather(self.stops - self.ends, own) + place, 0)
        rest = self._replace(taken=jnp.minimum(self.taken + most, self.ends[-1]))
        return rest, own, number, present
