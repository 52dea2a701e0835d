"""The smallest value of one parameter that meets a target with 95% confidence.

The range is scanned, and the gap below the first value that meets the target is then narrowed.
Every value gets the same seeds, so that chance seldom makes a larger one look worse.
"""

import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.inputs.errors import InputError, blaming, quote, warn, warnings_once
from gpuvec.inputs.settings import Setting, read_range
from gpuvec.inputs.units import SIZE, TIME
from gpuvec.results.columns import Metric, find_metric, units_of
from gpuvec.results.intervals import estimate
from gpuvec.results.remarks import Concern, Remark, Remarks, flaws, remarks_on
from gpuvec.runtime.deferred import jax
from gpuvec.runtime.devices import describe
from gpuvec.runtime.simulator import Progress, Scenario
from gpuvec.studies.runs import Batches, seed_range
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.variants import changed, find_parameter, one_variant

SEEDS, MOST_SEEDS = 64, 1_000_000
_SCANNED, _AT_ONCE = 8, 4
_LONGEST_GAP = 1024  # between counts that a scenario can have
_PRECISION = 0.01  # of a value that is not a whole number
_FINEST = 1e-6  # of the range, which ends a search that closes in on 0
_FORM = re.compile(r"([^<>=]+)(<=|>=|<|>|==?)([^<>=]+)")
_HOW = 'write "METRIC<VALUE" in quotes, as in "wait_p95_s<1h"; or use <=, > or >='
_NUMBER = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*(\D*)")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Target(NamedTuple):
    """A bound on a metric's mean, such as wait_p95_s<1h."""

    metric: str
    relation: str
    value: float  # in the column's own unit

    def met_by(self, value: float) -> bool:
        return bool(_TESTS[self.relation](value, self.value))


class Trial(NamedTuple):
    """One value of the parameter, and what the seeds gave for the metric there."""

    number: float
    value: Any  # as a scenario has it
    mean: float
    margin: float  # half the width of the mean's 95% interval
    turned_away: int = 0
    flaw: str | None = None  # why its mean cannot be trusted
    remarks: tuple[Remark, ...] = ()
    meets: bool = False
    could_meet: bool = False  # whether some of its interval does

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin, self.mean + self.margin


@dataclass(frozen=True)
class Sized:
    """What a search found. Where no value meets the target, the last four fields are empty."""

    path: str
    metric: str
    limit: float  # of the target, in the metric's own unit
    seeds: range
    device: str
    verdict: list[str]  # the answer, and then how far to trust it
    trials: list[Trial] = field(repr=False)  # all that were tried, in rising order
    value: Any = None  # as a scenario has it
    mean: float | None = None
    interval: tuple[float, float] | None = None
    caveats: list[str] = field(default_factory=list)  # the remarks on the runs at that value


def find_size(
    scenario: Scenario,
    path: str,
    span: Any,
    until: str,
    seeds: int | None = None,
    seed: int | None = None,
    progress: Progress = lambda *_: None,
    start_devices: Callable[[], object] = lambda: None,
) -> Sized:
    """Search `span`, "LOW..HIGH" or a pair. The request is checked before the devices start."""
    scenario, simulator = one_variant(scenario, "size"), SIMULATORS[scenario.kind]
    setting = find_parameter(scenario, path)
    ends = read_range(setting, span)
    target = read_target(until, simulator.COLUMNS.of(scenario), scenario.name)
    with warnings.catch_warnings(action="ignore"):  # the search reads them again
        extremes = [changed(scenario, {path: setting.write(end)}) for end in ends]
    sameness = extremes[0].sameness
    chosen = seed_range(scenario, (1 if sameness else SEEDS) if seeds is None else seeds, seed)
    if not (1 if sameness else 2) <= len(chosen) <= MOST_SEEDS:
        raise InputError(f"--seeds: an interval needs 2 to {MOST_SEEDS:,}; try {SEEDS}")
    labels = [f"{path}={setting.write(end)}" for end in ends]
    warn(*Remarks(simulator, extremes, labels).before({Concern.FORECAST}))

    start_devices()
    trials = _Search(scenario, setting, target, chosen, progress).run(*ends)
    place = next((place for place, trial in enumerate(trials) if trial.meets), None)
    verdict = list(_verdict(path, until.strip(), trials, place, target, sameness, len(chosen)))
    device = describe(jax.local_devices())
    sized = Sized(path, target.metric, target.value, chosen, device, verdict, trials)
    if place is None:
        return sized
    found = trials[place]
    caveats = [f"{path}={found.value}: {remark.text}" for remark in found.remarks]
    return replace(
        sized, value=found.value, mean=found.mean, interval=found.interval, caveats=caveats
    )


def read_target(text: str, metrics: Mapping[str, Metric], scenario: str) -> Target:
    with blaming(f"--until {quote(text)}"):
        if (match := _FORM.fullmatch(text)) is None:
            raise ValueError(_HOW)
        metric, relation = find_metric(match[1], metrics, scenario), match[2]
        value = _in_unit_of(metric, match[3].strip())
        if relation.startswith("=") and value:
            raise ValueError("a mean will not equal a value exactly; use < or >")
        if relation == "<" and not value:
            raise ValueError("no metric is below 0; for none at all, write <=0")
    return Target(metric, relation if relation in _TESTS else "<=", value)


def _in_unit_of(metric: str, text: str) -> float:
    if (match := _NUMBER.fullmatch(text)) is None:
        raise ValueError(f"{quote(text)} is not a number of 0 or more; write it like 3600 or 0.5")
    units = {"": 1.0} | units_of(metric)
    if "utilization" in metric:
        units["%"] = 0.01
    if match[2] in units:
        return float(match[1]) * units[match[2]]
    if "s" in units:
        return TIME.parse(text) / TIME.grains * units["s"]
    if "B" in units:
        return SIZE.parse(text)
    others = f", or use {', '.join(filter(None, units))}" * (len(units) > 1)
    raise ValueError(f"{metric} is not in {match[2]}; leave the unit out{others}")


class _Search:
    """Tries values in batches that share one compilation."""

    def __init__(
        self, scenario: Scenario, setting: Setting, target: Target, seeds: range, progress: Progress
    ) -> None:
        self._scenario, self._setting, self._target = scenario, setting, target
        self._seeds, self._simulator = np.array(seeds, np.uint32), SIMULATORS[scenario.kind]
        self._batches = Batches(_AT_ONCE * len(seeds), progress)
        self._metric = self._simulator.COLUMNS.of(scenario)[target.metric]

    def run(self, low: float, high: float) -> list[Trial]:
        """Search the range, and give all the values that were tried, in rising order."""
        trials = self._try([low, *self._between(low, high, _SCANNED - 2), high])
        while True:
            trials = list(self._judged(sorted(trials, key=lambda trial: trial.number)))
            first = next((place for place, trial in enumerate(trials) if trial.meets), 0)
            if not first:
                return trials
            below, above = trials[first - 1].number, trials[first].number
            close = above - below <= max(_PRECISION * above, _FINEST * (high - low))
            numbers = self._between(below, above, _AT_ONCE)
            if not numbers or (close and not self._setting.whole):
                return trials
            trials += self._try(numbers)

    def _at(self, number: float) -> Scenario:
        return changed(self._scenario, {self._setting.path: self._setting.write(number)})

    def _between(self, low: float, high: float, count: int) -> list[float]:
        """Pick values that the scenario can have: cores, say, are a multiple of its spines."""

        @cache
        def valid(number: float) -> bool:
            if low < number < high:
                with suppress(InputError), warnings.catch_warnings(action="ignore"):
                    self._at(number)
                    return True
            return False

        setting = self._setting
        offsets = sorted(range(-_LONGEST_GAP, _LONGEST_GAP), key=abs) if setting.whole else [0]
        spaced = np.geomspace if high > 4 * low > 0 else np.linspace
        numbers = {setting.rounded(number, 3) for number in spaced(low, high, count + 2)[1:-1]}
        nearest = (next(filter(valid, (x + offset for offset in offsets)), None) for x in numbers)
        return sorted({number for number in nearest if number is not None})

    def _try(self, numbers: Sequence[float]) -> list[Trial]:
        with warnings_once():
            variants = list(map(self._at, numbers))
        results = self._batches.run(variants, [self._seeds] * len(variants))
        return list(map(self._trial, numbers, variants, (own.rows for own in results)))

    def _trial(self, number: float, variant: Scenario, rows: Any) -> Trial:
        column, remarks = self._target.metric, remarks_on(self._simulator, variant, rows)
        mean, margin = estimate(rows[column])
        flaw = f"some seeds have no {column}" if math.isnan(mean) else None
        if found := flaws(remarks, [self._setting.path], column, self._metric):
            flaw = found[0].text
        margin = margin if len(rows) > 1 else 0.0  # one seed is run only where all are alike
        value, turned_away = self._setting.write(number), self._simulator.COLUMNS.turned_away(rows)
        return Trial(number, value, mean, margin, turned_away, flaw, tuple(remarks))

    def _judged(self, trials: list[Trial]) -> Iterator[Trial]:
        """A pool that is too small for its large jobs has short waits, which must not count."""
        unavoidable = min(trial.turned_away for trial in trials)
        for trial in trials:
            if self._metric.partial and trial.turned_away > unavoidable and not trial.flaw:
                trial = trial._replace(flaw="it rejects jobs that another value accepts")
            ends = [not trial.flaw and self._target.met_by(end) for end in trial.interval]
            yield trial._replace(meets=all(ends), could_meet=any(ends))


def _verdict(
    path: str,
    goal: str,
    trials: list[Trial],
    place: int | None,
    target: Target,
    sameness: str | None,
    seeds: int,
) -> Iterator[str]:
    meets = f"meets {goal}." if sameness else f"meets {goal} with 95% confidence."
    if place is None:
        yield f"No value of {path} from {trials[0].value} to {trials[-1].value} {meets}"
    else:
        yield f"{path}={trials[place].value} is the smallest that {meets}"
    unsure = [trial for trial in trials[:place] if trial.could_meet]
    if likely := [trial for trial in unsure if target.met_by(trial.mean)] or unsure[-1:]:
        yield f"More seeds might show that {likely[0].value} is enough."
    if sameness:
        yield sameness
    if place is None:
        if flawed := [trial for trial in trials if trial.flaw and target.met_by(trial.mean)]:
            yield f"At {flawed[-1].value}, {flawed[-1].flaw}."
        return
    if not place:
        yield "That is the low end of the range, so a smaller value may meet it too."
    if failing := [trial.value for trial in trials[place:] if not trial.meets]:
        yield f"A larger value is not always better: {failing[0]} does not meet it."
    if trials[place].turned_away:
        yield "Some jobs are rejected at every value, and times leave those out."
    if not trials[place].margin and not sameness:
        yield (
            f"All {seeds} seeds gave the same there, which leaves room for "
            f"{1 - 0.05 ** (1 / seeds):.1%} of runs to differ."
        )
