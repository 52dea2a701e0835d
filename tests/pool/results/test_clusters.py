"""A cluster with types, users, shares and preemption, from its files to its results."""

import warnings
from collections import Counter

import numpy as np
import pytest
from pools import DATA, checked, needs_data, pool

import gpuvec
from gpuvec.pool.model.units import SHARE_ONE
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.outcome import GPU_STEPS, Kind
from gpuvec.pool.results.remarks import foresee

HOUR = 3600
LOG = f"""id,user,priority,gpu_type,gpus,submit,start,duration
long,ann,0,slow,2,0,0,{2 * HOUR}
quarter,bo,0,fast,0.25,0,60,{HOUR}
half,bo,0,fast,0.5,0,120,{HOUR}
urgent,bo,5,slow,2,{HOUR},{HOUR + 180},{HOUR // 2}
"""


def logged(folder, text, **sections):
    (folder / "log.csv").write_text(text)
    return pool(folder, **{"jobs": {"file": "log.csv"}} | sections)


def said(make, *arguments, **keys):
    """The warnings of reading a scenario, and its remarks before a run."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        remarks = foresee(make(*arguments, **keys))
    return "\n".join([*(str(each.message) for each in caught), *(each.text for each in remarks)])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """`long` gives way to `urgent` for an hour, and then holds its GPUs 6 minutes to resume."""
    return logged(
        tmp_path_factory.mktemp("cluster"),
        LOG,
        scheduler={"queue": "priority", "sharing": True, "preemption": {"resume": "6min"}},
        hosts=[{"gpus": 2, "type": "Slow", "speed": 0.5}, {"type": "fast"}],
        gpu_types=[{"name": "FAST", "speed": 2, "energy": {"idle": "100W", "busy": "500W"}}],
        energy={"idle": "50W", "busy": "200W"},
        users=[{"name": "ann", "shares": 3}],
        jobs={"file": "log.csv", "default_limit": "1d"},
    )


def test_a_row_counts_preemptions_speeds_shares_and_each_hosts_draw(cluster):
    [row] = gpuvec.run(cluster).itertuples()
    assert (row.run_s, row.preemptions, row.restarts) == (5.1 * HOUR, 1, 0)
    assert (row.lost_gpu_hours, row.submitted_gpu_hours) == pytest.approx((0.2, 4 + 0.75 + 1))
    assert (row.wait_mean_s, row.recorded_wait_mean_s) == (HOUR / 4, 90)
    assert row.gpu_utilization == pytest.approx((2 * 5.1 + 0.75 * 0.5) / (3 * 5.1))
    assert row.offered_load == pytest.approx(5.75 / (2 * 0.5 + 2))
    assert row.energy_joules / HOUR == pytest.approx(5.1 * (2 * 200 + 100) + 0.75 * 0.5 * 400)

    jobs = gpuvec.detail(cluster).set_index("id")
    assert jobs.gpus.tolist() == [2, 0.25, 0.5, 2] and jobs.wait_s.tolist() == [HOUR, 0, 0, 0]
    assert jobs.gpu_type.tolist() == ["Slow", "fast", "fast", "Slow"]
    assert jobs.loc["urgent", ["user", "priority", "recorded_wait_s"]].tolist() == ["bo", 5, 180]


def test_results_by_user_and_by_type(cluster):
    tables = gpuvec.metrics(cluster)
    users, types = tables["users"].set_index("user"), tables["gpu_types"].set_index("gpu_type")
    columns = ["share", "jobs_completed", "preemptions", "submitted_gpu_hours", "wait_mean_s"]
    assert users.loc["ann", columns].tolist() == pytest.approx([0.75, 1, 1, 4, HOUR])
    assert users.loc["bo", columns].tolist() == pytest.approx([0.25, 3, 0, 1.75, 0])
    assert users.recorded_wait_mean_s.tolist() == [0, 120]
    assert types.gpus.tolist() == [2, 1] and types.jobs_submitted.tolist() == [2, 2]
    assert types.gpu_utilization.tolist() == pytest.approx([1, 0.75 * 0.5 / 5.1])
    assert tables["scheduler"].requeues.tolist() == [1]


@pytest.mark.engine
def test_a_trace_has_shares_and_preempted_runs(cluster):
    runs = [(run["gpus"], run["outcome"]) for run in gpuvec.trace(cluster)["runs"]]
    assert Counter(runs) == {(2, "preempted"): 1, (2, "ended"): 2} | {
        (share, "ended"): 1 for share in (0.25, 0.5)
    }


@pytest.mark.parametrize(
    ("hosts", "scheduler", "expected"),
    [
        ([{"gpus": 2, "count": 2}], {}, "line 2: job 'long' and 3 more named a GPU type"),
        ([{"gpus": 2}], {}, "line 3: job 'quarter' and 1 more asked for fractions"),
        (
            [{"gpus": 2, "type": "slow"}, {"type": "fasts"}],
            {},
            "line 3: job 'quarter' and 1 more will be rejected, for the GPU type 'fast', "
            "which no host has; did you mean 'fasts'?",
        ),
        (
            [{"type": "slow"}, {"type": "fast", "gpus": 8}],
            {},
            "line 2: job 'long' and 1 more will be rejected, as the hosts cannot give 2 GPUs of "
            "type 'slow'",
        ),
        ([{"gpus": 2}], {"max_gpus_per_user": 1}, "2 GPUs, which is above the user's cap"),
        ([{"gpus": 2}], {"queue": "backfill"}, "so backfill knows their true durations"),
        ([{"gpus": 2}], {"preemption": True}, "scheduler.preemption has no effect"),
        ([{"gpus": 2}], {"age_weight": 5}, "belongs to the queue 'priority'"),
        ([{"gpus": 2}], {"kill_at_limit": True}, "no job states a limit"),
        ([{"type": "slow"}, {"type": "newer"}], {}, "no job accepts those of type 'newer'"),
    ],
)
def test_what_a_pool_cannot_give_or_does_not_use_is_named(hosts, scheduler, expected, tmp_path):
    assert expected in said(logged, tmp_path, LOG, hosts=hosts, scheduler=scheduler)


def test_a_job_that_overruns_is_noted_or_killed(tmp_path):
    text, hosts = "submit,duration,limit,gpus\n0,1000,100,4\n1,10,10,4\n", [{"gpus": 4}]
    assert "1 of 2 jobs may run past their time limits, up to 10 times" in said(
        logged, tmp_path, text, hosts=hosts
    )
    keys = {"hosts": hosts, "scheduler": {"kill_at_limit": True, "queue": "backfill"}}
    assert not said(logged, tmp_path, text.replace("1000", "101"), **keys)
    with pytest.warns(gpuvec.InputWarning, match="cuts off up to 89% of the work"):
        jobs = gpuvec.detail(logged(tmp_path, text, **keys))
    assert jobs.status.tolist() == ["timed_out", "completed"] and jobs.end_s.tolist() == [100, 110]


def test_slower_gpus_cannot_look_sufficient_by_having_long_jobs_killed(tmp_path):
    text = "submit,duration,limit,gpus\n0,9000,10000,1\n" + "1,10,100,1\n" * 50
    keys = {"scheduler": {"kill_at_limit": True}}
    assert not said(logged, tmp_path, text, hosts=[{}], **keys)
    assert "cuts off up to 42%" in said(logged, tmp_path, text, hosts=[{"speed": 0.5}], **keys)


def test_a_carried_job_that_cannot_run_is_not_dropped_in_silence(tmp_path):
    text = "submit,start,duration,gpus\n0,0,2000,8\n1000,1000,1000,2\n"
    keys = {"jobs": {"file": "log.csv", "begin": "1000s"}}
    assert "80% of its GPU-hours, cannot run" in said(
        logged, tmp_path, text, hosts=[{"gpus": 4}], **keys
    )
    assert "cannot run" not in said(logged, tmp_path, text, hosts=[{"gpus": 8}], **keys)


def test_priorities_that_slurm_computed_or_that_do_nothing_are_named(tmp_path):
    text = "submit,duration,limit,gpus,priority\n" + "".join(f"0,1,1,1,{n}\n" for n in range(40))
    keys = {"hosts": [{}], "scheduler": {"queue": "priority"}}
    assert "40 different priorities" in said(logged, tmp_path, text, **keys)
    assert not said(logged, tmp_path, text, hosts=[{}])
    clients = [{"priority": 5}, {}]
    assert "priorities have no effect under fifo" in said(
        pool, hosts=[{"gpus": 8}], clients=clients
    )


def test_long_waits_are_the_same_in_every_kind_of_result(tmp_path):
    """Past 2**31 us."""
    scenario = logged(tmp_path, "submit,duration,gpus\n0,10000,1\n1,10000,1\n2,100,1\n", hosts=[{}])
    assert [job["wait_s"] for job in gpuvec.trace(scenario)["jobs"]] == [0, 9999, 19_998]
    tables = gpuvec.metrics(scenario)
    assert {tables[name].wait_mean_s[0] for name in ("clients", "users", "gpu_types")} == {9999}


def test_a_pool_with_no_hosts_has_its_detail():
    hosts = [{"count": 0, "type": "A100", "energy": {"idle": "1W", "busy": "2W"}}]
    with warnings.catch_warnings(action="ignore"):
        jobs = gpuvec.detail(pool(hosts=hosts, clients=[{}]))
    assert set(jobs.status) == {"rejected"} and jobs.gpu_type.isna().all()


def test_a_key_can_be_set_within_a_section_that_is_written_in_short():
    scheduler = {"queue": "las", "checkpoint": "30min", "preemption": True, "thresholds": "1h"}
    content = {"kind": "pool", "hosts": [{}], "clients": [{"gpu_type": "any"}]}
    costs = {"scheduler.checkpoint.cost": "1s", "scheduler.preemption.resume": "2s"}
    scenario = gpuvec.load(content | {"scheduler": scheduler}, costs)
    assert (scenario.checkpoint, scenario.preemption) == ((1800e6, 1e6, 0), (2e6, True))


def test_an_overload_of_one_type_is_foreseen_though_the_pool_has_room():
    hosts = [{"gpus": 4, "type": "a", "speed": 0.5}, {"gpus": 100, "type": "b"}]
    client = {"interarrival": "1s", "duration": "3s"}
    assert not said(pool, hosts=hosts, clients=[client], time_limit="1h")
    remark = said(pool, hosts=hosts, clients=[client | {"gpu_type": "a"}], time_limit="1h")
    assert "3 GPUs of work are offered to 2 of type a" in remark


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"clients": [{"gpu_type": "H10"}]}, "clients.0: .* 'H10', .* did you mean 'H100'"),
        ({"gpu_types": [{"name": "H10"}]}, "gpu_types.0.name: .* did you mean 'H100'"),
        ({"clients": [{"gpus": 2, "nodes": 3}]}, "more 'nodes' than 'gpus'"),
        ({"users": [{"name": "a", "account": "lab"}]}, "users.0.account: 'lab' is not in"),
        ({"users": [{"name": "a"}, {"name": "a"}]}, "users: 'a' is listed twice"),
        (
            {"users": [{"name": "a", "account": "x"}], "accounts": [{"name": "x", "parent": "x"}]},
            "accounts: their parents form a cycle",
        ),
        ({"maintenance": [{"hosts": "1-2"}]}, "maintenance.0.hosts: there are 2 hosts"),
        ({"maintenance": [{"host": "0-1"}]}, "for several, write 'hosts'"),
        ({"maintenance": [{"at": "1s"}]}, "give either a 'host', or 'hosts'"),
        ({"scheduler": {"thresholds": ["2h", "1h"]}}, "scheduler.thresholds: they do not rise"),
        ({"hosts": [{}, {"energy": {"idle": "1W", "busy": "2W"}}]}, "only some hosts have one"),
    ],
)
def test_a_slip_is_refused_with_its_key(keys, message):
    with pytest.raises(gpuvec.InputError, match=message):
        pool(**{"hosts": [{"count": 2, "type": "H100"}], "clients": [{}]} | keys)


@pytest.mark.parametrize(
    ("hosts", "keys", "version"),
    [
        ([4, 4], {}, 1),
        ([4, 8], {}, 1),  # no job could span the smaller host
        ([4, 4, 8], {}, 3),
        ([8], {"faults": [{"host": 0, "at": "1s"}]}, 1),
        ([8], {"faults": [{"host": 0, "at": "1s"}], "scheduler": {"queue": "backfill"}}, 3),
    ],
)
def test_only_scenarios_whose_results_were_corrected_need_the_new_version(hosts, keys, version):
    scenario = pool(hosts=[{"gpus": gpus} for gpus in hosts], clients=[{"gpus": 8}], **keys)
    assert scenario.unchanged_since == version


def test_carried_jobs_hold_their_gpus_in_a_log_that_is_resampled_by_week(tmp_path):
    day = 24 * HOUR
    rows = [f"{day * (20 + n) + 60},{day * (20 + n) + 60},{HOUR + n},1" for n in range(17)]
    text = "\n".join(["submit,start,duration,gpus", f"0,0,{20 * day + HOUR},1", *rows])
    jobs = {"file": "log.csv", "begin": f"{20 * day}s", "resample": {"by": "week", "days": 70}}
    with warnings.catch_warnings(action="ignore"):
        scenario = logged(tmp_path, text, hosts=[{}], jobs=jobs)
    rows, _ = checked(scenario, range(4))
    assert (rows.jobs_submitted == 70).all() and rows.digest.nunique() > 1
    np.testing.assert_allclose(rows.wait_mean_s, HOUR / 70, rtol=1e-6)
    drawn = gpuvec.detail(scenario).query("not carried").log_job.to_numpy() - 1
    assert (drawn % 7 == np.arange(70) % 7).all()


@needs_data
@pytest.mark.parametrize("load", [None, 10])
@pytest.mark.slow
def test_alibabas_pods_never_overfill_a_gpu(load):
    """As they were, and at ten times the rate on every 20th node, where they have to queue."""
    folder = DATA / "alibaba-openb"
    jobs = {"file": "openb_pod_list_gpuspec33_first4000.csv"}
    hosts = [{"file": "openb_node_list_gpu_node.csv"}]
    if load:
        jobs |= {"begin": "9963454s", "resample": {"load": load, "days": 1}}
    with warnings.catch_warnings(action="ignore"):
        scenario = pool(folder, hosts=hosts, jobs=jobs, scheduler={"sharing": True})
        if load:
            few = [{"gpus": h.gpus, "type": scenario.types[h.type]} for h in scenario.hosts[::20]]
            scheduler = {"sharing": True, "queue": "backfill", "placement": "best_fit"}
            scenario = pool(folder, hosts=few, jobs=jobs, scheduler=scheduler)
    rows, events = checked(scenario, [1], block=1)
    assert len(scenario.hosts) == (61 if load else 1213) and rows.status[0] == "ok"
    assert rows.jobs_completed[0] > 1000 and (not load or rows.wait_mean_s[0] > 0)

    origin, asked = Replay(scenario, 1).outcome().jobs.origin, scenario.asked
    on_gpu, whole, joined, most_on_one = {}, Counter(), set(), 0
    ends = {event.subject: event.time_us for event in events[1] if event.kind == Kind.END}
    for event in sorted(events[1], key=lambda e: (e.time_us, ends.get(e.subject) != e.time_us)):
        if event.kind == Kind.SHARE:
            joined ^= {event.subject}
            jobs = on_gpu.setdefault(event.place, {}).setdefault(event.value, set())
            jobs ^= {event.subject}
            assert sum(asked.parts[origin[job]] for job in jobs) <= SHARE_ONE
            most_on_one = max(most_on_one, len(jobs))
        elif event.kind in GPU_STEPS:
            host = scenario.hosts[event.place]
            whole[event.place] += GPU_STEPS[event.kind] * (event.value // SHARE_ONE)
            shared = sum(map(bool, on_gpu.get(event.place, {}).values()))
            assert event.kind != Kind.START or whole[event.place] + shared <= host.gpus
            accepted = asked.types.names[asked.types.codes[origin[event.subject]]]
            assert not accepted or scenario.types[host.type] in accepted
    assert most_on_one > 2 and not joined
