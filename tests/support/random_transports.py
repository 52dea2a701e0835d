"""Random scenarios with trimming, PFC, go-back-N and their policies, in families of one shape."""

import random
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from flow_level import RAILS, random_workloads
from helpers import build
from own_policies import under
from random_packets import RATES, random_content, random_fault, unequal

from gpuvec.fabric.model.keys import Pfc
from gpuvec.fabric.model.pfc import by_switch
from gpuvec.fabric.policies.base import Control, Router

TWO_TIERS = {"leaves": 3, "spines": 3, "hosts_per_leaf": 2}
THREE_TIERS = {"leaves": 2, "spines": 2, "hosts_per_leaf": 2, "pods": 2, "cores": 4}
# Too little headroom; a pause that lasts; a long retry_delay. They take turns, so that each occurs.
THEMES = ("plain", "crowded", "stormy", "patient")


class Throttle(Control):
    """Its rate and its window depend on which flow was told, of what, and on the time since."""

    marks = True
    per_connection = True

    def init(self, flow):
        return flow.line_rate >> flow.number % 3, flow.tick

    def update(self, flow, state, feedback):
        rate = state[0] + (feedback.acks + flow.number % 2 + flow.in_flight) * 10**8
        return rate >> jnp.minimum(feedback.marks + feedback.drops, 2), flow.tick

    def window(self, flow, state):
        return 2 + state[0] // 10**10 + (flow.tick - state[1]) // 3

    def pace(self, flow, state):
        return state[0] + (flow.tick - state[1] + flow.sent % 2 + 3) * 10**9


class LeftToSwitches(Router):
    in_switches = True

    def route(self, flow, routes, state):
        return flow.sent % routes.count


class Family(NamedTuple):
    wiring: dict
    tick: int
    queue: str
    recovery: str
    router: Any  # a name, or a user's own
    control: Any
    backend: str = "cpu"
    lossless: bool = False


FAMILIES = {
    "uec": Family(TWO_TIERS, 1000, "trim", "selective", "reps", "nscc"),
    "trimmed-adaptive": Family(TWO_TIERS, 730, "trim", "selective", "adaptive", "nscc", "gpu"),
    "lossless-roce": Family(TWO_TIERS, 1000, "pfc", "go_back_n", "ecmp", "dcqcn", lossless=True),
    "paused-least-queue": Family(THREE_TIERS, 730, "pfc", "selective", "least_queue", "ecn"),
    "sprayed-go-back-n": Family(TWO_TIERS, 250, "drop", "go_back_n", "spray", "nscc"),
    "lossy-roce": Family(RAILS, 1000, "pfc", "go_back_n", "adaptive", "dcqcn", "gpu"),
    "own": Family(RAILS, 1000, "drop", "selective", LeftToSwitches(), Throttle()),
}


def random_faults(rng, family):
    def fault():
        keys = random_fault(rng, family.wiring)
        if family.lossless:
            keys |= {"loss": 0, "speed": rng.uniform(0.1, 1)}
        if family.queue == "pfc" and rng.random() < 0.5:
            keys = {"paused": True} | {key: x for key, x in keys.items() if key != "loss"}
        if keys["until"] and rng.random() < 0.2:
            keys |= {"period": f"{int(keys['until'][:-2]) + rng.randint(1, 9000)}ns", "count": 3}
        return keys

    return [fault() for _ in range(rng.choice([0, 0, 1, 2, 4]))]


def with_little_memory(rng, family, theme, scenario):
    """A pool of a few chunks beside the headroom that the ports need, or even less memory."""
    spec, chunk = scenario.spec, scenario.transport.chunk
    needed = int(by_switch(scenario.network, scenario.memory.needed).max())
    size, headroom = needed + rng.randint(0, 60 * chunk), None
    if theme == "crowded" and not family.lossless:
        size, headroom = rng.choice([(12 * chunk, None), (30 * chunk, rng.choice([0, chunk]))])
    elif rng.random() < 0.2:
        size = 10**7
    alpha, resume = rng.choice([1 / 64, 1 / 8, 1, 8]), rng.choice([0, 3000, 5 * chunk])
    pfc = Pfc(headroom=headroom, alpha=alpha, resume=resume)
    topology = spec.topology.model_copy(update={"shared_buffer": size, "pfc": pfc})
    return replace(scenario, spec=spec.model_copy(update={"topology": topology}))


def random_controls(rng, chunk):
    def interval(most):
        return f"{rng.choice([1, 1000, rng.randint(1, most)])}ns"

    ecn = rng.choice([{}, {"low": 0, "high": 5000}, {"low": chunk, "high": 6 * chunk}, {"high": 1}])
    dcqcn = {
        "gain": rng.choice([1 / 256, 0.3, 1]),
        "alpha_interval": interval(5000),
        "decrease_interval": interval(9000),
        "increase_interval": interval(30_000),
        "recovery_steps": rng.choice([0, 1, 5]),
        "increase": rng.choice(["20Mbps", "1Gbps"]),
        "hyper_increase": rng.choice(["200Mbps", "7Gbps"]),
        "min_rate": rng.choice(["1Gbps", "30Gbps"]),
    }
    nscc = {
        "target_rtts": rng.choice([0.01, 0.1, 0.75]),
        "max_bdps": rng.choice([0.3, 1.5, 4]),
        "decrease": rng.random(),
        "quick_adapt": rng.choice([0.125, 1]),
    } | {
        f"{kind}_increase": 5 * rng.random() for kind in ("fair", "proportional", "fast", "steady")
    }
    return {
        "ecn": ecn | {"pmax": rng.choice([1, 0.2, 0.7]), "first_alpha": rng.choice([0, 0.3, 1])},
        "dcqcn": rng.choice([{}, dcqcn, dcqcn]),
        "nscc": rng.choice([{}, nscc, nscc]),
    }


def random_load(rng, family, workloads):
    """With an incast, which fills queues, and on servers a ring whose steps overlap."""
    hosts = rng.sample(range(8 if family.wiring != TWO_TIERS else 6), rng.randint(3, 5))
    size = rng.randint(30_000, 150_000)
    incast = {"type": "incast", "receiver": hosts[0], "senders": hosts[1:], "size": size}
    if "server" not in family.wiring:
        return [*workloads, incast]
    ring = {"type": "ring_all_reduce", "sync": "neighbour", "hosts": hosts, "size": size}
    others = random_workloads(rng, 8, 30_000)[:1]
    # Their many short chunks need a large shape, in which going back is slow.
    return (
        [ring, incast] if family.queue == "pfc" and not family.lossless else [*others, ring, incast]
    )


def random_scenario(rng, family, theme, folder):
    own = [policy for policy in (family.router, family.control) if not isinstance(policy, str)]
    router, control = ("ecmp", "fixed") if own else (family.router, family.control)
    top_rates = [2, *[len(RATES)] * (family.wiring["spines"] - 1)]
    given = family.wiring, top_rates, family.tick, router, 2, control, True, folder
    workloads, sections = random_content(rng, *given)
    workloads = random_load(rng, family, workloads)
    topology, transport, routing = (sections[key] for key in ("topology", "transport", "routing"))
    topology["queue"], transport["recovery"] = family.queue, family.recovery
    if control in ("dcqcn", "nscc") and rng.random() < 0.3:
        del transport["window"], transport["retry_delay"], topology["buffer"]
    transport |= random_controls(rng, transport["chunk"])
    routing |= {"queue_pairs": 1, "entropies": rng.choice([1, 3, 128]), "remembered": 3}
    faults, limit = random_faults(rng, family), rng.choice([rng.randint(1, 60_000), *[250_000] * 4])
    if theme == "crowded" and family.queue == "pfc":
        faults = [fault for fault in faults if fault.get("paused")]
        transport["window"] = 64 * transport["chunk"]
    elif theme == "stormy" and family.queue == "pfc":
        target = {"host": workloads[-1]["receiver"], "at": f"{rng.randint(0, 9000)}ns"}
        faults.append(target | {"paused": True, "until": rng.choice([None, None, "2s"])})
        transport["window"], limit = 64 * transport["chunk"], 10**10
    elif theme == "patient" and not own:  # whose control the replay asks at every boundary
        transport["retry_delay"] = rng.choice(["4.3s", "1.1s", "1.1s", f"{257 * family.tick}ns"])
        faults += [{"loss": 0.3, "links": "all", "until": "30us"}] * (not family.lossless)
        limit = rng.choice([rng.randint(1, 300_000), *[10**10] * 3])
    sections |= {"faults": faults, "time_limit": f"{limit}ns", "fidelity": "packet"}
    return under(build(*workloads, folder=folder, **sections), *own)


def random_family(name, count, folder):
    """Scenarios, each with two seeds."""
    for number in range(count):
        rng, family = random.Random(f"{name} {number}"), FAMILIES[name]
        theme = THEMES[number % len(THEMES)]
        scenario = random_scenario(rng, family, theme, folder)
        scenario = unequal(rng, scenario.for_seed(number))
        if family.queue == "pfc":
            scenario = with_little_memory(rng, family, theme, scenario)
        yield scenario, rng.sample(range(2**32), 2)
