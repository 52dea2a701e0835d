"""A sum of floats in a fixed order, designed to give the same bits in NumPy and on any device."""

from typing import Any

_LEAF, _WAYS = 128, 8


def ordered_sum(terms: Any, count: Any) -> Any:
    """The sum of the first `count` of `terms`, a line of floats that are not negative.

    XLA's own sum adds in an order that depends on the device. This one halves the line down to
    leaves of 128 terms, and keeps eight partial sums in each, as NumPy's pairwise sum does.
    """
    xp = terms.__array_namespace__()
    start, length = xp.zeros(1, xp.int32), xp.asarray(count, dtype=xp.int32)[None]
    longest = len(terms)
    while longest > _LEAF:
        left = xp.where(length > _LEAF, length >> 1 & -_WAYS, length)
        start = xp.stack([start, start + left], axis=1).ravel()
        length = xp.stack([left, length - left], axis=1).ravel()
        longest = longest // 2 + _WAYS

    def read(begin: Any, end: Any, most: int) -> Any:
        """[term, leaf] `abs` keeps a compiler from fusing a term's product into the addition."""
        place = begin + xp.arange(most, dtype=xp.int32)[:, None]
        return xp.where(place < end, abs(xp.take(terms, place, mode="clip")), 0)

    whole = start + (length & -_WAYS)
    most = min(len(terms) + -len(terms) % _WAYS, _LEAF)
    rounds = read(start, whole, most).reshape(-1, _WAYS, len(start))
    leaves = _in_pairs(sum(rounds[1:], rounds[0]))
    return _in_pairs(sum(read(whole, start + length, _WAYS - 1), leaves))


def _in_pairs(terms: Any) -> Any:
    while len(terms) > 1:
        terms = terms[::2] + terms[1::2]
    return terms[0]
