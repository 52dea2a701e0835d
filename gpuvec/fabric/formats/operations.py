"""The graph of operations that Chakra's, AICB's and GOAL's files are all read into."""

from array import array
from collections.abc import Callable, Hashable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.keys import MAX_BYTES, MAX_TIME_NS
from gpuvec.fabric.model.network import Ints
from gpuvec.inputs.errors import InputError, check_limit

MAX_OPERATIONS = 5_000_000
MAX_DEPENDENCIES = 50_000_000
ANY = -1  # as a receive's source or tag
SHORTER = "trace fewer steps or ranks"


class Kind(IntEnum):
    COMPUTE = 0  # on a GPU
    DELAY = 1  # time that leaves the GPU free
    SEND = 2
    RECEIVE = 3
    ALL_REDUCE = 4
    ALL_GATHER = 5
    REDUCE_SCATTER = 6
    ALL_TO_ALL = 7
    BROADCAST = 8
    REDUCE = 9


class Operation(NamedTuple):
    kind: Kind
    amount: int  # ns, or bytes. A collective's size is as in nccl-tests
    place: int  # its line, or its node's id
    src: int = 0  # the rank that it runs on, or that sends
    dst: int = 0
    tag: int = 0
    resource: int = NONE  # a GPU, a thread or a process group, which runs one at a time


class Trace:
    """Operations, and what each waits for. A collective is one operation for all its ranks.

    Where ranks are `alike`, rank 0's operations stand for those of every rank. A message from 0 to
    d then goes from each rank to the one d further on, and a collective runs in several groups.
    """

    def __init__(self, path: Path, describe: Callable[[Operation], str], alike: bool) -> None:
        self.path, self.alike = path, alike
        self.describe = describe  # names an operation's file and place
        self.ranks = 0
        self.ranks_stated = True  # and not only counted from the files that are there
        self.operations: list[Operation] = []
        self.before, self.after = array("q"), array("q")  # [dependency] operations
        self.groups: dict[int, Ints] = {}  # by resource: [group, member] ranks
        self.uses_gpu = False  # whether the scenario's `gpu` gave a computation its time
        self.from_pytorch = False
        self._resources: dict[Hashable, int] = {}
        self._noted: dict[str, tuple[str, int]] = {}

    def add(self, operation: Operation) -> int:
        """Returns its number."""
        self.check_amount(operation)
        if (number := len(self.operations)) >= MAX_OPERATIONS:
            self.check_room(number + 1)
        self.operations.append(operation)
        return number

    def check_amount(self, operation: Operation) -> None:
        timed = operation.kind <= Kind.DELAY
        if operation.amount > (MAX_TIME_NS if timed else MAX_BYTES):
            unit, most = ("ns", "1h") if timed else ("bytes", "1TiB")
            problem = f"{operation.amount:,} {unit}, and the limit is {most}"
            raise self.error(operation, f"{problem}; check the unit")

    def check_room(self, operations: int, dependencies: int = 0) -> None:
        check_limit(operations, MAX_OPERATIONS, self.path, "operations or more", SHORTER)
        check_limit(dependencies, MAX_DEPENDENCIES, self.path, "dependencies or more", SHORTER)

    def depend(self, later: int, *earlier: int) -> None:
        self.after.fromlist([later] * len(earlier))
        self.before.extend(earlier)

    def resource(self, name: Hashable) -> int:
        return self._resources.setdefault(name, len(self._resources))

    def error(self, operation: Operation, problem: str) -> InputError:
        return InputError(f"{self.describe(operation)}: {problem}")

    def note(self, operation: Operation, text: str) -> None:
        """Something that is not simulated as it is written. Equal texts are counted as one."""
        self.note_at("" if text in self._noted else self.describe(operation), text)

    def note_at(self, place: str, text: str) -> None:
        first, count = self._noted.get(text, (place, 0))
        self._noted[text] = first, count + 1

    @property
    def notes(self) -> list[str]:
        return [
            first + f" and {count - 1:,} more" * (count > 1) + f": {text}"
            for text, (first, count) in self._noted.items()
        ]


def by_line(path: Path) -> Callable[[Operation], str]:
    return lambda operation: f"{path}, line {operation.place}"


def line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")
