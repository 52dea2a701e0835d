"""The earlier names of `runs`, `simulators` and `variants`, for sweeps and reports."""

from typing import Any

from gpuvec.runtime.simulator import Scenario
from gpuvec.studies import variants
from gpuvec.studies.runs import RunPlan
from gpuvec.studies.runs import seed_range as seed_range
from gpuvec.studies.simulators import SIMULATORS as SIMULATORS
from gpuvec.studies.variants import changed as changed


def Job(simulator: object, *arguments: Any) -> RunPlan:
    return RunPlan(*arguments)


def one_variant(scenario: Scenario, router: str | None, command: str) -> Scenario:
    return variants.one_variant(variants.with_policies(scenario, {"router": router}), command)
