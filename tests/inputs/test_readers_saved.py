"""Every format, saved as editors, spreadsheets and shells save it."""

import gzip
import json
import re
from datetime import datetime

import pytest
from reader_samples import SAMPLES

import gpuvec
from gpuvec import InputError

TABLES = ["sizes.csv", "jobs.csv", "spans.csv", "pods.csv", "nodes.csv", "table.csv"]
TABLES += ["smi.csv", "power.csv"]
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "spaces at the ends": lambda text: text.replace("\n", " \n"),
    "no last newline": str.rstrip,
}
AS_TABLES = {
    "semicolons": lambda text: re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";")),
    "tabs": lambda text: text.replace(",", "\t"),
    "quotes": lambda text: re.sub(r" ?([^,\n]+)", r'"\1"', text),
    "capitals": lambda text: text.partition("\n")[0].upper() + text[text.index("\n") :],
    "titles": lambda text: "Cluster 7, March\n,,,\n\n" + text,
    "separator line": lambda text: "sep=,\n" + text,
    "powershell": lambda text: "#TYPE System.Management.Automation.PSCustomObject\n" + text,
    "empty rows": lambda text: text + ",,,,\n,,,,\n",
}


@pytest.fixture
def same(tmp_path):
    def same(name, change):
        sample = SAMPLES[name]
        changed = change(sample.text)
        assert changed != sample.text or change is str.rstrip
        return sample.read(tmp_path / name, changed) == sample.read(tmp_path / name, sample.text)

    return same


@pytest.mark.parametrize("name", SAMPLES)
def test_any_editor_gives_the_same(same, name):
    assert [how for how, change in SAVED.items() if not same(name, change)] == []


@pytest.mark.parametrize("name", TABLES)
def test_any_spreadsheet_gives_the_same(same, name):
    assert [how for how, change in AS_TABLES.items() if not same(name, change)] == []


@pytest.mark.parametrize(
    "name",
    [
        *("flows.cm", "clos.topo", "ranks.goal", "layers.txt"),
        *("sacct.txt", "sinfo.txt", "raw.csv", "details.csv"),
    ],
)
def test_letter_case_is_free(same, name):
    assert same(name, lambda text: text.lower() if name.endswith(".csv") else text.upper())


@pytest.mark.parametrize(
    "form",
    [
        *("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%Y %H:%M:%S", "%Y/%m/%d %H:%M:%S"),
        *("%d-%b-%Y %H:%M:%S", "%a %b %d %H:%M:%S UTC %Y", '"%A, %B %d, %Y %I:%M:%S %p"'),
        *("%Y-%m-%d %H:%M:%S.000+02:00", "%Y%m%dT%H%M%SZ"),
    ],
)
@pytest.mark.parametrize("name", ["jobs.csv", "spans.csv"])
def test_dates_in_other_spellings(same, name, form):
    def spelled(date):
        return datetime.fromisoformat(date[0]).strftime(form)

    assert same(name, lambda text: re.sub(r"2024-\S{5}.\d\d:\d\d:\d\d", spelled, text))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf_16_is_refused_by_name(name, encoding, tmp_path):
    with pytest.raises(InputError, match=f"{name}, line 1: .*not UTF-8 text; save .* as UTF-8"):
        SAMPLES[name].read(tmp_path / name, SAMPLES[name].text.encode(encoding))


def test_a_stray_byte_is_found_on_its_line_after_a_bom(tmp_path):
    with pytest.raises(InputError, match="line 3: not UTF-8"):
        SAMPLES["jobs.csv"].read(tmp_path / "jobs.csv", b"\xef\xbb\xbfname,gpus\na,1\n\xe9,1\n")


@pytest.mark.parametrize("name", ["jobs.swf", "sizes.csv", "table.csv", "smi.csv", "rows.jsonl"])
@pytest.mark.parametrize(("suffix", "said"), [(".gz", "unpack it"), (".XLSX", "save it as CSV")])
def test_an_archive_or_a_workbook_is_called_that(name, suffix, said, tmp_path):
    with pytest.raises(InputError, match=said):
        SAMPLES[name].read(tmp_path / (name + suffix), gzip.compress(b"1,2,3\n"))


@pytest.mark.parametrize("step", ["101", '"101,1"', "101,0"])
def test_a_step_whose_id_a_spreadsheet_took_for_a_number_is_no_job(same, step):
    def saved(text):
        text = text.replace("101.batch", step)
        return text.replace("JobID", '"JobID"') if '"' in step else text

    assert same("sacct.txt", saved)


def test_a_requeued_job_is_no_step(tmp_path):
    text = SAMPLES["sacct.txt"].text.replace("101.batch", "101").replace("||", "|2-00:00:00|")
    assert SAMPLES["sacct.txt"].read(tmp_path / "sacct.txt", text)["gpus"] == [4, 4, 1]


def test_json_lines_that_end_in_cr_alone(tmp_path):
    sample = SAMPLES["rows.jsonl"]
    with pytest.raises(InputError, match="line 1: its lines end in CR alone"):
        sample.read(tmp_path / "rows.jsonl", sample.text.replace("\n", "\r"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n", "the file is empty"),
        ('{"seed": 1', "ends too soon"),
        ('{"routing": {"hysteresis": 0,5}}', "a point for decimals"),
        ('{"routing": {"hysteresis": "0,5"}}', "hysteresis: '0,5' is not a number; write digits"),
        ('{"topology": {"buffer": 4KiB}}', "its unit in double quotes"),
        ('{"topology": {"buffer": "8.000"}}', "buffer: '8.000' could have decimals or thousands"),
        ('{"transport": {"chunk": "8.000 B"}}', "chunk: '8.000' could have decimals or thousands"),
        ('{"seed": "1.000"}', "seed: '1.000' could have decimals or thousands"),
        ('{"seed": ' + "1" * 5000 + "}", "too many digits"),
        (r'{"topology": {"file": "C:\data\a.topo"}}', "write a path with /"),
        (r'{"topology": {"file": "nets\two.topo"}}', "topology.file: .*write a path with /"),
        (r'{"hosts": [{}], "jobs": {"file": "logs\new.csv"}}', "jobs.file: .*write a path with /"),
        ('{"topology": {"file": ""}}', "topology.file: '' should be the name of a file"),
    ],
    ids=lambda value: value[:40],
)
def test_a_slip_in_a_scenario_gets_its_own_remedy(text, said, tmp_path):
    (path := tmp_path / "mine.json").write_text(text)
    with pytest.raises(InputError, match=f"mine.json.*{said}"):
        gpuvec.load(path)


def test_a_version_written_with_a_point(same):
    assert same("pool.json", lambda text: text.replace("{", '{"version": 1.0,', 1))


def test_an_interval_with_one_end(tmp_path):
    content = json.loads(SAMPLES["model.json"].text) | {"idle_interval_watts": [1]}
    with pytest.raises(InputError, match=r"idle_interval_watts\.1: .*required"):
        SAMPLES["model.json"].read(tmp_path / "model.json", json.dumps(content))
