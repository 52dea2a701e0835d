import os
import sys
import warnings
from typing import NamedTuple

import jax
import pytest

from gpuvec.cli.main import main

# Compiling is most of the suite's time. The test of the wheel runs with XLA's defaults.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)
os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # the processes that tests start leave no cache either

# Before any array is made: two devices, to test that their number changes no result.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_dtype_promotion", "strict")


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["gpuvec", *line.split()])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("always", UserWarning)
            main()
        return Done(stop.value.code, *capsys.readouterr())

    return run
