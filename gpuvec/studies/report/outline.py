"""A report's blocks, in the order in which they are read."""

from collections.abc import Iterator
from itertools import groupby

from gpuvec.results.columns import HIGHER, LOWER
from gpuvec.results.intervals import seeds_to_bound
from gpuvec.studies.report import figures, tables
from gpuvec.studies.report.findings import Findings, verdict
from gpuvec.studies.report.render import Block, Bullets, Command, Heading, Paragraph
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import QUANTILES, Analysis
from gpuvec.studies.report.words import NOTHING, as_text, count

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
    sentence = f"The {word} run is seed {seed}{which}: {tables.run_value(analysis, point, place)}."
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
    yield (table := tables.summary_table(runs, analysis))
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
        yield tables.comparison_table(runs, analysis)
        yield from figures.differences(runs, analysis)


def _worst(runs: Runs, analysis: Analysis) -> Iterator[Block]:
    sentence, command, note = worst_run(runs, analysis)
    yield Heading("Worst seed")
    yield Paragraph(f"{sentence} This replays it, event by event:")
    yield Command(command)
    yield Paragraph(f"{note} {_WATCH}".strip(), aside=True)
    if analysis.comparisons:
        yield tables.worst_table(runs, analysis)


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
        yield tables.overview_table(runs, chief, list(group))
    note = "Means with their 95% intervals."
    if chief.comparisons:
        note += " Changes are from the baseline, paired by seed; ~ marks one that could be 0."
    if any(own.flattered for own in others):
        note += " † leaves out unfinished work."
    yield Paragraph(f"{note} summary.csv has every metric in full.", aside=True)
