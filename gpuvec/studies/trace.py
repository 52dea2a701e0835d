"""What the traces of all simulators have in common."""

from gpuvec.results.recording import Json, Watch
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.jobs import SIMULATORS

FORMAT = "gpuvec-trace"
VERSION = 1  # raised when a field goes or changes its meaning, and not when one is added


def record_trace(scenario: Scenario, seed: int, watch: Watch = lambda *_: None) -> Json:
    """Of one variant."""
    simulator = SIMULATORS[scenario.kind]
    metrics, frames, tables, totals = simulator.record(scenario, seed, watch)
    return {
        "format": FORMAT,
        "version": VERSION,
        "kind": scenario.kind,
        "model_version": simulator.VERSION,
        "scenario": scenario.name,
        "description": scenario.description,
        "variant": simulator.label(scenario),
        "seed": seed,
        "metrics": metrics,
        "thinned": {
            name: {"kept": len(rows), "of": totals[name]}
            for name, rows in tables.items()
            if len(rows) < totals[name]
        },
        "topology": simulator.topology(scenario),
        "frames": frames,
        **tables,
    }
