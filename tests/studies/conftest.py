import sys

import pytest


@pytest.fixture
def forget_signed(monkeypatch):
    """Each test imports the module of `sweeping.write_logged` anew, from a folder of its own."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("signed", None)
