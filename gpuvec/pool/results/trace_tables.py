"""The tables of a pool's trace: its jobs with what they waited for, their runs, and outages."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import HOUR, SECOND, Ints
from gpuvec.pool.results import metrics
from gpuvec.pool.results.idle import Cause
from gpuvec.pool.results.outcome import Event, Kind, Outcome
from gpuvec.pool.results.waits import KINDS, waits
from gpuvec.results import recording
from gpuvec.results.recording import Json, Sample, Size, records
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.simulator import Seeds

_OUTCOMES = {Kind.END: "ended", Kind.KILL: "killed", Kind.PREEMPT: "preempted"}
_IN_MEMORY = 2**26  # bytes of events, beyond which they go to a temporary file
_BLOCK = 2**13  # events that are read at once


class JobTables:
    """Which jobs waited longest is known only at the end, so their events are put by until then."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._blocks = scenario, [0]  # the events in each
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, events: Ints) -> None:
        """[event, field of Event] All those of some ticks, in order."""
        own = events[np.isin(events[:, 1], KINDS)]
        self._file.write(own.tobytes())
        self._blocks[-1] += len(own)
        if self._blocks[-1] >= _BLOCK:
            self._blocks.append(0)

    def _events(self, *kinds: Kind) -> Iterator[Ints]:
        fields = len(Event._fields)
        self._file.seek(0)
        for count in self._blocks:
            block = np.frombuffer(self._file.read(8 * fields * count), np.int64).reshape(-1, fields)
            yield block[np.isin(block[:, 1], kinds)]

    def close(
        self, seeds: Seeds, outcome: Outcome, pause: Callable[[], None]
    ) -> tuple[dict[str, list[Json]], dict[str, Size]]:
        """Jobs are numbered as in `--detail`."""
        scenario, [origin], [submit] = self._scenario, outcome.jobs.origin, outcome.jobs.submit
        log = scenario.log
        numbers = origin if log and not log.resample else np.arange(len(origin))

        def blocks() -> Iterator[Ints]:
            for block in self._events(*KINDS):
                pause()
                yield block

        waited, overtaken, idle = waits(scenario, origin, blocks(), int(outcome.end[0]))
        starts = np.zeros(len(origin), np.int64)
        for block in self._events(Kind.START):
            np.add.at(starts, block[:, 2], 1)
        counted = (submit >= scenario.warmup) & (log.counted[origin] if log else True)
        kept = _kept(waited.sum(axis=1), counted, starts)

        order = np.flatnonzero(kept)[np.argsort(numbers[kept])]
        detail = metrics.detail(scenario, seeds, outcome).drop(columns=["seed", *scenario.keys])
        jobs = records(detail.iloc[numbers[order]])
        for job, number, ticks in zip(jobs, order, waited[order].tolist(), strict=True):
            job["waited_for"] = {x.name.lower(): ticks[x] / SECOND for x in Cause if ticks[x]}
            job["overtaken"] = int(overtaken[number])
            if any(scenario.types):
                types = int(scenario.requests.types[origin[number]])
                job["accepts"] = [x for bit, x in enumerate(scenario.types) if types >> bit & 1]
        runs, outages = self._runs(kept, numbers), self._outages()
        sizes = {
            "jobs": Size(len(jobs), len(origin)),
            "runs": Size(len(runs), int(starts.sum())),
            "outages": outages.size,
        }
        tables = {"jobs": jobs, "runs": runs, "outages": outages.rows}
        totals = (waited[counted] / SECOND).sum(axis=0).tolist()
        tables["causes"] = [
            {"cause": x.name.lower(), "wait_s": wait, "idle_gpu_hours": own / scenario.unit / HOUR}
            for x, wait, own in zip(Cause, totals, idle, strict=True)
            if wait or own
        ]
        own = detail.iloc[numbers[counted]].assign(waited_s=waited[counted].sum(axis=1) / SECOND)
        tables["users"] = _users(own) if "user" in own else []
        return tables, sizes

    def _runs(self, kept: NDArray[np.bool_], numbers: Ints) -> list[Json]:
        """Pairs each start of a job on a host with its end."""
        runs, running, unit = list[Json](), dict[tuple[int, int], list[Json]](), self._scenario.unit
        for block in self._events(Kind.START, *_OUTCOMES):
            # In a tick, a job can be killed and start again, or start and then be killed. With
            # starts first, and each end closing the oldest open run, both come out right.
            own = block[np.lexsort((block[:, 1] != Kind.START, block[:, 0]))]
            for time, kind, job, host, parts in own[kept[own[:, 2]]].tolist():
                if kind == Kind.START:
                    gpus = parts / unit if parts % unit else parts // unit
                    run = {"job": int(numbers[job]), "host": host, "gpus": gpus}
                    run |= {"start_s": time / SECOND, "end_s": None, "outcome": "running"}
                    running.setdefault((job, host), []).append(run)
                    runs += [run] * (len(runs) < recording.MOST_ROWS)
                else:
                    run, *later = running.pop((job, host))
                    run.update(end_s=time / SECOND, outcome=_OUTCOMES[kind])
                    if later:
                        running[job, host] = later
        return runs

    def _outages(self) -> Sample:
        outages, down = Sample(), dict[int, Json]()
        for block in self._events(Kind.DOWN, Kind.UP):
            for time, kind, host in block[:, :3].tolist():
                if kind == Kind.DOWN:
                    down[host] = {"host": host, "start_s": time / SECOND, "end_s": None}
                    outages.add(down[host])
                else:
                    down.pop(host)["end_s"] = time / SECOND
        return outages


def _users(jobs: pd.DataFrame) -> list[Json]:
    waiting = (jobs["status"] == "unfinished") & jobs["start_s"].isna()
    jobs = jobs.assign(waiting=waiting, preemptions=jobs.get("preemptions", 0))
    table = jobs.groupby("user").agg(
        jobs_submitted=("job", "size"),
        jobs_waiting=("waiting", "sum"),
        wait_mean_s=("wait_s", "mean"),
        waited_max_s=("waited_s", "max"),
        preemptions=("preemptions", "sum"),
    )
    return records(table.reset_index())


def _kept(waited: Ints, counted: NDArray[np.bool_], runs: Ints) -> NDArray[np.bool_]:
    """[job] Those that waited longest get a tenth of the room, and an even sample the rest.

    Jobs that results count and those that they do not take turns, so neither crowds the other out.
    """
    most, order = recording.MOST_ROWS, np.argsort(-waited, kind="stable")
    turn = np.where(counted[order], counted[order].cumsum(), (~counted[order]).cumsum() + 0.5)
    order = order[np.argsort(turn)]
    longest = order[: max(np.count_nonzero(np.maximum(runs[order], 1).cumsum() <= most // 10), 1)]
    kept, stride = np.ones(len(waited), bool), 1
    while max(kept.sum(), runs[kept].sum()) > most and stride < len(waited):
        kept[:], stride = False, 2 * stride
        kept[::stride] = kept[longest] = True
    return kept
