"""A pool that is quick to compile and to run, for the tests of sweeps."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import jax
import pandas as pd
from places import ROOT, SUPPORT

import gpuvec

QUEUE = {
    "kind": "pool",
    "time_limit": "200s",
    "network": None,
    "hosts": [{"count": 2, "gpus": 1}],
    "clients": [{"interarrival": "1s", "duration": "1s"}],
}
DURATION = "clients.0.duration"
DURATIONS = ["1s", "1500ms"]
GRID = f"--grid {DURATION}={','.join(DURATIONS)}"


def write_queue(folder, name="queue", **changes):
    (path := folder / f"{name}.json").write_text(json.dumps(QUEUE | changes))
    return path


def by_run(path, seeds, durations=DURATIONS):
    """What a sweep over GRID should hold, from plain runs."""
    runs = [
        gpuvec.run(gpuvec.load(path, {DURATION: d}), seeds).assign(**{DURATION: d})
        for d in durations
    ]
    return pd.concat(runs)


def assert_same_rows(found, expected, keys=(DURATION,)):
    found, expected = (x.sort_values([*keys, "seed"], ignore_index=True) for x in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_like=True)


@contextmanager
def compilations():
    """A list that gets the name of each program as it is compiled."""
    names = []

    def listen(event, seconds, **about):
        if event.endswith("backend_compile_duration"):
            names.append(about["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextmanager
def started(*arguments, folder):
    """A Python process, which is ended on the way out."""
    settings = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": f"{ROOT}:{SUPPORT}"}
    with (folder / f"{time.monotonic_ns()}.log").open("w+") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | settings,
            stdout=log,
            stderr=log,
        )
        process.log = log.name
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def wait_for(condition, *alive):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and all(process.poll() is None for process in alive)
        time.sleep(0.01)


OWN_QUEUE = """
from gpuvec.pool.policies.base import QueueOrder

class Signed(QueueOrder):
    sign: int = 1

    def key(self, job):
        return self.sign * job.limit_us
"""
# On one GPU, the mean wait is 6 s with the shortest job first, and 7 s with the longest first.
LOG = "submit,duration,gpus\n0,10,1\n1,4,1\n2,1,1\n"


def write_logged(folder):
    """A pool with LOG as its jobs, and the module `signed` with a queue order for it."""
    (folder / "log.csv").write_text(LOG)
    (folder / "signed.py").write_text(OWN_QUEUE)
    keys = {"clients": [], "jobs": {"file": "log.csv"}, "time_limit": None}
    return write_queue(folder, "logged", hosts=[{"count": 1, "gpus": 1}], **keys)
