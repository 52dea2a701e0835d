"""What the Python functions take: dicts as scenarios, overrides, and no wrong type."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sweeping import QUEUE, write_queue

import gpuvec
from gpuvec.studies.sweeps.stored import open_sweep

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

RANGES = {"clients.0.duration": "1s..1500ms"}
CALLS = {
    gpuvec.load: {"name_or_path": "incast"},
    gpuvec.run: {"scenario": "incast"},
    gpuvec.detail: {"scenario": "incast"},
    gpuvec.links: {"scenario": "incast"},
    gpuvec.metrics: {"scenario": QUEUE},
    gpuvec.replay: {"scenario": "incast"},
    gpuvec.sweep: {"scenario": "incast", "out": "sweep"},
    gpuvec.trace: {"scenario": QUEUE},
    gpuvec.report: {"source": "sweep"},
    gpuvec.size: {"scenario": QUEUE, "vary": RANGES, "until": "jct_mean_s<1"},
    gpuvec.objective: {"scenario": QUEUE, "paths": RANGES, "metric": "jct_mean_s"},
    gpuvec.tune: {"scenario": QUEUE, "params": RANGES, "minimize": "jct_mean_s"},
    gpuvec.fabric.prepare: {"scenario": gpuvec.load("incast")},
    gpuvec.pool.prepare: {"scenario": gpuvec.load(QUEUE)},
    gpuvec.energy.fit: {"table": "table.csv"},
    gpuvec.energy.load_model: {"path": "model.json"},
    gpuvec.energy.predict: {"model": "model.json", "table": "table.csv"},
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
@pytest.mark.parametrize(
    "wrong", [2.5, object(), [object()], b"4", {1.5: 2}, np.ones(2), np.str_("?")], ids=type
)
def test_any_wrong_argument_is_an_input_error(function, wrong):
    code = function.__code__
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        if not (isinstance(wrong, str) and name in ("out", "events", "cluster")):
            with pytest.raises(gpuvec.InputError):
                function(**CALLS[function] | {name: wrong})
    assert not list(Path().iterdir())


@pytest.mark.parametrize("value", [object(), (n for n in ()), {1, 2}, b"1MiB", {1: 2}], ids=type)
@pytest.mark.parametrize("path", ["topology.buffer", "workloads", "kind", "faults"])
def test_a_wrong_value_is_an_input_error(path, value):
    for arguments in ("incast", {path: value}), ({path: value},):
        with pytest.raises(gpuvec.InputError):
            gpuvec.load(*arguments)


def test_a_wrong_type_is_named_and_is_still_a_type_error():
    with pytest.raises(TypeError, match="seeds: '4' has the wrong type; give a whole number"):
        gpuvec.run("incast", "4")
    with pytest.raises(gpuvec.InputError, match="should be a list"):
        gpuvec.sweep("incast", out="sweep", grid={"topology.leaves": np.array(4)})
    with pytest.raises(gpuvec.InputError, match="a pool"):
        gpuvec.fabric.prepare(gpuvec.load(QUEUE))


def test_a_dict_runs_as_its_file_does(tmp_path):
    given = QUEUE | {"hosts": ({"count": np.int64(2), "gpus": 1},)}
    from_dict, from_file = gpuvec.run(given, np.int32(2)), gpuvec.run(write_queue(tmp_path), 2)
    pd.testing.assert_frame_equal(from_dict.assign(scenario="queue"), from_file)


def test_a_sweep_of_a_dict_can_be_replayed_from_anywhere(command, tmp_path, monkeypatch):
    Path("log.csv").write_text("submit,duration,gpus\n0,5,1\n")
    scenario = gpuvec.load({"hosts": [{"gpus": 1}], "jobs": {"file": "log.csv"}}, {"seed": 4})
    monkeypatch.chdir(tmp_path.parent)
    rows = gpuvec.sweep(scenario, out=tmp_path / "sweep", grid={"hosts.0.gpus": [1, 2]})
    stored = open_sweep(tmp_path / "sweep")
    assert stored.read()[1] == [] and len(pd.read_parquet(stored.path)) == 2
    words = shlex.split(stored.origin(1).replay(4))[1:]
    assert command(" ".join([*words, "--digest", rows.digest[1]])).status == 0


def test_a_nested_override_says_what_it_drops():
    with pytest.warns(gpuvec.InputWarning, match=r"drops its .*pods.*as in topology\.buffer"):
        gpuvec.load("fat-tree-1024", {"topology": {"buffer": "1MiB"}})
    with pytest.warns(gpuvec.InputWarning, match="drops its"):
        gpuvec.load("fat-tree-1024", {"topology": {}})
    assert gpuvec.load("fat-tree-1024", {"topology.buffer": "1MiB"}).network.graph.hosts == 1024
    gpuvec.load("incast", {"workloads.0": {"type": "ring_all_reduce", "size": "1MiB"}})
