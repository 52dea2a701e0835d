"""Calls a user's policy as it is, on plain arrays that are copied from the books for each call.

The views here search whole arrays, so they share nothing with the engine's tree and due times.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.inputs.policy import Structure, split
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Queue
from gpuvec.pool.replay.agenda import JobRecord
from gpuvec.pool.replay.books import Books, Choice, Free, PlacementTwin, QueueTwin


def _padded(rows: list[Any], filler: list[int]) -> Any:
    """[column, row] There are few lengths, since each is compiled."""
    length = 64 << (len(rows) // 64).bit_length()
    return np.array(rows + [filler] * (length - len(rows)), np.int64).T


def _fields(job: JobRecord) -> list[int]:
    return [job.number, job.client, job.gpus, job.limit, job.submit, job.restarts]


def _job(cluster: Cluster, seed: Array, fields: Any) -> Job:
    number, client, gpus, *rest = fields
    return Job(number, client, gpus, gpus > cluster.largest_host, *rest, seed)  # type: ignore[call-arg]


def _cluster(sizes: Array, free: Array, now: Array, bookings: Array | None) -> Cluster:
    def free_by(time: Any) -> Array:
        if bookings is None:
            raise ValueError("it looks ahead; set `looks_ahead = True` in its class")
        host, gpus, due = bookings
        return free.at[host].add(jnp.where(due <= time, gpus, 0))

    def fit_time(job: Job) -> Array:
        times = jnp.append(jnp.asarray(0 if bookings is None else bookings[2]), 0)
        fits = jax.vmap(lambda time: cluster.fits(job.gpus, free_by(time)))(times)
        return jnp.where(fits, times, NEVER).min()

    cluster = Cluster(sizes, free, sizes.max(), now, free_by, fit_time)
    return cluster


def _queue(policy: Any, sizes: Array, waiting: Array, job_of: Any) -> Queue:
    (place, key, group), fields = waiting[:3], waiting[3:]
    groups = len(sizes) if policy.by_size else policy.groups

    def find(bound: Any) -> Array:
        bounds = jnp.broadcast_to(jnp.asarray(bound).astype(jnp.int64), (groups,))
        found = jnp.where(key <= bounds[group], place, NEVER).min()
        return jnp.where(found < NEVER, found, -1)

    def job(at: Any) -> Any:
        return job_of(jnp.where(place == at, fields, 0).sum(1))

    least = jnp.full(groups, NEVER).at[group].min(key)
    return Queue((place < NEVER).sum(), sizes, least, find, job)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(question: str, structure: Structure, given: Any, state: Any, *own: Any) -> Any:
    parameters, seed, sizes, *hosts = given
    policy, cluster = structure.bind(parameters), _cluster(*hosts)
    job_of = partial(_job, cluster, seed)
    match question, own:
        case "init", ():
            return calls.initial_state(policy, cluster), 0
        case "key", (job,):
            return calls.key_and_group(policy, job_of(job), sizes)
        case "place", (waiting,):
            return calls.next_place(policy, _queue(policy, sizes, waiting, job_of), cluster, state)
        case "host", (job, free):
            return calls.next_host(policy, job_of(job), replace(cluster, free=free), state)
        case _, (job, free, *last_host):
            cluster = replace(cluster, free=free)
            return calls.next_state(policy, job_of(job), cluster, state, *last_host), 0


class _Caller:
    """Holds one policy's state, and asks it questions."""

    def __init__(self, policy: Any, books: Books, scenario: Scenario, seed: int) -> None:
        self._books, self._scenario, self.state = books, scenario, None
        self._structure, parameters = split(policy)
        sizes = np.array(scenario.job_sizes if scenario.queue.by_size else [], np.int64)
        self._fixed = parameters, np.uint32(seed), sizes
        [self.state] = self.ask("init")

    def by_host(self, free: Free) -> Any:
        return np.array([free.get(host, 0) for host in range(len(self._books.sizes) or 1)])

    def ask(self, question: str, *own: Any) -> Any:
        books, scenario, bookings = self._books, self._scenario, None
        if scenario.queue.looks_ahead or scenario.placement.looks_ahead:
            held = ((host, lease) for host in books.free for lease in books.leases[host])
            bookings = _padded([[h, x.booked[h], x.due] for h, x in held], [0, 0, 0])
        hosts = np.array(books.sizes or [0]), self.by_host(books.free), np.int64(books.now)
        given = *self._fixed, *hosts, bookings
        with jax.enable_x64(True):
            arguments = given, self.state, *(np.asarray(x, np.int64) for x in own)
            *answer, mistakes = jax.device_get(_apply(question, self._structure, *arguments))
        calls.refuse_mistakes(scenario.queue, scenario.placement, int(mistakes))
        return answer


class OwnQueue(QueueTwin):
    def __init__(self, books: Books, scenario: Scenario, seed: int) -> None:
        super().__init__(scenario.queue, books)
        self._caller = _Caller(self.policy, books, scenario, seed)
        self._rows: dict[JobRecord, list[int]] = {}  # place, key, group, and the job's fields

    def add(self, job: JobRecord) -> None:
        super().add(job)
        key, group = self._caller.ask("key", fields := _fields(job))
        self._rows[job] = [job.place, int(key), int(group), *fields]

    def choose(self) -> Choice | None:
        waiting = _padded(list(self._rows.values()), [NEVER, NEVER] + [0] * 7)
        place, free = self._caller.ask("place", waiting)
        job = next((job for job, row in self._rows.items() if row[0] == place), None)
        return (job, {host: int(free[host]) for host in self.books.free}) if job else None

    def remove(self, job: JobRecord) -> None:
        super().remove(job)
        caller, fields = self._caller, self._rows.pop(job)[3:]
        [caller.state] = caller.ask("update", fields, caller.by_host(self.books.free))


class OwnPlacement(PlacementTwin):
    def __init__(self, books: Books, scenario: Scenario, seed: int) -> None:
        super().__init__(scenario.placement, books)
        self._caller = _Caller(self.policy, books, scenario, seed)

    def first_host(self, job: JobRecord, free: Free) -> int:
        host, start = self._caller.ask("host", _fields(job), self._caller.by_host(free))
        return int(start if job.gpus > self.books.largest_host else host)

    def update(self, job: JobRecord, free: Free, last_host: int) -> None:
        caller = self._caller
        [caller.state] = caller.ask("update", _fields(job), caller.by_host(free), last_host)
