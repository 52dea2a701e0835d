"""The tables of `gpuvec.metrics`, counted from events. docs/pool-results.md defines them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpuvec.pool.model.background import bus_totals, in_columns, packets_by
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import HOUR, SECOND, TICK_NS, Ints
from gpuvec.pool.results.metrics import completed, mean_level, measured_ticks, ratio, rejected
from gpuvec.pool.results.outcome import (
    FRAME_BYTES,
    GPU_STEPS,
    QUEUE_STEPS,
    Event,
    Kind,
    Outcome,
    wire_times,
)
from gpuvec.runtime.simulator import Seeds

READINGS = 50  # of each counter, at equal steps up to the end of the run
# The same bins for every seed, so that their counts can be added: ten to a decade, from 1 us.
_EDGES_S = np.array([0, *(float(f"{10 ** (step / 10):.3g}") for step in range(-60, 101))])
_SAMPLE = ["run", "module", "name"]


class Recorded:
    """Some seeds' outcomes and events as tables, in which `run` is a seed's place among them."""

    def __init__(self, scenario: Scenario, outcome: Outcome, events: Ints) -> None:
        self.scenario, self.outcome, self.runs = scenario, outcome, len(outcome.end)
        self.events = pd.DataFrame(events, columns=["run", *Event._fields])

    def of(self, *kinds: Kind) -> pd.DataFrame:
        return self.events[self.events["kind"].isin(kinds)]

    def changes(self, signs: Mapping[Kind, int]) -> pd.DataFrame:
        """The events of some kinds, each with the `sign` of its kind."""
        events = self.of(*signs)
        return events.assign(sign=events["kind"].map(signs).astype(np.int64))

    def total(self, events: pd.DataFrame, by: Any, size: int, amount: Any = 1) -> Ints:
        """[run, index] The sum of `amount` over the events with each index in `by`."""
        totals = np.zeros((self.runs, size), np.int64)
        np.add.at(totals, (events["run"].to_numpy(), np.asarray(by)), np.asarray(amount))
        return totals

    @cached_property
    def frames(self) -> pd.DataFrame:
        frames = self.of(*FRAME_BYTES)
        return frames.assign(bytes=frames["kind"].map(FRAME_BYTES).astype(np.int64))

    @cached_property
    def gpu_changes(self) -> pd.DataFrame:
        events = self.changes(GPU_STEPS)
        return events.assign(change=events["sign"] * events["value"])

    @cached_property
    def gpu_ticks(self) -> Any:
        """[run, host] GPUs in use x ticks, from the warm-up on."""
        changes, busy = self.gpu_changes, np.zeros((self.runs, len(self.scenario.hosts)))
        left = self.outcome.end[changes["run"]] - changes["time_us"].clip(
            lower=self.scenario.warmup
        )
        amounts = (changes["change"] * left.clip(lower=0).astype(float)).to_numpy()
        np.add.at(busy, (changes["run"].to_numpy(), changes["place"].to_numpy()), amounts)
        return busy / self.scenario.unit

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """Those that count: submitted from the warm-up on, and not carried."""
        jobs, log = self.outcome.jobs, self.scenario.log
        counted = log.counted[jobs.origin] if log else True
        at = np.nonzero((jobs.submit >= self.scenario.warmup) & counted)
        table = pd.DataFrame({name: column[at] for name, column in jobs._asdict().items()})
        done = completed(jobs)[at]
        return table.assign(
            run=at[0],
            client=0 if self.scenario.log else table["origin"],
            completed=done,
            rejected=rejected(jobs)[at],
            jct_s=(table["settled"] - table["submit"]).where(done) / SECOND,
            wait_s=table["wait"].where(table["start"] >= 0) / SECOND,
        )

    def level(self, changes: pd.DataFrame, by: Any, change: Any, first: Ints) -> pd.DataFrame:
        """`run`, `index`, `time_us` and `value` from 0 to the end. Index i begins at first[i].

        A value is that at the end of its tick, so one job's end and the next one's start cancel.
        """
        run, index = np.indices((self.runs, len(first))).reshape(2, -1)
        parts = [
            {"run": run, "index": index, "time_us": 0, "value": first[index]},
            {"run": changes["run"], "index": by, "time_us": changes["time_us"], "value": change},
            {"run": run, "index": index, "time_us": self.outcome.end[run], "value": 0},
        ]
        net = (
            pd.concat(map(pd.DataFrame, parts)).groupby(["run", "index", "time_us"])["value"].sum()
        )
        level = net.groupby(["run", "index"]).cumsum().reset_index()
        ends = self.outcome.end[level["run"]]
        return level[(net.to_numpy() != 0) | (level["time_us"] == 0) | (level["time_us"] == ends)]

    @cached_property
    def queue_length(self) -> pd.DataFrame:
        events = self.changes(QUEUE_STEPS)
        return self.level(events, 0, events["sign"], np.array([0]))

    @cached_property
    def hosts_known(self) -> pd.DataFrame:
        events = self.changes({Kind.KNOWN: 1, Kind.LOST: -1})
        at_first = 0 if self.scenario.buses else len(self.scenario.hosts)
        return self.level(events, 0, events["sign"], np.array([at_first]))


def _table(
    recorded: Recorded, index: str | None, segments: Sequence[int] | Ints, **columns: Any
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


def _by_group(recorded: Recorded, key: str, names: Sequence[str], group: Ints) -> pd.DataFrame:
    """A row for each run and name, of the jobs in that group. A job in group -1 is in none."""
    scenario, jobs = recorded.scenario, recorded.jobs
    hours = scenario.amounts[jobs["origin"]] / (scenario.unit * HOUR)
    jobs = jobs.assign(
        group=group,
        unfinished=jobs["settled"] < 0,
        work=hours * jobs["duration"],
        lost=hours * jobs["lost"],
    )
    each = jobs.groupby(["run", "group"])
    index = pd.MultiIndex.from_product([range(recorded.runs), range(len(names))])
    sums = {
        "jobs_submitted": each.size(),
        **{f"jobs_{how}": each[how].sum() for how in ("completed", "unfinished", "rejected")},
        "preemptions": each["preemptions"].sum(),
        "submitted_gpu_hours": each["work"].sum(),
        "lost_gpu_hours": each["lost"].sum(),
    }
    spans = {"jct": each["jct_s"], "wait": each["wait_s"]}
    if scenario.log and scenario.log.recorded_wait is not None:
        waits = pd.Series(scenario.log.recorded_wait[jobs["origin"]] / SECOND, jobs.index)
        spans["recorded_wait"] = waits.where(waits >= 0).groupby([jobs["run"], jobs["group"]])
    columns = {name: column.reindex(index, fill_value=0) for name, column in sums.items()}
    for name, own in spans.items():
        columns[f"{name}_mean_s"] = own.mean().reindex(index)
        columns[f"{name}_p95_s"] = own.quantile(0.95).reindex(index)
    first = {"run": index.codes[0], key: [name or None for name in names] * recorded.runs}
    return pd.DataFrame(first | {name: column.to_numpy() for name, column in columns.items()})


def users(recorded: Recorded) -> pd.DataFrame:
    scenario = recorded.scenario
    own = scenario.requests.user[recorded.jobs["origin"]]
    table = _by_group(recorded, "user", scenario.users.names, own)
    table.insert(2, "share", np.tile(scenario.users.share, recorded.runs))
    return table


def gpu_types(recorded: Recorded) -> pd.DataFrame:
    """A job counts under the type of its latest run or, if it had none, the one type it accepts."""
    scenario, jobs = recorded.scenario, recorded.jobs
    hosts, bits = scenario.host_columns, scenario.requests.types[jobs["origin"]]
    asked = np.where((bits > 0) & (bits & bits - 1 == 0), np.frexp(bits)[1] - 1, -1)
    own = np.where(jobs["host"] >= 0, np.append(hosts.type, -1)[jobs["host"]], asked)
    table = _by_group(recorded, "gpu_type", scenario.types, own)
    of_type = hosts.type[:, None] == np.arange(len(scenario.types))
    gpus, ticks = hosts.gpus @ of_type, measured_ticks(scenario, recorded.outcome)[:, None]
    table.insert(2, "gpus", np.tile(gpus, recorded.runs))
    table.insert(3, "gpu_utilization", ratio(recorded.gpu_ticks @ of_type, ticks * gpus).ravel())
    return table


def hosts(recorded: Recorded) -> pd.DataFrame:
    scenario, outcome = recorded.scenario, recorded.outcome
    segments, gpus = scenario.host_columns.segment, scenario.host_columns.gpus

    def count(events: pd.DataFrame, by: str, amount: Any = 1) -> Any:
        return recorded.total(events, events[by], len(gpus), amount)

    beacons = recorded.of(Kind.BEACON)
    sent = count(beacons, "subject", beacons["place"] == segments[beacons["subject"]])
    return _table(
        recorded,
        "host",
        segments,
        gpus=gpus,
        gpu_utilization=ratio(
            recorded.gpu_ticks, measured_ticks(scenario, outcome)[:, None] * gpus
        ),
        beacons=sent if scenario.buses else np.nan,
        jobs_started=count(recorded.of(Kind.START), "place"),
        jobs_completed=count(recorded.of(Kind.END), "place"),
        jobs_killed=count(recorded.of(Kind.KILL), "place"),
        failures=count(recorded.of(Kind.DOWN), "subject"),
    )


def scheduler(recorded: Recorded) -> pd.DataFrame:
    scenario, outcome = recorded.scenario, recorded.outcome
    joined = recorded.of(Kind.QUEUE)
    return _table(
        recorded,
        None,
        [scenario.scheduler_segment],
        queue_length_mean=mean_level(scenario, outcome, outcome.queue_time)[:, None],
        queue_length_max=recorded.queue_length.groupby("run")[["value"]].max(),
        grants=recorded.total(recorded.of(Kind.LEASE), 0, 1),
        requeues=recorded.total(joined, 0, 1, joined.duplicated(["run", "subject"])),
        hosts_known=recorded.hosts_known.groupby("run")[["value"]].last(),
    )


def buses(recorded: Recorded) -> pd.DataFrame:
    scenario, outcome, frames = recorded.scenario, recorded.outcome, recorded.frames
    count, run_ns = len(scenario.buses), outcome.end * TICK_NS
    own = wire_times(scenario)[frames["place"], frames["kind"]]
    control = recorded.total(frames, frames["place"], count)
    packets = bus_totals(scenario, outcome.end)
    offered = recorded.total(frames, frames["place"], count, own) + packets.wire_ns
    return _table(
        recorded,
        "bus",
        range(count),
        frames=control + packets.frames,
        bytes=outcome.bus_bytes,
        control_frames=control,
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
    flows = in_columns(recorded.scenario.flows, recorded.scenario)
    packets = packets_by(flows, recorded.outcome.end * TICK_NS)
    size, bursts = packets * flows.packet_size, -(-packets // flows.burst_size)
    return _table(recorded, "flow", flows.segment, packets=packets, bytes=size, bursts=bursts)


def _named(module: str, name: str, run: Any, index: Any, ticks: Any, value: Any) -> pd.DataFrame:
    """`module` has {} where the index goes. The other arguments broadcast together."""
    run, index, ticks, value = (x.ravel() for x in np.broadcast_arrays(run, index, ticks, value))
    modules = np.array([module.format(i) for i in range(index.max(initial=0) + 1)], object)
    columns = {"time_s": ticks / SECOND, "value": value.astype(float)}
    return pd.DataFrame({"run": run, "module": modules[index], "name": name, **columns})


def _job_samples(recorded: Recorded) -> Iterator[pd.DataFrame]:
    for name, when in (("jct_s", "settled"), ("wait_s", "start")):
        jobs = recorded.jobs.dropna(subset=name).sort_values(["client", when], kind="stable")
        yield _named("client[{}]", name, jobs["run"], jobs["client"], jobs[when], jobs[name])


def _levels(recorded: Recorded) -> Iterator[pd.DataFrame]:
    gpus, changes = recorded.scenario.host_columns.gpus, recorded.gpu_changes
    used = recorded.level(changes, changes["place"], changes["change"], np.zeros_like(gpus))
    for module, name, level in (
        (
            "host[{}]",
            "gpu_utilization",
            used.assign(value=used["value"] / (gpus[used["index"]] * recorded.scenario.unit)),
        ),
        ("scheduler", "queue_length", recorded.queue_length),
        ("scheduler", "hosts_known", recorded.hosts_known),
    ):
        yield _named(module, name, *(level[c] for c in ("run", "index", "time_us", "value")))


def _counters(recorded: Recorded) -> Iterator[pd.DataFrame]:
    scenario, end = recorded.scenario, recorded.outcome.end
    ticks = end[:, None] * np.arange(1, READINGS + 1) // READINGS

    def so_far(events: pd.DataFrame, by: Any, size: int, amount: Any) -> Any:
        length = np.maximum(end, 1)[events["run"]]
        reading = (events["time_us"] * READINGS - 1).clip(lower=0) // length
        totals = recorded.total(events, reading * size + by, READINGS * size, amount)
        return totals.reshape(-1, READINGS, size).cumsum(axis=1)

    frames, count = recorded.frames, len(scenario.buses)
    packets, size, _ = bus_totals(scenario, ticks)
    for module, name, counts in (
        ("bus[{}]", "frames", packets + so_far(frames, frames["place"], count, 1)),
        ("bus[{}]", "bytes", size + so_far(frames, frames["place"], count, frames["bytes"])),
        ("router", "frames", so_far(recorded.of(Kind.FORWARD), 0, 1, 1)),
        ("flow[{}]", "packets", packets_by(in_columns(scenario.flows, scenario), ticks * TICK_NS)),
    ):
        run, _, index = np.indices(counts.shape, sparse=True)
        yield _named(module, name, run, index, ticks[..., None], counts)


def series(recorded: Recorded) -> pd.DataFrame:
    parts = [*_job_samples(recorded), *_levels(recorded)]
    parts += _counters(recorded) if recorded.scenario.buses else []
    return pd.concat(parts).sort_values(_SAMPLE, kind="stable")


def _samples(recorded: Recorded) -> pd.DataFrame:
    run, bus, time, ticks = (recorded.frames[c] for c in ("run", "place", "time_us", "value"))
    delays = _named("bus[{}]", "frame_delay_s", run, bus, time, ticks / SECOND)
    return pd.concat([*_job_samples(recorded), delays], ignore_index=True)


def statistics(recorded: Recorded) -> pd.DataFrame:
    values = _samples(recorded).groupby(_SAMPLE)["value"]
    return values.agg(count="size", mean="mean", stddev="std", min="min", max="max").reset_index()


def histograms(recorded: Recorded) -> pd.DataFrame:
    samples = _samples(recorded)
    low = np.searchsorted(_EDGES_S, samples["value"], side="right") - 1
    binned = samples.assign(low=_EDGES_S[low], high=_EDGES_S[low + 1])
    return binned.groupby([*_SAMPLE, "low", "high"]).size().reset_index(name="count")


def tabulate(
    scenario: Scenario, seeds: Seeds, outcome: Outcome, events: Ints
) -> dict[str, pd.DataFrame]:
    """Each table by its name. An event's row begins with its seed's place among these."""
    recorded, tables = Recorded(scenario, outcome, events), {}
    modules = clients, users, gpu_types, hosts, scheduler, buses, router, background
    for make in *modules, statistics, histograms, series:
        table = make(recorded)
        table.insert(0, "seed", seeds.astype(np.int64)[table.pop("run").to_numpy(int)])
        tables[make.__name__] = table.assign(**scenario.keys)
    return tables
