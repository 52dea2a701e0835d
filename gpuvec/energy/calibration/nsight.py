"""Counts each benchmark's instructions and transactions with Nsight Compute.

Run as a program, this is what `ncu` profiles: one launch of each benchmark that it is given.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from gpuvec.energy.calibration.card import load_cupy, prepare
from gpuvec.energy.calibration.folder import Counted, CountedKernel
from gpuvec.energy.counts import COUNTERS, RENAMED
from gpuvec.energy.ncu import metrics_of_any_chip, read_launches
from gpuvec.inputs.errors import InputError, MeasurementError

# Its defaults would lock the card's clocks, and empty its caches before each kernel.
_OPTIONS = "--clock-control none --cache-control none --profile-from-start off"
_REPORT = "--csv --page raw --print-units base"
_BOOST = "--pipeline-boost-state"  # newer versions hold the tensor cores' boost, unless told
MARK, BEGUN = "gpuvec_counted_", "==BEGUN== "


class Pass(NamedTuple):
    counted: dict[str, Counted]
    culprit: str | None  # the last benchmark to begin, unless it was counted
    problem: str  # what stopped the pass, if it left any out


def find_ncu() -> list[str]:
    """The command, up to the options of one pass."""
    folders = [os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda"]
    places = [os.getenv("PATH", ""), *(f"{folder}/bin" for folder in folders if folder)]
    if (ncu := shutil.which("ncu", path=os.pathsep.join(places))) is None:
        raise MeasurementError(
            "Nsight Compute's `ncu` is not on the PATH; it comes with the CUDA toolkit, and as "
            "conda-forge's nsight-compute"
        )
    boost = [_BOOST, "dynamic"] if _BOOST in _output([ncu, "--help"], 30) else []
    offered = set(_output([ncu, "--query-metrics"], 30).split())  # by any GPU of the machine
    renamed = any(name.removesuffix(".sum") in offered for name in RENAMED.values())
    metrics = metrics_of_any_chip(COUNTERS) if renamed else ",".join(COUNTERS)
    return [ncu, *_OPTIONS.split(), *boost, *_REPORT.split(), "--metrics", metrics]


def count(ncu: list[str], names: list[str], quick: bool, seconds: float) -> Pass:
    """Raises MeasurementError where no other pass would fare better."""
    program = [sys.executable, "-P", "-m", __name__]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "ncu.csv"
        log.touch()
        arguments = "quick" if quick else "full", *names
        said = _output([*ncu, "--log-file", str(log), *program, *arguments], seconds)
        report = log.read_text(encoding="utf-8", errors="replace")
    said += report
    if "ERR_NVGPUCTRPERM" in said:
        raise MeasurementError(
            "Nsight Compute is not permitted to read the GPU's counters; run as root (in Docker, "
            "with --cap-add SYS_ADMIN), or have the driver loaded with "
            "NVreg_RestrictProfilingToAdminUsers=0"
        )
    problem = "; ".join(re.findall("==ERROR== (.*)", said)[:2])
    try:
        launches = read_launches(Path("its report"), report)
    except InputError as error:
        launches, problem = [], problem or str(error)

    counted = {}
    kernels: list[CountedKernel] = []
    for launch in launches:
        if mark := re.search(MARK + r"(\w+)", launch.kernel):
            counted[mark[1]], kernels = Counted(kernels=kernels), []
        else:
            kernels.append(CountedKernel(kernel=launch.kernel, counters=launch.counters))
    begun = re.findall(BEGUN + r"(\w+)", said)[-1:]
    culprit = next((name for name in begun if name not in counted), None)
    return Pass(counted, culprit, problem or "it stopped with no message")


def _output(command: list[str], seconds: float) -> str:
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as said:
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
        except OSError as error:
            raise MeasurementError(f"cannot run {command[0]} ({error.strerror})") from None
        late = ""
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            late = f"==ERROR== it had not finished after {seconds:.0f} s\n"
        finally:
            if process.poll() is None:  # the program under it would go on using the card
                with suppress(psutil.Error):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        child.kill()
                process.kill()
                process.wait()
        said.seek(0)
        return late + said.read()


def _launch_each(quick: bool, names: list[str]) -> None:
    """An empty kernel with a benchmark's name follows it, to say which launches were its own."""
    cupy = load_cupy()
    runtime = cupy.cuda.runtime
    source = "".join(f'extern "C" __global__ void {MARK}{name}(int) {{}}\n' for name in names)
    marks = cupy.RawModule(code=source)
    for name in names:
        print(BEGUN + name, flush=True)  # there is no report if it has to be killed
        mark, launch = marks.get_function(MARK + name), prepare(cupy, name, quick).launch
        runtime.profilerStart()
        launch()
        runtime.deviceSynchronize()
        mark((1,), (1,), (np.int32(0),))
        runtime.deviceSynchronize()
        runtime.profilerStop()
        del launch


if __name__ == "__main__":
    try:
        _launch_each(sys.argv[1] == "quick", sys.argv[2:])
    except Exception as error:
        # Not a failure to Nsight Compute, so that it reports the benchmarks before this one.
        print(f"==ERROR== {type(error).__name__}: {' '.join(str(error).split())}")
