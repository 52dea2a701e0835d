"""That 95% intervals hold a known value about 95% of the time."""

import json
import math

import numpy as np
import pytest
from scipy import stats

import gpuvec
from gpuvec.results.intervals import (
    estimate,
    paired_change,
    quantile,
    seeds_to_bound,
    seeds_to_bound_share,
    share_bounds,
)
from gpuvec.runtime.simulator import Wanted
from gpuvec.studies.runs import RunPlan

GROUPS = 2000  # so a coverage has a standard error of 0.005


def coverage(estimates, truth):
    return np.mean([abs(mean - truth) <= margin for mean, margin in estimates])


@pytest.mark.parametrize("seeds", [3, 30])
def test_a_means_interval(seeds):
    groups = np.random.default_rng(1).normal(10, 2, (GROUPS, seeds))
    assert 0.935 < coverage(map(estimate, groups), 10) < 0.965


def test_paired_intervals_with_skewed_noise_in_common():
    rng = np.random.default_rng(2)
    before = rng.gamma(4, 25, (GROUPS, 40))
    after = 0.9 * before + rng.normal(0, 5, before.shape)
    differences = list(map(estimate, after - before))
    assert 0.93 < coverage(differences, -10) < 0.965
    assert 0.93 < coverage(map(paired_change, before, after), -0.1) < 0.965
    assert differences[0].margin < estimate(before[0]).margin / 4


@pytest.mark.parametrize(("share", "seeds"), [(0.5, 30), (0.5, 200), (0.95, 400), (0.99, 2000)])
def test_a_quantiles_interval_with_a_heavy_tail(share, seeds):
    groups = np.random.default_rng(3).lognormal(0, 2, (GROUPS, seeds))
    truth = math.exp(2 * stats.norm.ppf(share))
    found = [quantile(group, share) for group in groups]
    # Whole ranks cannot give 2.5% a side exactly, and err towards less.
    assert 0.94 < np.mean([own.low <= truth <= own.high for own in found]) < 0.98
    assert found[0].value == pytest.approx(np.quantile(groups[0], share))


def test_the_ranks_of_a_median_are_the_textbooks():
    assert quantile(np.arange(100, 0, -1), 0.5) == (50.5, 40, 61)


@pytest.mark.parametrize(("share", "needed"), [(0.5, 6), (0.95, 72), (0.99, 368)])
def test_too_few_seeds_leave_a_bound_open(share, needed):
    assert seeds_to_bound(share) == needed
    assert quantile(np.arange(needed - 1), share).high == math.inf
    assert quantile(np.arange(needed), share).high == needed - 1


def test_values_beyond_the_rest_leave_only_what_they_do_not_touch():
    values = np.r_[np.arange(1, 91), [np.inf] * 10]
    assert quantile(values, 0.5) == (50.5, 40, 61)
    value, low, high = quantile(values, 0.95)
    assert math.isnan(value) and (low, high) == (90, math.inf)
    assert math.isnan(quantile([1, 2, 3, np.nan], 0.5).value)


@pytest.mark.own_programs
def test_intervals_of_a_simulated_pool_hold_what_poisson_says(tmp_path):
    pool = {
        "kind": "pool",
        "time_limit": "20s",
        "network": None,
        "hosts": [{"count": 1, "gpus": 4}],
        "clients": [{"count": 1, "interarrival": "1s", "duration": "1s"}],
    }
    (path := tmp_path / "pool.json").write_text(json.dumps(pool))

    both = [gpuvec.load(path, {"clients.0.interarrival": gap}) for gap in ("1s", "1.25s")]
    results = RunPlan(both, np.arange(1, 8001, dtype=np.uint32), Wanted()).run()
    busy, calm = (own.rows["jobs_submitted"].to_numpy().reshape(500, 16) for own in results)
    assert 0.92 < coverage(map(estimate, busy), 20) < 0.98
    assert 0.92 < coverage(map(estimate, calm - busy), 16 - 20) < 0.98
    medians = [quantile(group, 0.5) for group in busy]
    assert np.mean([own.low <= stats.poisson.median(20) <= own.high for own in medians]) > 0.94


def test_the_interval_is_students():
    sample = [3.0, 5.0, 4.0, 9.0]
    mean, margin = estimate(sample)
    expected = stats.ttest_1samp(sample, 0).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(expected)
    assert np.isnan(estimate([3.0]).margin) and np.isnan(estimate([3.0, np.nan]).mean)


def test_the_paired_interval_covers_the_true_change_95_times_in_100():
    rng = np.random.default_rng(0)
    before = rng.gamma(9, size=(2000, 64))
    after = 0.4 * before + rng.normal(0.9, 0.5, before.shape)  # a mean of 4.5, from 9
    changes = [paired_change(*pair) for pair in zip(before, after, strict=True)]
    covered = np.mean([abs(change.mean + 0.5) <= change.margin for change in changes])
    assert covered == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("count, seeds", [(0, 59), (1, 64), (16, 64), (5, 5)])
def test_the_bounds_on_a_share_are_scipys(count, seeds):
    low = stats.binomtest(count, seeds, alternative="greater").proportion_ci().low
    high = stats.binomtest(count, seeds, alternative="less").proportion_ci().high
    assert share_bounds(count, seeds) == pytest.approx((low, high))


@pytest.mark.parametrize("share", [0.5, 0.1, 0.05, 0.01, 0.001])
def test_the_fewest_seeds_that_can_bound_a_share(share):
    seeds = seeds_to_bound_share(share)
    assert share_bounds(0, seeds)[1] <= share < share_bounds(0, seeds - 1)[1]
