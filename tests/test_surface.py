"""What users script against. Releases may add to these lists, and must keep what is in them."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import jax
import pytest
import typer

import gpuvec
from gpuvec.api import Policies
from gpuvec.cli.main import app
from gpuvec.energy.model import Validation
from gpuvec.energy.power import Energy, GpuEnergy

DOCS = Path(__file__).resolve().parents[1] / "docs"

_ROLES = "router=None, control=None, queue=None, placement=None"
_ONE_SEED = {
    **dict.fromkeys(["Params", "Shape", "State"]),
    "init": "shape, params, seed",
    "step": "shape, params, state",
    "done": "shape, params, state",
    "row": "scenario, shape, params, state",
}
# A function has its parameters, and any other name has None.
NAMES = {
    gpuvec: {
        **dict.fromkeys(["InputError", "InputWarning", "Scenario", "Verdict"]),
        **dict.fromkeys(["Objective", "Report", "Sized", "Trial", "Tuned"]),
        "report": "source, *, out=None, metrics=(), baseline=(), tolerance=0.01",
        "size": f"scenario, vary, until, *, seeds=None, seed=None, miss=None, {_ROLES}",
        "setup": "cores=None",
        "trace": f"scenario, seed=None, *, out=None, perfetto=None, {_ROLES}",
        **dict.fromkeys(["energy", "fabric", "policies", "pool"]),
        "load": f"name_or_path, overrides=None, *, config=None, {_ROLES}",
        **dict.fromkeys(
            ["run", "detail", "links", "metrics"],
            f"scenario, seeds=None, *, seed=None, {_ROLES}",
        ),
        "replay": f"scenario, seed=None, *, events=None, {_ROLES}",
        "sweep": "scenario, seeds=None, *, out, grid=None, seed=None, shard=None, cluster=None, "
        f"{_ROLES}",
        "objective": "scenario, paths, metric, *, gradient='paired', seeds=16, tail=None, "
        f"spread=0.05, {_ROLES}",
        "tune": "scenario, params, minimize=None, *, maximize=None, gradient='paired', steps=40, "
        f"seeds=None, fresh_seeds=128, tail=None, out=None, plot=None, {_ROLES}",
    },
    gpuvec.fabric: {
        "prepare": "scenario, seed=None",
        "prepare_all": "scenarios, seed=None",
        **_ONE_SEED,
    },
    gpuvec.pool: {
        "prepare": "scenario",
        "prepare_all": "scenarios",
        **_ONE_SEED,
    },
    gpuvec.energy: {
        **dict.fromkeys(["Energy", "GpuEnergy", "MeasurementError", "Model", "Validation"]),
        "fit": "table, *, seed=0, columns=None, units=None, counts=None, group=None",
        "load_model": "path",
        "measure": "gpus=None, interval=0.05",
        "predict": "model, table, *, columns=None, units=None",
        "validate": "model, table, *, training=False, columns=None, units=None",
    },
}
POLICIES = (
    "Policy Rate Share Size Static Time "
    "Router Control Flow Routes Ack Feedback SCORE_UNIT TAGS Ecmp Spray Adaptive Fixed Ecn "
    "QueueOrder Placement Job Cluster Queue NEVER Fifo FifoSkip Sjf Backfill "
    "FirstFit BestFit LeastLoaded RoundRobin"
)
RESULTS = {
    gpuvec.Scenario: "kind name description seed",
    gpuvec.energy.Model: "gpu idle_watts picojoules save",
    gpuvec.Objective: "initial scenario",
    gpuvec.Report: "text verdicts replay summary paths problems whole decisions",
    gpuvec.Sized: "path metric value mean interval seeds verdict trials caveats missed "
    "missed_bound log log_needs",
    gpuvec.Trial: "value mean interval meets flaw missed missed_bound",
    gpuvec.Verdict: "row difference equal",
    gpuvec.Tuned: "params metric before after before_interval after_interval change_interval "
    "better seeds simulations unfinished caveats history scenario observations",
    Validation: "mape_percent baseline_mape_percent workload_mape_percent "
    "workload_baseline_mape_percent rows",
    Energy: "joules seconds watts flags trace gpus",
    GpuEnergy: "joules seconds watts flags trace gpu name",
}
STATES = {
    "incast": "tick finished digest ports.accepted ports.dropped ports.free_ps",
    "two-vlan": "tick in_use.level waiting.level clients.submitted clients.settled events digest "
    "short",
}
_SCENARIO = "SCENARIO --router --set --config -c"
_UNDER = f"{_SCENARIO} --control --queue --placement"
COMMANDS = {
    "run": f"{_UNDER} --seed --seeds --json --detail --links --metrics --omnet --trace --perfetto",
    "replay": f"{_UNDER} --seed --events --digest",
    "sweep": f"{_UNDER} --seed --seeds --out --grid --shard --cluster",
    "report": "SOURCE --out --metric --baseline --tolerance",
    "size": f"{_UNDER} --seed --seeds --vary --until --miss --json",
    "tune": f"{_UNDER} --param --minimize --maximize --gradient --tail --steps --seeds "
    "--fresh-seeds --out --plot --json",
    "dashboard": f"{_SCENARIO} --seed --addr --html --view",
    "export": "SCENARIO --out --seed --set --start-unit",
    "udp-demo": "--size --loss --seed",
    "scenarios": "NAME",
    "energy calibrate": "--out --quick",
    "energy models": "--json",
    "energy fit": "TABLE --out --seed --column --unit --counts --group",
    "energy validate": "MODEL TABLE --json --training --plots --no-plots --column --unit",
    "energy predict": "MODEL COUNTS --json --column --unit",
    "energy measure": "COMMAND --json --trace --gpu",
    "energy integrate": "LOG --json --interval",
}


def parameters(thing):
    if not callable(thing) or inspect.isclass(thing):
        return None
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
    if bare[-1].name == "policies":
        bare[-1:] = (
            inspect.Parameter(role, inspect.Parameter.KEYWORD_ONLY, default=None)
            for role in inspect.get_annotations(Policies)
        )
    return str(inspect.Signature(bare))[1:-1]


def commands(group, above=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{above}{name} ")
        else:
            yield above + name, [word for each in command.params for word in each.opts]


def arguments_and_options(words):
    """The names of arguments are no part of a command line."""
    options = {word for word in words if word.startswith("-")}
    return len(words) - len(options), options


@pytest.mark.parametrize("package", NAMES, ids=lambda package: package.__name__)
def test_the_public_names_and_their_parameters(package):
    assert {name: parameters(getattr(package, name)) for name in package.__all__} == NAMES[package]


def test_the_names_that_policies_are_written_with():
    """A new built-in policy is exported with no line here."""
    assert set(POLICIES.split()) <= set(gpuvec.policies.__all__) <= set(dir(gpuvec.policies))
    assert all(hasattr(gpuvec.policies, name) for name in gpuvec.policies.__all__)


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: result.__name__)
def test_the_attributes_of_results(result):
    assert set(RESULTS[result].split()) <= {*dir(result), *inspect.get_annotations(result)}


@pytest.mark.parametrize("name", STATES)
def test_the_fields_of_a_state(name):
    scenario = gpuvec.load(name)
    engine = getattr(gpuvec, scenario.kind)
    shape, params = engine.prepare(scenario)
    with jax.enable_x64(True):
        read = attrgetter(*STATES[name].split())
        fields = jax.eval_shape(lambda: read(engine.init(shape, params, 1)))
    assert all(map(jax.tree.leaves, fields))
    assert hash(shape) == hash(engine.prepare(scenario)[0])
    assert scenario.kind == "pool" or shape.tick_ns == 1000


def test_the_commands_and_their_options():
    found = commands(typer.main.get_command(app))
    assert {name: arguments_and_options(words) for name, words in found} == {
        name: arguments_and_options(words.split()) for name, words in COMMANDS.items()
    }


def test_all_of_it_is_documented():
    def words(*pages):
        return {word for page in pages for word in re.findall(r"[\w-]+", page.read_text("utf-8"))}

    assert {name for own in NAMES.values() for name in own} <= words(DOCS / "python.md")
    assert {word for name in COMMANDS for word in name.split()} <= words(DOCS / "commands.md")
    options = {word for own in COMMANDS.values() for word in own.split() if word.startswith("-")}
    attributes = {name for own in RESULTS.values() for name in own.split()}
    assert not (options | attributes) - words(*DOCS.glob("*.md"))
