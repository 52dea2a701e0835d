"""Calls a user's queue order or placement as it is, with views of the replay's own books."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from gpuvec.inputs.policy import Structure, split
from gpuvec.pool.model.units import Ints
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import NEVER, Job, Need
from gpuvec.pool.replay.books import Books, Offer
from gpuvec.pool.replay.jax_views import (
    Bookings,
    Fixed,
    Snapshot,
    Waiting,
    cluster_view,
    queue_view,
)
from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.room import ByHost, Room
from gpuvec.pool.replay.twins import Choice, PlacementTwin, QueueTwin


def _array(values: Iterable[int]) -> Ints:
    return np.array(list(values), np.int64)


def _padded(rows: Sequence[Sequence[int]], filler: Sequence[int]) -> Ints:
    """[column, row] There are few lengths, since each is compiled."""
    length = 64 << (len(rows) // 64).bit_length()
    return np.array([*rows, *[filler] * (length - len(rows))], np.int64).T


@partial(jax.jit, static_argnums=(0, 1))
def _about_job(question: str, structure: Structure, parameters: Any, job: Job, now: Any) -> Any:
    """The answer of a queue order, and then its mistakes."""
    order: Any = structure.bind(parameters)
    if question == "waits_as":
        return calls.waits_as(order, job, now)
    return calls.rank(order, job, now) if question == "rank" else calls.demoted_in(order, job), 0


@partial(jax.jit, static_argnums=(0, 1))
def _about_pool(question: str, structures: Any, given: Any, state: Any, *own: Any) -> Any:
    """Likewise, of the first of two policies. The second is the queue order."""
    parameters, fixed, books = given
    policy, order = (each.bind(values) for each, values in zip(structures, parameters, strict=True))
    cluster = cluster_view(order, fixed, books)
    match question, own:
        case "init", ():
            return calls.initial_state(policy, cluster), 0
        case "place", (waiting, length):
            queue = queue_view(order, fixed.needs, waiting, length)
            return calls.next_place(order, queue, cluster, state)
        case "host", (job, free):
            return calls.next_host(policy, job, replace(cluster, free=free), state)
        case _, (job, free, *last_host):
            return calls.next_state(policy, job, replace(cluster, free=free), state, *last_host), 0


class _Caller:
    """Holds one policy's state, and asks it questions."""

    def __init__(self, policy: Any, books: Books, seed: int) -> None:
        self._books, self._seed, scenario = books, seed, books.scenario
        self._structures, self._parameters = zip(split(policy), split(scenario.queue), strict=True)
        needs = Need(*(column[scenario.needs.feasible] for column in scenario.needs[:4]))
        self.fixed = Fixed(
            gpus=self.by_host({h: host.gpus for h, host in enumerate(scenario.hosts)}),
            speeds=self.by_host({h: host.speed for h, host in enumerate(scenario.hosts)}),
            types=self.by_host({h: 1 << host.type for h, host in enumerate(scenario.hosts)}),
            priorities=_array(scenario.priorities),
            needs=needs if scenario.queue.by_size else None,
        )
        self.state = None
        [self.state] = self.ask("init")

    def ask(self, question: str, *own: Any) -> Any:
        given = self._parameters, self.fixed, self._snapshot()
        return self._call(_about_pool, question, self._structures, given, self.state, *own)

    def ask_about(self, question: str, job: JobRecord) -> list[int]:
        own = self._structures[0], self._parameters[0], self.view(job), np.int64(self._books.now)
        return list(map(int, self._call(_about_job, question, *own)))

    def by_host(self, values: dict[int, int], others: int = 0) -> Ints:
        hosts = len(self._books.scenario.hosts) or 1
        return _array(values.get(host, others) for host in range(hosts))

    def view(self, job: JobRecord) -> Job:
        return self._typed(_array(self._numbers(job)))

    def views(self, jobs: Iterable[JobRecord]) -> Job:
        """[row] Padded with zeros."""
        return self._typed(_padded([self._numbers(job) for job in jobs], [0] * len(Job._fields)))

    def _typed(self, numbers: Ints) -> Job:
        job: Any = Job(*numbers)
        seed = np.full_like(job.seed, self._seed, np.uint32)
        return Job(**job._asdict() | {"spans": job.spans > 0, "seed": seed})

    def _numbers(self, job: JobRecord) -> list[int]:
        scenario, now = self._books.scenario, self._books.now
        numbers = job.need._asdict() | {
            "number": job.number,
            "client": job.client,
            "spans": job.gpus > scenario.largest_host,
            "limit_us": job.limit,
            "submit_us": job.submit,
            "restarts": job.restarts,
            "seed": self._seed,
            "user": job.user,
            "priority": job.priority,
            "left_us": job.left(now),
            "service_us": job.service(now) if scenario.resumes else 0,
            "run_us": now - job.start if job.run else -1,
        }
        return [numbers[name] for name in Job._fields]

    def _snapshot(self) -> Snapshot:
        books, scenario = self._books, self._books.scenario
        shared = back = due = preemptible = fair_share = None
        if scenario.sharing:
            rising = sorted((gpu.left, gpu.host) for gpu in books.shared)
            shared = self.by_host({host: left for left, host in rising if host in books.room.free})
        if scenario.queue.looks_ahead or scenario.placement.looks_ahead:
            back = self.by_host(dict.fromkeys(books.room.free, -NEVER) | books.returns(), 2 * NEVER)
            rows = [(*held, own.due) for own in books.bookings() for held in own.booked.items()]
            due = Bookings(*_padded(rows, [0, 0, 0]))
        if scenario.preemption:
            leases = books.preemptible()
            held = [(x, host) for x in leases for host in x.booked if host in books.room.free]
            hosts, gpus = _padded([(host, x.booked[host]) for x, host in held], [0, 0])
            preemptible = Bookings(hosts, gpus, self.views(x.job for x, _ in held))
        if books.fair_share:
            users = range(len(scenario.users.names))
            fair_share = _array(map(books.fair_share.factors(books.now), users))
        now, free = np.int64(books.now), self.by_host(books.room.free)
        return Snapshot(now, free, shared, back, due, preemptible, fair_share)

    def _call(self, function: Any, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            *answer, mistakes = jax.device_get(function(*arguments))
        scenario = self._books.scenario
        calls.refuse_mistakes(scenario.queue, scenario.placement, int(mistakes))
        return answer


class OwnQueue(QueueTwin):
    def __init__(self, books: Books, seed: int) -> None:
        super().__init__(books.scenario.queue, books)
        self._caller = _Caller(self.policy, books, seed)
        needs = zip(*(column.tolist() for column in self._caller.fixed.needs or ()), strict=True)
        self._groups = {need: group for group, need in enumerate(needs)}  # with `by_size`
        self._rows: dict[JobRecord, tuple[int, int, int]] = {}  # place, key and group

    def rank(self, job: JobRecord) -> int:
        return self._caller.ask_about("rank", job)[0]

    def demoted_in(self, job: JobRecord) -> int:
        return self._caller.ask_about("demoted_in", job)[0]

    def add(self, job: JobRecord) -> None:
        key, group, _ = self._caller.ask_about("waits_as", job)
        self._rows[job] = job.place, key, self._groups.get(job.need, group)
        super().add(job)

    def choose(self) -> Choice | None:
        books, caller, seen = self.books, self._caller, list(self.seen())
        places, keys, groups = _padded([self._rows[job] for job in seen], [NEVER, NEVER, 0])
        waiting = Waiting(places, keys, groups, caller.views(seen))
        place, free, joinable = caller.ask("place", waiting, np.int64(len(self.waiting)))
        if place < 0:
            return None
        room = Room(books.scenario.hosts, {host: int(free[host]) for host in books.room.free})
        barred = set(np.flatnonzero(~joinable).tolist())
        return seen[places.tolist().index(place)], Offer(books, room, barred)

    def remove(self, job: JobRecord) -> None:
        super().remove(job)
        del self._rows[job]
        caller = self._caller
        free = caller.by_host(self.books.room.free)
        [caller.state] = caller.ask("update", caller.view(job), free)


class OwnPlacement(PlacementTwin):
    def __init__(self, books: Books, seed: int) -> None:
        super().__init__(books.scenario.placement, books)
        self._caller = _Caller(self.policy, books, seed)

    def place(self, job: JobRecord, room: Room) -> ByHost:
        caller, spans = self._caller, not room.single_hosts(job.need)
        view = caller.view(job)._replace(spans=np.bool_(spans))  # type: ignore[arg-type]
        free = caller.by_host(room.usable(job.need))
        host, first = caller.ask("host", view, free)
        booked = room.spread(job.need, int(first)) if spans else {int(host): job.gpus}
        [caller.state] = caller.ask("update", view, free, np.int64(next(reversed(booked))))
        return booked
