"""The FIFO recurrence, down a list of chunks that is sorted by link and order of service."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.runtime.arrays import pin, walk

_PASSES = 4  # between tests of whether the queues have settled


class Offer(NamedTuple):
    """[chunk] At its output port."""

    link: Array  # any number that tells links apart
    queue: Array  # of that link, before the list's chunks
    arrival_ps: Array
    wire_ps: Array
    latest_ps: Array  # it fits if the link will be free by then; never, for an empty place


def pair(shape: Shape, free_ps: Array, slot: Array) -> Array:
    """A link's queue as one word, which only rises within a tick."""
    return free_ps << shape.slot_bits | slot.astype(shape.clock)


def unpair(shape: Shape, queue: Array) -> tuple[Array, Array]:
    return queue >> shape.slot_bits, (queue & 2**shape.slot_bits - 1).astype(jnp.int32)


def _arrive(shape: Shape, previous: Array, chunk: Sequence[Array]) -> Array:
    """The queue after a chunk, given that after the previous one in the list."""
    first, arrival, wire, latest = chunk
    queue = jnp.where(first < 0, previous, first)
    free, slot = unpair(shape, queue)
    slot = jnp.where(slot + 1 < shape.slots, slot + 1, 0)
    return jnp.where(free <= latest, pair(shape, jnp.maximum(free, arrival) + wire, slot), queue)


def _shifted(x: Array, places: int) -> Array:
    return pin(lax.pad(x, x.dtype.type(-1), [(places, -places, 0)]))


def _inputs(offer: Offer, stride: int) -> list[Array]:
    link, queue, *times = offer
    return [pin(x) for x in (jnp.where(link == _shifted(link, stride), -1, queue), *times)]


def _before(first: Array, after: Array, stride: int) -> Array:
    return pin(jnp.where(first < 0, _shifted(after, stride), first))


def by_rows(shape: Shape, rows: int, offer: Offer) -> tuple[Array, Array]:
    """Each chunk's queue before it and after it, in a fixed number of steps along the rows."""
    first, *_ = inputs = _inputs(offer, rows)
    steps = [x.reshape(-1, rows) for x in inputs]
    after = walk(partial(_arrive, shape), steps, shape.unroll).ravel()
    return _before(first, after, rows), after


def by_passes(shape: Shape, offer: Offer) -> tuple[Array, Array]:
    """The same for one list. Each pass over all of it settles one more chunk of every link."""
    first, *_ = inputs = _inputs(offer, 1)

    def passes(carried: tuple[Array, Array]) -> tuple[Array, Array]:
        after = carried[0]
        for _ in range(_PASSES):
            last, after = after, pin(_arrive(shape, _shifted(after, 1), inputs))
        return after, (after != last).any()

    start = _arrive(shape, offer.queue, inputs), jnp.bool_(True)
    after, _ = lax.while_loop(lambda carried: carried[1], passes, start)
    return _before(first, after, 1), after
