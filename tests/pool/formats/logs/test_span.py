"""Jobs that reach over a log's beginning or its end."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

import gpuvec
from gpuvec import InputError, InputWarning

S, HOUR, DAY = 10**6, 3600, 86_400
T = int(datetime(2024, 3, 1, tzinfo=UTC).timestamp())
CLOCKS = {
    "unix": lambda time: T + time,
    "plain": lambda time: 20 * DAY + time,
    "local": lambda time: datetime.fromtimestamp(T + time, UTC).replace(tzinfo=None).isoformat(),
    "zoned": lambda time: datetime.fromtimestamp(T + time, UTC).isoformat(),
}
AROUND = [(-900, -800, -1), (-500, -400, 600), (-300, 50, 250), (0, 0, 70), (40, 60, 90)]
DAILY = [(at, at, at + 3 * HOUR) for at in range(HOUR, 30 * DAY, DAY + 60)]
CENSORED = "name,gpus,submit,start,end\na,1,,,\nb,2,,,7200\nc,4,1800,3600,\nd,1,1800,1800,5400\n"


def export(jobs, clock="unix"):
    """Of jobs with these submissions, starts and ends, in seconds from the first of March."""
    rows = (",".join(str(CLOCKS[clock](int(time))) for time in job) + ",1,2000\n" for job in jobs)
    return "submit,start,end,gpus,limit\n" + "".join(rows)


def steady(seed, daily, days, hours, since):
    """What a cluster that has run for `since` days would export for the next `days`."""
    rng = np.random.default_rng(seed)
    submit = rng.uniform(-since * DAY, days * DAY, daily * (days + since))
    end = submit + hours * HOUR * rng.lognormal(-1.125, 1.5, len(submit))
    return np.stack([submit, submit, end], axis=1)[end > 1]


@pytest.mark.parametrize(
    ("clock", "begin"),
    [
        ("unix", T),
        ("unix", "2024-03-01T01:00+01:00"),
        ("plain", "20d"),
        ("local", "2024-03-01"),
        ("zoned", "2024-03-01T00:00Z"),
    ],
)
def test_a_given_beginning(read, clock, begin):
    log = read(export(AROUND, clock), begin=begin)
    assert log.submit.tolist() == [0, 1, 1, 40 * S]
    assert (log.duration // S).tolist() == [600, 200, 70, 30]
    assert (log.limit // S).tolist() == [1600, 2000, 2000, 2000]
    assert log.carried.tolist() == [True, True, False, False]
    assert log.recorded_wait.tolist() == [-1, -1, 0, 20 * S]
    assert (log.skipped, log.skipped_gpu_hours) == ({"ended before the log began": 1}, 0)


def test_a_beginning_before_every_job(read):
    log = read(export(AROUND), begin=T - 1000)
    assert (log.submit[0], log.carried) == (100 * S, None)


def test_without_starts_a_job_is_taken_to_have_started_at_once(read):
    log = read("submit,duration,gpus\n10,100,1\n70,5,1\n", begin=50)
    assert ((log.submit // S).tolist(), (log.duration // S).tolist()) == ([0, 20], [60, 5])


@pytest.mark.parametrize(
    ("clock", "begin", "problem"),
    [
        ("unix", "2024-03-01", "like 1709250300, or as a date with its UTC offset"),
        ("local", T, "not on the log's clock; write it like 2024-02-29T23:45:00"),
        ("local", "soon", "not on the log's clock"),
        ("local", "01/03/2024", "date_order"),
        ("local", "2024-03-02", "from 2024-02-29T23:45:00 to 2024-03-01T00:00:40"),
        ("unix", 0, "give a time among those"),
        ("plain", -1, "give a time among those"),
        ("plain", "1e400", "give a time among those"),
    ],
)
def test_a_wrong_beginning(read, clock, begin, problem):
    with pytest.raises(InputError, match=f"log.txt: 'begin' is .*{problem}"):
        read(export(AROUND, clock), begin=begin)


@pytest.mark.parametrize("clock", ["unix", "local", "zoned"])
def test_one_old_job_does_not_stretch_a_sparse_log(read, said, clock):
    text = export([(-14 * DAY, -DAY, 2 * DAY), *DAILY], clock)
    log = read(text)
    assert (log.days, log.carried.sum(), log.duration[0]) == (30, 1, 47 * HOUR * S)
    assert log.revised
    [shown] = re.findall(r"begin at (\S+), with 1 job already there .*'begin'", "".join(said))
    assert read(text, begin=shown).submit.tolist() == log.submit.tolist() and not said
    log = read(text, begin=False)
    assert (log.days, log.carried, log.revised, said) == (44, None, False, [])


def test_resampling_draws_only_the_logs_own_days(tmp_path):
    (path := tmp_path / "jobs.csv").write_text(export([(-14 * DAY, -DAY, 2 * DAY), *DAILY]))
    content = {"hosts": [{"gpus": 8}], "jobs": {"file": str(path), "resample": True}}
    with pytest.warns(InputWarning, match="1 job already there"):
        assert gpuvec.load(content).log.resample.draws == 30
    assert gpuvec.load(content, {"jobs.begin": False}).log.resample.draws == 44


def test_an_old_job_that_ends_before_any_other_comes(read):
    log = read(export([(-14 * DAY, -DAY, 600), *DAILY]))
    assert (log.days, log.carried.sum(), log.submit[1] // S) == (30, 1, 3001)


@pytest.mark.parametrize("seed", range(3))
def test_a_busy_log_is_cut_within_hours_of_its_beginning(read, seed):
    log = read(export(jobs := steady(seed, daily=2000, days=4, hours=4, since=30)))
    found = jobs[log.counted, 0].min()
    assert log.carried.sum() > 100 and -6 * HOUR < found < HOUR


@pytest.mark.parametrize(("daily", "hours"), [(1, 100), (5, 48), (300, 8)])
def test_a_complete_log_is_left_as_it_is(read, said, daily, hours):
    for seed in range(5):
        log = read(export(steady(seed, daily, days=30, hours=hours, since=0)))
        assert (log.carried, log.revised, said) == (None, False, [])


def test_a_queue_behind_one_long_job_is_no_cut(read):
    queue = [(2 * DAY + job, 3 * DAY + job, 3 * DAY + job + 1) for job in range(50)]
    assert read(export([(0, 0, 3 * DAY), *queue])).carried is None


def test_plain_numbers_keep_their_own_beginning(read, said):
    log = read(export([(-14 * DAY, -DAY, 2 * DAY), *DAILY], "plain"))
    assert (log.submit[0], log.carried, log.revised) == (6 * DAY * S, None, False)
    assert f'"begin": "{20 * DAY + HOUR}"' in said[0]


def test_blank_times_are_those_outside_the_log(read, said):
    log = read(CENSORED)
    assert (log.ids, log.carried.tolist()) == (("b", "d"), [True, False])
    assert (log.duration[0], log.skipped_gpu_hours, log.revised) == (7200 * S, 6, True)
    assert re.search(r"running: 2 \(first on line 2, 6 GPU-hours\).* 54.5%.*keep_running", said[1])

    log = read(CENSORED, keep_running=True)
    assert (log.submit // S).tolist() == [0, 0, 1800, 1800]
    assert (log.duration // S).tolist() == [7200, 7200, 3600, 3600]
    assert (log.carried.sum(), log.skipped, log.skipped_gpu_hours) == (2, {}, 0)

    log = read(CENSORED, begin=False)
    assert (log.skipped, log.skipped_gpu_hours) == ({"no submit time": 1, "still running": 2}, 10)
    assert not log.revised


def test_a_job_that_is_over_is_not_kept_running(read):
    text = "submit,start,end,gpus,state\n0,0,90,1,done\n0,10,,1,Failed\n0,20,,1,Running\n"
    log = read(text, keep_running=True)
    assert ((log.duration // S).tolist(), log.skipped) == ([90, 70], {"no duration": 1})


def test_steps_and_repeats_hold_no_gpu_hours(read):
    rows = [
        f"1|{T}|{T}|01:00:00|RUNNING|gres/gpu=1",
        f"2|{T}|{T}|01:00:00|RUNNING|gres/gpu=8",
        f"1|{T}|{T}|02:00:00|COMPLETED|gres/gpu=1",
        f"2|{T}|{T}|03:00:00|RUNNING|gres/gpu=8",
        f"2.0|{T}|{T}|03:00:00|RUNNING|gres/gpu=8",
    ]
    text = "\n".join(["JobID|Submit|Start|Elapsed|State|AllocTRES", *rows])
    log = read(text)
    assert log.skipped == {"job step": 1, "still running": 1, "listed twice": 2}
    assert log.skipped_gpu_hours == 24
    assert (read(text, keep_running=True).duration // S).tolist() == [2 * HOUR, 3 * HOUR]


def test_a_skipped_row_need_not_be_readable(read, said):
    text = "submit,duration,gpus,state\n0,5,1,done\n0,5,many,running\n"
    assert len(read(text)) == 1
    assert re.search("line 3: 'many' .* GPU-hours of skipped rows are not counted", said[0])
    with pytest.raises(InputError, match="line 3: 'many'"):
        read(text, keep_running=True)
