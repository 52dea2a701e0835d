import re
import socket

import pytest

from gpuvec.cli import udp
from gpuvec.runtime.draws import draw


def test_the_counts_are_those_of_the_seeds_draws(monkeypatch):
    monkeypatch.setattr(udp, "_TIMEOUT_S", 0.02)
    data = bytes(range(251)) * 200
    result = udp.transfer(data, 0.25, seed=7)

    sent = lost = acks_lost = 0
    for sequence in range(50):
        for attempt in range(udp.MOST_TRIES):
            gone, unheard = (draw(7, kind, sequence, attempt) < 2**30 for kind in (0, 1))
            sent, lost, acks_lost = sent + 1, lost + gone, acks_lost + (unheard and not gone)
            if not (gone or unheard):
                break
    assert result.received == data
    assert (result.sent, result.lost, result.acks_lost) == (sent, lost, acks_lost)
    assert (result.retried, result.duplicates) == (sent - 50, acks_lost)
    assert min(lost, acks_lost) > 5


def test_it_uses_two_sockets_on_loopback_and_closes_them(command, monkeypatch):
    bound = []

    class Watched(socket.socket):
        def bind(self, address):
            bound.append((self, address))
            super().bind(address)

    monkeypatch.setattr(socket, "socket", Watched)
    done = command("udp-demo --size 2500 --loss 0")
    assert done.status == 0
    assert "3 sent, 0 lost, 0 retried" in done.out and "Verified all 2,500 bytes" in done.out
    assert [(end.fileno(), address) for end, address in bound] == [(-1, ("127.0.0.1", 0))] * 2


def test_the_seed_chooses_the_losses(command):
    def counts(options):
        return re.search(r"Data: .*", command(f"udp-demo --size 64KiB {options}").out)[0]

    assert counts("--loss 20%") == counts("--loss 0.2") != counts("--loss 0.2 --seed 2")


def test_it_gives_up_when_everything_is_lost(command):
    done = command("udp-demo --loss 100% --size 1KiB")
    assert done.status == 1
    assert "gave up" in done.err and "200 sent, 200 lost, 199 retried" in done.out
    assert "Verified" not in done.out


def test_damaged_bytes_are_noticed(command, monkeypatch):
    arrivals = udp._arrivals
    monkeypatch.setattr(
        udp, "_arrivals", lambda *args: ((a, b, body[::-1]) for a, b, body in arrivals(*args))
    )
    done = command("udp-demo --size 2KiB")
    assert done.status == 1 and "not those that were sent" in done.err


@pytest.mark.parametrize(
    "option",
    ["--loss 10", "--loss nan", "--loss -1%", "--size 0", "--size 1GiB", "--size big", "--seed -1"],
)
def test_a_bad_option_is_named(command, option):
    done = command(f"udp-demo {option}")
    assert done.status == 2 and done.err.startswith(f"error: {option.split()[0]}")
