"""Trims, pauses and deadlocks in a fabric's trace, against the replay."""

import io
import json

import numpy as np
import pytest
from helpers import replayed_rows, small

from gpuvec.results import recording
from gpuvec.results.recording import compact, records
from gpuvec.studies.trace import record_trace, write_perfetto

SEED = 3
INCAST = {"type": "incast", "senders": [1, 2, 3, 4, 5], "receiver": 0, "size": "1MiB"}
STORM = {"host": 0, "paused": True, "at": "20us"}

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")


def stormed(**until):
    return small(
        INCAST,
        topology={"queue": "pfc", "shared_buffer": "1MiB"},
        transport={"window": "512KiB"},
        faults=[STORM | until],
        time_limit="2ms",
    )


def traced(scenario):
    """Its trace, after checking its row against the replay's, and its frames against its row."""
    trace = json.loads(compact(record_trace(scenario, SEED)))
    row = trace["metrics"]
    assert [row] == records(replayed_rows(scenario, [SEED]))
    for name in ("drops", "trims", "pauses", "paused_us", "route_changes"):
        assert sum(np.sum(frame[name] or 0) for frame in trace["frames"]) == row[name], name
    assert column(trace, "queue_max_bytes").max() == row["queue_max_bytes"]
    queues = [bool(link["buffer_bytes"]) for link in trace["topology"]["links"]]
    mean = np.average(column(trace, "queue_mean_bytes")[:, queues], 0, lengths(trace)).mean()
    assert mean == pytest.approx(row["queue_mean_bytes"], abs=0.5)
    return trace


def column(trace, name):
    return np.array([frame[name] for frame in trace["frames"]])


def lengths(trace):
    return column(trace, "end_us") - column(trace, "start_us")


def link(trace, src, dst):
    ends = [(each["src"], each["dst"]) for each in trace["topology"]["links"]]
    return ends.index((src, dst))


def perfetto(trace, phase):
    write_perfetto(trace, file := io.StringIO())
    return [event for event in json.loads(file.getvalue())["traceEvents"] if event["ph"] == phase]


def test_a_pause_counts_for_the_link_that_it_stops():
    trace = traced(stormed(until="1003us"))
    assert (trace["metrics"]["status"], trace["deadlock"]) == ("ok", [])
    assert trace["topology"]["queue"] == "pfc" and trace["frames"][0]["trims"] is None
    pauses, paused = (column(trace, name).sum(axis=0) for name in ("pauses", "paused_us"))
    assert pauses[link(trace, "host1", "leaf0")] > 0 == pauses[link(trace, "leaf0", "host1")]
    [fault] = trace["faults"]
    assert fault["paused"] and set(np.flatnonzero(paused)) == {
        *pauses.nonzero()[0],
        *fault["links"],
    }
    assert {each["buffer_bytes"] for each in trace["topology"]["links"]} == {None, 2**20}
    assert 2**17 < trace["metrics"]["queue_max_bytes"] < 2**20

    spans = [e for e in perfetto(trace, "X") if e["name"].endswith("paused by a fault")]
    assert [(event["ts"], event["dur"]) for event in spans] == [(20, 983)] * 2
    assert {"to leaf0: pauses", "to leaf0: paused_us"} < {e["name"] for e in perfetto(trace, "C")}


@pytest.mark.parametrize("most", [500, 16])
def test_frames_that_a_jump_skips_stay_paused_and_full(monkeypatch, most):
    monkeypatch.setattr(recording, "MOST_FRAMES", most)
    trace = record_trace(stormed(until="1003us"), SEED)
    starts, ends = column(trace, "start_us"), column(trace, "end_us")
    paused, last = column(trace, "paused_us"), link(trace, "leaf0", "host0")
    np.testing.assert_array_equal(paused[:, last], ends.clip(20, 1003) - starts.clip(20, 1003))
    assert (paused <= lengths(trace)[:, None]).all()
    peak, mean = column(trace, "queue_max_bytes"), column(trace, "queue_mean_bytes")
    assert (mean <= peak).all()
    still = (starts > 200) & (ends < 1003)
    assert still.sum() > 4 and (peak[still] == peak[still][0]).all() and peak[still][0, last] > 0
    np.testing.assert_allclose(mean[still], peak[still], atol=13)  # a nanosecond's bytes
    assert (paused[still, link(trace, "host5", "leaf2")] == lengths(trace)[still]).all()


def test_a_deadlock_is_named_with_its_links():
    trace = traced(stormed())
    assert trace["metrics"]["status"] == "deadlock"
    since = {(row["src"], row["dst"]): row["since_us"] for row in trace["deadlock"]}
    assert since["leaf0", "host0"] == 20 < since["host5", "leaf2"] < 200
    assert ("host0", "leaf0") not in since  # which is paused, but has nothing to send
    starts, ends = column(trace, "start_us"), column(trace, "end_us")
    for row in trace["deadlock"]:
        assert row["link"] == link(trace, row["src"], row["dst"])
        running = lengths(trace) - column(trace, "paused_us")[:, row["link"]]
        last = np.flatnonzero(running)[-1]
        assert starts[last] < row["since_us"] <= ends[last]
    spans = [event for event in perfetto(trace, "X") if event["name"].endswith("deadlock")]
    assert len(spans) == len(since) and {e["ts"] + e["dur"] for e in spans} == {2000}


def test_a_pause_that_would_end_after_the_time_limit_is_no_deadlock():
    trace = record_trace(stormed(until="3ms"), SEED)
    assert (trace["metrics"]["status"], trace["deadlock"]) == ("time_limit", [])


def test_trims_are_counted_and_switches_that_pick_ports_leave_no_path():
    topology, routing = {"queue": "trim", "buffer": "32KiB"}, {"policy": "least_queue"}
    trace = traced(small(INCAST, topology=topology, routing=routing))
    trims = column(trace, "trims").sum(axis=0)
    assert trims[link(trace, "leaf0", "host0")] > 100 and trace["metrics"]["drops"] == 0
    assert trace["frames"][0]["pauses"] is trace["frames"][0]["paused_us"] is None
    assert "to host0: trims" in {event["name"] for event in perfetto(trace, "C")}
    assert [flow["src"] for flow in trace["flows"] if flow["path"]] == [1]


def test_route_changes_are_found_under_go_back_n():
    routing = {"policy": "adaptive", "flowlet": "16KiB", "telemetry_delay": "0us"}
    trace = traced(
        small(
            INCAST,
            topology={"buffer": "48KiB"},
            routing=routing,
            transport={"recovery": "go_back_n"},
        )
    )
    assert len(trace["route_changes"]) == trace["metrics"]["route_changes"] > 0
    paths = {flow["flow"]: flow["path"] for flow in trace["flows"]}
    for change in trace["route_changes"]:
        assert change["old_path"] == paths[change["flow"]]
        paths[change["flow"]] = change["new_path"]


def test_a_backlog_that_outlasts_a_slow_fault_leaves_the_row_alone():
    slow = {"host": 0, "speed": 0.25, "until": "50us"}
    scenario = small(INCAST, faults=[slow], routing={"queue_pairs": 2})  # as in test_crossings.py
    trace = record_trace(scenario, SEED)
    assert [trace["metrics"]] == records(replayed_rows(scenario, [SEED]))
