"""A trace as a workload: its files read, its ranks placed, and its operations made tasks."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpuvec.fabric.formats.aicb import read_aicb
from gpuvec.fabric.formats.chakra import read_chakra
from gpuvec.fabric.formats.chakra_files import is_chakra
from gpuvec.fabric.formats.chakra_groups import read_groups
from gpuvec.fabric.formats.goal import is_goal, read_goal
from gpuvec.fabric.formats.operations import SHORTER, Kind, Trace
from gpuvec.fabric.model.columns import NONE, firsts, runs
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.tasks import Tasks, TracedJob, make_tasks
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.channels import channel_count
from gpuvec.fabric.workloads.collectives import in_lockstep
from gpuvec.fabric.workloads.dependencies import Gates, gates
from gpuvec.fabric.workloads.pattern import Draws, Pattern, Phases, Site
from gpuvec.fabric.workloads.trace.order import rehearse
from gpuvec.fabric.workloads.trace.teams import Teams
from gpuvec.fabric.workloads.trace.waits import Waits, find_waits
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import read_text
from gpuvec.inputs.units import counted, show_time

TEXT_LIMIT = 512 * 2**20
_HOP_TICKS = 4  # a guess at a message's latency
Columns = dict[str, Any]


class Traced(Pattern):
    bursts = False
    remedy = SHORTER

    def __init__(self, spec: keys.TraceKeys, site: Site) -> None:
        given = site.gpus(spec) if spec.gpus or spec.hosts or spec.random_hosts else None
        with _uncollected():
            trace = _read(spec, site, None if given is None else len(given))
            self.hosts = _placed(trace, spec, site, given)
            compiler = _Compiler(trace, self.hosts, site, in_lockstep(spec, site))
            self._table, self.flows = compiler.table()
        self.computes = bool(compiler.busy_ns.any())
        self.trace = TracedJob(
            hosts=tuple(self.hosts.tolist()),
            busy_ns=tuple(compiler.busy_ns.tolist()),
            alone_ns=compiler.waits.alone_ticks * site.tick_ns,
            uses_gpu=trace.uses_gpu,
            notes=(*trace.notes, *compiler.doubts(), *_odd_ranks(trace, given)),
        )

    def phases(self, draws: Draws, turns: int) -> Phases:
        raise NotImplementedError("a trace is never a step of a sequence")

    def table(self, draws: Draws) -> Tasks:
        return self._table


@contextmanager
def _uncollected() -> Iterator[None]:
    """Python would spend a third of the time in looking for garbage among a trace's objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(spec: keys.TraceKeys, site: Site, gpus: int | None) -> Trace:
    path = site.document.file(spec.file)
    if is_chakra(path):
        groups = read_groups(site.document.file(spec.groups)) if spec.groups else {}
        return read_chakra(path, groups, site.gpu, (gpus or site.hosts) if spec.replicate else None)
    if path.suffix.lower() in (".bin", ".eg", ".pb"):
        remedy = "give GOAL as the text that txt2bin reads, or Chakra 0.0.4 as PREFIX.RANK.et"
        raise InputError(f"{path}: gpuvec does not read this binary format; {remedy}")
    text = read_text(path, TEXT_LIMIT)
    if text.lstrip()[:1] in ("{", "["):
        raise InputError(f"{path}: this is JSON; make PREFIX.RANK.et of it, with chakra_converter")
    goal = is_goal(path, text)
    for key in ("groups", "replicate")[: 1 + goal]:  # all ranks run an AICB file in any case
        if getattr(spec, key):
            raise site.error(key, "this is for a Chakra trace; remove it")
    return read_goal(path, text) if goal else read_aicb(path, text, gpus, site.hosts)


def _placed(trace: Trace, spec: keys.TraceKeys, site: Site, given: Ints | None) -> Ints:
    """[rank] Its host."""
    has = f"{trace.path} has {counted(trace.ranks, 'rank')}"
    if given is None:
        if trace.ranks > site.hosts:
            fewer = ", or give 'gpus' to run it with fewer replicas" * trace.alike
            problem = f"{has}, and there are only {counted(site.hosts, 'host')}"
            raise site.error("file", f"{problem}; use a larger topology{fewer}")
        if trace.ranks < site.hosts:
            site.claim("file", site.everyone[: trace.ranks].tolist())
        return site.everyone[: trace.ranks]
    if len(given) != trace.ranks:
        key = "gpus" if spec.gpus else "hosts" if spec.hosts else "random_hosts"
        missing = f", so rank {trace.ranks} is missing" * (len(given) > trace.ranks)
        repeat = ', or add "replicate": true' * is_chakra(trace.path)
        raise site.error(key, f"{has} for {len(given):,} GPUs{missing}; give one each{repeat}")
    return given


def _odd_ranks(trace: Trace, given: Ints | None) -> list[str]:
    """Nothing else shows that the file of the last rank is missing."""
    if trace.ranks_stated or given is not None or trace.ranks == 1 or trace.ranks % 2 == 0:
        return []
    found = f"{trace.path}: it has {trace.ranks:,} ranks, so rank {trace.ranks} may be missing"
    return [f"{found}; add its file, or give 'gpus' to confirm their number"]


class _Compiler:
    def __init__(self, trace: Trace, hosts: Ints, site: Site, lockstep: bool) -> None:
        self._trace, self._hosts, self._site = trace, hosts, site
        self._teams = Teams(site, lockstep)
        columns = ((x.kind, x.amount, x.src, x.dst, x.resource) for x in trace.operations)
        table = np.fromiter(columns, np.dtype((np.int64, 5)), len(trace.operations))
        self._kind, self._amount, self._src, self._dst, self._resource = table.T
        self._messages = (self._kind == Kind.SEND) & (self._src != self._dst)
        self._team, took_ns = self._plan_transfers()
        self._sends = self._messages | (self._team != NONE)
        order = rehearse(trace, took_ns.tolist())
        self.waits = find_waits(trace, order, self._sends.tolist(), site.tick_ns)
        self.busy_ns = self._busy_ns(np.array(order.ends_ns, np.int64))

    def _busy_ns(self, ends_ns: Ints) -> Ints:
        """[rank] Computations that overlap, on the `cpu`s of a GOAL rank, count once."""
        own, ranks = self._kind == Kind.COMPUTE, self._trace.ranks
        rank, ends_ns = np.tile(self._src[own], 2), ends_ns[own]
        times = np.append(ends_ns - self._amount[own], ends_ns)
        order = np.lexsort((times, rank))
        running = np.cumsum(np.where(order < len(ends_ns), 1, -1))[:-1] > 0
        busy = np.bincount(rank[order[:-1]], np.diff(times[order]) * running, ranks)
        return (np.full(ranks, busy[0]) if self._trace.alike else busy).astype(np.int64)

    def _plan_transfers(self) -> tuple[Ints, Ints]:
        """[operation] The team of a collective, and a guess at the time on an empty network."""
        trace, site, kind, servers = self._trace, self._site, self._kind, self._site.servers
        local = servers.together(self._hosts[self._src], self._hosts[self._dst])
        rate, hops = np.where(local, max(servers.rate, 1), site.host_rate), np.ones(len(kind))
        team, by_group = np.full(len(kind), NONE), {}
        for resource, ranks in trace.groups.items():
            hosts = self._hosts[ranks]
            own_rate = site.host_rate * channel_count(hosts[0], servers)
            own_rate = min(servers.rate or own_rate, own_rate)
            if servers.together(hosts[0], hosts[0, 0]).all():
                own_rate = servers.rate
            by_group[resource] = hosts, own_rate
        for number in np.flatnonzero(kind > Kind.RECEIVE).tolist():
            own = trace.operations[number]
            hosts, own_rate = by_group[own.resource]
            if hosts.shape[1] > 1:
                team[number] = self._teams.team(own.kind, own.resource, hosts)
                rate[number], hops[number] = own_rate, hosts.shape[1] / 2
            else:
                alone = "a collective in a group of one rank sends nothing; check the parallelism"
                if trace.ranks == 1 and not trace.alike:
                    alone = 'with one rank, a collective sends nothing; add "replicate": true'
                trace.note(own, alone)
        laps = 1 + (kind == Kind.ALL_REDUCE)
        sending = laps * (self._amount * 8e9 / rate + hops * _HOP_TICKS * site.tick_ns)
        took = np.where(kind <= Kind.DELAY, self._amount, 0)
        return team, np.where(self._messages | (team != NONE), sending, took).astype(np.int64)

    def doubts(self) -> list[str]:
        """PyTorch's traces seldom say that the optimizer waits for the gradients."""
        waits, sends = self.waits, self._sends
        last = {x >> 1 for number in waits.ticks for x in waits.gates[number]}
        overlaps = self._trace.from_pytorch and sends.any() and self.busy_ns.any()
        if not overlaps or sends[list(last)].any():
            return []
        return [
            f"{self._trace.path}: no computation waits for a transfer, so the "
            f"{show_time(int(self.busy_ns.max()))} of kernels hide as much communication; look "
            "at the times of single flows before you judge a network by it"
        ]

    def table(self) -> tuple[Tasks, int]:
        """And how many rows it has once it is unrolled."""
        site, waits = self._site, self.waits
        if not waits.gates:
            one = ', or add "replicate": true' * (self._trace.ranks == 1 and not self._trace.alike)
            raise InputError(
                f"{self._trace.path}: nothing in it sends a byte or takes a tick; check the file "
                f"and the number of GPUs{one}"
            )
        tasks = np.zeros(len(self._kind), np.int64)  # [operation] how many it has
        tasks[list(waits.ticks)] = 1
        tasks[self._messages] = len(self._hosts) if self._trace.alike else 1
        tasks[self._team != NONE] = self._teams.sizes[self._team[self._team != NONE]]
        site.check_room(int(tasks.sum()), SHORTER)
        operation, within = runs(tasks)
        columns, flows = self._rows(operation, within)
        own, relays, relayed = _counters(waits, tasks)
        site.check_room(flows := flows + len(relayed), "use the flow level, or " + SHORTER)
        columns |= {name: column[operation] for name, column in own._asdict().items()}
        table = make_tasks(**columns, bundles=self._teams.bundles)
        return _with_relays(table, relays, firsts(tasks)[relayed], site.tick_ns), flows

    def _rows(self, operation: Ints, within: Ints) -> tuple[Columns, int]:
        """[task] All columns but the counters'."""
        hosts, teams, kind = self._hosts, self._teams, self._kind[operation]
        work = np.zeros(len(self._kind), np.int64)
        work[list(self.waits.ticks)] = list(self.waits.ticks.values())
        message, collective = self._messages[operation], self._team[operation] != NONE
        rank = np.where(kind == Kind.RECEIVE, self._dst[operation], self._src[operation])
        src = hosts[(rank + within) % len(hosts)]
        dst = np.where(message, hosts[(self._dst[operation] + within) % len(hosts)], src)
        size = np.maximum(self._amount[operation], 1) * message
        # Two ranks' messages may overlap, so they share a hash key and not a connection.
        connection, key, steps, bundle = np.zeros((4, len(operation)), np.int64)
        connection[message] = teams.connections + np.arange(np.count_nonzero(message))
        pair = np.unique((src << 32 | dst)[message], return_inverse=True)[1]
        key[message], bundle[:] = teams.connections + pair, NONE

        given = (x[self._team != NONE] for x in (self._team, self._kind, self._amount))
        lanes, size[collective], steps[collective] = teams.tasks(*given)
        src[collective], dst[collective], bundle[collective] = lanes[:3]
        connection[collective] = key[collective] = lanes.connection
        unrolled = lanes.legs * steps[collective].clip(min=1).astype(float) - 1
        columns = {"src": src, "dst": dst, "size": size, "bundle": bundle, "steps": steps}
        columns |= {"work_ns": work[operation] * self._site.tick_ns}
        columns |= {"connection": connection, "hash_key": key}
        return columns, len(operation) + int(unrolled.sum()) * self._site.packets


def _counters(waits: Waits, tasks: Ints) -> tuple[Gates, Gates, Ints]:
    """By operation; by relay; and the operation that each relay follows.

    Operations that wait for the same signals share a counter. `gates` is given each signal and
    each such set as an operation of its own.
    """
    count, numbers = len(tasks), dict[frozenset[int], int]()
    gate = np.zeros(count, np.int64)
    gate[list(waits.gates)] = [numbers.setdefault(x, len(numbers)) for x in waits.gates.values()]
    before = np.fromiter((signal for signals in numbers for signal in signals), np.int64)
    after = 2 * count + np.repeat(np.arange(len(numbers)), [len(signals) for signals in numbers])
    raisers, computes = np.zeros((2, 2 * count + len(numbers)), np.int64)
    raisers[: 2 * count], computes[2 * np.array(list(waits.ticks), np.int64)] = tasks.repeat(2), 1
    own, relays = gates(before, after, raisers, computes)
    finished, received = own.signal_finished[: 2 * count].reshape(-1, 2).T
    received = np.maximum(received, own.signal_received[: 2 * count : 2])
    signal_of = np.zeros(len(before) + len(numbers) + 1, np.int64)  # [counter]
    signal_of[own.signal_finished] = np.arange(len(raisers))
    gate += 2 * count
    by_operation = Gates(own.wait[gate], own.threshold[gate], finished, received)
    return by_operation, relays, signal_of[relays.wait] // 2


def _with_relays(table: Tasks, relays: Gates, source: Ints, tick_ns: int) -> Tasks:
    """A relay takes a tick after a transfer. A computation's runs in its last tick instead."""
    own, count = table.rows(source), len(source)
    computes, early = own.work_ns > 0, np.maximum(own.work_ns - tick_ns, 0)
    wait = np.where(computes, own.wait, relays.wait)
    added = make_tasks(
        src=own.src,
        dst=own.src,
        size=0,
        work_ns=tick_ns,
        wait=wait,
        threshold=np.where(computes, own.threshold, relays.threshold),
        start_ns=early * (wait == NONE),
        gap_ns=early * (wait != NONE),
        signal_finished=relays.signal_finished,
        jitter_key=source,
        connection=0,
        hash_key=0,
    ).columns()
    joined: Columns = {name: np.append(x, added[name]) for name, x in table.columns().items()}
    return replace(table, **joined) if count else table
