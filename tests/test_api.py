"""The Python functions that no command's test covers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sweeping import DURATION, DURATIONS, QUEUE

import gpuvec
from gpuvec.policies import Adaptive

FABRIC = "allreduce-small"


def test_loading_a_scenario_again_changes_a_copy_of_each_variant():
    both = gpuvec.load(FABRIC, router="both")
    changed = gpuvec.load(both, {"seed": 9, "routing.hysteresis": 0.7})
    assert (changed.seed, both.seed) == (9, 1)
    assert [own.label for own in changed.variants] == ["ecmp", "adaptive"]
    assert [own.variants[1].router.hysteresis for own in (changed, both)] == [0.7, 0.3]
    with pytest.raises(gpuvec.InputError, match="its router is varied already"):
        gpuvec.run(changed, router="spray")
    with pytest.raises(gpuvec.InputError, match="loaded already; leave the config out"):
        gpuvec.load(both, config="General")


def test_the_order_of_the_keywords_does_not_change_that_of_the_variants():
    variants = gpuvec.load(FABRIC, control="fixed,ecn", router="both").variants
    assert [own.router.name for own in variants] == ["ecmp", "ecmp", "adaptive", "adaptive"]


@pytest.mark.parametrize("keyword", ["ruoter", "overrides"])
def test_a_keyword_that_is_no_role_is_refused(keyword):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
        gpuvec.run(FABRIC, **{keyword: None})


def test_a_built_in_policy_keeps_the_keys_that_it_was_not_given():
    scenario = gpuvec.load(FABRIC, {"routing.candidates": 4}, router=Adaptive(hysteresis=0.5))
    [variant] = scenario.variants
    assert (variant.router.candidates, variant.router.hysteresis) == (4, 0.5)


def test_the_metrics_of_a_fabric_are_its_links(command):
    tables = gpuvec.metrics(FABRIC, 2)
    assert list(tables) == ["links"]
    pd.testing.assert_frame_equal(tables["links"], gpuvec.links(FABRIC, 2))
    assert command(f"run {FABRIC} --seeds 2 --metrics out").status == 0
    assert len(pd.read_csv("out/links.csv")) == len(tables["links"])
    done = command(f"run {FABRIC} --metrics out --links out/links.csv")
    assert done.status == 2 and "--metrics writes this file too" in done.err


def test_a_trace_is_that_of_the_command(command, tmp_path):
    (tmp_path / "queue.json").write_text(json.dumps(QUEUE))
    trace = gpuvec.trace("queue.json", 3, out="ours.json", perfetto="ours-chrome.json")
    assert command("run queue.json --seed 3 --trace t.json --perfetto t-chrome.json").status == 0
    assert trace["seed"] == 3 and trace == json.loads((tmp_path / "t.json").read_text())
    for end in ".json", "-chrome.json":
        assert (tmp_path / f"ours{end}").read_text() == (tmp_path / f"t{end}").read_text()
    with pytest.raises(gpuvec.InputError, match="the scenario reads this file"):
        gpuvec.trace("queue.json", out="queue.json")
    with pytest.raises(gpuvec.InputError, match="a trace takes one queue"):
        gpuvec.trace("queue.json", queue="fifo,sjf")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="JAX has one device by default")
def test_setup_gives_jax_the_cores_and_the_cache(tmp_path):
    program = """
import gpuvec, jax
assert jax.config.jax_compilation_cache_dir is None
print(gpuvec.setup(2), gpuvec.setup(1), jax.config.jax_compilation_cache_dir, sep="\\n")
"""
    env = {key: value for key, value in os.environ.items() if key[:4] not in ("JAX_", "XLA_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    said = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert said.splitlines() == [*["CPU (2 devices)"] * 2, str(tmp_path / "gpuvec" / "jax")]


@pytest.mark.parametrize("cores", [0, 10**6, "2", 1.5])
def test_setup_refuses_cores_that_there_are_not(cores):
    with pytest.raises(gpuvec.InputError, match="cores: "):
        gpuvec.setup(cores)


def test_a_report_of_a_sweep_is_that_of_the_command(command, monkeypatch):
    monkeypatch.setenv("GPUVEC_COMMAND", "gpuvec")
    rows = gpuvec.sweep(QUEUE, 4, out="sweep", grid={DURATION: DURATIONS})
    made = gpuvec.report("sweep", metrics="wait_mean_s", baseline=[DURATIONS[1]], out="ours")
    done = command(f"report sweep --metric wait_mean_s --baseline {DURATIONS[1]}")
    assert isinstance(made, gpuvec.Report) and made.whole and made.text in done.out
    assert [path.read_text() for path in made.paths] == [
        Path("sweep/_report", path.name).read_text() for path in made.paths
    ]
    waits = made.summary.query("metric == 'wait_mean_s'").set_index(DURATION)["mean"]
    assert dict(waits) == pytest.approx(dict(rows.groupby(DURATION).wait_mean_s.mean()))
    for name in "metrics", "baseline":
        with pytest.raises(gpuvec.InputError, match=f"{name}: .* give a string, or a list"):
            gpuvec.report("sweep", **{name: [1]})


def test_size_finds_the_smallest_value_whose_runs_meet_the_target():
    sized = gpuvec.size(QUEUE, {"hosts.0.count": (2, 6)}, "wait_mean_s<0.03", seeds=8)
    assert isinstance(sized, gpuvec.Sized) and 2 < sized.value < 6 and sized.interval[1] < 0.03
    assert [trial.value for trial in sized.trials if trial.meets] == [*range(sized.value, 7)]
    assert all(isinstance(trial, gpuvec.Trial) for trial in sized.trials)
    with pytest.raises(gpuvec.InputError, match="one path and its range"):
        gpuvec.size(QUEUE, {"hosts.0.count": (2, 6), DURATION: "1s..2s"}, "wait_mean_s<1")
