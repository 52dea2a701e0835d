"""`gpuvec size` on a resampled log, beside that log as it was."""

import json
import warnings

import pytest
from sweeping import write_queue

import gpuvec

DAY = 86400
SIZE = "size queue.json --vary hosts.0.count=1..8 --until wait_mean_s<2h"
VARY = {"hosts.0.count": (1, 8)}


def write_pool(folder, resample=True, days=range(28), **host):
    """Days 10 to 13 each bring a job of four days, and the others one of an hour.

    As it was, the log needs four GPUs for no job to wait. With three, the last long job waits for
    a day, which is 0.86 h in the mean; and so on. Drawn days seldom put the four in a row.
    """
    lines = [f"{(5 + day) * DAY},{4 * DAY if 10 <= day < 14 else 3600},1" for day in days]
    (folder / "log.csv").write_text("\n".join(["submit,duration,gpus", *lines]))
    keys = {"clients": [], "jobs": {"file": "log.csv", "resample": resample}, "time_limit": None}
    return write_queue(folder, hosts=[{"gpus": 1, **host}], **keys)


def as_it_was(path, count, seeds=1):
    with warnings.catch_warnings(action="ignore"):
        scenario = gpuvec.load(path, {"jobs.resample": None, "hosts.0.count": count})
        return gpuvec.run(scenario, seeds).wait_mean_s


def test_a_log_that_misses_at_the_answer_gets_its_own(command, tmp_path):
    path = write_pool(tmp_path)
    line = SIZE.replace("2h", "30min")
    found = json.loads(command(f"{line} --json").out)
    assert (found["value"], found["log"]["value"], found["log_needs"]["value"]) == (3, 3, 4)
    assert found["log"]["wait_mean_s"] == as_it_was(path, 3)[0] > 1800
    assert not found["log"]["meets"] and found["log"]["missed_bound"] is None
    assert found["log_needs"]["meets"] and found["log_needs"]["wait_mean_s"] < 1800
    done = command(line)
    assert "The log as it was misses the target at 3" in done.out and not done.err
    assert "It needs hosts.0.count=4." in done.out and "the log as it was" in done.out
    assert "try --set jobs.resample=week." in done.out
    assert "No value up to 3 is enough for it." in command(line.replace("..8", "..3")).out


def test_a_log_that_meets_the_target_says_so(tmp_path):
    sized = gpuvec.size(write_pool(tmp_path), VARY, "wait_mean_s<1s", miss=0.05)
    assert sized.log.meets and sized.log == sized.log_needs and sized.log.value == sized.value
    assert f"meets the target at {sized.value} too" in sized.verdict[-1]


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
def test_a_share_allows_some_seeds_to_be_cut_short_where_a_mean_does_not(tmp_path):
    path, limit = write_pool(tmp_path), {"time_limit": "30d"}
    arguments = gpuvec.load(path, limit), VARY, "wait_mean_s<30d"
    assert gpuvec.size(*arguments).value is None
    sized = gpuvec.size(*arguments, miss=0.5)
    rows = gpuvec.run(gpuvec.load(path, limit | {"hosts.0.count": sized.value}), 64)
    assert 0 < sized.missed == (rows.status != "ok").mean() < sized.missed_bound <= 0.5


def test_the_whole_log_runs_and_other_loads_and_spans_are_named(tmp_path):
    scenario = gpuvec.load(write_pool(tmp_path, {"load": 2, "days": 3}), {"time_limit": "8d"})
    logged = scenario.as_logged
    assert "2 times its load and 3 days for its 28" in logged.unlike
    assert "jobs.resample.by=week" in logged.advice
    original = gpuvec.load(tmp_path / "queue.json", logged.settings)
    assert original.time_limit is original.as_logged is None
    assert original.warmup == original.log.first > 0


@pytest.mark.parametrize(
    "resample, days", [("week", range(28)), (True, range(13)), ({"load": 0.5}, range(28))]
)
def test_weeks_are_suggested_only_where_they_could_help(tmp_path, resample, days):
    assert not gpuvec.load(write_pool(tmp_path, resample, days)).as_logged.advice


def test_the_log_is_left_out_where_the_resampling_is_what_varies(tmp_path):
    path = write_pool(tmp_path, {}, count=8)
    sized = gpuvec.size(path, {"jobs.resample.days": (20, 28)}, "wait_mean_s<1h", seeds=8)
    assert sized.value == 20 and sized.log is None


def test_with_random_failures_the_log_runs_on_all_the_seeds(tmp_path):
    path = write_pool(tmp_path, mtbf="200d", mttr="1h")
    sized = gpuvec.size(path, VARY, "wait_mean_s<4h", seeds=8)
    assert sized.log.mean == pytest.approx(as_it_was(path, sized.value, 8).mean())
    assert sized.log.missed_bound and "with its random failures" in " ".join(sized.verdict)


def test_identical_seeds_are_one_observation(command, tmp_path):
    write_pool(tmp_path, None)
    found = json.loads(command(f"{SIZE} --seeds 64 --json").out)
    assert found["missed"] == 0 and found["missed_bound"] is found["log"] is None
    done = command(f"{SIZE} --seeds 64 --miss 5%")
    assert done.status == 2 and "one observation" in done.err and "jobs.resample=true" in done.err

    write_pool(tmp_path, days=[0])  # which only the runs show to be alike
    assert "confidence" not in command(SIZE).out
    done = command(f"{SIZE} --miss 5%")
    assert done.status == 2 and "one observation" in done.err
