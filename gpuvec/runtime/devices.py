"""Starting JAX's devices as the command does, and how much memory they have for a run."""

import math
import os
import re
import subprocess
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
import psutil

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_size
from gpuvec.runtime.deferred import jax

_USABLE = 0.8  # of the memory that is free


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


def describe(devices: Sequence[Any]) -> str:
    first = devices[0]
    if first.platform == "cpu":
        return f"CPU ({len(devices)} device{'s' * (len(devices) > 1)})"
    return f"{len(devices)} x {first.device_kind}"


def host_memory() -> int:
    """Bytes of the host's own memory that a run may use, whatever device it computes on."""
    room = _job_room(psutil.Process().memory_info().rss)
    return max(int(min(psutil.virtual_memory().available, room) * _USABLE), 0)


def _job_room(resident: int, root: Path = Path("/")) -> float:
    """Bytes left under the limits of Slurm or a container, for a process that holds `resident`.

    Each cgroup from the process's own upwards can have a limit, which all its processes share.
    """
    room = math.inf
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, limit_file, held_key = "sys/fs/cgroup", "memory.max", "anon"
        elif "memory" in controllers.split(","):  # version 1
            mount, limit_file = f"sys/fs/cgroup/{controllers}", "memory.limit_in_bytes"
            held_key = "total_rss"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (root / mount / level for level in (own, *own.parents)):
            if (limit := _read(folder / limit_file).strip()).isdigit():  # not absent, nor "max"
                # Not the group's usage, which counts cached files that the kernel would give up.
                held = re.search(rf"^{held_key} (\d+)", _read(folder / "memory.stat"), re.MULTILINE)
                room = min(room, int(limit) - max(resident, int(held[1]) if held else 0))
    return room


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def require_memory(need: int, free: int, what: str, remedy: str) -> None:
    if need > free:
        raise InputError(
            f"{what} would need about {show_size(need)} of memory, "
            f"and {show_size(free)} is available; {remedy}"
        )


def device_memory(device: Any) -> int:
    """Bytes that a run may use there. CPU devices share theirs."""
    stats = device.memory_stats() if device.platform != "cpu" else None
    if not stats:
        return host_memory()
    return int((stats["bytes_limit"] - stats["bytes_in_use"]) * _USABLE)
