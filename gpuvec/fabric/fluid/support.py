"""What the fluid model can see. Whatever is not listed here is refused, with no need of JAX."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.inputs.errors import InputError

METRICS = (
    *("completion_us", "fct_p50_us", "fct_p95_us", "fct_p99_us", "slowdown_mean", "slowdown_p99"),
    *("bus_bandwidth_gbytes_per_s", "retried_bytes", "queue_mean_bytes"),
)
SIZE = re.compile(r"workloads\.(\d+)(?:\.flows\.(\d+))?\.size")
_LISTS = re.compile(r"(routing\.weights|topology\.uplink_bandwidth)(?:\.(\d+))?")
_SCALARS = (
    *("topology.bandwidth", "topology.buffer"),
    *("topology.delay", "topology.uplink_delay", "topology.switch_delay"),
    *("transport.window", "transport.chunk", "transport.header", "transport.retry_delay"),
)

# The keys that the model follows, or that cannot change its metrics, by section.
_KEYS = {
    "": "kind version description seed time_limit fidelity topology transport routing workloads "
    "energy",
    "topology": "file leaves spines hosts_per_leaf pods cores bandwidth uplink_bandwidth "
    "core_bandwidth delay uplink_delay core_delay switch_delay buffer queue shared_buffer pfc",
    "transport": "chunk header window retry_delay recovery control ecn dcqcn nscc",
    "routing": "policy weights detection_delay telemetry_interval telemetry_delay processing_delay "
    "score",
    "workloads": "type name start jitter size hosts rounds segments receiver senders flows file "
    "start_unit",
}
_ROUTERS = [name for name, router in ROUTERS.items() if router.draws_per]
_CONTROLS = [name for name, control in CONTROLS.items() if control.fixed_window]
# The parameters of the other routers, which cannot act under those.
_IDLE = [key for router in ROUTERS.values() if not router.draws_per for key in router.model_fields]
_WORKLOADS = [
    *("ring_all_reduce", "reduce_scatter", "all_gather", "tree_all_reduce", "all_to_all"),
    *("incast", "flows", "background"),
]


def check(scenario: Scenario, paths: Sequence[str], metric: str) -> None:
    """Raises an InputError that names every path, metric and feature that the model cannot see."""
    if named := ", ".join(f"{name} ({why})" for name, why in _problems(scenario, paths, metric)):
        raise InputError(
            f"{scenario.document.source}: the fluid model cannot see {named}; "
            "use the paired gradient"
        )


def _problems(scenario: Scenario, paths: Sequence[str], metric: str) -> Iterator[tuple[str, str]]:
    if own := scenario.document.policies:
        for role, policy in own.items():
            yield f"the {role} '{policy.cls.name}'", "it cannot run your own policies"
        return
    yield from _features(scenario)
    for path in paths:
        scenario.setting(path)
        if why := _unseen(scenario, path, paths):
            yield path, why
    if metric not in METRICS:
        yield metric, f"it gives {', '.join(METRICS)}"
    elif metric == "completion_us" and all(each.background for each in scenario.workloads):
        yield metric, "every workload is background"
    elif metric.startswith("bus_") and not any(workload.ranks for workload in scenario.workloads):
        yield metric, "there is no collective"


def _features(scenario: Scenario) -> Iterator[tuple[str, str]]:
    spec = scenario.spec
    sections: dict[str, Any] = {"": spec}
    sections |= {f"{name}.": getattr(spec, name) for name in ("topology", "transport", "routing")}
    choices = [
        ("fidelity", spec.fidelity, ["packet"]),
        ("routing.policy", scenario.router.name, _ROUTERS),
        ("transport.control", scenario.control.name, _CONTROLS),
        ("topology.queue", scenario.queue, ["drop"]),
        ("transport.recovery", spec.transport.recovery or "selective", ["selective"]),
    ]
    for index, workload in enumerate(scenario.workloads):
        choices.append((f"workloads.{index}.type", workload.spec.type, _WORKLOADS))
        if workload.spec.type in _WORKLOADS:
            sections[f"workloads.{index}."] = workload.spec
    for path, choice, known in choices:
        if choice not in known:
            yield f"{path} '{choice}'", f"it has {', '.join(known)}"
    for prefix, section in sections.items():
        for key, field in type(section).model_fields.items():
            given = getattr(section, key) != field.get_default(call_default_factory=True)
            if given and key not in _KEYS[prefix.split(".")[0]].split() + _IDLE:
                yield prefix + key, "it has no such feature"
    if scenario.network.graph.tiers > 2:
        yield "three tiers", "it has two"
    if not scenario.network.graph.even:
        yield "the mixed rates or delays of topology.file", "its hosts are alike, and its leaves"


def _unseen(scenario: Scenario, path: str, paths: Sequence[str]) -> str | None:
    flows, graph, weights = scenario.tasks, scenario.network.graph, scenario.weights
    listed, switch = _LISTS.fullmatch(path), graph.names[2]
    if not (listed or path in _SCALARS or SIZE.fullmatch(path)):
        return "it is not one of its parameters"
    if (listed or "uplink" in path) and graph.turning_tier(flows.src, flows.dst).max() == 1:
        return f"no flow crosses a {switch}"
    if not listed:
        return None
    whole, entry = listed.groups()
    if entry and whole in paths:
        return f"{whole} sets it too"
    if whole == "routing.weights":
        if (router := scenario.router).draws_per == "connection":
            return f"under {router.name}, weights act only through a discrete choice of {switch}"
        others = [other for other in range(len(weights)) if entry and other != int(entry)]
        rivals = any(weights[other] or f"{whole}.{other}" in paths for other in others)
        if len(weights) == 1 or (entry and not rivals):
            return f"one {switch} carries all the traffic, whatever its weight"
    elif entry and not weights[int(entry)] and not one_uplink_rate(scenario):
        tuned = {"routing.weights", f"routing.weights.{entry}"} & set(paths)
        return None if tuned else f"that {switch}'s weight is 0"
    return None


def one_uplink_rate(scenario: Scenario) -> bool:
    """Whether `uplink_bandwidth` is a list of one, whose entry is the rate of every uplink."""
    return len(scenario.spec.topology.uplink_bandwidth or ()) == 1
