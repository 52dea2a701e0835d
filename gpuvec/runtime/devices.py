"""Which devices there are, and how many seeds fit on them."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_size

_USABLE = 0.8  # of the memory that is free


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
