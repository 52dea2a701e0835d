"""Reads the workloads that AICB writes for SimAI: a row for each layer, which all ranks run."""

import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.fabric.formats.operations import Kind, Operation, Trace, by_line, line_error
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.network import Ints
from gpuvec.inputs.errors import Indivisible, check_limit, quote, suggest
from gpuvec.inputs.files import split_lines, split_words

MAX_ROWS = 1_000_000
_TRANSFORMERS = ("HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_TRANSFORMER")
_ON_ALL_GPUS = ("MODEL", "DISTRIBUTED_INFERENCE")  # whose layers are each split over all of them
_POLICIES = (*_TRANSFORMERS, "MICRO", "DATA", *_ON_ALL_GPUS)
_TENSOR = "model_parallel_npu_group"
_COUNTS = (_TENSOR, "ep", "pp", "vpp", "ga", "all_gpus", "pp_comm", "mode")
_LISTS = ("checkpoints", "checkpoint_initiates")
_OTHER_NAMES = {"expert_parallel_npu_group": "ep"}
_KINDS = {
    "ALLREDUCE": (Kind.ALL_REDUCE,),
    "ALLGATHER": (Kind.ALL_GATHER,),
    "REDUCESCATTER": (Kind.REDUCE_SCATTER,),
    "ALLTOALL": (Kind.ALL_TO_ALL,),
    "BROADCAST": (Kind.BROADCAST,),
    "ALLREDUCEALLTOALL": (Kind.ALL_REDUCE, Kind.ALL_TO_ALL),
}
_COLLECTIVES = {"NONE": ((), "")} | {
    f"{name}_{group}".rstrip("_"): (kinds, group)
    for name, kinds in _KINDS.items()
    for group in ("", "EP", "DP_EP")
}
_FIELDS = 12
# Python writes some with a point. One such as 4.096 may have lost its thousands, and is refused.
_NUMBER = re.compile(r"(?![1-9][0-9]{0,2}\.[0-9]{3}$)[0-9]{1,18}(\.[0-9]+)?").fullmatch


class _Pass(NamedTuple):
    time: int
    kinds: tuple[Kind, ...]
    group: str
    size: int


class _Row(NamedTuple):
    line: int
    forward: _Pass
    inputs: _Pass  # the gradient of
    weights: _Pass  # likewise
    update: int
    name: str


class _Header(NamedTuple):
    line: int
    policy: str
    counts: dict[str, int]
    lists: dict[str, set[int]]  # of rows

    @property
    def infers(self) -> bool:
        return self.policy == "DISTRIBUTED_INFERENCE" or "mode" in self.counts

    @property
    def bubble(self) -> Fraction:
        """The pipeline's, as a share of the layers' time. Inference has all stages' layers."""
        stages, chunks, batches = (self.counts.get(key, 1) for key in ("pp", "vpp", "ga"))
        return Fraction(0 if self.infers else stages - 1, chunks * batches)


def read_aicb(path: Path, text: str, gpus: int | None, available: int) -> Trace:
    """For so many `gpus`, or else as many as the file states, or else all that are available."""
    lines = split_words(split_lines(text), "#")
    header = _read_header(path, *next(lines, (1, [""])))
    count_line, words = next(lines, (header.line + 1, []))
    if len(words) != 1:
        raise line_error(path, count_line, "this line should count the rows, and hold nothing else")
    count, rows = _number(path, count_line, words[0]), []
    for line, words in lines:
        rows.append(_read_row(path, line, words))
        check_limit(len(rows), MAX_ROWS, path, "rows or more", "use fewer layers or a lower 'ga'")
    if not rows:
        raise line_error(path, count_line, "no row follows; the file is cut off, so copy it again")

    trace = Trace(path, by_line(path), alike=True)
    trace.ranks = gpus or header.counts.get("all_gpus", available)
    if count != len(rows):
        trace.note_at(
            f"{path}, line {count_line}",
            f"it counts {count:,} rows, but {len(rows):,} follow, and those are run; check that "
            "the file is not cut off",
        )
    _note_pipeline(trace, header)
    if trace.ranks <= available:  # or else the caller refuses it
        _add_step(trace, header, rows)
    return trace


def _number(path: Path, line: int, word: str) -> int:
    if not _NUMBER(word):
        raise line_error(path, line, f"{quote(word)} should be a whole number; write digits alone")
    return round(float(word)) if "." in word else int(word)


def _read_header(path: Path, line: int, words: list[str]) -> _Header:
    policy, *rest = " ".join(words).replace(":", " ").split() or [""]
    if policy.upper() not in _POLICIES:
        raise line_error(
            path,
            line,
            f"{quote(policy)} begins neither a GOAL schedule nor an AICB workload that gpuvec "
            f"models; begin with num_ranks, or one of {', '.join(_POLICIES)}",
        )
    header, left = _Header(line, policy.upper(), {}, {}), iter(rest)
    for word in left:
        key = _OTHER_NAMES.get(word.lower(), word.lower())
        if key not in (known := (*_COUNTS, *_LISTS)):
            raise line_error(path, line, f"{quote(word)} is not modelled; {suggest(word, known)}")
        value = _number(path, line, next(left, ""))
        if key in _LISTS:
            header.lists[key] = {_number(path, line, next(left, "")) for _ in range(value)}
        elif value:  # 0 stands for none
            header.counts[key] = value
    if (mode := header.counts.get("mode", 0)) > 1:
        raise line_error(
            path, line, f"mode {mode} is not modelled; write 1 for inference, or else 0"
        )
    if header.policy in _TRANSFORMERS and _TENSOR not in header.counts:
        raise line_error(path, line, "add 'model_parallel_NPU_group: N', the tensor parallelism")
    return header


def _read_row(path: Path, line: int, words: list[str]) -> _Row:
    if len(words) != _FIELDS:
        raise line_error(
            path,
            line,
            f"{len(words)} fields, where a row has {_FIELDS}: a name, -1, three times a time, a "
            "collective and its bytes, and the update's time; check that the file is not cut off",
        )
    passes = []
    for at, usual in (2, "TP"), (5, "TP"), (8, "DP"):
        time, name, size = words[at : at + 3]
        if name.upper() not in _COLLECTIVES:
            remedy = suggest(name, _COLLECTIVES)
            raise line_error(path, line, f"the collective {quote(name)} is not modelled; {remedy}")
        kinds, group = _COLLECTIVES[name.upper()]
        passes.append(
            _Pass(_number(path, line, time), kinds, group or usual, _number(path, line, size))
        )
    return _Row(line, passes[0], passes[1], passes[2], _number(path, line, words[-1]), words[0])


def _note_pipeline(trace: Trace, header: _Header) -> None:
    text = "the pipeline's sends (pp_comm) are not modelled"
    if bubble := float(header.bubble):
        text += f", and its bubble is SimAI's: {bubble:.1%} of the layers' time"
        if (chunks := header.counts.get("vpp", 1)) > 1:
            text += f", or with 'vpp: 1' and so no interleaving {bubble * chunks:.0%}"
        text += "; a 'training' workload simulates both"
    else:
        text += ", and every stage runs all the rows; write 'pp: 1' for one copy of the model"
    if header.counts.get("pp", 1) > 1:
        trace.note_at(f"{trace.path}, line {header.line}", text)


def _groups(trace: Trace, header: _Header, name: str) -> Ints:
    """[group, member] Ranks count through tensor, expert, data and then pipeline parallelism."""
    tensor, expert, stages = (header.counts.get(key, 1) for key in (_TENSOR, "ep", "pp"))
    tensor = trace.ranks if header.policy in _ON_ALL_GPUS else tensor
    experts = "EP" in name
    if trace.ranks % (tensor * stages) or (experts and trace.ranks % (expert * stages)):
        sizes = f"model_parallel_NPU_group {tensor}" + f", ep {expert}" * (expert > 1)
        raise Indivisible(
            f"{trace.path}, line {header.line}: {trace.ranks:,} GPUs do not divide into groups of "
            f"{sizes} and pp {stages}; set the workload's 'gpus' to a multiple of their product"
        )
    if experts and trace.ranks % (tensor * expert * stages):
        tensor = 1  # there are too few replicas, so experts are spread within them too
    ranks = np.arange(trace.ranks).reshape(stages, -1, expert if experts else 1, tensor)
    members = np.moveaxis(ranks, {"TP": 3, "EP": 2}.get(name, 1), -1)
    return members.reshape(-1, members.shape[-1])


def _passes(trace: Trace, header: _Header, rows: list[_Row]) -> Iterator[tuple[_Row, _Pass, bool]]:
    """In the order of a step, each with whether the next one waits for its collective."""
    if header.policy == "MICRO":
        yield from ((row, own, True) for row in rows for own in row[1:4])
        return
    yield from ((row, row.forward, True) for row in rows)
    if header.infers:
        return
    saved, recomputing = (header.lists.get(key, set()) for key in _LISTS)
    for index, row in reversed(list(enumerate(rows))):
        if index in recomputing:
            if (first := max((x for x in saved if x <= index), default=None)) is None:
                problem = f"checkpoint_initiates has row {index}, but no checkpoint is before it"
                raise line_error(trace.path, header.line, f"{problem}; add one")
            yield from ((again, again.forward, True) for again in rows[first:index])
        yield row, row.inputs, True
        yield row, row.weights, False


def _bubble(trace: Trace, header: _Header, rows: list[_Row]) -> tuple[int, list[_Pass]]:
    """A stage waits while the others run layers: the time of those, and their collectives.

    The collectives are simulated, so that a slower network lengthens the bubble too.
    """
    time, counts = 0, Counter[_Pass]()
    for row, own, blocks in _passes(trace, header, rows):
        if row.name != "embedding_layer":  # as in SimAI
            time += own.time
            if blocks and own.kinds:
                time += row.update
                counts[own._replace(time=0)] += 1
    trace.check_room(int(header.bubble * counts.total()))
    collectives = []
    for own, count in counts.items():
        whole, part = divmod(header.bubble * count, 1)
        collectives += [own] * whole + [own._replace(size=int(part * own.size))] * (part > 0)
    return round(header.bubble * time), collectives


def _add_step(trace: Trace, header: _Header, rows: list[_Row]) -> None:
    def follow(earlier: int, operation: Operation) -> int:
        number = trace.add(operation)
        if earlier != NONE:
            trace.depend(number, earlier)
        return number

    def communicate(end: int, own: _Pass, line: int) -> int:
        if (group := trace.resource(own.group)) not in trace.groups:
            trace.groups[group] = _groups(trace, header, own.group)
        for kind in own.kinds:
            end = follow(end, Operation(kind, own.size, line, resource=group))
        return end

    gpu, last = trace.resource("GPU"), NONE
    if header.bubble:
        idle_ns, collectives = _bubble(trace, header, rows)
        last = follow(last, Operation(Kind.DELAY, idle_ns, header.line))
        for own in collectives:
            last = communicate(last, own, header.line)
    for row, own, blocks in _passes(trace, header, rows):
        last = end = follow(last, Operation(Kind.COMPUTE, own.time, row.line, resource=gpu))
        if not own.kinds:
            continue
        end = communicate(end, own, row.line)
        updates = trace.resource(("updates", blocks))
        end = follow(end, Operation(Kind.DELAY, row.update, row.line, resource=updates))
        last = end if blocks else last
