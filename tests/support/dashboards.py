"""A dashboard's server, on loopback."""

import threading
import time
from contextlib import contextmanager

import httpx

from gpuvec.dashboard.app import make_app
from gpuvec.dashboard.server import Server
from gpuvec.dashboard.session import Session

PATIENCE = 120  # seconds, after which a test has hung
HOSTILE = "<img src=x onerror=\"document.title='broken'\"><script>alert(1)</script>"


@contextmanager
def serving(scenario, address=":0"):
    session = Session(scenario, scenario.seed, None)
    server = Server(make_app(session), address)
    thread = threading.Thread(target=server.run, args=([server.socket],))
    thread.start()
    try:
        with httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False) as client:
            client.server, client.session = server, session
            yield client
    finally:
        server.should_exit = True
        thread.join()
        session.stop()


def pixels(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)
