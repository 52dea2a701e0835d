"""Random scenarios for the packet level, on which its engine and its replay are compared."""

from dataclasses import replace

import numpy as np

from gpuvec.fabric.model.network import Network

RATES = ["10Gbps", "25Gbps", "56Gbps", "100Gbps", "133.7Gbps"]


def random_size(rng):
    return rng.choice([1, 100, 4096, rng.randint(1, 20_000), rng.randint(1, 150_000)])


def random_matrix(rng, hosts):
    """Each trigger is raised only by flows above those that wait for it, so all flows can start."""
    flows, triggers = [], []
    for _ in range(rng.randint(2, 8)):
        flow = {"pair": "{}->{}".format(*rng.sample(range(hosts), 2)), "size": random_size(rng)}
        free = [
            (f, key) for f in flows for key in ("send", "recv") if f"{key}_done_trigger" not in f
        ]
        if triggers and triggers[-1][1] > 0 and rng.random() < 0.4:
            flow["trigger"] = len(triggers)
            triggers[-1][1] -= 1
        elif free and rng.random() < 0.7:
            signals = rng.sample(free, rng.randint(1, min(3, len(free))))
            kind = rng.choice(
                ["oneshot", "multishot", f"barrier count {rng.randint(1, len(signals))}"]
            )
            triggers.append([kind, len(signals) - 1])
            flow["trigger"] = len(triggers)
            for signaller, key in signals:
                signaller[f"{key}_done_trigger"] = len(triggers)
        else:
            flow["start"] = rng.choice([0, rng.randint(1, 20_000)])
        flows.append(flow)
    lines = [f.pop("pair") + "".join(f" {k} {v}" for k, v in f.items()) for f in flows]
    return "\n".join(lines + [f"trigger id {i} {t[0]}" for i, t in enumerate(triggers, start=1)])


def random_workload(rng, hosts, folder):
    kind = rng.choice(["ring_all_reduce", "all_to_all", "incast", "background", "flows"])
    ranks = rng.sample(range(hosts), rng.randint(2, min(hosts, 4)))
    common = {"type": kind, "start": f"{rng.randint(0, 3000)}ns", "jitter": rng.choice([0, "7us"])}
    if kind == "incast":
        return common | {"receiver": ranks[0], "senders": ranks[1:], "size": random_size(rng)}
    if kind == "background":
        pairs = [rng.sample(range(hosts), 2) for _ in range(rng.randint(1, 4))]
        return common | {
            "flows": [{"src": a, "dst": b, "size": random_size(rng)} for a, b in pairs]
        }
    if kind == "flows":
        path = folder / f"{rng.random()}.cm"
        path.write_text(random_matrix(rng, hosts))
        return common | {"file": path.name, "start_unit": "ns"}
    return common | {"hosts": ranks, "size": random_size(rng), "rounds": rng.randint(1, 2)}


def random_fault(rng, wiring):
    pods = wiring.get("pods", 1)
    counts = {"host": 2, "leaf": wiring["leaves"] * pods, "spine": wiring["spines"] * pods}
    counts |= {"core": wiring["cores"]} if pods > 1 else {}
    kind, at = rng.choice([*counts, "spine"]), rng.choice([0, rng.randint(1, 30_000)])
    return (
        rng.choice(
            [{kind: rng.randrange(counts[kind])}] * 3 + [{"share": 0.3}, {"leaf": 1, "spine": 0}]
        )
        | rng.choice([{}, {}, {"loss": 0.2}, {"speed": rng.uniform(0.1, 1), "loss": 0.01}])
        | {"at": f"{at}ns", "until": rng.choice([None, *[f"{at + rng.randint(1, 90_000)}ns"] * 3])}
    )


def random_sequence(rng, hosts):
    def step():
        kind = rng.choice(["all_gather", "reduce_scatter", "tree_all_reduce", "all_to_all"])
        return {"type": kind, "size": 9 + random_size(rng), "hosts": rng.sample(range(hosts), 2)}

    compute = {"type": "compute", "time": f"{rng.randint(1, 90_000)}ns", "jitter": "20us"}
    return {"type": "sequence", "steps": [step(), compute, step()], "repeat": rng.randint(1, 2)}


def random_content(rng, wiring, top_rates, tick, policy, candidates, control, modern, folder):
    """A scenario's workloads, and its other sections."""
    spines, chunk = wiring["spines"], rng.choice([1500, 4096, 9000])
    header = rng.choice([0, 64])
    delays = [tick, rng.choice([tick, rng.randint(tick, 3 * tick)])]
    rng.shuffle(delays)
    hosts = wiring["leaves"] * wiring["hosts_per_leaf"] * wiring.get("pods", 1)
    if "cores" in wiring:
        wiring = wiring | {"core_bandwidth": rng.choice(RATES), "core_delay": f"{tick + 90}ns"}
    workloads = [
        *(random_sequence(rng, hosts) for _ in range(modern * rng.randint(0, 1))),
        *(random_workload(rng, hosts, folder) for _ in range(rng.randint(1, 3))),
    ]
    return workloads, {
        "faults": [random_fault(rng, wiring) for _ in range(modern * rng.randint(0, 4))],
        "time_limit": rng.choice(["1s", "1s", f"{rng.randint(1, 25_000)}ns"]),
        "topology": wiring
        | {
            "bandwidth": rng.choice(RATES[1:]),
            "uplink_bandwidth": [rng.choice(RATES[:top]) for top in top_rates],
            "delay": f"{delays[0]}ns",
            "uplink_delay": f"{delays[1]}ns",
            "switch_delay": rng.choice([0, "350ns"]),
            "buffer": int((chunk + header) * rng.choice([1, 1.5, 3, 8])),
        },
        "transport": {
            "chunk": chunk,
            "header": header,
            "control": control,
            "ecn": rng.choice([{}, {"low": 0, "high": 5000, "gain": 0.5}, {"high": 1}]),
            "window": chunk * rng.choice([1, 4, 16, 64]),
            "retry_delay": rng.choice([None, "1ns", f"{rng.randint(1, 20_000)}ns"]),
        },
        "routing": {
            "policy": policy,
            "queue_pairs": rng.choice([1, 3]) if modern else 1,
            "detection_delay": f"{rng.choice([0, rng.randint(1, 20_000)])}ns",
            "weights": rng.choice(
                [None, [rng.choice([0, 1, 2.5]) for _ in range(spines - 1)] + [1]]
            ),
            "telemetry_interval": f"{rng.randint(1, 5000)}ns",
            "telemetry_delay": f"{rng.choice([0, rng.randint(0, 4000)])}ns",
            "processing_delay": rng.choice([0, "700ns"]),
            "flowlet": rng.choice([1, 5000, 20_000]),
            "cooldown": rng.choice([0, "4us"]),
            "hysteresis": rng.choice([0, 0.05, 0.3]),
            "candidates": candidates,
            "move_probability": rng.choice([0.5, 1]),
            "score": {key: rng.random() for key in ("queue", "utilization", "drops", "latency")},
        },
    }


def unequal(rng, scenario):
    """Half of the time, each link has a buffer of its own, and each tier a switch delay."""
    network, chunk = scenario.network, scenario.transport.chunk + scenario.transport.header
    if rng.random() < 0.5:
        return scenario
    buffers = [int(chunk * rng.choice([1, 1.5, 3, 8])) * (size > 0) for size in network.buffers]
    delays = np.array([0, *rng.sample([0, 40, 350, 1200], network.graph.tiers)])
    tables = network.rates, network.propagation_ns, delays[network.graph.node_tiers]
    return replace(
        scenario,
        network=Network(network.graph, *tables, np.array(buffers), network.servers, network.gpus),
    )
