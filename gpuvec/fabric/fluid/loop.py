"""A while loop of any length that reverse mode can differentiate, in fixed memory.

JAX cannot transpose `while_loop`. A `scan` needs a horizon, and under `vmap` it pays for all of it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Fixed = TypeVar("Fixed")
Carry = TypeVar("Carry")


def checkpointed_while(
    running: Callable[[Fixed, Carry], Array],
    advance: Callable[[Fixed, Carry], Carry],
    fixed: Fixed,
    carry: Carry,
    checkpoints: int,
) -> Carry:
    """Neither function may close over a traced value, and `checkpoints` must be odd.

    Pass i is saved in slot i mod `checkpoints` if i is a multiple of the stride, which doubles
    whenever the slots are full. As their number is odd, the multiples of a power of two each have a
    slot of their own. The way back recomputes each pass from the last checkpoint before it.
    """

    def plain(fixed: Fixed, carry: Carry) -> Carry:
        return lax.while_loop(lambda c: running(fixed, c), lambda c: advance(fixed, c), carry)

    def forward(fixed: Fixed, carry: Carry) -> tuple[Carry, Any]:
        def save_and_advance(loop: Any) -> Any:
            carry, saved, done, stride = loop
            stride = jnp.where(done == stride * checkpoints, 2 * stride, stride)
            slot = jnp.where(done % stride == 0, done % checkpoints, checkpoints)
            saved = jax.tree.map(lambda table, x: table.at[slot].set(x, mode="drop"), saved, carry)
            return advance(fixed, carry), saved, done + 1, stride

        empty = jax.tree.map(lambda x: jnp.zeros((checkpoints, *x.shape), x.dtype), carry)
        start = carry, empty, jnp.int32(0), jnp.int32(1)
        carry, *rest = lax.while_loop(lambda loop: running(fixed, loop[0]), save_and_advance, start)
        return carry, (fixed, *rest)

    def backward(residuals: Any, cotangent: Carry) -> Any:
        fixed, saved, done, stride = residuals

        def undo(back: Array, slopes: Any) -> Any:
            index = done - 1 - back
            carry = jax.tree.map(lambda table: table[index // stride * stride % checkpoints], saved)
            carry = lax.fori_loop(0, index % stride, lambda _, c: advance(fixed, c), carry)
            _, pull = jax.vjp(
                lambda floats: _floats(advance(*_filled(floats, (fixed, carry)))),
                _floats((fixed, carry)),
            )
            [(of_fixed, of_carry)] = pull(slopes[1])
            return jax.tree.map(jnp.add, slopes[0], of_fixed), of_carry

        slopes = jax.tree.map(jnp.zeros_like, _floats(fixed)), _floats(cotangent)
        return lax.fori_loop(jnp.int32(0), done, undo, slopes)

    loop = jax.custom_vjp(plain)
    loop.defvjp(forward, backward)
    return loop(fixed, carry)


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.floating) else None, tree)


def _filled(floats: Any, whole: Any) -> Any:
    return jax.tree.map(
        lambda x, y: y if x is None else x, floats, whole, is_leaf=lambda x: x is None
    )
