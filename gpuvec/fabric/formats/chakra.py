"""Reads Chakra execution traces, as ASTRA-sim's generators and PyTorch's converter write them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.fabric.formats.chakra_files import RankFile, open_ranks
from gpuvec.fabric.formats.chakra_groups import WORLD, Group, Members, declared_groups
from gpuvec.fabric.formats.operations import Kind, Operation, Trace
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.keys import Gpu
from gpuvec.inputs.errors import InputError, quote

_METADATA, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 1, 4, 5, 6, 7  # the types of nodes
_OTHER_TYPES = {0: "INVALID_NODE", 2: "MEM_LOAD_NODE", 3: "MEM_STORE_NODE"}
_BARRIER = 9
_COLLECTIVES = {
    **{0: Kind.ALL_REDUCE, 1: Kind.REDUCE, 2: Kind.ALL_GATHER, 5: Kind.BROADCAST},
    **{6: Kind.ALL_TO_ALL, 7: Kind.REDUCE_SCATTER, 8: Kind.REDUCE_SCATTER},
    _BARRIER: Kind.ALL_REDUCE,  # as in PyTorch over NCCL
}
_OTHER_COLLECTIVES = {3: "GATHER", 4: "SCATTER"}
_ATTRIBUTES = frozenset(
    {"is_cpu_op", "tid", "num_ops", "tensor_size", "pg_name", "involved_dim"}
    | {f"comm_{key}" for key in ("type", "size", "src", "dst", "tag", "group")}
)
_NCCL_KERNELS = (b"ncclKernel", b"ncclDevKernel")
_FEW = 4  # dependencies, which are not worth thinning
_RECENT = 1024  # nodes whose dependencies are remembered


class _Node(NamedTuple):
    operation: Operation
    waits: list[int]  # for the nodes with these ids
    group: str | None  # of a collective


def read_chakra(path: Path, groups: dict[str, Members], gpu: Gpu, copies: int | None) -> Trace:
    """All ranks, or with `copies` the first of them for so many."""
    names: dict[int, str] = {}

    def describe(operation: Operation) -> str:
        rank = operation.dst if operation.kind is Kind.RECEIVE else operation.src
        return f"{names[0 if copies else rank]}, node {operation.place}"

    trace = Trace(path, describe, alike=bool(copies))
    trace.ranks = copies or 0
    in_use: dict[tuple[str, Members | None], Group] = {}
    stated, silent = 0, []
    for file in open_ranks(path, first_only=bool(copies)):
        names[0 if copies else file.rank] = file.name
        (rank := _Rank(trace, file, gpu)).add(groups, in_use)
        stated = max(stated, rank.stated)
        if not rank.communicates:
            silent.append(file.name)
    trace.ranks, trace.ranks_stated = copies or len(names), bool(copies or stated)
    if not copies and 1 < len(names) < stated:
        problem = f"rank {len(names)} is missing, as the job had {stated:,}"
        raise InputError(f'{path}: {problem}; add its file, or "replicate": true')
    for group in in_use.values():
        group.close()
    for operation in trace.operations:
        if (peer := max(operation.src, operation.dst)) >= trace.ranks:
            raise trace.error(operation, f'rank {peer} is missing; add its file, or "replicate"')
    for name in silent if len(silent) < len(names) else ():
        trace.note_at(name, "unlike other ranks it communicates nothing; check that it is whole")
    return trace


def _collectives_in_order(nodes: dict[int, _Node]) -> Iterator[int]:
    """As in the file, except that each comes after those that it waits for."""
    seen = set[int]()
    for first in (key for key, node in nodes.items() if node.group is not None):
        stack = [(first, False)]
        while stack:
            key, expanded = stack.pop()
            if expanded:
                yield key
            elif key in nodes and key not in seen:
                seen.add(key)
                stack += [(key, True)] * (nodes[key].group is not None)
                stack += [(x, False) for x in sorted(nodes[key].waits)[::-1] if x not in seen]


class _Rank:
    """Reads one rank's file."""

    def __init__(self, trace: Trace, file: RankFile, gpu: Gpu) -> None:
        self._trace, self._file, self._gpu = trace, file, gpu
        self._rank = 0 if trace.alike else file.rank
        metadata = next(file.messages)
        self._pytorch = {"pid", "start_ts"} <= {own.name for own in metadata.attributes}
        trace.from_pytorch |= self._pytorch
        self._declared: dict[str, Members] = {}
        self.stated = 0  # the size of its largest process group
        self.communicates = False
        self._calls: list[Operation] = []  # a CPU's, to a collective, a send or a receive
        self._recent: dict[int, set[int]] = {}

    def add(self, given: dict[str, Members], in_use: dict[Any, Group]) -> None:
        trace, nodes = self._trace, self._nodes()
        groups, numbers = {}, {}
        for name in dict.fromkeys(node.group for node in nodes.values() if node.group is not None):
            members = given.get(name, () if name == WORLD else self._declared.get(name))
            new = Group(trace, name, members, trace.resource((name, members)))
            groups[name] = in_use.setdefault((name, members), new)
        for key, (operation, _, group) in nodes.items():
            if group is None:
                numbers[key] = trace.add(operation)
        for key in _collectives_in_order(nodes):
            numbers[key] = groups[str(nodes[key].group)].join(nodes[key].operation)
        for key, node in nodes.items():
            try:
                trace.depend(numbers[key], *map(numbers.__getitem__, node.waits))
            except KeyError as error:
                problem = f"it waits for node {error}, which is not in the file"
                raise trace.error(node.operation, f"{problem}; check that it is whole") from None
        if self._pytorch:
            self._follow_launches(nodes, numbers)
        for call in () if self.communicates else self._calls:
            self._unmodelled(call, "communication with no GPU node, as over Gloo,")

    def _nodes(self) -> dict[int, _Node]:
        trace, nodes, edges = self._trace, dict[int, _Node](), len(self._trace.after)
        for message in self._file.messages:
            operation, group = self._operation(message)
            if operation.place in nodes:
                raise trace.error(operation, "two nodes have this id; give each its own")
            waits = self._thinned(message)
            if not self._pytorch:  # whose control dependencies are the stack of calls, and no order
                waits += message.control[:]
            nodes[operation.place] = _Node(operation, waits, group)
            edges += len(waits)
            if not len(nodes) % 1024:
                trace.check_room(len(trace.operations) + len(nodes), edges)
        return nodes

    def _thinned(self, message: Any) -> list[int]:
        """Its data dependencies. Some converters repeat hundreds that the last of them implies."""
        data: list[int] = message.data[:]
        if len(data) <= _FEW:
            return data
        recent, own = self._recent, set(data)
        implied = recent.get(max(data), ())
        recent[message.id] = own
        if len(recent) > _RECENT:
            del recent[next(iter(recent))]
        return sorted(own.difference(implied))

    def _follow_launches(self, nodes: dict[int, _Node], numbers: dict[int, int]) -> None:
        """PyTorch makes NCCL's stream wait for the kernels before it, and its traces omit that."""
        kernel = None
        for key, (operation, *_) in nodes.items():
            if operation.kind is Kind.COMPUTE:
                kernel = numbers[key]
            elif operation.kind is not Kind.DELAY and kernel is not None:
                self._trace.depend(numbers[key], kernel)

    def _operation(self, message: Any) -> tuple[Operation, str | None]:
        """And the group of a collective."""
        trace, rank, kind = self._trace, self._rank, message.type
        values = {
            name: getattr(own, own.WhichOneof("value") or "name")
            for own in message.attributes
            if (name := own.name) in _ATTRIBUTES
        }
        recorded = Operation(Kind.DELAY, 1000 * message.micros, message.id, rank, rank)
        on_cpu = "is_cpu_op" in values and self._whole(recorded, values, "is_cpu_op")
        if kind == _METADATA:
            if b"pg_name" in (inputs := message.inputs.values):
                self._declared, self.stated = declared_groups(inputs, trace.describe(recorded))
            return recorded._replace(amount=0), None
        transfers = kind in (_SEND, _RECEIVE, _COLLECTIVE)
        is_call = transfers and (self._pytorch or "comm_size" not in values)
        if on_cpu and (is_call or kind == _COMPUTE):
            self._calls += [recorded] * is_call
            thread = trace.resource((rank, "CPU", str(values.get("tid"))))
            return Operation(*recorded[:-1], thread if recorded.amount else NONE), None
        self.communicates |= transfers
        if kind == _COMPUTE and message.name.startswith(_NCCL_KERNELS):
            return self._unmodelled(recorded, "an NCCL kernel that is marked as computation"), None
        if kind == _COMPUTE:
            time = recorded.amount or self._roofline_ns(recorded, values)
            gpu = trace.resource(rank) if time else NONE
            return Operation(Kind.COMPUTE, time, message.id, rank, rank, 0, gpu), None
        if kind in (_SEND, _RECEIVE):
            return self._message(recorded, values, kind == _SEND), None
        if kind == _COLLECTIVE:
            return self._collective(recorded, values)
        return self._unmodelled(recorded, _OTHER_TYPES.get(kind, f"a node of type {kind}")), None

    def _whole(self, at: Operation, values: dict[str, Any], key: str, usual: Any = None) -> int:
        value = values.get(key, usual)
        if isinstance(value, int | float) and 0 <= value < 2**64:
            return math.ceil(value)
        problem = "is missing" if value is None else "should be a number from 0"
        raise self._trace.error(at, f"its attribute {key} {problem}; generate the trace again")

    def _roofline_ns(self, at: Operation, values: dict[str, Any]) -> int:
        if "num_ops" not in values:
            return 0
        flops, size = (self._whole(at, values, key, 0) for key in ("num_ops", "tensor_size"))
        gpu, self._trace.uses_gpu = self._gpu, True
        computing = flops / (gpu.flops * gpu.matmul_efficiency)
        moving = 8 * size / (gpu.memory_bandwidth * gpu.memory_efficiency)
        return round(1e9 * max(computing, moving))

    def _message(self, at: Operation, values: dict[str, Any], sends: bool) -> Operation:
        trace, own = self._trace, self._file.rank
        peer_key, own_key = ("comm_dst", "comm_src") if sends else ("comm_src", "comm_dst")
        if self._pytorch and peer_key not in values:
            return self._unmodelled(at, "a send or receive that names no peer")
        if (named := self._whole(at, values, own_key, own)) != own:
            problem = f"its {own_key} is {named}, but this is the file of rank {own}"
            raise trace.error(at, f"{problem}; check the files' names")
        peer, tag = self._whole(at, values, peer_key), self._whole(at, values, "comm_tag", 0)
        src, dst = (own, peer) if sends else (peer, own)
        if trace.alike:
            src, dst = 0, (dst - src) % trace.ranks
        size = self._whole(at, values, "comm_size", None if sends else 0)
        return Operation(Kind.SEND if sends else Kind.RECEIVE, size, at.place, src, dst, tag)

    def _collective(self, at: Operation, values: dict[str, Any]) -> tuple[Operation, str | None]:
        if (number := self._whole(at, values, "comm_type")) not in _COLLECTIVES:
            name = _OTHER_COLLECTIVES.get(number, f"of comm_type {number}")
            return self._unmodelled(at, f"the collective {name}"), None
        size = 0 if number == _BARRIER else self._whole(at, values, "comm_size")
        group = values.get("pg_name", values.get("comm_group", ""))
        if not isinstance(group, str | int):
            raise InputError(f"{self._trace.describe(at)}: {quote(group)} is no pg_name; use text")
        if group == "" and not all(getattr(values.get("involved_dim"), "values", ())):
            self._trace.note(
                at, "involved_dim is not modelled, so all ranks take part; give it a pg_name"
            )
        return Operation(_COLLECTIVES[number], size, *at[2:]), str(group) or WORLD

    def _unmodelled(self, recorded: Operation, what: str) -> Operation:
        self._trace.note(
            recorded,
            f"{what} is not modelled, so it only takes its recorded time; no change to the "
            "network will show in it",
        )
        return recorded
