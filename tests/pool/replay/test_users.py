"""Users' caps, Slurm's priority and fair share."""

import pytest

from gpuvec.pool.model.units import SECOND
from gpuvec.pool.policies.base import FACTOR_BITS
from gpuvec.pool.replay.fair_share import FairShare
from gpuvec.pool.results.outcome import Kind

ANN, BOB = {"user": "ann"}, {"user": "bob"}
UNWEIGHTED = {f"{name}_weight": 0 for name in ("priority", "fair_share", "age", "size")}


def priority(**keys):
    return {"queue": "priority"} | UNWEIGHTED | keys


@pytest.mark.parametrize(
    "queue", ["fifo", "fifo_skip", "sjf", "backfill", "priority", "srtf", "las"]
)
@pytest.mark.parametrize("cap", [{"max_gpus_per_user": 3}, {"max_jobs_per_user": 1}])
def test_a_job_at_its_users_cap_holds_up_nobody(run, queue, cap):
    jobs = [(0, 10, 2, ANN), (1, 5, 2, ANN), (2, 20, 2, BOB)]
    replayed = run(jobs, hosts=[{"gpus": 4}], scheduler={"queue": queue} | cap)
    assert replayed.column("start") == [0, 10, 2]


def test_a_job_larger_than_its_users_cap_is_rejected(run):
    users = [{"name": "ann", "max_gpus": 2}]
    replayed = run([(0, 10, 3, ANN), (0, 10, 3, BOB)], hosts=[{"gpus": 4}], users=users)
    assert replayed.of(Kind.REJECT) == [(0, Kind.REJECT, 0, 0, 0)]


def test_a_cap_counts_the_gpus_that_jobs_use_and_not_those_that_they_book(run):
    jobs = [(0, 10, gpus) for gpus in (3, 0.5, 0.5, 0.1)]
    scheduler = {"sharing": True, "max_gpus_per_user": 4}
    replayed = run(jobs, hosts=[{"count": 3, "gpus": 2}], scheduler=scheduler)
    assert replayed.column("start") == [0, 0, 0, 10]


@pytest.mark.parametrize(
    ("keys", "starts"),
    [
        ({}, [100, 110, 120]),
        ({"priority_weight": 1000}, [120, 100, 110]),
        ({"size_weight": 1000}, [110, 120, 100]),
        ({"size_weight": 1000, "favor_small": True}, [100, 110, 120]),
        # At 100 their priorities are 990, 500 + 400 and 100 + 200.
        ({"priority_weight": 400, "age_weight": 1000, "max_age": "100us"}, [100, 110, 120]),
        # And now 1000, 1000 + 400 and 200 + 200. At 110, the last has 400 + 200.
        ({"priority_weight": 400, "age_weight": 1000, "max_age": "50us"}, [110, 100, 120]),
    ],
)
def test_the_weights_decide_the_order(run, keys, starts):
    jobs = [(0, 100, 4), (1, 10, 3, {"priority": -2}), (50, 10, 3, {"priority": 2}), (90, 10, 4)]
    replayed = run(jobs, hosts=[{"gpus": 4}], scheduler=priority(**keys))
    assert replayed.column("start")[1:] == starts


def test_priority_backfills_behind_its_own_first_job(run):
    jobs = [(0, 100, 1), (1, 10, 2, {"priority": 1}), (2, 99, 1), (2, 98, 1)]
    replayed = run(jobs, hosts=[{"gpus": 2}], scheduler={"queue": "priority"})
    assert replayed.column("start") == [0, 100, 110, 2]


@pytest.mark.parametrize(("half_life", "starts"), [("1h", [160, 150]), ("10s", [150, 160])])
def test_the_user_with_less_recent_usage_goes_first(run, half_life, starts):
    jobs = [(0, 100, ANN), (100, 50, BOB), (101, 10, ANN), (101, 10, BOB)]
    jobs = [(at * SECOND, span * SECOND, 1, user) for at, span, user in jobs]
    replayed = run(jobs, hosts=[{}], scheduler={"queue": "priority", "half_life": half_life})
    assert replayed.column("start")[2:] == [start * SECOND for start in starts]


def factors(usage, now, users):
    return [usage.factors(now)(user) / 2**FACTOR_BITS for user in range(users)]


def test_usage_halves_in_each_half_life(scenario_of):
    jobs = [(0, 1, 1, ANN), (0, 1, 1, BOB)]
    usage = FairShare(scenario_of(jobs, hosts=[{}], scheduler={"half_life": "1000us"}))
    assert factors(usage, 0, 2) == [1, 1]
    for user, start in (0, 300), (1, 1300):
        usage.hold(user, 1, start)
        usage.hold(user, -1, start + 1000)
    # Each has half of the shares. Ann has a third of the usage, for as long as any is left.
    for now in 2300, 7777:
        assert factors(usage, now, 2) == pytest.approx([2 ** (-2 / 3), 2 ** (-4 / 3)], abs=1e-6)
    assert factors(usage, 10**6, 2) == [1, 1]


def test_the_worked_example_of_slurms_classic_fair_share(scenario_of):
    tree = [("A", None, 40), ("D", None, 60), ("B", "A", 30), ("C", "A", 10)]
    tree += [("E", "D", 25), ("F", "D", 35)]
    accounts = [{"name": name, "parent": parent, "shares": own} for name, parent, own in tree]
    users = [{"name": f"user{number}", "account": own} for number, own in enumerate("BCCEF", 1)]
    users.append({"name": "others", "shares": 0})
    jobs = [(0, 1, 1, {"user": user["name"]}) for user in users]
    usage = FairShare(scenario_of(jobs, hosts=[{}], users=users, accounts=accounts))
    for user, gpus in enumerate([20, 25, 0, 25, 0, 30]):
        usage.hold(user, gpus, 0)
    expected = [0.408479, 0.022097, 0.125, 0.5, 0.749154, 0]
    assert factors(usage, 3600 * SECOND, 6) == pytest.approx(expected, abs=2e-6)
