"""The engine's own log of events."""

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from gpuvec.core.batch import TICKS
from gpuvec.pool.engine import finish
from gpuvec.pool.engine.params import Params, make_params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.step import init, step
from gpuvec.pool.outcome import Ints
from gpuvec.pool.scenario import Scenario


@lru_cache(maxsize=8)
def _recorder(shape: Shape) -> tuple[Any, Any]:
    def record(params: Params, state: Any) -> Any:
        state, log = jax.lax.scan(lambda s, _: step(shape, params, s), state, length=TICKS)
        return state, log, finish.done(shape, params, state)

    start = jax.jit(jax.vmap(partial(init, shape), in_axes=(None, 0)))
    return start, jax.jit(jax.vmap(record, in_axes=(None, 0)), donate_argnums=1)


def record_events(scenario: Scenario, seeds: NDArray[np.uint32], shape: Shape, width: int) -> Ints:
    """[event, seed's place and the fields of Event] Sorted, for up to `width` seeds."""
    start, advance = _recorder(shape)
    parts, done = [], np.array(False)
    with jax.enable_x64(True):
        params = jax.device_put(make_params(scenario, shape))
        states = start(params, np.resize(seeds, width))
        while not done.all():
            states, log, done = advance(params, states)
            log, done = jax.tree.map(lambda x: np.asarray(x)[: len(seeds)], (log, done))
            parts += [_that_happened(events) for events in log]
    table = np.concatenate(parts)
    return table[np.lexsort(table.T[::-1])]


def _that_happened(events: Any) -> Ints:
    """[event, seed's place and fields], from arrays [seed, step] or [seed, step, host]."""
    happened, *fields = np.broadcast_arrays(*map(np.atleast_3d, events))
    where = np.nonzero(happened)
    return np.stack([where[0], *(field[where] for field in fields)], axis=1, dtype=np.int64)
