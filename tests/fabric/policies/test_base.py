"""The arithmetic that policies are given."""

import jax
import numpy as np

from gpuvec.fabric.policies.base import divide


def test_divide_is_exact_beside_every_multiple():
    rng = np.random.default_rng(0)
    by = rng.integers(1, 2 ** rng.integers(1, 62, 10_000))
    quotients = rng.integers(1, np.minimum(2**62 // by, 2**50) + 1)
    with jax.enable_x64(True):
        for number in quotients * by + np.array([[-1], [0], [1]]):
            np.testing.assert_array_equal(jax.jit(divide)(number, by), number // by)
