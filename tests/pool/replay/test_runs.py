"""How long a run takes and what it keeps: speeds, checkpoints and limits."""

import pytest

from gpuvec.pool.results.outcome import Kind

CHECKPOINT = {"interval": "30us", "cost": "5us", "restore": "7us"}


def fault(at, until):
    return [{"host": 0, "at": f"{at}us", "until": f"{until}us"}]


def test_a_job_runs_at_the_speed_of_its_slowest_host(run):
    hosts = [{"speed": 3}, {"speed": 0.8}]
    assert run([(0, 100, 1), (50, 100, 2)], hosts=hosts).column("end") == [34, 175]


def test_a_job_with_no_limit_is_timed_on_the_slowest_host_that_it_accepts(run):
    hosts = [{"type": "fast"}, {"type": "slow", "speed": 0.5}]
    # Their limits are 120, 100 and 110.
    jobs = [(1, 60, 1), (1, 100, 1, {"types": "fast"}), (1, 5, 1, {"limit": 110})]
    replayed = run([(0, 5, 2), *jobs], hosts=hosts, scheduler={"queue": "sjf"})
    assert replayed.column("start") == [0, 20, 10, 10]


@pytest.mark.parametrize(("work", "pauses"), [(30, 0), (31, 1), (90, 2), (100, 3)])
def test_there_is_no_checkpoint_at_the_end(run, work, pauses):
    replayed = run([(0, work, 1)], hosts=[{}], scheduler={"checkpoint": CHECKPOINT})
    assert replayed.column("end") == [work + 5 * pauses]
    assert replayed.column("lost") == [5 * pauses]


@pytest.mark.parametrize(
    ("killed", "kept", "second_run"), [(34, 0, 122), (35, 30, 87), (69, 30, 87), (70, 60, 52)]
)
def test_a_killed_job_keeps_the_checkpoints_that_it_has_written(run, killed, kept, second_run):
    scheduler = {"checkpoint": CHECKPOINT}
    replayed = run(
        [(0, 100, 2)], hosts=[{"gpus": 2}], scheduler=scheduler, faults=fault(killed, 80)
    )
    lost = killed - kept + second_run - (100 - kept)
    assert replayed.column("end") == [80 + second_run]
    assert replayed.column("wait") == [80 - killed]
    assert replayed.column("lost") == [lost]
    assert replayed.outcome.tally.lost_work.tolist() == [0, 2 * lost]


def test_kept_work_is_carried_to_a_host_of_another_speed(run):
    hosts, scheduler = [{"speed": 1.25}, {"speed": 0.5}], {"checkpoint": "30us"}
    replayed = run([(0, 100, 1)], hosts=hosts, scheduler=scheduler, faults=fault(40, 50))
    assert replayed.column("end") == [40 + 2 * (100 - 37)]


def test_without_checkpoints_a_killed_run_is_lost_and_counts_as_waiting(run):
    replayed = run([(0, 100, 1)], hosts=[{}], faults=fault(60, 80))
    assert [replayed.column(name) for name in ("end", "lost", "wait")] == [[180], [60], [80]]


def test_a_run_that_is_under_way_at_the_end_has_lost_nothing(run):
    scheduler = {"checkpoint": CHECKPOINT}
    replayed = run([(0, 100, 1)], hosts=[{}], scheduler=scheduler, time_limit="90us")
    assert replayed.column("lost") == [0]


def test_only_a_run_longer_than_its_stated_limit_times_out(run):
    jobs = [(0, 100, 1, {"limit": 80}), (0, 100, 1, {"limit": 115}), (0, 100, 1)]
    scheduler = {"kill_at_limit": True, "checkpoint": CHECKPOINT}
    replayed = run(jobs, hosts=[{"gpus": 3}], scheduler=scheduler)
    assert replayed.column("end") == replayed.column("settled") == [80, 115, 115]
    assert replayed.column("timed_out") == [1, 0, 0]
    assert replayed.column("lost") == [20, 15, 15]
    assert replayed.outcome.tally.timed_out == 1
    assert not replayed.of(Kind.KILL)


def test_a_limit_holds_for_each_run_anew(run):
    scheduler = {"kill_at_limit": True}
    replayed = run(
        [(0, 99, 1, {"limit": 50})], hosts=[{}], scheduler=scheduler, faults=fault(40, 45)
    )
    assert (replayed.column("end"), replayed.column("lost")) == ([95], [90])


def test_by_default_a_job_outlives_its_limit(run):
    assert run([(0, 100, 1, {"limit": 80})], hosts=[{}]).column("end") == [100]
