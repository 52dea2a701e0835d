"""Tiresias's least attained service: by level, and then by turn within a level."""

from bisect import bisect_right
from functools import cache
from typing import Any

from gpuvec.pool.model.units import ticks
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.replay.books import Books
from gpuvec.pool.replay.jobs import JobRecord, divide_up
from gpuvec.pool.replay.queues import srtf


class Twin(srtf.Twin):
    def __init__(self, policy: Any, books: Books) -> None:
        super().__init__(policy, books)
        self._thresholds = cache(self._thresholds_for)  # each pass ranks every running job

    def rank(self, job: JobRecord) -> tuple[int, int, int]:
        now, thresholds = self.books.now, self._thresholds(job.gpus)
        level = bisect_right(thresholds, service := job.service(now))
        into = service - thresholds[level - 1] if level else service
        if job.run and (into or job.start == now):
            return level, 1, max(job.start, now - into)
        return (level, 2, -now) if into else (level, 3, now)

    def demoted_in(self, job: JobRecord) -> int:
        service = job.service(self.books.now)
        return next((own - service for own in self._thresholds(job.gpus) if own > service), NEVER)

    def _thresholds_for(self, gpus: int) -> list[int]:
        divisor = gpus if self.policy.gpu_time else 1
        return [divide_up(ticks(threshold), divisor) for threshold in self.policy.thresholds]
