"""The engines' array helpers, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpuvec.runtime.arrays import elementwise, over_grid


def numbers(*shape):
    return np.random.default_rng(shape).integers(0, 100, shape, np.int32)


@pytest.mark.parametrize(
    "left, right", [((3, 4), (3, 4)), ((3, 1), (1, 4)), ((1, 1), (3, 4)), ((1, 1), (1, 1))]
)
def test_over_grid_broadcasts_two_axes_and_hands_over_the_rest(left, right):
    def one(tree, scale):
        assert (tree["line"].shape, scale.shape) == ((5,), ())
        return tree["line"].max() * scale, tree["line"] + scale

    lines, scales = numbers(*left, 5), numbers(*right)
    products, sums = over_grid(one, {"line": lines}, scales)
    np.testing.assert_array_equal(products, lines.max(axis=2) * scales, strict=True)
    np.testing.assert_array_equal(sums, lines + scales[..., None], strict=True)


@pytest.mark.parametrize("axes", [(None, 0, 0), (None, 0, None), (0, 0, None), (0, None, None)])
def test_elementwise_equals_a_loop_and_sees_whole_arrays_unless_its_table_varies(axes):
    ranks = set()

    def nearest(xp, table, a, b):
        """Puts the table's axis before those of the arrays."""
        ranks.add(a.ndim)
        return xp.abs(table.reshape(-1, *[1] * a.ndim) - (a + b)).min(axis=0)

    given = numbers(3, 7), numbers(3, 4, 1), numbers(3, 1, 5)
    each = [
        [x[0 if axis is None else i] for x, axis in zip(given, axes, strict=True)] for i in range(3)
    ]
    expected = np.stack([nearest(np, *own) for own in each])
    arguments = [x[0] if axis is None else x for x, axis in zip(given, axes, strict=True)]
    function = elementwise(lambda *arrays: nearest(jnp, *arrays))
    np.testing.assert_array_equal(function(*each[0]), expected[0], strict=True)
    np.testing.assert_array_equal(jax.vmap(function, axes)(*arguments), expected, strict=True)
    assert ranks == ({2, 3} if axes[0] is None else {2})
