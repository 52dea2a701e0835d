"""The built package, with no checkout and with XLA's default settings."""

import json
import os
import subprocess
import sys
import zipfile

from places import ROOT


def test_the_wheel_runs_outside_the_checkout_and_caches_its_compilation(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    env = {key: value for key, value in os.environ.items() if key[:4] not in ("JAX_", "XLA_")}
    env |= {"PYTHONPATH": str(tmp_path / "site"), "HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    env.pop("XDG_CACHE_HOME", None)
    run = [sys.executable, "-m", "gpuvec", "run", "congested", "--json"]
    out = subprocess.run(run, check=True, stdout=subprocess.PIPE, cwd=tmp_path, env=env).stdout
    golden = json.loads((ROOT / "tests" / "golden.json").read_text())
    assert json.loads(out)["digest"] == golden["congested"]["ecmp"][0]
    assert list((tmp_path / "site/gpuvec/_data/scenarios").glob("*/congested.json"))
    assert list((tmp_path / "site/gpuvec/_data/energy/kernels").glob("*.cu"))
    models = {path.name for path in (tmp_path / "site/gpuvec/_data/energy/models").iterdir()}
    assert {"h100.json", "a100.json", "LICENSE-EnergAIzer"} <= models
    files = [file for file in ROOT.glob("gpuvec/**/[!.]*.*") if "__pycache__" not in file.parts]
    assert {"index.html", "report.html"} <= {file.name for file in files}
    assert not [file for file in files if not (tmp_path / "site" / file.relative_to(ROOT)).exists()]
    assert list(tmp_path.glob("**/gpuvec/jax/*"))
