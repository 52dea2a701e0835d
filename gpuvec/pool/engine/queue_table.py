"""The waiting jobs as a plain table, which each search goes through.

That is what an order needs whose ranking changes with time, or that users' caps hide jobs from.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine.shape import CHUNK, Shape
from gpuvec.pool.engine.state import QueueState, Table, Waiting
from gpuvec.pool.engine.support import after, either, numbers, or_never, put, row, update, whole
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.arrays import pin, take

Among = Callable[[Waiting], Array]  # which of some rows a search sees


def empty(shape: Shape) -> Table:
    rows = Waiting(*[jnp.zeros(shape.table_rows, jnp.int64)] * len(Waiting._fields))
    return Table(rows, jnp.full(shape.jobs, -1, jnp.int64), jnp.zeros(shape.groups, jnp.int64))


def insert(queue: QueueState, new: Waiting, where: Array) -> Table:
    """Before the queue's length is raised."""
    rows, row_of, counts = queue.waiting
    at = jnp.minimum(queue.length, len(rows.place) - 1)
    counts += whole(where & (numbers(counts) == new.group))
    return Table(
        update(rows, at, where, **new._asdict()), put(row_of, new.place, at, where), counts
    )


def remove(queue: QueueState, place: Array, where: Array) -> Table:
    """Before the queue's length is lowered. The last row fills the gap."""
    rows, row_of, counts = queue.waiting
    gap = jnp.maximum(take(row_of, place), 0)
    last = row(rows, jnp.clip(queue.length - 1, 0, len(rows.place) - 1))
    counts -= whole(where & (numbers(counts) == (group := take(rows.group, gap))))
    row_of = put(put(row_of, last.place, gap, where), place, -1, where)
    return Table(update(rows, gap, after(group, where), **last._asdict()), row_of, counts)


def _fold(queue: QueueState, merge: Callable[[Any, Waiting, Array], Any], start: Any) -> Any:
    """Over the rows, given with a mask of those in use. A CPU stops at the last of them."""
    rows: Waiting = queue.waiting.rows

    def in_chunks() -> Any:
        def chunk(index: Array, so_far: Any) -> Any:
            own = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, index * CHUNK, CHUNK), rows)
            return merge(so_far, own, numbers(own.place) < queue.length - index * CHUNK)

        return lax.fori_loop(whole(0), (queue.length + CHUNK - 1) // CHUNK, chunk, start)

    def at_once() -> Any:
        return merge(start, rows, numbers(rows.place) < queue.length)

    return lax.platform_dependent(cpu=in_chunks, default=at_once)


def least_keys(shape: Shape, queue: QueueState, among: Among) -> Array:
    """[group] The least key of each, or NEVER."""
    group = jnp.arange(shape.groups, dtype=jnp.int64)[:, None]

    def merge(so_far: Array, rows: Waiting, used: Array) -> Array:
        keys = pin(or_never(used & among(rows), rows.key))
        return jnp.minimum(so_far, or_never(rows.group == group, keys).min(1))

    return _fold(queue, merge, jnp.full(shape.groups, NEVER, jnp.int64))  # type: ignore[no-any-return]


def find(queue: QueueState, among: Among, order: Callable[[Waiting], tuple[Any, ...]]) -> Array:
    """The place of the least by these numbers in turn, and then by place; or -1."""

    def merge(so_far: list[Array], rows: Waiting, used: Array) -> list[Array]:
        left, best, less, equal = used & among(rows), [], jnp.bool_(False), jnp.bool_(True)
        for column, old in zip((*order(rows), rows.place), so_far, strict=True):
            column = pin(or_never(left, column))
            best.append(new := pin(column.min()))
            left &= column == new
            less, equal = less | (equal & (new < old)), equal & (new == old)
        return either(less, best, so_far)

    columns = len(jax.eval_shape(order, queue.waiting.rows)) + 1
    place = _fold(queue, merge, [whole(NEVER)] * columns)[-1]
    return jnp.where(place < NEVER, place, -1)
