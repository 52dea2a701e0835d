"""A report's blocks, in the order in which they are read."""

from collections.abc import Iterator
from itertools import groupby

from gpuvec.results.columns import HIGHER, LOWER
from gpuvec.results.intervals import seeds_to_bound
from gpuvec.runtime.simulator import headline
from gpuvec.studies.report import tables
from gpuvec.studies.report.blocks import Block, Command, Heading, Paragraph, Points
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.figures import distributions, parameters
from gpuvec.studies.report.findings import Findings
from gpuvec.studies.report.statistics import QUANTILES, Analysis
from gpuvec.studies.report.verdict import verdict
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
    experiment, featured = findings.experiment, findings.featured
    yield Heading(experiment.name, 1)
    yield Paragraph(extent(experiment), aside=True)
    if findings.problems:
        yield Points(findings.problems, warning=True)
    yield Heading("Verdict")
    for analysis in featured:
        yield Points(verdict(experiment, analysis))
    for analysis in featured:
        yield from _metric(experiment, analysis)
    yield from _worst(experiment, featured[0])
    yield from _other_metrics(findings)
    yield Heading("Source and method")
    yield Points([*experiment.facts, *_METHOD])


def extent(experiment: Experiment) -> str:
    seeds = experiment.rows["seed"]
    low, high, distinct = seeds.min(), seeds.max(), seeds.nunique()
    span = f"{count(distinct, 'seed')} from {low} to {high}" if high > low else f"seed {low}"
    variants = count(len(experiment.points), "variant")
    margins = " ± marks a 95% interval." * bool(high > low)
    return f"{count(len(seeds), 'run')} of a {experiment.kind} ({variants}, {span}).{margins}"


def worst_run(experiment: Experiment, analysis: Analysis) -> tuple[str, str, str]:
    """A sentence on it, the command that replays it, and what to know about that command."""
    point, place = analysis.worst_run()
    seed = int(analysis.samples[point].seeds[place])
    digest = experiment.variants[point]["digest"].iloc[place]
    which = f" of {experiment.label(point)}" * (len(experiment.points) > 1)
    word = "worst" if analysis.metric.better else "highest"
    sentence = f"The {word} run is seed {seed}{which}: {tables.run_value(analysis, point, place)}."
    expected = f"It should print the digest {as_text(digest)}. " if isinstance(digest, str) else ""
    command = experiment.replay_command(point, place)
    return sentence, command, (expected + experiment.replay_note).strip()


def _metric(experiment: Experiment, analysis: Analysis) -> Iterator[Block]:
    yield Heading(analysis.metric.label)
    about = f"The column {analysis.column}.{_DIRECTIONS.get(analysis.metric.better, '')}"
    yield Paragraph(about, aside=True)
    yield from parameters.curves(experiment, analysis)
    yield from parameters.heat_map(experiment, analysis)
    yield from distributions.spread(experiment, analysis)
    yield Heading("Over the seeds", 3)
    yield (table := tables.summary_table(experiment, analysis))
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
    if (listed := len(table.rows)) < len(experiment.points):
        notes.append(
            f"Of {len(experiment.points):,} variants, the tables list {listed}: the baseline, then "
            "the best and the worst by mean. summary.csv has them all."
        )
    yield Paragraph(" ".join(notes), aside=True)
    if analysis.comparisons:
        yield Heading(f"Against the baseline, {experiment.label(analysis.baseline)}", 3)
        yield tables.comparison_table(experiment, analysis)
        yield from distributions.differences(experiment, analysis)


def _worst(experiment: Experiment, analysis: Analysis) -> Iterator[Block]:
    sentence, command, note = worst_run(experiment, analysis)
    yield Heading("Worst seed")
    yield Paragraph(f"{sentence} This replays it, event by event:")
    yield Command(command)
    yield Paragraph(f"{note} {_WATCH}".strip(), aside=True)
    if analysis.comparisons:
        yield tables.worst_table(experiment, analysis)


def _other_metrics(findings: Findings) -> Iterator[Block]:
    experiment, chief = findings.experiment, findings.featured[0]
    featured = {own.column for own in findings.featured}
    rest = [name for name in findings.analyses if name not in featured]
    others = [findings.analyses[name] for name in headline(experiment.simulator, rest)]
    if not others:
        return
    yield Heading("Other metrics")
    # Jobs that users name get a table of their own, where other metrics cannot crowd them out.
    for _, group in groupby(others, lambda own: own.column in experiment.simulator.METRICS):
        yield tables.overview_table(experiment, chief, list(group))
    note = "Means with their 95% intervals."
    if chief.comparisons:
        note += " Changes are from the baseline, paired by seed; ~ marks one that could be 0."
    if any(own.flattered for own in others):
        note += " † leaves out unfinished work."
    yield Paragraph(f"{note} summary.csv has every metric in full.", aside=True)
