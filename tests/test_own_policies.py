"""A user's own policies in every command. Each runs 1 seed or 8, so they share compilations.

Sweeping and sizing a pool's are tested in tests/studies.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import four_policies
import pandas as pd
import pytest
from four_policies import Capped, Preferring, Split, Weighted
from sweeping import QUEUE

import gpuvec

# Route 0 has three times the rate of route 1, so a share of about 3/4 is best.
FABRIC = {
    "topology": {
        "leaves": 2,
        "spines": 2,
        "hosts_per_leaf": 1,
        "uplink_bandwidth": ["30Gbps", "10Gbps"],
        "buffer": "256KiB",
    },
    "transport": {"window": "256KiB"},
    "workloads": [{"type": "flows", "flows": [{"src": 0, "dst": 1, "size": "512KiB"}]}],
}
POOL = QUEUE | {"time_limit": "600s", "clients": [{"interarrival": "1s", "duration": "1600ms"}]}


class Case(NamedTuple):
    scenario: dict
    policies: dict
    path: str
    poor: float  # the default
    good: float
    metric: str

    @property
    def words(self):
        own = (f"--{role} four_policies:{policy.name}" for role, policy in self.policies.items())
        return f"mine.json {' '.join(own)}"

    def rows(self, seeds):
        """At the poor value and at the good one, from Python."""
        role, key = self.path.split(".")
        both = [type(self.policies[role])(**{key: value}) for value in (self.poor, self.good)]
        rows = gpuvec.run("mine.json", seeds, **self.policies | {role: both})
        return [own for _, own in rows.groupby(role, sort=False)]


CASES = {
    "fabric": Case(
        FABRIC,
        {"router": Split(), "control": Capped()},
        "router.share",
        0.25,
        0.75,
        "completion_us",
    ),
    "pool": Case(
        POOL,
        {"queue": Weighted(), "placement": Preferring()},
        "queue.weight",
        -10.0,
        10.0,
        "jct_mean_s",
    ),
}
fabric_only = pytest.mark.parametrize("case", ["fabric"], indirect=True)


@pytest.fixture(autouse=True)
def _keep_the_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(params=CASES)
def case(request, command):
    Path("mine.json").write_text(json.dumps(CASES[request.param].scenario))
    return CASES[request.param]


def test_run_takes_them_by_name_as_python_takes_them_as_objects(command, case):
    done = command(f"run {case.words} --set {case.path}={case.good} --json")
    row, (poor, good) = json.loads(done.out), case.rows(4)
    assert {role: row[role] for role in case.policies} == {
        role: policy.name for role, policy in case.policies.items()
    }
    assert row["digest"] == good.digest.iloc[0] != poor.digest.iloc[0]
    assert good[case.metric].mean() < 0.8 * poor[case.metric].mean()


@pytest.mark.filterwarnings("ignore:waits are understated")
def test_the_parameters_of_a_control_and_a_placement_act(command, case):
    role, key, value = (
        ("control", "chunks", 1) if "control" in case.policies else ("placement", "host", 1)
    )
    before = gpuvec.run("mine.json", **case.policies)
    after = json.loads(command(f"run {case.words} --set {role}.{key}={value} --json").out)
    assert after["digest"] != before.digest[0]
    if role == "control":  # each of 128 chunks waits for a round trip of 8 us
        assert after["completion_us"] > 128 * 8 > before.completion_us[0]


def test_replay_agrees_with_the_engine(command, case):
    digest = case.rows(4)[1].digest.iloc[2]
    done = command(f"replay {case.words} --set {case.path}={case.good} --seed 3 --digest {digest}")
    assert done.status == 0 and "are equal" in done.out


@fabric_only
def test_a_sweep_varies_a_parameter_and_its_report_says_how_to_replay(command, case):
    grid = f"--grid {case.path}={case.poor},{case.good}"
    assert command(f"sweep {case.words} {grid} --seeds 4 --out out").status == 0
    rows = pd.read_parquet("out").sort_values([case.path, "seed"])
    assert list(rows.digest) == list(pd.concat(case.rows(4)).digest)
    values = {case.path: [case.poor, case.good]}
    again = gpuvec.sweep("mine.json", 4, out="out", grid=values, **case.policies)
    assert list(again.digest) == list(rows.digest)
    words = shlex.split(gpuvec.report("out").replay)
    assert command(" ".join(words[1:])).status == 0


@fabric_only
def test_size_finds_a_value_between_the_poor_and_the_good(command, case):
    poor = case.rows(4)[0][case.metric].mean()
    vary = f"--vary {case.path}={case.poor}..{case.good}"
    done = command(f"size {case.words} {vary} --until {case.metric}<{poor} --seeds 2 --json")
    found = json.loads(done.out)
    assert case.poor < found["value"] < case.good and found[case.metric] < poor


def test_tune_improves_a_parameter_and_says_how_to_run_the_result(command, case):
    span = {"router.share": "0.05..0.95", "queue.weight": "-10..10"}[case.path]
    done = command(
        f"tune {case.words} --param {case.path}={span} --minimize {case.metric} --steps 8 "
        "--seeds 4 --fresh-seeds 8 --out tuned.json --json"
    )
    found = json.loads(done.out)
    assert found["better"] and found["after"] < 0.8 * found["before"]
    options = re.search(r"cannot hold a policy of your own; run it with (.*)", done.err)[1]
    rows = command(f"run tuned.json {options} --seeds 8 --json").out.splitlines()
    assert sum(json.loads(row)[case.metric] for row in rows) / 8 == pytest.approx(found["after"])


def test_the_smooth_gradient_refuses_them():
    for path, policy in ("router.share", Split()), ("topology.bandwidth", Capped()):
        with pytest.raises(gpuvec.InputError, match=rf"{policy.name}.*use the paired gradient"):
            gpuvec.objective(
                FABRIC, path, "completion_us", gradient="smooth", **{policy.role: policy}
            )


def test_a_module_is_found_in_the_working_folder_or_by_its_file(command):
    Path("sub").mkdir()
    for name in "beside.py", "sub/queue.py":  # the second is not the standard library's
        shutil.copy(four_policies.__file__, name)
    for text in "beside:Weighted", "sub/queue.py:Weighted":
        [variant] = gpuvec.load(POOL, {"queue.weight": 3}, queue=text).variants
        assert variant.queue.weight == 3 and type(variant.queue) is not Weighted


def test_a_scenario_never_causes_an_import(command):
    Path("trap.py").write_text("open('imported', 'w').close()")
    for scenario, path in [
        *((FABRIC, path) for path in ("routing.policy", "transport.control", "router")),
        *((POOL, path) for path in ("scheduler.queue", "scheduler.placement", "queue")),
    ]:
        with pytest.raises(gpuvec.InputError):
            gpuvec.load(scenario, {path: "trap:Policy"})
    assert command("dashboard incast --addr :0 --router trap:Policy").status == 2
    assert not Path("imported").exists()
    assert command("run incast --router trap:Policy").status == 2 and Path("imported").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--router absent:Split", "there is no module absent"),
        ("--router absent.py:Split", "there is no such file"),
        ("--router four_policies.py", "write MODULE:CLASS"),
        ("--router four_policies:Splat", "did you mean 'Split'"),
        ("--router four_policies:jnp", "jnp is not a policy"),
        ("--router four_policies:Capped", "give it as the control"),
        ("--router broken:Split", "ZeroDivisionError: division by zero ("),
        ("--queue four_policies:Weighted", "a fabric has no choice of queue"),
        ("--router four_policies:Split --set router.shares=1", "did you mean 'share'"),
        ("--router four_policies:Split --set router.share=2", "router.share"),
        ("--set router.share=1", "no router of your own is given"),
    ],
)
def test_a_mistake_gets_one_line(command, options, message):
    Path("broken.py").write_text("1 / 0")
    status, _, err = command(f"run incast {options}")
    assert (status, err.count("\n")) == (2, 1) and message in err
