"""Which level of detail a scenario is run at, and what the flow level refuses."""

from collections.abc import Iterator

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.faults import longest_run_ns
from gpuvec.fabric.policies import ROUTERS
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.inputs.errors import InputError

_JOBS = ("training", "trace")


def with_fidelity(spec: keys.Fabric) -> keys.Fabric:
    """With its `fidelity`, and a default time limit with room for whole jobs and timeouts."""
    jobs = any(str(own.get("type")).strip().lower() in _JOBS for own in spec.workloads)
    fidelity = spec.fidelity or ("flow" if jobs else "packet")
    limit, waits_long = spec.time_limit, (spec.transport.retry_delay or 0) > 10**9
    if "time_limit" not in spec.model_fields_set and (jobs or fidelity == "flow" or waits_long):
        limit = max(limit, min(keys.MAX_TIME_NS, longest_run_ns(spec.faults)))
    return spec.model_copy(update={"fidelity": fidelity, "time_limit": limit})


def check_flow_level(spec: keys.Fabric, router: Router, control: Control, source: str) -> None:
    for what, remedy in _needing_packets(spec, router, control):
        raise InputError(
            f"{source}: {what}, which only packets can show; {remedy}, or set fidelity to packet"
        )


def _needing_packets(
    spec: keys.Fabric, router: Router, control: Control
) -> Iterator[tuple[str, str]]:
    if not (router.is_built_in and router.draws_per):
        known = " or ".join(name for name, own in ROUTERS.items() if own.draws_per)
        yield f"routing.policy: the router '{router.name}' acts on single chunks", f"use {known}"
    if not (control.is_built_in and control.fixed_window):
        remedy = "use fixed, under which the flow level shares links fairly and loses nothing"
        yield f"transport.control: '{control.name}' reacts to queues", remedy
    if spec.topology.queue not in (None, "drop"):
        yield f"topology.queue: '{spec.topology.queue}' acts on full queues", "drop the key"
    if spec.transport.recovery == "go_back_n":
        yield "transport.recovery: 'go_back_n' acts on lost and late chunks", "drop the key"
    for index, fault in enumerate(spec.faults):
        if fault.paused:
            yield f"faults.{index}.paused: it fills queues", "use a loss of 1 or a 'speed'"
        if fault.loss not in (None, 0, 1):
            yield f"faults.{index}.loss: it loses some chunks", "use a loss of 1 or a 'speed'"
