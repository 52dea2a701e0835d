"""The pool's engine against theory, Tiresias and arithmetic."""

import numpy as np
import pandas as pd
import pytest
from pool_agreement import (
    SERVERS,
    TIRESIAS,
    batsim_pool,
    daly_lost_hours,
    erlang_c_wait,
    failing_pool,
    queueing_pool,
    tiresias_pool,
    tuned_interval_s,
)
from pools import DATA, checked, covering, needs_data, pool, replayed, table, with_log

from gpuvec.pool.model.log import Resample
from gpuvec.pool.model.units import DAY_TICKS, SECOND
from gpuvec.pool.results import metrics
from gpuvec.results.intervals import estimate

BLOCK = 4  # seeds, which take turns in one kernel


def test_erlang_c_has_its_textbook_values():
    assert erlang_c_wait(1, 0.5) == pytest.approx(1) and erlang_c_wait(2, 0.5) == pytest.approx(
        1 / 3
    )


def overloaded():
    client = {"interarrival": "1s", "duration": "6s", "gpus": 2}
    endless = pool(hosts=[{"gpus": 10}], clients=[client], time_limit="1000s", warmup="200s")
    return endless, pool(hosts=[{"gpus": 10}], clients=[client | {"max_jobs": 800}])


def rows_of_clients(scenario, seeds):
    shape = covering([queueing_pool(0.9), *overloaded()])
    return table(metrics.rows, scenario, seeds, shape, block=32)


@pytest.mark.parametrize("load", [0.5, 0.9])
def test_waits_match_erlang_c_and_littles_law_holds(load, optimized):
    rows = rows_of_clients(queueing_pool(load), range(1, 33))
    wait, margin = estimate(rows.wait_mean_s)
    assert abs(wait - erlang_c_wait(SERVERS, load) * SERVERS * load) < margin < 0.1 * wait
    rate = rows.jobs_submitted / 18_000
    # Only the jobs under way at the two ends of the window can set these apart.
    assert (rate * rows.wait_mean_s).mean() == pytest.approx(
        rows.queue_length_mean.mean(), rel=0.005
    )
    in_system = rows.queue_length_mean + rows.gpu_utilization * SERVERS
    assert (rate * rows.jct_mean_s).mean() == pytest.approx(in_system.mean(), rel=0.005)


def for_logs(scenario):
    """One shape for each queue, for any of the logs below."""
    room = {"hosts": 16, "most_leases": 128, "jobs": 2560, "log_rows": 2560, "spanning": True}
    room |= {"likely_leases": 128, "log_days": 32, "drawn_days": 64, "large_hosts": True}
    return covering([scenario], True, **room)


def engine_table(make, scenario):
    return table(make, scenario, shape=for_logs(scenario), block=BLOCK)


@needs_data
@pytest.mark.parametrize("name", TIRESIAS)
def test_every_start_and_end_is_tiresiass(name):
    scenario = tiresias_pool(DATA, name)
    run = engine_table if scenario.queue.name == "fifo" else replayed  # with no other to compile
    ours = run(metrics.detail, scenario)
    theirs = pd.read_csv(DATA / "tiresias" / f"{name}.csv").sort_values("job_id")
    np.testing.assert_array_equal(ours.end_s, theirs.end_time)
    whole = ours.get("preemptions", 0 * ours.job).to_numpy() == 0  # Tiresias gives first starts
    np.testing.assert_array_equal(ours.start_s[whole], theirs.start_time[whole])
    assert whole.all() == (scenario.preemption is None)


@needs_data
def test_every_start_is_that_of_batsims_easy():
    ours = replayed(metrics.detail, batsim_pool(DATA))
    theirs = pd.read_csv(DATA / "batsim-easy" / "easy_out_jobs.csv")
    assert len(ours) == 801
    np.testing.assert_allclose(ours.start_s, theirs.starting_time, atol=1e-6, rtol=0)


@pytest.mark.parametrize("minutes", [10, 60, 240])
def test_checkpoints_lose_what_dalys_formula_says(minutes, tmp_path):
    rows = table(metrics.rows, failing_pool(tmp_path, 60 * minutes), range(256), block=256)
    lost, margin = estimate(rows.lost_gpu_hours)
    assert abs(lost / daly_lost_hours(60 * minutes) - 1) < 0.05 > margin / lost
    assert set(rows.status) == {"ok"}


@pytest.mark.slow
def test_tuning_finds_dalys_best_interval(tmp_path):
    least = min(map(daly_lost_hours, range(300, 36_000, 10)))
    assert daly_lost_hours(tuned_interval_s(tmp_path)) < 1.02 * least < daly_lost_hours(600) / 2


def logged(hosts, *jobs, resample=None, time_limit=None, warmup="0", **scheduler):
    """`jobs` are (submit, duration, gpus), in seconds."""
    hosts = [{"gpus": gpus} for gpus in hosts]
    scenario = pool(hosts=hosts, scheduler=scheduler, warmup=warmup, time_limit="99d")
    ticks = [(at * SECOND, span * SECOND, gpus, span * SECOND) for at, span, gpus in jobs]
    return with_log(scenario, ticks, resample, time_limit=time_limit and time_limit * SECOND)


def run(scenario):
    [row] = checked(scenario, [1], for_logs(scenario), BLOCK, alone=True)[0].itertuples()
    return row, engine_table(metrics.detail, scenario)


def test_utilisation_is_exactly_one_when_each_job_starts_as_the_last_ends():
    row, jobs = run(logged([3], *[(0, 7, 3)] * 5))
    assert jobs.start_s.tolist() == [0, 7, 14, 21, 28]
    assert (row.gpu_utilization, row.queue_length_mean, row.run_s) == (1, 2, 35)
    assert (row.jct_mean_s, row.jct_p95_s, row.wait_mean_s) == (21, pytest.approx(33.6), 14)
    assert np.isnan([row.routed_frames, row.bus_bytes]).all()


def test_sums_of_ticks_beyond_64_bits_are_exact():
    year = 365 * 86_400
    row, _ = run(logged([8192] * 16, (0, 19 * year, 8192 * 16)))
    assert (row.gpu_utilization, row.jct_mean_s) == (1, 19 * year)
    row, _ = run(logged([1], *[(0, 19 * year, 2**30)] * 3))
    assert row.rejected_gpu_hours == pytest.approx(3 * 19 * 365 * 24 * 2**30, rel=1e-15)


def test_sums_over_jobs_are_exact_past_64_bits():
    years = 19 * 365 * 86_400 * SECOND + 1
    jobs = [(0, years, 2**30, 1)] * 30 + [(1, years, 1, 1)] * 2
    row, _ = run(with_log(pool(hosts=[{}]), jobs))
    assert row.rejected_gpu_hours == 30 * 2**30 * years / (3600 * SECOND)
    assert row.jct_p95_s == years / SECOND and row.jobs_unfinished == 1


def test_a_large_job_takes_whole_hosts_and_one_too_large_blocks_nobody():
    row, jobs = run(logged([4, 4, 4], (0, 5, 13), (0, 10, 5), (0, 10, 4), (0, 10, 1)))
    assert jobs.status.tolist() == ["rejected"] + ["completed"] * 3
    assert jobs.start_s.tolist()[1:] == [0, 0, 10] and jobs.host.tolist()[1:3] == [0, 2]
    assert (row.status, row.jobs_rejected, row.gpu_utilization) == ("ok", 1, 100 / (12 * 20))


@pytest.mark.parametrize(
    ("placement", "hosts"),
    [
        ("least_loaded", [1, 2, 1, 2]),
        ("round_robin", [0, 1, 2, 3]),
        ("first_fit", [0, 0, 1, 1]),
        ("best_fit", [3, 0, 0, 1]),
    ],
)
def test_placement(placement, hosts):
    _, jobs = run(logged([2, 4, 4, 1], *[(0, 9, 1)] * 4, placement=placement))
    assert jobs.host.tolist() == hosts


@pytest.mark.parametrize(("queue", "starts"), [("fifo", [0, 10, 15]), ("fifo_skip", [0, 22, 2])])
def test_a_job_that_does_not_fit_blocks_or_is_passed(queue, starts):
    jobs = replayed(metrics.detail, logged([4], (0, 10, 3), (1, 5, 4), (2, 20, 1), queue=queue))
    assert jobs.start_s.tolist() == starts


def test_a_log_cut_short_names_its_jobs_in_the_files_order():
    row, jobs = run(logged([1], (50, 1, 1), (2, 9, 1), (1, 5, 1), (3, 1, 1), time_limit=10))
    assert jobs.status.tolist() == ["unsubmitted", "unfinished", "completed", "unfinished"]
    np.testing.assert_array_equal(jobs.start_s, [np.nan, 6, 1, np.nan])
    assert (row.status, row.jobs_submitted, row.jobs_unfinished) == ("time_limit", 3, 2)
    assert (row.jct_mean_s, row.wait_mean_s) == (5, 2)


def test_work_is_counted_whole_and_waits_that_were_cut_off_are_stated():
    hour = 3600
    early, rejected, done = (0, hour, 1), (10, 10 * hour, 16), (20, hour // 2, 2)
    running, waiting = (30, 2 * hour, 1), [(40, hour, 4), (110, hour // 4, 4)]
    jobs = early, rejected, done, running, *waiting, (2 * hour, hour, 1)
    row, _ = run(logged([4], *jobs, time_limit=hour, warmup="5s"))
    assert (row.submitted_gpu_hours, row.rejected_gpu_hours) == (160 + 1 + 2 + 4 + 1, 160)
    assert (row.unfinished_gpu_hours, row.offered_load) == (2 + 4 + 1, 8 * hour / (4 * 100))
    assert (row.jobs_unfinished, row.jobs_waiting, row.waited_mean_s) == (3, 2, hour - 75)

    row, _ = run(logged([4], done, done))
    assert row.jobs_waiting == 0 and np.isnan([row.waited_mean_s, row.offered_load]).all()


def test_an_overload_shows_in_the_offered_load_though_the_queue_drains(optimized):
    endless, capped = overloaded()
    for scenario in endless, capped:
        rows = rows_of_clients(scenario, range(16))
        load, margin = estimate(rows.offered_load)
        assert abs(load - 1.2) < 2 * margin < 0.1
        assert set(rows.jobs_waiting > 0) == {scenario is endless}


def test_the_warm_up_is_left_out():
    row, _ = run(logged([1], (0, 6, 1), (1, 2, 1), (5, 2, 1), warmup="4s"))
    assert (row.jobs_submitted, row.jct_mean_s, row.queue_length_mean) == (1, 5, (2 + 3) / 6)


def test_resampling_keeps_days_whole_and_scales_the_load():
    day = DAY_TICKS // SECOND
    jobs = [(500, 60, 1), (900, 60, 1), (500 + 2 * day, 60, 2), (700 + 3 * day, 60, 3)]
    scenario = logged([8], *jobs, resample=Resample(draws=60, load=2000))
    rows, _ = checked(scenario, range(8), for_logs(scenario), BLOCK, alone=True)
    assert rows.jobs_submitted.nunique() > 1 and (rows.run_s < 30 * day).all()
    assert rows.jobs_submitted.mean() == pytest.approx(60, abs=3 * (60 * 0.5 / 8) ** 0.5)
    detail = engine_table(metrics.detail, scenario)
    drawn, offset = divmod(2 * detail.submit_s, day)
    assert set(zip(detail.log_job, offset, strict=True)) == {(0, 0), (1, 400), (2, 0), (3, 200)}
    assert set(detail.groupby(drawn).log_job.agg(tuple)) == {(0, 1), (2,), (3,)}


@pytest.mark.parametrize(
    ("warmup", "start", "counted", "version"),
    [(0, 0, 10, 1), (4, 4, 10, 2), (10, 10, 10, 2), (12, 10, 8, 2)],
)
def test_a_warm_up_leaves_out_as_much_of_a_late_log_when_it_is_resampled(
    warmup, start, counted, version
):
    day = DAY_TICKS // SECOND
    jobs = [(number * day, 3600, 1) for number in range(10, 20)]
    as_it_is = logged([8], *jobs, warmup=f"{warmup}d")
    resampled = logged([8], *jobs, warmup=f"{warmup}d", resample=Resample(10, 1000))
    row, detail = run(resampled)
    assert detail.submit_s.tolist() == [(start + number) * day for number in range(10)]
    assert row.jobs_submitted == run(as_it_is)[0].jobs_submitted == counted
    assert row.gpu_utilization == pytest.approx(counted / (24 * (counted - 1) + 1) / 8)
    assert (as_it_is.unchanged_since, resampled.unchanged_since) == (1, version)


def test_a_log_that_begins_at_zero_is_resampled_as_in_version_1():
    assert logged([1], (0, 1, 1), warmup="2d", resample=Resample(5, 1000)).unchanged_since == 1


def test_a_seeds_row_does_not_depend_on_its_batch():
    scenario = logged([2], (0, 7, 1), (1, 3, 2), (90_000, 1, 1), resample=Resample(50, 1000))
    together = table(metrics.rows, scenario, range(11), for_logs(scenario), BLOCK)
    assert together.iloc[7].equals(replayed(metrics.rows, scenario, [7]).iloc[0])
