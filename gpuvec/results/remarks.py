"""Where a run's numbers mean less than they seem to. docs/remarks.md lists the remarks.

A simulator finds them, and every command, the dashboard and the Python functions get them here.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from gpuvec.results.columns import Metric
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.simulator import Scenario

_MOST_OF_A_KIND = 3  # variants that are named


class Concern(StrEnum):
    FORECAST = "forecast"  # of how the run will go, which its rows then show
    CAPPED = "capped"  # a setting keeps flows below their links' rate, or a card's limit is passed
    UNUSED = "unused"  # a setting belongs to a policy that is not chosen
    IDLE = "idle"  # a setting can never act, or never did
    OVERLOADED = "overloaded"
    CENSORED = "censored"  # the time limit cuts off what the times should have counted
    REJECTED = "rejected"
    COARSE = "coarse"  # the flow level leaves out something that packets would show
    OUT_OF_MEMORY = "out_of_memory"  # a training job would not fit on its GPUs
    LOSSY = "lossy"  # a network that is meant to be lossless has too little headroom
    BEST_CASE = "best_case"  # a default is kinder than real hardware
    EXTRAPOLATED = "extrapolated"  # joules come from measurements of other work, or other cards
    OTHER_CARD = "other_card"  # the energy model is not of the GPU that is simulated
    UNMEASURED = "unmeasured"  # a power cap is below all that its curve was fitted to
    CUT_SHORT = "cut_short"


_HARMLESS = (
    Concern.FORECAST,
    Concern.CAPPED,
    Concern.COARSE,
    Concern.BEST_CASE,
    Concern.EXTRAPOLATED,
)  # to a recommendation
LEAVES_WORK_OUT = frozenset({Concern.OVERLOADED, Concern.CENSORED, Concern.REJECTED})


class Remark(NamedTuple):
    kind: Concern
    text: str  # the fault, a semicolon and the remedy, with no capital or full stop
    about: tuple[str, ...] = ()  # the keys that make it idle, or the columns that it leaves true


class Reviewer(Protocol):
    """The part of a simulator that finds remarks."""

    def foresee(self, scenario: Any) -> list[Remark]:
        """Where its numbers will mean less than they seem to, as the scenario alone shows."""

    def review(self, rows: pd.DataFrame, scenario: Any = None) -> list[Remark]:
        """Where else they do, as a variant's rows show."""


def remarks_on(simulator: Reviewer, scenario: Scenario | None, rows: pd.DataFrame) -> list[Remark]:
    """All that hold for one variant's rows. Without its scenario, those that the rows show."""
    found = [] if scenario is None else simulator.foresee(scenario)
    found = [remark for remark in found if remark.kind is not Concern.FORECAST]
    if scenario is not None and (cut := _cut_short(rows)):
        text = f"{cut:,} of {len(rows):,} runs {scenario.cut_short}"
        found.insert(0, Remark(Concern.CUT_SHORT, text))
    return [*found, *(simulator.review(rows, scenario) if len(rows) else ())]


def flaws(
    remarks: Iterable[Remark], paths: Sequence[str], column: str, metric: Metric
) -> list[Remark]:
    """Those that forbid recommending a variant's values of `paths` for what they do to `column`."""

    def forbids(remark: Remark) -> bool:
        if remark.kind in (Concern.IDLE, Concern.UNUSED, Concern.UNMEASURED, Concern.OTHER_CARD):
            return any(f"{path}.".startswith(f"{key}.") for path in paths for key in remark.about)
        if remark.kind is Concern.CENSORED:
            return metric.partial
        return remark.kind not in _HARMLESS and column not in remark.about

    return list(filter(forbids, remarks))


def as_rows(row: Mapping[str, Any]) -> pd.DataFrame:
    """One seed's row, as a trace or a replay gives it."""
    return pd.DataFrame([{key: math.nan if cell is None else cell for key, cell in row.items()}])


def _cut_short(rows: pd.DataFrame) -> int:
    return int((rows["status"] != "ok").sum())


def among_variants(remarks: Sequence[Sequence[Remark]]) -> list[list[Remark]]:
    """Leaves out a setting that one variant does not use, where another does."""
    counts = Counter(remark.text for own in remarks for remark in own)
    return [
        [r for r in own if r.kind is not Concern.UNUSED or counts[r.text] >= len(remarks)]
        for own in remarks
    ]


def sentences(
    labels: Sequence[str], remarks: Sequence[Sequence[Remark]], every: str = ""
) -> list[str]:
    """Each once, with the variants that it holds for, or with `every` if that is all."""
    holders: dict[Concern, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for label, own in zip(labels, among_variants(remarks), strict=True):
        for remark in own:
            holders[remark.kind][remark.text].append(label)
    said = []
    for by_text in holders.values():
        texts = list(by_text.items())
        for text, own_labels in texts[:_MOST_OF_A_KIND]:
            others = f" (and {len(own_labels) - 1:,} more)" * (len(own_labels) > 1)
            holder = own_labels[0] + others if len(own_labels) < len(labels) else every
            said.append(f"{holder}: {text}" if holder else text)
        if more := len(texts[_MOST_OF_A_KIND:]):
            said[-1] += f". There {'are' if more > 1 else 'is'} {more:,} more of this kind"
    return said


class Remarks:
    """What to tell whoever runs some variants: at once, and then when the rows are there."""

    def __init__(
        self, simulator: Reviewer, variants: Sequence[Scenario], labels: Sequence[str] = ()
    ) -> None:
        self._simulator, self._variants = simulator, variants
        self._labels = labels or [variant.label for variant in variants]

    @cached_property
    def foreseen(self) -> list[list[Remark]]:
        """Those of each variant that its scenario alone shows."""
        return list(map(self._simulator.foresee, self._variants))

    def before(self, kinds: Container[Concern] = frozenset(Concern)) -> list[str]:
        found = [[r for r in own if r.kind in kinds] for own in self.foreseen]
        return sentences(self._labels, found)

    def reviewed(self, rows: Sequence[pd.DataFrame]) -> list[list[Remark]]:
        """Those of each variant that its rows show, or a sample of them."""
        pairs = zip(rows, self._variants, strict=True)
        return [self._simulator.review(own, v) if len(own) else [] for own, v in pairs]

    def after(self, rows: Sequence[pd.DataFrame]) -> list[str]:
        return sentences(self._labels, self.reviewed(rows))

    def cut_short(self, counts: Mapping[int, int], runs: int) -> list[str]:
        """From the runs of each variant that were. The remedy can differ, as with a fault."""
        problems = Counter[str]()
        for variant, count in sorted(counts.items()):
            problems[self._variants[variant].cut_short] += count
        return [
            f"{count:,} of {runs:,} runs {problem}. Their figures cover only the time until then"
            for problem, count in (+problems).items()
        ]

    def cut_short_in(self, rows: Sequence[pd.DataFrame]) -> list[str]:
        """Of all the rows of each variant."""
        return self.cut_short(dict(enumerate(map(_cut_short, rows))), sum(map(len, rows)))

    def at_the_end(self, rows: Sequence[pd.DataFrame]) -> list[str]:
        """All that the rows show, where every row of each variant is at hand."""
        return [*self.after(rows), *self.cut_short_in(rows)]
