"""Maintenance, and the hosts and GPUs that backfill counts on."""

import pytest

from gpuvec.pool.model.scenario import Purpose
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw, exponential

BACKFILL = {"queue": "backfill", "placement": "first_fit"}


def windows(host, *spans):
    return [{"host": host, "at": f"{at}us", "until": until and f"{until}us"} for at, until in spans]


def test_a_drained_host_keeps_its_jobs_and_gets_no_new_ones(run):
    maintenance = windows(0, (10, 30), (30, 40), (35, 50))
    replayed = run([(0, 20, 1), (10, 5, 1)], hosts=[{"gpus": 2}], maintenance=maintenance)
    assert replayed.of(Kind.DRAIN, Kind.UNDRAIN, Kind.KILL, Kind.LOST) == [
        (10, Kind.DRAIN, 0, 0, 0),
        (50, Kind.UNDRAIN, 0, 0, 0),
    ]
    assert replayed.column("end") == [20, 55]


@pytest.mark.parametrize(("fault", "drain"), [(20, 40), (40, 20)])
def test_a_host_opens_when_it_is_both_known_and_undrained(run, fault, drain):
    outages = {"faults": windows(0, (0, fault)), "maintenance": windows(0, (0, drain))}
    assert run([(1, 5, 1)], hosts=[{}], **outages).column("start") == [40]


@pytest.mark.parametrize(
    "outages",
    [
        {"faults": windows(1, (0, 100))},
        {"faults": windows(1, (0, 30), (30, 100))},
        {"maintenance": windows(1, (0, 100))},
        {"faults": windows(1, (0, 30)), "maintenance": windows(1, (0, 100))},
    ],
)
def test_backfill_reserves_for_a_job_that_waits_for_a_host_to_return(run, outages):
    jobs = [(1, 10, 4), (2, 99, 1), (2, 98, 1)]
    replayed = run(jobs, hosts=[{"count": 2, "gpus": 2}], scheduler=BACKFILL, **outages)
    assert replayed.column("start") == [100, 110, 2]


def test_backfill_reserves_nothing_if_the_host_is_never_back(run):
    faults = windows(1, (0, None))
    replayed = run(
        [(1, 10, 2), (2, 999, 1)], hosts=[{"count": 2}], scheduler=BACKFILL, faults=faults
    )
    assert replayed.column("start") == [-1, 2]


def test_backfill_is_told_when_a_random_fault_ends(run):
    fails = exponential(draw(1, Purpose.FAILURE, 1, 0), 10**6)
    lasts = exponential(draw(1, Purpose.REPAIR, 1, 0), 10**4)
    jobs = [(fails, 1, 2), (fails, lasts + 1, 1), (fails, lasts, 1)]
    replayed = run(jobs, hosts=[{}, {"mtbf": "1s", "mttr": "10ms"}], scheduler=BACKFILL)
    assert replayed.column("start") == [fails + lasts, fails + lasts + 1, fails]


def test_a_drained_host_returns_without_the_gpus_that_are_due_later(run):
    jobs = [(0, 200, 1), (2, 10, 4), (3, 198, 1), (3, 197, 1)]
    hosts, maintenance = [{"count": 2, "gpus": 2}], windows(0, (1, 100))
    replayed = run(jobs, hosts=hosts, scheduler=BACKFILL, maintenance=maintenance)
    assert replayed.column("start") == [0, 200, 210, 3]


def test_a_shadow_time_in_the_past_lets_nothing_take_reserved_gpus(run):
    jobs = [(0, 100, 1, {"limit": 10}), (20, 10, 2), (21, 1, 1)]
    assert run(jobs, hosts=[{"gpus": 2}], scheduler=BACKFILL).column("start") == [0, 100, 110]


def test_a_late_job_may_have_hosts_of_a_type_that_the_first_does_not_accept(run):
    hosts = [{"gpus": 2, "type": "A"}, {"gpus": 2, "type": "B"}]
    jobs = [(0, 50, 1), (1, 10, 2, {"types": "A"}), (2, 99, 1)]
    replayed = run(jobs, hosts=hosts, scheduler=BACKFILL)
    assert (replayed.column("start"), replayed.column("host")) == ([0, 50, 2], [0, 0, 1])


def test_a_late_share_keeps_off_a_reserved_host(run):
    jobs = [(0, 50, 0.3), (1, 10, 1), (2, 49, 0.3), (2, 48, 0.3)]
    replayed = run(jobs, hosts=[{}], scheduler=BACKFILL | {"sharing": True})
    assert replayed.column("start") == [0, 50, 60, 2]


def test_a_shared_gpu_stays_due_at_the_time_of_a_lease_that_has_left_it(run):
    jobs = [(0, 5, 0.3, {"limit": 90}), (0, 50, 0.3), (10, 10, 2), (10, 80, 1)]
    replayed = run(jobs, hosts=[{"gpus": 2}], scheduler=BACKFILL | {"sharing": True})
    assert replayed.column("start") == [0, 0, 90, 10]
