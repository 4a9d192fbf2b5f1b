"""The web monitor: pages rendered from the log, for the one user who has the token."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import urlencode

import flask
from flask import abort, g, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from eventflow.audit.sql import run_query
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.refs import anchor_of, seq_at, stage_at, worker_named
from eventflow.store import trees
from eventflow.store.history import History
from eventflow.ui import pages, stored_content
from eventflow.ui.event_lines import NEWS
from eventflow.ui.history_index import HistoryIndex

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_PAGE_ROWS = 200
_KINDS = {str(kind.__struct_config__.tag): kind for kind in ev.EVENT_TYPES}
_EXAMPLE = "SELECT seq, stage, parent, score, summary FROM stages"
views = flask.Blueprint("views", __name__)


def _page(name: str, **values: Any) -> str:
    return pages.render(name, g.index, g.state, g.now, root=request.script_root, **values)


@views.before_request
def _catch_up() -> None:
    g.state, g.now = g.index.present()


@views.errorhandler(EventflowError)
def _explain(error: EventflowError) -> tuple[str, int]:
    return _page("base", problem=str(error)), 404


@views.get("/")
def overview() -> str:
    return _page("overview", news=islice(g.index.latest(g.state.seq + 1, NEWS), 8))


@views.get("/lineage")
def lineage() -> str:
    return _page("lineage")


@views.get("/stage/<int:number>")
def stage(number: int) -> str:
    found = stage_at(g.state, f"stage:{number}")
    assert found is not None
    changes = stored_content.changes(
        g.history, (g.state.stage(found.parent) or g.state.start).tree, found.tree
    )
    return _page("stage", stage=found, gate=g.history.event(found.seq), changes=changes)


@views.get("/event/<int:seq>")
def moment(seq: int) -> str:
    then = g.index.state_at(seq_at(g.state, f"event:{seq}"))
    event = g.history.event(seq)
    worker = worker_named(then, request.args.get("worker") or event.worker or "w0")
    tree = anchor_of(then, worker).tree
    prompt = stored_content.prompt_at(g.history, seq, worker.name)
    # A rewind to an event takes the workspace of that event's own worker.
    sql = "SELECT seq FROM events WHERE seq <= ? AND (worker = ? OR worker IS NULL) ORDER BY seq DESC LIMIT 1"
    anchor = f"event:{g.history.db.query(sql, (seq, worker.name))[0][0]}"
    return _page("moment", then=then, event=event, worker=worker, tree=tree, prompt=prompt, anchor=anchor)


@views.get("/events")
def events() -> str:
    words, tag, worker = (request.args.get(name, "").strip() for name in ("q", "type", "worker"))
    kinds = [_KINDS[tag]] if tag in _KINDS else [kind for kind in ev.EVENT_TYPES if kind is not ev.Heartbeat]
    before = max(min(request.args.get("before", g.state.seq + 1, int), g.state.seq + 1), 0)
    found = list(islice(g.index.latest(before, kinds, words, worker), _PAGE_ROWS + 1))
    asked = {"q": words, "type": tag, "worker": worker}
    older = None
    if len(found) > _PAGE_ROWS:
        next_seq, _ = found.pop()
        older = urlencode(asked | {"before": next_seq + 1})
    return _page("events", found=found, asked=asked, older=older, tags=sorted(_KINDS))


@views.get("/sql")
def sql() -> str:
    query = request.args.get("q") or _EXAMPLE
    try:
        return _page("sql", query=query, table=run_query(g.history.db.path, query, max_rows=500, timeout_s=5))
    except EventflowError as error:
        return _page("sql", query=query, refusal=str(error))


@views.get("/files/<tree>")
def files(tree: str) -> Response | str:
    path = request.args.get("path", ".")
    if (entry := trees.lookup(g.history.blobs, tree, path)) is None:
        raise EventflowError(f"That workspace has no {path}.")
    file = stored_content.File(path, entry)
    if "picture" in request.args and file.picture:
        # An SVG runs nothing as an <img>. Opened directly, it is sandboxed and downloaded.
        headers = {"Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'"}
        headers["Content-Disposition"] = "attachment"
        return Response(g.history.blobs.get(entry.hash, 32 << 20), headers=headers, mimetype=file.picture)
    return _page("file", tree=tree, file=file)


def create_app(index: HistoryIndex, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=pages.STATIC)
    app.register_blueprint(views)
    guard(app, token)

    @app.before_request
    def provide() -> None:
        g.index = index
        g.history = index.history

    return app


def guard(app: flask.Flask, token: str) -> None:
    """Admit only the user who has the token, and let no page load anything from elsewhere."""

    @app.before_request
    def admit() -> Response | None:
        # An SSH tunnel may change the port. Cookies ignore ports, so each monitor names its own.
        if request.host.partition(":")[0] not in ("127.0.0.1", "localhost"):
            abort(403, "The monitor answers only at 127.0.0.1 and localhost.")
        cookie = f"eventflow-{request.environ['SERVER_PORT']}"
        asked = request.args.to_dict()
        given = asked.pop("token", None)
        if not secrets.compare_digest((given or request.cookies.get(cookie, "")).encode(), token.encode()):
            abort(403, "Open the whole address that `eventflow ui` printed, with its token.")
        if given:
            path = request.script_root + request.path
            response = flask.redirect(f"{path}?{urlencode(asked)}" if asked else path)
            response.set_cookie(cookie, token, httponly=True, samesite="Lax")
            return response
        return None

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.setdefault("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update({"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"})
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        return response


def serve(history: History, port: int, announce: Callable[[str], None]) -> None:
    index = HistoryIndex(history)
    state, _ = index.present()

    def prepare_slider() -> None:
        with suppress(Exception):  # A page that needs these events says what is wrong with them.
            index.state_at(state.seq)

    threading.Thread(target=prepare_slider, daemon=True).start()
    listen(lambda token: create_app(index, token), port, announce)


def listen(app_for: Callable[[str], flask.Flask], port: int, announce: Callable[[str], None]) -> None:
    """Serve the app made for a new token, until the process is interrupted. Port 0 is any free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise EventflowError(
            f"Cannot listen on port {port}: {error.strerror}. Give another --port."
        ) from None
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(app_for(token), sockets=[listener])
    announce(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
    server.run()
