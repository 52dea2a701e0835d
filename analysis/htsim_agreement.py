"""gpuvec beside htsim on the same files, and ECMP beside the collision law (docs/validation.md).

Usage: python analysis/htsim_agreement.py FOLDER, where FOLDER has the .cm and .topo files.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from markdown_tables import heading, mean, row

import gpuvec


class Case(NamedTuple):
    matrix: str
    router: str
    low_us: float  # htsim's last finish, over its transports
    high_us: float
    share: float = 0.0  # the tolerance
    slack_us: float = 0.0

    def allows(self, completion_us: pd.Series) -> bool:
        low = self.low_us * (1 - self.share) - self.slack_us
        high = self.high_us * (1 + self.share) + self.slack_us
        return bool(completion_us.between(low, high).all())


CASES = [
    Case("single_1pkt", "ecmp", 9.352, 9.352, slack_us=1),
    Case("single", "ecmp", 179.4, 179.4, 0.01),
    Case("single_local", "ecmp", 174.7, 174.7, 0.01),
    Case("incast8", "ecmp", 1372, 1413, 0.03),
    Case("incast8", "spray", 1372, 1413, 0.03),
    Case("ring_local", "ecmp", 1640, 1662, 0.03),
    Case("a2a", "spray", 675, 688, 0.04),
    Case("perm", "spray", 188, 210, 0.10),
    Case("ring_strided", "spray", 1998, 2087, 0.10),
]
# Under ECMP, perm takes about 170.4 k + 9 us, where k is the most flows on one uplink.
FLOW_US, ROUND_TRIP_US = 170.4, 9
COLLISION_LAW = {2: 0.063, 3: 0.623, 4: 0.275, 5: 0.036}
MEAN_US = 570


def completions(folder: Path, matrix: str, router: str, seeds: int) -> pd.Series:
    files = {
        "topology": {"file": str(folder.resolve() / "ls32_1to1.topo")},
        "workloads": [{"type": "flows", "file": str(folder.resolve() / f"{matrix}.cm")}],
    }
    return gpuvec.run(gpuvec.load("congested", files), seeds, router=router)["completion_us"]


def collisions(completion_us: pd.Series) -> pd.Series:
    return np.rint((completion_us - ROUND_TRIP_US) / FLOW_US)


def main(folder: Path) -> int:
    ours = "gpuvec, µs: mean (range of 64 seeds)"
    heading("Case", "Router", "htsim, µs", "Tolerance", ours, "Within")
    agree = []
    for case in CASES:
        us = completions(folder, case.matrix, case.router, 64)
        agree.append(case.allows(us))
        theirs = " to ".join(f"{x:g}" for x in sorted({case.low_us, case.high_us}))
        tolerance = f"{case.share:.0%}" if case.share else f"{case.slack_us:g} µs"
        spread = f"{us.mean():.5g} ({us.min():.5g} to {us.max():.5g})"
        row(
            f"`{case.matrix}`", case.router, theirs, tolerance, spread, "yes" if agree[-1] else "NO"
        )

    us = completions(folder, "perm", "ecmp", 2048)
    heading("Most flows on an uplink", "Law", "Share of 2,048 seeds", "Law, µs", "gpuvec, µs")
    for k, chance in COLLISION_LAW.items():
        some = us[collisions(us) == k]
        expected = FLOW_US * k + ROUND_TRIP_US
        row(k, chance, f"{len(some) / len(us):.3f}", f"{expected:.1f}", f"{some.mean():.1f}")
    row("all", "", "", MEAN_US, mean(us))
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
