"""The fabric as a `gpuvec.core.simulator.Simulator`. JAX is imported only to run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from gpuvec.core.columns import HIGHER, NEITHER, Metric
from gpuvec.core.errors import InputError, quote, suggest
from gpuvec.core.recording import Recording, Watch
from gpuvec.core.simulator import Verdict, Wanted
from gpuvec.fabric.scenario import Scenario
from gpuvec.fabric.scenario import parse as parse
from gpuvec.fabric.schema import POLICIES
from gpuvec.fabric.settings import setting as setting
from gpuvec.fabric.trace_layout import timeline as timeline
from gpuvec.fabric.trace_layout import topology as topology

if TYPE_CHECKING:
    from gpuvec.core.runner import Point

VERSION = 1
TABLES: tuple[str, ...] = ()
ROUTERS: tuple[str, ...] = POLICIES
NO_MEAN = "unfinished"
METRICS: Mapping[str, Metric] = {
    "completion_us": Metric("Completion"),
    "fct_p50_us": Metric("Flow time, p50"),
    "fct_p95_us": Metric("Flow time, p95"),
    "fct_p99_us": Metric("Flow time, p99"),
    "slowdown_mean": Metric("Slowdown, mean"),
    "slowdown_p99": Metric("Slowdown, p99"),
    "bus_bandwidth_gbytes_per_s": Metric("Bus bandwidth", HIGHER),
    "delivered_bytes": Metric("Delivered", HIGHER, whole=True),
    "retried_bytes": Metric("Retried", whole=True),
    "drops": Metric("Drops", whole=True),
    "route_changes": Metric("Route changes", NEITHER, whole=True),
    "queue_mean_bytes": Metric("Queue, mean"),
    "queue_max_bytes": Metric("Queue, max", whole=True),
    "utilization_mean": Metric("Utilisation, mean", NEITHER),
    "utilization_max": Metric("Utilisation, max", NEITHER),
    "chunk_hops": Metric("Chunk-hops", NEITHER, whole=True),
    "unfinished_flows": Metric("Flows unfinished", whole=True),
    "waiting_joules": Metric("Energy of waiting GPUs"),
    "events": Metric("Events", NEITHER, whole=True),
}
HEADLINE: tuple[str, ...] = (
    *("completion_us", "fct_p50_us", "fct_p99_us", "slowdown_mean", "bus_bandwidth_gbytes_per_s"),
    *("retried_bytes", "drops", "route_changes", "queue_mean_bytes", "queue_max_bytes"),
    *("utilization_mean", "utilization_max", "waiting_joules"),
)


def variants(scenario: Scenario, router: str | None) -> list[Scenario]:
    if router is None:
        return [scenario]
    policies: list[str] = []
    for name in router.lower().replace(" ", "").split(","):
        if name not in (*POLICIES, "both"):
            raise InputError(f"unknown router {quote(name)}; {suggest(name, [*POLICIES, 'both'])}")
        policies += ["ecmp", "adaptive"] if name == "both" else [name]
    return [
        replace(
            scenario,
            routing=scenario.routing.model_copy(update={"policy": policy}),
            document=scenario.document.changed({"routing.policy": policy}),
        )
        for policy in dict.fromkeys(policies)
    ]


def label(scenario: Scenario) -> str:
    return scenario.routing.policy


def keys(scenario: Scenario) -> dict[str, Any]:
    return {"router": scenario.routing.policy}


def metrics(scenario: Scenario) -> Mapping[str, Metric]:
    return {k: v for k, v in METRICS.items() if scenario.draw or not k.endswith("_joules")}


def extra_rows(scenario: Scenario, wanted: Wanted) -> int:
    return wanted.detail * len(scenario.flows)


def sameness(scenario: Scenario) -> None:
    """Every seed breaks ties in its own way."""


def cut_short(scenario: Scenario) -> str:
    return "reached the time limit with flows unfinished; raise time_limit"


def caveat(rows: object, scenario: object = None) -> None:
    """A fabric's means are missing, and not biased, where flows are unfinished."""


def turned_away(rows: object) -> int:
    return 0


def point(scenario: Scenario) -> Point:
    from gpuvec.fabric.engine import driver

    return driver.Point(scenario)


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    from gpuvec.fabric.compare import compare

    return compare(scenario, seed, log)


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    from gpuvec.fabric import trace

    return trace.record(scenario, seed, watch)
