"""The fabric as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, TextIO

from gpuvec.fabric import policies
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.settings import setting as setting
from gpuvec.fabric.parse import parse as parse
from gpuvec.fabric.results.columns import METRICS as METRICS
from gpuvec.fabric.results.columns import describe as describe
from gpuvec.fabric.results.columns import metrics as metrics
from gpuvec.fabric.results.remarks import foresee as foresee
from gpuvec.fabric.results.remarks import review as review
from gpuvec.fabric.results.trace_layout import timeline as timeline
from gpuvec.fabric.results.trace_layout import topology as topology
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.columns import Columns
from gpuvec.results.recording import Recording, Watch
from gpuvec.runtime.simulator import Verdict

if TYPE_CHECKING:
    from gpuvec.runtime.runner import Driver

VERSION = 2
ROUTERS = tuple(sorted(policies.ROUTERS, key=lambda name: name != "ecmp"))
NO_MEAN = "unfinished"
HEADLINE: tuple[str, ...] = (
    *("completion_us", "fct_p50_us", "fct_p99_us", "slowdown_mean", "bus_bandwidth_gbytes_per_s"),
    *(
        "retried_bytes",
        "drops",
        "ecn_marks",
        "route_changes",
        "queue_mean_bytes",
        "queue_max_bytes",
    ),
    *("utilization_mean", "utilization_used", "utilization_hosts", "utilization_uplinks"),
    *("utilization_cores", "utilization_max", "waiting_joules"),
)

COLUMNS = Columns(
    fixed=METRICS,
    chief=HEADLINE,
    no_mean=NO_MEAN,
    of=metrics,
    tables=lambda scenario: {
        "detail": len(scenario.flows),
        "links": scenario.network.graph.link_count,
    },
    named=describe,
)


def unchanged_since(scenario: Scenario) -> int:
    return scenario.unchanged_since


def variants(scenario: Scenario, router: str | None) -> list[Scenario]:
    if router is None:
        return scenario.variants
    names: list[str] = []
    for name in router.lower().replace(" ", "").split(","):
        if name not in (*ROUTERS, "both"):
            raise InputError(f"unknown router {quote(name)}; {suggest(name, [*ROUTERS, 'both'])}")
        names += ["ecmp", "adaptive"] if name == "both" else [name]
    return [_routed(scenario, policy) for policy in dict.fromkeys(names)]


def _routed(scenario: Scenario, policy: str) -> Scenario:
    with warnings.catch_warnings(action="ignore"):  # it gave them when it was loaded
        return parse(scenario.document.changed({"routing.policy": policy}))


def label(scenario: Scenario) -> str:
    return scenario.label


def keys(scenario: Scenario) -> dict[str, Any]:
    return scenario.keys


def sameness(scenario: Scenario) -> None:
    """Every seed breaks ties in its own way."""


def cut_short(scenario: Scenario) -> str:
    return scenario.cut_short


def turned_away(rows: object) -> int:
    return 0


def driver(scenario: Scenario) -> Driver:
    from gpuvec.fabric.packet.engine.drawn import DrawnDriver
    from gpuvec.fabric.packet.engine.driver import Driver as FabricDriver

    return DrawnDriver(scenario) if scenario.drawn else FabricDriver(scenario)


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    from gpuvec.fabric.packet.compare import compare

    return compare(scenario, seed, log)


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    from gpuvec.fabric.packet import trace

    return trace.record(scenario, seed, watch)
