"""Which cards to measure: those that the user names, or else those that CUDA would use."""

import os
import subprocess
import sys
from collections.abc import Iterable

from gpuvec.energy.errors import MeasurementError
from gpuvec.energy.power import cuda_order
from gpuvec.energy.power.nvml import Gpu, by_uuid, listing, refuse_slice
from gpuvec.inputs.errors import InputError, quote


def named(found: dict[int, Gpu], names: Iterable[int | str]) -> list[Gpu]:
    """By nvidia-smi's index or the start of a UUID, or `all`."""
    chosen: list[Gpu] = []
    for name in (part.strip() for each in names for part in str(each).split(",")):
        if name.lower() == "all":
            chosen += found.values()
        elif name.isdecimal() and int(name) in found:
            chosen.append(found[int(name)])
        elif gpu := _by_prefix(found, name):
            chosen.append(gpu)
        else:
            raise InputError(
                f"{quote(name)} does not name one GPU; give an index or a UUID ({listing(found)})"
            )
    if not chosen:
        raise InputError(f"no GPU is named; give an index or a UUID ({listing(found)})")
    return list(dict.fromkeys(chosen))


def visible(found: dict[int, Gpu]) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves visible."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    uuids = [gpu.uuid for gpu in found.values()] if setting is None else _listed(found, setting)
    if not uuids:
        raise MeasurementError(
            f"CUDA_VISIBLE_DEVICES={quote(setting)} leaves no GPU visible; unset it, or name the "
            f"GPUs to measure with --gpu or gpus= ({listing(found)})"
        )
    return [by_uuid(found, uuid) for uuid in dict.fromkeys(uuids)]


def _listed(found: dict[int, Gpu], setting: str) -> list[str]:
    uuids = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdecimal() and len(found) > 1:
            return _ask_cuda(found, setting)
        gpu = next(iter(found.values())) if entry == "0" else _by_prefix(found, entry)
        if gpu is None:
            break  # as CUDA does, at the first entry that names nothing
        uuids.append(gpu.uuid)
    return uuids


def _by_prefix(found: dict[int, Gpu], name: str) -> Gpu | None:
    if name.upper().startswith("MIG-"):
        raise refuse_slice(name)
    matches = [gpu for gpu in found.values() if gpu.uuid.lower().startswith(name.lower())]
    return matches[0] if len(matches) == 1 and len(name) > len("GPU-") else None


def _ask_cuda(found: dict[int, Gpu], setting: str) -> list[str]:
    """CUDA puts the fastest card first, by a rule of its own, so only it can say."""
    script = [sys.executable, "-I", "-S", cuda_order.__file__]
    try:
        done = subprocess.run(
            script, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        if done.returncode == 0:
            return [word for word in done.stdout.split() if word.startswith("GPU-")]
        why = done.stderr.strip().rpartition("\n")[2]
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    raise MeasurementError(
        f"cannot ask CUDA which GPUs CUDA_VISIBLE_DEVICES={quote(setting)} means ({why}); put "
        f"UUIDs in it, or name the GPUs to measure with --gpu or gpus= ({listing(found)})"
    )
