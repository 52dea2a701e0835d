"""The `trace` workload: its times, its order, its keys, and the engines on its tasks."""

import itertools
import json
import shutil

import flow_level
import numpy as np
import pytest
from flow_level import ADAPTIVE, RAILS, checked_in_packets, replayed, row, training
from helpers import build, flows
from trace_files import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    DATA,
    DGX,
    FLAT,
    REDUCE,
    REDUCE_SCATTER,
    TRANSFORMER,
    aicb,
    chakra,
    collective,
    compute,
    goal,
    layer,
    needs_data,
    random_ranks,
    receive,
    send,
    took,
    traced,
    written,
)

import gpuvec
from gpuvec import InputError
from gpuvec.fabric.results.remarks import foresee
from gpuvec.studies.sweeps.experiment import plan_experiment
from gpuvec.studies.sweeps.manifest import COPIES, manifest_of, write_copies
from gpuvec.studies.variants import changed

LEVELS = pytest.mark.parametrize("fidelity", ["flow", "packet"])
# Each with the share of the built-in one's size that its node states, for 8 ranks.
BUILT_IN = {
    "ring_all_reduce": (ALL_REDUCE, 1),
    "all_gather": (ALL_GATHER, 1 / 8),
    "reduce_scatter": (REDUCE_SCATTER, 1),
    "all_to_all": (ALL_TO_ALL, 8 / 7),
    "broadcast": (BROADCAST, 1),
}


def built_in(kind, size, hosts, topology, fidelity="flow", **keys):
    workload = {"type": kind, "size": size, "hosts": hosts, **keys}
    return row(build(workload, topology=topology, fidelity=fidelity)).completion_us


@LEVELS
@pytest.mark.parametrize("topology", [FLAT, RAILS], ids=["flat", "rails"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_collective_takes_the_time_of_the_built_in_one(name, topology, fidelity, tmp_path):
    (kind, share), size, hosts = BUILT_IN[name], 7 * 2**15, [0, 1, 4, 5, 2, 3, 6, 7]
    path = chakra(tmp_path, *[[collective(0, kind, round(size * share))]] * 8)
    expected = built_in(name, size, hosts, topology, fidelity)
    assert took(path, topology, fidelity, hosts=hosts) == expected


def test_sync_and_a_reduce(tmp_path):
    path, hosts = chakra(tmp_path, *[[collective(0, ALL_REDUCE, 2**18)]] * 8), "0-7"
    expected = built_in("ring_all_reduce", 2**18, hosts, FLAT, sync="neighbour")
    assert took(path, sync="neighbour") == expected < took(path)
    path = chakra(tmp_path, *[[collective(0, REDUCE, 2**18)]] * 8)
    assert took(path) == built_in("broadcast", 2**18, [*range(7, -1, -1)], FLAT)


def test_a_large_all_to_all_is_one_task_and_takes_as_long(tmp_path):
    path, topology = chakra(tmp_path, [collective(0, ALL_TO_ALL, 2**24)]), DGX | {"gpus": 32}
    assert len(traced(path, topology, replicate=True).tasks) == 1
    expected = built_in("all_to_all", 31 * 2**19, "0-31", topology)
    assert took(path, topology, replicate=True) == pytest.approx(expected, rel=0.01)


def dissemination(folder):
    def block(rank):
        for k in range(4):
            yield f"s{k}: send 1b to {(rank + 2**k) % 16}; r{k}: recv 1b from {(rank - 2**k) % 16}"
            yield from [f"s{k} requires r{k - 1}"] * (k > 0)

    return goal(folder, *("; ".join(block(rank)) for rank in range(16)))


@LEVELS
@pytest.mark.parametrize("public", [False, pytest.param(True, marks=needs_data)])
def test_dissemination_takes_four_message_latencies(public, fidelity, tmp_path):
    path = DATA / "goal" / "dissemination_16.goal" if public else dissemination(tmp_path)
    topology = {"leaves": 16, "spines": 2, "hosts_per_leaf": 1, "delay": "10us"}
    one = replayed(build(flows((0, 1, 1)), topology=topology, fidelity=fidelity))
    all_four = replayed(traced(path, topology, fidelity))
    latency = 41_000  # four links, and a little on the wire, until the next boundary
    assert sorted(set(all_four.start_ns)) == [0, latency, 2 * latency, 3 * latency]
    assert all_four.end_ns.max() == pytest.approx(3 * latency + one.end_ns[0], abs=50)


@LEVELS
def test_a_gpu_computes_one_thing_at_a_time_and_transfers_overlap_it(fidelity, tmp_path):
    nodes = [compute(0, 100), compute(1, 200), compute(2, 50, is_cpu_op=True)]
    path = chakra(tmp_path, *[[*nodes, collective(3, ALL_REDUCE, 2**16)]] * 2)
    assert took(path, fidelity=fidelity) == 300


def test_what_waits_for_a_collective_starts_as_it_ends(tmp_path):
    alone = took(chakra(tmp_path, *[[collective(0, ALL_REDUCE, 2**20)]] * 4))
    ranks = [
        [
            compute(0, 10 * rank),
            collective(1, ALL_REDUCE, 2**20, [0]),
            collective(2, ALL_REDUCE, 2**20, [1]),
            compute(3, 7, [0, 2]),
        ]
        for rank in range(1, 5)
    ]
    assert took(chakra(tmp_path, *ranks)) == 40 + 2 * np.ceil(alone) + 7


def test_a_computation_that_is_ready_passes_one_that_waits(tmp_path):
    late = [compute(0, 500), send(1, 1, 1, [0])]
    path = chakra(tmp_path, late, [receive(0, 0, 1), compute(1, 10, [0]), compute(2, 400)])
    assert took(path) == 500 + 3 + 10


def test_many_followers_of_a_computation_lose_no_tick(tmp_path):
    others = [compute(k, 1, is_cpu_op=True, tid=k) for k in range(1, 6)]
    last = [compute(10 + k, 5, [0, k], is_cpu_op=True, tid=k) for k in range(1, 6)]
    path = chakra(tmp_path, [compute(0, 20), *others, *last])
    assert len(traced(path).tasks) > 11
    assert took(path, start="3us") == 3 + 20 + 5


def test_computations_shorter_than_a_tick_add_up(tmp_path):
    assert took(goal(tmp_path, "; ".join(["calc 130"] * 1000))) == 130


def test_a_wide_join_of_a_wide_join_stays_small(tmp_path):
    wide = [compute(k, 1, is_cpu_op=True, tid=k) for k in range(300)]
    last = [compute(301 + k, 1, [300, k], is_cpu_op=True, tid=k) for k in range(300)]
    path = chakra(tmp_path, [*wide, compute(300, 0, range(300)), *last])
    assert (len(traced(path).tasks), took(path)) == (601, 3)


@pytest.mark.parametrize("number", range(25))
def test_every_dependency_of_a_random_trace_holds(number, tmp_path):
    """Each node is found among the tasks by its time or its size, which are made unique."""
    ranks, unique = random_ranks(number, steps=60), itertools.count(1)
    for nodes in ranks:
        for key, (make, _, given, after, more) in enumerate(nodes):
            given = (given[0] and next(unique),) if make is compute else given
            given = (given[0], 10**5 + more["comm_tag"]) if make is send else given
            given = (ALL_REDUCE, 12 * given[1]) if make is collective else given
            nodes[key] = make, key, given, after, more
    scenario = traced(written(tmp_path, ranks))
    tasks, outcome = scenario.tasks, replayed(scenario)
    for rank, nodes in enumerate(ranks):
        ends, on_gpu = {}, []
        for make, key, given, after, more in nodes:
            ready = max((ends[x] for x in after), default=0)
            if make is compute:
                found = (tasks.work_ns == 1000 * given[0]) & (tasks.src == rank) & (tasks.size == 0)
            elif make is collective:
                n = 4 if more["pg_name"] == str(range(4)) else 2
                found = tasks.size == given[1] * 2 * (n - 1) // n
            else:
                found = tasks.size == 10**5 + more["comm_tag"]
            if not found.any():
                ends[key] = ready
            elif make is receive:
                ends[key] = max(ready, outcome.received_ns[found][0])
            else:
                start, ends[key] = outcome.start_ns[found][0], outcome.end_ns[found][0]
                assert start >= ready, (rank, key)
                on_gpu += [(start, ends[key])] * (more.get("is_cpu_op") is False)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(on_gpu)))


def mixed(folder, number, fidelity, topology):
    path = aicb(
        folder,
        f"{TRANSFORMER} 2 ep: 2",
        layer("3000 ALLGATHER 30000", "900 ALLTOALL_EP 20000", "1 ALLREDUCE 50000", 700),
        layer("2000 BROADCAST 9000", weights="5000 REDUCESCATTER 40000"),
    )
    workloads = [
        {"file": str(written(folder, random_ranks(number))), "jitter": "5us", "start": "2us"},
        {"file": str(path), **({"random_hosts": 4} if fidelity == "flow" else {"gpus": 4})},
    ]
    typed = ({"type": "trace"} | own for own in workloads)
    return build(*typed, topology=topology, fidelity=fidelity, routing={"policy": "ecmp"})


@pytest.mark.parametrize("number", range(6))
def test_the_flow_engine_equals_the_replay(number, tmp_path):
    scenario = mixed(tmp_path, number, "flow", [FLAT, RAILS][number % 2])
    flow_level.checked(scenario)
    assert row(scenario).status == "ok"


def test_the_packet_engine_equals_the_replay(tmp_path):
    scenario = changed(mixed(tmp_path, 1, "packet", RAILS), ADAPTIVE)
    for seed in 1, 2:
        checked_in_packets(scenario, seed)
    assert row(scenario).status == "ok"


@pytest.mark.parametrize("topology", [FLAT, RAILS], ids=["flat", "rails"])
def test_the_levels_agree(topology, tmp_path):
    rows = [layer("50000 ALLREDUCE 400000", "50000 ALLTOALL_EP 400000", "0 ALLREDUCE 400000")] * 2
    path = aicb(tmp_path, f"{TRANSFORMER} 2 ep: 2 all_gpus: 8", *rows)
    assert took(path, topology) == pytest.approx(took(path, topology, "packet"), rel=0.05)


def test_defaults_and_columns(tmp_path):
    workload = {"type": "trace", "file": str(goal(tmp_path, "calc 5000000000")), "name": "t"}
    scenario = build(workload | {"start": "1ms"})
    result = row(scenario)
    assert not scenario.packets
    assert (result.job_t_completion_us, result.job_t_step_us) == (5_001_000, 5_000_000)
    assert build(workload, fidelity="packet").time_limit_ns == scenario.time_limit_ns


def test_the_length_with_no_communication(tmp_path):
    first = [compute(0, 30), compute(1, 5), send(2, 1, 2**20, [0])]
    path = chakra(tmp_path, first, [receive(0, 0, 0), compute(1, 20, [0])])
    result = row(traced(path, name="t", start="9us"))
    assert (result.job_t_compute_us, result.job_t_step_us - result.job_t_exposed_us) == (35, 50)


def test_placement(tmp_path):
    path = goal(tmp_path, "calc 1000; send 5b to 1", "recv 5b from 0")
    trace = {"type": "trace", "file": str(path)}

    def ends(*workloads):
        tasks = build(*workloads, topology=FLAT).for_seed(3).tasks
        return np.stack([tasks.src, tasks.dst], axis=1)[tasks.size > 0].tolist()

    assert ends(trace | {"hosts": [9, 2]}) == [[9, 2]]
    assert ends(trace | {"gpus": 2}, trace) == [[2, 3], [0, 1]]
    assert not {0, 1} & {*ends(trace, trace | {"random_hosts": 2})[1]}
    for other in trace, training(gpus=None, hosts=[1, 2]):
        with pytest.raises(InputError, match="another training job or trace is on some of these"):
            ends(trace, other)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"hosts": "0-2"}, "hosts: .*has 2 ranks for 3 GPUs, so rank 2 is missing"),
        ({"gpus": 1}, "gpus: .*has 2 ranks for 1 GPUs; give one each"),
        ({"replicate": True}, "replicate: this is for a Chakra trace"),
        ({"groups": "x.json"}, "groups: this is for a Chakra trace"),
        ({"topology": {"leaves": 1, "hosts_per_leaf": 1}}, "2 ranks, and there .* only 1 host"),
    ],
)
def test_keys_that_do_not_fit(keys, said, tmp_path):
    with pytest.raises(InputError, match=said):
        traced(goal(tmp_path, "send 5b to 1", "recv 5b from 0"), **keys)


def test_a_trace_is_no_step_and_must_do_something(tmp_path):
    trace = {"type": "trace", "file": str(goal(tmp_path, "calc 0"))}
    with pytest.raises(InputError, match=r"steps\.0\.type: this is a whole job"):
        build({"type": "sequence", "steps": [trace]})
    with pytest.raises(InputError, match="nothing in it sends a byte or takes a tick"):
        build(trace)


def test_too_many_packets_flows_are_refused_before_they_are_made(tmp_path):
    path = aicb(tmp_path, "MICRO", *[layer(weights="0 ALLREDUCE 4096")] * 100)
    with pytest.raises(InputError, match="the limit is 10,000,000 flows; use the flow level"):
        traced(path, DGX | {"gpus": 128}, "packet")


def test_remarks(tmp_path):
    def said(nodes):
        scenario = traced(chakra(tmp_path, nodes), sections={"gpu": {"flops": "1TFLOPS"}})
        return [(remark.kind, remark.text) for remark in foresee(scenario)]

    assert said([compute(0, 0, num_ops=10**9)]) == []
    (kind, note), (_, unused) = said([compute(0, 5), collective(1, ALL_REDUCE, 8)])
    assert kind == "best_case" and "node 1: with one rank, a collective sends nothing" in note
    assert "gpu can never act, as the trace's computations take their recorded times" in unused


@pytest.mark.parametrize("name", ["ranks", "ranks/job"])
def test_a_scenario_knows_the_files_of_its_trace(name, tmp_path):
    (tmp_path / "ranks").mkdir()
    chakra(tmp_path / "ranks", *[[collective(0, ALL_REDUCE, 8)]] * 2)
    (tmp_path / "groups.json").write_text("{}")
    workload = {"type": "trace", "file": name, "groups": "groups.json"}
    (tmp_path / "mine.json").write_text(json.dumps({"workloads": [workload]}))
    files = gpuvec.load(tmp_path / "mine.json").document.files
    assert files == {x: tmp_path / x for x in ("ranks/job.0.et", "ranks/job.1.et", "groups.json")}


@pytest.mark.parametrize("name", ["ranks", "../ranks", "../ranks/job"])
def test_a_sweep_keeps_a_copy_of_every_rank(name, tmp_path):
    (tmp_path / "mine").mkdir()
    (ranks := tmp_path / "mine" / name.removesuffix("/job")).mkdir()
    chakra(ranks, *[[collective(0, ALL_REDUCE, 2**20)]] * 2)
    path = tmp_path / "mine" / "mine.json"
    path.write_text(json.dumps({"workloads": [{"type": "trace", "file": name}]}))
    manifest = manifest_of(plan_experiment(gpuvec.load(path), 1, 1, {}), 1)
    write_copies(tmp_path, manifest, path.parent)
    shutil.rmtree(ranks)
    assert gpuvec.load(tmp_path / COPIES / "mine.json").tasks.size.tolist() == [2**20]


def test_export_writes_messages_and_refuses_computations(command, tmp_path):
    content = {"workloads": [{"type": "trace", "file": str(dissemination(tmp_path))}]}
    (path := tmp_path / "mine.json").write_text(json.dumps(content))
    assert command(f"export {path} --out {tmp_path}").status == 0
    assert (tmp_path / "mine.cm").read_text().count("->") == 64
    goal(tmp_path, "calc 5000")
    assert "htsim has neither servers nor comp" in command(f"export {path} --out {tmp_path}").err


@needs_data
@pytest.mark.parametrize(
    ("name", "kind", "size", "hosts"),
    [
        ("all_reduce_8npus_1MB/all_reduce", "ring_all_reduce", 2**20, "0-7"),
        ("all_gather_4npus_1MB", "all_gather", 4 * 2**20, "0-3"),
        ("all_to_all_4npus_1MB", "all_to_all", 3 * 2**18, "0-3"),
    ],
)
def test_astra_sims_collectives(name, kind, size, hosts):
    assert took(DATA / "chakra" / name) == built_in(kind, size, hosts, FLAT)


@needs_data
@pytest.mark.parametrize(
    ("name", "keys", "least_us"),
    [
        ("chakra/custom_ring_8npus", {}, 7 * 7 + 14 * 131_072 / 450e3),
        ("chakra/feeder_tests_trace.tar.gz", {}, 292_828),
        ("chakra/feeder_tests_trace.tar.gz", {"replicate": True}, 292_828),
        ("aicb/all_reduce.txt", {}, 2**31 * 2 * 15 / 16 / 400e3),
        ("aicb/microAllReduce.txt", {}, 2 * 556 + 5 * 2**24 * 2 * 7 / 8 / 450e3),
        ("aicb/L65B-M1-C05_Llama65B_megatron_tp8_pp1_mbs1_A100.txt", {}, 107_642 + 6.2e9 / 1e5),
    ],
)
def test_public_traces_take_a_little_more_than_their_work(name, keys, least_us):
    assert least_us < took(DATA / name, DGX, **keys) < 1.5 * least_us


@needs_data
def test_simais_mixture_of_experts_has_few_tasks():
    scenario = traced(DATA / "aicb" / "workload_analytical.txt", DGX | {"gpus": 384}, gpus=384)
    assert len(scenario.tasks) < 10_000
    assert "its bubble is SimAI's: 5.7%" in foresee(scenario)[0].text
