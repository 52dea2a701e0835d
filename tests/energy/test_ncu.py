"""Nsight Compute's exports, in each of their forms."""

import csv
import io
import re
import shlex

import numpy as np
import pytest
from places import SHARED

from gpuvec import InputError
from gpuvec.energy import ncu
from gpuvec.energy.counts import COUNTERS, DURATION, SM_CLOCK, TERMS, count_terms
from gpuvec.energy.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")

REAL = SHARED / "data/energy/ncu"


KERNEL, GPU = "void scale<float, 4>(float *, int)", "NVIDIA H100"
LEAD = ["ID", "Process ID", "Process Name", "Host Name", "Kernel Name", "Context", "Device"]
COUNTS = {name: 9_000_000.0 - 1000 * i for i, name in enumerate(COUNTERS)}


def read_ncu(path):
    return ncu.read_launches(path, path.read_text("utf-8-sig"))


def export(page="raw", time=("ns", "628,032"), form="{:,.0f}".format, unit="inst", **dialect):
    metrics = [(DURATION, *time), ("device__attribute_display_name", "", GPU)]
    metrics += [(name, unit, form(value)) for name, value in COUNTS.items()]
    leads = [[i, 77, "app", "host", kernel, 1, 0] for i, kernel in enumerate([KERNEL, "b", KERNEL])]
    if page == "raw":
        names, units, values = map(list, zip(*metrics, strict=True))
        rows = [LEAD + names, [""] * len(LEAD) + units, *(lead + values for lead in leads)]
    else:
        rows = [[*LEAD, "Metric Name", "Metric Unit", "Metric Value"]]
        rows += [[*lead, *metric] for lead in leads for metric in metrics]
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **{"quoting": csv.QUOTE_ALL} | dialect).writerows(rows)
    return file.getvalue()


NOISE = '==PROF== Connected to process 77\nname,seconds\n1,2,3\nan odd " quote\n'
EXPORTS = {
    "raw": export(),
    "details": export("details"),
    "scaled": export(time=("usecond", "628.032000"), form=lambda n: f"{n / 1e3:.2f}", unit="Kinst"),
    "german": export(time=("ns", "628.032"), form=lambda n: f"{n:,.0f}".replace(",", ".")),
    "spreadsheet": export(time=("us", "628,032"), form="{:.0f},0".format, delimiter=";", quoting=0),
    "only one separator": export(form="{:.0f}".format),
    "output around": NOISE + export() + NOISE,
    "output between": export("details").replace("\n", "\n" + NOISE),
    "capitals": export().replace("Kernel Name", "KERNEL NAME"),
}


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_every_form_of_export_gives_the_same_launches(saved, text):
    launches = read_ncu(saved(text))
    assert [launch.kernel for launch in launches] == [KERNEL, "b", KERNEL]
    for launch in launches:
        assert launch.gpu == GPU
        assert launch.counters == pytest.approx({DURATION: 628032, **COUNTS})
    table = read_table(saved(text))
    assert {term: own[1] for term, own in table.counts.items()} == count_terms(COUNTS)
    assert (table.gpu, table.joules) == (GPU, None)
    assert table.seconds == pytest.approx([628.032e-6] * 3)


def test_joined_exports_keep_their_order_and_a_missing_counter_is_not_zero(saved):
    text = export("details") + export().replace('"9,000,000"', '"n/a"')
    assert [COUNTERS[0] in own.counters for own in read_ncu(saved(text))] == [1, 1, 1, 0, 0, 0]
    assert np.isnan(read_table(saved(text)).counts[next(iter(TERMS))]).tolist() == [0] * 3 + [1] * 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (export()[:-30], "line 5: this row is cut short"),
        (export()[:-3], "line 5: this row is cut short"),
        (export().replace("9,000,000", "9,OOO"), f"'9,OOO' for {COUNTERS[0]} is not a number"),
        (export(time=("ns", "5.125"), form="{:.0f}".format), "decimals or thousands"),
        (export("details").replace('"ID"', '"x"'), "no column 'ID'"),
        (export(time=("", "5")), "not a unit of time"),
        (export(time=("ns", "n/a")), "--clock-control none"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ncu said: ==ERROR== ERR_NVGPUCTRPERM"),
        ("==PROF== Connected\n  scale (64, 1, 1)\n  Duration us 5\n", "run ncu with --csv"),
    ],
    ids=range(9),
)
def test_a_faulty_export_is_refused_with_its_cause(saved, text, said):
    with pytest.raises(InputError, match=re.escape(said)):
        read_table(saved(text))


@pytest.mark.parametrize("limit", [2, 2**20])
def test_a_report_of_any_size_is_told_from_its_export(saved, monkeypatch, limit):
    monkeypatch.setattr("gpuvec.energy.tables.FILE_LIMIT", limit)
    with pytest.raises(InputError, match="ncu --import"):
        read_table(saved(b"NVR\0\xff", "run.ncu-rep"))


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real exports in ../shared/data")
def test_real_exports_agree_with_each_other(monkeypatch):
    """They hold few of the terms' counters, so every other sum of events is read as well."""
    sums = re.findall(r'"(\w+\.sum)"', (REAL / "sobelDouble_raw_base.csv").read_text())
    events = {name for name in sums if "bytes" not in name}
    monkeypatch.setattr(ncu, "_NEEDED", events)
    monkeypatch.setattr(ncu, "_KEPT", ncu._KEPT | events)
    [base], [scaled], [details] = (
        read_ncu(REAL / f"sobelDouble_{page}.csv") for page in ("raw_base", "raw", "details")
    )
    assert (base.counters[DURATION], base.gpu) == (628032, "NVIDIA RTX A4500")
    assert base.counters["dram__sectors_read.sum"] == 131136
    assert len(base.counters) == len(events) > 100
    # Base units are printed with two decimals, and scaled ones with six.
    assert scaled.counters == pytest.approx(base.counters, rel=1e-5, abs=0.0051)
    assert (details.kernel, details.counters[DURATION]) == (base.kernel, pytest.approx(628030))
    assert details.counters["smsp__inst_executed.sum"] == base.counters["smsp__inst_executed.sum"]


@pytest.mark.parametrize(
    ("counter", "unit", "value"),
    [
        ("dram__sectors_op_read.sum", "sector", "100000"),
        ("dram__bytes_read.sum", "Mbyte", "3.20"),
        ("dram__bytes_op_read.sum", "byte", "3200000"),
    ],
)
def test_sectors_are_read_under_gb202s_name_and_from_bytes(saved, counter, unit, value):
    text = f"ID,Kernel Name,{DURATION},{counter},{SM_CLOCK}\n,,us,{unit},Ghz\n0,k,5,{value},1.05\n"
    for way in ("read", "write"):
        table = read_table(saved(text.replace("read", way)))
        assert table.counts == {f"dram_{way}": pytest.approx([1e5])}
        assert table.clocks == {"sm_mhz": pytest.approx([1050])}


def test_bytes_in_an_unknown_unit_are_refused(saved):
    with pytest.raises(InputError, match="'MiB', not a unit of size"):
        read_table(saved(f"ID,Kernel Name,{DURATION},dram__bytes_read.sum\n,,us,MiB\n0,k,5,3\n"))


def test_the_printed_command_finds_either_name_of_a_counter():
    words = shlex.split(ncu.ncu_command(["dram__sectors_write.sum"]))
    pattern = words[words.index("--metrics") + 1].split(",")[-1].removeprefix("regex:")
    names = ["dram__sectors_write.sum", "dram__sectors_op_write.sum"]
    others = ["dram__sectors_read.sum", "dram__sectors_write.sum.per_second"]
    assert [name for name in names + others if re.search(pattern, name)] == names
