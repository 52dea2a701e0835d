import json
import pickle
import re
from collections import defaultdict
from dataclasses import astuple

import numpy as np
import pytest
from helpers import ROOT, build, checked, on_replay, peak_bytes, rows_of, small
from helpers import flows as listed
from scipy import stats

from gpuvec import InputError
from gpuvec.fabric.model.flows import NONE
from gpuvec.fabric.model.settings import setting
from gpuvec.fabric.workloads.catalogue import _TYPES

RING = {"type": "ring_all_reduce", "size": 12_000}
MOE = {"type": "moe", "size": 1_000_003}
POISSON = {"type": "poisson", "load": 0.3, "duration": "100us", "size": 10_000}
LARGE = {"leaves": 32, "spines": 32, "hosts_per_leaf": 32}


def pairs(flows):
    return list(zip(flows.src.tolist(), flows.dst.tolist(), strict=True))


def sequence(*steps, **keys):
    return {"type": "sequence", "steps": list(steps), **keys}


def compute(time, jitter=0):
    return {"type": "compute", "time": time, "jitter": jitter}


def phases(flows):
    return [flows.wait == counter for counter in range(NONE, flows.wait.max() + 1)]


def matrix(flows, chosen=slice(None), hosts=6):
    sizes = np.zeros((hosts, hosts), np.int64)
    np.add.at(sizes, (flows.src[chosen], flows.dst[chosen]), flows.size[chosen])
    return sizes


def hosts_of(flows, workload):
    own = flows.workload == workload
    return {*flows.src[own].tolist(), *flows.dst[own].tolist()}


def replayed(scenario, seed=1):
    """Its flows, and the boundaries in us at which they start and are known to have finished."""
    scenario = scenario.for_seed(seed)
    outcome = on_replay(scenario, seed)[1]
    assert (outcome.delivered_bytes == scenario.flows.size).all()
    return scenario.flows, outcome.start_ns // 1000, -(-outcome.end_ns // 1000)


def test_a_ring_follows_the_rank_order_with_a_barrier_after_each_step():
    scenario = small({"type": "ring_all_reduce", "size": 100_001, "hosts": [5, 0, 1, 3]})
    assert pairs(scenario.flows) == [(5, 0), (0, 1), (1, 3), (3, 5)] * 6
    outcome = checked(scenario)
    start, end = outcome.start_ns[0].reshape(6, 4), outcome.end_ns[0].reshape(6, 4)
    assert (start[1:] == -(-end[:-1].max(axis=1, keepdims=True) // 1000) * 1000).all()
    assert outcome.delivered_bytes[0].sum() == 6 * 100_001

    row = rows_of(scenario, outcome).iloc[0]
    algorithm_bandwidth = 100_001 / (row.completion_us * 1000)
    assert row.bus_bandwidth_gbytes_per_s == pytest.approx(algorithm_bandwidth * 2 * 3 / 4)


def test_a_ring_of_one_byte_passes_it_along():
    scenario = small({"type": "ring_all_reduce", "size": 1, "hosts": [0, 1, 2]})
    assert pairs(scenario.flows) == [(0, 1), (1, 2), (2, 0), (0, 1)]
    assert checked(scenario).start_ns[0].tolist() == [0, 5000, 14_000, 23_000]


def test_all_to_all_divides_each_payload_among_the_others():
    scenario = small({"type": "all_to_all", "size": "64KiB", "rounds": 2})
    flows, outcome = scenario.flows, checked(scenario)
    assert sorted(pairs(flows)[:30]) == [(a, b) for a in range(6) for b in range(6) if a != b]
    assert np.bincount(flows.src, flows.size).tolist() == [2 * 65_536] * 6
    assert np.ptp(flows.size) == 1
    assert outcome.start_ns[0, 30:].min() >= outcome.end_ns[0, :30].max()

    # nccl-tests counts a rank's own share in the size, and then takes (n - 1) / n of the rate.
    row = rows_of(scenario, outcome).iloc[0]
    algorithm_bandwidth = 2 * 65_536 * 6 / 5 / (row.completion_us * 1000)
    assert row.bus_bandwidth_gbytes_per_s == pytest.approx(algorithm_bandwidth * 5 / 6)


def test_workloads_run_side_by_side_with_barriers_of_their_own():
    left = {"type": "ring_all_reduce", "size": 8192, "hosts": [0, 1]}
    right = {"type": "ring_all_reduce", "size": "100KB", "hosts": [2, 3], "start": "2us"}
    together = checked(small(left, right)).end_ns[0]
    apart = [checked(small(workload)).end_ns[0] for workload in (left, right)]
    assert together.tolist() == np.concatenate(apart).tolist()


def test_an_incast_has_all_other_hosts_send_by_default():
    scenario = small({"type": "incast", "size": 1, "receiver": 2})
    assert pairs(scenario.flows) == [(host, 2) for host in (0, 1, 3, 4, 5)]


@pytest.mark.parametrize(
    ("signal", "trigger", "starts_us"),
    [
        ("send", "oneshot", [5, 5]),
        ("send", "multishot", [5, 10]),
        ("send", "barrier count 2", [10, 10]),
        ("recv", "oneshot", [3, 3]),
        ("recv", "barrier count 2", [6, 6]),
    ],
)
def test_triggers(tmp_path, signal, trigger, starts_us):
    # The first flow is received at 2.7 us and finishes at 4.7; the second at 5.3 and 9.3.
    (tmp_path / "t.cm").write_text(f"""
        0->1 start 0 size 4096 {signal}_done_trigger 7
        2->4 start 0 size 4096 {signal}_done_trigger 7
        1->0 trigger 7 size 1
        5->4 trigger 7 size 1
        trigger id 7 {trigger}""")
    outcome = checked(small({"type": "flows", "file": "t.cm"}, folder=tmp_path))
    assert (outcome.start_ns[0, 2:] // 1000).tolist() == starts_us


@pytest.mark.parametrize(
    ("kind", "factor"),
    [("ring_all_reduce", 2), ("tree_all_reduce", 2), ("reduce_scatter", 1), ("all_gather", 1)],
)
@pytest.mark.parametrize("size", [1, 5, 100_001, 13 * 10**9])
@pytest.mark.parametrize("n", [2, 5, 8])
def test_bytes_are_those_of_the_bus_bandwidth_formula(kind, factor, size, n):
    scenario = build({"type": kind, "size": size, "hosts": list(range(n)), "rounds": 3})
    flows, [workload] = scenario.flows, scenario.workloads
    assert flows.size.sum() == 3 * size * factor * (n - 1)
    assert workload.bus_bytes == pytest.approx(3 * size * factor * (n - 1) / n)
    assert (workload.ranks, workload.phased, scenario.drawn) == (n, True, False)
    assert flows.size.min() > 0
    assert all(phase.any() for phase in phases(flows))


def test_an_all_reduce_is_a_reduce_scatter_and_then_an_all_gather():
    ring = {"size": 100_003, "hosts": [5, 0, 1, 3, 2]}
    whole = small(ring | {"type": "ring_all_reduce"}).flows
    halves = [ring | {"type": kind} for kind in ("reduce_scatter", "all_gather")]
    joined = small(sequence(*halves)).flows
    for column in ("src", "dst", "size", "wait", "threshold", "signal_finished"):
        assert getattr(joined, column).tolist() == getattr(whole, column).tolist()


@pytest.mark.parametrize("n", [2, 3, 6, 7, 8, 13, 32])
def test_the_trees_bring_every_rank_the_data_of_all(n):
    # With three bytes in one segment, the trees' flows have two and one, and three if merged.
    flows = build({"type": "tree_all_reduce", "size": 3, "segments": 1, "hosts": [*range(n)]}).flows
    assert len(phases(flows)) == 2 * int(np.log2(n))
    for tree in (1, 2):
        knows = np.eye(n, dtype=int)
        for phase in phases(flows):
            sends = matrix(flows, phase & (flows.size & tree > 0), n)
            knows = np.minimum(knows + sends.T @ knows, 1)
        assert knows.all()
    assert np.bincount(flows.src, flows.size).max() <= 3 * 2 + 1  # an inner node in one tree only


def test_segments_overlap_the_levels_of_the_trees():
    def took_us(segments):
        tree = {"type": "tree_all_reduce", "size": "8MiB", "segments": segments}
        roomy = {
            "transport": {"chunk": "32KiB", "window": "256KiB"},
            "topology": {"buffer": "2MiB"},
        }
        return replayed(build(tree, routing={"policy": "spray"}, **roomy))[2].max()

    # An inner rank sends four halves. Unsegmented, a half crosses ten levels one after another.
    half_us = 4 * 2**20 / 12_500
    assert 4 * half_us < took_us(8) < 10 * half_us < took_us(1)


def test_experts_follow_zipfs_law_and_each_seed_and_round_has_its_own():
    scenario = small(MOE | {"skew": 1.5, "rounds": 2})
    orders = []
    for seed in range(150):
        flows = scenario.traffic.flows(seed)
        for phase in phases(flows):
            sizes = matrix(flows, phase)
            assert sizes.sum(axis=1).tolist() == [MOE["size"]] * 6
            orders.append(order := np.argsort(-sizes.sum(axis=0)))
            weights = (1 - np.eye(6)) * (np.argsort(order) + 1.0) ** -1.5
            exact = MOE["size"] * weights / weights.sum(axis=1, keepdims=True)
            assert np.abs(sizes - exact).max() < 1.01
    hottest = np.array(orders)[:, 0]
    assert stats.chisquare(np.bincount(hottest[::2] * 6 + hottest[1::2], minlength=36))[1] > 0.001


def test_several_experts_on_a_host_add_up():
    flows = small(MOE | {"hosts": [0, 1, 2], "experts_per_host": 2, "size": "1TiB"}).flows
    sizes = matrix(flows)
    assert sizes.sum(axis=1)[:3].tolist() == [2**40] * 3
    relative = np.array([sizes[2, 0] / sizes[2, 1], 1, sizes[0, 2] / sizes[0, 1]])
    popularity = relative / relative.sum() * sum(1 / k for k in range(1, 7))
    of_two = np.array([1 / a + 1 / b for a in range(1, 7) for b in range(1, a)])
    assert np.abs(popularity[:, None] - of_two).min(axis=1).max() < 1e-6


def test_no_skew_is_the_even_all_to_all():
    even, plain = small(MOE | {"skew": 0}), small(MOE | {"type": "all_to_all"})
    assert not even.drawn
    np.testing.assert_array_equal(astuple(even.flows), astuple(plain.flows))


def test_a_matrix_may_have_zeros_and_combine_sends_it_back():
    given = [[9, "2KB", 0], [0, 0, 0], [5, 70, 0]]
    scenario = small({"type": "moe", "matrix": given, "hosts": [4, 1, 2], "combine": True})
    flows, start, end = replayed(scenario)
    assert pairs(flows) == [(4, 1), (2, 4), (2, 1), (4, 2), (1, 2), (1, 4)]
    assert flows.size.tolist() == [2000, 5, 70, 5, 70, 2000]
    assert start.tolist() == [0] * 3 + [end[:3].max()] * 3
    assert scenario.workloads[0].bus_bytes == pytest.approx(2 * 2075 / 3)


@pytest.mark.parametrize(("rate", "size", "duration"), [(100e9, 10_000, 4e6), (800e9, 20, 1e3)])
def test_poisson_offers_its_load_between_even_pairs(rate, size, duration):
    keys = {"size": size, "duration": f"{duration}ns", "hosts": [1, 2, 4, 5], "start": "1ms"}
    scenario = small(POISSON | keys, topology={"bandwidth": f"{rate}bps"})
    tables = [scenario.traffic.flows(seed) for seed in range(100)]
    expected = 0.3 * 4 * rate / 8e9 * duration / size
    counts = np.array([len(table) for table in tables])
    assert counts.mean() == pytest.approx(expected, abs=4 * np.sqrt(expected / 100))
    assert counts.var(ddof=1) / expected == pytest.approx(1, abs=4 * np.sqrt(2 / 99))

    flows = tables[0]
    assert (np.diff(flows.start_ns) >= 0).all()
    assert 10**6 <= flows.start_ns[0] < flows.start_ns[-1] < 10**6 + duration
    assert set(pairs(flows)) == {(a, b) for a in keys["hosts"] for b in keys["hosts"] if a != b}
    assert stats.chisquare(np.unique(flows.src * 6 + flows.dst, return_counts=True)[1])[1] > 0.001


def test_poisson_gaps_are_exponential():
    flows = small(POISSON | {"duration": "20ms", "size": 90_000}).flows
    mean_ns = 90_000 / (0.3 * 6 * 12.5)
    assert stats.kstest(np.diff(flows.start_ns), "expon", (0, mean_ns)).pvalue > 0.001


def test_only_unnamed_background_beside_other_flows_may_be_empty():
    rare = POISSON | {"load": 1e-300}
    for workloads, counts in [
        ([rare, RING], [0, 60]),
        ([rare | {"load": 0}, rare, rare], [0, 1, 0]),
        ([rare | {"name": "a"}, rare | {"background": False}], [1, 1]),
        ([sequence(rare, repeat=3)], [3]),
    ]:
        flows = replayed(small(*workloads))[0]
        assert np.bincount(flows.workload, minlength=len(counts)).tolist() == counts
    scenario = small(POISSON, POISSON | {"background": False})
    assert [workload.background for workload in scenario.workloads] == [True, False]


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
    assert (workload.steps, workload.start_ns, workload.tail_ns) == (2, 10**6, 7000)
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


MIXED = sequence(
    MOE | {"size": 30_000, "combine": True},
    compute("5us", "5us"),
    {"type": "tree_all_reduce", "size": 20_000, "segments": 3},
    listed((0, 1, 9000), (0, 1, 9000)),
    {"type": "incast", "size": 5000},
    POISSON | {"duration": "10us"},
    RING,
    repeat=2,
)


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


def test_a_seed_has_the_same_traffic_in_every_variant_and_process():
    workloads = MIXED | {"random_hosts": 4}, POISSON, POISSON
    plain = small(*workloads).traffic
    varied = small(*workloads, routing={"policy": "spray"}, transport={"chunk": 999}).traffic
    flows = plain.flows(7)
    for other in (varied, pickle.loads(pickle.dumps(plain))):
        np.testing.assert_array_equal(astuple(other.flows(7)), astuple(flows))
    assert (np.diff(flows.workload) >= 0).all()
    starts = [table.start_ns[table.workload == 1][:9] for table in (flows, plain.flows(8))]
    assert len({tuple(x) for x in [*starts, flows.start_ns[flows.workload == 2][:9]]}) == 3
    for column in (flows.connection, flows.jitter_key):
        assert np.unique([column, flows.workload], axis=1).shape[1] == len(np.unique(column))


def test_random_jobs_avoid_each_other_and_listed_hosts_unless_they_share():
    scenario = build(
        RING | {"random_hosts": 8, "name": "a"},
        sequence(RING | {"hosts": [0, 1]}, RING, random_hosts=16, name="b-2"),
        RING | {"hosts": [3, 4, 5, 6]},
        RING | {"random_hosts": 2, "share_hosts": True},
        POISSON | {"duration": "1us"},
    )
    assert [workload.name for workload in scenario.workloads] == ["a", "b-2", None, None, None]
    chosen, shared = [], set()
    for seed in range(200):
        flows = scenario.traffic.flows(seed)
        first, second, fixed, anywhere = (hosts_of(flows, index) for index in range(4))
        assert (len(first), len(second), len(first | second | fixed)) == (8, 16, 28)
        chosen += first
        shared |= anywhere
    counts = np.unique(chosen, return_counts=True)[1]
    assert len(counts) == 28
    assert stats.chisquare(counts).pvalue > 0.001
    assert shared == set(range(32))


@pytest.mark.parametrize(
    ("path", "value", "most"),
    [
        ("steps.0.size", 30_000, 2**40),
        ("steps.0.skew", 1, 8),
        ("steps.1.time", 5e-6, 3600),
        ("steps.3.flows.1.size", 9000, 2**40),
        ("steps.5.load", 0.3, 1),
        ("repeat", 2, np.inf),
    ],
)
def test_numbers_in_steps_can_be_varied(path, value, most):
    found = setting(small(RING, MIXED), f"workloads.1.{path}")
    assert (found.value, found.most) == (pytest.approx(value), most)


def test_a_ring_of_1024_is_built_without_spare_copies():
    # Seven columns vary, and `jitter_key` counts the flows.
    count = 2 * 1023 * 1024
    assert peak_bytes(lambda: build(RING, topology=LARGE)) < 10 * 8 * count


@pytest.mark.parametrize(
    "workload",
    [
        sequence(RING, repeat=10**400),
        sequence(compute("1us"), sequence(MOE, repeat=4), repeat=4),
        RING | {"type": "tree_all_reduce", "segments": 6000},
        POISSON | {"duration": "1h"},
    ],
)
def test_too_many_flows_are_refused_before_any_table_is_made(workload):
    def refuse():
        with pytest.raises(InputError, match=r"workloads.1: [\d,]+ flows would need about .*iB"):
            build(RING | {"type": "all_gather"}, workload, topology=LARGE)

    assert peak_bytes(refuse) < 8 * 1023 * 1024


@pytest.mark.parametrize(
    ("workloads", "message"),
    [
        ([compute("1us")], "workloads.0.type: 'compute' is a step"),
        ([sequence(compute("1us"))], "workloads.0.steps: no step sends anything"),
        ([sequence(RING, 3)], "workloads.0.steps.1: 3 should be an object"),
        ([sequence(RING, {"type": "comptue"})], "steps.1.type: .* did you mean 'compute'"),
        ([sequence(RING, compute(5))], "workloads.0.steps.1.time: 5 has no unit"),
        ([sequence(RING | {"start": "1us"})], "steps.0.start: .* put a 'compute' step before"),
        ([sequence(RING | {"name": "a"})], "steps.0.name: this is for a whole workload"),
        ([sequence(listed((0, 1, 1), type="background"))], "steps.0.type: .* use 'flows'"),
        ([sequence({"type": "flows", "file": "t.cm"})], "steps.0.file: .* cannot have triggers"),
        ([sequence(compute(0, "1s"), RING, compute(0, "1s"), repeat=2)], "'jitter' of 2s"),
        ([sequence(RING | {"hosts": [0, 4]}, random_hosts=4)], "0 to 3, or more 'random_hosts'"),
        ([RING | {"name": "a b"}], "workloads.0.name: 'a b' cannot be part of a column's name"),
        ([RING | {"name": "a"}] * 2, "workloads.1.name: workloads.0 is named 'a' too"),
        ([RING | {"random_hosts": 7}], "random_hosts: there are only 6 hosts"),
        ([RING | {"random_hosts": 2, "hosts": [0, 1]}], "either 'hosts' or 'random_hosts'"),
        ([RING | {"random_hosts": 5}, listed((0, 1, 1))], "leave 4 of the 6 hosts; .*share_hosts"),
        ([{"type": "moe"}], "give either 'size', per GPU, or 'matrix'"),
        ([{"type": "moe", "matrix": [[0, 1], [1, 0]]}], "matrix: 2 rows for 6 ranks"),
        ([{"type": "moe", "matrix": [[0, 1], [1]], "hosts": [0, 1]}], "matrix.1: 1 sizes for 2"),
        ([{"type": "moe", "matrix": [[1, 0], [0, 1]], "hosts": [0, 1]}], "nothing leaves a GPU"),
        ([{"type": "moe", "matrix": [[0]], "skew": 1}], "'skew' has no effect on a 'matrix'"),
        ([POISSON | {"load": 30}], "workloads.0.load: 30 should be less than or equal to 1"),
        ([POISSON | {"load": 0}], "workloads.0.load: 0 gives no flows"),
        ([POISSON | {"file": "x.txt"}], "give either 'size', of every flow, or 'file'"),
    ],
)
def test_errors_name_the_key_and_the_remedy(tmp_path, workloads, message):
    (tmp_path / "t.cm").write_text(
        "0->1 start 0 size 1 send_done_trigger 1\n1->0 trigger 1 size 1\ntrigger id 1 oneshot"
    )
    with pytest.raises(InputError, match=f"^test.json: .*{message}"):
        small(*workloads, folder=tmp_path)


def test_the_reference_has_every_type_and_key_and_examples_that_load():
    text = (ROOT / "docs" / "workloads.md").read_text()
    keys = {key for section, _ in _TYPES.values() for key in section.model_fields}
    assert {*_TYPES, *keys} <= set(re.findall(r"`(\w+)`", text))
    whole, single = re.findall(r"```json\n(.*?)```", text, re.DOTALL)
    build(*json.loads("{" + whole + "}")["workloads"], json.loads(single))
