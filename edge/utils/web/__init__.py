"""Web serving for the dashboard and the preview. An app listens on loopback only, or requires a password."""

import hmac
import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, abort, request
from waitress.server import create_server

from edge.utils.errors import ConfigError, summarize_error

_MIN_PASSWORD_LENGTH = 8
_WRONG_PASSWORD_DELAY_S = 0.3
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_web_app(import_name: str) -> Flask:
    """Return a Flask app with the templates and static files of `import_name`, and the shared page layout and style."""
    app = Flask(import_name)
    app.register_blueprint(Blueprint("shared", __name__, "static", "/shared", template_folder="templates"))
    return app


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def add_access_control(app: Flask, password: str | None) -> None:
    """Make `app` require `password`, or else a loopback Host header, reject cross-site forms, and send CSP headers."""

    @app.before_request
    def check_access() -> Response | None:
        # Another site can resolve its own name to 127.0.0.1 (DNS rebinding), or post a form from the user's browser.
        if not password and not _is_loopback(urlsplit(f"//{request.host}").hostname):
            abort(403, "Without a password, this page answers only as localhost.")
        if request.method == "POST" and urlsplit(request.origin or request.host_url).netloc != request.host:
            abort(403, "That form is from another site.")
        request_password = request.authorization and request.authorization.password
        if password and not hmac.compare_digest((request_password or "").encode(), password.encode()):
            if request_password:
                time.sleep(_WRONG_PASSWORD_DELAY_S)
            return Response(
                "Give the password, with any user name.",
                401,
                {"WWW-Authenticate": 'Basic charset="UTF-8", realm="teawatch"'},
            )
        return None

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response


def parse_listen_address(address: str, password: str | None) -> tuple[str, int]:
    """Return the host and port of `address`, which is PORT or ADDRESS:PORT. Only loopback needs no `password`."""
    host, _, port = address.strip().rpartition(":")
    try:
        host = str(ipaddress.ip_address(host.strip("[]").replace("localhost", "") or "127.0.0.1"))
        if int(port) not in range(2**16):
            raise ValueError
    except ValueError:
        raise ConfigError("Write --listen as PORT or ADDRESS:PORT, such as 0.0.0.0:8080.") from None
    if password is not None and len(password) < _MIN_PASSWORD_LENGTH:
        raise ConfigError(f"The page's password is too short. Use {_MIN_PASSWORD_LENGTH} characters or more.")
    if not (password or _is_loopback(host)):
        raise ConfigError(f"On {host}, anyone on the network could see the page. Add --password-file.")
    return host, int(port)


@contextmanager
def serve_app(app: Flask, address: str, password: str | None) -> Iterator[str]:
    """Serve `app` on `address` from a background thread during the block, with access control. Yield its URL."""
    host, port = parse_listen_address(address, password)
    add_access_control(app, password)
    logging.getLogger("waitress").setLevel(logging.ERROR)
    try:
        server: Any = create_server(
            app, host=host, port=port, threads=8, max_request_body_size=100_000, ident="teawatch"
        )
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {address}: {summarize_error(error)}. Choose another with --listen."
        ) from None
    threading.Thread(target=server.run, name="web", daemon=True).start()
    try:
        yield f"http://{_format_url_host(host)}:{server.effective_port}/"
    finally:
        server.trigger.pull_trigger(server.close)


def _format_url_host(host: str) -> str:
    if ipaddress.ip_address(host).is_unspecified:
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host
