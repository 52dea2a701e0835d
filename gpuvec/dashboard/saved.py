"""A view as one HTML file, which holds the page and its data and needs no server."""

import base64
import hashlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from gpuvec.dashboard.session import Session
from gpuvec.dashboard.tasks import RowsTask, TraceTask
from gpuvec.inputs.errors import InputError, quote
from gpuvec.results.recording import compact

STATIC = Path(__file__).parent / "static"
_IMPORT = re.compile(r'(?<=from ")\.[^"]+\.js(?=";)')
_ASSET = re.compile(r'(?<=href=")static/([^"]+)')
_SCRIPT = '<script type="module" src="static/main.js"></script>'
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def saved_page(session: Session, run: TraceTask, seeds: RowsTask | None, view: str) -> str:
    """The page with these tasks' results, which opens at `view`: what follows an address's `#`."""
    state = run.state()
    about = {
        "scenario": session.about(),
        "view": view,
        "run": state,
        "seeds": seeds and seeds.state(),
        "faults": session.faults(state["seed"], run.point),
        # A trace has both of these.
        "topology": None if any(part.done for part in run.parts) else session.topology(run.point),
        "frames": [[] if part.done else part.frames for part in run.parts],
    }
    traces = ",".join((part.trace or b"null").decode() for part in run.parts)
    # With no `<`, no text of the user's can end the element or begin another.
    data = f"[{compact(about)},[{traces}]]".replace("<", r"\u003c")
    modules = compact({"imports": dict(_modules())})
    digest = base64.b64encode(hashlib.sha256(modules.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src data: 'sha256-{digest}'; style-src data:; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    start = _data_url(".js", 'import "main.js";')
    scripts = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'  <script type="importmap">{modules}</script>\n'
        f'  <script type="module" src="{start}"></script>\n'
        f'  <script type="application/json" id="saved">{data}</script>'
    )
    page = _ASSET.sub(lambda found: _data_url(found[1], _read(found[1])), _read("index.html"))
    return page.replace(_SCRIPT, scripts)


def page_of_address(session: Session, address: str) -> str:
    """Run what an address shows, and give its page."""
    before, mark, after = address.strip().partition("#")
    query = after if mark or "://" in before else before
    try:
        view = dict(parse_qsl(query, strict_parsing=True))
    except ValueError:
        raise InputError(
            f"--view {quote(address)}: give an address of the dashboard, or what follows its #, "
            "as in 'seed=7&router=ecmp,spray&seeds=64'"
        ) from None
    if view.setdefault("scenario", session.fingerprint) != session.fingerprint:
        raise InputError(
            "--view: the address is of another scenario, or of other --set values; give those "
            "that its page shows, or take scenario=... out of it"
        )

    def whole(name: str) -> int | None:
        if name in view and not re.fullmatch("[0-9]{1,20}", view[name]):
            raise InputError(f"--view: {name}={quote(view[name])} is not a whole number")
        return int(view[name]) if name in view else None

    router, point = view.get("router", session.first_routers), whole("point") or 0
    run, seeds = TraceTask(session.plan(1, router, whole("seed"), point), 1, point), None
    if (count := whole("seeds")) is not None:
        first = whole("first") if "first" in view else whole("seed")
        seeds = RowsTask(session.plan(count, router, first, point), 2, point)
    for task in filter(None, (run, seeds)):
        task.work()
    view.pop("stopped", None)
    return saved_page(session, run, seeds, urlencode(view))


def _modules() -> Iterator[tuple[str, str]]:
    """A data URL has no folder, so each module imports the others by their names in the map."""
    for path in sorted(STATIC.rglob("*.js")):
        name = path.relative_to(STATIC).as_posix()
        yield name, _data_url(name, _by_name(name))


def _by_name(name: str) -> str:
    folder = posixpath.dirname(name)
    return _IMPORT.sub(
        lambda found: posixpath.normpath(posixpath.join(folder, found[0])), _read(name)
    )


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _data_url(name: str, text: str) -> str:
    kind = _TYPES[name[name.rindex(".") :]]
    return f"data:{kind};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"
