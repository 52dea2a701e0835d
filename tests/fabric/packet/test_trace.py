"""A fabric's trace against the replay, its thinning, and the files that `run` writes of it."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, build, on_replay, replayed_rows, resized

import gpuvec
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.replay.routers.adaptive import Twin
from gpuvec.fabric.results.outcome import Kind
from gpuvec.results import recording
from gpuvec.results.recording import records
from gpuvec.studies.trace import record_trace

SEED = 3
RING = {"type": "ring_all_reduce", "size": "1500KiB", "hosts": [0, 2, 4, 1, 3, 5]}
INCAST = {"type": "incast", "senders": [1, 2, 4], "receiver": 0, "size": "1MiB"}
SECTIONS = {
    "topology": SMALL | {"buffer": "48KiB", "uplink_bandwidth": ["100Gbps", "50Gbps"]},
    "routing": {"policy": "adaptive", "flowlet": "16KiB", "telemetry_delay": "0us"}
    | {"processing_delay": "0us"},
}


def scenario(**sections):
    return build(RING, INCAST, **SECTIONS | sections)


@cache
def recorded():
    return record_trace(scenario(), SEED)


@pytest.fixture
def trace():
    """Not of the module's scope, which would come before that of the shared shapes."""
    return recorded()


@pytest.fixture(scope="module")
def events():
    return on_replay(scenario(), SEED)[0]


def column(trace, name):
    return np.array([frame[name] for frame in trace["frames"]])


def test_its_metrics_are_the_row_of_a_plain_run(trace):
    assert [trace["metrics"]] == records(gpuvec.run(scenario(), [SEED]))
    assert (trace["format"], trace["version"], trace["thinned"]) == ("gpuvec-trace", 1, {})
    assert trace["metrics"]["drops"] > 100 and trace["metrics"]["route_changes"] > 10


@pytest.mark.parametrize("most", [500, 16])  # frames of a few ticks, and of several pauses
def test_frames_match_the_replay(monkeypatch, events, most):
    monkeypatch.setattr(recording, "MOST_FRAMES", most)
    trace, network = record_trace(scenario(), SEED), scenario().network
    starts, ends = (1000 * column(trace, name).astype(int) for name in ("start_us", "end_us"))
    assert most / 2 < len(starts) <= most and starts[0] == 0 and (starts[1:] == ends[:-1]).all()
    assert ends[0] > (32_000 if most == 16 else 1000)

    drops, peak_ns = np.zeros((2, len(starts), network.graph.link_count))
    for time, kind, _, link, value in events:
        frame = time // ends[0]
        if kind == Kind.DROP:
            drops[frame, link] += 1
        elif kind == Kind.FORWARD:
            leaves = time + value - network.delay_ns[link]
            owed = leaves - np.maximum(starts[frame:], time)
            peak_ns[frame:, link] = np.maximum(peak_ns[frame:, link], owed)
    per_ns = network.bytes_per_ps * 1000
    np.testing.assert_array_equal(column(trace, "drops"), drops)
    # The log rounds a departure up to a nanosecond, which is 12.5 bytes.
    np.testing.assert_allclose(column(trace, "queue_max_bytes"), peak_ns * per_ns, atol=13)
    assert column(trace, "queue_max_bytes").max() == trace["metrics"]["queue_max_bytes"]

    lengths = (ends - starts)[:, None]
    busy_ns = (column(trace, "utilization") * lengths).cumsum(axis=0)
    queued = (column(trace, "queue_mean_bytes") * lengths / 1000).cumsum(axis=0)
    for frame in (0, 1, len(starts) // 3, len(starts) - 1):
        _, so_far = on_replay(replace(scenario(), time_limit_ns=int(ends[frame])), SEED)
        np.testing.assert_allclose(busy_ns[frame], so_far.busy_ps / 1000, atol=ends[frame] * 6e-5)
        expected = so_far.backlog_sum_ns * per_ns
        np.testing.assert_allclose(queued[frame], expected, atol=ends[frame] / 1999)


def replayed_changes(monkeypatch, scenario):
    """The rows of `route_changes`, as the replay's router sees them."""
    changes, update = [], Twin.update

    def noting(router, flow, state):
        updated = update(router, flow, state)
        if updated.route != state.route:
            row = {"time_us": flow.tick * flow.tick_ns / 1000, "flow": flow.number}
            row |= {"src": flow.src, "dst": flow.dst}
            for when, route in (("old", state.route), ("new", updated.route)):
                links = flow.routes.finder.path(flow.src, flow.dst, route)
                row[f"{when}_path"] = [link.number for link in links]
                row[f"{when}_score"] = flow.routes.score(route, flow.tick) / 2**20
            changes.append(row)
        return updated

    monkeypatch.setattr(Twin, "update", noting)
    on_replay(scenario, SEED)
    return sorted(changes, key=itemgetter("time_us", "flow"))


def test_route_changes_and_their_scores_match_the_replay(monkeypatch, trace):
    assert trace["route_changes"] == replayed_changes(monkeypatch, scenario())


def three_tiers(*faults):
    """Its ring rests between two rounds, so that ticks are skipped."""
    ring = {"type": "ring_all_reduce", "size": "600KiB", "hosts": [0, 4, 1, 2, 6, 5]}
    steps = [ring, {"type": "compute", "time": "300us"}]
    topology = {"pods": 2, "leaves": 2, "spines": 2, "hosts_per_leaf": 2, "cores": 4}
    return build(
        {"type": "sequence", "steps": steps, "repeat": 2},
        topology=topology | {"core_bandwidth": "50Gbps", "buffer": "48KiB"},
        routing=SECTIONS["routing"] | {"hysteresis": 0.1},
        faults=list(faults),
    )


FAULTS = [
    {"spine": 0, "at": "30us", "until": "150us"},
    {"core": 3, "speed": 0.25, "at": "60us", "until": "500us"},
    {"host": 2, "loss": 0.05},
]


def test_three_tiers_with_faults_match_the_replay(monkeypatch):
    faulty = three_tiers(*FAULTS)
    trace, (events, outcome) = record_trace(faulty, SEED), on_replay(faulty, SEED)
    assert [trace["metrics"]] == records(replayed_rows(faulty, [SEED]))
    tiers = {(node["kind"], node["tier"]) for node in trace["topology"]["nodes"]}
    assert tiers == {("host", 0), ("leaf", 1), ("spine", 2), ("core", 3)}

    changes = trace["route_changes"]
    assert changes == replayed_changes(monkeypatch, faulty)
    assert {len(change["new_path"]) for change in changes} == {4, 6}
    assert 50 in {change["time_us"] for change in changes}  # when routing learns of the spine

    starts, ends = (1000 * column(trace, name) for name in ("start_us", "end_us"))
    drops = np.zeros_like(column(trace, "drops"))
    for event in (event for event in events if event.kind == Kind.DROP):
        drops[ends.searchsorted(event.time_ns, "right"), event.link] += 1
    np.testing.assert_array_equal(column(trace, "drops"), drops)
    busy_ns = (ends - starts) @ column(trace, "utilization")
    np.testing.assert_allclose(busy_ns, outcome.busy_ps / 1000, atol=ends[-1] * 6e-5)
    assert column(trace, "utilization").max() <= 1
    assert (column(trace, "utilization") == 0).all(axis=1) @ (ends - starts) > 290_000
    assert column(trace, "queue_max_bytes").max() == trace["metrics"]["queue_max_bytes"]
    for flow in trace["flows"]:
        assert (flow["path"] is None) == (flow["src"] // 2 != flow["dst"] // 2)


@pytest.mark.parametrize("make", [scenario, three_tiers])
def test_flows_begin_on_the_paths_that_their_chunks_take(make, monkeypatch):
    if make is three_tiers:  # in the shape that was compiled above
        shape = Driver(three_tiers(*FAULTS)).fit(None)
        monkeypatch.setattr(Driver, "fit", lambda *_: shape)
    trace, events = record_trace(make(), SEED), on_replay(make(), SEED)[0]
    crossed, links = defaultdict(set), trace["topology"]["links"]
    for event in events:
        if event.kind in (Kind.SEND, Kind.FORWARD, Kind.DROP):
            crossed[event.flow].add(event.link)
    moves = {change["flow"]: change["old_path"] for change in reversed(trace["route_changes"])}
    assert 0 < len(moves) < len(trace["flows"]) == len(crossed)
    for flow in trace["flows"]:
        path = flow["path"]
        assert set(path) == set(moves.get(flow["flow"], crossed[flow["flow"]]))
        assert all(links[a]["dst"] == links[b]["src"] for a, b in pairwise(path))
        assert links[path[-1]]["dst"] == f"host{flow['dst']}"


def test_long_tables_are_thinned_and_say_so(monkeypatch, trace):
    monkeypatch.setattr(recording, "MOST_ROWS", 5)
    monkeypatch.setattr(recording, "MOST_CELLS", 20 * len(trace["topology"]["links"]))
    thin, changes = record_trace(scenario(), SEED), trace["route_changes"]
    stride = next(2**n for n in range(20) if len(changes[:: 2**n]) <= 5)
    assert thin["route_changes"] == changes[::stride]
    assert thin["thinned"] == {
        "route_changes": {"kept": len(changes[::stride]), "of": len(changes)},
        "flows": {"kept": 5, "of": len(trace["flows"])},
        "link_flows": {
            "kept": sum(len(link["flows"]) for link in thin["link_flows"]),
            "of": sum(len(link["flows"]) for link in trace["link_flows"]),
        },
    }
    took = [sorted(f["end_us"] - f["start_us"] for f in each["flows"]) for each in (thin, trace)]
    assert took[0] == took[1][-5:]
    assert 10 < len(thin["frames"]) <= 20 and column(thin, "route_changes").sum() == len(changes)


def test_a_run_that_ends_at_its_time_limit_is_traced():
    cut = record_trace(scenario(time_limit="75us"), SEED)
    assert cut["metrics"]["status"] == "time_limit" and cut["frames"][-1]["end_us"] == 75
    assert cut["metrics"]["completion_us"] is None
    assert column(cut, "drops").sum() == cut["metrics"]["drops"] > 0
    unstarted = [flow for flow in cut["flows"] if flow["start_us"] is None]
    assert unstarted and all(flow["path"] is None for flow in unstarted)


def test_a_shape_that_is_too_small_is_enlarged(monkeypatch, trace):
    fit, tried = Driver.fit, []

    def too_small(point, shared):
        tried.append(shared)
        return fit(point, None) if shared else resized(fit(point, None), slots=2)

    monkeypatch.setattr(Driver, "fit", too_small)
    assert record_trace(scenario(), SEED) == trace and len(tried) == 2


@pytest.fixture
def saved(command):
    Path("test.json").write_text(json.dumps(scenario().document.content))
    return command


def test_the_command_writes_both_files_and_prints_the_same(saved, trace):
    line = f"run test.json --seed {SEED} --json"
    done = saved(f"{line} --trace out/t.json --perfetto p.json")
    assert (done.status, done.out) == (0, saved(line).out)
    assert json.loads(Path("out/t.json").read_text()) == trace

    events = json.loads(Path("p.json").read_text())["traceEvents"]
    phases, rows = Counter(event["ph"] for event in events), defaultdict(list)
    assert (phases["X"], phases["i"]) == (len(trace["flows"]), len(trace["route_changes"]))
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    for event in (event for event in events if event["ph"] == "X"):
        assert names[event["pid"]] == f"host{event['args']['src']}"
        rows[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert len(rows) > 6  # the incast runs beside the ring
    assert all(a[1] <= b[0] + 1e-6 for row in rows.values() for a, b in pairwise(sorted(row)))
    deepest = max(e["args"]["value"] for e in events if e["name"].endswith("queue_max_bytes"))
    assert deepest == trace["metrics"]["queue_max_bytes"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--router both --trace t.json", "name just one router"),
        ("--router both --perfetto t.json", "name just one router"),
        ("--trace ./test.json", "the scenario reads this file"),
        ("--perfetto link.json", "the scenario reads this file"),
        ("--trace t.json --perfetto ./t.json", "another option writes there"),
        ("--trace t.csv --detail t.csv", "ends in .json"),
        ("--trace t.json --perfetto test.json/p.json", "not a folder"),
    ],
)
def test_bad_requests_are_refused_before_running(saved, monkeypatch, options, message):
    monkeypatch.setattr("gpuvec.studies.runs.RunPlan.run", lambda *_: pytest.fail("it ran"))
    Path("link.json").symlink_to("test.json")
    done = saved(f"run test.json {options}")
    assert done.status == 2 and message in done.err
    assert sorted(path.name for path in Path().iterdir()) == ["link.json", "test.json"]


def test_a_failure_leaves_the_old_files(saved, monkeypatch):
    def fail(trace, file):
        file.write("{")
        raise OSError("the disk has gone")

    monkeypatch.setattr("gpuvec.studies.trace.write_perfetto", fail)
    Path("t.json").write_text("old")
    assert saved("run test.json --trace t.json --perfetto p.json").status == 1
    files = {path.name for path in Path().iterdir()}
    assert files == {"test.json", "t.json"} and Path("t.json").read_text() == "old"


def test_faults_are_recorded(trace):
    assert trace["faults"] == []
    slow = {"leaf": 0, "spine": 1, "at": "10us", "speed": 0.25}
    faulty = record_trace(scenario(faults=[slow]), SEED)
    (fault,), links = faulty["faults"], faulty["topology"]["links"]
    assert {links[link]["src"] for link in fault.pop("links")} == {"leaf0", "spine1"}
    assert fault == {"start_us": 10, "end_us": None, "loss": 0, "speed": 0.25, "paused": False}
