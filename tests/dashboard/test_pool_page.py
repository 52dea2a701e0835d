"""A pool's page in a browser: its queue, its jobs' waits, its users and types, and shared GPUs."""

from contextlib import contextmanager
from itertools import combinations

import pandas as pd
import pytest
from dashboards import HOSTILE, pixels, serving
from playwright.sync_api import expect
from pools import pool

from gpuvec.results import recording

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")

LONG = "x" * 90
# submit, duration, gpus, user, type, priority. The H100s are busy from 100 s to 700 s.
JOBS = [
    (0, 30, 8, "early", "", 0),
    *[(1, 1, 4, "early", "", 0)] * 5,
    (100, 600, 4, "ann", "H100", 0),
    (110, 50, 4, LONG, "H100", 0),
    (120, 100, 4, "ann", "A100", 0),
    (130, 40, 4, HOSTILE, "A100", 5),
]
HOSTS = [{"gpus": 4, "type": "H100"}, {"gpus": 4, "type": "A100"}]
BLOCKS = """async () => {
  const main = document.querySelector("script[src]").src;
  const { blocksOf } = await import(new URL("pool/blocks.js", main));
  const trace = await (await fetch("api/trace")).json();
  const blocks = blocksOf(trace, { hosts: [{ gpus: 2 }], firsts: [0] });
  return blocks.map(({ job, start, end, gpu, gpus }) => ({ job: job.job, start, end, gpu, gpus }));
}"""
COLOUR_AT = """async (canvas, [time, share]) => {
  await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
  const [x, y] = [66 + time * (canvas.width - 67), share * canvas.height];
  return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
}"""


@contextmanager
def opened(page, folder, jobs=JOBS, address="", **sections):
    columns = ["submit", "duration", "gpus", "user", "gpu_type", "priority"]
    pd.DataFrame(jobs, columns=columns).to_csv(folder / "jobs.csv", index=False)
    scheduler = {"queue": "priority", "preemption": {"resume": "0s"}}
    usual = {"hosts": HOSTS, "scheduler": scheduler, "warmup": "90s", "time_limit": "1000s"}
    scenario = pool(folder, network=None, jobs={"file": "jobs.csv"}, **usual | sections)
    with serving(scenario) as client:
        page.goto(f"{client.base_url}{address}")
        expect(page.locator("#status")).to_contain_text("Done")
        yield client


def colour_at(canvas, time, share):
    """`time` is a share of the run, and `share` one of the canvas's height."""
    return canvas.evaluate(COLOUR_AT, [time, share])


def test_the_longest_queue_is_stated_and_jumped_to(page, tmp_path):
    with opened(page, tmp_path):
        longest = page.locator("#longest-queue")
        expect(longest).to_have_text(
            "The longest queue after the warm-up was 2 jobs, at 130 s. In the warm-up it reached 5."
        )
        opening = page.locator("#time").text_content()
        page.locator("#scrub").fill("900")
        queue = page.locator(".chart", has_text="Queue length")
        expect(queue).to_contain_text("peak 0")
        longest.locator("button").click()
        expect(queue).to_contain_text("peak 2")
        expect(page.locator("#time")).to_have_text(opening)
        for canvas in (queue.locator("canvas"), page.locator("#timeline canvas")):
            warm, later = (colour_at(canvas, time, 0.2) for time in (0.07, 0.93))
            assert warm[0] > warm[2] + 50 > later[0] - later[2]


def test_a_job_shows_its_wait_and_its_causes_also_after_a_reload(page, tmp_path):
    with opened(page, tmp_path):
        rows = page.locator("#waits tr")
        expect(rows).to_have_count(3)  # with none of the warm-up's
        expect(rows.nth(1).locator("td")).to_have_text(
            ["job 7", "9.83 min", "GPU type", "4", LONG, "0", "completed"]
        )
        # The four A100s, for 450 of the 910 s after the warm-up.
        idle = "25% of all GPU time stood idle while jobs needed it. GPU type: 25%."
        expect(page.locator("#causes p")).to_have_text(idle)
        rows.nth(1).locator("button").click()
        page.reload()
        expect(page.locator("#job")).to_contain_text(
            "accepts H100 · ran on H100 · submitted at 1.833 min · started at 11.67 min"
        )
        expect(page.locator("#wait p")).to_have_text(
            "Waited 9.83 min. Meanwhile, later jobs went first 3 times."
        )
        expect(page.locator("#wait .key", has_text=":")).to_have_text(
            ["GPU type: 7.5 min", "GPUs: 2.33 min"]
        )
        life = page.locator(".life canvas")
        before, waiting, running = (colour_at(life, time, 0.5) for time in (0.1, 0.41, 0.73))
        assert (before[3], waiting, running) == (0, [240, 140, 0, 255], [36, 66, 150, 255])

        page.goto(page.url.replace("job=7", "job=1"))
        expect(page.locator("#wait")).to_contain_text("it came in the warm-up")


def test_a_wait_that_the_end_cuts_short_is_among_the_longest_of_a_thinned_trace(
    page, tmp_path, monkeypatch
):
    monkeypatch.setattr(recording, "MOST_ROWS", 4)
    with opened(page, tmp_path, time_limit="410s"):
        expect(page.locator("#waits tr").nth(1)).to_contain_text("job 7over 5 min")
        expect(page.locator("#colouring")).to_have_value("use")
        page.locator("#colouring").select_option("wait")
        expect(page.locator("#sample")).to_contain_text("of the runs are drawn")
        page.locator("#waits button").first.click()
        expect(page.locator("#wait")).to_contain_text("Had waited 5 min when the run ended.")
        expect(page.locator("#users tr").nth(1).locator("td")).to_have_text(
            [LONG, "1", "1", "\N{EN DASH}", "5 min", "0"]
        )


def test_users_types_and_preemptions_are_shown_as_text_and_fit_a_phone(page, tmp_path):
    with opened(page, tmp_path, address="#job=9"):
        expect(page.locator("#job")).to_contain_text(f"user {HOSTILE}")
        expect(page.locator("#users td:first-child")).to_have_text([LONG, "ann", HOSTILE])
        expect(page.locator("#users tr", has_text="ann").locator("td").last).to_have_text("1")
        card, canvas = page.locator(".card.pool").first, page.locator("#timeline canvas")
        for text in ("job preempted", "H100: 4 GPUs", "A100: 4 GPUs"):
            expect(card).to_contain_text(text)
        page.locator("#scrub").fill("500")
        expect(page.locator(".chart", has_text="by type")).to_contain_text("H100 100%A100 0%")

        def colours(mode):
            """Of ann's job on each type, and of another's on the H100s."""
            page.locator("#colouring").select_option(mode)
            places = (0.5, 0.1), (0.22, 0.6), (0.73, 0.1)
            return [colour_at(canvas, *place) for place in places]

        first, second, third = colours("type")
        assert first == third != second
        first, second, third = colours("user")
        assert first == second != third
        expect(card.locator(".tools").first).to_contain_text(HOSTILE)
        assert page.locator("main img").count() == 0

        page.set_viewport_size({"width": 360, "height": 800})
        for job in (9, 7):
            page.goto(f"{page.url.partition('#')[0]}#colour=user&job={job}")
            expect(page.locator("#job")).to_contain_text(f"job {job}")
            spills = "cards => cards.filter((card) => card.scrollWidth > card.clientWidth).length"
            assert page.locator(".card.pool").evaluate_all(spills) == 0


def test_shares_of_a_gpu_never_overlap_and_each_can_be_chosen(page, tmp_path):
    shares = [(0, 300, 0.3), (0, 900, 0.4), (0, 300, 0.3), (0, 900, 1), (400, 500, 0.6)]
    jobs = [(*job, "ann", "", 0) for job in shares]
    sections = {"hosts": [{"gpus": 2}], "scheduler": {"sharing": True}, "warmup": "0s"}
    with opened(page, tmp_path, jobs, **sections):
        blocks, timeline = page.evaluate(BLOCKS), page.locator("#timeline")
        for a, b in combinations(blocks, 2):
            rows = min(a["gpu"] + a["gpus"], b["gpu"] + b["gpus"]) - max(a["gpu"], b["gpu"])
            assert rows < 1e-9 or a["end"] <= b["start"] or b["end"] <= a["start"]
        for job, (*_, gpus) in enumerate(shares):
            assert sum(x["gpus"] for x in blocks if x["job"] == job) == pytest.approx(gpus)

        box, unchosen = timeline.bounding_box(), pixels(timeline.locator("canvas"))
        for block in blocks:
            x = 66 + (box["width"] - 67) * (block["start"] + block["end"]) / 2 / 1000
            y = (box["height"] - 16) * (block["gpu"] + block["gpus"] / 2) / 2
            timeline.click(position={"x": x, "y": y})
            gpus = shares[block["job"]][2]
            expect(page.locator("#job")).to_contain_text(f"job {block['job']}: {gpus} GPU")
        assert pixels(timeline.locator("canvas")) != unchosen
