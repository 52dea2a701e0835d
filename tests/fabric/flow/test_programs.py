"""What keeps the flow engine quick, as seen in its programs."""

import math
import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from compiling import compiled_text
from flow_level import ROOMY, random_flow_scenario

from gpuvec.fabric.flow.engine.driver import Driver
from gpuvec.fabric.flow.engine.step import init, step
from gpuvec.runtime.batch import BlockParams, one_seed_advancer


def beginning(shape):
    params = Driver(random_flow_scenario(0)).params(shape)
    return params, jax.eval_shape(jax.vmap(partial(init, shape, params)), np.ones(1, np.uint32))


def test_a_cpu_copies_no_table_and_compiles_its_kernel_once():
    with jax.enable_x64(True):
        params, states = beginning(ROOMY)
        traced = one_seed_advancer(Driver.engine, ROOMY).trace(BlockParams(params), states)
        program = compiled_text(traced.lower())
    copied = re.findall(r"\[([\d,]*)\]\S* copy\(", program)
    assert max(math.prod(map(int, filter(None, own.split(",")))) for own in copied) <= ROOMY.block
    # A type that a step makes strong would have it compiled again for the second pause.
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(states))


def test_the_form_for_a_gpu_has_no_loop_that_asks_the_host():
    shape = replace(ROOMY, backend="gpu")
    with jax.enable_x64(True):
        params, states = beginning(shape)
        program = str(jax.make_jaxpr(jax.vmap(partial(step, shape, params)))(states))
    assert "scatter" in program and "while" not in program
