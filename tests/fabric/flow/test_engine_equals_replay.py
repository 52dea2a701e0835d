"""The flow engine against its replay, which shares none of its routes, rounds or timers."""

from dataclasses import replace

import numpy as np
import pytest
from flow_level import ROOMY, at_flow_level, checked, random_flow_scenario, replayed
from helpers import SMALL, flows


@pytest.mark.parametrize("number", range(40))
def test_random_scenarios(number):
    checked(random_flow_scenario(number))


@pytest.mark.parametrize("number", [60, 61, 64, 67])
def test_the_form_for_a_gpu_gives_the_same_in_blocks_of_seeds(number):
    checked(random_flow_scenario(number), (1, 2, 3), replace(ROOMY, sending=256, backend="gpu"), 2)


def test_triggers_fire_on_receipt_and_one_at_a_time(tmp_path):
    (tmp_path / "t.cm").write_text(
        "Nodes 6\nConnections 5\nTriggers 2\n"
        "0->2 id 1 start 0 size 90000 recv_done_trigger 1 send_done_trigger 2\n"
        "1->3 id 2 start 0 size 300000 send_done_trigger 2\n"
        "2->4 id 3 trigger 1 size 5000\n3->5 id 4 trigger 2 size 5000\n4->0 id 5 trigger 2 size 1\n"
        "trigger id 1 oneshot\ntrigger id 2 multishot\n"
    )
    checked(at_flow_level({"type": "flows", "file": "t.cm"}, topology=SMALL, folder=tmp_path))


def test_too_short_a_list_of_transfers_grows_and_single_rows_need_no_pooling():
    late = [(i % 2, 2 + i % 4, 10**6 + 1000 * i, f"{1 + i % 7}us") for i in range(300)]
    scenario = at_flow_level(flows((0, 2, 1), *late), topology=SMALL)
    [shape] = checked(scenario, [1], replace(ROOMY, sending=256, long=False))
    assert shape.sending == 1024 and not shape.long


def test_a_task_that_waits_for_nothing_counts_its_gap_from_the_start_of_the_run():
    scenario = at_flow_level(flows((0, 2, 5000), (1, 3, 5000, "9us")), topology=SMALL)
    gaps = np.array([20_000, 4_000])
    scenario = replace(scenario, tasks=replace(scenario.tasks, gap_ns=gaps))
    checked(scenario)
    assert replayed(scenario, 1).start_ns.tolist() == [20_000, 9_000]
