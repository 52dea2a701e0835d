"""Sweeps on a real Dask scheduler and workers, all on loopback."""

import itertools
import json
import logging
import re
import socket
import time
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from compiling import compile_quickly
from distributed import Client
from distributed.cli import dask_worker
from distributed.system import MEMORY_LIMIT
from distributed.worker_memory import parse_memory_limit
from places import ROOT
from replaying import stand_in
from sweeping import (
    GRID,
    assert_same_rows,
    by_run,
    started,
    wait_for,
    write_logged,
    write_queue,
)

import gpuvec
from gpuvec.studies.sweeps import compute, run
from gpuvec.studies.sweeps.experiment import Pending, Shard

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask(tmp_path, tmp_path_factory):
    """A client, and the processes by name. They run in a folder without the sweep's files."""
    home = tmp_path_factory.mktemp("nodes")
    file = home / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments):
            line = ["-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", str(file)]
            return stack.enter_context(started(*line, folder=home))

        processes = {"scheduler": start("scheduler", "--port", "0")}
        for name in "ab":
            options = ["--no-nanny", "--nthreads", "1", "--local-directory", str(home)]
            processes[name] = start("worker", "--name", name, *options)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), *processes.values())
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(Client(address, set_as_default=False))
        wait_for(lambda: len(client.nthreads()) == 2, *processes.values())
        client.run(compile_quickly)
        yield client, processes


@pytest.mark.usefixtures("forget_signed")
@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
@pytest.mark.slow
def test_rows_survive_a_worker_and_then_the_scheduler_being_killed(
    dask, command, tmp_path, monkeypatch
):
    client, processes = dask
    # The workers have neither the log nor the module of the queue order.
    log, grid = gpuvec.load(write_logged(tmp_path), queue="signed:Signed"), {"queue.sign": [1, -1]}
    there = gpuvec.sweep(log, 1, out="there", grid=grid, cluster=client)
    assert there.wait_mean_s.tolist() == pytest.approx([6, 7], abs=1e-5)

    with monkeypatch.context() as patch:
        versions = compute._versions
        patch.setattr(
            client,
            "submit",
            lambda f, *given, submit=client.submit, **options: submit(
                f,
                *("another" if isinstance(x, str) and x == versions() else x for x in given),
                **options,
            ),
        )
        with pytest.raises(OSError, match="this machine has another; install the same"):
            gpuvec.sweep(log, 2, out="there", grid=grid, cluster=client)

    client.run(stand_in, pytest.MonkeyPatch())  # the rest is about which rows arrive
    queue, seeds, add, killed = write_queue(tmp_path, time_limit="10s"), 32, run.SweepWriter.add, []
    monkeypatch.setattr(compute, "_MOST_ROWS", 1)

    def hold_back(until):
        """On a worker: every task but the next waits for that file, so the sweep cannot end."""
        rows, count = compute.Computer.rows, itertools.count()

        def held(*given):
            while next(count) and not Path(until).exists():
                time.sleep(0.05)
            return rows(*given)

        compute.Computer.rows = held

    def add_and_kill(victim):
        client.run(hold_back, str(tmp_path / victim))

        def adding(self, rows, device):
            add(self, rows, device)
            if victim not in killed:
                # Dask may give one worker all the tasks, so it is the busier one that is killed.
                busiest, tasks = max(client.processing().items(), key=lambda own: len(own[1]))
                assert self.pending.left and tasks
                worker = client.scheduler_info()["workers"][busiest]["name"]
                process = processes[worker if victim == "worker" else victim]
                process.kill()
                killed.append(victim)
                process.wait()
                (tmp_path / victim).touch()

        return adding

    line = f"sweep queue.json --out out {GRID} --cluster {client.scheduler.address} --seeds"
    monkeypatch.setattr(run.SweepWriter, "add", add_and_kill("worker"))
    done = command(f"{line} {seeds}")
    assert done.status == 0 and killed == ["worker"] and len(client.nthreads()) == 1
    assert_same_rows(pd.read_parquet("out"), by_run(queue, seeds))
    assert json.loads(Path("out/_manifest.json").read_text())["devices"] == ["CPU (1 device)"]

    monkeypatch.setattr(run.SweepWriter, "add", add_and_kill("scheduler"))
    monkeypatch.setattr(compute, "_CONNECT_SECONDS", 2)
    done = command(f"{line} {2 * seeds}")
    assert done.status == 1 and "the cluster failed" in done.err and "are kept" in done.err
    assert 2 * seeds < len(pd.read_parquet("out")) < 4 * seeds


def test_a_scheduler_that_does_not_answer_is_reported(command, tmp_path, monkeypatch):
    monkeypatch.setattr(compute, "_CONNECT_SECONDS", 1)
    write_queue(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = command(f"sweep queue.json --out out --cluster 127.0.0.1:{closed.getsockname()[1]}")
    assert done.status == 1 and "no Dask scheduler answered" in done.err
    done = command("sweep queue.json --out out --cluster tpc://127.0.0.1:1")
    assert done.status == 2 and "write the address like" in done.err


class Joining:
    """A client with no workers until a task needs one. Their blocks could hold the whole sweep."""

    def __init__(self, first, later):
        self.workers, self.first, self.later, self.lots = 0, first, later, []

    def nthreads(self):
        return dict.fromkeys(range(self.workers), 1)

    def submit(self, function, *given, pure):
        task = Future()
        if function is compute._width:
            self.workers = self.first
            task.set_result(given[-1])
        elif function is compute._rows:
            *_, seeds, block = given
            self.lots.append((len(seeds), block))
            self.workers = self.later
            task.set_result((seeds, "GPU", 1000.0))
        return task


@pytest.mark.parametrize("first, early_lots", [(16, []), (1, [(16_384, 16_384)] * 2)])
def test_lots_are_sized_for_the_workers_that_have_joined(first, early_lots):
    client, pending = Joining(first, 16), Pending(1, range(2**16), Shard())
    with pytest.warns(UserWarning, match="no workers yet"):
        rows = [seed for seeds, _ in compute._hand_out(client, None, pending) for seed in seeds]
    assert sorted(rows) == list(range(2**16))
    assert client.lots[: len(early_lots)] == early_lots
    assert set(client.lots[len(early_lots) :]) == {(1024, 1024)}


def test_the_documented_worker_has_the_nodes_memory():
    [line] = re.findall("dask worker (.*) &", (ROOT / "docs" / "sweeps.md").read_text())
    given = dask_worker.main.make_context("worker", line.split()).params
    limit = parse_memory_limit(
        given["memory_limit"], given["nthreads"], total_cores=64, logger=logging.getLogger()
    )
    assert limit in (None, MEMORY_LIMIT)
