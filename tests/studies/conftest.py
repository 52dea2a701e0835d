import sys

import pytest


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """Printed commands begin with a plain `gpuvec`, wherever the tests' Python is."""
    monkeypatch.setenv("GPUVEC_COMMAND", "gpuvec")


@pytest.fixture
def forget_signed(monkeypatch):
    """Each test imports the module of `sweeping.write_logged` anew, from a folder of its own."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("signed", None)
