"""Routers and congestion controls. `base.py` is their interface, and docs/policies.md its guide."""

from gpuvec.fabric.policies.base import Control, Router
from gpuvec.inputs.policy import discover

ROUTERS = discover(f"{__name__}.routers", Router)
CONTROLS = discover(f"{__name__}.controls", Control)
