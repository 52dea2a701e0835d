"""Small whole numbers in one integer."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

from gpuvec.runtime.words import Word, Words


class Fields(NamedTuple):
    high: Any
    middle: Any
    low: Any


LAYOUTS = {  # the limits, their bits in all, and the type of a word
    "small": (Fields(5, 8, 9), 10, np.int32),
    "a field with no bits": (Fields(5, 1, 9), 7, np.int32),
    "the most in 32 bits": (Fields(2**11, 2**10, 2**10), 31, np.int32),
    "one bit more": (Fields(2**12, 2**10, 2**10), 32, np.int64),
    "a field of over 32 bits": (Fields(2**20, 2**40, 8), 63, np.int64),
}


@pytest.mark.parametrize("limits, bits, dtype", LAYOUTS.values(), ids=LAYOUTS)
def test_words_are_flat_indices_and_unpack_to_their_fields(limits, bits, dtype):
    word, random = Word(limits), np.random.default_rng(0)
    fields = Fields(*(np.append(random.integers(0, n, 100), [0, n - 1]) for n in limits))
    sizes = [2 ** (limit - 1).bit_length() for limit in limits]
    expected = (fields.high * sizes[1] + fields.middle) * sizes[2] + fields.low
    with jax.enable_x64(True):
        for compiled in (lambda function: function), jax.jit:
            words = compiled(word.pack)(fields)
            assert (word.bits, words.dtype) == (bits, dtype)
            np.testing.assert_array_equal(words, expected)
            np.testing.assert_array_equal(compiled(word.unpack)(words), fields)
    np.testing.assert_array_equal(np.argsort(expected, kind="stable"), np.lexsort(fields[::-1]))


def test_a_field_that_is_none_is_zero_and_only_a_wide_one_unpacks_to_64_bits():
    word = Word(Fields(4, 2**40, 8))
    fields = word.unpack(word.pack(Fields(np.array([3]), None, np.array([7]))))
    assert [field.item() for field in fields] == [3, 0, 7]
    assert [field.dtype for field in fields] == [np.int32, np.int64, np.int32]


def test_fields_that_are_too_wide_for_one_word_take_as_few_as_hold_them():
    limits = Fields(2**40, 2**24, 2**7)
    words, fields = Words(limits), Fields(*(np.array([0, 1, limit - 1]) for limit in limits))
    assert words.dtypes == [np.int64, np.int32]
    np.testing.assert_array_equal(words.unpack(words.pack(fields)), fields)
    assert Words(Fields(2**40, 2**16, 2**7)).dtypes == [np.int64]
