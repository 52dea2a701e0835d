"""What the tests of the fluid model share."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from helpers import replayed_rows

from gpuvec.fabric.fluid import run

MIB = 2**20
CHUNK_US = 4160 * 8 / 100e3  # with its header, at 100 Gb/s
SEEDS = np.arange(1, 5, dtype=np.uint32)
TWO_LEAVES = {"leaves": 2, "spines": 2, "hosts_per_leaf": 4}
SPRAY = {"policy": "spray"}

# These runs are short, so compiling is nearly all of their time.
quickly = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def modelled(scenario, metric="completion_us", seeds=SEEDS):
    return np.asarray(quickly(run.model(scenario, [], metric))({}, seeds))


def exact(scenario, seeds=SEEDS):
    """By the replay, which gives the engine's bits and needs no compiling."""
    return replayed_rows(scenario, seeds)


def as_given(scenario, paths):
    return {path: jnp.asarray(scenario.setting(path).value, jnp.float32) for path in paths}
