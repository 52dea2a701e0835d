"""pytest's summary says so when tests were skipped for lack of ../shared."""

import os
import subprocess
import sys

import missing_data
import pytest
from places import ROOT

FILES = {
    "test_marked.py": """
@pytest.mark.skipif(True, reason="../shared/data/fabric is not here")
@pytest.mark.parametrize("case", [1, 2])
def test_htsim(case): pass
""",
    "test_midway.py": 'def test_ncu(): pytest.skip("needs the exports in ../shared/data")',
    "test_whole.py": 'pytest.skip("../shared/data/pool is not here", allow_module_level=True)',
    "test_other.py": 'def test_page(): pytest.skip("there is no chromium")\ndef test_sum(): pass',
}


@pytest.fixture
def summary(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(f"import pytest\n{text}\n")
    (tmp_path / "pytest.ini").touch()
    settings = {"PYTHONPATH": ROOT / "tests" / "support", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*arguments):
        line = [sys.executable, "-m", "pytest", "-ra", "--color=no", "-p", "missing_data"]
        return subprocess.check_output(
            [*line, *arguments], cwd=tmp_path, env=os.environ | settings, text=True
        )

    return run


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["alone", "xdist"])
def test_the_summary_ends_with_what_lacked_the_data(summary, workers):
    heading, *files, sentence, totals = summary(*workers).splitlines()[-6:]
    assert "comparisons with other tools were skipped" in heading
    assert files == ["   2  test_marked.py", "   1  test_midway.py", "   1  test_whole.py"]
    assert sentence.startswith("Skipped for lack of ../shared/data: 4.")
    assert "1 passed, 5 skipped" in totals


def test_other_skips_are_not_blamed_on_it(summary):
    said = summary("test_other.py")
    assert "1 skipped" in said and "other tools" not in said


def test_this_suite_has_the_plugin(pytestconfig):
    assert pytestconfig.pluginmanager.is_registered(missing_data)
