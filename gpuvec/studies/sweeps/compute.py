"""An experiment's rows, from this process's devices or from the workers of a Dask cluster.

The checked scenarios and users' policies travel to the workers, and rows travel back, so no disk is
shared. Dask gives a lost worker's tasks to another, and only the client stores rows.
"""

import pickle
import threading
import time
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.inputs.errors import InputError, quote
from gpuvec.runtime.deferred import jax
from gpuvec.runtime.devices import describe, start_backend
from gpuvec.runtime.process import pickled
from gpuvec.runtime.simulator import Progress, Seeds, Wanted
from gpuvec.runtime.version import VERSION
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.experiment import Experiment, Pending

# Rows are taken in lots, so that memory stays flat. Places idle only at the end of a lot.
_LEAST_LOT, _BLOCKS_IN_A_LOT = 2**16, 32
_TASK_SECONDS, _MOST_ROWS = 10, 2**18
_TASKS_EACH = 2  # one that runs, and one that waits
_CONNECT_SECONDS = 10
_TURN = threading.Lock()  # a task uses all of its worker's devices

Lots = Generator[tuple[pd.DataFrame, str], None, None]  # rows, with the name of their device


class Computer:
    """Runs any of an experiment's rows on this process's devices."""

    def __init__(self, experiment: Experiment) -> None:
        from gpuvec.runtime.runner import Runner

        simulator = SIMULATORS[experiment.base.kind]
        self._points = experiment.points
        self.runner = Runner([simulator.driver(scenario) for scenario in experiment.scenarios])
        self.device = describe(jax.local_devices())

    def rows(
        self,
        points: NDArray[np.int64],
        seeds: Seeds,
        usual: int,
        progress: Progress | None = None,
    ) -> Iterator[pd.DataFrame]:
        for point, batch in self.runner.run(points, seeds, usual, progress=progress):
            rows = self.runner.drivers[point].results(batch, Wanted()).rows
            yield rows.assign(**self._points[point], point=point)


def compute_here(experiment: Experiment, pending: Pending, progress: Progress) -> Lots:
    """Compute the pending rows. `progress` counts those that are done, old and new."""
    computer, usual = Computer(experiment), pending.left
    lot = max(_LEAST_LOT, _BLOCKS_IN_A_LOT * computer.runner.width(usual))

    def report(done: float, taken: int) -> None:
        progress(pending.total - pending.left - taken + done, pending.total)

    while pending.left:
        for rows in computer.rows(*pending.take(lot), usual, report):
            yield rows, computer.device


class ClusterError(OSError):
    """The cluster failed, and not the input."""


def compute_on(cluster: Any, experiment: Experiment, pending: Pending, progress: Progress) -> Lots:
    """Compute the pending rows on a `cluster`: an address, or Dask's cluster or client."""
    from distributed import Client, KilledWorker

    done = pending.total - pending.left
    with nullcontext(cluster) if isinstance(cluster, Client) else _connected(cluster) as client:
        try:
            for rows, device in _hand_out(client, experiment, pending):
                yield rows, device
                progress(done := done + len(rows), pending.total)
        except KilledWorker:
            raise ClusterError(
                "the same rows were running on several workers as they died; look in the workers' "
                "logs, and start them with --memory-limit 0 if Dask's limit was the cause"
            ) from None
        except (InputError, ClusterError):
            raise
        except (Exception, CancelledError) as error:  # whatever a worker or the scheduler raised
            raise ClusterError(
                f"the cluster failed ({type(error).__name__}: {error}); check that the scheduler "
                "is running, and that it and the workers have the same gpuvec as this machine"
            ) from error


@contextmanager
def _connected(cluster: Any) -> Iterator[Any]:
    client = _connect(cluster)
    try:
        yield client
    finally:
        # With its scheduler gone, Dask's own closing can fail, which would hide the real error.
        with suppress(RuntimeError, OSError):
            client.close()


def _connect(cluster: Any) -> Any:
    from distributed import Client

    try:
        return Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(
            f"cluster {quote(cluster)}: {error}; write the address like tcp://10.0.0.1:8786"
        ) from None
    except OSError:
        raise ClusterError(
            f"no Dask scheduler answered at {cluster} in {_CONNECT_SECONDS} s; start one with "
            "`dask scheduler`, and give the address that it prints"
        ) from None


def _hand_out(client: Any, experiment: Experiment, pending: Pending) -> Lots:
    if not client.nthreads():
        warnings.warn("the cluster has no workers yet; waiting for one", stacklevel=1)
    # A task, since Dask can repeat one. Scattered data would be lost with its worker.
    payload = client.submit(bytes, pickled(experiment), pure=False)
    total, size = pending.left, 0
    widest = client.submit(_width, _versions(), payload, total, pure=False).result()
    running: set[Any] = set()
    finished: SimpleQueue[Any] = SimpleQueue()
    while pending.left or running:
        room = _TASKS_EACH * max(len(client.nthreads()), 1)
        # Blocks are sized for `usual` rows, which gives each worker a few lots. It is a power of
        # two, as a block is, so that lots fill their blocks and new workers seldom change it.
        usual = 1 << (-(-total // (2 * room)) - 1).bit_length()
        while pending.left and len(running) < room:
            lot = pending.take(max(min(size, pending.left // room), min(widest, usual)))
            task = client.submit(_rows, _versions(), payload, *lot, usual, pure=False)
            task.add_done_callback(finished.put)
            running.add(task)
        with suppress(Empty):  # to look for new workers
            running.remove(task := finished.get(timeout=1))
            rows, device, seconds = task.result()
            size = min(int(len(rows) * _TASK_SECONDS / seconds), _MOST_ROWS)
            yield rows, device


def _versions() -> str:
    models = ", ".join(f"{kind} {simulator.VERSION}" for kind, simulator in SIMULATORS.items())
    return f"gpuvec {VERSION} (models: {models})"


@lru_cache(maxsize=1)
def _computer(versions: str, payload: bytes) -> Computer:
    from distributed import get_worker

    worker = get_worker()
    if versions != _versions():
        raise ClusterError(
            f"the worker {worker.address} has {_versions()}, and this machine has {versions}; "
            "install the same on both"
        )
    start_backend(cores=worker.state.nthreads)
    return Computer(pickle.loads(payload))


def _width(versions: str, payload: bytes, rows: int) -> int:
    with _TURN:
        return _computer(versions, payload).runner.width(rows)


def _rows(
    versions: str, payload: bytes, points: NDArray[np.int64], seeds: Seeds, usual: int
) -> tuple[pd.DataFrame, str, float]:
    with _TURN:
        computer, began = _computer(versions, payload), time.perf_counter()
        rows = pd.concat(computer.rows(points, seeds, usual), ignore_index=True)
    return rows, computer.device, time.perf_counter() - began
