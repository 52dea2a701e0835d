"""A block that suits a GPU's memory must also fit the memory that the job has on the host."""

from functools import partial

import jax
import numpy as np
import pytest
from helpers import peak_bytes, small
from stand_in_gpu import H100, as_for_an_h100

import gpuvec
from gpuvec.runtime import batch, runner
from gpuvec.studies.simulators import SIMULATORS

MB = 2**20


def test_gpus_share_what_the_host_has(monkeypatch):
    def block(gpus, free):
        monkeypatch.setattr(batch, "host_memory", lambda: free)
        return batch.plan_blocks([H100] * gpus, 10**6, 500, 10**5, host_bytes=MB).seeds

    assert block(1, 2**40) == 16384
    assert (block(1, 4096 * MB), block(8, 4096 * MB), block(8, 0)) == (1024, 128, 1)


def test_a_gpu_gets_many_large_seeds_at_once_only_in_a_long_run_and_if_they_fit(monkeypatch):
    monkeypatch.setattr(batch, "host_memory", lambda: 2**40)

    def block(seeds, seed_bytes):
        return batch.plan_blocks([H100], seeds, 30_000, seed_bytes).seeds

    assert (block(2000, MB), block(10**5, MB), block(10**5, 80 * MB)) == (256, 1024, 512)


@pytest.mark.slow
def test_drawn_flows_stay_within_the_hosts_memory(monkeypatch, optimized):
    ring = {"type": "ring_all_reduce", "size": 6000, "rounds": 40, "random_hosts": 4}
    scenario, seeds, limit = small(ring), 1024, 8 * MB
    monkeypatch.setattr(runner, "_LOT_BYTES", MB // 4)
    with as_for_an_h100(scenario):
        peaks = []
        for free in (2**40, limit):
            monkeypatch.setattr(batch, "host_memory", lambda free=free: free)
            gpuvec.run(scenario, seeds)  # compiles
            peaks.append(peak_bytes(partial(gpuvec.run, scenario, seeds)))
    assert peaks[0] > 2 * limit and peaks[1] < limit


def test_seeds_with_many_experts_are_drawn_a_few_at_a_time():
    scenario = small(
        {"type": "moe", "size": "1MiB", "skew": 1, "experts_per_host": 256, "rounds": 50}
    )
    engine = runner.Runner([SIMULATORS["fabric"].driver(scenario)])
    [family] = engine._families.values()
    work = engine._work(family, np.zeros(100, np.int64), np.arange(100, dtype=np.uint32))
    # The draws of all 100 seeds would take 61 MB, and as much again for their order.
    assert peak_bytes(lambda: next(work.lots)) < 8 * runner._LOT_BYTES


@pytest.mark.parametrize("name", ["training-step", "two-vlan"])
def test_the_budget_covers_a_seeds_summary_and_its_totals(name):
    scenario = gpuvec.load(name)
    point = SIMULATORS[scenario.kind].driver(scenario)
    shape, engine = point.fit(None), point.engine

    def stopped(params, seed):
        state = engine.init(shape, params, seed)
        return engine.summary(shape, params, state), engine.totals(shape, params, state)

    with jax.enable_x64(True):
        trees = jax.eval_shape(stopped, point.params(shape), np.uint32(1))
    summary, totals = (sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(t)) for t in trees)
    assert summary <= shape.summary_bytes and 4 * totals <= shape.seed_bytes
