"""Runs one seed on the engine and on the replay, and finds where they first differ."""

from typing import TextIO

import jax
import numpy as np

from gpuvec.pool.engine.driver import Driver, LoggedRun
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import Event, Kind
from gpuvec.results.comparison import differing_event, differing_total, run_through
from gpuvec.runtime.runner import simulate
from gpuvec.runtime.simulator import Verdict


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    [batch] = simulate(Driver(scenario), np.array([seed], np.uint32))
    [row] = metrics.rows(scenario, batch.seeds, batch.outcome).to_dict("records")
    second = Replay(scenario, seed)
    run_through(second.events(), log, Event._fields, _in_words)

    difference = differing_total(jax.tree.map(lambda x: x[0], batch.outcome), second.outcome())
    if difference:
        # Recording needs a compilation of its own, so it waits until the digests or totals differ.
        recorded = LoggedRun(scenario, batch.seeds, batch.shape).events()[:, 1:].tolist()
        logs = map(Event._make, recorded), Replay(scenario, seed).events()
        difference = differing_event(*logs, _show) or difference
    return Verdict(row, difference)


def _in_words(event: Event) -> tuple[int | str, ...]:
    return event.time_us, Kind(event.kind).name.lower(), *event[2:]


def _show(event: Event) -> str:
    return "{} us, {}, subject {}, place {}, value {}".format(*_in_words(event))
