"""What jobs take of hosts: types, node counts, several hosts and shared GPUs."""

import pytest

from gpuvec.pool.results.outcome import LIMB, Kind

SHARING = {"sharing": True, "placement": "first_fit"}


def sized(*sizes):
    return [{"gpus": gpus} for gpus in sizes]


def used(replayed, job):
    return {event.place: event.value for event in replayed.of(Kind.START) if event.subject == job}


def test_a_job_waits_for_a_type_that_it_accepts(run):
    hosts = [{"type": "T4"}, {"type": "A100"}, {"type": "V100"}]
    jobs = [(0, 10, 1, {"types": types}) for types in ("a100", "A100 V100", "V100", "H100", "")]
    replayed = run(jobs, hosts=hosts, scheduler={"queue": "fifo_skip", "placement": "first_fit"})
    assert replayed.column("host") == [1, 2, 2, -1, 0]
    assert replayed.column("start") == [0, 0, 10, -1, 0]
    assert replayed.of(Kind.REJECT) == [(0, Kind.REJECT, 3, 0, 0)]


def test_a_job_spans_small_hosts_only_while_no_large_one_has_room(run):
    replayed = run([(0, 10, 3), (0, 10, 3), (0, 10, 1)], hosts=sized(2, 2, 4))
    assert [used(replayed, job) for job in range(3)] == [{2: 3}, {0: 2, 1: 1}, {2: 1}]


@pytest.mark.parametrize(
    ("gpus", "nodes", "taken"),
    [
        (7, 3, {0: 2, 2: 3, 3: 2}),  # host 0 is too small for the larger part, and host 1 for any
        (8, 3, {0: 2, 2: 3, 3: 3}),
        (3, 3, {0: 1, 1: 1, 2: 1}),
        (4, 1, {2: 4}),
        (5, 1, {}),
        (9, 3, {}),
        (5, 5, {}),
    ],
)
def test_a_node_count_spreads_a_job_evenly_or_rejects_it(run, gpus, nodes, taken):
    replayed = run([(0, 10, gpus, {"nodes": nodes})], hosts=sized(2, 1, 4, 4))
    assert used(replayed, 0) == taken
    assert bool(replayed.of(Kind.REJECT)) == (not taken)


def test_the_cursor_goes_past_the_furthest_host_of_a_job(run):
    jobs = [(0, 10, 1), (0, 10, 1), (0, 10, 5, {"nodes": 2}), (0, 10, 1)]
    replayed = run(jobs, hosts=sized(4, 4, 2), scheduler={"placement": "round_robin"})
    assert [used(replayed, job) for job in (2, 3)] == [{0: 3, 2: 2}, {1: 1}]


def test_a_share_joins_the_fullest_gpu_with_room(run):
    jobs = [(0, 10, share) for share in (0.5, 0.7, 0.3, 0.5, 0.1, 1)]
    replayed = run(jobs, hosts=sized(2, 1), scheduler=SHARING)
    granted = [event[3:] for event in replayed.of(Kind.SHARE) if event.time_us == 0]
    assert granted == [(0, 0), (0, 1), (0, 1), (0, 0), (1, 0)]
    assert replayed.column("start") == [0, 0, 0, 0, 0, 10]
    assert [event.value for event in replayed.of(Kind.LEASE)] == [3500, 4900, 2100, 3500, 700, 7000]
    assert replayed.outcome.gpu_time.tolist() == [list(divmod(31 * 7000, 2**LIMB))]


def test_a_gpu_is_shared_until_its_last_lease_ends_and_its_slot_is_then_reused(run):
    jobs = [(0, 5, 0.5), (0, 10, 0.5), (0, 30, 0.6), (6, 4, 1), (20, 5, 0.9)]
    replayed = run(jobs, hosts=sized(2), scheduler=SHARING)
    assert replayed.column("start") == [0, 0, 0, 10, 20]
    assert [event for event in replayed.of(Kind.SHARE) if event.subject == 4] == [
        (20, Kind.SHARE, 4, 0, 0),
        (25, Kind.SHARE, 4, 0, 0),
    ]


def test_joining_a_shared_gpu_leaves_the_cursor(run):
    jobs = [(0, 10, gpus) for gpus in (0.5, 1, 0.5, 1)]
    replayed = run(jobs, hosts=sized(2, 2, 2), scheduler=SHARING | {"placement": "round_robin"})
    assert replayed.column("host") == [0, 1, 0, 2]


def test_a_share_joins_no_gpu_of_another_type_or_on_a_drained_host(run):
    hosts = [{"type": "A"}, {"type": "B"}, {"type": "B"}]
    jobs = [(0, 50, 0.2), (0, 50, 0.2, {"types": "B"}), (10, 50, 0.2, {"types": "B"})]
    replayed = run(jobs, hosts=hosts, scheduler=SHARING, maintenance=[{"host": 1, "at": "5us"}])
    assert replayed.column("host") == [0, 1, 2]


def test_without_sharing_a_fraction_takes_a_whole_gpu(run):
    replayed = run([(0, 10, 0.5)] * 2, hosts=sized(1))
    assert replayed.column("start") == [0, 10]
    assert not replayed.of(Kind.SHARE)


def test_gpu_time_is_kept_for_each_draw(run):
    hosts = [{"gpus": 2, "energy": {"idle": "10W", "busy": f"{watts}W"}} for watts in (100, 200)]
    assert run([(0, 10, 3)], hosts=hosts).outcome.gpu_time.tolist() == [[0, 20], [0, 10]]
