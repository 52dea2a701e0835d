"""Runs seeds of several scenarios together, and again with larger arrays where one was too small.

Scenarios that differ only in numbers share a shape, sized for the largest, and so a compilation.
"""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import numpy as np
from numpy.typing import NDArray

from gpuvec.runtime.batch import Blocks, Engine, Readout, plan_blocks
from gpuvec.runtime.blocks import Lot, Overflow, Work, run_blocks
from gpuvec.runtime.heap import trim_heap
from gpuvec.runtime.simulator import Progress, Results, Seeds, Wanted

_POOL_BYTES, _POOL_SECONDS = 8 * 2**20, 0.5
_LOT_BYTES = 8 * 2**20  # of the params that are drawn at once; drawing takes several times that
_LARGE_BYTES = 2**27  # of a seed whose params leave much freed memory behind as they are made
_COPIES = 5  # of a summary, on its way from a device to a row
Made = TypeVar("Made")
_Placed = tuple[NDArray[np.int64], Readout]


class Batch(NamedTuple):
    """Some seeds of one scenario."""

    seeds: Seeds
    outcome: Any  # None unless the run was asked for outcomes
    shape: Any  # which was large enough for them
    summary: Any  # from `Engine.summary`, with a leading axis of seeds


class Outgrown(Exception):
    """A seed's own params, or its summary, show that it needs this larger shape."""

    def __init__(self, shape: Any) -> None:
        self.shape = shape


class Driver(Protocol):
    """A scenario as its engine sees it.

    A shape is a frozen dataclass, with the properties `cells` and `seed_bytes` of `plan_blocks`,
    `summary_bytes` and a `family`. Within a family, the largest of each field serves them all. A
    field that holds several sizes has a method `covering`, which takes the larger of each.
    """

    engine: ClassVar[Engine]
    drawn: bool = False  # whether each seed has params of its own
    draw_bytes: int = 0  # of the tables that are drawn for a seed, and do not end up in its params

    def fit(self, shared: Any | None) -> Any:
        """A shape that is likely to suffice, given the sizes of one that it will share."""

    def on_device(self, shape: Any, device: Any) -> Any:
        """The shape as that device wants it. Refuses one of which a single seed does not fit."""

    def params(self, shape: Any, seeds: Seeds | None = None) -> Any:
        """Only a driver that is drawn is given seeds, and it may then raise `Outgrown`.

        The leaves that can differ from seed to seed then have a leading axis of seeds.
        """

    def enlarged(self, shape: Any, overflowed: int) -> Any: ...

    def collect(self, shape: Any, readout: Readout) -> Any:
        """The seeds' outcomes, if the readout has totals. Raises `Outgrown` if they are unsound."""

    def results(self, batch: Batch, wanted: Wanted) -> Results:
        """Rows come from the batch's summary. It has an outcome too if anything is `wanted`."""

    def events(self, batch: Batch) -> Iterable[Any]:
        """Run a batch of one seed again, and give its events in sorted order."""

    def check_summary(self, summary: Any, outcome: Any) -> str | None:
        """Where one seed's summary first differs from what the replay's outcome comes to."""
        return None  # where the outcome holds the summary


@runtime_checkable
class Recorder(Driver, Protocol):
    """A driver whose tables are counted from events, which a `Runner` does not keep."""

    def recorded(self, seeds: Seeds, wanted: Wanted, shape: Any) -> Iterator[Results]:
        """Run these seeds in place of a `Runner`, in that shape or a larger one."""


def round_up(size: int) -> int:
    """To one of four sizes an octave, so that similar scenarios share a compilation."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return -(-size // unit) * unit


def covering(shapes: Iterable[Any]) -> Any:
    """The least shape that serves all of these, which are of one family."""

    def larger(a: Any, b: Any) -> Any:
        return a.covering(b) if hasattr(a, "covering") else max(a, b)

    distinct = list(dict.fromkeys(shapes))
    values = {f.name: {getattr(s, f.name) for s in distinct} for f in fields(distinct[0])}
    return replace(distinct[0], **{name: reduce(larger, seen) for name, seen in values.items()})


@dataclass
class _Family:
    """What is compiled for. It only ever grows."""

    shape: Any
    varied: frozenset[int] = frozenset()  # the leaves of the params that differ between seeds
    own_bytes: int = 0  # their size


class Runner:
    """Remembers its shapes, so that a later `load` of similar scenarios compiles nothing new."""

    def __init__(self, drivers: Sequence[Driver] = (), shape: Any = None) -> None:
        self._families = {} if shape is None else {shape.family: _Family(shape)}
        self.load(drivers)

    def load(self, drivers: Sequence[Driver]) -> None:
        """Make these the drivers that `run` numbers."""
        self.drivers = drivers
        self._members: dict[Hashable, list[int]] = {}
        for index, driver in enumerate(drivers):
            shape = driver.fit(None)
            self._members.setdefault(shape.family, []).append(index)
            family = self._families.setdefault(shape.family, _Family(shape))
            family.shape = covering([family.shape, shape])
        for key, members in self._members.items():
            self._settle(self._families[key], members, self._families[key].shape)

    def shape_for(self, driver: Driver) -> Any:
        """The shape that a loaded driver shares with the others of its family."""
        return self._families[driver.fit(None).family].shape

    def width(self, seeds: int) -> int:
        """The most seeds that run at once, out of that many."""
        plans = (self._plan(self._families[key], seeds) for key in self._members)
        return max(blocks.seeds * len(blocks.devices) for blocks in plans)

    def run(
        self,
        which: NDArray[np.int64],
        seeds: Seeds,
        usual: int = 0,
        *,
        outcomes: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[tuple[int, Batch]]:
        """Run each seed on the driver with its number in `which`, and yield them in any order.

        Blocks are sized for the `usual` number of seeds, if given, so that calls share them.
        Batches have an outcome only with `outcomes`, which copies every flow or job to the host.

        `progress` is called about twice a second, and at the end. It counts seeds, and the share of
        each that is under way. That falls if seeds must start again with larger arrays.
        """
        finished = 0
        report = (lambda done: progress(finished + done, len(seeds))) if progress else None
        for key, members in self._members.items():
            family, left = self._families[key], np.flatnonzero(np.isin(which, members))
            while len(left):
                done = np.zeros(len(left), bool)
                count = -(-usual // len(self._members)) or len(left)
                readouts = run_blocks(
                    self.drivers[members[0]].engine,
                    family.shape,
                    self._work(family, which[left], seeds[left]),
                    self._plan(family, count, outcomes),
                    outcomes,
                    report,
                )
                larger = yield from self._attempt(family.shape, which[left], readouts, done)
                if larger is not None:
                    before = family.shape
                    self._settle(family, members, larger)
                    if family.shape == before:
                        raise RuntimeError(f"{before} overflowed, which is a fault in gpuvec")
                readouts.close()  # which frees its blocks before larger ones are planned
                finished, left = finished + int(done.sum()), left[~done]
        if report:
            report(0.0)

    def _work(self, family: _Family, which: NDArray[np.int64], seeds: Seeds) -> Work:
        shape, varied = family.shape, sorted(family.varied)
        params = self.drivers[which[0]].params(shape)
        sizes = [leaf.shape for leaf in jax.tree.leaves(params)]
        if shape.seed_bytes > _LARGE_BYTES:
            trim_heap()

        def lots() -> Iterator[Lot]:
            starts = np.flatnonzero(np.diff(which, prepend=-1))
            for index, run in zip(which[starts].tolist(), np.split(seeds, starts[1:]), strict=True):
                driver = self.drivers[index]
                seed_bytes = family.own_bytes + driver.draw_bytes
                most = max(_LOT_BYTES // seed_bytes, 1) if driver.drawn else len(run)
                for lot in np.split(run, range(most, len(run), most)):
                    leaves = jax.tree.leaves(driver.params(shape, lot if driver.drawn else None))
                    yield [np.broadcast_to(leaves[i], (len(lot), *sizes[i])) for i in varied]

        drawn = np.array([driver.drawn for driver in self.drivers])[which]
        keys = np.where(drawn, ~np.arange(len(which)), which)
        return Work(seeds, params, varied, lots() if varied else iter(()), keys)

    def _attempt(
        self,
        shape: Any,
        which: NDArray[np.int64],
        readouts: Iterator[_Placed],
        done: NDArray[np.bool_],
    ) -> Any:
        """Yields as `run` does, and marks `done`. Returns a larger shape, if one is needed."""
        try:
            for places, readout in _pooled(readouts):
                for index in np.unique(which[places]).tolist():
                    own = which[places] == index
                    part = readout if own.all() else jax.tree.map(itemgetter(own), readout)
                    outcome = self.drivers[index].collect(shape, part)
                    done[places[own]] = True
                    yield index, Batch(part.seeds, outcome, shape, part.summary)
        except Overflow as overflow:
            return self.drivers[which[0]].enlarged(shape, overflow.arrays)
        except Outgrown as outgrown:
            return outgrown.shape
        return None

    def _settle(self, family: _Family, members: list[int], wish: Any) -> None:
        drivers = [self.drivers[index] for index in members]
        shape = covering([family.shape, *(driver.fit(wish) for driver in drivers)])
        family.shape = shape = drivers[0].on_device(shape, jax.local_devices()[0])
        if len(drivers) == 1 and not (family.varied or drivers[0].drawn):
            return
        first = jax.tree.leaves(drivers[0].params(shape))
        for driver in drivers:
            # With no seeds nothing is drawn, and a leaf that would be has an axis of length 0.
            own = driver.params(shape, np.empty(0, np.uint32) if driver.drawn else None)
            pairs = enumerate(zip(first, jax.tree.leaves(own), strict=True))
            family.varied |= {leaf for leaf, pair in pairs if not np.array_equal(*pair)}
        family.own_bytes = sum(first[leaf].nbytes for leaf in family.varied)

    def _plan(self, family: _Family, seeds: int, outcomes: bool = False) -> Blocks:
        shape, own_bytes = family.shape, family.own_bytes
        # The host holds a block's params three times: drawn ahead, lined up, and in a GPU's
        # buffers for transfer. Totals are a small part of `seed_bytes`, copied a few times.
        host_bytes = _COPIES * shape.summary_bytes + 3 * own_bytes + outcomes * shape.seed_bytes
        seed_bytes = shape.seed_bytes + 2 * own_bytes
        engine = self.drivers[self._members[shape.family][0]].engine
        alone = engine.prefers_alone and engine.suits_one_kernel(shape)
        return plan_blocks(jax.local_devices(), seeds, shape.cells, seed_bytes, host_bytes, alone)


def _pooled(readouts: Iterator[_Placed]) -> Iterator[_Placed]:
    """Joins those that come in quick succession, since making rows has a fixed cost."""
    held: list[_Placed] = []
    since, size = time.monotonic(), 0
    for readout in readouts:
        held.append(readout)
        size += sum(leaf.nbytes for leaf in jax.tree.leaves(readout))
        if size > _POOL_BYTES or time.monotonic() > since + _POOL_SECONDS:
            yield _as_one(held)
            held, since, size = [], time.monotonic(), 0
    if held:
        yield _as_one(held)


def _as_one(parts: list[_Placed]) -> _Placed:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts) if parts[1:] else parts[0]


def until_it_fits(driver: Driver, shape: Any, attempt: Callable[[Any], Made]) -> Made:
    """For a run with no `Runner`: what `attempt` gives in that shape, or else in a larger one."""
    while True:
        try:
            return attempt(shape := driver.on_device(shape, jax.local_devices()[0]))
        except Overflow as overflow:
            wish = driver.enlarged(shape, overflow.arrays)
        except Outgrown as outgrown:
            wish = outgrown.shape
        if (larger := covering([shape, driver.fit(wish)])) == shape:
            raise RuntimeError(f"{shape} overflowed, which is a fault in gpuvec")
        shape = larger
