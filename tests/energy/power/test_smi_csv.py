"""Integrating logs of nvidia-smi."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from places import SHARED

from gpuvec.energy.power.logs import integrate_log
from gpuvec.inputs.errors import InputError

DATA = SHARED / "data" / "energy" / "nvidia-smi"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/energy is not here")


HEADER = "timestamp, index, power.draw [W]\n"


def at(seconds, form="%Y/%m/%d %H:%M:%S.%f"):
    return (datetime(2024, 3, 1, 14, 30) + timedelta(seconds=seconds)).strftime(form)[:-3]


def ramp(row="{}, 0, {:.2f} W\n", start=0, **keys):
    """From 100 W to 200 W in 2 s, which is 300 J."""
    return "".join(row.format(at(start + i / 10, **keys), 100 + 5 * i) for i in range(21))


LOGS = {
    "units": (HEADER + ramp(), None),
    "nounits": (HEADER + ramp("{}, 0, {:.2f}\n"), None),
    "windows": ("\ufeff" + (HEADER + ramp()).replace("\n", "\r\n"), None),
    "no last newline": (HEADER + ramp().rstrip(), None),
    "title and quotes": ("My run\n\n" + HEADER + ramp('"{}","0","{}"\n'), None),
    "semicolons": ("Timestamp;Power Draw (W)\n" + ramp("{};{:.2f}\n").replace(".", ","), None),
    "either month": (HEADER + ramp(form="%d/%m/%Y %H:%M:%S.%f"), None),
    "newest first": (HEADER + "".join(ramp().splitlines(True)[::-1]), None),
    "repeated headers": (ramp(HEADER + "{}, 0, {:.2f} W\n"), None),
    "a name edited": (
        "timestamp, index, name, power.draw\n" + ramp("{}, 0, H100, {}\n").replace("H", "h", 1),
        None,
    ),
    "instant first": (
        "timestamp, power.draw [W], power.draw.instant [W]\n" + ramp("{}, 9, {}\n"),
        None,
    ),
    "instant missing": (
        "timestamp, power.draw.instant [W], power.draw.average [W]\n" + ramp("{}, [N/A], {}\n"),
        None,
    ),
    "a reading missing": (HEADER + ramp().replace("150.00 W", "[Unknown Error]"), "1 of 21 rows"),
    "cut in a time": (HEADER + ramp() + "2024/03/01 14:3", "cut short (from line 23)"),
    "cut in a number": (HEADER + ramp() + f"{at(2.1)}, 0, 20", "cut short"),
    "cut and restarted": (HEADER + ramp() + f"{at(2.1)}, 0, 2" + HEADER, "cut short"),
    "remarks": (HEADER + ramp() + "Unable to determine GPU 1\nTotal,,3150\n", "2 lines: not a"),
    "a gap": (HEADER + ramp() + f"{at(62)}, 0, 90.00 W\n", "1 gap of 60.0 s"),
    "an impossible reading": (HEADER + ramp().replace("150.00", "4294967.30"), "W on line 12"),
    "a silent GPU": (HEADER + ramp("{0}, 0, {1}\n{0}, 1, [N/A]\n"), "GPU 1 has no reading"),
}


@pytest.mark.parametrize(("text", "flag"), LOGS.values(), ids=LOGS)
def test_logs_that_hold_the_same_energy(integrated, text, flag):
    energy = integrated(text)
    assert (energy.joules, energy.seconds, energy.watts) == pytest.approx((300, 2, 150))
    assert [flag in each for each in energy.flags] == [True] * bool(flag)


TWO_GPUS = "".join(f"{at(i // 2 + i % 2 * 0.003)}, {100 + i}\n" for i in range(12))
BAD_LOGS = {
    "is empty": "\n",
    "'noheader', add a first line": ramp(),
    "no samples": HEADER,
    "no column 'timestamp'": "index, power.draw [W]\n0, 100\n",
    r"no column 'power.draw \[W\]'": "timestamp, power.draw [mW], power.limit [W]\n",
    "GPU 0 has no reading": HEADER + ramp("{}, 0, [N/A]\n"),
    "too short": HEADER + "".join(ramp().splitlines(True)[:3]),
    "line 12: '-150.00 W'": HEADER + ramp().replace("150.00", "-150.00"),
    "line 2: .* not clearly a GPU's watts": HEADER + ramp("{}, 0, {} kW\n"),
    "line 2: .* has 4 cells, not 3": HEADER + ramp("{}, 0, {},50\n"),
    "'30:00.000' .* spreadsheets drop": HEADER + ramp(form="%M:%S.%f"),
    "'2024/03/01 14:30' .* spreadsheets drop": HEADER + ramp(form="%Y/%m/%d %H:%M:%S"),
    "with its milliseconds": HEADER + ramp(form="%Y/%m/%d %H:%M:%S..."),
    "its day or its month": HEADER + "01/03/2024 23:59:59, 0, 9\n02/03/2024 00:00:00, 0, 9\n",
    "line 23: .* is earlier": HEADER + ramp() + ramp(start=-3600),
    "as from 2 GPUs": "timestamp, power.draw [W]\n" + TWO_GPUS,
    "line 23: the columns change": HEADER + ramp() + "timestamp, power.draw [W], index\n",
    "mostly impossible readings": HEADER + ramp("{}, 0, {}000\n"),
    "NUL byte": HEADER + "\0",
}


@pytest.mark.parametrize(("message", "text"), BAD_LOGS.items(), ids=BAD_LOGS)
def test_a_log_that_cannot_be_trusted_is_refused(integrated, message, text):
    with pytest.raises(InputError, match=message):
        integrated(text)


def test_a_sparse_log_uses_the_average(integrated):
    rows = "".join(f"{at(5 * i)}, 400, 100\n" for i in range(4))
    energy = integrated("timestamp, power.draw.instant [W], power.draw.average [W]\n" + rows)
    assert energy.joules == 1500 and "5 s apart" in energy.flags[0]


@pytest.mark.parametrize(
    ("limit", "middle", "joules", "flag"),
    [
        (700, 950, 1250, None),  # an overshoot
        (700, 1500, 600, "1 impossible reading of power, above 1,400 W"),
        ("[N/A]", 1500, 1800, None),
        (200, 650, 950, "mean of 475 W is above the limit of 200 W"),
    ],
)
@pytest.mark.parametrize("column", ["power.limit [W]", "enforced.power.limit [W]"])
def test_readings_are_held_against_the_limit(integrated, column, limit, middle, joules, flag):
    rows = "".join(f"{at(i)}, {limit}, {watts}\n" for i, watts in enumerate([300, middle, 300]))
    energy = integrated(f"timestamp, {column}, power.draw [W]\n" + rows)
    assert energy.joules == joules
    assert [flag in each for each in energy.flags] == [True] * bool(flag)


@pytest.mark.parametrize(
    ("column", "off", "on", "cause"),
    [
        ("clocks_event_reasons.sw_power_cap", "Not Active", "Active", "the power cap"),
        ("clocks_throttle_reasons.hw_slowdown", "Not Active", "Active", "a hardware slowdown"),
        ("clocks_event_reasons.active", f"0x{1:016x}", f"0x{0x80:016x}", "the power brake"),
    ],
)
def test_throttling_is_flagged(integrated, column, off, on, cause):
    rows = "".join(f"{at(i)}, 300, {cell}\n" for i, cell in enumerate([off, on, "[N/A]", off]))
    energy = integrated(f"timestamp, power.draw [W], {column}\n" + rows)
    assert (energy.joules, energy.flags) == (900, (f"throttled by {cause} in 1 of 3 samples",))


def test_a_gpu_whose_rows_stop_is_flagged(integrated):
    energy = integrated(HEADER + ramp("{0}, 0, {1}\n{0}, 1, {1}\n") + ramp(start=2.1))
    assert energy.flags == ("GPU 1: its readings end 2.1 s before the file's do",)


def test_the_gpus_of_a_log_are_summed(command):
    rows = ramp("{0}, H100, 0, {1} W\n{0}, H100, 1, 50 W\n")
    Path("log.csv").write_text("timestamp, name, index, power.draw [W]\n" + rows)
    row = json.loads(command("energy integrate log.csv --json").out)
    assert (row["joules"], row["seconds"], row["watts"]) == (400, 2, 200)
    assert [(gpu["gpu"], gpu["joules"]) for gpu in row["gpus"]] == [("GPU 0", 300), ("GPU 1", 100)]
    assert "All 400.0 2.00 200.0" in " ".join(command("energy integrate log.csv").out.split())
    assert len(integrate_log("log.csv").trace) == 42


@needs_data
@pytest.mark.parametrize("name", ["3090_step_gpudata.csv", "A100_step_gpudata.csv"])
def test_real_logs_agree_with_pandas(name):
    table = pd.read_csv(DATA / name, skipinitialspace=True, parse_dates=["timestamp"])
    seconds = (table.timestamp - table.timestamp[0]).dt.total_seconds()
    energy = integrate_log(DATA / name)
    assert energy.joules == pytest.approx(np.trapezoid(table["power.draw.instant [W]"], seconds))
    assert not energy.flags
