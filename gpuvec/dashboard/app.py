"""The routes. docs/dashboard.md defines each."""

import mimetypes
import re
from collections.abc import Set
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from gpuvec.dashboard.events import Events
from gpuvec.dashboard.guard import Guard
from gpuvec.dashboard.session import Busy, Session
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.recording import Json, compact

_STATIC = Path(__file__).parent / "static"
_IDLE: Json = {"status": "idle", "error": None, "run": None, "variants": []}


def make_app(session: Session, names: Set[str]) -> Starlette:
    # Some systems call it plain text, and a browser then refuses it as a module.
    mimetypes.add_type("text/javascript", ".js")
    app = Starlette(
        routes=[
            Route("/", _page),
            Route("/api/scenario", _scenario),
            Route("/api/topology", _topology),
            Route("/api/faults", _faults),
            Route("/api/run", _run, methods=["POST"]),
            Route("/api/state", _state),
            Route("/api/trace", _trace),
            Route("/api/events", Events(session), methods=["GET"]),
            Route("/api/seeds", _seeds, methods=["GET", "POST"]),
            Route("/api/stop", _stop, methods=["POST"]),
            Mount("/static", StaticFiles(directory=_STATIC)),
        ],
        middleware=[Middleware(Guard, names)],
        exception_handlers=dict.fromkeys([HTTPException, InputError, Busy], _refusal),
    )
    app.state.session = session
    return app


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return _json({"error": str(error)}, 409 if isinstance(error, Busy) else 400)


def _read(request: Request, *names: str) -> tuple[Session, dict[str, Any]]:
    """The session, and the parameters given. All but `router` are whole numbers."""
    values: dict[str, Any] = {}
    for name, text in request.query_params.multi_items():
        if name not in names:
            remedy = suggest(name, names) if names else "this route takes none"
            raise InputError(f"unknown parameter {quote(name)}; {remedy}")
        if name in values:
            raise InputError(f"{name} is given twice; give it once")
        if name != "router" and not re.fullmatch("[0-9]{1,20}", text):
            raise InputError(f"{name}: {quote(text)} is not a whole number; use 0 or more")
        values[name] = text if name == "router" else int(text)
    return request.app.state.session, values


async def _page(request: Request) -> Response:
    return FileResponse(_STATIC / "index.html")


async def _scenario(request: Request) -> Response:
    return _json(_read(request)[0].about())


async def _topology(request: Request) -> Response:
    session, given = _read(request, "point")
    return _json(session.topology(**given))


async def _faults(request: Request) -> Response:
    session, given = _read(request, "seed", "point")
    return _json(session.faults(**given))


async def _run(request: Request) -> Response:
    session, given = _read(request, "router", "seed", "point")
    return _json(session.start_run(**given).state(), 202)


async def _state(request: Request) -> Response:
    if (run := _read(request)[0].run) is None:
        return _json(_IDLE | {"frame": None, "metrics": None})
    state = run.state()
    tape = next((tape for tape in reversed(run.tapes) if tape.frames), run.tapes[0])
    return _json(state | {"frame": next(reversed(tape.frames), None), "metrics": tape.metrics})


async def _trace(request: Request) -> Response:
    session, given = _read(request, "router")
    if (run := session.run) is None:
        raise HTTPException(404, "nothing has been run; POST /api/run first")
    tapes, status = {tape.label: tape for tape in run.tapes}, run.status
    if (label := given.get("router", run.tapes[0].label)) not in tapes:
        raise HTTPException(404, f"the run has no router {quote(label)}; {suggest(label, tapes)}")
    if (trace := tapes[label].trace) is not None:
        return Response(trace, media_type="application/json")
    if status == "running":
        raise Busy("the run is still going; follow /api/events, and ask again at its end")
    raise HTTPException(404, f"the run {status} before it had a trace; POST /api/run again")


async def _seeds(request: Request) -> Response:
    if request.method == "POST":
        session, given = _read(request, "seeds", "router", "seed", "point")
        return _json(session.start_seeds(**given).state(), 202)
    task = _read(request)[0].seeds
    return _json(task.state() if task else _IDLE)


async def _stop(request: Request) -> Response:
    _read(request)[0].stop()
    return Response(status_code=204)


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a scenario's text may hold half of a surrogate pair, which UTF-8 cannot."""
    return Response(compact(content), status, media_type="application/json")
