"""The engine against answers worked out by hand. `checked` compares it with the replay as well."""

import numpy as np
import pytest
from helpers import build, checked, flows, on_replay, rows_of, small

from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import Kind

WIRE_NS = 332.8  # 4096 + 64 bytes at 100 Gb/s


def first_row(scenario):
    return rows_of(scenario, checked(scenario)).iloc[0]


@pytest.mark.parametrize(
    ("dst", "size", "end_ns", "hops"),
    [
        (2, 4096, 4 * 333 + 8000, 4),
        (1, 4096, 2 * 333 + 4000, 2),
        (2, 1, 4 * 6 + 8000, 4),  # 65 bytes take 5.2 ns
        (1, 4097, 333 + 338 + 4000, 4),  # the short chunk waits behind the full one
    ],
)
def test_a_lone_flow_is_stored_and_forwarded(dst, size, end_ns, hops):
    outcome = checked(small(flows((0, dst, size))))
    assert outcome.end_ns[0].tolist() == [end_ns]
    assert outcome.accepted[0].sum() == hops
    assert outcome.delivered_bytes[0].tolist() == [size]


def test_switches_and_long_uplinks_add_their_delays_each_way():
    topology = {"switch_delay": "300ns", "uplink_delay": "2500ns"}
    outcome = checked(small(flows((0, 2, 4096)), topology=topology))
    assert outcome.end_ns[0, 0] == 4 * 333 + 2 * (2 * 1000 + 2 * 2500 + 3 * 300)


def test_a_window_limits_a_flow_to_one_window_a_round_trip():
    outcome = checked(small(flows((0, 2, 10 * 4096)), transport={"window": "4KiB"}))
    assert outcome.end_ns[0, 0] == 9 * 10_000 + 9332  # credit waits for the boundary after 9,332 ns


def test_a_host_serves_its_flows_round_robin():
    scenario = small(flows((0, 1, 3 * 4096), (0, 2, 4096), (0, 4, 2 * 4096)))
    checked(scenario)
    sends = [event for event in on_replay(scenario)[0] if event.kind == Kind.SEND]
    sends.sort(key=lambda event: event.time_ns + event.value)
    assert [event.flow for event in sends] == [0, 1, 2, 0, 2, 0]


@pytest.mark.parametrize(("retry_delay", "resent_ns"), [(None, 12_000), ("20us", 24_000)])
def test_a_full_buffer_drops_and_the_chunk_is_sent_again(retry_delay, resent_ns):
    # Both reach leaf 0 at 3,999 ns, each by its own spine or one behind the other.
    scenario = small(
        flows((2, 0, 4096), (4, 0, 4096)),
        topology={"buffer": 4160},
        transport={"retry_delay": retry_delay},
    )
    outcome = checked(scenario, range(8))
    by_different_spines = outcome.dropped[:, scenario.network.graph.down[0]] == 1
    assert by_different_spines.any()
    assert (outcome.end_ns[by_different_spines].max(axis=1) == resent_ns + 9332).all()
    assert (outcome.retried_bytes.sum(axis=1) == 4096).all()


def test_an_incast_keeps_the_receivers_link_full_and_its_queue_within_the_buffer():
    row = first_row(small({"type": "incast", "size": "512KiB", "senders": [2, 3, 4, 5]}))
    assert row.completion_us == pytest.approx(4 * 128 * WIRE_NS / 1000 + 9, rel=0.01)
    assert row.delivered_bytes == 4 * 512 * 1024
    assert row.retried_bytes == 4096 * row.drops > 0
    assert 128 * 1024 - 4160 < row.queue_max_bytes <= 128 * 1024


def test_ties_favour_no_host():
    # Three hosts' chunks reach one port in the same nanosecond, and only the first fits.
    topology = {"leaves": 1, "spines": 1, "hosts_per_leaf": 4, "buffer": 4160}
    scenario = build({"type": "incast", "size": 4096}, topology=topology)
    winners = [on_replay(scenario, seed)[1].end_ns.argmin() for seed in range(900)]
    assert np.bincount(winners) == pytest.approx([300] * 3, abs=45)  # about three deviations


def test_13_gigabytes_arrive_on_time_at_1_6_terabits():
    scenario = build(
        flows((0, 1, "13GB")),
        topology={"leaves": 1, "spines": 1, "hosts_per_leaf": 2}
        | {"bandwidth": "1.6Tbps", "buffer": "1TiB"},
        transport={"chunk": "1MB", "window": "200MB"},
    )
    outcome = on_replay(scenario)[1]  # engine/test_step.py holds the engine to it at such sizes
    assert outcome.delivered_bytes[0] == 13 * 10**9
    # Each chunk takes 5,000.32 ns: rounding those to nanoseconds would show here.
    assert outcome.end_ns[0] == pytest.approx(13_001 * 5000.32 + 4000, abs=2)


def test_a_port_forwards_at_most_one_chunk_a_nanosecond():
    scenario = small(flows(*[(0, 1, 1)] * 5), transport={"header": 0})
    assert checked(scenario).end_ns[0].tolist() == [4002, 4003, 4004, 4005, 4006]


def test_jitter_is_uniform_and_the_same_under_every_router():
    background = flows(*[(host, 5 - host, 100, "3us") for host in range(6)], jitter="4us")
    starts = checked(small(background), range(40)).start_ns
    sprayed = small(background, routing={"policy": "spray"})
    np.testing.assert_array_equal(starts, [on_replay(sprayed, n)[1].start_ns for n in range(40)])
    values, counts = np.unique(starts, return_counts=True)
    assert values.tolist() == [3000, 4000, 5000, 6000, 7000]
    assert counts == pytest.approx([48] * 5, abs=19)  # three deviations


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
def test_unfinished_flows_are_never_a_fast_result():
    scenario = small(flows((0, 2, 4096), (1, 4, "1MiB"), (3, 0, 1, "1ms")), time_limit="30us")
    outcome = checked(scenario)
    row = rows_of(scenario, outcome).iloc[0]
    assert (row.status, row.unfinished_flows) == ("time_limit", 2)
    assert row[["completion_us", "fct_p50_us", "fct_p99_us", "slowdown_mean"]].isna().all()
    assert 4096 < row.delivered_bytes < 30_000 / WIRE_NS * 4096
    detail = metrics.detail(scenario, np.array([1, 2]), outcome)[:3]
    assert detail.end_us.notna().tolist() == [True, False, False]
    assert detail.start_us.notna().tolist() == [True, True, False]


@pytest.mark.parametrize(("limit", "status"), [("9us", "time_limit"), ("9332ns", "ok")])
def test_a_flow_that_ends_by_the_limit_has_finished(limit, status):
    assert first_row(small(flows((0, 2, 4096)), time_limit=limit)).status == status


def test_completion_leaves_out_background_flows():
    background = flows((1, 5, "256KiB"), type="background")
    row = first_row(small(flows((2, 3, 4096)), background))
    assert (row.completion_us, row.delivered_bytes) == (4.666, 4096 + 256 * 1024)
    assert np.isnan(first_row(small(background)).completion_us)


@pytest.mark.parametrize("size", [1, 4096, 5000, 100_000])
@pytest.mark.parametrize("uplinks", ["25Gbps", "100Gbps", "130Gbps"])
def test_slowdown_is_one_on_an_empty_network(size, uplinks):
    scenario = small(flows((0, 2, size), (4, 5, size)), topology={"uplink_bandwidth": uplinks})
    assert 1 <= first_row(scenario).slowdown_p99 < 1.001  # arrivals round up to a nanosecond


def test_utilization_and_queues_of_a_lone_flow():
    row = first_row(small(flows((0, 2, 624 * 4096))))
    busy = 624 * WIRE_NS / (row.completion_us * 1000)
    assert row.utilization_max == pytest.approx(busy)
    assert row.utilization_mean == pytest.approx(busy * 4 / 24)
    # Three of the 18 switch ports hold half a chunk on average while the flow passes. It takes
    # 624 chunks for the boundaries to fall on every part of a chunk's transmission.
    assert row.queue_mean_bytes == pytest.approx(busy * 3 / 18 * 4160 / 2, rel=0.03)
    assert row.queue_max_bytes == pytest.approx(4160, abs=13)
    assert np.isnan(row.bus_bandwidth_gbytes_per_s)
