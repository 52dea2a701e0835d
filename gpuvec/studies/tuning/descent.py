"""Adam within the ranges, and then the exact engine's verdict on seeds that it never saw."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gpuvec.inputs.document import typed_value
from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.settings import Setting
from gpuvec.results.intervals import TOLERANCE, estimate, one_run, widened
from gpuvec.results.remarks import LEAVES_WORK_OUT, Concern, Remark, Remarks, remarks_on, sentences
from gpuvec.runtime.simulator import Floats, Progress, Seeds
from gpuvec.studies.tuning.gradients import Evaluator, Pairs, warn_of_idle_paths
from gpuvec.studies.tuning.plan import Tuned, TuningPlan, policy_options, save_plot, save_scenario
from gpuvec.studies.tuning.problem import Problem

# Strides and spreads are shares of a range. They shrink, since the best point is often at a kink.
# Fewer steps get longer strides, so that they can still cross the range.
_TRAVEL, _FIRST_STRIDE, _LAST_STRIDE, _SPREADS = 4, (0.1, 0.3), 0.004, (0.12, 0.02)
_MOMENTUM, _MEMORY = 0.6, 0.9  # short, as there are only some tens of steps
_DIGITS, _HALVINGS = 3, 6
_NO_SIGNAL = 1e-9  # of the value: a slope below this is rounding, which Adam would blow up
_RECENT, _PROBES, _PROBE_SEEDS = 5, (0.1, 0.3), 16  # steps; shares of a range; the fewest


class Slope(NamedTuple):
    value: float
    gradient: Floats
    penalised: bool = False  # whether some runs left work undone, and were given a made-up value


SlopeAt = Callable[[Floats, Seeds, float], Slope]


def run_tuning(plan: TuningPlan, progress: Progress = lambda *_: None) -> Tuned:
    """Tune, judge the result, and write the files that the plan names."""
    problem = plan.problem
    warn(*Remarks(problem.simulator, [problem.scenario]).before({Concern.FORECAST}))
    tuned, caveats = _descend(problem, plan.steps, plan.fresh, progress)
    if plan.out:
        save_scenario(tuned.scenario, plan.out)
        if options := policy_options(tuned.scenario):
            caveats.append(f"{plan.out} cannot hold a policy of your own; run it with {options}")
    if plan.plot:
        save_plot(problem, tuned, plan.plot)
    return replace(tuned, caveats=tuned.caveats + caveats)


def _descend(
    problem: Problem, steps: int, fresh: range, progress: Progress
) -> tuple[Tuned, list[str]]:
    """Descend, and give the judged result with the caveats about the way there."""
    space, paired = problem.space, problem.gradient == "paired"
    evaluator = Evaluator(problem, 2 * (problem.seeds if paired else len(fresh)), _SPREADS[0])
    slope = _paired_slope(evaluator) if paired else _smooth_slope(problem)
    optimiser = optax.scale_by_adam(_MOMENTUM, _MEMORY, eps=_NO_SIGNAL)
    share = safe = space.to_share(space.start)
    state, history = optimiser.init(jnp.asarray(share)), list[float]()
    felt, vector = np.zeros(len(share), bool), space.start
    slopes = list[Floats]()  # downhill, by shares of the ranges, without the penalised
    draws = np.random.default_rng(problem.scenario.seed).integers(
        2**32, size=steps, dtype=np.uint32
    )
    for step, stride, spread in zip(range(steps), *_schedules(steps), strict=True):
        progress(step, steps + 1)
        vector, _, clash = problem.reach(vector, space.from_share(share))
        share = space.to_share(vector) if clash else share
        value, gradient, penalised = slope(vector, problem.seeds_from(draws[step]), spread)
        history.append(value)
        if not np.isfinite([value, *gradient]).all():
            if not step:
                raise InputError(f"tuning cannot begin: {problem.unanswered}")
            share = (share + safe) / 2
            continue
        felt |= gradient != 0
        downhill = -problem.worse * gradient * space.slope(vector) / (abs(history[0]) or 1)
        if not penalised:
            slopes.append(downhill)
        elif slopes:
            # A penalty only says which way. At its full size, it would shorten every later stride.
            steepest = np.abs(slopes[-_RECENT:]).max(axis=0)
            downhill = np.where(steepest > 0, downhill.clip(-steepest, steepest), downhill)
        with jax.numpy_dtype_promotion("standard"):  # optax needs it
            update, state = optimiser.update(jnp.asarray(downhill), state)
        safe, share = share, np.clip(share + stride * np.asarray(update, np.float64), 0, 1)
    progress(steps, steps + 1)
    best = np.where(felt, space.snapped(space.from_share(share), _DIGITS), space.start)
    best, _, clash = problem.reach(vector, best)
    tuned, (flawed_start, flaws) = _judge(evaluator, best, fresh, history)
    seeds = problem.seeds_from(draws[-1])[0] + np.arange(len(fresh), dtype=np.uint32)
    caveats = []
    if flaws and not flawed_start:
        tuned, _ = _judge(evaluator, _edge(evaluator, space.start, best, seeds), fresh, history)
        flaw = flaws[0].text.partition(";")[0]
        caveats.append(f"tuning stopped short of values at which {flaw}")
    elif tuned.better and problem.worse * (tuned.after - tuned.before) > 0:
        nearer, (_, flaws) = _judge(
            evaluator, _edge(evaluator, best, space.start, seeds), fresh, history
        )
        tuned = tuned if flaws else nearer
    elif slopes and not flaws:
        caveats.extend(_unconverged(evaluator, best, np.array(slopes[-_RECENT:]), seeds))
    if clash:
        caveats.append(f"tuning stopped short of values that are refused: {clash}")
    caveats.extend(
        f"the {problem.gradient} gradient of {setting.path} was 0 at every step, so it is "
        + _left(setting, tuned.params[setting.path])
        for setting in space.settings
        if not felt[space.places[setting.path]].any()
    )
    return tuned, caveats


def _unconverged(evaluator: Evaluator, best: Floats, slopes: Floats, seeds: Seeds) -> Iterator[str]:
    """Try further along the last steps' slopes, and say so if that is clearly better."""
    problem, space = evaluator.problem, evaluator.problem.space
    way = slopes.sum(axis=0) / (np.abs(slopes).sum(axis=0) + _NO_SIGNAL)
    further = (space.from_share(space.to_share(best) + way * reach) for reach in _PROBES)
    wishes = (np.where(way == 0, best, space.snapped(own, _DIGITS)) for own in further)
    probes = [problem.reach(best, wish) for wish in wishes if (wish != best).any()]
    if not probes:
        return
    scenarios = [problem.at(best), *(probe.scenario for probe in probes)]
    seeds = seeds[: max(problem.seeds, _PROBE_SEEDS)]
    turned_away = problem.simulator.COLUMNS.turned_away
    here, *others = evaluator.rows(scenarios, [seeds] * len(scenarios))
    values, found = problem.shares(problem.values(here)), []
    for probe, rows in zip(probes, others, strict=True):
        gain = estimate(problem.worse * (values - problem.shares(problem.values(rows))))
        gain = widened(gain, len(seeds), len(probes))
        clear = gain.mean > gain.margin and gain.mean > TOLERANCE * abs(values.mean()) > 0
        if clear and turned_away(rows) <= turned_away(here):
            found += [] if problem.flaws(probe.scenario, rows) else [(gain.mean, probe.vector)]
    if found:
        most, vector = max(found, key=itemgetter(0))
        named = ", ".join(f"{path}={typed_value(x)}" for path, x in space.overrides(vector).items())
        yield (
            f"tuning has not converged: {problem.metric} is {most / abs(values.mean()):.1%} better "
            f"still at {named}; add steps, or tune again from the result"
        )


def _left(setting: Setting, start: object) -> str:
    """Where a path stays that never moved. Its start need not be the scenario's value."""
    if setting.value is None:
        return f"left at {typed_value(start)}, the middle of its range"
    if (own := setting.write(setting.value)) == start:
        return "left as it was"
    nearest = f"the nearest in its range to the scenario's {typed_value(own)}"
    return f"left at {typed_value(start)}, {nearest}"


def _edge(evaluator: Evaluator, sound: Floats, flawed: Floats, seeds: Seeds) -> Floats:
    """The last values on the way from `sound` to `flawed` that no remark rules out."""
    problem, space = evaluator.problem, evaluator.problem.space
    for _halving in range(_HALVINGS):
        half = space.from_share((space.to_share(sound) + space.to_share(flawed)) / 2)
        wish = np.where(sound == flawed, sound, space.snapped(half, _DIGITS))
        middle, scenario, _ = problem.reach(sound, wish)
        if problem.flaws(scenario, *evaluator.rows([scenario], [seeds])):
            flawed = middle
        else:
            sound = middle
    return sound


def _schedules(steps: int) -> list[Floats]:
    way = np.linspace(0, 1, steps) ** 2
    strides = np.clip(_TRAVEL / steps, *_FIRST_STRIDE), _LAST_STRIDE
    return [first * (last / first) ** way for first, last in (strides, _SPREADS)]


def _paired_slope(evaluator: Evaluator) -> SlopeAt:
    idle = warn_of_idle_paths(problem := evaluator.problem)

    def slope(vector: Floats, seeds: Seeds, spread: float) -> Slope:
        pairs = Pairs(problem, vector, seeds, spread)
        rows = evaluator.rows(pairs.scenarios, pairs.seeds)
        values = np.concatenate(list(map(problem.values, rows)))
        flawed = list(map(_leave_work_out, map(problem.flaws, pairs.scenarios, rows)))
        if not all(flawed):  # if all are, the metric is the only guide to a way out
            values[np.repeat(flawed, list(map(len, rows)))] = np.nan
        # A run that left work undone counts as worse than any other, which steers away from it.
        missing = np.isnan(values)
        if penalised := bool(0 < missing.sum() < len(values)):
            worst = np.nanmax(problem.worse * values)
            values[missing] = problem.worse * (worst + (abs(worst) or 1))
        # An idle path's slope is the others' noise, on which it would drift.
        gradient = np.where(idle, 0, pairs.gradient(values))
        return Slope(float(problem.shares(values).mean()), gradient, penalised)

    return slope


def _leave_work_out(remarks: list[Remark]) -> bool:
    return any(remark.kind in LEAVES_WORK_OUT for remark in remarks)


def _smooth_slope(problem: Problem) -> SlopeAt:
    function = jax.jit(jax.value_and_grad(problem.smooth_objective()))

    def slope(vector: Floats, seeds: Seeds, spread: float) -> Slope:
        value, gradient = function(jnp.asarray(vector), seeds)
        return Slope(float(value), np.asarray(gradient, np.float64))

    return slope


def _judge(
    evaluator: Evaluator, best: Floats, fresh: range, history: list[float]
) -> tuple[Tuned, list[list[Remark]]]:
    """Judge `best` on the fresh seeds. Also give the remarks that rule out the start, and it."""
    problem, spent = evaluator.problem, evaluator.runs
    columns, scenarios = problem.simulator.COLUMNS, [problem.scenario, problem.at(best)]
    rows = evaluator.rows(scenarios, [np.array(fresh, np.uint32)] * 2)
    before, after = (problem.shares(problem.values(own)) for own in rows)
    change = estimate(after - before)
    flaws = list(map(problem.flaws, scenarios, rows))
    found = map(partial(remarks_on, problem.simulator), scenarios, rows)
    remarks = [[r for r in own if r.kind is not Concern.CUT_SHORT] for own in found]  # `unfinished`
    caveats = sentences(("before", "after"), remarks)
    more_refused = columns.turned_away(rows[1]) > columns.turned_away(rows[0])
    unfair = more_refused and problem.about.partial
    if unfair:
        caveats.append(f"the tuned values reject more jobs, and {problem.metric} leaves those out")
    if np.isnan(change.mean):
        caveats.append(problem.unanswered)
        better = np.isfinite(after).all()
    else:
        better = problem.worse * change.mean + change.margin < 0
        if better and abs(change.mean) <= TOLERANCE * abs(before.mean()):
            caveats.append(f"the gain is under {TOLERANCE:.0%}, which is too little to matter")
    alike = all(one_run(own["digest"]) for own in rows)
    if alike and problem.scenario.sameness:
        caveats.append(
            "every seed gets the same jobs, so the values were judged on the run that they were "
            "fitted to; set jobs.resample to true"
        )
    # A start that leaves work out loses, however good its metric looks.
    ruled_out = _leave_work_out(flaws[0]) and np.isfinite(after).all()
    tuned = Tuned(
        params=problem.space.overrides(best),
        metric=problem.metric,
        before=estimate(before).mean,
        after=estimate(after).mean,
        before_interval=estimate(before).interval,
        after_interval=estimate(after).interval,
        change_interval=change.interval,
        better=bool((better or ruled_out) and not unfair and not flaws[1]),
        seeds=fresh,
        simulations=spent,
        unfinished=sum(int((own["status"] != "ok").sum()) for own in rows),
        caveats=caveats,
        history=history,
        scenario=scenarios[1],
        observations=1 if alike else len(fresh),
    )
    return tuned, flaws
