"""The routes. docs/dashboard.md defines each."""

import asyncio
import mimetypes
import re
from collections.abc import AsyncIterator, Set
from itertools import count
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from gpuvec.dashboard.server import Guard
from gpuvec.dashboard.session import Busy, Session
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.recording import Json, compact

_STATIC = Path(__file__).parent / "static"
_IDLE: Json = {"status": "idle", "error": None, "run": None, "variants": []}
MOST_STREAMS = 32
_POLL_SECONDS = 0.05
_POLLS_A_HEARTBEAT = 200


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
            Route("/api/events", EventStream(session), methods=["GET"]),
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
    traced = next((traced for traced in reversed(run.traces) if traced.frames), run.traces[0])
    return _json(state | {"frame": next(reversed(traced.frames), None), "metrics": traced.metrics})


async def _trace(request: Request) -> Response:
    session, given = _read(request, "router")
    if (run := session.run) is None:
        raise HTTPException(404, "nothing has been run; POST /api/run first")
    traces, status = {traced.label: traced for traced in run.traces}, run.status
    if (label := given.get("router", run.traces[0].label)) not in traces:
        raise HTTPException(404, f"the run has no router {quote(label)}; {suggest(label, traces)}")
    if (trace := traces[label].trace) is not None:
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


class EventStream:
    """A run as server-sent events. The route is an ASGI app, so that it sees each stream end.

    A stream has no queue. It compares what it has sent with what the run has now, so a slow reader
    skips states, and never holds up the run or makes the server keep more.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._open = session, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._open >= MOST_STREAMS:
            refusal = {"error": f"{MOST_STREAMS} streams are open already; close one"}
            return await JSONResponse(refusal, 429)(scope, receive, send)
        self._open += 1
        try:
            await StreamingResponse(self._stream(), media_type="text/event-stream")(
                scope, receive, send
            )
        finally:
            self._open -= 1

    async def _stream(self) -> AsyncIterator[str]:
        """Of the latest run, from its beginning, or else of the first one to come."""
        run, told = self._session.run, None
        sent: dict[int, list[Json]] = {}
        for polls in count():
            if run := run or self._session.run:
                if (state := run.state()) != told:
                    yield _event("state", told := state)
                for variant, traced in enumerate(run.traces):
                    before, frames = sent.get(variant, []), traced.frames
                    kept = before is frames or frames[: len(before)] == before
                    for index in range(len(before) if kept else 0, len(frames)):
                        yield _event("frame", {"variant": variant, "index": index, **frames[index]})
                        await asyncio.sleep(0)  # or a client's leaving would go unnoticed
                    sent[variant] = frames
                if state["status"] != "running":
                    yield _event("end", state)
                    return
            if polls % _POLLS_A_HEARTBEAT == 0:
                yield ": alive\n\n"
            await asyncio.sleep(_POLL_SECONDS)


def _event(name: str, data: Json) -> str:
    return f"event: {name}\ndata: {compact(data)}\n\n"
