"""A training job's timeline in a browser."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
from dashboards import pixels, serving
from flow_level import RAILS, at_flow_level, training
from playwright.sync_api import expect

from gpuvec.fabric.results import stages
from gpuvec.results import recording

JOBS = (
    training(name="a" * 30, pipeline=2, tensor=2, gpus=4, batch=4, jitter="20us"),
    training(name="other", gpus=4),
)
ROW = """async (canvas) => {
  await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
  return [...canvas.getContext("2d").getImageData(66, 3, canvas.width - 67, 1).data];
}"""


@contextmanager
def opened(page, monkeypatch):
    monkeypatch.setattr(recording, "MOST_FRAMES", 32)
    with serving(at_flow_level(*JOBS, topology=RAILS)) as client:
        page.goto(f"{client.base_url}#router=ecmp&stopped=seeds")
        expect(page.locator("#status")).to_contain_text("Done")
        yield client.get("/api/trace").json(), page.locator(".stages .job")


def test_each_job_has_its_stages_and_the_figures_of_its_row(page, monkeypatch):
    with opened(page, monkeypatch) as (trace, jobs):
        expect(jobs.locator("h3")).to_contain_text(["2 stages", "1 stage,"])
        job, name, end_us = jobs.first, JOBS[0]["name"], trace["frames"][-1]["end_us"]
        figures = job.locator(".budget b").all_text_contents()
        [unit] = set(re.findall(r"\d (.?s)\b", job.locator(".budget").inner_text()))
        parts = "step", "compute", "bubble", "stragglers", "exposed"
        assert [
            float(x.split()[0]) * {"µs": 1, "ms": 1000}[unit] for x in figures
        ] == pytest.approx([trace["metrics"][f"job_{name}_{part}_us"] for part in parts], rel=6e-3)

        plot, spans = job.locator(".plot"), [x for x in trace["stages"] if x["job"] == name]
        for kind, words in (("backward", "backward, micro"), ("pipeline", "exposed pipeline")):
            own = (x for x in spans if x["kind"] == kind and x["stage"] == 1)
            span = max(own, key=lambda x: x["end_us"] - x["start_us"])
            share = (span["start_us"] + span["end_us"]) / 2 / end_us
            plot.hover(position={"x": 66 + share * (plot.bounding_box()["width"] - 67), "y": 36})
            expect(page.locator("#tip")).to_contain_text(f"stage 1 (host2): {words}")

        whole = pixels(plot.locator("canvas"))
        page.locator("#zoom").select_option("4")
        assert pixels(plot.locator("canvas")) != whole


def test_on_a_phone_nothing_spills_and_narrow_spans_keep_their_share(page, monkeypatch):
    monkeypatch.setattr(stages, "MOST_ROWS", 60)
    page.set_viewport_size({"width": 360, "height": 800})
    with opened(page, monkeypatch) as (trace, jobs):
        expect(jobs.first).to_contain_text("passes are merged")
        assert page.locator(".stages").evaluate("card => card.scrollWidth <= card.clientWidth")
        ends = [x["end_us"] for x in trace["stages"] if x["workload"] == 0]
        alpha = np.reshape(jobs.first.locator("canvas").evaluate(ROW), (-1, 4))[:, 3]
        # Spans that share a pixel fill it between them, so no background shows through.
        assert alpha[: int(len(alpha) * max(ends) / trace["frames"][-1]["end_us"]) - 1].min() > 240
