"""Pool scenarios made in memory, and runs that share a few compiled shapes."""

import warnings
from collections import deque
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import simulate
from places import ROOT

from gpuvec.inputs.document import Document
from gpuvec.pool.engine import driver
from gpuvec.pool.engine.shape import fit_shape
from gpuvec.pool.model.log import JobLog, Labels
from gpuvec.pool.parse import parse
from gpuvec.pool.policies import PLACEMENTS
from gpuvec.pool.policies.base import Placement
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import Jobs
from gpuvec.results.comparison import differing_total
from gpuvec.runtime import runner
from gpuvec.runtime.batch import Blocks

DATA = ROOT.parent / "shared" / "data" / "pool"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/pool is not here")


def pool(folder=ROOT, **sections):
    return parse(Document("test", "test.json", Path(folder), {"kind": "pool", **sections}))


def with_log(scenario, jobs, resample=None, segment=0, time_limit=None):
    """`jobs` are (submit, duration, gpus, limit), in ticks."""
    submit, duration, gpus, limit = np.array(jobs, np.int64).T
    log = JobLog(submit, duration, limit, gpus, None, {}, segment, resample)
    return replace(scenario, clients=(), log=log, time_limit=time_limit)


class AnyPlacement(Placement):
    """The built-in placement of that number, so that one compilation serves them all."""

    padded = True
    number: int = 0

    def init(self, cluster):
        return [each().init(cluster) for each in PLACEMENTS.values()]

    def choose(self, job, cluster, states):
        return jnp.stack(self._ask("choose", job, cluster, states))[self.number]

    def span_from(self, job, cluster, states):
        return jnp.stack(self._ask("span_from", job, cluster, states))[self.number]

    def update(self, job, cluster, states, last_host):
        return self._ask("update", job, cluster, states, last_host)

    def _ask(self, method, job, cluster, states, *more):
        pairs = zip(PLACEMENTS.values(), states, strict=True)
        return [getattr(each(), method)(job, cluster, state, *more) for each, state in pairs]


def with_any_placement(scenario):
    number = list(PLACEMENTS).index(scenario.placement.name)
    return replace(scenario, placement=AnyPlacement(number=number))


def covering(scenarios, any_placement=False, **sizes):
    """One shape for scenarios that agree in their queue, and in having a network and a log."""
    if any_placement or len({each.placement.name for each in scenarios}) > 1:
        scenarios = map(with_any_placement, scenarios)
    return replace(runner.covering(map(fit_shape, scenarios)), **sizes)


def batches(scenario, seeds, shape=None, block=1, alone=False):
    """A block of several seeds runs under `vmap`, as on a GPU, unless each is to run `alone`."""
    if shape and shape.placement.cls is AnyPlacement:
        scenario = with_any_placement(scenario)
    blocks = Blocks(tuple(jax.devices()[:1]), block, tuned_for_cpu=True, alone=alone)
    with patch.object(runner, "plan_blocks", lambda *_: blocks):
        return simulate(driver.Driver(scenario), np.array(seeds, np.uint32), shape, block == 1)


def table(make, scenario, seeds=(1,), shape=None, block=1):
    """`metrics.rows` or `metrics.detail`, by seed."""
    found = batches(scenario, seeds, shape, block, alone=True)
    parts = [make(scenario, batch.seeds, batch.outcome) for batch in found]
    return pd.concat(parts).sort_values("seed", kind="stable", ignore_index=True)


def replayed(make, scenario, seeds=(1,)):
    """Likewise, with no compiling."""

    def of_seed(seed):
        deque((replay := Replay(scenario, seed)).events(), maxlen=0)
        outcome = jax.tree.map(lambda x: np.asarray(x)[None], replay.outcome())
        return make(scenario, np.array([seed], np.uint32), outcome)

    return pd.concat(map(of_seed, seeds), ignore_index=True)


def checked(scenario, seeds=(1, 2), shape=None, block=1, alone=False):
    """The engine's rows, and the replay's events by seed, after checking that the two agree."""
    rows, events = [], {}
    for batch in batches(scenario, seeds, shape, block, alone):
        rows.append(metrics.rows(scenario, batch.seeds, batch.outcome))
        for place, seed in enumerate(batch.seeds.tolist()):
            outcome = jax.tree.map(lambda x, place=place: x[place], batch.outcome)
            jobs = Jobs(*(column[outcome.jobs.submit >= 0] for column in outcome.jobs))
            replay = Replay(scenario, seed)
            events[seed] = list(replay.events())
            difference = differing_total(outcome._replace(jobs=jobs), replay.outcome())
            assert difference is None, f"seed {seed}: {difference}"
    assert sorted(events) == sorted(seeds)
    return pd.concat(rows).sort_values("seed", ignore_index=True), events


def random_pool(random, queue, network, log, failing=True):
    """A few milliseconds, with times so short that things often meet in one tick."""

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    def us(low, high):
        return f"{random.integers(low, high + 1)}us"

    def some(most, make, least=1):
        return [make() for _ in range(random.integers(least, most + 1))]

    vlans = [10, 20, 30][: random.integers(1, 4)]
    scale = one_of(1, 10, 10)

    def host():
        keys = {"gpus": one_of(1, 2, 4, 4), "count": one_of(1, 2), "vlan": one_of(*vlans)}
        if failing and random.random() < 0.4:
            keys |= {"mtbf": us(20 * scale, 200 * scale), "mttr": us(1, 40 * scale)}
        return keys | {"beacon_interval": us(8 * scale, 16 * scale)}

    def client():
        times = {"interarrival": us(3 * scale, 30 * scale), "duration": us(1, 20 * scale)}
        keys = {"gpus": one_of(1, 1, 2, 3, 4, 6, 9, 99), "start": us(0, 20), "vlan": one_of(*vlans)}
        return times | keys | {"max_jobs": one_of(0, 5, 25, 25)}

    def flow():
        burst, gap = int(random.integers(1, 6)), int(one_of(0, 300, 1000))
        return {
            "vlan": one_of(*vlans),
            "count": one_of(1, 2),
            "packet_size": one_of(64, 500, 1500),
            "burst_size": burst,
            "packet_interval": f"{gap}ns",
            "burst_interval": f"{one_of(6000, 7500, 12_000, 30_001) * scale}ns",
            "start": f"{one_of(0, random.integers(100_000 * scale))}ns",
            "max_bursts": one_of(None, None, 0, 1, 9),
        }

    def fault():
        at = one_of(0, *random.integers(200 * scale, size=4))
        until = one_of(None, *(f"{at + span}us" for span in random.integers(1, 60 * scale, 5)))
        return {
            "host": int(random.integers(sum(h["count"] for h in hosts))),
            "at": f"{at}us",
            "until": until,
        }

    hosts = some(3, host)
    bus = {
        "vlan": one_of(*vlans),
        "bandwidth": f"{one_of(10_000, 7000) // scale}Mbps",
        "delay": "2500ns",
    }
    lan = {
        "bandwidth": f"{one_of(4000, 10_000, 100_000) // scale}Mbps",
        "delay": one_of("0", "300ns", "1us"),
        "router_delay": one_of("0", "1us", "5us"),
        "buses": some(1, lambda: bus, least=0),
    }
    limit = one_of(100 * scale, 300 * scale)
    with warnings.catch_warnings(action="ignore"):
        scenario = pool(
            time_limit=f"{limit}us",
            warmup=one_of("0", us(1, 50 * scale)),
            network=lan if network else None,
            scheduler={
                "vlan": one_of(*vlans),
                "queue": queue,
                "placement": one_of("least_loaded", "round_robin", "first_fit", "best_fit"),
                "host_timeout": one_of(None, f"{16 * scale + 1}us"),
            },
            hosts=hosts,
            clients=some(3, client),
            background=some(3, flow, least=0) if network else [],
            faults=some(4, fault, least=0) if failing else [],
        )
    # With no limit, a job that can never run would keep the beacons going for 20 s.
    open_ended = not (failing or scenario.flows) and one_of(False, True)
    if not log:
        return replace(scenario, time_limit=None if open_ended else limit)
    jobs = []
    for _ in range(random.integers(1, 70)):
        duration = random.integers(1, 6) * 3 * scale
        asked = one_of(duration, duration, 3 * duration, max(duration // 2, 1))
        gpus = one_of(1, 1, 2, 3, 4, 6, 9, 99)
        jobs.append((random.integers(25) * 6 * scale, duration, gpus, asked))
    segment = int(random.integers(max(len(scenario.buses), 1)))
    return with_log(scenario, jobs, segment=segment, time_limit=None if open_ended else limit)


def random_cluster(random, queue, network, log, preemption=True):
    """A random pool with, by chance, each feature of a real cluster."""

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    def us(most, least=1):
        return f"{random.integers(least, most * scale + 1)}us"

    def some(make):
        return [make() for _ in range(len(base.log))]

    base = random_pool(random, queue, network, log, failing=one_of(True, False))
    scale, content = (10 if base.hosts[0].beacon_interval > 16 else 1), base.document.content
    content = content | {"hosts": content["hosts"] + [content["hosts"][0] | {"gpus": one_of(2, 4)}]}
    draws = [{"idle": f"{watts}W", "busy": "300W"} for watts in (10, 20)]
    hosts = [
        group | {"type": one_of("A", "B"), "speed": one_of(1, 1, 0.7, 2), "energy": one_of(*draws)}
        for group in content["hosts"]
    ]
    types, count = sorted({group["type"] for group in hosts}), sum(g["count"] for g in hosts)
    users, priorities = ("ann", "bo", "cy"), (0, 0, 1, 5, -2)
    clients = [
        group
        | {"user": one_of(*users), "priority": one_of(*priorities), "limit": one_of(None, us(30))}
        | {"gpu_type": one_of([], types[:1], types[-1:])}
        | one_of({}, {"nodes": min(one_of(1, 2, 3), group["gpus"])}, {"gpus": one_of(0.3, 0.5)})
        for group in content["clients"] * 2
    ]

    def window():
        at, first = random.integers(150 * scale), random.integers(count)
        until = one_of(None, *[f"{at + random.integers(1, 50 * scale)}us"] * 5)
        return {"hosts": f"{first}-{min(first + 1, count - 1)}", "at": f"{at}us", "until": until}

    scheduler = content["scheduler"] | {
        "sharing": one_of(True, True, False),
        "kill_at_limit": one_of(True, False),
        "checkpoint": one_of(None, {"interval": us(6), "cost": us(2, 0), "restore": us(2, 0)}),
        "preemption": preemption and {"resume": us(2, 0), "mode": one_of("suspend", "requeue")},
        "max_jobs_per_user": one_of(None, None, 2),
        "half_life": us(60),
        "max_age": us(40),
        **{f"{name}_weight": one_of(0, 10, 1000) for name in ("age", "size", "priority")},
        "thresholds": [f"{3 * scale}us", f"{8 * scale}us"],
    }
    content |= {
        "hosts": hosts,
        "clients": clients,
        "scheduler": scheduler,
        "maintenance": [window() for _ in range(random.integers(3))],
        "users": [
            {"name": "ann", "account": "lab", "shares": one_of(0, 1, 3)},
            {"name": "bo", "account": "team", "max_gpus": one_of(None, None, 4)},
        ],
        "accounts": [{"name": "lab", "shares": 2}, {"name": "team", "parent": "lab"}],
    }
    with warnings.catch_warnings(action="ignore"):
        scenario = pool(**content)
    if not log:
        return scenario
    gpus, kinds = base.log.gpus, ((), ("A",), ("b",), ("A", "B"), ("C",))
    shares = np.array(some(lambda: one_of(7000, 1000, 2100, 3500, 4000)))
    columns = {
        "stated": np.array(some(lambda: one_of(True, True, False))),
        "parts": np.where(gpus == 1, shares, gpus * 7000),
        "nodes": np.array(some(lambda: one_of(0, 0, 0, 1, 2, 3))),
        "priority": np.array(some(lambda: one_of(*priorities))),
        "users": Labels(np.array(some(lambda: random.integers(3))), users),
        "types": Labels(np.array(some(lambda: one_of(0, 0, 0, 0, 0, 1, 2, 3, 3, 4))), kinds),
        "carried": (base.log.submit == 0) & (np.arange(len(gpus)) % 2 == 1),
    }
    return replace(scenario, clients=(), log=replace(base.log, **columns))
