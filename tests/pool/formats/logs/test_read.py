"""Reading job logs: CSV, sacct and SWF, as tools write them and as people save them."""

import random
import re
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from places import SHARED
from pydantic import ValidationError

from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.pool.formats.logs import table as reader
from gpuvec.pool.formats.logs.demands import demand_in
from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.model.keys import LogKeys
from gpuvec.pool.model.units import MAX_TIME

DATA = SHARED / "data" / "pool"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/pool is not here")

S = 10**6
HEAD = "submit,duration,gpus\n"
CSV = "job_id,submit_time,duration,num_gpu,time_limit\na,30,1200.5,4,3600\nb,10,60,1,\n"
CSV_JOBS = [(30, 1200.5, 4, 3600), (10, 60, 1, 60)]
DATED = """name;submitted;start;end;gpus
a;13/03/2024 10:00;2024-03-13T10:00:00Z;2024-03-13T11:00:00Z;0,5
b;01/04/2024 1:00 PM;2024-04-01T13:00:00+02:00;2024-04-01T13:00:00Z;2
"""
SACCT = """JobID|JobName|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES|ReqTRES
1|"a|COMPLETED|{0}:00|{0}:05|{0}:09|1-01:00:00|2-00:00:00|gres/gpu:a100=4,gres/gpu=4|gres/gpu=1
1.batch|batch|COMPLETED|{0}:05|{0}:05|{0}:09|1-01:00:00||gres/gpu=4|
2_7|b|CANCELLED by 5|{0}:10|{0}:10|{0}:20|10:30|UNLIMITED|cpu=1,gres/gpu=1|
2_[8-9]|b|PENDING|{0}:10|Unknown|Unknown|00:00:00|05:00||gres/gpu=1
3+0|c|TIMEOUT|{0}:20|{0}:20|{0}:30|00:05:09|05:00||cpu=2,gres/gpu=2
3+0.0|c|FAILED|{0}:20|{0}:20|{0}:30|00:05:09|||
3+1|c|TIMEOUT|{0}:20|{0}:20|{0}:30|00:05:09|05:00|cpu=2|cpu=2
4|d|RUNNING|{0}:30|{0}:30|Unknown|00:00:20|05:00|gres/gpu=1|
5|e|CANCELLED|{0}:30|None|{0}:40|00:00:00|05:00||gres/gpu=1
6|f|CANCELLED|{0}:30|{0}:40|{0}:40|00:00:00|05:00||gres/gpu=1
7|g|FAILED|{0}:40|{0}:40|{0}:40|00:00:00|Partition_Limit|gres/gpu=8|
""".format("2024-03-01T10:00")
SACCT_JOBS = [(0, 90000, 4, 172800), (10, 630, 1, 630), (20, 309, 2, 300), (40, 1e-6, 8, 1e-6)]
SWF = "; Version: 2.2\n\n" + "".join(
    f"{n} {submit} 0 {run} {got} -1 -1 {asked} {limit} -1 {status}{' -1' * 7}\n"
    for n, submit, run, got, asked, limit, status in [
        (1, 50.25, 6.609, 2, 4, 67, 1),
        (2, 7, 100, -1, 8, -1, 0),
        (2, 7, 40, 8, 8, -1, 2),
        (3, 9, -1, -1, 1, 60, 5),
        (4, 9, 5, -1, -1, 60, 1),
    ]
)


def jobs(log):
    """Submit, duration, GPUs and limit, with times in seconds."""
    return list(zip(log.submit / S, log.duration / S, log.gpus, log.limit / S, strict=True))


def test_importing_is_light():
    code = "import sys, gpuvec.pool.formats.logs.read; "
    code += "sys.exit(bool({'pandas', 'jax'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_csv_keeps_its_order_and_its_times(read):
    log = read(CSV)
    assert (jobs(log), log.ids, log.skipped) == (CSV_JOBS, ("a", "b"), {})
    assert {array.dtype.name for array in (log.submit, log.duration, log.limit, log.gpus)} == {
        "int64"
    }
    assert read(HEAD + "0,1,1").ids is None


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " | "),
        "sep=;\n" + CSV.replace(",", ";").replace("1200.5", "1.200,5"),
        CSV.replace(",", ";").replace("1200.5", "1 200,500"),
        CSV.replace("1200.5", '"1,200.5"').replace("3600", '"3,600"'),
        "Jobs, by submit time\nDuration,one week\n\n" + CSV.replace("\nb", "\n,,,,\n \nb"),
        "# submit_time, duration, gpus\n" + CSV + "# the end\n",
        "# " + CSV,
        CSV.upper().replace("_", " "),
        CSV.replace("\n", ",\n"),
        CSV.replace("\nb", "\n" + CSV.split()[0] + "\nb"),
        CSV.replace("\na,", '\n"a,\n""x""",'),
        CSV + "Total,40,1260.5,5,3600\n",
        CSV + "#c,1,1,1,1\n",
    ],
)
def test_csv_as_people_save_it(read, text):
    assert jobs(read(text)) == CSV_JOBS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("submit_s,duration_s,gpus", "60,90,2"),
        ("job_id,num_gpu,submit_time,iterations,duration,interval", "0,2,60,9,90,30"),
        ("gpu_num,node_num,submit_time,start_time,end_time,duration,gpu_time", "2,1,60,0,99,90,9"),
        ("timestamp,duration,num_gpus,gpu_hours,GPU (GB)", "60,90,2,7,80"),
        ("jobid,submitted_time,run_time,GPU(s)", "x,60,90,2"),
        ("submit,start_time,end_time,plan_gpu,inst_num", "60,70,160,50.0,2"),
        ("name,num_gpu,creation_time,deletion_time,scheduled_time", "x,2,60,160,70"),
        ("Arrival [ms],Duration (min),# GPUs", "60000,1.5,2"),
        ("submitTimeMin,runtime_in_hours,NumGPUs", "1,0.025,2"),
        ("SUBMITTIMEMS,duration (mm:ss),gpus", "6e4,1:30,gpu:2"),
        ("submit (\N{MICRO SIGN}s),ElapsedRaw,Number of GPUs", "60000000,90,1.5"),
    ],
)
def test_common_names_and_their_units(read, header, row):
    assert jobs(read(f"{header}\n{row}\n")) == [(60, 90, 2, 90)]


def test_columns_and_units_can_be_given(read):
    text = "When,Hours used,cards,duration,limit\n2,1.5,4,7,9\n"
    columns = {"submit": "when", "duration": "Hours used", "gpus": "cards", "limit": None}
    assert jobs(read(text, columns=columns, time_unit="min")) == [(120, 5400, 4, 5400)]
    assert jobs(read(HEAD + "2,3,1", time_unit={"duration": "h"})) == [(2, 10800, 1, 10800)]
    text = "start,end,duration,gpus\n5,25,3,1\n"
    assert jobs(read(text, columns={"submit": "start", "end": "end"})) == [(5, 20, 1, 20)]


@pytest.mark.parametrize(
    ("cell", "microseconds"),
    [
        ("600000000.000001", 600000000000001),
        ("0", 1),
        ("1e-7", 1),
        ("25:00:01", 90001 * S),
        ("2-01:00:00", 176400 * S),
        ("1-12:30", 131400 * S),
        ("00:15.057", 15057000),
        ("1 day, 0:00:01.5", 86401500000),
        ("1h 30min", 5400 * S),
        ("1'234", 1234 * S),
    ],
)
def test_durations(read, cell, microseconds):
    log = read(f"submit;duration;gpus\n0;{cell};1\n")
    assert (log.duration[0], log.limit[0]) == (microseconds, microseconds)


@pytest.mark.parametrize("cell", ["", "-1", "-1.0", "0", "UNLIMITED", "n/a", "4294967295"])
def test_no_limit_is_the_duration(read, cell):
    assert read(f"submit,duration,gpus,limit\n0,5,1,{cell}\n").limit[0] == 5 * S


def test_gpus_round_up_and_are_clipped(read):
    assert read(HEAD + "0,1,0.5\n0,1,2.0\n0,1,1e99\n").gpus.tolist() == [1, 2, 2**30]


@pytest.mark.parametrize(
    ("later", "earlier", "options"),
    [
        ("2024-03-13 13:00:00", "2024-03-12", {}),
        ("2024-03-13T15:00:00+02:00", "2024-03-12T00:00:00Z", {}),
        ("2024-03-13 08:00:00 -0500", "2024-03-12 00:00:00 UTC", {}),
        ("13/03/2024 13:00", "12/03/2024 00:00", {}),
        ("3/13/24 1:00:00 PM", "3/12/24 12:00:00 AM", {}),
        ("02.03.2024 13:00", "01.03.2024 00:00", {"date_order": "dmy"}),
        ("02/04/2024 13:00", "02/03/2024 00:00", {"date_order": "mdy"}),
        ("March 2nd, 2024 1:00 pm", "1-Mar-24", {}),
        ("Sat Mar  2 13:00:00 CET 2024", "Fri Mar  1 00:00:00 CET 2024", {}),
        ("2024/3/2 13:00", "2024/3/1 0:00", {}),
        ("20240302130000", "20240301000000", {"date_order": "ymd"}),
        ("1700133200", "1700000000", {}),
        ("1700133200000", "1700000000000", {"time_unit": {"submit": "ms"}}),
        ("45353.625", "45352.0833333333333", {"time_unit": {"submit": "d"}}),
    ],
)
def test_dates_count_from_the_first_job_kept(read, later, earlier, options):
    text = f"submit;duration;gpus\n{later};1;1\n{earlier};1;1\n2001-01-01;1;0\n"
    assert read(text, **options).submit.tolist() == [37 * 3600 * S, 0]


def test_start_and_end_give_the_duration(read):
    assert jobs(read(DATED)) == [(0, 3600, 1, 3600), ((19 * 24 + 3) * 3600, 7200, 2, 7200)]


@pytest.mark.parametrize("kind", ["relative", "unix", "iso"])
def test_a_tidy_column_reads_as_one_with_a_gap_does(read, kind):
    rng = random.Random(2)
    times = [rng.randrange(4 * 10**14) + (kind != "relative") * 18 * 10**14 for _ in range(3000)]
    if kind == "iso":
        times = [time - time % S for time in times]
        cells = [str(datetime(1970, 1, 1) + timedelta(microseconds=time)) for time in times]
    else:
        cells = [f"{time // S}.{time % S:06}" for time in times]
    text = HEAD + "".join(f"{cell},1000,1\r\n" for cell in cells)
    first = 0 if kind == "relative" else min(times)
    for log in (read(text), read(text + ",1,1")):
        assert log.submit.tolist() == [time - first for time in times]
    with pytest.raises(InputError, match="line 3002"):
        read(text + "x,1,1")


def test_decimal_mark(read):
    text = "submit;duration;gpus\n0;1,234;1\n"
    assert read(text, decimal="comma").duration[0] == 1234000
    assert read(text, decimal="point").duration[0] == 1234 * S
    assert read(text + "0,5;1;1\n").duration[0] == 1234000
    assert read(HEAD + "0.000,1.234,1\n").duration[0] == 1234000


def test_one_warning_counts_each_kind_of_skipped_row(tmp_path):
    rows = ["1,2,3,1", "1,2,3,0", "", "1,,,1", "1,2,,1", "1,3,2,1", ",2,3,1", "1,2,3,"]
    (tmp_path / "a.csv").write_text("\n".join(["submit,start,end,gpus", *rows]))
    with pytest.warns(InputWarning) as caught:
        log = read_log(LogKeys(file=Path("a.csv"), time_unit="h"), tmp_path)
    assert [str(warning.message) for warning in caught] == [
        f"{tmp_path / 'a.csv'}: skipped 6 of 7 rows: never started: 1 (line 5); "
        "still running: 1 (line 6, 1 GPU-hours); ends before it starts: 1 (line 7); "
        "no GPUs: 2 (first on line 3); no submit time: 1 (line 8, 1 GPU-hours). "
        "They held 66.7% of the log's GPU-hours; to keep those still running until the log ends, "
        'add "keep_running": true; fill in the submit times, or let starts stand for them in '
        "columns.submit"
    ]
    assert (len(log), sum(log.skipped.values())) == (1, 6)


def test_zero_among_unix_times_is_never(read):
    log = read("submit,start,end,gpus\n1700000000,0,0,1\n1700000005,1700000006,1700000009,1\n")
    assert (jobs(log), log.skipped) == ([(0, 3, 1, 3)], {"never started": 1})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEAD, {}, "no rows of jobs"),
        ("1,2,3\n", {}, "no header row"),
        ("JobID    Submit   Elapsed\n", {}, "sacct -P"),
        ("submit,gpus\n1,2\n", {}, "no column for the duration.*columns.duration"),
        ("submit,arrival,duration,gpus\n", {}, "'submit' and 'arrival' could each be"),
        ("submit,start,end,walltime,gpus\n", {}, "used or the time requested"),
        (CSV, {"columns": {"gpus": "num_gpus"}}, "did you mean 'num_gpu'"),
        ("submit,duration (weeks),gpus\n0,1,1", {}, "unknown unit 'weeks'"),
        ("submit,duration_ms,gpus\n0,1,1", {"time_unit": {"duration": "s"}}, "is in ms"),
        ("submit,start,end,run_time,gpus\n0,0,600,10,1", {}, '"duration": "min"'),
        ("date,submit,duration,gpus\n2024-03-01,10:00:00,1,1", {}, "date in another column"),
        (HEAD + "0,1,1\n\n0,soon,1", {}, "line 4: 'soon' in column 'duration' is not a length"),
        (HEAD + "-5,1,1", {}, "negative"),
        (HEAD + "0,1,A100", {}, "not a number of GPUs"),
        (HEAD + "0,1:30,1", {}, "hours:minutes or minutes:seconds"),
        (HEAD + "0,1.234,1", {}, '"decimal"'),
        (HEAD + '0,"1,234",1\n0.5,"0,5",1', {}, "both '0.5' and '0,5'"),
        (HEAD + "0,1.5,1", {"decimal": "comma"}, "does not have a decimal comma"),
        (HEAD + "0,1,5,1", {}, "4 cells, not 3.*quotes"),
        (CSV + "c,1,5,60,1,\n", {}, "line 4.*6 cells, not 5"),
        (HEAD + "0,1", {}, "2 cells, not 3"),
        (HEAD + '0,"1,1\n0,1,1\n', {}, "line 2.*quotes"),
        (HEAD + "0,1e9,1", {}, "over 20 years"),
        (HEAD + "5,1,1\n1700000000,1,1", {}, "line 3.*over 20 years.*line 2"),
        (HEAD + "1700000000000,1,1", {}, '"submit": "ms"'),
        (HEAD + "1.70926E+09,1,1", {}, "lost digits"),
        (HEAD + "45352.5,1,1", {}, "spreadsheet's date"),
        (HEAD + "20240301,1,1", {}, "date or a number"),
        (HEAD + "01/02/2024,1,1", {}, '"date_order": "dmy" or "mdy"'),
        (HEAD + "13/02/2024,1,1\n02/13/2024,1,1\n01/02/2024,1,1", {}, "line 4.*ambiguous"),
        (HEAD + "13/02/2024,1,1", {"date_order": "mdy"}, "not in the order mdy"),
        (HEAD + "2024-02-30,1,1", {}, "is not a time"),
        (HEAD + "2024-03-01,1,1\n2024-03-01T00:00Z,1,1", {}, "UTC offset.*no time zone"),
        (HEAD + "2024-03-01,1,1\n5,1,1", {}, "is a number, but '2024-03-01' is a date"),
        (HEAD + "0,1,0\n0,,1", {}, r"no duration: 1 \(line 3\); no GPUs: 1.*'columns'"),
        (HEAD + "0,1,1\0", {}, "line 2.*NUL"),
        ("Submit|Elapsed|AllocTRES\n", {}, "JobID"),
        (SWF + "5 1 0 9 1\n", {}, "line 8.*not 18 fields"),
        (SWF.replace("6.609", "6,609").replace(".25", ""), {}, "no header row"),
        (SWF.replace("6.609", "6,609").replace(".25", ""), {"format": "swf"}, '"decimal"'),
        (SWF, {"time_unit": "ms"}, "fixed fields"),
    ],
)
def test_faults_name_the_file_and_the_cause(read, text, options, message):
    with pytest.raises(InputError, match=rf"log\.txt.*{message}"):
        read(text, **options)


@pytest.mark.parametrize(
    "keys", [{"columns": {"gpu": "x"}}, {"time_unit": "weeks"}, {"format": "xls"}, {"file": 3}]
)
def test_bad_keys(keys):
    with pytest.raises(ValidationError, match="Value error"):
        LogKeys(**{"file": "a.csv", **keys})


@pytest.mark.parametrize("rows", [4, 200])
def test_too_many_rows(read, monkeypatch, rows):
    monkeypatch.setattr(reader, "MAX_JOBS", 3)
    assert len(read(HEAD + "0,1,1\n" * 3)) == 3
    with pytest.raises(InputError, match="limit of 3 rows"):
        read(HEAD + "0,1,1\n" * rows)


@pytest.mark.parametrize("text", [SACCT, SACCT.replace("\n", "|\n")], ids=["-P", "-p"])
def test_sacct(read, text):
    log = read(text)
    assert (jobs(log), log.ids) == (SACCT_JOBS, ("1", "2_7", "3+0", "7"))
    assert log.skipped == {"job step": 2, "never started": 3, "still running": 1, "no GPUs": 1}


def test_sacct_exports_that_overlap(read):
    log = read(SACCT + SACCT)
    assert (jobs(log), log.skipped["listed twice"]) == (SACCT_JOBS, 5)


def test_sacct_saved_as_csv_with_a_column_of_gpus(read):
    log = read("JobID,Submit,Elapsed,gpus\n1,5,10:00,2\n1.0,5,10:00,2\n")
    assert (jobs(log), log.skipped) == ([(5, 600, 2, 600)], {"job step": 1})


def test_sacct_raw_fields(read):
    rows = "1|1700000000|1700000100|90|2|gpu:2\n2|1700000000|Unknown|90|2|gpu:2\n"
    log = read("JobIDRaw|Submit|End|ElapsedRaw|TimelimitRaw|ReqGRES\n" + rows)
    assert (jobs(log), log.skipped) == ([(0, 90, 2, 120)], {"still running": 1})


@pytest.mark.parametrize("end", ["\n", "|\n"])
def test_a_bar_in_a_name_never_shifts_columns(read, end):
    text = SACCT.replace("|b|", "|b|8||").replace("\n", end)
    assert jobs(read(text)) == SACCT_JOBS
    with pytest.raises(InputError, match=r"line 4.*may hold '\|'"):
        read(text.replace("ReqTRES", "Comment"))


@pytest.mark.parametrize(
    ("resources", "count"),
    [
        ("cpu=8,gres/gpu=4,mem=1.5G", 4),
        ("gres/gpu:a100=4", 4),
        ("gres/gpu:a100=4,gres/gpu=4", 4),
        ("gres/gpu:a100=2,gres/gpu:1g.5gb=1", 3),
        ("gres/gpumem=80G,gres/gpuutil=97,gres/gpu=1", 1),
        ("gres/gpumem=0,gres/mps=100", 1),
        ("gpu:tesla:2(IDX:0,2),mic:1", 2),
        ("gpu", 1),
        ("7696487:2", 2),
    ],
)
def test_gpus_among_resources(resources, count):
    assert demand_in(resources).gpus == count


@pytest.mark.parametrize("resources", ["gres/gpu=many", "PER_NODE:gpu:2", "4", "cpu=1 gres/gpu=1"])
def test_resources_that_are_not_understood(resources):
    with pytest.raises(ValueError, match=r"write it like|export AllocTRES"):
        demand_in(resources)


@pytest.mark.parametrize("name", ["log.SWF", "log.txt"])
def test_swf(read, name):
    log = read(SWF, name)
    assert (jobs(log), log.ids) == ([(50.25, 6.609, 2, 67), (7, 100, 8, 100)], ("1", "2"))
    assert log.skipped == {"part of a job": 1, "no duration": 1, "no GPUs": 1}


@pytest.mark.parametrize("text", [CSV, DATED, SACCT, SWF], ids=["csv", "dated", "sacct", "swf"])
def test_a_damaged_file_gives_jobs_or_a_message(read, text):
    rng = random.Random(1)
    junk = [
        *',;|\t\n\r"#.:-/ (=\N{SUPERSCRIPT TWO}',
        "",
        "0",
        "-1",
        "9" * 40,
        "1e999",
        "9999",
        "ms",
    ]
    outcomes = set()
    for _ in range(200):
        parts = re.findall(r"\w+|\W", text)
        for _ in range(rng.randint(1, 3)):
            parts[rng.randrange(len(parts))] = rng.choice(rng.choice([junk, parts]))
        try:
            log = read("".join(parts))
        except InputError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        for values, low in ((log.submit, 0), (log.duration, 1), (log.limit, 1), (log.gpus, 1)):
            assert len(values) == len(log)
            assert low <= values.min() <= values.max() <= MAX_TIME
    assert outcomes == {"read", "refused"}


@needs_data
def test_real_csv_and_swf():
    itp = read_log(LogKeys(file="itp/cluster06.csv"), DATA)
    assert (len(itp), jobs(itp)[0]) == (2396, (16566, 3890, 4, 3890))
    swf = read_log(LogKeys(file="formats/jobs.swf"), DATA)
    assert (len(swf), jobs(swf)[1]) == (800, (2739.599152, 6.609, 2, 67))


@needs_data
def test_real_sacct():
    with pytest.raises(InputError, match=r"job step: 3.*no GPUs: 2.*NCPUS"):
        read_log(LogKeys(file="formats/sacct.txt"), DATA)
    with pytest.warns(InputWarning, match="job step: 3"):
        log = read_log(LogKeys(file="formats/sacct.txt", columns={"gpus": "NCPUS"}), DATA)
    assert jobs(log) == [(0, 12805, 2, 432000), (7573, 17, 1, 60)]


def test_gpus_from_reqgres_are_warned_of(tmp_path):
    (tmp_path / "log").write_text(
        "JobID|Submit|Elapsed|ReqGRES\n1|2024-03-01T00:00:00|10:00|gpu:2\n"
    )
    with pytest.warns(InputWarning, match="ReqGRES, which may count those of one node"):
        assert read_log(LogKeys(file="log"), tmp_path).gpus.tolist() == [2]
