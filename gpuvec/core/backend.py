"""The JAX settings that the command line makes, and that the library leaves to its caller."""

import os
import shutil
import subprocess
import warnings
from contextlib import suppress

import platformdirs
import psutil

from gpuvec.core.devices import describe


def start_backend(cores: int | None = None) -> str:
    """Use every core and the compilation cache, unless told otherwise. Names the devices."""
    import jax

    if "JAX_NUM_CPU_DEVICES" not in os.environ and "device_count" not in os.getenv("XLA_FLAGS", ""):
        with suppress(RuntimeError):  # JAX is running already, inside a larger program
            jax.config.update("jax_num_cpu_devices", cores or _cores())
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # a read-only home only costs time
            cache = platformdirs.user_cache_path("gpuvec", ensure_exists=True) / "jax"
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    devices = jax.local_devices()
    if devices[0].platform == "cpu" and os.getenv("JAX_PLATFORMS") != "cpu" and _has_nvidia_gpu():
        warnings.warn(
            "this machine has an NVIDIA GPU that JAX cannot use, so the run is on the CPU; install "
            "gpuvec's extra `cuda13` (driver 580 or later) or `cuda12`, or set JAX_PLATFORMS=cpu",
            stacklevel=1,
        )
    return describe(devices)


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _has_nvidia_gpu() -> bool:
    if (tool := shutil.which("nvidia-smi")) is None:
        return False
    try:
        listing = subprocess.run([tool, "-L"], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return any(line.startswith("GPU ") for line in listing.stdout.splitlines())
