"""Integrating gpuvec's own trace."""

import math
import re

import pytest

from gpuvec.energy.power import logs, trace
from gpuvec.inputs.errors import InputError

HEADER = ",".join(trace.COLUMNS) + "\n"


def rows(gpu="GPU-a", count=168, joules=lambda t: 500 * t, watts=490.5, reasons=0):
    """Looks every 0.06 s, at a counter that steps every 0.1 s."""
    times = [round(0.06 * i + 0.0125, 4) for i in range(count)]
    return [
        f"{gpu},{t},{joules(math.floor(t * 10) / 10):.3f},{watts},{watts},1980,2619,45,{reasons}\n"
        for t in times
    ]


WHOLE = HEADER + "".join(rows())
SAVED = {
    "as written": (WHOLE, 500, None),
    "windows": ("\ufeff" + WHOLE.replace("\n", "\r\n"), 500, None),
    "semicolons": ("Run 7\n" + WHOLE.replace(",", ";").replace(".", ","), 500, None),
    "with pandas' index": (re.sub("(?m)^GPU", "7,GPU", "," + WHOLE), 500, None),
    "cut short": (WHOLE + "GPU-a,10.1,50", 500, "cut short (from line 170)"),
    "not ready": (WHOLE + "GPU-a,10.1,,,,1980,,,\n", 500, "no reading in 1 sample"),
    "throttled": (HEADER + "".join(rows(reasons=4)), 500, "power cap in 168 of 168"),
    "no counter": (re.sub(r",\d+\.000,", ",,", WHOLE), 490.5, None),
    "a stall": (HEADER + "".join(rows(joules=lambda t: 500 * min(t, 6))), 490.5, "stopped"),
    "a jump": (HEADER + "".join(rows(joules=lambda t: 500 * t + 1e6 * (t > 6))), 490.5, "jumped"),
}


@pytest.mark.parametrize(("text", "watts", "flag"), SAVED.values(), ids=SAVED)
def test_a_trace_gives_its_energy(integrated, text, watts, flag):
    energy = integrated(text)
    assert (energy.seconds, energy.watts) == pytest.approx((10.02, watts), rel=0.005)
    assert [flag in each for each in energy.flags] == [True] * bool(flag)


def test_a_gpu_that_ends_early_is_flagged(integrated):
    lines = rows() + rows("GPU-b", 51) + rows("GPU-c", 3)
    energy = integrated(HEADER + "".join(sorted(lines, key=lambda row: float(row.split(",")[1]))))
    assert [gpu.joules for gpu in energy.gpus] == pytest.approx([5010, 1500], rel=0.02)
    assert "GPU-c gives no energy" in energy.flags[0]
    assert energy.flags[1:] == ("GPU-b: its readings end 7.0 s before the file's do",)


BAD = {
    "no samples": HEADER,
    "too short": HEADER + "".join(rows(count=5)),
    "line 171: .* is earlier": WHOLE + WHOLE,
    "line 170: .* column 'seconds'": WHOLE + "GPU-a,,1,1,1,,,,\n",
    "line 170: .* column 'joules'": WHOLE + "GPU-a,11,x,1,1,,,,\n",
    "line 170: .* names no GPU": WHOLE + ",11,1,1,1,,,,\n",
    "line 170: .* has 2 cells": WHOLE + "GPU-a,11\n",
}


@pytest.mark.parametrize(("message", "text"), BAD.items(), ids=BAD)
def test_a_damaged_trace_is_refused(integrated, monkeypatch, message, text):
    monkeypatch.setattr(trace, "_BLOCK", 50)
    with pytest.raises(InputError, match=message):
        integrated(text)


def test_only_a_trace_may_pass_the_limit_of_size(integrated, monkeypatch):
    whole = integrated(WHOLE).gpus
    monkeypatch.setattr(logs, "FILE_LIMIT", 1000)
    monkeypatch.setattr(trace, "_BLOCK", 50)
    assert integrated(WHOLE).gpus == whole
    with pytest.raises(InputError, match="larger than the limit"):
        integrated("timestamp," + WHOLE)
