"""Non-negative least squares in JAX: Lawson and Hanson's method, with masks for its sets."""

from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from gpuvec.energy.counts import Floats

_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def nnls(matrix: Floats, targets: Floats, start: Floats | None = None) -> Floats:
    """For each row `b` of `targets`, the `x >= 0` that brings `matrix @ x` nearest to `b`.

    Columns should be of similar length. `start`, the answer to a nearby problem, saves steps.
    """
    device = None
    with suppress(RuntimeError):  # the caller has left the CPU out of JAX_PLATFORMS
        device = jax.devices("cpu")[0]
    with jax.enable_x64(True), jax.default_device(device):
        first = np.zeros(matrix.shape[1]) if start is None else start
        return np.asarray(_solve_all(matrix, targets, first), np.float64)


@jax.jit
def _solve_all(matrix: jax.Array, targets: jax.Array, start: jax.Array) -> jax.Array:
    # Not vmap: every problem would take as many steps as the slowest.
    answers: jax.Array = jax.lax.map(lambda target: _solve(matrix, target, start), targets)
    return answers


def _solve(matrix: jax.Array, target: jax.Array, start: jax.Array) -> jax.Array:
    size = len(start)
    index = jnp.arange(size)
    noise = 10 * size * np.finfo(np.float64).eps * jnp.linalg.norm(target)

    def unconstrained(free: jax.Array) -> jax.Array:
        """Least squares by QR, with a row that pins each other unknown to 0."""
        pins = jnp.diag(jnp.where(free, 0.0, 1.0))
        q, r = jnp.linalg.qr(jnp.vstack([jnp.where(free[None], matrix, 0.0), pins]))
        return jnp.where(free, solve_triangular(r, target @ q[: len(target)]), 0.0)

    def step(state: _State) -> _State:
        x, free, _, steps = state
        goal = unconstrained(free)
        goal = jnp.where(jnp.isfinite(goal).all(), goal, x)
        # Go towards the goal until an unknown reaches 0, and pin that one.
        crossing = free & (goal <= 0)
        reach = jnp.where(crossing, x / jnp.where(x > goal, x - goal, 1.0), jnp.inf)
        blocked = crossing.any()
        x = jnp.where(blocked, x + jnp.minimum(reach.min(), 1.0) * (goal - x), goal)
        free &= (x > 0) & ~(blocked & (index == reach.argmin()))
        x = jnp.where(free, x, 0.0)
        # At the goal, free the unknown that helps most.
        gain = jnp.where(free, -jnp.inf, (target - matrix @ x) @ matrix)
        helps = ~blocked & (gain.max() > noise)
        return x, free | (helps & (index == gain.argmax())), blocked | helps, steps + 1

    # The method needs about 3 steps an unknown. Only rounding can make it cycle, at the optimum.
    state = (start, start > 0, jnp.array(True), jnp.array(0))
    return jax.lax.while_loop(lambda s: s[2] & (s[3] < 30 * size), step, state)[0]
