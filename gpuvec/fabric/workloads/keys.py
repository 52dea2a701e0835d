"""The keys of each type of workload. Sizes become bytes, and times nanoseconds."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuvec.fabric.model.keys import Bytes, Host, Instant, Wait
from gpuvec.inputs.errors import quote
from gpuvec.inputs.schema import (
    FileName,
    Number,
    Section,
    Share,
    Whole,
    entries,
    host_ranges,
    size,
    time,
    word,
)

Count = Annotated[Whole, Field(ge=1)]
Size = Annotated[Whole, Field(ge=1, le=2**24)]  # of a model or a job
BytesOrZero = Annotated[int, size("0", "1TiB")]
Sync = Annotated[str, word("barrier", "neighbour")]


def _british(value: object) -> object:
    return "neighbour" if str(value).strip().lower() == "neighbor" else value


Hosts = Annotated[list[Host], entries(2), host_ranges]
SomeHosts = Annotated[list[Host], entries(1), host_ranges]


def _name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", value):
        raise ValueError(
            f"{quote(value)} cannot be part of a column's name; "
            "use a text of 1 to 32 letters, digits, _ and -"
        )
    return value


class StepKeys(Section):
    type: str


class ComputeKeys(StepKeys):
    time: Instant
    jitter: Wait = 0


class WorkloadKeys(StepKeys):
    name: Annotated[str, BeforeValidator(_name)] | None = None
    start: Instant = 0
    jitter: Wait = 0
    random_hosts: Annotated[Whole, Field(ge=2)] | None = None
    share_hosts: bool = False

    @model_validator(mode="after")
    def _one_placement(self) -> Self:
        if self.random_hosts and getattr(self, "hosts", None):
            raise ValueError("give either 'hosts' or 'random_hosts', and remove the other")
        return self


class GroupKeys(WorkloadKeys):
    hosts: Hosts | None = None


class CollectiveKeys(GroupKeys):
    size: Bytes
    rounds: Count = 1
    sync: Annotated[Sync, BeforeValidator(_british)] | None = None


class SegmentedKeys(CollectiveKeys):
    segments: Count = 8


class MoeKeys(GroupKeys):
    size: Bytes | None = None
    skew: Annotated[Number, Field(ge=0, le=8)] = 1.0
    experts_per_host: Annotated[Whole, Field(ge=1, le=256)] = 1
    matrix: Annotated[list[Annotated[list[BytesOrZero], entries()]], entries()] | None = None
    combine: bool = False
    rounds: Count = 1

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.size is None) == (self.matrix is None):
            raise ValueError("give either 'size', per GPU, or 'matrix', with a row for each GPU")
        for key in ("skew", "experts_per_host"):
            if self.matrix is not None and key in self.model_fields_set:
                raise ValueError(f"'{key}' has no effect on a 'matrix'; remove it")
        return self


class IncastKeys(WorkloadKeys):
    size: Bytes
    receiver: Host = 0
    senders: SomeHosts | None = None


class FlowKeys(Section):
    src: Host
    dst: Host
    size: Bytes
    start: Instant = 0


class FlowListKeys(WorkloadKeys):
    flows: Annotated[list[FlowKeys], entries(1)] | None = None
    file: FileName | None = None
    start_unit: Annotated[str, word("ps", "ns", "us")] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.flows is None) == (self.file is None):
            raise ValueError("give either 'flows', a list, or 'file', a .cm file")
        if self.start_unit and self.file is None:
            raise ValueError("'start_unit' is for a .cm file; remove it")
        return self


class PoissonKeys(GroupKeys):
    load: Share
    duration: Annotated[int, time("1ns", "1h")]
    size: Bytes | None = None
    file: FileName | None = None
    size_unit: Bytes | None = None
    decimal: Annotated[str, word("point", "comma")] | None = None
    background: bool = True

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.size is None) == (self.file is None):
            raise ValueError("give either 'size', of every flow, or 'file', a flow-size CDF")
        for key in ("size_unit", "decimal"):
            if getattr(self, key) and self.file is None:
                raise ValueError(f"'{key}' is for a CDF file; remove it")
        return self


class SequenceKeys(GroupKeys):
    steps: Annotated[list[Any], entries(1)]  # each a `StepKeys`, after `read_workload`
    repeat: Count = 1


class ModelKeys(Section):
    file: FileName | None = None
    layers: Size | None = None
    hidden: Size | None = None
    heads: Size | None = None
    kv_heads: Size | None = None
    head_size: Size | None = None
    attention_parameters: Annotated[Whole, Field(ge=1, le=2**48)] | None = None
    ffn: Size | None = None
    gated: bool = False
    vocabulary: Size = 51_200
    tied: bool = False
    experts: Annotated[Whole, Field(ge=0, le=2**24)] = 0
    experts_per_token: Size | None = None
    shared_ffn: Annotated[Whole, Field(ge=0, le=2**24)] = 0
    dense_layers: Annotated[Whole, Field(ge=0, le=2**24)] = 0
    dense_ffn: Size | None = None


class JobKeys(WorkloadKeys):
    hosts: SomeHosts | None = None
    gpus: Size | None = None

    @model_validator(mode="after")
    def _one_set_of_gpus(self) -> Self:
        if self.gpus and (self.hosts or self.random_hosts):
            raise ValueError(
                "give one of 'gpus', 'hosts' and 'random_hosts', and remove the others"
            )
        return self


class TraceKeys(JobKeys):
    file: FileName
    groups: FileName | None = None
    replicate: bool = False
    sync: Annotated[Sync, BeforeValidator(_british)] | None = None


class TrainingKeys(JobKeys):
    model: ModelKeys
    sequence: Size = 4096
    batch: Size | None = None
    micro_batch: Size = 1
    steps: Size = 1
    tensor: Size = 1
    pipeline: Size = 1
    interleave: Size = 1
    context: Size = 1
    expert: Size = 1
    zero: Annotated[Whole, Field(ge=0, le=3)] = 0
    recompute: Annotated[str, word("none", "selective", "full")] = "none"
    attention: Annotated[str, word("flash", "standard")] = "flash"
    sequence_parallel: bool | None = None
    bucket: Bytes = 80 * 10**6

    @model_validator(mode="after")
    def _own_gpus(self) -> Self:
        if self.share_hosts:
            raise ValueError("a training job has its GPUs to itself; remove 'share_hosts'")
        return self
