"""Records one seed of a pool: frames of its levels, its jobs, their runs, and hosts' outages."""

from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray

from gpuvec.pool.engine.driver import Driver
from gpuvec.pool.engine.recorder import outcome_of, stream_events
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.model.limits import job_count
from gpuvec.pool.model.scenario import SECOND, Scenario
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import Ints, Kind, Outcome
from gpuvec.pool.results.trace_frames import Levels
from gpuvec.results import thinning
from gpuvec.results.recording import Json, Recording, Watch, records

Seeds = NDArray[np.uint32]

_OUTCOMES = {Kind.END: "ended", Kind.KILL: "killed"}


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    """In one pass, and not after a plain run, so that it compiles once and can be watched."""
    point, seeds = Driver(scenario), np.array([seed], np.uint32)
    shape = point.fit(None)
    while True:
        shape = point.on_device(shape, jax.local_devices()[0])
        if isinstance(result := _attempt(scenario, seeds, shape, watch), Recording):
            return result
        shape = point.enlarged(shape, result)


def _attempt(scenario: Scenario, seeds: Seeds, shape: Shape, watch: Watch) -> Recording | int:
    """The recording, or the bits of what was too small."""
    levels, lives, jobs = Levels(scenario), _Lives(), max(job_count(scenario).mean, 1)
    held, before = list[Ints](), 0
    for events, states in stream_events(scenario, seeds, shape, 1):
        if short := np.asarray(states.short).item():
            return int(short)
        # A level is read at the end of its tick, and the latest tick may not be over.
        now = np.asarray(states.tick).item()
        held.append(events[:, 1:])
        if now > before:
            past, rest = np.split(ordered := _sorted(held), [np.searchsorted(ordered[:, 0], now)])
            levels.add(past)
            lives.add(past)
            held, before = [rest], now
        settled = np.asarray(states.clients.settled).item()
        share = now / scenario.time_limit if scenario.time_limit else min(settled / jobs, 1)
        watch(share, partial(levels.frames, now, ended=False))
    levels.add(rest := _sorted(held))
    lives.add(rest)
    outcome = outcome_of(scenario, shape, states)
    return Recording(
        records(metrics.rows(scenario, seeds, outcome))[0],
        levels.frames(int(outcome.end[0]), ended=True),
        *lives.close(scenario, seeds, outcome),
    )


def _sorted(parts: list[Ints]) -> Ints:
    events = np.concatenate(parts)
    return events[np.lexsort(events.T[::-1])]


class _Lives:
    """Pairs each start of a job on a host with its end, and each failure with its return."""

    def __init__(self) -> None:
        self._runs, self._outages = thinning.Sample(), thinning.Sample()
        self._running: dict[tuple[int, int], list[Json]] = {}
        self._down: dict[int, Json] = {}

    def add(self, events: Ints) -> None:
        kinds = [Kind.START, *_OUTCOMES, Kind.DOWN, Kind.UP]
        own = events[np.isin(events[:, 1], kinds)]
        # In a tick, a job can be killed and start again, or start and then be killed. With starts
        # first, and each end closing the oldest open run, both come out right.
        own = own[np.lexsort((own[:, 1] != Kind.START, own[:, 0]))]
        for time, kind, subject, place, value in own.tolist():
            span = {"start_s": time / SECOND, "end_s": None}
            if kind == Kind.START:
                run = {"job": subject, "host": place, "gpus": value, **span, "outcome": "running"}
                self._running.setdefault((subject, place), []).append(run)
                self._runs.add(run, key=subject)
            elif kind == Kind.DOWN:
                self._down[subject] = {"host": subject, **span}
                self._outages.add(self._down[subject])
            elif kind == Kind.UP:
                self._down.pop(subject)["end_s"] = time / SECOND
            else:
                run, *later = self._running.pop((subject, place))
                run.update(end_s=time / SECOND, outcome=_OUTCOMES[kind])
                if later:
                    self._running[subject, place] = later

    def close(
        self, scenario: Scenario, seeds: Seeds, outcome: Outcome
    ) -> tuple[dict[str, list[Json]], dict[str, int]]:
        """The tables, with jobs numbered as in `--detail`, and their lengths before thinning."""
        [origin], runs = outcome.jobs.origin, self._runs
        as_logged = scenario.log is not None and not scenario.log.resample
        numbers = origin if as_logged else np.arange(len(origin))
        while len(numbers) > runs.stride * thinning.MOST_ROWS:
            runs.halve()
        detail = metrics.detail(scenario, seeds, outcome).drop(columns=["seed", *scenario.keys])
        tables = {
            "jobs": records(detail.iloc[np.sort(numbers[:: runs.stride])]),
            "runs": [run | {"job": int(numbers[run["job"]])} for run in runs.rows],
            "outages": self._outages.rows,
        }
        totals = {"jobs": len(numbers), "runs": runs.offered, "outages": self._outages.offered}
        return tables, totals
