"""Who is preempted and what that costs, under `priority`, `srtf` and `las`."""

import pytest

from gpuvec.pool.results.outcome import Kind

BY_PRIORITY = {"queue": "priority", "preemption": True, "placement": "first_fit"}


def own(priority):
    return {"priority": priority}


def las(*thresholds, **keys):
    return {"queue": "las", "thresholds": [f"{each}us" for each in thresholds]} | keys


def victims(replayed):
    return [(event.time_us, event.subject) for event in replayed.of(Kind.PREEMPT)]


def test_a_victim_stops_on_all_its_hosts_and_returns_to_the_queue(run):
    replayed = run([(0, 100, 2), (40, 10, 1, own(1))], hosts=[{"count": 2}], scheduler=BY_PRIORITY)
    assert [event for event in replayed.events if event[::2][:2] == (40, 0)] == [
        (40, Kind.QUEUE, 0, 0, 0),
        (40, Kind.PREEMPT, 0, 0, 1),
        (40, Kind.PREEMPT, 0, 1, 1),
    ]
    assert replayed.column("end") == [110, 50]
    assert replayed.column("wait") == [10, 0]
    assert (replayed.column("preemptions"), replayed.column("restarts")) == ([1, 0], [0, 0])
    assert replayed.outcome.tally.preemptions == 1


@pytest.mark.parametrize(
    ("mode", "checkpoint", "end", "lost"),
    [
        ("suspend", None, 50 + 3 + 60, 3),
        ("requeue", None, 50 + 3 + 100, 40 + 3),
        ("suspend", {"interval": "30us", "cost": "4us"}, 50 + 3 + 64 + 8, 4 + 3 + 8),
        ("requeue", {"interval": "30us", "cost": "4us"}, 50 + 3 + 70 + 8, 10 + 3 + 8),
        ("suspend", {"interval": "30us", "cost": "20us"}, 50 + 3 + 70 + 40, 10 + 3 + 40),
    ],
)
def test_what_a_victim_keeps(run, mode, checkpoint, end, lost):
    keys = {"preemption": {"mode": mode, "resume": "3us"}, "checkpoint": checkpoint}
    replayed = run([(0, 100, 1), (40, 10, 1, own(1))], hosts=[{}], scheduler=BY_PRIORITY | keys)
    assert (replayed.column("end")[0], replayed.column("lost")[0]) == (end, lost)


def test_the_delay_is_that_of_the_latest_run(run):
    keys = {"preemption": {"resume": "3us"}, "checkpoint": {"restore": "7us"}}
    jobs, faults = [(0, 100, 1), (40, 10, 1, own(1))], [{"host": 0, "at": "60us", "until": "70us"}]
    replayed = run(jobs, hosts=[{}], scheduler=BY_PRIORITY | keys, faults=faults)
    assert replayed.column("end")[0] == 70 + 7 + 60


def test_no_lease_is_preempted_that_the_job_could_do_without(run):
    # Job 2 is the first in line, but its one GPU is of no use to a job of two.
    jobs = [(0, 99, 2, own(1)), (1, 99, 1, own(9)), (1, 99, 1), (5, 10, 2, own(5))]
    replayed = run(jobs, hosts=[{"count": 2, "gpus": 2}], scheduler=BY_PRIORITY)
    assert victims(replayed) == [(5, 0)]


def test_of_equals_the_latest_are_preempted(run):
    jobs = [(0, 99, 1)] * 3 + [(5, 10, 2, own(1))]
    assert victims(run(jobs, hosts=[{"gpus": 3}], scheduler=BY_PRIORITY)) == [(5, 1), (5, 2)]


@pytest.mark.parametrize(
    ("jobs", "keys"),
    [
        ([(0, 50, 2), (5, 10, 1, own(1))], {"scheduler": {"queue": "priority"}}),
        ([(0, 50, 2, own(1)), (5, 10, 1, own(1))], {}),
        ([(0, 50, 1), (0, 50, 1, own(2)), (5, 10, 2, own(1))], {}),
        ([(0, 50, 0.5), (5, 10, 2, own(1))], {"scheduler": BY_PRIORITY | {"sharing": True}}),
        ([(0, 50, 2), (5, 10, 1, own(1))], {"maintenance": [{"host": 0, "at": "1us"}]}),
        ([(0, 50, 1), (0, 50, 1, own(3)), (4, 10, 2, own(2)), (5, 10, 1, own(1))], {}),
    ],
    ids=["off", "equal", "not enough", "a share", "drained", "not first"],
)
def test_when_nothing_is_preempted(run, jobs, keys):
    replayed = run(jobs, **{"hosts": [{"gpus": 2}], "scheduler": BY_PRIORITY} | keys)
    assert not victims(replayed)
    assert not 0 <= replayed.column("start")[-1] < 50


@pytest.mark.parametrize(("submit", "preempted"), [(1000, []), (1020, [(1037, 0)])])
def test_a_job_is_safe_while_its_grant_is_on_the_bus(run, submit, preempted):
    # The first is granted at 1009. The second's request arrives at 1017, before the LeaseGrant, or
    # else at 1037, behind both LeaseGrants and the JobStart.
    jobs = [(1000, 500, 1), (submit, 10, 1, own(1))]
    assert victims(run(jobs, network={}, hosts=[{}], scheduler=BY_PRIORITY)) == preempted


@pytest.mark.parametrize(("duration", "ends"), [(59, [159, 99]), (60, [100, 160])])
def test_srtf_preempts_a_job_with_more_time_left(run, duration, ends):
    replayed = run([(0, 100, 1), (40, duration, 1)], hosts=[{}], scheduler={"queue": "srtf"})
    assert replayed.column("end") == ends


def test_srtf_goes_by_stated_limits_and_counts_work_at_its_speed(run):
    # At 40 the first has done 80 of the 90 that it requests, though it needs 400.
    jobs = [(0, 400, 1, {"limit": 90}), (40, 10, 1), (41, 6, 1)]
    replayed = run(jobs, hosts=[{"speed": 2}], scheduler={"queue": "srtf"})
    assert victims(replayed) == [(41, 0)]
    assert replayed.column("end") == [203, 208, 44]


def test_srtf_passes_over_a_job_that_cannot_start(run):
    jobs = [(0, 10, 1), (1, 20, 2), (2, 99, 1)]
    replayed = run(jobs, hosts=[{"gpus": 2}], scheduler={"queue": "srtf"})
    assert victims(replayed) == [(10, 2)]
    assert replayed.column("end") == [10, 30, 121]


def test_las_takes_turns_at_each_threshold(run):
    replayed = run([(0, 50, 1), (1, 50, 1)], hosts=[{}], scheduler=las(10, 30))
    assert victims(replayed) == [(10, 0), (20, 1), (40, 0), (60, 1)]
    assert replayed.column("end") == [80, 100]


def test_las_resumes_an_interrupted_job_before_one_that_has_not_begun_its_level(run):
    # Job 1 waits in level 1 from 20. Job 0 is 5 into that level when job 2 takes its place.
    replayed = run([(0, 30, 1), (1, 30, 1), (25, 5, 1)], hosts=[{}], scheduler=las(10))
    assert victims(replayed) == [(10, 0), (20, 1), (25, 0)]
    assert replayed.column("end") == [45, 65, 30]


def test_las_preempts_the_job_that_began_its_level_last(run):
    # Job 1 reaches level 1 at 6, and job 0, with half as many GPUs, at 11.
    jobs = [(0, 99, 1), (0, 99, 2), (20, 5, 1)]
    replayed = run(jobs, hosts=[{"gpus": 3}], scheduler=las(11, gpu_time=True))
    assert victims(replayed) == [(20, 0)]


@pytest.mark.parametrize(("gpu_time", "demoted"), [(False, 10), (True, 4)])
def test_las_may_count_service_in_gpu_time(run, gpu_time, demoted):
    replayed = run(
        [(0, 50, 3), (1, 2, 1)], hosts=[{"gpus": 3}], scheduler=las(10, gpu_time=gpu_time)
    )
    assert victims(replayed) == [(demoted, 0)]


def test_a_demotion_renews_the_runs_patience(run, scenario_of):
    keys = {"hosts": [{}], "scheduler": las(10), "faults": [{"host": 0, "at": "15us"}]}
    jobs = [(0, 50, 1)]
    assert run(jobs, **keys).outcome.end == 10 + scenario_of(jobs, **keys).patience
