"""Imports point one way, as docs/architecture.md says. Those in functions count too."""

import ast
from functools import cache
from graphlib import TopologicalSorter

import pytest
from places import ROOT

# From the top. A part may import only from lower layers, and not from its neighbours.
LAYERS = {
    "gpuvec": [
        "__main__",
        "cli",
        "__init__",
        "api policies",
        "dashboard",
        "studies",
        "fabric pool",
        "energy",
        "results",
        "runtime",
        "inputs",
    ],
    "gpuvec.fabric": [
        "__init__",
        "simulator",
        "levels",
        "parse packet flow fluid",
        "workloads results",
        "formats",
        "model",
        "policies",
    ],
    "gpuvec.pool": [
        "__init__",
        "simulator",
        "parse",
        "engine replay",
        "results",
        "formats",
        "model",
        "policies",
    ],
    "gpuvec.energy": [
        "__init__",
        "metering remarks",
        "draw",
        "caps model",
        "tables",
        "calibration",
        "suite power ncu columns",
        "counts",
    ],
}


def imports_of(source, package, modules, for_types=True):
    """The modules that `source` imports. `for_types` includes those under TYPE_CHECKING."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and not for_types and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body.clear()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            base = ".".join(filter(None, [*above, node.module]))
            for alias in node.names:
                yield name if (name := f"{base}.{alias.name}") in modules else base


def dotted(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@cache
def read_graph(for_types=True):
    paths = {dotted(path): path for path in (ROOT / "gpuvec").rglob("*.py")}
    return {
        name: set(imports_of(path.read_bytes(), dotted(path.parent), paths, for_types))
        for name, path in paths.items()
    }


def within(module, package):
    return f"{module}.".startswith(f"{package}.")


def reached_from(package):
    """All that its modules import, directly or not."""
    reached, waiting = set(), [module for module in read_graph() if within(module, package)]
    assert waiting
    while waiting:
        new = read_graph().get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def test_every_form_of_import_is_seen():
    source = "import a.b\ndef f():\n from a import c, x\n from . import d\n from ..e import y"
    found = imports_of(source, "a.p", {"a.c", "a.p.d"})
    assert set(found) == {"a.b", "a.c", "a", "a.p.d", "a.e"}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    depth = {part: row for row, parts in enumerate(LAYERS[package]) for part in parts.split()}
    part_of = {
        module: module.removeprefix(package).lstrip(".").partition(".")[0] or "__init__"
        for module in read_graph()
        if within(module, package)
    }
    assert set(part_of.values()) == set(depth), "give a new part its layer, here and in the docs"
    assert not [
        f"{module} imports {other}"
        for module, part in part_of.items()
        for other in read_graph()[module] & part_of.keys()
        if part_of[other] != part and depth[part_of[other]] <= depth[part]
    ]


def test_no_modules_import_each_other_in_a_cycle():
    TopologicalSorter(read_graph(for_types=False)).prepare()


@pytest.mark.parametrize("simulator", ["gpuvec.fabric.packet", "gpuvec.fabric.flow", "gpuvec.pool"])
def test_an_engine_and_its_replay_are_independent(simulator):
    engine, replay = f"{simulator}.engine", f"{simulator}.replay"
    assert not [name for name in reached_from(replay) if within(name, engine)]
    assert not reached_from(replay) & {"gpuvec.runtime.arrays", "gpuvec.runtime.batch"}
    assert not [name for name in reached_from(engine) if within(name, replay)]


def test_the_pools_replay_does_not_use_the_closed_form_that_it_checks():
    assert "gpuvec.pool.model.background" in reached_from("gpuvec.pool.engine")
    assert "gpuvec.pool.model.background" not in reached_from("gpuvec.pool.replay")


def test_inputs_have_no_jax():
    assert not [name for name in reached_from("gpuvec.inputs") if within(name, "jax")]


def test_only_an_engines_helpers_pin_arrays():
    users = [path for path in (ROOT / "gpuvec").rglob("*.py") if b" pin(" in path.read_bytes()]
    rules = [path for path in users if "support" not in path.parts]
    structures = {"buses", "queue_tree", "queue_table", "outlook", "racks", "usage"}
    for_policies = {"views", "queueing", "placing"}
    helpers = {"arrays", "support", "shortcuts"}
    assert {path.stem for path in rules} <= helpers | structures | for_policies
    assert len(users) > len(rules)
