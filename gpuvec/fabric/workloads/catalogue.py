"""The types of workload, and the way from a scenario's entries to its one table of flows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.keys import MAX_TIME_NS
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.tasks import Tasks, Traffic, Workload, close_up, join
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.collectives import Moe, SendRecv, all_to_all, broadcast, ring, tree
from gpuvec.fabric.workloads.listed import Listed, flow_list, incast
from gpuvec.fabric.workloads.pattern import Draws, Machine, Pattern, Site
from gpuvec.fabric.workloads.poisson import Poisson
from gpuvec.fabric.workloads.sequence import Compute, Sequence
from gpuvec.fabric.workloads.trace.job import Traced
from gpuvec.fabric.workloads.training.job import Training
from gpuvec.fabric.workloads.unrolling import unrolled
from gpuvec.inputs.cells.sheet import squeeze
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, check_limit, quote, suggest
from gpuvec.inputs.schema import validate
from gpuvec.inputs.units import show_time
from gpuvec.runtime.devices import host_memory

_MOST_NESTED = 8
_WHOLE_JOB = "this is for a whole workload; remove it, or move it out of the steps"
_BY_COMPUTE = "a step begins when the last has ended; put a 'compute' step before it instead"
_NOT_IN_STEPS = {
    **dict.fromkeys(["name", "random_hosts", "share_hosts", "background"], _WHOLE_JOB),
    **dict.fromkeys(["start", "jitter"], _BY_COMPUTE),
}
MAX_STEPS = 100_000  # as written, in all sequences
MAX_EXPERTS = 50_000_000  # see `Pattern.experts`
_LONGEST_PAUSE = {"time": MAX_TIME_NS, "jitter": 10**9}


def _sequence(spec: keys.SequenceKeys, site: Site) -> Sequence:
    inside = replace(site, everyone=site.ranks(spec.hosts)) if spec.hosts else site
    inside, steps, flows = inside.at("steps"), [], 0
    for index, entry in enumerate(spec.steps):
        steps.append(step := plan(entry, inside.at(index)))
        # Planning a step takes memory too, so a list of too many flows is not planned to its end.
        site.check_room(flows := flows + step.flows, Sequence.remedy)
        if isinstance(step, Listed) and step.triggered:
            raise inside.error(
                f"{index}.file",
                "a step's flows cannot have triggers; make it a workload of its own",
            )
    if not any(step.flows for step in steps):
        raise site.error("steps", "no step sends anything; add one, such as a 'ring_all_reduce'")
    return Sequence(steps, spec.repeat)


_TYPES: dict[str, tuple[type[keys.StepKeys], Callable[[Any, Site], Pattern]]] = {
    "ring_all_reduce": (keys.CollectiveKeys, partial(ring, laps=range(2))),
    "reduce_scatter": (keys.CollectiveKeys, partial(ring, laps=range(1))),
    "all_gather": (keys.CollectiveKeys, partial(ring, laps=range(1, 2))),
    "tree_all_reduce": (keys.SegmentedKeys, tree),
    "broadcast": (keys.SegmentedKeys, broadcast),
    "send_recv": (keys.CollectiveKeys, SendRecv),
    "all_to_all": (keys.CollectiveKeys, all_to_all),
    "moe": (keys.MoeKeys, Moe),
    "incast": (keys.IncastKeys, incast),
    "flows": (keys.FlowListKeys, flow_list),
    "background": (keys.FlowListKeys, flow_list),
    "poisson": (keys.PoissonKeys, Poisson),
    "sequence": (keys.SequenceKeys, _sequence),
    "compute": (keys.ComputeKeys, Compute),
    "training": (keys.TrainingKeys, Training),
    "trace": (keys.TraceKeys, Traced),
}


def plan(spec: keys.StepKeys, site: Site) -> Pattern:
    return _TYPES[spec.type][1](spec, site)


def read_workload(entry: object, site: Site, depth: int = 0) -> Any:
    """Returns an entry's checked keys, with its type in lower case and any steps read too."""
    where = f"{site.document.source}: {site.path}"
    if not isinstance(entry, dict):
        raise InputError(f"{where}: {quote(entry)} should be an object, in {{braces}}")
    name = str(entry.get("type", "")).strip().lower()
    if name not in _TYPES:
        problem = f"{quote(entry['type'])} is not supported" if name else "this key is required"
        raise site.error("type", f"{problem}; {_suggest_type(name)}")
    spec = validate(_TYPES[name][0], entry | {"type": name}, site.document, site.path)
    if not depth and name == "compute":
        raise site.error("type", "'compute' is a step; put it among the 'steps' of a 'sequence'")
    if depth and isinstance(spec, keys.WorkloadKeys):
        if name == "background":
            raise site.error("type", "the next step waits for this one; use 'flows'")
        if name == "training":
            raise site.error("type", "this is a whole job; move it out, and give it 'steps'")
        if name == "trace":
            raise site.error("type", "this is a whole job; move it out of the steps")
        for key, problem in _NOT_IN_STEPS.items():
            if key in entry:
                raise site.error(key, problem)
    if not isinstance(spec, keys.SequenceKeys):
        return spec
    if depth == _MOST_NESTED:
        raise InputError(f"{where}: nested too deeply; use at most {_MOST_NESTED} levels")
    steps = [read_workload(x, site.at(f"steps.{i}"), depth + 1) for i, x in enumerate(spec.steps)]
    return spec.model_copy(update={"steps": steps})


def _suggest_type(name: str) -> str:
    """'allreduce' is as near to the tree as to the ring, so both are offered."""
    fitting = [f"'{known}'" for known in _TYPES if squeeze(name) in squeeze(known)]
    return f"did you mean {' or '.join(fitting)}?" if len(fitting) == 2 else suggest(name, _TYPES)


def compile_workloads(
    entries: list[dict[str, Any]], machine: Machine, document: Document
) -> tuple[tuple[Workload, ...], Tasks | Traffic]:
    """Returns the workloads, and their flows or what draws them. It sizes all before it builds."""
    site = Site(
        **vars(machine),
        document=document,
        path="workloads",
        free_bytes=host_memory(),
        everyone=machine.numbers,
    )
    where, once = f"{document.source}: workloads", "write those that recur once, with 'repeat'"
    check_limit(_count_steps(entries), MAX_STEPS, where, "steps", once)
    specs = _named([read_workload(x, site.at(index)) for index, x in enumerate(entries)], site)
    optional = [isinstance(s, keys.PoissonKeys) and s.background and not s.name for s in specs]
    if all(optional):  # a run needs a flow
        optional[next((i for i, s in enumerate(specs) if getattr(s, "load", 0)), 0)] = False
    planned, flows, experts = {}, 0, 0
    # A job that only counts its GPUs gets those that the others leave.
    for index, spec in sorted(enumerate(specs), key=lambda job: bool(getattr(job[1], "gpus", 0))):
        planned[index] = pattern = _plan(spec, site.at(index), optional[index])
        flows += pattern.flows
        site.at(index).check_room(flows, pattern.remedy)
        experts += pattern.experts
        fewer = "use fewer rounds or a lower 'experts_per_host'"
        check_limit(experts, MAX_EXPERTS, f"{where}.{index}", "experts drawn in all rounds", fewer)
    jobs = [(spec, planned[index]) for index, spec in enumerate(specs)]
    size = machine.servers.size
    unlisted = np.setdiff1d(site.everyone // size, np.array(list(site.listed), np.int64) // size)
    _check_placement(specs, len(unlisted), site)
    _check_gpus(jobs, site)
    workloads = tuple(_describe(*job, site.at(i)) for i, job in enumerate(jobs))
    fixed = {i: _table(*job, Draws(0)) for i, job in enumerate(jobs) if not planned[i].drawn}
    if any(pattern.drawn or spec.random_hosts for spec, pattern in jobs):
        return workloads, _Drawn(jobs, fixed, machine, unlisted)
    return workloads, _joined(list(fixed.values()), machine)


def _joined(tables: list[Tasks], machine: Machine) -> Tasks:
    table = join(tables)
    return unrolled(table) if machine.packets else table


def _count_steps(entries: list[Any]) -> int:
    """In entries that are not yet checked."""
    lists = (entry.get("steps") for entry in entries if isinstance(entry, dict))
    return sum(len(steps) + _count_steps(steps) for steps in lists if isinstance(steps, list))


def _plan(spec: keys.WorkloadKeys, site: Site, optional: bool) -> Pattern:
    if hosts := spec.random_hosts:
        if hosts > site.hosts:
            raise site.error(
                "random_hosts",
                f"there are only {site.hosts} hosts; use fewer, or a larger topology",
            )
        site = replace(
            site, hosts=hosts, gaps=(), everyone=np.arange(hosts), at_random=True, listed=set()
        )
    return Poisson(spec, site, optional) if isinstance(spec, keys.PoissonKeys) else plan(spec, site)


def _describe(spec: keys.WorkloadKeys, pattern: Pattern, site: Site) -> Workload:
    for (key, most), longest in zip(_LONGEST_PAUSE.items(), pattern.pauses.max(0), strict=True):
        if longest > most:
            raise site.error(
                "steps",
                f"'compute' steps in a row have a '{key}' of {show_time(longest)} between them; "
                f"use at most {show_time(most)}",
            )
    repeats = 1 if pattern.trace else getattr(spec, "repeat", 0)
    return Workload(
        spec=spec,
        background=spec.type == "background" or getattr(spec, "background", False),
        ranks=len(pattern.ranks),
        phased=pattern.bursts and not isinstance(pattern, Listed),
        from_ns3=isinstance(pattern, Listed) and pattern.from_ns3,
        drawn=pattern.drawn,
        experts=pattern.experts,
        steps=spec.steps if isinstance(spec, keys.TrainingKeys) else repeats,
        training=pattern.training,
        trace=pattern.trace,
        bus_bytes=pattern.bus_bytes,
        tail_ns=int(pattern.pauses[-1, 0]),
    )


def _named(specs: list[keys.WorkloadKeys], site: Site) -> list[keys.WorkloadKeys]:
    """A training job's results are in columns of its own, so it has a name in any case."""
    first: dict[str, int] = {}
    training = [i for i, spec in enumerate(specs) if isinstance(spec, keys.TrainingKeys)]
    for index in training:
        name = specs[index].name or "training" + str(index) * (len(training) > 1)
        specs[index] = specs[index].model_copy(update={"name": name})
    for index, spec in enumerate(specs):
        if spec.name and first.setdefault(spec.name, index) != index:
            raise site.error(
                f"{index}.name",
                f"workloads.{first[spec.name]} is named '{spec.name}' too; give each its own name",
            )
    return specs


def _check_placement(specs: list[keys.WorkloadKeys], left: int, site: Site) -> None:
    """Random jobs take whole servers, of which `left` are free. With none, a host is a server."""
    size = site.servers.size
    for index, spec in enumerate(specs):
        if spec.random_hosts and not spec.share_hosts:
            if spec.random_hosts > left * size:
                share = ', or add "share_hosts": true' * (spec.type != "training")
                raise site.error(
                    f"{index}.random_hosts",
                    f"other workloads leave {left * size} of the {site.hosts} hosts"
                    f"{' in whole servers' * (size > 1)}; use fewer{share}",
                )
            left -= -(-spec.random_hosts // size)


def _check_gpus(jobs: list[tuple[keys.WorkloadKeys, Pattern]], site: Site) -> None:
    """Two jobs' computations on one GPU would not wait for each other."""
    computing = {
        index: job
        for index, (_, job) in enumerate(jobs)
        if isinstance(job, Training) or (isinstance(job, Traced) and job.computes)
    }
    taken = np.zeros(site.hosts + len(site.gaps), bool)
    other = "training job" + " or trace" * any(job.trace for job in computing.values())
    for index, job in computing.items():
        placed = job.hosts[: 0 if jobs[index][0].random_hosts else None]
        shared = len(placed) == site.hosts or jobs[index][0].share_hosts
        if taken[placed].any() or (shared and len(computing) > 1):
            raise site.error(
                f"{index}.hosts",
                f"another {other} is on some of these GPUs; give each job its own 'gpus', "
                "'hosts' or 'random_hosts'",
            )
        taken[placed] = True


@dataclass(frozen=True)
class _Drawn:
    jobs: list[tuple[keys.WorkloadKeys, Pattern]]
    fixed: dict[int, Tasks]  # by job: the tables that are the same for all seeds, but for hosts
    machine: Machine
    unlisted: Ints  # the servers that no workload names a host of, where random jobs are placed

    @property
    def shifts(self) -> bool:
        *earlier, last = (pattern for _, pattern in self.jobs)
        return any(x.drawn for x in earlier) or (last.drawn and not isinstance(last, Poisson))

    def flows(self, seed: int) -> Tasks:
        return self.tables(np.array([seed], np.uint32)).of_seed(0)

    def tables(self, seeds: NDArray[np.uint32]) -> Tasks:
        draws, tables = Draws(seeds), []
        vacant, size = draws.shuffled(self.unlisted), self.machine.servers.size
        for index, (spec, pattern) in enumerate(self.jobs):
            table = _table(spec, pattern, draws.part(index)) if pattern.drawn else self.fixed[index]
            if spec.random_hosts:
                if spec.share_hosts:
                    servers = draws.part(index).shuffled(self.machine.numbers[::size] // size)
                else:
                    servers, vacant = np.split(vacant, [-(-spec.random_hosts // size)], axis=1)
                hosts = servers[..., None] * size + np.arange(size)
                table = table.on_hosts(hosts.reshape(len(seeds), -1))
            tables.append(table)
        return close_up(_joined(tables, self.machine))


def _table(spec: keys.WorkloadKeys, pattern: Pattern, draws: Draws) -> Tasks:
    table = pattern.table(draws)
    if spec.start:
        table = replace(table, start_ns=table.start_ns + spec.start)
    if spec.jitter and not pattern.training:  # which has spread it over its computations
        table = replace(table, jitter_ns=table.jitter_ns + spec.jitter * (table.wait == NONE))
    return table
