"""The engine's data structures: lines of frames, the queue's tree, due times, and packets."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import FAN, Shape
from gpuvec.pool.engine.state import Frame, Lines, NetworkState, QueueState
from gpuvec.pool.engine.support import (
    first,
    least,
    numbers,
    or_never,
    pick,
    put,
    row,
    update,
    whole,
)
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.arrays import min_at, pin, quotient, set_at, stored, take

# Lines of frames. Each bus has a ring of cells, and a cell is a frame's time and two packed words.

_LAYOUT = {  # each field's word, lowest bit and width
    "kind": (1, 0, 5),
    "target": (1, 5, 12),
    "lease": (1, 17, 18),
    "node": (1, 35, 15),
    "heeded": (1, 50, 1),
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


# The queue. A job keeps its place in it, also while it runs. Each waiting job has a group and a
# key, and a tree holds each group's least key below each node, so a search takes logarithmic time.


def empty_queue(shape: Shape) -> QueueState:
    def padded(count: int) -> int:
        return -(-count // FAN) * FAN

    places = 0 if shape.in_order else padded(shape.jobs)
    tree, below = [], places
    while below > FAN:
        below = padded(below // FAN)
        tree.append(jnp.full((shape.groups, below), NEVER, jnp.int64))
    job, group = jnp.zeros(padded(shape.jobs), jnp.int64), jnp.zeros(places, jnp.int64)
    return QueueState(whole(0), whole(0), job, group, group + NEVER, tuple(tree))


def insert(
    shape: Shape, queue: QueueState, place: Array, key: Array, group: Array, where: Array
) -> QueueState:
    """The job at that place begins to wait. Its key can only lower the least ones."""
    queue = queue._replace(length=queue.length + whole(where))
    if shape.in_order:
        return queue
    if shape.groups > 1:
        queue = update(queue, place, where, group=(group := pin(group)))
    tree, node = [], place
    for level in queue.tree:
        node = quotient(node, FAN)
        tree.append(min_at(level, group * level.shape[1] + node, key, where))
    return update(queue, place, where, key=key)._replace(tree=tuple(tree))


def remove(shape: Shape, queue: QueueState, place: Array, where: Array) -> QueueState:
    """The job at that place stops waiting."""
    queue = queue._replace(length=queue.length - whole(where))
    if shape.in_order:
        return queue
    queue, node = update(queue, place, where, key=NEVER), quotient(place, FAN)
    keys, groups = _leaves(shape, queue, node)
    group = take(queue.group, place) if shape.groups > 1 else whole(0)
    tree, keys = [], or_never(groups == group, keys)
    for level in queue.tree:
        base = group * level.shape[1]
        tree.append(set_at(level, base + node, keys.min(), where))
        node = quotient(node, FAN)
        keys = _children(tree[-1], quotient(base, FAN) + node)
    return queue._replace(tree=tuple(tree))


def _children(table: Array, node: Array) -> Array:
    """[..., child] Of nodes that are counted through the flattened table."""
    rows = table.reshape(-1, FAN).at[node]
    return pin(rows.get(mode="promise_in_bounds", wrap_negative_indices=False))


def _leaves(shape: Shape, queue: QueueState, node: Array) -> tuple[Array, Array]:
    keys = _children(queue.key, node)
    return keys, _children(queue.group, node) if shape.groups > 1 else jnp.zeros_like(keys)


def least_keys(shape: Shape, queue: QueueState) -> Array:
    """[group] The least key of each, or NEVER."""
    if queue.tree:
        return queue.tree[-1].min(1)
    group = jnp.arange(shape.groups, dtype=jnp.int64)[:, None]
    return or_never(queue.group == group, queue.key).min(1, initial=NEVER)


def find(shape: Shape, queue: QueueState, bounds: Array) -> Array:
    """The first place whose key is within its group's bound, or -1."""
    if shape.in_order:  # all keys are alike, and the queue is searched only if a job waits
        return queue.joined - queue.length
    node, bounds = whole(0), pin(jnp.minimum(bounds, NEVER - 1))
    for level in reversed(queue.tree):
        keys = _children(level, numbers(level) * (level.shape[1] // FAN) + node)
        within = (keys <= bounds[:, None]).any(0)
        node = pick(within.any(), node * FAN + first(within))
    keys, groups = _leaves(shape, queue, node)
    within = keys <= (take(bounds, groups) if shape.groups > 1 else bounds[0])
    return pick(within.any(), node * FAN + first(within), -1)


# Due times [host, gpu], for policies that look ahead. Each row is sorted: 0 for a free GPU, then
# the times at which the leases of the others are due, then NEVER for padding.


def no_gpus_due(shape: Shape, params: Params) -> Array:
    real = jnp.arange(shape.host_gpus, dtype=jnp.int64) < jnp.asarray(params.hosts.gpus)[:, None]
    return jnp.where(real, whole(0), NEVER)


def gpus_due_by(gpu_due: Array, time: Array) -> Array:
    """[host] How many are free or due by then."""
    return pin(whole(gpu_due <= time).sum(1))


def _moved(rows: Array, by: Array) -> Array:
    """Each row from its entry `by` on."""
    column = jnp.clip(numbers(rows.T) + by[:, None], 0, rows.shape[1] - 1)
    return take(rows, numbers(rows)[:, None] * rows.shape[1] + column)


def book_gpus(gpu_due: Array, count: Array, due: Array) -> Array:
    """In each row, `count` zeros become `due`."""
    column, end, count = numbers(gpu_due.T), gpus_due_by(gpu_due, due)[:, None], pin(count)
    kept = jnp.where(column < end, due, gpu_due)
    return pick(column < end - count[:, None], _moved(gpu_due, count), kept)


def release_gpus(gpu_due: Array, count: Array, due: Array) -> Array:
    """In each row, `count` entries of `due` become zeros."""
    column, end, count = numbers(gpu_due.T), gpus_due_by(gpu_due, due)[:, None], pin(count)
    moved = jnp.where(column < count[:, None], 0, _moved(gpu_due, -count))
    return pick(column < end, moved, gpu_due)


def time_for_one_host(gpu_due: Array, sizes: Array, gpus: Array) -> Array:
    """When a host of these sizes first has that many GPUs free. One of size 0 never has."""
    return least(_time_for(gpu_due, sizes, gpus))


def time_for_whole_hosts(shape: Shape, gpu_due: Array, sizes: Array, gpus: Array) -> Array:
    """When the wholly free hosts first have that many GPUs between them."""
    times = pin(_time_for(gpu_due, sizes, sizes))
    if shape.sorts_hosts:
        times, sizes = lax.sort((times, sizes), num_keys=1, is_stable=False)
        gained = sizes.cumsum()
    else:
        gained = jnp.where(times <= times[:, None], sizes, 0).sum(1)
    return least(or_never(gained >= gpus, times))


def _time_for(gpu_due: Array, sizes: Array, count: Array) -> Array:
    cell = numbers(sizes) * gpu_due.shape[1] + jnp.clip(count, 1, gpu_due.shape[1]) - 1
    return or_never((sizes > 0) & (count <= sizes), take(gpu_due, cell))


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
