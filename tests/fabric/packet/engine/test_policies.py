"""A user's own router or control in the engine: its mistakes, its cost, and its trace."""

import jax.numpy as jnp
import pytest
from helpers import flows, on_replay, small
from own_policies import ByDelay, Echo, TakeTurns, under

import gpuvec
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.results.outcome import Kind
from gpuvec.policies import TAGS, Control, Router

CHUNK = 4096
ONE_FLOW = small(flows((0, 2, 8 * CHUNK)))


class Strays(Router):
    """Gives these to a flow's last chunk."""

    by: int = 0
    tag: int = 0

    def route(self, flow, routes, state):
        return jnp.where(flow.sent == 7, self.by, 0), jnp.where(flow.sent == 7, self.tag, 0)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"by": 2}, "a route that does not exist; it must return a route from 0 to 1"),
        ({"by": -1}, "a route that does not exist"),
        ({"by": 2**32}, "a route that does not exist"),
        ({"tag": TAGS}, "a tag that does not exist; it must return a tag from 0 to 1048575"),
        ({"tag": -1}, "a tag that does not exist"),
    ],
)
def test_an_impossible_route_or_tag_stops_the_run(parameters, message):
    assert gpuvec.run(ONE_FLOW, router=Strays(by=1, tag=TAGS - 1)).status.item() == "ok"
    with pytest.raises(gpuvec.InputError, match=f"Strays.route returned {message}"):
        gpuvec.run(ONE_FLOW, router=Strays(**parameters))


@pytest.mark.parametrize(
    ("base", "method", "body", "message"),
    [
        (Router, "route", lambda *_: 0.5, "returned a float; it must return an integer"),
        (Router, "route", lambda *_: jnp.zeros(2, int), r"returned an array of shape \(2,\)"),
        (Router, "route", lambda _, flow, *s: 1 if flow.sent else 0, "line .*jnp.where"),
        (ByDelay, "on_ack", lambda _, flow, state, ack: state / 2, "returned a float"),
        (Control, "window", lambda *_: None, "Bad.window returned"),
    ],
)
def test_a_wrong_shape_or_type_is_refused_before_any_compiling(base, method, body, message):
    bad = type("Bad", (base,), {method: body, "__module__": __name__})
    with pytest.raises(gpuvec.InputError, match=message):
        Driver(under(ONE_FLOW, bad())).fit(None)


def test_only_a_policy_that_listens_pays_for_echoes():
    built_in, deaf, listening = (
        Driver(under(ONE_FLOW, *own)).fit(None) for own in ([], [TakeTurns()], [ByDelay()])
    )
    assert built_in.seed_bytes == deaf.seed_bytes < listening.seed_bytes


def test_a_trace_has_the_changes_of_a_router_that_reads_no_telemetry():
    class Hops(Echo):
        def route(self, flow, routes, state):
            return state % 2, flow.tick

    scenario = under(small(flows((0, 2, 100 * CHUNK))), Hops())
    routes = [e.value for e in on_replay(scenario)[0] if e.kind == Kind.ROUTE]
    changes = gpuvec.trace(scenario)["route_changes"]
    paths = [scenario.network.graph.path(0, 2, route) for route in routes]
    assert len(paths) > 2 and [change["new_path"] for change in changes] == paths
    assert {change["new_score"] for change in changes} == {None}
