"""Each type of workload, compiled to flows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from gpuvec.core.devices import host_memory, require_memory
from gpuvec.core.document import Document
from gpuvec.core.errors import InputError, quote, suggest
from gpuvec.core.schema import validate
from gpuvec.core.units import show_size
from gpuvec.fabric import schema
from gpuvec.fabric.clos import Ints
from gpuvec.fabric.cm_file import read_cm
from gpuvec.fabric.flows import MAX_FLOWS, NONE, Flows, join, make_flows

_BYTES_PER_FLOW = 400  # the tables, and one seed's records


@dataclass(frozen=True)
class Workload:
    """What is left to know about a workload once its flows are in the table."""

    background: bool
    ranks: int  # of a collective, and otherwise 0
    phased: bool = (
        False  # whether counter k + 1 is raised only by, and by all, flows that wait for k
    )
    name: str | None = None  # of a job that has columns of its own
    steps: int = 0  # how often a sequence is repeated, and otherwise 0


class Traffic(Protocol):
    """A scenario's workloads."""

    @property
    def workloads(self) -> tuple[Workload, ...]: ...

    @property
    def drawn(self) -> bool:
        """Whether seeds differ in their tables."""

    def flows(self, seed: int) -> Flows:
        """At least one."""


@dataclass(frozen=True)
class _Fixed:
    table: Flows
    workloads: tuple[Workload, ...]
    drawn = False

    def flows(self, seed: int) -> Flows:
        return self.table


@dataclass(frozen=True)
class _Site:
    """Where a workload stands in its scenario."""

    document: Document
    path: str
    hosts: int
    flows_before: int
    free_bytes: int  # before any table was built

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.document.source}: {self.path}.{key}: {problem}")

    def check_hosts(self, key: str, hosts: list[int]) -> None:
        if max(hosts) >= self.hosts:
            raise self.error(
                key,
                f"host {quote(max(hosts))} is out of range; "
                f"use 0 to {self.hosts - 1}, or a larger topology",
            )
        if len(set(hosts)) < len(hosts):
            [(host, _)] = Counter(hosts).most_common(1)
            raise self.error(key, f"host {host} is named twice; name each host once")

    def check_room(self, flows: int) -> None:
        total, remedy = min(self.flows_before + flows, 10**18), "use fewer hosts or rounds"
        need = total * _BYTES_PER_FLOW
        what = f"{self.document.source}: {self.path}: {total:,} flows"
        if total > MAX_FLOWS:
            raise InputError(
                f"{what} would need about {show_size(need)} of memory, "
                f"and the limit is {MAX_FLOWS:,} flows; {remedy}"
            )
        require_memory(need, self.free_bytes, what, remedy)


def _ranks(spec: schema.Collective, site: _Site) -> Ints:
    hosts = spec.hosts or list(range(site.hosts))
    site.check_hosts("hosts", hosts)
    if len(hosts) < 2:
        raise site.error("hosts", "a collective needs two hosts; use a larger topology")
    return np.array(hosts, np.int64)


def _share(size: int, parts: int, part: Ints) -> Ints:
    return size // parts + (part < size % parts)


def _phases(src: Ints, dst: Ints, size: Ints) -> Flows:
    """Flows between the pairs (src, dst), of size[phase, pair], with a barrier after each phase."""
    phase, pair = np.nonzero(size)
    return make_flows(
        src=src[pair],
        dst=dst[pair],
        size=size[phase, pair],
        wait=np.where(phase > 0, phase - 1, NONE),
        threshold=np.where(phase > 0, np.bincount(phase)[phase - 1], 0),
        signal_finished=phase,
        connection=pair,
        hash_key=pair,
    )


def _ring_all_reduce(spec: schema.Collective, site: _Site) -> Flows:
    hosts = _ranks(spec, site)
    n = len(hosts)
    site.check_room(spec.rounds * 2 * (n - 1) * n)
    step, rank = np.ogrid[: 2 * (n - 1), :n]
    size = _share(spec.size, n, (rank - step) % n)
    return _phases(hosts, np.roll(hosts, -1), np.tile(size, (spec.rounds, 1)))


def _all_to_all(spec: schema.Collective, site: _Site) -> Flows:
    hosts = _ranks(spec, site)
    n = len(hosts)
    site.check_room(spec.rounds * n * (n - 1))
    # Each rank begins with the next one, so that they do not all send to rank 0 first.
    rank, peer = np.divmod(np.arange(n * (n - 1)), n - 1)
    size = np.tile(_share(spec.size, n - 1, peer), (spec.rounds, 1))
    return _phases(hosts[rank], hosts[(rank + 1 + peer) % n], size)


def _incast(spec: schema.Incast, site: _Site) -> Flows:
    site.check_hosts("receiver", [spec.receiver])
    senders = spec.senders or [host for host in range(site.hosts) if host != spec.receiver]
    if not senders:
        raise site.error("senders", "an incast needs two hosts; use a larger topology")
    site.check_hosts("senders", senders)
    if spec.receiver in senders:
        raise site.error("senders", f"host {spec.receiver} is the receiver; leave it out here")
    return make_flows(src=senders, dst=spec.receiver, size=spec.size)


def _flow_list(spec: schema.FlowList, site: _Site) -> Flows:
    if spec.flows is None:
        return read_cm(site.document.file(str(spec.file)), site.hosts, spec.start_unit)
    for index, flow in enumerate(spec.flows):
        if flow.src == flow.dst:
            raise site.error(f"flows.{index}", f"host {flow.src} sends to itself; name two hosts")
        site.check_hosts(f"flows.{index}", [flow.src, flow.dst])
    return make_flows(
        src=[flow.src for flow in spec.flows],
        dst=[flow.dst for flow in spec.flows],
        size=[flow.size for flow in spec.flows],
        start_ns=[flow.start for flow in spec.flows],
    )


_TYPES: dict[str, tuple[type[schema.Workload], Callable[[Any, _Site], Flows]]] = {
    "ring_all_reduce": (schema.Collective, _ring_all_reduce),
    "all_to_all": (schema.Collective, _all_to_all),
    "incast": (schema.Incast, _incast),
    "flows": (schema.FlowList, _flow_list),
    "background": (schema.FlowList, _flow_list),
}


def read_workload(entry: dict[str, Any], document: Document, path: str) -> schema.Workload:
    name = _type_of(entry)
    if name not in _TYPES:
        problem = f"{quote(entry['type'])} is not supported" if name else "this key is required"
        raise InputError(f"{document.source}: {path}.type: {problem}; {suggest(name, _TYPES)}")
    return validate(_TYPES[name][0], entry, document, path)


def _type_of(entry: dict[str, Any]) -> str:
    return str(entry.get("type", "")).strip().lower()


def compile_workloads(
    entries: list[dict[str, Any]], hosts: int, host_rate: int, document: Document
) -> Traffic:
    tables, workloads, total, free_bytes = [], [], 0, host_memory()
    for index, entry in enumerate(entries):
        site = _Site(document, f"workloads.{index}", hosts, total, free_bytes)
        name, spec = _type_of(entry), read_workload(entry, document, site.path)
        table = _TYPES[name][1](spec, site)
        site.check_room(len(table))
        total += len(table)
        jitter = np.where(table.wait == NONE, spec.jitter, 0)
        tables.append(replace(table, start_ns=table.start_ns + spec.start, jitter_ns=jitter))
        ranks = len(_ranks(spec, site)) if isinstance(spec, schema.Collective) else 0
        workloads.append(Workload(background=name == "background", ranks=ranks, phased=ranks > 0))
    return _Fixed(join(tables), tuple(workloads))
