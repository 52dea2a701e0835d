"""What jobs waited for: by hand, and against the books of the replay's scheduler."""

from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
from pools import pool, random_cluster, with_log

from gpuvec.pool.model.log import Labels
from gpuvec.pool.policies import QUEUES
from gpuvec.pool.replay.books import Offer
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.replay.scheduler import SchedulerNode
from gpuvec.pool.results import trace_tables
from gpuvec.pool.results.trace import Tracer
from gpuvec.results import recording

S = 10**6

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")


def tables(scenario, *watch):
    """Those of its trace, from the replay's events in small pieces."""
    replay, tracer = Replay(scenario, 1), Tracer(scenario)
    events = np.array(list(replay.events()), np.int64).reshape(-1, 5)
    for piece in filter(len, np.array_split(events, 7)):
        tracer.add(piece, int(piece[-1, 0]))
    outcome = jax.tree.map(lambda x: np.asarray(x)[None], replay.outcome())
    return tracer.close(np.array([1], np.uint32), outcome, *watch).tables


def logged(jobs, hosts=({"gpus": 4},), columns=None, **sections):
    """`jobs` are (submit, duration, gpus), in seconds."""
    client = {"interarrival": "1s", "duration": "1s", "user": "ann"}
    sections = {"network": None, "time_limit": "1h", "clients": [client]} | sections
    rows = [(submit * S, duration * S, gpus, duration * S) for submit, duration, gpus in jobs]
    scenario = with_log(pool(hosts=list(hosts), **sections), rows)
    return replace(scenario, log=replace(scenario.log, **columns or {}))


def waited(*given, **keys):
    return [job["waited_for"] for job in tables(logged(*given, **keys))["jobs"]]


def test_a_job_behind_a_blocked_one_waits_for_the_order_only_if_there_are_gpus_for_it():
    jobs = [(0, 10, 3), (1, 5, 4), (2, 1, 1), (3, 1, 1)]
    assert waited(jobs, scheduler={"queue": "fifo"}) == [
        {},
        {"gpus": 9},
        {"order": 8, "gpus": 5},
        {"earlier_jobs": 7, "gpus": 5},  # the one idle GPU is the excuse of the job before it
    ]
    causes = tables(replace(logged(jobs, scheduler={"queue": "fifo"}), warmup=4 * S))["causes"]
    assert causes == [{"cause": "order", "wait_s": 0, "idle_gpu_hours": 6 / 3600}]
    assert waited(jobs, scheduler={"queue": "backfill"}) == [{}, {"gpus": 9}, {}, {}]


@pytest.mark.parametrize(("queue", "counts"), [("fifo", [0] * 5), ("sjf", [0, 3, 0, 1, 0])])
def test_later_jobs_that_go_first_are_counted(queue, counts):
    jobs = [(0, 10, 4), (1, 50, 4), (2, 1, 4), (3, 9, 4), (4, 2, 4)]
    trace = tables(logged(jobs, scheduler={"queue": queue}))
    assert [job["overtaken"] for job in trace["jobs"]] == counts


def test_fragmentation():
    hosts, jobs = [{"gpus": 4, "count": 2}], [(0, 10, 3), (0, 20, 3), (1, 1, 2)]
    assert waited(jobs, hosts)[2] == {"fragmentation": 9}


def test_a_type():
    hosts = [{"gpus": 1, "type": "A"}, {"gpus": 1, "type": "B"}]
    types = {"types": Labels(np.zeros(2, np.int64), (("A",),))}
    [_, job] = tables(logged([(0, 10, 1), (1, 1, 1)], hosts, types))["jobs"]
    assert (job["waited_for"], job["accepts"]) == ({"type": 9}, ["A"])


def test_a_cap():
    jobs = [(0, 10, 1), (1, 1, 1)]
    assert waited(jobs, scheduler={"max_jobs_per_user": 1})[1] == {"cap": 9}


def test_a_failure_and_maintenance():
    faults = [{"host": 0, "at": "4s", "until": "7s"}]
    assert waited([(0, 10, 4), (1, 1, 4)], faults=faults) == [
        {"killed": 4, "failure": 3},
        {"earlier_jobs": 3, "gpus": 13},
    ]
    windows = [{"hosts": "0", "at": "0s", "until": "7s"}]
    assert waited([(1, 1, 1)], maintenance=windows) == [{"maintenance": 6}]


def test_gpus_that_are_free_before_the_scheduler_hears_so_are_the_networks():
    hosts = [{"gpus": 1, "beacon_interval": "10s"}]
    first, second = waited([(5, 10, 1), (6, 1, 1)], hosts, network={"delay": "1s"})
    assert first == pytest.approx({"network": 2}, abs=1e-3)
    assert second == pytest.approx({"network": 3, "gpus": 10}, abs=1e-3)


@pytest.mark.parametrize("queue", QUEUES)
@pytest.mark.parametrize("network", [False, True])
def test_causes_add_up_to_the_wait_and_agree_with_the_schedulers_books(monkeypatch, queue, network):
    monkeypatch.setattr(trace_tables, "_BLOCK", 50)
    monkeypatch.setattr(trace_tables, "_IN_MEMORY", 1000)
    passes, make_pass, seen = [], SchedulerNode._pass, Counter()

    def noting(scheduler):
        make_pass(scheduler)
        books, offer = scheduler._books, Offer(scheduler._books)
        state = {
            job.number: ("fits" if offer.fits(job.need) else "")
            if books.within_caps(job)
            else "cap"
            for job in scheduler._queue.waiting
        }
        passes.append((books.now, state))

    monkeypatch.setattr(SchedulerNode, "_pass", noting)
    for number in range(12):
        scenario = random_cluster(np.random.default_rng(number), queue, network, log=False)
        scenario, booked = replace(scenario, time_limit=scenario.time_limit or 3000), Counter()
        passes.clear()
        trace = tables(scenario)
        ends = [time for time, _ in passes[1:]] + [scenario.time_limit]
        for (time, state), until in zip(passes, ends, strict=False):
            booked.update(dict.fromkeys(state.items(), until - time))
        running = {run["job"] for run in trace["runs"] if run["outcome"] in ("running", "ended")}
        for job in trace["jobs"]:
            ticks = Counter({key: round(x * S) for key, x in job["waited_for"].items()})
            assert min(ticks.values(), default=1) > 0
            if job["job"] in running:
                assert ticks.total() == round(job["wait_s"] * S)
            elif job["start_s"] is None and ticks:
                assert ticks.total() == scenario.time_limit - round(job["submit_s"] * S)
            assert ticks["cap"] == booked[job["job"], "cap"]
            assert ticks["order"] <= booked[job["job"], "fits"]
            if not network:
                assert ticks["fragmentation"] + ticks["type"] <= booked[job["job"], ""]
            seen += ticks
    assert {"gpus", "cap", "type", "fragmentation", "failure"} <= set(seen)
    assert ("network" in seen) == network


@pytest.mark.parametrize("warmup", [0, 2000])
def test_thinning_keeps_the_longest_waits_with_their_runs(monkeypatch, warmup):
    jobs = [(10 * i, 1, 4) for i in range(300)]
    jobs[100], jobs[250] = (1000, 200, 4), (2500, 15, 4)
    scenario = replace(logged(jobs), warmup=warmup * S)
    full = tables(scenario)
    monkeypatch.setattr(recording, "MOST_ROWS", 40)
    thin = tables(scenario)
    kept = [job["job"] for job in thin["jobs"]]
    assert set(kept) - set(range(0, 300, 16)) - set(range(0, 300, 8)) >= {
        101,
        251 if warmup else 102,
    }
    assert len(kept) <= 40 and thin["jobs"] == [full["jobs"][job] for job in kept]
    assert thin["runs"] == [run for run in full["runs"] if run["job"] in kept]
    [cause] = thin["causes"]
    assert cause["wait_s"] == sum(x["wait_s"] for x in full["jobs"] if x["submit_s"] >= warmup)


def test_users_are_summed_up_without_the_warm_up():
    users = {"users": Labels(np.array([0, 0, 0, 1, 1]), ("ann", "bo"))}
    jobs = [(0, 10, 4), (5, 10, 4), (6, 10, 4), (7, 9000, 4), (8, 1, 4)]
    scenario = replace(logged(jobs, columns=users), warmup=S, time_limit=99 * S)
    assert [list(user.values()) for user in tables(scenario)["users"]] == [
        ["ann", 2, 0, 9.5, 14, 0],
        ["bo", 2, 1, 23, 91, 0],
    ]


def test_a_watcher_can_stop_the_explaining():
    def stop(share, frames):
        assert share == 1 and frames()
        raise KeyError

    with pytest.raises(KeyError):
        tables(logged([(0, 1, 1), (900, 1, 1)]), stop)


def test_the_runs_of_one_job_are_bounded_too(monkeypatch):
    monkeypatch.setattr(recording, "MOST_ROWS", 3)
    assert len(tables(logged([(0, 1, 5)], [{"gpus": 1, "count": 5}]))["runs"]) == 3


@pytest.mark.parametrize(
    ("warmup", "longest"), [(0, [(3, 3)]), (12, [(2, 12)]), (25, [(1, 25)]), (60, [])]
)
def test_the_longest_queue_after_the_warm_up(warmup, longest):
    scenario = replace(logged([(second, 10, 4) for second in range(4)]), warmup=warmup * S)
    assert [tuple(row.values()) for row in tables(scenario)["longest_queue"]] == longest
