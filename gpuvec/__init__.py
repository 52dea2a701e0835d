"""Simulate GPU cluster networks and pools over thousands of seeds, and replay any one exactly.

These names, and those of `gpuvec.fabric`, `pool`, `policies` and `energy`, are the public
interface. See docs/python.md.
"""

from typing import TYPE_CHECKING

from gpuvec import energy, fabric, policies, pool
from gpuvec.api import (
    detail,
    links,
    load,
    metrics,
    objective,
    replay,
    report,
    run,
    setup,
    size,
    sweep,
    trace,
    tune,
)
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.runtime.deferred import on_first_use
from gpuvec.runtime.simulator import Scenario, Verdict
from gpuvec.studies.report.make import Report
from gpuvec.studies.sizing.find import Sized
from gpuvec.studies.sizing.search import Trial
from gpuvec.studies.tuning.plan import Tuned

if TYPE_CHECKING:
    from gpuvec.studies.tuning.gradients import Objective

__all__ = [
    "InputError",
    "InputWarning",
    "Objective",
    "Report",
    "Scenario",
    "Sized",
    "Trial",
    "Tuned",
    "Verdict",
    "detail",
    "energy",
    "fabric",
    "links",
    "load",
    "metrics",
    "objective",
    "policies",
    "pool",
    "replay",
    "report",
    "run",
    "setup",
    "size",
    "sweep",
    "trace",
    "tune",
]
__getattr__ = on_first_use(__name__)
