"""Passes many seeds through the positions of the devices' blocks, with pauses between fixed scans.

JAX queues a program and returns. So at each pause the host first queues all that the devices do
next, and only then reads results, lets its caller make rows, and draws the params of later seeds.
"""

import gc
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from gpuvec.runtime.batch import (
    BLOCKED,
    SHARED,
    BlockParams,
    Blocks,
    Engine,
    Readout,
    programs,
)
from gpuvec.runtime.heap import trim_heap
from gpuvec.runtime.packed import Packed

Places = NDArray[np.int64]
Lot = list[NDArray[Any]]  # the varied leaves of consecutive seeds' params, each [seed, ...]

_REFILL_SHARE = 8  # a refill rewrites the whole block, so it waits until 1/8 of it has stopped
_PROGRESS_SECONDS = 0.5


class Work(NamedTuple):
    """Seeds, in the order in which they start."""

    seeds: NDArray[np.uint32]
    params: Any  # of any one of them
    varied: list[int]  # the leaves of the params in which they differ
    lots: Iterator[Lot]  # those leaves, for all the seeds
    keys: Places  # the same for seeds whose params are the same


class Overflow(Exception):
    """An array was too small for some seed. What was read out before this is sound."""

    def __init__(self, arrays: int) -> None:
        self.arrays = arrays  # the bits of `Engine.overflowed`, from all seeds


class _Supply:
    """The params of the seeds that are next to start."""

    def __init__(self, lots: Iterator[Lot]) -> None:
        self._lots, self._ready, self.rows = lots, deque[Lot](), 0

    def draw(self) -> bool:
        """Make one more lot ready, if there is one."""
        if lot := next(self._lots, None):
            self._ready.append(lot)
            self.rows += len(lot[0])
        return bool(lot)

    def take(self, count: int) -> Iterator[Lot]:
        while count:
            if not self._ready:
                self.draw()
            lot = self._ready.popleft()
            if len(lot[0]) > count:
                self._ready.appendleft([leaf[count:] for leaf in lot])
                lot = [leaf[:count] for leaf in lot]
            count, self.rows = count - len(lot[0]), self.rows - len(lot[0])
            yield lot


@contextmanager
def _no_collection() -> Iterator[None]:
    """Tracing makes many objects and little garbage, and a full search takes a third as long."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _compile(lowered: Any) -> Any:
    with jax.enable_x64(True):  # which each thread has for itself, and is part of a cache's key
        return lowered.compile()


class _Occupancy:
    """The blocks of all devices, and which piece of the work each position holds.

    Positions are read and written in groups of one size, so that each program is compiled once. A
    group is an array [device, member] of positions within a device's block, in which the block's
    size stands for none.
    """

    def __init__(self, engine: Engine, shape: Hashable, work: Work, blocks: Blocks) -> None:
        mesh = Mesh(np.array(blocks.devices), ("block",))
        alone = blocks.alone or blocks.seeds == 1
        self._programs = programs(engine, shape, mesh, blocks.tuned_for_cpu, alone)
        self._work, self._size, self._blocked = work, blocks.seeds, NamedSharding(mesh, BLOCKED)
        self._finished = 0
        self._group = -(-blocks.seeds // _REFILL_SHARE)
        self._summarized = max(self._group, blocks.summarized)
        self.width = blocks.seeds * len(blocks.devices)
        self._next = min(self.width, len(work.seeds))
        self.places = np.arange(self.width) % self._next  # spare positions run seeds twice
        self.wanted = np.arange(self.width) < self._next

        self._tree: Any
        self._leaves, self._tree = jax.tree.flatten(work.params)
        self._supply = _Supply(work.lots)
        own = self._stage([self._next], self.width)
        for table in own:
            table[self._next :] = table[self.places[self._next :]]
        shared = [None if i in work.varied else leaf for i, leaf in enumerate(self._leaves)]
        with jax.enable_x64(True):
            self._params = BlockParams(
                jax.device_put(self._tree.unflatten(shared), NamedSharding(mesh, SHARED)),
                jax.device_put(self._as_tree(own), self._blocked),
            )
        seeds, refills = work.seeds[self.places], len(work.seeds) > self.width
        with jax.enable_x64(True), _no_collection():
            states = self._programs.start.eval_shape(self._params, seeds)
        states = jax.tree.map(lambda x: x.update(sharding=self._blocked), states)
        # A packed block is small, so to refill an empty one costs less than to compile its start.
        starts = not (refills and isinstance(states, Packed))
        if (kind := (blocks.seeds, starts, *work.varied)) not in self._programs.compiled:
            self._compile_together(states, ["start"] * starts + ["refill"] * refills)
            self._programs.compiled.add(kind)
        if starts:
            self._states = self._call("start", self._params, seeds)
        else:
            with jax.enable_x64(True):
                empty = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), states)
                empty = jax.device_put(empty, self._blocked)
            self._states = self._call("refill", self._params, empty, seeds, self.wanted)

    def _compile_together(self, states: Any, starters: list[str]) -> None:
        """`advance` takes longest, on one core. So another thread has it, and this one the rest."""
        programs, params, seeds = self._programs, self._params, self._work.seeds[self.places]
        positions = self._groups(self.wanted, self._summarized)[0].ravel()
        arguments = {"start": [seeds], "refill": [states, seeds, self.wanted]}
        arguments |= {"audit": [states], "summary": [states, positions]}
        with jax.enable_x64(True), _no_collection(), ThreadPoolExecutor(1) as beside:
            advance = beside.submit(_compile, programs.advance.lower(params, states))
            for name in (*starters, "audit", "summary"):
                getattr(programs, name).lower(params, *arguments[name]).compile()
            advance.result()
        trim_heap()

    def advance(self) -> Any:
        """Which positions are done, some ticks later, as an array that may not be ready yet."""
        self._states, done = self._call("advance", self._params, self._states)
        return done

    def audit(self) -> jax.Array:
        overflowed: jax.Array = self._call("audit", self._params, self._states)
        return overflowed

    def draw_until(self, done: Any) -> None:
        """Use the wait to make the params of up to a block of later seeds."""
        while self._supply.rows < self.width and not done.is_ready() and self._supply.draw():
            pass

    def progress(self) -> float:
        """Seeds that have stopped, and the share of each that is under way."""
        shares = np.asarray(self._call("progress", self._params, self._states))[self.wanted]
        return self._finished + float(np.nan_to_num(shares).clip(0, 1).sum(dtype=float))

    def read_out(
        self, stopped: NDArray[np.bool_], totals: bool
    ) -> Callable[[], tuple[Places, Readout]]:
        """Queue the work on the devices. Calling the result waits for it."""
        places = self.places[stopped]
        self.wanted &= ~stopped
        self._finished += len(places)

        def queue(name: str, members: int) -> Callable[[], Any]:
            groups, arguments = self._groups(stopped, members), (self._params, self._states)
            parts: list[Packed] = [self._call(name, *arguments, own.ravel()) for own in groups]
            for line in jax.tree.leaves(parts):
                line.copy_to_host_async()

            def joined(*lines: jax.Array) -> NDArray[Any]:
                """Device after device, as the places are."""
                arrays = [np.asarray(x).reshape(-1, members, x.shape[1]) for x in lines]
                return np.hstack(arrays)[np.hstack(groups) < self._size]

            return lambda: jax.tree.map(joined, *parts).unpacked(len(places))

        summaries = queue("summary", self._summarized)
        arrays = queue("totals", self._group) if totals else lambda: None
        return lambda: (places, Readout(self._work.seeds[places], arrays(), summaries()))

    def refill(self) -> None:
        """Start waiting seeds in the positions that are free."""
        work, free = self._work, ~self.wanted
        if not (fresh := free & (np.cumsum(free) <= len(work.seeds) - self._next)).any():
            return
        for group in self._groups(fresh, self._group if work.varied else self._size):
            filled = group < self._size
            positions = (group + self._size * np.arange(len(group))[:, None])[filled]
            before = self.places[positions]
            self.places[positions] = self._next + np.arange(len(positions))
            self._next += len(positions)
            if work.varied and (work.keys[before] == work.keys[self.places[positions]]).all():
                deque(self._supply.take(len(positions)), maxlen=0)
            elif work.varied:
                rows = self._stage(filled.sum(axis=1).tolist(), group.shape[1])
                own = self._call("set_params", self._params.own, self._as_tree(rows), group.ravel())
                self._params = self._params._replace(own=own)
        self.wanted |= fresh
        seeds = work.seeds[self.places]
        self._states = self._call("refill", self._params, self._states, seeds, fresh)

    def _call(self, name: str, *arguments: Any) -> Any:
        # The setting is entered anew each time, so that it never reaches the caller's code.
        with jax.enable_x64(True):
            return getattr(self._programs, name)(*arguments)

    def _groups(self, chosen: NDArray[np.bool_], members: int) -> list[NDArray[np.int32]]:
        by_device = chosen.reshape(-1, self._size)
        count = -(-int(by_device.sum(axis=1).max()) // members)
        positions = np.full((len(by_device), count * members), self._size, np.int32)
        for row, own in zip(positions, map(np.flatnonzero, by_device), strict=True):
            row[: len(own)] = own
        return [positions[:, at : at + members] for at in range(0, count * members, members)]

    def _stage(self, counts: list[int], stride: int) -> Lot:
        """The next seeds' params: as many as each count says, from each multiple of `stride`."""
        leaves = [self._leaves[i] for i in self._work.varied]
        tables = [np.empty((len(counts) * stride, *leaf.shape), leaf.dtype) for leaf in leaves]
        for at, count in zip(range(0, len(counts) * stride, stride), counts, strict=True):
            for lot in self._supply.take(count) if tables else ():
                for table, rows in zip(tables, lot, strict=True):
                    table[at : at + len(rows)] = rows
                at += len(lot[0])
        return tables

    def _as_tree(self, tables: Lot) -> Any:
        own = dict(zip(self._work.varied, tables, strict=True))
        return self._tree.unflatten(map(own.get, range(len(self._leaves)))) if own else None


def run_blocks(
    engine: Engine,
    shape: Hashable,
    work: Work,
    blocks: Blocks,
    totals: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Generator[tuple[Places, Readout], None, None]:
    """Read out each seed once, with its place in the work. Stopped seeds make way for others."""
    occupancy = _Occupancy(engine, shape, work, blocks)
    done, pauses, reported = occupancy.advance(), 0, time.monotonic()
    while occupancy.wanted.any():
        occupancy.draw_until(done)
        pauses, stopped = pauses + 1, occupancy.wanted & np.asarray(done)
        if progress and time.monotonic() > reported + _PROGRESS_SECONDS:
            progress(occupancy.progress())
            reported = time.monotonic()
        all_stopped = np.array_equal(stopped, occupancy.wanted)
        due = all_stopped or np.count_nonzero(stopped) * _REFILL_SHARE >= occupancy.width
        # An audit may read the whole state. Between readouts it only has to end a run that an
        # overflow has stalled, so the gaps between them double.
        overflowed = occupancy.audit() if due or pauses.bit_count() == 1 else 0
        if due:
            fetch = occupancy.read_out(stopped, totals)
            occupancy.refill()
        if occupancy.wanted.any():
            done = occupancy.advance()
        if full := np.bitwise_or.reduce(np.asarray(overflowed), axis=None):
            raise Overflow(int(full))
        if due:
            yield fetch()
