"""A document says where it came from, and reading or changing it leaves it as it was."""

import json
from copy import deepcopy
from pathlib import Path

import pytest

import gpuvec
from gpuvec.inputs.document import make_document, read_document
from gpuvec.pool.parse import parse

POOL = {"kind": "pool", "hosts": [{"gpus": 8}], "jobs": {"file": "a.csv"}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("submit,duration,gpus\n0,1,1\n")
    Path("mine.json").write_text(json.dumps(POOL))
    return tmp_path


def test_its_origin_is_recorded_when_it_is_read(folder):
    bundled = read_document("incast", {})
    Path("incast").write_text("{}")
    shadowing = read_document("incast", {})
    assert (bundled.origin, bundled.path, bundled.inputs) == ("bundled", None, [])
    assert (shadowing.origin, shadowing.path) == ("file", Path("incast"))
    given = make_document(POOL, {})
    assert (given.origin, given.path, given.inputs) == ("dict", None, [folder / "a.csv"])


def test_checking_a_variant_leaves_the_document_as_it_was(folder):
    document = gpuvec.load("mine.json").document
    before = deepcopy(document)
    variant = document.changed({"jobs.file": "b.csv"})
    parse(variant)
    assert document == before == read_document("mine.json", {})
    assert document.inputs == [Path("mine.json"), Path("a.csv")]
    assert variant.inputs == [Path("mine.json"), Path("b.csv")]
