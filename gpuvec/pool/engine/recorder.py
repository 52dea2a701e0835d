"""Runs that keep the engine's events: for tables, for traces, and to locate a difference."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from gpuvec.pool.engine import summary
from gpuvec.pool.engine.params import Params, make_params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.step import init, step
from gpuvec.pool.model.job_log import Ints
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.results.outcome import Outcome
from gpuvec.pool.results.trace import Seeds, in_order
from gpuvec.runtime.batch import TICKS
from gpuvec.runtime.blocks import Overflow


@lru_cache(maxsize=8)
def _programs(shape: Shape) -> tuple[Any, Any, Any]:
    def advance(params: Params, state: Any) -> Any:
        state, log = jax.lax.scan(lambda s, _: step(shape, params, s), state, length=TICKS)
        return state, log, summary.done(shape, params, state)

    for_seeds = partial(jax.vmap, in_axes=(None, 0))
    return (
        jax.jit(for_seeds(partial(init, shape))),
        jax.jit(for_seeds(advance), donate_argnums=1),
        jax.jit(for_seeds(partial(summary.summary, shape))),
    )


class RecordedRun:
    """Up to `width` seeds, side by side. It raises `Overflow` if the shape is too small for one."""

    def __init__(self, scenario: Scenario, seeds: Seeds, shape: Shape, width: int = 1) -> None:
        self._scenario, self._count = scenario, len(seeds)
        start, self._advance, self._summary = _programs(shape)
        with jax.enable_x64(True):
            self._params = jax.device_put(make_params(scenario, shape))
            self.states = start(self._params, np.resize(seeds, width))

    def __iter__(self) -> Iterator[Ints]:
        """At each pause, the new events, unsorted: each its seed's place, and then an `Event`."""
        done = np.array(False)
        while not done.all():
            with jax.enable_x64(True):
                self.states, log, done = self._advance(self._params, self.states)
            log, done, short = self._on_host(log, done, self.states.short)
            if short.any():
                raise Overflow(int(np.bitwise_or.reduce(short)))
            yield np.concatenate([_that_happened(events) for events in log])

    def events(self) -> Ints:
        """Run to the end, and give all the events in order."""
        return in_order(np.concatenate(list(self)))

    def outcome(self) -> Outcome:
        """What the seeds left behind, once the run is over."""
        with jax.enable_x64(True):
            reduced = self._summary(self._params, self.states)
        totals = summary.totals(self.states)
        return summary.to_outcome(self._scenario, *self._on_host(reduced, totals))

    def _on_host(self, *trees: Any) -> Any:
        return jax.tree.map(lambda x: np.array(x)[: self._count], trees)


def _that_happened(events: Any) -> Ints:
    """[event, seed's place and fields], from arrays [seed, step] or [seed, step, host]."""
    happened, *fields = np.broadcast_arrays(*map(np.atleast_3d, events))
    where = np.nonzero(happened)
    return np.stack([where[0], *(field[where] for field in fields)], axis=1, dtype=np.int64)
