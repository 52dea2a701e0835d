"""Packs small whole numbers into one integer, so that one gather or scatter moves them all."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import Any, Generic, TypeVar, cast

import numpy as np

Fields = TypeVar("Fields", bound=tuple[Any, ...])


class Word(Generic[Fields]):
    """The layout of a named tuple's fields in an integer. Words sort as the tuples do.

    It is made from a tuple of limits: each field is at least 0 and below its limit. A field whose
    limit is 1 takes no bits. The arrays are NumPy's or JAX's.
    """

    def __init__(self, limits: Fields) -> None:
        self._tuple = cast(Any, type(limits))
        self._widths = [(int(limit) - 1).bit_length() for limit in limits]
        self.bits, *shifts = reversed([*accumulate(reversed(self._widths), initial=0)])
        self.shifts: Fields = self._tuple._make(shifts)
        self.dtype = np.int32 if self.bits < 32 else np.int64

    def pack(self, fields: Fields) -> Any:
        """A field that is None is left 0."""
        parts = zip(fields, self.shifts, self._widths, strict=True)
        typed = ((x.astype(self.dtype), at) for x, at, width in parts if width and x is not None)
        return reduce(or_, (x << at if at else x for x, at in typed))

    def unpack(self, words: Any) -> Fields:
        """Each field is an int32 if it fits in one."""

        def field(at: int, width: int) -> Any:
            low = words >> at if at else words  # a shift by 0 can cost a GPU a launch
            return (low & 2**width - 1).astype(np.int32 if width < 32 else np.int64)

        fields: Fields = self._tuple._make(map(field, self.shifts, self._widths))
        return fields


class Words(Generic[Fields]):
    """Likewise in as few integers as hold the fields. Each takes bits in only one of them."""

    def __init__(self, limits: Fields) -> None:
        self._tuple = cast(Any, type(limits))
        groups = [none := self._tuple._make([1] * len(limits))]
        self._owners: list[int] = []  # [field] its word
        for name, limit in zip(self._tuple._fields, limits, strict=True):
            if Word(groups[-1]._replace(**{name: limit})).bits >= 64:
                groups.append(none)
            groups[-1] = groups[-1]._replace(**{name: limit})
            self._owners.append(len(groups) - 1)
        self._words: list[Word[Fields]] = [*map(Word, groups)]
        self.dtypes = [word.dtype for word in self._words]

    def pack(self, fields: Fields) -> tuple[Any, ...]:
        return tuple(word.pack(fields) for word in self._words)

    def unpack(self, words: Sequence[Any]) -> Fields:
        parts = [word.unpack(x) for word, x in zip(self._words, words, strict=True)]
        fields: Fields = self._tuple._make(parts[at][i] for i, at in enumerate(self._owners))
        return fields
