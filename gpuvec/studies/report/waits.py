"""The waits that a job log recorded, beside the simulated ones."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuvec.inputs.errors import InputError
from gpuvec.pool.model.scenario import Scenario as Pool
from gpuvec.pool.model.units import SECOND
from gpuvec.results.intervals import Estimate
from gpuvec.runtime.simulator import Floats, Wanted
from gpuvec.studies.recorded import RECORDED
from gpuvec.studies.report.statistics import Analysis, SeedValues
from gpuvec.studies.report.words import Scale, percent
from gpuvec.studies.runs import Batches

_MOST_EVENTS = 1_000_000  # of a run that a report repeats for its jobs' waits


class Beside(NamedTuple):
    """One metric as it was simulated, and as the log recorded it."""

    simulated: Analysis
    recorded: Floats  # [point] NaN where a variant's log has none, or it has no rows
    scale: Scale  # of both

    @staticmethod
    def of(simulated: Analysis) -> "Beside":
        runs = simulated.runs
        by_point = runs.rows.groupby("point")[RECORDED + simulated.column].median()
        recorded = by_point.reindex(range(len(runs.points))).to_numpy(np.float64, na_value=np.nan)
        largest = np.nanmax([*recorded, simulated.baseline.mean.mean])
        return Beside(simulated, recorded, Scale.of(simulated.column, largest))

    def at(self, point: int) -> tuple[SeedValues, float]:
        return self.simulated.samples[point], float(self.recorded[point])

    def gap(self, point: int) -> Estimate:
        """The simulated mean less the recorded value."""
        sample, recorded = self.at(point)
        return Estimate(sample.mean.mean - recorded, sample.mean.margin)

    def change(self, point: int) -> Estimate:
        """The gap as a share of the recorded value, if that is not 0."""
        whole = float(self.recorded[point]) or np.nan
        return Estimate(*(part / whole for part in self.gap(point)))


class JobWaits(NamedTuple):
    """The jobs of one seed that have both waits, in seconds. Each array is sorted."""

    seed: int
    simulated: Floats
    recorded: Floats


def agreement(waits: Sequence[Beside]) -> Iterator[str]:
    """Say how far the baseline is from the log, and when that means anything."""
    runs, base = waits[0].simulated.runs, waits[0].simulated.baseline.variant
    several = len(runs.points) > 1
    who = f"the baseline ({base.label})" if several else "the simulation"
    for own in waits:
        (sample, recorded), scale = own.at(base.point), own.scale
        name = own.simulated.metric.label
        if np.isnan(recorded):
            yield f"{name}: the log of {who} recorded none."
            continue
        said = f"{name}: the log recorded {scale.amount(scale.number(recorded))}, and {who}"
        if np.isnan(sample.mean.mean):
            yield f"{said} has no mean."
            continue
        gap, change = own.gap(base.point).mean, own.change(base.point)
        apart = f"{scale.amount(scale.number(abs(gap)))} {'more' if gap > 0 else 'less'}"
        apart += "" if np.isnan(change.mean) else f" ({percent(change, False)})"
        yield (
            f"{said} gives {scale.amount(scale.mean(sample.mean))}, which is "
            f"{apart if abs(gap) > 1e-9 * recorded else 'the same'}"
            f"{', leaving out unfinished work' * sample.flattered}."
        )
    yield (
        "Agreement means something only for the variant that describes the real cluster at its "
        "real load." + " Make that one the baseline; another can match by chance." * several
    )
    if (scenario := runs.scenarios.get(base.point)) and scenario.as_logged:
        yield "These seeds resample the log. To test the model, run it with jobs.resample=null."


def job_waits(waits: Sequence[Beside], start_devices: Callable[[], object]) -> JobWaits | None:
    """Run the baseline's first seed again, since rows do not hold the waits of single jobs.

    Gives None where its scenario is not at hand, or the run is long or would not give its row.
    """
    runs, base = waits[0].simulated.runs, waits[0].simulated.baseline.variant
    scenario = runs.scenarios.get(base.point)
    if not isinstance(scenario, Pool) or np.isnan(waits[0].recorded[base.point]):
        return None
    if runs.rows["events"].iloc[base.span.start] > _MOST_EVENTS:
        return None
    start_devices()
    try:
        [results] = Batches().run([scenario], [base.seeds[:1].astype(np.uint32)], Wanted(True))
    except InputError:  # as when this machine has less memory than the sweep's
        return None
    assert results.detail is not None
    counted = results.detail[results.detail["submit_s"] >= scenario.warmup / SECOND]
    both = counted[["wait_s", RECORDED + "wait_s"]].dropna().to_numpy(np.float64)
    if results.rows["digest"].iloc[0] != base.digests[0] or not len(both):
        return None
    return JobWaits(int(base.seeds[0]), *np.sort(both, axis=0).T)
