"""The rules that job logs, energy tables, power logs and CDFs share."""

import re

import pytest
from reader_samples import SAMPLES

from gpuvec import InputError, InputWarning

WITH_HEADERS = ["jobs.csv", "table.csv", "smi.csv"]


@pytest.mark.parametrize("name", WITH_HEADERS)
def test_rows_above_the_header_are_not_left_out_silently(name, tmp_path):
    header, first, *rest = SAMPLES[name].text.splitlines(keepends=True)
    (path := tmp_path / name).write_text("".join(["March\n", first, header, *rest]))
    with pytest.warns(InputWarning, match="line 2: this looks like a row, .* header on line 3"):
        SAMPLES[name].reader(path)


@pytest.mark.parametrize("name", WITH_HEADERS)
@pytest.mark.filterwarnings("error")
def test_titles_with_numbers_get_no_warning(name, tmp_path):
    (path := tmp_path / name).write_text("Exported,2024-03-01\nRows,4,,,\n" + SAMPLES[name].text)
    assert SAMPLES[name].reader(path) == SAMPLES[name].read(path, SAMPLES[name].text)


@pytest.mark.parametrize("name", WITH_HEADERS)
def test_quoted_cells_that_are_padded_into_columns(name, tmp_path):
    sample, path = SAMPLES[name], tmp_path / name
    padded = re.sub(r" ?([^,\n]+)", r'"\1"  ', sample.text)
    assert sample.read(path, padded) == sample.read(path, sample.text)


def test_a_second_header_with_more_columns_does_not_hide_the_rows_above_it(tmp_path):
    text = "name,seconds,adds\na,1,5\nb,1,6\nname,seconds,joules,adds\nc,1,90,7\n"
    with pytest.raises(InputError, match=r"line 4: .* has 4 cells, not 3"):
        SAMPLES["table.csv"].read(tmp_path / "table.csv", text)


def test_a_comma_in_a_number_cannot_push_an_empty_cell_out(tmp_path):
    text = "name,seconds,adds,loads\na,1,5,6\nb,1,12,000,\n"
    with pytest.raises(InputError, match=r"line 3: .* in double quotes"):
        SAMPLES["table.csv"].read(tmp_path / "table.csv", text)
