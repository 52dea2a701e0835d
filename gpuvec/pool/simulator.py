"""The pool as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TextIO

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.parse import parse as parse
from gpuvec.pool.results.columns import COLUMNS as COLUMNS
from gpuvec.pool.results.columns import METRICS as METRICS
from gpuvec.pool.results.columns import describe as describe
from gpuvec.pool.results.columns import metrics as metrics
from gpuvec.pool.results.remarks import foresee as foresee
from gpuvec.pool.results.remarks import review as review
from gpuvec.pool.results.trace_layout import timeline as timeline
from gpuvec.pool.results.trace_layout import topology as topology
from gpuvec.results.recording import Recording, Watch
from gpuvec.runtime.simulator import Verdict

if TYPE_CHECKING:
    import pandas as pd

    from gpuvec.runtime.runner import Driver

VERSION = 2
NO_MEAN, HEADLINE = COLUMNS.no_mean, COLUMNS.chief


def unchanged_since(scenario: Scenario) -> int:
    return scenario.unchanged_since


def variants(scenario: Scenario, router: str | None) -> list[Scenario]:
    if router is not None:
        raise InputError(
            f"{scenario.name}: a pool has no choice of router; leave it out, and choose a policy "
            "by setting scheduler.placement or scheduler.queue"
        )
    return list(scenario.points or [scenario])


def label(scenario: Scenario) -> str:
    return scenario.label


def keys(scenario: Scenario) -> dict[str, Any]:
    return scenario.keys


def setting(scenario: Scenario, path: str) -> Setting:
    return find_setting(scenario.spec, path, scenario.document.source)


def sameness(scenario: Scenario) -> str | None:
    return scenario.sameness


def cut_short(scenario: Scenario) -> str:
    return scenario.cut_short


def turned_away(rows: pd.DataFrame) -> int:
    return int(rows["jobs_rejected"].sum())


def driver(scenario: Scenario) -> Driver:
    from gpuvec.pool.engine.driver import Driver as PoolDriver

    return PoolDriver(scenario)


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    from gpuvec.pool.compare import compare

    return compare(scenario, seed, log)


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    from gpuvec.pool.results import trace

    return trace.record(scenario, seed, watch)
