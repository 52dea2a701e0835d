"""Control frames: posting one, and the lines in which they wait to leave a bus."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.pool.engine.params import NEVER
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Frame, Lines, State
from gpuvec.pool.engine.tools import or_never, put, update, whole
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import set_at, take

# Each field's word, lowest bit and width. Word 0 of a cell is the frame's time.
_LAYOUT = {
    "kind": (1, 0, 5),
    "target": (1, 5, 12),
    "lease": (1, 17, 18),
    "node": (1, 35, 15),
    "heeded": (1, 50, 1),
    "subject": (2, 0, 28),
    "stamp": (2, 28, 35),
}
_WORDS = 3


def no_frame() -> Frame:
    return Frame(*[whole(0)] * len(Frame._fields))


def post(state: State, where: Array, source: ArrayLike, kind: Kind, **fields: ArrayLike) -> State:
    """Leave a frame in the outbox, for the bus of segment `source`."""
    network = state.lan
    values = {name: whole(x) for name, x in {"kind": int(kind), "heeded": 1, **fields}.items()}
    new, old = (no_frame()._replace(**values), whole(source)), (network.outbox, network.source)
    outbox, source = jax.tree.map(lambda x, y: jnp.where(where, x, y), new, old)
    return state._replace(network=network._replace(outbox=outbox, source=source))


def empty_lines(shape: Shape) -> Lines:
    none = jnp.zeros(shape.segments, jnp.int64)
    cells = jnp.zeros((shape.segments, shape.frames, _WORDS), jnp.int64)
    return Lines(none + NEVER, none, none, cells)


def _cell(lines: Lines, segment: Array, count: Array) -> Array:
    ring = lines.cells.shape[1]
    return (segment * ring + (count & ring - 1)) * _WORDS


def push(
    lines: Lines, segment: Array, time: Array, frame: Frame, where: Array
) -> tuple[Lines, Array]:
    """Also says whether that overran the ring."""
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
