"""How a sprint on a CPU skips work, so that a step's cost follows its event.

Under `vmap`, and on a GPU, every stage is worked out for every host, and masks discard what is not
needed. A sprint has one seed in one kernel, where a branch is real. The rules are written once,
with the functions here, which take either form. `State.racks` says which.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine.racks import recounted
from gpuvec.pool.engine.state import HostView, State
from gpuvec.pool.policies.base import both_branches
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import pin

Result = TypeVar("Result")


def when(state: State, holds: Array, act: Callable[..., State], *more: Any) -> State:
    """`act(state, holds, *more)`, which must change nothing unless that holds."""
    if state.racks is None:
        return act(state, holds, *more)
    return serial.when(holds, lambda state: act(state, jnp.bool_(True), *more), state)


def branch(
    state: State, holds: Array, then: Callable[[], Result], otherwise: Callable[[], Result]
) -> Result:
    """One of two results of the same shape, which only read the state."""
    if state.racks is None:
        return both_branches(holds, then, otherwise)
    return lax.cond(holds, then, otherwise)  # type: ignore[no-any-return]


def reread(state: State, by_host: Array) -> Array:
    """For an array with several readers. A sprint is quicker to work it out for each."""
    return by_host if state.racks else pin(by_host)


def running_sum(state: State, amounts: Array) -> Array:
    """XLA's own takes 16 additions an entry."""
    if state.racks is None:
        return pin(amounts.cumsum())
    zero = jnp.zeros((), amounts.dtype)
    return lax.scan(lambda total, amount: (total + amount,) * 2, zero, amounts)[1]


class Window(NamedTuple):
    """The hosts that are being worked on: all of them, or one."""

    hosts: Array
    start: Array | None = None

    def of(self, tables: Any) -> Any:
        """Their rows of each array."""
        if (start := self.start) is None:
            return tables
        return jax.tree.map(lambda x: pin(lax.dynamic_slice_in_dim(x, start, 1)), tables)

    def written(self, state: State, **rows: Array) -> State:
        """With these as their rows of the scheduler's view."""
        if self.start is not None:
            rows = {
                name: lax.dynamic_update_slice_in_dim(
                    getattr(state.view, name), pin(x), self.start, 0
                )
                for name, x in rows.items()
            }
        state = state._replace(view=HostView(**state.view._asdict() | rows))
        return (
            recounted(state, self.start) if self.start is not None and "unbooked" in rows else state
        )


def on_host(
    state: State, where: Array, host: Array, act: Callable[[State, Array, Window], State]
) -> State:
    """`act` must spare all other hosts."""
    if state.racks is None:
        return act(state, where, Window(jnp.arange(len(state.view.known), dtype=jnp.int64)))
    return act(state, where, Window(host[None], host))


def over_hosts(
    state: State,
    where: Array,
    lowest: Array,
    width: Array | None,
    includes: Callable[[State, Window], Array],
    act: Callable[[State, Array, Window], State],
) -> State:
    """Likewise for the `width` hosts that something includes, from the lowest. None is one."""
    if state.racks is None or width is None:
        return on_host(state, where, lowest, act)

    def visit(carried: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        left, host, state = carried
        host = lax.while_loop(
            lambda host: ~includes(state, Window(host[None], host))[0], lambda host: host + 1, host
        )
        return left - 1, host + 1, act(state, jnp.bool_(True), Window(host[None], host))

    start = jnp.where(where, width, 0), lowest, state
    return lax.while_loop(lambda carried: carried[0] > 0, visit, start)[2]
