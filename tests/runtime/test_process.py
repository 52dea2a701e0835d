"""The engine's second process, and the pickles that other processes get."""

import os
import pickle
import sys
import warnings

import cloudpickle
import pytest

import gpuvec
from gpuvec.runtime.process import Worker, pickled
from gpuvec.studies.importing import import_policy


def test_it_passes_on_errors_and_warnings_and_is_replaced_if_it_dies():
    process = Worker(runs_jax=True)
    first = process.call(os.getpid)
    with pytest.raises(gpuvec.InputError, match="no such file"):
        process.call(gpuvec.load, "absent")
    with pytest.warns(UserWarning, match="heed"):
        process.call(warnings.warn, "heed")
    assert process.call(os.getpid) == first != os.getpid()
    with pytest.raises(OSError, match="ended with status 7"):
        process.call(os._exit, 7)
    assert process.call(os.getpid) != first
    process.close()


def test_a_pickle_holds_a_users_policy_with_what_its_module_defines(tmp_path):
    (file := tmp_path / "doubling.py").write_text(
        "from gpuvec.pool.policies.base import QueueOrder\n"
        "def twice(x): return 2 * x\n"
        "class Doubling(QueueOrder):\n"
        "    gain: int = 3\n"
        "    def key(self, job): return twice(self.gain) + job\n"
    )
    data = pickled(import_policy("queue", f"{file}:Doubling"))
    assert not cloudpickle.list_registry_pickle_by_value()
    del sys.modules["doubling"]
    file.unlink()
    assert pickle.loads(data).key(1) == 7 and "doubling" not in sys.modules
