"""The pool as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.schema import validate
from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.inputs.units import show_time
from gpuvec.pool.model import keys as schema
from gpuvec.pool.model.limits import event_count, job_count
from gpuvec.pool.model.scenario import TICK_NS, Scenario
from gpuvec.pool.parse import parse as parse
from gpuvec.pool.results import outcome
from gpuvec.pool.results.columns import METRICS as METRICS
from gpuvec.pool.results.columns import describe as describe
from gpuvec.pool.results.columns import metrics as metrics
from gpuvec.pool.results.remarks import foresee as foresee
from gpuvec.pool.results.remarks import review as review
from gpuvec.pool.results.trace_layout import timeline as timeline
from gpuvec.pool.results.trace_layout import topology as topology
from gpuvec.results.columns import Columns
from gpuvec.results.recording import Recording, Watch
from gpuvec.runtime.simulator import Verdict, Wanted

if TYPE_CHECKING:
    import pandas as pd

    from gpuvec.runtime.runner import Driver

VERSION = 2
TABLES = outcome.TABLES
ROUTERS: tuple[str, ...] = ()
NO_MEAN = "none in a seed"
HEADLINE: tuple[str, ...] = (
    *("jct_mean_s", "jct_p95_s", "jobs_unfinished", "jobs_completed", "jobs_rejected", "restarts"),
    *(
        "wait_mean_s",
        "wait_p95_s",
        "gpu_utilization",
        "offered_load",
        "queue_length_mean",
        "routed_frames",
    ),
    *("bus_bytes", "energy_joules", "energy_per_job_joules"),
)


def _table_rows(scenario: Scenario) -> dict[str, float]:
    """Series have a row for each event at most, and the others some 100 for each module in all."""
    modules = len(scenario.buses) + len(scenario.flows) + len(scenario.clients)
    rows = dict.fromkeys(TABLES, 100 * modules / (len(TABLES) - 1))
    return rows | {"series": event_count(scenario), "detail": job_count(scenario).mean}


COLUMNS = Columns(
    fixed=METRICS,
    chief=HEADLINE,
    no_mean=NO_MEAN,
    of=metrics,
    tables=_table_rows,
    rejected="jobs_rejected",
)


def unchanged_since(scenario: Scenario) -> int:
    return 2 if scenario.resampled_from else 1  # version 1 began the drawn days at 0


def variants(scenario: Scenario, router: str | None) -> list[Scenario]:
    if router is not None:
        raise InputError(
            f"{scenario.name}: a pool has no choice of router; leave it out, and choose a policy "
            "by setting scheduler.placement or scheduler.queue"
        )
    return list(scenario.points or [scenario])


def label(scenario: Scenario) -> str:
    varied = ", ".join(f"{key}={value}" for key, value in scenario.varied.items())
    return varied or f"{scenario.queue}, {scenario.placement}"


def keys(scenario: Scenario) -> dict[str, Any]:
    return dict(scenario.varied)


def setting(scenario: Scenario, path: str) -> Setting:
    document = scenario.document
    return find_setting(validate(schema.Pool, document.content, document), path, document.source)


def extra_rows(scenario: Scenario, wanted: Wanted) -> int:
    jobs, modules = job_count(scenario).mean, len(scenario.buses) + len(scenario.flows)
    tables = event_count(scenario) + 100 * (modules + len(scenario.clients))
    return int(wanted.detail * jobs + wanted.tables * tables)


def sameness(scenario: Scenario) -> str | None:
    log = scenario.log
    if log is None or log.resample or any(host.mtbf for host in scenario.hosts):
        return None
    return "Every seed gets the same jobs. For intervals, add --set jobs.resample=true --seeds 64."


def cut_short(scenario: Scenario) -> str:
    if scenario.time_limit is not None:
        return "reached the time limit with jobs unfinished; raise time_limit"
    return (
        "gave up on jobs that failed hosts keep from ending, after waiting "
        f"{show_time(scenario.patience * TICK_NS)}; set a time_limit to choose how long to wait"
    )


def turned_away(rows: pd.DataFrame) -> int:
    return int(rows["jobs_rejected"].sum())


def smooth(scenario: Scenario, paths: Sequence[str], metric: str) -> NoReturn:
    raise InputError(
        f"{scenario.document.source}: {', '.join(paths)}: only a fabric has a fluid model; "
        "use the paired gradient"
    )


def driver(scenario: Scenario) -> Driver:
    from gpuvec.pool.engine.driver import Driver as PoolDriver

    return PoolDriver(scenario)


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    from gpuvec.pool.compare import compare

    return compare(scenario, seed, log)


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    from gpuvec.pool.results import trace

    return trace.record(scenario, seed, watch)
