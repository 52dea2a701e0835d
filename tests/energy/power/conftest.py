"""Stand-in cards."""

import threading

import pytest
from fake_nvml import FakeNvml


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
