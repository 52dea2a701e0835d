"""A report's parts, in the order in which they are read, and its tables."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, product

import numpy as np

from gpuvec.inputs.units import counted
from gpuvec.results.columns import HIGHER, LOWER, NEITHER
from gpuvec.results.intervals import seeds_to_bound
from gpuvec.studies.report import figures, grid_figures, render, wait_figures
from gpuvec.studies.report.decision import Contest, Standing
from gpuvec.studies.report.drawing import UNDONE
from gpuvec.studies.report.findings import Findings
from gpuvec.studies.report.render import Cell, Picture
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import QUANTILES, Analysis, Reading, SeedValues
from gpuvec.studies.report.verdict import tolerance_of, verdict
from gpuvec.studies.report.waits import Beside, JobWaits, agreement
from gpuvec.studies.report.words import NOTHING, Scale, as_text, percent, share

_DIRECTIONS = {LOWER: " Lower is better.", HIGHER: " Higher is better.", NEITHER: ""}
_METHOD = (
    "Every interval is a 95% interval over seeds. It covers the randomness of the simulation, "
    "not the error of the model.",
    "A mean has Student's t interval, which is too narrow where seeds are few and skewed. A "
    "quantile lies between two of the runs' values, whatever their distribution.",
    "A difference is taken seed by seed, over the seeds that both variants have, and its t "
    "interval gives the reading. Its relative change has the delta method's interval, or the "
    "difference's where the two disagree on whether it could be 0.",
    "Against the best, intervals are widened for their number, so the variants that are not behind "
    "hold the true best with 95% confidence, or less if a variant has rare bad seeds. Against the "
    "baseline they are not: where nothing differs, about 1 comparison in 20 looks real by chance.",
    "Seeds that all give the same run are one observation, which has no interval.",
)
_ABREAST, _OTHER_METRICS = 4, 6
_STYLES = {Reading.BETTER: "strong", Reading.WORSE: "strong"}


def outline(findings: Findings, jobs: JobWaits | None) -> Iterator[str | Picture]:
    runs, featured = findings.runs, findings.featured
    yield render.heading(runs.name, 1)
    yield render.aside(extent(runs))
    if findings.problems:
        yield render.warning(findings.problems)
    yield render.heading("Verdict")
    for contest in findings.contests:
        yield from _verdict(contest)
    if findings.waits:
        yield from _recorded(findings.waits, featured[0], jobs)
    for contest in findings.contests:
        yield from _metric(contest)
    sentence, command, note = worst_run(featured[0])
    yield render.heading("Worst seed")
    yield render.paragraph(f"{sentence} This replays it, event by event:")
    yield render.command(command)
    if note:
        yield render.aside(note)
    sample, place = _worst(featured[0])
    if watch := runs.origin(sample.variant.point).dashboard(int(sample.variant.seeds[place])):
        yield render.paragraph("This shows it in a browser:")
        yield render.command(watch)
    if featured[0].comparisons:
        yield _worst_table(featured[0])
    yield from _other_metrics(findings)
    yield render.heading("Source and method")
    yield render.bullets([*runs.facts, *_METHOD])


def extent(runs: Runs) -> str:
    seeds = runs.rows["seed"]
    low, high, distinct = seeds.min(), seeds.max(), seeds.nunique()
    span = f"{counted(distinct, 'seed')} from {low} to {high}" if high > low else f"seed {low}"
    variants = counted(len(runs.points), "variant")
    margins = " ± marks a 95% interval." * bool(high > low and not runs.alike)
    return f"{counted(len(seeds), 'run')} of a {runs.kind} ({variants}, {span}).{margins}"


def worst_run(analysis: Analysis) -> tuple[str, str, str]:
    """Give a sentence on it, the command that replays it, and a note on that command."""
    runs, (sample, place) = analysis.runs, _worst(analysis)
    variant = sample.variant
    which = f"seed {variant.seeds[place]}" + f" of {variant.label}" * (len(runs.points) > 1)
    word = "worst" if analysis.metric.better else "highest"
    sentence = f"The {word} run is {which}: {_run_value(analysis, sample, place)}."
    digest = variant.digests[place]
    expected = f"It should print the digest {as_text(digest)}. " if isinstance(digest, str) else ""
    return sentence, runs.replay_command(variant, place), (expected + runs.replay_note).strip()


def _worst(analysis: Analysis) -> tuple[SeedValues, int]:
    sample = max(analysis.present, key=lambda own: own.worst[0])
    return sample, sample.worst[1]


def _verdict(contest: Contest) -> Iterator[str]:
    *choice, baseline = verdict(contest)
    if choice:
        (headline, *best), *parameters = choice
        yield render.heading(headline.removesuffix("."), 3)
        yield render.bullets(best)
        for sentences in parameters:
            yield render.paragraph("Changing one parameter at a time:")
            yield render.bullets(sentences)
        yield render.paragraph("Against the baseline:")
    yield render.bullets(baseline)


def _against_the_best(contest: Contest) -> Iterator[str | Picture]:
    analysis, gaps = contest.analysis, {gap.sample: gap for gap in contest.gaps}
    assert contest.best
    cells, shown = {}, {contest.best, *analysis.shown()}
    for sample in (own for own in [contest.best, *analysis.ranked()] if own in shown):
        gap, standing = gaps.get(sample), contest.standings[sample]
        behind = analysis.scale.mean(gap.difference, "+") if gap else NOTHING
        style = "strong" if standing in (Standing.BEST, Standing.AS_GOOD) else ""
        cells[sample] = [Cell(standing, style=style), _mean(analysis, sample), _number(behind)]
    yield render.heading(f"Against the best, {contest.best.variant.label}", 3)
    headings = map(analysis.scale.heading, ("Mean", "Difference"))
    yield _by_variant(analysis, ["Standing", *headings], cells)
    together = f"These intervals hold together, for {counted(contest.comparisons, 'comparison')}. "
    together *= any(gap.versus.pairs > 1 for gap in contest.gaps)
    yield render.aside(f"{together}As good is within {tolerance_of(analysis)} of the best.")
    yield from figures.gaps(contest)


def _metric(contest: Contest) -> Iterator[str | Picture]:
    analysis = contest.analysis
    yield render.heading(analysis.metric.label)
    yield render.aside(f"The column {analysis.column}." + _DIRECTIONS[analysis.metric.better])
    yield from grid_figures.curves(analysis)
    yield from grid_figures.heat_map(analysis)
    if contest.contenders and contest.gaps and len(analysis.present) > 2:
        yield from _against_the_best(contest)
    yield from figures.spread(analysis)
    yield render.heading("Over the seeds", 3)
    yield _summary_table(analysis)
    varying = [sample for sample in analysis.shown() if not sample.variant.alike]
    quantiles = [own for sample in varying for own in sample.quantiles.values()]
    bracketed = ", with its 95% interval in brackets" * bool(varying)
    notes = [f"Each quantile is across seeds{bracketed}."]
    if any(math.isinf(own.high - own.low) for own in quantiles if not math.isnan(own.value)):
        needs = ", ".join(f"{seeds_to_bound(part)} for {name}" for name, part in QUANTILES.items())
        notes.append(f"? is a bound that the finished runs are too few to give: it takes {needs}.")
    if any(math.isnan(own.value) for own in quantiles):
        notes.append(f"{NOTHING} is a quantile that depends on runs with no value.")
    if analysis.flattered:
        notes.append("† leaves out unfinished work, and can look better than it is.")
    if (listed := len(analysis.shown())) < len(analysis.samples):
        notes.append(
            f"Of {len(analysis.samples):,} variants, the tables list {listed}: the baseline, then "
            "the best and the worst by mean. summary.csv has them all."
        )
    yield render.aside(" ".join(notes))
    if analysis.comparisons:
        yield render.heading(f"Against the baseline, {analysis.baseline.variant.label}", 3)
        yield _comparison_table(analysis)
        yield from figures.differences(analysis)


def _recorded(
    waits: Sequence[Beside], chief: Analysis, jobs: JobWaits | None
) -> Iterator[str | Picture]:
    yield render.heading("Recorded and simulated waits")
    yield render.bullets(agreement(waits))
    cells: dict[SeedValues, list[Cell]] = {sample: [] for sample in chief.shown()}
    for (sample, row), own in product(cells.items(), waits):
        simulated, recorded = own.at(point := sample.variant.point)
        row.append(_number(NOTHING if math.isnan(recorded) else own.scale.number(recorded)))
        change = own.change(point)
        note = "" if math.isnan(change.mean) else percent(change)
        row.append(_mean(own.simulated, simulated, note, own.scale))
    names = [own.scale.heading(own.simulated.metric.label) for own in waits]
    headings = [f"{name}, {side}" for name in names for side in ("recorded", "simulated")]
    yield _by_variant(chief, headings, cells)
    undone = UNDONE * any(own.simulated.flattered for own in waits)
    yield render.aside(f"In brackets is the change from what the log recorded.{undone}")
    yield wait_figures.recorded(waits, chief)
    if jobs:
        yield wait_figures.waits_of_jobs(jobs, waits[0].simulated)


def _other_metrics(findings: Findings) -> Iterator[str | Picture]:
    runs, chief = findings.runs, findings.featured[0]
    rest = [name for name, own in findings.analyses.items() if own not in findings.featured]
    others = [
        findings.analyses[name]
        for name, metric in runs.columns.headline(rest).items()
        if not (metric.incidental and (runs.rows[name] == 0).all())
    ]
    if not others:
        return
    yield render.heading("Other metrics")
    # Jobs that users name get a table of their own, where other metrics cannot crowd them out.
    for _, group in groupby(others, lambda own: own.column in runs.columns.fixed):
        yield _overview_table(chief, list(group))
    note = "Means with their 95% intervals."
    if chief.comparisons:
        note += " In brackets is the change from the baseline; ~ marks one that could be 0."
    if any(own.flattered for own in others):
        note += UNDONE
    yield render.aside(f"{note} summary.csv has every metric in full.")


def _summary_table(analysis: Analysis) -> str:
    scale, rows = analysis.scale, {}
    for sample in analysis.shown():
        quantiles = [
            _number(NOTHING)
            if math.isnan(own.value)
            else _number(scale.number(own.value), scale.bounds(own) * (not sample.variant.alike))
            for own in sample.quantiles.values()
        ]
        seeds = _number(f"{len(sample.values):,}", "all one run" * sample.variant.alike)
        rows[sample] = [seeds, _mean(analysis, sample), *quantiles]
    names = [scale.heading(name) for name in ("Mean", "Median", *list(QUANTILES)[1:])]
    return _by_variant(analysis, ["Seeds", *names], rows)


def _comparison_table(analysis: Analysis) -> str:
    rows = {}
    for sample in analysis.shown():
        if own := analysis.comparisons.get(sample):
            shares = [share(part / own.pairs) for part in own.record or ()] or [NOTHING] * 3
            numbers = [analysis.scale.mean(own.difference, "+"), percent(own.relative), *shares]
            reading = own.reading.value if len(sample.values) else "no rows"
            words = Cell(reading + " †" * own.flattered, style=_STYLES.get(own.reading, ""))
            rows[sample] = [*map(_number, [f"{own.pairs:,}", *numbers]), words]
    won, lost = ("Lower", "Higher") if analysis.metric.better == NEITHER else ("Won", "Lost")
    headings = ["Seeds", analysis.scale.heading("Difference"), "Change", won, "Tied", lost]
    return _by_variant(analysis, [*headings, "Reading"], rows)


def _worst_table(analysis: Analysis) -> str:
    rows = {}
    for sample in analysis.shown():
        if len(sample.values):
            _, place = sample.worst
            numbers = str(sample.variant.seeds[place]), _run_value(analysis, sample, place)
            command = analysis.runs.replay_command(sample.variant, place)
            rows[sample] = [*map(_number, numbers), Cell(command, style="code")]
    return _by_variant(analysis, ["Seed", analysis.metric.label, "Replay"], rows)


def _run_value(analysis: Analysis, sample: SeedValues, place: int) -> str:
    scale, unfinished = analysis.scale, bool(sample.variant.unfinished[place])
    if sample.missing[place]:
        return "unfinished" if unfinished else "no value"
    return scale.amount(scale.number(sample.values[place])) + ", unfinished" * unfinished


def _overview_table(chief: Analysis, others: Sequence[Analysis]) -> str:
    """Means, each with its change. A few variants stand side by side, and many go down the page."""
    shown = chief.shown()
    if len(chief.samples) > _ABREAST:
        # A metric that never moves would only push out one that does.
        others = sorted(others, key=_constant)[:_OTHER_METRICS]
        cells: dict[SeedValues, list[Cell]] = {sample: [] for sample in shown}
        for sample, analysis in product(shown, others):
            own = analysis.samples[sample.variant.point]
            cells[sample].append(_mean(analysis, own, _change(analysis, own)))
        return _by_variant(chief, [own.heading for own in others], cells)
    rows = [
        [Cell(own.heading), *(_mean(own, sample, _change(own, sample)) for sample in own.samples)]
        for own in others
    ]
    names = [own.variant.label for own in shown] if chief.comparisons else ["Mean"]
    return render.table(["Metric", *names], rows)


def _constant(analysis: Analysis) -> bool:
    return bool(np.ptp([own.mean.mean for own in analysis.present]) == 0)


def _by_variant(
    analysis: Analysis, headings: list[str], cells: dict[SeedValues, list[Cell]]
) -> str:
    """A table whose rows begin with the values that tell their variants apart."""
    runs, rows = analysis.runs, []
    for sample, own in cells.items():
        *first, last = sample.variant.settings.values() or [runs.name]
        note = "baseline" if sample is analysis.baseline and analysis.comparisons else ""
        rows.append([*map(Cell, first), Cell(last, note), *own])
    return render.table([*(runs.short_keys.values() or ["scenario"]), *headings], rows)


def _number(text: str, note: str = "") -> Cell:
    return Cell(text, note, "number")


def _mean(
    analysis: Analysis, sample: SeedValues, note: str = "", scale: Scale | None = None
) -> Cell:
    if not len(sample.values):
        return _number("no rows")
    if gaps := sample.missing.sum():
        why = "unfinished" if sample.variant.unfinished[sample.missing].all() else "without a value"
        return _number("no mean", f"{gaps:,} {why}")
    return _number((scale or analysis.scale).mean(sample.mean) + " †" * sample.flattered, note)


def _change(analysis: Analysis, sample: SeedValues) -> str:
    if (own := analysis.comparisons.get(sample)) is None:
        return ""
    repeated = own.reading is Reading.ONE_OBSERVATION
    if own.reading is Reading.IDENTICAL or (repeated and not own.difference.mean):
        return "identical"
    relative = not math.isnan(own.relative.mean)
    change = percent(own.relative) if relative else analysis.scale.mean(own.difference, "+")
    return change + " ~" * (own.reading is Reading.UNCLEAR)
