"""Simulate GPU cluster networks and pools over thousands of seeds, and replay any one exactly.

These names, and those of `gpuvec.fabric`, `pool`, `policies` and `energy`, are the public
interface. See docs/python.md.
"""

from gpuvec import energy, fabric, policies, pool
from gpuvec.api import detail, links, load, metrics, objective, replay, run, sweep, tune
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.runtime.simulator import Scenario, Verdict

__all__ = [
    "InputError",
    "InputWarning",
    "Scenario",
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
    "run",
    "sweep",
    "tune",
]
