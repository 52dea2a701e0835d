import gc
import os
import signal
import sys
import warnings
from typing import NamedTuple

import jax
import missing_data
import pytest
import replaying
import sharing
from compiling import HALF_WRITTEN, optimize_scans, share_compiled_programs
from matplotlib.figure import Figure

from gpuvec.cli.main import main
from gpuvec.runtime.devices import usable_cores

# Without bytecode, every process that a test starts would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A run in the background ignores Ctrl-C, and so would the processes that its tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before any array is made: two devices, to test that their number changes no result.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_dtype_promotion", "strict")

# CPython keeps frames in chunks of 16 KiB, and maps and unmaps one whenever a call crosses the end,
# as tracing does all the time. A frame this large gets a chunk with room for all calls below it.
_run = pytest.Function.runtest
_run.__code__ = _run.__code__.replace(co_stacksize=2**16)

# The files that take long, or mostly wait, come early, so that the workers end together.
LONG = "_replay", "golden", "transports", "fluid/", "engine/", "runtime/"
LONG += "calibration/", "power/test_live", "gpu_check"


def pytest_configure(config):
    share_compiled_programs(config)
    config.pluginmanager.register(missing_data)
    config.pluginmanager.register(sharing)
    gc.set_threshold(200_000)  # as the command does: tracing makes many objects, and little garbage


def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests wait for browsers, cards and other processes."""
    return usable_cores() + 1


def pytest_xdist_make_scheduler(config, log):
    return sharing.Scheduling(config, log)


def pytest_collection_modifyitems(items):
    def turn(item):
        file = item.nodeid.partition("::")[0]
        return not sharing.group(item.nodeid), not any(part in file for part in LONG)

    items.sort(key=turn)
    gc.freeze()  # the modules and tests stay, and need not be searched for garbage again


def pytest_sessionfinish():
    gc.freeze()  # nor need all the traced programs be, on the way out


@pytest.fixture
def optimized(monkeypatch):
    """For a long simulation: each new shape takes some 2 s more to compile, and runs far faster."""
    optimize_scans(monkeypatch)


@pytest.fixture
def replayed(monkeypatch):
    """Short runs get their results from a replay, and compile nothing."""
    replaying.stand_in(monkeypatch)


@pytest.fixture(autouse=True)
def figures(request, monkeypatch):
    """Those that the test saves. Drawing one is slow, and only done under the mark `draws`."""
    kept, save = [], Figure.savefig

    def keep(figure, *arguments, **options):
        kept.append(figure)
        if request.node.get_closest_marker("draws"):
            save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", keep)
    return kept


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `gpuvec` in this process and an empty folder, on a line or a list of words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")

    def run(line):
        words = line.split() if isinstance(line, str) else line
        monkeypatch.setattr(sys, "argv", ["gpuvec", *words])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("always", UserWarning)
            warnings.filterwarnings("ignore", HALF_WRITTEN)
            main()
        return Done(stop.value.code, *capsys.readouterr())

    return run
