"""A request to run: which variants and seeds, checked before anything is computed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.arguments import is_whole, wrong_type
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import write_csv
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.results.remarks import Remarks
from gpuvec.runtime.devices import host_memory, require_memory
from gpuvec.runtime.simulator import Progress, Results, Scenario, Verdict, Wanted
from gpuvec.studies.simulators import SIMULATORS, Simulator

if TYPE_CHECKING:
    from gpuvec.runtime.runner import Runner

MAX_SEEDS = 10_000_000
_ROW_BYTES = 1000  # with the copies made in putting rows in order
_EXTRA_ROW_BYTES = 400
_ROWS_ALONE = Wanted()


@dataclass(frozen=True)
class RunPlan:
    """Some variants of one kind, each to be run on the same seeds."""

    variants: Sequence[Scenario]
    seeds: NDArray[np.uint32]
    wanted: Wanted = _ROWS_ALONE

    @property
    def simulator(self) -> Simulator:
        return SIMULATORS[self.variants[0].kind]

    @cached_property
    def remarks(self) -> Remarks:
        return Remarks(self.simulator, self.variants)

    def run(
        self,
        progress: Progress = lambda *_: None,
        runner: Runner | None = None,
        usual: int = 0,
    ) -> list[Results]:
        """Each variant's results, in the order of the seeds.

        Plans that are given one `runner`, and one `usual` number of runs, share a compilation.
        """
        import pandas as pd

        from gpuvec.runtime.runner import Recorder, Runner

        def in_order(frame: pd.DataFrame) -> pd.DataFrame:
            place = pd.Index(self.seeds).get_indexer(frame["seed"])
            return frame.iloc[np.argsort(place, kind="stable")].reset_index(drop=True)

        drivers, seeds = [self.simulator.driver(variant) for variant in self.variants], self.seeds
        which = np.repeat(np.arange(len(drivers)), len(seeds))
        parts: list[list[Results]] = [[] for _ in drivers]
        progress(0, len(which))
        runner = runner or Runner()
        runner.load(drivers)
        if self.wanted.tables and isinstance(drivers[0], Recorder):
            done = 0
            for driver, own in zip(cast(list[Recorder], drivers), parts, strict=True):
                for part in driver.recorded(seeds, self.wanted, runner.shape_for(driver)):
                    own.append(part)
                    progress(done := done + len(part.rows), len(which))
        else:
            every, outcomes = np.tile(seeds, len(drivers)), any(self.wanted)
            for index, batch in runner.run(
                which, every, usual, outcomes=outcomes, progress=progress
            ):
                parts[index].append(drivers[index].results(batch, self.wanted))
        return [joined(own, in_order) for own in parts]


def joined(
    parts: Sequence[Results], arrange: Callable[[Any], Any] = lambda frame: frame
) -> Results:
    """The results of several parts, one after another."""
    import pandas as pd

    def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
        return arrange(pd.concat([f for f in frames if len(f)] or frames[:1], ignore_index=True))

    return Results(
        join([part.rows for part in parts]),
        None if parts[0].detail is None else join([part.detail for part in parts]),
        {name: join([part.tables[name] for part in parts]) for name in parts[0].tables},
        next((part.unfinished for part in parts if part.unfinished), None),
    )


def replay_seed(variant: Scenario, seed: int, events: Path | None) -> Verdict:
    """Compare one seed on the engine and event by event, and log the events to that file."""
    with nullcontext() if events is None else write_csv(events, variant.document.inputs) as log:
        return SIMULATORS[variant.kind].replay(variant, seed, log)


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
    asked = [*["detail"] * detail, *(names if tables else ["links"] * links)]
    wanted = Wanted(detail, tables, links="links" in asked)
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
    """So many seeds from the first. The scenario has a default for each."""
    first = scenario.seed if first is None else int(first)
    count = scenario.repeat if count is None else int(count)
    _check_seeds(count, first, first + count - 1)
    return range(first, first + count)


def _check_seeds(count: int, lowest: int, highest: int) -> None:
    if not 1 <= count <= MAX_SEEDS:
        raise InputError(f"the number of seeds is out of range; run 1 to {MAX_SEEDS:,} at a time")
    if lowest < 0 or highest >= SEED_LIMIT:
        raise InputError(f"a seed is out of range; use seeds from 0 to {SEED_LIMIT - 1}")


def _choose_seeds(scenario: Scenario, seeds: Any, first: int | None) -> NDArray[np.uint32]:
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
