"""Which variant a report picks, on rows whose true means are known."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpuvec
from gpuvec.results.intervals import Estimate, estimate, paired_change
from gpuvec.studies.report.decision import Contest, Influence, Outcome
from gpuvec.studies.report.json_lines import read_lines
from gpuvec.studies.report.statistics import Analysis
from gpuvec.studies.report.words import Scale, percent

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
METRIC = "completion_us"


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write(values, points=None, alike=False, **more):
    """`values` is by variant and seed."""
    points = points or [{"v": at} for at in range(len(values))]
    rows = [
        {"scenario": "incast", "seed": seed, "status": "ok", METRIC: value, **point, **more}
        | {"digest": f"{at:08x}{0 if alike else seed:08x}"}
        for at, (point, own) in enumerate(zip(points, values, strict=True))
        for seed, value in enumerate(map(float, own))
        if not np.isnan(value)
    ]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path("rows.jsonl")


def report(values, points=None, alike=False, **options):
    made = gpuvec.report(write(values, points, alike), **options)
    return made, made.decisions[METRIC]


def draw(rng, means, seeds, noise=5.0):
    """Each seed has a part that all variants share, and one that each has alone."""
    shared = rng.normal(0, 10, seeds)
    return np.array(means)[:, None] + shared + rng.normal(0, noise, (len(means), seeds))


def contests(means, seeds, trials, points=None):
    rng = np.random.default_rng(1)
    runs = read_lines(write(draw(rng, means, seeds), points))
    for _ in range(trials):
        runs.rows[METRIC] = draw(rng, means, seeds).ravel()
        yield Contest(Analysis(runs, METRIC, runs.columns.fixed[METRIC], 0, tolerance=0))


def at_most(count, trials, share):
    """Whether so many could come of a chance no greater than `share`."""
    return stats.binomtest(count, trials, share, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize(("variants", "seeds"), [(2, 8), (9, 8), (25, 16)])
def test_the_contenders_hold_the_true_best_where_it_leads_by_least(variants, seeds):
    found = list(contests([100] + [100.001] * (variants - 1), seeds, 300))
    missed = sum(own.analysis.samples[0] not in own.contenders for own in found)
    decided = sum(own.outcome is Outcome.DECIDED for own in found)
    assert at_most(missed, 300, 0.025) and at_most(decided, 300, 0.05)


def test_intervals_that_were_not_widened_would_lose_the_true_best():
    def loses(contest):
        first = [gap.versus for gap in contest.gaps if gap.sample.variant.point == 0]
        return any(not own.difference.could_be_zero for own in first)

    assert not at_most(sum(map(loses, contests([100] * 25, 16, 100))), 100, 0.05)


def test_a_parameter_that_does_nothing_is_seldom_said_to_matter():
    points = [{"a": a, "b": b} for a, b in itertools.product(range(3), repeat=2)]
    found = contests([100 + 40 * own["a"] for own in points], 8, 200, points)
    matter = [{e.key for e in own.effects if e.influence is Influence.MATTERS} for own in found]
    assert all("a" in own for own in matter)
    assert at_most(sum("b" in own for own in matter), 200, 0.05)


def test_the_seeds_that_it_asks_for_settle_it_about_four_times_in_five():
    pattern = stats.zscore(np.arange(8), ddof=1)
    _, decision = report([np.full(8, 100), 103 + 5 * np.sqrt(2) * pattern], tolerance=0)
    assert decision.outcome == "undecided"
    found = contests([100, 103], decision.seeds_needed, 400)
    settled = sum(own.outcome is Outcome.DECIDED for own in found)
    assert stats.binomtest(settled, 400, 0.8).pvalue > 0.01


def test_the_best_and_the_runner_up_are_compared_with_each_other():
    values = draw(np.random.default_rng(0), [150, 101, 100, 130], 8)
    made, decision = report(values)
    best, second = np.argsort(values.mean(axis=1))[:2]
    assert (
        decision.contenders == [decision.best, decision.runner_up] == [f"v={best}", f"v={second}"]
    )
    paired = stats.ttest_rel(values[best], values[second])
    assert decision.interval == pytest.approx(paired.confidence_interval())
    table = made.summary.set_index("v")
    assert list(table["standing"][[best, second, 0]]) == ["best", "could be the best", "behind"]
    wide = stats.ttest_rel(values[0], values[best]).confidence_interval(1 - 0.05 / 3)
    assert tuple(table.loc[0, ["from_best_low", "from_best_high"]]) == pytest.approx(wide)
    for text in made.text, *(path.read_text() for path in made.paths[:2]):
        assert "Completion: undecided" in text and f"The runner-up is v={second}." in text
        assert f"About {decision.seeds_needed} seeds" in text


def test_a_lead_too_small_to_matter_is_a_tie_and_the_right_parameter_gets_the_credit():
    points = [{"count": c, "placement": p} for c, p in itertools.product((1, 4), range(3))]
    means = [(4e6 if own["count"] == 1 else 3e6) + 10 * own["placement"] for own in points]
    values = draw(np.random.default_rng(0), means, 8, noise=1)
    made, decision = report(values, points)
    assert decision.outcome == "tie" and len(decision.contenders) == 3
    assert decision.parameters == {"count": "matters", "placement": "does not matter"}
    assert "All of these have count=4." in made.text and re.search(r"by -\d.* us \(", made.text)
    assert list(made.summary["reading"][1:4]) == ["too small to matter"] * 2 + ["better"]
    assert report(values, points, tolerance=0)[1].outcome == "decided"


def test_identical_seeds_are_one_observation():
    made, decision = report([[10] * 4, [8] * 4], alike=True)
    assert (decision.outcome, decision.best, decision.seeds_needed) == (
        "one observation",
        "v=1",
        None,
    )
    assert "±" not in made.text and "won" not in made.text
    assert "100%" not in made.paths[1].read_text() and not made.problems
    own = made.summary.iloc[1]
    assert (own["seeds"], own["observations"], own["paired_seeds"]) == (4, 1, 1)
    assert own[["won", "mean_low", "difference_low", "median_low"]].isna().all()
    assert report([[10] * 4, [8] * 4])[1].outcome == "decided"  # other runs, with equal values


def test_one_seed_decides_nothing():
    assert report([[10], [5]])[1].outcome == "undecided"


def test_a_variant_does_not_win_by_lacking_the_hard_seeds():
    hard = np.array([10, 11, 12, 13, 90, 95])
    assert report([hard, [12, 13.1, 14, 14.9, np.nan, np.nan]])[1].best == "v=0"


@pytest.mark.parametrize("kind", ["lossy", "out_of_memory", "unmeasured", "overloaded", "rejected"])
def test_a_variant_that_a_remark_rules_out_is_never_recommended(kind):
    values, remark = draw(np.random.default_rng(0), [200, 150, 100], 8), {"kind": kind, "text": "x"}
    made, decision = report(values, [{"v": 0}, {"v": 1}, {"v": 2, "remarks": [remark]}])
    assert decision.contenders == ["v=1"] and "The warnings rule out v=2." in made.text
    made, decision = report(values, [{"v": at, "remarks": [remark]} for at in range(3)])
    assert (decision.outcome, decision.best) == ("none can be recommended", None)
    assert set(made.summary["standing"]) == {"ruled out"}


@pytest.mark.parametrize("tolerance", ["-1%", "100%", "nan", "much"])
def test_a_bad_tolerance(command, tolerance):
    done = command(f"report {write([[1, 2], [3, 4]])} --tolerance {tolerance}")
    assert done.status == 2 and "tolerance" in done.err


def test_rows_that_lack_the_metrics_column_are_left_out():
    old = write([[1, 2], [3, 4]]).read_text()
    new = write([[np.nan, np.nan, 1, 2], [np.nan, np.nan, 3, 4]], drops=5).read_text()
    Path("rows.jsonl").write_text(old + new)
    made = gpuvec.report("rows.jsonl", metrics="Drops")
    assert "4 of the rows" in made.problems[0]
    assert list(made.summary.query("metric == 'drops'")["mean"]) == [5, 5]


def test_a_change_could_be_0_just_where_its_difference_could():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(2000):
        before = rng.lognormal(0, 1.2, 6)
        after = before * rng.choice([0.6, 3]) + rng.uniform(0, 2, 6) * rng.integers(2)
        seen.add(unclear := estimate(after - before).could_be_zero)
        mean, _, margin = percent(paired_change(before, after)).replace(",", "").partition("%")
        assert (abs(float(mean)) <= float(margin.strip(" ±") or 0)) == unclear
    assert seen == {True, False}


def test_rounding_does_not_make_a_clear_change_read_as_if_it_could_be_0():
    assert percent(Estimate(-0.00504, 0.00501)) == "-0.504% ± 0.501"
    assert Scale("s", 1).mean(Estimate(2.0004, 2.0001), "+") == "+2.0004 ± 2.0001"


def test_run_names_the_best_as_its_report_does(command):
    line = "run two-vlan-high-load --set time_limit=20s --queue fifo,sjf --seeds 4"
    Path("rows.jsonl").write_text(command(f"{line} --json").out)
    made, table = gpuvec.report("rows.jsonl"), command(line).out
    assert all(own in table for own in made.verdicts["jct_mean_s"][:3]) and "runner-up" in table


def test_a_log_as_it_was_is_one_observation_in_every_command(command):
    jobs = pd.DataFrame({"submit": [0, 1, 2], "duration": [50, 40, 5], "gpus": 1})
    jobs.to_csv("jobs.csv", index=False)
    Path("log.json").write_text(json.dumps({"hosts": [{"gpus": 1}], "jobs": {"file": "jobs.csv"}}))
    line = "log.json --seeds 4 --queue fifo,sjf"
    Path("rows.jsonl").write_text(command(f"run {line} --json").out)
    assert command(f"sweep {line} --out out").status == 0
    for said in map(command, (f"run {line}", "report rows.jsonl", "report out")):
        assert "one observation" in said.out and "jobs.resample=true" in said.out
        assert "won" not in said.out and "±" not in said.out
    tuned = command("tune log.json --param hosts.0.gpus=1..3 --minimize wait_mean_s --steps 2")
    assert "in one observation" in tuned.out and "confidence" not in tuned.out
