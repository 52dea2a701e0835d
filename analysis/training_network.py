"""What oversubscription, ECMP and a flapping link cost a step (docs/studies.md)."""

from typing import Any

from markdown_tables import change, heading, mean, row

import gpuvec
from gpuvec.runtime.devices import start_backend

SEEDS, STEP = 16, "job_llama_step_us"
SHARDED = {"workloads.0.pipeline": 1, "workloads.0.zero": 3}
SCATTERED = {"workloads.0.random_hosts": 512}
JOBS: dict[str, dict[str, Any]] = {
    "Pipeline, in order": {},
    "Pipeline, at random": SCATTERED,
    "Sharded, in order": SHARDED,
    "Sharded, at random": SHARDED | SCATTERED,
}
FLAP = {"at": "450ms", "until": "550ms", "period": "1s"}
UPLINK = [{"leaf": 0, "spine": 0} | FLAP]


def steps(job: str, router: str, oversubscription: int = 1, **keys: Any) -> Any:
    overrides = JOBS[job] | {
        "topology.oversubscription": oversubscription,
        "routing.policy": router,
    }
    overrides |= {key.replace("__", "."): value for key, value in keys.items()}
    return gpuvec.run(gpuvec.load("llama-70b", overrides), SEEDS)


def main() -> None:
    start_backend()
    best = {job: steps(job, "spray") for job in JOBS}
    heading(
        "Job",
        "Spray 1:1, ms",
        "Spray 2:1",
        "Spray 4:1",
        "ECMP 1:1",
        "ECMP 2:1",
        "ECMP 4:1",
        "ECMP 2:1, 8 queue pairs",
    )
    for job in JOBS:
        others = [steps(job, router, ratio) for router in ("spray", "ecmp") for ratio in (1, 2, 4)]
        others.append(steps(job, "ecmp", 2, routing__queue_pairs=8))
        row(job, mean(best[job][STEP], 1000), *(change(best[job], x, STEP) for x in others[1:]))

    heading("Job", "Router", "An uplink, detected in 20 µs", "The same, in 50 ms", "A GPU's link")
    for job in "Pipeline, in order", "Sharded, at random":
        for router in "ecmp", "spray":
            flapping = [
                steps(job, router, 2, faults=UPLINK),
                steps(job, router, 2, faults=UPLINK, routing__detection_delay="50ms"),
                steps(job, router, 2, faults=[{"host": 0} | FLAP]),
            ]
            healthy = steps(job, router, 2)
            row(job, router, *(change(healthy, own, STEP) for own in flapping))


if __name__ == "__main__":
    main()
