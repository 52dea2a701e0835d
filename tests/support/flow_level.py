"""Scenarios with servers and training jobs, and runs at the flow level that share one shape."""

import random
from dataclasses import replace
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
from helpers import build, covering, simulate

from gpuvec.fabric.flow.engine.driver import Driver
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.replay.kernel import Replay
from gpuvec.fabric.packet.engine.driver import Driver as PacketDriver
from gpuvec.fabric.packet.replay.kernel import Replay as PacketReplay
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import BY_FLOW
from gpuvec.runtime import runner
from gpuvec.runtime.batch import Blocks
from gpuvec.runtime.simulator import Wanted

ROOMY = Shape(4096, 2048, 8192, 512, 2048, 6, True, 4096, epochs=256, states=32, routings=16)
TINY = {"layers": 4, "hidden": 256, "heads": 4, "vocabulary": 512}
# Two groups of two servers of two GPUs.
RAILS = {"leaves": 4, "spines": 2, "hosts_per_leaf": 2, "rails": True}
RAILS |= {"server": {"gpus": 2, "bandwidth": "400Gbps"}}
ADAPTIVE = {"routing": {"policy": "adaptive", "flowlet": "4KiB"}, "transport": {"control": "ecn"}}
_ROOM = {"lanes": 96, "slots": 64, "depth": 128, "flows": 8192, "counters": 8192, "jobs": 4}
_ROOM |= {"epochs": 128, "states": 32, "connections": 4096}
_ROOM |= dict.fromkeys(["detours", "lossy", "timed", "off_network", "queued"], True)
_ROOM |= dict.fromkeys(["guessed", "triggered", "sequences", "energy"], True)


def at_flow_level(*workloads, **sections):
    return build(*workloads, fidelity="flow", **sections)


def training(**keys):
    return {"type": "training", "name": "t", "model": TINY, "sequence": 256} | keys


def replayed(scenario, seed=1):
    replay = (PacketReplay if scenario.packets else Replay)(scenario, seed)
    for _ in replay.events():
        pass
    return replay.outcome()


def row(scenario, seed=1):
    """What `gpuvec.run` should give, at either level, with no compiling."""
    summary = metrics.summaries([(scenario.for_seed(seed), replayed(scenario, seed))])
    return metrics.rows(scenario, np.array([seed], np.uint32), summary).iloc[0]


def rows(scenario, seeds):
    return pd.DataFrame([row(scenario, seed) for seed in seeds])


def checked(scenario, seeds=(1, 2), shape=ROOMY, block=1):
    """The shapes that the engine ran in, after checking that the replay gives the same."""
    blocks, seeds = Blocks(tuple(jax.devices()[:1]), block, True), np.array(seeds, np.uint32)
    settle = runner.Runner._settle

    def vary_all(self, family, members, wish):
        settle(self, family, members, wish)
        family.varied = frozenset(range(len(jax.tree.leaves(driver.params(family.shape)))))
        family.own_bytes = 1

    driver = Driver(scenario)
    with (
        patch.object(runner, "plan_blocks", lambda *_: blocks),
        patch.object(runner.Runner, "_settle", vary_all),
        patch.object(Driver, "on_device", lambda _, own, __: replace(own, backend=shape.backend)),
    ):
        runs = list(runner.Runner([driver], shape).run(0 * seeds, seeds, outcomes=True))
    assert sorted(seed for _, batch in runs for seed in batch.seeds) == sorted(seeds)
    for _, batch in runs:
        for place, seed in enumerate(batch.seeds):
            for name, expected in replayed(scenario, seed)._asdict().items():
                got = getattr(batch.outcome, name)[place]
                got = got[: len(expected)] if name in BY_FLOW else got
                np.testing.assert_array_equal(got, expected, err_msg=f"{name} of seed {seed}")
    return {batch.shape for _, batch in runs}


def checked_in_packets(scenario, seed=1):
    """The engine's outcome, after checking it and its row. RAILS under ADAPTIVE is one shape."""
    scenario = scenario.for_seed(seed)
    point, blocks = PacketDriver(scenario), Blocks(tuple(jax.devices()[:1]), 2, True, alone=True)
    with patch.object(runner, "plan_blocks", lambda *_: blocks):
        [batch] = simulate(point, np.array([seed], np.uint32), covering([scenario], _ROOM))
    outcome = replayed(scenario, seed)
    for name, expected in outcome._asdict().items():
        got = getattr(batch.outcome, name)[0]
        np.testing.assert_array_equal(
            got[: len(expected)] if name in BY_FLOW else got, expected, name
        )
    expected = metrics.rows(scenario, batch.seeds, metrics.summaries([(scenario, outcome)]))
    pd.testing.assert_frame_equal(point.results(batch, Wanted()).rows, expected, check_exact=True)
    return batch.outcome


def random_workloads(rng, hosts, size):
    def collective():
        kind = rng.choice(["ring_all_reduce", "all_gather", "tree_all_reduce", "broadcast"])
        ranks = rng.sample(range(hosts), rng.randint(2, min(hosts, 8)))
        keys = {"sync": rng.choice(["barrier", "neighbour"]), "rounds": rng.randint(1, 2)}
        keys |= {"segments": rng.choice([1, 3, 10])} if "ring" not in kind != "all_gather" else {}
        return {"type": kind, "size": rng.randint(1, size), "hosts": ranks, **keys}

    def flow():
        src, dst = rng.sample(range(hosts), 2)
        return {
            "src": src,
            "dst": dst,
            "size": rng.randint(1, size),
            "start": f"{rng.randrange(40)}us",
        }

    compute = {"type": "compute", "time": "7us", "jitter": "9us"}
    moe = {"type": "moe", "size": size, "hosts": rng.sample(range(hosts), 4)}
    layout = rng.choice(
        [{"tensor": 2}, {"pipeline": 2, "interleave": 2}, {"context": 2}, {"expert": 2}]
    )
    job = training(model=TINY | {"hidden": 16, "layers": 4, "experts": 2}, sequence=16, **layout)
    job |= {"zero": rng.randrange(4), "jitter": rng.choice([0, "20us"]), "bucket": "8KB"}
    choices = [
        collective(),
        collective() | {"jitter": "10us"},
        {"type": "flows", "flows": [flow() for _ in range(12)]},
        {"type": "send_recv", "size": size, "random_hosts": 4, "share_hosts": True},
        {"type": "poisson", "load": 0.1, "duration": "50us", "size": size // 3},
        {"type": "sequence", "repeat": 2, "steps": [compute, collective(), moe, collective()]},
        job | {"hosts": rng.sample(range(hosts), 4)},
    ]
    return rng.sample(choices, rng.randint(1, 3))


def random_faults(rng, topology):
    def fault():
        at = rng.randrange(60)
        keys = {"at": f"{at}us", "until": f"{at + rng.randint(1, 30)}us"}
        keys |= rng.choice([{}, {}, {"speed": rng.choice([0.1, 0.5])}])
        keys |= rng.choice([{}, {"period": f"{rng.randint(31_000, 60_000)}ns", "count": 5}])
        places = [
            {"spine": 1},
            {"leaf": 0, "spine": 0},
            {"host": 1},
            {"links": "all", "share": 0.1},
        ]
        places += [{"core": 1}, {"links": "cores", "share": 0.3}] * ("pods" in topology)
        return keys | rng.choice(places)

    return [fault() for _ in range(rng.choice([0, 1, 3]))]


def random_flow_scenario(number):
    rng = random.Random(number)
    three_tiers = {"leaves": 2, "spines": 3, "hosts_per_leaf": 2, "pods": 3, "cores": 6}
    uneven = {"leaves": 3, "spines": 3, "hosts_per_leaf": 4, "delay": "300ns"}
    uneven |= {"uplink_bandwidth": ["25Gbps", "50Gbps", "50Gbps"], "server": {"gpus": 4}}
    topology = rng.choice([RAILS, three_tiers, uneven, three_tiers | RAILS | {"leaves": 2}])
    routing = {"policy": rng.choice(["ecmp", "spray"]), "detection_delay": f"{rng.randrange(9)}us"}
    routing |= {"queue_pairs": rng.choice([1, 1, 3])}
    routing |= {"weights": [2, 0, 1]} if topology["spines"] == 3 and rng.random() < 0.3 else {}
    return at_flow_level(
        *random_workloads(rng, 8, 400_000),
        topology=topology,
        routing=routing,
        transport=rng.choice([{}, {}, {"window": "32KiB"}]),
        faults=random_faults(rng, topology),
        time_limit=rng.choice(["1s", "1s", "70us"]),
    )
