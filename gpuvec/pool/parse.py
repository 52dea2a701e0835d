"""From a pool's JSON, or an omnetpp.ini, to a checked `Scenario`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gpuvec.energy.draw import Draw, read_draw
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, check_limit, quote, suggest, warn
from gpuvec.inputs.policy import policy_in_force
from gpuvec.inputs.schema import validate
from gpuvec.inputs.units import show_time
from gpuvec.pool.formats.hosts import listed_hosts
from gpuvec.pool.formats.ini.campus import read_ini
from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.model import keys
from gpuvec.pool.model.limits import check_limits
from gpuvec.pool.model.log import JobLog, Resample
from gpuvec.pool.model.scenario import (
    BackgroundFlow,
    Bus,
    Checkpoint,
    Client,
    Faults,
    Host,
    Preemption,
    Scenario,
)
from gpuvec.pool.model.units import LOAD_ONE, SECOND, SPEED_ONE, TICK_NS, UNCAPPED, WEEK_DAYS, ticks
from gpuvec.pool.model.unserved import report_unserved
from gpuvec.pool.policies import PLACEMENTS, QUEUES
from gpuvec.pool.policies.base import NEVER, QueueOrder

DEFAULT_LIMIT = 90 * SECOND  # for a run that no last job would end
DEFAULT_VLAN = 10
MISSED_BEACONS = 3  # the default host timeout
MAX_OUTAGES = 1_000_000  # of single hosts, in `faults` and again in `maintenance`
_IDLE_SHARE = 0.02  # of a log's time, before its first job, that is worth a warning

Group = TypeVar("Group", bound=keys.NodeGroup)


def parse(document: Document) -> Scenario:
    check_limits(scenario := _Parser(document).scenario())
    report_unserved(scenario)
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
        # A file of nodes makes many groups of one, which all keep its section.
        self.owners = {id(group.energy): index for index, group in enumerate(spec.hosts)}

    def require(self, holds: object, key: str, problem: str) -> None:
        if not holds:
            raise InputError(f"{self.document.source}: {key}: {problem}")

    def warn(self, key: str, problem: str) -> None:
        warn(f"{self.document.source}: {key}: {problem}")

    def segment(self, vlan: int | None) -> int:
        return self.segments.get(self.home if vlan is None else vlan, 0)

    def check_count(self, key: str, groups: Sequence[keys.NodeGroup]) -> None:
        total = sum(group.count for group in groups)
        problem = f"{total:,} of them, and the limit is {keys.MAX_NODES:,}; lower a count"
        self.require(total <= keys.MAX_NODES, key, problem)

    def each(self, key: str, groups: Sequence[Group]) -> list[Group]:
        """A group once for each of its members."""
        self.check_count(key, groups)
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
        (hosts, types, draws), clients, log = self.hosts(), self.clients(), self.log()
        queue = policy_in_force(self.document, QUEUES[scheduler.queue], scheduler)
        saving = scheduler.checkpoint
        limit = None if spec.time_limit is None else ticks(spec.time_limit)
        if limit is None and not log and (not clients or UNCAPPED in (c.max_jobs for c in clients)):
            limit = DEFAULT_LIMIT
        if limit is not None:
            self.require(
                ticks(spec.warmup) < limit,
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
            warmup=ticks(spec.warmup),
            buses=self.buses(),
            router_delay=ticks(self.lan.router_delay) if self.lan else 0,
            scheduler_segment=self.segment(None),
            placement=policy_in_force(self.document, PLACEMENTS[scheduler.placement], scheduler),
            queue=queue,
            hosts=hosts,
            faults=self.outages("faults", len(hosts)),
            clients=clients,
            log=log,
            flows=self.flows(),
            draws=draws,
            types=types,
            drains=self.outages("maintenance", len(hosts)),
            sharing=scheduler.sharing,
            kill_at_limit=scheduler.kill_at_limit,
            preemption=self.preemption(queue),
            checkpoint=Checkpoint(*map(ticks, dict(saving).values())) if saving else None,
            half_life=ticks(scheduler.half_life),
        )

    def preemption(self, queue: QueueOrder) -> Preemption | None:
        given = self.spec.scheduler.preemption
        if not (queue.preempts == "always" or (queue.preempts == "on request" and given)):
            return None
        given = given or keys.PreemptionKeys()
        return Preemption(ticks(given.resume), given.mode == "suspend")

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

    def hosts(self) -> tuple[tuple[Host[int], ...], tuple[str, ...], tuple[Draw, ...]]:
        """With their distinct types and draws. Those of a group of no hosts are among them."""
        groups = listed_hosts(self.spec.hosts, self.document)
        self.check_count("hosts", groups)
        types: dict[str, str] = {}  # as first spelt, by their lower case
        for group in groups:
            types.setdefault((group.type or "").casefold(), group.type or "")
        where = f"{self.document.source}: hosts"
        check_limit(len(types), keys.MAX_TYPES, where, "GPU types", "use fewer")
        defaults, hosts = self.gpu_types(types), list[Host[int]]()
        draws: list[Draw | None] = [] if groups else [self.draw(None, None)]
        for group in groups:
            usual = defaults.get(name := (group.type or "").casefold())
            if (draw := self.draw(group, usual)) not in draws:
                draws.append(draw)
            speed = self.capped(group.speed or (usual.speed if usual else 1), draw)
            hosts += group.count * [
                Host(
                    self.segment(group.vlan),
                    group.gpus,
                    ticks(group.beacon_interval),
                    self.timeout(group) if self.lan else 0,
                    ticks(group.mtbf or 0),
                    ticks(group.mttr or 0),
                    list(types).index(name),
                    round(speed * SPEED_ONE),
                    draws.index(draw),
                )
            ]
        problem = "only some hosts have one; give it to all, or give the others' at the top level"
        self.require(all(draws) or not any(draws), "energy", problem)
        return tuple(hosts), tuple(types.values()), tuple(filter(None, draws))

    def draw(self, group: keys.HostGroup | None, usual: keys.TypeKeys | None) -> Draw | None:
        """From the `energy` of a group of hosts, of their type, and of the pool."""
        sections = {}
        if group and group.energy:
            index = self.owners[id(group.energy)]
            sections[f"hosts.{index}.energy"] = group.energy
        if usual and usual.energy:
            sections[f"gpu_types.{self.spec.gpu_types.index(usual)}.energy"] = usual.energy
        return read_draw({**sections, "energy": self.spec.energy}, self.document)

    def capped(self, speed: float, draw: Draw | None) -> float:
        speed /= draw.throttled(draw.busy_watts).slowdown if draw else 1
        problem = f"its power_cap leaves a host a speed below {keys.LEAST_SPEED}; raise the cap"
        self.require(speed >= keys.LEAST_SPEED, "energy", problem)
        return speed

    def gpu_types(self, types: Mapping[str, str]) -> dict[str, keys.TypeKeys]:
        """A type may be spare, for a variant to choose, unless it could be a host's, misspelt."""
        found: dict[str, keys.TypeKeys] = {}
        all_listed = types.keys() <= {own.name.casefold() for own in self.spec.gpu_types}
        for index, own in enumerate(self.spec.gpu_types):
            key, name = f"gpu_types.{index}.name", own.name.casefold()
            self.require(name not in found, key, f"{quote(own.name)} is listed twice; list it once")
            named = [each for each in types.values() if each]
            hint = suggest(own.name, named) if named else "give the hosts a 'type'"
            problem = f"no host has the type {quote(own.name)}; {hint}"
            self.require(name in types or (all_listed and bool(types)), key, problem)
            found[name] = own
        return found

    def outages(self, key: str, hosts: int) -> tuple[Faults, ...]:
        """Those of `faults` or of `maintenance`, by host."""
        by_host: list[list[tuple[int, int]]] = [[] for _ in range(hosts)]
        listed: list[keys.HostFault] = getattr(self.spec, key)
        total, where = sum(len(own.hosts or [0]) for own in listed), self.document.source
        check_limit(total, MAX_OUTAGES, f"{where}: {key}", "outages of a host", "list fewer")
        problem = f"there are {hosts} hosts, numbered from 0; use a lower number"
        for index, own in enumerate(listed):
            named = own.hosts or [own.host or 0]
            self.require(max(named) < hosts, f"{key}.{index}.host{'s' * bool(own.hosts)}", problem)
            for host in named:
                by_host[host].append((ticks(own.at), ticks(own.until) if own.until else NEVER))
        return tuple(map(tuple, by_host))

    def timeout(self, group: keys.HostGroup) -> int:
        interval, given = ticks(group.beacon_interval), self.spec.scheduler.host_timeout
        self.require(
            given is None or ticks(given) > interval,
            "scheduler.host_timeout",
            f"a host with a beacon every {show_time(group.beacon_interval)} would keep expiring; "
            "make it longer than every beacon_interval",
        )
        return MISSED_BEACONS * interval if given is None else ticks(given)

    def clients(self) -> tuple[Client[int], ...]:
        return tuple(
            Client(
                self.segment(group.vlan),
                ticks(group.interarrival),
                ticks(group.duration),
                group.gpus,
                ticks(group.start),
                UNCAPPED if group.max_jobs is None else group.max_jobs,
            )
            for group in self.each("clients", [] if self.spec.jobs else self.spec.clients)
        )

    def log(self) -> JobLog | None:
        if (spec := self.spec.jobs) is None:
            return None
        how = spec.model_dump(exclude={"vlan", "resample", "default_limit"}, exclude_unset=True)
        log = self.document.once("log", how, lambda: read_log(spec, self.document.folder))
        log = replace(log, segment=self.segment(spec.vlan))
        if spec.default_limit and log.stated is not None:
            limit = np.where(log.stated, log.limit, ticks(spec.default_limit))
            log = replace(log, limit=limit, stated=None)
        first, warmup = log.first, ticks(self.spec.warmup)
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
                    "lowers utilisation and queue length, and adds idle energy; "
                    f"set warmup={first // SECOND}s",
                )
            return log
        by_week = spec.resample.by == "week"
        problem = f"the log spans {log.days} days, which is under a week; resample it by day"
        self.require(log.days >= WEEK_DAYS or not by_week, "jobs.resample.by", problem)
        if log.days == (WEEK_DAYS if by_week else 1):
            problem = f"the log spans one {spec.resample.by}, so every seed gets the same jobs"
            self.warn("jobs.resample", problem)
        elif by_week and log.days < 2 * WEEK_DAYS:
            problem = (
                "the log has one whole week, so seeds will differ too little; use a longer one"
            )
            self.warn("jobs.resample", problem)
        load = round(spec.resample.load * LOAD_ONE)
        days = spec.resample.days or log.days
        draws = max((days * load + LOAD_ONE // 2) // LOAD_ONE, 1)
        if abs((span := draws * LOAD_ONE / load) / days - 1) > 0.1:
            self.warn("jobs.resample", f"whole days at this load fill {span:.3g} days, not {days}")
        return replace(log, resample=Resample(draws, load, by_week))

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
