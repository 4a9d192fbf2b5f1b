"""Serving an app on loopback, to the one user who has the token."""

import logging
import secrets
import socket
from collections.abc import Callable
from urllib.parse import urlencode

import flask
from flask import abort, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from eventflow.core.errors import EventflowError

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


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
