"""A pool's servers, facility and power caps."""

import pytest
from pools import checked, pool, with_log

import gpuvec
from gpuvec.energy.caps import CURVE
from gpuvec.pool.model.units import HOUR, SPEED_ONE
from gpuvec.pool.simulator import foresee

WATTS = {"idle": "50W", "busy": "400W"}


@pytest.mark.parametrize("cap", [None, 200])
def test_the_meter_counts_gpus_servers_and_the_facility_from_the_warm_up_to_the_end(cap):
    energy = WATTS | {"host": "1kW", "pue": 1.5, "power_cap": cap and f"{cap}W"}
    scenario = pool(hosts=[{"count": 2, "gpus": 4}], energy=energy, warmup="1h", time_limit="1d")
    rows, _ = checked(with_log(scenario, [(2 * HOUR, 10 * HOUR, 3, 10 * HOUR)]), seeds=(1,))
    slowdown, share = CURVE.at((cap or 400) / 400, 1)
    hours, row = 1 + 10 * slowdown, rows.iloc[0]
    kwh = 1.5 * (hours * (8 * 50 + 2 * 1000) + 10 * slowdown * 3 * (400 * share - 50)) / 1000
    expected = {
        "jct_mean_s": 36_000 * slowdown,
        "energy_period_s": 3600 * hours,
        "energy_kwh": kwh,
        "energy_joules": kwh * 3.6e6,
        "energy_per_job_joules": kwh * 3.6e6,
        "power_mean_watts": 1000 * kwh / hours,
        "host_joules": 2000 * 3600 * hours,
        "facility_joules": kwh * 1.2e6,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)


def test_a_gpus_keys_go_together_and_the_others_are_inherited_one_by_one():
    scenario = pool(
        hosts=[
            {"type": "new", "speed": 2},
            {"type": "new", "energy": {"host": "3kW", "power_cap": "350W"}},
            {"energy": WATTS | {"pue": 2}},
        ],
        gpu_types=[{"name": "new", "energy": {"card": "h100", "host": "2kW"}}],
        energy={"pue": 1.2, "host": "1kW", "power_cap": "500W"},
    )
    draws = [scenario.draws[host.draw] for host in scenario.hosts]
    assert [(own.most_watts, own.cap_watts, own.host_watts, own.pue) for own in draws] == [
        (700, 500, 2000, 1.2),
        (700, 350, 3000, 1.2),
        (400, 500, 1000, 2),
    ]
    first, second = (CURVE.at(own.cap_watts / 700, own.busy_watts / 700)[0] for own in draws[:2])
    speeds = scenario.host_columns.speed / SPEED_ONE
    assert speeds == pytest.approx([2 / first, 1 / second, 1], abs=1e-4)


def test_remarks_name_the_cards_watts_and_the_cap_that_was_never_measured():
    hosts = [{"energy": {"card": "h100", "power_cap": "200W"}}, {"count": 2}]
    found = {own.kind: own for own in foresee(pool(hosts=hosts, energy=WATTS))[::-1]}
    assert "as if saturated" in found["extrapolated"].text
    assert found["unmeasured"].about == ("hosts.0.energy.power_cap",)
    assert not foresee(pool(hosts=[{}], energy=WATTS | {"host": "1kW"}))


@pytest.mark.parametrize(
    ("name", "other"),
    [("V100M32", True), ("tesla_t4", True), ("nvidia_h100_80gb", False), ("rack2", False)],
)
def test_hosts_of_another_chip_than_their_card_get_a_remark(name, other):
    found = foresee(pool(hosts=[{"type": "H100"}, {"type": name}], energy={"card": "h100"}))
    assert [name in own.text for own in found if own.kind == "other_card"] == [True] * other


@pytest.mark.parametrize(("limit", "said"), [(None, True), ("400W", False)])
def test_a_pool_is_told_that_the_a100_is_the_pcie_card(limit, said):
    found = foresee(pool(hosts=[{"type": "A100"}], energy={"card": "a100", "power_limit": limit}))
    assert any("give its power_limit" in own.text for own in found) == said


def test_a_lower_power_limit_is_not_passed_off_as_a_cap():
    scenario = pool(hosts=[{"energy": {"card": "h100", "power_limit": "500W"}}])
    [remark] = (own for own in foresee(scenario) if own.kind == "other_card")
    assert "give power_cap" in remark.text and remark.about == ("hosts.0.energy.power_limit",)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"hosts": [{}], "energy": {"pue": 1.2}}, "json: energy: it does not say what a GPU draws"),
        ({"hosts": [{"count": 0}, {"energy": {"card": "b200"}}]}, "hosts.1.energy.card: no model"),
        (
            {"hosts": [{"type": "A"}], "gpu_types": [{"name": "A", "energy": {"power_cap": "9W"}}]}
            | {"energy": WATTS},
            "gpu_types.0.energy.power_cap: 9W is not above",
        ),
        ({"hosts": [{"speed": 0.01}], "energy": WATTS | {"power_cap": "200W"}}, "raise the cap"),
    ],
)
def test_bad_input(sections, message):
    with pytest.raises(gpuvec.InputError, match=message):
        pool(**sections)
