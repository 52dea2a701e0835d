"""Tuning against known answers, against random search, and with many parameters.

Run it as `.venv/bin/python analysis/tuning.py [known] [router] [many]`.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from markdown_tables import heading, mean, row
from scipy import stats

import gpuvec

FRESH = 128
METRIC = "completion_us"

ROUTER = {  # low, high, and how a value is written
    "routing.hysteresis": (0, 0.9, "{}"),
    "routing.move_probability": (0.05, 1, "{}"),
    "routing.cooldown": (1, 1000, "{:.3f}us"),
    "routing.flowlet": (4, 4096, "{:.3f}KiB"),
    "routing.score.queue": (0, 4, "{}"),
    "routing.score.utilization": (0, 4, "{}"),
    "routing.score.drops": (0, 4, "{}"),
    "routing.score.latency": (0, 4, "{}"),
}
POOR = {
    "routing.hysteresis": 0.8,
    "routing.move_probability": 0.1,
    "routing.cooldown": "500us",
    "routing.flowlet": "1MiB",
}
SEARCH_SEEDS = 16  # for each point of the random search

SPINES, BUDGET, WITHIN, PATIENCE_S = 64, 640e9, 1.05, 240

whole = partial(mean, decimals=0)


def crossing(hosts_per_leaf: int, size: str, weights: Any, rates: Any, **links: Any) -> Any:
    """Each host of two leaves sprays a flow to its twin on the other."""
    hosts = 2 * hosts_per_leaf
    flows = [{"src": h, "dst": (h + hosts_per_leaf) % hosts, "size": size} for h in range(hosts)]
    topology: dict[str, Any] = {
        "leaves": 2,
        "spines": len(weights),
        "hosts_per_leaf": hosts_per_leaf,
    }
    topology |= links or {"buffer": "128KiB"}
    return gpuvec.load(
        {
            "topology": topology | {"uplink_bandwidth": [f"{rate:.0f}bps" for rate in rates]},
            "routing": {"policy": "spray", "weights": list(map(float, weights))},
            "workloads": [{"type": "flows", "flows": flows}],
            "transport": {"window": size if links else "128KiB"},
        }
    )


def known() -> Iterator[list[str]]:
    yield ["Check", "Found", "Known"]
    rates = [100e9, 100e9, 50e9, 25e9]
    best = mean(gpuvec.run(crossing(4, "4MiB", rates, rates), FRESH)[METRIC])
    equal = crossing(4, "4MiB", [1] * 4, rates)
    yield ["Completion with equal weights, µs", mean(gpuvec.run(equal, FRESH)[METRIC]), ""]
    for gradient in ("paired", "smooth"):
        tuned = gpuvec.tune(equal, {"routing.weights": (0.1, 10)}, METRIC, gradient=gradient)
        after = mean(gpuvec.run(tuned.scenario, FRESH)[METRIC])
        yield [f"After tuning them, {gradient}", after, f"{best}, in proportion to capacity"]

    clients = [{"interarrival": "2s", "duration": "1s"}]
    queue = {"time_limit": "4000s", "warmup": "100s", "hosts": [{"gpus": 1}], "clients": clients}
    jct = gpuvec.objective(gpuvec.load(queue), "clients.0.duration", "jct_mean_s", seeds=32)
    keys = jax.random.split(jax.random.key(0), 32)
    [slopes] = jax.vmap(jax.grad(jct), (None, 0))(jct.initial, keys).values()
    yield ["M/M/1 at load 0.5: mean JCT by mean duration", mean(slopes, decimals=3), "4"]


def random_search(settings: dict[str, Any], simulations: int) -> gpuvec.Scenario:
    """On the scales that `tune` uses, and on seeds far from the fresh ones."""
    random, scenarios = np.random.default_rng(settings["seed"]), []
    for _ in range(simulations // SEARCH_SEEDS):
        point = {}
        for path, (low, high, form) in ROUTER.items():
            scale = (
                stats.loguniform(low, high)
                if high >= 10 * low > 0
                else stats.uniform(low, high - low)
            )
            point[path] = form.format(scale.rvs(random_state=random))
        scenarios.append(gpuvec.load("congested", settings | point))
    return min(scenarios, key=lambda s: gpuvec.run(s, SEARCH_SEEDS, seed=2**31)[METRIC].mean())


def router() -> Iterator[list[str]]:
    headings = ["Poor start", "Tuned from it", "Defaults", "Tuned from them", "Random search"]
    yield ["Fresh seeds", *headings, "Simulations each"]
    ranges = {
        path: (form.format(low), form.format(high)) for path, (low, high, form) in ROUTER.items()
    }
    for seed in (1, 1001, 2001):
        settings, scenarios = {"routing.policy": "adaptive", "seed": seed}, []
        for start in (POOR, {}):
            scenario = gpuvec.load("congested", settings | start)
            tuned = gpuvec.tune(scenario, ranges, METRIC, fresh_seeds=2)
            scenarios += [scenario, tuned.scenario]
        scenarios.append(random_search(settings, tuned.simulations))
        cells = [whole(gpuvec.run(scenario, FRESH)[METRIC]) for scenario in scenarios]
        yield [f"{seed} to {seed + FRESH - 1}", *cells, f"{tuned.simulations:,}"]


def many() -> Iterator[list[str]]:
    """Spines get unequal shares of the traffic, and a budget is to be shared among their links.

    Buffers hold all that a link gets. A dropped chunk would be sprayed anew, which evens the load
    by itself.
    """
    yield [
        "Gradient",
        "Seeds a step",
        "Steps",
        "Seconds",
        "Of them, the first step",
        "Completion, µs",
    ]
    weights = np.random.default_rng(0).uniform(1, 4, SPINES)

    def fabric(shares: Any) -> Any:
        rates = BUDGET * shares / shares.sum()
        return crossing(8, "4MiB", weights, rates, buffer="1MiB")

    start, best = fabric(np.ones(SPINES)), gpuvec.run(fabric(weights), 32)[METRIC]
    yield ["Equal rates", "", "", "", "", whole(gpuvec.run(start, 32)[METRIC])]
    yield ["Rates in proportion to the traffic", "", "", "", "", whole(best)]
    for gradient, seeds in (("smooth", 1), ("paired", SPINES)):
        steps, times, reached = _descend(start, gradient, seeds, WITHIN * best.mean())
        count = f"{steps}" if reached.mean() <= WITHIN * best.mean() else f"not within {steps}"
        yield [gradient, str(seeds), count, f"{sum(times):.1f}", f"{times[0]:.1f}", whole(reached)]


def _descend(start: Any, gradient: str, seeds: int, goal: float) -> tuple[int, list[float], Any]:
    """Until the exact engine finds the goal reached. Asking it is not timed."""
    path, began = "topology.uplink_bandwidth", time.perf_counter()
    f = gpuvec.objective(start, {path: "2.5Gbps..40Gbps"}, METRIC, gradient=gradient, seeds=seeds)
    optimiser = optax.adam(optax.exponential_decay(0.1, 30, 0.5), b1=0.6)

    def params(logits: Any) -> dict[str, Any]:
        return {path: BUDGET * jax.nn.softmax(logits)}

    @jax.jit
    def step(logits: Any, state: Any, key: Any) -> Any:
        update, state = optimiser.update(jax.grad(lambda x: f(params(x), key))(logits), state)
        return logits + update, state

    logits, times = jnp.zeros(SPINES), []
    state = optimiser.init(logits)
    for key in jax.random.split(jax.random.key(0), 150):
        logits, state = jax.block_until_ready(step(logits, state, key))
        times.append(time.perf_counter() - began)
        reached = gpuvec.run(f.scenario(params(logits)), 32)[METRIC]
        print(f"{gradient}, {sum(times):.1f} s: {reached.mean():.0f} µs", file=sys.stderr)
        if reached.mean() <= goal or sum(times) > PATIENCE_S:
            break
        began = time.perf_counter()
    return len(times), times, reached


def main() -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # also in the paired engine's process
    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    studies: dict[str, Callable[[], Iterator[list[str]]]] = {
        study.__name__: study for study in (known, router, many)
    }
    for name in sys.argv[1:] or studies:
        rows = studies[name]()
        heading(*next(rows))
        for cells in rows:
            row(*cells)


if __name__ == "__main__":
    main()
