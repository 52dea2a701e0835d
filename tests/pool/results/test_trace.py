"""A pool's trace against the replay, tick by tick, on small random pools."""

import io
import json
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from pools import covering, pool, random_pool, with_any_placement, with_log

import gpuvec
from gpuvec.pool.engine.driver import Driver
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind
from gpuvec.results import recording
from gpuvec.results.recording import records
from gpuvec.runtime.simulator import Wanted
from gpuvec.studies.trace import record_trace, write_perfetto

RANDOM = np.random.default_rng(7)
POOLS = [random_pool(RANDOM, "fifo_skip", True, True, failing=n % 4 > 0) for n in range(24)]
POOLS[::4] = [replace(each, time_limit=None, flows=()) for each in POOLS[::4]]  # frames merge
INSTANT = {
    "time_limit": "60s",
    "network": None,
    "hosts": [{"count": 3, "gpus": 2, "mtbf": "10s", "mttr": "2s"}],
    "clients": [{"interarrival": "1s", "duration": "2s", "gpus": gpus} for gpus in (1, 3)],
}


@pytest.fixture(scope="module")
def traces():
    shape = covering(POOLS, frames=512, revoking=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Driver, "fit", lambda *_: shape)
        patch.setattr(recording, "MOST_FRAMES", 22)
        return [record_trace(with_any_placement(scenario), 1) for scenario in POOLS]


@pytest.fixture(scope="module")
def logs():
    return [list(Replay(scenario, 1).events()) for scenario in POOLS]


def ticks(seconds):
    return round(seconds * 1e6)


def test_frames_match_the_replay(traces, logs):
    for scenario, trace, events in zip(POOLS, traces, logs, strict=True):
        end = ticks(trace["metrics"]["run_s"])
        queue, down = np.zeros((2, end + 1))
        gpus, wire = (
            np.zeros((end + 1, len(scenario.hosts))),
            np.zeros((end + 1, len(scenario.buses))),
        )
        for time, kind, _, place, value in events:
            queue[time:] += (kind == Kind.QUEUE) - (kind == Kind.LEASE)
            down[time:] += (kind == Kind.DOWN) - (kind == Kind.UP)
            if kind in (Kind.START, Kind.END, Kind.KILL):
                gpus[time:, place] += value if kind == Kind.START else -value
            elif kind in FRAME_BYTES:
                wire[time, place] += scenario.buses[place].wire_ns(FRAME_BYTES[kind])
        for flow in scenario.flows:
            bursts = np.arange(min(flow.max_bursts, 1000))[:, None]
            packets = np.arange(flow.burst_size) * flow.packet_interval_ns
            at = -(-(flow.start_ns + bursts * flow.burst_interval_ns + packets) // 1000)
            each = scenario.buses[flow.segment].wire_ns(flow.packet_size)
            np.add.at(wire[:, flow.segment], at[at <= end], each)

        edges = [0, *(ticks(frame["end_s"]) for frame in trace["frames"])]
        assert edges[-1] == end and 11 < len(trace["frames"]) <= 22
        for frame, (start, until) in zip(trace["frames"], pairwise(edges), strict=True):
            assert ticks(frame["start_s"]) == start
            assert frame["queue_length_max"] == queue[start : until + 1].max()
            for name, level in (
                ("queue_length_mean", queue),
                ("hosts_down", down),
                ("gpus_in_use", gpus),
            ):
                assert frame[name] == pytest.approx(level[start:until].mean(axis=0), abs=6e-5)
            offered = wire[start + (start > 0) : until + 1].sum(axis=0)
            assert frame["bus_load"] == pytest.approx(offered / (until - start) / 1000, abs=1e-8)


def test_runs_and_outages_match_the_replay(traces, logs):
    outcomes, seen = {"ended": Kind.END, "killed": Kind.KILL}, Counter()
    for scenario, trace, events in zip(POOLS, traces, logs, strict=True):
        rows = np.argsort(scenario.log.submit, kind="stable").tolist()  # by submission
        got = []
        for run in trace["runs"]:
            which = rows.index(run["job"]), run["host"], run["gpus"]
            got.append((ticks(run["start_s"]), Kind.START, *which))
            if run["outcome"] != "running":
                got.append((ticks(run["end_s"]), outcomes[run["outcome"]], *which))
            if run["outcome"] == "ended":
                assert ticks(run["end_s"] - run["start_s"]) == scenario.log.duration[run["job"]]
        for outage in trace["outages"]:
            changes = (outage["start_s"], Kind.DOWN), (outage["end_s"], Kind.UP)
            got += [
                (ticks(at), kind, outage["host"], 0, 0) for at, kind in changes if at is not None
            ]
        kinds = (Kind.START, Kind.END, Kind.KILL, Kind.DOWN, Kind.UP)
        assert sorted(got) == [event for event in events if event.kind in kinds]
        submitted = [rows[event.subject] for event in events if event.kind == Kind.SUBMIT]
        assert [job["job"] for job in trace["jobs"]] == sorted(submitted)
        seen.update(run["outcome"] for run in trace["runs"])
    assert min(seen[outcome] for outcome in ("ended", "killed", "running")) > 3


def test_perfetto_has_every_run_on_a_row_of_its_own(traces):
    for trace in traces:
        write_perfetto(trace, file := io.StringIO())
        events, rows = json.loads(file.getvalue())["traceEvents"], defaultdict(list)
        names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        slices = [event for event in events if event["ph"] == "X"]
        on_hosts = [
            (names[e["pid"]], e["ts"]) for e in slices if names[e["pid"]].startswith("host")
        ]
        spans = trace["runs"] + trace["outages"]
        assert sorted(on_hosts) == sorted((f"host{s['host']}", ticks(s["start_s"])) for s in spans)
        for event in slices:
            rows[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
        assert all(a[1] <= b[0] for row in rows.values() for a, b in pairwise(sorted(row)))
        assert any(event["ph"] == "C" and event["name"] == "bus_load" for event in events)


def test_the_command_traces_the_first_seed_with_the_rows_of_a_plain_run(command):
    Path("test.json").write_text(json.dumps(INSTANT))
    done = command("run test.json --seed 5 --seeds 2 --json --trace t.json")
    trace = json.loads(Path("t.json").read_text())
    assert done.status == 0 and "The trace is of seed 5" in done.err
    row = json.loads(done.out.splitlines()[0])
    assert row["remarks"][0]["kind"] == "overloaded" and trace["metrics"].items() < row.items()
    detail = gpuvec.detail("test.json", [5, 6]).query("seed == 5").drop(columns="seed")
    for job in trace["jobs"]:
        del job["waited_for"], job["overtaken"]
    assert trace["jobs"] == records(detail)
    assert trace["topology"]["links"] == trace["frames"][0]["bus_load"] == []


def test_thinning_keeps_whole_jobs_and_true_frames(monkeypatch):
    full = record_trace(pool(**INSTANT), 1)
    monkeypatch.setattr(recording, "MOST_ROWS", 12)
    thin = record_trace(pool(**INSTANT), 1)
    kept = [job["job"] for job in thin["jobs"]]
    assert thin["jobs"] == [full["jobs"][job] for job in kept]
    assert thin["runs"] == [run for run in full["runs"] if run["job"] in kept] != []
    for table in ("jobs", "runs", "outages"):
        assert thin["thinned"][table] == {"kept": len(thin[table]), "of": len(full[table])}
        assert len(thin[table]) <= 12
    assert thin["frames"] == full["frames"]


@pytest.mark.own_programs
def test_a_shape_that_is_too_small_is_enlarged(monkeypatch):
    full, shape = record_trace(pool(**INSTANT), 1), Driver(pool(**INSTANT)).fit(None)
    assert len(full["jobs"]) > shape.jobs // 2
    small = replace(shape, jobs=shape.jobs // 2)
    monkeypatch.setattr("gpuvec.pool.engine.driver.fit_shape", lambda _: small)
    assert record_trace(pool(**INSTANT), 1) == full


@pytest.mark.own_programs
def test_tables_are_whole_though_the_shape_grows(monkeypatch):
    driver, seeds = Driver(pool(**INSTANT)), np.array([1, 2], np.uint32)
    small = replace(driver.fit(None), jobs=driver.fit(None).jobs // 2)
    monkeypatch.setattr("gpuvec.pool.engine.driver._MOST_SEEDS", 1)
    parts = driver.recorded(seeds, Wanted(tables=True), small)
    for seed, part in zip(seeds, parts, strict=True):
        [row] = records(part.rows)
        assert row == record_trace(driver.scenario, seed)["metrics"]
        assert part.tables["clients"].jobs_submitted.sum() == row["jobs_submitted"] > small.jobs


def test_a_run_of_no_length_has_one_frame():
    rejected = with_log(pool(**INSTANT | {"hosts": [{"gpus": 1}]}), [(0, 5, 2, 5)])
    trace = record_trace(rejected, 1)
    assert [(frame["start_s"], frame["end_s"]) for frame in trace["frames"]] == [(0, 0)]
    assert [job["status"] for job in trace["jobs"]] == ["rejected"]
