"""What the buses hold: lines of control frames, and the background's packets."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Frame, Lines, NetworkState
from gpuvec.pool.engine.support import or_never, put, row, update, whole
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.arrays import pin, set_at, stored, take

# Lines of frames. Each bus has a ring of cells, and a cell is a frame's time and two packed words.

_LAYOUT = {  # each field's word, lowest bit and width
    "kind": (1, 0, 5),
    "target": (1, 5, 12),
    "lease": (1, 17, 26),
    "node": (1, 43, 15),
    "heeded": (1, 58, 1),
    "subject": (2, 0, 28),
    "stamp": (2, 28, 35),
}
_WORDS = 3


def empty_lines(shape: Shape) -> Lines:
    none = jnp.zeros(shape.segments, jnp.int64)
    cells = jnp.zeros((shape.segments, shape.frames, _WORDS), jnp.int64)
    return Lines(none + NEVER, none, none, cells)


@stored
def outbox_of(network: NetworkState) -> tuple[Frame, Array]:
    return network.outbox, network.source


def _cell(lines: Lines, segment: Array, count: Array) -> Array:
    ring = lines.cells.shape[1]
    return (segment * ring + (count & ring - 1)) * _WORDS


def push(
    lines: Lines, segment: Array, time: Array, frame: Frame, where: Array
) -> tuple[Lines, Array]:
    """Add a frame to a segment's line, and say whether that overran the ring."""
    words = [time, whole(0), whole(0)]
    for name, (word, low, _) in _LAYOUT.items():
        words[word] |= getattr(frame, name) << low
    head, tail = take(lines.head, segment), take(lines.tail, segment)
    index = _cell(lines, segment, tail) + jnp.arange(_WORDS, dtype=jnp.int64)
    lines = lines._replace(
        cells=set_at(lines.cells, index, jnp.stack(words), where),
        due=put(lines.due, segment, time, where & (head == tail)),
        tail=put(lines.tail, segment, tail + 1, where),
    )
    return lines, where & (tail - head == lines.cells.shape[1])


def peek(lines: Lines, segment: Array) -> Frame:
    cell = _cell(lines, segment, take(lines.head, segment))
    words = {word: take(lines.cells, cell + word) for word in (1, 2)}
    return Frame(**{name: words[w] >> low & 2**n - 1 for name, (w, low, n) in _LAYOUT.items()})


def pop(lines: Lines, segment: Array, where: Array) -> Lines:
    head = take(lines.head, segment) + 1
    due = or_never(head < take(lines.tail, segment), take(lines.cells, _cell(lines, segment, head)))
    return update(lines, segment, where, head=head, due=due)


# Background packets, in the closed form of `gpuvec.pool.model.background`.


def _latest(times: ArrayLike, size: int, low: Array, high: Array, time: Array) -> Array:
    """The last index from `low` to `high` whose time has come. That of `low` has."""
    for bit in reversed(range((size - 1).bit_length())):
        further = jnp.minimum(low + 2**bit, high)
        low = jnp.where(take(times, further) <= time, further, low)
    return low


def background_at(shape: Shape, params: Params, segment: Array, ns: Array) -> tuple[Array, Array]:
    """The `work` and the `idle` of a bus at that time."""
    if (tables := params.background) is None:
        return whole(0), whole(0)
    low, high = take(tables.first, segment), take(tables.last, segment)
    epoch = row(tables.epochs, _latest(tables.epochs.begin, shape.epochs, low, high, ns))
    folds = pin(jnp.maximum(lax.div(ns - epoch.begin, epoch.period) - 1, 0))
    folded = pin(ns - folds * epoch.period)
    at = _latest(tables.entries.time, shape.entries, epoch.first, epoch.last, folded)
    entry = row(tables.entries, at)
    idle = entry.idle + folds * jnp.maximum(epoch.period - epoch.work, 0)
    return entry.work + folds * epoch.work, jnp.maximum(idle, epoch.idle_before)
