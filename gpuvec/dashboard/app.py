"""The routes. docs/dashboard.md defines each."""

import asyncio
import mimetypes
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from functools import partial
from inspect import signature
from itertools import count
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from gpuvec.dashboard.saved import STATIC, saved_page
from gpuvec.dashboard.session import Session, numbered
from gpuvec.dashboard.tasks import TraceTask
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.recording import Json, compact

_TEXTS = ("router", "view")  # the other parameters are whole numbers
MOST_STREAMS = 32
_POLL_SECONDS = 0.05
_POLLS_A_HEARTBEAT = 200


def make_app(session: Session) -> Starlette:
    # Some systems call it plain text, and a browser then refuses it as a module.
    mimetypes.add_type("text/javascript", ".js")

    def page(run: int, seeds: int | None = None, view: str = "") -> Response:
        histogram = None if seeds is None else numbered(session.histograms, seeds)
        task = numbered(session.runs, run)
        if task.going or (histogram and histogram.going):
            raise HTTPException(409, "the view is still being run; wait for it to end, or stop it")
        download = {"Content-Disposition": 'attachment; filename="view.html"'}
        return HTMLResponse(saved_page(session, task, histogram, view), headers=download)

    route = partial(_route, session)
    return Starlette(
        routes=[
            Route("/", lambda _: FileResponse(STATIC / "index.html")),
            route("GET", "/api/scenario", session.about),
            route("GET", "/api/topology", session.topology),
            route("GET", "/api/faults", session.faults),
            route("POST", "/api/run", session.start_run),
            route("GET", "/api/state", session.run_state),
            route("GET", "/api/trace", session.trace),
            Route("/api/events", EventStream(session), methods=["GET"]),
            route("POST", "/api/seeds", session.start_seeds),
            route("GET", "/api/seeds", session.seeds_state),
            route("DELETE", "/api/seeds", session.leave_seeds),
            route("POST", "/api/stop", session.stop),
            route("GET", "/api/page", page),
            Mount("/static", StaticFiles(directory=STATIC)),
        ],
        exception_handlers=dict.fromkeys([HTTPException, InputError], _refusal),
    )


def _route(session: Session, method: str, path: str, answer: Callable[..., Any]) -> Route:
    """Its parameters are those of `answer`, which gives a response, JSON, its bytes, or None."""
    parameters = signature(answer).parameters

    def respond(request: Request) -> Response:
        given = _parameters(session, request.query_params.multi_items(), parameters)
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in given:
                raise InputError(f"{name} is missing; give it")
        if (content := answer(**given)) is None:
            return Response(status_code=204)
        status = 202 if method == "POST" else 200
        return content if isinstance(content, Response) else _json(content, status)

    async def endpoint(request: Request) -> Response:
        # A large answer takes seconds to make, and Stop must not wait for it.
        return await run_in_threadpool(respond, request) if method == "GET" else respond(request)

    return Route(path, endpoint, methods=[method])


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return _json({"error": str(error)}, 400)


def _parameters(
    session: Session, query: Iterable[tuple[str, str]], names: Collection[str]
) -> dict[str, Any]:
    """Read a request's parameters, and refuse one that is meant for an earlier server."""
    values: dict[str, Any] = {}
    for name, text in query:
        if name not in names and name != "server":
            remedy = suggest(name, names) if names else "this route takes none"
            raise InputError(f"unknown parameter {quote(name)}; {remedy}")
        if name in values:
            raise InputError(f"{name} is given twice; give it once")
        if name not in _TEXTS and not re.fullmatch("[0-9]{1,20}", text):
            raise InputError(f"{name}: {quote(text)} is not a whole number; use 0 or more")
        values[name] = text if name in _TEXTS else int(text)
    if values.pop("server", session.server) != session.server:
        raise HTTPException(412, "the server has been restarted; reload")
    return values


def _json(content: Any, status: int) -> Response:
    """In ASCII, since a scenario's text may hold half of a surrogate pair, which UTF-8 cannot."""
    body = content if isinstance(content, bytes) else compact(content)
    return Response(body, status, media_type="application/json")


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
        # Clients of event streams add parameters of their own, such as one against caching.
        query = Request(scope).query_params.multi_items()
        known = [(name, text) for name, text in query if name in ("run", "server")]
        number = _parameters(self._session, known, ["run"]).get("run")
        run = self._session.runs.latest if number is None else numbered(self._session.runs, number)
        self._open += 1
        try:
            response = StreamingResponse(self._stream(run), media_type="text/event-stream")
            await response(scope, receive, send)
        finally:
            self._open -= 1

    async def _stream(self, run: TraceTask | None) -> AsyncIterator[str]:
        """Of a run from its beginning, or else of the first one to come."""
        told = None
        sent: dict[int, list[Json]] = {}
        for polls in count():
            if run := run or self._session.runs.latest:
                if (state := run.state()) != told:
                    yield _event("state", told := state)
                for variant, part in enumerate(run.parts):
                    before, frames = sent.get(variant, []), part.frames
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
