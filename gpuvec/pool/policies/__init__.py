"""Queue orders and placements. `base.py` is their interface, and docs/pool-policies.md a guide."""

from gpuvec.inputs.policy import Policy, discover
from gpuvec.pool.policies.base import Placement, QueueOrder

QUEUES = discover(f"{__name__}.queues", QueueOrder)
PLACEMENTS = discover(f"{__name__}.placements", Placement)


def is_built_in(cls: type[Policy]) -> bool:
    """Whether it is one of those. A subclass of one is a user's own."""
    return cls in (*QUEUES.values(), *PLACEMENTS.values())
