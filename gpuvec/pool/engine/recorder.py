"""The engine's own log of events."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from gpuvec.pool.engine import summary
from gpuvec.pool.engine.params import Params, make_params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.step import init, step
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.results.outcome import Ints, Outcome
from gpuvec.runtime.batch import TICKS


@lru_cache(maxsize=8)
def _recorder(shape: Shape) -> tuple[Any, Any]:
    def record(params: Params, state: Any) -> Any:
        state, log = jax.lax.scan(lambda s, _: step(shape, params, s), state, length=TICKS)
        return state, log, summary.done(shape, params, state)

    start = jax.jit(jax.vmap(partial(init, shape), in_axes=(None, 0)))
    return start, jax.jit(jax.vmap(record, in_axes=(None, 0)), donate_argnums=1)


def stream_events(
    scenario: Scenario, seeds: NDArray[np.uint32], shape: Shape, width: int
) -> Iterator[tuple[Ints, Any]]:
    """At each pause: the new rows of `record_events`, unsorted, and the states until the next."""
    start, advance = _recorder(shape)
    with jax.enable_x64(True):
        params = jax.device_put(make_params(scenario, shape))
        states, done = start(params, np.resize(seeds, width)), np.array(False)
    while not done.all():
        with jax.enable_x64(True):
            states, log, done = advance(params, states)
        log, done = jax.tree.map(lambda x: np.asarray(x)[: len(seeds)], (log, done))
        yield np.concatenate([_that_happened(events) for events in log]), states


def record_events(scenario: Scenario, seeds: NDArray[np.uint32], shape: Shape, width: int) -> Ints:
    """[event, seed's place and the fields of Event] Sorted, for up to `width` seeds."""
    table = np.concatenate([events for events, _ in stream_events(scenario, seeds, shape, width)])
    return table[np.lexsort(table.T[::-1])]


@lru_cache(maxsize=8)
def _summary(shape: Shape) -> Any:
    return jax.jit(jax.vmap(partial(summary.summary, shape), in_axes=(None, 0)))


def outcome_of(scenario: Scenario, shape: Shape, states: Any) -> Outcome:
    """Of the last states that `stream_events` gave."""
    with jax.enable_x64(True):
        reduced = _summary(shape)(make_params(scenario, shape), states)
    return summary.to_outcome(scenario, *jax.tree.map(np.array, (reduced, summary.totals(states))))


def _that_happened(events: Any) -> Ints:
    """[event, seed's place and fields], from arrays [seed, step] or [seed, step, host]."""
    happened, *fields = np.broadcast_arrays(*map(np.atleast_3d, events))
    where = np.nonzero(happened)
    return np.stack([where[0], *(field[where] for field in fields)], axis=1, dtype=np.int64)
