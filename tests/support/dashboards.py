"""A dashboard's server on loopback, and made-up results for it to serve."""

import threading
import time
from contextlib import contextmanager

import httpx
import pandas as pd

from gpuvec.dashboard import tasks
from gpuvec.dashboard.app import make_app
from gpuvec.dashboard.server import Server
from gpuvec.dashboard.session import Session
from gpuvec.runtime.simulator import Results
from gpuvec.studies.simulators import SIMULATORS

PATIENCE = 120  # seconds, after which a test has hung
HOSTILE = "<img src=x onerror=\"document.title='broken'\"><script>alert(1)</script>"
# Chromium renders its own toolbar for each window, which is half the cost of opening a page. Only
# the last list of features counts, so this one repeats those of Playwright's that keep it quiet.
_UNUSED = (
    "InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,WebUIReloadButton,"
    "PreloadTopChromeWebUI,SpareRendererForSitePerProcess,RenderDocument,PaintHolding,AimEnabled,"
    "DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,"
    "OptimizationHints,PreconnectToSearch"
)
CHROMIUM = [
    "--disable-gpu",
    f"--disable-features={_UNUSED}",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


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


class MadeUp:
    """Stands in for a fabric's engine, so that nothing compiles and a test says when work ends.

    A run has ten frames of 1 ms. It drops on one link in one frame, by its router and seed.
    """

    def __init__(self, monkeypatch):
        self.held = set()  # work on ("run" or "seeds", router) hangs, as a compilation does
        self.begun = []  # (kind, router, first seed)
        monkeypatch.setattr(tasks, "record_trace", self._trace)
        monkeypatch.setattr(tasks.Batches, "run", lambda _, *plan: self._rows(*plan))

    @staticmethod
    def hot_spot(router, seed):
        """The link, and the frame."""
        return (len(router) + seed) % 12 + 6, (len(router) + seed) % 8 + 1

    @staticmethod
    def _row(router, seed):
        row = {"seed": seed, "status": "ok", "completion_us": 9000 + seed * len(router) % 97}
        return row | {"drops": 5, "route_changes": 1, "fct_p99_us": 800 + 30 * len(router)}

    def _begin(self, kind, router, seed):
        self.begun.append((kind, router, seed))
        until(lambda: (kind, router) not in self.held)

    def _trace(self, scenario, seed, watch):
        topology, router = SIMULATORS["fabric"].topology(scenario), scenario.label
        nothing = [0] * len(topology["links"])
        columns = "queue_max_bytes", "queue_mean_bytes", "utilization", "drops", "fault_drops"
        idle = dict.fromkeys(columns, nothing) | {"route_changes": 0}
        frames = [{"start_us": 1000 * ms, "end_us": 1000 * (ms + 1), **idle} for ms in range(10)]
        link, moment = self.hot_spot(router, seed)
        for name, value in ("drops", 5), ("queue_max_bytes", 9000):
            frames[moment][name] = [*nothing[:link], value, *nothing[link + 1 :]]
        for frame in frames:  # the first link is the busiest, and the others queue
            frame["utilization"] = [0.9, *[0.1] * (len(nothing) - 1)]
            frame["queue_mean_bytes"] = [0, *[100] * (len(nothing) - 1)]
        watch(0.3, lambda: frames[:3])
        self._begin("run", router, seed)
        tables = {"flows": [], "link_flows": [], "route_changes": [], "thinned": {}}
        about = {"variant": router, "seed": seed, "metrics": self._row(router, seed)}
        return {**about, "topology": topology, "frames": frames, **tables}

    def _rows(self, variants, seeds):
        [router], [own] = [variant.label for variant in variants], seeds
        self._begin("seeds", router, int(own[0]))
        return [Results(pd.DataFrame([self._row(router, int(s)) for s in own]), None, {}, None)]


def pixels(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)
