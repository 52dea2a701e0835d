"""A row of totals for each client, host, bus and so on. docs/pool-results.md defines them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuvec.pool.model.background import Flows
from gpuvec.pool.model.scenario import SECOND, TICK_NS
from gpuvec.pool.results.metrics import mean_level, measured_ticks, ratio
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind
from gpuvec.pool.results.recorded import Recorded


def _table(
    recorded: Recorded, index: str | None, segments: Sequence[int], **columns: Any
) -> pd.DataFrame:
    """From columns that broadcast to [run, module]."""
    buses, size = recorded.scenario.buses, (recorded.runs, len(segments))
    run, module = np.indices(size)
    vlan = [buses[segment].vlan if buses else np.nan for segment in segments]
    named = {"run": run, **({index: module} if index else {}), "vlan": vlan, **columns}
    return pd.DataFrame({name: np.broadcast_to(x, size).ravel() for name, x in named.items()})


def clients(recorded: Recorded) -> pd.DataFrame:
    segments, jobs = recorded.scenario.client_segments, recorded.jobs

    def count(which: Any) -> Any:
        return recorded.total(jobs, jobs["client"], len(segments), which)

    table = _table(
        recorded,
        "client",
        segments,
        jobs_submitted=count(1),
        jobs_completed=count(jobs["completed"]),
        jobs_unfinished=count(jobs["settled"] < 0),
        jobs_rejected=count(jobs["rejected"]),
    )
    each = jobs.groupby(["run", "client"])
    times = {
        "jct_mean_s": each["jct_s"].mean(),
        "jct_p95_s": each["jct_s"].quantile(0.95),
        "wait_mean_s": each["wait_s"].mean(),
    }
    return table.join(pd.DataFrame(times), on=["run", "client"])


def hosts(recorded: Recorded) -> pd.DataFrame:
    scenario, outcome, changes = recorded.scenario, recorded.outcome, recorded.gpu_changes
    segments = np.array([host.segment for host in scenario.hosts], np.int64)
    gpus = np.array([host.gpus for host in scenario.hosts], np.int64)

    def count(events: pd.DataFrame, by: str, amount: Any = 1) -> Any:
        return recorded.total(events, events[by], len(gpus), amount)

    left = outcome.end[changes["run"]] - changes["time_us"].clip(lower=scenario.warmup)
    busy = count(changes, "place", changes["change"] * left.clip(lower=0))
    beacons = recorded.of(Kind.BEACON)
    sent = count(beacons, "subject", beacons["place"] == segments[beacons["subject"]])
    return _table(
        recorded,
        "host",
        segments.tolist(),
        gpus=gpus,
        gpu_utilization=ratio(busy, measured_ticks(scenario, outcome)[:, None] * gpus),
        beacons=sent if scenario.network else np.nan,
        jobs_started=count(recorded.of(Kind.START), "place"),
        jobs_completed=count(recorded.of(Kind.END), "place"),
        jobs_killed=count(recorded.of(Kind.KILL), "place"),
        failures=count(recorded.of(Kind.DOWN), "subject"),
    )


def scheduler(recorded: Recorded) -> pd.DataFrame:
    scenario, outcome, joined = recorded.scenario, recorded.outcome, recorded.of(Kind.QUEUE)
    return _table(
        recorded,
        None,
        [scenario.scheduler_segment],
        queue_length_mean=mean_level(scenario, outcome, outcome.queue_time)[:, None],
        queue_length_max=recorded.queue_length.groupby("run")[["value"]].max(),
        grants=recorded.total(recorded.of(Kind.LEASE), 0, 1),
        requeues=recorded.total(joined, 0, 1, joined["value"] > 0),
        hosts_known=recorded.hosts_known.groupby("run")[["value"]].last(),
    )


def buses(recorded: Recorded) -> pd.DataFrame:
    scenario, outcome, frames = recorded.scenario, recorded.outcome, recorded.frames
    count, run_ns = len(scenario.buses), outcome.end * TICK_NS
    wire = np.array(
        [[bus.wire_ns(size) for size in FRAME_BYTES.values()] for bus in scenario.buses], np.int64
    ).reshape(count, len(FRAME_BYTES))
    own = wire[frames["place"], frames["kind"] - Kind.BEACON]
    offered = recorded.total(frames, frames["place"], count, own)
    packets = Flows.of(scenario.flows, scenario).packets_by(run_ns)
    for flow, sent in zip(scenario.flows, packets.T, strict=True):
        offered[:, flow.segment] += sent * scenario.buses[flow.segment].wire_ns(flow.packet_size)
    return _table(
        recorded,
        "bus",
        range(count),
        frames=outcome.bus_frames,
        bytes=outcome.bus_bytes,
        control_frames=recorded.total(frames, frames["place"], count),
        utilization=ratio(offered - outcome.backlog_ns, run_ns[:, None]),
        backlog_s=outcome.backlog_ns / (SECOND * TICK_NS),
    )


def router(recorded: Recorded) -> pd.DataFrame:
    forwards = recorded.of(Kind.FORWARD)
    vlans = np.array([bus.vlan for bus in recorded.scenario.buses], np.int64)
    named = forwards.assign(from_vlan=vlans[forwards["subject"]], to_vlan=vlans[forwards["place"]])
    sizes = named.groupby(["run", "from_vlan", "to_vlan"])["value"]
    return sizes.agg(frames="size", bytes="sum").reset_index()


def background(recorded: Recorded) -> pd.DataFrame:
    scenario = recorded.scenario
    flows = Flows.of(scenario.flows, scenario)
    packets = flows.packets_by(recorded.outcome.end * TICK_NS)
    return _table(
        recorded,
        "flow",
        [flow.segment for flow in scenario.flows],
        packets=packets,
        bytes=packets * np.array([flow.packet_size for flow in scenario.flows], np.int64),
        bursts=-(-packets // flows.burst_size),
    )
