"""Some seeds' outcomes and events as tables, from which the modules' metrics are counted."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpuvec.pool.model.scenario import SECOND, Scenario
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import (
    FRAME_BYTES,
    GPU_STEPS,
    QUEUE_STEPS,
    Event,
    Ints,
    Kind,
    Outcome,
)


class Recorded:
    """In each table, `run` is a seed's place among these."""

    def __init__(self, scenario: Scenario, outcome: Outcome, events: Ints) -> None:
        self.scenario, self.outcome, self.runs = scenario, outcome, len(outcome.end)
        self.events = pd.DataFrame(events, columns=["run", *Event._fields])

    def of(self, *kinds: Kind) -> pd.DataFrame:
        return self.events[self.events["kind"].isin(kinds)]

    def changes(self, signs: Mapping[Kind, int]) -> pd.DataFrame:
        """The events of some kinds, each with the `sign` of its kind."""
        events = self.of(*signs)
        return events.assign(sign=events["kind"].map(signs).astype(np.int64))

    def total(self, events: pd.DataFrame, by: Any, size: int, amount: Any = 1) -> Ints:
        """[run, index] The sum of `amount` over the events with each index in `by`."""
        totals = np.zeros((self.runs, size), np.int64)
        np.add.at(totals, (events["run"].to_numpy(), np.asarray(by)), np.asarray(amount))
        return totals

    @cached_property
    def frames(self) -> pd.DataFrame:
        frames = self.of(*FRAME_BYTES)
        return frames.assign(bytes=frames["kind"].map(FRAME_BYTES).astype(np.int64))

    @cached_property
    def gpu_changes(self) -> pd.DataFrame:
        events = self.changes(GPU_STEPS)
        return events.assign(change=events["sign"] * events["value"])

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """Those submitted from the warm-up on."""
        jobs = self.outcome.jobs
        at = np.nonzero(jobs.submit >= self.scenario.warmup)
        table = pd.DataFrame({name: column[at] for name, column in jobs._asdict().items()})
        done = metrics.completed(jobs)[at]
        return table.assign(
            run=at[0],
            client=0 if self.scenario.log else table["origin"],
            completed=done,
            rejected=metrics.rejected(jobs)[at],
            jct_s=(table["settled"] - table["submit"]).where(done) / SECOND,
            wait_s=(table["start"] - table["submit"]).where(table["start"] >= 0) / SECOND,
        )

    def level(self, changes: pd.DataFrame, by: Any, change: Any, first: Ints) -> pd.DataFrame:
        """`run`, `index`, `time_us` and `value` from 0 to the end. Index i begins at first[i].

        A value is that at the end of its tick, so one job's end and the next one's start cancel.
        """
        run, index = np.indices((self.runs, len(first))).reshape(2, -1)
        parts = [
            {"run": run, "index": index, "time_us": 0, "value": first[index]},
            {"run": changes["run"], "index": by, "time_us": changes["time_us"], "value": change},
            {"run": run, "index": index, "time_us": self.outcome.end[run], "value": 0},
        ]
        net = (
            pd.concat(map(pd.DataFrame, parts)).groupby(["run", "index", "time_us"])["value"].sum()
        )
        level = net.groupby(["run", "index"]).cumsum().reset_index()
        ends = self.outcome.end[level["run"]]
        return level[(net.to_numpy() != 0) | (level["time_us"] == 0) | (level["time_us"] == ends)]

    @cached_property
    def queue_length(self) -> pd.DataFrame:
        events = self.changes(QUEUE_STEPS)
        return self.level(events, 0, events["sign"], np.array([0]))

    @cached_property
    def hosts_known(self) -> pd.DataFrame:
        events = self.changes({Kind.KNOWN: 1, Kind.LOST: -1})
        at_first = 0 if self.scenario.network else len(self.scenario.hosts)
        return self.level(events, 0, events["sign"], np.array([at_first]))
