"""Adam within the ranges, and then the exact engine's verdict on seeds that it never saw."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gpuvec.inputs.errors import InputError
from gpuvec.results.intervals import Estimate, estimate
from gpuvec.results.remarks import LEAVES_WORK_OUT, Kind, Remark, remarks_on, sentences
from gpuvec.studies.tuning.paired import Pairs, Sampler, Seeds, warn_of_idle_paths
from gpuvec.studies.tuning.problem import Problem
from gpuvec.studies.tuning.smooth import smooth_objective
from gpuvec.studies.tuning.space import Vector
from gpuvec.studies.tuning.tuned import Tuned

# Strides and spreads are shares of a range. They shrink, since the best point is often at a kink.
# Fewer steps get longer strides, so that they can still cross the range.
_TRAVEL, _FIRST_STRIDE, _LAST_STRIDE, _SPREADS = 4, (0.1, 0.3), 0.004, (0.12, 0.02)
_MOMENTUM, _MEMORY = 0.6, 0.9  # short, as there are only some tens of steps
_DIGITS, _HALVINGS = 3, 6
_NO_SIGNAL = 1e-9  # of the value: a slope below this is rounding, which Adam would blow up

Slope = Callable[[Vector, Seeds, float], tuple[float, Vector]]


def descend(
    problem: Problem, steps: int, fresh: range, progress: Callable[[int, int], None]
) -> Tuned:
    space, paired = problem.space, problem.gradient == "paired"
    sampler = Sampler(problem, 2 * (problem.seeds if paired else len(fresh)), _SPREADS[0])
    slope = _paired_slope(sampler) if paired else _smooth_slope(problem)
    optimiser = optax.scale_by_adam(_MOMENTUM, _MEMORY, eps=_NO_SIGNAL)
    share = safe = space.to_share(space.start)
    state, history = optimiser.init(jnp.asarray(share)), list[float]()
    felt, vector = np.zeros(len(share), bool), space.start
    luck = np.random.default_rng(problem.scenario.seed).integers(2**32, size=steps, dtype=np.uint32)
    for step, stride, spread in zip(range(steps), *_schedules(steps), strict=True):
        progress(step, steps + 1)
        vector, _, clash = problem.reach(vector, space.from_share(share))
        share = space.to_share(vector) if clash else share
        value, gradient = slope(vector, problem.seeds_from(luck[step]), spread)
        history.append(value)
        if not np.isfinite([value, *gradient]).all():
            if not step:
                raise InputError(f"tuning cannot begin: {problem.unanswered}")
            share = (share + safe) / 2
            continue
        felt |= gradient != 0
        downhill = -problem.worse * gradient * space.slope(vector) / (abs(history[0]) or 1)
        with jax.numpy_dtype_promotion("standard"):  # optax needs it
            update, state = optimiser.update(jnp.asarray(downhill), state)
        safe, share = share, np.clip(share + stride * np.asarray(update, np.float64), 0, 1)
    progress(steps, steps + 1)
    best = np.where(felt, space.snapped(space.from_share(share), _DIGITS), space.start)
    best, _, clash = problem.reach(vector, best)
    tuned, (flawed_start, flaws) = _judge(sampler, best, fresh, history)
    seeds = problem.seeds_from(luck[-1])[0] + np.arange(len(fresh), dtype=np.uint32)
    if flaws and not flawed_start:
        tuned, _ = _judge(sampler, _edge(sampler, space.start, best, seeds), fresh, history)
        flaw = flaws[0].text.partition(";")[0]
        tuned.caveats.append(f"tuning stopped short of values at which {flaw}")
    elif tuned.better and problem.worse * (tuned.after - tuned.before) > 0:
        nearer, (_, flaws) = _judge(
            sampler, _edge(sampler, best, space.start, seeds), fresh, history
        )
        tuned = tuned if flaws else nearer
    if clash:
        tuned.caveats.append(f"tuning stopped short of values that are refused: {clash}")
    tuned.caveats.extend(
        f"the {problem.gradient} gradient of {path} was 0 at every step, so it is left as it was"
        for path, own in space.by_path(felt).items()
        if not own.any()
    )
    return tuned


def _edge(sampler: Sampler, sound: Vector, flawed: Vector, seeds: Seeds) -> Vector:
    """The last values on the way from `sound` to `flawed` that no remark rules out."""
    problem, space = sampler.problem, sampler.problem.space
    for _halving in range(_HALVINGS):
        half = space.from_share((space.to_share(sound) + space.to_share(flawed)) / 2)
        middle, scenario, _ = problem.reach(sound, space.snapped(half, _DIGITS))
        if problem.flaws(scenario, sampler.rows([scenario], [seeds])[0]):
            flawed = middle
        else:
            sound = middle
    return sound


def _schedules(steps: int) -> list[Vector]:
    way = np.linspace(0, 1, steps) ** 2
    strides = np.clip(_TRAVEL / steps, *_FIRST_STRIDE), _LAST_STRIDE
    return [first * (last / first) ** way for first, last in (strides, _SPREADS)]


def _paired_slope(sampler: Sampler) -> Slope:
    idle = warn_of_idle_paths(problem := sampler.problem)

    def slope(vector: Vector, seeds: Seeds, spread: float) -> tuple[float, Vector]:
        pairs = Pairs(problem, vector, seeds, spread)
        rows = sampler.rows(pairs.scenarios, pairs.seeds)
        values = np.concatenate(list(map(sampler.values, rows)))
        flawed = [
            _leave_work_out(problem.flaws(*own)) for own in zip(pairs.scenarios, rows, strict=True)
        ]
        if not all(flawed):  # if all are, the metric is the only guide to a way out
            values[np.repeat(flawed, list(map(len, rows)))] = np.nan
        # A run that left work undone counts as worse than any other, which steers away from it.
        if 0 < (missing := np.isnan(values)).sum() < len(values):
            worst = np.nanmax(problem.worse * values)
            values[missing] = problem.worse * (worst + (abs(worst) or 1))
        # An idle path's slope is the others' noise, on which it would drift.
        return float(problem.shares(values).mean()), np.where(idle, 0, pairs.gradient(values))

    return slope


def _leave_work_out(remarks: list[Remark]) -> bool:
    return any(remark.kind in LEAVES_WORK_OUT for remark in remarks)


def _smooth_slope(problem: Problem) -> Slope:
    function = jax.jit(jax.value_and_grad(smooth_objective(problem)))

    def slope(vector: Vector, seeds: Seeds, spread: float) -> tuple[float, Vector]:
        value, gradient = function(jnp.asarray(vector), seeds)
        return float(value), np.asarray(gradient, np.float64)

    return slope


def _judge(
    sampler: Sampler, best: Vector, fresh: range, history: list[float]
) -> tuple[Tuned, list[list[Remark]]]:
    """With the remarks that rule out the start, and those that rule out `best`."""
    problem, spent = sampler.problem, sampler.runs
    simulator, scenarios = problem.simulator, [problem.scenario, problem.at(best)]
    rows = sampler.rows(scenarios, [np.array(fresh, np.uint32)] * 2)
    before, after = (problem.shares(sampler.values(own)) for own in rows)
    change = estimate(after - before)
    remarks = [remarks_on(simulator, *side) for side in zip(scenarios, rows, strict=True)]
    remarks = [[r for r in own if r.kind is not Kind.CUT_SHORT] for own in remarks]  # `unfinished`
    caveats = sentences(("before", "after"), remarks)
    more_refused = simulator.COLUMNS.turned_away(rows[1]) > simulator.COLUMNS.turned_away(rows[0])
    unfair = more_refused and problem.about.partial
    if unfair:
        caveats.append(f"the tuned values reject more jobs, and {problem.metric} leaves those out")
    if np.isnan(change.mean):
        caveats.append(problem.unanswered)
        better = np.isfinite(after).all()
    else:
        better = problem.worse * change.mean + change.margin < 0
    flaws = list(map(problem.flaws, scenarios, rows))
    ruled_out = (
        _leave_work_out(flaws[0]) and np.isfinite(after).all()
    )  # the start, however good it looks
    tuned = Tuned(
        params=problem.space.overrides(best),
        metric=problem.metric,
        before=estimate(before).mean,
        after=estimate(after).mean,
        before_interval=_ends(estimate(before)),
        after_interval=_ends(estimate(after)),
        change_interval=_ends(change),
        better=bool((better or ruled_out) and not unfair and not flaws[1]),
        seeds=fresh,
        simulations=spent,
        unfinished=sum(int((own["status"] != "ok").sum()) for own in rows),
        caveats=caveats,
        history=history,
        scenario=scenarios[1],
    )
    return tuned, flaws


def _ends(mean: Estimate) -> tuple[float, float]:
    return mean.mean - mean.margin, mean.mean + mean.margin
