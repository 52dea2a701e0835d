"""A request to run: which simulator, variants and seeds, checked before anything is computed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.core.devices import host_memory, require_memory
from gpuvec.core.draws import SEED_LIMIT
from gpuvec.core.errors import InputError
from gpuvec.core.simulator import Results, Scenario, Simulator, Wanted
from gpuvec.fabric import simulator as fabric
from gpuvec.pool import simulator as pool

SIMULATORS: dict[str, Simulator] = {"fabric": fabric, "pool": pool}
MAX_SEEDS = 10_000_000
_ROW_BYTES = 1000  # with the copies made in putting rows in order
_EXTRA_ROW_BYTES = 400


@dataclass(frozen=True)
class Job:
    simulator: Simulator
    variants: list[Scenario]
    seeds: NDArray[np.uint32]
    wanted: Wanted

    def run(self, progress: Callable[[int, int], None] = lambda *_: None) -> list[Results]:
        """Each variant's results, in the order of the seeds. `progress` gets (done, total)."""
        import pandas as pd

        from gpuvec.core.runner import Runner

        def in_order(frame: pd.DataFrame) -> pd.DataFrame:
            place = pd.Index(self.seeds).get_indexer(frame["seed"])
            return frame.iloc[np.argsort(place, kind="stable")].reset_index(drop=True)

        points, seeds = [self.simulator.point(variant) for variant in self.variants], self.seeds
        which = np.repeat(np.arange(len(points)), len(seeds))
        parts: list[list[Results]] = [[] for _ in points]
        progress(done := 0, len(which))
        for index, batch in Runner(points).run(which, np.tile(seeds, len(points))):
            parts[index].append(points[index].results(batch, self.wanted, len(seeds)))
            progress(done := done + len(batch.seeds), len(which))
        return [joined(own, in_order) for own in parts]


def joined(
    parts: Sequence[Results], arrange: Callable[[Any], Any] = lambda frame: frame
) -> Results:
    """One after another."""
    import pandas as pd

    def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
        return arrange(pd.concat([f for f in frames if len(f)] or frames[:1], ignore_index=True))

    return Results(
        join([part.rows for part in parts]),
        None if parts[0].detail is None else join([part.detail for part in parts]),
        {name: join([part.tables[name] for part in parts]) for name in parts[0].tables},
    )


def changed(scenario: Scenario, overrides: Mapping[str, Any]) -> Scenario:
    """One variant, with new values at dotted paths."""
    new: Scenario = SIMULATORS[scenario.kind].parse(scenario.document.changed(overrides))
    return new


def plan_job(
    scenario: Scenario,
    seeds: int | Iterable[int] | None,
    first_seed: int | None = None,
    router: str | None = None,
    *,
    detail: bool = False,
    tables: bool = False,
) -> Job:
    simulator, wanted = SIMULATORS[scenario.kind], Wanted(detail, tables)
    if tables and not simulator.TABLES:
        raise InputError(
            f"{scenario.name}: only a pool has metrics by module and OMNeT++ results; for a "
            f"{scenario.kind}, ask for its detail"
        )
    variants = simulator.variants(scenario, router)
    chosen = choose_seeds(scenario.repeat if seeds is None else seeds, first_seed, scenario.seed)
    extra_rows = sum(simulator.extra_rows(variant, wanted) for variant in variants)
    require_memory(
        len(chosen) * (len(variants) * _ROW_BYTES + extra_rows * _EXTRA_ROW_BYTES),
        host_memory(),
        f"{scenario.name}: the results of {len(chosen):,} seeds",
        "run fewer seeds at a time" + (", or ask for the rows alone" if any(wanted) else ""),
    )
    return Job(simulator, variants, chosen, wanted)


def choose_seeds(seeds: int | Iterable[int], first: int | None, default: int) -> NDArray[np.uint32]:
    if not isinstance(seeds, Iterable):
        first = default if first is None else first
        seeds = range(first, first + seeds)
    elif first is not None:
        raise InputError("a first seed goes with a number of seeds, not with a list; leave it out")
    chosen = list(map(operator.index, islice(seeds, MAX_SEEDS + 1)))
    if not 1 <= len(chosen) <= MAX_SEEDS:
        raise InputError(f"the number of seeds is out of range; run 1 to {MAX_SEEDS:,} at a time")
    if min(chosen) < 0 or max(chosen) >= SEED_LIMIT:
        raise InputError(f"a seed is out of range; use seeds from 0 to {SEED_LIMIT - 1}")
    array = np.array(chosen, np.uint32)
    if (np.diff(np.sort(array)) == 0).any():
        raise InputError("a seed is listed twice, and would give the same row; list each once")
    return array
