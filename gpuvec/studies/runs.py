"""A request to run: which variants and seeds, checked before anything is computed."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from gpuvec.inputs.arguments import is_whole, wrong_type
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import write_csv
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.results.remarks import Remarks
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.devices import host_memory, require_memory
from gpuvec.runtime.simulator import Progress, Results, Scenario, Seeds, Verdict, Wanted
from gpuvec.studies.simulators import SIMULATORS, Simulator

MAX_SEEDS = 10_000_000
_ROW_BYTES = 1000  # with the copies made in putting rows in order
_EXTRA_ROW_BYTES = 400
_ROWS_ALONE = Wanted()


@dataclass(frozen=True)
class RunPlan:
    """Some variants of one kind, each to be run on the same seeds."""

    variants: Sequence[Scenario]
    seeds: Seeds
    wanted: Wanted = _ROWS_ALONE

    @property
    def simulator(self) -> Simulator:
        return SIMULATORS[self.variants[0].kind]

    @cached_property
    def remarks(self) -> Remarks:
        return Remarks(self.simulator, self.variants)

    def run(self, progress: Progress | None = None) -> list[Results]:
        """Give each variant's results, in the order of the seeds."""
        seeds = [self.seeds] * len(self.variants)
        return Batches(progress=progress).run(self.variants, seeds, self.wanted)


class Batches:
    """Runs variants a batch at a time. Batches of about `usual` runs share a compilation."""

    def __init__(self, usual: int = 0, progress: Progress | None = None) -> None:
        from gpuvec.runtime.runner import Runner

        self.runner, self._usual, self._progress = Runner(), usual, progress
        self.runs = 0  # in all the batches so far

    def run(
        self, variants: Sequence[Scenario], seeds: Sequence[Seeds], wanted: Wanted = _ROWS_ALONE
    ) -> list[Results]:
        """Run each variant on its own seeds, and give its results in their order."""
        from gpuvec.runtime.runner import Recorder

        def report(done: float, _total: int = 0) -> None:
            if self._progress:
                self._progress(self.runs + done, self.runs + len(which))

        drivers = [SIMULATORS[variant.kind].driver(variant) for variant in variants]
        which = np.repeat(np.arange(len(drivers)), list(map(len, seeds)))
        parts: list[list[Results]] = [[] for _ in drivers]
        report(done := 0)
        self.runner.load(drivers)
        if wanted.tables and isinstance(drivers[0], Recorder):
            for index, driver in enumerate(cast(list[Recorder], drivers)):
                for part in driver.recorded(seeds[index], wanted, self.runner.shape_for(driver)):
                    parts[index].append(part)
                    report(done := done + len(part.rows))
        else:
            watch = report if self._progress else None  # which is a program to compile
            for index, batch in self.runner.run(
                which, np.concatenate(seeds), self._usual, outcomes=any(wanted), progress=watch
            ):
                parts[index].append(drivers[index].results(batch, wanted))
        self.runs += len(which)
        return list(map(joined, parts, seeds))


def joined(parts: Sequence[Results], order: Seeds | None = None) -> Results:
    """Join the results of several parts, one after another or else in that order of seeds."""

    def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
        frame = pd.concat([own for own in frames if len(own)] or frames[:1], ignore_index=True)
        if order is not None:
            places = pd.Index(order).get_indexer(frame["seed"])
            frame = frame.iloc[np.argsort(places, kind="stable")].reset_index(drop=True)
        return frame

    return Results(
        join([part.rows for part in parts]),
        None if parts[0].detail is None else join([part.detail for part in parts]),
        {name: join([part.tables[name] for part in parts]) for name in parts[0].tables},
        next((part.unfinished for part in parts if part.unfinished), None),
    )


def replay_seed(variant: Scenario, seed: int, events: Path | None) -> Verdict:
    """Compare one seed on the engine and event by event, and log the events to that file."""
    from gpuvec.results.comparison import compare

    simulator, own = SIMULATORS[variant.kind], variant.for_seed(seed)
    with nullcontext() if events is None else write_csv(events, variant.document.inputs) as log:
        return compare(simulator.driver(own), seed, lambda: simulator.Replay(own, seed), log)


def table_names(scenario: Scenario) -> list[str]:
    """The names of the tables that `gpuvec.metrics` gives for a scenario."""
    return [name for name in SIMULATORS[scenario.kind].COLUMNS.tables(scenario) if name != "detail"]


def plan_runs(
    scenario: Scenario,
    seeds: int | Iterable[int] | None,
    first_seed: int | None = None,
    *,
    detail: bool = False,
    tables: bool = False,
    links: bool = False,
) -> RunPlan:
    """Check the seeds, and that what is asked for exists and will fit in memory."""
    names, variants = table_names(scenario), scenario.variants
    if links and "links" not in names:
        raise InputError(
            f"{scenario.name}: only a fabric has a table by link; a pool's metrics have its buses"
        )
    asked = [*["detail"] * detail, *names * (tables or links)]
    wanted = Wanted(detail, tables or links)
    chosen = _choose_seeds(scenario, seeds, first_seed)
    sizes = map(SIMULATORS[scenario.kind].COLUMNS.tables, variants if asked else ())
    extra_rows = int(sum(own[name] for own in sizes for name in asked))
    require_memory(
        len(chosen) * (len(variants) * _ROW_BYTES + extra_rows * _EXTRA_ROW_BYTES),
        host_memory(),
        f"{scenario.name}: the results of {len(chosen):,} seeds",
        "run fewer seeds at a time" + (", or ask for the rows alone" if any(wanted) else ""),
    )
    return RunPlan(variants, chosen, wanted)


def seed_range(scenario: Scenario, count: int | None, first: int | None) -> range:
    """Count so many seeds from the first. The scenario has a default for each."""
    first = scenario.seed if first is None else int(first)
    count = scenario.repeat if count is None else int(count)
    _check_seeds(count, first, first + count - 1)
    return range(first, first + count)


def _check_seeds(count: int, lowest: int, highest: int) -> None:
    if not 1 <= count <= MAX_SEEDS:
        raise InputError(f"the number of seeds is out of range; run 1 to {MAX_SEEDS:,} at a time")
    if lowest < 0 or highest >= SEED_LIMIT:
        raise InputError(f"a seed is out of range; use seeds from 0 to {SEED_LIMIT - 1}")


def _choose_seeds(scenario: Scenario, seeds: Any, first: int | None) -> Seeds:
    if seeds is None or is_whole(seeds):
        counted = seed_range(scenario, seeds, first)
        return np.arange(counted.start, counted.stop).astype(np.uint32)
    if first is not None:
        raise InputError("a first seed goes with a number of seeds, not with a list; leave it out")
    try:
        chosen = list(map(operator.index, islice(seeds, MAX_SEEDS + 1)))
    except TypeError:
        raise wrong_type("seeds", seeds, "whole numbers") from None
    _check_seeds(len(chosen), min(chosen, default=0), max(chosen, default=0))
    array = np.array(chosen, np.uint32)
    if (np.diff(np.sort(array)) == 0).any():
        raise InputError("a seed is listed twice, and would give the same row; list each once")
    return array
