"""`gpuvec dashboard`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from gpuvec.cli.options import Config, ScenarioName, Settings, scenario_loader
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_output_file, write_whole
from gpuvec.runtime.devices import start_backend
from gpuvec.studies.runs import plan_runs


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
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Serve nothing, and write the page as one HTML file."),
    ] = None,
    view: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="For --html: a link from the page, to show its view."),
    ] = None,
    settings: Settings = None,
    config: Config = None,
) -> None:
    """Watch a scenario's runs in a browser."""
    from gpuvec.dashboard.session import Session, routed  # other commands need no web libraries

    if view is not None and html is None:
        raise InputError("--view goes with --html FILE; to see it here, open it in a browser")
    loaded = scenario_loader(scenario, settings, config)({})
    [seed] = plan_runs(routed(loaded, router), 1, seed).seeds.tolist()
    session = Session(loaded, seed, router)
    if html is not None:
        from gpuvec.dashboard.saved import page_of_address

        check_output_file(html, ".html", loaded.document.inputs)
        with write_whole(html) as file:
            file.write(page_of_address(session, view or ""))
        print(f"Wrote {html}, which opens in a browser with no server.")
        return

    from gpuvec.dashboard.app import make_app
    from gpuvec.dashboard.server import Server

    server = Server(make_app(session), addr)
    with server.socket, suppress(KeyboardInterrupt):
        print(f"{loaded.name} on {start_backend()}: {server.url}", flush=True)
        print("Ctrl-C stops the server.", file=sys.stderr)
        server.run([server.socket])
    # A compilation cannot be interrupted, and XLA aborts if Python ends beneath it, or beneath a
    # thread that is still letting go of its arrays. A dashboard has nothing to save.
    os._exit(0)
