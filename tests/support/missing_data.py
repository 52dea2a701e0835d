"""A plugin that ends pytest's summary by saying which tests lacked the data in ../shared.

It knows them by the reason for their skip, which must name that folder.
"""

from collections import Counter

import pytest

FOLDER = "../shared"


@pytest.hookimpl(wrapper=True, tryfirst=True)  # so that this follows pytest's own list of skips
def pytest_terminal_summary(terminalreporter):
    yield
    skipped = terminalreporter.stats.get("skipped", [])
    files = Counter(report.fspath for report in skipped if FOLDER in report.longrepr[-1])
    if not files:
        return
    terminalreporter.section("comparisons with other tools were skipped", yellow=True, bold=True)
    for file, count in sorted(files.items()):
        terminalreporter.line(f"{count:4}  {file}")
    terminalreporter.line(
        f"Skipped for lack of {FOLDER}/data: {files.total()}. These tests compare gpuvec with "
        "other tools' answers and real files, so this run does not show that they agree."
    )
