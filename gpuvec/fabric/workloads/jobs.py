"""The entries of `workloads` as jobs: their names, their hosts, and whether they all fit."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.keys import MAX_TIME_NS
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.catalogue import plan, read_workload
from gpuvec.fabric.workloads.listed import Listed
from gpuvec.fabric.workloads.pattern import Pattern
from gpuvec.fabric.workloads.poisson import Poisson
from gpuvec.fabric.workloads.site import Site
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_time

MAX_STEPS = 100_000  # as written, in all sequences
MAX_EXPERTS = 50_000_000  # see `Pattern.experts`
_MAX_JITTER_NS = 10**9


@dataclass(frozen=True)
class Workload:
    """What is left to know about a workload once its flows are in the table.

    Only unnamed background may have no flows there.
    """

    background: bool
    ranks: int  # the hosts in its collectives, if it has any
    phased: bool = False  # whether the flows that wait for counter k all end before k + 1 is met
    drawn: bool = False  # whether seeds differ in its flows, other than by their hosts
    experts: int = 0  # whose popularity a seed draws, counted anew in each round
    name: str | None = None  # of a job that has columns of its own
    steps: int = 0  # how often a sequence is repeated, and otherwise 0
    bus_bytes: float = 0.0  # what nccl-tests divides by the time, for all its collectives
    start_ns: int = 0  # before any computation that it begins with
    tail_ns: int = 0  # the computation after its last flow


class Job(NamedTuple):
    workload: Workload
    pattern: Pattern
    jitter_ns: int
    random_hosts: int  # or 0
    share_hosts: bool


class Room(NamedTuple):
    """Where jobs may be placed at random."""

    hosts: int
    unlisted: Ints


def plan_jobs(entries: list[dict[str, Any]], site: Site) -> tuple[list[Job], Room]:
    if (steps := _count_steps(entries)) > MAX_STEPS:
        raise InputError(
            f"{site.document.source}: {site.path}: {steps:,} steps, and the limit is "
            f"{MAX_STEPS:,}; write those that recur once, with 'repeat'"
        )
    specs = [read_workload(e, site.document, site.at(i).path) for i, e in enumerate(entries)]
    _check_names(specs, site)
    optional = [isinstance(s, keys.Poisson) and s.background and not s.name for s in specs]
    if all(optional):  # a run needs a flow
        optional[next((i for i, s in enumerate(specs) if getattr(s, "load", 0)), 0)] = False
    patterns, flows, experts = [], 0, 0
    for index, spec in enumerate(specs):
        patterns.append(pattern := _plan(spec, site.at(index), optional[index]))
        flows += pattern.flows
        site.at(index).check_room(flows, pattern.remedy)
        if (experts := experts + pattern.experts) > MAX_EXPERTS:
            raise site.error(
                str(index),
                f"its rounds bring the experts drawn to {experts:,}, and the limit is "
                f"{MAX_EXPERTS:,}; use fewer rounds or a lower 'experts_per_host'",
            )
    room = Room(site.hosts, np.setdiff1d(np.arange(site.hosts), list(site.listed)))
    _check_placement(specs, room, site)
    return [_job(spec, patterns[i], site.at(i)) for i, spec in enumerate(specs)], room


def _count_steps(entries: list[Any]) -> int:
    """In entries that are not yet checked."""
    lists = (entry.get("steps") for entry in entries if isinstance(entry, dict))
    return sum(len(steps) + _count_steps(steps) for steps in lists if isinstance(steps, list))


def _plan(spec: keys.Job, site: Site, optional: bool) -> Pattern:
    if spec.random_hosts:
        if spec.random_hosts > site.hosts:
            raise site.error(
                "random_hosts",
                f"there are only {site.hosts} hosts; use fewer, or a larger topology",
            )
        site = replace(site, hosts=spec.random_hosts, at_random=True, listed=set())
    return Poisson(spec, site, optional) if isinstance(spec, keys.Poisson) else plan(spec, site)


def _job(spec: keys.Job, pattern: Pattern, site: Site) -> Job:
    pauses = pattern.pauses()
    for key, longest, most in zip(
        ("time", "jitter"), pauses.max(axis=0), (MAX_TIME_NS, _MAX_JITTER_NS), strict=True
    ):
        if longest > most:
            raise site.error(
                "steps",
                f"'compute' steps in a row have a '{key}' of {show_time(longest)} between them; "
                f"use at most {show_time(most)}",
            )
    workload = Workload(
        background=spec.type == "background" or getattr(spec, "background", False),
        ranks=len(pattern.ranks),
        phased=pattern.bursts and not isinstance(pattern, Listed),
        drawn=pattern.drawn,
        experts=pattern.experts,
        name=spec.name,
        steps=getattr(spec, "repeat", 0),
        bus_bytes=pattern.bus_bytes,
        start_ns=spec.start,
        tail_ns=int(pauses[-1, 0]),
    )
    return Job(workload, pattern, spec.jitter, spec.random_hosts or 0, spec.share_hosts)


def _check_names(specs: list[keys.Job], site: Site) -> None:
    first: dict[str, int] = {}
    for index, spec in enumerate(specs):
        if spec.name and first.setdefault(spec.name, index) != index:
            raise site.error(
                f"{index}.name",
                f"workloads.{first[spec.name]} is named '{spec.name}' too; give each its own name",
            )


def _check_placement(specs: list[keys.Job], room: Room, site: Site) -> None:
    left = len(room.unlisted)
    for index, spec in enumerate(specs):
        if spec.random_hosts and not spec.share_hosts:
            if spec.random_hosts > left:
                raise site.error(
                    f"{index}.random_hosts",
                    f"other workloads leave {left} of the {room.hosts} hosts; "
                    'use fewer, or add "share_hosts": true',
                )
            left -= spec.random_hosts
