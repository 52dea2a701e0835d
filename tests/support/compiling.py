"""One cache of compiled programs, for the workers and the processes that they start.

It is a part of pytest's own cache, so it lasts from run to run. `--cache-clear` empties it.
"""

import os
import tempfile
import time
import zlib
from functools import cache, partial
from pathlib import Path

import jax
from jax._src import compilation_cache
from jax._src.lru_cache import LRUCache

from gpuvec.fabric.flow.engine.shape import Shape as FlowShape
from gpuvec.runtime import batch, blocks

# What is off here only makes a program quicker, and takes most of the time that compiling does.
# The test of the wheel runs with XLA's defaults.
_SIMPLIFIERS = "simplification"
if jax.__version_info__ < (0, 11):  # a later XLA ends the process on a gather that neither has seen
    _SIMPLIFIERS += ",post_scatter_expansion_simplification"
_HINTS = [
    f"xla_llvm_enable_{kind}_metadata" for kind in ("alias_scope", "invariant_load", "noalias")
]
XLA_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
XLA_FLAGS += f" --xla_disable_hlo_passes={_SIMPLIFIERS}" + "".join(f" --{x}=false" for x in _HINTS)
if jax.__version_info__ < (0, 11):  # a later XLA ends the process on meeting this flag
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"
_OPTIMIZING = {"xla_backend_optimization_level": 1} | dict.fromkeys(_HINTS, True)
_DISABLED = "xla_disable_hlo_passes"
_KEPT_SECONDS = 7 * 86400
# A process that a test starts writes its entries in place. One that is met half-written fails its
# checksum, and JAX compiles the program after this warning.
HALF_WRITTEN = "Error reading persistent compilation cache entry"


def share_compiled_programs(config):
    """Call this before anything is compiled. Workers inherit the folder from their controller."""
    if not hasattr(config, "workerinput"):
        folder = config.cache.mkdir("jax")
        for entry in folder.iterdir():
            if time.time() - entry.stat().st_mtime > _KEPT_SECONDS:
                entry.unlink(missing_ok=True)
        filters = [os.getenv("PYTHONWARNINGS"), f"ignore:{HALF_WRITTEN}"]
        os.environ.update(
            XLA_FLAGS=XLA_FLAGS,
            OPENBLAS_NUM_THREADS="1",  # its spare threads spin, on cores that other workers need
            JAX_COMPILATION_CACHE_DIR=str(folder.resolve()),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
            PYTHONWARNINGS=",".join(filter(None, filters)),
        )
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # The command sets this, and it is a part of an entry's key.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    jax.config.update("jax_traceback_in_locations_limit", 0)  # only profiles read them
    config.addinivalue_line("filterwarnings", f"ignore:{HALF_WRITTEN}")
    LRUCache.put = _put_whole
    if compilation_cache.compress_executable(b"") == zlib.compress(b""):
        compilation_cache.compress_executable = partial(zlib.compress, level=1)
    compile_quickly()


def compile_quickly():
    """An engine's own options would stand in for those of XLA_FLAGS."""
    programs = batch.programs.__wrapped__

    @cache  # a shape that was dropped from gpuvec's own small cache would be traced again
    def quick_programs(engine, shape, *form):
        # Unsimplified, the flow engine copies its tables in every step.
        more = "" if isinstance(shape, FlowShape) else f",{_SIMPLIFIERS}"
        for own in batch._CPU_OPTIONS, batch._ONE_KERNEL:
            own[_DISABLED] = _simplifying(own)[_DISABLED] + more
        return programs(engine, shape, *form)

    batch._LIGHTLY_OPTIMIZED.clear()
    batch.programs = blocks.programs = quick_programs


def _simplifying(options):
    return {_DISABLED: options.get(_DISABLED, "").removesuffix(f",{_SIMPLIFIERS}")}


def compiled_text(lowered):
    """After all the passes that a user's XLA makes."""
    return lowered.compile(_simplifying(dict(lowered._lowering._compiler_options_kvs))).as_text()


def optimize_scans(monkeypatch):
    """Optimises the loop over ticks, of each shape that is first met from now on."""
    jit = jax.jit

    def optimizing(function, **settings):
        if getattr(function, "__name__", "").startswith("advance"):
            own = settings.get("compiler_options") or {}
            settings["compiler_options"] = own | _OPTIMIZING | _simplifying(own)
        return jit(function, **settings)

    monkeypatch.setattr(jax, "jit", optimizing)


def _put_whole(cache, key, value):
    """JAX's own lock for several writers would have each of them list the folder at every write."""
    with tempfile.NamedTemporaryFile(dir=cache.path, prefix=".", delete=False) as file:
        file.write(value)
    Path(file.name).replace(cache.path / f"{key}-cache")
