"""Flows that the scenario or a file spells out, and incasts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuvec.fabric.formats.cm_file import read_cm
from gpuvec.fabric.formats.ns3_files import is_ns3, read_flows
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.tasks import Tasks, make_tasks
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.pattern import Draws, Pattern, Phases, Site
from gpuvec.inputs.errors import warn


class Listed(Pattern):
    remedy = "use fewer flows"

    def __init__(self, table: Tasks, from_ns3: bool = False) -> None:
        self._table, self.from_ns3 = table, from_ns3
        self.flows = len(table)
        self.triggered = bool((table.wait != NONE).any())
        self.bursts = not np.ptp(table.start_ns)

    def phases(self, draws: Draws, turns: int) -> Phases:
        table = self._table
        phase, flow = np.divmod(np.arange(turns * len(table)), len(table))
        return Phases(table.src, table.dst, flow, table.size[flow], phase, table.start_ns[flow])

    def table(self, draws: Draws) -> Tasks:
        return self._table


def incast(spec: keys.IncastKeys, site: Site) -> Listed:
    site.claim("receiver", [spec.receiver])
    if spec.senders:
        site.claim("senders", spec.senders)
    senders = spec.senders or site.everyone[site.everyone != spec.receiver]
    if not len(senders):
        raise site.error("senders", "an incast needs two hosts; use a larger topology")
    if spec.receiver in senders:
        raise site.error("senders", f"host {spec.receiver} is the receiver; leave it out here")
    return Listed(make_tasks(src=senders, dst=spec.receiver, size=spec.size))


def flow_list(spec: keys.FlowListKeys, site: Site) -> Listed:
    if spec.flows is None:
        if from_ns3 := is_ns3(path := site.document.file(str(spec.file))):
            table = _from_first_start(path, spec, site)
        else:
            table = read_cm(path, site.hosts + len(site.gaps), spec.start_unit)
        site.claim("file", np.union1d(table.src, table.dst).tolist())
        return Listed(table, from_ns3)
    for index, flow in enumerate(spec.flows):
        if flow.src == flow.dst:
            raise site.error(f"flows.{index}", f"host {flow.src} sends to itself; name two hosts")
        site.claim(f"flows.{index}", [flow.src, flow.dst])
    table = make_tasks(
        src=[flow.src for flow in spec.flows],
        dst=[flow.dst for flow in spec.flows],
        size=[flow.size for flow in spec.flows],
        start_ns=[flow.start for flow in spec.flows],
    )
    return Listed(table)


def _from_first_start(path: Path, spec: keys.FlowListKeys, site: Site) -> Tasks:
    """ns-3's flows begin at 2 s by custom, which would count in every time and rate of a run."""
    if spec.start_unit:
        raise site.error("start_unit", f"the starts in {path.name} are in seconds; remove the key")
    table = read_flows(path, site.hosts + len(site.gaps))
    if (first := int(table.start_ns.min())) and "start" not in spec.model_fields_set:
        warn(
            f"{path}: times count from its first flow, which starts at {first / 1e9:.13g} s there; "
            "give the workload a 'start' to say when that is"
        )
    return replace(table, start_ns=table.start_ns - first)
