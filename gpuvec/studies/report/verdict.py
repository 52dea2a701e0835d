"""The verdict on a metric, in sentences: which variant to pick, and each against the baseline."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from gpuvec.inputs.units import counted
from gpuvec.results.columns import NEITHER
from gpuvec.studies.report.decision import Contest, Effect, Gap, Influence, Outcome, Standing
from gpuvec.studies.report.statistics import Analysis, Comparison, Reading, SeedValues
from gpuvec.studies.report.words import Scale, percent, some

_ONE_BY_ONE, _MOST_NAMED = 3, 5
_CLEAR = (Reading.BETTER, Reading.WORSE, Reading.LOWER, Reading.HIGHER)
_TALLIED = {
    Reading.UNCLEAR: "too close to tell",
    Reading.NEGLIGIBLE: "too near to matter",
    Reading.IDENTICAL: "identical",
    Reading.ONE_SEED: "undecided on one seed",
    Reading.ONE_OBSERVATION: "with one observation",
    Reading.NO_MEAN: "with no mean to compare",
    Reading.UNPAIRED: "with no seed in common",
}


def verdict(contest: Contest) -> list[list[str]]:
    """What the seeds show about one metric, in paragraphs."""
    analysis = contest.analysis
    paragraphs = (choice(contest), parameters(contest), _against_the_baseline(analysis))
    return list(filter(None, map(list, paragraphs)))


def choice(contest: Contest) -> Iterator[str]:
    """Name the best and the runner-up, and say how sure that is."""
    analysis, best = contest.analysis, contest.best
    if best is None or len(analysis.present) < 2:
        return
    yield f"{analysis.metric.label}: {_headline(contest)}."
    short = analysis.runs.short_keys
    idle = " or ".join(short[own.key] for own in contest.effects if own.influence is Influence.NONE)
    also = f" Any {idle} does as well." * bool(idle)
    yield f"The {_title(contest, best)} is {best.variant.label}: {_mean(analysis, best)}.{also}"
    if contest.lead:
        yield _runner_up(contest, contest.gaps[0], contest.lead)
    if len(contest.gaps) > 1:
        yield from _contenders(contest, best)
    standings = list(contest.standings.items())
    if not best.ruled_out and (barred := [o for o, s in standings if s is Standing.RULED_OUT]):
        yield f"The warnings rule out {_named(barred)}."
    if unknown := [own for own, standing in standings if standing is Standing.NO_MEAN]:
        yield f"Left out, with no mean: {_named(unknown)}."
    if contest.outcome is Outcome.UNDECIDED and not _repeats(analysis, best):
        yield _what_would_settle(contest)


def _headline(contest: Contest) -> str:
    tolerance = tolerance_of(contest.analysis)
    match contest.outcome:
        case Outcome.TIE:
            tied = len(contest.having(Standing.AS_GOOD)) + 1
            return f"a tie. {tied:,} variants are within {tolerance}, so choose on other grounds"
        case Outcome.ONE_OBSERVATION:
            return "one observation, since every seed gave the same run"
        case Outcome.RULED_OUT:
            return "no variant can be recommended, for what the warnings say"
        case Outcome.DECIDED if not contest.gaps:
            return "decided, as only one variant is left to choose"
    return contest.outcome.value


def tolerance_of(analysis: Analysis) -> str:
    return f"{100 * analysis.tolerance:g}%"


def _superlative(analysis: Analysis) -> str:
    return "lowest" if analysis.metric.better == NEITHER else "best"


def _title(contest: Contest, best: SeedValues) -> str:
    analysis, word = contest.analysis, _superlative(contest.analysis)
    word += {Outcome.UNDECIDED: " so far", Outcome.TIE: " mean"}.get(contest.outcome, "")
    if analysis.flattered and not best.flattered:
        word += " of those that left little work undone"
    if any(own.too_large for own in analysis.present):
        word += ", though it does not fit," if best.too_large else " of those that fit in memory"
    if not best.unmeasured and any(own.unmeasured for own in analysis.present):
        word += " with a power cap in the measured range"
    if best.mispriced:
        word += ", though with the energy model of another GPU,"
    elif any(own.mispriced for own in analysis.present):
        word += " with the energy model of its own GPU"
    return word


def _runner_up(contest: Contest, gap: Gap, own: Comparison) -> str:
    analysis, opening = contest.analysis, f"The runner-up is {gap.sample.variant.label}"
    if own.reading is Reading.UNPAIRED:
        return f"{opening}, which has no seed in common with it."
    if own.reading is Reading.IDENTICAL or (own.pairs == 1 and not own.difference.mean):
        return f"{opening}, which has the same value{' in every seed' * (own.pairs > 1)}."
    lead = f"the {_superlative(analysis)} differs from it by {_change(analysis, own)}"
    if own.reading is Reading.UNCLEAR:
        lead += ", which could be 0"
    elif gap.standing is Standing.AS_GOOD:
        lead += ", which is too little to matter"
    elif gap.standing is Standing.OPEN and own.pairs > 1:
        scale = _scale_for(analysis, own)
        margin = scale.amount(scale.number(gap.difference.margin))
        lead += f". Among {contest.comparisons:,} comparisons, chance alone can give {margin}"
    return f"{opening}. Paired by seed, {lead}."


def _contenders(contest: Contest, best: SeedValues) -> Iterator[str]:
    allowing = f"Allowing for {contest.comparisons:,} comparisons"
    tied, unsure = (
        [gap.sample for gap in contest.having(own)] for own in (Standing.AS_GOOD, Standing.OPEN)
    )
    if tied:
        yield f"Within {tolerance_of(contest.analysis)} of it: {_named(tied)}."
    if unsure:
        others = counted(len(unsure), "other")
        yield f"{allowing}, these seeds cannot tell it from {others}: {_named(unsure)}."
    if not (behind := len(contest.having(Standing.BEHIND))):
        return
    if tied or unsure:
        settings = [own.variant.settings for own in (*tied, *unsure)]
        shared = {
            k: v for k, v in best.variant.settings.items() if all(o[k] == v for o in settings)
        }
        have = f"All of these have {contest.analysis.runs.describe(shared)}. " * bool(shared)
        yield f"{have}{counted(behind, 'other variant')} {'are' if behind > 1 else 'is'} behind."
    elif not contest.one_observation:
        yield f"{allowing}, all the others are behind it."


def _what_would_settle(contest: Contest) -> str:
    if (needed := contest.seeds_needed) is None:
        return "It takes more seeds in common to tell a lead from chance; try 16."
    return f"About {needed:,} seeds in all would settle it, if the gaps are as they look."


def parameters(contest: Contest) -> Iterator[str]:
    """Say what each parameter does when it alone changes."""
    for effect in contest.effects:
        yield f"{effect.key} {effect.influence}: {_evidence(contest.analysis, effect)}."


def _evidence(analysis: Analysis, effect: Effect) -> str:
    describe, key = analysis.runs.describe, effect.key
    if effect.step is None:
        assert effect.ruled_out
        variant = effect.ruled_out.variant
        return f"{variant.label} is ruled out or has no mean, unlike with another value"
    step = effect.step
    if effect.influence is Influence.NONE:
        if not step.size:
            return "no value of it changes any mean"
        largest = percent(step.versus.relative, False)
        return f"with the rest held, the largest change that it makes is {largest}"
    worse, better = step.sample.variant.settings, step.leader.variant.settings
    held = describe({name: value for name, value in worse.items() if name != key})
    own = step.versus._replace(difference=step.difference)
    said = f"at {held}, {worse[key]} in place of {better[key]} gives {_change(analysis, own)}"
    if effect.influence is Influence.MATTERS:
        return said
    return f"{said}, which could be {'0' if own.difference.could_be_zero else 'chance'}"


def _named(samples: Sequence[SeedValues]) -> str:
    return some([own.variant.label for own in samples], _MOST_NAMED)


def _against_the_baseline(analysis: Analysis) -> Iterator[str]:
    name, base = analysis.metric.label, analysis.baseline
    others, mean = [own for own in analysis.present if own is not base], _mean(analysis, base)
    whose = f" for the baseline ({base.variant.label})" * bool(others)
    yield f"{name}{whose}: {mean}."
    if len(others) <= _ONE_BY_ONE:
        yield from (_against(analysis, other) for other in others)
    tally = Counter(analysis.comparisons[other].reading for other in others)
    if len(others) > _ONE_BY_ONE:
        parts = [f"{tally[own]:,} {_TALLIED.get(own, own.value)}" for own in Reading if tally[own]]
        yield f"The {len(others):,} other variants, against it: {', '.join(parts)}."
    if len(others) > 1 and any(tally[reading] for reading in _CLEAR):
        yield (
            "Each of these is taken alone: where nothing differs, about 1 comparison in 20 looks "
            "real by chance."
        )
    if repeats := _repeats(analysis, base):
        yield repeats
    elif len(base.values) == 1 and not others:
        yield "One seed is one random draw, with no interval."


def _repeats(analysis: Analysis, sample: SeedValues) -> str:
    """What to know where more seeds would only repeat its run."""
    runs = analysis.runs
    scenario = runs.scenarios.get(sample.variant.point)
    if not (scenario and scenario.sameness) and not runs.alike:
        return ""
    if runs.kind != "pool" or (scenario and not scenario.sameness):
        return "More seeds would add nothing, unless the scenario has something random in it."
    return (
        "More seeds would add nothing. To see how far this holds on other days of a log, run it "
        "with jobs.resample=true."
    )


def _mean(analysis: Analysis, sample: SeedValues) -> str:
    if gaps := sample.missing.sum():
        return f"no mean ({gaps:,} of {counted(len(sample.values), 'run')} without a value)"
    amount = analysis.scale.amount(analysis.scale.mean(sample.mean))
    seeds = counted(len(sample.values), "seed")
    over = f"in one run, which all {seeds} repeat" if sample.variant.alike else f"over {seeds}"
    return f"{amount} {over}" + ", leaving out unfinished work" * sample.flattered


def _change(analysis: Analysis, own: Comparison) -> str:
    relative = "" if math.isnan(own.relative.mean) else f" ({percent(own.relative, False)})"
    scale = _scale_for(analysis, own)
    return scale.amount(scale.mean(own.difference, "+")) + relative


def _scale_for(analysis: Analysis, own: Comparison) -> Scale:
    """The metric's own, unless the difference would be lost among its zeros."""
    size = max(abs(own.difference.mean), own.difference.margin)
    return (
        Scale.of(analysis.column, size) if 0 < size < analysis.scale.size / 1000 else analysis.scale
    )


def _against(analysis: Analysis, other: SeedValues) -> str:
    own, name, base = analysis.comparisons[other], other.variant.label, "the baseline"
    change, record = _change(analysis, own), ""
    if own.record:
        won, tied, _ = own.record
        verb = "was lower in" if analysis.metric.better == NEITHER else "won"
        record = f" It {verb} {won:,} of {counted(own.pairs, 'seed')}"
        record += f" and tied {tied:,}." if tied else "."
    caveats = " Unfinished work is left out, which can flatter a variant." * own.flattered
    for sample in filter(attrgetter("too_large"), (other, analysis.baseline)):
        caveats += f" {sample.variant.label} would not fit in a GPU's memory."
    for sample in filter(attrgetter("mispriced"), (other, analysis.baseline)):
        caveats += f" {sample.variant.label} has the energy model of another GPU."
    record += caveats
    match own.reading:
        case Reading.UNPAIRED:
            return f"{name} has no seed in common with {base}, so there is no paired difference."
        case Reading.NO_MEAN:
            return f"{name} cannot be compared with {base} by means, as runs lack values.{record}"
        case Reading.IDENTICAL:
            return f"{name} and {base} are identical in all {own.pairs:,} seeds."
        case Reading.ONE_SEED:
            return f"{name} differs by {change}, but one seed cannot tell that from chance."
        case Reading.ONE_OBSERVATION if not own.difference.mean:
            return f"{name} and {base} are identical, in one observation."
        case Reading.ONE_OBSERVATION:
            way = "higher" if own.difference.mean > 0 else "lower"
            return f"{name} is {way} than {base}, in one observation: {change}.{record}"
        case Reading.NEGLIGIBLE:
            return f"{name} differs from {base} by too little to matter: {change}.{caveats}"
        case Reading.UNCLEAR:
            return (
                f"These seeds cannot tell {name} from {base}: the difference, {change}, "
                f"could be 0.{record}"
            )
    return f"{name} is {own.reading.value} than {base}: {change}.{record}"
