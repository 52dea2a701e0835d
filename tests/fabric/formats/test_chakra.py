"""Chakra's execution traces: their files, nodes and process groups."""

import gzip
import json
import math
import os
import random
import tarfile

import numpy as np
import pytest
from trace_files import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BARRIER,
    GATHER,
    PYTORCH,
    chakra,
    chakra_bytes,
    collective,
    compute,
    field,
    node,
    notes,
    random_ranks,
    receive,
    send,
    took,
    traced,
    varint,
    written,
)

from gpuvec import InputError
from gpuvec.fabric.formats import chakra_files

SIZE = 2**18
PAIR = [[compute(0, 9), collective(1, ALL_REDUCE, SIZE, [0])]] * 2
SEEDS = range(int(os.environ.get("GPUVEC_MUTATIONS", 150)))


def archived(folder, name="job.tar.gz"):
    with tarfile.open(folder / name, "w" if name.endswith("tar") else "w:gz") as archive:
        for file in sorted(folder.glob("*.et*"), reverse=True):
            archive.add(file, f"run/{file.name}")
    return folder / name


def rings(scenario):
    bundles = scenario.tasks.bundles
    return sorted(zip(bundles.src.tolist(), bundles.dst.tolist(), strict=True))


def declaring(*groups):
    listed = [{"pg_name": name, "ranks": ranks, "group_size": n} for name, ranks, n in groups]
    return node(99, 1, inputs=str([json.dumps(listed)]))


def test_a_prefix_a_folder_gzip_and_archives_are_the_same(tmp_path):
    expected = took(prefix := chakra(tmp_path, *PAIR))
    (tmp_path / "._job.0.et").write_bytes(b"from a Mac")
    for rank, name in enumerate(["job.0.et", "job.1.et.gz"]):
        data = (plain := tmp_path / f"job.{rank}.et").read_bytes()
        plain.unlink()
        (tmp_path / name).write_bytes(gzip.compress(data))
    paths = prefix, f"{prefix}.", tmp_path, archived(tmp_path), archived(tmp_path, "job.tar")
    assert [took(path) for path in paths] == [expected] * 5


def test_values_of_any_numeric_type(tmp_path):
    expected = took(chakra(tmp_path, *PAIR))
    for size in (7, SIZE), (11, SIZE), (13, SIZE), (17, 2 * SIZE), float(SIZE):
        nodes = [compute(0, 9, is_cpu_op=(7, 0)), collective(1, (13, 0), size, [0])]
        assert took(chakra(tmp_path, nodes, nodes)) == expected


def test_control_dependencies_order_nodes_unless_pytorch_wrote_them(tmp_path):
    nodes = [compute(0, 5, is_cpu_op=True), compute(1, 7, control=[0])]
    assert took(chakra(tmp_path, nodes)) == 12
    assert took(chakra(tmp_path, [*nodes, compute(2, 0, control=[2, 8])], **PYTORCH)) == 7


def test_pytorchs_collective_follows_the_kernels_that_were_launched_before_it(tmp_path):
    alone = took(chakra(tmp_path, *PAIR)) - 9
    nodes = [
        compute(0, 2, is_cpu_op=True),
        compute(1, 100, [0], is_cpu_op=False),
        node(2, 7, [0], 3, is_cpu_op=True),
        collective(3, ALL_REDUCE, SIZE, [2], is_cpu_op=False),
    ]
    assert took(path := chakra(tmp_path, nodes, nodes, **PYTORCH)) == pytest.approx(102 + alone)
    assert "no computation waits for a transfer" in notes(path)
    nodes.append(compute(4, 1, [3]))
    assert notes(chakra(tmp_path, nodes, nodes, **PYTORCH)) == ""


def test_a_node_with_no_time_takes_it_from_its_operations_or_bytes(tmp_path):
    gpu = {"flops": "1TFLOPS", "memory_bandwidth": "1GB/s"}
    gpu |= {"matmul_efficiency": 0.5, "memory_efficiency": 0.5}
    nodes = [compute(k, 0, num_ops=10**7, tensor_size=10**5 * k) for k in (0, 1)]
    assert took(chakra(tmp_path, nodes), sections={"gpu": gpu}) == 20 + 200


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (node(4, 2, micros=30, tensor_size=8), "MEM_LOAD_NODE is not modelled"),
        (node(4, 11, micros=30), "a node of type 11 is not modelled"),
        (collective(4, GATHER, 8, micros=30), "the collective GATHER is not modelled"),
        (node(4, 5, micros=30, comm_size=8), "a send or receive that names no peer is not"),
    ],
)
def test_what_is_not_modelled_is_named_and_keeps_its_time(odd, said, tmp_path):
    path = chakra(tmp_path, *[[odd, compute(5, 1, [4])]] * 2, **PYTORCH)
    assert f"job.0.et, node 4 and 1 more: {said}" in notes(path)
    assert took(path) == 31


def test_other_notes(tmp_path):
    some = collective(0, ALL_REDUCE, 8, involved_dim=(28, field(1, b"\1\0")))
    assert "involved_dim is not modelled" in notes(chakra(tmp_path, [some], [some]))
    expected = took(chakra(tmp_path, *[[collective(0, ALL_TO_ALL, SIZE)]] * 2))
    path = chakra(tmp_path, *([collective(0, ALL_TO_ALL, size)] for size in (8, SIZE)))
    assert "job.1.et, node 0: ranks differ in the size of an all-to-all" in notes(path)
    assert took(path) == expected
    path = chakra(tmp_path, *[[node(0, 7, comm_type=BARRIER)]] * 3)
    assert "it has 3 ranks, so rank 3 may be missing" in notes(path)
    assert notes(path, gpus=3) == ""


@pytest.mark.parametrize("source", ["users", "legacy", "metadata", "file"])
def test_process_groups(source, tmp_path):
    members = {"1": [0, 2], "2": [3, 1]}
    (tmp_path / "groups.json").write_text(json.dumps(members))
    ranks = []
    for name in "1212":
        group = {"comm_group": (7, int(name))} if source == "legacy" else {"pg_name": name}
        ranks.append([collective(0, ALL_REDUCE, SIZE * int(name), **group)])
        ranks[-1] += [declaring(("0", [], 4), (name, members[name], 2))] * (source == "metadata")
    keys = {"groups": str(tmp_path / "groups.json")} if source == "file" else {}
    scenario = traced(chakra(tmp_path, *ranks), **keys)
    assert rings(scenario) == [(0, 2), (1, 3), (2, 0), (3, 1)]
    assert scenario.tasks.size.tolist() == [SIZE, 2 * SIZE]


def test_one_rank_for_all(tmp_path):
    nodes = [*PAIR[0], collective(2, ALL_GATHER, SIZE, [1])]

    def ring(rank):
        passing = send(3, (rank + 1) % 8, SIZE, [2]), receive(4, (rank - 1) % 8, SIZE)
        return [*nodes, *passing, compute(5, 50, [4])]

    expected = took(prefix := chakra(tmp_path, *map(ring, range(8))))
    for path in prefix, tmp_path / "job.3.et":
        assert took(path, replicate=True, gpus=8) == expected
    with pytest.raises(InputError, match=r"node 3: .* must receive from as far back as it sends"):
        traced(prefix, replicate=True)


def test_one_ranks_groups_are_copied_to_cover_all(tmp_path):
    nodes = [collective(k, ALL_REDUCE, SIZE, pg_name=name) for k, name in enumerate("12")]
    path = chakra(tmp_path, [*nodes, declaring(("1", [0, 1], 2), ("2", [0, 2], 2))])
    pairs = [(rank, rank ^ bit) for rank in range(8) for bit in (1, 2)]
    assert rings(traced(path, replicate=True, gpus=8)) == sorted(pairs)
    with pytest.raises(InputError, match=r"copies of group '2', \[0, 2\], cannot cover 6 ranks"):
        traced(path, replicate=True, gpus=6)
    with pytest.raises(InputError, match="nothing lists the ranks of group '1'; give 'groups'"):
        traced(chakra(tmp_path, nodes), replicate=True)


def reduces(*sizes, **more):
    return [collective(key, ALL_REDUCE, size, **more) for key, size in enumerate(sizes)]


def crossed(first, second):
    one = collective(0, ALL_REDUCE, 8, pg_name=first)
    return [one, collective(1, ALL_REDUCE, 8, [0], pg_name=second)]


@pytest.mark.parametrize(
    ("ranks", "said"),
    [
        ([reduces(8, 8), reduces(8)], "0.et, node 1: rank 1 never joins this collective, number 2"),
        ([reduces(8), reduces(9)], "1.et, node 0: .* 9 bytes here, but .* 8 bytes at .*0.et, node"),
        ([reduces(8), [collective(5, ALL_GATHER, 8)]], "node 5: .* all_gather .* but all_reduce"),
        ([crossed("a", "b"), crossed("b", "a")], r"node 0: a cycle, .* \(.*0.et, node 1\)"),
        ([[compute(1, 1, [2]), compute(2, 1, [1])]], r"node 1: a cycle, .*node 2\)"),
        ([[send(3, 1, 8)], []], "0.et, node 3: this send from rank 0 to rank 1, .* no receive"),
        ([[], [receive(3, 0, 8)]], "1.et, node 3: this receive .* has no send"),
        ([[send(3, 2, 8)], []], "0.et, node 3: rank 2 is missing"),
        ([[send(3, 1, 8, comm_src=1)], []], "node 3: its comm_src is 1, but this is the file of"),
        ([[compute(1, 1, [7])]], "node 1: it waits for node 7, which is not in the file"),
        ([[compute(1, 1)] * 2], "node 1: two nodes have this id"),
        ([[node(1, 7, comm_type=0)]], "node 1: its attribute comm_size is missing"),
        ([reduces(-8)], "node 0: its attribute comm_size should be a number from 0"),
        ([[collective(0, ALL_GATHER, 2**40)]] * 2, "node 0: .* bytes, and the limit is 1TiB"),
        ([[*reduces(8), declaring(("0", [], 4))]] * 2, "rank 2 is missing, as the job had 4"),
        (
            [[*reduces(8, pg_name="1"), declaring(("1", [0, 5], 2))], []],
            "node 0: rank 5 of group '1' is missing",
        ),
        (
            [[*reduces(8, pg_name="1"), declaring(("1", [1], 1))], []],
            "rank 0 has a collective in group '1', but is no member",
        ),
        ([[node(1, 1, inputs="pg_name")]], "node 1: its process groups cannot be read"),
    ],
)
def test_a_fault_is_named_with_its_node(ranks, said, tmp_path):
    with pytest.raises(InputError, match=said):
        traced(chakra(tmp_path, *ranks))


def test_files_that_are_missing_or_mixed(tmp_path):
    def refused(path, said, **keys):
        with pytest.raises(InputError, match=said):
            traced(path, **keys)

    refused(tmp_path / "job", "no such file, and no PREFIX.RANK.et")
    refused(archived(tmp_path), "it holds no PREFIX.RANK.et")
    prefix = chakra(tmp_path, *PAIR, *PAIR)
    refused(tmp_path / "job.0.et", "this is only rank 0; name the prefix 'job'")
    (groups := tmp_path / "groups.json").write_text('{"1": [0, 0]}')
    refused(groups, "this is JSON; make PREFIX.RANK.et of it")
    refused(prefix, r"groups.json: '1': \[0, 0\] should list distinct ranks", groups=str(groups))
    (tmp_path / "job.2.et").rename(tmp_path / "other.2.et")
    refused(prefix, "rank 2 is missing, though there is a rank 3")
    refused(tmp_path, "it holds both 'job.0.et' and 'other.2.et'")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: data[:-3], r", byte \d+: it ends within this message"),
        (lambda data: data + b"\x80", r", byte \d+: it ends within this message"),
        (lambda data: gzip.compress(data)[:-9], ": cannot unpack it"),
        (lambda data: b"", ": it is empty"),
        (lambda data: data + b"\2\xff\xff", r", byte \d+: not a Chakra message"),
        (lambda data: data + varint(2**33), r", byte \d+: a message of 8GiB, and the limit is 64M"),
        (lambda data: b"\4\x08\1\x18\4", ": it does not begin with Chakra's metadata"),
        (lambda data: gzip.compress(data + bytes(10**7)), ", node 0: two nodes have this id"),
    ],
)
def test_a_file_that_is_cut_off_or_is_something_else(change, said, tmp_path):
    prefix = chakra(tmp_path, *PAIR)
    (tmp_path / "job.1.et").write_bytes(change(chakra_bytes(PAIR[1])))
    with pytest.raises(InputError, match=rf"job\.1\.et{said}"):
        traced(prefix)


def test_limits_hold_for_what_is_unpacked(monkeypatch, tmp_path):
    large = gzip.compress(chakra_bytes([compute(0, 1, inputs="x" * 60_000)]))
    for rank in 0, 1:
        (tmp_path / f"job.{rank}.et.gz").write_bytes(large)
    (tmp_path / "padding.etc").write_bytes(bytes(200_000))
    monkeypatch.setattr(chakra_files, "MAX_UNPACKED", 100_000)
    assert took(tmp_path, replicate=True) == 1
    for path, keys in (tmp_path, {}), (archived(tmp_path), {"replicate": True}):
        with pytest.raises(InputError, match="unpacked, it is larger than the limit of"):
            traced(path, **keys)


def test_an_archive_of_too_many_files(tmp_path, monkeypatch):
    chakra(tmp_path, [compute(0, 1)], [compute(0, 1)])
    monkeypatch.setattr(chakra_files, "MAX_MEMBERS", 1)
    with pytest.raises(InputError, match="2 files or more, and the limit is 1"):
        traced(archived(tmp_path))


def test_an_archive_with_a_huge_header(tmp_path):
    header = tarfile.TarInfo("long")
    header.type, header.size = tarfile.XHDTYPE, 2**32
    (path := tmp_path / "job.tar").write_bytes(header.tobuf(tarfile.USTAR_FORMAT))
    with pytest.raises(InputError, match="a header is too long"):
        traced(path)


@pytest.mark.parametrize("name", ["job.1.et", "job.tar", "job.tar.gz"])
def test_a_damaged_file_is_read_or_named(name, tmp_path):
    prefix = written(tmp_path, random_ranks(1, steps=8))
    path = prefix if name.endswith(".et") else archived(tmp_path, name)
    whole, refused = (tmp_path / name).read_bytes(), 0
    filled = np.flatnonzero(np.frombuffer(whole, np.uint8)).tolist()
    for seed in SEEDS:
        rng, data = random.Random(seed), bytearray(whole)
        at = rng.choice(filled)
        data[at : at + rng.choice([0, 1, 1, 1, 9, len(data)])] = rng.randbytes(
            rng.choice([0, 1, 1])
        )
        (tmp_path / name).write_bytes(data)
        try:
            traced(path)
        except InputError as error:
            assert str(tmp_path) in str(error), seed
            refused += 1
    assert refused > len(SEEDS) / 3


def test_odd_attributes_are_read_or_named(tmp_path):
    """Damage to bytes seldom gets past protobuf, so this changes what the messages hold."""
    names = ["is_cpu_op", "tid", "num_ops", "tensor_size", "pg_name", "involved_dim", "micros"]
    names += [f"comm_{key}" for key in ("type", "size", "src", "dst", "tag", "group")]
    values = [0, 1, 3, 9, -1, 2**40, 2**63 - 1, (13, 2**64 - 1), 0.5, 1e300, math.nan, True, "x"]
    values += ["", (28, field(1, 0))]
    read = set()
    for seed in SEEDS:
        rng, ranks = random.Random(seed), random_ranks(seed, steps=8)
        nodes = rng.choice([own for own in ranks if own])
        make, key, arguments, after, more = nodes[at := rng.randrange(len(nodes))]
        name, value = rng.choice(names), rng.choice(values)
        extra = node(key, 0, **{name: value}) if name != "micros" else field(7, 2**63)
        kind = field(3, rng.choice([1, 4, 5, 6, 7]))
        changed = make(key, *arguments, after, **more) + extra + kind  # the last of a field wins
        nodes[at] = (lambda *_, data=changed: data), key, (), after, {}
        try:
            read.add(bool(traced(written(tmp_path, ranks), replicate=rng.random() < 0.3)))
        except InputError as error:
            assert str(tmp_path) in str(error), seed
            read.add(False)
    assert read == {True, False}


def test_collectives_are_paired_in_the_order_in_which_they_can_run(tmp_path):
    nodes = [
        collective(0, ALL_GATHER, SIZE),
        compute(1, 9, [0]),
        collective(2, ALL_REDUCE, SIZE, [1]),
    ]
    expected = took(chakra(tmp_path, nodes, nodes))
    assert took(chakra(tmp_path, nodes, nodes[::-1])) == expected


@pytest.mark.parametrize("left", [[], [compute(0, 9)]])
def test_a_rank_that_is_cut_off_before_a_group_that_nothing_lists_is_named(tmp_path, left):
    whole = [compute(0, 9), collective(1, ALL_REDUCE, SIZE, [0], pg_name="tp")]
    assert not notes(chakra(tmp_path, *[whole] * 4))
    assert "job.3.et: unlike other ranks it" in notes(chakra(tmp_path, *[whole] * 3, left))


def test_communication_that_only_a_cpu_records_is_named(tmp_path):
    call = collective(0, ALL_REDUCE, SIZE, micros=5, is_cpu_op=True)
    said = notes(chakra(tmp_path, [call], [call], **PYTORCH))
    assert "job.0.et, node 0 and 1 more: communication with no GPU node" in said
    both = [call, collective(1, ALL_REDUCE, SIZE, [0])]
    assert not notes(chakra(tmp_path, both, both, **PYTORCH))


def test_an_nccl_kernel_and_a_cpu_node_of_no_known_type_are_no_computations(tmp_path):
    kernel = compute(0, 30) + field(2, "ncclDevKernel_SendRecv")
    path = chakra(tmp_path, [kernel, compute(1, 40), node(2, 11, micros=5, is_cpu_op=True)])
    assert took(path) == 40
    assert "node 0: an NCCL kernel that is marked as computation is not modelled" in notes(path)
    assert "node 2: a node of type 11 is not modelled" in notes(path)
