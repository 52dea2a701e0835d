"""What users and their accounts hold and have used, for caps and fair share."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import State, Usage
from gpuvec.pool.engine.support import numbers, put, row, whole
from gpuvec.pool.engine.work import amount_of, request_of
from gpuvec.pool.model.users import WEIGHT_BITS, power_of_two, power_table
from gpuvec.pool.policies.base import FACTOR_BITS, factor
from gpuvec.runtime.arrays import pin, take


def no_usage(shape: Shape) -> Usage:
    none = jnp.zeros(shape.members, jnp.int64)
    return Usage(jnp.zeros(shape.users, jnp.int64), none, none, whole(0))


def _power(x: Array) -> Array:
    table = np.array(power_table(), np.int64)
    return power_of_two(pin(x), lambda step: take(table, step))  # type: ignore[no-any-return]


def _decayed(params: Params, usage: Usage, now: Array) -> Array:
    """[member] Later usage weighs more, which comes to the same as earlier usage weighing less."""
    lives, within = jnp.divmod(jnp.stack([usage.at, now]), params.half_life)
    before, after = _power(factor(within, params.half_life))
    halvings = pin(jnp.minimum(lives[1] - lives[0], 62))
    return pin((usage.decayed >> halvings) + usage.held * pin(after - (before >> halvings)))


def charge(
    shape: Shape, params: Params, state: State, where: Array, job: Array, sign: int
) -> State:
    """The job's user is granted a lease, or with a sign of -1 releases one."""
    if (usage := state.usage) is None:
        return state
    if shape.shares_fairly:
        decayed = jnp.where(where, _decayed(params, usage, state.tick), usage.decayed)
        usage = usage._replace(decayed=decayed, at=jnp.where(where, state.tick, usage.at))
    user, member = whole(request_of(params, state, job).user), numbers(usage.held)
    path = take(params.users.path, user * shape.depth + jnp.arange(shape.depth, dtype=jnp.int64))
    charged = where & ((member == 0) | (member == path[:, None]).any(0))
    held = usage.held + jnp.where(charged, sign * amount_of(shape, params, state, job), 0)
    leases = put(usage.leases, user, take(usage.leases, user) + sign, where)
    return state._replace(usage=usage._replace(leases=leases, held=held))


def within_caps(shape: Shape, params: Params, state: State, user: Array, amount: Array) -> Array:
    """Whether each of these users may have one more lease, of that many GPUs."""
    if not shape.capped or (usage := state.usage) is None:
        return jnp.ones(user.shape, bool)
    caps = row(params.users._replace(path=None, weight=None), user)
    fits = take(usage.held, user + 1) + amount <= caps.max_amount
    return jnp.asarray(fits & (take(usage.leases, user) < caps.max_jobs))


def fair_share(params: Params, usage: Usage, now: Array) -> Array:
    """[user] Their factors."""
    decayed, users = _decayed(params, usage, now), params.users
    excess = pin(jnp.maximum(64 - lax.clz(decayed[0]) - 31, 0))
    parts = pin(factor(decayed >> excess, pin(jnp.maximum(decayed[0] >> excess, 1))))
    exponent = pin((take(parts, users.path) * users.weight).sum(1) >> WEIGHT_BITS)
    rest = _power(2**FACTOR_BITS - (exponent & 2**FACTOR_BITS - 1))
    return pin(
        rest >> jnp.where(users.has_shares, jnp.minimum(1 + (exponent >> FACTOR_BITS), 62), 62)
    )
