"""A sum of floats is the same in NumPy and on a device."""

import math

import jax
import numpy as np
import pytest

from gpuvec.runtime.sums import ordered_sum


@pytest.mark.parametrize("room", [1, 7, 64, 129, 700, 8000])
def test_it_has_the_bits_of_numpys_sum_however_many_rows_are_spare(room):
    random = np.random.default_rng(room)
    counts = np.append(random.integers(0, room, 200), room)
    factors = random.lognormal(0, 3, (2, len(counts), room))
    terms = factors[0] * factors[1]
    expected = [line[:count].sum() for line, count in zip(terms, counts, strict=True)]
    assert list(map(ordered_sum, terms, counts)) == expected
    with jax.enable_x64(True):
        # The product is made on the device, where a compiler would like to fuse it into the sum.
        found = jax.jit(jax.vmap(lambda a, b, n: ordered_sum(a * b, n)))(*factors, counts)
    assert found.tolist() == expected
    assert expected[-1] == pytest.approx(math.fsum(terms[-1]), rel=1e-14)
