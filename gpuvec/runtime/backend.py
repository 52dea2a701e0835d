"""The JAX settings that the command line makes, and that the library leaves to its caller."""

import math
import os
import subprocess
import warnings
from contextlib import suppress

import platformdirs
import psutil

from gpuvec.runtime.deferred import jax
from gpuvec.runtime.devices import describe


def start_backend(cores: int | None = None) -> str:
    """Use every core and the compilation cache, unless told otherwise. Names the devices."""
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "device_count" not in os.getenv("XLA_FLAGS", ""):
        with suppress(RuntimeError):  # JAX is running already, inside a larger program
            jax.config.update("jax_num_cpu_devices", cores or usable_cores())
    _use_cache()
    devices = jax.local_devices()
    if devices[0].platform == "cpu" and os.getenv("JAX_PLATFORMS") != "cpu" and _has_nvidia_gpu():
        warnings.warn(
            "this machine has an NVIDIA GPU that JAX cannot use, so the run is on the CPU; install "
            "gpuvec's extra `cuda13` (driver 580 and compute capability 7.5, or later) or "
            "`cuda12`, in a checkout with `scripts/ensure-venv EXTRA`, or set JAX_PLATFORMS=cpu",
            stacklevel=1,
        )
    return describe(devices)


def _use_cache() -> None:
    """A cache that cannot be written only costs time."""
    # JAX survives a failure to write its own entries, but XLA's autotuner does not.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):
            cache = platformdirs.user_cache_path("gpuvec") / "jax"
            cache.mkdir(parents=True, exist_ok=True)
            worth_keeping = 0.2 if os.access(cache, os.W_OK) else math.inf  # seconds of compiling
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", worth_keeping)


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _has_nvidia_gpu() -> bool:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return any(line.startswith("GPU ") for line in listing.stdout.splitlines())
