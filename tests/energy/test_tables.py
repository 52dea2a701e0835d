"""Plain tables, as people save them."""

import numpy as np
import pytest

from gpuvec import InputError, InputWarning
from gpuvec.energy.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")


CLEAN = "name,seconds,joules,adds,loads\na,0.5,40,1500000,0\nb,2,250.25,7,12000\nc,1,90,0,3\n"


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
