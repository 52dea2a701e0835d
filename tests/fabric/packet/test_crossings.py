"""Each link's flows and the drops of faults in a trace, against the replay's events."""

from collections import defaultdict

import numpy as np
import pytest
from helpers import build, flows, on_replay, small

from gpuvec.fabric.packet import crossings
from gpuvec.fabric.results import link_flows
from gpuvec.fabric.results.outcome import Kind
from gpuvec.results import recording
from gpuvec.studies.trace import record_trace

SEED = 3
INCAST = flows((1, 0, "200KB"), (2, 0, "300KB"), (4, 0, "400KB"), (5, 0, "4KB"), (3, 5, "90KB"))
DEAD = {"leaf": 0, "spine": 0, "at": "10us", "until": "90us"}
LOSSY = {"host": 0, "loss": 0.1}
THREE_TIERS = {"pods": 2, "leaves": 2, "spines": 2, "hosts_per_leaf": 2, "cores": 4}
RAILS = {"rails": True, "server": {"gpus": 2}}

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")


def faulty(*faults, buffer="32KiB"):
    topology, routing = {"buffer": buffer}, {"queue_pairs": 2}
    return small(INCAST, topology=topology, routing=routing, faults=list(faults))


def replayed(scenario):
    found = defaultdict(set)
    for event in on_replay(scenario, SEED)[0]:
        if event.kind in (Kind.SEND, Kind.FORWARD, Kind.MARK, Kind.TRIM, Kind.DROP):
            found[event.link].add(event.flow)
    return [{"link": x, "count": len(found[x]), "flows": sorted(found[x])} for x in sorted(found)]


def total(trace, name):
    return np.sum([frame[name] for frame in trace["frames"]], axis=0)


@pytest.mark.parametrize(
    "scenario",
    [
        faulty(DEAD, LOSSY),
        small(
            INCAST,
            topology={"queue": "trim", "buffer": "32KiB"},
            routing={"policy": "least_queue"},
            faults=[DEAD],
        ),
    ],
    ids=["queue pairs", "routed in switches"],
)
def test_a_link_lists_the_flows_whose_chunks_came_to_it(scenario):
    assert record_trace(scenario, SEED)["link_flows"] == replayed(scenario)


def test_faults_have_the_drops_that_no_buffer_would_have_prevented():
    roomy = record_trace(faulty(DEAD, LOSSY, buffer="2MiB"), SEED)
    assert (total(roomy, "fault_drops") == total(roomy, "drops")).all()
    assert np.count_nonzero(total(roomy, "fault_drops")) >= 2

    tight = record_trace(faulty(DEAD, LOSSY), SEED)
    lost, drops = total(tight, "fault_drops"), total(tight, "drops")
    held = [link for fault in tight["faults"] for link in fault["links"]]
    assert not np.delete(lost, held).any()
    # The incast overflows the very link that loses a tenth of what comes to it.
    (last,) = (x["id"] for x in tight["topology"]["links"] if x["dst"] == "host0")
    came = drops[last] + on_replay(faulty(DEAD, LOSSY), SEED)[1].accepted[last]
    assert lost[last] == pytest.approx(came / 10, rel=0.4) and drops[last] > 2 * lost[last]


def test_under_pfc_a_flow_is_listed_where_it_waits_for_ever():
    stuck = small(
        flows((2, 0, "1MiB")),
        topology={"queue": "pfc", "shared_buffer": "1MiB"},
        transport={"window": "512KiB"},
        faults=[{"host": 0, "paused": True}, {"host": 2, "loss": 0.2}],
        time_limit="100us",
    )
    trace = record_trace(stuck, SEED)
    ends = [trace["topology"]["links"][row["link"]]["dst"] for row in trace["link_flows"]]
    assert "host0" in ends and len(ends) == 4
    assert total(trace, "fault_drops").sum() == trace["metrics"]["drops"] > 0


def test_thinned_lists_keep_the_largest_flows_and_the_true_counts(monkeypatch):
    scenario = faulty(DEAD, LOSSY)
    whole = replayed(scenario)
    monkeypatch.setattr(recording, "MOST_ROWS", 4)
    monkeypatch.setattr(link_flows, "MOST_ENTRIES", 1)
    trace = record_trace(scenario, SEED)
    sizes = {flow["flow"]: flow["bytes"] for flow in trace["flows"]}
    for thin, row in zip(trace["link_flows"], whole, strict=True):
        kept = sorted(filter(sizes.get, row["flows"]), key=sizes.get)[-1:]
        assert thin == row | {"flows": kept}


def test_flags_are_bounded_and_then_no_count_is_claimed(monkeypatch):
    scenario = build(INCAST, topology=THREE_TIERS | RAILS, faults=[{"core": 1, "at": "5us"}])
    monkeypatch.setattr(crossings, "_stride", lambda _: 2)  # no other test compiles this shape
    expected = {row["link"]: [x for x in row["flows"] if x % 2 == 0] for row in replayed(scenario)}
    assert record_trace(scenario, SEED)["link_flows"] == [
        {"link": link, "count": None, "flows": own} for link, own in expected.items() if own
    ]
