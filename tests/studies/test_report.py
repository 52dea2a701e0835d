"""`gpuvec report` on made-up rows, and on one real sweep."""

import html.parser
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from dashboards import CHROMIUM
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from scipy import stats

from gpuvec.fabric.simulator import COLUMNS
from gpuvec.studies.report import json_lines, make


def fabric(values, router="ecmp", first=1, **more):
    return [
        {
            "scenario": "incast",
            "seed": seed,
            "router": router,
            "status": "time_limit" if value is None else "ok",
            "completion_us": value,
            "fct_p50_us": None,
            "drops": seed % 3,
            "digest": f"{seed:016x}",
            **more,
        }
        for seed, value in enumerate(values, start=first)
    ]


def pool(values, unfinished=0, **more):
    jobs = {"jobs_submitted": 100, "jobs_unfinished": unfinished, "jobs_rejected": 0}
    return [
        {"scenario": "campus", "seed": seed, "status": "ok", "jct_mean_s": value, **jobs, **more}
        for seed, value in enumerate(values)
    ]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def report(command):
    def run(rows, options=""):
        data = rows if isinstance(rows, bytes) else as_lines(rows).encode()
        Path("rows.jsonl").write_bytes(data)
        return command(f"report rows.jsonl {options}")

    return run


def read(name, where="rows-report"):
    return Path(where, name).read_text(encoding="utf-8")


def summary(metric="completion_us", where="rows-report"):
    table = pd.read_csv(Path(where, "summary.csv"))
    return table[table["metric"] == metric].reset_index(drop=True)


def pictures():
    return sorted(path.stem.rpartition("-")[2] for path in Path("rows-report").glob("*.png"))


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


RNG = np.random.default_rng(0)
SLOW = RNG.normal(800, 50, 30)
FAST = SLOW - RNG.normal(60, 40, 30)
PAIR = fabric(SLOW) + fabric(FAST, "adaptive")


@pytest.mark.draws
def test_two_routers_agree_with_scipy(report):
    style = dict(matplotlib.rcParams)
    done = report(PAIR)
    assert (done.status, done.err) == (0, "")
    ecmp, adaptive = summary().itertuples()
    interval = stats.ttest_1samp(SLOW, 0).confidence_interval()
    assert (ecmp.mean_low, ecmp.mean_high) == pytest.approx(interval)
    interval = stats.ttest_rel(FAST, SLOW).confidence_interval()
    assert (adaptive.difference_low, adaptive.difference_high) == pytest.approx(interval)
    interval = stats.quantile_test(FAST).confidence_interval()
    assert (adaptive.median_low, adaptive.median_high) == pytest.approx(interval)
    assert adaptive.p99 == pytest.approx(np.quantile(FAST, 0.99)) and np.isnan(adaptive.p99_high)
    assert adaptive.change == pytest.approx(FAST.mean() / SLOW.mean() - 1)
    won = (FAST < SLOW).sum()
    assert (adaptive.won, adaptive.lost, adaptive.reading) == (won, 30 - won, "better")

    seed = SLOW.argmax() + 1
    for text in (done.out, read("report.md"), read("report.html")):
        assert "adaptive is better" in text and f"won {won} of 30 seeds" in text
        assert f"gpuvec replay incast --seed {seed} --router ecmp" in text
        assert f"{seed:016x}" in text and "do not record their settings" in text
    links = re.findall(r"!\[.*\]\((.*)\)", read("report.md"))
    assert [Path("rows-report", link).read_bytes()[1:4] for link in links] == [b"PNG"] * 2
    assert [source[:15] for source in Page(read("report.html")).sources] == ["data:image/png;"] * 2
    assert '<strong class="better">better</strong>' in read("report.html")
    assert summary("fct_p50_us").empty
    assert dict(matplotlib.rcParams) == style


class TestStatistics:
    @pytest.mark.parametrize(
        ("before", "after", "words"),
        [
            ([5, 6, 7, 8], [6, 5, 7, 8.5], "cannot tell adaptive from the baseline"),
            ([5, 6, 7], [5, 6, 7], "identical in all 3 seeds"),
            ([0, 0], [0, 0], "identical in all 2 seeds"),
            ([0, 0], [2, 2], "worse than the baseline: +2.000 us. It won 0"),
            ([5], [4], "one seed cannot tell"),
            ([5, 6, 7, 8, 9], [4, 6, 7, 8, 9], "won 1 of 5 seeds and tied 4"),
        ],
    )
    def test_plain_words(self, report, before, after, words):
        assert words in report(fabric(before) + fabric(after, "adaptive")).out
        assert not re.search(r"\b(nan|inf)\b", read("report.md") + read("summary.csv"))

    def test_unfinished_runs_are_never_left_out(self, report):
        done = report(fabric(SLOW) + fabric([*FAST[:28], None, None], "adaptive"))
        assert done.status == 3 and "2 of 60 runs reached the time limit" in done.err
        assert "2 of 60 runs" in read("report.md").partition("## Verdict")[0]
        assert "--seed 29 --router adaptive" in done.out
        own = summary().iloc[1]
        assert own[["mean", "difference", "p95", "p99"]].isna().all()
        assert own["median"] == pytest.approx(np.median([*FAST[:28], 1e9, 1e9]))
        assert (own["unfinished"], own["won"]) == (2, (FAST < SLOW)[:28].sum())

    def test_a_run_cut_short_does_not_win_on_drops(self, report):
        rows = fabric([5, 6], drops=9) + fabric([None, None], "spray", drops=1)
        assert "spray is lower than" in report(rows, "--metric drops").out

    def test_no_run_finished(self, report):
        done = report(fabric([None] * 6))
        assert done.status == 3 and "no mean (6 of 6 runs" in done.out and not pictures()

    def test_only_shared_seeds_are_paired(self, report):
        rows = fabric([1, 2, 30, 40]) + fabric([33, 44, 5], "spray", 3) + fabric([1], "adaptive", 9)
        done = report(rows[::-1], "--baseline ecmp")
        assert "spray has 2 in common" in done.err and "adaptive has no seed in common" in done.out
        spray = summary().set_index("router").loc["spray"]
        assert (spray["seeds"], spray["paired_seeds"], spray["difference"]) == (3, 2, 3.5)

    def test_where_higher_is_better(self, report):
        rows = [row | {"bus_bandwidth_gbytes_per_s": row["completion_us"]} for row in PAIR]
        done = report(rows, "--metric bus_bandwidth_gbytes_per_s --metric drops")
        assert "adaptive is worse" in done.out and "Drops for the baseline" in done.out
        assert f"--seed {FAST.argmin() + 1} --router adaptive" in done.out

    def test_an_overloaded_pool_is_not_called_the_best(self, report):
        rows = [
            row
            for gpus in (8, 16, 24, 32, 40)
            for row in pool(SLOW * gpus, 50 * (gpus == 8), **{"hosts.0.gpus": gpus})
        ]
        done = report(rows, "--baseline gpus=40")
        assert "gpus=8: 50% of the jobs were unfinished" in read("report.md").partition("## V")[0]
        assert "undone is gpus=16" in done.out
        assert list(summary("jct_mean_s")["reading"]) == ["lower", *["better"] * 3, "baseline"]
        assert "gpuvec replay SCENARIO --seed" in done.out and "hosts.0.gpus=40" in done.out

    def test_a_finished_run_with_no_value_is_not_taken_for_the_worst_value(self, report):
        done = report(pool([1, 2, 3, 4, None, 5, 6]))
        assert done.status == 0 and "no value in 1 finished run" in done.err
        assert summary("jct_mean_s")[["mean", "median"]].isna().all(axis=None)

    def test_the_empty_queues_of_flows_that_are_cut_off_are_not_called_better(self, report):
        cut_off = fabric([None] * 6, "spray", queue_mean_bytes=1.5)
        report(fabric(SLOW[:6], queue_mean_bytes=900.5) + cut_off)
        assert list(summary("queue_mean_bytes")["reading"]) == ["baseline", "lower"]

    @pytest.mark.parametrize("file", ["campus.json", "campus.ini"])
    def test_a_file_with_the_scenarios_name_is_not_taken_for_it(self, report, file):
        Path(file).write_text("{}")
        said = report(pool([1, 2])).out
        assert "replay SCENARIO --seed 1\n" in said and "for SCENARIO, give its path" in said

    def test_the_points_of_an_ini_file(self, report):
        rows = [row for n in (2, 4) for row in pool([n, n + 1], **{"*.host[*].gpuSlots": n})]
        said = report(rows).out
        assert "replay SCENARIO --seed 1\n" in said and "-c with the config's name" in said

    def test_policies_are_replayed_by_their_options(self, report):
        said = report(pool([1, 2], queue="Mine", placement="best_fit")).out
        assert "--queue MODULE:Mine --placement best_fit\n" in said and "For MODULE" in said

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ("--metric completion", "did you mean 'completion_us'"),
            ("--metric fct_p50_us", "no run has a value for it; use one of: completion_us, drops"),
            ("--baseline adaptve", "did you mean 'router=adaptive'"),
            ("--baseline ecmp,adaptive", "one value for each key"),
            ("--out mixed.md", "name a folder"),
            ("--out rows.jsonl", "not a folder"),
        ],
    )
    def test_bad_options(self, report, options, message):
        done = report(PAIR, options)
        assert done.status == 2 and message in done.err and not Path("rows-report").exists()


BUFFERS, WINDOWS = ["1MiB", "64KiB", "256KiB"], ["16KiB", "32KiB"]


def grid(**more):
    values = {"topology.buffer": BUFFERS, "transport.window": WINDOWS, **more}
    points = (dict(zip(values, own, strict=True)) for own in itertools.product(*values.values()))
    return [row for at, own in enumerate(points) for row in fabric(SLOW[:6] / 8 + at, **own)]


class TestFigures:
    def test_curves_and_the_heat_map_hold_the_means_in_order_of_size(self, report, figures):
        report(grid())
        assert pictures() == ["best", "curve1", "curve2", "difference", "distribution", "heatmap"]
        expected = SLOW[:6].mean() / 8 + np.array([[2, 4, 0], [3, 5, 1]])
        curve, heat = figures[0].axes[0], figures[2].axes[0]
        assert np.array([line.get_ydata() for line in curve.lines]) == pytest.approx(expected)
        assert np.asarray(heat.images[0].get_array()) == pytest.approx(expected)
        for axes in (curve, heat):
            assert [tick.get_text() for tick in axes.get_xticklabels()] == [*BUFFERS[1:], "1MiB"]
        band = curve.collections[0].get_paths()[0].vertices[:, 1]
        assert band.max() == pytest.approx(summary()["mean_high"][4])
        assert figures[0].get_supylabel() == "Completion (us)"

    def test_hundreds_of_variants_of_four_parameters(self, report, figures):
        rows = grid(**{"topology.spines": list(range(1, 13)), "router": ["ecmp", "spray", "x"]})
        done = report(rows, "--baseline buffer=65536B,window=32KiB --baseline spray")
        assert "(spray, buffer=64KiB, window=32KiB," in done.out
        assert "1 comparison in 20" in done.out and len(summary()) == 216
        assert "Held at the baseline's: window=32KiB" in read("report.md")
        assert read("report.md").count("gpuvec replay") == 41

    def test_other_metrics_do_not_crowd_out_a_named_job(self, report, figures):
        busy = [name for name in COLUMNS.chief if name != "completion_us"]
        rows = [row | dict.fromkeys([*busy, "job_a_step_us"], at) for at, row in enumerate(grid())]
        report(rows)
        assert "Step time of a (us)" in read("report.md")

    def test_an_earlier_reports_figures_go_and_other_files_stay(self, report, figures):
        report(grid())
        Path("rows-report/my-own.png").touch()
        report(fabric(SLOW))
        assert pictures() == ["distribution", "own"]


class TestFiles:
    def test_files_that_mean_the_same(self, report):
        report(PAIR)
        clean, text = read("summary.csv"), as_lines(PAIR)
        reordered = [dict(sorted(row.items())) for row in PAIR[30:]]
        for data in (
            ("\n" + text.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
            b"".join(as_lines(part).encode("utf-8-sig") for part in (PAIR[:9], PAIR[9:])),
            as_lines(row | {"seed": float(row["seed"])} for row in PAIR).encode(),
            as_lines(PAIR[:31] + reordered[1:]).rstrip().encode(),
        ):
            assert report(data).err == "" and read("summary.csv") == clean
        assert "30 repeated rows" in report(PAIR + PAIR[:30]).err and read("summary.csv") == clean

    @pytest.mark.parametrize(
        ("data", "message"),
        [
            (b"\n", ": it has no rows"),
            (as_lines(PAIR)[:-40].encode(), ", line 60: the last row is cut off"),
            (as_lines(PAIR).encode("utf-16"), ", line 1: not UTF-8"),
            (b"incast: seed 1 on CPU\n" + as_lines(PAIR).encode(), ", line 1: .* without 2>&1"),
            (json.dumps(PAIR, indent=1).encode(), ", line 1: this is not JSON Lines"),
            (b'{"a": ' + b"[" * 50_000 + b"\n", ", line 1: this row is not valid JSON"),
            (b" " * 2**22, ", line 1: 4MiB or more"),
            ([{"value": 3}], ", line 1: this row has no fabric's or pool's"),
            (PAIR + pool([1]), ", line 61: this row is a pool's, but line 1"),
            (PAIR + fabric([1], first=4), ", lines 4 and 61: seed 4 .* --set"),
            (PAIR[:1] + fabric(SLOW[:1], digest="f"), ", lines 1 and 2: seed 1"),
            (fabric([1, "2"]), ", line 2: completion_us is '2', not a number"),
            (fabric([1, True]), ", line 2: completion_us is True"),
            (fabric([1, float("inf")]), ", line 2: completion_us is inf"),
            (fabric([1, 10**400]), ", line 2: completion_us is 1000"),
            (fabric([1], seed=1.5), ", line 1: seed is 1.5"),
            (fabric([1], seed=-1), ", line 1: seed is -1"),
            (fabric([1], status="done"), ", line 1: status is 'done'"),
            (fabric([1], scenario=None), ", line 1: scenario is null"),
            ([{"scenario": "a", "drops": 1}], ", line 1: this row has no 'seed'"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_a_bad_file_gets_one_message(self, report, data, message):
        done = report(data)
        assert done.status == 2 and re.fullmatch(f"error: rows.jsonl{message}.*\n", done.err)

    def test_nan_is_a_missing_value(self, report):
        assert "no value in 1 finished run" in report(pool([1, float("nan")])).err

    def test_limits(self, report, monkeypatch):
        monkeypatch.setattr(json_lines, "MOST_VARIANTS", 5)
        assert "apart by 'took'" in report([row | {"took": row["seed"]} for row in PAIR]).err
        monkeypatch.setattr(json_lines, "FILE_LIMIT", 1024)
        assert "larger than the limit of 1KiB" in report(PAIR).err

    def test_the_input_is_never_replaced(self, command):
        Path("summary.csv").write_text(as_lines(PAIR))
        done = command("report summary.csv --out .")
        assert done.status == 2 and "is an input" in done.err
        assert [path.read_text() for path in Path().iterdir()] == [as_lines(PAIR)]

    def test_a_failed_write_leaves_the_earlier_report(self, report, monkeypatch):
        report(grid())
        before = {path: path.read_bytes() for path in Path("rows-report").iterdir()}

        def failing(path, write=make.write_whole):
            if path.suffix == ".png":
                raise OSError("no space left")
            return write(path)

        monkeypatch.setattr(make, "write_whole", failing)
        assert report(PAIR).status == 1
        assert {path: path.read_bytes() for path in Path("rows-report").iterdir()} == before


@pytest.mark.draws
def test_users_text_stays_text(report):
    name = "=1+<script>x</script> *a* _b_ [c](d) `e` f|g ~~h~~ &amp; $\\frac$ '$(touch i)' \\"
    key, values = "<b>../k|$_$", ["1. <i>\n# x\x1b[2J", "- ![j](k)\ud800 日本"]
    rows = [
        row
        for value, size in itertools.product(values, (1, 2))
        for row in fabric(
            SLOW[:6] * size, scenario=name, warmup=name, **{key: value, "$^$\x1b": size}
        )
    ]
    done = report(rows)
    assert done.status == 0 and "\x1b" not in done.out and done.err == ""
    usual = {"h1", "h2", "h3", "p", "ul", "li", "img", "pre", "table", "thead", "tbody", "tr"}
    usual |= {"th", "td", "em", "strong", "code"}
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(read("report.md"))
    for page in (Page(rendered), Page(read("report.html").partition("<body>")[2])):
        assert page.tags <= usual and len(page.sources) == 5
        for text in (name, "k|$_$", r"1. <i>\n# x\x1b[2J", r"- ![j](k)\ud800 日本"):
            assert text in page.text
    assert {row.count("<td") for row in rendered.split("<table>")[2].split("<tr>")[2:]} == {7}
    assert "<script>" not in read("report.html")  # not even in its title
    table = summary()
    assert set(table["scenario"]) == {f"'{name}"} and table[key].iloc[-1].startswith("'- ")
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in Path("rows-report").iterdir())
    [printed] = re.findall(r"(?m)^  gpuvec (.*)", done.out)
    shell = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {printed}"], capture_output=True, text=True
    )
    assert shell.stdout.splitlines()[-4:-2] == ["--set", f"warmup={name}"]


@pytest.mark.draws
def test_nothing_spills_at_a_phones_width(report):
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.getenv("GPUVEC_REQUIRE_BROWSER") else pytest.skip)("no chromium on PATH")
    report(grid(**{"k" * 70: ["v" * 70, "w"]}))
    widest = "Math.max(...[...document.querySelectorAll('*')].map(own => own.scrollWidth))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto(Path("rows-report/report.html").absolute().as_uri())
        assert page.evaluate(widest) == 360
        assert page.locator("td[data-label=Standing]").first.inner_text() == "best"


def test_a_sweep_from_one_shard_to_its_replay(command, figures):
    scenario = {
        "kind": "pool",
        "time_limit": "20s",
        "network": None,
        "hosts": [{"count": 1, "gpus": 8}],
        "clients": [{"count": 1, "interarrival": "1s", "duration": "1s"}],
    }
    Path("pool.json").write_text(json.dumps(scenario))
    sweep = "sweep pool.json --seeds 8 --grid clients.0.duration=0.2s,0.4s --out out --shard"
    assert command(f"{sweep} 0/2").status == 0
    done = command("report out")
    assert done.status == 3 and "8 of 16 rows are missing" in done.err
    assert "shard 1/2" in read("report.md", "out/_report").partition("## Verdict")[0]

    assert command(f"{sweep} 1/2").status == 0
    done = command("report out")
    assert done.status == 0 and "duration=0.4s is worse" in done.out
    rows = pd.read_parquet("out")
    means = rows.groupby("clients.0.duration")["jct_mean_s"].mean()
    assert list(summary("jct_mean_s", "out/_report")["mean"]) == pytest.approx(list(means))
    digest = rows["digest"][rows["jct_mean_s"].idxmax()]
    [printed] = re.findall(r"(?m)^  gpuvec (.*)", done.out)
    assert digest in done.out and digest in command(" ".join(shlex.split(printed))).out

    # Rows with no origin do not record the setting, so the command must fail until it is added.
    setting = "--set clients.0.duration=0.4s"
    rows = map(json.loads, command(f"run pool.json --seeds 8 --json {setting}").out.splitlines())
    Path("rows.jsonl").write_text(as_lines(row | {"origin": None} for row in rows))
    [printed] = re.findall(r"(?m)^  gpuvec (.*)", command("report rows.jsonl").out)
    assert summary("jct_mean_s")["replay"].item() == f"gpuvec {printed}"
    printed = printed.replace("SCENARIO", "pool.json")
    wrong = command(printed)
    assert wrong.status == 1 and f"not the run with the digest {digest}" in wrong.err
    assert command(f"{printed} {setting}").status == 0
    assert command(f"{printed}0").status == 2

    for inside in ("out", "out/figures"):
        refused = command(f"report out --out {inside}")
        assert refused.status == 2 and "Parquet" in refused.err
    assert "not a sweep" in command("report .").err
    assert "no such file" in command("report nothing").err


def test_help_imports_nothing_slow():
    slow = "{'jax', 'pandas', 'matplotlib'}"
    code = f"import sys, gpuvec.cli.sweep, gpuvec.cli.udp; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
