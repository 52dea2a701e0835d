"""Reading omnetpp.ini files."""

import random
import re
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from places import ROOT

from gpuvec.inputs.document import Document, read_document
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.pool.formats.ini.campus import IniConfig, IniPoint, read_ini
from gpuvec.pool.formats.ini.lines import Paths
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.parse import load_ini, parse

pytestmark = pytest.mark.filterwarnings("error::gpuvec.inputs.errors.InputWarning")

Read = Callable[..., IniConfig]
PAGE = ROOT / "docs" / "omnet.md"
EXAMPLE = PAGE.read_text(encoding="utf-8").partition("```ini\n")[2].partition("```")[0]
FLOWS = "*.numBackgroundFlowsPerVlan = 1\n"


@pytest.fixture
def read(tmp_path: Path) -> Read:
    def read(text: str, config: str | None = None) -> IniConfig:
        (path := tmp_path / "x.ini").write_bytes(text.encode())
        with warnings.catch_warnings(action="ignore"):  # which checks each point as a scenario
            load_ini(path, config, {})
        return read_ini(path, config)

    return read


def scenario(point: IniPoint) -> Scenario:
    return parse(Document("x", "x", Path(), point.content))


def column(study: IniConfig, group: str, key: str, point: int = 0) -> list[Any]:
    return [member.get(key) for member in study.points[point].content[group]]


def varied(study: IniConfig) -> list[tuple[Any, ...]]:
    return [tuple(point.varied.values()) for point in study.points]


@pytest.mark.parametrize(
    ("text", "name"),
    [("[General]", "no-background"), ("**.numBackgroundFlowsPerVlan = 2", "heavy-background")],
)
def test_defaults_are_the_bundled_campus(read: Read, text: str, name: str) -> None:
    config, repeat, [point] = read(text)
    assert (config, repeat, point.varied) == ("General", 1, {})
    apart = dict.fromkeys(["name", "description", "document", "spec"])
    bundled = parse(read_document(name, {}))
    assert vars(replace(scenario(point), **apart)) == vars(replace(bundled, **apart))


def test_a_fault_is_blamed_on_the_file_or_on_the_override(tmp_path: Path) -> None:
    (path := tmp_path / "x.ini").write_text("**.host[0].gpuSlots = 0")
    with pytest.raises(InputError, match=r"x.ini, line 1: \*\*.host\[0\].gpuSlots = 0: "):
        load_ini(path, None, {"seed": 2})
    path.write_text("**.host[0].gpuSlots = 3")
    with pytest.raises(InputError, match=r"x.ini: hosts.0.gpus: "):
        load_ini(path, None, {"hosts.0.gpus": 0})


def test_the_documented_example(read: Read) -> None:
    study = read(EXAMPLE, "Sweep")
    assert (study.config, study.repeat) == ("Sweep", 3)
    assert varied(study) == [(p, d) for p in ("leastLoaded", "bestFit") for d in ("2s", "4s", "6s")]
    assert list(study.points[0].varied) == ["*.scheduler.policy", "**.jobDurationMean"]
    last = scenario(study.points[-1])
    assert (last.seed, last.time_limit, last.placement.name) == (0, 120_000_000, "best_fit")
    assert [host.gpus for host in last.hosts] == [8, 2, 2, 2]
    assert [client.interarrival for client in last.clients] == [5_000_000] * 2 + [1_500_000] * 2
    assert {client.duration for client in last.clients} == {6_000_000}
    assert [(f.segment, f.packet_size) for f in last.flows] == [(0, 1024)] * 2 + [(1, 1024)] * 2


def test_every_parameter_reaches_its_key(read: Read) -> None:
    text = """
        network = a.b.Lab
        description = "a # b \\"c\\""  # d
        warmup-period = 10s
        seed-set = 7
        Lab.numBackgroundFlowsPerVlan = 1
        Lab.host[3].beaconInterval = 0.25s
        **.client[1].gpuRequirement = 3
        **.client[0].maxJobs = -1
        **.maxJobs = 9
        **.startTime = 1s
        **.bus[1].datarate = 1Gbps
        **.bus[0].delay = 5us
        **.channel.delay = 100ns
        **.forwardingDelay = 1ms
        **.policy = "roundRobin"
        **.queue = "fifoSkip"
        **.flow[1].burstInterval = 1s
        **.burstSize = 4
        **.packetInterval = 2ms
        **.maxBursts = 6
    """
    content = read(text).points[0].content
    assert (content["description"], content["warmup"], content["seed"]) == ('a # b "c"', "10s", 7)
    assert content["hosts"][3]["beacon_interval"] == "250ms"
    clients = [(c["gpus"], c["max_jobs"], c["start"]) for c in content["clients"]]
    assert clients[:2] == [(1, None, "1s"), (3, 9, "1s")]
    assert content["network"]["router_delay"] == "1ms"
    assert content["network"]["buses"] == [
        {"vlan": 10, "delay": "5us"},
        {"vlan": 20, "delay": "100ns", "bandwidth": "1Gbps"},
    ]
    assert content["scheduler"] == {"vlan": 10, "placement": "round_robin", "queue": "fifo_skip"}
    shared = {"count": 1, "start": "1s", "burst_size": 4, "packet_interval": "2ms", "max_bursts": 6}
    assert content["background"] == [
        {"vlan": 10, **shared},
        {"vlan": 20, "burst_interval": "1s", **shared},
    ]


@pytest.mark.parametrize(
    ("key", "hosts"),
    [
        ("**gpuSlots", "0123"),
        ("*.*.gpuSlots", "0123"),
        ("*.host[*].gpu*", "0123"),
        ("*.h?st[1].gpuSlots", "1"),
        ("*.host[1..2].gpuSlots", "12"),
        ("*.host[2..].gpuSlots", "23"),
        ("*.host[..0].gpuSlots", "0"),
        ("*.host[{1..9}].gpuSlots", "123"),
        ("*.{a-z}ost[{03}].gpuSlots", "03"),
        ("*.host[{^1-2}].gpuSlots", "03"),
    ],
)
def test_wildcards(read: Read, key: str, hosts: str) -> None:
    gpus = column(read(f"{key} = 7"), "hosts", "gpus")
    assert "".join(str(host) for host in range(4) if gpus[host] == 7) == hosts


def test_patterns_agree_with_regular_expressions() -> None:
    rng = random.Random(1)
    tokens = {"a": "a", ".": r"\.", "1": "1", "?": "[^.]", "*a": "[^.]*a", "**.": r".*\."}
    tokens |= {"{^a}": "[^a]", "{2..11}": r"(2|11)(?!\d)"}
    names = ["".join(rng.choices("a.12", k=rng.randint(1, 5))) for _ in range(300)]
    paths, found = Paths(names), 0
    for _ in range(500):
        parts = rng.choices(list(tokens), k=rng.randint(1, 4))
        expected = [n for n in names if re.fullmatch("".join(map(tokens.__getitem__, parts)), n)]
        assert paths.matching("".join(parts)) == expected
        found += len(expected)
    assert found > 1000


def test_a_shared_base_comes_after_all_that_extend_it(read: Read) -> None:
    text = """
        [Both]
        extends = Left, Right
        **.host[0].gpuSlots = 10
        [Config Left]  # a comment
        extends = Base
        **.host[0..1].gpuSlots = 11
        [Right]
        extends = Base
        **.host[0..2].gpuSlots = 12
        [Base]
        **.host[3].gpuSlots = default
        **.gpuSlots = 13
        [General]
        **.gpuSlots = 14
    """
    assert column(read(text, "Both"), "hosts", "gpus") == [10, 11, 12, 4]
    assert column(read(text, "General"), "hosts", "gpus") == [14] * 4
    with pytest.raises(InputError, match="with -c: General, Both, Left, Right, Base"):
        read(text)
    with pytest.raises(InputError, match="did you mean 'Left'"):
        read(text, "LEFT")


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("startTime = 1min 30.5s", "start", "90500ms"),
        ("startTime = 1e-3 s", "start", "1ms"),
        ("startTime = 0", "start", "0ns"),
        ("packetSize = 1kB", "packet_size", "1000B"),
        ("packetSize = 1Kib", "packet_size", "128B"),
        ("packetSize = 512b", "packet_size", "64B"),
        ("packetSize = 512", "packet_size", "512B"),
    ],
)
def test_units(read: Read, line: str, key: str, value: str) -> None:
    assert column(read(f"{FLOWS}**.{line}"), "background", key) == [value] * 2


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("${1s, 500ms}", ["1s", "500ms"]),
        ("${1..3}s", ["1s", "2s", "3s"]),
        ("${T = 10s..40s step 20s}", ["10s", "30s"]),
        ("${0.1..0.3 step 0.1, 9}s", ["0.1s", "0.2s", "0.3s", "9s"]),
        ("${3..1 step -2} min", ["3 min", "1 min"]),
        ("${1, \\\n2}s", ["1s", "2s"]),
        ("${  # first\n  T=1,\n\t2}s", ["1s", "2s"]),
    ],
)
def test_lists(read: Read, value: str, expected: list[str]) -> None:
    points = read(f"sim-time-limit = {value}").points
    assert [point.varied for point in points] == [{"sim-time-limit": each} for each in expected]


def test_references_and_parallel_lists_add_no_points(read: Read) -> None:
    study = read(
        "**.gpuRequirement = ${N}\n**.maxJobs = ${5, 6}\n**.gpuSlots = ${N=1, 2}\n"
        "**.jobIaMean = ${8, 9 ! N}s\n**.beaconInterval = ${B=2}s"
    )
    assert varied(study) == [(1, 5, 1, "8s"), (2, 5, 2, "9s"), (1, 6, 1, "8s"), (2, 6, 2, "9s")]
    assert column(study, "clients", "interarrival", 1) == ["9s"] * 4
    assert column(study, "hosts", "beacon_interval") == ["2s"] * 4


def test_a_config_iterates_outside_its_base_and_can_override_its_lists(read: Read) -> None:
    text = "**.gpuSlots = ${1,2}\n[A]\n**.maxJobs = ${3,4}\n[B]\n**.gpuSlots = 8"
    assert varied(read(text, "A")) == [(3, 1), (3, 2), (4, 1), (4, 2)]
    assert varied(read(text, "B")) == [()]


def test_the_number_of_flows_can_vary(read: Read) -> None:
    text = "*.numBackgroundFlowsPerVlan = ${0..2}\n**.flow[1..2].burstSize = 3\n"
    sizes = [column(read(text), "background", "burst_size", point) for point in range(3)]
    assert sizes == [[], [None, 3], [None, 3, 3, None]]
    quiet = read(text + "[Quiet]\n*.numBackgroundFlowsPerVlan = 0", "Quiet")
    assert [point.content["background"] for point in quiet.points] == [[]]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\N{BYTE ORDER MARK}" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").replace("= Busy", '= "Busy"'),
        lambda text: text.replace(" ", "\t").replace("\n", " \n\n\t"),
        lambda text: text.replace(" = ", "=").replace("[Config ", "[ ").rstrip(),
        lambda text: text.replace(" = ", " = \\ \n  "),
        lambda text: text.replace(" = ", " =\n  "),
    ],
)
def test_layout_changes_nothing(read: Read, change: Callable[[str], str]) -> None:
    def meaning(text: str) -> Any:
        config, repeat, points = read(text, "Sweep")
        return config, repeat, [(point.varied, point.content) for point in points]

    assert meaning(change(EXAMPLE)) == meaning(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "cmdenv-express-mode = true\nresult-dir = r/${configname}\n**.lan.debug = false\n"
            "**.vector-recording = false",
            "ignored: cmdenv-express-mode (line 1), result-dir (line 2), **.lan.debug (line 3), "
            "**.vector-recording (line 4)",
        ),
        (
            "**.maxJobs = 2\n**.client[0].maxJobs = 8",
            "line 2: **.client[0].maxJobs: it has no effect, since line 1",
        ),
        ("repeat = 2\nrepeat = 3", "line 2: repeat: it has no effect"),
        ("**.burstSize = 2", "no background flows for **.burstSize (line 1)"),
        ("repeat = 3\nseed-set = 5", "seeds 5 to 7"),
        ("repeat = 3\nseed-set = ${1..8}", "each seed runs once"),
        ("seed-set = ${runnumber}\n**.maxJobs = ${1,2}", "the same seeds"),
        ("**.maxJobs = ${1,2,1}", "repeats a value"),
        ("[General] # C:\\\n**.gpuSlots = 9", "line 2: it is part of a comment"),
    ],
)
def test_warnings(read: Read, text: str, message: str) -> None:
    with pytest.warns(InputWarning, match=re.escape(message)) as caught:
        study = read(text)
    assert len(caught) == 1
    assert column(study, "hosts", "gpus") == [2, 4, 2, 4]
    assert 8 not in column(study, "clients", "max_jobs")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("include other.ini", "paste"),
        ("; note", "use '#'"),
        ("words", "write key = value"),
        ('description = "open', "not closed"),
        ("[A]", "a second [A]"),
        ("[general]", "did you mean [General]?"),
        ("[config B]", "did you mean [Config B]?"),
        ("extends = b\n[B]", "did you mean 'B'?"),
        ("extends = B\n[B]\nextends = A", "A extends B extends A"),
        ("extends = General, B\n[B]", "no consistent order"),
        ("constraint = $a < 2", "could change the results"),
        ("**.rng-0 = 1", "seed-set"),
        ("Sim-Time-Limit = 1s", "did you mean 'sim-time-limit'?"),
        ("scheduler-class = x", "not a supported option"),
        ("**.Host[0].GPUSlots = 1", "did you mean '**.host[0].gpuSlots'?"),
        ("gpuSlots = 1", "did you mean '**.gpuSlots'?"),
        ("**.gpuSlot = 1", "did you mean 'gpuSlots'?"),
        ("**.host[0..1}.gpuSlots = 1", "matches no module's parameter"),
        ("*.gpuSlots = 1", "'**.gpuSlots'"),
        ("*.gpuHost1.gpuSlots = 1", "host[0..3], client[0..3], bus[0..1], router, scheduler"),
        ("**.flow[2].burstSize = 1\n" + FLOWS, "flow[0..1]"),
        ("**.gpuSlots =", "no value"),
        ("**.gpuSlots = 1.5", "not a whole number"),
        ("**.gpuSlots = 010", "octal"),
        ("**.maxJobs = -2", "-1 for no cap"),
        ("**.jobIaMean = exponential(2s)", "expression"),
        ("**.jobIaMean = 2", "no unit"),
        ("**.jobIaMean = 2m", "did you mean min or ms?"),
        ("**.jobIaMean = 1,5s", "not understood"),
        ("**.datarate = 100MBps", "did you mean Mbps?"),
        ("**.packetSize = 1KB\n" + FLOWS, "did you mean kB or KiB?"),
        ("**.packetSize = 9b\n" + FLOWS, "b is bits"),
        ('**.policy = "LeastLoaded"', "did you mean 'leastLoaded'?"),
        ("**.gpuSlots = ${1, 2", "not closed"),
        ("**.gpuSlots = ${1,, 2}", "empty"),
        ("**.gpuSlots = ${4..1}", "never reaches"),
        ("**.gpuSlots = ${1..4 step 0}", "never reaches"),
        ("**.jobIaMean = ${1ms..1s}", "not a range"),
        ("**.gpuSlots = ${n}\n**.maxJobs = ${N=1,2}", "did you mean 'N'?"),
        ("**.gpuSlots = ${1 ! N}\n**.maxJobs = ${N=1,2}", "make them equal"),
        ("**.gpuSlots = ${N=1,2 ! N}", "cycle"),
        ("**.gpuSlots = ${N=1,2}${N=3}", "also defined"),
        ("**.gpuSlots = ${repetition}", "only in their seeds"),
        ("seed-set = ${1,5}", "has gaps"),
        ("seed-set = ${S=1,2}\n**.gpuSlots = ${S}", "a list of their own"),
        ("seed-set = ${1,2 ! N}\n**.gpuSlots = ${N=1,2}", "a list of their own"),
        ("**.gpuSlots = ${1,intuniform(2,5)}", "'intuniform(2,5)' is an expression"),
        ('*.scheduler.queue = ${"fifo", "a,b"}', "'a,b' is not supported"),
        ("seed-set = 4294967295\nrepeat = 2", "out of range"),
        ("repeat = 0", "out of range"),
        ("**.gpuSlots = ${1, 0}", "**.gpuSlots = 0: 0 should be greater than or equal to 1"),
        ("**.burstInterval = 1ms\n" + FLOWS, "raise burstInterval"),
        ("**.datarate = 0.5Kbps", "'500bps' is out of range"),
        ("warmup-period = 2min", "not before the sim-time-limit of 90s"),
        ("sim-time-limit = 1000d", "the limit is"),
    ],
)
def test_refusals_name_the_line(read: Read, text: str, message: str) -> None:
    with pytest.raises(InputError, match=rf"x\.ini, line 2: .*{re.escape(message)}"):
        read(f"[A]\n{text}", "A")


def test_an_empty_extends_inherits_only_general(read: Read) -> None:
    with pytest.warns(InputWarning, match="line 3: extends: it names no base"):
        assert read("repeat = 2\n[A]\nextends =", "A").repeat == 2


LARGE = {
    "range": ("**.gpuSlots = ${1..1000000000}", "over 1,000 values"),
    "points": ("**.gpuSlots = ${1..99}\n**.maxJobs = ${1..99}", "over 1,000 points"),
    "flows": ("**.numBackgroundFlowsPerVlan = 1e9", "0 to 128"),
    "stars": ("**?" * 20 + "**{^a}" * 20 + "x = 1", "not a supported"),
    "settings": ("**.gpuSlots = 1\n" * 1001, "limit is 1,000"),
    "bases": ("".join(f"extends = A{k}\n[A{k}]\n" for k in range(2000)), "over 100 sections"),
    "digits": ("**.gpuSlots = " + "1" * 100_000, "over 200 characters"),
    "spaces": ("**.gpuSlots = ${1.." + " " * 100_000 + "!}", "not a range"),
    "braces": ("**.gpuSlots = " + "${" * 100_000, "not closed"),
    "file": ("#" * 300_000, "256KiB"),
}


@pytest.mark.parametrize("case", LARGE)
def test_large_inputs_are_refused_quickly(read: Read, case: str) -> None:
    text, message = LARGE[case]
    began = time.process_time()
    with pytest.raises(InputError, match=message):
        read(f"[A]\n{text}", "A")
    assert time.process_time() - began < 2


def test_a_damaged_file_gives_a_study_or_a_message(read: Read) -> None:
    rng, outcomes = random.Random(3), set()
    pieces = [*'${}[]*?.,!="#\\-0 9\n\t\0é²', "..", "${", "e99", "step", "N=", "default", ""]
    for _ in range(300):
        text = EXAMPLE
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)
            try:
                assert all(scenario(point).hosts for point in read(text, "Sweep").points)
                outcomes.add("read")
            except InputError as error:
                assert "x.ini" in str(error)
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("seeds", ["${3..10}", "${S=3, 4, 5..10}"])
def test_a_list_of_seeds(read: Read, seeds: str) -> None:
    _, repeat, points = read(f"seed-set = {seeds}\n**.gpuSlots = ${{1, 2}}")
    assert (repeat, [point.content["seed"] for point in points]) == (8, [3, 3])
