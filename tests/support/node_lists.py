"""Networks written as the ns-3 simulators list them: regular ones, and irregular ones by seed."""

import random
from itertools import count, product

from helpers import build


def node_list(cables, switches, header=None):
    """A cable is two nodes, and perhaps its rate in Gb/s, its delay in ns and its error rate."""
    nodes = 1 + max(max(cable[:2]) for cable in cables)
    rows = ((*cable, *(100, 1000, 0)[len(cable) - 2 :]) for cable in cables)
    lines = [
        header or f"{nodes} {len(switches)} {len(cables)}",
        " ".join(map(str, switches)),
        *(f"{a} {b} {rate}Gbps {delay}ns {errors}" for a, b, rate, delay, errors in rows),
    ]
    return "\n".join(lines) + "\n"


def clos(pods, spines=2, fanout=0):
    """The cables and switches, in gpuvec's own order. `pods` has the hosts of each leaf of each."""
    host, switch, cables, planes = count(), count(first := sum(map(sum, pods))), [], []
    leaves = [[next(switch) for _ in pod] for pod in pods]
    for pod, own in zip(pods, leaves, strict=True):
        cables += [(next(host), leaf) for n, leaf in zip(pod, own, strict=True) for _ in range(n)]
        planes.append([next(switch) for _ in range(spines)])
        cables += product(own, planes[-1])
    for plane in zip(*planes, strict=True):
        cables += product(plane, [next(switch) for _ in range(fanout)])
    return cables, list(range(first, next(switch)))


def simai(servers=4, size=2, per_leaf=2, rails=True, ports=1, planes=1, spines=2, gpu="H100"):
    """Two NVSwitches a server. With two `ports`, each GPU is on a pair of leaves."""
    gpus = servers * size
    leaf = [
        g // (size * per_leaf) * size + g % size if rails else g // per_leaf for g in range(gpus)
    ]
    first_leaf = gpus + 2 * servers
    first_spine = first_leaf + ports * (max(leaf) + 1)
    cables = [(g, gpus + g // size * 2 + k, 400, 25) for g in range(gpus) for k in range(2)]
    cables += [
        (g, first_leaf + leaf[g] * ports + k, 100 // ports)
        for g in range(gpus)
        for k in range(ports)
    ]
    for own, k in product(range(first_leaf, first_spine), range(spines)):
        if k % planes == (own - first_leaf) % planes:
            cables.append((own, first_spine + k))
    nodes = first_spine + spines
    header = f"{nodes} {size} {2 * servers} {nodes - first_leaf} {len(cables)} {gpu}"
    return node_list(cables, range(gpus, nodes), header)


def irregular(seed, tiers=3, delays=True):
    """Unequal leaves and pods, mixed rates and delays, and nodes and cables in any order."""
    rng = random.Random(seed)
    pods = [[rng.randint(1, 3) for _ in range(n)] for n in {1: [1], 2: [3], 3: [2, 1, 2]}[tiers]]
    pods[0][0] += 2
    cables, switches = clos(pods, spines=2 * (tiers > 1), fanout=2 * (tiers > 2))
    number = rng.sample(range(switches[-1] + 1), switches[-1] + 1)
    # The routes between two hosts have one delay, so a pod's cables to the cores share theirs.
    spines = range(switches[0] + sum(map(len, pods)), switches[-1] + 1)
    delay = {a: rng.choice([500, 1000, 1700]) if delays else 1000 for a in range(len(number))}
    listed = [
        (
            *rng.sample([number[a], number[b]], 2),
            rng.choice([25, 50, 100]),
            delay[a - (a - spines.start) % 2 * (a in spines)],
        )
        for a, b in cables
    ]
    return rng.sample(listed, len(listed)), [number[switch] for switch in switches]


def from_file(folder, text, *workloads, topology=None, **sections):
    (folder / "nodes.txt").write_text(text)
    topology = {"file": "nodes.txt"} | (topology or {})
    return build(*workloads, folder=folder, topology=topology, **sections)
