"""Remarks on keys that the chosen router, control, queue or level of detail ignores."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.fabric.policies.base import Router
from gpuvec.inputs.policy import Policy, ancestor
from gpuvec.inputs.units import show_size
from gpuvec.results.remarks import Concern, Remark

_OF_PFC = ("topology.shared_buffer", "topology.pfc")
_TELEMETRY = ("telemetry_interval", "telemetry_delay", "processing_delay", "score")


def only_for_packets(scenario: Scenario) -> Iterator[Remark]:
    for path in ("topology.buffer", *_OF_PFC, "transport.retry_delay", "routing.entropies"):
        if is_written(scenario, path):
            why = "which has no queues and loses nothing; set fidelity to packet, or drop the key"
            yield Remark(Concern.UNUSED, f"{path} can never act at the flow level, {why}", (path,))


def keys_of(policy: type[Policy]) -> list[str]:
    """The paths of the scenario's keys that act only through such a policy."""
    section = "routing" if issubclass(policy, Router) else "transport"
    prefix = f"{section}.{policy.subsection}".rstrip(".")
    telemetry = _TELEMETRY if issubclass(policy, Router) and policy.telemetry else ()
    own = [f"{prefix}.{key}" for key in ancestor(policy).model_fields]
    return [*(f"routing.{key}" for key in telemetry), *own]


def of_other_policies(scenario: Scenario) -> Iterator[Remark]:
    in_force = keys_of(type(scenario.router)) + keys_of(type(scenario.control))
    # Without marks, one remark below stands for all of transport.ecn.
    controls = (c for c in CONTROLS.values() if scenario.marks or c.subsection != "ecn")
    others = *ROUTERS.values(), *controls
    for path, owner in {path: policy for policy in others for path in keys_of(policy)}.items():
        # A router's keys are often written out with their defaults, to compare routers.
        given = is_written if owner.role == "control" else _is_given
        if path not in in_force and given(scenario, path):
            why = f"the {owner.role} is not {owner.name}; choose it, or drop the key"
            yield Remark(Concern.UNUSED, f"{path} can never act, as {why}", (path,))
    if not scenario.faults and _was_set(scenario, path := "routing.detection_delay"):
        why = "there is no fault; add one, or drop the key"
        yield Remark(Concern.UNUSED, f"{path} can never act, as {why}", (path,))
    timed = (job.training or (job.trace and job.trace.uses_gpu) for job in scenario.workloads)
    if "gpu" in scenario.document.content and not any(timed):
        why = "there is no training workload; add one, or drop the key"
        if any(job.trace for job in scenario.workloads):
            why = "the trace's computations take their recorded times; drop the key"
        yield Remark(Concern.UNUSED, f"gpu can never act, as {why}", ("gpu",))
    if not scenario.marks and _is_given(scenario, path := "transport.ecn"):
        why = "a fixed window; set transport.control to ecn"
        if "control" in scenario.document.policies:
            why = f"{scenario.control.name}; give that class `marks = True`, or drop the key"
        yield Remark(Concern.UNUSED, f"{path} can never act under {why}", (path,))


def of_other_transports(scenario: Scenario) -> Iterator[Remark]:
    for path, why in _ignored(scenario) if scenario.packets else ():
        if is_written(scenario, path):
            yield Remark(Concern.UNUSED, f"{path} can never act, as {why}", (path,))


def _ignored(scenario: Scenario) -> Iterator[tuple[str, str]]:
    transport, queue, line_rate = scenario.transport, scenario.queue, scenario.network.host_rate
    control: Any = scenario.control
    if queue != "pfc":
        for path in _OF_PFC:
            yield path, f"topology.queue is {queue}; set it to pfc, or use topology.buffer"
    elif not scenario.router.telemetry and (scenario.marking_ns or not scenario.marks):
        yield "topology.buffer", "PFC's ports share one memory; use topology.shared_buffer"
    if not (scenario.lossy or scenario.goes_back):
        yield "transport.retry_delay", "no chunk can be lost; add a fault, or drop the key"
    if "transport.nscc.max_bdps" in keys_of(type(control)):
        bdp = scenario.longest_rtt_ns * line_rate / 8e9
        if transport.window - transport.chunk > (most := control.max_bdps * bdp):
            why = f"{control.name} keeps to {show_size(most)}; raise transport.nscc.max_bdps"
            yield "transport.window", why
    if "transport.dcqcn.min_rate" in keys_of(type(control)) and control.min_rate >= line_rate:
        yield "transport.control", "transport.dcqcn.min_rate is not below the hosts' rate; lower it"
    if scenario.router.in_switches and len(set(scenario.weights) - {0}) > 1:
        yield "routing.weights", "switches only avoid a spine of weight 0; drop the key"


def is_written(scenario: Scenario, path: str) -> bool:
    """In the scenario's file or by an override, whatever its value."""
    node: Any = scenario.document.content
    for key in path.split("."):
        node = (node or {}).get(key)
    return node is not None


def _is_given(scenario: Scenario, path: str) -> bool:
    value, usual = map(attrgetter(path), (scenario.spec, keys.USUAL))
    return (value != usual and path not in scenario.moved_defaults) or _was_set(scenario, path)


def _was_set(scenario: Scenario, key: str) -> bool:
    """By an override or a grid, and so on purpose even if to its default."""
    return any(f"{path}.".startswith(f"{key}.") for path, _ in scenario.document.settings)
