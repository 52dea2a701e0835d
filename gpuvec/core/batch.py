"""Runs many seeds of any engine: in blocks over the devices, with pauses between fixed scans."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from gpuvec.core.devices import device_memory

TICKS = 32  # between pauses
# How much of a tick's work a block holds. A CPU wants it in cache, and a GPU wants wide kernels.
_CPU_CELLS, _GPU_CELLS = 40_000, 10_000_000
# Each core has a block of its own, so keep XLA from spreading one over cores, and have it reuse
# buffers. The hoisting pass can hand the whole scan to a slower code generator.
_CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}
# The closer analysis finds that more of a state can be updated in place, and each copy is a launch.
GPU_OPTIONS = {"xla_gpu_copy_insertion_use_region_analysis": True}
_SHARED, _BLOCKED = PartitionSpec(), PartitionSpec("block")
_REFILL_SHARE = 8  # a refill rewrites the whole block, so it waits until 1/8 of it has stopped


@dataclass(frozen=True)
class Engine:
    """Pure functions of (shape, params, ...) for one seed."""

    init: Callable[[Any, Any, Any], Any]  # seed -> state
    step: Callable[[Any, Any, Any], tuple[Any, Any]]  # state -> (state, events); idle once done
    done: Callable[[Any, Any, Any], jax.Array]  # state -> bool
    overflowed: Callable[[Any, Any, Any], jax.Array]  # state -> a bit for each full array
    totals: Callable[[Any], Any]  # the part of a state that results are made from, not copied
    summary: Callable[[Any, Any, Any], Any] = lambda *_: None  # state -> small things besides


def check_seed(seed: Any) -> None:
    """What each engine's `init` asks of its caller."""
    if jax.dtypes.canonicalize_dtype(jnp.int64) != jnp.int64:
        raise RuntimeError("the engine counts in 64 bits; call it in `with jax.enable_x64(True):`")
    chex.assert_rank(seed, 0, custom_message="init takes one seed; use jax.vmap for many")


@dataclass(frozen=True)
class Blocks:
    devices: tuple[Any, ...]
    seeds: int  # on each device
    tuned_for_cpu: bool  # not a tiny block, which gains from XLA's defaults


def plan_blocks(devices: Sequence[Any], seeds: int, cells: int, seed_bytes: int) -> Blocks:
    """For seeds that each touch `cells` array elements a tick, and of which at least one fits."""
    on_cpu = devices[0].platform == "cpu"
    room = max(device_memory(devices[0]) // seed_bytes, 1)
    count = min(len(devices), seeds, room if on_cpu else seeds)
    best = max((_CPU_CELLS if on_cpu else _GPU_CELLS) // cells, 1)
    most = min(best, room // count if on_cpu else room)
    # A power of two, so that runs with similar numbers of seeds share a compilation.
    block = 1 << min((-(-seeds // count) - 1).bit_length(), most.bit_length() - 1)
    return Blocks(tuple(devices[:count]), block, on_cpu and block * cells * 20 > _CPU_CELLS)


class Work(NamedTuple):
    """Seeds, each with the key of its params."""

    keys: NDArray[np.int64]
    seeds: NDArray[np.uint32]
    params: Callable[[int], Any]  # by key
    varied: frozenset[int]  # the leaves of the params in which keys differ


class Seated(NamedTuple):
    """The params of a block, as two trees. Each has None where the other has the leaf."""

    shared: Any
    own: Any = None  # with a leading axis of seeds


class Harvest(NamedTuple):
    """Some seeds that have stopped."""

    seeds: NDArray[np.uint32]
    totals: Any  # NumPy arrays with a leading axis of seeds
    summary: Any  # likewise


class Overflow(Exception):
    """An array was too small for some seed. What was harvested before this is sound."""

    def __init__(self, arrays: int) -> None:
        self.arrays = arrays  # the bits of `Engine.overflowed`, from all seeds


class _Programs(NamedTuple):
    start: Any  # (params, seeds) -> states
    advance: Any  # (params, states) -> (states, done)
    audit: Any  # (params, states) -> (overflowed, summary)
    refill: Any  # (params, states, seeds, fresh) -> states


def _for_each(function: Callable[..., Any], shape: Hashable, params: Seated) -> Any:
    """An engine's function, over a block's seeds or states."""

    def one(own: Any, item: Any) -> Any:
        if own is None:
            return function(shape, params.shared, item)
        trees = params.shared, own
        whole = jax.tree.map(lambda a, b: b if a is None else a, *trees, is_leaf=_is_none)
        return function(shape, whole, item)

    return partial(jax.vmap(one), params.own)


def _is_none(x: Any) -> bool:
    return x is None


def advance(engine: Engine, shape: Hashable, params: Seated, states: Any) -> Any:
    """One device's block, some ticks later, and which of its seeds are done."""
    step = _for_each(lambda *arguments: engine.step(*arguments)[0], shape, params)
    states, _ = jax.lax.scan(lambda states, _: (step(states), None), states, length=TICKS)
    return states, _for_each(engine.done, shape, params)(states)


@lru_cache(maxsize=32)
def _programs(engine: Engine, shape: Hashable, mesh: Mesh, tuned_for_cpu: bool) -> _Programs:
    def start(params: Seated, seeds: jax.Array) -> Any:
        return _for_each(engine.init, shape, params)(seeds)

    def audit(params: Seated, states: Any) -> Any:
        return [_for_each(f, shape, params)(states) for f in (engine.overflowed, engine.summary)]

    def refill(params: Seated, states: Any, seeds: jax.Array, fresh: jax.Array) -> Any:
        return jax.tree.map(partial(jax.vmap(jnp.where), fresh), start(params, seeds), states)

    on_gpu = mesh.devices.flat[0].platform == "gpu"
    options = GPU_OPTIONS if on_gpu else _CPU_OPTIONS if tuned_for_cpu else None

    def spread(function: Callable[..., Any], blocked: int, donate: Sequence[int]) -> Any:
        specs = (Seated(_SHARED, _BLOCKED), *[_BLOCKED] * blocked)
        mapped = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=_BLOCKED, check_vma=False
        )
        return jax.jit(mapped, donate_argnums=donate, compiler_options=options)

    return _Programs(
        start=spread(start, 1, []),
        advance=spread(partial(advance, engine, shape), 1, [1]),
        audit=spread(audit, 1, []),
        refill=spread(refill, 3, [1]),
    )


class _Seats:
    """Which piece of the work each place in the blocks holds."""

    def __init__(self, work: Work, mesh: Mesh, width: int) -> None:
        self._work, self._blocked = work, NamedSharding(mesh, _BLOCKED)
        self.places = np.resize(np.arange(min(width, len(work.seeds))), width)
        self._next = width
        self._tree: Any
        leaves, self._tree = jax.tree.flatten(work.params(int(work.keys[0])))
        self._own = {i: np.empty((width, *leaves[i].shape), leaves[i].dtype) for i in work.varied}
        shared = [None if i in work.varied else leaf for i, leaf in enumerate(leaves)]
        shared = jax.device_put(shared, NamedSharding(mesh, _SHARED))
        self.params = Seated(self._tree.unflatten(shared))
        self._load(np.arange(width))

    @property
    def seeds(self) -> NDArray[np.uint32]:
        return self._work.seeds[self.places]

    def refill(self, free: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Gives the places that were filled."""
        fresh = free & (np.cumsum(free) <= len(self._work.seeds) - self._next)
        before = self._work.keys[self.places]
        self.places[fresh] = self._next + np.arange(fresh.sum())
        self._next += int(fresh.sum())
        self._load(np.flatnonzero(self._work.keys[self.places] != before))
        return fresh

    def _load(self, seats: NDArray[np.int64]) -> None:
        if not (self._own and len(seats)):
            return
        self._own = {i: x.copy() for i, x in self._own.items()}  # a device may be reading the old
        keys = self._work.keys[self.places[seats]]
        cuts = np.flatnonzero(np.diff(keys)) + 1
        for key, run in zip(keys[np.r_[0, cuts]].tolist(), np.split(seats, cuts), strict=True):
            leaves = jax.tree.leaves(self._work.params(key))
            for i, table in self._own.items():
                table[run] = leaves[i]
        own = self._tree.unflatten(map(self._own.get, range(self._tree.num_leaves)))
        self.params = self.params._replace(own=jax.device_put(own, self._blocked))


def run_blocks(
    engine: Engine, shape: Hashable, work: Work, blocks: Blocks
) -> Iterator[tuple[NDArray[np.int64], Harvest]]:
    """Harvest each seed once, with its place in the work. Stopped seeds make way for others."""
    mesh = Mesh(np.array(blocks.devices), ("block",))
    programs = _programs(engine, shape, mesh, blocks.tuned_for_cpu)
    width = blocks.seeds * len(blocks.devices)
    wanted = np.arange(width) < len(work.seeds)

    # The setting is entered anew at each pause, so that it never reaches the caller's code.
    with jax.enable_x64(True):
        seats = _Seats(work, mesh, width)
        states, done = programs.advance(seats.params, programs.start(seats.params, seats.seeds))
    pauses = 0
    while wanted.any():
        pauses += 1
        stopped, harvest = wanted & np.asarray(done), None
        due = stopped.sum() * _REFILL_SHARE >= width or (stopped == wanted).all()
        with jax.enable_x64(True):
            # An audit may read the whole state. Between harvests it only has to end a run that an
            # overflow has stalled, so the gaps between them double.
            if due or pauses.bit_count() == 1:
                overflowed, summary = programs.audit(seats.params, states)
                if full := np.bitwise_or.reduce(np.asarray(overflowed)):
                    raise Overflow(int(full))
            if due:
                results = jax.tree.map(partial(_rows, stopped), (engine.totals(states), summary))
                harvest = seats.places[stopped], Harvest(seats.seeds[stopped], *results)
                fresh = seats.refill(stopped)
                wanted = wanted & ~stopped | fresh
                if fresh.any():
                    states = programs.refill(seats.params, states, seats.seeds, fresh)
            if wanted.any():
                states, done = programs.advance(seats.params, states)
        if harvest is not None:
            yield harvest


def _rows(chosen: NDArray[np.bool_], array: jax.Array) -> NDArray[Any]:
    """Device by device, so that on a CPU only the chosen rows are copied."""
    if not array.size:
        return np.empty((chosen.sum(), *array.shape[1:]), array.dtype)
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([np.asarray(shard.data)[chosen[shard.index[0]]] for shard in shards])
