"""Reading a pool's scenario."""

import re

import pytest
from pools import ROOT, pool

import gpuvec
from gpuvec.inputs.schema import Section
from gpuvec.pool.model import keys as schema

HOSTS = [{"count": 2, "gpus": 8}]


def test_the_network_is_there_when_a_vlan_is_named_and_nodes_default_to_the_schedulers():
    assert pool(hosts=HOSTS).buses == ()
    assert pool(hosts=[{"vlan": 7}], network=None).buses == ()
    scenario = pool(
        scheduler={"vlan": 30},
        hosts=[{"vlan": 7}, {}],
        network={"buses": [{"vlan": 9, "bandwidth": "1Gbps"}]},
    )
    assert [(bus.vlan, bus.rate) for bus in scenario.buses] == [(7, 10**8), (9, 10**9), (30, 10**8)]
    assert [host.segment for host in scenario.hosts] == [0, 2]


def test_a_type_may_be_spare_unless_a_host_lacks_its_own():
    types = [{"name": "A100"}, {"name": "H100", "speed": 2}]
    old, new = (pool(hosts=[{"type": name}], gpu_types=types) for name in ("a100", "h100"))
    assert new.hosts[0].speed == 2 * old.hosts[0].speed
    for other in ({"type": "H10"}, {}):
        with pytest.raises(gpuvec.InputError, match="no host has the type 'H100'"):
            pool(hosts=[{"type": "A100"}, other], gpu_types=types)


def test_only_a_run_with_no_last_job_gets_a_default_limit(tmp_path):
    (tmp_path / "log.csv").write_text("submit,duration,gpus\n0,5,1\n200000,5,1\n")
    assert pool(hosts=HOSTS, clients=[{"max_jobs": 3}, {}]).time_limit == 90 * 10**6
    assert pool(hosts=HOSTS, clients=[{"max_jobs": 3}]).time_limit is None
    logged = pool(tmp_path, hosts=HOSTS, jobs={"file": "log.csv", "resample": {"load": 2}})
    assert logged.time_limit is None and logged.log.resample == (6, 2000, False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scheduler.queue": "back-fill"}, "scheduler.queue: .* did you mean 'backfill'"),
        ({"clients.0.duration": 3}, "clients.0.duration: 3 has no unit"),
        ({"hosts": []}, "hosts: there are jobs and no hosts"),
        ({"hosts.0.mtbf": "1h"}, "hosts.0: random failures need both"),
        ({"hosts.0.count": 16_384}, "hosts: 16,387 of them"),
        ({"hosts.0.count": 100, "hosts.0.gpus": 8192}, "hosts: 819,210 GPUs"),
        ({"faults": [{"host": 4}]}, "faults.0.host: there are 4 hosts"),
        ({"faults": [{"host": 0, "at": "2s", "until": "1s"}]}, "faults.0: 'until' is not after"),
        ({"warmup": "90s"}, "warmup: not before the time_limit"),
        ({"scheduler.host_timeout": "1s"}, "host_timeout: .* would keep expiring"),
        ({"network.buses": [{"vlan": 1}, {"vlan": 1}]}, "network.buses: a VLAN is listed twice"),
        ({"background.0.burst_size": 101}, "background.0: a burst lasts 20ms"),
        ({"clients.0.interarrival": "1us"}, "clients: 180,000,036 jobs are expected"),
        ({"time_limit": "100d"}, 'hosts: 34,560,000 beacons .* set "network": null'),
        (
            {"time_limit": None, "clients": [{"max_jobs": 2000, "duration": "1d"}]},
            "hosts: 57,600,000 beacons",
        ),
        ({"hosts.0.mtbf": "1us", "hosts.0.mttr": "1us"}, "hosts: 45,000,000 failures"),
        (
            {
                "time_limit": "1d",
                "background.1.vlan": 10,
                "background.1.burst_interval": "20000001ns",
            },
            "background: .* joint pattern",
        ),
    ],
)
def test_bad_input_names_the_key_and_the_remedy(overrides, message):
    with pytest.raises(gpuvec.InputError, match=f"^heavy-background: .*{message}"):
        gpuvec.load("heavy-background", overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network": None}, "background: it has no effect"),
        ({"background.1.count": 4}, "VLAN 20 is offered 120% of its bandwidth"),
        ({"jobs.file": "log.csv"}, "clients: they have no effect"),
        ({"clients": [], "jobs": {"file": "log.csv", "resample": True}}, "spans one day"),
        ({"clients": [], "jobs": {"file": "log.csv", "resample": {"load": 0.1}}}, "10 days, not 1"),
        ({"clients": [], "jobs.file": "log.csv"}, "set warmup=40s"),
        ({"clients": [], "jobs.file": "log.csv", "warmup": "10s"}, "of jobs, set warmup=50s"),
    ],
)
def test_input_that_will_not_do_what_it_seems_to_is_warned_of(
    tmp_path, monkeypatch, overrides, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("submit,duration,gpus\n40,5,1\n")
    with pytest.warns(gpuvec.InputWarning) as caught:
        gpuvec.load("heavy-background", overrides)
    assert any(message in str(warning.message) for warning in caught)


def test_setting_what_an_ini_varies_is_refused(tmp_path):
    (tmp_path / "v.ini").write_text('[General]\n*.scheduler.policy = ${"firstFit", "bestFit"}\n')
    with pytest.raises(gpuvec.InputError, match="overrides what the config varies"):
        gpuvec.load(tmp_path / "v.ini", {"scheduler.placement": "round_robin"})


def test_a_file_with_hosts_is_a_pool(tmp_path):
    (tmp_path / "s.json").write_text('{"hosts": [{}]}')
    assert gpuvec.load(tmp_path / "s.json").kind == "pool"


def test_the_reference_lists_every_key():
    pages = "pool-scenarios", "job-logs", "energy-simulation"
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    sections = [x for x in vars(schema).values() if isinstance(x, type) and issubclass(x, Section)]
    keys = {key for section in sections for key in section.model_fields}
    assert keys <= set(re.findall(r"`([a-z_]+)`", text))
