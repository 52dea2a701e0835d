"""Runs one seed on the engine and on the replay, and finds where they first differ."""

from functools import partial
from typing import TextIO

import numpy as np

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine.driver import Driver, engine_events
from gpuvec.fabric.packet.replay import Replay
from gpuvec.fabric.results.metrics import Metrics
from gpuvec.fabric.results.outcome import Event, Kind, Outcome
from gpuvec.fabric.results.summary import BY_JOB, Summary, summarize
from gpuvec.results.comparison import differing_event, differing_total, run_through
from gpuvec.runtime.runner import simulate
from gpuvec.runtime.simulator import Verdict


def compare(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    scenario = scenario.for_seed(seed)
    [batch] = simulate(Driver(scenario), np.array([seed], np.uint32))
    [row] = Metrics(scenario).rows(batch.seeds, batch.summary.summary).to_dict("records")
    links = [*scenario.network.clos.link_names(), ""]
    replay = Replay(scenario, seed)
    run_through(replay.events(), log, Event._fields, partial(_in_words, links=links))

    difference = differing_total(Outcome(*(field[0] for field in batch.outcome)), replay.outcome())
    if difference:
        # Recording needs a compilation of its own, so it waits until the digests or totals differ.
        logs = engine_events(scenario, seed, batch.shape), Replay(scenario, seed).events()
        difference = differing_event(*logs, partial(_show, links)) or difference
        return Verdict(row, difference)
    summary = Summary(*(field[0] for field in batch.summary.summary))
    jobs = {name: getattr(summary, name)[: len(scenario.workloads)] for name in BY_JOB}
    return Verdict(
        row, differing_total(summary._replace(**jobs), summarize(scenario, replay.outcome()))
    )


def _in_words(event: Event, links: list[str]) -> tuple[int, str, int, str, int]:
    return event.time_ns, Kind(event.kind).name.lower(), event.flow, links[event.link], event.value


def _show(links: list[str], event: Event) -> str:
    time, kind, flow, link, value = _in_words(event, links)
    return f"{time} ns, {kind}, flow {flow}{link and ' on '}{link}, value {value}"
