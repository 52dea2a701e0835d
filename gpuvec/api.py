"""The functions of the public interface."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuvec.core.document import read_document
from gpuvec.core.errors import InputError, quote, suggest
from gpuvec.core.files import write_csv
from gpuvec.core.simulator import Scenario, Verdict
from gpuvec.jobs import SIMULATORS, joined, one_variant, plan_job
from gpuvec.pool.from_ini import load_ini
from gpuvec.sweeps.experiment import plan_experiment
from gpuvec.sweeps.run import run_sweep
from gpuvec.sweeps.shards import read_shard
from gpuvec.tuning.problem import pose
from gpuvec.tuning.request import FRESH_SEEDS, STEPS, plan_tuning
from gpuvec.tuning.tuned import Tuned

if TYPE_CHECKING:
    import pandas as pd

    from gpuvec.tuning.objective import Objective


def load(
    name_or_path: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | None = None,
) -> Scenario:
    """Read and check a scenario file, a bundled scenario, or one `config` of an omnetpp.ini.

    `overrides` maps dotted paths to new values, as in `{"topology.buffer": "1MiB"}`.
    """
    if Path(name_or_path).suffix.lower() == ".ini":
        return load_ini(Path(name_or_path), config, overrides or {})
    if config is not None:
        raise InputError(f"{name_or_path}: only an .ini file has configs; leave the config out")
    document = read_document(name_or_path, overrides or {})
    likely = "pool" if "hosts" in document.content else "fabric"
    kind = str(document.content.get("kind", likely)).strip().lower()
    if kind not in SIMULATORS:
        raise InputError(
            f"{document.source}: kind: {quote(kind)} is not supported; {suggest(kind, SIMULATORS)}"
        )
    scenario: Scenario = SIMULATORS[kind].parse(document)
    return scenario


def run(
    scenario: Scenario | str | Path,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
    router: str | None = None,
) -> pd.DataFrame:
    """A row for each variant and seed.

    `seeds` lists the seeds, or counts them from `seed`, by default the scenario's. Left out, it is
    1, or an omnetpp.ini's `repeat`. `router` is a name, names with commas between them, or "both".
    """
    return joined(plan_job(_loaded(scenario), seeds, seed, router).run()).rows


def detail(
    scenario: Scenario | str | Path,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
    router: str | None = None,
) -> pd.DataFrame:
    """Like `run`, with a row for each flow or job as well."""
    return joined(plan_job(_loaded(scenario), seeds, seed, router, detail=True).run()).detail


def metrics(
    scenario: Scenario | str | Path,
    seeds: int | Iterable[int] | None = None,
    *,
    seed: int | None = None,
) -> dict[str, pd.DataFrame]:
    """A pool's tables by name: totals for each module, histograms and time series."""
    return dict(joined(plan_job(_loaded(scenario), seeds, seed, tables=True).run()).tables)


def sweep(
    scenario: Scenario | str | Path,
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
    if isinstance(seeds, Iterable):
        raise InputError("a sweep takes a number of seeds, and not a list; `seed` is the first")
    experiment = plan_experiment(_loaded(scenario), seeds, seed, router, grid or {})
    run_sweep(experiment, Path(out), read_shard(shard), cluster)
    from gpuvec.sweeps.stored import open_sweep

    return open_sweep(Path(out)).read()[0].drop(columns="point")


def replay(
    scenario: Scenario | str | Path,
    seed: int | None = None,
    *,
    router: str | None = None,
    events: str | Path | None = None,
) -> Verdict:
    """Run one seed on the engine and event by event, and compare. `events` names a CSV log."""
    job = plan_job(one_variant(_loaded(scenario), router, "replay"), 1, seed)
    inputs = job.variants[0].document.inputs
    with nullcontext() if events is None else write_csv(Path(events), inputs) as log:
        return job.simulator.replay(job.variants[0], int(job.seeds[0]), log)


def objective(
    scenario: Scenario | str | Path,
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
    if not 0 < spread <= 0.5:
        raise InputError(f"spread: {quote(spread)} is out of range; use a share up to 0.5")
    problem = pose(_loaded(scenario), paths, metric, gradient, seeds, tail, router)
    from gpuvec.tuning.objective import Objective

    return Objective(problem, spread)


def tune(
    scenario: Scenario | str | Path,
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
    for caveat in tuned.caveats:
        warnings.warn(caveat, stacklevel=2)
    return tuned


def _loaded(scenario: Scenario | str | Path) -> Scenario:
    return load(scenario) if isinstance(scenario, str | Path) else scenario
