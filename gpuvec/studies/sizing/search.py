"""Trying values of one parameter against a target.

The range is scanned, and the gap below the first value that meets the target is then narrowed.
Every value gets the same seeds, so that chance seldom makes a larger one look worse.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.inputs.errors import InputError, warnings_once
from gpuvec.inputs.settings import Setting
from gpuvec.results.intervals import estimate, share_bounds
from gpuvec.results.remarks import Remark, flaws, remarks_on
from gpuvec.runtime.simulator import Progress, Scenario
from gpuvec.studies.runs import Batches
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sizing.target import Target
from gpuvec.studies.variants import changed

_SCANNED, _AT_ONCE = 8, 4
_LONGEST_GAP = 1024  # between counts that a scenario can have
_PRECISION = 0.01  # of a value that is not a whole number
_FINEST = 1e-6  # of the range, which ends a search that closes in on 0


class Trial(NamedTuple):
    """One value of the parameter, and what the seeds gave for the metric there."""

    number: float
    value: Any  # as a scenario has it
    mean: float
    margin: float  # half the width of the mean's 95% interval
    turned_away: int = 0
    flaw: str | None = None  # why its figures cannot be trusted
    remarks: tuple[Remark, ...] = ()
    meets: bool = False
    could_meet: bool = False  # whether some of its interval does
    missed: float = 0.0  # the share of the seeds that miss the target
    missed_bound: float | None = None  # on that of all runs; None if the seeds are one observation
    alike: bool = False  # whether every seed gave the same run

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin, self.mean + self.margin


def first_to_meet(trials: Sequence[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.meets), None)


class Search:
    """Tries values in batches that share one compilation. Trials come judged, in rising order."""

    def __init__(
        self, scenario: Scenario, setting: Setting, target: Target, seeds: range, progress: Progress
    ) -> None:
        self._scenario, self._setting, self._target = scenario, setting, target
        self._seeds, self._simulator = np.array(seeds, np.uint32), SIMULATORS[scenario.kind]
        self._batches = Batches(_AT_ONCE * len(seeds), progress)
        self._metric = self._simulator.COLUMNS.of(scenario)[target.metric]

    def at(self, numbers: Sequence[float], earlier: Sequence[Trial] = ()) -> list[Trial]:
        """Try these values, and judge them together with the earlier trials."""
        fresh = sorted(set(numbers) - {trial.number for trial in earlier})
        trials = [*earlier, *(self._try(fresh) if fresh else ())]
        return list(self._judged(sorted(trials, key=lambda trial: trial.number)))

    def scan(self, low: float, high: float, earlier: Sequence[Trial] = ()) -> list[Trial]:
        return self.at([low, *self._between(low, high, _SCANNED - 2), high], earlier)

    def narrow(self, trials: list[Trial]) -> list[Trial]:
        """Close the gap below the first that meets the target."""
        finest = _FINEST * (trials[-1].number - trials[0].number)
        while first := next((place for place, trial in enumerate(trials) if trial.meets), 0):
            below, above = trials[first - 1].number, trials[first].number
            close = above - below <= max(_PRECISION * above, finest)
            numbers = self._between(below, above, _AT_ONCE)
            if not numbers or (close and not self._setting.whole):
                break
            trials = self.at(numbers, trials)
        return trials

    def _variant(self, number: float) -> Scenario:
        return changed(self._scenario, {self._setting.path: self._setting.write(number)})

    def _between(self, low: float, high: float, count: int) -> list[float]:
        """Pick values that the scenario can have: cores, say, are a multiple of its spines."""

        @cache
        def valid(number: float) -> bool:
            if low < number < high:
                with suppress(InputError), warnings.catch_warnings(action="ignore"):
                    self._variant(number)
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
            variants = list(map(self._variant, numbers))
        results = self._batches.run(variants, [self._seeds] * len(variants))
        return list(map(self._trial, numbers, variants, (own.rows for own in results)))

    def _trial(self, number: float, variant: Scenario, rows: Any) -> Trial:
        mean, margin = estimate(rows[self._target.metric])
        remarks = remarks_on(self._simulator, variant, rows)
        return Trial(
            number,
            self._setting.write(number),
            mean,
            margin if len(rows) > 1 else 0.0,  # one seed is run only where all are alike
            self._simulator.COLUMNS.turned_away(rows),
            self._flaw(variant, rows, remarks),
            tuple(remarks),
            missed=self._target.misses(rows) / len(rows),
            alike=bool(variant.sameness) or rows["digest"].nunique() == 1,
        )

    def _flaw(self, variant: Scenario, rows: Any, remarks: list[Remark]) -> str | None:
        column, finished = self._target.metric, rows["status"] == "ok"
        by_share = self._target.miss is not None
        if by_share and finished.any() and not finished.all():
            # The runs that were cut short count as misses, so they cannot flatter the share.
            remarks = remarks_on(self._simulator, variant, rows[finished])
        if found := flaws(remarks, [self._setting.path], column, self._metric):
            return found[0].text
        lacking = not by_share and math.isnan(rows[column].mean(skipna=False))
        return f"some seeds have no {column}" if lacking else None

    def _judged(self, trials: list[Trial]) -> Iterator[Trial]:
        """A pool that is too small for its large jobs has short waits, which must not count."""
        unavoidable, seeds = min(trial.turned_away for trial in trials), len(self._seeds)
        # Seeds that differ at some value are independent, also where they happen to agree.
        independent = not all(trial.alike for trial in trials)
        for trial in trials:
            if self._metric.partial and trial.turned_away > unavoidable and not trial.flaw:
                trial = trial._replace(flaw="it rejects jobs that another value accepts")
            bounds = share_bounds(round(trial.missed * seeds), seeds)
            if self._target.miss is None:
                ends = list(map(self._target.met_by, trial.interval))
            else:
                ends = [end <= self._target.miss for end in bounds]
            yield trial._replace(
                meets=not trial.flaw and all(ends),
                could_meet=not trial.flaw and any(ends),
                missed_bound=bounds[1] if independent else None,
            )
