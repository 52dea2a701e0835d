"""How a host's flows are lined up for its lanes."""

from collections import Counter

import numpy as np
import pytest
from helpers import build, flows, peak_bytes, small

from gpuvec.fabric.packet.engine.lanes import _line_up, plan_streams


@pytest.mark.parametrize("spread", [1, 2**58], ids=["packed", "too late to pack"])
def test_rows_are_lined_up_by_label_and_time_and_then_as_given(spread):
    random = np.random.default_rng(0)
    label, begin = (
        3 * random.integers(0, 9, 200),
        np.maximum(spread * random.integers(-1, 8, 200), -1),
    )
    queue, first, together = _line_up(label, begin)
    assert queue.tolist() == sorted(range(200), key=lambda row: (label[row], begin[row]))
    labels = np.unique(label)
    assert first.tolist() == [np.count_nonzero(label < own) for own in labels]
    assert together.tolist() == [max(Counter(begin[label == own]).values()) for own in labels]


def test_a_collective_gets_the_lanes_of_its_widest_phase_and_other_flows_a_guess():
    listed = flows((0, 4, 100), (0, 5, 100), *((0, 3, 100, f"{n}ms") for n in range(1, 5)))
    ring, peers = ({"type": kind, "size": "1MiB"} for kind in ("ring_all_reduce", "all_to_all"))
    streams = plan_streams(small(ring, listed, peers | {"rounds": 2}))
    own = streams.host == 0
    assert streams.length[own].tolist() == [10, 6, 10]
    assert streams.likely[own].tolist() == [1, 4, 5]
    assert streams.enough[own].tolist() == [1, 6, 5]


def test_a_long_collective_is_planned_in_a_few_columns_of_memory():
    topology = {"leaves": 16, "spines": 16, "hosts_per_leaf": 16}
    scenario = build({"type": "ring_all_reduce", "size": "1MiB"}, topology=topology)
    assert peak_bytes(lambda: plan_streams(scenario)) < 6 * 8 * len(scenario.tasks)
