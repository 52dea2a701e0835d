"""Tells the user of what jobs ask for that the pool cannot give, or that it does not use."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvec.inputs.errors import InputError, quote, suggest, warn
from gpuvec.inputs.units import counted
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import SHARE_ONE

_MOST_NAMED = 4  # types that no host has
_MOST_LEVELS = 32  # of priority that people set


def report_unserved(scenario: Scenario) -> None:
    """Warns, but refuses a client's type that no host has, which can only be a slip."""
    _ = scenario.users  # whose errors come before any warning
    source = scenario.document.source
    slips = *_unknown_users(scenario), *_idle_types(scenario), *_computed_priorities(scenario)
    warn(*(f"{source}: {text}" for text in slips))
    warn(*_unused(scenario), *_unknown_types(scenario), *_unplaceable(scenario))


def _those(scenario: Scenario, which: Any) -> str:
    """Where some origins are, and what they are called."""
    first, count = int(np.argmax(which)), int(np.sum(which))
    if not (log := scenario.log):
        group = scenario.asked.types.codes[first]
        return f"{scenario.document.source}: clients.{group}: its jobs"
    file = scenario.document.file(scenario.spec.jobs.file) if scenario.spec.jobs else "jobs"
    line = "" if log.lines is None else f", line {log.lines[first]}"
    name = f"job {quote(log.ids[first])}" if log.ids else "this job"
    return f"{file}{line}: {name}{f' and {count - 1:,} more' * (count > 1)}"


def _unused(scenario: Scenario) -> Iterator[str]:
    asked = scenario.asked
    typed = np.array(list(map(bool, asked.types.names)), bool)[asked.types.codes]
    if typed.any() and not any(scenario.types):
        yield (
            f"{_those(scenario, typed)} named a GPU type, and types are not used, since no host "
            "has one; give each group of hosts a 'type'"
        )
    if not scenario.sharing and (fractional := asked.parts < asked.gpus * SHARE_ONE).any():
        yield (
            f"{_those(scenario, fractional)} asked for fractions of a GPU, which are rounded up to "
            "whole ones; to let jobs share a GPU, set scheduler.sharing=true"
        )
    if len(scenario.hosts) == 1 and (several := np.minimum(asked.nodes, asked.gpus) > 1).any():
        yield (
            f"{_those(scenario, several)} asked for several nodes, and node counts are not used, "
            "since a pool of one host stands for a count of GPUs; list the real hosts"
        )


def _unknown_types(scenario: Scenario) -> Iterator[str]:
    if not (types := [name for name in scenario.types if name]):
        return
    known, (codes, names) = {name.casefold() for name in types}, scenario.asked.types
    unknown: dict[str, list[int]] = {}
    for code in np.unique(codes).tolist():
        for name in names[code]:
            if name.casefold() not in known:
                unknown.setdefault(name, []).append(code)
    for name, own in list(unknown.items())[:_MOST_NAMED]:
        named, hint = np.isin(codes, own), suggest(name, types)
        problem = f"the GPU type {quote(name)}, which no host has"
        if not scenario.log:
            raise InputError(f"{_those(scenario, named)} ask for {problem}; {hint}")
        if (stranded := named & (scenario.requests.types == 0)).any():
            remedy = "To ignore the log's types, set jobs.columns.gpu_type=null"
            yield f"{_those(scenario, stranded)} will be rejected, for {problem}; {hint} {remedy}"
        else:
            yield f"{_those(scenario, named)} also accepted {problem}; {hint}"
    if (more := len(unknown) - _MOST_NAMED) > 0:
        yield f"{scenario.document.source}: jobs: {more:,} more of the log's types are no host's"


def _unplaceable(scenario: Scenario) -> Iterator[str]:
    """Jobs that are larger than the whole pool are left to the remark on rejected work."""
    needs, own = scenario.needs, scenario.requests
    turned_away = ~scenario.accepted & (own.gpus <= scenario.gpus) & (own.types > 0)
    feasible = needs.feasible[needs.of_origin]
    if (which := turned_away & feasible).any():
        yield (
            f"{_those(scenario, which)} will be rejected, for {own.gpus[which][0]:,} GPUs, which "
            "is above the user's cap; raise the cap"
        )
    if (which := turned_away & ~feasible).any():
        first = int(which.argmax())
        accepted = scenario.asked.types.names[scenario.asked.types.codes[first]]
        of_type = f" of type {' or '.join(map(quote, accepted))}" * (
            bool(accepted) and any(scenario.types)
        )
        nodes = int(own.nodes[first])
        on_nodes = f" on {counted(nodes, 'node')}" * (nodes > 0)
        ignore = ", or set jobs.columns.nodes=null" * bool(scenario.log and nodes)
        yield (
            f"{_those(scenario, which)} will be rejected, as the hosts cannot give "
            f"{own.gpus[first]:,} GPUs{of_type}{on_nodes}; add hosts that can{ignore}"
        )


def _idle_types(scenario: Scenario) -> Iterator[str]:
    """A log of Slurm's holds each job to the type that it ran on, which no newer host has."""
    if not len(bits := scenario.requests.types):
        return
    accepted = int(np.bitwise_or.reduce(bits))
    remedy = "set jobs.columns.gpu_type=null" if scenario.log else "add it to a client's gpu_type"
    for bit in np.unique(scenario.host_columns.type).tolist():
        if accepted and not accepted >> bit & 1:
            name = f"type {quote(scenario.types[bit])}" if scenario.types[bit] else "no type"
            yield f"hosts: no job accepts those of {name}, so they stay idle; to use them, {remedy}"


def _computed_priorities(scenario: Scenario) -> Iterator[str]:
    if not (scenario.log and scenario.queue.name == "priority"):
        return
    weighs = bool(scenario.preemption) or dict(scenario.queue).get("priority_weight")
    if weighs and (levels := len(np.unique(scenario.requests.priority))) > _MOST_LEVELS:
        yield (
            f"jobs: the log has {levels:,} different priorities, like those that Slurm computes "
            "from age and fair share, which would count twice and let jobs of one QOS preempt each "
            "other; map QOS names in jobs.priorities, or set jobs.columns.priority=null"
        )


def _unknown_users(scenario: Scenario) -> Iterator[str]:
    submitters = dict.fromkeys(scenario.asked.users.names)
    idle = [user.name for user in scenario.spec.users if user.name not in submitters]
    if idle:
        named = [name for name in submitters if name]
        hint = suggest(idle[0], named[:1000])[:200] if named else "the jobs name no users"
        others = f", nor {len(idle) - 1:,} more" * (len(idle) > 1)
        yield f"users: no job has the user {quote(idle[0])}{others}; {hint}"
