"""A while loop of any length that reverse mode can differentiate, in fixed memory.

JAX cannot transpose `while_loop`. A `scan` needs a horizon, and under `vmap` it pays for all of it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Fixed = TypeVar("Fixed")
State = TypeVar("State")
Totals = TypeVar("Totals")

STEPS_PER_PASS = 32


def checkpointed_while(
    running: Callable[[Fixed, State], Array],
    step: Callable[[Fixed, State, Totals], tuple[State, Totals]],
    fixed: Fixed,
    start: tuple[State, Totals],
    checkpoints: int,
) -> tuple[State, Totals]:
    """`running` is asked between passes. Neither function may close over a traced value.

    A step may only add to the totals, which are floats, so no checkpoint needs to hold them.

    Pass i is saved in slot i mod `checkpoints` if i is a multiple of the stride, which doubles
    whenever the slots are full. Their number must be odd, so that the multiples of a power of two
    each have a slot of their own. The way back replays each pass from the checkpoint before it.
    """

    def one_pass(fixed: Fixed, both: Any) -> Any:
        return lax.fori_loop(0, STEPS_PER_PASS, lambda _, both: step(fixed, *both), both)

    def plain(fixed: Fixed, start: Any) -> Any:
        return lax.while_loop(lambda both: running(fixed, both[0]), partial(one_pass, fixed), start)

    def forward(fixed: Fixed, start: Any) -> Any:
        def save_and_advance(loop: Any) -> Any:
            both, saved, done, stride = loop
            stride = jnp.where(done == stride * checkpoints, 2 * stride, stride)
            slot = jnp.where(done % stride == 0, done % checkpoints, checkpoints)
            return one_pass(fixed, both), _stored(saved, slot, both[0]), done + 1, stride

        # The spare slot takes the passes that are not kept.
        loop = start, _slots(checkpoints + 1, start[0]), jnp.int32(0), jnp.int32(1)
        end, *rest = lax.while_loop(lambda loop: running(fixed, loop[0][0]), save_and_advance, loop)
        return end, (fixed, *rest)

    def backward(residuals: Any, cotangent: Any) -> Any:
        (fixed, saved, done, stride), (of_end, of_totals) = residuals, cotangent
        nothing = jax.tree.map(jnp.zeros_like, of_totals)

        def replay(index: Array, both: Any) -> Any:
            state, states = both
            return step(fixed, state, nothing)[0], _stored(states, index % STEPS_PER_PASS, state)

        def undo_step(slopes: Any, state: State) -> Any:
            def of_floats(floats: Any) -> Any:
                own_fixed, own_state = _filled(floats, (fixed, state))
                return _floats(step(own_fixed, own_state, nothing))

            _, pull = jax.vjp(of_floats, _floats((fixed, state)))
            [(of_fixed, of_state)] = pull((slopes[1], of_totals))
            return (jax.tree.map(jnp.add, slopes[0], of_fixed), of_state), None

        def undo_pass(back: Array, slopes: Any) -> Any:
            index = done - 1 - back
            state = jax.tree.map(lambda table: table[index // stride * stride % checkpoints], saved)
            steps = (index % stride + 1) * STEPS_PER_PASS
            _, states = lax.fori_loop(
                jnp.int32(0), steps, replay, (state, _slots(STEPS_PER_PASS, state))
            )
            return lax.scan(undo_step, slopes, states, reverse=True)[0]

        slopes = jax.tree.map(jnp.zeros_like, _floats(fixed)), _floats(of_end)
        of_fixed, of_state = lax.fori_loop(jnp.int32(0), done, undo_pass, slopes)
        return of_fixed, (of_state, of_totals)

    loop = jax.custom_vjp(plain)
    loop.defvjp(forward, backward)
    end: tuple[State, Totals] = loop(fixed, start)
    return end


def _slots(count: int, tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), tree)


def _stored(tables: Any, slot: Array, tree: Any) -> Any:
    store = partial(
        lax.dynamic_update_index_in_dim, index=slot, axis=0, allow_negative_indices=False
    )
    return jax.tree.map(store, tables, tree)


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.floating) else None, tree)


def _filled(floats: Any, whole: Any) -> Any:
    return jax.tree.map(
        lambda x, y: y if x is None else x, floats, whole, is_leaf=lambda x: x is None
    )
