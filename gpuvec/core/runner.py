"""Runs seeds of several scenarios together, and again with larger arrays where one was too small.

Scenarios that differ only in numbers share a shape, sized for the largest, and so a compilation.
"""

import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from numpy.typing import NDArray

from gpuvec.core.batch import Blocks, Engine, Harvest, Overflow, Work, plan_blocks, run_blocks
from gpuvec.core.simulator import Results, Wanted

_POOL_BYTES, _POOL_SECONDS = 8 * 2**20, 0.5
_Placed = tuple[NDArray[np.int64], Harvest]


class Batch(NamedTuple):
    """Some seeds of one scenario."""

    seeds: NDArray[np.uint32]
    outcome: Any
    shape: Any  # which was large enough for them


class Outgrown(Exception):
    """A seed's own params need a larger shape."""

    def __init__(self, shape: Any) -> None:
        self.shape = shape


class Point(Protocol):
    """A scenario as its engine sees it.

    A shape is a frozen dataclass, with the properties `cells` and `seed_bytes` of `plan_blocks`,
    and a `family`. Within a family, the largest of each field makes a shape that serves them all.
    """

    @property
    def engine(self) -> Engine: ...

    @property
    def drawn(self) -> bool:
        """Whether each seed has params of its own."""

    def fit(self, shared: Any | None) -> Any:
        """A shape that is likely to suffice, given the sizes of one that it will share."""

    def on_device(self, shape: Any, device: Any) -> Any:
        """The shape as that device wants it. Refuses one of which a single seed does not fit."""

    def params(self, shape: Any, seed: int | None = None) -> Any:
        """May raise `Outgrown`, if it is given a seed."""

    def enlarged(self, shape: Any, overflowed: int) -> Any: ...

    def collect(self, shape: Any, harvest: Harvest) -> tuple[Any, Any]:
        """The seeds' outcomes and None or, if they are not sound, None and a larger shape."""

    def results(self, batch: Batch, wanted: Wanted, seeds_in_all: int) -> Results: ...


def covering(shapes: Iterable[Any]) -> Any:
    distinct = list(dict.fromkeys(shapes))
    values = {f.name: {getattr(s, f.name) for s in distinct} for f in fields(distinct[0])}
    return replace(distinct[0], **{name: max(seen) for name, seen in values.items()})


@dataclass
class _Family:
    """What is compiled for. It only ever grows."""

    shape: Any
    varied: frozenset[int] = frozenset()  # the leaves of the params that each seat has for itself
    seat_bytes: int = 0  # their size


class Runner:
    """Remembers its shapes, so that a later `load` of similar scenarios compiles nothing new."""

    def __init__(self, points: Sequence[Point] = (), shape: Any = None) -> None:
        self._families = {} if shape is None else {shape.family: _Family(shape)}
        self.load(points)

    def load(self, points: Sequence[Point]) -> None:
        """Make these the points that `run` numbers."""
        self.points = points
        self._members: dict[Hashable, list[int]] = {}
        for index, point in enumerate(points):
            shape = point.fit(None)
            self._members.setdefault(shape.family, []).append(index)
            family = self._families.setdefault(shape.family, _Family(shape))
            family.shape = covering([family.shape, shape])
        for key, members in self._members.items():
            self._settle(self._families[key], members, self._families[key].shape)

    def width(self, seeds: int) -> int:
        """The most seeds that run at once, out of that many."""
        plans = (self._plan(self._families[key], seeds) for key in self._members)
        return max(blocks.seeds * len(blocks.devices) for blocks in plans)

    def run(
        self, which: NDArray[np.int64], seeds: NDArray[np.uint32], usual: int = 0
    ) -> Iterator[tuple[int, Batch]]:
        """Run each seed on the point with its number in `which`, and yield them in any order.

        Blocks are sized for the `usual` number of seeds, if given, so that calls share them.
        """
        for key, members in self._members.items():
            family, left = self._families[key], np.flatnonzero(np.isin(which, members))
            while len(left):
                done = np.zeros(len(left), bool)
                blocks = self._plan(family, -(-usual // len(self._members)) or len(left))
                larger = yield from self._attempt(family, which[left], seeds[left], blocks, done)
                if larger is not None:
                    before = family.shape
                    self._settle(family, members, larger)
                    if family.shape == before:
                        raise RuntimeError(f"{before} overflowed, which is a fault in gpuvec")
                left = left[~done]

    def _attempt(
        self,
        family: _Family,
        which: NDArray[np.int64],
        seeds: NDArray[np.uint32],
        blocks: Blocks,
        done: NDArray[np.bool_],
    ) -> Any:
        """Yields as `run` does, and marks `done`. Returns a larger shape, if one is needed."""
        shape, first = family.shape, self.points[which[0]]

        @lru_cache(1)
        def params(key: int) -> Any:
            if key >= 0:
                return self.points[key].params(shape)
            return self.points[which[~key]].params(shape, int(seeds[~key]))

        drawn = np.array([point.drawn for point in self.points])[which]
        work = Work(np.where(drawn, ~np.arange(len(which)), which), seeds, params, family.varied)
        try:
            for places, harvest in _pooled(run_blocks(first.engine, shape, work, blocks)):
                for index in np.unique(which[places]).tolist():
                    own = which[places] == index
                    part = harvest if own.all() else jax.tree.map(partial(_rows, own), harvest)
                    outcome, larger = self.points[index].collect(shape, part)
                    if larger is not None:
                        return larger
                    done[places[own]] = True
                    yield index, Batch(part.seeds, outcome, shape)
        except Overflow as overflow:
            return first.enlarged(shape, overflow.arrays)
        except Outgrown as outgrown:
            return outgrown.shape
        return None

    def _settle(self, family: _Family, members: list[int], wish: Any) -> None:
        points = [self.points[index] for index in members]
        shape = covering([family.shape, *(point.fit(wish) for point in points)])
        family.shape = shape = points[0].on_device(shape, jax.local_devices()[0])
        drawn = any(point.drawn for point in points)
        if len(points) == 1 and not (family.varied or drawn):
            return
        first = jax.tree.leaves(points[0].params(shape))
        if drawn:
            family.varied = frozenset(range(len(first)))
        for point in points[1:] if not drawn else ():
            pairs = enumerate(zip(first, jax.tree.leaves(point.params(shape)), strict=True))
            family.varied |= {leaf for leaf, pair in pairs if not np.array_equal(*pair)}
        family.seat_bytes = sum(first[leaf].nbytes for leaf in family.varied)

    def _plan(self, family: _Family, seeds: int) -> Blocks:
        seed_bytes = family.shape.seed_bytes + 3 * family.seat_bytes
        return plan_blocks(jax.local_devices(), seeds, family.shape.cells, seed_bytes)


def _pooled(harvests: Iterator[_Placed]) -> Iterator[_Placed]:
    """Joins those that come in quick succession, since making rows has a fixed cost."""
    held: list[_Placed] = []
    since, size = time.monotonic(), 0
    for harvest in harvests:
        held.append(harvest)
        size += sum(leaf.nbytes for leaf in jax.tree.leaves(harvest))
        if size > _POOL_BYTES or time.monotonic() > since + _POOL_SECONDS:
            yield _as_one(held)
            held, since, size = [], time.monotonic(), 0
    if held:
        yield _as_one(held)


def _as_one(parts: list[_Placed]) -> _Placed:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts) if parts[1:] else parts[0]


def _rows(chosen: NDArray[np.bool_], array: NDArray[Any]) -> NDArray[Any]:
    return array[chosen]


def simulate(point: Point, seeds: NDArray[np.uint32], shape: Any = None) -> Iterator[Batch]:
    """Each of the seeds once, in any order, in a shape that is at least the one given."""
    for _, batch in Runner([point], shape).run(np.zeros(len(seeds), np.int64), seeds):
        yield batch
