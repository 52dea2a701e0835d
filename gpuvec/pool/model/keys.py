"""The keys of a pool scenario. Sizes become bytes, times nanoseconds, rates bits per second."""

import re
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuvec.energy.draw import DrawKeys
from gpuvec.inputs.document import in_full
from gpuvec.inputs.errors import quote
from gpuvec.inputs.policy import with_parameters
from gpuvec.inputs.schema import (
    FileName,
    Number,
    Section,
    TopLevel,
    Whole,
    ends_after_it_begins,
    entries,
    host_ranges,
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
MAX_USERS = 100_000  # and as many accounts
MAX_TYPES = 60
MAX_PRIORITY = 2**32
LEAST_SPEED = 0.01
VLANS = 4096

Rate = Annotated[int, rate("1kbps", "10Tbps")]
Delay = Annotated[int, time("0", "10s")]
Instant = Annotated[int, time("0", f"{MAX_DAYS}d")]
Mean = Annotated[int, time("1us", f"{MAX_DAYS}d")]
Vlan = Annotated[Whole, Field(ge=0, le=VLANS - 1)]
TimeUnit = Annotated[str, word("ns", "us", "ms", "s", "min", "h", "d")]
Cost = Annotated[int, time("0", "30d")]
Speed = Annotated[Number, Field(ge=LEAST_SPEED, le=100)]
Priority = Annotated[Whole, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
Cap = Annotated[Whole, Field(ge=1, le=MAX_JOB_GPUS)]


def _name(value: object) -> str:
    """A number is taken as its digits, since logs often number their users."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{quote(value)} should be a name, in double quotes")
    return str(value).strip()


def _alternatives(value: object) -> object:
    if value is None or str(value).strip().lower() == "any":
        return []
    return re.split("[|,;]", str(value)) if isinstance(value, str | int) else value


def _short(path: str) -> BeforeValidator:
    return BeforeValidator(partial(in_full, path))


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, dict | int) else value


Name = Annotated[str, BeforeValidator(_name)]
HostNumbers = Annotated[
    list[Annotated[Whole, Field(ge=0)]], entries(1), host_ranges, BeforeValidator(_one_or_more)
]


class BusKeys(Section):
    vlan: Vlan
    bandwidth: Rate | None = None
    delay: Delay | None = None


class NetworkKeys(Section):
    bandwidth: Rate = 100 * 10**6
    delay: Delay = 1000
    router_delay: Delay = 50_000
    buses: Annotated[list[BusKeys], entries(most=VLANS)] = Field(default_factory=list)


class PreemptionKeys(Section):
    resume: Cost = 0
    mode: Annotated[str, word("suspend", "requeue")] = "suspend"


class CheckpointKeys(Section):
    interval: Mean = 3600 * 10**9
    cost: Cost = 0
    restore: Cost = 0


@with_parameters([*QUEUES.values(), *PLACEMENTS.values()])
class SchedulerKeys(Section):
    vlan: Vlan | None = None
    placement: Annotated[str, word(*PLACEMENTS)] = "least_loaded"
    queue: Annotated[str, word(*QUEUES)] = "fifo"
    host_timeout: Annotated[int, time("1us", "30d")] | None = None
    sharing: bool = False
    kill_at_limit: bool = False
    preemption: Annotated[PreemptionKeys | None, _short("scheduler.preemption")] = None
    checkpoint: Annotated[CheckpointKeys | None, _short("scheduler.checkpoint")] = None
    max_gpus_per_user: Cap | None = None
    max_jobs_per_user: Cap | None = None
    half_life: Mean = 7 * 86_400 * 10**9


class AccountKeys(Section):
    name: Name
    parent: Name | None = None
    shares: Annotated[Whole, Field(ge=0, le=10**9)] = 1


class UserKeys(Section):
    name: Name
    account: Name | None = None
    shares: Annotated[Whole, Field(ge=0, le=10**9)] = 1
    max_gpus: Cap | None = None
    max_jobs: Cap | None = None


class TypeKeys(Section):
    """What hosts of a type have, unless they say otherwise."""

    name: Name
    speed: Speed = 1.0
    energy: DrawKeys | None = None


class NodeGroup(Section):
    """Identical nodes."""

    vlan: Vlan | None = None
    count: Annotated[Whole, Field(ge=0, le=MAX_NODES)] = 1


class HostGroup(NodeGroup):
    gpus: Annotated[Whole, Field(ge=1, le=MAX_HOST_GPUS)] = 1
    beacon_interval: Annotated[int, time("1us", "1d")] = 10**9
    mtbf: Mean | None = None
    mttr: Mean | None = None
    type: Name | None = None
    speed: Speed | None = None
    energy: DrawKeys | None = None
    file: FileName | None = None  # a list of nodes, which gives `count`, `gpus` and `type`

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
    user: Name | None = None
    priority: Priority = 0
    gpu_type: Annotated[list[Name], entries(most=MAX_TYPES), BeforeValidator(_alternatives)] = (
        Field(default_factory=list)
    )
    nodes: Annotated[Whole, Field(ge=1, le=MAX_NODES)] | None = None
    fraction: Annotated[Number, Field(ge=0.001, le=1)] = 1.0
    limit: Mean | None = None

    @model_validator(mode="before")
    @classmethod
    def _part_of_a_gpu(cls, content: Any) -> Any:
        gpus = content.get("gpus") if isinstance(content, dict) else None
        is_part = isinstance(gpus, float) and 0 < gpus < 1
        return {"fraction": gpus} | content | {"gpus": 1} if is_part else content

    @model_validator(mode="after")
    def _can_be_split(self) -> Self:
        if self.fraction < 1 < self.gpus:
            raise ValueError("'fraction' is of one GPU; remove it, or set 'gpus' to 1")
        if (self.nodes or 1) > self.gpus:
            raise ValueError("there are more 'nodes' than 'gpus', which counts those of all nodes")
        return self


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
    """A time in which some hosts are down, or are drained."""

    host: Annotated[Whole, Field(ge=0)] | None = None
    hosts: HostNumbers | None = None
    at: Instant = 0
    until: Instant | None = None

    _in_order = model_validator(mode="after")(ends_after_it_begins)

    @model_validator(mode="before")
    @classmethod
    def _one_host(cls, content: Any) -> Any:
        if isinstance(content, dict) and re.search(r"\d\s*[-,]", str(content.get("host"))):
            raise ValueError("'host' is one host; for several, write 'hosts'")
        return content

    @model_validator(mode="after")
    def _names_its_hosts(self) -> Self:
        if (self.host is None) == (self.hosts is None):
            raise ValueError("give either a 'host', or 'hosts' such as \"0-7\"")
        return self


class ResampleKeys(Section):
    days: Annotated[Whole, Field(ge=1, le=MAX_DAYS)] | None = None
    load: Annotated[Number, Field(ge=0.01, le=10)] = 1.0
    by: Annotated[str, word("day", "week")] = "day"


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
    user: str | None = None
    priority: str | None = None
    gpu_type: str | None = None
    nodes: str | None = None
    eligible: str | None = None


class TimeUnits(Section):
    submit: TimeUnit | None = None
    duration: TimeUnit | None = None
    limit: TimeUnit | None = None
    start: TimeUnit | None = None
    end: TimeUnit | None = None
    eligible: TimeUnit | None = None


def _for_all_fields(value: object) -> object:
    return dict.fromkeys(TimeUnits.model_fields, value) if isinstance(value, str) else value


def _moment(value: object) -> object:
    """Its meaning depends on the log's clock, so it stays text. True is the default, to detect."""
    if isinstance(value, bool):
        return None if value else False
    if value is not None and not (isinstance(value, str | int | float) and str(value).strip()):
        raise ValueError(f'{quote(value)} should be a time like "2024-03-01", or false')
    return None if value is None else str(value).strip()


class LogKeys(Section):
    file: FileName
    format: Annotated[str, word("csv", "sacct", "swf")] | None = None
    columns: ColumnKeys = ColumnKeys()
    time_unit: Annotated[TimeUnits, BeforeValidator(_for_all_fields)] = TimeUnits()
    date_order: Annotated[str, word("dmy", "mdy", "ymd")] | None = None
    decimal: Annotated[str, word("point", "comma")] | None = None
    priorities: dict[Name, Priority] = Field(default_factory=dict)
    shards_per_gpu: Annotated[Whole, Field(ge=1, le=7000)] | None = None
    begin: Annotated[str | Literal[False] | None, BeforeValidator(_moment)] = None
    keep_running: bool = False
    vlan: Vlan | None = None
    resample: Annotated[ResampleKeys | None, _short("jobs.resample")] = None
    default_limit: Mean | None = None


class Pool(TopLevel):
    time_limit: Mean | None = None
    warmup: Instant = 0
    network: NetworkKeys | None = None
    scheduler: SchedulerKeys = SchedulerKeys()
    hosts: Annotated[list[HostGroup], entries(most=MAX_NODES), BeforeValidator(_one_or_more)] = (
        Field(default_factory=list)
    )
    gpu_types: Annotated[list[TypeKeys], entries(most=MAX_TYPES)] = Field(default_factory=list)
    users: Annotated[list[UserKeys], entries(most=MAX_USERS)] = Field(default_factory=list)
    accounts: Annotated[list[AccountKeys], entries(most=MAX_USERS)] = Field(default_factory=list)
    maintenance: Annotated[list[HostFault], entries(most=MAX_FAULTS)] = Field(default_factory=list)
    clients: Annotated[list[ClientGroup], entries(most=MAX_NODES)] = Field(default_factory=list)
    jobs: LogKeys | None = None
    background: Annotated[list[FlowGroup], entries(most=MAX_NODES)] = Field(default_factory=list)
    energy: DrawKeys | None = None
    faults: Annotated[list[HostFault], entries(most=MAX_FAULTS)] = Field(default_factory=list)
