"""NSCC with trimming beside uet-htsim's published results (docs/validation.md).

Usage: python analysis/uec_agreement.py FOLDER, which holds its perm_1024n_1024c_0u_2000000b.cm.
The results are those in datacenter/validate_outputs of ultraethernet/uet-htsim 40ccb05.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from markdown_tables import heading, mean, row

import gpuvec

SEEDS = 16
PERMUTATION = "perm_1024n_1024c_0u_2000000b.cm"
SLOWED = [{"spine": 0, "links": "cores", "speed": 0.25}]


class Case(NamedTuple):
    topology: dict[str, int]
    workload: dict[str, Any]
    router: str
    their_us: float
    their_retries: int
    faults: Any = ()

    def scenario(self) -> dict[str, Any]:
        return {
            "topology": self.topology,
            "transport": {"control": "nscc", "chunk": 4086},  # a packet of 4,150 bytes
            "routing": {"policy": self.router},
            "workloads": [self.workload],
            "faults": list(self.faults),
        }


def fat_tree(ports: int) -> dict[str, int]:
    return {"pods": ports} | dict.fromkeys(["leaves", "spines", "hosts_per_leaf"], ports // 2)


def cases(folder: Path) -> dict[str, Case]:
    one = {"type": "flows", "flows": [{"src": 0, "dst": 13, "size": "2MB"}]}
    incast = {"type": "incast", "receiver": 0, "size": "2MB"}
    shuffle, tree = {"type": "flows", "file": str(folder / PERMUTATION)}, fat_tree(16)
    leaves = {"leaves": 32, "hosts_per_leaf": 32}
    return {
        "One flow": Case(fat_tree(4), one, "spray", 176.2, 0),
        "15 to 1": Case(fat_tree(4), incast, "spray", 2478.5, 811),
        "Permutation, oblivious": Case(tree, shuffle, "spray", 212.8, 628),
        "Permutation, REPS": Case(tree, shuffle, "reps", 198.2, 0),
        "Permutation, one path": Case(tree, shuffle, "ecmp", 889.9, 25_621),
        "8 slow links, oblivious": Case(tree, shuffle, "spray", 280.8, 2958, SLOWED),
        "8 slow links, REPS": Case(tree, shuffle, "reps", 206.7, 298, SLOWED),
        "Two tiers, 4:1": Case(leaves | {"spines": 8}, shuffle, "spray", 785.8, 31_934),
        "Two tiers, 8:1": Case(leaves | {"spines": 4}, shuffle, "spray", 1443.4, 39_531),
        "127 to 1": Case(fat_tree(8), incast, "spray", 21_029.3, 72_623),
        "1,023 to 1, 100 KB": Case(tree, incast | {"size": "100KB"}, "spray", 10_556.2, 448_242),
    }


def main(folder: Path) -> None:
    heading("Case", "Router", "gpuvec, µs", "uet-htsim, µs", "Difference", "Trims", "Its retries")
    for name, case in cases(folder).items():
        rows = gpuvec.run(case.scenario(), SEEDS if case.their_us < 10_000 else 2)
        times = rows["completion_us"]
        row(
            *(name, f"`{case.router}`", mean(times), f"{case.their_us:,.1f}"),
            f"{times.mean() / case.their_us - 1:+z.1%}",
            *(f"{rows['trims'].mean():,.0f}", f"{case.their_retries:,}"),
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
