"""What keeps a pool's time linear in its jobs. `scripts/benchmark` measures the time itself."""

import math
import re

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from pools import pool, with_log

from gpuvec.core import batch
from gpuvec.pool.engine import driver
from gpuvec.pool.engine.params import make_params
from gpuvec.pool.engine.shape import FAN, fit_shape
from gpuvec.pool.scenario import LOAD_ONE, SECOND, Resample

JOBS = 1_000_000
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\(([^)]*)", re.M)
# These pass a table on, or touch a few entries. What a loop or a fusion holds is listed too.
CHEAP = {
    *("parameter", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "while", "call"),
    *("fusion", "gather", "scatter", "dynamic-slice", "dynamic-update-slice"),
}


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
        if operation not in CHEAP and large & {name, *re.findall(r"%([\w.-]+)", operands)}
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
        ("fifo", "", 1, 1),
        ("fifo", "network faults log", 2, 1),
        ("fifo_skip", "faults resampled", 1, 1),
        ("sjf", "log", 2, 32),
        ("sjf", "network", 1, 1),
        ("backfill", "faults log", 1, 1),
        ("backfill", "network faults", 1, 2),
    ],
)
def test_a_scan_goes_through_no_table_that_grows_with_the_jobs(queue, features, devices, block):
    faults = {"mtbf": "1d", "mttr": "1h"} if "faults" in features else {}
    scenario = pool(
        time_limit=f"{JOBS // 2}s",
        network={} if "network" in features else None,
        scheduler={"queue": queue},
        hosts=[{"count": 6, "gpus": 8, **faults}],
        clients=[{"interarrival": "1s", "gpus": gpus} for gpus in (1, 12)],
    )
    if "log" in features or "resampled" in features:
        job, resample = np.arange(JOBS), Resample(12, LOAD_ONE) if "resampled" in features else None
        jobs = np.c_[job * SECOND, job % 7 + 1, job % 12 + 1, job % 9 + 1]
        scenario = with_log(scenario, jobs, resample)
    shape, mesh = fit_shape(scenario), Mesh(np.array(jax.devices()[:devices]), ("block",))
    programs = batch.programs(driver.ENGINE, shape, mesh, tuned_for_cpu=block > 2)
    with jax.enable_x64(True):
        params = batch.Seated(make_params(scenario, shape))
        states = jax.eval_shape(programs.start, params, np.zeros(devices * block, np.uint32))
        program = programs.advance.lower(params, states).compile().as_text()
    assert going_through(program, JOBS // FAN) == []
