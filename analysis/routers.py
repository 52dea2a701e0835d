"""What adaptive routing and spraying gain over ECMP, on the same seeds (docs/studies.md)."""

from typing import Any

from markdown_tables import change, heading, mean, row

import gpuvec

SEEDS = 256
BUNDLED = ["congested", "mixed-background", "moe-all-to-all", "incast", "allreduce-small"]
ADAPTIVE_SETTINGS: dict[str, dict[str, Any]] = {
    "The defaults": {},
    "`candidates` 16, `move_probability` 1": {"candidates": 16, "move_probability": 1},
    "`hysteresis` 0": {"hysteresis": 0},
    "`telemetry_delay` 200us": {"telemetry_delay": "200us"},
    "`telemetry_delay` 200us, `candidates` 16, `move_probability` 1": {
        "telemetry_delay": "200us",
        "candidates": 16,
        "move_probability": 1,
    },
}


def main() -> None:
    heading(
        *("Scenario", "ECMP completion, µs", "Adaptive", "Spray"),
        *("ECMP retried, MB", "Adaptive", "Spray"),
    )
    baselines = {}
    for name in BUNDLED:
        ecmp, *others = (gpuvec.run(name, SEEDS, router=r) for r in ("ecmp", "adaptive", "spray"))
        baselines[name] = ecmp
        row(
            f"`{name}`",
            mean(ecmp["completion_us"]),
            *(change(ecmp, other, "completion_us") for other in others),
            mean(ecmp["retried_bytes"], 1e6),
            *(change(ecmp, other, "retried_bytes") for other in others),
        )

    heading("Adaptive on `congested`", "Completion against ECMP", "Seeds won", "Route changes")
    ecmp = baselines["congested"]
    for label, settings in ADAPTIVE_SETTINGS.items():
        scenario = gpuvec.load("congested", {"routing": {"policy": "adaptive", **settings}})
        rows = gpuvec.run(scenario, SEEDS)
        won = (rows["completion_us"] < ecmp["completion_us"]).mean()
        row(label, change(ecmp, rows, "completion_us"), f"{won:.0%}", mean(rows["route_changes"]))


if __name__ == "__main__":
    main()
