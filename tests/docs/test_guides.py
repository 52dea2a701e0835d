"""The tutorial and the pages on writing a policy run from top to bottom."""

from pathlib import Path

import pytest
from doc_samples import GUIDES, read_blocks, run_guide
from helpers import small
from places import ROOT

from gpuvec.fabric.workloads import catalogue, collectives, keys


@pytest.mark.parametrize("name", [pytest.param(GUIDES[0], marks=pytest.mark.engine), *GUIDES[1:]])
def test_a_guide_runs(name, command, capsys):
    run_guide(ROOT / "docs" / name, command, capsys)


def test_the_architectures_example_of_a_workload_works(monkeypatch):
    [example] = [x for x in read_blocks(ROOT / "docs/architecture.md") if "class Shift" in x.text]
    exec(example.text, names := dict(vars(collectives)))
    monkeypatch.setitem(catalogue._TYPES, "shift", (keys.CollectiveKeys, names["Shift"]))
    flows = small({"type": "shift", "size": 100, "hosts": [0, 2, 5], "rounds": 2}).tasks
    assert (flows.dst.tolist(), set(flows.size)) == ([2, 5, 0] * 2, {100})


def block(language, text, *comments):
    return "".join(f"<!-- {comment} -->\n" for comment in comments) + f"```{language}\n{text}\n```"


@pytest.fixture
def run(command, capsys):
    def run(*blocks):
        Path("page.md").write_text("\n\nSome prose.\n\n".join(blocks))
        run_guide(Path("page.md"), command, capsys)

    return run


def test_blocks_build_on_those_before_them(run):
    run(
        block("python", "# mine.py\nSEEDS = 4096", 'tested with "4096" as "2"'),
        block("sh", "# a comment\ngpuvec scenarios \\\n  incast > 'my own.json'  # and another"),
        block("json", "[5]", "saved as five.json"),
        block("python", "import json, mine\nown = json.load(open('my own.json'))"),
        block("python", "1 / 0", "not run: it would fail"),
        block("python", "print(mine.SEEDS, 'seeds of', *json.load(open('five.json')), list(own))"),
        block("", "2  seeds of 5 ... 'workloads'...", "printed"),
        block("sh", "gpuvec scenarios incats", "exits with 2"),
        block("", "did you mean 'incast'...", "printed"),
    )
    run(block("python", "# mine.py\nSEEDS = 3"), block("py", "import mine\nassert mine.SEEDS == 3"))


@pytest.mark.parametrize(
    ("blocks", "error", "message"),
    [
        ([block("python", "1 / 0")], ZeroDivisionError, "by zero"),
        ([block("python", "# mine.py\n1 / 0")], ZeroDivisionError, "by zero"),
        ([block("sh", "gpuvec scenarios incats")], AssertionError, "page.md:1: gpuvec scenarios"),
        ([block("sh", "gpuvec scenarios incast", "exits with 2")], AssertionError, "page.md:2"),
        ([block("sh", "cat mine.json")], AssertionError, "only plain gpuvec commands"),
        ([block("sh", "gpuvec scenarios | head")], AssertionError, "only plain gpuvec commands"),
        ([block("py", "1", 'tested with "64" as "2"')], AssertionError, "no '64' to replace"),
        ([block("py", "1", "not run")], ValueError, "not a comment that"),
        ([block("py", "print(1.25)"), block("", "1.2", "printed")], AssertionError, "is not in"),
    ],
)
def test_a_page_that_is_wrong_fails(run, blocks, error, message):
    with pytest.raises(error, match=message):
        run(*blocks)
