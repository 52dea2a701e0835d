"""`gpuvec dashboard`."""

import os
import sys
from typing import Annotated

import typer

import gpuvec
from gpuvec.cli.options import Config, ScenarioName, Settings, overrides
from gpuvec.dashboard.address import listen
from gpuvec.runtime.backend import start_backend
from gpuvec.studies.jobs import plan_job


def dashboard(
    scenario: ScenarioName,
    addr: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen. Port 0 picks a free one.")
    ] = "127.0.0.1:8080",
    seed: Annotated[
        int | None, typer.Option(help="The one to show first. By default, the scenario's.")
    ] = None,
    router: Annotated[
        str | None,
        typer.Option(metavar="NAME|A,B|both", help="For a fabric: those to show first."),
    ] = None,
    settings: Settings = None,
    config: Config = None,
) -> None:
    """Watch a scenario's runs in a browser."""
    loaded = gpuvec.load(scenario, overrides(settings), config=config)
    [seed] = plan_job(loaded, 1, seed, router).seeds.tolist()
    listener = listen(addr)

    from gpuvec.dashboard.app import make_app
    from gpuvec.dashboard.server import Server
    from gpuvec.dashboard.session import Session

    session = Session(loaded, seed, router)
    with listener.socket:
        try:
            server = Server(make_app(session, listener.names))
            print(f"{loaded.name} on {start_backend()}: {listener.url}", flush=True)
            print("Ctrl-C stops the server.", file=sys.stderr)
            server.run([listener.socket])
        except KeyboardInterrupt:
            pass
    if session.busy:
        # A compilation cannot be interrupted, and XLA aborts if Python ends beneath one.
        os._exit(0)
