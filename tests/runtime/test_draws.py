"""Counted random numbers and digests."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gpuvec.runtime.digest import event_hash
from gpuvec.runtime.draws import draw, exponential


@pytest.mark.parametrize(("function", "arguments"), [(draw, 4), (event_hash, 5)])
def test_integers_numpy_and_jax_give_the_same_bits(function, arguments):
    values = np.random.default_rng(0).integers(2**32, size=(arguments, 50), dtype=np.uint32)
    expected = np.array([function(*column) for column in values.T.tolist()]).T
    np.testing.assert_array_equal(function(*values), expected)
    np.testing.assert_array_equal(function(*jnp.asarray(values)), expected)


@pytest.mark.parametrize("position", range(4))
def test_neighbouring_draws_are_uniform_and_independent(position):
    arguments = [np.ones(1, np.uint32)] * 4
    arguments[position] = np.arange(40_000, dtype=np.uint32)
    top = draw(*arguments) >> 28
    assert stats.chisquare(np.bincount(top[::2] * 16 + top[1::2], minlength=256)).pvalue > 0.001


def test_exponential_draws_follow_the_logarithm_into_the_tail():
    mean = 10**15
    draws = [0, 1, 2**31 - 1, 2**31, 2**32 - 1, *range(7, 2**32, 2**32 // 5003)]
    for uniform in draws:
        exact = -math.log((uniform + 0.5) / 2**32)
        assert exponential(uniform, mean) / mean == pytest.approx(exact, abs=2e-7)
    assert exponential(0, 1000) == 22_874 and exponential(2**32 - 1, 1000) == 0
