"""What your own router, congestion control, queue order or placement is written with.

These are the base classes, the views that their methods are given, the types of parameters, and
the built-in policies, to use or to derive from. See docs/policies.md and docs/pool-policies.md.
"""

from typing import TYPE_CHECKING, Any

from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.fabric.policies.base import (
    SCORE_UNIT,
    TAGS,
    Ack,
    Control,
    Defaults,
    Feedback,
    Flow,
    Router,
    Routes,
    Scale,
)
from gpuvec.inputs.policy import Policy, Rate, Size, Static, Time
from gpuvec.inputs.schema import Share
from gpuvec.pool.policies import PLACEMENTS, QUEUES
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Placement, Queue, QueueOrder

# Found as they are for scenarios, so that a new built-in policy needs no line here.
_BUILT_IN = {
    policy.__name__: policy
    for by_name in (ROUTERS, CONTROLS, QUEUES, PLACEMENTS)
    for policy in by_name.values()
}

__all__ = ["Policy", "Rate", "Share", "Size", "Static", "Time"]
__all__ += ["SCORE_UNIT", "TAGS", "Ack", "Control", "Feedback", "Flow", "Router", "Routes"]
__all__ += ["Defaults", "Scale"]
__all__ += ["NEVER", "Cluster", "Job", "Placement", "Queue", "QueueOrder"]
__all__ += list(_BUILT_IN)
globals().update(_BUILT_IN)

if TYPE_CHECKING:  # which cannot see those

    def __getattr__(name: str) -> Any: ...
