"""The web monitor for a folder: its runs side by side, and each run's own pages under /runs/NAME."""

import gc
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import flask
from blake3 import blake3
from flask import request
from werkzeug.wrappers import Response

from eventflow.core.errors import EventflowError
from eventflow.core.units import format_duration
from eventflow.store.database import disk_errors
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.ui import loopback, pages, phrases, run_curves, run_list, server
from eventflow.ui.escaping import printable_value
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.run_list import Listing, Row, Unread

_OPEN_RUNS = 16


class _Runs:
    """The runs under a folder. None is held open, and a halted one is read again only if it changes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: dict[Path, tuple[object, Row]] = {}
        self._by_slug: dict[str, Path] = {}

    def listing(self) -> Listing:
        return Listing.of(map(self._row, self._find()))

    def at(self, slug: str) -> Path:
        if slug not in self._by_slug:
            self._find()
        if path := self._by_slug.get(slug):
            return path
        raise EventflowError(f"There is no run called {slug} under {self._folder}.")

    def name(self, path: Path) -> str:
        return str(path.relative_to(self._folder))

    def slug(self, path: Path) -> str:
        """One segment of an address, which needs no quoting."""
        name = self.name(path)
        plain = re.sub(r"[^A-Za-z0-9._-]+", "-", name)
        return name if plain == name else f"{plain}~{blake3(os.fsencode(name)).hexdigest(4)}"

    def _find(self) -> list[Path]:
        paths = run_list.find_runs(self._folder)
        self._by_slug = {self.slug(path): path for path in paths}
        return paths

    def _row(self, path: Path) -> Row | Unread:
        version = _version(path)
        if (known := self._rows.get(path)) and known[0] == version:
            return known[1]
        row = run_list.attempt(path, run_list.read_row)
        if isinstance(row, Row) and row.now != "running":  # A crash writes nothing.
            self._rows[path] = version, row
        return row


def _log(path: Path) -> Path:
    return RunFolder(path).database if os.path.isdir(path) else path


def _version(path: Path) -> object:
    """It changes with any write to the log. A reader may make an empty WAL, which does not count."""
    version = []
    for file in (_log(path), Path(f"{_log(path)}-wal")):
        with suppress(OSError):
            if (found := file.stat()).st_size:
                version.append((found.st_ino, found.st_size, found.st_mtime_ns))
    return version


def create_app(folder: Path, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=pages.STATIC)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": printable_value}
    loopback.guard(app, token)
    runs = _Runs(folder)
    app.jinja_env.globals.update(folder=str(folder), runs=runs, differences=run_list.differences)
    app.jinja_env.globals.update(charts_of=run_curves.charts_of)
    app.jinja_env.filters.update(cost=phrases.format_cost, count=phrases.count, duration=format_duration)

    @lru_cache(_OPEN_RUNS)
    def monitor(path: Path, inode: int) -> flask.Flask:
        """With the inode in the key, a run that takes another's place gets a monitor of its own."""
        gc.collect()  # This closes the logs of dropped monitors, once no request uses them.
        return server.create_app(HistoryIndex(History.open(path)), token, runs.name(path))

    @app.get("/")
    def side_by_side() -> str:
        listing = runs.listing()
        rows = [row for group in listing.groups.values() for row in group]
        version = blake3(ascii(listing).encode()).hexdigest(8)
        return flask.render_template("runs.html", listing=listing, rows=rows, version=version)

    @app.get("/runs/<slug>/", defaults={"page": ""})
    @app.get("/runs/<slug>/<path:page>")
    def one_run(slug: str, page: str) -> Response:
        path = runs.at(slug)
        with disk_errors(path):
            inode = _log(path).stat().st_ino
        root = f"/runs/{slug}"
        inside = {"SCRIPT_NAME": root, "PATH_INFO": request.environ["PATH_INFO"].removeprefix(root)}
        return Response.from_app(monitor(path, inode), request.environ | inside)

    @app.errorhandler(EventflowError)
    def explain(error: EventflowError) -> tuple[str, int]:
        return flask.render_template("runs.html", problem=str(error)), 404

    return app


def serve(folder: Path, port: int, announce: Callable[[str], None]) -> None:
    if not run_list.find_runs(folder):
        raise EventflowError(f"There is no run under {folder.absolute()}. Give a run, or a folder of runs.")
    loopback.listen(lambda token: create_app(folder, token), port, announce)
