"""Steps one after another, with computation between them."""

from collections import defaultdict

import numpy as np
import pytest
from helpers import build, small
from helpers import flows as listed
from workload_samples import MIXED, RING, compute, pairs, phases, replayed, sequence


def test_steps_may_have_different_ranks():
    gather = {"type": "all_gather", "size": 80_000}
    scenario = build(sequence(RING | {"hosts": [4, 5, 6, 7]}, gather, hosts=list(range(8))))
    flows, start, end = replayed(scenario)
    first, second = [(4, 5), (5, 6), (6, 7), (7, 4)], [(r, (r + 1) % 8) for r in range(8)]
    assert pairs(flows) == first * 6 + second * 7
    assert start[24:32].tolist() == [end[:24].max()] * 8
    assert len(set(flows.connection.tolist())) == len({*first, *second})
    [workload] = scenario.workloads
    assert (workload.ranks, workload.bus_bytes) == (8, 12_000 * 2 * 3 / 4 + 80_000 * 7 / 8)


def test_computation_fills_the_gaps_between_steps_and_repeats():
    send, layer = listed((0, 1, 1)), sequence(compute("3us"), listed((1, 0, 1, "2us")), repeat=2)
    steps = compute("100us"), send, compute("20us"), compute("10us"), layer, compute("7us")
    scenario = small(sequence(*steps, repeat=2, start="1ms"))
    _, start, end = replayed(scenario)
    assert (start - [0, *end[:-1]]).tolist() == [1100, 35, 5, 107, 35, 5]
    [workload] = scenario.workloads
    assert (workload.steps, workload.spec.start, workload.tail_ns) == (2, 10**6, 7000)
    assert not scenario.drawn


def test_a_step_waits_for_the_slowest_straggler():
    exchange = {"type": "all_to_all", "size": 3, "hosts": [0, 1, 2, 3]}
    scenario = small(sequence(compute("50us", "200us"), exchange, repeat=400))
    _, start, end = replayed(scenario)
    released = np.append(0, end.reshape(400, 12).max(axis=1)[:-1])
    late = start.reshape(400, 4, 3) - released[:, None, None] - 50
    assert (np.ptp(late, axis=2) == 0).all()  # a rank's flows leave together
    assert 0 <= late.min() < late.max() <= 200
    # The largest of four uniform draws has a mean of 4/5, and a variance of 2/75.
    error = 201 * np.sqrt(2 / 75 / 400)
    assert late.max(axis=(1, 2)).mean() == pytest.approx(201 * 4 / 5 - 0.5, abs=4 * error)


def test_phases_are_barriers_and_a_connection_carries_one_flow_at_a_time():
    flows, start, end = replayed(small(MIXED))
    for before, after in zip(phases(flows), phases(flows)[1:], strict=False):
        assert end[before].max() <= start[after].min()
    by_connection = defaultdict(list)
    for flow, connection in enumerate(flows.connection.tolist()):
        by_connection[connection].append(flow)
    for own in by_connection.values():
        assert len({pairs(flows)[flow] for flow in own}) == 1
        assert (end[own][:-1] <= start[own][1:]).all()
    assert (flows.hash_key == flows.connection).all()
    first, last = phases(flows)[0], phases(flows)[-1]
    assert set(flows.connection[last].tolist()) <= set(flows.connection[first].tolist())
    again = phases(flows)[len(phases(flows)) // 2]
    assert pairs(flows)[again.argmax()] == pairs(flows)[0]
    assert flows.size[again].tolist() != flows.size[first].tolist()
