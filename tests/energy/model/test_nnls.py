"""The solver, against SciPy's."""

import jax
import numpy as np
import pytest
import scipy.optimize

from gpuvec.energy.model.nnls import nnls


@pytest.mark.parametrize("rows", [30, 5])
@pytest.mark.parametrize("twin", [None, 0, 1e-5])
def test_the_solver_matches_scipy(rows, twin):
    random = np.random.default_rng(1)
    matrix, targets = random.standard_normal((rows, 9)), random.standard_normal((50, rows))
    if twin is not None:
        matrix[:, 1] = matrix[:, 0] + twin * matrix[:, 1]
    for start in (None, random.uniform(0, 1, 9) * (np.arange(9) % 3 == 0)):
        for ours, target in zip(nnls(matrix, targets, start), targets, strict=True):
            theirs, distance = scipy.optimize.nnls(matrix, target)
            assert ours.min() >= 0
            assert np.linalg.norm(matrix @ ours - target) == pytest.approx(distance, abs=1e-8)
            if rows > 9 and twin is None:  # else the answer need not be unique
                assert ours == pytest.approx(theirs, abs=1e-10)
    assert not jax.config.jax_enable_x64
