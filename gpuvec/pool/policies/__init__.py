"""Queue orders and placements. `base.py` is their interface, and docs/pool-policies.md a guide."""

from gpuvec.inputs.policy import discover
from gpuvec.pool.policies.base import Placement, QueueOrder

QUEUES = discover(f"{__name__}.queues", QueueOrder)
PLACEMENTS = discover(f"{__name__}.placements", Placement)
