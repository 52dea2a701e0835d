"""Updates of single entries become selections, and all else stays as it is."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpuvec.runtime.plain import is_plain, without_scatters

TABLE = np.arange(12, dtype=np.int32).reshape(3, 4)
CASES = {
    "entry": (lambda x, i: x.at[i, 1].set(-5), True),
    "row": (lambda x, i: x.at[i].add(x[0]), True),
    "column": (lambda x, i: x.at[:, i].max(7), True),
    "fixed": (lambda x, i: jnp.roll(x[0], 1).at[0].min(i), True),
    "part of a row": (lambda x, i: x.at[i, :2].set(0), False),
    "clipped": (lambda x, i: x.at[i].set(0, mode="clip"), False),
    "several": (lambda x, i: x.at[jnp.stack([i, i])].add(1), False),
    "sorted": (lambda x, i: jnp.sort(-x * i), False),
}


@pytest.mark.parametrize("name", CASES)
def test_a_rewritten_function_gives_the_same_in_and_out_of_range(name):
    (function, plain), places = CASES[name], np.arange(-6, 6, dtype=np.int32)
    rewritten = partial(without_scatters, function)
    assert is_plain(jax.make_jaxpr(rewritten)(TABLE, places[0])) == plain
    ours, theirs = (jax.jit(jax.vmap(f, (None, 0)))(TABLE, places) for f in (rewritten, function))
    np.testing.assert_array_equal(ours, theirs)
