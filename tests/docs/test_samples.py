"""The samples in the README and the docs: all are well formed, and the quick ones run.

test_guides.py runs the pages whose samples build on each other.
"""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from doc_samples import GUIDES, Block, read_blocks
from places import ROOT, SHARED
from reader_samples import SAMPLES
from typer.main import get_command

import gpuvec
from gpuvec.cli.main import app

TITAN_X = SHARED / "data" / "energy" / "titanx"
GPU = "needs a GPU"
# By page, then by a part of the sample's text. A sample is run unless it is listed here, or its
# block is marked as doc_samples.py describes.
NOT_RUN = {
    "architecture.md": {"class Shift": "is a part of a module"},
    "energy-model.md": {'fit("calibration")': "needs a GPU's calibration"},
    "energy.md": {"calibrate": GPU, "energy measure": GPU, "with measure()": GPU},
}
PLACEHOLDER = re.compile(r"\b(SCENARIO|DIR|MODEL)\b")


class Sample(NamedTuple):
    block: Block
    language: str
    text: str

    @property
    def page(self):
        return self.block.page

    @property
    def left_out(self):
        return self.block.not_run or any(part in self.text for part in NOT_RUN.get(self.page, ()))

    @property
    def synopsis(self):
        return self.language == "command" and bool(PLACEHOLDER.search(self.text))

    @property
    def words(self):
        """A command's arguments, with those in [brackets] and without a redirection."""
        bare = re.sub(r"\[(-[^]]*)\](\.\.\.)?", r"\1", self.text.partition(" >")[0])
        return shlex.split(bare)[1:]

    @property
    def quick_words(self):
        """Likewise, with two seeds in place of many."""
        words = self.words
        if "--seeds" in words and int(words[at := words.index("--seeds") + 1]) > 2:
            words[at] = "2"
        return words


def read_samples():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        for block in read_blocks(page):
            if block.language in ("python", "json"):
                yield Sample(block, block.language, block.tested_text)
                continue
            for part in re.split(r"\n|;| \| | && ", block.tested_text.replace("\\\n", " ")):
                if found := re.match(r"\s*(?:\$ |do )?(?:scripts/)?(gpuvec [^#]*)", part):
                    yield Sample(block, "command", found[1].strip())


ALL = list(read_samples())
CODE = [own for own in ALL if own.language != "json"]
QUICK = [own for own in CODE if not (own.left_out or own.synopsis or own.page in GUIDES)]


def each(language):
    chosen = [own for own in ALL if own.language == language]
    assert chosen
    return pytest.mark.parametrize("sample", chosen, ids=lambda own: own.block.place)


@each("command")
def test_a_command_parses(sample):
    command, words = get_command(app), sample.words
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    if sample.synopsis:  # its values are only names
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= options
    else:
        command.make_context(command.name, words)


@each("python")
def test_python_compiles(sample):
    entry = sample.text.startswith('"')  # of a dict
    compile(f"{{{sample.text}}}" if entry else sample.text, sample.page, "exec")


def whole_scenario(sample):
    """A block may show only some keys of a scenario, or one workload."""
    content = json.loads(f"{{{sample.text}}}" if sample.text.startswith('"') else sample.text)
    if "type" in content:
        content = {"workloads": [content]}
    if "jobs" in content:
        return {"hosts": [{"gpus": 8}]} | content
    if "hosts" in content:
        return content
    return {"workloads": [{"type": "ring_all_reduce", "size": "1MiB"}]} | content


@each("json")
def test_a_scenario_loads(sample, tmp_path):
    gpus = "cards" if "cards" in sample.text else "gpus"
    files = {
        "clos.topo": SAMPLES["clos.topo"].text,
        "topology.txt": SAMPLES["topology.txt"].text,
        "flow.txt": "1\n2 1 3 100 4096 0\n",
        "perm.cm": "Nodes 8\nConnections 1\n0->4 start 0 size 4096\n",
        "jobs.csv": f"submit_time,duration,{gpus}\n2024-03-01 09:30,60,4\n2024-03-09 10:00,90,1\n",
        "nodes.csv": SAMPLES["nodes.csv"].text,
        "h100/model.json": SAMPLES["model.json"].text,
        "step.csv": "name,seconds,adds,loads\ngemm,0.5,1500000,12000\n",
        "scenario.json": json.dumps(whole_scenario(sample)),
    }
    (tmp_path / "h100").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    gpuvec.load(tmp_path / "scenario.json")


def test_what_is_not_run_is_still_in_the_docs():
    assert not [
        (page, part)
        for page, parts in NOT_RUN.items()
        for part in parts
        if not any(own.page == page and part in own.text for own in CODE)
    ]


@pytest.mark.parametrize("page", dict.fromkeys(own.page for own in QUICK))
def test_the_quick_samples_run(page, command):
    """A page's run in order in one folder, since one may read what another wrote."""
    Path("log.csv").write_text(SAMPLES["smi.csv"].text)
    if page == "energy-model.md":
        if not TITAN_X.is_dir():
            pytest.skip("../shared/data/energy is not here")
        for table in TITAN_X.glob("*.csv"):
            shutil.copyfile(table, table.name)
    for sample in (own for own in QUICK if own.page == page):
        if sample.language == "python":
            exec(compile(sample.text, page, "exec"), {})
            continue
        done = command(sample.quick_words)
        assert done.status == sample.block.status, f"{sample.text}\n{done.err}"
        if file := sample.text.partition(" > ")[2]:
            Path(file).write_text(done.out)
