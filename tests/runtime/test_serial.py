"""What one kernel of a CPU can hold, and what is left out of it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpuvec.runtime import batch, serial


@pytest.mark.parametrize(("name", "held"), [("max", True), ("sum", True), ("sort", False)])
def test_only_what_a_kernel_can_hold_goes_into_one(name, held):
    """XLA would hand these reductions to a library, as it does not smaller ones."""
    table = np.random.default_rng(0).integers(0, 99, (64, 1280)).astype(np.float32)

    def function(x, unread):
        return getattr(jnp, name)(x, axis=1)

    call = partial(serial.in_one_kernel, function, updates=(), if_plain=True)
    program = jax.jit(call, compiler_options=batch._ONE_KERNEL).lower(table, table).compile()
    assert ('inlineable="false"' in program.as_text()) == held
    np.testing.assert_array_equal(program(table, table), getattr(np, name)(table, axis=1))
