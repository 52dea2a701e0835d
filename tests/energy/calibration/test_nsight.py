"""Counting on chips that name their counters differently, or that are slow to profile."""

import json
import sys
from math import inf

import pytest

from gpuvec.energy.calibration import flow, folder, nsight
from gpuvec.energy.counts import COUNTERS, RENAMED, TERMS

# As ncu does, it expands a pattern to the chip's metrics, and has no value for an unknown name.
NCU = """#!{python}
import re, sys
offered, words = {offered}, sys.argv
if "--query-metrics" in words:
    print(*(name.removesuffix(".sum") + "  Counter" for name in offered), sep="\\n")
elif "--metrics" in words:
    names = []
    for asked in words[words.index("--metrics") + 1].split(","):
        pattern = asked.removeprefix("regex:")
        names += [asked] if asked == pattern else [n for n in offered if re.search(pattern, n)]
    values = ["64" if name in offered else "n/a" for name in names]
    with open(words[words.index("--log-file") + 1], "w") as log:
        print("ID,Process ID,Kernel Name", *names, sep=",", file=log)
        for kernel in ("copy", "{mark}stream"):
            print(0, 1, kernel, *values, sep=",", file=log)
"""


@pytest.mark.parametrize("names", [{}, RENAMED], ids=["gh100", "gb202"])
def test_every_term_is_counted_and_read_back(tmp_path, monkeypatch, names):
    offered = json.dumps([names.get(counter, counter) for counter in COUNTERS])
    (ncu := tmp_path / "ncu").write_text(
        NCU.format(python=sys.executable, offered=offered, mark=nsight.MARK)
    )
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    counted = nsight.count(nsight.find_ncu(), ["stream"], True, 60).counted
    calibration = folder.CalibrationFolder(tmp_path)
    folder.save(counted["stream"], calibration.counters("stream"))
    counts = folder._counted(calibration, "stream")
    assert list(counts) == list(TERMS) and counts["dram_read"] == counts["dram_write"] == 64


def test_passes_that_run_out_of_time_grow_shorter_until_they_fit(tmp_path, monkeypatch):
    def count(ncu, names, quick, seconds):
        if len(names) > 4:
            return nsight.Pass({}, names[4], "it had not finished")
        counted = folder.Counted(kernels=[folder.CountedKernel(kernel="k", counters={})])
        return nsight.Pass(dict.fromkeys(names, counted), None, "")

    monkeypatch.setattr(nsight, "count", count)
    monkeypatch.setattr(nsight, "find_ncu", list)
    steps = [folder.Step(name=f"k{i}", role="training", benchmark=f"k{i}") for i in range(30)]
    calibration = folder.CalibrationFolder(tmp_path)
    calibration.manifest = folder.Calibration.model_construct(quick=False, steps=steps)
    with pytest.warns(UserWarning, match="could not count k[45]:"):
        flow._count(calibration, flow.FULL, inf, lambda *_: None)
    assert len(list(tmp_path.glob("counters/*"))) == 28
