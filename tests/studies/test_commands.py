"""Each printed command is split by a real shell, and then run."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer
from places import ROOT
from sweeping import OWN_QUEUE

from gpuvec.cli.main import app
from gpuvec.results import comparison
from gpuvec.studies.commands import program, shell_line
from gpuvec.studies.runs import Batches

INI = "[General]\nsim-time-limit = 20s\n[Config Busy]\n**.forwardingDelay = ${50, 5000}us\n"
POOL = {
    "time_limit": "20s",
    "network": None,
    "hosts": [{"count": 1, "gpus": 8}],
    "clients": [{"count": 1, "interarrival": "1s", "duration": "1s"}],
}
ODD = "-a b  'c' $d\t\"é\"\n"


@pytest.fixture(autouse=True)
def no_engine(replayed, monkeypatch):
    """What counts here is that a command gives its row's digest, whichever simulator made it."""
    monkeypatch.setattr(comparison, "Runner", type(Batches().runner))


def words_of(line):
    shell = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True
    )
    return os.fsdecode(shell.stdout).split("\0")[:-1]


def assert_replays(command, source, count):
    """The commands of the terminal, the Markdown and the table all give their rows' digests."""
    done = command(["report", source, "--out", "made"])
    table = pd.read_csv("made/summary.csv").query("metric == metric.iloc[0]")
    [printed] = re.findall(r"(?m)^  (gpuvec .*)", done.out)
    assert len(table) == count and printed in Path("made/report.md").read_text()
    assert re.search(r"digest (\w{16})\.", done.out)[1] in command(words_of(printed)[1:]).out
    for line in table["replay"]:
        replayed = command(words_of(line)[1:])
        assert replayed.status == 0 and replayed.out.count("are equal") == 1, replayed.err
    return table


def save_rows(command, *lines):
    Path("rows.jsonl").write_text("".join(command(line).out for line in lines))


def test_a_shell_reads_any_word_back():
    words = [ODD, "", "\\x41'\x1b", "caf\udce9", "~", "a\u2028b"]
    assert words_of(line := shell_line(words)) == words and line.isprintable()


def test_rows_of_a_file_in_an_odd_folder_replay_from_elsewhere(command, monkeypatch):
    Path(ODD).mkdir()
    Path(ODD, "pool.json").write_text(json.dumps(POOL))
    options = ["--set", "clients.0.duration=0.4s", "--queue", "fifo,sjf", "--seeds", "2"]
    save_rows(command, ["run", f"./{ODD}/pool.json", "--json", *options])
    assert "clients.0.duration" not in assert_replays(command, "rows.jsonl", 2)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert_replays(command, "../rows.jsonl", 2)


def test_a_sweep_in_an_odd_folder_says_how_to_report_and_replay(command):
    Path("pool.json").write_text(json.dumps(POOL))
    said = command(["sweep", "pool.json", "--grid", "hosts.0.count=1,2", f"--out={ODD}"]).out
    _, *words = words_of(re.search("figures: (.*)", said)[1])
    assert command(words).status == 0
    assert_replays(command, words[1], 2)


def test_runs_with_other_settings_are_other_variants(command):
    Path("pool.json").write_text(json.dumps(POOL))
    line = "run pool.json --json --seeds 2"
    save_rows(command, line, f"{line} --set hosts.0.count=2", f"{line} --set seed=3")
    table = assert_replays(command, "rows.jsonl", 2)
    assert table[["hosts.0.count", "seeds"]].to_numpy().tolist() == [["default", 4], ["2", 2]]


def test_rows_that_moved_with_their_scenario_or_without_it(command):
    Path("first").mkdir()
    Path("first/pool.json").write_text(json.dumps(POOL))
    save_rows(command, "run first/pool.json --json")
    Path("first").rename("second")
    assert "pool.json is not on this machine" in command("report rows.jsonl").out
    assert_replays(command, shutil.move("rows.jsonl", "second"), 1)


@pytest.mark.usefixtures("forget_signed")
def test_rows_of_a_users_policy_replay_and_their_report_imports_nothing(command):
    Path("pool.json").write_text(json.dumps(POOL))
    Path("signed.py").write_text(OWN_QUEUE)
    save_rows(command, "run pool.json --json --queue fifo,signed:Signed --set queue.sign=-1")
    del sys.modules["signed"]
    assert command("report rows.jsonl").status == 0 and "signed" not in sys.modules
    assert "--set queue.sign=-1" in assert_replays(command, "rows.jsonl", 2)["replay"].iloc[1]


def test_rows_of_a_fabric_and_of_an_ini_file(command):
    save_rows(command, "run incast --set workloads.0.size=40KiB --router both --json")
    assert "routing.policy" not in "".join(assert_replays(command, "rows.jsonl", 2)["replay"])
    Path("omnetpp.ini").write_text(INI)
    save_rows(command, "run omnetpp.ini -c Busy --json")
    assert_replays(command, "rows.jsonl", 2)


@pytest.mark.parametrize("origin", [3, {"settings": [["a"]]}, {"policies": {"events": "x"}}])
def test_a_damaged_origin(command, origin):
    row = {"scenario": "incast", "seed": 1, "status": "ok", "drops": 0, "origin": origin}
    Path("rows.jsonl").write_text(json.dumps(row))
    done = command("report rows.jsonl")
    assert done.status == 2 and "line 1: origin is" in done.err


@pytest.mark.parametrize("choice", ["pool.json --queue fifo,sjf", "incast --router both"])
def test_a_report_names_options_only_in_commands_that_take_them(command, choice, monkeypatch):
    Path("pool.json").write_text(json.dumps(POOL))
    small = " --set workloads.0.size=40KiB" * choice.startswith("incast")
    save_rows(command, f"run {choice}{small} --seeds 2 --json")
    command("report rows.jsonl")
    text, pattern = (
        Path("rows-report/report.md").read_text(),
        r"gpuvec (?:replay|dashboard) [^`\n]*",
    )
    assert not re.findall(r"--[a-z]+", re.sub(pattern, "", text))
    assert ("--router" in text) == ("--router" in choice)
    _, name, *words = words_of(re.search(r"gpuvec dashboard .*", text)[0])
    assert typer.main.get_command(app).commands[name].make_context(name, words)


def test_in_a_checkout_commands_begin_as_the_one_that_was_typed(tmp_path):
    (tmp_path / "check out").symlink_to(ROOT)
    row = {"scenario": "incast", "seed": 1, "status": "ok", "drops": 0}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))

    def shell(line):
        env = os.environ | {"PATH": os.defpath}
        return subprocess.run(
            ["bash", "-c", line], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    [printed] = re.findall(
        r"(?m)^  (.*)", shell("'check out/scripts/gpuvec' report rows.jsonl").stdout
    )
    assert printed.startswith("'check out/scripts/gpuvec' replay incast")
    assert "did you mean 'size'" in shell(f"{printed} --set workloads.0.sise=8KiB").stderr


def test_from_python_the_command_is_found_with_or_without_a_path(monkeypatch):
    monkeypatch.delenv("GPUVEC_COMMAND")
    monkeypatch.setattr(sys, "argv", ["study.py"])
    monkeypatch.setenv("PATH", os.defpath)
    script = Path(sys.executable).with_name("gpuvec")
    assert words_of(program()) == [str(script)]
    monkeypatch.setenv("PATH", str(script.parent))
    assert program() == "gpuvec"
