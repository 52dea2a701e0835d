"""The types of workload: reading an entry of the scenario, and planning it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.collectives import DoubleTree, Moe, Ring, all_to_all
from gpuvec.fabric.workloads.listed import Listed, flow_list, incast
from gpuvec.fabric.workloads.pattern import Pattern, Site
from gpuvec.fabric.workloads.poisson import Poisson
from gpuvec.fabric.workloads.sequence import Compute, Sequence
from gpuvec.inputs.cells.sheet import squeeze
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.inputs.schema import validate

_MOST_NESTED = 8
_WHOLE_JOB = "this is for a whole workload; remove it, or move it out of the steps"
_BY_COMPUTE = "a step begins when the last has ended; put a 'compute' step before it instead"
_NOT_IN_STEPS = {
    **dict.fromkeys(["name", "random_hosts", "share_hosts", "background"], _WHOLE_JOB),
    **dict.fromkeys(["start", "jitter"], _BY_COMPUTE),
}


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
    "ring_all_reduce": (keys.CollectiveKeys, partial(Ring, laps=range(2))),
    "reduce_scatter": (keys.CollectiveKeys, partial(Ring, laps=range(1))),
    "all_gather": (keys.CollectiveKeys, partial(Ring, laps=range(1, 2))),
    "tree_all_reduce": (keys.TreeKeys, DoubleTree),
    "all_to_all": (keys.CollectiveKeys, all_to_all),
    "moe": (keys.MoeKeys, Moe),
    "incast": (keys.IncastKeys, incast),
    "flows": (keys.FlowListKeys, flow_list),
    "background": (keys.FlowListKeys, flow_list),
    "poisson": (keys.PoissonKeys, Poisson),
    "sequence": (keys.SequenceKeys, _sequence),
    "compute": (keys.ComputeKeys, Compute),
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
