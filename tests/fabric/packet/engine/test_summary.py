"""The summary of a seed with many flows or workloads, whose program has other forms."""

from functools import partial

import jax
import numpy as np
import pytest
from helpers import build

from gpuvec.fabric.packet.engine.driver import prepare
from gpuvec.fabric.packet.engine.step import init
from gpuvec.fabric.packet.engine.summary import outcome_of, summarize
from gpuvec.fabric.results.outcome import BY_FLOW, BY_JOB, summary_of
from gpuvec.results.comparison import differing_total

RING = {"type": "ring_all_reduce", "size": "1MB"}
TOPOLOGY = {"leaves": 8, "spines": 8, "hosts_per_leaf": 8}


@pytest.mark.parametrize("workloads", [[RING | {"rounds": 3}], [RING] * 5], ids=["one", "five"])
def test_it_has_the_bits_of_numpys_in_little_memory(workloads):
    scenario, random = build(*workloads, topology=TOPOLOGY), np.random.default_rng(0)
    (shape, params), count = prepare(scenario), len(scenario.tasks)
    with jax.enable_x64(True):
        blank = jax.device_get(jax.jit(partial(init, shape))(params, 0))
        read = jax.jit(partial(summarize, shape)).lower(params, blank).compile()
        read_outcome = jax.jit(partial(outcome_of, shape))
        for unfinished in ([], [5, 7, count - 1]):
            # In place of a long run, the flows have finished at random times.
            records, starts = blank.records.copy(), random.integers(0, 10**6, count)
            records[:count, :2] = np.stack([starts, starts + random.integers(1, 10**5, count)], 1)
            records[unfinished] = blank.records[0]
            # One of the others is under way, and the rest of the lanes are free.
            lanes = jax.tree.map(np.copy, blank.lanes)
            lanes.flow[:] = -1
            if unfinished:
                lanes.flow[7, 0], lanes.record.start_ns[7, 0] = 7, 0
            finished = np.zeros_like(blank.finished_by_host)
            finished[0] = count - len(unfinished)
            state = blank._replace(records=records, lanes=lanes, finished_by_host=finished)

            ours, outcome = jax.device_get(
                (read(params, state).summary, read_outcome(params, state))
            )
            outcome = outcome._replace(**{k: getattr(outcome, k)[:count] for k in BY_FLOW})
            ours = ours._replace(**{k: getattr(ours, k)[: len(workloads)] for k in BY_JOB})
            assert differing_total(ours, summary_of(scenario, outcome)) is None
    assert ours.first_unfinished[:4].tolist() == [7, 5, count - 1, -1]
    assert read.memory_analysis().temp_size_in_bytes < (5 if workloads[1:] else 4) * 8 * shape.flows
