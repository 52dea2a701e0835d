"""`gpuvec report` where a log recorded waits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sweeping import write_queue

import gpuvec

NAMES = "recorded_wait_mean_s", "recorded_wait_p95_s"


def rows(waits, recorded=(100, 400), **keys):
    common = {"scenario": "campus", "status": "ok", "jct_mean_s": 900, "jobs_submitted": 9}
    common |= {"jobs_unfinished": 0, "jobs_rejected": 0, **dict(zip(NAMES, recorded, strict=True))}
    return [
        {**common, **keys, "seed": seed, "wait_mean_s": wait, "wait_p95_s": wait and 5 * wait}
        for seed, wait in enumerate(waits)
    ]


@pytest.fixture
def report(command):
    def run(rows, options=""):
        Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        done = command(f"report rows.jsonl {options}")
        return done, Path("rows-report/report.md").read_text("utf-8") if not done.status else ""

    return run


def test_recorded_waits_stand_beside_each_variants(report, figures):
    done, page = report(rows([70, 80, 90], count=4) + rows([10, 20, 30], count=8))
    assert "recorded 100.0 s, and the baseline (count=4) gives 80.00 ± 24.84 s" in done.out
    assert "20.00 s less (-20.0%)" in done.out and "which is the same" in done.out
    assert "only for the variant that describes the real cluster at its real load" in done.out
    assert "| 8 | 100.0 | 20.00 ± 24.84 *(-80.0% ± 24.8)* | 400.0 | 100.0 ± 124.2 " in page
    assert "report-wait_mean_s-recorded.png" in page and "recorded_wait" not in page
    for axes, simulated, recorded in zip(figures[0].axes, (80, 400), (100, 400), strict=True):
        assert list(axes.lines[0].get_xdata()) == [simulated, simulated / 4]
        assert set(np.array(axes.collections[0].get_segments())[..., 0].flat) == {recorded}
    table = pd.read_csv("rows-report/summary.csv").set_index("metric")
    assert not set(NAMES) & set(table.index)
    assert list(table.recorded.dropna()) == [100, 400, 100, 400]


def test_a_log_with_no_starts_leaves_no_mark(report):
    done, page = report(rows([70, 80], (None, None)))
    assert "recorded" not in (done.out + page + Path("rows-report/summary.csv").read_text()).lower()


@pytest.mark.parametrize(
    "given, words",
    [
        (rows([5], (0, 0)), "the simulation gives 5.000 s, which is 5.000 s more."),
        (rows([0], (0, 0)), "which is the same"),
        (rows([5, None]), "the simulation has no mean"),
        (rows([5], (None, None), log="a") + rows([5], log="b"), "(log=a) recorded none"),
    ],
)
def test_zeros_and_gaps(report, given, words):
    done, page = report(given)
    assert words in done.out and "nan" not in page


def test_nothing_improves_what_was_recorded(report, command, tmp_path):
    write_queue(tmp_path)
    for done in (
        report(rows([70, 80]), f"--metric {NAMES[0]}")[0],
        command(f"size queue.json --vary hosts.0.count=1..4 --until {NAMES[0]}<1"),
        command(f"tune queue.json --param hosts.0.count=1..4 --minimize {NAMES[0]}"),
    ):
        assert done.status == 2 and "no parameter improves; use wait_mean_s" in done.err


@pytest.mark.draws
def test_a_sweep_also_has_the_waits_of_single_jobs(tmp_path, figures):
    """On one GPU the jobs wait for 0, 9 and 12 s."""
    (tmp_path / "log.csv").write_text("submit,start,duration,gpus\n0,0,10,1\n1,11,4,1\n2,22,1,1\n")
    path = write_queue(tmp_path, clients=[], jobs={"file": "log.csv"}, time_limit=None)
    gpuvec.sweep(path, 1, out=tmp_path / "sweep", grid={"hosts.0.count": [1, 2]})
    text = gpuvec.report(tmp_path / "sweep").text
    assert "recorded 10.00 s, and the baseline (count=1) gives 7.000 s" in text
    recorded, simulated = (list(line.get_xdata()[1:-1]) for line in figures[1].axes[0].lines)
    assert (recorded, simulated) == ([0, 10, 20], [0, 9, 12])
