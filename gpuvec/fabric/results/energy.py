"""A fabric's joules, by training job and in all, and the remarks on them.

docs/energy-simulation.md defines each column.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpuvec.energy import metering
from gpuvec.energy.draw import Draw
from gpuvec.energy.remarks import MEASURE, on_busy, on_caps, on_edition
from gpuvec.fabric.model.power import names_gpu, rated
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.training import TrainingJob
from gpuvec.fabric.results.outcome import Summary, taking_part
from gpuvec.results.columns import Metric
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.simulator import Floats

OF_TRAINING: Mapping[str, Metric] = {
    "energy_joules": Metric("Step energy"),
    "energy_per_token_joules": Metric("Energy per token"),
    "compute_joules": Metric("Computing energy"),
    "waiting_joules": Metric("Waiting energy"),
    "host_joules": Metric("Servers' energy", incidental=True),
    "facility_joules": Metric("Facility energy", incidental=True),
}
_CAP = ("energy.power_cap",)


def _computing(draw: Draw, job: TrainingJob) -> tuple[float, float]:
    """The GPU-seconds of a step's computation, and the watts of each."""
    return job.gpus * job.compute_ns / 1e9, draw.throttled(draw.demand(job.rates)).watts


def of_step(scenario: Scenario, job: TrainingJob, step_us: Floats) -> dict[str, Floats]:
    if (draw := scenario.draw) is None:
        return {}
    step_s, (gpu_seconds, watts) = step_us / 1e6, _computing(draw, job)
    computing = np.where(np.isnan(step_s), np.nan, gpu_seconds * watts)
    waiting = draw.idle_watts * np.maximum(job.gpus * step_s - gpu_seconds, 0)
    servers = job.gpus / scenario.network.servers.size
    mean = metering.metered(draw, (computing + waiting) / step_s, servers)
    joules = step_s * sum(mean)
    return {
        "energy_joules": joules,
        "energy_per_token_joules": joules / job.tokens,
        "compute_joules": computing,
        "waiting_joules": waiting,
        "host_joules": step_s * mean.hosts,
        "facility_joules": step_s * mean.facility,
    }


def of_run(scenario: Scenario, summary: Summary) -> dict[str, Floats]:
    """Of all the fabric's GPUs, from 0 to the end of the last workload that is not background."""
    if (draw := scenario.draw) is None:
        return {}
    workloads, network = scenario.workloads, scenario.network
    own = [index for index, workload in enumerate(workloads) if not workload.background]
    ends_ns = summary.job_end_ns[:, own] + [workloads[index].tail_ns for index in own]
    seconds = np.where(summary.completion_ns < 0, np.nan, ends_ns.max(axis=1, initial=0) / 1e9)

    # A GPU whose workloads overlap is still busy for no longer than the run.
    given, gpus = np.unique(_given_ns(scenario) / 1e9, return_counts=True)
    busy_s = (np.minimum(given, seconds[:, None]) * gpus).sum(axis=1)
    above_idle = (draw.busy_watts - draw.idle_watts) * busy_s
    for workload in workloads:
        if workload.training:
            gpu_seconds, watts = _computing(draw, workload.training)
            above_idle += workload.steps * gpu_seconds * (watts - draw.idle_watts)
    gpu_watts = draw.idle_watts * network.gpus + above_idle / seconds
    mean = metering.metered(draw, gpu_watts, network.gpus / network.servers.size)
    waiting_s = np.where(summary.waiting_ns < 0, np.nan, summary.waiting_ns) / 1e9
    return {"waiting_joules": draw.idle_watts * waiting_s, **metering.columns([mean], seconds)}


def _given_ns(scenario: Scenario) -> Floats:
    """[GPU] The computation that is given as times: by `compute` steps, and in traces."""
    hosts, workloads = scenario.network.graph.hosts, scenario.workloads
    given, each = np.zeros(hosts), np.array([_in_steps_ns(own.spec) for own in workloads], float)
    if each.any():
        workload, host = taking_part(scenario)
        workload, host = np.divmod(np.unique(workload.astype(np.int64) * hosts + host), hosts)
        given += np.bincount(host, each[workload], hosts)
    for own in workloads:
        if own.trace and own.spec.random_hosts:  # which no other job computes on
            given = np.append(given, own.trace.busy_ns)
        elif own.trace:
            given[list(own.trace.hosts)] += own.trace.busy_ns
    return given


def _in_steps_ns(spec: Any) -> int:
    if spec.type == "sequence":
        return int(spec.repeat * sum(map(_in_steps_ns, spec.steps)))
    return int(spec.time) if spec.type == "compute" else 0


def foresee(scenario: Scenario) -> Iterator[Remark]:
    if (draw := scenario.draw) is None:
        return
    jobs = {own.spec.name: own.training for own in scenario.workloads if own.training}
    demands = {name: draw.demand(job.rates) for name, job in jobs.items()}
    given, priced = _given_ns(scenario).any(), bool(draw.card and draw.card.joules)
    if given or not (jobs and priced):
        yield from on_busy(draw)
    if jobs and priced:
        yield from _on_training(draw, demands)
    yield from on_edition(draw)
    if jobs or names_gpu(scenario.spec):
        yield from _on_card(scenario, draw)
    if draw.cap_watts:
        yield from _on_cap(draw, list(demands.values()), bool(given))
    if draw.host_watts and not scenario.network.servers.rate:
        yield Remark(
            Concern.COARSE,
            "the topology has no servers, so energy.host is counted for every GPU; give a GPU's "
            "share of it, or add topology.server",
        )


def _on_training(draw: Draw, demands: Mapping[str, float]) -> Iterator[Remark]:
    assert draw.card
    yield Remark(
        Concern.EXTRAPOLATED,
        f"a training step's joules extrapolate from {draw.card.fitted_on}, and a GPU that waits or "
        f"communicates is counted at {draw.idle_watts:.0f}W; {MEASURE}",
    )
    for name, watts in demands.items():
        if watts > draw.most_watts:
            yield Remark(
                Concern.CAPPED,
                f"the job {name} would compute at {watts:.0f}W by the energy model, above the "
                f"card's limit, so it is counted at that limit of {draw.most_watts:.0f}W; "
                "check that the keys of 'gpu' describe this card",
            )


def _on_card(scenario: Scenario, draw: Draw) -> Iterator[Remark]:
    if (card := draw.card) is None:
        return
    gpu, preset = rated(scenario.spec), scenario.spec.topology.preset
    if gpu is None and not preset:
        return  # the scenario does not say what its GPU is
    if gpu is None or not gpu.is_of(card.gpu):
        computes = f"the {gpu.name}" if gpu else "the GPU that gpu.flops describes"
        yield Remark(
            Concern.OTHER_CARD,
            f"the energy model is of the {card.gpu}, but {computes} computes, so the joules are "
            "those of neither; name its own card, or give 'idle' and 'busy' in energy",
        )


def _on_cap(draw: Draw, demands: Sequence[float], given: bool) -> Iterator[Remark]:
    yield from on_caps([(draw, watts) for watts in demands], _CAP)
    if given or not demands:
        yield Remark(
            Concern.UNUSED,
            "energy.power_cap acts only on training jobs, and leaves the time and the power of "
            "'compute' steps and traces as they are; give those as measured under the cap",
            _CAP,
        )
