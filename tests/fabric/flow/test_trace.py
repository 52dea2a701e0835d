"""Traces at the flow level and of servers, against the replay, which never stops on the way."""

import io
import json

import numpy as np
import pytest
from flow_level import RAILS, at_flow_level, replayed, row, training
from helpers import build, flows

from gpuvec.fabric.results import trace_layout
from gpuvec.results import recording
from gpuvec.results.recording import compact, records
from gpuvec.studies.trace import record_trace, write_perfetto

RING = {"type": "ring_all_reduce", "size": "4MiB", "hosts": [0, 4, 1, 5, 2, 6]}
FLAP = {"leaf": 0, "spine": 0, "at": "10us", "until": "40us", "period": "100us", "count": 9}
POISSON = {"type": "poisson", "load": 0.3, "duration": "100us", "size": "64KiB"}


@pytest.fixture(autouse=True)
def few_frames(monkeypatch):
    monkeypatch.setattr(recording, "MOST_FRAMES", 32)


def traced(scenario, seed=3):
    """The trace and its slices for Perfetto, after checking its row and its links' totals."""
    trace = json.loads(compact(record_trace(scenario, seed)))
    assert trace["metrics"] == pytest.approx(records(row(scenario, seed).to_frame().T)[0])
    spans = np.array([frame["end_us"] - frame["start_us"] for frame in trace["frames"]])
    busy_us = spans @ [frame["utilization"] for frame in trace["frames"]]
    expected = replayed(scenario, seed).busy_ps / 1e6
    assert busy_us == pytest.approx(expected, abs=1e-4 * spans.sum())
    write_perfetto(trace, file := io.StringIO())
    events = json.loads(file.getvalue())["traceEvents"]
    first = next((e["args"]["name"] for e in events if e["name"] == "process_name"), None)
    assert (first == "t, stage 0") == ("stages" in trace)
    return trace, [event["name"] for event in events if event["ph"] == "X"]


@pytest.mark.parametrize(
    ("workload", "sections"),
    [
        (RING, {}),
        (RING, {"routing": {"policy": "spray"}, "faults": [FLAP | {"speed": 0.25}]}),
        (POISSON, {"faults": [{"links": "uplinks", "share": 0.3, "speed": 0.5}]}),
        (POISSON | {"load": 0.001, "duration": "1us"}, {}),
        (flows((0, 1, "1MB", "5ms")), {}),
        (flows((0, 4, "1MB")), {"faults": [{"host": 0}]}),
    ],
    ids=["ring", "flapping", "drawn", "nothing drawn", "late and within a server", "cut off"],
)
def test_a_trace_has_the_row_and_the_bytes_of_a_plain_run(workload, sections):
    trace, _ = traced(at_flow_level(workload, topology=RAILS, **sections))
    unknown = "queue_max_bytes", "queue_mean_bytes", "drops", "route_changes"
    unknown += "fault_drops", "trims", "pauses", "paused_us"
    assert (trace["topology"]["queue"], trace["deadlock"]) == (None, [])
    assert {frame[name] for frame in trace["frames"] for name in unknown} == {None}
    assert {link["buffer_bytes"] for link in trace["topology"]["links"]} == {None}


def test_a_fault_recurs_until_the_run_ends(monkeypatch):
    scenario = at_flow_level(RING, topology=RAILS, faults=[FLAP], time_limit="250us")
    trace, slices = traced(scenario)
    assert [fault["start_us"] for fault in trace["faults"]] == [10, 110, 210]
    assert trace["frames"][-1]["end_us"] == 250 and slices[0].endswith("(unfinished)")
    monkeypatch.setattr(trace_layout, "_MOST_OCCURRENCES", 2)
    assert record_trace(scenario, 1)["thinned"] == {"faults": {"kept": 2, "of": 3}}


@pytest.mark.parametrize("fidelity", ["flow", "packet"])
def test_a_training_job_has_computations_and_kinds_of_flows(fidelity):
    job = training(tensor=2, pipeline=2, sequence=32)
    trace, slices = traced(build(job, topology=RAILS, fidelity=fidelity))
    assert {"data", "pipeline"} <= {flow["task"] for flow in trace["flows"]}
    assert slices.count("computation") == len(trace["computations"]) > 0
    assert {"forward 0", "backward 1", "bubble", "exposed tensor", "update"} <= set(slices)
    assert len(slices) == sum(len(trace[name]) for name in ("flows", "computations", "stages"))


def test_hosts_name_their_server_and_rail_and_empty_ports_are_no_hosts():
    nodes = trace_layout.topology(at_flow_level(POISSON, topology=RAILS | {"gpus": 6}))["nodes"]
    assert nodes[5] == {"id": "host5", "kind": "host", "tier": 0, "server": 2, "rail": 1}
    assert nodes[6] == {"id": "host6", "kind": "empty", "tier": 0}
