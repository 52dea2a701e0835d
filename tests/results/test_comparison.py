"""A planted difference between the engine and the replay is caught, and located."""

import csv

import pytest
from helpers import on_replay

import gpuvec
from gpuvec.fabric.packet.replay import links
from gpuvec.fabric.results.outcome import Kind


def test_equal_runs_are_reported_equal_and_logged(tmp_path):
    verdict = gpuvec.replay("allreduce-small", 7, events=tmp_path / "events.csv")
    assert verdict.equal and verdict.row["seed"] == 7
    with (tmp_path / "events.csv").open() as file:
        log = list(csv.DictReader(file))
    assert len(log) == verdict.row["events"]
    assert sum(event["kind"] in ("send", "forward") for event in log) == verdict.row["chunk_hops"]
    assert log[8] == dict(time_ns="0", kind="send", flow="0", link="host0>leaf0", value="1333")  # noqa: C408
    assert (log[-1]["kind"], log[-1]["link"]) == ("finish", "")
    assert int(log[-1]["time_ns"]) / 1000 == verdict.row["completion_us"]


def test_one_chunk_a_nanosecond_late_is_the_first_differing_event(monkeypatch):
    scenario = gpuvec.load("allreduce-small")
    events, _ = on_replay(scenario)
    number, victim = [(n, e) for n, e in enumerate(events, 1) if e.kind == Kind.FORWARD][4000]
    offer = links.LinkQueues.offer

    def late_once(self, link, chunk, now_ns):
        accepted = offer(self, link, chunk, now_ns)
        chunk.arrival_ns += (now_ns, link.number) == (victim.time_ns, victim.link)
        return accepted

    monkeypatch.setattr(links.LinkQueues, "offer", late_once)
    verdict = gpuvec.replay(scenario)
    assert not verdict.equal
    where, engine, replay = verdict.difference.splitlines()
    assert where == f"event {number}"
    assert f"{victim.time_ns} ns, forward, flow {victim.flow} on leaf" in engine
    assert engine.endswith(f"value {victim.value}") and replay.endswith(f"value {victim.value + 1}")


def test_a_difference_in_a_statistic_alone_is_caught(monkeypatch):
    busy_ps = links.Link.busy_ps
    monkeypatch.setattr(links.Link, "busy_ps", lambda self, now: busy_ps(self, now) + 1)
    assert gpuvec.replay("allreduce-small").difference.startswith("busy_ps[0]")


def test_a_replay_is_of_one_router():
    with pytest.raises(gpuvec.InputError, match="one router"):
        gpuvec.replay("allreduce-small", router="both")
