"""A user's own router or control on the replay alone, against theory and the built-in twins."""

from collections import Counter

import numpy as np
import pytest
from helpers import flows, on_replay, small
from own_policies import Echo, Halt, Ramp, TakeTurns, under

from gpuvec.fabric.packet.replay.policies import in_plain_python
from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.fabric.results.outcome import Kind
from gpuvec.inputs.errors import InputError

US, CHUNK = 1000, 4096
BUILT_IN = ROUTERS | CONTROLS
PARAMETERS = {"ecmp": {"queue_pairs": 3}, "adaptive": {"flowlet": "8KiB", "hysteresis": 0.05}}


def times(events, kind):
    return [event.time_ns for event in events if event.kind == kind]


def troubled():
    """Three tiers with small buffers, where a core, a spine and a host each fail for a while."""
    return small(
        {"type": "ring_all_reduce", "size": "160KiB", "hosts": [0, 4, 1, 2]},
        {"type": "incast", "senders": [1, 3, 5, 6], "receiver": 0, "size": "100KiB"},
        topology={"pods": 2, "leaves": 2, "spines": 3, "cores": 6, "buffer": "16KiB"},
        transport={"window": "32KiB", "ecn": {"low": "3KiB", "high": "12KiB"}},
        routing={"weights": [1, 2, 1], "detection_delay": "3us", "telemetry_interval": "2us"},
        faults=[
            {"core": 2, "at": "5us", "until": "90us"},
            {"spine": 0, "at": "20us", "until": "70us"},
            {"host": 3, "at": "8us", "until": "30us"},
        ],
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_policy_called_through_jax_equals_its_twin_in_plain_python(name):
    class Own(BUILT_IN[name]):
        pass

    twin, own = (cls(**PARAMETERS.get(name, {})) for cls in (BUILT_IN[name], Own))
    assert type(in_plain_python(twin)).__module__.endswith(f"replay.{twin.role}s.{name}")
    assert type(in_plain_python(own)).__module__.endswith("jax_policies")
    events, outcome = on_replay(under(troubled(), twin))
    assert on_replay(under(troubled(), own))[0] == events
    assert (outcome.end_ns > 0).all() and outcome.dropped.any()
    assert outcome.route_changes.any() == (name == "adaptive")
    assert (outcome.marks > 0) == twin.marks


@pytest.mark.parametrize(("first", "expected"), [(0, [4, 3, 3]), (2, [3, 3, 4])])
def test_a_router_that_takes_turns_loads_the_routes_evenly(first, expected):
    scenario = small(flows((0, 2, 10 * CHUNK), (4, 5, CHUNK)), topology={"spines": 3})
    accepted = on_replay(under(scenario, TakeTurns(first=first)))[1].accepted
    uplinks = [scenario.network.graph.path(0, 2, route)[1] for route in range(3)]
    assert accepted[uplinks].tolist() == expected


def echoed(field):
    """Three chunks leave at boundary 7, and cross uplinks that take 4.16 us for each."""
    scenario = small(
        flows((0, 2, 3 * CHUNK, "7us")),
        topology={"uplink_bandwidth": "8Gbps"},
        transport={"ecn": {"low": 5000, "high": 5000}},
    )
    events = on_replay(under(scenario, Echo(shown=field)))[0]
    return events, [(e.time_ns, e.value) for e in events if e.kind == Kind.ROUTE]


def test_an_acknowledgement_echoes_its_chunks_tag_and_times():
    events, heard = echoed("arrived_ns")
    arrivals = [time + 4 * US for time in times(events, Kind.DELIVER)]
    boundaries = [-(-time // US) * US for time in arrivals]
    assert heard == list(zip(boundaries, arrivals, strict=True))[:2]  # the third ends the flow
    assert echoed("sent_ns")[1] == [(boundaries[0], 7 * US)]
    assert echoed("tag")[1] == [(boundaries[0], 100)]  # one tag holds for a boundary's chunks


def test_a_control_hears_of_marks_and_its_window_is_held_within_bounds():
    scenario = small(
        flows((0, 2, 12 * CHUNK)),
        topology={"uplink_bandwidth": "8Gbps"},
        transport={"window": 4 * CHUNK, "ecn": {"low": 5000, "high": 5000}},
    )
    events = on_replay(under(scenario, Halt()))[0]
    sent = times(events, Kind.SEND)
    heard = [-(-time // US) * US + 4 * US for time in times(events, Kind.DELIVER)]
    # The third chunk is the first to find over 5,000 bytes queued, so two are replaced before it.
    assert sent == [0, 0, 0, 0, *heard[:2], *heard[5:11]]


def test_a_window_can_open_with_time_alone():
    scenario = small(flows((0, 2, 4 * CHUNK)), topology={"uplink_delay": "50us"})
    events = on_replay(under(scenario, Ramp(every=5)))[0]
    assert Counter(times(events, Kind.SEND)) == Counter([0, 5 * US, 10 * US, 15 * US])


def test_a_users_control_is_not_asked_while_its_window_cannot_matter():
    """Or else this would take ten million calls."""
    faults = [{"host": 0, "paused": True, "until": "9s"}, {"host": 5, "paused": True}]
    scenario = small(
        flows((0, 2, 4 * CHUNK), (4, 5, 9 * CHUNK)),
        topology={"queue": "pfc"},
        transport={"window": 4 * CHUNK},
        faults=faults,
    )
    outcome = on_replay(under(scenario, Ramp()))[1]
    assert outcome.end_ns[0] > 9 * 10**9 and outcome.stalled.sum() == 1


@pytest.mark.parametrize(
    ("base", "method", "body", "message"),
    [
        (Router, "route", lambda *_: 2, "returned the route 2; it must return a route from 0 to 1"),
        (Router, "route", lambda *_: -1, "returned the route -1"),
        (Router, "route", lambda *_: (0, 2**20), "returned the tag 1048576"),
        (Router, "route", lambda *_: 0.5, "returned a float; it must return an integer"),
        (Router, "route", lambda *_: np.zeros(2, int), r"returned an array of shape \(2,\)"),
        (Router, "route", lambda _, f, routes, s: routes.score(0), "`telemetry = True`"),
        (Router, "route", lambda _, flow, *s: 1 if flow.sent else 0, "line .*jnp.where"),
        (TakeTurns, "update", lambda *_: (1, 2), "it must return a state like that of init"),
        (Control, "window", lambda *_: None, "Bad.window returned"),
    ],
)
def test_a_wrong_result_gets_a_clear_error(base, method, body, message):
    bad = type("Bad", (base,), {method: body, "__module__": __name__})
    with pytest.raises(InputError, match=message):
        on_replay(under(small(flows((0, 2, CHUNK))), bad()))


def test_a_flow_under_one_switch_never_calls_its_router():
    class Lost(Router):
        def route(self, flow, routes, state):
            return -1

    assert on_replay(under(small(flows((0, 1, CHUNK))), Lost()))[1].end_ns[0] > 0
