"""What a log's jobs ask of hosts: GPUs or parts of them, their types, and a number of nodes."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gpuvec.inputs.cells.sheet import BLANKS, Mask, squeeze
from gpuvec.inputs.errors import warn
from gpuvec.pool.formats import gres
from gpuvec.pool.formats.logs.columns import GRES
from gpuvec.pool.formats.logs.skipped import NEVER_STARTED
from gpuvec.pool.formats.logs.table import LogTable
from gpuvec.pool.model.keys import MAX_JOB_GPUS
from gpuvec.pool.model.log import Labels
from gpuvec.pool.model.units import SHARE_ONE, Ints

_MOST_PARTS = MAX_JOB_GPUS * SHARE_ONE
_MPS_PER_GPU = 100
_ANY_TYPE = BLANKS | {"any", "*"}
_LISTS_RESOURCES = re.compile(r"(?i)(gpu|shard|mps)[:=]|\w=\d").search

Types = tuple[str, ...]


class Demand(NamedTuple):
    """What one cell asks for."""

    gpus: int = 0
    parts: int = 0
    types: Types = ()
    nodes: int = 0
    shared_by: str = ""  # gres.SHARD or gres.MPS, if it has that in place of GPUs


class Demands(NamedTuple):
    """[job] The fields of a `JobLog`."""

    gpus: Ints
    parts: Ints | None
    nodes: Ints | None
    types: Labels[Types] | None


def _accepted(names: Iterable[str]) -> Types:
    """The models, each once. One with no name could be any."""
    models = [gres.split_profile(name)[0] for name in names]
    distinct = {model.casefold(): model for model in reversed(models)}
    return tuple(distinct[key] for key in sorted(distinct)) if all(models) else ()


def demand_in(text: str, shards_per_gpu: int | None = None) -> Demand:
    """That of a list of Slurm's resources."""
    resources = gres.read_resources(text)
    nodes = min(sum(gres.by_type(resources, gres.NODE).values()), MAX_JOB_GPUS)
    if amounts := gres.by_type(resources, gres.GPU):
        parts = sum(amount * gres.split_profile(name)[1] for name, amount in amounts.items())
        return _capped(Demand(sum(amounts.values()), parts, _accepted(amounts), nodes))
    for kind, per_gpu in ((gres.SHARD, shards_per_gpu), (gres.MPS, _MPS_PER_GPU)):
        if amounts := gres.by_type(resources, kind):
            least = max(nodes, 1)  # it has part of a GPU on each of its nodes
            parts = sum(amounts.values()) * SHARE_ONE // per_gpu if per_gpu else least * SHARE_ONE
            gpus = max(-(-parts // SHARE_ONE), least)
            return _capped(Demand(gpus, max(parts, 1), _accepted(amounts), nodes, kind))
    return Demand()


def _capped(demand: Demand) -> Demand:
    if demand.gpus <= MAX_JOB_GPUS:
        return demand
    return demand._replace(gpus=MAX_JOB_GPUS, parts=min(demand.parts, _MOST_PARTS))


def _types_in(cell: str) -> Demand:
    """The types that a cell names, and the largest part of a GPU that any of them is."""
    if _LISTS_RESOURCES(cell):
        return Demand(1, SHARE_ONE, demand_in(cell).types)
    words = (word.strip(" '\"[]{}") for word in re.split(r"[|,;]| or | / ", " ".join(cell.split())))
    names = ["" if word.lower() in _ANY_TYPE else word for word in words if word] or [""]
    return Demand(1, max(gres.split_profile(name)[1] for name in names), _accepted(names))


class DemandReader:
    """Reads the GPUs of whichever rows are kept, and at last all that the jobs ask for."""

    def __init__(self, table: LogTable) -> None:
        self._table, self._sheet = table, table.sheet
        self._demands = [Demand()]
        self._codes = np.zeros(len(self._sheet.lines), np.int64)
        self._instances = np.ones_like(self._codes)
        self._from_reqgres = self._codes > 0

    def _field(self, name: str) -> Any:
        return np.array([getattr(demand, name) for demand in self._demands])[self._codes]

    @property
    def gpus(self) -> Ints:
        """[row] 0 where they have not been read."""
        gpus: Ints = np.minimum(self._field("gpus") * self._instances, MAX_JOB_GPUS)
        return gpus

    @property
    def shared(self) -> Mask:
        """[row] Whether it has shards or MPS in place of GPUs."""
        return np.array([bool(demand.shared_by) for demand in self._demands])[self._codes]

    def read(self, duration: Ints) -> Ints:
        sheet, shards = self._sheet, self._table.spec.shards_per_gpu
        if "gpus" not in sheet:
            for key in filter(sheet.__contains__, GRES):
                lacking = (self.gpus == 0) | self.shared
                found = self._fill(key, lambda cell: demand_in(cell, shards), lacking)
                self._from_reqgres |= found & (key == "reqgres")
            return self.gpus
        name = sheet.names["gpus"]
        per_gpu = 100 if squeeze(name) == "plangpu" or "%" in name else 1
        self._fill("gpus", lambda cell: self._demand(cell, per_gpu), sheet.kept)
        if "instances" in sheet:
            instances = sheet.integers("instances", lambda cell: self._demand(cell).gpus)
            self._instances = np.maximum(self._instances, instances)
        if "requested" in sheet:  # SWF
            sheet.skip(NEVER_STARTED, (self.gpus == 0) & (duration == 0))
            self._fill("requested", self._demand, self.gpus == 0)
        return self.gpus

    def _fill(self, key: str, read: Any, rows: Mask) -> Mask:
        """Takes this column's demands for those of `rows` where it has a better one."""
        rows = rows & self._sheet.kept
        codes, demands = self._sheet.labels(key, read, rows)
        whole = np.array([own.gpus > 0 and not own.shared_by for own in demands], bool)
        some = np.array([own.gpus > 0 for own in demands], bool)
        better = whole[codes] | (some[codes] & (self._codes[rows] == 0))
        rows[rows] = better
        self._codes[rows] = len(self._demands) + codes[better]
        self._demands += demands
        return rows

    def _number(self, cell: str) -> int | Decimal | None:
        number = 0 if cell.lower() in BLANKS else self._table.numbers.number(cell)
        if number is None and self._table.spec.format == "sacct":
            return gres.abbreviated(cell)
        return 0 if number == -1 else number

    def _demand(self, cell: str, per_gpu: int = 1) -> Demand:
        if (number := self._number(cell)) is None and _LISTS_RESOURCES(cell):
            return demand_in(cell, self._table.spec.shards_per_gpu)
        if number is None or number < 0:
            raise ValueError("is not a number of GPUs; write it like 4, or set columns.gpus")
        gpus = min(Decimal(number) / per_gpu, Decimal(MAX_JOB_GPUS))
        return Demand(math.ceil(gpus), max(round(gpus * SHARE_ONE), 1))

    def of_jobs(self) -> Demands:
        """Those of the rows that are kept."""
        table, kept = self._table, self._sheet.kept
        gpus = self.gpus[kept]
        self._warn()
        each = self._field("parts")[kept] * self._instances[kept].astype(float)
        parts = np.minimum(each, _MOST_PARTS).astype(np.int64)
        milli = table.optional("milli", lambda: self._whole("milli", "thousandths of a GPU"))
        if milli is not None:
            part = (parts == SHARE_ONE) & (gpus == 1) & (milli > 0) & (milli < 1000)
            parts = np.where(part, milli * SHARE_ONE // 1000, parts)
        codes, demands = self._codes[kept], self._demands
        if named := table.optional("gpu_type", lambda: self._sheet.labels("gpu_type", _types_in)):
            codes, demands = named
            parts = np.minimum(parts, gpus * np.array([own.parts for own in demands])[codes])
        nodes = table.optional("nodes", lambda: self._whole("nodes", "nodes"))
        if nodes is None:
            nodes = self._field("nodes")[kept] * (not table.is_left_out("nodes"))
        return Demands(
            gpus=gpus,
            parts=parts if (parts != gpus * SHARE_ONE).any() else None,
            nodes=np.minimum(nodes, gpus) if nodes.any() else None,
            types=None if table.is_left_out("gpu_type") else _type_labels(codes, demands),
        )

    def _whole(self, key: str, what: str) -> Ints:
        def read(cell: str) -> int:
            if (number := self._number(cell)) is None or number < 0 or number != int(number):
                remedy = ", or set columns.nodes to null" * (key == "nodes")
                raise ValueError(f"is not a whole number of {what}; correct it{remedy}")
            return min(int(number), MAX_JOB_GPUS)

        return self._sheet.integers(key, read)[self._sheet.kept]

    def _warn(self) -> None:
        sheet = self._sheet
        if (self._from_reqgres & sheet.kept).any():
            warn(
                f"{sheet.path}: GPUs come from ReqGRES, which may count those of one node and "
                "is taken for the whole job; export AllocTRES too"
            )
        sharded = np.array([own.shared_by == gres.SHARD for own in self._demands])[self._codes]
        if not self._table.spec.shards_per_gpu and (count := np.sum(sharded & sheet.kept)):
            warn(
                f"{sheet.path}, line {sheet.lines[sharded & sheet.kept][0]}: this job"
                f"{f' and {count - 1:,} more' * int(count > 1)} asked for shards, and a whole GPU "
                'is counted for each job; give the shards of one GPU, as in "shards_per_gpu": 8'
            )


def _type_labels(codes: Ints, demands: list[Demand]) -> Labels[Types] | None:
    used, places = np.unique(codes, return_inverse=True)
    names: dict[Types, int] = {}
    renumbered = [names.setdefault(demands[code].types, len(names)) for code in used.tolist()]
    return Labels(np.array(renumbered, np.int64)[places], tuple(names)) if any(names) else None
