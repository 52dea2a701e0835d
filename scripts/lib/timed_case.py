"""Times one scenario with whichever gpuvec is on the path, through what every release has.

Its arguments are a scenario, a number of seeds, and a number of runs after the first.
"""

import json
import resource
import sys
import time

import gpuvec


def main(scenario: str, seeds: int, repeats: int) -> None:
    import jax
    import pandas  # noqa: F401  # so that no import counts as compiling

    jax.devices()
    seconds, loaded = [], gpuvec.load(scenario)
    for _ in range(1 + repeats):
        began = time.perf_counter()
        rows = gpuvec.run(loaded, seeds)
        seconds.append(time.perf_counter() - began)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    measured = {
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "chunk_hops": int(rows["chunk_hops"].sum()) if "chunk_hops" in rows else 0,
        "digests": list(rows["digest"]),
    }
    print(json.dumps(measured))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
