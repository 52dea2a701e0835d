"""Stand-in cards, and logs."""

import threading

import pytest
from fake_nvml import FakeNvml

from gpuvec.energy.power.logs import integrate_log


@pytest.fixture
def integrated(tmp_path):
    def run(text, interval=None):
        (path := tmp_path / "log.csv").write_bytes(text.encode())
        return integrate_log(path, interval)

    return run


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    fakes = []

    def install(*cards, **keys):
        fakes.append(FakeNvml(*cards, **keys).install(monkeypatch))
        return cards[0] if len(cards) == 1 else cards

    yield install
    assert not any(fake.users for fake in fakes), "NVML was left started"
    assert "gpuvec-power" not in [thread.name for thread in threading.enumerate()]
