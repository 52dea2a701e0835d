"""The pool as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from __future__ import annotations

from typing import TYPE_CHECKING, TextIO

from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.parse import parse as parse
from gpuvec.pool.results.columns import COLUMNS as COLUMNS
from gpuvec.pool.results.remarks import foresee as foresee
from gpuvec.pool.results.remarks import review as review
from gpuvec.pool.results.trace_layout import timeline as timeline
from gpuvec.pool.results.trace_layout import topology as topology
from gpuvec.results.recording import Recording, Watch
from gpuvec.runtime.simulator import Verdict

if TYPE_CHECKING:
    from gpuvec.runtime.runner import Driver

VERSION = 2


def setting(scenario: Scenario, path: str) -> Setting:
    return find_setting(scenario.spec, path, scenario.document.source)


def driver(scenario: Scenario) -> Driver:
    from gpuvec.pool.engine.driver import Driver as PoolDriver

    return PoolDriver(scenario)


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    from gpuvec.pool.compare import compare

    return compare(scenario, seed, log)


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    from gpuvec.pool.engine.driver import Driver as PoolDriver

    return PoolDriver(scenario).trace(seed, watch)
