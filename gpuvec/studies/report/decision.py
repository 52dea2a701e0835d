"""Which variant is the best in a metric, how sure that is, and which parameters matter.

Every variant is set against the one with the best mean, seed by seed, and the intervals are widened
for their number by Bonferroni's rule. The true best drops out only if some other beats it by such
an interval, so the variants that remain hold it with at least 95% confidence, as far as Student's t
holds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from gpuvec.results.intervals import Estimate, seeds_to_resolve, widened
from gpuvec.studies.report.statistics import Analysis, Comparison, Reading, SeedValues


class Outcome(StrEnum):
    DECIDED = "decided"
    TIE = "tie"
    UNDECIDED = "undecided"
    ONE_OBSERVATION = "one observation"
    RULED_OUT = "none can be recommended"


class Standing(StrEnum):
    BEST = "best"
    AS_GOOD = "as good"  # within the tolerance
    OPEN = "could be the best"
    BEHIND = "behind"
    RULED_OUT = "ruled out"
    NO_MEAN = "no mean"


class Influence(StrEnum):
    MATTERS = "matters"
    UNKNOWN = "may matter"
    NONE = "does not matter"


class Gap(NamedTuple):
    """How far a variant is behind one with a better mean."""

    sample: SeedValues
    leader: SeedValues
    versus: Comparison  # with the interval that it would have alone
    difference: Estimate  # with an interval that allows for the other comparisons
    standing: Standing

    @property
    def size(self) -> float:
        return 0 if math.isnan(self.difference.mean) else abs(self.difference.mean)


class Effect(NamedTuple):
    """What changing one parameter does, with the others held."""

    key: str
    influence: Influence
    step: Gap | None  # the largest change of those that show it
    ruled_out: SeedValues | None  # a variant that a remark rules out, unlike its neighbour

    @property
    def size(self) -> float:
        return self.step.size if self.step else 0


class Contest:
    """The variants that have a mean. Those that a remark rules out take part only if all are."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.known = [own for own in analysis.ranked() if not math.isnan(own.mean.mean)]
        self.field = [own for own in self.known if not own.ruled_out] or self.known
        self.best = _leader(self.field) if self.field else None
        self.comparisons = len(self.field) - 1

    @cached_property
    def gaps(self) -> list[Gap]:
        """Of the others, nearest first."""
        if (best := self.best) is None:
            return []
        return [self._gap(own, best, self.comparisons) for own in self.field if own is not best]

    @cached_property
    def lead(self) -> Comparison | None:
        """The best against the runner-up."""
        gap = next(iter(self.gaps), None)
        return gap.leader.against(gap.sample, self.analysis.tolerance) if gap else None

    @property
    def contenders(self) -> list[SeedValues]:
        """Those that can be recommended and are not behind, the best first."""
        if self.best is None or self.best.ruled_out:
            return []
        return [self.best, *(gap.sample for gap in self.having(Standing.AS_GOOD, Standing.OPEN))]

    def having(self, *standings: Standing) -> list[Gap]:
        return [gap for gap in self.gaps if gap.standing in standings]

    @cached_property
    def standings(self) -> dict[SeedValues, Standing]:
        found = dict.fromkeys(self.analysis.samples, Standing.NO_MEAN)
        found |= dict.fromkeys(self.known, Standing.RULED_OUT)
        if self.best and not self.best.ruled_out:
            found |= {self.best: Standing.BEST} | {gap.sample: gap.standing for gap in self.gaps}
        return found

    @cached_property
    def outcome(self) -> Outcome:
        if self.best is None or self.best.ruled_out:
            return Outcome.RULED_OUT
        if self.having(Standing.OPEN):
            return Outcome.UNDECIDED
        if self.having(Standing.AS_GOOD):
            return Outcome.TIE
        return Outcome.ONE_OBSERVATION if self.one_observation else Outcome.DECIDED

    @property
    def one_observation(self) -> bool:
        """Whether the best and the runner-up each gave one run over and over."""
        return bool(self.gaps) and self.gaps[0].versus.reading is Reading.ONE_OBSERVATION

    @cached_property
    def seeds_needed(self) -> int | None:
        """About how many in all would leave none open, if the differences are as they look."""
        needs = []
        for gap in self.having(Standing.OPEN):
            # A gap is settled once it is seen not to be 0, or seen to be within the tolerance.
            reach = max(gap.size, self._slack(gap.leader) - gap.size)
            own = gap.versus
            if not (own.difference.margin > 0 and reach > 0):
                return None
            needs.append(seeds_to_resolve(own.difference, own.pairs, reach, self.comparisons))
        return max(needs, default=None)

    @cached_property
    def effects(self) -> list[Effect]:
        """Of each parameter, the largest first. A lone one has nothing to add to the contest."""
        keys = self.analysis.runs.varied
        found = [own for key in keys if len(keys) > 1 and (own := self._effect(key))]
        order = list(Influence).index
        return sorted(found, key=lambda own: (order(own.influence), -own.size))

    def _effect(self, key: str) -> Effect | None:
        field, steps, ruled_out = set(self.field), [], None
        groups = [([o for o in own if o in field], own) for own in self._differing_only_in(key)]
        pairs = sum(math.comb(len(sound), 2) for sound, _ in groups)
        for sound, group in groups:
            steps += [self._gap(own, sound[0], pairs) for own in sound[1:]]
            if sound and len(sound) < len(group):
                ruled_out = ruled_out or group[-1]
        if clear := [own for own in steps if own.standing is Standing.BEHIND]:
            return Effect(key, Influence.MATTERS, max(clear, key=lambda own: own.size), None)
        if ruled_out:
            return Effect(key, Influence.MATTERS, None, ruled_out)
        if not steps:
            return None
        unsure = [own for own in steps if own.standing is Standing.OPEN]
        influence = Influence.UNKNOWN if unsure else Influence.NONE
        return Effect(key, influence, max(unsure or steps, key=lambda own: own.size), None)

    def _differing_only_in(self, key: str) -> Iterator[list[SeedValues]]:
        groups = defaultdict(list)
        for own in self.analysis.ranked():
            groups[tuple(v for k, v in own.variant.settings.items() if k != key)].append(own)
        return iter(groups.values())

    def _slack(self, leader: SeedValues) -> float:
        return self.analysis.tolerance * abs(leader.mean.mean)

    def _gap(self, sample: SeedValues, leader: SeedValues, comparisons: int) -> Gap:
        versus = sample.against(leader, self.analysis.tolerance)
        difference = widened(versus.difference, versus.pairs, comparisons)
        size, slack = abs(difference.mean), self._slack(leader)
        margin = 0 if versus.reading is Reading.ONE_OBSERVATION else difference.margin
        if size + margin <= slack or margin < size <= slack:
            standing = Standing.AS_GOOD
        elif sample.worse * difference.mean > margin:
            standing = Standing.BEHIND
        else:
            standing = Standing.OPEN
        return Gap(sample, leader, versus, difference, standing)


def _leader(ranked: list[SeedValues]) -> SeedValues:
    """Means over different seeds can mislead, so one that wins on shared seeds takes over."""
    leader, *others = ranked
    for own in others:
        if not own.variant.has_seeds_of(leader.variant):
            difference = own.against(leader, 0).difference
            leader = own if -own.worse * difference.mean > difference.margin else leader
    return leader
