"""Backfill, with the queue in the order of Slurm's multifactor priority."""

from collections.abc import Callable
from typing import Any

from gpuvec.pool.model.units import ticks
from gpuvec.pool.policies.base import FACTOR_BITS, factor
from gpuvec.pool.replay.books import Books
from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.queues import backfill
from gpuvec.pool.replay.twins import Choice


class Twin(backfill.Twin):
    def __init__(self, policy: Any, books: Books) -> None:
        super().__init__(policy, books)
        self._max_age, self._sorted_at = ticks(policy.max_age), -1
        self._fair_share: Callable[[int], int] = lambda user: 0  # as of `_sorted_at`
        self._fixed: dict[JobRecord, int] = {}  # the terms that do not change as it waits

    def add(self, job: JobRecord) -> None:
        policy, scenario = self.policy, self.books.scenario
        size = scenario.gpus - job.gpus + 1 if policy.favor_small else job.gpus
        low, high = scenario.priorities
        own = policy.priority_weight * factor(job.priority - low, high - low)
        self._fixed[job] = own + policy.size_weight * factor(size, scenario.gpus)
        super().add(job)

    def remove(self, job: JobRecord) -> None:
        super().remove(job)
        del self._fixed[job]

    def key(self, job: JobRecord) -> tuple[int, int]:
        age = factor(min(self.books.now - job.submit, self._max_age), self._max_age)
        total = self._fixed[job] + self.policy.age_weight * age
        total += self.policy.fair_share_weight * self._fair_share(job.user)
        return self.ranks.get(job, 0), -(total >> FACTOR_BITS)

    def choose(self) -> Choice | None:
        books = self.books
        if books.now > self._sorted_at:  # a grant changes no usage until time has passed
            assert books.fair_share is not None
            self._sorted_at, self._fair_share = books.now, books.fair_share.factors(books.now)
            self.keys = {job: (self.key(job), job.place) for job in self.waiting}
            self.waiting.sort(key=self.keys.__getitem__)
        return super().choose()
