"""Utilisation by tier, and the table by link."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import checked, flows, on_replay, rows_of, small, summaries_of

import gpuvec
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import Kind, Outcome
from gpuvec.runtime.simulator import Wanted
from gpuvec.studies.runs import RunPlan

CHUNK, WIRE_BYTES, WIRE_NS = 4096, 4160, 332.8
THREE_TIERS = {"pods": 2, "leaves": 2, "spines": 2, "cores": 4}


def replayed(scenario, seed=1):
    """Its row, and its table by link."""
    scenario = scenario.for_seed(seed)
    outcome = Outcome(*(np.asarray(field)[None] for field in on_replay(scenario, seed)[1]))
    return rows_of(scenario, outcome).iloc[0], metrics.links(
        scenario, np.array([seed]), outcome, summaries_of(scenario, outcome)
    )


def test_a_lone_flow_keeps_its_path_busy_and_no_other_link():
    scenario = small(flows((0, 2, 100 * CHUNK)), topology={"uplink_bandwidth": "200Gbps"})
    outcome = checked(scenario)
    row, links = rows_of(scenario, outcome).iloc[0], replayed(scenario)[1].set_index("link")
    busy = 100 * WIRE_NS / (row.completion_us * 1000)
    assert row.utilization_hosts == pytest.approx(busy * 2 / 12)
    assert row.utilization_uplinks == pytest.approx(busy / 2 * 2 / 12)
    assert row.utilization_used == pytest.approx(busy * 3 / 4)
    assert np.isnan(row.utilization_cores)

    used = links[links.chunks > 0]
    spine = used.dst.iloc[1]
    assert list(used.index) == ["host0>leaf0", f"leaf0>{spine}", "leaf1>host2", f"{spine}>leaf1"]
    assert list(used.src + ">" + used.dst) == list(used.index)
    assert list(used.tier) == ["hosts", "uplinks"] * 2
    assert list(used.bandwidth_gbps) == [100, 200] * 2
    assert list(used.chunks) == [100] * 4 and list(used.bytes) == [100 * WIRE_BYTES] * 4
    assert list(used.utilization) == pytest.approx([busy, busy / 2] * 2)
    assert len(links) == 24 and not links.drop(used.index)[["bytes", "utilization"]].any(axis=None)


def test_the_cores_are_a_tier_of_their_own():
    row, links = replayed(small(flows((0, 7, 50 * CHUNK), (2, 1, CHUNK)), topology=THREE_TIERS))
    busy = WIRE_NS / (row.completion_us * 1000)
    assert links.tier.value_counts().to_dict() == {"hosts": 16, "uplinks": 16, "cores": 16}
    assert row.utilization_cores == pytest.approx(2 * 50 * busy / 16)
    assert row.utilization_uplinks == row.utilization_hosts == pytest.approx(2 * 51 * busy / 16)


def test_the_links_add_up_to_the_row_and_to_the_events():
    scenario = small({"type": "incast", "size": 300_000, "receiver": 0})
    (row, links), (events, _) = replayed(scenario), on_replay(scenario)
    assert row.drops == links.drops.sum() > 0 and row.chunk_hops == links.chunks.sum()
    assert row.queue_max_bytes == links.queue_max_bytes.max()
    assert row.queue_mean_bytes == pytest.approx(links.queue_mean_bytes.mean())
    assert row.utilization_mean == pytest.approx(links.utilization.mean())
    dropped_at = [event.link for event in events if event.kind == Kind.DROP]
    assert list(links.drops) == np.bincount(dropped_at, minlength=24).tolist()
    into_receiver = links.set_index("link").loc["leaf0>host0"]
    assert into_receiver.bytes == 5 * (300_000 + 74 * 64)


def test_a_slowed_link_has_its_time_but_no_bytes():
    slow = {"host": 0, "speed": 0.5}
    row, links = replayed(small(flows((0, 1, 100 * CHUNK)), faults=[slow]))
    assert list(links.link[links.bytes.isna()]) == ["host0>leaf0", "leaf0>host0"]
    assert links.utilization[0] == pytest.approx(200 * WIRE_NS / (row.completion_us * 1000))


def test_no_link_is_in_use_before_a_flow_starts():
    with pytest.warns(match="not before the time_limit"):
        row, _ = replayed(small(flows((0, 2, CHUNK, "2ms")), time_limit="1ms"))
    assert np.isnan(row.utilization_used) and row.utilization_hosts == 0


@pytest.mark.parametrize("placement", [{}, {"random_hosts": 5}])
def test_a_run_gives_the_table_that_the_replay_gives(placement):
    workload = {"type": "incast", "size": 200_000, "receiver": 0} | placement
    scenario, seeds = small(workload), [4, 2]
    [results] = RunPlan([scenario], np.array(seeds, np.uint32), Wanted(tables=True)).run()
    expected = pd.concat([replayed(scenario, seed)[1] for seed in seeds], ignore_index=True)
    pd.testing.assert_frame_equal(results.tables["links"], expected, check_exact=True)
    assert results.detail is None and len(expected) == 2 * 24


def test_the_command_writes_what_python_gives(command):
    scenario = small({"type": "ring_all_reduce", "size": "1MiB"})
    Path("ring.json").write_text(json.dumps(scenario.document.content))
    done = command("run ring.json --seeds 2 --router ecmp,spray --links links.csv")
    assert "Utilisation, uplinks" in done.out and "Utilisation, cores" not in done.out
    expected = gpuvec.links("ring.json", 2, router="ecmp,spray")
    assert len(expected) == 2 * 2 * 24
    pd.testing.assert_frame_equal(pd.read_csv("links.csv"), expected, check_dtype=False)
    assert "--detail writes this" in command("run incast --links a.csv --detail a.csv").err
    assert "only a fabric" in command("run two-vlan --links a.csv").err
