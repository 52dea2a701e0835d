"""The keys of a pool scenario. Sizes become bytes, times nanoseconds, rates bits per second."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuvec.energy.draw import DrawKeys
from gpuvec.inputs.policy import with_parameters
from gpuvec.inputs.schema import (
    FileName,
    Number,
    Section,
    TopLevel,
    Whole,
    ends_after_it_begins,
    entries,
    rate,
    size,
    time,
    word,
)
from gpuvec.inputs.units import show_time
from gpuvec.pool.policies import PLACEMENTS, QUEUES

MAX_NODES = 16_384  # each of hosts, clients and background flows
MAX_HOST_GPUS = 8192
MAX_GPUS = 262_144
MAX_JOB_GPUS = 2**30
MAX_JOBS = 10_000_000
MAX_DAYS = 7300
MAX_FAULTS = 100_000
VLANS = 4096

Rate = Annotated[int, rate("1kbps", "10Tbps")]
Delay = Annotated[int, time("0", "10s")]
Instant = Annotated[int, time("0", f"{MAX_DAYS}d")]
Mean = Annotated[int, time("1us", f"{MAX_DAYS}d")]
Vlan = Annotated[Whole, Field(ge=0, le=VLANS - 1)]
TimeUnit = Annotated[str, word("ns", "us", "ms", "s", "min", "h", "d")]


class BusKeys(Section):
    vlan: Vlan
    bandwidth: Rate | None = None
    delay: Delay | None = None


class NetworkKeys(Section):
    bandwidth: Rate = 100 * 10**6
    delay: Delay = 1000
    router_delay: Delay = 50_000
    buses: Annotated[list[BusKeys], entries(most=VLANS)] = Field(default_factory=list)


@with_parameters([*QUEUES.values(), *PLACEMENTS.values()])
class SchedulerKeys(Section):
    vlan: Vlan | None = None
    placement: Annotated[str, word(*PLACEMENTS)] = "least_loaded"
    queue: Annotated[str, word(*QUEUES)] = "fifo"
    host_timeout: Annotated[int, time("1us", "30d")] | None = None


class NodeGroup(Section):
    """Identical nodes."""

    vlan: Vlan | None = None
    count: Annotated[Whole, Field(ge=0, le=MAX_NODES)] = 1


class HostGroup(NodeGroup):
    gpus: Annotated[Whole, Field(ge=1, le=MAX_HOST_GPUS)] = 1
    beacon_interval: Annotated[int, time("1us", "1d")] = 10**9
    mtbf: Mean | None = None
    mttr: Mean | None = None

    @model_validator(mode="after")
    def _fails_and_returns(self) -> Self:
        if (self.mtbf is None) != (self.mttr is None):
            raise ValueError("random failures need both 'mtbf' and 'mttr'; give both or neither")
        return self


class ClientGroup(NodeGroup):
    interarrival: Mean = 5 * 10**9
    duration: Mean = 3 * 10**9
    gpus: Annotated[Whole, Field(ge=1, le=MAX_JOB_GPUS)] = 1
    start: Instant = 0
    max_jobs: Annotated[Whole, Field(ge=0, le=MAX_JOBS)] | None = None


class FlowGroup(NodeGroup):
    packet_size: Annotated[int, size("1B", "1MiB")] = 1500
    burst_size: Annotated[Whole, Field(ge=1, le=10**6)] = 50
    packet_interval: Annotated[int, time("0", "1d")] = 200_000
    burst_interval: Annotated[int, time("1ns", "1d")] = 20 * 10**6
    start: Instant = 0
    max_bursts: Annotated[Whole, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _bursts_do_not_overlap(self) -> Self:
        if (length := (self.burst_size - 1) * self.packet_interval) >= self.burst_interval:
            raise ValueError(
                f"a burst lasts {show_time(length)}, and one begins every "
                f"{show_time(self.burst_interval)}; raise burst_interval, which counts from the "
                "start of a burst, or lower burst_size or packet_interval"
            )
        return self


class HostFault(Section):
    host: Annotated[Whole, Field(ge=0)]
    at: Instant = 0
    until: Instant | None = None

    _in_order = model_validator(mode="after")(ends_after_it_begins)


class ResampleKeys(Section):
    days: Annotated[Whole, Field(ge=1, le=MAX_DAYS)] | None = None
    load: Annotated[Number, Field(ge=0.01, le=10)] = 1.0


def _switch(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


class ColumnKeys(Section):
    """The file's name for each field. Null leaves a field out, though the file has it."""

    submit: str | None = None
    duration: str | None = None
    gpus: str | None = None
    limit: str | None = None
    start: str | None = None
    end: str | None = None
    id: str | None = None
    state: str | None = None


class TimeUnits(Section):
    submit: TimeUnit | None = None
    duration: TimeUnit | None = None
    limit: TimeUnit | None = None
    start: TimeUnit | None = None
    end: TimeUnit | None = None


def _for_all_fields(value: object) -> object:
    return dict.fromkeys(TimeUnits.model_fields, value) if isinstance(value, str) else value


class LogKeys(Section):
    file: FileName
    format: Annotated[str, word("csv", "sacct", "swf")] | None = None
    columns: ColumnKeys = ColumnKeys()
    time_unit: Annotated[TimeUnits, BeforeValidator(_for_all_fields)] = TimeUnits()
    date_order: Annotated[str, word("dmy", "mdy", "ymd")] | None = None
    decimal: Annotated[str, word("point", "comma")] | None = None
    vlan: Vlan | None = None
    resample: Annotated[ResampleKeys | None, BeforeValidator(_switch)] = None


class Pool(TopLevel):
    time_limit: Mean | None = None
    warmup: Instant = 0
    network: NetworkKeys | None = None
    scheduler: SchedulerKeys = SchedulerKeys()
    hosts: Annotated[list[HostGroup], entries(most=MAX_NODES)] = Field(default_factory=list)
    clients: Annotated[list[ClientGroup], entries(most=MAX_NODES)] = Field(default_factory=list)
    jobs: LogKeys | None = None
    background: Annotated[list[FlowGroup], entries(most=MAX_NODES)] = Field(default_factory=list)
    energy: DrawKeys | None = None
    faults: Annotated[list[HostFault], entries(most=MAX_FAULTS)] = Field(default_factory=list)
