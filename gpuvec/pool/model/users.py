"""Users, their caps and their tree of accounts, and the integer arithmetic of fair share.

Those functions take Python integers or int64 arrays, and give the same bits for both.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.pool.model.keys import Pool, UserKeys
from gpuvec.pool.model.units import UNCAPPED, Ints
from gpuvec.pool.policies.base import FACTOR_BITS

WEIGHT_BITS = 16
MAX_DEPTH = 16  # of accounts within accounts
_HEAVIEST = 2 ** (WEIGHT_BITS + 18)
_STEP_BITS = 10


class Users(NamedTuple):
    """[user] Those of the jobs, and then the other listed ones.

    Users and accounts are *members* of a tree. The root is member 0, and user u is member u + 1.
    """

    names: tuple[str, ...]
    max_gpus: Ints
    max_jobs: Ints
    share: Any  # of the whole pool, as floats
    path: Ints  # [user, level] the user and then its accounts, upwards, padded with 0
    weight: Ints  # [user, level] of that member's usage, in the exponent of the user's factor
    members: int

    @property
    def capped(self) -> bool:
        return bool((np.minimum(self.max_gpus, self.max_jobs) < UNCAPPED).any())


def make_users(spec: Pool, submitters: Sequence[str], source: str) -> Users:
    listed = _by_name(spec.users, f"{source}: users")
    accounts = _by_name(spec.accounts, f"{source}: accounts")
    names = tuple(dict.fromkeys([*submitters, *listed])) or ("",)
    users = [listed.get(name) or UserKeys.model_construct(name=name) for name in names]
    number = {name: len(names) + 1 + index for index, name in enumerate(accounts)}
    for section, key, entries in ("users", "account", listed), ("accounts", "parent", accounts):
        for index, entry in enumerate(entries.values()):
            if (name := getattr(entry, key)) is not None and name not in accounts:
                hint = suggest(name, accounts) if accounts else "list it there"
                where = f"{source}: {section}.{index}.{key}"
                raise InputError(f"{where}: {quote(name)} is not in 'accounts'; {hint}")
    above = [None, *(user.account for user in users), *(a.parent for a in accounts.values())]
    parent = [0 if name is None else number[name] for name in above]
    shares = [0, *(member.shares for member in [*users, *accounts.values()])]
    among = Counter[int]()
    for member, own in enumerate(shares):
        among[parent[member]] += own
    part = [Fraction(own, among[parent[member]] or 1) for member, own in enumerate(shares)]

    paths = [_upwards(user + 1, parent, source) for user in range(len(users))]
    path = np.zeros((len(users), max(map(len, paths))), np.int64)
    weight, share = np.zeros_like(path), np.zeros(len(users))
    for user, own_path in enumerate(paths):
        path[user, : len(own_path)] = own_path
        share[user], weight[user, : len(own_path)] = _weights(tuple(part[m] for m in own_path))
    most = spec.scheduler.max_gpus_per_user, spec.scheduler.max_jobs_per_user
    caps = [(u.max_gpus or most[0] or UNCAPPED, u.max_jobs or most[1] or UNCAPPED) for u in users]
    max_gpus, max_jobs = np.array(caps, np.int64).T
    return Users(names, max_gpus, max_jobs, share, path, weight, len(parent))


def _by_name(entries: Sequence[Any], where: str) -> dict[str, Any]:
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise InputError(f"{where}: {quote(name)} is listed twice; list each once")
    return {entry.name: entry for entry in entries}


def _upwards(member: int, parent: Sequence[int], source: str) -> list[int]:
    path = [member]
    while member := parent[member]:
        path.append(member)
        if len(path) > MAX_DEPTH + 1:
            raise InputError(
                f"{source}: accounts: their parents form a cycle, or over {MAX_DEPTH} levels; "
                "leave 'parent' out of each topmost account"
            )
    return path


@cache
def _weights(parts: tuple[Fraction, ...]) -> tuple[float, list[int]]:
    """From each member's part of its siblings' shares, upwards: the user's share, and the weights.

    A member's effective usage is its own, moved towards its parent's effective usage by its part.
    Unrolled up the tree, that is a weighted sum of usages.
    """
    weights, below = [], Fraction(1)
    for part in parts[:-1]:
        weights.append(below * (1 - part))
        below *= part
    if not (share := below * parts[-1]):
        return 0.0, [0] * len(parts)
    rounded = (round(weight / share * 2**WEIGHT_BITS) for weight in [*weights, below])
    return float(share), [min(weight, _HEAVIEST) for weight in rounded]


@cache
def power_table() -> tuple[int, ...]:
    """2**x from x = 0 to a step past 1, with FACTOR_BITS binary places."""
    steps = 2**_STEP_BITS
    return tuple(round(2 ** (step / steps + FACTOR_BITS)) for step in range(steps + 2))


def power_of_two(x: Any, look_up: Callable[[Any], Any] = lambda step: power_table()[step]) -> Any:
    """2**x for x from 0 to 1, both with FACTOR_BITS places. Arrays need their own `look_up`."""
    step, within = x >> FACTOR_BITS - _STEP_BITS, x & 2 ** (FACTOR_BITS - _STEP_BITS) - 1
    below, above = look_up(step), look_up(step + 1)
    return below + ((above - below) * within >> FACTOR_BITS - _STEP_BITS)
