"""Seeded property tests of docs/transport-model.md: the engine and the replay give the same events.

A family's scenarios share one compilation, so more are cheap: set GPUVEC_TEST_SCENARIOS to 300.
"""

import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from flow_level import replayed
from helpers import checked, covering, engine_batch
from random_transports import FAMILIES, random_family

from gpuvec.fabric.packet.engine import driver
from gpuvec.fabric.packet.engine import shape as shapes
from gpuvec.fabric.packet.engine.support.layout import Slots

SCENARIOS = int(os.environ.get("GPUVEC_TEST_SCENARIOS", "12"))
ALWAYS = {"unfinished", "finished"}
OCCURS = {
    "uec": {"trimmed", "dropped", "marks", "waited", "OUT_OF_NOTICES"},
    "trimmed-adaptive": {"trimmed", "dropped", "marks", "route_changes"},
    "lossless-roce": {"pauses", "paused_ticks", "stalled", "marks"},
    "paused-adaptive": {"pauses", "overflowed", "stalled", "timeouts", "route_changes", "waited"},
    "paused-least-queue": {"pauses", "overflowed", "stalled", "marks", "waited", "OUT_OF_QUEUE"},
    "sprayed-go-back-n": {"dropped", "timeouts", "rewound", "marks", "waited"},
    "lossy-roce": {"pauses", "overflowed", "timeouts", "rewound", "marks"},
    "own": {"dropped", "marks"},
}


def compared(scenario, seeds, shape):
    if not scenario.off_network:
        return checked(scenario, seeds, shape)
    outcomes = engine_batch(scenario, seeds, shape)[0]  # whose rows the host makes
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
    family, seen, enlarged = FAMILIES[name], Counter(), driver.Driver.enlarged

    def counted(self, shape, overflowed):
        seen.update(trouble.name for trouble in driver.Trouble if overflowed & trouble)
        return enlarged(self, shape, overflowed)

    monkeypatch.setattr(driver.Driver, "enlarged", counted)
    monkeypatch.setattr(driver.Driver, "on_device", lambda self, shape, device: shape)
    if "OUT_OF_NOTICES" in OCCURS[name]:
        monkeypatch.setattr(shapes, "_LIKELY_NOTICES", 8)
    if "OUT_OF_QUEUE" in OCCURS[name]:
        monkeypatch.setattr(shapes, "_likely_ring", lambda *_: 32)
    cases = list(random_family(name, SCENARIOS, tmp_path))
    shape = covering([scenario for scenario, _ in cases])
    shape = replace(shape, slots=Slots.of(shape.slots.counts + 2), backend=family.backend)
    if name in ("uec", "paused-adaptive", "sprayed-go-back-n"):
        shape = replace(shape, distant=True, timed=True)  # so the clock jumps past chunks on links
    for scenario, seeds in cases:
        seen.update(check_properties(scenario, compared(scenario, seeds, shape)))
    assert set(seen) >= OCCURS[name] | ALWAYS
    if family.lossless:
        assert not shape.lossy and not shape.goes_back and not seen["dropped"]
