"""Power from stored samples."""

import numpy as np
import pytest

from gpuvec.energy.power.samples import PowerSample, mean_power, steady_power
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
