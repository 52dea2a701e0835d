"""The dashboard's server, on loopback. A run that the test steers stands in for the engine."""

import json
import queue
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from dashboards import PATIENCE, serving, until

import gpuvec
from gpuvec.dashboard import app, tasks
from gpuvec.dashboard.server import parse_address
from gpuvec.inputs.errors import InputError

ORDINARY = {"status": "ok", "completion_us": 1.0, "route_changes": 1}


def busy(session):
    return any(task.working for task in [*session.runs.kept, *session.histograms.kept])


def read_events(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


@pytest.fixture
def client():
    with serving(gpuvec.load("congested")) as client:
        yield client


@pytest.fixture
def steer(monkeypatch):
    """Takes a list of frames so far, an error to raise, or None to end the variant."""
    orders = queue.Queue()

    def record(scenario, seed, watch):
        frames = []
        while (order := orders.get()) is not None:
            if isinstance(order, Exception):
                raise order
            watch(0.5, (frames := order).copy)
        row = {"seed": seed, "router": scenario.routing.policy}
        return {"frames": frames, "metrics": row | ORDINARY}

    monkeypatch.setattr(tasks, "record_trace", record)
    monkeypatch.setattr(tasks, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(tasks, "_REFRESH_SHARE", float("inf"))
    yield orders.put
    orders.put(InputError("the test is over"))


def status(client):
    return client.get("/api/state").json()["status"]


def test_the_topology_has_tiers_and_directed_links(client):
    topology = client.get("/api/topology").json()
    tiers = {node["id"]: node["tier"] for node in topology["nodes"]}
    ends = {(link["src"], link["dst"]) for link in topology["links"]}
    assert len(tiers) == 24 and len(ends) == 64 and ends == {pair[::-1] for pair in ends}
    assert all(abs(tiers[src] - tiers[dst]) == 1 for src, dst in ends)
    port = {"bandwidth_gbps": 100, "delay_us": 1, "buffer_bytes": 131072}
    assert topology["links"][20] == {"id": 20, "src": "leaf0", "dst": "spine0", **port}


def test_the_faults_are_those_that_the_seed_draws():
    faults = [{"spine": 1, "at": "1500ns", "until": "9us"}, {"share": 0.1, "speed": 0.25}]
    scenario = gpuvec.load("congested", {"faults": faults})
    with serving(scenario) as client:
        links = client.get("/api/topology").json()["links"]
        (down, slow), (_, other) = (client.get(f"/api/faults?seed={s}").json() for s in (7, 8))
    spine = [link["id"] for link in links if "spine1" in (link["src"], link["dst"])]
    assert down.pop("paused") is False
    assert down == {"links": spine, "start_us": 2, "end_us": 9, "loss": 1, "speed": 1}
    assert (slow["end_us"], slow["loss"], slow["speed"]) == (None, 0, 0.25)
    drawn = scenario.network.graph.up[scenario.for_seed(7).faults[1].cables]
    assert len(slow["links"]) == 6 and set(drawn) < set(slow["links"]) != set(other["links"])


def test_a_run_is_streamed_and_a_second_one_is_refused_meanwhile(client, steer):
    assert status(client) == "idle" and client.get("/api/trace").status_code == 404
    with client.stream("GET", "/api/events") as early:
        assert early.headers["content-type"].startswith("text/event-stream")
        assert client.post("/api/run?router=both&seed=7").status_code == 202
        assert client.post("/api/run").status_code == client.get("/api/trace").status_code == 409
        stream = read_events(early)
        frames = (tuple(data.values()) for name, data in stream if name == "frame")
        steer([{"n": 1}])
        assert next(frames) == (0, 0, 1)
        steer([{"n": 1}, {"n": 2}])
        assert next(frames) == (0, 1, 2)
        assert client.get("/api/state").json()["frame"] == {"n": 2}
        steer([{"n": 3}, {"n": 4}])  # as when frames have merged
        assert [next(frames), next(frames)] == [(0, 0, 3), (0, 1, 4)]
        for order in (None, [{"n": 5}], None):
            steer(order)
        assert next(frames) == (1, 0, 5)
        name, last = list(stream)[-1]
    assert (name, last["status"]) == ("end", "done")
    assert (
        client.get("/api/state").json()["metrics"] == {"seed": 7, "router": "adaptive"} | ORDINARY
    )
    assert client.get("/api/trace").json()["metrics"]["router"] == "ecmp"
    assert client.get("/api/trace?router=adaptive").json()["frames"] == [{"n": 5}]
    assert client.get("/api/trace?router=spray").status_code == 404
    with client.stream("GET", "/api/events?_=now") as late:
        assert [name for name, _ in read_events(late)] == ["state", *["frame"] * 3, "end"]


def test_the_server_goes_on_after_a_run_fails_or_is_stopped(client, steer):
    for order, ending in (
        (InputError("too big"), "failed"),
        (KeyError("x"), "failed"),
        ([], "stopped"),
    ):
        assert client.post("/api/run").status_code == 202
        if ending == "stopped":
            until(lambda: client.session.runs.latest.parts[0].stage == "compiling")
            client.post("/api/stop")
        steer(order)
        until(lambda: status(client) != "running")
        state = client.get("/api/state").json()
        assert state["status"] == ending and (ending == "stopped" or str(order) in state["error"])
        assert client.get("/api/trace").status_code == 404


@pytest.mark.parametrize(
    ("request_line", "code", "message"),
    [
        ("POST /api/run?router=adaptve", 400, "did you mean 'adaptive'"),
        ("POST /api/run?router=", 400, "unknown router"),
        ("POST /api/run?seed=-1", 400, "not a whole number"),
        ("POST /api/run?seed=1.5", 400, "not a whole number"),
        ("POST /api/run?seed=4294967296", 400, "out of range"),
        ("POST /api/run?seed=1&seed=2", 400, "twice"),
        ("POST /api/run?sed=1", 400, "did you mean 'seed'"),
        ("POST /api/run?point=1", 400, "point"),
        ("POST /api/seeds?seeds=1025", 400, "1 to 1,024"),
        ("POST /api/seeds?seeds=0", 400, "1 to 1,024"),
        ("GET /api/faults?seed=4294967296", 400, "out of range"),
        ("POST /api/run?server=1", 412, "restarted"),
        ("GET /api/events?server=1", 412, "restarted"),
        ("GET /api/events?run=9", 404, "does not have that run"),
        ("GET /api/seeds?run=9", 404, "does not have that histogram"),
        ("GET /api/page", 400, "run is missing"),
        ("GET /api/run", 405, "Method Not Allowed"),
        ("GET /api/nothing", 404, "Not Found"),
        ("GET /static/%2e%2e/app.py", 404, "Not Found"),
    ],
)
def test_a_bad_request_gets_a_message_and_starts_nothing(client, request_line, code, message):
    response = client.request(*request_line.split())
    assert response.status_code == code and message in response.json()["error"]
    assert client.session.runs.kept == client.session.histograms.kept == []


def test_stop_answers_during_a_compilation_and_cancels_what_was_queued(client, made_up):
    made_up.held.add(("run", "ecmp"))
    asked = [f"/api/run?router=ecmp&viewer={n}&seed={n}" for n in range(tasks.MOST_GOING + 1)]
    *states, refusal = (client.post(line).json() for line in asked)
    assert [state["queued"] for state in states[:3]] == [False, False, True]
    assert "going already" in refusal["error"]
    until(lambda: len(made_up.begun) == tasks.AT_ONCE)
    client.post("/api/stop")
    assert status(client) == "stopped" and busy(client.session)
    made_up.held.clear()
    until(lambda: not busy(client.session))
    assert len(made_up.begun) == tasks.AT_ONCE
    assert client.get(f"/api/trace?run={states[0]['run']}").status_code == 404


def test_work_goes_on_until_its_last_viewer_leaves(client, made_up):
    made_up.held.add(("seeds", "ecmp"))
    [number] = {client.post(f"/api/seeds?router=ecmp&viewer={n}").json()["run"] for n in (1, 2)}
    client.post("/api/seeds?router=spray&viewer=1")
    assert client.get(f"/api/seeds?run={number}").json()["status"] == "running"
    client.delete("/api/seeds?viewer=2")
    assert client.get(f"/api/seeds?run={number}").json()["status"] == "stopped"


@pytest.mark.parametrize(
    ("limit", "most", "kept"), [("MOST_KEPT", 2, [3, 4]), ("MOST_KEPT_BYTES", 1, [4])]
)
def test_the_oldest_runs_are_forgotten(client, made_up, monkeypatch, limit, most, kept):
    monkeypatch.setattr(tasks, limit, most)
    for seed in range(4):
        client.post(f"/api/run?seed={seed}")
        until(lambda: not busy(client.session))
    assert [n for n in range(5) if client.get(f"/api/trace?run={n}").is_success] == kept


def test_advice_on_a_log_names_only_options_that_the_command_has(tmp_path):
    (log := tmp_path / "jobs.csv").write_text("submit,duration,gpus\n0,5,1\n")
    pool = {"kind": "pool", "hosts": [{"gpus": 1}], "jobs": {"file": str(log)}}
    with serving(gpuvec.load(pool)) as client:
        advice = client.get("/api/scenario").json()["sameness"]
    assert re.findall(r"--\w+", advice) == ["--set"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--view seed=1", "goes with --html"),
        ("--html view.json", "ends in .html"),
        ("--html view.html --view seed", "give an address of the dashboard"),
        ("--html view.html --view seed=x", "seed='x' is not a whole number"),
        ("--html view.html --view router=spry", "did you mean 'spray'"),
        ("--html view.html --view scenario=0", "other --set values"),
    ],
)
def test_a_bad_view_gets_a_message_and_no_file(command, options, message):
    done = command(f"dashboard congested {options}")
    assert done.status == 2 and message in done.err and not list(Path().glob("view.*"))


def test_only_its_own_page_or_a_program_can_start_a_run(client, steer):
    port = client.base_url.port
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": f"rebound.example:{port}", "Origin": f"http://rebound.example:{port}"},
        {"Host": "127.0.0.1.example"},
        {"Host": "["},
    ):
        for line in ("POST /api/run", "POST /api/seeds", "POST /api/stop", "GET /api/state"):
            assert client.request(*line.split(), headers=headers).status_code == 403
    assert client.session.runs.kept == client.session.histograms.kept == []
    assert client.get("/", headers={"Host": "rebound.example"}).status_code == 403
    linked = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.is_success and "default-src 'self'" in linked.headers["content-security-policy"]
    own = {"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"}
    assert client.post("/api/run", headers=own).status_code == 202


def test_clients_that_stall_or_leave_hold_up_nothing(client, steer, monkeypatch):
    monkeypatch.setattr(app, "MOST_STREAMS", 3)
    state = client.server.server_state
    with ExitStack() as stalled:
        for _ in range(3):
            reader = stalled.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port))
            )
            reader.sendall(b"GET /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert reader.recv(12) == b"HTTP/1.1 200"
        assert client.get("/api/events").status_code == 429
        client.post("/api/run")
        steer([{"n": n, "text": "x" * 100_000} for n in range(300)])
        steer(None)
        until(lambda: status(client) == "done")

        def unsent():
            return sorted(
                each.transport.get_write_buffer_size() for each in list(state.connections)
            )

        until(lambda: unsent()[-3] > 0)
        assert unsent()[-1] < 500_000  # of the 30 MB that each has yet to read
    until(lambda: not state.tasks)
    with client.stream("GET", "/api/events") as again:
        assert again.status_code == 200
    until(lambda: not state.tasks)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        (":8080", ("127.0.0.1", 8080)),
        ("8080", ("127.0.0.1", 8080)),
        ("localhost:0", ("localhost", 0)),
        ("[::1]:80", ("::1", 80)),
    ],
)
def test_an_address_without_a_host_is_loopback(text, address):
    assert parse_address(text) == address


def test_a_bad_or_busy_address_gets_a_message(command):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = command(f"dashboard congested --addr :{busy.getsockname()[1]}")
    assert done.status == 2 and "already in use" in done.err and "--addr :0" in done.err
    for text in ("localhost", ":65536", "http://localhost:80", "::1:80"):
        done = command(f"dashboard congested --addr {text}")
        assert done.status == 2 and "write HOST:PORT" in done.err


def test_ctrl_c_stops_it_during_a_run_with_a_stream_open():
    endless = ["--set", "workloads.0.size=64GiB", "--set", "time_limit=100s"]
    process = subprocess.Popen(
        [sys.executable, "-m", "gpuvec", "dashboard", "congested", "--addr", ":0", *endless],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client:
            assert client.post("/api/run?router=ecmp").status_code == 202
            with client.stream("GET", "/api/events") as response:
                stream = read_events(response)
                assert next(name for name, _ in stream if name != "state") == "frame"
                process.send_signal(signal.SIGINT)
                assert process.wait(PATIENCE) == 0
        assert "Traceback" not in process.stderr.read()
    finally:
        process.kill()
        process.communicate()


def test_ctrl_c_does_not_tear_python_down_beneath_threads_that_have_just_ended():
    aborting = "import atexit, os; atexit.register(os.abort); import gpuvec.cli.main as m; m.main()"
    command = [sys.executable, "-c", aborting, "dashboard", "two-vlan", "--addr", ":0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
            assert httpx.get(url, timeout=PATIENCE, trust_env=False).is_success
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
