"""The decayed usage of users and accounts, and the users' fair-share factors.

This is the integer form of the rule in docs/scheduling-model.md. Fractions have 28 binary places,
as `factor` and `power_of_two` give them. With E(t) = 2 ** (t % half_life / half_life), and k the
multiples of half_life that lie between the times a and b, usage goes from a to b as

    (usage >> k) + held * (E(b) - (E(a) >> k))

All usages are brought forward so at each grant and release. A pass works out those of its own tick
from there, and does not store them. They are cut by the shift that leaves the root's 31 bits, and
UE / S is then a weighted sum of the parts that the user and its accounts have of the root's.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.users import WEIGHT_BITS, power_of_two
from gpuvec.pool.policies.base import FACTOR_BITS, factor

_ROOT = 0
_ONE = 2**FACTOR_BITS
_MOST_HALVINGS = 62
_USAGE_BITS = 31  # that are kept of the root's usage, when others are divided by it


class FairShare:
    def __init__(self, scenario: Scenario) -> None:
        self._half_life, self._users = scenario.half_life, scenario.users
        self._since = 0  # the tick of the latest grant or release
        self._usage: dict[int, int] = {}  # then, by member of the tree
        self._held = Counter[int]()  # from then on, likewise

    def hold(self, user: int, amount: int, now: int) -> None:
        """The user is granted these GPUs or, if they are negative, releases them."""
        if now > self._since:
            self._usage, self._since = self._usage_at(now), now
        for member in {_ROOT, *self._users.path[user].tolist()}:
            self._held[member] += amount

    def factors(self, now: int) -> Callable[[int], int]:
        """A function from a user to its factor."""
        users, usage = self._users, self._usage_at(now)
        shift = max(usage.get(_ROOT, 0).bit_length() - _USAGE_BITS, 0)
        total = max(usage.get(_ROOT, 0) >> shift, 1)

        @cache
        def of_user(user: int) -> int:
            if not users.share[user]:
                return 0
            path = zip(users.path[user].tolist(), users.weight[user].tolist(), strict=True)
            terms = (weight * factor(usage.get(own, 0) >> shift, total) for own, weight in path)
            halvings, rest = divmod(sum(terms) >> WEIGHT_BITS, _ONE)
            return int(power_of_two(_ONE - rest) >> min(1 + halvings, _MOST_HALVINGS))

        return of_user

    def _usage_at(self, now: int) -> dict[int, int]:
        halvings = min(now // self._half_life - self._since // self._half_life, _MOST_HALVINGS)
        gain = self._growth(now) - (self._growth(self._since) >> halvings)
        return {
            member: (self._usage.get(member, 0) >> halvings) + held * gain
            for member, held in self._held.items()
        }

    def _growth(self, time: int) -> int:
        """Within a half-life new usage counts for more, so that the old need not be decayed."""
        return int(power_of_two(factor(time % self._half_life, self._half_life)))
