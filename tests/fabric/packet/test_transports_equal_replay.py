"""Seeded property tests of docs/transport-model.md: the engine and the replay give the same events.

A family's scenarios share one compilation, so more are cheap: set GPUVEC_TEST_SCENARIOS to 300.
"""

import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from flow_level import replayed
from helpers import checked, covering, engine_batch, keep_backends, least_block
from random_transports import FAMILIES, random_family

from gpuvec.fabric.packet.engine.support import ranking
from gpuvec.fabric.packet.engine.support.layout import Slots

SCENARIOS = int(os.environ.get("GPUVEC_TEST_SCENARIOS", "8"))
ALWAYS = {"unfinished", "finished"}
OCCURS = {
    "uec": {"trimmed", "dropped", "marks", "waited"},
    "trimmed-adaptive": {"trimmed", "dropped", "marks", "route_changes"},
    "lossless-roce": {"pauses", "paused_ticks", "stalled", "marks"},
    "lossy-roce": {"pauses", "overflowed", "stalled", "timeouts", "rewound", "route_changes"},
    "paused-least-queue": {"pauses", "overflowed", "stalled", "marks", "waited"},
    "sprayed-go-back-n": {"dropped", "timeouts", "rewound", "marks", "waited"},
    "own": {"dropped", "marks"},
}


def compared(scenario, seeds, shape):
    if not scenario.off_network:
        return checked(scenario, seeds, shape, least_block(shape))
    outcomes = engine_batch(scenario, seeds, shape, least_block(shape))[0]  # the host makes rows
    for index, seed in enumerate(seeds):
        for name, expected in replayed(scenario, seed)._asdict().items():
            got = getattr(outcomes, name)[index]
            np.testing.assert_array_equal(got, expected, err_msg=f"{name} of seed {seed}")
    return outcomes


def check_properties(scenario, outcome):
    """Gives what occurred."""
    finished, loses = outcome.end_ns >= 0, any(fault.loss for fault in scenario.faults)
    assert (outcome.delivered_bytes <= scenario.tasks.size).all()
    assert (outcome.delivered_bytes == scenario.tasks.size)[finished].all()
    overflowed = scenario.queue == "pfc" and not loses and outcome.dropped.any()
    assert not (overflowed and (scenario.memory.headroom >= scenario.memory.needed).all())
    assert any(fault.paused for fault in scenario.faults) or not outcome.stalled.any()
    happened = outcome._asdict() | {
        "finished": finished.all(axis=1),
        "unfinished": ~finished,
        "overflowed": overflowed,
        "rewound": outcome.retried_bytes.any(axis=1) & (outcome.timeouts == 0),
        "waited": outcome.end_ns > 10**9,
    }
    return [name for name, values in happened.items() if np.any(values)]


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_random_scenarios(name, tmp_path, monkeypatch):
    family, seen = FAMILIES[name], Counter()
    keep_backends(monkeypatch)
    if family.router == "least_queue":  # XLA's sort, as in wide switches
        monkeypatch.setattr(ranking, "MOST_PAIRWISE", 4)
    batched = family.backend == "gpu" or family.queue == "pfc"  # which is slower than a sprint
    cases = list(random_family(name, SCENARIOS if batched else 3 * SCENARIOS // 2, tmp_path))
    shape = covering([scenario for scenario, _ in cases])
    shape = replace(shape, slots=Slots.of(shape.slots.counts + 2), backend=family.backend)
    if name in ("uec", "lossy-roce", "sprayed-go-back-n"):
        shape = replace(shape, distant=True, timed=True)  # so the clock jumps past chunks on links
    assert name != "uec" or shape.clock == np.int64
    for scenario, seeds in cases:
        seen.update(check_properties(scenario, compared(scenario, seeds, shape)))
    assert set(seen) >= OCCURS[name] | ALWAYS
    if family.lossless:
        assert not shape.lossy and not shape.goes_back and not seen["dropped"]
