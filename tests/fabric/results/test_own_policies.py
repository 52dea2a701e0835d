"""Remarks, defaults and rows follow what a user's own policy declares, and not its name."""

import numpy as np
import pandas as pd
from helpers import flows, small

from gpuvec.fabric.parse import parse
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.fabric.policies.routers.adaptive import Adaptive
from gpuvec.fabric.policies.routers.ecmp import Ecmp
from gpuvec.fabric.results.forecast import forecast
from gpuvec.fabric.results.remarks import foresee, review
from gpuvec.fabric.results.trace_layout import timeline, topology
from gpuvec.inputs.policy import with_policy


def under(policy, **sections):
    return parse(with_policy(small(flows((0, 4, "1MiB")), **sections).document, policy))


def about(scenario):
    return {key for remark in foresee(scenario) for key in remark.about}


def test_telemetrys_keys_act_for_a_router_that_reads_it_and_no_built_in_routers_keys_do():
    class Reads(Router):
        telemetry = True

    class Blind(Router):
        name = "adaptive"

    routing = {"policy": "adaptive", "telemetry_interval": "9us", "flowlet": "4KiB"}
    assert about(under(Reads(), routing=routing)) == {"routing.flowlet"}
    assert about(under(Blind(), routing=routing)) == {
        "routing.flowlet",
        "routing.telemetry_interval",
    }


def test_thresholds_act_if_either_policy_asks_for_marks():
    class Listens(Router):
        marks = True

    class Deaf(Control):
        pass

    ecn = {"low": "8KB", "gain": 0.5}
    assert about(under(Listens(), transport={"ecn": ecn})) == {"transport.ecn.gain"}
    assert not foresee(under(Listens(), transport={"ecn": ecn, "control": "ecn"}))
    [remark] = foresee(under(Listens(), transport={"ecn": {"low": "800KB"}}))
    assert remark.text.startswith("ECN can never act: the buffer")
    [remark] = foresee(under(Deaf(), transport={"ecn": ecn, "control": "ecn"}))
    assert "can never act under Deaf; give that class `marks = True`" in remark.text


def test_the_default_window_follows_the_routes_that_it_uses_at_once():
    class One(Router):
        routes_at_once = 1

    class Many(Router):
        pass

    fast_hosts = {"bandwidth": "400Gbps", "uplink_bandwidth": "100Gbps"}
    one, many = (under(cls(), topology=fast_hosts).transport.window for cls in (One, Many))
    assert one == 128 * 1024 < many


def test_what_holds_for_a_built_in_router_is_not_claimed_of_its_subclass():
    class Rehashing(Ecmp):
        pass

    class Eager(Adaptive):
        pass

    slow = {"topology": {"uplink_bandwidth": "10Gbps"}}
    pinned, free = small(flows((0, 4, "1MiB")), **slow), under(Rehashing(), **slow)
    assert forecast(free).least_ns < 0.6 * forecast(pinned).least_ns
    rows = pd.DataFrame({"completion_us": [9.0], "route_changes": 0, "queue_max_bytes": 10**6})
    assert review(rows, small(flows((0, 4, "1MiB")), routing={"policy": "adaptive"}))
    assert not review(rows, under(Eager()))


def test_a_route_change_without_scores_has_a_place_on_the_timeline():
    scenario = small(flows((0, 4, "1MiB")))
    graph = scenario.network.graph
    idle = dict.fromkeys(["queue_max_bytes", "utilization", "drops"], np.zeros(graph.link_count))
    change = {"time_us": 1, "src": 0, "old_score": None, "new_score": None}
    change |= {"old_path": graph.path(0, 4, 0), "new_path": graph.path(0, 4, 1)}
    frames = [{"start_us": 0, "end_us": 2, **idle}]
    trace = {
        "topology": topology(scenario),
        "frames": frames,
        "flows": [],
        "route_changes": [change],
    }
    [*_, details] = next(timeline(trace))
    assert (details["new_path"], details["new_score"]) == ("leaf0 spine1 leaf2", None)
