"""Help and input errors come back without the libraries that take seconds to import."""

import json
import subprocess
import sys

import pytest
from reader_samples import SAMPLES
from typer.main import get_command

from gpuvec.cli.main import app

# All in one process, since a module that one command imports stays for the next to be seen with.
PROGRAM = """
import io, json, shlex, sys
from contextlib import redirect_stderr, redirect_stdout
from gpuvec.cli.main import main

for line in sys.argv[1:]:
    sys.argv = ["gpuvec", *shlex.split(line)]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    slow = {"jax", "pandas", "pyarrow", "scipy", "matplotlib"} & set(sys.modules)
    print(json.dumps([line, status, said.getvalue(), sorted(slow)]))
"""
MISTAKES = {
    "run": [
        *("nothing.json", "bad.json", "omnetpp.ini", "congested --seeds 0", "congested --router x"),
        *("congested --set topology.buffer=x", "two-vlan --set jobs.file=table.csv"),
        *("congested --detail x.json", "congested --trace x.csv", "congested --omnet out"),
    ],
    "replay": ["bad.json", "congested --seed -1", "congested --router both --events x.csv"],
    "sweep": [
        *("bad.json --out out", "congested --out out --grid topology.buffer=1MiB,x"),
        "congested --out out --shard 4/4",
    ],
    "size": [
        "two-vlan --vary hosts.0.count=9..1 --until wait_p95_s<1",
        "two-vlan --vary hosts.0.count=1..9 --until x<1",
    ],
    "tune": [
        "congested --param routing.x=0..1 --minimize completion_us",
        "congested --param topology.buffer=8KiB..1MiB --minimize x",
    ],
    "dashboard": ["bad.json", "congested --router x"],
    "export": ["two-vlan --out out", "congested --out out --start-unit h"],
    "udp-demo": ["--loss 2"],
    "scenarios": ["x"],
    "energy calibrate": ["--out table.csv"],
    "energy models": [],  # it takes no input
    "energy fit": ["nothing.csv --out m.json", "smi.csv --out m.json", "table.csv --out m.csv"],
    "energy validate": ["bad.json table.csv", "model.json smi.csv"],
    "energy predict": ["bad.json table.csv", "model.json smi.csv"],
    "energy measure": ["--trace x.json -- true"],
    "energy integrate": ["table.csv"],
    "report": ["nothing.jsonl", "table.csv", "bad.json", "bad.json --tolerance 2"],
}


def commands(group, above=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{above}{name} ")
        else:
            yield above + name


@pytest.fixture
def answers(tmp_path):
    for name, sample in SAMPLES.items():
        (tmp_path / name).write_text(sample.text)
    (tmp_path / "bad.json").write_text('{"workloads": 3}')

    def run(lines):
        words = [sys.executable, "-c", PROGRAM, *lines]
        answered = subprocess.check_output(words, cwd=tmp_path, text=True).splitlines()
        assert len(answered) == len(lines)
        return map(json.loads, answered)

    return run


def test_help(answers):
    for line, status, _, slow in answers([f"{own} --help" for own in ("", "energy", *MISTAKES)]):
        assert (status, slow) == (0, []), line


def test_input_errors(answers):
    assert set(MISTAKES) == set(commands(get_command(app)))
    lines = [f"{command} {rest}" for command, own in MISTAKES.items() for rest in own]
    for line, status, said, slow in answers(lines):
        assert (status, said.splitlines()[-1][:6]) == (2, "error:"), line
        assert not slow, line
