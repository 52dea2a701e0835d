"""A view in a browser: its address, sharing it, stopping its work, and its keys and layout."""

import base64
import json
import re
import struct
from urllib.parse import parse_qsl

import pytest
from dashboards import HOSTILE, pixels, serving, until
from helpers import small
from playwright.sync_api import expect

import gpuvec
from gpuvec.dashboard import tasks

RING = {"type": "ring_all_reduce", "size": "1536KiB", "hosts": [0, 2, 4, 1, 3, 5]}
CONTROLS = "seed", "router", "rival", "colouring", "zoom", "seeds-metric", "seeds-count", "find"
# Whatever sticks out of the window, or out of its card, other than in a box that scrolls.
SPILLING = """() => [...document.body.querySelectorAll("*")].filter((each) => {
  const limit = each.parentElement.closest(".card") ?? document.documentElement;
  const beyond = each.getBoundingClientRect().right > limit.getBoundingClientRect().right + 1;
  return beyond && !each.parentElement.closest(".scroll");
}).map((each) => each.outerHTML.slice(0, 80))"""
# The share of a picture's pixels that have the first router's colour.
BLUE = """async (base64) => {
  const image = Object.assign(new Image(), { src: `data:image/png;base64,${base64}` });
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  const { data } = context.getImageData(0, 0, image.width * 0.7, image.height);
  let blue = 0;
  for (let i = 0; i < data.length; i += 4) blue += data[i] < 60 && data[i + 2] > 170;
  return blue / (data.length / 4);
}"""


@pytest.fixture
def client(made_up):
    with serving(small(RING, description=HOSTILE + "</script><!--")) as client:
        yield client


def show(page, client, view="", seed=1):
    page.goto(f"{client.base_url}#{view}")
    settle(page, seed)


def settle(page, seed):
    expect(page.locator("#status")).to_contain_text(f"Done: seed {seed},")
    expect(page.locator("#seeds-status")).to_contain_text("Seeds ")


def address(page):
    return dict(parse_qsl(page.evaluate("location.hash")[1:]))


def seen(page):
    texts = ["#time", "#link", "#results", "#seeds-status", ".ports"]
    return {
        **{name: page.locator(f"#{name}").input_value() for name in CONTROLS},
        **{name: page.locator(name).all_text_contents() for name in texts},
        "playhead": page.locator(".playhead").first.evaluate("line => line.style.left"),
    }


def run(page, seed, router=None, rival=None):
    for name, value in ("#router", router), ("#rival", rival):
        if value is not None:
            page.locator(name).select_option(value)
    page.locator("#seed").fill(str(seed))
    page.locator("#run").click()


def arrange(page):
    run(page, 7, "spray", "ecmp")
    settle(page, 7)
    page.locator("#colouring").select_option("busy")
    page.locator("#seeds-metric").select_option("drops")
    page.locator("#find").fill("leaf1")
    page.locator(".ports td button").nth(2).click()
    page.locator("#zoom").select_option("4")
    for place in "2000", "2200":  # so that the playhead is off the middle of the charts
        page.locator("#scrub").fill(place)
    until(lambda: address(page).get("time") == "0.0055")


@pytest.fixture
def saved(downloads, tmp_path):
    """Presses a button, and gives the file. Firefox's driver tells of no such download."""

    def whole():
        files = list(downloads.iterdir())
        begun = len(files) == 1 and files[0].suffix not in (".part", ".crdownload")
        return begun and not files[0].name.startswith(".") and files[0].stat().st_size

    def press(page, button, name):
        page.get_by_role("button", name=button, exact=True).click()
        until(whole)
        return next(downloads.iterdir()).rename(tmp_path / name)

    return press


def test_the_address_brings_the_view_back_whatever_was_run_since(new_page, client, made_up):
    page, other = new_page(), new_page()
    show(page, client)
    opening = seen(page)
    arrange(page)
    view, link, work = seen(page), page.evaluate("location.href"), len(made_up.begun)
    assert all(view[name] != opening[name] for name in view if name != "seeds-count")

    page.reload()
    settle(page, 7)
    assert seen(page) == view and len(made_up.begun) == work
    show(other, client, "seed=9&router=reps", 9)
    other.goto(link)
    settle(other, 7)
    assert seen(other) == view

    run(page, 8, "adaptive", "")
    settle(page, 8)
    page.evaluate("history.back()")
    settle(page, 7)
    assert seen(page) == view
    page.evaluate("history.back()")
    expect(page.locator("#zoom")).to_have_value("1")


def test_a_mangled_address_is_explained(page, client):
    bad = {"seed": "x", "router": "ecmp,nope", "time": "-1", "link": HOSTILE, "colour": "red"}
    bad |= {"zoom": "3", "metric": "%", "seeds": "5000", "sort": "constructor", "focus": "reps"}
    show(page, client, "&".join(f"{name}={text}" for name, text in bad.items()) + "&sede=1")
    for name in bad:
        expect(page.locator("#address-note")).to_contain_text(f"The address has {name}=")
    expect(page.locator("#address-note")).to_contain_text("sede, which the page does not know")
    assert page.locator("img").count() == 0


def test_the_histogram_is_of_the_routers_on_show_and_starts_at_the_seed_field(page, client):
    show(page, client)
    run(page, 1, "spray", "")
    expect(page.locator("#histogram .key")).to_have_text(["spray"])
    page.locator("#seed").fill("500")
    page.locator("#seeds-count").fill("8")
    page.locator("#seeds-run").click()
    expect(page.locator("#seeds-status")).to_contain_text("Seeds 500 to 507. The dark cell")
    expect(page.locator(".seed.playing")).to_have_attribute("data-seed", "500")
    run(page, 3)
    expect(page.locator("#seeds-status")).to_contain_text("Seed 3, on show, is not among them")
    expect(page.locator(".seed.playing")).to_have_count(0)


def test_an_open_tab_follows_a_restart_with_other_settings(page, made_up):
    with serving(gpuvec.load("congested")) as client:
        show(page, client, "seeds=4")
        expect(page.locator(".count").first).to_contain_text("of 64 links")
    settings = {"topology.leaves": 5, "description": "it's new"}
    with serving(gpuvec.load("congested", settings), f":{client.base_url.port}"):
        page.evaluate("location.hash += '&seed=2'")
        expect(page.locator("#address-note")).to_contain_text("other --set values")
        settle(page, 2)
        expect(page.locator(".count").first).to_contain_text("of 80 links")
        options = ["--set topology.leaves=5", """--set 'description=it'"'"'s new'"""]
        expect(page.locator("#settings code")).to_have_text(options)


@pytest.mark.parametrize("button", ["#run", "#seeds-run"])
def test_running_the_same_again_follows_a_restart(page, made_up, button):
    with serving(gpuvec.load("congested")) as client:
        show(page, client, "seeds=4")
        expect(page.locator("#seeds-status")).to_contain_text("Seeds 1 to 4")
    with serving(gpuvec.load("congested", {"topology.leaves": 5}), f":{client.base_url.port}"):
        page.locator(button).click()
        expect(page.locator(".count").first).to_contain_text("of 80 links")
        expect(page.locator("#seeds-status")).to_contain_text("Seeds 1 to 4")


def test_stop_keeps_the_router_that_had_finished(page, client, made_up):
    made_up.held.add(("run", "adaptive"))
    page.goto(str(client.base_url))
    expect(page.locator("#status")).to_contain_text("Running adaptive")
    page.locator("#stop").click()
    for _ in "stopped", "reloaded":
        expect(page.locator("#status")).to_contain_text("Stopped")
        expect(page.locator("#results .key")).to_have_text(["ecmp", "adaptive (cut short)"])
        expect(page.locator("#results tr", has_text="Completion")).to_contain_text("9 ms")
        until(lambda: address(page).get("stopped") == "run")
        page.reload()
    expect(page.locator("#status")).to_contain_text("Stopped")
    assert made_up.begun == [("run", "ecmp", 1), ("run", "adaptive", 1)]
    made_up.held.clear()
    page.locator("#run").click()
    settle(page, 1)
    assert made_up.begun.count(("run", "ecmp", 1)) == 1


def test_stop_keeps_the_seeds_that_had_finished_and_the_last_histogram(page, client, made_up):
    show(page, client)
    made_up.held.add(("seeds", "adaptive"))
    page.locator("#seeds-count").fill("100")
    page.locator("#seeds-run").click()
    until(lambda: made_up.begun.count(("seeds", "adaptive", 1)) == 2)
    work = list(made_up.begun)
    page.locator("#stop").click()
    for _ in "stopped", "reloaded":
        expect(page.locator("#seeds-status")).to_have_text("Stopped during seeds 1 to 100.")
        expect(page.locator("#histogram .seed")).to_have_count(100 + 64)
        expect(page.locator(".cut")).to_have_text("cut short; these are seeds 1 to 64, from before")
        until(lambda: address(page).get("stopped") == "seeds")
        assert made_up.begun == work
        page.reload()


def test_a_second_tab_waits_its_turn_and_stops_only_its_own(new_page, made_up, monkeypatch):
    monkeypatch.setattr(tasks, "AT_ONCE", 1)
    made_up.held.add(("run", "ecmp"))
    first, second = new_page(), new_page()
    with serving(small(RING)) as client:
        first.goto(f"{client.base_url}#router=ecmp")
        expect(first.locator("#status")).to_contain_text("Running ecmp")
        second.goto(f"{client.base_url}#router=spray")
        expect(second.locator("#status")).to_contain_text("Waiting for other runs")
        second.locator("#stop").click()
        expect(second.locator("#status")).to_contain_text("Stopped")
        assert client.session.runs.kept[0].going and "/api" not in second.inner_text("body")

        run(second, 5)
        second.get_by_role("button", name="Stop the others").click()
        expect(first.locator("#status")).to_contain_text("Stopped")
        made_up.held.clear()
        settle(second, 5)
        assert ("run", "spray", 1) not in made_up.begun


def test_worst_opens_at_that_routers_hot_spot(page, client, made_up):
    show(page, client)
    links = client.get("/api/topology").json()["links"]
    rows = client.get("/api/seeds").json()["variants"][1]["rows"]
    seed = max(rows, key=lambda row: row["completion_us"])["seed"]
    link, moment = made_up.hot_spot("adaptive", seed)
    assert link != made_up.hot_spot("ecmp", seed)[0]
    page.get_by_role("button", name="worst", exact=True).nth(1).click()
    settle(page, seed)
    expect(page.locator("#link")).to_have_text("{src} → {dst}".format(**links[link]))
    expect(page.locator("#time")).to_have_text(f"{moment}.99 ms of 10 ms")
    run(page, 1, "spray", "")
    settle(page, 1)
    page.evaluate("history.back()")
    settle(page, seed)
    expect(page.locator("#time")).to_have_text(f"{moment}.99 ms of 10 ms")
    expect(page.locator("#address-note")).to_be_hidden()


def test_links_are_sorted_and_searched_and_the_busiest_is_listed(page, client):
    show(page, client, "router=ecmp")
    names = page.locator(".ports td:first-child")
    expect(names).to_have_count(6)
    expect(names.last).to_have_text("host0 → leaf0 busiest")
    page.get_by_role("button", name="busy", exact=True).press("Enter")
    expect(names.first).to_contain_text("host0 → leaf0")
    expect(page.locator("[aria-sort] button")).to_be_focused()
    for words, found in ("host3", 2), ("leaf 1 spine", 4), ("spine -> leaf1", 2), ("leaf10", 0):
        page.locator("#find").fill(words)
        expect(names).to_have_count(found)
    expect(page.locator(".count")).to_contain_text("No link matches")
    page.locator("#find").fill("")
    page.get_by_role("button", name="more").click()
    expect(names).to_have_count(20)


def test_a_links_flows_and_the_causes_of_its_drops_under_a_fault(page):
    """On the real engine."""
    fault = {"spine": 0, "at": "100us", "until": "1200us"}
    scenario = small(RING | {"name": "ring"}, topology={"buffer": "48KiB"}, faults=[fault])
    with serving(scenario) as client:
        page.goto(f"{client.base_url}#router=ecmp&stopped=seeds&sort=faults")
        expect(page.locator("#status")).to_contain_text("Done")
        trace = client.get("/api/trace").json()
        lost = [sum(own) for own in zip(*(f["fault_drops"] for f in trace["frames"]), strict=True)]
        causes = {"by faults": sum(lost), "by congestion": trace["metrics"]["drops"] - sum(lost)}
        for words, count in causes.items():
            assert count
            expect(page.locator("#results tr", has_text=words)).to_have_text(f"{words}{count:,}")
        expect(page.locator(".ports tr").nth(1).locator("td").last).to_have_text(f"{max(lost):,}")

        page.locator(".ports td button").first.click()
        ends = page.locator("#link").inner_text()
        links = ["{src} → {dst}".format(**link) for link in trace["topology"]["links"]]
        [flows] = [row["flows"] for row in trace["link_flows"] if links[row["link"]] == ends]
        listed = page.locator(".flows button").all_inner_texts()
        assert sorted(listed) == sorted(f"flow {flow}" for flow in flows) != []
        expect(page.locator(".flows tr").last).to_contain_text(re.compile("ring.*256 KiB"))
        expect(page.locator("#link-faults")).to_have_text("Faults: down from 0.1 ms to 1.2 ms")


def test_a_vast_network_has_grids_that_hide_no_hot_link_and_its_servers(page, made_up):
    scenario = gpuvec.load(
        {"kind": "fabric", "topology": {"preset": "dgx-h100", "gpus": 4096}, "workloads": [RING]}
    )
    with serving(scenario) as client:
        page.goto(f"{client.base_url}#router=ecmp&whole=1&stopped=seeds")
        expect(page.locator("#status")).to_contain_text("Done")
        expect(page.locator(".weathermap")).to_have_count(0)
        # The cell of the first servers on rail 3, of which only the second drops.
        assert made_up.hot_spot("ecmp", 1)[0] == 8 + 3
        page.locator(".matrix").first.hover(position={"x": 29, "y": 16 + 7 * 3.5})
        expect(page.locator("#tip")).to_contain_text("host11 → leaf3")

        page.locator("#servers").select_option(label="32 to 63")
        page.locator(".servers").click(position={"x": 104, "y": 20 + 16 * 2.7})
        expect(page.locator("#link")).to_have_text("leaf10 → host258")
        page.locator("#find").fill("server33 rail2 >")
        expect(page.locator(".ports td button")).to_have_text(["host266 → leaf10"])


def test_the_buttons_give_the_link_a_picture_and_the_data(page, client, saved):
    show(page, client)
    arrange(page)
    page.evaluate("() => { navigator.clipboard.writeText = (text) => (window.copied = text) }")
    page.locator("#copy-link").click()
    assert page.evaluate("copied") == page.evaluate("location.href")

    data = json.loads(saved(page, "Data", "data.json").read_text())
    assert data["traces"][1] == client.get("/api/trace?router=ecmp").json()
    assert data["seeds"] == client.get("/api/seeds").json()["variants"]

    picture = saved(page, "Picture", "view.png").read_bytes()
    size = page.evaluate("[2 * document.body.offsetWidth, 2 * document.body.offsetHeight]")
    assert list(struct.unpack(">II", picture[16:24])) == size
    assert page.evaluate(BLUE, base64.b64encode(picture).decode()) > 0.003  # which takes the charts


def test_a_saved_file_shows_the_view_with_no_server(new_page, made_up, saved):
    page, other = new_page(), new_page()
    with serving(small(RING, description=(text := f"</script><!--{HOSTILE}"))) as client:
        show(page, client)
        arrange(page)
        view, file = seen(page), saved(page, "HTML file", "view.html")
    other.goto(file.as_uri())
    settle(other, 7)
    assert seen(other) == view
    expect(other.locator("#description")).to_have_text(text)
    assert other.locator("img").count() == 0 and other.title() == "test · gpuvec"
    expect(other.locator("#run")).to_be_hidden()
    before = pixels(other.locator(".weathermap").first)
    other.locator("#colouring").select_option("peak")
    assert pixels(other.locator(".weathermap").first) != before
    assert saved(other, "Picture", "view.png").stat().st_size


def test_the_command_writes_the_view_of_a_link(page, command, made_up, tmp_path):
    link = "http://localhost:8080/#seed=5&router=spray&seeds=9&first=2&time=0.004&link=leaf1-spine2"
    file = tmp_path / "view.html"
    assert command(f"dashboard congested --html {file} --view {link}").status == 0
    page.goto(file.as_uri())
    settle(page, 5)
    expect(page.locator("#seeds-status")).to_contain_text("Seeds 2 to 10")
    expect(page.locator("#time")).to_contain_text("4.00 ms")
    expect(page.locator("#link")).to_have_text("leaf1 → spine2")
    expect(page.locator("#address-note")).to_be_hidden()


def test_space_and_the_arrows_work_wherever_the_focus_is(page, client):
    show(page, client)
    controls = "#run", "#seed", "#router", "#zoom", "#whole", "#find", "#scrub", "#play"
    for control in *controls, ".ports td button", "#histogram button":
        page.locator("#scrub").fill("100")
        before = seen(page)
        page.locator(control).first.focus()
        for key, time in ("ArrowRight", "1.05"), ("Shift+ArrowLeft", "0.55"):
            page.keyboard.press(key)
            expect(page.locator("#time")).to_contain_text(time)
        page.locator("#speed").evaluate("menu => (menu.value = '0.2')")
        for label in "Pause", "Play":
            page.keyboard.press("Space")
            expect(page.locator("#play")).to_have_text(label)
        after = seen(page)
        assert {name for name in after if after[name] != before[name]} <= {"#time", "playhead"}
    expect(page.locator("#whole")).not_to_be_checked()
    page.locator("#whole").press("Enter")
    expect(page.locator("#whole")).to_be_checked()
    page.locator("#find").press_sequentially("leaf1 spine")
    expect(page.locator("#find")).to_have_value("leaf1 spine")


def test_a_line_has_one_unit_of_time(page, client):
    show(page, client)
    expect(page.locator("#results tr", has_text="p99")).to_contain_text("0.92 ms1.04 ms")


@pytest.mark.parametrize("width", [320, 700])
def test_nothing_spills(page, made_up, width):
    changes = {"description": "word" * 40, "topology.queue": "drop"}
    page.set_viewport_size({"width": width, "height": 700})
    with serving(gpuvec.load("spine-failure", changes)) as client:
        show(page, client, "router=least_queue,adaptive&seeds=8&colour=" + "x" * 60)
        assert page.evaluate(SPILLING) == []
