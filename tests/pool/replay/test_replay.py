"""The pool's replay, against values worked out from docs/pool-model.md.

At the default 100 Mb/s a beacon holds a bus for 5.12 us, a JobRequest for 7.68, a LeaseGrant for
6.4 and the others for 5.76. With 1 us of delay, they arrive 7, 9, 8 and 7 ticks after they are sent
on an idle bus. The router adds 50.
"""

import pytest
import simpy_pool

from gpuvec.inputs.document import read_document
from gpuvec.pool.model.log import Resample
from gpuvec.pool.model.scenario import Purpose
from gpuvec.pool.model.units import DAY_TICKS, SECOND
from gpuvec.pool.parse import parse
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.outcome import LIMB, Kind
from gpuvec.runtime.draws import draw

SEED = 1


def of(events, *kinds):
    return [event for event in events if event.kind in kinds]


def whole(limbs):
    return int(limbs[0]) * 2**LIMB + int(limbs[1])


def test_a_job_crosses_the_router(run):
    events, outcome = run(
        [(1000, 500, 1)], segment=1, scheduler={"vlan": 10}, hosts=[{"vlan": 20, "gpus": 2}]
    )
    assert events == [
        (0, Kind.BEACON, 0, 1, 7),
        (57, Kind.FORWARD, 1, 0, 64),
        (57, Kind.BEACON, 0, 0, 7),
        (64, Kind.KNOWN, 0, 0, 0),
        (1000, Kind.SUBMIT, 0, 0, 1),
        (1000, Kind.JOB_REQUEST, 0, 1, 9),
        (1059, Kind.FORWARD, 1, 0, 96),
        (1059, Kind.JOB_REQUEST, 0, 0, 9),
        (1068, Kind.LEASE_GRANT, 0, 0, 8),
        (1068, Kind.LEASE_GRANT, 0, 0, 14),
        (1068, Kind.QUEUE, 0, 0, 0),
        (1068, Kind.LEASE, 0, 0, 1),
        (1126, Kind.FORWARD, 0, 1, 80),
        (1126, Kind.LEASE_GRANT, 0, 1, 8),
        (1132, Kind.FORWARD, 0, 1, 80),
        (1132, Kind.LEASE_GRANT, 0, 1, 8),
        (1134, Kind.JOB_START, 0, 1, 12),  # behind the client's grant, which ends at 1138.8
        (1134, Kind.START, 0, 0, 1),
        (1196, Kind.FORWARD, 1, 0, 72),
        (1196, Kind.JOB_START, 0, 0, 7),
        (1634, Kind.END, 0, 0, 1),
        (1634, Kind.JOB_DONE, 0, 1, 7),
        (1641, Kind.COMPLETE, 0, 0, 0),
    ]
    row = [column[0] for column in outcome.jobs]
    assert row == [0, 1, 1000, 1134, 0, 1634, 1641, 0, 500, 0, 0, 134, 0]
    assert (outcome.end, outcome.events, outcome.routed_frames) == (1641, 23, 5)
    assert outcome.bus_bytes.tolist() == [64 + 96 + 2 * 80 + 72, 64 + 96 + 2 * 80 + 2 * 72]
    assert whole(outcome.gpu_time[0]) == 500


def test_a_frame_waits_for_a_burst_of_the_same_nanosecond(run):
    burst = {"start": "1ms", "burst_size": 3, "packet_interval": "0us", "max_bursts": 1}
    events, outcome = run([(1000, 500, 1)], hosts=[{}], background=[burst], time_limit="1100us")
    assert of(events, Kind.JOB_REQUEST) == [(1000, Kind.JOB_REQUEST, 0, 0, 3 * 120 + 9)]
    assert outcome.bus_bytes.tolist() == [64 + 3 * 1500 + 96]
    assert outcome.backlog_ns.tolist() == [3 * 120_000 + 7680 - 100_000]


@pytest.mark.parametrize(
    ("placement", "hosts"),
    [
        ("round_robin", [0, 1, 2, 0, 1]),
        ("least_loaded", [1, 1, 2, 0, 1]),
        ("first_fit", [0, 0, 1, 1, 1]),
        ("best_fit", [0, 0, 2, 2, 1]),
    ],
)
def test_placement(run, placement, hosts):
    pool = [{"gpus": 2}, {"gpus": 4}, {"gpus": 2}]
    _, outcome = run([(0, 10, 1)] * 5, hosts=pool, scheduler={"placement": placement})
    assert outcome.jobs.host.tolist() == hosts


def test_a_large_job_wraps_around_and_books_whole_hosts(run):
    jobs = [(0, 5, 1), (0, 20, 1), (10, 5, 6), (10, 5, 4), (10, 5, 13)]
    events, outcome = run(jobs, hosts=[{"count": 3, "gpus": 4}])
    assert of(events, Kind.START)[2:4] == [(10, Kind.START, 2, 0, 2), (10, Kind.START, 2, 2, 4)]
    assert outcome.jobs.start.tolist() == [0, 0, 10, 15, -1]
    assert outcome.jobs.settled.tolist() == [5, 20, 15, 20, 10]


@pytest.mark.parametrize(
    ("queue", "starts"),
    [
        ("fifo", [0, 100, 100, 150, 150]),
        ("fifo_skip", [0, 202, 2, 3, 100]),
        ("sjf", [0, 100, 100, 150, 4]),
        # Job 2 takes the one spare GPU, which leaves none for job 3. Job 4 is due in time.
        ("backfill", [0, 100, 2, 150, 4]),
    ],
)
def test_queues(run, queue, starts):
    jobs = [(0, 100, 2), (1, 50, 3), (2, 200, 1), (3, 300, 1), (4, 20, 1)]
    _, outcome = run(jobs, hosts=[{"gpus": 4}], scheduler={"queue": queue})
    assert outcome.jobs.start.tolist() == starts


def test_a_killed_job_returns_to_its_place(run):
    faults = [{"host": 0, "at": "30us", "until": "40us"}]
    faults += [{"host": 0, "at": "40us", "until": "50us"}]
    events, outcome = run([(0, 100, 1), (10, 5, 1)], hosts=[{}], faults=faults, warmup="20us")
    assert [event for event in events if 30 <= event.time_us <= 50] == [
        (30, Kind.DOWN, 0, 0, 0),
        (30, Kind.LOST, 0, 0, 0),
        (30, Kind.KILL, 0, 0, 1),
        (30, Kind.QUEUE, 0, 0, 1),
        (50, Kind.UP, 0, 0, 0),
        (50, Kind.KNOWN, 0, 0, 0),
        (50, Kind.LEASE, 0, 0, 1),
        (50, Kind.START, 0, 0, 1),
    ]
    assert outcome.jobs.end.tolist() == [150, 155]
    assert whole(outcome.gpu_time[0]) == 10 + 100 + 5
    assert whole(outcome.queue_time) == 20 + 130


def test_a_beacon_reveals_a_failure_shorter_than_the_timeout(run):
    fault = {"host": 0, "at": "1010us", "until": "1200us"}  # while the grant is on the bus
    events, outcome = run([(1000, 500, 1)], network={}, hosts=[{}], faults=[fault])
    assert [event.time_us for event in of(events, Kind.LEASE)] == [1009, 1207]
    assert of(events, Kind.START, Kind.KILL, Kind.LOST) == [(1215, Kind.START, 0, 0, 1)]
    assert outcome.jobs.restarts.tolist() == [1]


def test_congestion_expires_a_sound_host(run):
    # From 1 ms on, 4.8 s of packets hold back every beacon after the first, which arrived at 7.
    burst = {"start": "1ms", "burst_size": 40_000, "packet_interval": "0us", "burst_interval": "1d"}
    events, outcome = run([(100, 10 * SECOND, 1)], hosts=[{}], background=[burst])
    assert of(events, Kind.DOWN, Kind.KNOWN, Kind.LOST, Kind.KILL) == [
        (7, Kind.KNOWN, 0, 0, 0),
        (3_000_007, Kind.LOST, 0, 0, 0),
        (3_000_007, Kind.KILL, 0, 0, 1),
        (4_801_007, Kind.KNOWN, 0, 0, 0),
    ]
    assert outcome.jobs.restarts.tolist() == [1]
    assert outcome.jobs.end - outcome.jobs.start == 10 * SECOND


def test_a_run_gives_up_only_after_its_last_submission(run):
    jobs = [(0, 10, 1), (100 * SECOND, 10, 1)]
    _, outcome = run(jobs, hosts=[{}], faults=[{"host": 0, "at": "5us"}])
    assert outcome.end == 100 * SECOND + 5 + 20 * (SECOND + 10)
    assert outcome.jobs.settled.tolist() == [-1, -1]


def test_resampled_days_are_laid_end_to_end_and_compressed(run):
    jobs = [(DAY_TICKS + 107, 1, 1), (7, 1, 1)]
    _, outcome = run(jobs, resample=Resample(draws=6, load=2000), hosts=[{}])
    days = [draw(SEED, Purpose.DAY, day, 0) >> 31 for day in range(6)]
    assert outcome.jobs.origin.tolist() == [1 - day for day in days]
    assert outcome.jobs.submit.tolist() == [
        index * DAY_TICKS // 2 + 50 * day for index, day in enumerate(days)
    ]


@pytest.mark.parametrize("name", ["no-background", "two-vlan-high-load"])
@pytest.mark.parametrize("seed", range(3))
def test_the_simpy_model_gives_the_same_jcts(name, seed):
    scenario = parse(read_document(name, {}))
    replay = Replay(scenario, seed)
    done = [event.subject for event in replay.events() if event.kind == Kind.COMPLETE]
    jobs = replay.outcome().jobs
    assert done
    assert simpy_pool.simulate(scenario, seed) == list((jobs.settled - jobs.submit)[done] / SECOND)
