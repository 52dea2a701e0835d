"""Plain tables and Nsight Compute's exports, as people save them."""

import csv
import io
import re

import numpy as np
import pytest
from places import SHARED

from gpuvec import InputError, InputWarning
from gpuvec.energy.readers import read_ncu, read_table
from gpuvec.energy.terms import COUNTERS, DURATION, TERMS, count_terms

pytestmark = pytest.mark.filterwarnings("error")

REAL = SHARED / "data/energy/ncu"
CLEAN = "name,seconds,joules,adds,loads\na,0.5,40,1500000,0\nb,2,250.25,7,12000\nc,1,90,0,3\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="counts.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def with_column(name, *cells, first=False):
    pairs = zip((name, *cells), CLEAN.splitlines(), strict=True)
    return "".join(f"{cell},{line}\n" if first else f"{line},{cell}\n" for cell, line in pairs)


def assert_clean(table):
    assert table.names == ("a", "b", "c")
    assert table.seconds.tolist() == [0.5, 2, 1]
    assert table.joules.tolist() == [40, 250.25, 90]
    counts = {term.lower(): own.tolist() for term, own in table.counts.items()}
    assert counts == {"adds": [1.5e6, 7, 0], "loads": [0, 12000, 3]}


SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("12000", "12.000"),
    "thousands": CLEAN.replace("12000", '"12,000"').replace("1500000", "1.5E+06"),
    "titles": "Kernels, by name,,,\n# name,seconds,joules\n\n" + CLEAN,
    "capitals": CLEAN.replace(CLEAN.split()[0], "Name, Seconds (s), JOULES, Adds, Loads"),
    "empty rows and cells": CLEAN.replace("\n", ",,\n,,,,,,\n\n"),
    "joined": CLEAN.replace("c,", CLEAN.split()[0] + "\nc,"),
    "watts": "name,seconds,watts,adds,loads\na,.5,80,1.5e6,0\nb,2,125.125,7,12000\nc,1,90,0,3",
    "pandas index": with_column("", 4, 0, 9, first=True),
    "index saved twice": with_column("Unnamed: 0", 4, 0, 9, first=True),
    "id": with_column("ID", 11, 12, 15),
    "notes": with_column("notes", "warm", "", '"two\nlines"'),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert_clean(read_table(saved(text)))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN + "Total,3.5,380.25,1500007,12003\n", "line 5: left out 'Total'"),
        (CLEAN + "#d,1,1,1,1\n", "line 5: left out '#d'"),
        (with_column("run", 1, 2, 3, first=True), "'run', which looks like an index"),
        (with_column("grid", "4x4", "8x8", 1), "'4x4' is not a number"),
        (with_column("watts", 80, 125, 9), "line 4: watts times seconds is 9"),
    ],
)
def test_what_is_left_out_is_said(saved, text, said):
    with pytest.warns(InputWarning, match=said):
        assert_clean(read_table(saved(text)))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace("12000", "12OOO"), "line 3: '12OOO' in column 'loads' is not a number"),
        (with_column("busy", "5%", "7%", "9%"), "'5%' in column 'busy' is not a number"),
        (CLEAN.replace(",7,", ",-7,"), "'-7' in column 'adds' is out of range"),
        (CLEAN.replace(",7,", ",1e400,"), "out of range"),
        (CLEAN.replace("0.5", "0"), "'0' in column 'seconds' is out of range"),
        (CLEAN.replace("0.5", ""), "line 2: '' in column 'seconds'"),
        (CLEAN.replace("12000", "12,000"), "line 3: .* double quotes"),
        (CLEAN.removesuffix(",3\n"), "line 4: .* complete the row"),
        (CLEAN.replace("b,", '"b,'), "quotes pair up"),
        (CLEAN.replace("seconds", "ms"), "no column 'seconds'"),
        (CLEAN.replace("loads", "Adds"), "'adds' and 'Adds' mean the same"),
        (CLEAN.replace("adds", ""), "column 4 has numbers and no name"),
        ("name;seconds;adds\na;1;1.234\n", "'1.234' .* decimals or thousands"),
        ("name,seconds,adds\n", "no rows"),
        ("", "no header row"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(saved, text, said):
    with pytest.raises(InputError, match=said):
        read_table(saved(text))


def test_energy_is_optional_and_a_blank_count_is_not_zero(saved):
    table = read_table(saved("name,seconds,gpu,adds\na,1,A100,n/a\nb,1,A100,\nc,1,A100,5\n"))
    assert (table.joules, table.gpu) == (None, "A100")
    np.testing.assert_equal(table.counts, {"adds": [np.nan, np.nan, 5]})


KERNEL, GPU = "void scale<float, 4>(float *, int)", "NVIDIA H100"
LEAD = ["ID", "Process ID", "Process Name", "Host Name", "Kernel Name", "Context", "Device"]
COUNTS = {name: 9_000_000.0 - 1000 * i for i, name in enumerate(COUNTERS)}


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
        assert (launch.seconds, launch.gpu) == (pytest.approx(628.032e-6), GPU)
        assert launch.counters == pytest.approx({DURATION: 628032, **COUNTS})
    table = read_table(saved(text))
    assert {term: own[1] for term, own in table.counts.items()} == count_terms(COUNTS)
    assert (table.gpu, table.joules) == (GPU, None)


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


def test_a_report_is_told_from_its_export(saved):
    with pytest.raises(InputError, match="ncu --import"):
        read_table(saved(b"NVR\0\xff", "run.ncu-rep"))


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real exports in ../shared/data")
def test_real_exports_agree_with_each_other():
    [base], [scaled], [details] = (
        read_ncu(REAL / f"sobelDouble_{page}.csv") for page in ("raw_base", "raw", "details")
    )
    assert (base.seconds, base.gpu) == (628032e-9, "NVIDIA RTX A4500")
    assert base.counters["dram__sectors_read.sum"] == 131136
    assert len(base.counters) > 500
    # Base units are printed with two decimals, and scaled ones with six.
    assert scaled.counters == pytest.approx(base.counters, rel=1e-5, abs=0.0051)
    assert (details.kernel, details.seconds) == (base.kernel, pytest.approx(628.03e-6))
    assert details.counters["smsp__inst_executed.sum"] == base.counters["smsp__inst_executed.sum"]
