"""What one dashboard holds: its scenario, and its recent runs and histograms."""

import hashlib
import json
import secrets
import shlex
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import count

from starlette.exceptions import HTTPException

from gpuvec.dashboard.tasks import Kind, RowsTask, Tasks, TraceTask
from gpuvec.fabric.model import scenario as fabric
from gpuvec.fabric.results.metrics import OF_PACKETS
from gpuvec.fabric.results.trace_layout import link_faults
from gpuvec.inputs.document import plain, typed_value
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.recording import Json
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.runs import RunPlan, plan_runs
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.manifest import file_hash
from gpuvec.studies.variants import ROLES, built_in, with_policies

USUAL_SEEDS, MOST_SEEDS = 64, 1024
_IDLE: Json = {"status": "idle", "error": None, "run": None, "variants": []}
_MOST_ROUTED = 8


class Session:
    """Its methods answer the routes of docs/dashboard.md.

    Only the server's own thread starts tasks, so two requests cannot both find it idle.
    """

    def __init__(self, scenario: Scenario, seed: int, router: str | None) -> None:
        self._scenario, self._seed, self._router = scenario, seed, router
        self._simulator, numbers = SIMULATORS[scenario.kind], count(1)
        self.runs, self.histograms = Tasks(TraceTask, numbers), Tasks(RowsTask, numbers)
        self.server = secrets.randbits(48)  # by which a page notices a restart
        self.fingerprint = _fingerprint(scenario)
        # Parsing a large scenario again would hold up every request, Stop included.
        self._routed = lru_cache(_MOST_ROUTED)(lambda at, names: routed(self._point(at), names))

    @cached_property
    def first_routers(self) -> str | None:
        """Unless others are asked for, the scenario's own is compared with ECMP or its rival."""
        if not self._routers:
            return None
        if self._router:
            return ",".join(variant.label for variant in self._routed(0, self._router).variants)
        usual, own = self._routers[0], self._point(0).label
        return ",".join(self._routers[:2] if own == usual else [usual, own])

    def about(self) -> Json:
        scenario, columns = self._scenario, self._simulator.COLUMNS
        absent = set.intersection(*map(_absent_metrics, scenario.variants))
        workloads = scenario.workloads if isinstance(scenario, fabric.Scenario) else ()
        return {
            "kind": scenario.kind,
            "name": scenario.name,
            "description": scenario.description,
            "seed": self._seed,
            "routers": self._routers,
            "router": self._router and self.first_routers,
            "first_routers": self.first_routers,
            "points": [point.label for point in scenario.variants],
            "metrics": [
                {"name": name, "label": metric.label, "better": metric.better}
                for name, metric in columns.headline(columns.of(scenario)).items()
                if name not in absent
            ],
            "sameness": scenario.sameness,
            "settings": _options(scenario),
            "workloads": [own.spec.name or own.spec.type for own in workloads],
            "fingerprint": self.fingerprint,
            "server": self.server,
            "most_seeds": MOST_SEEDS,
        }

    def topology(self, point: int = 0) -> Json:
        return self._simulator.topology(self._point(point))

    def faults(self, seed: int | None = None, point: int = 0) -> list[Json]:
        plan = self.plan(1, None, seed, point)
        if not isinstance(scenario := plan.variants[0], fabric.Scenario):
            return []  # a pool's outages are only in its trace
        return link_faults(scenario, int(plan.seeds[0]))

    def start_run(
        self,
        router: str | None = None,
        seed: int | None = None,
        point: int = 0,
        viewer: int | None = None,
        resume: int = 1,
    ) -> Json:
        return _start(self.runs, self.plan(1, router, seed, point), point, viewer, resume)

    def run_state(self) -> Json:
        if (run := self.runs.latest) is None:
            return _IDLE | {"frame": None, "metrics": None}
        state = run.state()
        part = next((part for part in reversed(run.parts) if part.frames), run.parts[0])
        return state | {"frame": next(reversed(part.frames), None), "metrics": part.metrics}

    def trace(self, router: str | None = None, run: int | None = None) -> bytes:
        if (task := self.runs.latest if run is None else numbered(self.runs, run)) is None:
            raise HTTPException(404, "nothing has been run; POST /api/run first")
        parts, status = {part.label: part for part in task.parts}, task.status
        if (label := next(iter(parts)) if router is None else router) not in parts:
            problem = f"the run has no router {quote(label)}; {suggest(label, parts)}"
            raise HTTPException(404, problem)
        if (trace := parts[label].trace) is not None:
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
        viewer: int | None = None,
        resume: int = 1,
    ) -> Json:
        return _start(self.histograms, self.plan(seeds, router, seed, point), point, viewer, resume)

    def seeds_state(self, run: int | None = None) -> Json:
        task = self.histograms.latest if run is None else numbered(self.histograms, run)
        return task.state() if task else _IDLE

    def stop(self, viewer: int | None = None, others: int = 0) -> None:
        self.runs.stop(viewer, bool(others))
        self.histograms.stop(viewer, bool(others))

    def leave_seeds(self, viewer: int) -> None:
        for task in self.histograms.kept:
            task.leave(viewer)

    def plan(self, seeds: int, router: str | None, seed: int | None, point: int) -> RunPlan:
        if not 1 <= seeds <= MOST_SEEDS:
            raise InputError(f"seeds: use 1 to {MOST_SEEDS:,}; for more, there is `gpuvec sweep`")
        seed = self._seed if seed is None else seed
        router = self._router if router is None else router
        return plan_runs(self._routed(point, router), seeds, seed)

    @cached_property
    def _routers(self) -> list[str]:
        """Those that the scenario can run, which for a pool is none."""
        names = []
        for name in sorted(ROLES["router"].built_in, key=lambda name: name != "ecmp"):
            with suppress(InputError):
                routed(self._point(0), name)
                names.append(name)
        return names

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


def numbered(tasks: Tasks[Kind], number: int) -> Kind:
    for task in tasks.kept:
        if task.number == number:
            return task
    raise HTTPException(404, f"the server does not have that {tasks.kind.noun}; run it again")


def _start(tasks: Tasks[Kind], plan: RunPlan, point: int, viewer: int | None, resume: int) -> Json:
    if viewer is not None:
        return tasks.share(plan, point, viewer, bool(resume)).state()
    if tasks.latest and tasks.latest.going:
        problem = f"a {tasks.kind.noun} is going; wait for it to end, or POST /api/stop"
        raise HTTPException(409, problem)
    return tasks.start(plan, point).state()


def _options(scenario: Scenario) -> list[str]:
    """How the scenario differs from its file, as a shell takes it."""
    document = scenario.document
    options = [shlex.join(["-c", document.config])] if document.config else []
    settings = (f"{path}={typed_value(value)}" for path, value in plain(document.settings))
    return [*options, *(shlex.join(["--set", setting]) for setting in settings)]


def _fingerprint(scenario: Scenario) -> str:
    """It differs between scenarios, or versions of a model, whose results may differ."""
    documents = [variant.document for variant in scenario.variants]
    files = [file_hash(path) for path in scenario.document.files.values()]
    facts = SIMULATORS[scenario.kind].VERSION, [plain(own.content) for own in documents], files
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:8]
