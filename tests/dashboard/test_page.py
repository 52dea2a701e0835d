"""The page in headless Chromium, on real runs."""

import re

import pytest
from dashboards import HOSTILE, pixels, serving
from flow_level import RAILS, at_flow_level, training
from helpers import small
from playwright.sync_api import expect
from pools import pool

from gpuvec.dashboard import session, tasks
from gpuvec.inputs.errors import InputError
from gpuvec.results import recording

RING = {"type": "ring_all_reduce", "size": "1536KiB", "hosts": [0, 2, 4, 1, 3, 5]}
INCAST = {"type": "incast", "senders": [1, 2, 3, 4, 5], "receiver": 0, "size": "1MiB"}
# Where a link is in the drawing, by the page's own layout.
PLACE = """async (canvas, [topology, link]) => {
  const { layOut } = await import("./static/fabric/layout.js");
  const half = layOut(topology, canvas.clientWidth, canvas.clientHeight).halves[link];
  return { x: half.x + 0.4 * half.dx, y: half.y + 0.4 * half.dy };
}"""


def open_and_wait(page, client, seeds=8):
    page.goto(f"{client.base_url}#seeds={seeds}")
    expect(page.locator("#status")).to_contain_text("Done: seed 1")
    expect(page.locator("#seeds-status")).to_contain_text(f"Seeds 1 to {seeds}")
    expect(page.locator("#description")).to_have_text(HOSTILE)
    assert page.locator("img, body script").count() == 0 and page.title() == "test · gpuvec"


def test_a_fabric(page):
    ring = RING | {"size": "384KiB"}
    with serving(small(ring, description=HOSTILE, topology={"buffer": "24KiB"})) as client:
        open_and_wait(page, client)
        expect(page.locator(".panel h3 .key")).to_have_text(["ecmp", "adaptive"])
        drops = client.get("/api/trace").json()["metrics"]["drops"]
        expect(page.locator("#results tr", has_text="Drops").locator("td").nth(1)).to_have_text(
            f"{drops:,}"
        )

        network, time = page.locator(".weathermap").first, page.locator("#time")
        page.locator("#scrub").fill("0")
        expect(time).to_contain_text("0.0 µs of")
        at_first = pixels(network)
        page.locator("#scrub").fill("430")
        assert not time.inner_text().startswith("0.0") and pixels(network) != at_first
        by_queue = pixels(network)
        page.locator("#colouring").select_option(label="Utilisation")
        assert pixels(network) != by_queue
        paused = time.inner_text()
        page.locator("#scrub").press("Space")
        expect(time).not_to_have_text(paused)
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#play")).to_have_text("Play")

        topology = client.get("/api/topology").json()
        for ends in (("leaf0", "spine0"), ("spine0", "leaf0"), ("leaf2", "host5")):
            [link] = [
                each["id"] for each in topology["links"] if (each["src"], each["dst"]) == ends
            ]
            network.click(position=network.evaluate(PLACE, [topology, link]))
            expect(page.locator("#link")).to_have_text(" → ".join(ends))

        rows = client.get("/api/seeds").json()["variants"][0]["rows"]
        worst = max(row["completion_us"] for row in rows)
        assert page.locator("#histogram .seed").count() == 2 * 8
        page.locator('#histogram [data-seed="7"]').first.click()
        expect(page.locator("#status")).to_contain_text("Done: seed 7")
        expect(page.locator(".seed.playing").first).to_have_attribute("data-seed", "7")
        assert client.get("/api/trace").json()["metrics"] == rows[6]
        page.get_by_role("button", name="worst", exact=True).first.press("Enter")
        expect(page.locator("#seed")).not_to_have_value("7")
        expect(page.locator("#status")).to_contain_text("Done")
        assert client.get("/api/trace").json()["metrics"]["completion_us"] == worst

        page.locator("#rival").select_option("")
        page.locator("#seed").fill("99")
        page.locator("#run").click()
        expect(page.locator("#status")).to_contain_text("Done: seed 99")
        expect(page.locator(".panel h3 .key")).to_have_text(["ecmp"])


def test_three_tiers_with_a_fault(page, monkeypatch):
    """On made-up frames, since such a shape takes long to compile."""
    topology = {"pods": 4, "leaves": 4, "spines": 4, "hosts_per_leaf": 2, "cores": 16}
    faults = [{"core": 0, "at": "1ms", "until": "2ms"}, {"host": 0, "loss": 0.5}]
    scenario = small(RING, topology=topology, faults=faults)

    def record(scenario, seed, watch):
        columns = "queue_max_bytes", "queue_mean_bytes", "utilization", "drops", "fault_drops"
        idle = dict.fromkeys(columns, [0] * scenario.network.graph.link_count) | {
            "route_changes": 0
        }
        frames = [{"start_us": 1000 * ms, "end_us": 1000 * (ms + 1), **idle} for ms in range(3)]
        metrics = {"status": "ok", "completion_us": 3000, "drops": 0, "route_changes": 0}
        metrics |= {"ecn_marks": None, "queue_max_bytes": 0}
        tables = {"flows": [], "route_changes": [], "thinned": {}}
        return {"frames": frames, "metrics": metrics, **tables}

    monkeypatch.setattr(tasks, "record_trace", record)
    with serving(scenario) as client:
        page.goto(f"{client.base_url}#stopped=seeds")
        expect(page.locator("#status")).to_contain_text("Done")
        expect(page.locator(".tiers").first).to_contain_text("16 cores, 16 spines, 16 leaves")
        expect(page.locator("#results")).not_to_contain_text("ECN")
        assert not re.search("trim|timeout|paused|pauses", page.inner_text("body"), re.I)

        # A column is a spine, and a row one of its uplinks.
        grid, tip = page.locator(".matrix").nth(1), page.locator("#tip")
        grid.click(position={"x": 32, "y": 16 + 12 * 3.5})
        expect(page.locator("#link")).to_have_text("spine0 → core3")
        grid.click(position={"x": 32, "y": 16 + 12 * 0.5})
        expect(page.locator("#link-faults")).to_have_text("Faults: down from 1 ms to 2 ms")
        drawn = []
        for place, down in ("100", False), ("500", True), ("900", False):
            page.locator("#scrub").fill(place)
            grid.hover(position={"x": 33 + down, "y": 22})
            assert ("fault: down" in tip.inner_text()) == down
            drawn.append(pixels(page.locator(".weathermap").first))
        assert drawn[0] == drawn[2] != drawn[1]
        page.close()


def test_a_deadlock(page):
    keys = {
        "topology": {"queue": "pfc", "shared_buffer": "1MiB"},
        "transport": {"window": "512KiB"},
    }
    storm = {"host": 0, "paused": True, "at": "20us"}
    with serving(small(INCAST, faults=[storm], time_limit="50ms", **keys)) as client:
        page.goto(f"{client.base_url}#router=ecmp&stopped=seeds")
        expect(page.locator("#status")).to_contain_text("Done")
        trace, network = client.get("/api/trace").json(), page.locator(".weathermap")
        expect(page.locator(".panel h3 small")).to_contain_text(
            f"deadlocked · 0 drops · {trace['metrics']['pauses']} pauses"
        )
        names = [f"{row['src']} → {row['dst']}" for row in trace["deadlock"]]
        assert sorted(page.locator(".deadlock button").all_inner_texts()) == sorted(names) != []
        expect(page.locator(".deadlock button").first).to_have_text("leaf0 → host0")
        for words in "(of 1 MiB shared)", "paused by a fault", "deadlocked":
            expect(page.locator(".card.legend")).to_contain_text(words)
        expect(page.locator(".ports th")).to_contain_text(["drops", "pauses", "paused"])
        assert not re.search("trim|slow or lossy|NaN|undefined", page.inner_text("body"), re.I)

        page.locator(".deadlock").get_by_role("button", name="leaf0 → host0").click()
        expect(page.locator("#link-faults")).to_have_text("Faults: paused from 20 µs")
        expect(page.locator(".chart", has_text="Time paused")).to_contain_text("100%")
        # A host's own link has no queue, so only its pauses can colour it.
        network.hover(position=network.evaluate(PLACE, [trace["topology"], 5]))
        expect(page.locator("#tip")).to_contain_text("host5 → leaf2\ndeadlocked")
        expect(page.locator("#tip")).to_contain_text("paused 100% of the time, 0 new pauses")
        by_queue = pixels(network)
        page.locator("#colouring").select_option(label="Time paused")
        assert pixels(network) != by_queue
        page.close()


@pytest.mark.parametrize(
    ("queue", "counts", "key", "tip", "chart"),
    [
        ("trim", {"trims": 7}, "trims", "7 trims", "Trims so far"),
        ("pfc", {"pauses": 7, "paused_us": 250}, "paused", "paused 25% of", "Pauses so far"),
    ],
)
def test_a_link_that_trims_or_is_paused_is_marked(
    page, monkeypatch, queue, counts, key, tip, chart
):
    """On made-up frames, in which nothing else happens."""
    topology = {"leaves": 12, "spines": 8, "hosts_per_leaf": 1, "queue": queue}
    scenario = small(RING, topology=topology)
    graph = scenario.network.graph
    links = [0] * graph.link_count
    uplink = graph.path(0, 1, 0)[1]

    def record(scenario, seed, watch):
        columns = (
            "queue_max_bytes",
            "queue_mean_bytes",
            "utilization",
            "drops",
            "fault_drops",
            *counts,
        )
        idle = dict.fromkeys(columns, links) | {"route_changes": 0}
        frames = [{"start_us": 1000 * ms, "end_us": 1000 * (ms + 1), **idle} for ms in range(10)]
        frames[5] |= {
            name: [*links[:uplink], n, *links[uplink + 1 :]] for name, n in counts.items()
        }
        metrics = {"status": "ok", "completion_us": 10_000, "drops": 0, "route_changes": 0}
        metrics |= {"queue_max_bytes": 0, "delivered_bytes": 1, "retried_bytes": 0}
        tables = {"flows": [], "route_changes": [], "thinned": {}}
        return {"frames": frames, "metrics": metrics | counts, **tables}

    monkeypatch.setattr(tasks, "record_trace", record)
    with serving(scenario) as client:
        page.goto(f"{client.base_url}#stopped=seeds")
        expect(page.locator("#status")).to_contain_text("Done")
        routers = page.locator("#router option").all_inner_texts()
        assert routers[:2] == ["ecmp", "adaptive"] and {"reps", "least_queue"} < set(routers)
        expect(page.locator(".card.legend")).to_contain_text(key)
        expect(page.locator(".panel h3 small").first).to_contain_text(f"7 {next(iter(counts))}")
        expect(page.locator(".ports td button").first).to_have_text("leaf0 → spine0")
        drawn, pictures = [], [page.locator(each).first for each in (".weathermap", ".matrix")]
        for place in "150", "990", "550":
            page.locator("#scrub").fill(place)
            drawn.append([pixels(picture) for picture in pictures])
        assert all(before == after != during for before, after, during in zip(*drawn, strict=True))
        pictures[1].hover(position={"x": 33, "y": 22})
        expect(page.locator("#tip")).to_contain_text(tip)
        expect(page.locator(".chart", has_text=chart).locator(".key")).to_have_text(["7"] * 4)
        page.close()


def test_a_training_job_on_rails_with_a_flapping_link(page, monkeypatch):
    monkeypatch.setattr(recording, "MOST_FRAMES", 32)
    topology = RAILS | {"hosts_per_leaf": 26, "gpus": 102}  # enough links for the grids
    flap = {"host": 3, "at": "10us", "until": "20us", "period": "30us", "count": 60}
    job = training(tensor=2, pipeline=2, hosts=list(range(8)))
    with serving(at_flow_level(job, topology=topology, faults=[flap])) as client:
        page.goto(f"{client.base_url}#seeds=2")
        expect(page.locator("#status")).to_contain_text("Done")
        expect(page.locator("#router option")).to_have_text(["ecmp", "spray"])
        expect(page.locator(".panel h3 small")).to_contain_text(["a step of t takes"] * 2)
        expect(page.locator("#seeds-metric option").first).to_have_text("Step time of t")
        expect(page.locator(".tiers").first).to_contain_text(
            "2 empty ports · 51 servers on 2 rails"
        )
        assert not re.search("queue|drop|route |buffer|NaN", page.inner_text("body"), re.I)
        speed = client.get("/api/trace").json()["metrics"]["job_t_tokens_per_s"]
        expect(page.locator("#results tr", has_text="Tokens/s")).to_contain_text(f"{speed:,.0f}")

        # A column is a server, and a row a rail.
        page.locator(".matrix").first.click(position={"x": 40, "y": 16 + 7 * 1.5})
        expect(page.locator("#link")).to_have_text("host3 → leaf1")
        expect(page.locator("#link-faults")).to_contain_text("20 µs; down from 40 µs to 50 µs")
        page.close()  # or it would go on asking about the seeds, of a server that has stopped
        client.post("/api/stop")


def test_a_pool(page, monkeypatch):
    hosts = [{"vlan": vlan, "gpus": 2} for vlan in (10, 20)]
    clients = [{"vlan": 20, "interarrival": "1s", "duration": "3s"}]
    with serving(
        pool(description=HOSTILE, time_limit="30s", hosts=hosts, clients=clients)
    ) as client:
        open_and_wait(page, client)
        expect(page.locator("#router")).to_be_hidden()
        trace, timeline = client.get("/api/trace").json(), page.locator("#timeline")
        page.locator("#scrub").fill("501")
        frame = trace["frames"][250]
        queue = page.locator(".chart", has_text="Queue length")
        expect(queue).to_contain_text(f"peak {frame['queue_length_max']}")
        expect(page.locator(".chart", has_text="Bus load")).to_contain_text("vlan20")

        run = next(run for run in trace["runs"] if run["host"] == 0)  # so it is in the top row
        plot_width = timeline.bounding_box()["width"] - 67
        timeline.click(
            position={"x": 66 + plot_width * (run["start_s"] + run["end_s"]) / 60, "y": 9}
        )
        expect(page.locator("#job")).to_contain_text(f"job {run['job']}: 1 GPU, completed")
        whole = pixels(timeline.locator("canvas"))
        page.locator("#zoom").select_option("4")
        assert pixels(timeline.locator("canvas")) != whole

        page.locator('#histogram [data-seed="5"]').click()
        expect(page.locator("#status")).to_contain_text("Done: seed 5")

        def fail(*_):
            raise InputError(HOSTILE)

        with monkeypatch.context() as patch:
            patch.setattr(tasks, "record_trace", fail)
            page.locator("#seed").fill("99")
            page.locator("#run").click()
            expect(page.locator("#error")).to_have_text(f"Error: the run failed: {HOSTILE}")
        page.locator("#run").click()
        expect(page.locator("#status")).to_contain_text("Done: seed 99")
        expect(page.locator("#error")).to_be_hidden()


def test_a_large_fabric_of_three_tiers_is_drawn_from_its_topology(page, monkeypatch):
    tiers = {"host": 64, "leaf": 16, "spine": 16, "core": 8}
    nodes = [
        {"id": f"{kind}{number}", "kind": kind, "tier": tier}
        for tier, (kind, count) in enumerate(tiers.items())
        for number in range(count)
    ]
    cables = [(f"host{h}", f"leaf{h // 4}") for h in range(64)]
    cables += [(f"leaf{n}", f"spine{n // 4 * 4 + i}") for n in range(16) for i in range(4)]
    cables += [(f"spine{n}", f"core{n % 4 * 2 + i}") for n in range(16) for i in range(2)]
    ends = [pair for cable in cables for pair in (cable, cable[::-1])]
    port = {"bandwidth_gbps": 100, "delay_us": 1, "buffer_bytes": 1000}
    links = [{"id": n, "src": src, "dst": dst, **port} for n, (src, dst) in enumerate(ends)]
    topology = {"nodes": nodes, "links": links}

    def stop(task):
        task.end("stopped")

    monkeypatch.setattr(session.Session, "topology", lambda _, point=0: topology)
    monkeypatch.setattr(tasks.TraceTask, "work", stop)
    with serving(small(RING)) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#status")).to_contain_text("Stopped")
        network = page.locator(".weathermap").first
        network.click(position=network.evaluate(PLACE, [topology, ends.index(("spine0", "core0"))]))
        expect(page.locator("#link")).to_have_text("spine0 → core0")
        expect(page.locator(".matrix")).to_have_count(4)
        page.locator(".matrix").first.click(position={"x": 28, "y": 22})
        expect(page.locator("#link")).to_have_text("leaf0 → spine0")


def test_remarks_are_shown_with_the_run_and_with_the_seeds(page):
    capped = small(RING, description=HOSTILE, transport={"window": "64KiB"})
    with serving(capped) as client:
        open_and_wait(page, client, seeds=2)
        for notes in "#note", "#seeds-note":
            expect(page.locator(notes)).to_contain_text("window of 64KiB caps a flow")
