"""A report's blocks, in the order in which they are read, and its tables."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from gpuvec.results.columns import HIGHER, LOWER, NEITHER
from gpuvec.results.intervals import seeds_to_bound
from gpuvec.studies.report import figures
from gpuvec.studies.report.findings import Findings, verdict
from gpuvec.studies.report.render import (
    Block,
    Bullets,
    Cell,
    Command,
    Heading,
    Paragraph,
    TextTable,
)
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import QUANTILES, Analysis, Reading
from gpuvec.studies.report.words import NOTHING, as_text, count, percent

_DIRECTIONS = {LOWER: " Lower is better.", HIGHER: " Higher is better."}
_WATCH = "To watch a run, give its scenario, --seed, --router and --set to gpuvec dashboard."
_METHOD = (
    "Every interval is a 95% interval over seeds. It covers the randomness of the simulation, "
    "not the error of the model.",
    "A mean has Student's t interval, which is too narrow where seeds are few and skewed. A "
    "quantile lies between two of the runs' values, whatever their distribution.",
    "A difference is taken seed by seed, over the seeds that both variants have, and its t "
    "interval gives the reading. Its relative change has the delta method's interval.",
    "Intervals are not widened for their number: where nothing differs, about 1 comparison in 20 "
    "looks real by chance. Confirm a narrow lead on fresh seeds.",
)
_ABREAST, _OTHER_METRICS = 4, 6
_STYLES = {Reading.BETTER: "better", Reading.WORSE: "worse"}


def outline(findings: Findings) -> Iterator[Block]:
    runs, featured = findings.runs, findings.featured
    yield Heading(runs.name, 1)
    yield Paragraph(extent(runs), aside=True)
    if findings.problems:
        yield Bullets(findings.problems, warning=True)
    yield Heading("Verdict")
    for analysis in featured:
        yield Bullets(verdict(runs, analysis))
    for analysis in featured:
        yield from _metric(runs, analysis)
    yield from _worst(runs, featured[0])
    yield from _other_metrics(findings)
    yield Heading("Source and method")
    yield Bullets([*runs.facts, *_METHOD])


def extent(runs: Runs) -> str:
    seeds = runs.rows["seed"]
    low, high, distinct = seeds.min(), seeds.max(), seeds.nunique()
    span = f"{count(distinct, 'seed')} from {low} to {high}" if high > low else f"seed {low}"
    variants = count(len(runs.points), "variant")
    margins = " ± marks a 95% interval." * bool(high > low)
    return f"{count(len(seeds), 'run')} of a {runs.kind} ({variants}, {span}).{margins}"


def worst_run(runs: Runs, analysis: Analysis) -> tuple[str, str, str]:
    """A sentence on it, the command that replays it, and what to know about that command."""
    point, place = analysis.worst_run()
    seed = int(analysis.samples[point].seeds[place])
    digest = runs.variants[point]["digest"].iloc[place]
    which = f" of {runs.label(point)}" * (len(runs.points) > 1)
    word = "worst" if analysis.metric.better else "highest"
    sentence = f"The {word} run is seed {seed}{which}: {_run_value(analysis, point, place)}."
    expected = f"It should print the digest {as_text(digest)}. " if isinstance(digest, str) else ""
    command = runs.replay_command(point, place)
    return sentence, command, (expected + runs.replay_note).strip()


def _metric(runs: Runs, analysis: Analysis) -> Iterator[Block]:
    yield Heading(analysis.metric.label)
    about = f"The column {analysis.column}.{_DIRECTIONS.get(analysis.metric.better, '')}"
    yield Paragraph(about, aside=True)
    yield from figures.curves(runs, analysis)
    yield from figures.heat_map(runs, analysis)
    yield from figures.spread(runs, analysis)
    yield Heading("Over the seeds", 3)
    yield (table := _summary_table(runs, analysis))
    notes = ["Each quantile is across seeds, with its 95% interval in brackets."]
    if any("?" in cell.note for row in table.rows for cell in row):
        needs = ", ".join(
            f"{seeds_to_bound(share)} for {name}" for name, share in QUANTILES.items()
        )
        notes.append(f"? is a bound that the finished runs are too few to give: it takes {needs}.")
    if any(cell.text == NOTHING for row in table.rows for cell in row):
        notes.append(f"{NOTHING} is a quantile that depends on runs with no value.")
    if analysis.flattered:
        notes.append("† leaves out unfinished work, and can look better than it is.")
    if (listed := len(table.rows)) < len(runs.points):
        notes.append(
            f"Of {len(runs.points):,} variants, the tables list {listed}: the baseline, then "
            "the best and the worst by mean. summary.csv has them all."
        )
    yield Paragraph(" ".join(notes), aside=True)
    if analysis.comparisons:
        yield Heading(f"Against the baseline, {runs.label(analysis.baseline)}", 3)
        yield _comparison_table(runs, analysis)
        yield from figures.differences(runs, analysis)


def _worst(runs: Runs, analysis: Analysis) -> Iterator[Block]:
    sentence, command, note = worst_run(runs, analysis)
    yield Heading("Worst seed")
    yield Paragraph(f"{sentence} This replays it, event by event:")
    yield Command(command)
    yield Paragraph(f"{note} {_WATCH}".strip(), aside=True)
    if analysis.comparisons:
        yield _worst_table(runs, analysis)


def _other_metrics(findings: Findings) -> Iterator[Block]:
    runs, chief = findings.runs, findings.featured[0]
    featured = {own.column for own in findings.featured}
    rest = [name for name in findings.analyses if name not in featured]
    others = [findings.analyses[name] for name in runs.columns.headline(rest)]
    if not others:
        return
    yield Heading("Other metrics")
    # Jobs that users name get a table of their own, where other metrics cannot crowd them out.
    for _, group in groupby(others, lambda own: own.column in runs.columns.fixed):
        yield _overview_table(runs, chief, list(group))
    note = "Means with their 95% intervals."
    if chief.comparisons:
        note += " Changes are from the baseline, paired by seed; ~ marks one that could be 0."
    if any(own.flattered for own in others):
        note += " † leaves out unfinished work."
    yield Paragraph(f"{note} summary.csv has every metric in full.", aside=True)


def _summary_table(runs: Runs, analysis: Analysis) -> TextTable:
    scale, rows = analysis.scale, []
    for point in analysis.shown():
        quantiles = [
            _number(NOTHING)
            if math.isnan(own.value)
            else _number(scale.number(own.value), scale.bounds(own))
            for own in analysis.summaries[point].quantiles.values()
        ]
        seeds = _number(f"{len(analysis.samples[point].seeds):,}")
        rows.append([*_name(runs, analysis, point), seeds, _mean(analysis, point), *quantiles])
    names = [scale.heading(name) for name in ("Mean", "Median", *list(QUANTILES)[1:])]
    return TextTable([*_keys(runs), "Seeds", *names], rows)


def _comparison_table(runs: Runs, analysis: Analysis) -> TextTable:
    rows = []
    for point in analysis.shown():
        if (own := analysis.comparisons.get(point)) is None:
            continue
        shares = [_share(part, own.pairs) for part in own.record or ()] or [NOTHING] * 3
        numbers = [analysis.scale.mean(own.difference, "+"), percent(own.relative), *shares]
        reading = own.reading.value if len(analysis.samples[point].seeds) else "no rows"
        mark = " †" * bool({point, analysis.baseline} & analysis.flattered)
        words = Cell(reading + mark, style=_STYLES.get(own.reading, ""))
        cells = map(_number, [f"{own.pairs:,}", *numbers])
        rows.append([*_name(runs, analysis, point), *cells, words])
    won, lost = ("Lower", "Higher") if analysis.metric.better == NEITHER else ("Won", "Lost")
    difference = analysis.scale.heading("Difference")
    headings = ["Seeds", difference, "Change", won, "Tied", lost, "Reading"]
    return TextTable([*_keys(runs), *headings], rows)


def _worst_table(runs: Runs, analysis: Analysis) -> TextTable:
    rows = []
    for point in analysis.shown():
        if (place := analysis.summaries[point].worst) is not None:
            seed = int(analysis.samples[point].seeds[place])
            numbers = _number(str(seed)), _number(_run_value(analysis, point, place))
            command = Cell(runs.replay_command(point, place), style="code")
            rows.append([*_name(runs, analysis, point), *numbers, command])
    return TextTable([*_keys(runs), "Seed", analysis.metric.label, "Replay"], rows)


def _run_value(analysis: Analysis, point: int, place: int) -> str:
    sample, scale = analysis.samples[point], analysis.scale
    if math.isnan(value := float(sample.values[place])):
        return "unfinished" if sample.unfinished[place] else "no value"
    return scale.amount(scale.number(value)) + ", unfinished" * bool(sample.unfinished[place])


def _overview_table(runs: Runs, chief: Analysis, others: Sequence[Analysis]) -> TextTable:
    """Means, each with its change. A few variants stand side by side, and many go down the page."""
    points = chief.shown()
    if len(points) > _ABREAST:
        # A metric that never moves would only push out one that does.
        others = sorted(others, key=_constant)[:_OTHER_METRICS]
        rows = [
            [*_name(runs, chief, at), *(_mean(own, at, _change(own, at)) for own in others)]
            for at in points
        ]
        return TextTable([*_keys(runs), *(own.heading for own in others)], rows)
    changed = [point for point in points if point != chief.baseline]
    rows = [
        [
            Cell(own.heading),
            *(_mean(own, point) for point in points),
            *(_number(_change(own, point)) for point in changed),
        ]
        for own in others
    ]
    names = [runs.label(point) if changed else "Mean" for point in points]
    changes = ["Change" + f", {runs.label(at)}" * (len(changed) > 1) for at in changed]
    return TextTable(["Metric", *names, *changes], rows)


def _constant(analysis: Analysis) -> bool:
    return bool(np.ptp([own.mean.mean for own in analysis.summaries if own.worst is not None]) == 0)


def _keys(runs: Runs) -> list[str]:
    return list(runs.short_keys.values()) or ["scenario"]


def _name(runs: Runs, analysis: Analysis, point: int) -> list[Cell]:
    *first, last = runs.settings[point].values() or [runs.name]
    note = "baseline" if point == analysis.baseline and analysis.comparisons else ""
    return [*map(Cell, first), Cell(last, note)]


def _number(text: str, note: str = "") -> Cell:
    return Cell(text, note, "number")


def _share(part: int, whole: int) -> str:
    """Never rounded to none or to all."""
    share = part / whole
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _mean(analysis: Analysis, point: int, note: str = "") -> Cell:
    mean, sample = analysis.summaries[point].mean, analysis.samples[point]
    if not len(sample.seeds):
        return _number("no rows")
    if math.isnan(mean.mean):
        gaps = np.isnan(sample.values)
        why = "unfinished" if sample.unfinished[gaps].all() else "without a value"
        return _number("no mean", f"({gaps.sum():,} {why})")
    return _number(analysis.scale.mean(mean) + " †" * (point in analysis.flattered), note)


def _change(analysis: Analysis, point: int) -> str:
    if (own := analysis.comparisons.get(point)) is None:
        return ""
    if own.reading is Reading.IDENTICAL:
        return "identical"
    relative = not math.isnan(own.relative.mean)
    change = percent(own.relative) if relative else analysis.scale.mean(own.difference, "+")
    return change + " ~" * (own.reading is Reading.UNCLEAR)
