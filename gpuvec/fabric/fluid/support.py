"""What the fluid model can see. Whatever is not listed here is refused."""

import re
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.settings import setting
from gpuvec.fabric.workloads import read_workload
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.schema import validate

METRICS = (
    *("completion_us", "fct_p50_us", "fct_p95_us", "fct_p99_us", "slowdown_mean", "slowdown_p99"),
    *("bus_bandwidth_gbytes_per_s", "retried_bytes", "queue_mean_bytes"),
)
SIZE = re.compile(r"workloads\.(\d+)(?:\.flows\.(\d+))?\.size")
_PER_SPINE = re.compile(r"(routing\.weights|topology\.uplink_bandwidth)(?:\.(\d+))?")
_SCALARS = (
    *("topology.bandwidth", "topology.buffer"),
    *("topology.delay", "topology.uplink_delay", "topology.switch_delay"),
    *("transport.window", "transport.chunk", "transport.header", "transport.retry_delay"),
)

# The keys that the model follows, or that cannot change its metrics, by section.
_KEYS = {
    "": "kind version description seed time_limit topology transport routing workloads energy",
    "topology": "file leaves spines hosts_per_leaf pods cores bandwidth uplink_bandwidth "
    "core_bandwidth delay uplink_delay core_delay switch_delay buffer",
    "transport": "chunk header window retry_delay control ecn",
    "routing": "policy weights detection_delay telemetry_interval telemetry_delay processing_delay "
    "flowlet cooldown hysteresis candidates move_probability score",
    "workloads": "type name start jitter size hosts rounds segments receiver senders flows file "
    "start_unit",
}
_POLICIES = ("ecmp", "spray")
_CONTROLS = ("fixed",)
_WORKLOADS = (
    *("ring_all_reduce", "reduce_scatter", "all_gather", "tree_all_reduce", "all_to_all"),
    *("incast", "flows", "background"),
)


def check(scenario: Scenario, paths: Sequence[str], metric: str) -> None:
    """Raises an InputError that names every path, metric and feature that the model cannot see."""
    source = scenario.document.source
    for path in paths:
        setting(scenario, path)
    problems = [
        *_features(scenario),
        *((path, why) for path in paths if (why := _unseen(scenario, path, paths))),
        *([(metric, why)] if (why := _unmeasured(scenario, metric)) else []),
    ]
    if problems:
        listed = ", ".join(f"{name} ({why})" for name, why in problems)
        raise InputError(f"{source}: the fluid model cannot see {listed}; {_REMEDY}")


_REMEDY = "use the paired gradient"


def _features(scenario: Scenario) -> Iterator[tuple[str, str]]:
    document, clos = scenario.document, scenario.network.clos
    spec = validate(keys.Fabric, document.content, document)
    sections: dict[str, BaseModel] = {"": spec}
    sections |= {f"{name}.": getattr(spec, name) for name in ("topology", "transport", "routing")}
    choices = [
        ("routing.policy", spec.routing.policy, _POLICIES),
        ("transport.control", spec.transport.control, _CONTROLS),
    ]
    for index, entry in enumerate(spec.workloads):
        workload = read_workload(entry, document, f"workloads.{index}")
        choices.append((f"workloads.{index}.type", workload.type, _WORKLOADS))
        if workload.type in _WORKLOADS:
            sections[f"workloads.{index}."] = workload
    for path, choice, known in choices:
        if choice not in known:
            yield f"{path} '{choice}'", f"it has {', '.join(known)}"
    for prefix, section in sections.items():
        for key, field in type(section).model_fields.items():
            given = getattr(section, key) != field.get_default(call_default_factory=True)
            if given and key not in _KEYS[prefix.split(".")[0]].split():
                yield prefix + key, "it has no such feature"
    if clos.cores:
        yield "three tiers", "it has leaves and spines only"


def _unseen(scenario: Scenario, path: str, paths: Sequence[str]) -> str | None:
    flows, clos, routing = scenario.flows, scenario.network.clos, scenario.routing
    per_spine = _PER_SPINE.fullmatch(path)
    if not (per_spine or path in _SCALARS or SIZE.fullmatch(path)):
        return "it is not one of its parameters"
    if (per_spine or "uplink" in path) and clos.share_a_leaf(flows.src, flows.dst).all():
        return "no flow crosses a spine"
    if not per_spine:
        return None
    whole, entry = per_spine.groups()
    weights = routing.weights or [1.0] * clos.spines
    if entry and whole in paths:
        return f"{whole} sets it too"
    if whole == "routing.weights":
        if routing.policy == "ecmp":
            return "under ecmp, weights act only through a discrete choice of spine"
        others = [spine for spine in range(clos.spines) if entry and spine != int(entry)]
        rivals = any(weights[spine] or f"{whole}.{spine}" in paths for spine in others)
        if clos.spines == 1 or (entry and not rivals):
            return "one spine carries all the traffic, whatever its weight"
    elif entry and not weights[int(entry)] and not one_uplink_rate(scenario):
        tuned = {"routing.weights", f"routing.weights.{entry}"} & set(paths)
        return None if tuned else "that spine's weight is 0"
    return None


def one_uplink_rate(scenario: Scenario) -> bool:
    """Whether `uplink_bandwidth` is a list of one, whose entry is the rate of every spine."""
    return len(topology_keys(scenario).uplink_bandwidth or ()) == 1


def topology_keys(scenario: Scenario) -> keys.Topology:
    return validate(keys.Fabric, scenario.document.content, scenario.document).topology


def _unmeasured(scenario: Scenario, metric: str) -> str | None:
    if metric not in METRICS:
        return f"it gives {', '.join(METRICS)}"
    if metric == "completion_us" and all(workload.background for workload in scenario.workloads):
        return "every workload is background"
    if metric.startswith("bus_") and not any(workload.ranks for workload in scenario.workloads):
        return "there is no collective"
    return None
