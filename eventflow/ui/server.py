"""The web monitor: the routes of one run's pages."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import flask
from flask import g, request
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
from eventflow.ui.loopback import guard, listen
from eventflow.ui.passages import on_its_own
from eventflow.ui.search import Hit, Query
from eventflow.ui.slider import destination
from eventflow.ui.transcript import Transcript

_PAGE_STEPS = 25
_KINDS = sorted(str(kind.__struct_config__.tag) for kind in ev.EVENT_TYPES)
_EXAMPLE = "SELECT stage, parent, score, gain, cost, seconds, summary FROM stages"
# Those of docs/sql.md.
_QUESTIONS = dict(
    re.findall(r"-- (.*?)\n(.*?;)\n", Path(__file__).with_name("questions.sql").read_text("utf-8"), re.DOTALL)
)
views = flask.Blueprint("views", __name__)


def _page(name: str, **values: Any) -> str:
    return pages.render(
        name, g.index, g.state, g.now, root=request.script_root, run_name=g.run_name, **values
    )


@views.before_request
def _catch_up() -> None:
    g.state, g.now = g.index.present()


@views.errorhandler(EventflowError)
def _explain(error: EventflowError) -> tuple[str, int]:
    return _page("base", problem=str(error)), 404


@views.get("/")
def overview() -> str:
    news = (Hit(seq, event) for seq, event in g.index.latest(g.state.seq + 1, NEWS))
    if g.now == "ended":  # The claim's measurements have a table by now, and would crowd out all else.
        news = (
            hit for hit in news if not (isinstance(hit.event, ev.Measured) and hit.event.purpose == "claim")
        )
    return _page("overview", news=list(islice(news, 8)))


@views.get("/lineage")
def lineage() -> str:
    return _page("lineage")


@views.get("/pulse")
def pulse() -> str:
    """The top of every page, for those that need nothing else brought up to date."""
    return _page("base", watched=request.args.get("page"))


@views.get("/stage/<int:number>")
def stage(number: int) -> str:
    found = stage_at(g.state, f"stage:{number}")
    assert found is not None
    return attempt(found.evaluation_seq)


@views.get("/attempt/<int:seq>")
def attempt(seq: int) -> str:
    for record in g.index.verdicts:
        if record.gate.evaluation_seq == seq and record.seq <= g.state.seq:
            return _page("stage", record=record, stage=g.state.stage(record.gate.stage))
    raise EventflowError(f"Event {seq} is no submission that the gate has judged.")


@views.get("/branch")
def latest_branch() -> Response:
    """The branch that made the best stage or, while the run is live, the end of the newest."""
    best = g.state.best
    number = best.branch if best and g.now != "running" else max(len(g.state.branches), 1)
    step = "last" if g.now == "running" else None
    return flask.redirect(flask.url_for(".branch", number=number, step=step))


@views.get("/branch/<int:number>")
def branch(number: int) -> Response | str:
    transcript = Transcript(g.history, g.state, number)
    if request.args.get("step") == "last":
        return _to_step(number, len(transcript))
    wanted = request.args.get("step", 1, int)
    first = (min(max(wanted, 1), len(transcript)) - 1) // _PAGE_STEPS * _PAGE_STEPS + 1
    steps = [transcript.step(one) for one in range(first, min(first + _PAGE_STEPS, len(transcript) + 1))]
    return _page("branch", transcript=transcript, steps=steps)


@views.get("/step/<int:seq>")
def step(seq: int) -> Response:
    """An event's place in its transcript."""
    then = g.index.state_at(seq_at(g.state, f"event:{seq}"))
    number = worker_named(then, g.history.event(seq).worker or "w0").branch or 1
    return _to_step(number, Transcript(g.history, g.state, number).number_at(seq))


def _to_step(branch: int, step: int) -> Response:
    return flask.redirect(flask.url_for(".branch", number=branch, step=step, _anchor=f"step-{step}"))


@views.get("/event/last")
def latest_moment() -> Response:
    return flask.redirect(flask.url_for(".moment", seq=g.state.seq))


@views.get("/event/<int:seq>")
def moment(seq: int) -> str:
    seq = seq_at(g.state, f"event:{seq}")
    chosen = request.args.get("worker", "")
    if jump := request.args.get("jump"):
        seq = destination(g.history, jump, seq, g.state.seq, chosen)
    then = g.index.state_at(seq)
    event = g.history.event(seq)
    worker = worker_named(then, chosen or event.worker or "w0")
    transcript = Transcript(g.history, g.state, worker.branch) if worker.branch else None
    # A rewind to an event takes the workspace of that event's own worker.
    sql = "SELECT seq FROM events WHERE seq <= ? AND (worker = ? OR worker IS NULL) ORDER BY seq DESC LIMIT 1"
    return _page(
        "moment",
        then=then,
        event=event,
        passages=on_its_own(g.history, event),
        worker=worker,
        step=transcript.step(transcript.number_at(seq)) if transcript else None,
        tree=anchor_of(then, worker).tree,
        prompt=stored_content.prompt_at(g.history, seq, worker.name),
        anchor=f"event:{g.history.db.query(sql, (seq, worker.name))[0][0]}",
    )


@views.get("/events")
def events() -> str:
    def bound(name: str) -> int | None:
        given = request.args.get(name, type=int)
        return None if given is None else max(min(given, g.state.seq + 1), 0)

    asked = {
        name: request.args.get(name, "").strip() for name in ("q", "type", "worker", "failures", "order")
    }
    query = Query(
        words=asked["q"],
        type=asked["type"] if asked["type"] in _KINDS else "",
        worker=asked["worker"],
        failures=bool(asked["failures"]),
        oldest_first=asked["order"] == "oldest",
        before=bound("before"),
        after=bound("after"),
    )
    results = g.index.search.find(query, g.state.seq)
    onward = None
    if results.more:
        onward = urlencode(asked | {"after" if query.oldest_first else "before": results.hits[-1].seq})
    return _page("events", results=results, query=query, onward=onward, tags=_KINDS)


@views.get("/sql")
def sql() -> str:
    query = request.args.get("q") or _EXAMPLE
    try:
        table = run_query(g.history.db.path, query, max_rows=500, timeout_s=5)
    except EventflowError as error:
        return _page("sql", query=query, questions=_QUESTIONS, refusal=str(error))
    return _page("sql", query=query, questions=_QUESTIONS, table=table)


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
    if "download" in request.args and entry.kind == "file":
        return _download(file)
    return _page("file", tree=tree, file=file)


def _download(file: stored_content.File) -> Response:
    pieces = g.history.blobs.stream(file.entry.hash)
    first = next(pieces)  # Content that was dropped gets a page that says so, and not an empty file.
    name = quote(Path(file.path).name, errors="replace")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(file.entry.size),
    }
    return Response(chain([first], pieces), headers=headers, mimetype="application/octet-stream")


def create_app(index: HistoryIndex, token: str, run_name: str = "") -> flask.Flask:
    """`run_name` is for a run that is one of a folder's."""
    app = flask.Flask(__name__, static_folder=pages.STATIC)
    app.register_blueprint(views)
    guard(app, token)

    @app.before_request
    def provide() -> None:
        g.index = index
        g.history = index.history
        g.run_name = run_name

    return app


def serve(history: History, port: int, announce: Callable[[str], None]) -> None:
    index = HistoryIndex(history)
    state, _ = index.present()

    def prepare_slider() -> None:
        with suppress(Exception):  # A page that needs these events says what is wrong with them.
            index.state_at(state.seq)

    threading.Thread(target=prepare_slider, daemon=True).start()
    listen(lambda token: create_app(index, token), port, announce)
