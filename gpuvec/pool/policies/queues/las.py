"""Tiresias's least attained service: a job drops a level at each threshold of service."""

from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from gpuvec.inputs.schema import entries, time
from gpuvec.pool.policies.base import NEVER, Job
from gpuvec.pool.policies.queues.srtf import Srtf
from gpuvec.runtime.deferred import jnp

_BAND = 2**50  # longer than any run. A level has three bands, each ordered by a time


def _rising(thresholds: list[int]) -> list[int]:
    if any(later <= earlier for earlier, later in pairwise(thresholds)):
        raise ValueError("they do not rise; give each threshold once, the shortest first")
    return thresholds


Thresholds = Annotated[
    list[Annotated[int, time("1us", "7300d")]],
    entries(1, 32),
    AfterValidator(_rising),
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
]


class Las(Srtf):
    name = "las"

    thresholds: Thresholds = Field(["3250s", "7200s"], validate_default=True)
    gpu_time: bool = False

    def preemption_rank(self, job: Job, now_us: Any) -> Any:
        level = reached = jnp.zeros_like(job.service_us)
        for threshold in self._thresholds(job):
            level += job.service_us >= threshold
            reached = jnp.where(job.service_us >= threshold, threshold, reached)
        into = job.service_us - reached
        waiting = 2 * _BAND + jnp.where(into > 0, -now_us - 1, now_us)
        keeps_its_turn = (job.run_us == 0) | ((job.run_us > 0) & (into > 0))
        turn = jnp.where(keeps_its_turn, now_us - jnp.minimum(job.run_us, into), waiting)
        return level * 3 * _BAND + turn

    def demoted_in(self, job: Job) -> Any:
        ahead = jnp.stack(self._thresholds(job)) - job.service_us
        return jnp.where(ahead > 0, ahead, NEVER).min()

    def _thresholds(self, job: Job) -> list[Any]:
        per_tick = 1000 * (jnp.maximum(job.gpus, 1) if self.gpu_time else 1)
        return [-(-ns // per_tick) for ns in self.thresholds]
