"""The functions of the public interface."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuvec.inputs.arguments import check_options, check_seed_count, check_types
from gpuvec.inputs.errors import InputError, quote
from gpuvec.results.remarks import Remarks, as_rows, warn
from gpuvec.runtime.simulator import Results, Scenario, Verdict
from gpuvec.studies.jobs import joined, one_variant, plan_job, replay_seed
from gpuvec.studies.simulators import read_scenario
from gpuvec.studies.sweeps.experiment import plan_experiment
from gpuvec.studies.sweeps.shards import read_shard
from gpuvec.studies.tuning.problem import pose
from gpuvec.studies.tuning.request import FRESH_SEEDS, STEPS, plan_tuning
from gpuvec.studies.tuning.tuned import Tuned

if TYPE_CHECKING:
    import pandas as pd

    from gpuvec.studies.tuning.objective import Objective


Source = Scenario | str | Path | Mapping[str, Any]


def load(
    name_or_path: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | None = None,
) -> Scenario:
    """Read and check a scenario file, a bundled scenario, a dict, or a `config` of an omnetpp.ini.

    `overrides` maps dotted paths to new values, as in `{"topology.buffer": "1MiB"}`.
    """
    check_types(name_or_path=name_or_path)
    check_options(overrides=overrides, config=config)
    return read_scenario(name_or_path, {} if overrides is None else overrides, config)


def run(
    scenario: Source,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
    router: str | None = None,
) -> pd.DataFrame:
    """A row for each variant and seed.

    `seeds` lists the seeds, or counts them from `seed`, by default the scenario's. Left out, it is
    1, or an omnetpp.ini's `repeat`. `router` is a name, names with commas between them, or "both".
    """
    return _results(scenario, seeds, seed, router).rows


def detail(
    scenario: Source,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
    router: str | None = None,
) -> pd.DataFrame:
    """Like `run`, with a row for each flow or job as well."""
    return _results(scenario, seeds, seed, router, detail=True).detail


def links(
    scenario: Source,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
    router: str | None = None,
) -> pd.DataFrame:
    """Like `run`, with a row for each link of a fabric as well."""
    return _results(scenario, seeds, seed, router, links=True).tables["links"]


def metrics(
    scenario: Source,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
) -> dict[str, pd.DataFrame]:
    """A pool's tables by name: totals for each module, histograms and time series."""
    return dict(_results(scenario, seeds, seed, None, tables=True).tables)


def sweep(
    scenario: Source,
    seeds: int | None = None,
    *,
    out: str | Path,
    grid: Mapping[str, Iterable[Any]] | None = None,
    router: str | None = None,
    seed: int | None = None,
    shard: str | tuple[int, int] | None = None,
    cluster: Any = None,
) -> pd.DataFrame:
    """Add the rows that the folder `out` lacks, and give all that it has, by point and seed.

    `grid` maps dotted paths to their values. `cluster` is an address, or Dask's cluster or client.
    """
    check_types(out=out)
    check_options(grid=grid, router=router, seed=seed, cluster=cluster)
    check_seed_count(seeds)
    experiment = plan_experiment(_loaded(scenario), seeds, seed, router, grid or {})
    share = read_shard(shard)
    warn(experiment.remarks.before(), stacklevel=2)
    from gpuvec.studies.sweeps.run import run_sweep

    tally = run_sweep(experiment, Path(out), share, cluster)
    warn([*tally.remarks, *tally.cut_short], stacklevel=2)
    from gpuvec.studies.sweeps.stored import open_sweep

    return open_sweep(Path(out)).read()[0].drop(columns="point")


def replay(
    scenario: Source,
    seed: int | None = None,
    *,
    router: str | None = None,
    events: str | Path | None = None,
) -> Verdict:
    """Run one seed on the engine and event by event, and compare. `events` names a CSV log."""
    check_options(seed=seed, router=router, events=events)
    job = plan_job(one_variant(_loaded(scenario), router, "replay"), 1, seed)
    warn(job.remarks.before(), stacklevel=2)
    log = None if events is None else Path(events)
    verdict = replay_seed(job.variants[0], int(job.seeds[0]), log)
    warn(job.remarks.at_the_end([as_rows(verdict.row)]), stacklevel=2)
    return verdict


def objective(
    scenario: Source,
    paths: str | Iterable[str] | Mapping[str, Any],
    metric: str,
    *,
    gradient: str = "paired",
    seeds: int = 16,
    tail: float | None = None,
    spread: float = 0.05,
    router: str | None = None,
) -> Objective:
    """The metric as a JAX function of (params, key), for `jax.grad`, `jax.jit` and optax.

    Its `initial` params map each path to its value in bytes, seconds, bit/s or watts. `paths` may
    map each to a range. See docs/tuning.md.
    """
    check_types(paths=paths, metric=metric, gradient=gradient, spread=spread)
    check_seed_count(seeds)
    check_options(tail=tail, router=router)
    if not 0 < spread <= 0.5:
        raise InputError(f"spread: {quote(spread)} is out of range; use a share up to 0.5")
    problem = pose(_loaded(scenario), paths, metric, gradient, seeds, tail, router)
    warn(Remarks(problem.simulator, [problem.scenario]).before(), stacklevel=2)
    from gpuvec.studies.tuning.objective import Objective

    return Objective(problem, spread)


def tune(
    scenario: Source,
    params: Mapping[str, Any],
    minimize: str | None = None,
    *,
    maximize: str | None = None,
    gradient: str = "paired",
    steps: int = STEPS,
    seeds: int | None = None,
    fresh_seeds: int = FRESH_SEEDS,
    tail: float | None = None,
    router: str | None = None,
    out: str | Path | None = None,
    plot: str | Path | None = None,
) -> Tuned:
    """Tune each path within its range, "LOW..HIGH" or a pair, and judge that on fresh seeds."""
    check_types(params=params, gradient=gradient, steps=steps, fresh_seeds=fresh_seeds)
    check_options(minimize=minimize, maximize=maximize, tail=tail, router=router)
    check_seed_count(seeds)
    check_options(out=out, plot=plot)
    tuned = plan_tuning(
        _loaded(scenario),
        params,
        minimize,
        maximize=maximize,
        gradient=gradient,
        steps=steps,
        seeds=seeds,
        fresh_seeds=fresh_seeds,
        tail=tail,
        router=router,
        out=None if out is None else Path(out),
        plot=None if plot is None else Path(plot),
    ).run()
    warn(tuned.caveats, stacklevel=2)
    return tuned


def _loaded(scenario: Source) -> Scenario:
    check_types(scenario=scenario)
    return load(scenario) if isinstance(scenario, str | PathLike | Mapping) else scenario


def _results(
    scenario: Source,
    seeds: int | Iterable[int] | None,
    seed: int | None,
    router: str | None,
    **wanted: bool,
) -> Results:
    check_options(seeds=seeds, seed=seed, router=router)
    job = plan_job(_loaded(scenario), seeds, seed, router, **wanted)
    warn(job.remarks.before(), stacklevel=3)
    results = job.run()
    warn(job.remarks.at_the_end([own.rows for own in results]), stacklevel=3)
    return joined(results)
