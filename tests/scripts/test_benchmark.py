"""The benchmark's input, and its joules."""

import time

import jax
import numpy as np
import pytest
import timing
from benchmark_fabric import FLOW_BYTES, write_inputs
from fake_nvml import Card, FakeNvml
from helpers import DATA, build, needs_data

import gpuvec


@needs_data
def test_the_benchmark_runs_htsims_permutation(tmp_path):
    ours = gpuvec.load(write_inputs(tmp_path, FLOW_BYTES))
    theirs = build(
        {"type": "flows", "file": "perm.cm"},
        topology={"file": "ls32_1to1.topo"},
        folder=DATA / "cases",
    )
    assert ours.network == theirs.network
    np.testing.assert_equal(vars(ours.tasks), vars(theirs.tasks))


@pytest.mark.parametrize(
    ("backend", "joules"), [("gpu", pytest.approx(75, rel=0.2)), ("cpu", None)]
)
def test_runs_on_a_gpu_go_on_until_their_joules_can_be_measured(backend, joules, monkeypatch):
    runs = []

    def run(scenario, seeds):
        runs.append(time.sleep(0.25))
        return 0.25, None

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    FakeNvml(Card(300, step=0.01)).install(monkeypatch)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(timing, "timed_run", run)
    assert timing.repeated_runs(None, 1, repeats=1) == (0.25, joules)
    assert len(runs) == (8 if backend == "gpu" else 1)
