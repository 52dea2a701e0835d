"""A transport's defaults, the combinations that are refused, and the remarks on the rest."""

import pytest
from flow_level import rows
from helpers import build, flows, small
from own_policies import under

import gpuvec
from gpuvec.fabric.results.remarks import foresee, review
from gpuvec.policies import Defaults, Fixed
from gpuvec.results.remarks import Concern

FLOW = flows((0, 4, "1MiB"))
DCQCN, NSCC = {"control": "dcqcn"}, {"control": "nscc"}
FAT_TREE = {"pods": 4, "leaves": 2, "spines": 2, "hosts_per_leaf": 2}


@pytest.mark.parametrize(
    ("control", "queue", "recovery"),
    [
        ("fixed", "drop", "selective"),
        ("ecn", "drop", "selective"),
        ("dcqcn", "pfc", "go_back_n"),
        ("nscc", "trim", "selective"),
    ],
)
def test_a_control_brings_its_queue_and_recovery(control, queue, recovery):
    scenario = small(FLOW, transport={"control": control})
    assert (scenario.queue, scenario.transport.recovery) == (queue, recovery)
    assert not foresee(scenario)


@pytest.mark.parametrize("gbps", [25, 100, 400])
def test_dcqcn_has_hpccs_defaults_for_each_rate(gbps):
    scenario = small(FLOW, topology={"bandwidth": f"{gbps}Gbps"}, transport=DCQCN)
    control, quarters = scenario.control, gbps // 25
    low, high = scenario.ecn_thresholds()
    assert (low[-1], high[-1]) == (quarters * 100_000, quarters * 400_000)
    assert (control.increase, control.hyper_increase) == (quarters * 5e6, quarters * 50e6)
    assert scenario.transport.ecn.pmax == 0.2
    assert scenario.spec.topology.shared_buffer == quarters * 8 * 2**20


def test_nscc_has_uet_htsims_defaults():
    scenario = build(FLOW, topology=FAT_TREE, transport=NSCC | {"chunk": 4086})
    assert scenario.network.buffers.max() == 43 * 4150
    assert scenario.transport.window == 63 * 4086
    assert scenario.transport.retry_delay == 15_000 + 6 * 43 * 332
    low, high = scenario.ecn_thresholds()
    assert (low[-1], high[-1]) == pytest.approx((0.2 * 174_900, 0.8 * 174_900), rel=0.001)


def test_a_given_value_is_never_changed():
    transport = DCQCN | {"ecn": {"pmax": 1}, "dcqcn": {"increase": "20Mbps"}, "window": "1MiB"}
    topology = {"bandwidth": "400Gbps", "shared_buffer": "32MiB"}
    scenario = small(FLOW, topology=topology, transport=transport)
    assert (scenario.transport.ecn.pmax, scenario.control.increase) == (1, 20e6)
    assert (scenario.transport.window, scenario.spec.topology.shared_buffer) == (2**20, 2**25)


@pytest.mark.parametrize("keys", [{"transport.windw": 4096}, {"transport.window": "1MiB"}])
def test_a_controls_wrong_default_is_refused(keys):
    class Mine(Fixed):
        def defaults(self, scale):
            return Defaults(keys)

    with pytest.raises(gpuvec.InputError, match=r"Mine\.defaults: .*wind.*; return Defaults"):
        under(small(FLOW), Mine())


def test_every_parameter_has_a_value_to_tune_from():
    scenario = small(FLOW, transport=NSCC, routing={"policy": "spray"})
    sections = {
        "topology.pfc": scenario.spec.topology.pfc,
        **{
            f"transport.{name}": getattr(scenario.transport, name)
            for name in ("dcqcn", "nscc", "ecn")
        },
    }
    paths = [f"{name}.{key}" for name, section in sections.items() for key, _ in section]
    for path in [*paths, "topology.shared_buffer", "routing.entropies", "routing.remembered"]:
        setting = scenario.setting(path)
        assert setting.least <= setting.value <= setting.most


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"transport": DCQCN, "topology": {"queue": "trim"}},
            r"'trim' cannot work with transport.recovery 'go_back_n' \(the default under dcqcn\)",
        ),
        (
            {"transport": NSCC | {"recovery": "go_back_n"}},
            r"'trim' \(the default under nscc\) cannot work with transport.recovery 'go_back_n':",
        ),
        (
            {"faults": [{"host": 0, "paused": True}]},
            "paused cannot work with topology.queue 'drop'",
        ),
        ({"fidelity": "flow", "topology": {"queue": "pfc"}}, "'pfc' .* only packets can show"),
        ({"fidelity": "flow", "transport": {"recovery": "go_back_n"}}, "only packets can show"),
        ({"fidelity": "flow", "transport": DCQCN}, "'dcqcn' reacts to queues"),
        ({"fidelity": "flow", "routing": {"policy": "least_queue"}}, "acts on single chunks"),
        ({"topology": {"queue": "pcf"}}, "topology.queue.*'pfc'"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_by_name(sections, message):
    with pytest.raises(gpuvec.InputError, match=message):
        small(FLOW, **sections)


@pytest.mark.parametrize(
    ("transport", "topology", "path"),
    [
        (DCQCN | {"nscc": {"decrease": 0.8}}, {}, "transport.nscc.decrease"),
        (DCQCN | {"ecn": {"gain": 0.5}}, {}, "transport.ecn.gain"),
        (NSCC | {"dcqcn": {"increase": "1Gbps"}}, {}, "transport.dcqcn.increase"),
        ({"dcqcn": {"gain": 0.5}}, {}, "transport.dcqcn.gain"),
        (DCQCN, {"buffer": "1MiB"}, "topology.buffer"),
        (NSCC, {"shared_buffer": "32MiB"}, "topology.shared_buffer"),
        ({}, {"pfc": {"alpha": 1}}, "topology.pfc"),
        (DCQCN | {"retry_delay": "4.3s"}, {}, "transport.retry_delay"),
        (NSCC | {"window": "1MiB"}, {}, "transport.window"),
        (DCQCN | {"dcqcn": {"min_rate": "200Gbps"}}, {}, "transport.control"),
    ],
)
def test_a_key_that_is_ignored_gets_a_remark(transport, topology, path):
    [remark] = foresee(small(FLOW, transport=transport, topology=topology))
    assert remark.kind is Concern.UNUSED and remark.text.startswith(f"{path} can never act")


@pytest.mark.parametrize(
    ("topology", "remedy"),
    [
        ({"pfc": {"headroom": "8KiB"}}, "drop topology.pfc.headroom"),
        ({"shared_buffer": "32KiB"}, "raise topology.shared_buffer above 179KiB"),
    ],
)
def test_too_little_headroom_gets_a_remark_and_does_drop(topology, remedy):
    incast = flows(*((host, 0, "256KiB") for host in range(1, 6)))
    scenario = small(incast, topology={"queue": "pfc", "shared_buffer": "256KiB"} | topology)
    [remark] = foresee(scenario)
    assert remark.kind is Concern.LOSSY and remedy in remark.text
    assert rows(scenario, [1])["drops"].all()


def test_a_cap_is_blamed_on_the_key_that_sets_it():
    [remark] = foresee(small(FLOW, transport=NSCC | {"nscc": {"max_bdps": 0.5}}))
    assert remark.text.startswith("transport.nscc.max_bdps caps a flow at")
    topology = {"shared_buffer": "4MiB", "pfc": {"headroom": "1MiB"}}
    [remark] = foresee(small(FLOW, transport=DCQCN, topology=topology))
    assert "takes all of a switch's 4MiB" in remark.text and "45KiB would do" in remark.text


@pytest.mark.parametrize(
    ("senders", "size"), [([1, 2], "1MiB"), ([8, 9], "1MiB"), ([8, 9], "128KiB")]
)
def test_dctcp_is_not_blamed_for_an_incast(senders, size):
    incast = {"type": "incast", "receiver": 0, "senders": senders, "size": size, "start": "1ms"}
    sections = {"topology": {"buffer": "1MiB"}, "transport": {"control": "ecn"}}
    scenario = build(incast, routing={"policy": "spray"}, **sections)
    assert not review(rows(scenario, [1]), scenario)


PAIRS = flows(*((host, 8 + host, "512KiB") for host in range(8)))
INCAST = flows(*((host, 0, "256KiB") for host in (1, 2, 3)))
SPRAY = {"routing": {"policy": "spray"}}


@pytest.mark.parametrize(
    ("workload", "sections", "text"),
    [
        (PAIRS, SPRAY | {"transport": {"control": "ecn"}}, "halves a flow's window"),
        (PAIRS, SPRAY | {"transport": DCQCN}, "as spray reorders chunks"),
        (INCAST, {"transport": DCQCN | {"window": "128KiB"}}, "transport.window held them back"),
        (INCAST, {"transport": DCQCN, "topology": {"shared_buffer": "1MiB"}}, "PFC paused links"),
        (
            flows((0, 1, 4096)),
            {"transport": DCQCN, "faults": [{"host": 0, "until": "1us"}]},
            "each took only a round trip",
        ),
    ],
)
def test_a_transport_that_misleads_gets_a_remark_after_the_run(workload, sections, text):
    scenario = build(workload, **sections)
    assert any(text in remark.text for remark in review(rows(scenario, [1]), scenario))


@pytest.mark.parametrize("name", ["roce-incast", "pfc-victim", "uec-permutation"])
def test_the_bundled_ones_have_none(name):
    scenario = gpuvec.load(name)
    assert not review(rows(scenario, [1]), scenario)
