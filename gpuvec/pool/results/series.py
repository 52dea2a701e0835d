"""The modules' time series, and the distributions of their samples. See docs/pool-results.md."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpuvec.pool.model.background import Flows, bus_totals
from gpuvec.pool.model.scenario import SECOND, TICK_NS
from gpuvec.pool.results.outcome import Kind
from gpuvec.pool.results.recorded import Recorded

READINGS = 50  # of each counter, at equal steps up to the end of the run
# The same bins for every seed, so that their counts can be added: ten to a decade, from 1 us.
_EDGES_S = np.array([0, *(float(f"{10 ** (step / 10):.3g}") for step in range(-60, 101))])
_SAMPLE = ["run", "module", "name"]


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
    gpus, changes = np.array([h.gpus for h in recorded.scenario.hosts], int), recorded.gpu_changes
    used = recorded.level(changes, changes["place"], changes["change"], np.zeros_like(gpus))
    for module, name, level in (
        ("host[{}]", "gpu_utilization", used.assign(value=used["value"] / gpus[used["index"]])),
        ("scheduler", "queue_length", recorded.queue_length),
        ("scheduler", "hosts_known", recorded.hosts_known),
    ):
        yield _named(module, name, *(level[c] for c in ("run", "index", "time_us", "value")))


def _counters(recorded: Recorded) -> Iterator[pd.DataFrame]:
    scenario, end = recorded.scenario, recorded.outcome.end
    ticks = end[:, None] * np.arange(1, READINGS + 1) // READINGS

    def so_far(events: pd.DataFrame, by: Any, size: int, amount: Any) -> Any:
        reading = (events["time_us"] * READINGS - 1).clip(lower=0) // np.maximum(end, 1)[
            events["run"]
        ]
        totals = recorded.total(events, reading * size + by, READINGS * size, amount)
        return totals.reshape(-1, READINGS, size).cumsum(axis=1)

    frames, count = recorded.frames, len(scenario.buses)
    packets, size = bus_totals(scenario, ticks)
    for module, name, counts in (
        ("bus[{}]", "frames", packets + so_far(frames, frames["place"], count, 1)),
        ("bus[{}]", "bytes", size + so_far(frames, frames["place"], count, frames["bytes"])),
        ("router", "frames", so_far(recorded.of(Kind.FORWARD), 0, 1, 1)),
        ("flow[{}]", "packets", Flows.of(scenario.flows, scenario).packets_by(ticks * TICK_NS)),
    ):
        run, _, index = np.indices(counts.shape, sparse=True)
        yield _named(module, name, run, index, ticks[..., None], counts)


def series(recorded: Recorded) -> pd.DataFrame:
    parts = [*_job_samples(recorded), *_levels(recorded)]
    parts += _counters(recorded) if recorded.scenario.network else []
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
