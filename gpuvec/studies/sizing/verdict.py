"""What a search found, in sentences: the answer, and then how far to trust it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gpuvec.results.intervals import Estimate, seeds_to_resolve
from gpuvec.runtime.simulator import AsLogged
from gpuvec.studies.report.words import Scale, share
from gpuvec.studies.sizing.search import Trial, first_to_meet
from gpuvec.studies.sizing.target import MOST_SEEDS, Target


@dataclass(frozen=True)
class Wording:
    path: str
    goal: str  # the target as it was typed
    target: Target
    seeds: int

    def answer(self, trials: list[Trial], sameness: str | None) -> Iterator[str]:
        found, meets = first_to_meet(trials), self._meets(bool(sameness))
        place = trials.index(found) if found else len(trials)
        if found:
            yield f"{self.path}={found.value} is the smallest that {meets}."
            yield from self._misses(found)
        else:
            yield f"No value of {self.path} from {trials[0].value} to {trials[-1].value} {meets}."
        unsure = [trial for trial in trials[:place] if trial.could_meet]
        if likely := list(filter(self._looks_good, unsure)) or unsure[-1:]:
            yield f"More seeds might show that {likely[0].value} is enough.{self._needs(likely[0])}"
        if sameness:
            yield sameness
        if not found:
            if flawed := [trial for trial in trials if trial.flaw and self._looks_good(trial)]:
                yield f"At {flawed[-1].value}, {flawed[-1].flaw}."
            return
        if not place:
            yield "That is the low end of the range, so a smaller value may meet it too."
        if failing := [trial.value for trial in trials[place:] if not trial.meets]:
            yield f"A larger value is not always better: {failing[0]} does not meet it."
        if found.turned_away:
            yield "Some jobs are rejected at every value, and times leave those out."

    def log(self, trials: list[Trial], logged: AsLogged) -> Iterator[str]:
        """On the log as it was, whose first trial is at the answer."""
        there, least = trials[0], first_to_meet(trials)
        scale = Scale.of(self.target.metric, self.target.value)
        figure = scale.amount(scale.mean(Estimate(there.mean, there.margin)))
        why = f"{self.target.metric} is {figure}"
        if there.missed_bound is not None:
            why += f", and with its random failures {self._count(there)}"
        if there.flaw or math.isnan(there.mean):
            why = there.flaw.partition(";")[0] if there.flaw else self._count(there)
        if there.meets:
            yield f"The log as it was meets the target at {there.value} too: {why}."
        else:
            fails = "is not shown to meet" if there.could_meet else "misses"
            yield f"The log as it was {fails} the target at {there.value}: {why}."
            yield (
                f"It needs {self.path}={least.value}."
                if least
                else f"No value up to {trials[-1].value} is enough for it."
            )
        if logged.unlike:
            yield logged.unlike
        if logged.advice and not there.meets:
            yield logged.advice

    def _needs(self, trial: Trial) -> str:
        """How many seeds would show it, if its mean is as it looks."""
        room = abs(trial.mean - self.target.value)
        if self.target.miss is not None or not (self._looks_good(trial) and room):
            return ""
        needed = seeds_to_resolve(Estimate(trial.mean, trial.margin), self.seeds, room)
        return f" That would take about {needed:,}." * (needed <= MOST_SEEDS)

    def _meets(self, alike: bool) -> str:
        if alike:
            return f"meets {self.goal}"
        if self.target.miss is None:
            return f"meets {self.goal} on average, with 95% confidence in the mean"
        return (
            f"meets {self.goal} in all but {100 * self.target.miss:g}% of runs, with 95% confidence"
        )

    def _misses(self, found: Trial) -> Iterator[str]:
        if found.missed_bound is None:
            return
        bound = f"{math.ceil(1000 * found.missed_bound) / 1000:.1%}"
        room = f"{self._count(found)} there, which leaves room for {bound} of runs to miss."
        if self.target.miss is not None:
            yield room[0].upper() + room[1:]
        else:
            remedy = " To limit that share, add --miss, as in --miss 5%." * bool(found.missed)
            yield f"That is no promise for a single run: {room}{remedy}"

    def _count(self, trial: Trial) -> str:
        if not (misses := round(trial.missed * self.seeds)):
            return f"none of the {self.seeds:,} seeds misses"
        verb = "misses" if misses == 1 else "miss"
        return f"{misses:,} of the {self.seeds:,} seeds ({share(trial.missed)}) {verb}"

    def _looks_good(self, trial: Trial) -> bool:
        """Whether its figure meets the target, if its uncertainty is ignored."""
        miss = self.target.miss
        return self.target.met_by(trial.mean) if miss is None else trial.missed <= miss
