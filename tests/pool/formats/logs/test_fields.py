"""What a log says of a job beside its size and length: who, where, and what part of a GPU."""

import re

import pytest
from places import ROOT, SHARED

from gpuvec import InputError
from gpuvec.pool.formats.logs.columns import SACCT_COMMAND
from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.model.keys import LogKeys

S, T = 10**6, 1_700_000_000
DATA = SHARED / "data" / "pool"


def table(names, *rows):
    """Jobs of 60 s on 4 GPUs, submitted at 10 s, with these further cells."""
    return f"submit;duration;gpus;{names}\n" + "".join(f"10;60;4;{row}\n" for row in rows)


def sacct(*resources, names="AllocTRES"):
    rows = (f"{job}|{T}|01:00|{own}\n" for job, own in enumerate(resources))
    return f"JobID|Submit|Elapsed|{names}\n" + "".join(rows)


def swf(*rows):
    line = "1 {} {} {} 2 -1 -1 2 900 -1 1 {} -1 -1 -1 -1 -1 -1\n"
    return "".join(line.format(*row) for row in rows)


def spelt(labels):
    return [labels.names[code] for code in labels.codes]


def test_a_log_without_them_has_none(read):
    log = read("submit,duration,gpus\n\n0,5,1\n")
    absent = log.parts, log.nodes, log.priority, log.users, log.types, log.recorded_wait
    assert (*absent, log.carried) == (None,) * 7
    assert (log.lines.tolist(), log.stated.tolist(), log.revised) == ([3], [False], False)


@pytest.mark.parametrize("name", ["user", "UID", "User Name", "user_id"])
def test_users_stay_text(read, name):
    users = ["007", "7", "1e3", "nan", "Ann", "ann", "", "=1+1"]
    assert spelt(read(table(name, *users)).users) == users


@pytest.mark.parametrize("name", ["nodes", "node_num", "num_nodes", "nodes_req", "NNodes"])
def test_nodes_are_at_most_the_gpus(read, name):
    assert read(table(name, 2, "", "9.0")).nodes.tolist() == [2, 0, 4]


def test_nodes_that_stand_for_gpus_are_no_node_count(read):
    text = "submit,duration,nodes_req,nodes_alloc\n0,5,3,3\n"
    log = read(text, columns={"gpus": "nodes_req"})
    assert (log.gpus.tolist(), log.nodes) == ([3], None)


@pytest.mark.parametrize("name", ["gpu_type", "gpu_spec", "GPU model"])
def test_types(read, name):
    cells = ["T4", "V100|T4|t4", "T4, V100", "['T4', 'V100']", "", "any", "RTX 4090"]
    expected = [("T4",), *[("T4", "V100")] * 3, (), (), ("RTX 4090",)]
    assert spelt(read(table(name, *cells)).types) == expected


def test_null_leaves_a_field_out(read):
    text = sacct(
        f"gres/gpu:a_1g.5gb=2,node=2|u|5|{T + 9}", names="AllocTRES|User|Priority|Eligible"
    )
    log = read(text, columns=dict.fromkeys(["user", "priority", "gpu_type", "nodes", "eligible"]))
    assert (log.users, log.priority, log.types, log.nodes) == (None,) * 4
    assert log.parts.tolist() == [2000]
    assert read(swf((0, 0, 5, 3)), columns={"user": None}).users is None


@pytest.mark.parametrize(
    ("key", "name", "cell", "problem"),
    [
        ("nodes", "nodes", "gpu[01-02]", "not a whole number of nodes"),
        ("priority", "priority", "high", '"priorities": {"high": 10}'),
        ("priority", "priority", "0.5", "not a whole number"),
        ("priority", "priority", "9" * 12, "not a whole number within"),
        ("eligible", "eligible", "yes", "not a time"),
        ("eligible", "eligible", "2024-03-01", "write them alike"),
        ("limit", "wallclock_req", "long", "not a length"),
    ],
)
def test_an_unreadable_column_is_an_error_only_if_asked_for(read, said, key, name, cell, problem):
    assert read(table(name, cell)).submit.tolist() == [10 * S]
    assert len(said) == 1 and problem in said[0] and "left out" in said[0]
    with pytest.raises(InputError, match=re.escape(problem)):
        read(table(name, cell), columns={key: name})


def test_rival_columns_are_left_out(read, said):
    assert read(table("gpu_type;gpu_model", "a;b")).types is None
    assert "'gpu_type' and 'gpu_model' could each be" in said[0]
    assert read(table("start;started_at", "20;30")).recorded_wait is None
    assert "could each be the start column" in said[0]


def test_priorities(read, said):
    assert read(table("priority", 5, -1, "", "2.0")).priority.tolist() == [5, -1, 0, 2]
    text, names = table("qos", "LS", "be", "", 7), {"LS": 10, "BE": -3}
    assert read(text).priority is None
    assert read(text, priorities=names).priority.tolist() == [10, -3, 0, 7]
    with pytest.raises(InputError, match=r"line 3: 'be' .* not in 'priorities'"):
        read(text, priorities={"LS": 1})
    with pytest.raises(InputError, match=r"no column with the names.*columns\.priority"):
        read(table("class", "LS"), priorities=names)
    read(table("priority;qos", "1;LS"), priorities=names)
    assert "'priorities' has no effect" in said[0]


def test_names_for_slurms_qos_replace_its_total(read):
    text = sacct("gres/gpu=1|high|10432", names="AllocTRES|QOS|Priority")
    assert read(text).priority.tolist() == [10432]
    assert read(text, priorities={"high": 3}).priority.tolist() == [3]


def test_a_job_is_submitted_when_it_is_eligible(read):
    log = read(table("eligible;start", "10;15", "40;45", "5;10", "Unknown;", "90;70"))
    assert (log.submit // S).tolist() == [10, 40, 10, 10, 70]
    assert log.recorded_wait.tolist() == [5 * S, 5 * S, 0, -1, 0]
    assert log.revised
    assert not read(table("eligible", 10)).revised


def test_times_in_an_unstated_unit_are_not_compared(read, said):
    text = table("start", 20)
    assert read(text, time_unit={"submit": "min"}).recorded_wait is None
    assert '"time_unit": {"start": "min"}' in said[0]
    assert read(text, time_unit="min").recorded_wait.tolist() == [600 * S]


def test_a_start_that_stands_for_the_submission_records_no_wait(read):
    assert read("start,end,gpus\n5,9,1\n", columns={"submit": "start"}).recorded_wait is None


def test_a_start_before_the_submission_is_not_believed(read):
    rows = "500,500,600,1\n" * 3 + "7000,0,7050,1\n7000,300,7050,1\n7000,6999,7050,1\n"
    log = read("submit,start,end,gpus\n" + rows)
    assert (log.duration // S).tolist() == [100, 100, 100, 51]
    assert log.skipped == {"never started": 1, "starts before it is submitted": 1}
    assert log.revised and not log.recorded_wait.any()
    log = read(table("start", 0, 12))
    assert (log.recorded_wait.tolist(), log.revised) == ([-1, 2 * S], False)


def test_starts_on_another_clock_still_give_durations(read, said):
    log = read("submit,start,end,gpus\n9000,1800,1900,1\n9500,2300,2500,1\n")
    assert ((log.duration // S).tolist(), log.recorded_wait) == ([100, 200], None)
    assert "on one clock" in said[0]


def test_a_duration_that_includes_the_wait(read, said):
    text = table("start;end", "30;70", "50;70")
    assert read(text).duration.tolist() == [60 * S] * 2
    assert re.search("line 2: .* not the end less the start in 2 of 2 .* the wait", said[0])
    assert (read(text, columns={"duration": None}).duration // S).tolist() == [40, 20]
    assert read(text, columns={"duration": "duration"}) and not said
    assert read(table("start;end", "30;91")) and not said


def test_swf_has_users_and_waits_and_may_have_a_negative_run(read):
    log = read(swf((0, 7, 5, 12), (3, -1, 5, -1), (4, 0, -86400, 12), (5, -9, 5, 12)))
    assert (spelt(log.users), log.recorded_wait.tolist()) == (["12", "", "12"], [7 * S, -1, -1])
    assert log.skipped == {"ends before it starts": 1}


@pytest.mark.parametrize("name", ["wallclock_req", "req_wallclock", "Wallclock limit"])
def test_other_names_of_the_limit(read, name):
    log = read(table(name, 600, ""))
    assert ((log.limit // S).tolist(), log.stated.tolist()) == ([600, 60], [True, False])
    assert log.revised
    assert not read(table(name, 60)).revised
    assert read(table("limit", 600)).stated is None


@pytest.mark.parametrize(
    ("names", "cells", "gpus", "parts"),
    [
        ("gpus", "0.25", 1, 1750),
        ("gpus", "0.142857", 1, 1000),
        ("gpus", "1e-9", 1, 1),
        ("gpus", "1.5", 2, 10500),
        ("plan_gpu;inst_num", "25;3", 3, 5250),
        ("num_gpu;gpu_milli", "1;460", 1, 3220),
        ("num_gpu;gpu_milli", "2;460", 2, None),
        ("num_gpu;gpu_milli", "1;0", 1, None),
        ("gpus;gpu_type", "2;nvidia.com/mig-3g.20gb", 2, 6000),
        ("gpus", "gres/mps=10", 1, 700),
    ],
)
def test_fractions(read, names, cells, gpus, parts):
    log = read(f"submit;duration;{names}\n0;5;{cells}\n")
    assert (log.gpus[0], log.parts and log.parts[0], log.types) == (gpus, parts, None)


@pytest.mark.parametrize(
    ("resources", "gpus", "parts", "types", "nodes"),
    [
        ("gres/gpu:a100=2,gres/gpu:h100=1,node=2", 3, 21000, ("a100", "h100"), 2),
        ("gres/gpu:a100=2,gres/gpu=3", 3, 21000, (), 0),
        ("gres/gpu:1g.10gb=7,gres/gpu=7,node=1", 7, 7000, (), 1),
        ("gres/gpu:nvidia_h100_80gb_hbm3_4g.40gb=1", 1, 4000, ("nvidia_h100_80gb_hbm3",), 0),
        ("gres/gpu:a100_1g.5gb+me=1,gres/gpu:a100=1", 2, 8000, ("a100",), 0),
        ("gres/gpu:2g.12gb=1", 1, 3500, (), 0),
        ("gres/gpu:A30_1g.6gb=1", 1, 1750, ("A30",), 0),
        ("gres/gpu:v100-32gb=1", 1, 7000, ("v100-32gb",), 0),
        ("gres/mps=50,node=1", 1, 3500, (), 1),
        ("gres/shard:t4=1,gres/shard=1", 1, 2333, ("t4",), 0),
        ("gres/shard=4,node=2", 2, 9333, (), 2),
        ("gres/gpu=2K,node=0.50K", 2048, 2048 * 7000, (), 512),
    ],
)
def test_slurms_resources(read, resources, gpus, parts, types, nodes):
    log = read(sacct(resources, "gres/gpu:x_1g.5gb=1,node=1"), shards_per_gpu=3)
    found = log.gpus[0], log.parts[0], spelt(log.types)[0], log.nodes[0]
    assert found == (gpus, parts, types, nodes)
    assert log.revised == ("gpu" not in resources)


def test_shards_of_unknown_size_take_a_whole_gpu(read, said):
    log = read(sacct("gres/shard=2,node=1", "gres/shard=6"))
    assert (log.gpus.tolist(), log.parts) == ([1, 1], None)
    assert re.search("line 2: this job and 1 more .*shards_per_gpu", said[0])


def test_requested_types_can_replace_those_allocated(read):
    rows = "gres/gpu:a=1|gres/gpu=1", "gres/gpu:b=2|gres/gpu:b=2"
    text = sacct(*rows, names="AllocTRES|ReqTRES")
    assert spelt(read(text).types) == [("a",), ("b",)]
    assert spelt(read(text, columns={"gpu_type": "ReqTRES"}).types) == [(), ("b",)]
    assert read(text, columns={"gpu_type": "AllocTRES"}).gpus.tolist() == [1, 2]


def test_a_bar_in_a_name_never_gives_a_wrong_user(read):
    rows = "gres/gpu=1|a|b|ann|", "gres/gpu=1|a|bo|c"
    assert spelt(read(sacct(*rows, names="AllocTRES|JobName|User|Comment")).users) == ["", "bo"]


def test_the_documented_command_gives_every_run_of_a_job(read, said):
    assert SACCT_COMMAND in (ROOT / "docs" / "job-logs.md").read_text()
    states = ["REQUEUED", "PREEMPTED", "NODE_FAIL", "RESIZING", "REVOKED", "COMPLETED"]
    rows = [
        f"7|ann|normal|900|{at}|{at + 120}|{at + 150}|{at + 750}|00:10:00|01:00:00|{state}|2|"
        "gres/gpu:a100=4,gres/gpu=4,node=2"
        for at, state in zip(range(T, T + 4500, 750), states, strict=True)
    ]
    log = read("\n".join([SACCT_COMMAND.split()[-1].replace(",", "|"), *rows]))
    assert (log.submit // S).tolist() == [0, 750, 1500, 2250, 3750]
    assert {*log.recorded_wait, *log.nodes, *log.priority} == {30 * S, 2, 900}
    assert (log.users.names, log.types.names, len(said)) == (("ann",), (("a100",),), 1)


def test_the_remedy_for_no_header_works(read):
    row = f"41|job|{T}|10:00|cpu=8,gres/gpu=2\n"
    remedy = "line 1: found no header.*its 5 cells, JobID, Submit, Elapsed and AllocTRES among"
    with pytest.raises(InputError, match=remedy):
        read(row)
    assert read("JobID|x|Submit|Elapsed|AllocTRES\n" + row).gpus.tolist() == [2]


@pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/pool is not here")
@pytest.mark.filterwarnings("error")
def test_nrels_log():
    spec = LogKeys(file="nrel-eagle/sample_eagle_data.csv", columns={"gpus": "nodes_req"})
    log = read_log(spec, DATA)
    assert (len(log), log.limit[0], log.recorded_wait[0]) == (1000, 172_800 * S, S)
    assert (log.nodes, log.carried, log.stated, spelt(log.users)[0]) == (*[None] * 3, "user0014")
