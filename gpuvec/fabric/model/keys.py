"""The keys of a fabric scenario. Sizes become bytes, times nanoseconds, rates bits per second.

`defaults.py` raises or lowers some of the defaults here to suit the network.
"""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from gpuvec.energy.draw import DrawKeys
from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.inputs.errors import quote
from gpuvec.inputs.policy import Size, with_parameters
from gpuvec.inputs.schema import (
    FileName,
    Number,
    Section,
    Share,
    TopLevel,
    Whole,
    ends_after_it_begins,
    entries,
    operations,
    rate,
    size,
    time,
    word,
)

MAX_PORTS = 1024  # of one switch
# The words and keys for each tier of nodes, for its groups, and for the links up from it.
NODES = ("host", "leaf", "spine", "core")
GROUPS = ("host", "leaf", "pod")
LINKS = ("hosts", "uplinks", "cores")
RATES = ("bandwidth", "uplink_bandwidth", "core_bandwidth")
DELAYS = ("delay", "uplink_delay", "core_delay")
PRESETS = ("dgx-a100", "dgx-h100", "gb200-nvl72")
QUEUES = ("drop", "trim", "pfc")
RECOVERIES = ("selective", "go_back_n")
MAX_WORKLOADS = 10_000
MAX_FAULTS = 1000
MAX_ECN_CHUNKS = 2**30  # in a window, whose fixed-point products must fit in 64 bits
MAX_BYTES = 2**40
MAX_TIME_NS = 3600 * 10**9

Rate = Annotated[int, rate("10Mbps", "100Tbps")]
Delay = Annotated[int, time("1ns", "100ms")]
Span = Annotated[int, time("1ns", "1s")]
Wait = Annotated[int, time("0", "1s")]
Instant = Annotated[int, time("0", "1h")]
Bytes = Annotated[int, size("1B", "1TiB")]
Ports = Annotated[Whole, Field(ge=1, le=MAX_PORTS)]
Host = Annotated[Whole, Field(ge=0)]
Weight = Annotated[Number, Field(ge=0, le=1000)]
Efficiency = Annotated[Number, Field(ge=0.01, le=1)]


def _listed(value: object) -> object:
    if isinstance(value, str) and re.search(r"[a-z]\s*,", value):
        raise ValueError(f"{quote(value)} should be a list, in [brackets]")
    return value if isinstance(value, list | tuple) else [value]


class Server(Section):
    gpus: Ports = 8
    bandwidth: Annotated[int, rate("1Gbps", "100Tbps")] = 3600 * 10**9
    delay: Delay = 1000
    efficiency: Efficiency = 1.0


class Gpu(Section):
    """By default an H100. The last four are fitted: see docs/validation.md."""

    flops: Annotated[int, operations("1GFLOPS", "1000PFLOPS")] = 989 * 10**12
    memory: Annotated[int, size("1MiB", "100TiB")] = 80 * 10**9
    memory_bandwidth: Annotated[int, rate("1GB/s", "1000TB/s")] = 8 * 3350 * 10**9
    matmul_efficiency: Efficiency = 0.838
    attention_efficiency: Efficiency = 0.191
    memory_efficiency: Efficiency = 0.41
    sharding_passes: Annotated[Number, Field(ge=0, le=1000)] = 2.86


class Pfc(Section):
    headroom: Size | None = None
    alpha: Annotated[Number, Field(ge=0.0001, le=64)] = 1 / 8
    resume: Size = 3 * 1024


class Topology(Section):
    preset: Annotated[str, word(*PRESETS)] | None = None
    gpus: Annotated[Whole, Field(ge=1, le=2**21)] | None = None
    oversubscription: Annotated[Number, Field(ge=1, le=1024)] = 1.0
    server: Server | None = None
    rails: bool = False
    file: FileName | None = None
    bonded: bool = False
    leaves: Ports = 4
    spines: Ports = 8
    hosts_per_leaf: Ports = 8
    pods: Ports = 1
    cores: Annotated[Whole, Field(ge=1, le=MAX_PORTS**2)] | None = None
    bandwidth: Rate = 100 * 10**9
    uplink_bandwidth: (
        Annotated[list[Rate], entries(most=MAX_PORTS), BeforeValidator(_listed)] | None
    ) = None
    core_bandwidth: Rate | None = None
    delay: Delay = 1000
    uplink_delay: Delay | None = None
    core_delay: Delay | None = None
    switch_delay: Annotated[int, time("0", "100ms")] = 0
    buffer: Bytes = 128 * 1024
    queue: Annotated[str, word(*QUEUES)] | None = None
    shared_buffer: Bytes = 32 * 2**20
    pfc: Pfc = Pfc()

    @field_validator("leaves", "spines", "hosts_per_leaf", "pods", "cores")
    @classmethod
    def _not_beside_a_file(cls, count: int | None, info: ValidationInfo) -> int | None:
        if info.data.get("file"):
            raise ValueError(
                "'file' gives this too; remove one of them, "
                'or replace the whole section, as in topology={"file": "x.topo"}'
            )
        return count


@with_parameters(CONTROLS.values(), "ecn")
class EcnKeys(Section):
    low: Size | None = None
    high: Size | None = None
    pmax: Annotated[Number, Field(ge=0.001, le=1)] = 1.0

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"'low' ({self.low} B) is above 'high' ({self.high} B); swap them")
        return self


@with_parameters(CONTROLS.values(), "dcqcn")
class DcqcnKeys(Section):
    pass


@with_parameters(CONTROLS.values(), "nscc")
class NsccKeys(Section):
    pass


@with_parameters(CONTROLS.values())
class Transport(Section):
    chunk: Annotated[int, size("1B", "64MiB")] = 4096
    header: Annotated[int, size("0", "64KiB")] = 64
    window: Bytes = 128 * 1024
    retry_delay: Annotated[int, time("1ns", "1h")] | None = None
    recovery: Annotated[str, word(*RECOVERIES)] | None = None
    control: Annotated[str, word(*CONTROLS)] = "fixed"
    ecn: EcnKeys = EcnKeys()
    dcqcn: DcqcnKeys = DcqcnKeys()
    nscc: NsccKeys = NsccKeys()

    @model_validator(mode="after")
    def _window_holds_a_chunk(self) -> Self:
        if "window" in self.model_fields_set and self.window < self.chunk:
            raise ValueError(
                f"the window ({self.window} B) is smaller than a chunk ({self.chunk} B); "
                "raise transport.window or lower transport.chunk"
            )
        if CONTROLS[self.control].marks and self.window // self.chunk > MAX_ECN_CHUNKS:
            raise ValueError(
                f"under {self.control}, a window holds at most {MAX_ECN_CHUNKS:,} chunks; "
                "lower transport.window or raise transport.chunk"
            )
        return self


class Score(Section):
    queue: Weight = 1.0
    utilization: Weight = 0.25
    drops: Weight = 1.0
    latency: Weight = 0.1
    length: Weight = 0.5


@with_parameters(ROUTERS.values())
class Routing(Section):
    policy: Annotated[str, word(*ROUTERS)] = "ecmp"
    weights: Annotated[list[Annotated[Number, Field(ge=0)]], entries(most=MAX_PORTS)] | None = None
    detection_delay: Instant = 20_000
    telemetry_interval: Span = 5000
    telemetry_delay: Wait = 2000
    processing_delay: Wait = 1000
    score: Score = Score()


class FaultKeys(Section):
    host: Host | None = None
    leaf: Host | None = None
    spine: Host | None = None
    core: Host | None = None
    links: Annotated[str, word(*LINKS, "all")] | None = None
    share: Share | None = None
    at: Instant = 0
    until: Instant | None = None
    loss: Share | None = None
    speed: Annotated[Number, Field(ge=0.001, le=1)] | None = None
    paused: bool = False
    period: Annotated[int, time("1ns", "1h")] | None = None
    count: Annotated[Whole, Field(ge=1)] | None = None

    _in_order = model_validator(mode="after")(ends_after_it_begins)

    @model_validator(mode="after")
    def _can_recur(self) -> Self:
        if self.period is None and (self.count or 1) > 1:
            raise ValueError("'count' needs a 'period', from each beginning to the next; add one")
        if self.period is not None and self.until is None:
            raise ValueError("a fault with a 'period' must end; add 'until', for its first end")
        if self.period is not None and self.period <= (self.until or 0) - self.at:
            raise ValueError(
                "'period' is not longer than the time from 'at' to 'until', so the fault would "
                "never end; it counts from each beginning to the next"
            )
        return self


class Fabric(TopLevel):
    time_limit: Annotated[int, time("1ns", "1h")] = 10 * 10**9
    fidelity: Annotated[str, word("packet", "flow")] | None = None
    topology: Topology = Topology()
    gpu: Gpu = Gpu()
    transport: Transport = Transport()
    routing: Routing = Routing()
    workloads: Annotated[list[dict[str, Any]], entries(1, MAX_WORKLOADS)]
    energy: DrawKeys | None = None
    faults: Annotated[list[FaultKeys], entries(most=MAX_FAULTS)] = Field(default_factory=list)


USUAL = Fabric.model_construct(workloads=[])  # with every key at its default
