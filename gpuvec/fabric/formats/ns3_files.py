"""Reads the topologies and flows of the ns-3 RDMA simulators: HPCC, ConWeave and SimAI.

Each file begins with counts. Those tools read as many rows as the counts say and never look at the
rest, so their own samples end in spare rows and notes.
"""

import re
from array import array
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from gpuvec.fabric.model.cabling import Cables, NodeList
from gpuvec.fabric.model.clos import MAX_LINKS
from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.keys import MAX_BYTES, MAX_TIME_NS
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.tasks import MAX_TASKS, Tasks, make_tasks
from gpuvec.inputs.errors import InputError, blaming, check_limit, quote, warn
from gpuvec.inputs.files import read_text, split_lines, split_words
from gpuvec.inputs.units import RATE, TIME, Unit, counted

FILE_LIMIT = 256 * 2**20
MAX_NODES = 2**20
_HEAD = 2**16  # bytes that tell these formats from htsim's
_BEGINS_WITH_COUNT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+\d(?![^\r\n#]*->)")
_DECIMAL = re.compile(r"(\d{1,20}\.?\d{0,30}|\.\d{1,30})(e[+-]?\d{1,2})?", re.I | re.ASCII)
_HEADERS = {
    3: "nodes switches links",
    6: "nodes gpus_per_server nvswitches switches links gpu_type",
}
_CABLES = {5: "a b rate delay error_rate"}
_FLOWS = {6: "src dst priority port bytes start_seconds", 5: "src dst priority bytes start_seconds"}

_Lines = Iterator[tuple[int, list[str]]]


def is_ns3(path: Path) -> bool:
    """Whether a file begins with a number, as none of htsim's does but for a flow's `0->1`."""
    try:
        if not path.is_file():  # a pipe cannot be read twice
            return False
        with path.open("rb") as file:
            return bool(_BEGINS_WITH_COUNT.match(file.read(_HEAD)))
    except OSError:  # which the reader will report
        return False


def read_node_list(path: Path) -> NodeList:
    lines = _lines(path)
    line, words = next(lines, (1, []))
    with blaming(where := f"{path}, line {line}"):
        header = dict(zip(_form(words, _HEADERS).split(), words, strict=True))
        gpu_type = header.pop("gpu_type", "")
        count = {name: _whole(name, word) for name, word in header.items()}
    nodes, scale_up = count["nodes"], count.get("nvswitches", 0)
    check_limit(nodes, MAX_NODES, where, "nodes", "use a smaller network")
    check_limit(count["links"], MAX_LINKS // 2, where, "cables", "use a smaller network")
    if not count["switches"]:
        raise InputError(f"{where}: there are no switches; join the hosts by one")
    switches = _switches(path, lines, scale_up + count["switches"], nodes)

    def cable(words: list[str]) -> tuple[int, ...]:
        _form(words, _CABLES)
        a, b = _node(words[0], nodes), _node(words[1], nodes)
        if a == b:
            raise ValueError(f"this cable joins node {a} to itself; name two nodes")
        return min(a, b), max(a, b), *_properties(*words[2:])

    cables = Cables(*_rows(path, lines, line, count["links"], "cable", cable))
    per_server = count.get("gpus_per_server", 0)
    return NodeList(
        path, nodes, switches[scale_up:], switches[:scale_up], per_server, gpu_type, cables
    )


def read_flows(path: Path, hosts: int) -> Tasks:
    """Returns the flows in `path`, with its own start times, for hosts with numbers below that."""
    lines = _lines(path)
    line, words = next(lines, (1, []))
    with blaming(where := f"{path}, line {line}"):
        if len(words) != 1:
            raise ValueError(
                "a flow file begins with the number of flows, alone on its line; add it"
            )
        count = _whole("the number of flows", words[0])
    check_limit(count, MAX_TASKS, where, "flows", "use a shorter file")
    forms = dict(_FLOWS)

    def flow(words: list[str]) -> tuple[int, ...]:
        if len(words) not in forms or len(forms) > 1:  # the first row decides for all
            form = _form(words, forms)
            forms.clear()
            forms[len(words)] = form
        src, dst, size = (
            _whole("src", words[0]),
            _whole("dst", words[1]),
            _whole("bytes", words[-2]),
        )
        if max(src, dst) >= hosts:
            raise ValueError(
                f"there is no host {max(src, dst)}, as the last is {hosts - 1}; "
                "give topology.file the network that these flows are for"
            )
        if src == dst:
            raise ValueError(f"host {src} sends to itself; name two hosts")
        if not 0 < size <= MAX_BYTES:
            raise ValueError(f"the flow has {size:,} bytes; give it from 1 byte to 1TiB")
        start = _decimal("start_seconds", words[-1], MAX_TIME_NS // 10**9)
        return src, dst, size, round(start * 10**9), _whole("priority", words[2])

    _, src, dst, size, start_ns, priority = _rows(path, lines, line, count, "flow", flow)
    if np.ptp(priority):
        warn(f"{path}: the flows' priorities have no effect: all queues are FIFO")
    return make_tasks(src=src, dst=dst, size=size, start_ns=start_ns)


def _lines(path: Path) -> _Lines:
    return split_words(split_lines(read_text(path, FILE_LIMIT)), "#", MAX_NODES)


def _rows(
    path: Path,
    lines: _Lines,
    count_line: int,
    count: int,
    what: str,
    read: Callable[[list[str]], tuple[int, ...]],
) -> Ints:
    """[column, row] Each row's line, and then what is `read` there."""
    cells, found, counts = array("q"), 0, f"line {count_line} counts {counted(count, what)}"
    if not count:
        raise InputError(f"{path}: {counts}; list some, and count them there")
    for line, words in lines:
        try:
            cells.extend((line, *read(words)))
        except ValueError as error:
            if found and not any(word[0].isdigit() for word in words):
                break  # notes
            raise InputError(f"{path}, line {line}: {error}") from None
        if (found := found + 1) == count:
            break
    if found < count:
        raise InputError(
            f"{path}: {counts}, but only {found:,} follow; the file may be cut off, and if it is "
            f"whole, write {found} there"
        )
    spare = (line for line, words in lines if len(words) >= 5 and words[0].isdecimal())
    if first := next(spare, None):
        more = 1 + sum(1 for _ in spare)
        warn(
            f"{path}: {counts}, so the {more:,} more from line {first} on are left out, as in "
            "ns-3; raise the count to use them"
        )
    return np.reshape(cells, (count, -1)).T


def _switches(path: Path, lines: _Lines, count: int, nodes: int) -> Ints:
    found: dict[int, None] = {}
    for line, words in lines:
        with blaming(f"{path}, line {line}"):
            if len(found) + len(words) > count or (found and not all(map(str.isdecimal, words))):
                listed = len(found) + len(words) * all(map(str.isdecimal, words))
                raise ValueError(
                    f"the first line counts {count:,} switches, but {listed:,} are listed before "
                    "the cables; make them agree"
                )
            for word in words:
                if (node := _node(word, nodes)) in found:
                    raise ValueError(f"switch {node} is listed twice; list each once")
                found[node] = None
        if len(found) == count:
            return np.array(list(found))
    raise InputError(f"{path}: it ends within the list of switches; use the whole file")


def _form(words: list[str], forms: dict[int, str]) -> str:
    if len(words) not in forms:
        write = " or ".join(f"'{form}'" for form in forms.values())
        raise ValueError(
            f"{quote(' '.join(words[:20]))} has {counted(len(words), 'column')}; "
            f"write {write}, with spaces between"
        )
    return forms[len(words)]


def _whole(name: str, word: str) -> int:
    if not (word.isdecimal() and len(word) < 19):
        raise ValueError(f"{name} is {quote(word)}; write a whole number, with digits only")
    return int(word)


def _node(word: str, nodes: int) -> int:
    if (node := _whole("a node", word)) >= nodes:
        raise ValueError(
            f"there is no node {node}, as the first line counts {nodes:,}; raise that count"
        )
    return node


def _decimal(name: str, word: str, most: int) -> float:
    if not _DECIMAL.fullmatch(word) or float(word) > most:
        raise ValueError(
            f"{name} is {quote(word)}; write a number from 0 to {most}, with a point for decimals"
        )
    return float(word)


@lru_cache(maxsize=1024)  # a file has few different ones
def _properties(rate: str, delay: str, error_rate: str) -> tuple[int, int, int]:
    def within(name: str, word: str, unit: Unit, least: str, most: str) -> int:
        if not unit.parse(least) <= (value := unit.parse(word)) <= unit.parse(most):
            raise ValueError(f"the {name} is {quote(word)}; give one from {least} to {most}")
        return value

    if _DECIMAL.fullmatch(rate) and float(rate) >= RATE.parse("10Mbps"):
        rate = f"{float(rate):.0f}bps"  # as ns-3 takes a bare number
    return (
        within("rate", rate, RATE, "10Mbps", "100Tbps"),
        within("delay", delay, TIME, "1ns", "100ms"),
        round(_decimal("error_rate", error_rate, 1) * ALL_LOST),
    )
