"""The pool's engine against its replay."""

import json
import warnings
from collections import Counter

import jax
import numpy as np
import pytest
from helpers import refuse_growth
from pools import ROOT, batches, checked, covering, pool, random_cluster, random_pool, with_log

import gpuvec
from gpuvec.pool.engine import driver, step
from gpuvec.pool.engine import shape as shapes
from gpuvec.pool.engine.one_kernel import suits_one_kernel
from gpuvec.pool.model.units import SECOND
from gpuvec.pool.policies import PLACEMENTS
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.outcome import GPU_STEPS, Kind
from gpuvec.runtime import runner
from gpuvec.runtime.simulator import Wanted

GOLDEN = json.loads((ROOT / "tests" / "golden_pool.json").read_text())
BUNDLED = {case["scenario"]: case["digests"] for case in GOLDEN if not case["overrides"]}
CLUSTERS = 30


def roomy():
    """A shape for any bundled pool, and for the like of them."""
    return covering([gpuvec.load(name) for name in BUNDLED], epochs=16, entries=49_152, frames=64)


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_scenarios_agree_and_keep_their_digests(name):
    rows, _ = checked(gpuvec.load(name), [1, 2], roomy())
    assert rows.digest.tolist() == BUNDLED[name] and set(rows.status) == {"ok"}


@pytest.mark.own_programs
def test_seeds_that_take_turns_in_one_kernel_keep_their_digests():
    """As a CPU runs them: each has its own params, and they need different numbers of sprints."""
    scenarios = [gpuvec.load(name) for name in BUNDLED]
    scenarios.insert(0, gpuvec.load("two-vlan", {"time_limit": "2000s"}))
    run = runner.Runner([driver.Driver(each) for each in scenarios])
    which, found = np.arange(2 * len(scenarios)) // 2, {}
    assert 2 * len(jax.devices()) <= run.width(8) < len(which)
    for place, batch in run.run(which, np.resize(np.uint32([1, 2]), len(which)), 8):
        rows = run.drivers[place].results(batch, Wanted()).rows
        found |= {(place, row.seed): row.digest for row in rows.itertuples()}
    replay = Replay(scenarios[0], 1)
    assert len(list(replay.events())) > 4 * step.SPRINT
    assert found[0, 1] == "{:08x}{:08x}".format(*replay.outcome().digest)
    for place, digests in enumerate(BUNDLED.values(), 1):
        assert [found[place, 1], found[place, 2]] == digests


@pytest.mark.parametrize("case", [case for case in GOLDEN if case["overrides"]])
def test_the_digests_with_failures_are_kept(case):
    replay = Replay(gpuvec.load(case["scenario"], case["overrides"]), 1)
    assert Kind.KILL in {event.kind for event in replay.events()}
    assert "{:08x}{:08x}".format(*replay.outcome().digest) == case["digests"][0]


def hosts_are_never_oversubscribed(scenario, events):
    used = Counter()
    for event in sorted(events, key=lambda event: (event.time_us, event.kind == Kind.START)):
        if event.kind in GPU_STEPS:
            used[event.place] += GPU_STEPS[event.kind] * event.value
            assert used[event.place] <= scenario.hosts[event.place].gpus * scenario.unit


@pytest.mark.parametrize(
    ("queue", "network", "log", "block"),
    [
        ("fifo", True, False, 4),
        ("sjf", False, True, 4),
        ("fifo_skip", False, False, 1),
    ],
)
def test_random_pools_with_failures_agree(queue, network, log, block):
    """A block of one is a kernel with no scatter, as on a CPU. A larger one is as on a GPU."""
    random, seen = np.random.default_rng(len(queue)), Counter()
    scenarios = [random_pool(random, queue, network, log) for _ in range(50)]
    shape = covering(scenarios, frames=1024 * network, most_leases=40, likely_leases=40)
    for scenario in scenarios:
        rows, events = checked(scenario, [1, 2], shape, block)
        assert (rows.gpu_utilization.dropna() <= 1).all()
        for of_seed in events.values():
            hosts_are_never_oversubscribed(scenario, of_seed)
            ends = Counter(event[2:4] for event in of_seed if event.kind == Kind.END)
            assert set(ends.values()) <= {1}
        seen.update(event.kind for event in events[1])
    assert min(seen[kind] for kind in (Kind.END, Kind.KILL, Kind.LOST, Kind.REJECT)) > 20


@pytest.mark.parametrize(
    ("queue", "network", "log", "preemption", "block"),
    [
        ("priority", False, True, True, 1),
        ("priority", False, False, False, 4),
        ("srtf", True, True, True, 1),
        ("las", False, False, True, 1),
        ("srtf", False, True, True, 4),
        ("backfill", False, True, False, 1),
    ],
)
def test_random_clusters_agree(queue, network, log, preemption, block):
    """With types, speeds, node counts, shares, users, caps, checkpoints and maintenance."""
    random, seen = np.random.default_rng([len(queue), block]), Counter()
    scenarios = [random_cluster(random, queue, network, log, preemption) for _ in range(CLUSTERS)]
    if queue in ("srtf", "backfill"):  # without caps, the queue is a tree
        scenarios = [each for each in scenarios if not each.users.capped]
    shape = covering(scenarios, frames=1024 * network, most_leases=192, likely_leases=192)
    assert suits_one_kernel(shape)
    for scenario in scenarios:
        _, events = checked(scenario, [1, 2], shape, block)
        hosts_are_never_oversubscribed(scenario, events[1])
        seen.update(event.kind for event in events[1])
    expected = Kind.END, Kind.SHARE, Kind.DRAIN, Kind.KILL, *[Kind.PREEMPT] * preemption
    assert min(seen[kind] for kind in expected) > 5


def backfilled():
    clients = [{"interarrival": f"{gpus / 12}s", "gpus": gpus} for gpus in (1, 3, 24, 60)]
    hosts = [{"count": 40, "gpus": 2}, {"count": 30, "gpus": 4}]
    return pool(time_limit="40s", scheduler={"queue": "backfill"}, hosts=hosts, clients=clients)


def racked(placement):
    """101 hosts, so that the last rack is short."""
    asks = {"gpus": 1}, {"gpus": 3}, {"gpus": 14}, {"gpus": 7, "nodes": 3}, {"gpus": 4, "nodes": 1}
    return pool(
        time_limit="30s",
        scheduler={"queue": "backfill", "placement": placement},
        hosts=[{"count": 60, "gpus": 2, "mtbf": "1min", "mttr": "1s"}, {"count": 41, "gpus": 4}],
        clients=[ask | {"interarrival": "350ms"} for ask in asks],
        maintenance=[{"hosts": "30-70", "at": "8s", "until": "15s"}],
    )


def for_many_hosts():
    return covering([backfilled(), racked("first_fit")])


def test_backfill_on_many_hosts_agrees():
    """Past 64 hosts the shadow time is found by a search, and tables are changed by scatters."""
    checked(backfilled(), [1], block=2)
    _, events = checked(backfilled(), shape=for_many_hosts(), block=1)
    order = [event.subject for event in events[1] if event.kind == Kind.LEASE]
    assert order != sorted(order)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_lone_seed_finds_hosts_by_rack_as_the_replay_does(placement):
    assert for_many_hosts().racks_hosts
    rows, _ = checked(racked(placement), shape=for_many_hosts(), block=1)
    assert (rows.restarts > 10).all() and (rows.wait_p95_s > 0).all()


def test_the_forms_for_a_gpu_agree(monkeypatch):
    """They have no loop of unknown length: a sort finds victims, and the queue's table grows."""
    choose = jax.lax.platform_dependent

    def as_for_a_gpu(*arguments, **forms):
        ours = forms["default"].__name__ == "by_sorting" or forms["cpu"].__name__ == "in_chunks"
        return forms["default"]() if ours else choose(*arguments, **forms)

    monkeypatch.setattr(jax.lax, "platform_dependent", as_for_a_gpu)
    monkeypatch.setattr(driver.Driver, "on_device", lambda _, shape, device: shape)
    monkeypatch.setattr(shapes, "_LIKELY_WAITING", 128)
    refuse_growth(monkeypatch)
    clients = [{"interarrival": f"{n / 9}s", "gpus": n, "priority": n} for n in (1, 3, 12)]
    scheduler = {"queue": "priority", "preemption": True}
    hosts = [{"count": 65, "gpus": 1}]
    short, long = (
        pool(time_limit=limit, scheduler=scheduler, hosts=hosts, clients=clients)
        for limit in ("12s", "60s")
    )
    rows, _ = checked(short, [1, 2], shape := covering([short, long]), block=2)
    assert (rows.preemptions > 10).all()
    with pytest.raises(runner.Outgrown) as raised:
        batches(long, [1, 2], shape, block=2)
    assert raised.value.shape.likely_waiting > shape.likely_waiting


def test_background_in_closed_form_is_packet_by_packet_queueing():
    """Flows that start, stop and overload the bus for a while, over hundreds of repeats."""
    random, longest = np.random.default_rng(0), []
    for _ in range(25):
        flows = [
            {
                "vlan": 10,
                "burst_size": int(random.integers(1, 12)),
                "packet_interval": f"{random.choice([0, 50, 170])}us",
                "burst_interval": f"{random.choice([2, 3, 4])}ms",
                "start": f"{random.integers(300_000_000)}ns",
                "max_bursts": random.choice([None, 1, 40, 100]),
            }
            for _ in range(random.integers(1, 5))
        ]
        with warnings.catch_warnings(action="ignore"):
            scenario = pool(
                time_limit="1s",
                hosts=[{"beacon_interval": "7ms"}],
                background=flows,
                scheduler={"host_timeout": "1s"},
            )
        _, events = checked(scenario, [1], roomy())
        longest.append(max(event.value for event in events[1] if event.kind == Kind.BEACON))
    assert np.median(longest) > 100 and max(longest) > 10_000  # us, where 7 is a free bus


def test_arrays_that_are_too_small_grow_and_change_no_result(monkeypatch):
    """Five seconds of one burst hold up the beacons, so their ring fills or the host is lost."""
    refuse_growth(monkeypatch)

    def jammed(beacon_interval):
        jam = {"start": "2s", "burst_size": 41_667, "packet_interval": "0", "max_bursts": 1}
        hosts = [{"gpus": 2, "beacon_interval": beacon_interval}]
        keys = {"clients": [{"interarrival": "1s"}], "scheduler": {"host_timeout": "2s"}}
        return pool(time_limit="20s", hosts=hosts, background=[jam], **keys)

    def asked_for(scenario):
        with pytest.raises(runner.Outgrown) as raised:
            batches(scenario, [1, 2], roomy())
        return raised.value.shape

    filling, losing = asked_for(jammed("15ms")), asked_for(jammed("500ms"))
    assert filling.frames > roomy().frames and losing.revoking and not roomy().revoking
    rows, _ = checked(jammed("15ms"), [1, 2, 3, 4], runner.covering([filling, losing]))
    assert rows.restarts.sum() > 0


def test_a_difference_is_located(monkeypatch):
    scenario = gpuvec.load("gpu-share-min", {"network": None})
    assert gpuvec.replay(scenario).equal
    events = Replay.events
    first = next(n for n, e in enumerate(Replay(scenario, 1).events(), 1) if e.kind == Kind.END)

    def late_ends(self):
        return (e._replace(time_us=e.time_us + (e.kind == Kind.END)) for e in events(self))

    outcome = Replay.outcome
    monkeypatch.setattr(Replay, "outcome", lambda s: outcome(s)._replace(end=outcome(s).end + 1))
    assert gpuvec.replay(scenario).difference.startswith("end[0]")
    monkeypatch.setattr(Replay, "events", late_ends)
    where, engine, _ = gpuvec.replay(scenario).difference.splitlines()
    assert where == f"event {first}" and " us, end, subject " in engine


def test_a_run_with_no_limit_gives_up_on_a_job_that_cannot_run():
    scenario = pool(hosts=[{"gpus": 2}], faults=[{"host": 0, "at": "5s"}])
    scenario = with_log(scenario, [(0, SECOND, 1, SECOND), (0, 9 * SECOND, 1, 9 * SECOND)])
    [row] = checked(scenario, [1])[0].itertuples()
    assert (row.status, row.jobs_completed, row.jobs_unfinished) == ("time_limit", 1, 1)
    assert row.run_s == 1 + 5 + 20 * (1 + 9)
