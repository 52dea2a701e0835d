"""Writes a release's samples, beside its scenarios in the folder that is named. See README.md."""

import json
import os
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from gpuvec.cli.main import app
from gpuvec.energy.calibration import flow
from gpuvec.results import recording

TESTS = Path(__file__).resolve().parents[1]
CARD = "Synthetic stand-in, not a real GPU"


def gpuvec(line):
    assert not app(line.split(), standalone_mode=False), line


def simulate():
    recording.MOST_FRAMES = 8
    for kind in ("fabric", "training", "pool"):
        with Path(f"{kind}.jsonl").open("w") as rows, redirect_stdout(rows):
            gpuvec(f"run {kind}.json --seeds 2 --json --trace {kind}-trace.json")
    gpuvec("sweep logged.json --seeds 2 --grid hosts.0.count=2,3 --set seed=7 --out sweep")
    gpuvec(
        "tune logged.json --param hosts.0.count=2..6 --minimize wait_mean_s --steps 8 --seeds 2 "
        "--fresh-seeds 8 --out tuned.json"
    )
    Path("tuned-loss.png").unlink()
    with Path("tuned.jsonl").open("w") as rows, redirect_stdout(rows):
        gpuvec("run tuned.json --seeds 2 --json")
    for path in Path("sweep/_manifest.json"), *Path().glob("*.jsonl"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def calibrate():
    sys.path[:0] = folders = [str(TESTS / "support" / "stand_ins"), str(TESTS / "support")]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    os.environ["PATH"] = os.pathsep.join([folders[0], os.environ["PATH"]])
    os.environ["STAND_IN"] = json.dumps({"log": "launches", "nvml": {"name": CARD}})
    flow.QUICK = flow.Pace(0.05, 0.4, 0.4, 100, 200, 60)
    flow.calibrate(Path("synthetic-calibration"), True, lambda *_: None)
    import_module("cupy")  # the stand-in, which puts its card behind NVML in this process too
    with Path("synthetic-power.json").open("w") as result, redirect_stdout(result):
        gpuvec("energy measure --gpu 1 --json --trace synthetic-power.csv -- sleep 1")
    Path("launches").unlink()
    gpuvec("energy fit synthetic-calibration --out synthetic-model.json")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    simulate()
    calibrate()
