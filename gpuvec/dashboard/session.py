"""What one dashboard holds: its scenario, its latest run, and its latest histogram.

The last two are tasks. One thread writes a task's fields, and any may read them.
"""

import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any

from starlette.exceptions import HTTPException

from gpuvec.fabric.model import scenario as fabric
from gpuvec.fabric.results.metrics import OF_PACKETS
from gpuvec.fabric.results.trace_layout import link_faults
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.recording import Json, compact, records
from gpuvec.results.remarks import Concern, as_rows
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.runs import RunPlan, plan_runs
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.trace import record_trace
from gpuvec.studies.variants import ROLES, built_in, with_policies

USUAL_SEEDS, MOST_SEEDS = 64, 1024
_IDLE: Json = {"status": "idle", "error": None, "run": None, "variants": []}
_WAIT = "wait for it to end, or POST /api/stop"
_REFRESH_SECONDS = 0.1
_REFRESH_SHARE = 0.2  # of a run's time, at most, goes on making frames for those who watch


class _Stopped(Exception):
    pass


class Task(ABC):
    def __init__(self, plan: RunPlan, about: Json) -> None:
        self.plan, self._about = plan, {**about, "seed": int(plan.seeds[0])}
        self.status, self.error, self.stopping = "running", "", False
        self._remarks = plan.remarks.before()

    def start(self) -> Json:
        threading.Thread(target=self._guarded, daemon=True).start()
        return self.state()

    def state(self) -> Json:
        # The status is read first, so that a state that says `done` has all the results.
        status, error = self.status, self.error or None
        return {"status": status, "error": error, **self._about, "remarks": self._remarks}

    @abstractmethod
    def _work(self) -> None: ...

    def _review(self, rows: list[Any]) -> None:
        remarks = self.plan.remarks
        lasting = remarks.before(set(Concern) - {Concern.FORECAST})
        self._remarks = [*lasting, *remarks.at_the_end(rows)]

    def _pause(self) -> None:
        if self.stopping:
            raise _Stopped

    def _guarded(self) -> None:
        try:
            self._work()
        except _Stopped:
            self.status = "stopped"
        except InputError as error:
            self.error, self.status = str(error), "failed"
        except Exception as error:
            traceback.print_exc()
            self.error, self.status = f"{type(error).__name__}: {error}", "failed"
        else:
            self.status = "done"


@dataclass
class VariantTrace:
    """The trace of one variant of a run, as far as it has come."""

    label: str
    stage: str = "waiting"
    progress: float = 0
    frames: list[Json] = field(default_factory=list)  # replaced, and never changed in place
    metrics: Json | None = None
    trace: bytes | None = None
    refresh_at: float = 0


class TraceTask(Task):
    """Traces one seed of each variant in turn."""

    def __init__(self, plan: RunPlan, about: Json) -> None:
        super().__init__(plan, about)
        self.traces = [VariantTrace(variant.label) for variant in plan.variants]

    def state(self) -> Json:
        state, shown = super().state(), ("label", "stage", "progress", "metrics")
        variants = [{name: getattr(traced, name) for name in shown} for traced in self.traces]
        return state | {"variants": variants}

    def _work(self) -> None:
        for variant, traced in zip(self.plan.variants, self.traces, strict=True):
            self._pause()
            traced.stage = "compiling"
            trace = record_trace(variant, int(self.plan.seeds[0]), partial(self._watch, traced))
            traced.frames, traced.metrics = trace["frames"], trace["metrics"]
            traced.trace, traced.progress, traced.stage = compact(trace).encode(), 1, "done"
        self._review([as_rows(traced.metrics or {}) for traced in self.traces])

    def _watch(self, traced: VariantTrace, share: float, frames: Callable[[], list[Json]]) -> None:
        self._pause()
        if (began := time.monotonic()) >= traced.refresh_at:
            traced.stage, traced.progress, traced.frames = "running", round(share, 3), frames()
            took = time.monotonic() - began
            traced.refresh_at = began + max(_REFRESH_SECONDS, took / _REFRESH_SHARE)


class RowsTask(Task):
    """The rows of many seeds, for the histogram."""

    def __init__(self, plan: RunPlan, about: Json) -> None:
        super().__init__(plan, about)
        self._progress, self._variants = 0.0, list[Json]()

    def state(self) -> Json:
        return super().state() | {"progress": self._progress, "variants": self._variants}

    def _work(self) -> None:
        rows = [own.rows for own in self.plan.run(self._count)]
        pairs = zip(self.plan.variants, rows, strict=True)
        self._variants = [{"label": v.label, "rows": records(own)} for v, own in pairs]
        self._review(rows)

    def _count(self, done: float, total: int) -> None:
        self._pause()
        self._progress = round(done / total, 3)


class Session:
    """Its methods answer the routes of docs/dashboard.md.

    Only the server's own thread starts tasks, so two requests cannot both find it idle.
    """

    def __init__(self, scenario: Scenario, seed: int, router: str | None) -> None:
        self._scenario, self._seed, self._router = scenario, seed, router
        self._simulator, self._numbers = SIMULATORS[scenario.kind], count(1)
        self.run: TraceTask | None = None
        self.seeds: RowsTask | None = None

    @property
    def busy(self) -> bool:
        return _going(self.run) or _going(self.seeds)

    def about(self) -> Json:
        scenario, columns = self._scenario, self._simulator.COLUMNS
        absent = set.intersection(*map(_absent_metrics, scenario.variants))
        chosen = routed(scenario, self._router).variants
        return {
            "kind": scenario.kind,
            "name": scenario.name,
            "description": scenario.description,
            "seed": self._seed,
            "routers": self._routers,
            "router": self._router and ",".join(variant.label for variant in chosen),
            "points": [point.label for point in scenario.variants],
            "metrics": [
                {"name": name, "label": metric.label, "better": metric.better}
                for name, metric in columns.headline(columns.of(scenario)).items()
                if name not in absent
            ],
            "sameness": scenario.sameness,
            "most_seeds": MOST_SEEDS,
        }

    def topology(self, point: int = 0) -> Json:
        return self._simulator.topology(self._point(point))

    def faults(self, seed: int | None = None, point: int = 0) -> list[Json]:
        plan = self._plan(1, None, seed, point)
        if not isinstance(scenario := plan.variants[0], fabric.Scenario):
            return []  # a pool's outages are only in its trace
        return link_faults(scenario, int(plan.seeds[0]))

    def start_run(self, router: str | None = None, seed: int | None = None, point: int = 0) -> Json:
        plan = self._plan(1, router, seed, point)
        if _going(self.run):
            raise HTTPException(409, f"a run is going; {_WAIT}")
        self.run = TraceTask(plan, {"run": next(self._numbers), "point": point})
        return self.run.start()

    def run_state(self) -> Json:
        if self.run is None:
            return _IDLE | {"frame": None, "metrics": None}
        state, traces = self.run.state(), self.run.traces
        traced = next((traced for traced in reversed(traces) if traced.frames), traces[0])
        return state | {"frame": next(reversed(traced.frames), None), "metrics": traced.metrics}

    def trace(self, router: str | None = None) -> bytes:
        if self.run is None:
            raise HTTPException(404, "nothing has been run; POST /api/run first")
        traces, status = {traced.label: traced for traced in self.run.traces}, self.run.status
        if (label := next(iter(traces)) if router is None else router) not in traces:
            problem = f"the run has no router {quote(label)}; {suggest(label, traces)}"
            raise HTTPException(404, problem)
        if (trace := traces[label].trace) is not None:
            return trace
        if status == "running":
            problem = "the run is still going; follow /api/events, and ask again at its end"
            raise HTTPException(409, problem)
        raise HTTPException(404, f"the run {status} before it had a trace; POST /api/run again")

    def start_seeds(
        self,
        seeds: int = USUAL_SEEDS,
        router: str | None = None,
        seed: int | None = None,
        point: int = 0,
    ) -> Json:
        if not 1 <= seeds <= MOST_SEEDS:
            raise InputError(f"seeds: use 1 to {MOST_SEEDS:,}; for more, there is `gpuvec sweep`")
        plan = self._plan(seeds, router, seed, point)
        if _going(self.seeds):
            raise HTTPException(409, f"a histogram is being made; {_WAIT}")
        self.seeds = RowsTask(plan, {"run": next(self._numbers), "point": point, "seeds": seeds})
        return self.seeds.start()

    def seeds_state(self) -> Json:
        return self.seeds.state() if self.seeds else _IDLE

    def stop(self) -> None:
        for task in filter(None, (self.run, self.seeds)):
            task.stopping = True

    @cached_property
    def _routers(self) -> list[str]:
        """Those that the scenario can run, which for a pool is none."""
        names = []
        for name in sorted(ROLES["router"].built_in, key=lambda name: name != "ecmp"):
            with suppress(InputError):
                routed(self._point(0), name)
                names.append(name)
        return names

    def _plan(self, seeds: int, router: str | None, seed: int | None, point: int) -> RunPlan:
        seed = self._seed if seed is None else seed
        router = self._router if router is None else router
        return plan_runs(routed(self._point(point), router), seeds, seed)

    def _point(self, number: int) -> Scenario:
        if number >= len(points := self._scenario.variants):
            raise InputError(f"point: the scenario has {len(points)}, numbered from 0")
        return points[number]


def routed(scenario: Scenario, names: str | None) -> Scenario:
    """The scenario under these built-in routers. The text of a request never causes an import."""
    if names is None:
        return scenario
    routers = (router for word in names.split(",") for router in built_in("router", word))
    return with_policies(scenario, {"router": routers})


def _absent_metrics(scenario: Scenario) -> set[str]:
    """Those that it has no way to raise above 0, or does not model."""
    if not isinstance(scenario, fabric.Scenario):
        return set()
    if not scenario.packets:
        return set(OF_PACKETS)
    has = {
        "trims": scenario.queue == "trim",
        "timeouts": scenario.transport.recovery == "go_back_n",
    }
    has |= dict.fromkeys(["pauses", "paused_us"], scenario.queue == "pfc")
    return {name for name, present in has.items() if not present}


def _going(task: Task | None) -> bool:
    return task is not None and task.status == "running"
