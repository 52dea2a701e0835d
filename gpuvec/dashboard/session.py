"""What one dashboard holds: its scenario, its latest run, and its latest histogram."""

from itertools import count

from gpuvec.dashboard.tasks import Run, Seeds, Task
from gpuvec.fabric.model import scenario as fabric
from gpuvec.fabric.results.trace_layout import link_faults
from gpuvec.inputs.errors import InputError
from gpuvec.results.recording import Json
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.runs import RunPlan, plan_runs
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.variants import ROLES, built_in, with_policies

USUAL_SEEDS, MOST_SEEDS = 64, 1024


class Busy(Exception):
    """A task of that kind is still going."""


class Session:
    """Only the server's own thread starts tasks, so two requests cannot both find it idle."""

    def __init__(self, scenario: Scenario, seed: int, router: str | None) -> None:
        self._scenario, self._seed, self._router = scenario, seed, router
        self._simulator, self._numbers = SIMULATORS[scenario.kind], count(1)
        self._points = scenario.variants
        self.run: Run | None = None
        self.seeds: Seeds | None = None

    @property
    def busy(self) -> bool:
        return _going(self.run) or _going(self.seeds)

    def about(self) -> Json:
        scenario, columns, role = self._scenario, self._simulator.COLUMNS, ROLES["router"]
        routers = sorted(role.built_in, key=lambda name: name != "ecmp")
        chosen = routed(scenario, self._router).variants
        return {
            "kind": scenario.kind,
            "name": scenario.name,
            "description": scenario.description,
            "seed": self._seed,
            "routers": routers if scenario.kind == role.kind else [],
            "router": self._router and ",".join(variant.label for variant in chosen),
            "points": [point.label for point in self._points],
            "metrics": [
                {"name": name, "label": metric.label, "better": metric.better}
                for name, metric in columns.headline(columns.of(scenario)).items()
            ],
            "sameness": scenario.sameness,
            "most_seeds": MOST_SEEDS,
        }

    def topology(self, point: int = 0) -> Json:
        return self._simulator.topology(self._point(point))

    def faults(self, seed: int | None = None, point: int = 0) -> list[Json]:
        plan, _ = self._plan(1, None, seed, point)
        if not isinstance(scenario := plan.variants[0], fabric.Scenario):
            return []  # a pool's outages are only in its trace
        return link_faults(scenario, int(plan.seeds[0]))

    def start_run(self, router: str | None = None, seed: int | None = None, point: int = 0) -> Run:
        plan, request = self._plan(1, router, seed, point)
        if _going(self.run):
            raise Busy("a run is going; wait for it to end, or POST /api/stop")
        self.run = Run(next(self._numbers), plan, request)
        self.run.start()
        return self.run

    def start_seeds(
        self,
        seeds: int = USUAL_SEEDS,
        router: str | None = None,
        seed: int | None = None,
        point: int = 0,
    ) -> Seeds:
        if not 1 <= seeds <= MOST_SEEDS:
            raise InputError(f"seeds: use 1 to {MOST_SEEDS:,}; for more, there is `gpuvec sweep`")
        plan, request = self._plan(seeds, router, seed, point)
        if _going(self.seeds):
            raise Busy("a histogram is being made; wait for it to end, or POST /api/stop")
        self.seeds = Seeds(next(self._numbers), plan, request | {"seeds": seeds})
        self.seeds.start()
        return self.seeds

    def stop(self) -> None:
        for task in filter(None, (self.run, self.seeds)):
            task.stopping = True

    def _plan(
        self, seeds: int, router: str | None, seed: int | None, point: int
    ) -> tuple[RunPlan, Json]:
        seed = self._seed if seed is None else seed
        router = self._router if router is None else router
        plan = plan_runs(routed(self._point(point), router), seeds, seed)
        return plan, {"seed": seed, "point": point}

    def _point(self, number: int) -> Scenario:
        if number >= len(self._points):
            raise InputError(f"point: the scenario has {len(self._points)}, numbered from 0")
        point: Scenario = self._points[number]
        return point


def routed(scenario: Scenario, names: str | None) -> Scenario:
    """The scenario under these built-in routers. The text of a request never causes an import."""
    if names is None:
        return scenario
    routers = (router for word in names.split(",") for router in built_in("router", word))
    return with_policies(scenario, {"router": routers})


def _going(task: Task | None) -> bool:
    return task is not None and task.status == "running"
