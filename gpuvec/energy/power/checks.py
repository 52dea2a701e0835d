"""Tells a card's sound readings from those of a broken sensor, and names its throttling."""

from collections.abc import Mapping

import numpy as np

from gpuvec.energy.counts import Floats

DISAGREEMENT = 0.05
STEP = 0.1  # seconds between a card's updates
STUCK_SECONDS = 1.0  # a counter that is still for so long is broken, not between steps
STOPPED, JUMPED = "stopped or went backwards", "jumped"
POWER_CAP, HEAT = 0x04, 1 << 32  # the second is not NVML's: dmon does not say whose limit it was
_THROTTLES = {
    POWER_CAP: "the power cap",
    0x08: "a hardware slowdown",
    0x20: "the driver's temperature limit",
    0x40: "the hardware's temperature limit",
    0x80: "the power brake",
    HEAT: "a temperature limit",
}
_MOST_WATTS = 3000.0  # where the limit is not known
_OVERSHOOT_WATTS = 500.0


def ceiling(limit: float) -> float:
    """The watts above which a reading is impossible, under a power limit that may be NaN.

    A cap takes time to act, so a card with a low one can briefly draw several times as much.
    """
    return _MOST_WATTS if np.isnan(limit) else limit + max(limit, _OVERSHOOT_WATTS)


def throttling(reasons: Mapping[int, int]) -> list[str]:
    """Flags, from the number of samples with each value of NVML's clock-event bits."""
    return [
        f"throttled by {cause} in {count} of {sum(reasons.values())} samples"
        for bit, cause in _THROTTLES.items()
        if (count := sum(samples for bits, samples in reasons.items() if bits & bit))
    ]


def disagreement(counted: float, read: float) -> list[str]:
    """A flag, if the counter's watts are not those of the readings of power."""
    flag = (
        f"the energy counter ({counted:.1f} W) and the integrated power ({read:.1f} W) "
        f"disagree by more than {DISAGREEMENT:.0%}"
    )
    return [flag] if abs(read - counted) > DISAGREEMENT * counted else []


def counter_fault(
    times: Floats, joules: Floats, watts: Floats, limit: float, doubted: bool
) -> str | None:
    """STOPPED, JUMPED, or None for looks at a sound energy counter.

    `watts` are the readings of power from the same time, and `limit` is the card's, or NaN.
    Where the counter is `doubted`, as they disagree with it, a smaller fault is enough.
    """
    rises, apart = np.diff(joules), np.diff(times)
    least = float(watts.min()) if len(watts) else 10.0
    moved = np.flatnonzero(rises > 0.1 * least * apart) + 1  # a crawl is a stall too
    if not len(moved) or (rises < 0).any():
        return STOPPED
    period = STEP
    if len(moved) > 1:
        period = max(period, float(np.quantile(np.diff(times[moved]), 0.5, method="lower")))
    # The sampler may be held up between noting the time and asking, so all that is sure of a look
    # is that it was over when the next began.
    over = np.append(times[1:], times[-1])
    still = float(np.max(times[np.append(moved - 1, -1)] - over[np.append(0, moved)]))
    if still > STUCK_SECONDS or (doubted and still > 2 * period):
        return STOPPED
    spans = over[1:] - times[:-1] + min(max(period, still), STUCK_SECONDS)
    if (rises > ceiling(limit) * spans).any():
        return JUMPED
    if doubted and len(watts):
        # Between looks that are far apart, only the counter knows what the card drew.
        close = spans <= STUCK_SECONDS
        # Instant power may see only part of each step, and miss a load that keeps time with it.
        usual = np.quantile(rises[moved - 1], 0.5, method="lower") / period
        if (rises > np.fmax(1.5 * max(watts.max(), usual), limit) * spans)[close].any():
            return JUMPED
        if close.all() and rises.sum() < least * apart.sum() / 4:
            return STOPPED
    return None
