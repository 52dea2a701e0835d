"""What a policy's class and parameters say is what a run gets, or else the user is told."""

from collections import Counter

import jax
import numpy as np
import pytest
from helpers import flows, on_replay, small

import gpuvec
from gpuvec import policies
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.policies import Adaptive, Control, Router, Time
from gpuvec.studies.variants import ROLES

SCENARIO = small(flows((0, 2, "256KiB")), topology={"spines": 4})


class Mine(Router):
    first: int = 0
    waits: tuple[Time, ...] = ("1us", "2us")

    def route(self, flow, routes, state):
        return self.first


def in_force(policy, overrides=None, scenario=SCENARIO):
    [variant] = gpuvec.load(scenario, overrides, **{policy.role: policy}).variants
    return variant


def made(base, **members):
    return type("Made", (base,), {"__module__": __name__, **members})()


@pytest.mark.parametrize(
    "policy",
    [
        Mine(first=np.int64(2)),
        Mine(waits=["1us", "2us"]).model_copy(update={"first": 2}),
        Mine.model_validate({"first": 2}),
    ],
)
def test_a_parameter_arrives_however_it_was_set(policy):
    assert dict(in_force(policy).router) == {"first": 2, "waits": (1000, 2000)}


def test_numpy_values_label_variants():
    routers = [Adaptive(candidates=count) for count in np.arange(1, 3)]
    variants = gpuvec.load(SCENARIO, router=routers).variants
    assert [variant.router.candidates for variant in variants] == [1, 2]


def test_an_entry_of_a_default_list_has_a_path():
    assert in_force(Mine(), {"router.waits.1": "7us"}).router.waits == (1000, 7000)


def test_inherited_parameters_follow_the_scenario_as_the_built_in_policys_do():
    class Tweaked(Adaptive):
        move_probability: float = 1.0

    keys = {"topology.delay": "50us", "routing.hysteresis": 0.1, "routing.move_probability": 0.2}
    keys |= {"routing.candidates": 4}
    built_in, own = (in_force(p(candidates=3), keys).router for p in (Adaptive, Tweaked))
    assert (built_in.cooldown, built_in.hysteresis, built_in.candidates) == (400_000, 0.1, 3)
    assert dict(own) == dict(built_in) | {"move_probability": 1.0}


def test_no_two_built_in_policies_share_a_key():
    """The one that is found last would set the other's default and bounds."""
    keys = Counter(
        (role.section, cls.subsection, key)
        for role in ROLES.values()
        for cls in role.built_in.values()
        for key in cls.__annotations__
    )
    assert set(keys.values()) == {1}


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Mine, {"__init__": lambda self: Mine.__init__(self)}, "cannot have __init__"),
        (Mine, {"name": "ecmp"}, "'ecmp' is built in"),
        (Mine, {"__annotations__": {"name": str}, "name": "x"}, "hides Router.name"),
        (Control, {"__annotations__": {"window": int}, "window": 8}, "hides Control.window"),
        (Mine, {"routes_at_once": 0}, "write 1 or more"),
        (Mine, {"on_ack": lambda _, f, state, ack: ack.marked and state}, "jnp.where"),
        (Mine, {"on_ack": lambda _, f, state, ack: [~ack.marked, state][1]}, "`marks = True`"),
        (policies.Fixed, {"update": lambda _, f, s, heard: [-heard.marks, s][1]}, "`marks = True`"),
        (Mine, {"route": lambda _, f, routes, s: routes.pick(f.draw(9) / 2**32)}, "is a float"),
        (Mine, {"init": lambda *_: jax.random.key(0)}, "cannot keep or return a JAX key"),
    ],
)
def test_what_a_run_would_ignore_or_misread_is_refused(base, members, message):
    with pytest.raises(gpuvec.InputError, match=message):
        Driver(in_force(made(base, **members))).fit(None)


def test_a_misspelt_method_gets_a_warning():
    with pytest.warns(gpuvec.InputWarning, match="Made.on_acks: gpuvec calls no such method"):
        in_force(made(Mine, on_acks=lambda *_: 0))


def test_a_draw_can_be_scaled_without_overflow():
    scaled = made(Router, route=lambda _, f, routes, s: f.draw(9, f.sent) * routes.count >> 32)
    scenario = in_force(scaled)
    uplinks = [scenario.network.graph.path(0, 2, route)[1] for route in range(4)]
    assert on_replay(scenario)[1].accepted[uplinks].all()
