"""A Chakra trace's process groups: their members, and the collectives that those must agree on."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpuvec.fabric.formats.operations import Kind, Operation, Trace
from gpuvec.fabric.model.network import Ints
from gpuvec.inputs.document import FILE_LIMIT, parse_object
from gpuvec.inputs.errors import Indivisible, InputError, quote
from gpuvec.inputs.files import read_text

Members = tuple[int, ...]  # empty for all ranks
WORLD = "0"  # PyTorch's name for its default group, which is also that of a node that names none
_AGREE = "use traces of one run, and check that none is cut off"


def read_groups(path: Path) -> dict[str, Members]:
    """ASTRA-sim's communicator groups: an object that lists the ranks of each."""
    content = parse_object(read_text(path, FILE_LIMIT), str(path), "a list of groups")
    return {name: _members(ranks, f"{path}: {quote(name)}") for name, ranks in content.items()}


def declared_groups(values: bytes, where: str) -> tuple[dict[str, Members], int]:
    """And the size of the largest. PyTorch's node for them has JSON within a Python list."""
    try:
        groups = json.loads(values[2:-2])
        listed = {str(own["pg_name"]): own["ranks"] for own in groups}
        largest = max(int(own.get("group_size", len(own["ranks"]))) for own in groups)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        remedy = "convert the trace again, or remove the node and give 'groups'"
        raise InputError(f"{where}: its process groups cannot be read; {remedy}") from None
    return {name: _members(ranks, where) for name, ranks in listed.items()}, largest


def _members(ranks: Any, where: str) -> Members:
    valid = isinstance(ranks, list) and all(type(x) is int and 0 <= x < 2**31 for x in ranks)
    if not valid or len(set(ranks)) < len(ranks):
        raise InputError(f"{where}: {quote(ranks)} should list distinct ranks, as in [0, 1]")
    return tuple(ranks)


@dataclass
class Group:
    """The k-th collective that each member joins is one operation."""

    trace: Trace
    name: str
    members: Members | None  # None stands for the ranks that use it
    resource: int
    collectives: list[int] = field(default_factory=list)
    joined: dict[int, int] = field(default_factory=dict)  # by rank: how many it has had

    def __str__(self) -> str:
        return "the group of all ranks" if self.name == WORLD else f"group {quote(self.name)}"

    def join(self, own: Operation) -> int:
        """Returns the number of the operation that this rank's next collective is part of."""
        trace, turn = self.trace, self.joined.get(own.src, 0)
        self.joined[own.src] = turn + 1
        if turn == len(self.collectives):
            self.collectives.append(trace.add(own._replace(resource=self.resource)))
            return self.collectives[-1]
        first = trace.operations[number := self.collectives[turn]]
        if own.kind is first.kind is Kind.ALL_TO_ALL and own.amount != first.amount:
            trace.note(
                own,
                "ranks differ in the size of an all-to-all, and each is given the largest; a "
                "'moe' workload takes a matrix",
            )
            trace.operations[number] = first._replace(amount=max(own.amount, first.amount))
        elif own[:2] != first[:2]:
            raise trace.error(
                own,
                f"collective {turn + 1} of {self} is {_shown(own)} here, but {_shown(first)} at "
                f"{trace.describe(first)}; {_AGREE}",
            )
        return number

    def close(self) -> None:
        """Once all ranks are read."""
        trace = self.trace
        members = self._checked_members()
        trace.groups[self.resource] = self._tiled(members) if trace.alike else members[None]
        for number in self.collectives:
            own = trace.operations[number]
            if own.kind is Kind.ALL_GATHER:  # whose node has the size of one rank's part
                own = trace.operations[number] = own._replace(amount=own.amount * len(members))
            trace.check_amount(own)

    def _checked_members(self) -> Ints:
        trace = self.trace
        first = trace.operations[self.collectives[0]]
        if self.members is None and trace.alike:
            raise trace.error(first, f"nothing lists the ranks of {self}; give 'groups'")
        members = sorted(self.joined) if self.members is None else list(self.members)
        if max(members := members or list(range(trace.ranks))) >= trace.ranks:
            more = "use more GPUs" if trace.alike else 'add its file, or "replicate": true'
            raise trace.error(first, f"rank {max(members)} of {self} is missing; {more}")
        if trace.alike:
            return np.array(members)
        for rank in self.joined.keys() - members:
            problem = f"rank {rank} has a collective in {self}, but is no member of it"
            raise trace.error(first, f"{problem}; check the groups")
        for rank in members:
            if (turn := self.joined.get(rank, 0)) < len(self.collectives):
                raise trace.error(
                    trace.operations[self.collectives[turn]],
                    f"rank {rank} never joins this collective, number {turn + 1} of {self}; "
                    f"{_AGREE}",
                )
        return np.array(members)

    def _tiled(self, members: Ints) -> Ints:
        """[group, member] Copies of one rank's group, shifted so that each rank is in one."""
        ranks, offsets = self.trace.ranks, members - members.min()
        taken, groups = np.zeros(2 * ranks, bool), []
        taken[ranks:] = True
        for rank in range(ranks):
            if not taken[rank]:
                if taken[group := rank + offsets].any():
                    raise Indivisible(
                        f"{self.trace.path}: copies of {self}, {quote(members.tolist())}, cannot "
                        f"cover {ranks:,} ranks; set 'gpus' to as many as were traced"
                    )
                taken[group] = True
                groups.append(group)
        return np.array(groups)


def _shown(collective: Operation) -> str:
    return f"{collective.kind.name.lower()} of {collective.amount:,} bytes"
