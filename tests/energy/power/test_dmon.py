"""Integrating logs of `nvidia-smi dmon` and `dcgmi dmon`."""

import json
import re
from pathlib import Path

import pytest
from places import SHARED

from gpuvec.energy.power.logs import integrate_log
from gpuvec.inputs.errors import InputError, InputWarning

CASES = SHARED / "cases" / "energy"
needs_data = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases/energy is not here")

# GPU 0 uses 800 J, and GPU 1 uses 200 J, in 4 s that span midnight.
SMI = """\
#Date        Time         gpu    pwr  gtemp  mtemp  pviol  tviol
#YYYYMMDD    HH:MM:SS     Idx      W      C      C      %   bool
 20240331    23:59:58       0    100     40      -      0      0
 20240331    23:59:58       1     50     40      -      0      0
 20240401    00:00:00       0    200     41      -      0      0
 20240401    00:00:00       1     50     40      -      0      0
 20240401    00:00:02       0    300     45      -      0      0
 20240401    00:00:02       1     50     40      -      0      0
"""
DCGM = """\
#Entity   POWER      TOTEC
ID        W          mJ
GPU 0     100.000    7000000
GPU 1     50.000     9000000
GPU 0     200.000    7300000
GPU 1     50.000     9100000
GPU 0     300.000    7800000
GPU 1     50.000     9200000
"""


def without(text, *columns):
    lines = (
        [w for at, w in enumerate(row.split()) if at not in columns] for row in text.splitlines()
    )
    return "".join(
        "# " * (at < 2) + " ".join(row).lstrip("#") + "\n" for at, row in enumerate(lines)
    )


def stamped(text, form):
    seconds = [0, 0, 0, 0, 2, 2, 4, 4]
    return "".join(
        f"{form.format(t)} {row}" for t, row in zip(seconds, text.splitlines(True), strict=True)
    )


UNTIMED = without(SMI, 0, 1)
POWER_ONLY = re.sub(r" +\S+\n", "\n", DCGM)
LOGS = {
    "date and time": (SMI, None, None),
    "time": (without(SMI, 0), None, None),
    "no times": (UNTIMED, 2, None),
    "csv": (re.sub(r"(?<=\S) +", ", ", SMI), None, None),
    "windows": ("\ufeffRun 7\r\n" + SMI.replace("\n", "\r\n"), None, None),
    "a header again": (SMI + "".join(SMI.splitlines(True)[:2]) + "# GPU power off\n", None, None),
    "cut short": (SMI + " 20240401    00:00:04       0    3", None, "cut short (from line 9)"),
    "no reading": (SMI.replace("200", "  -"), None, "1 of 3 rows have no reading in 'pwr'"),
    "impossible": (SMI.replace(" 200 ", "4295 "), None, "4,295 W on line 5"),
    "capped": (SMI.replace("41      -      0", "41 - 35"), None, "power cap in 1 of 3"),
    "hot": (SMI.replace("45      -      0      0", "95 - 0 1"), None, "temperature limit in 1 of"),
    "dcgm": (DCGM, 2, None),
    "dcgm, by its counter": (DCGM, None, "2 s apart, as its energy counter"),
    "dcgm, power only": (POWER_ONLY, 2, None),
    "dcgm, counter only": (re.sub(r"POWER|\d+\.000", "", DCGM), 2, None),
    "dcgm, epoch": (stamped(DCGM, "171192960{}.125"), None, None),
    "dcgm, ts": (stamped(DCGM, "Apr 01 09:00:0{}"), None, None),
    "dcgm, iso": (stamped(DCGM, "2024-04-01T09:00:0{}+02:00"), None, None),
    "dcgm, a name": (
        re.sub(r"(GPU \d)", r"\1   NVIDIA H100 PCIe", DCGM).replace("POWER", "DVNAM POWER"),
        2,
        None,
    ),
    "dcgm, a slice": (DCGM + "GPU-I 3   300.000   7800000\n", 2, "not a whole GPU"),
    "dcgm, stopped": (DCGM + "\n\ndmon was stopped by a signal\n", 2, "not a sample"),
    "dcgm, cut short": (DCGM + "GPU 0     300.000    84", 2, "cut short"),
    "dcgm, a jump": (DCGM.replace("7800000", "7800000000"), 2, "counter jumped"),
    "dcgm, a reset": (DCGM.replace("7800000", "5000"), 2, "went backwards"),
    "dcgm, a stall": (re.sub("7.00000", "7000000", DCGM), 2, "counter stopped"),
}


@pytest.mark.parametrize(("text", "interval", "flag"), LOGS.values(), ids=LOGS)
def test_logs_that_hold_the_same_energy(integrated, text, interval, flag):
    energy = integrated(text, interval)
    assert [gpu.gpu for gpu in energy.gpus] == ["GPU 0", "GPU 1"]
    assert [energy.seconds, *(gpu.joules for gpu in energy.gpus)] == pytest.approx([4, 800, 200])
    assert [flag in each for each in energy.flags] == [True] * bool(flag)


@pytest.mark.parametrize("text", [UNTIMED, POWER_ONLY, without(SMI, 1)])
def test_the_default_interval_is_stated(integrated, text):
    energy = integrated(text)
    assert energy.joules == 500 and "1 s apart, which is dmon's default" in energy.flags[0]


def test_an_interval_that_the_log_contradicts_is_flagged(integrated):
    assert "counter and the power imply 2 s" in integrated(DCGM, 1).flags[0]
    with pytest.warns(InputWarning, match="has times of its own"):
        assert integrated(SMI, 1).joules == 1000


def test_a_jump_does_not_steer_the_interval(integrated):
    joules = [300 * (i // 2) // 5 + 10**6 * (i > 20) for i in range(41)]  # every 0.1 s, in steps
    energy = integrated("#Entity POWER TOTEC\n" + "".join(f"GPU 0 300 {j}000\n" for j in joules))
    assert energy.joules == pytest.approx(1200, rel=0.05) and "jumped" in energy.flags[1]


@pytest.mark.parametrize(("column", "cells"), [("DVCCTR", [1, 4, 1]), ("PVIOL", [70, 95, 95])])
def test_throttling_in_dcgm(integrated, column, cells):
    text = f"#Entity POWER {column}\n" + "".join(f"GPU 0 300 {cell}\n" for cell in cells)
    [flag] = integrated(text, 1).flags
    assert flag.startswith("throttled by the power cap in 1 of")


BAD = {
    "line 1: the header has no column of power": without(SMI, 3),
    "no samples": "".join(SMI.splitlines(True)[:2]),
    "line 9: the columns change": SMI + UNTIMED,
    "line 5: .* does not fit": SMI.replace(" 200 ", " 2 00 "),
    "line 5: .* is not a time": SMI.replace("00:00:00", "00:00"),
    "line 11: .* is earlier": SMI + SMI,
    "column 'TOTEC' is not millijoules": DCGM.replace("7300000", "7x"),
    "counter that jumped, and no power": "#Entity TOTEC\nGPU 0 1\nGPU 0 9000000000\n",
}


@pytest.mark.parametrize(("message", "text"), BAD.items(), ids=BAD)
def test_a_log_that_cannot_be_trusted_is_refused(integrated, message, text):
    with pytest.raises(InputError, match=message):
        integrated(text)


def test_the_interval_needs_its_unit(command):
    Path("dmon.log").write_text(UNTIMED)
    row = json.loads(command("energy integrate dmon.log --interval 500ms --json").out)
    assert (row["joules"], row["flags"]) == (250, [])
    assert "write 1000s or 1000ms" in command("energy integrate dmon.log --interval 1000").err
    assert command("energy integrate dmon.log --interval 0s").status == 2


@needs_data
@pytest.mark.parametrize(
    ("name", "joules", "flags"),
    [
        ("dmon.log", 76, 0),
        ("dcgmi_dmon.log", 2797, 1),
        ("own_trace.csv", 878, 0),
        ("throttled_log.csv", 798, 3),
    ],
)
def test_logs_of_others(name, joules, flags):
    energy = integrate_log(CASES / name)
    assert (energy.joules, len(energy.flags)) == (pytest.approx(joules, rel=0.02), flags)
