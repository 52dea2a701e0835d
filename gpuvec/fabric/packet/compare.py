"""Runs one seed on the engine and on the replay, and finds where they first differ."""

from collections.abc import Iterator
from functools import partial
from typing import Any, TextIO

import jax
import numpy as np

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine import finish
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.replay import Replay
from gpuvec.fabric.results.metrics import Metrics
from gpuvec.fabric.results.outcome import Event, Kind, Outcome
from gpuvec.fabric.results.summary import BY_JOB, Summary, summarize
from gpuvec.results.comparison import differing_event, differing_total, run_through
from gpuvec.runtime.batch import TICKS
from gpuvec.runtime.runner import simulate
from gpuvec.runtime.simulator import Verdict


def compare(scenario: Scenario, seed: int, log: TextIO | None) -> Verdict:
    """The replay goes first, since it can say more about a route that does not exist."""
    scenario = scenario.for_seed(seed)
    links = [*scenario.network.graph.link_names(), ""]
    replay = Replay(scenario, seed)
    run_through(replay.events(), log, Event._fields, partial(_in_words, links=links))
    [batch] = simulate(Driver(scenario), np.array([seed], np.uint32))
    [row] = Metrics(scenario).rows(batch.seeds, batch.summary.summary).to_dict("records")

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


def engine_events(scenario: Scenario, seed: int, shape: Shape) -> Iterator[Event]:
    """One seed's events in sorted order, recorded by the engine with a shape that suffices."""

    @jax.jit
    def record(params: Params, state: Any) -> Any:
        def tick(before: Any, _: None) -> Any:
            after, log = step(shape, params, before)
            return after, (before.tick, log)

        state, log = jax.lax.scan(tick, state, length=TICKS)
        return state, log, finish.done(shape, params, state)

    with jax.enable_x64(True):
        params = jax.device_put(Driver(scenario).params(shape))
        state = jax.jit(partial(init, shape))(params, np.uint32(seed))
    stopped = False
    while not stopped:
        with jax.enable_x64(True):
            state, (ticks, log), stopped = jax.device_get(record(params, state))
        events: list[Event] = []
        for tick in range(TICKS):
            for stage in log:
                happened, offset, *rest = np.broadcast_arrays(*(x[tick] for x in stage[:-1]))
                time = int(ticks[tick]) * shape.tick_ns + offset.astype(np.int64)
                events += map(Event, *(field[happened].tolist() for field in (time, *rest)))
        yield from sorted(events)


def _in_words(event: Event, links: list[str]) -> tuple[int, str, int, str, int]:
    return event.time_ns, Kind(event.kind).name.lower(), event.flow, links[event.link], event.value


def _show(links: list[str], event: Event) -> str:
    time, kind, flow, link, value = _in_words(event, links)
    return f"{time} ns, {kind}, flow {flow}{link and ' on '}{link}, value {value}"
