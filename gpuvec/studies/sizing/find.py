"""From a request to its answer: the search over the seeds, and then that on the log as it was."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.settings import Setting, read_range
from gpuvec.results.remarks import Concern, Remarks
from gpuvec.runtime.deferred import jax
from gpuvec.runtime.devices import describe
from gpuvec.runtime.simulator import Progress, Scenario
from gpuvec.studies.runs import seed_range
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sizing.search import Search, Trial, first_to_meet
from gpuvec.studies.sizing.target import SEEDS, Target, check_seeds, one_observation, read_target
from gpuvec.studies.sizing.verdict import Wording
from gpuvec.studies.variants import changed, find_parameter, one_variant

_ALIKE = "Every seed gave the same run, at every value."


@dataclass(frozen=True)
class Sized:
    """What a search found. Where no value meets the target, the fields from `value` are empty."""

    path: str
    metric: str
    limit: float  # of the target, in the metric's own unit
    seeds: range
    device: str
    verdict: list[str]  # the answer, and then how far to trust it
    trials: list[Trial] = field(repr=False)  # all that were tried, in rising order
    value: Any = None  # as a scenario has it
    mean: float | None = None
    interval: tuple[float, float] | None = None
    caveats: list[str] = field(default_factory=list)  # the remarks on the runs at that value
    missed: float | None = None  # the share of the seeds that miss the target there
    missed_bound: float | None = None
    # Where seeds resample a log, the log as it was: at `value`, and at the least value from there
    # at which it meets the target.
    log: Trial | None = field(default=None, repr=False)
    log_needs: Trial | None = field(default=None, repr=False)


def find_size(
    scenario: Scenario,
    path: str,
    span: Any,
    until: str,
    seeds: int | None = None,
    seed: int | None = None,
    miss: float | None = None,
    progress: Progress = lambda *_: None,
    start_devices: Callable[[], object] = lambda: None,
) -> Sized:
    """Search `span`, "LOW..HIGH" or a pair. The request is checked before the devices start."""
    scenario, simulator = one_variant(scenario, "size"), SIMULATORS[scenario.kind]
    setting = find_parameter(scenario, path)
    low, high = ends = read_range(setting, span)
    target = read_target(until, simulator.COLUMNS.of(scenario), scenario.name)._replace(miss=miss)
    with warnings.catch_warnings(action="ignore"):  # the search reads them again
        extremes = [changed(scenario, {path: setting.write(end)}) for end in ends]
    sameness = extremes[0].sameness
    chosen = seed_range(scenario, (1 if sameness else SEEDS) if seeds is None else seeds, seed)
    check_seeds(len(chosen), miss, sameness)
    labels = [f"{path}={setting.write(end)}" for end in ends]
    warn(*Remarks(simulator, extremes, labels).before({Concern.FORECAST}))

    start_devices()
    search = Search(scenario, setting, target, chosen, progress)
    trials = search.scan(low, high)
    if miss is not None and all(trial.alike for trial in trials):
        raise one_observation(_ALIKE)
    trials = search.narrow(trials)
    if all(trial.alike for trial in trials):
        sameness = sameness or _ALIKE
    wording = Wording(path, until.strip(), target, len(chosen))
    verdict, device = list(wording.answer(trials, sameness)), describe(jax.local_devices())
    sized = Sized(path, target.metric, target.value, chosen, device, verdict, trials)
    if (found := first_to_meet(trials)) is None:
        return sized
    sized = replace(
        sized,
        value=found.value,
        mean=found.mean,
        interval=found.interval,
        caveats=[f"{path}={found.value}: {remark.text}" for remark in found.remarks],
        missed=found.missed,
        missed_bound=found.missed_bound,
    )
    logged = scenario.as_logged
    # The log as it was has no value for a path such as jobs.resample.load.
    if logged is None or any(f"{path}.".startswith(f"{key}.") for key in logged.settings):
        return sized
    try:
        with warnings.catch_warnings(action="ignore"):  # the first search gave them
            original = changed(scenario, {path: found.value, **logged.settings})
            own = _from_the_answer(original, setting, target, chosen, progress, found.number, high)
    except InputError as error:  # a limit that only the whole log passes must not cost the answer
        return replace(sized, verdict=[*verdict, f"The log as it was could not be run: {error}."])
    verdict = [*verdict, *wording.log(own, logged)]
    return replace(sized, verdict=verdict, log=own[0], log_needs=first_to_meet(own))


def _from_the_answer(
    original: Scenario,
    setting: Setting,
    target: Target,
    seeds: range,
    progress: Progress,
    answer: float,
    high: float,
) -> list[Trial]:
    """Try the log as it was at the answer, and search above that if it misses there."""
    if original.sameness:
        target, seeds = target._replace(miss=None), seeds[:1]
    search = Search(original, setting, target, seeds, progress)
    trials = search.at([answer, high])  # the high end shows which jobs need not be rejected
    return trials if trials[0].meets else search.narrow(search.scan(answer, high, trials))
