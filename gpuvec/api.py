"""The functions of the public interface."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from gpuvec.inputs.arguments import check_options, check_seed_count, check_types, wrong_type
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.results.intervals import TOLERANCE
from gpuvec.results.remarks import Remarks, as_rows
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.devices import start_backend, usable_cores
from gpuvec.runtime.simulator import Results, Scenario, Verdict
from gpuvec.studies.report.make import Report, make_report
from gpuvec.studies.runs import joined, plan_runs, replay_seed
from gpuvec.studies.simulators import read_scenario
from gpuvec.studies.sizing.find import Sized, find_size
from gpuvec.studies.sweeps.experiment import load_base, plan_experiment, read_shard
from gpuvec.studies.trace import record_trace, trace_files
from gpuvec.studies.tuning.plan import FRESH_SEEDS, STEPS, Tuned, plan_tuning
from gpuvec.studies.tuning.problem import check_count, pose
from gpuvec.studies.variants import (
    ROLES,
    Choices,
    one_variant,
    role_of,
    with_policies,
    with_settings,
)

if TYPE_CHECKING:
    from gpuvec.studies.tuning.gradients import Objective


Source = Scenario | str | Path | Mapping[str, Any]
Seeds = int | Iterable[int] | None


class Policies(TypedDict, total=False):
    """A fabric has a `router` and a `control`, and a pool a `queue` and a `placement`.

    Each is a built-in name, a policy object or "MODULE:CLASS". To compare several, give a list, or
    text with commas. The router "both" is "ecmp,adaptive".
    """

    router: Choices
    control: Choices
    queue: Choices
    placement: Choices


def setup(cores: int | None = None) -> str:
    """Have JAX use every CPU core, or that many, and keep compiled programs, as the command does.

    Call it before JAX is first used, which fixes its devices. The result names them.
    """
    check_options(cores=cores)
    if cores is not None:
        check_count("cores", cores, 1, usable_cores())
    return start_backend(cores and int(cores))


def load(
    name_or_path: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | None = None,
    **policies: Unpack[Policies],
) -> Scenario:
    """Read and check a scenario file, a bundled scenario, a dict, or a `config` of an omnetpp.ini.

    `overrides` maps dotted paths to new values, as in `{"topology.buffer": "1MiB"}`. Given a
    scenario that is loaded already, this makes a changed copy. The policies are as in `run`.
    """
    check_options(overrides=overrides, config=config)
    given = dict(({} if overrides is None else overrides).items())
    parameters = {path: given.pop(path) for path in list(given) if role_of(path)}
    if not isinstance(name_or_path, Scenario):
        check_types(name_or_path=name_or_path)
        scenario = read_scenario(name_or_path, given, config)
    elif config is not None:
        raise InputError(f"{name_or_path.name} is loaded already; leave the config out")
    else:
        scenario = with_settings(name_or_path, given) if given else name_or_path
    return with_policies(scenario, _by_role(policies), parameters)


def run(
    scenario: Source, seeds: Seeds = None, *, seed: int | None = None, **policies: Unpack[Policies]
) -> pd.DataFrame:
    """A row for each variant and seed.

    `seeds` lists the seeds, or counts them from `seed`, by default the scenario's. Left out, it is
    1, or an omnetpp.ini's `repeat`. The `policies` are a fabric's `router` and `control`, or a
    pool's `queue` and `placement`, each by name or as an object.
    """
    return _results(scenario, seeds, seed, policies).rows


def detail(
    scenario: Source, seeds: Seeds = None, *, seed: int | None = None, **policies: Unpack[Policies]
) -> pd.DataFrame:
    """Like `run`, with a row for each flow or job as well."""
    return _results(scenario, seeds, seed, policies, detail=True).detail


def links(
    scenario: Source, seeds: Seeds = None, *, seed: int | None = None, **policies: Unpack[Policies]
) -> pd.DataFrame:
    """Like `run`, with a row for each link of a fabric as well."""
    return _results(scenario, seeds, seed, policies, links=True).tables["links"]


def metrics(
    scenario: Source, seeds: Seeds = None, *, seed: int | None = None, **policies: Unpack[Policies]
) -> dict[str, pd.DataFrame]:
    """Like `run`, with tables by name: a fabric's links, or a pool's modules and time series."""
    return dict(_results(scenario, seeds, seed, policies, tables=True).tables)


def sweep(
    scenario: Source,
    seeds: int | None = None,
    *,
    out: str | Path,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seed: int | None = None,
    shard: str | tuple[int, int] | None = None,
    cluster: Any = None,
    **policies: Unpack[Policies],
) -> pd.DataFrame:
    """Add the rows that the folder `out` lacks, and give all that it has, by point and seed.

    `grid` maps dotted paths to their values. `cluster` is an address, or Dask's cluster or client.
    """
    check_types(out=out)
    check_options(grid=grid, seed=seed, cluster=cluster)
    check_seed_count(seeds)
    check_types(scenario=scenario)
    base, values = load_base(lambda point: load(scenario, point, **policies), grid or {})
    experiment = plan_experiment(base, seeds, seed, values)
    share = read_shard(shard)
    warn(*experiment.remarks.before())
    from gpuvec.studies.sweeps.run import run_sweep
    from gpuvec.studies.sweeps.stored import open_sweep

    swept = run_sweep(experiment, Path(out), share, cluster)
    warn(*swept.remarks, *swept.cut_short)
    return open_sweep(Path(out)).read()[0].drop(columns="point")


def report(
    source: str | Path,
    *,
    out: str | Path | None = None,
    metrics: str | Iterable[str] = (),
    baseline: str | Iterable[str] = (),
    tolerance: float = TOLERANCE,
) -> Report:
    """Write the report of a sweep's folder, or of the saved output of `gpuvec run --json`.

    `metrics` are the columns to draw and compare. `baseline` picks the variant to compare the
    others with, as "VALUE" or "KEY=VALUE". A difference below the share `tolerance` is too small
    to matter. See docs/reports.md.
    """
    check_types(source=source)
    check_options(out=out)
    if not isinstance(tolerance, Real):
        raise wrong_type("tolerance", tolerance, "a number")
    chosen = _texts("metrics", metrics), _texts("baseline", baseline)
    made = make_report(Path(source), _path(out), *chosen, tolerance=float(tolerance))
    warn(*made.problems)
    return made


def size(
    scenario: Source,
    vary: Mapping[str, Any],
    until: str,
    *,
    seeds: int | None = None,
    seed: int | None = None,
    miss: float | None = None,
    **policies: Unpack[Policies],
) -> Sized:
    """Find the smallest value of one parameter that meets a target with 95% confidence.

    `vary` maps its path to a range, "LOW..HIGH" or a pair. `until` is like "wait_p95_s<1h".
    It is for the mean over seeds, unless `miss` gives the share of runs that may miss it.
    """
    check_types(vary=vary, until=until)
    check_options(seed=seed, miss=miss)
    check_seed_count(seeds)
    if len(ranges := list(vary.items())) != 1:
        raise InputError("vary: size takes one path and its range; for more, make a sweep")
    scenario = _loaded(scenario, policies)
    sized = find_size(
        scenario, *ranges[0], until, seeds, seed, None if miss is None else float(miss)
    )
    warn(*sized.caveats)
    return sized


def replay(
    scenario: Source,
    seed: int | None = None,
    *,
    events: str | Path | None = None,
    **policies: Unpack[Policies],
) -> Verdict:
    """Run one seed on the engine and event by event, and compare. `events` names a CSV log."""
    check_options(seed=seed, events=events)
    plan = plan_runs(one_variant(_loaded(scenario, policies), "replay"), 1, seed)
    warn(*plan.remarks.before())
    verdict = replay_seed(plan.variants[0], int(plan.seeds[0]), _path(events))
    warn(*plan.remarks.at_the_end([as_rows(verdict.row)]))
    return verdict


def trace(
    scenario: Source,
    seed: int | None = None,
    *,
    out: str | Path | None = None,
    perfetto: str | Path | None = None,
    **policies: Unpack[Policies],
) -> dict[str, Any]:
    """One seed over time, as the dict of docs/traces.md. `out` and `perfetto` name JSON files."""
    check_options(seed=seed, out=out, perfetto=perfetto)
    variant = one_variant(_loaded(scenario, policies), "a trace")
    plan = plan_runs(variant, 1, seed)
    with trace_files(variant, _path(out), _path(perfetto)) as save:
        warn(*plan.remarks.before())
        save(recorded := record_trace(variant, int(plan.seeds[0])))
    warn(*plan.remarks.at_the_end([as_rows(recorded["metrics"])]))
    return recorded


def objective(
    scenario: Source,
    paths: str | Iterable[str] | Mapping[str, Any],
    metric: str,
    *,
    gradient: str = "paired",
    seeds: int = 16,
    tail: float | None = None,
    spread: float = 0.05,
    **policies: Unpack[Policies],
) -> Objective:
    """The metric as a JAX function of (params, key), for `jax.grad`, `jax.jit` and optax.

    Its `initial` params map each path to its value in bytes, seconds, bit/s or watts. `paths` may
    map each to a range. See docs/tuning.md.
    """
    check_types(paths=paths, metric=metric, gradient=gradient, spread=spread)
    check_seed_count(seeds)
    check_options(tail=tail)
    if not 0 < spread <= 0.5:
        raise InputError(f"spread: {quote(spread)} is out of range; use a share up to 0.5")
    scenario = _loaded(scenario, policies)
    problem = pose(scenario, paths, metric, gradient, seeds, tail)
    warn(*Remarks(problem.simulator, [problem.scenario]).before())
    from gpuvec.studies.tuning.gradients import Objective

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
    out: str | Path | None = None,
    plot: str | Path | None = None,
    **policies: Unpack[Policies],
) -> Tuned:
    """Tune each path within its range, "LOW..HIGH" or a pair, and judge that on fresh seeds."""
    check_types(params=params, gradient=gradient, steps=steps, fresh_seeds=fresh_seeds)
    check_options(minimize=minimize, maximize=maximize, tail=tail)
    check_seed_count(seeds)
    check_options(out=out, plot=plot)
    plan = plan_tuning(
        _loaded(scenario, policies),
        params,
        minimize,
        maximize=maximize,
        gradient=gradient,
        steps=steps,
        seeds=seeds,
        fresh_seeds=fresh_seeds,
        tail=tail,
        out=_path(out),
        plot=_path(plot),
    )
    from gpuvec.studies.tuning.descent import run_tuning

    tuned = run_tuning(plan)
    warn(*tuned.caveats)
    return tuned


def _path(name: str | Path | None) -> Path | None:
    return None if name is None else Path(name)


def _texts(name: str, given: Any) -> list[str]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in listed):
        raise wrong_type(name, given, "a string, or a list of them")
    return listed


def _by_role(policies: Policies) -> dict[str, Any]:
    """The policies in the order of `ROLES`, which the order of the variants follows."""
    if unknown := [name for name in policies if name not in ROLES]:
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
    return {**dict.fromkeys(ROLES), **policies}


def _loaded(scenario: Source, policies: Policies) -> Scenario:
    check_types(scenario=scenario)
    return with_policies(load(scenario), _by_role(policies))


def _results(
    scenario: Source, seeds: Seeds, seed: int | None, policies: Policies, **wanted: bool
) -> Results:
    check_options(seeds=seeds, seed=seed)
    plan = plan_runs(_loaded(scenario, policies), seeds, seed, **wanted)
    warn(*plan.remarks.before())
    results = plan.run()
    warn(*plan.remarks.at_the_end([own.rows for own in results]))
    return joined(results)
