"""The forms for hosts with very many lanes, forced on small scenarios and checked by the replay."""

import random
from dataclasses import replace

import numpy as np
import pytest
from flow_level import RAILS
from helpers import covering, engine_batch, flows, keep_backends, on_replay, small
from random_transports import Family, random_scenario

from gpuvec.fabric.packet.engine import shape as shapes
from gpuvec.fabric.packet.engine import subsets
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.support import tiles
from gpuvec.fabric.packet.engine.support.layout import Slots


@pytest.fixture
def all_are_many(monkeypatch):
    monkeypatch.setattr(shapes, "_MANY_LANES", 1)
    monkeypatch.setattr(tiles, "_TILE", 5)  # which cuts hosts and their streams in two
    monkeypatch.setattr(subsets, "_RUN", 3)
    keep_backends(monkeypatch)


def compared(scenario, shape):
    outcome = engine_batch(scenario, [1], shape, block=1)[0]
    for name, expected in on_replay(scenario)[1]._asdict().items():
        np.testing.assert_array_equal(getattr(outcome, name)[0], expected, err_msg=name)
    return outcome


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
def test_random_scenarios(all_are_many, tmp_path):
    family = Family(RAILS, 1000, "drop", "go_back_n", "adaptive", "nscc")
    themes = enumerate(["plain", "patient"] * 3)
    drawn = (random_scenario(random.Random(n), family, theme, tmp_path) for n, theme in themes)
    scenarios = [scenario.for_seed(1) for scenario in drawn]
    shape = covering(scenarios)
    shape = replace(shape, slots=Slots.of(shape.slots.counts + 2))
    assert subsets.suit(shape)
    outcomes = [compared(scenario, shape) for scenario in scenarios]
    for name in "timeouts", "route_changes", "marks":
        assert any(getattr(outcome, name).any() for outcome in outcomes), name


def crowded(number, queue, router):
    """Flows of three chunks, which fill a count of two bits, and later ones that wait for them."""
    rng = random.Random(number)
    listed = [(rng.randrange(2), rng.randint(2, 5), rng.randint(2500, 3000)) for _ in range(60)]
    return small(
        flows(*listed),
        {"type": "all_to_all", "size": 14_000, "rounds": 3},
        {"type": "ring_all_reduce", "size": 9000},
        topology={
            "queue": queue,
            "buffer": rng.choice([4000, 9000]),
            "bandwidth": "40Gbps",
            "uplink_bandwidth": "25Gbps",
        },
        transport={
            "chunk": 1000,
            "window": rng.choice([1000, 3000]),
            "control": "ecn",
            "ecn": {"high": 1},
        },
        routing={"policy": router},
    )


@pytest.mark.parametrize(
    ("backend", "queue", "router"), [("cpu", "trim", "reps"), ("gpu", "drop", "ecmp")]
)
def test_more_ready_lanes_than_slots(backend, queue, router, all_are_many):
    scenarios = [crowded(number, queue, router) for number in range(4)]
    shape = replace(covering(scenarios), backend=backend)
    assert shape.count_width == 4 and shape.lanes > 2 * shape.layout.sent_slots
    assert subsets._credit_is_the_lanes_own(shape)
    outcomes = [compared(scenario, shape) for scenario in scenarios]
    lost = "trimmed" if queue == "trim" else "dropped"
    assert any(getattr(outcome, lost).any() and outcome.marks.any() for outcome in outcomes)


def test_only_many_lanes_share_cells():
    def shape_of(count):
        return Driver(small(flows(*[(0, 2, 100)] * count))).fit(None)

    few, many = shape_of(8), shape_of(512)
    assert not few.sparse and few.count_cells == few.all_lanes
    assert many.sparse and many.count_cells * 16 <= many.all_lanes
