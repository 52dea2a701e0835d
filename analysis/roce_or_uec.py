"""RoCE against Ultra Ethernet on collectives, and DCQCN's thresholds (docs/studies.md)."""

import warnings

from markdown_tables import change, heading, mean, row

import gpuvec
from gpuvec.runtime.devices import start_backend

SEEDS, HOSTS = 16, 32
STRIDED = sorted(range(HOSTS), key=lambda host: host % 8)  # so that every hop crosses the spines
COLLECTIVES = {
    "Ring all-reduce": {"type": "ring_all_reduce", "size": "16MiB", "hosts": STRIDED},
    "All-to-all": {"type": "all_to_all", "size": "16MiB"},
}
ROCE, UEC = {"control": "dcqcn", "retry_delay": "1ms"}, {"control": "nscc"}
ANY_ORDER = {"recovery": "selective", "retry_delay": "75us"}  # about NSCC's own timeout here
TRANSPORTS = {
    "RoCE, `ecmp`": (ROCE, "ecmp"),
    "RoCE, `least_queue`, any order": (ROCE | ANY_ORDER, "least_queue"),
    "Ultra Ethernet, `spray`": (UEC, "spray"),
    "Ultra Ethernet, `reps`": (UEC, "reps"),
}
LINK = {"leaf": 0, "spine": 0}
FAULTS = {
    "A quarter of its rate": LINK | {"speed": 0.25},
    "Loses 1%": LINK | {"loss": 0.01},
    "Goes down": LINK | {"at": "500us"},
}
THRESHOLDS = {
    "transport.ecn.low": "8KB..8MB",
    "transport.ecn.high": "16KB..32MB",
    "transport.ecn.pmax": "0.01..1",
}
MIXED = {
    "topology": {"spines": 2, "hosts_per_leaf": 4},
    "transport": {"control": "dcqcn"},
    "workloads": [
        {"type": "all_to_all", "name": "bulk", "size": "16MiB"},
        {
            "type": "all_gather",
            "name": "small",
            "size": "64KiB",
            "hosts": [0, 4, 8, 12],
            "start": "1ms",
        },
    ],
}
BULK, SMALL = "job_bulk_completion_us", "job_small_completion_us"


def compare() -> None:
    heading("Collective", "Transport", "Healthy, µs", *FAULTS)
    for collective, workload in COLLECTIVES.items():
        for name, (transport, router) in TRANSPORTS.items():
            content = {
                "transport": transport,
                "routing": {"policy": router},
                "workloads": [workload],
            }
            healthy, *faulty = (
                gpuvec.run(content | {"faults": faults}, SEEDS)
                for faults in ([], *([fault] for fault in FAULTS.values()))
            )
            changes = (change(healthy, rows, "completion_us") for rows in faulty)
            row(collective, name, mean(healthy["completion_us"]), *changes)


def tune() -> None:
    heading("Tuned for", "`low`", "`high`", "`pmax`", "All-to-all, µs", "Small job, µs", "Pauses")
    scenarios = {"Nothing: the defaults": gpuvec.load(MIXED)}
    for name, metric in {"The all-to-all": BULK, "The small job": SMALL}.items():
        tuned = gpuvec.tune(MIXED, THRESHOLDS, metric, steps=20, seeds=4, fresh_seeds=SEEDS)
        scenarios[name] = tuned.scenario
    for name, scenario in scenarios.items():
        rows = gpuvec.run(scenario, SEEDS)
        values = (str(own.write(own.value)) for own in map(scenario.setting, THRESHOLDS))
        row(name, *values, mean(rows[BULK]), mean(rows[SMALL] - 1000), mean(rows["pauses"]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", gpuvec.InputWarning)  # a timeout cannot act on a healthy link
    start_backend()
    compare()
    tune()
