"""Reads GOAL, the schedules of LogGOPSim and ATLAHS."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuvec.fabric.formats.operations import ANY, Kind, Operation, Trace, by_line, line_error
from gpuvec.fabric.model.columns import NONE
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import split_lines

_COMMENT = re.compile(r"//[^\r\n]*|#[^\r\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_NUMBER, _LABEL = r"([0-9]{1,18})", r"(\w++)"
_OR_ANY = r"(-1|[0-9]{1,18})"
_NAMED = rf"(?:{_LABEL}\s*+:\s*+)?"
_CPU = rf"(?:\s++cpu\s++{_NUMBER})?"
_CALC, _MESSAGE, _DEPENDENCY, _RANK, _RANKS = (
    re.compile(form, re.IGNORECASE).fullmatch
    for form in (
        rf"{_NAMED}calc\s++{_NUMBER}{_CPU}",
        rf"{_NAMED}(send|recv)\s++{_NUMBER}\s*+b\s++(to|from)\s++{_OR_ANY}"
        rf"(?:\s++tag\s++{_OR_ANY})?{_CPU}(?:\s++nic\s++{_NUMBER})?",
        rf"{_LABEL}\s++(i?)requires\s++{_LABEL}",
        rf"rank\s++{_NUMBER}",
        rf"num_ranks\s++{_NUMBER}",
    )
)
_FORMS = (
    "write 'L: send Nb to R tag T', 'L: recv Nb from R tag T', 'L: calc NS', 'A requires B' or "
    "'A irequires B', with whole numbers"
)


def is_goal(path: Path, text: str) -> bool:
    begins = re.match(r"(?:\s|#[^\r\n]*+)*+(num_ranks|rank\s|/[/*])", text, re.IGNORECASE)
    return path.suffix.lower() == ".goal" or bool(begins)


def read_goal(path: Path, text: str) -> Trace:
    trace, statements = Trace(path, by_line(path), alike=False), _statements(path, text)
    lines: dict[int, int] = {}  # by rank: where its block begins
    stated = None
    for line, statement in statements:
        if (match := _RANKS(statement)) and stated is None:
            stated = int(match[1])
        elif (match := _RANK(statement)) and next(statements, (0, ""))[1] == "{":
            if (first := lines.get(rank := int(match[1]))) is not None:
                raise line_error(
                    path, line, f"rank {rank} has a block on line {first} too; join them"
                )
            lines[rank] = line
            _read_block(trace, rank, line, statements)
        else:
            expected = "write 'num_ranks N' once, and then a block 'rank R { ... }' for each"
            raise line_error(path, line, f"{quote(statement)} is not understood; {expected}")
    if not lines:
        raise InputError(f"{path}: it has no block 'rank R {{ ... }}'; check that it is whole")
    trace.ranks = ranks = max(lines) + 1 if stated is None else stated
    if (last := max(lines)) >= ranks:
        raise line_error(
            path, lines[last], f"rank {last} is not below num_ranks, {ranks}; raise that"
        )
    if len(lines) < ranks:
        missing = next(rank for rank in range(ranks) if rank not in lines)
        raise InputError(
            f"{path}: rank {missing} of {ranks:,} is missing; check that the file is whole, or "
            f"add 'rank {missing} {{ }}'"
        )
    for operation in trace.operations:
        if (peer := max(operation.src, operation.dst)) >= ranks:
            raise trace.error(operation, f"there is no rank {peer}; use 0 to {ranks - 1}")
    return trace


def _statements(path: Path, text: str) -> Iterator[tuple[int, str]]:
    """Each with its line. A brace is a statement of its own."""

    def blank(comment: re.Match[str]) -> str:
        if comment[1] == "":
            line = text.count("\n", 0, comment.start()) + 1
            raise line_error(path, line, "this comment never ends; close it with */")
        return " " + "\n" * comment[0].count("\n")

    for number, line in enumerate(split_lines(_COMMENT.sub(blank, text)), start=1):
        for part in re.split("([{}])", line) if "{" in line or "}" in line else (line,):
            if statement := part.strip():
                yield number, statement


def _read_block(trace: Trace, rank: int, line: int, statements: Iterator[tuple[int, str]]) -> None:
    operations: dict[str | int, Operation] = {}  # by label, or else by place
    dependencies: list[tuple[int, str, str, str]] = []
    path, begins = trace.path, line
    for line, statement in statements:
        if statement == "}":
            return _add_block(trace, operations, dependencies)
        if match := _DEPENDENCY(statement):
            dependencies.append((line, match[1], match[2], match[3]))
            continue
        if not (read := _operation(trace, rank, line, statement)):
            raise line_error(path, line, f"{quote(statement)} is not understood; {_FORMS}")
        if (first := operations.setdefault(read[0] or len(operations), read[1])) is not read[1]:
            problem = f"the label {quote(read[0])} is on line {first.place} too; rename one"
            raise line_error(path, line, problem)
        if not len(operations) % 2**16:
            trace.check_room(len(trace.operations) + len(operations))
    problem = f"the block of rank {rank}, from line {begins}, has no '}}'"
    raise line_error(path, line, f"{problem}; the file is cut off, so copy it again")


def _operation(trace: Trace, rank: int, line: int, text: str) -> tuple[str, Operation] | None:
    if match := _CALC(text):
        label, time, cpu = match[1], int(match[2]), int(match[3] or 0)
        resource = trace.resource((rank, cpu)) if time else NONE
        return label, Operation(Kind.COMPUTE, time, line, rank, rank, 0, resource)
    if not (match := _MESSAGE(text)):
        return None
    label, verb, size, way, peer, tag, _, nic = match.groups()
    sends, peer, tag = verb.lower() == "send", int(peer), int(tag or 0)
    if sends != (way.lower() == "to") or (sends and peer == ANY):
        return None
    if sends:
        operation = Operation(Kind.SEND, int(size), line, rank, peer, tag)
    else:
        operation = Operation(Kind.RECEIVE, int(size), line, peer, rank, tag)
    if nic and int(nic):
        trace.note(operation, "'nic' is not modelled, as a rank has one; give each NIC a rank")
    return label, operation


def _add_block(
    trace: Trace,
    operations: dict[str | int, Operation],
    dependencies: list[tuple[int, str, str, str]],
) -> None:
    """What an `irequires` waits for is split in two: its beginning, and the rest."""
    watched = {earlier for _, _, begun, earlier in dependencies if begun}
    first, last = dict[str | int, int](), dict[str | int, int]()
    for label, operation in operations.items():
        if label in watched:
            time = min(operation.amount, 1) if operation.kind is Kind.COMPUTE else 0
            rank = operation.dst if operation.kind is Kind.RECEIVE else operation.src
            beginning = operation._replace(kind=Kind.COMPUTE, amount=time, src=rank, dst=rank)
            first[label] = trace.add(beginning)
            last[label] = trace.add(operation._replace(amount=operation.amount - time))
            trace.depend(last[label], first[label])
        else:
            first[label] = last[label] = trace.add(operation)
    for line, later, begun, earlier in dependencies:
        if later not in first or earlier not in first:
            label = quote(earlier if later in first else later)
            raise line_error(
                trace.path, line, f"this rank has no label {label}; check its spelling"
            )
        trace.depend(first[later], (first if begun else last)[earlier])
    trace.check_room(0, len(trace.after))
