"""Carried jobs, and logs that are resampled by week."""

from gpuvec.pool.model.log import Resample
from gpuvec.pool.model.scenario import Purpose
from gpuvec.pool.model.units import DAY_TICKS
from gpuvec.runtime.draws import draw

CARRIED = {"carried": True}


def test_a_carried_job_comes_first_in_its_tick_and_no_result_counts_it(run):
    replayed = run([(5, 10, 1), (5, 30, 1, CARRIED)], hosts=[{}])
    assert (replayed.column("origin"), replayed.column("start")) == ([1, 0], [5, 35])
    tally = replayed.outcome.tally
    assert (tally.jct.count, tally.jct.total[1], tally.wait.total[1]) == (1, 40, 30)
    assert tally.accepted_work.tolist() == [0, 10]


def test_a_resampled_log_begins_with_its_carried_jobs_once(run):
    jobs = [(900, 1, 1), (900, 50, 1, CARRIED), (100, 50, 1, CARRIED), (907, 1, 1)]
    replayed = run(jobs, resample=Resample(draws=2, load=1000), hosts=[{}])
    assert replayed.column("origin") == [2, 1, 0, 3, 0, 3]
    assert replayed.column("submit") == [0, 0, 1, 8, DAY_TICKS + 1, DAY_TICKS + 8]


def test_weeks_are_drawn_whole_and_a_short_one_is_filled_from_another(run):
    jobs = [(day * DAY_TICKS, 1, 1) for day in range(17)]  # two weeks and three days
    replayed = run(jobs, resample=Resample(draws=70, load=1000, by_week=True), hosts=[{}])
    weeks = [draw(1, Purpose.DAY, week, 0) * 3 >> 32 for week in range(10)]
    expected = []
    for index, week in enumerate(weeks):
        rest = week if week < 2 else draw(1, Purpose.DAY, index, 1) >> 31
        expected += [*range(7 * week, 7 * week + 3), *range(7 * rest + 3, 7 * rest + 7)]
    assert set(weeks) == {0, 1, 2}
    assert replayed.column("origin") == expected
