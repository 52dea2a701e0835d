"""The smallest value of one parameter that meets a target with 95% confidence.

The range is scanned, and the gap below the first value that meets the target is then narrowed.
Every value gets the same seeds, so that chance seldom makes a larger one look worse.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.inputs.errors import InputError, warnings_once
from gpuvec.inputs.settings import Setting
from gpuvec.results.intervals import estimate
from gpuvec.results.remarks import Remark, flaws, remarks_on
from gpuvec.runtime.runner import Runner
from gpuvec.runtime.simulator import Progress, Scenario, Wanted
from gpuvec.studies.jobs import SIMULATORS, Job, changed
from gpuvec.studies.sweeps.target import Target

_SCANNED, _AT_ONCE = 8, 4
_LONGEST_GAP = 1024  # between counts that a scenario can have
_PRECISION = 0.01  # of a value that is not a whole number
_FINEST = 1e-6  # of the range, which ends a search that closes in on 0


class Trial(NamedTuple):
    number: float
    value: Any  # as a scenario has it
    mean: float
    margin: float
    turned_away: int
    flaw: str | None  # why its mean cannot be trusted
    meets: bool
    remarks: tuple[Remark, ...] = ()


def search(
    scenario: Scenario,
    setting: Setting,
    ends: tuple[float, float],
    target: Target,
    seeds: range,
    progress: Progress = lambda *_: None,
) -> list[Trial]:
    """All the values that were tried, in rising order. The first that meets it is the answer."""
    low, high = ends
    trier = _Trier(scenario, setting, target, seeds, progress)
    trials = trier.run([low, *_between(scenario, setting, low, high, _SCANNED - 2), high])
    partial = SIMULATORS[scenario.kind].metrics(scenario)[target.metric].partial
    while True:
        trials = _judged(sorted(trials), target, partial)
        first = next((place for place, trial in enumerate(trials) if trial.meets), 0)
        if not first:
            return trials
        below, above = trials[first - 1].number, trials[first].number
        close = above - below <= max(_PRECISION * above, _FINEST * (high - low))
        numbers = _between(scenario, setting, below, above, _AT_ONCE)
        if not numbers or (close and not setting.whole):
            return trials
        trials += trier.run(numbers)


def _between(
    scenario: Scenario, setting: Setting, low: float, high: float, count: int
) -> list[float]:
    """Values that the scenario can have: cores, for one, must be a multiple of its spines."""

    @cache
    def valid(number: float) -> bool:
        if low < number < high:
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                changed(scenario, {setting.path: setting.write(number)})
                return True
        return False

    offsets = sorted(range(-_LONGEST_GAP, _LONGEST_GAP), key=abs) if setting.whole else [0]
    spaced = np.geomspace if high > 4 * low > 0 else np.linspace
    numbers = {setting.rounded(number, 3) for number in spaced(low, high, count + 2)[1:-1]}
    nearest = (next(filter(valid, (x + offset for offset in offsets)), None) for x in numbers)
    return sorted({number for number in nearest if number is not None})


def _judged(trials: list[Trial], target: Target, partial: bool) -> list[Trial]:
    """A pool that is too small for its large jobs has short waits, which must not count."""
    unavoidable = min(trial.turned_away for trial in trials)
    judged = []
    for trial in trials:
        if partial and trial.turned_away > unavoidable and not trial.flaw:
            trial = trial._replace(flaw="it rejects jobs that another value accepts")
        interval = trial.mean - trial.margin, trial.mean + trial.margin
        judged.append(trial._replace(meets=not trial.flaw and target.met_by(*interval)))
    return judged


class _Trier:
    def __init__(
        self,
        scenario: Scenario,
        setting: Setting,
        target: Target,
        seeds: range,
        progress: Progress,
    ) -> None:
        self._scenario, self._setting, self._metric = scenario, setting, target.metric
        self._seeds, self._progress = np.array(seeds, np.uint32), progress
        self._simulator, self._runner, self._done = SIMULATORS[scenario.kind], Runner(), 0

    def run(self, numbers: Sequence[float]) -> list[Trial]:
        values = [self._setting.write(number) for number in numbers]
        with warnings_once():
            variants = [changed(self._scenario, {self._setting.path: value}) for value in values]
        before, self._done = self._done, self._done + len(numbers) * len(self._seeds)
        results = Job(self._simulator, variants, self._seeds, Wanted()).run(
            lambda done, _: self._progress(before + done, self._done),
            self._runner,
            _AT_ONCE * len(self._seeds),
        )
        trials = []
        for number, value, variant, (rows, *_) in zip(
            numbers, values, variants, results, strict=True
        ):
            mean, margin = estimate(rows[self._metric])
            remarks = tuple(remarks_on(self._simulator, variant, rows))
            turned_away, flaw = (
                self._simulator.turned_away(rows),
                self._flaw(variant, rows, remarks),
            )
            margin = margin if len(rows) > 1 else 0.0  # one seed is run only where all are alike
            trials.append(Trial(number, value, mean, margin, turned_away, flaw, False, remarks))
        return trials

    def _flaw(self, variant: Scenario, rows: Any, remarks: Sequence[Remark]) -> str | None:
        about = self._simulator.metrics(variant)[self._metric]
        if found := flaws(remarks, [self._setting.path], self._metric, about):
            return found[0].text
        if math.isnan(rows[self._metric].sum(skipna=False)):
            return f"some seeds have no {self._metric}"
        return None
