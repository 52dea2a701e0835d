"""How far the fluid model and its gradients are from the exact engine's (docs/tuning.md)."""

import resource
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from markdown_tables import heading, row
from numpy.typing import NDArray

import gpuvec
from gpuvec.fabric.fluid import run, support
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.inputs.document import bundled

ERROR_SEEDS = 16
GRADIENT_SEEDS = 128
OTHER_METRICS = ["fct_p50_us", "fct_p99_us", "retried_bytes", "queue_mean_bytes"]
# What a designer of a fabric chooses. Under spray, `routing.weights` joins them.
PATHS = [
    *("topology.bandwidth", "topology.uplink_bandwidth", "topology.delay"),
    *("topology.buffer", "transport.window"),
]


def refusals() -> dict[str, str | None]:
    """For each bundled fabric, what is said if the model cannot see it."""
    said: dict[str, str | None] = {}
    for name in bundled():
        if isinstance(scenario := gpuvec.load(name), Scenario):
            try:
                support.check(scenario, PATHS, "completion_us")
                said[name] = None
            except gpuvec.InputError as refusal:
                said[name] = str(refusal)
    return said


def cases() -> Iterator[tuple[list[str], Any]]:
    for name in (name for name, refusal in refusals().items() if not refusal):
        for policy in ("ecmp", "spray"):
            yield [f"`{name}`", f"`{policy}`"], gpuvec.load(name, {"routing.policy": policy})


def memory() -> None:
    """First, so that the process's peak is this gradient's."""
    ring = {"topology": {}, "workloads": [{"type": "ring_all_reduce", "size": "64MiB"}]}
    smooth = gpuvec.objective(
        gpuvec.load("congested", ring), PATHS, "completion_us", gradient="smooth", seeds=16
    )
    value, _ = jax.block_until_ready(jax.value_and_grad(smooth)(smooth.initial, jax.random.key(0)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"A gradient of 32 hosts, 16 seeds and {value:,.0f} ticks: peak RSS {peak / 1e9:.2f} GB")


def error(modelled: NDArray[Any], exact: NDArray[Any]) -> str:
    if not exact.any():
        return f"{modelled.mean():,.0f} for 0"
    return f"{modelled.mean() / exact.mean() - 1:+z.1%}"


def errors() -> None:
    others = [f"`{metric}`" for metric in OTHER_METRICS]
    heading("Scenario", "Routing", "Exact completion, µs", "Error", "Worst seed", *others)
    for labels, scenario in cases():
        rows = gpuvec.run(scenario, ERROR_SEEDS)
        seeds = rows["seed"].to_numpy(np.uint32)
        completion, *rest = (
            (np.asarray(run.model(scenario, [], metric)({}, seeds)), rows[metric].to_numpy())
            for metric in ("completion_us", *OTHER_METRICS)
        )
        worst = max(completion[0] / completion[1] - 1, key=abs)
        mean = f"{completion[1].mean():,.1f}"
        row(*labels, mean, error(*completion), f"{worst:+z.1%}", *(error(*pair) for pair in rest))


def elasticities(objective: Any, key: int) -> NDArray[np.float64]:
    """The gradient of the metric's logarithm by the parameters' logarithms."""
    value, slopes = jax.value_and_grad(objective)(objective.initial, jax.random.key(key))
    return np.concatenate([np.ravel(x * slopes[p] / value) for p, x in objective.initial.items()])


def cosine(one: NDArray[np.float64], other: NDArray[np.float64]) -> str:
    return f"{one @ other / np.linalg.norm(one) / np.linalg.norm(other):.2f}"


def gradients() -> None:
    heading("Scenario", "Routing", "Cosine", "Ratio of lengths", "Cosine of two paired gradients")
    for labels, scenario in cases():
        paths = PATHS + ["routing.weights"] * (scenario.routing.policy == "spray")
        on_fluid, on_engine = (
            gpuvec.objective(scenario, paths, "completion_us", gradient=how, seeds=GRADIENT_SEEDS)
            for how in ("smooth", "paired")
        )
        smooth, paired = elasticities(on_fluid, 0), elasticities(on_engine, 0)
        ratio = np.linalg.norm(smooth) / np.linalg.norm(paired)
        row(
            *labels,
            cosine(smooth, paired),
            f"{ratio:.2f}",
            cosine(paired, elasticities(on_engine, 1)),
        )


def main() -> None:
    memory()
    print(*filter(None, refusals().values()), sep="\n")
    errors()
    gradients()


if __name__ == "__main__":
    main()
