"""The few packages that a node with JAX and the scientific stack lacks, carried as wheels."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / ".wheels"
_PACKED = "pydantic", "platformdirs"  # and what they need
_PROBE = "import gpu_check_steps, gpuvec.runtime.devices, gpuvec.runtime.runner"
_PROBE_SECONDS = 120


class SetupError(Exception):
    """The check cannot start."""


def pack(python: str, machine: str) -> str:
    """Replaces the wheels with those for a Linux node, and says what there is."""
    if not re.fullmatch(r"3\.(1[1-9]|[2-9][0-9])", python):
        raise SetupError(f"--pack {python}: give the node's Python, 3.11 or later, as in 3.12")
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    with tempfile.TemporaryDirectory() as fetched:
        command = [
            *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"),
            *("--only-binary=:all:", f"--python-version={python}", "--implementation=cp"),
            *(f"--platform={tag}_{machine}" for tag in ("manylinux_2_17", "manylinux2014")),
            f"--dest={fetched}",
            *(need for need in needs if re.split(r"[^\w-]", need)[0] in _PACKED),
        ]
        if subprocess.run(command).returncode:
            raise SetupError(
                f"pip could not fetch the wheels for Python {python}; pack where there is a "
                "network, and with PYTHON set to a Python that has pip"
            )
        shutil.rmtree(WHEELS, ignore_errors=True)
        WHEELS.mkdir()
        wheels = [Path(shutil.copy(wheel, WHEELS)) for wheel in Path(fetched).glob("*.whl")]
    size = sum(wheel.stat().st_size for wheel in wheels)
    return f"{len(wheels)} wheels, {size / 1e6:.1f} MB, are in {WHEELS}; copy it with the checkout."


def supply(scratch: Path) -> list[str]:
    """Lets later processes import gpuvec. Gives the wheels that it unpacked for that, if any.

    They come before the node's own packages, since pydantic needs a recent typing-extensions.
    """
    problem = _import_problem()
    wheels = sorted(WHEELS.glob("*.whl")) if problem else []
    for wheel in wheels:
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch)
        except zipfile.BadZipFile:
            raise SetupError(f"{wheel}: it is damaged; copy it or pack it again") from None
    if wheels:
        paths = [str(scratch), os.getenv("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        problem = _import_problem()
    if problem is None:
        return [wheel.name for wheel in wheels]
    if any(name in problem for name in _PACKED):
        remedy = (
            "where there is a network, run `scripts/gpu-check --pack 3."
            f"{sys.version_info.minor} --machine {platform.machine()}`, and copy {WHEELS} here"
        )
    else:
        remedy = f"set PYTHON to the one that has JAX, or put the package's wheel in {WHEELS}"
    raise SetupError(f"{sys.executable} cannot import gpuvec ({problem}); {remedy}")


def _import_problem() -> str | None:
    probe = f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; {_PROBE}"
    try:
        done = subprocess.run(
            [sys.executable, "-c", probe], capture_output=True, text=True, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise SetupError(
            f"importing gpuvec took over {_PROBE_SECONDS} s; check the node's file systems"
        ) from None
    last = [f"status {done.returncode}", *done.stderr.strip().splitlines()][-1]
    return last if done.returncode else None
