"""Writes traces. Chakra's bytes are made here by hand, so as to share nothing with the reader."""

import random
import struct

import pytest
from flow_level import row
from helpers import build
from places import SHARED

DATA = SHARED / "data" / "training"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/training is not here")

FLAT = {"leaves": 4, "spines": 2, "hosts_per_leaf": 4}
DGX = {"preset": "dgx-h100", "gpus": 16}
ALL_REDUCE, REDUCE, ALL_GATHER, GATHER, _, BROADCAST, ALL_TO_ALL, REDUCE_SCATTER = range(8)
BARRIER = 9
PYTORCH = {"schema": "1.0.2-chakra.0.0.4", "pid": 7, "start_ts": 1}
TRANSFORMER = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group:"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(8 * number) + varint(value)
    if isinstance(value, float):
        return varint(8 * number + 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(8 * number + 2) + varint(len(data)) + data


def _attributes(number, values):
    """A value has the usual field of its type, unless it is a pair of a field and a value."""
    usual = {bool: 27, int: 9, str: 29, float: 3}
    pairs = {key: x if isinstance(x, tuple) else (usual[type(x)], x) for key, x in values.items()}
    return b"".join(field(number, field(1, key) + field(*own)) for key, own in pairs.items())


def node(key, kind, after=(), micros=0, control=(), inputs="", **attributes):
    fields = [(1, key), (2, f"n{key}"), (3, kind), (7, micros), (8, field(1, inputs))]
    fields += [(4, b"".join(map(varint, control))), (5, b"".join(map(varint, after)))]
    return b"".join(field(*own) for own in fields) + _attributes(10, attributes)


def compute(key, micros, after=(), **more):
    return node(key, 4, after, micros, **more)


def send(key, dst, size, after=(), **more):
    return node(key, 5, after, comm_dst=dst, comm_size=size, **more)


def receive(key, src, size, after=(), **more):
    return node(key, 6, after, comm_src=src, comm_size=size, **more)


def collective(key, kind, size, after=(), **more):
    return node(key, 7, after, comm_type=kind, comm_size=size, **more)


def chakra_bytes(nodes, **metadata):
    messages = field(1, "0.0.4") + _attributes(2, metadata), *nodes
    return b"".join(varint(len(message)) + message for message in messages)


def chakra(folder, *ranks, **metadata):
    for rank, nodes in enumerate(ranks):
        (folder / f"job.{rank}.et").write_bytes(chakra_bytes(nodes, **metadata))
    return folder / "job"


def goal(folder, *ranks):
    """A rank's statements are separated by semicolons."""
    blocks = (f"rank {rank} {{\n{own}\n}}\n" for rank, own in enumerate(ranks))
    text = f"num_ranks {len(ranks)}\n" + "".join(blocks).replace("; ", "\n")
    (path := folder / "job.goal").write_text(text)
    return path


def layer(forward="0 NONE 0", inputs="0 NONE 0", weights="0 NONE 0", update=0):
    return f"layer\t-1\t{forward}\t{inputs}\t{weights}\t{update}"


def aicb(folder, header, *rows):
    (path := folder / "job.txt").write_text("\n".join([header, str(len(rows)), *rows, ""]))
    return path


def traced(path, topology=FLAT, fidelity="flow", sections=None, **keys):
    workload = {"type": "trace", "file": str(path), **keys}
    return build(workload, topology=topology, fidelity=fidelity, **sections or {})


def took(*arguments, **keys):
    """In microseconds, by the replay."""
    result = row(traced(*arguments, **keys))
    assert result.status == "ok"
    return result.completion_us


def notes(*arguments, **keys):
    return "\n".join(traced(*arguments, **keys).workloads[0].trace.notes)


def random_ranks(number, ranks=4, steps=30, size=40_000):
    """Each rank's nodes, as (maker, id, arguments, the ids that it waits for, attributes)."""
    rng, nodes = random.Random(number), [[] for _ in range(ranks)]

    def add(rank, make, *arguments, **attributes):
        key = len(nodes[rank])
        after = rng.sample(range(max(key - 7, 0), key), min(key, rng.choice([0, 1, 1, 2, 6])))
        nodes[rank].append((make, key, arguments, after, attributes))

    for step in range(steps):
        src, dst = rng.sample(range(ranks), 2)
        match rng.randrange(5):
            case 0:
                kind, amount = rng.choice([0, 1, 2, 5, 6, 7]), rng.randint(1, size)
                members = rng.choice([range(ranks), range(0, ranks, 2), range(2)])
                for rank in members:
                    add(rank, collective, kind, amount, pg_name=str(members))
            case 1:
                add(src, send, dst, rng.randint(1, size), comm_tag=step)
                add(dst, receive, src, 0, comm_tag=step)
            case _:
                for rank in src, dst:
                    add(rank, compute, rng.choice([0, 1, 3, 20]), is_cpu_op=rng.random() < 0.3)
    return nodes


def written(folder, ranks):
    made = ([make(key, *x, after, **more) for make, key, x, after, more in own] for own in ranks)
    return chakra(folder, *made)
