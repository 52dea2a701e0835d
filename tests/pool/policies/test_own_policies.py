"""A user's own queue order and placement, in the engine and in the replay."""

import pkgutil
import re
import warnings
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pools import batches, checked, covering, pool, random_pool, with_log

import gpuvec
from gpuvec import InputError
from gpuvec.policies import Srtf
from gpuvec.pool.engine.one_kernel import suits_one_kernel
from gpuvec.pool.engine.shape import fit_shape
from gpuvec.pool.policies import PLACEMENTS, QUEUES
from gpuvec.pool.policies.base import NEVER, Placement, QueueOrder
from gpuvec.pool.replay import placements, queues
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.outcome import Kind

# (submit, duration, GPUs, limit). The first job fills the first host, and the fourth must wait.
JOBS = [(0, 50, 4, 50), (1, 40, 2, 40), (2, 30, 2, 30), (3, 20, 1, 20), (4, 10, 4, 10)]
SMALL = with_log(pool(hosts=[{"count": 2, "gpus": 4}]), JOBS)


def replayed(scenario, seed=1):
    replay = Replay(scenario, seed)
    list(replay.events())
    return replay.outcome()


def test_each_built_in_policy_has_its_twin_in_the_file_of_its_name():
    for package, built_in in (queues, QUEUES), (placements, PLACEMENTS):
        assert {module.name for module in pkgutil.iter_modules(package.__path__)} == set(built_in)


@pytest.mark.parametrize(("queue", "placement"), list(zip(QUEUES, PLACEMENTS, strict=False)))
def test_the_replay_calls_a_subclass_as_it_is_and_it_equals_the_twin(queue, placement):
    scenario = pool(
        time_limit="40s",
        scheduler={"queue": queue, "placement": placement},
        hosts=[{"count": 3, "gpus": 4, "mtbf": "20s", "mttr": "2s"}, {"gpus": 2}],
        clients=[{"interarrival": f"{gpus}s", "gpus": gpus} for gpus in (1, 2, 3, 6)],
    )
    own = {
        role: type("Own", (type(getattr(scenario, role)),), {})() for role in ("queue", "placement")
    }
    events = list(Replay(scenario, 1).events())
    assert list(Replay(replace(scenario, **own), 1).events()) == events
    assert sum(event.kind == Kind.LEASE for event in events) > 30


def stirred(*values):
    """A number that depends on every entry, but not on zeros at the end of an array."""
    arrays = [jnp.ravel(value).astype(jnp.int64) % 1009 for value in values]
    return sum((x * (jnp.arange(len(x)) + 3 * n + 1)).sum() for n, x in enumerate(arrays))


def sight(job, cluster):
    soon = cluster.free_by(cluster.now_us + job.limit_us)
    ahead = soon, cluster.free_by(NEVER), cluster.fit_time(job)
    return stirred(*job, job.draw(), cluster.gpus, cluster.free, cluster.now_us, *ahead)


class NosyOrder(QueueOrder):
    """Its choices depend on all that it is shown, so any difference in the views changes them."""

    padded = looks_ahead = True
    groups = 3
    salt: int = 0

    def init(self, cluster):
        return {"seen": stirred(cluster.free, cluster.largest_host), "grants": 0.0}

    def key(self, job):
        return stirred(*job, self.salt) % 11 - 5

    def group(self, job):
        return job.draw(1) % 3

    def choose(self, queue, cluster, state):
        head, other = queue.job(queue.first()), queue.job(queue.least() + 1)
        mix = stirred(sight(head, cluster), *other, queue.length, queue.least_keys, *state.values())
        place = queue.find(jnp.stack([mix % 13 - 5, mix % 7, NEVER]))
        return place, cluster.free * (jnp.arange(len(cluster.free)) != mix % 17)

    def update(self, job, cluster, state):
        return {"seen": stirred(state["seen"], sight(job, cluster)), "grants": state["grants"] + 1}


class NosyPlacement(Placement):
    padded = looks_ahead = True

    def init(self, cluster):
        return 0

    def choose(self, job, cluster, seen):
        score = (jnp.arange(len(cluster.free)) + seen) * sight(job, cluster) % 3
        return cluster.best(job, score, start=seen % 5)

    def span_from(self, job, cluster, seen):
        return seen % 9 - 1

    def update(self, job, cluster, seen, last_host):
        return stirred(seen, sight(job, cluster), last_host)


def test_the_engine_and_the_replay_show_a_policy_the_same():
    random = np.random.default_rng(3)
    pools = (random_pool(random, "fifo", network=True, log=False) for _ in range(200))
    # The replay compiles a policy for each number of hosts.
    scenarios = [
        replace(each, queue=NosyOrder(salt=salt), placement=NosyPlacement())
        for salt, each in enumerate(pools)
        if len(each.hosts) == 4
    ][:12]
    shape = covering(scenarios, frames=1024, most_leases=40, likely_leases=40)
    logs = [checked(each, [1], shape)[1][1] for each in scenarios]
    assert sum(event.kind == Kind.LEASE for log in logs for event in log) > 100
    assert sum(event.kind == Kind.KILL for log in logs for event in log) > 10


class Aging(QueueOrder):
    """Shortest job first, where a second of waiting counts as `credit` seconds less to run."""

    credit: float = 0.0

    def key(self, job):
        return (job.limit_us + self.credit * job.submit_us).astype(int)


class LeastUsed(Placement):
    """The host that has been asked for the least time."""

    def init(self, cluster):
        return jnp.zeros(len(cluster.gpus))

    def choose(self, job, cluster, used):
        return jnp.argmin(jnp.where(cluster.free >= job.gpus, jnp.sqrt(used), jnp.inf))

    def update(self, job, cluster, used, last_host):
        return used + job.limit_us * (jnp.arange(len(used)) == last_host)


def test_parameters_are_traced_and_a_lone_seed_runs_as_one_kernel():
    def under(credit):
        return replace(SMALL, queue=Aging(credit=credit), placement=LeastUsed())

    shape = fit_shape(under(0))
    assert shape == fit_shape(under(100)) and suits_one_kernel(shape)
    for credit, starts in (0, [0, 1, 2, 50, 41]), (100, [0, 1, 2, 32, 50]):
        _, events = checked(under(credit), [1], block=1)
        began = sorted((e.subject, e.time_us) for e in events[1] if e.kind == Kind.START)
        assert [time for _, time in began] == starts


@pytest.mark.parametrize("operation", [jnp.sort, lambda x: x.at[x].add(1), lambda x: x * (x @ x)])
def test_a_policy_with_what_one_kernel_cannot_hold_keeps_the_usual_form(operation):
    class Fancy(Placement):
        def choose(self, job, cluster, state):
            return cluster.best(job, operation(cluster.free))

    assert not suits_one_kernel(fit_shape(replace(SMALL, placement=Fancy())))


def test_only_a_policy_that_allows_padding_shares_a_shape_with_larger_pools():
    larger = with_log(pool(hosts=[{"count": 3, "gpus": 4}]), JOBS)
    for placement, families in (LeastUsed(), 2), (NosyPlacement(), 1):
        shapes = (fit_shape(replace(each, placement=placement)) for each in (SMALL, larger))
        assert len({shape.family for shape in shapes}) == families


class Careless(QueueOrder):
    big_key: int = 0
    in_group: int = 0
    shift: int = 0
    extra: int = 0

    def key(self, job):
        return self.big_key * NEVER

    def group(self, job):
        return self.in_group

    def choose(self, queue, cluster, state):
        return jnp.where(self.shift == 0, queue.first(), self.shift), cluster.free + self.extra


class Stubborn(Placement):
    host: int = 0

    def choose(self, job, cluster, state):
        return self.host


@pytest.mark.parametrize(
    ("queue", "host", "message"),
    [
        ({"big_key": 1}, 0, "Careless.key returned a key out of range"),
        ({"big_key": -1}, 0, "Careless.key returned a key out of range"),
        ({"in_group": 1}, 0, "Careless.group returned a group that does not exist"),
        ({"shift": 3}, 0, "Careless.choose returned a place at which no job waits"),
        ({"shift": -2}, 0, "Careless.choose returned a place at which no job waits"),
        ({"shift": 10**12}, 0, "Careless.choose returned a place at which no job waits"),
        ({"extra": 1}, 0, "Careless.choose returned GPUs that are not free"),
        ({}, 0, "Stubborn.choose returned a host that is full or does not exist"),
        ({}, 2, "Stubborn.choose returned a host that is full or does not exist"),
        ({}, -1, "Stubborn.choose returned a host that is full or does not exist"),
    ],
)
def test_an_impossible_value_is_refused_by_both(queue, host, message):
    scenario = replace(SMALL, queue=Careless(**queue), placement=Stubborn(host=host))
    for run in partial(batches, seeds=[1]), replayed:
        with pytest.raises(InputError, match=f"^{message}; it must return"):
            run(scenario)


@pytest.mark.parametrize(
    ("base", "method", "body", "message"),
    [
        (QueueOrder, "key", lambda _, job: job.limit_us / 2, "key returned a float; it must"),
        (QueueOrder, "key", lambda _, job: None, "Wrong.key returned null"),
        (QueueOrder, "choose", lambda _, q, c, s: c.free, "returned an array of shape (2,)"),
        (QueueOrder, "choose", lambda _, q, c, s: (0, 1), "returned an array of shape ()"),
        (QueueOrder, "choose", lambda _, q, c, s: 0 if q.length else -1, "write jnp.where"),
        (QueueOrder, "choose", lambda _, q, c, s: c.free_by(0), "set `looks_ahead = True`"),
        (QueueOrder, "init", lambda _, c: "text", "init returned a state that holds a str"),
        (QueueOrder, "update", lambda _, j, c, s: 1, "a state like that of init"),
        (QueueOrder, "groups", 0, "Wrong.groups: set it to a whole number, 1 or more"),
        (Placement, "choose", lambda _, j, c, s: c.free > 0, "returned an array of shape (2,)"),
        (Placement, "choose", lambda _, j, c, s: c.hosts, "own_policies.py, line"),
        (Placement, "init", lambda _, c: 0, "Wrong.choose: NotImplementedError: define this"),
    ],
)
def test_a_wrong_type_or_shape_is_refused_by_both(base, method, body, message):
    scenario = replace(SMALL, **{base.role: type("Wrong", (base,), {method: body})()})

    def traced(scenario):
        shape, params = gpuvec.pool.prepare(scenario)
        step, init = gpuvec.pool.step, gpuvec.pool.init
        with jax.enable_x64(True):
            jax.eval_shape(lambda params: step(shape, params, init(shape, params, 1)), params)

    for run in traced, replayed:
        with pytest.raises(InputError, match=re.escape(message)):
            run(scenario)


class SmallestFirst(Srtf):
    """Preempts larger jobs, and of equals goes by the user's fair share."""

    reorders = shares_fairly = True

    def preemption_rank(self, job, now_us):
        return job.gpus

    def choose(self, queue, cluster, state):
        factors = cluster.fair_share()
        return super().choose(queue.ordered(lambda job: (-factors[job.user],)), cluster, state)


def test_an_order_of_your_own_can_preempt_and_reorder():
    clients = [{"interarrival": "2s", "gpus": gpus} for gpus in (1, 2, 2, 6)]
    keys = {"hosts": [{"count": 3, "gpus": 4}], "clients": clients, "time_limit": "40s"}
    scenario = pool(scheduler={"half_life": "10s"}, **keys)
    with warnings.catch_warnings(action="ignore"):
        verdict = gpuvec.replay(scenario, queue=SmallestFirst())
    assert verdict.equal and verdict.row["preemptions"] > 0
