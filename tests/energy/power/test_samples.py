"""Power from stored samples."""

import numpy as np
import pytest

from gpuvec.energy.power.samples import PowerSample, Tally, steady_power
from gpuvec.inputs.errors import MeasurementError


def stored(joules=lambda t: 400 * t, until=5.0, seed=0, **fields):
    """As the sampler would see a counter that moves every 0.1 s."""
    random = np.random.default_rng(seed)
    times, phase = np.cumsum(random.uniform(0.05, 0.07, int(until * 20))), random.uniform(0, 0.1)
    plain = PowerSample(0, None, 400, 400, 1980, 2619, 45, 0)._replace(**fields)
    return [
        plain._replace(seconds=t, joules=joules and 5e6 + joules(t - (t + phase) % 0.1))
        for t in times.tolist()
    ]


def mean_power(samples, begin, end):
    tally = Tally()
    tally.begin, tally.end = begin, end
    for sample in samples:
        tally.add(sample)
    return tally.finish()[1]


def test_steady_power_is_the_slope_inside_the_window():
    def joules(t):
        return 70 * t + 330 * np.clip(t - 0.8, 0, 3.4)

    found = [steady_power(stored(joules, seed=seed), 1, 4) for seed in range(200)]
    errors = np.array([steady.watts / 400 - 1 for steady in found])
    assert abs(errors.mean()) < 0.001 and errors.std() < 0.005 and abs(errors).max() < 0.015
    assert not any(steady.flags for steady in found)


def test_a_stalled_sampler_does_not_bend_the_slope():
    samples = [sample for sample in stored() if not 2.5 < sample.seconds < 3.8]
    assert steady_power(samples, 1, 4).watts == pytest.approx(400, rel=0.015)


@pytest.mark.parametrize(
    ("keys", "watts", "flags"),
    [
        ({"reasons": 0x113}, 400, []),
        ({"reasons": 0x44}, 400, ["throttled by the power cap", "hardware's temperature"]),
        ({"watts": 360}, 400, ["(360.0 W) disagree by more than 5%"]),
        ({"joules": None, "watts": 390}, 390, []),
        ({"joules": None, "watts": None, "average_watts": 380}, 380, ["1 s average"]),
        ({"watts": None, "average_watts": None, "reasons": None}, 400, []),
        ({"joules": lambda t: 0, "watts": 390}, 390, ["counter stopped"]),
        ({"joules": lambda t: 400 * (t % 2), "watts": 390}, 390, ["went backwards"]),
        ({"joules": lambda t: 0.4 * t, "watts": 390}, 390, ["counter stopped"]),
        ({"joules": lambda t: 80 * t, "watts": 390}, 390, ["counter stopped"]),
        ({"joules": lambda t: 400 * min(t, 2.5), "watts": 390}, 390, ["counter stopped"]),
        ({"joules": lambda t: 400 * max(t, 2.5), "watts": 390}, 390, ["counter stopped"]),
        ({"joules": lambda t: 400 * (t - np.clip(t - 2, 0, 0.6))}, 400, ["counter stopped"]),
        ({"joules": lambda t: 400 * (2 if 2 < t < 3.5 else t)}, 400, ["counter stopped"]),
        ({"joules": lambda t: 400 * t + 4e6 * (t > 2), "watts": 390}, 390, ["counter jumped"]),
        ({"joules": lambda t: 400 * t + 200 * (t > 2.5), "watts": 390}, 390, ["counter jumped"]),
        ({"joules": lambda t: 4e5 * t, "watts": 390}, 390, ["counter jumped"]),
        ({"watts": 70}, 400, ["disagree"]),  # as when the readings fall between a load's bursts
        ({"watts": 4294.97}, 400, ["impossible readings"]),
    ],
)
@pytest.mark.parametrize("power", [steady_power, mean_power])
def test_fallbacks_and_flags(power, keys, watts, flags):
    found = power(stored(**keys), 1, 4)
    assert found.watts == pytest.approx(watts, rel=0.02)
    assert all(part in flag for part, flag in zip(flags, found.flags, strict=True))


@pytest.mark.parametrize("window", [(1, 1.15), (1, 1), (2, 1), (50, 60)])
@pytest.mark.parametrize("keys", [{}, {"joules": None}])
def test_a_short_window_is_refused(window, keys):
    with pytest.raises(MeasurementError, match="too short"):
        steady_power([s for s in stored(**keys) if not 1.05 < s.seconds < 1.15], *window)


def test_a_burst_is_measured_to_within_a_step():
    def joules(t):
        return 70 * t + 330 * np.clip(t - 1, 0, 3)

    lost = [3 - 3 * mean_power(stored(joules, seed=s), 1, 4).watts / 400 for s in range(200)]
    assert max(map(abs, lost)) < 0.1


@pytest.mark.parametrize("power", [steady_power, mean_power])
def test_a_broken_counter_with_no_power_beside_it_gives_no_result(power):
    samples = stored(lambda t: 400 * t + 4e6 * (t > 2), watts=None, average_watts=None)
    with pytest.raises(MeasurementError, match="counter jumped, and there are no readings"):
        power(samples, 1, 4)


def test_a_sound_counter_is_believed_where_the_sampler_was_held_up():
    """It notes the time, waits through a burst, and only then asks."""
    samples = stored(lambda t: 70 * t + 630 * np.clip(t - 2, 0, 1), watts=70)
    before = [sample for sample in samples if sample.seconds < 1.9]
    late, *after = (sample for sample in samples if sample.seconds > 3.2)
    found = mean_power([*before, late._replace(seconds=1.95), *after], 1, 4)
    assert found.watts == pytest.approx(280, rel=0.03)
    assert ["disagree" in flag for flag in found.flags] == [True]


def test_overshoots_and_uneven_steps_are_not_flagged():
    for seed in range(50):
        tally = Tally(limit=700)
        tally.begin, tally.end = 1, 9
        late = stored(lambda t: 690 * (5 if 5 < t < 5.35 else t), 10, seed, watts=685)
        for index, sample in enumerate(late):
            tally.add(sample._replace(watts=980) if index % 40 == 0 else sample)
        seconds, (watts, flags) = tally.finish()
        assert (seconds, watts, flags) == (8, pytest.approx(690, rel=0.02), ())


def test_a_long_tally_stays_small_and_a_fault_costs_only_its_minute():
    def joules(t):
        return 400 * t + 100 * np.sin(t) + 1e6 * (t > 330)

    tally, held = Tally(), 0
    tally.begin, tally.end = 1, 701
    for sample in stored(joules, until=600, watts=388):
        tally.add(sample)
        held = max(held, len(tally.samples))
    seconds, (watts, flags) = tally.finish()
    assert held < 1200 and seconds == pytest.approx(700)
    assert watts == pytest.approx(400 - 12 * 57 / 700, abs=0.4)
    assert flags == ("the energy counter jumped, so 57 s of this is integrated power",)


def test_a_hole_in_integrated_power_is_flagged():
    samples = [s for s in stored(None, until=8) if not 2 < s.seconds < 5]
    assert "interpolated over 3." in mean_power(samples, 1, 7).flags[0]
