"""AICB's workloads."""

import numpy as np
import pytest
from flow_level import row
from helpers import build
from trace_files import DGX, FLAT, TRANSFORMER, aicb, layer, notes, took, traced

from gpuvec import InputError
from gpuvec.fabric.formats.aicb import read_aicb

MIB = 2**20


def ring_us(hosts, topology=FLAT):
    workload = {"type": "ring_all_reduce", "size": MIB, "hosts": hosts}
    return np.ceil(row(build(workload, topology=topology, fidelity="flow")).completion_us)


def groups(path):
    trace = read_aicb(path, path.read_text(), None, 16)
    return [own.tolist() for own in trace.groups.values()]


def test_layers_wait_for_their_collectives_but_not_for_the_weights(tmp_path):
    blocking = layer(f"10000 ALLREDUCE {MIB}", f"20000 ALLREDUCE {MIB}", "5000 NONE 0", 2000)
    path = aicb(tmp_path, f"{TRANSFORMER} 4 all_gpus: 4", blocking)
    assert took(path) == 35 + 2 * (ring_us("0-3") + 2)
    first, last = layer(inputs="900000 NONE 0"), layer(weights=f"7000 ALLREDUCE {MIB}")
    assert took(aicb(tmp_path, "DATA", first, last), gpus=4) == 907
    assert np.ceil(took(aicb(tmp_path, "DATA", last, first), gpus=4)) == 907 + ring_us("0-3")


def test_a_micro_benchmark_runs_its_rows_in_turn_on_all_gpus(tmp_path):
    path = aicb(tmp_path, "MICRO", *[layer("1 NONE 0", weights=f"1 ALLREDUCE {MIB}", update=1)] * 3)
    assert np.ceil(took(path, DGX)) == 3 * ring_us("0-15", DGX)


def test_groups_that_are_alike_share_tasks_and_still_share_links(tmp_path):
    path = aicb(tmp_path, f"{TRANSFORMER} 4", layer(weights=f"0 ALLREDUCE {MIB}"))
    narrow = FLAT | {"spines": 1}
    rings = (
        {"type": "ring_all_reduce", "size": MIB, "hosts": [*range(k, 16, 4)]} for k in range(4)
    )
    expected = row(build(*rings, topology=narrow, fidelity="flow")).completion_us
    assert len(traced(path, narrow).tasks) == 1
    assert took(path, narrow) == pytest.approx(expected, abs=1)


def test_the_groups_of_each_kind(tmp_path):
    rows = layer("1 ALLGATHER 8", "1 ALLTOALL_EP 8", "1 REDUCESCATTER 8")
    rows = layer(weights="1 allgather_dp_ep 8"), rows
    header = f"{TRANSFORMER} 2 ep: 2 pp: 2 vpp: 1 ga: 4 all_gpus: 16 pp_comm: 1048576.0"
    tensor, expert, data, both = groups(path := aicb(tmp_path, header, *rows))
    assert tensor == [[k, k + 1] for k in range(0, 16, 2)]
    assert expert == [[k, k + 2] for k in (0, 1, 4, 5, 8, 9, 12, 13)]
    assert data == [[k, k + 2, k + 4, k + 6] for k in (0, 1, 8, 9)]
    assert both == [[k, k + 4] for k in (0, 1, 2, 3, 8, 9, 10, 11)]
    assert "line 1: the pipeline's sends (pp_comm) are not modelled" in notes(path)


@pytest.mark.parametrize("rate", ["100Gbps", "10Gbps"])
def test_a_pipelines_bubble_is_simais_share_of_the_layers_and_their_collectives(tmp_path, rate):
    def step(pipeline):
        embedding = layer("900000 NONE 0").replace("layer", "embedding_layer")
        layers = [layer(f"70000 ALLREDUCE {8 * MIB}", "20000 NONE 0", "6000 NONE 0", 4000)] * 6
        path = aicb(tmp_path, f"{TRANSFORMER} 2 {pipeline}", embedding, *layers)
        return row(traced(path, FLAT | {"bandwidth": rate}, name="j")), notes(path)

    (alone, _), (piped, said) = step("pp: 1 vpp: 2 ga: 6"), step("pp: 4 vpp: 2 ga: 6")
    layers_us = alone["job_j_step_us"] - 900
    assert piped["job_j_step_us"] == pytest.approx(900 + layers_us * (1 + 3 / 12), rel=0.002)
    assert piped["job_j_compute_us"] == alone["job_j_compute_us"] == 900 + 6 * 96
    assert "25.0% of the layers' time, or with 'vpp: 1' and so no interleaving 50%;" in said


def test_experts_that_outnumber_the_replicas_and_a_model_on_all_gpus(tmp_path):
    header = f"{TRANSFORMER} 2 expert_parallel_npu_group: 4 all_gpus: 4"
    assert groups(aicb(tmp_path, header, layer("1 ALLTOALL_EP 8"))) == [[[0, 1, 2, 3]]]
    assert groups(aicb(tmp_path, "MODEL", layer("1 ALLTOALL 8"))) == [[[*range(16)]]]


def test_checkpoints_compute_again_and_inference_does_not_go_back(tmp_path):
    rows = [layer(f"{1000 * 10**k} NONE 0", "1000 NONE 0") for k in range(4)]
    header = f"{TRANSFORMER} 1 checkpoints: 2 0 1 checkpoint_initiates: 1 3"
    assert took(aicb(tmp_path, header, *rows)) == 1111 + 4 + 110
    assert took(aicb(tmp_path, "DISTRIBUTED_INFERENCE", *rows)) == 1111


def test_a_wrong_count_and_a_group_of_one_are_named(tmp_path):
    path = aicb(tmp_path, f"{TRANSFORMER} 1", *[layer("5000 ALLGATHER 64")] * 2)
    path.write_text(path.read_text().replace("\n2\n", "\n9\n"))
    assert took(path) == 10
    assert "line 2: it counts 9 rows, but 2 follow" in notes(path)
    assert "line 3 and 1 more: a collective in a group of one rank sends nothing" in notes(path)


@pytest.mark.parametrize(
    ("header", "rows", "said"),
    [
        ("HYBRID_DLRM", [layer()], "line 1: 'HYBRID_DLRM' begins neither"),
        ("HYBRID_TRANSFORMER", [layer()], "line 1: add 'model_parallel_NPU_group: N'"),
        (f"{TRANSFORMER} 2 cp: 2", [layer()], "line 1: 'cp' is not modelled"),
        (f"{TRANSFORMER} 3", [layer("1 ALLREDUCE 8")], "line 1: 16 GPUs do not divide"),
        (f"{TRANSFORMER} 1 checkpoint_initiates: 1 0", [layer()], "line 1: .* no checkpoint is"),
        ("MICRO", [], "line 2: no row follows"),
        ("MICRO", [layer(), layer()[:-9]], "line 4: 9 fields, where a row has 12"),
        ("MICRO", [layer("1 ISEND 8")], "line 3: the collective 'ISEND' is not modelled"),
        ("MICRO", [layer("1 ALLREDUCE 4.096")], "line 3: '4.096' should be a whole number"),
        ("MICRO", [layer("-5 NONE 0")], "line 3: '-5' should be a whole number"),
        ("MICRO", [layer(f"1 ALLREDUCE {2**41}")], "line 3: .* bytes, and the limit is 1TiB"),
    ],
)
def test_a_fault_is_named_with_its_line(header, rows, said, tmp_path):
    with pytest.raises(InputError, match=rf"job\.txt, {said}"):
        traced(aicb(tmp_path, header, *rows))


def test_more_gpus_than_the_topology_has(tmp_path):
    path = aicb(tmp_path, f"{TRANSFORMER} 2 all_gpus: {10**15}", layer(f"0 ALLREDUCE {MIB}"))
    with pytest.raises(InputError, match=r"only 16 hosts; .* or give 'gpus' to run it with fewer"):
        traced(path)
    assert np.ceil(took(path, gpus=2)) == ring_us("0-1")


@pytest.mark.parametrize("stages", [1, 4])
def test_inference_passes_once_through_the_rows(tmp_path, stages):
    header = f"{TRANSFORMER} 2 ep: 1 pp: {stages} all_gpus: 8 mode: 1 vpp: 1 ga: 1 pp_comm: 0"
    path = aicb(tmp_path, header, *[layer("30000 NONE 0", "5000 NONE 0")] * 2)
    assert took(path) == 60
    assert ("(pp_comm) are not modelled" in notes(path)) == (stages > 1)
    with pytest.raises(InputError, match="line 1: mode 2 is not modelled"):
        traced(aicb(tmp_path, header.replace("mode: 1", "mode: 2"), layer()))
