"""Pools of many jobs: what keeps their time linear, what reaches the host, and their progress."""

import math
import re

import jax
import numpy as np
import pandas as pd
import pytest
from compiling import compiled_text
from helpers import simulate
from jax.sharding import Mesh
from pools import batches, checked, covering, pool, with_log

from gpuvec.pool.engine import driver, step
from gpuvec.pool.engine.params import make_params
from gpuvec.pool.engine.shape import FAN, fit_shape
from gpuvec.pool.model.log import Resample
from gpuvec.pool.model.units import LOAD_ONE, SECOND
from gpuvec.pool.results import metrics
from gpuvec.runtime import batch, blocks, runner
from gpuvec.runtime.simulator import Wanted

JOBS = 1_000_000
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\(([^)]*)", re.M)
# These pass a table on, or change a few entries. What a loop or a fusion holds is listed too.
CHEAP = {
    *("parameter", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "while", "call"),
    *("conditional", "fusion", "scatter", "dynamic-update-slice"),
}
PICKING = {"gather", "slice", "dynamic-slice"}  # which cost as much as they give


def going_through(program, entries):
    """The instructions of a compiled program that read or write all of an array that large."""
    instructions = INSTRUCTION.findall(program)
    large = {
        name
        for name, shape, _, _ in instructions
        for sizes in re.findall(r"\[([\d,]+)\]", shape)
        if math.prod(map(int, sizes.split(","))) >= entries
    }
    assert large
    return [
        f"{operation} to {shape}"
        for name, shape, operation, operands in instructions
        if operation not in CHEAP
        for read in [() if operation in PICKING else re.findall(r"%([\w.-]+)", operands)]
        if large & {name, *read}
    ]


def test_a_copy_and_a_scan_are_noticed():
    def program(function):
        return jax.jit(function).lower(np.zeros(4096, np.int32), 7).compile().as_text()

    assert going_through(program(lambda table, at: table.at[at].set(1)), 4096)
    assert going_through(program(lambda table, at: table.min()), 4096)
    assert not going_through(program(lambda table, at: table[at]), 4096)


@pytest.mark.parametrize(
    ("queue", "features", "devices", "block"),
    [
        ("fifo", "network faults log", 2, 1),
        ("backfill", "faults resampled", 1, 1),
        ("las", "faults log cluster", 1, 1),
        ("srtf", "faults", 1, 2),
    ],
)
@pytest.mark.slow
def test_a_scan_goes_through_no_table_that_grows_with_the_jobs(queue, features, devices, block):
    faults = {"mtbf": "1d", "mttr": "1h"} if "faults" in features else {}
    more = {"sharing": True, "kill_at_limit": True, "checkpoint": True, "preemption": True}
    scenario = pool(
        time_limit=f"{JOBS // 2}s",
        network={} if "network" in features else None,
        scheduler={"queue": queue, **(more if "cluster" in features else {})},
        hosts=[{"count": 6, "gpus": 8, **faults}],
        clients=[{"interarrival": "1s", "gpus": gpus} for gpus in (1, 12)],
    )
    if "log" in features or "resampled" in features:
        job, resample = np.arange(JOBS), Resample(12, LOAD_ONE) if "resampled" in features else None
        jobs = np.c_[job * SECOND, job % 7 + 1, job % 12 + 1, job % 9 + 1]
        scenario = with_log(scenario, jobs, resample)
    shape = driver.Driver(scenario).on_device(fit_shape(scenario), jax.devices()[0])
    mesh = Mesh(np.array(jax.devices()[:devices]), ("block",))
    programs = batch.programs(driver.Driver.engine, shape, mesh, block > 2, block == 1)
    with jax.enable_x64(True):
        params = batch.BlockParams(make_params(scenario, shape))
        states = jax.eval_shape(programs.start, params, np.zeros(devices * block, np.uint32))
        program = compiled_text(programs.advance.lower(params, states))
    assert going_through(program, JOBS // FAN) == []
    assert bool(re.search(r' call\(.*inlineable="false"', program)) == (block == 1)


def test_a_seed_that_takes_its_turn_copies_only_itself():
    scenario, seeds = pool(hosts=[{}], clients=[{}], time_limit="1h"), 64
    shape, mesh = fit_shape(scenario), Mesh(np.array(jax.devices()[:1]), ("block",))
    programs = batch.programs(driver.Driver.engine, shape, mesh, True, True)
    with jax.enable_x64(True):
        params = batch.BlockParams(make_params(scenario, shape))
        states = jax.eval_shape(programs.start, params, np.zeros(seeds, np.uint32))
        program = compiled_text(programs.advance.lower(params, states))
    assert going_through(program, seeds * shape.jobs) == []


def test_the_leases_follow_the_jobs_that_run_at_once_and_not_all_of_them():
    def leases(jobs):
        keys = {"hosts": [{"count": 4096, "gpus": 8}], "time_limit": f"{jobs}s"}
        clients = pool(clients=[{"interarrival": "1s", "duration": "100s"}], **keys)
        logged = with_log(clients, [(job * SECOND, 100 * SECOND, 1, 1) for job in range(jobs)])
        return fit_shape(clients).leases, fit_shape(logged).leases

    assert leases(2000) == leases(20_000) == (512, 512)


def test_a_backlog_that_starts_at_once_gets_more_leases():
    """No two of these jobs would overlap, if the host were not down until all have come."""
    scenario = pool(hosts=[{"gpus": 1000}], faults=[{"host": 0, "until": "1000s"}])
    scenario = with_log(scenario, [(3 * job * SECOND, SECOND, 1, 1) for job in range(300)])
    [last] = batches(scenario, [1])
    assert fit_shape(scenario).leases < 300 <= last.shape.leases
    [row] = checked(scenario, [1], last.shape)[0].itertuples()
    assert (row.jobs_completed, row.run_s) == (300, 1001)


def test_rows_need_a_few_numbers_from_the_device_and_none_of_the_jobs():
    scenario = pool(
        time_limit="2000s",
        warmup="100s",
        hosts=[{"gpus": 2}],
        clients=[{"interarrival": "1s"}, {"gpus": 3}],
    )
    point, seeds = driver.Driver(scenario), np.array([7], np.uint32)
    [(_, reduced)] = runner.Runner([point]).run(np.zeros(1, int), seeds)
    assert reduced.outcome is None
    assert sum(leaf.size for leaf in jax.tree.leaves(reduced.summary)) < 50
    rows = point.results(reduced, Wanted()).rows

    [whole] = simulate(point, seeds)
    pd.testing.assert_frame_equal(rows, metrics.rows(scenario, seeds, whole.outcome))
    [row], jobs = rows.itertuples(), metrics.detail(scenario, seeds, whole.outcome)
    jobs = jobs[jobs.submit_s >= 100]
    assert row.jobs_submitted == len(jobs) > 2000 and row.jobs_waiting > 100
    for name, spans in (("jct", jobs.jct_s), ("wait", jobs.wait_s)):
        assert getattr(row, f"{name}_mean_s") == pytest.approx(spans.mean(), rel=1e-12)
        assert getattr(row, f"{name}_p95_s") == pytest.approx(spans.quantile(0.95), rel=1e-12)


def _clients(network=None, time_limit="3000s", **client):
    hosts = [{"count": 2, "gpus": 4, "beacon_interval": "2s"}]
    clients = [{"interarrival": "1s", **client}]
    return pool(network=network, time_limit=time_limit, hosts=hosts, clients=clients)


def _log(submits, duration=3, network=None, time_limit=None):
    jobs = [(int(at * SECOND), int(duration * SECOND), 1, 1) for at in submits]
    return with_log(_clients(network), jobs, time_limit=time_limit and time_limit * SECOND)


RUNS = {
    "steady": lambda: _clients(),
    "overloaded": lambda: _clients(duration="40s"),
    "late clients": lambda: _clients(start="2000s"),
    "clients that stop early": lambda: _clients(time_limit="9d", max_jobs=2000),
    "no time limit": lambda: _clients(time_limit=None, max_jobs=2000, duration="40s"),
    "a late log": lambda: _log(range(10**6, 10**6 + 3000)),
    "a log that is cut off": lambda: _log(range(3000), time_limit=1000),
    "one batch": lambda: _log([0] * 3000, time_limit=10**6),
    "beacons after a log": lambda: _log(range(300), network={}, time_limit=5000),
    "beacons during a drain": lambda: _log(range(300), duration=100, network={}),
}


@pytest.mark.parametrize("name", RUNS)
def test_progress_within_a_seed_follows_its_steps(name, monkeypatch):
    monkeypatch.setattr(blocks, "_PROGRESS_SECONDS", -1)
    monkeypatch.setattr(step, "SPRINT", 32)
    scenario, shares = RUNS[name](), []
    sizes = {"jobs": 3584, "log_rows": 3584 * bool(scenario.log)}
    run = runner.Runner([driver.Driver(scenario)], covering([scenario], **sizes)).run
    seed = np.ones(1, np.uint32)
    list(run(np.zeros(1, int), seed, progress=lambda done, _: shares.append(done)))
    by_scan = pd.unique(np.array(shares))
    assert len(by_scan) > 50 and by_scan[-1] == 1
    np.testing.assert_allclose(by_scan, np.linspace(0, 1, len(by_scan)), atol=0.1)
