"""A sum of floats in a fixed order, designed to give the same bits in NumPy and on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuvec.runtime.deferred import jax

_LEAF, _WAYS = 128, 8
_FEW = 2**14  # terms, which are gathered all at once


def ordered_sum(terms: Any, count: Any) -> Any:
    """The sum of the first `count` of `terms`, along the first axis. They are not negative.

    XLA's own sum adds in an order that depends on the device. This one halves the line down to
    leaves of 128 terms, and keeps eight partial sums in each, as NumPy's pairwise sum does.
    """
    xp = terms.__array_namespace__()
    start, length = _leaves(len(terms), count, np if isinstance(count, int) else xp)
    whole, size = start + (length & -_WAYS), (_WAYS, len(start), *terms.shape[1:])
    rounds = -(-min(len(terms), _LEAF) // _WAYS)
    at_once = rounds * _WAYS if len(terms) <= _FEW else _WAYS

    def read(begin: Any, end: Any, most: int) -> Any:
        """[term, leaf, ...] `abs` keeps a compiler from fusing a term's product into the sum."""
        place = begin + xp.arange(most, dtype=xp.int32)[:, None]
        own = (place < end).reshape(*place.shape, *[1] * (terms.ndim - 1))
        return xp.where(own, abs(xp.take(terms, place, axis=0, mode="clip")), 0)

    def added(turn: Any, ways: Any) -> Any:
        return sum(read(start + turn * at_once, whole, at_once).reshape(-1, *size), ways)

    ways = _repeated(rounds * _WAYS // at_once, added, xp.zeros(size, terms.dtype), xp)
    return _in_pairs(sum(read(whole, start + length, _WAYS - 1), _in_pairs(ways)))


def _leaves(longest: int, count: Any, xp: Any) -> Any:
    """[leaf] Where each begins, and its length. Its number's bits say which halves it is in."""
    levels = 0
    while longest > _LEAF:
        longest, levels = longest // 2 + _WAYS, levels + 1
    leaf = xp.arange(2**levels, dtype=xp.int32)

    def halved(level: Any, part: tuple[Any, Any]) -> tuple[Any, Any]:
        (start, length), second = part, leaf >> levels - 1 - level & 1 > 0
        left = xp.where(length > _LEAF, length >> 1 & -_WAYS, length)
        return xp.where(second, start + left, start), xp.where(second, length - left, left)

    return _repeated(levels, halved, (xp.zeros_like(leaf), xp.full_like(leaf, count)), xp)


def _repeated(times: int, step: Callable[[Any, Any], Any], carry: Any, xp: Any) -> Any:
    """On a device it stays a loop, so that its step is compiled once and has one set of arrays."""
    if xp is not np and times > 1:
        return jax.lax.fori_loop(np.int32(0), np.int32(times), step, carry)
    for turn in range(times):
        carry = step(turn, carry)
    return carry


def _in_pairs(terms: Any) -> Any:
    while len(terms) > 1:
        terms = terms[::2] + terms[1::2]
    return terms[0]
