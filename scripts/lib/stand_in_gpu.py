"""Lets the host work as it would for an H100, with no GPU.

A CPU would take hours to simulate blocks of that size, so an engine that only counts steps stands
in for the real one. It stops after as many as a few real seeds took, and gives their summaries.
All that the host does is real: drawing, refilling, the calls at each pause, collecting and rows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from gpuvec.runtime import batch, runner
from gpuvec.runtime.batch import Blocks, Engine
from gpuvec.studies.simulators import SIMULATORS

H100 = SimpleNamespace(  # JAX takes three quarters of a GPU's memory
    platform="gpu", memory_stats=lambda: {"bytes_limit": 60 * 10**9, "bytes_in_use": 0}
)
REAL_SEEDS = 8


def with_engine(point: Any, engine: Engine) -> Any:
    point = copy(point)
    object.__setattr__(point, "engine", engine)
    return point


def stand_in(point: Any) -> Engine:
    """Runs the real engine, to learn what a few seeds give and how many steps they take."""
    real, arrays = point.engine, list[Any]()

    def start(shape: Any, params: Any, seed: Any) -> Any:
        state = real.init(shape, params, seed)
        arrays[:] = jax.tree.leaves(state)
        return state, jnp.int32(0)

    def step(shape: Any, params: Any, state: Any) -> Any:
        going = ~real.done(shape, params, state[0])
        return (real.step(shape, params, state[0])[0], state[1] + going.astype(jnp.int32)), None

    def inner(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda shape, params, state: function(shape, params, state[0])

    counting = replace(
        real,
        init=start,
        step=step,
        done=inner(real.done),
        overflowed=inner(real.overflowed),
        summary=lambda *given: (inner(real.summary)(*given), given[2][1]),
        suits_one_kernel=lambda _: False,  # whose sprints would go past the count
    )
    recorder = with_engine(point, counting)
    object.__setattr__(
        recorder, "collect", lambda s, h: point.collect(s, h._replace(summary=h.summary[0]))
    )
    seeds = np.arange(REAL_SEEDS, dtype=np.uint32)
    batches = runner.Runner([recorder]).run(np.zeros(REAL_SEEDS, np.int64), seeds)
    parts = [own.summary for _, own in batches]
    summaries, steps = jax.tree.map(lambda *x: np.concatenate(x), *parts)

    # A call costs the host time for each of its arrays, so there are as many as in the real state.
    def begin(shape: Any, params: Any, seed: Any) -> Any:
        which = (seed % REAL_SEEDS).astype(jnp.int32)
        return jnp.asarray(steps)[which], which, [jnp.int8(0)] * (len(arrays) - 2)

    def count(shape: Any, params: Any, state: Any) -> Any:
        return (state[0] - 1, *state[1:]), None

    def done(shape: Any, params: Any, state: Any) -> Any:
        """Reads all the params, since JAX would not pass on those that are unused."""
        firsts = [x.ravel()[0].astype(jnp.float32) for x in jax.tree.leaves(params) if x.size]
        return (state[0] <= 0) & ~jnp.isnan(jnp.stack(firsts).max())

    return Engine(
        init=begin,
        step=count,
        done=done,
        overflowed=lambda shape, params, state: state[1] < 0,
        totals=lambda *_: (),
        summary=lambda _, __, state: jax.tree.map(lambda x: jnp.asarray(x)[state[1]], summaries),
        progress=lambda shape, params, state: (state[0] <= 0).astype(jnp.float32),
    )


@contextmanager
def as_for_an_h100(scenario: Any) -> Iterator[None]:
    simulator = SIMULATORS[scenario.kind]
    make_point = simulator.driver
    engine = stand_in(make_point(scenario))

    def plan(devices: Any, *sizes: Any) -> Blocks:
        return replace(batch.plan_blocks([H100], *sizes), devices=(devices[0],))

    with (
        patch.object(simulator, "driver", lambda own: with_engine(make_point(own), engine)),
        patch.object(runner, "plan_blocks", plan),
    ):
        yield
