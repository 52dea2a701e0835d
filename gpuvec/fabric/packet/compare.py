"""Runs one seed on the engine and on the replay, and finds where they first differ."""

from collections.abc import Iterator
from functools import partial
from typing import TextIO

import jax
import numpy as np

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.engine.summary import done
from gpuvec.fabric.packet.replay.kernel import Replay
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import BY_JOB, Event, Kind, summarize
from gpuvec.results.comparison import differing_event, differing_total, run_through
from gpuvec.runtime.runner import simulate
from gpuvec.runtime.simulator import Verdict


def replay(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    """The replay goes first, since it can say more about a route that does not exist."""
    scenario = scenario.for_seed(seed)
    links = [*scenario.network.graph.link_names(), ""]
    second = Replay(scenario, seed)
    run_through(second.events(), log, Event._fields, partial(_in_words, links=links))
    [batch] = simulate(Driver(scenario), np.array([seed], np.uint32))
    [row] = metrics.rows(scenario, batch.seeds, batch.summary.summary).to_dict("records")

    outcome, summary = jax.tree.map(lambda x: x[0], (batch.outcome, batch.summary.summary))
    if difference := differing_total(outcome, second.outcome()):
        # Recording needs a compilation of its own, so it waits until the digests or totals differ.
        logs = _engine_events(scenario, seed, batch.shape), Replay(scenario, seed).events()
        return Verdict(row, differing_event(*logs, partial(_show, links)) or difference)
    jobs = {name: getattr(summary, name)[: len(scenario.workloads)] for name in BY_JOB}
    expected = summarize(scenario, second.outcome())
    return Verdict(row, differing_total(summary._replace(**jobs), expected))


def _engine_events(scenario: Scenario, seed: int, shape: Shape) -> Iterator[Event]:
    """Yields one seed's events in sorted order, from the engine with a shape that suffices."""
    start, advance, is_done = (jax.jit(partial(each, shape)) for each in (init, step, done))
    with jax.enable_x64(True):
        params = jax.device_put(Driver(scenario).params(shape))
        state = start(params, np.uint32(seed))
    while True:
        with jax.enable_x64(True):  # which must not be left on while the caller has control
            if is_done(params, state):
                return
            now_ns = int(state.tick) * shape.tick_ns
            state, log = advance(params, state)
        events: list[Event] = []
        for stage in jax.device_get(log):
            happened, offset, *rest = np.broadcast_arrays(*stage[:-1])
            fields = now_ns + offset.astype(np.int64), *rest
            events += map(Event, *(field[happened].tolist() for field in fields))
        yield from sorted(events)


def _in_words(event: Event, links: list[str]) -> tuple[int, str, int, str, int]:
    return event.time_ns, Kind(event.kind).name.lower(), event.flow, links[event.link], event.value


def _show(links: list[str], event: Event) -> str:
    time, kind, flow, link, value = _in_words(event, links)
    return f"{time} ns, {kind}, flow {flow}{link and ' on '}{link}, value {value}"
