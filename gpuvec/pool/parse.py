"""From a pool's JSON, or an omnetpp.ini, to a checked `Scenario`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from gpuvec.energy.draw import read_draw
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.policy import policy_in_force
from gpuvec.inputs.schema import validate
from gpuvec.inputs.units import show_time
from gpuvec.pool.formats.ini.campus import read_ini
from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.model import keys
from gpuvec.pool.model.limits import check_limits
from gpuvec.pool.model.scenario import (
    LOAD_ONE,
    SECOND,
    TICK_NS,
    UNCAPPED,
    BackgroundFlow,
    Bus,
    Client,
    Faults,
    Host,
    JobLog,
    Resample,
    Scenario,
)
from gpuvec.pool.policies import PLACEMENTS, QUEUES
from gpuvec.pool.policies.base import NEVER

DEFAULT_LIMIT = 90 * SECOND  # for a run that no last job would end
DEFAULT_VLAN = 10
MISSED_BEACONS = 3  # the default host timeout
_IDLE_SHARE = 0.02  # of a log's time, before its first job, that is worth a warning

Group = TypeVar("Group", bound=keys.NodeGroup)


def parse(document: Document) -> Scenario:
    check_limits(scenario := _Parser(document).scenario())
    return scenario


def load_ini(path: Path, config: str | None, overrides: Mapping[str, Any]) -> Scenario:
    """One config of an omnetpp.ini, with a variant for each of its points."""
    config, repeat, points = read_ini(path, config)
    name, variants = path.stem if config == "General" else config, []
    for point in points:
        document = Document(name, str(path), path.parent, point.content, "file", config)
        try:
            scenario = parse(document.changed(overrides))
        except InputError:
            try:  # to tell the file's fault from that of the overrides
                with warnings.catch_warnings(action="ignore"):
                    parse(document)
            except InputError as error:
                raise point.blame(path, error) from None
            raise
        variants.append(replace(scenario, varied=point.varied, repeat=repeat))
    if len({repr(variant.document.content) for variant in variants}) < len(points):
        raise InputError(
            f"{path}: {', '.join(overrides)}: setting this overrides what the config varies "
            f"({', '.join(points[0].varied)}); change the list in the file instead"
        )
    return replace(variants[0], points=tuple(variants))


def _ticks(ns: int) -> int:
    return -(-ns // TICK_NS)


class _Parser:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.spec = spec = validate(keys.Pool, document.content, document)
        self.nodes: list[Any] = [
            spec.scheduler,
            *spec.hosts,
            *spec.clients,
            *([spec.jobs] if spec.jobs else []),
            *spec.background,
        ]
        named = [node.vlan for node in self.nodes if node.vlan is not None]
        self.home = named[0] if named else DEFAULT_VLAN  # the scheduler's
        self.lan = spec.network
        if "network" not in spec.model_fields_set and (named or spec.background):
            self.lan = keys.NetworkKeys()
        vlans = {self.home, *named, *(bus.vlan for bus in self.lan.buses)} if self.lan else set()
        self.segments = {vlan: segment for segment, vlan in enumerate(sorted(vlans))}

    def require(self, holds: object, key: str, problem: str) -> None:
        if not holds:
            raise InputError(f"{self.document.source}: {key}: {problem}")

    def warn(self, key: str, problem: str) -> None:
        warn(f"{self.document.source}: {key}: {problem}")

    def segment(self, vlan: int | None) -> int:
        return self.segments.get(self.home if vlan is None else vlan, 0)

    def each(self, key: str, groups: Sequence[Group]) -> list[Group]:
        """A group once for each of its members."""
        total = sum(group.count for group in groups)
        problem = f"{total:,} of them, and the limit is {keys.MAX_NODES:,}; lower a count"
        self.require(total <= keys.MAX_NODES, key, problem)
        return [group for group in groups for _ in range(group.count)]

    def scenario(self) -> Scenario:
        spec, scheduler = self.spec, self.spec.scheduler
        if spec.jobs and spec.clients:
            self.warn("clients", "they have no effect, since the log in 'jobs' replaces them")
        self.require(
            spec.hosts or not (spec.jobs or spec.clients),
            "hosts",
            'there are jobs and no hosts; add some, as in [{"count": 2, "gpus": 8}]',
        )
        self.require(
            spec.hosts or spec.background, "hosts", "the pool is empty; add hosts, and clients"
        )
        hosts, clients, log = self.hosts(), self.clients(), self.log()
        limit = None if spec.time_limit is None else _ticks(spec.time_limit)
        if limit is None and not log and (not clients or UNCAPPED in (c.max_jobs for c in clients)):
            limit = DEFAULT_LIMIT
        if limit is not None:
            self.require(
                _ticks(spec.warmup) < limit,
                "warmup",
                f"not before the time_limit of {show_time(limit * TICK_NS)}; lower it",
            )
        return Scenario(
            name=self.document.name,
            description=spec.description,
            seed=spec.seed,
            document=self.document,
            spec=spec,
            time_limit=limit,
            warmup=_ticks(spec.warmup),
            buses=self.buses(),
            router_delay=_ticks(self.lan.router_delay) if self.lan else 0,
            scheduler_segment=self.segment(None),
            placement=policy_in_force(self.document, PLACEMENTS[scheduler.placement], scheduler),
            queue=policy_in_force(self.document, QUEUES[scheduler.queue], scheduler),
            hosts=hosts,
            faults=self.faults(len(hosts)),
            clients=clients,
            log=log,
            flows=self.flows(),
            draw=read_draw(spec.energy, self.document),
        )

    def buses(self) -> tuple[Bus, ...]:
        if (lan := self.lan) is None:
            return ()
        buses = {vlan: Bus(vlan, lan.bandwidth, lan.delay) for vlan in self.segments}
        for own in lan.buses:
            delay = lan.delay if own.delay is None else own.delay
            buses[own.vlan] = Bus(own.vlan, own.bandwidth or lan.bandwidth, delay)
        distinct = len({own.vlan for own in lan.buses}) == len(lan.buses)
        self.require(distinct, "network.buses", "a VLAN is listed twice; list each once")
        return tuple(buses.values())

    def hosts(self) -> tuple[Host[int], ...]:
        return tuple(
            Host(
                self.segment(group.vlan),
                group.gpus,
                _ticks(group.beacon_interval),
                self.timeout(group) if self.lan else 0,
                _ticks(group.mtbf or 0),
                _ticks(group.mttr or 0),
            )
            for group in self.each("hosts", self.spec.hosts)
        )

    def faults(self, hosts: int) -> tuple[Faults, ...]:
        by_host: list[list[tuple[int, int]]] = [[] for _ in range(hosts)]
        for index, fault in enumerate(self.spec.faults):
            problem = f"there are {hosts} hosts, numbered from 0; use a lower number"
            self.require(fault.host < hosts, f"faults.{index}.host", problem)
            until = NEVER if fault.until is None else _ticks(fault.until)
            by_host[fault.host].append((_ticks(fault.at), until))
        return tuple(map(tuple, by_host))

    def timeout(self, group: keys.HostGroup) -> int:
        interval, given = _ticks(group.beacon_interval), self.spec.scheduler.host_timeout
        self.require(
            given is None or _ticks(given) > interval,
            "scheduler.host_timeout",
            f"a host with a beacon every {show_time(group.beacon_interval)} would keep expiring; "
            "make it longer than every beacon_interval",
        )
        return MISSED_BEACONS * interval if given is None else _ticks(given)

    def clients(self) -> tuple[Client[int], ...]:
        return tuple(
            Client(
                self.segment(group.vlan),
                _ticks(group.interarrival),
                _ticks(group.duration),
                group.gpus,
                _ticks(group.start),
                UNCAPPED if group.max_jobs is None else group.max_jobs,
            )
            for group in self.each("clients", [] if self.spec.jobs else self.spec.clients)
        )

    def log(self) -> JobLog | None:
        if (spec := self.spec.jobs) is None:
            return None
        how = spec.model_dump(exclude={"vlan", "resample"}, exclude_unset=True)
        log = self.document.once("log", how, lambda: read_log(spec, self.document.folder))
        log = replace(log, segment=self.segment(spec.vlan))
        first, warmup = int(log.submit.min()), _ticks(self.spec.warmup)
        if 0 < warmup < (1 - _IDLE_SHARE) * (first - SECOND):
            self.warn(
                "warmup",
                f"it ends before the log's first job, at {first / SECOND:.0f}s, so it leaves no "
                f"job out; to leave out {show_time(self.spec.warmup)} of jobs, set "
                f"warmup={(first + warmup) // SECOND}s",
            )
        if spec.resample is None:
            last = int((log.submit + log.duration).max())
            if first > _IDLE_SHARE * last and "warmup" not in self.spec.model_fields_set:
                self.warn(
                    "jobs",
                    f"the first job comes at {first / SECOND:.0f}s, and the empty time before it "
                    f"lowers utilisation and queue length; set warmup={first // SECOND}s",
                )
            return log
        if log.days == 1:
            self.warn("jobs.resample", "the log spans one day, so every seed gets the same jobs")
        load = round(spec.resample.load * LOAD_ONE)
        days = spec.resample.days or log.days
        draws = max((days * load + LOAD_ONE // 2) // LOAD_ONE, 1)
        if abs((span := draws * LOAD_ONE / load) / days - 1) > 0.1:
            self.warn("jobs.resample", f"whole days at this load fill {span:.3g} days, not {days}")
        return replace(log, resample=Resample(draws, load))

    def flows(self) -> tuple[BackgroundFlow[int], ...]:
        groups = self.each("background", self.spec.background)
        if groups and self.lan is None:
            self.warn("background", "it has no effect, since 'network' is null")
            return ()
        return tuple(
            BackgroundFlow(
                self.segment(group.vlan),
                group.packet_size,
                group.burst_size,
                group.packet_interval,
                group.burst_interval,
                group.start,
                UNCAPPED if group.max_bursts is None else min(group.max_bursts, UNCAPPED),
            )
            for group in groups
        )
