"""A user's policy is called with views of the replay's books."""

from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest

from gpuvec.pool.policies import PLACEMENTS, QUEUES
from gpuvec.pool.policies.base import Placement, QueueOrder
from gpuvec.pool.results.outcome import Kind

HOSTS = [
    {"count": 2, "gpus": 4, "type": "A", "mtbf": "900us", "mttr": "60us"},
    {"count": 3, "gpus": 2, "type": "B", "speed": 0.7},
]


def varied_jobs(count):
    random = np.random.default_rng(1)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    def job():
        columns = {
            "types": one_of("", "", "A", "B"),
            "nodes": one_of(0, 0, 0, 1, 2, 3),
            "user": one_of("ann", "bob", "eve"),
            "priority": one_of(0, 0, -1, 5),
            "limit": one_of(0, 50, 150),
        }
        gpus = one_of(0.25, 0.5, 0.6, 1, 1, 2, 3, 4, 6)
        return random.integers(15 * count), random.integers(1, 120), gpus, columns

    return [job() for _ in range(count)]


@pytest.mark.parametrize(("queue", "placement"), list(zip(QUEUES, 2 * [*PLACEMENTS], strict=False)))
def test_a_subclass_of_a_built_in_policy_equals_its_twin_with_every_feature(run, queue, placement):
    parameters = {
        "las": {"thresholds": ["20us", "70us"], "gpu_time": True},
        "priority": {"max_age": "200us", "size_weight": 3000},
    }.get(queue, {})
    scheduler = {
        "queue": queue,
        "placement": placement,
        "sharing": True,
        "preemption": {"resume": "3us"},
        "checkpoint": {"interval": "25us", "cost": "2us", "restore": "5us"},
        "max_gpus_per_user": 7,
        "half_life": "300us",
    }
    maintenance = [{"hosts": "1-2", "at": "300us", "until": "500us"}]
    keys = {"hosts": HOSTS, "scheduler": scheduler | parameters, "maintenance": maintenance}
    own = [type("Own", (QUEUES[queue],), {})(**parameters)]
    own.append(type("Own", (PLACEMENTS[placement],), {})())
    events = run(jobs := varied_jobs(100), **keys).events
    assert run(jobs, own, **keys).events == events
    kinds = Counter(event.kind for event in events)
    assert kinds[Kind.KILL] and kinds[Kind.SHARE] and kinds[Kind.REJECT]
    assert bool(kinds[Kind.PREEMPT]) == (QUEUES[queue].preempts != "never")


class LatestFirst(QueueOrder):
    reorders = True

    def choose(self, queue, cluster, state):
        return queue.ordered(lambda job: (job.gpus, -job.submit_us)).first()


def test_an_order_may_sort_the_queue_anew(run):
    jobs = [(0, 10, 3), (1, 10, 2), (2, 10, 3), (3, 10, 2), (3, 10, 2)]
    assert run(jobs, [LatestFirst()], hosts=[{"gpus": 3}]).column("start") == [0, 30, 40, 10, 20]


class KeepsHostZero(QueueOrder):
    preempts = "on request"

    def choose(self, queue, cluster, state):
        others = jnp.arange(len(cluster.free)) > 0
        return queue.first(), jnp.where(others, cluster.free, 0), others


def test_an_order_may_withhold_gpus(run):
    scheduler = {"queue": "priority", "preemption": True}
    replayed = run([(0, 10, 1)] * 2, [KeepsHostZero()], hosts=[{"count": 2}], scheduler=scheduler)
    assert (replayed.column("host"), replayed.column("start")) == ([1, 1], [0, 10])


class Fastest(Placement):
    def choose(self, job, cluster, state):
        return cluster.best(job, -cluster.speeds)


def test_a_placement_sees_speeds_and_only_the_hosts_that_the_job_accepts(run):
    hosts = [{"type": "A"}, {"type": "A", "speed": 2}, {"type": "B", "speed": 3}]
    jobs = [(0, 12, 1, {"types": "A"}), (0, 12, 1)]
    assert run(jobs, [Fastest()], hosts=hosts).column("host") == [1, 2]
