"""What an engine offers, and the programs that run a block of its seeds on each device."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from numpy.typing import NDArray

from gpuvec.runtime import serial
from gpuvec.runtime.devices import device_memory, host_memory
from gpuvec.runtime.packed import Packed

TICKS = 32  # between pauses
# How much of a tick's work a block holds. A CPU wants it in cache, and a GPU wants wide kernels.
_CPU_CELLS, _GPU_CELLS = 40_000, 10_000_000
# Seeds that run in turn share the cost of a pause, and each is copied for its turn. So a block
# holds that many bytes of them, and a seed that would cost more to copy has one to itself.
_ALONE_BYTES, _COPIED_BYTES = 2**24, 2**22
# A call costs the host as much for a few seeds as for this many. So a GPU gets that many at once,
# however large, if they fit and the run has so many blocks that its idle end matters little.
_GPU_SEEDS, _LEAST_BLOCKS = 1024, 8
_HOST_SHARE = 4  # GPUs' blocks get a quarter of the host's memory, and results the rest
# Each core has a block of its own, so keep XLA from spreading one over cores, and have it reuse
# buffers. The hoisting pass can hand the whole scan to a slower code generator.
_DISABLED = "xla_disable_hlo_passes"
_ONE_CORE: dict[str, Any] = {_DISABLED: "cpu-parallel-task-assigner,small-while-loop-hoisting"}
# Within one kernel, LLVM vectorises a plain reduction, but not XLA's tree of partial ones. Nor can
# it hold the library call that a large reduction of floats would become.
_ONE_KERNEL: dict[str, Any] = {
    _DISABLED: f"{_ONE_CORE[_DISABLED]},tree_reduction_rewriter,dot-library-rewriter",
    "xla_cpu_prefer_vector_width": 512,
}
# LLVM's higher levels take a third longer over such a kernel, and make it no quicker.
_LIGHTLY_OPTIMIZED: dict[str, Any] = {"xla_backend_optimization_level": 1}
_CPU_OPTIONS = _ONE_CORE | {"xla_cpu_enable_concurrency_optimized_scheduler": False}
# The closer analysis finds that more of a state can be updated in place, and each copy is a launch.
GPU_OPTIONS = {"xla_gpu_copy_insertion_use_region_analysis": True}
SHARED, BLOCKED = PartitionSpec(), PartitionSpec("block")
_OfSeed = Callable[[Any, Any, Any], Any]  # (shape, params, seed or state)


@dataclass(frozen=True)
class Engine:
    """Pure functions for one seed. They take (shape, params, seed or state).

    `summary` reduces a stopped seed, on the device, to a tree of the few numbers that its row
    needs. They must not depend on the device or the shape, so floats are added by `ordered_sum`.
    `totals` picks the arrays by flow, link or job, which reach the host only when asked for.
    """

    init: Callable[[Any, Any, Any], Any]  # seed -> state
    step: Callable[[Any, Any, Any], tuple[Any, Any]]  # state -> (state, events); idle once done
    done: Callable[[Any, Any, Any], jax.Array]  # state -> bool
    overflowed: Callable[[Any, Any, Any], jax.Array]  # state -> a bit for each full array
    totals: _OfSeed
    summary: _OfSeed
    progress: Callable[[Any, Any, Any], jax.Array]  # state -> a float, which is cut to 0 to 1
    # state -> that of a lone seed on a CPU much later, if there is a quicker way than `step`
    sprint: _OfSeed | None = None
    suits_one_kernel: Callable[[Any], bool] = lambda _: False  # shape -> whether its steps do
    prefers_alone: bool = False  # whether that kernel, seed after seed, beats `vmap`
    # (new state, old state) -> the new one, with any of the old arrays that need no clearing
    reusing: Callable[[Any, Any], Any] = lambda new, _: new


def check_seed(seed: Any) -> None:
    """What each engine's `init` asks of its caller."""
    if jax.dtypes.canonicalize_dtype(jnp.int64) != jnp.int64:
        raise RuntimeError("the engine counts in 64 bits; call it in `with jax.enable_x64(True):`")
    if jnp.ndim(seed):
        raise AssertionError("init takes one seed; use jax.vmap for many")


@dataclass(frozen=True)
class Blocks:
    devices: tuple[Any, ...]
    seeds: int  # on each device
    tuned_for_cpu: bool  # not a tiny block, which gains from XLA's defaults
    summarized: int = 1  # the fewest positions that one call reduces, since it has a fixed cost
    alone: bool = False  # whether a block's seeds run one after another, and not under `vmap`


def plan_blocks(
    devices: Sequence[Any],
    seeds: int,
    cells: int,
    seed_bytes: int,
    host_bytes: int = 0,
    alone: bool = False,
) -> Blocks:
    """For seeds that each touch `cells` array elements a tick, and of which at least one fits.

    A seed takes `seed_bytes` on its device, and `host_bytes` on its way there and back. With
    `alone`, the seeds of a CPU's block run one after another.
    """
    on_cpu = devices[0].platform == "cpu"
    room = max(device_memory(devices[0]) // (seed_bytes + on_cpu * host_bytes), 1)
    count = min(len(devices), seeds, room if on_cpu else seeds)
    best = max((_CPU_CELLS if on_cpu else _GPU_CELLS) // cells, 1)
    if alone := alone and on_cpu:
        best = _ALONE_BYTES // seed_bytes if seed_bytes <= _COPIED_BYTES else 1
    if not on_cpu:
        best = max(best, min(_GPU_SEEDS, seeds // (count * _LEAST_BLOCKS)))
        room = min(room, max(host_memory() // (_HOST_SHARE * count * max(host_bytes, 1)), 1))
    most = min(best, room // count if on_cpu else room)
    # A power of two, so that runs with similar numbers of seeds share a compilation.
    block = 1 << min((-(-seeds // count) - 1).bit_length(), most.bit_length() - 1)
    tuned = on_cpu and block * cells * 20 > _CPU_CELLS
    summarized = 1 if on_cpu and not alone else min(block, _GPU_SEEDS)
    return Blocks(tuple(devices[:count]), block, tuned, summarized, alone)


class BlockParams(NamedTuple):
    """The params of a block, as two trees. Each has None where the other has the leaf."""

    shared: Any
    own: Any = None  # with a leading axis of seeds

    def of_seed(self, own: Any) -> Any:
        """One seed's params, from its row of `own`."""
        if own is None:
            return self.shared
        return jax.tree.map(
            lambda a, b: b if a is None else a, self.shared, own, is_leaf=lambda x: x is None
        )


class Readout(NamedTuple):
    """Some seeds that have stopped, as NumPy arrays with a leading axis of seeds."""

    seeds: NDArray[np.uint32]
    totals: Any  # None unless they were asked for
    summary: Any


class Programs(NamedTuple):
    """`positions` count from 0 on each device."""

    start: Any  # (params, seeds) -> states
    advance: Any  # (params, states) -> (states, done)
    audit: Any  # (params, states) -> overflowed
    progress: Any  # (params, states) -> shares
    summary: Any  # (params, states, positions) -> Packed
    totals: Any  # likewise
    set_params: Any  # (own params, new rows, positions) -> own params; skips any out of range
    refill: Any  # (params, states, seeds, fresh) -> states
    compiled: set[Hashable]  # the kinds of block that they have met


def _for_each(function: _OfSeed, shape: Hashable, params: BlockParams, items: Any) -> Any:
    """An engine's function, over a block's seeds or states."""
    return jax.vmap(lambda own, item: function(shape, params.of_seed(own), item))(params.own, items)


def _for_one(function: _OfSeed, shape: Hashable, params: BlockParams, items: Any) -> Any:
    """Likewise for one seed, with no `vmap`. Its axis stays, since XLA would copy to drop it."""
    own, item = jax.tree.map(lambda x: x[0], (params.own, items))
    return jax.tree.map(lambda x: x[None], function(shape, params.of_seed(own), item))


def advance(
    engine: Engine,
    shape: Hashable,
    params: BlockParams,
    states: Any,
    over: Callable[..., Any] = _for_each,
) -> Any:
    """One device's block, some ticks later, and which of its seeds are done."""
    step = partial(over, lambda *arguments: engine.step(*arguments)[0], shape, params)
    states, _ = jax.lax.scan(lambda states, _: (step(states), None), states, length=TICKS)
    return states, over(engine.done, shape, params, states)


def _advance_one(engine: Engine, shape: Hashable, params: BlockParams, states: Any) -> Any:
    if engine.sprint is None:
        return advance(engine, shape, params, states, _for_one)
    states = _for_one(engine.sprint, shape, params, states)
    return states, _for_one(engine.done, shape, params, states)


def _advance_each(engine: Engine, shape: Hashable, params: BlockParams, states: Any) -> Any:
    """Each seed is copied out of a packed block and back. One that is not packed is a lone seed."""
    if not isinstance(states, Packed):
        return _advance_one(engine, shape, params, states)

    def turn(at: jax.Array, block: Any) -> Any:
        own, row = jax.tree.map(
            lambda x: serial.kept(serial.peek(x, at)[None]), (params.own, block[0])
        )
        state = row.unpacked(1, serial.kept)
        state, done = _advance_one(engine, shape, params._replace(own=own), state)
        later = Packed.of(state, serial.kept), done
        return jax.tree.map(lambda x, new: serial.write(x, at, new[0]), block, later)

    return serial.count_to(_count(states), turn, (states, jnp.zeros(_count(states), bool)))


def _count(states: Any) -> int:
    return len(jax.tree.leaves(states)[0])


def _unpacked(states: Any) -> Any:
    return states.unpacked(_count(states)) if isinstance(states, Packed) else states


def advance_alone(engine: Engine, shape: Hashable, params: BlockParams, states: Any) -> Any:
    """Like `advance`, seed after seed in one kernel of a CPU. Compile it with `_ONE_KERNEL`."""
    return serial.in_one_kernel(partial(_advance_each, engine, shape), params, states, updates=[1])


def _at(positions: jax.Array, arrays: Any) -> Any:
    """XLA leaves out those of the arrays that nothing goes on to read."""
    return jax.tree.map(
        lambda x: x.at[positions].get(mode="clip") if x.size else x[: len(positions)], arrays
    )


def read(
    reader: _OfSeed, shape: Hashable, params: BlockParams, states: Any, positions: Any
) -> Packed:
    """The summaries or the totals of some seeds in one device's block."""
    own, states = params.own, _unpacked(states)
    if _count(states) > 1:  # or else a seed, which may be large, needs no copy
        own, states = _at(positions, (own, states))
    return Packed.of(_for_each(reader, shape, params._replace(own=own), states))


def _on_each_device(function: Callable[..., Any], mesh: Mesh, specs: Any) -> Callable[..., Any]:
    """`shard_map`, but empty arrays are made anew inside it: to pass one crashes jaxlib 0.11."""

    def filled(x: jax.Array) -> jax.Array:
        return x if x.size else jnp.zeros([max(length, 1) for length in x.shape], x.dtype)

    def emptied(x: jax.Array, part: jax.Array) -> jax.Array:
        return part if x.size else jnp.zeros(tuple(map(min, x.shape, part.shape)), x.dtype)

    def mapped(*arguments: Any) -> Any:
        return jax.shard_map(
            lambda *parts: function(*jax.tree.map(emptied, arguments, parts)),
            mesh=mesh,
            in_specs=specs,
            out_specs=BLOCKED,
            check_vma=False,
        )(*jax.tree.map(filled, arguments))

    return mapped


def _unwrapped(options: dict[str, Any]) -> dict[str, Any]:
    """Within one kernel, a lone slice is a `memcpy` unless XLA wraps it in a fusion."""
    return options | {_DISABLED: f"fusion-wrapper,{options[_DISABLED]}"}


def one_seed_advancer(engine: Engine, shape: Hashable) -> Any:
    """`Programs.advance` for a block of one seed, on the first device."""
    mesh = Mesh(np.array(jax.local_devices()[:1]), ("block",))
    return programs(engine, shape, mesh, True, True).advance


@lru_cache(maxsize=32)
def programs(
    engine: Engine, shape: Hashable, mesh: Mesh, tuned_for_cpu: bool, alone: bool
) -> Programs:
    """`alone` says that each seed of a block runs by itself."""
    platform = mesh.devices.flat[0].platform
    one_kernel = alone and platform == "cpu" and engine.suits_one_kernel(shape)

    def held(states: Any) -> Any:
        return Packed.of(states, serial.kept) if one_kernel and _count(states) > 1 else states

    def start(params: BlockParams, seeds: jax.Array) -> Any:
        return held(_for_each(engine.init, shape, params, seeds))

    def audit(params: BlockParams, states: Any) -> Any:
        return _for_each(engine.overflowed, shape, params, _unpacked(states))

    def progress(params: BlockParams, states: Any) -> Any:
        return _for_each(engine.progress, shape, params, _unpacked(states))

    def set_params(own: Any, rows: Any, positions: jax.Array) -> Any:
        return jax.tree.map(lambda old, new: old.at[positions].set(new, mode="drop"), own, rows)

    def refill(params: BlockParams, states: Any, seeds: jax.Array, fresh: jax.Array) -> Any:
        def chosen(new: jax.Array, old: jax.Array) -> jax.Array:
            return old if new is old else jax.vmap(jnp.where)(fresh, new, old)

        new = engine.reusing(_for_each(engine.init, shape, params, seeds), _unpacked(states))
        return jax.tree.map(chosen, held(new), states)

    options = GPU_OPTIONS if platform == "gpu" else _CPU_OPTIONS if tuned_for_cpu else None
    options = _ONE_KERNEL | _LIGHTLY_OPTIMIZED if one_kernel else options
    params = BlockParams(SHARED, BLOCKED)
    scan = partial(advance_alone if one_kernel else advance, engine, shape)

    def spread(function: Callable[..., Any], *specs: Any, donate: Sequence[int] = ()) -> Any:
        name = getattr(function, "func", function).__name__
        own = options
        if one_kernel and function is scan:
            own = _unwrapped(options or {})
        elif one_kernel:  # most of the time to compile a small kernel is a fixed cost
            function = partial(serial.in_one_kernel, function, updates=donate, if_plain=True)
        mapped = _on_each_device(function, mesh, specs)
        mapped.__name__ = name  # the program's, in a profile
        return jax.jit(mapped, donate_argnums=donate, compiler_options=own)

    return Programs(
        start=spread(start, params, BLOCKED),
        advance=spread(scan, params, BLOCKED, donate=[1]),
        audit=spread(audit, params, BLOCKED),
        progress=spread(progress, params, BLOCKED),
        summary=spread(partial(read, engine.summary, shape), params, BLOCKED, BLOCKED),
        totals=spread(partial(read, engine.totals, shape), params, BLOCKED, BLOCKED),
        set_params=spread(set_params, BLOCKED, BLOCKED, BLOCKED, donate=[0]),
        refill=spread(refill, params, BLOCKED, BLOCKED, BLOCKED, donate=[1]),
        compiled=set(),
    )
