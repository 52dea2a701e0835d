"""Cases of docs/transport-model.md worked by hand, on the replay alone.

A chunk of 1,250 bytes takes 100 ns at the hosts' rate, and every link's delay is a tick of 1 us.
"""

from types import SimpleNamespace

import pytest
from helpers import flows, on_replay, small

from gpuvec.fabric.packet.replay.controls import dcqcn
from gpuvec.fabric.policies.controls.dcqcn import Dcqcn
from gpuvec.fabric.results.outcome import Kind

US, CHUNK, GBPS = 1000, 1250, 10**9


def run(*triples, transport=None, **sections):
    """The events by kind, as (time, link, value), and the outcome."""
    transport = {"chunk": CHUNK, "header": 0} | (transport or {})
    scenario = small(flows(*triples), transport=transport, **sections)
    (events, outcome), names = on_replay(scenario), [*scenario.network.graph.link_names(), None]
    by_kind = {kind: [] for kind in Kind}
    for event in events:
        by_kind[event.kind].append((event.time_ns, names[event.link], event.value))
    by_link = {
        field: {names[link]: n for link, n in enumerate(getattr(outcome, field).tolist()) if n}
        for field in ("trimmed", "dropped", "pauses", "paused_ticks", "stalled", "busy_ps")
    }
    return by_kind, outcome._replace(**by_link)


def times(events):
    return [time for time, _, _ in events]


def test_a_trimmed_chunk_is_sent_again_when_its_header_has_been_answered():
    topology = {"queue": "trim", "buffer": CHUNK, "uplink_bandwidth": "10Gbps"}
    events, outcome = run((0, 2, 2 * CHUNK), topology=topology, routing={"weights": [1, 0]})
    assert events[Kind.TRIM] == [(1200, "leaf0>spine0", CHUNK)]
    assert times(events[Kind.SEND]) == [0, 0, 9 * US]  # three links on, and four back
    assert outcome.trimmed == {"leaf0>spine0": 1} and not outcome.dropped
    assert outcome.busy_ps["leaf1>host2"] == 201_000  # a header takes the floor of 1 ns


def held_up(until):
    """Host 1 takes nothing for a while. The pool is 10 chunks, beside 4 ports with headroom."""
    topology = {"queue": "pfc", "shared_buffer": (10 + 4 * 40) * CHUNK}
    topology["pfc"] = {"alpha": 1, "headroom": 40 * CHUNK, "resume": 0}
    faults = [{"host": 1, "paused": True, "until": until}]
    return run((0, 1, 50 * CHUNK), topology=topology, faults=faults)


def test_a_port_pauses_at_its_threshold_and_resumes_when_its_headroom_is_empty():
    events, outcome = held_up("20us")
    # Nine chunks arrive in tick 1, which leaves a threshold of one. The frame acts at boundary 3.
    assert events[Kind.PAUSE] == [(1999, "host0>leaf0", 9 * CHUNK)]
    assert times(events[Kind.FORWARD])[:30] == list(range(20 * US, 23 * US, 100))
    assert events[Kind.RESUME] == [(22_999, "host0>leaf0", 0)]
    assert sorted(set(times(events[Kind.SEND]))) == [0, US, 2 * US, 24 * US, 25 * US]
    assert outcome.paused_ticks == {"host0>leaf0": 21, "host1>leaf0": 20, "leaf0>host1": 20}
    assert not outcome.dropped and not outcome.stalled


def test_a_pause_that_never_ends_stalls_the_links_with_something_to_send():
    outcome = held_up(None)[1]
    assert outcome.stalled == {"host0>leaf0": 1, "leaf0>host1": 1}
    assert outcome.paused_ticks["host0>leaf0"] == 10**7 - 3


def test_a_port_at_exactly_its_threshold_does_not_pause_and_resume_for_ever():
    topology = {"queue": "pfc", "shared_buffer": (2 + 4 * 40) * CHUNK}
    topology["pfc"] = {"alpha": 1, "headroom": 40 * CHUNK, "resume": 0}
    faults = [{"host": 1, "paused": True}]
    events, outcome = run((0, 1, CHUNK), topology=topology, faults=faults, time_limit="1ms")
    assert len(events[Kind.PAUSE]) == 1 and not events[Kind.RESUME]
    assert outcome.stalled == {"leaf0>host1": 1}


def first_tick_lost(chunks, **transport):
    """Under one leaf, and unknown to routing."""
    faults = [{"host": 0, "until": "1us"}]
    transport |= {"recovery": "go_back_n"}
    return run((0, 1, chunks * CHUNK), transport=transport, faults=faults, time_limit="10s")


def test_the_first_chunk_out_of_order_sends_a_flow_back():
    events, outcome = first_tick_lost(12, retry_delay="4.3s")
    assert times(events[Kind.DISCARD]) == [3200, 3300]
    assert events[Kind.REWIND] == [(6 * US, None, 12)] and not events[Kind.TIMEOUT]
    assert outcome.retried_bytes.tolist() == [12 * CHUNK]
    assert outcome.end_ns.tolist() == [6 * US + 1300 + 4 * US]


@pytest.mark.parametrize(("retry_delay", "when"), [("4.3s", 4_300_000 * US), ("1us", 4 * US)])
def test_a_lost_tail_waits_for_the_timeout_and_for_all_in_flight(retry_delay, when):
    events, outcome = first_tick_lost(3, retry_delay=retry_delay)
    assert events[Kind.TIMEOUT] == [(when, None, 3)] and outcome.timeouts == 1
    assert outcome.end_ns.tolist() == [when + 400 + 4 * US]


def test_a_leaf_shares_a_ticks_chunks_evenly_among_the_spines_that_it_may_use():
    routing = {"policy": "least_queue", "weights": [1, 0, 5]}
    events = run((0, 2, 8 * CHUNK), topology={"spines": 3}, routing=routing)[0]
    up = sorted(link for _, link, _ in events[Kind.FORWARD] if link.startswith("leaf0"))
    assert up == ["leaf0>spine0"] * 4 + ["leaf0>spine2"] * 4


def test_dcqcn_halves_its_rate_at_the_first_mark_and_then_closes_the_gap():
    twin, flow = dcqcn.Twin(Dcqcn()), SimpleNamespace(line_rate=100 * GBPS, tick=7, tick_ns=US)
    state = twin.update(flow, twin.init(flow), 1, 1, 0)
    paces = []
    for tick in (306, 307, 607):
        flow.tick = tick
        paces.append(twin.pace(flow, state))
    assert paces == [50 * GBPS, 75 * GBPS, 87_500_000_000 + 10_000_000]
