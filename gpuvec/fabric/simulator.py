"""The fabric as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from __future__ import annotations

from typing import TYPE_CHECKING, TextIO

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.settings import setting as setting
from gpuvec.fabric.parse import parse as parse
from gpuvec.fabric.results.columns import METRICS, describe, metrics
from gpuvec.fabric.results.remarks import foresee as foresee
from gpuvec.fabric.results.remarks import review as review
from gpuvec.fabric.results.trace_layout import timeline as timeline
from gpuvec.fabric.results.trace_layout import topology as topology
from gpuvec.results.columns import Columns
from gpuvec.results.recording import Recording, Watch
from gpuvec.runtime.simulator import Verdict

if TYPE_CHECKING:
    from gpuvec.runtime.runner import Driver

VERSION = 2
COLUMNS = Columns(
    fixed=METRICS,
    chief=(
        *("completion_us", "fct_p50_us", "fct_p99_us", "slowdown_mean"),
        *("bus_bandwidth_gbytes_per_s", "retried_bytes", "drops", "ecn_marks", "route_changes"),
        *("queue_mean_bytes", "queue_max_bytes", "utilization_mean", "utilization_used"),
        *("utilization_hosts", "utilization_uplinks", "utilization_cores", "utilization_max"),
        "waiting_joules",
    ),
    no_mean="unfinished",
    of=metrics,
    tables=lambda scenario: {
        "detail": len(scenario.flows),
        "links": scenario.network.graph.link_count,
    },
    named=describe,
)


def driver(scenario: Scenario) -> Driver:
    from gpuvec.fabric.packet.engine.driver import make_driver

    return make_driver(scenario)


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    from gpuvec.fabric.packet.compare import compare

    return compare(scenario, seed, log)


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    from gpuvec.fabric.packet import trace

    return trace.record(scenario, seed, watch)
