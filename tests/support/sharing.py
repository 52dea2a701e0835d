"""Lets the tests of commands, studies, docs and small networks share a few traced programs.

No result depends on a shape or on the size of a block, as the engines' own tests show. So here each
run gets a roomy shape and a usual block, and every param may differ between seeds.
"""

from dataclasses import replace

import jax
import pytest
from flow_level import ROOMY
from helpers import ROOM, SMALL, resized
from xdist.scheduler import LoadFileScheduling

from gpuvec.fabric.flow.engine import driver as flow
from gpuvec.fabric.packet.engine import driver as fabric
from gpuvec.pool.engine import driver as pool
from gpuvec.runtime import runner
from gpuvec.runtime.batch import Blocks

# Each group runs in one process. They have few shapes in common.
GROUPS = {
    "fabrics": (
        *("cli/", "dashboard/test_page", "docs/", "runtime/test_stepping"),
        *("fabric/packet/test_by_hand", "fabric/packet/test_crossings", "fabric/packet/test_trace"),
        *("fabric/packet/engine/test_step", "fabric/policies/", "fabric/results/"),
        "fabric/packet/test_servers_equal_replay",
        *("fabric/flow/test_crossings", "fabric/flow/test_trace", "fabric/workloads/"),
        *("dashboard/test_training_page", "results/test_comparison"),
        "results/test_remarks.py::test_a_job_reports",
    ),
    "views": ("dashboard/test_views",),
    "pools": (
        *("inputs/test_arguments", "pool/results/", "results/"),
        *("studies/", "test_api", "test_own_policies", "test_stored"),
    ),
}
# These test the code above the engines, so the replays can give them their rows.
REPLAYED = (
    *("cli/", "dashboard/", "docs/", "inputs/", "pool/results/", "results/", "studies/"),
    *("test_api", "test_stored"),
)
_FABRIC = {"depth": 96, "flows": 128, "counters": 64, "timed": True}
_FAULTS = {"epochs": 8, "states": 4, "detours": True, "lossy": True}
_POOL = {"most_leases": 32, "likely_leases": 32, "clients": 4, "jobs": 384}
_POOL |= {"spanning": True, "speeds": True}
_LOG = {"log_rows": 128, "log_days": 32, "drawn_days": 32}


def group(node_id):
    path = node_id.removeprefix("tests/")
    return next((name for name, starts in GROUPS.items() if path.startswith(starts)), None)


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return group(nodeid) or super()._split_scope(nodeid)


def _at_least(shape, sizes):
    return runner.covering([shape, replace(shape, **sizes)])


def _roomy_fabric(shape):
    """On the SMALL network a tick is cheap, so one shape can have all that the tests there need."""
    if shape.graph.hosts != SMALL["leaves"] * SMALL["hosts_per_leaf"]:
        return _at_least(shape, _FABRIC | {"flows": 512})
    telemetry = {"samples": 32, "connections": 128} if shape.samples else {}
    return runner.covering([shape, resized(shape, **ROOM | _FABRIC | _FAULTS | telemetry)])


def _roomy_pool(shape):
    padded = shape.queue.cls.padded and shape.placement.cls.padded
    sizes = _POOL | {"hosts": 32 * padded, "changes": 64 * shape.failing}
    return _at_least(shape, sizes | (_LOG if shape.log_rows else {}))


@pytest.fixture(autouse=True)
def shared_programs(request, monkeypatch):
    """See the marks `own_programs` and `engine`, in pyproject.toml."""
    test = request.node
    if test.get_closest_marker("own_programs"):
        return
    if group(test.nodeid):
        share_programs(monkeypatch)
    above = test.nodeid.removeprefix("tests/").startswith(REPLAYED)
    if above and not test.get_closest_marker("engine"):
        request.getfixturevalue("replayed")


def share_programs(monkeypatch):
    fit_fabric, fit_pool, settle = fabric.fit_shape, pool.fit_shape, runner.Runner._settle
    fit_flow = flow.Driver.fit

    def vary_all(self, family, members, wish):
        settle(self, family, members, wish)
        leaves = jax.tree.leaves(self.drivers[members[0]].params(family.shape))
        family.varied = frozenset(range(len(leaves)))
        family.own_bytes = sum(leaf.nbytes for leaf in leaves)

    def plan(self, family, seeds, outcomes=False):
        size = {fabric.Shape: 2, flow.Shape: 1, pool.Shape: 8}[type(family.shape)]
        alone = not isinstance(family.shape, flow.Shape)
        return Blocks(tuple(jax.devices()[:1]), size, tuned_for_cpu=True, alone=alone)

    monkeypatch.setattr(fabric, "fit_shape", lambda *args: _roomy_fabric(fit_fabric(*args)))
    monkeypatch.setattr(flow.Driver, "fit", lambda *args: runner.covering([fit_flow(*args), ROOMY]))
    monkeypatch.setattr(pool, "fit_shape", lambda scenario: _roomy_pool(fit_pool(scenario)))
    monkeypatch.setattr(runner.Runner, "_settle", vary_all)
    monkeypatch.setattr(runner.Runner, "_plan", plan)
