"""The Flask application and its HTTP server, with token authentication and error responses."""

import logging
import mimetypes
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from cheroot import wsgi
from cheroot.server import HTTPConnection
from flask import Blueprint, Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from livefaces.app.web import attendance_api, changes_api, live_api, people_api, visits_api
from livefaces.app.web.protocol import MAX_UPLOAD_BYTES, TOO_LARGE_MESSAGE, InMemoryRequest, JsonResponse
from livefaces.errors import LivefacesError, NotFoundError, format_error
from livefaces.file_io import create_private_directory, write_atomic
from livefaces.outputs.serialization import JsonObject
from livefaces.people import People
from livefaces.session import Session

TOKEN_BYTES = 24  # random bytes in the access token, which is 32 characters in Base64
# The number of HTTP handler threads. Each queued upload blocks one, and frame requests still need a free one.
WORKER_THREAD_COUNT = 48
MAX_HEADER_BYTES = 2**18
DRAIN_CHUNK_BYTES = 2**16
# Timeouts for idle HTTP connections. Browsers open connections speculatively and leave them idle, so the timeout at
# shutdown is much shorter.
IDLE_TIMEOUT_SECONDS = 60
SHUTDOWN_TIMEOUT_SECONDS = 1
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # keeps the page URL, which contains the access token, from other sites
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # keeps face images out of the browser's disk cache
    "X-Accel-Buffering": "no",  # keeps face images out of nginx's temporary files
}


def create_app(session: Session, people: People, token: str) -> Flask:
    """Return the Flask application for `session` and `people`. Every request must carry `token`."""
    # The Windows registry may map these suffixes to text/plain, which browsers reject for scripts and style sheets.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app = Flask(__name__)
    app.request_class = InMemoryRequest
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    app.register_blueprint(_build_api_blueprint(session, people))
    app.after_request(_finalize_response)
    app.register_error_handler(HTTPException, _handle_http_error)
    for error_type in LivefacesError, OSError, MemoryError:
        app.register_error_handler(error_type, _handle_application_error)

    @app.before_request
    def authorize_request() -> None:
        # The token is not a cookie, which a browser would also send with cross-site requests and to other local ports.
        url_token = (request.view_args or {}).get("token") or request.args.get("token")
        request_token = url_token or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(request_token.encode(), token.encode()):
            abort(401, "The token is missing or wrong. Open the link that `livefaces serve` printed.")
        # Script files skip the cross-origin check: a JavaScript import cannot add a header, and they hold no secret.
        if request.endpoint != "get_script" and _is_cross_origin_request():
            abort(403, "Other sites may not use livefaces.")

    @app.get("/")
    def get_index_page() -> str:
        return render_template("index.html", token=token, max_upload_bytes=MAX_UPLOAD_BYTES)

    # The token is in the path because a module's relative imports inherit its path but not its query string.
    @app.get("/scripts/<token>/<file_name>")
    def get_script(token: str, file_name: str) -> Response:
        return app.send_static_file(file_name)

    return app


def _build_api_blueprint(session: Session, people: People) -> Blueprint:
    api = Blueprint("api", __name__, url_prefix="/api")
    live_api.register_live_routes(api, session, people)
    live_api.register_enrolment_routes(api, session, people.live)
    people_api.register_people_routes(api, people)
    people_api.register_sample_routes(api, people)
    people_api.register_stranger_routes(api, people)
    people_api.register_question_routes(api, people)
    changes_api.register_change_routes(api, people)
    visits_api.register_visit_routes(api, people)
    visits_api.register_correction_routes(api, people)
    attendance_api.register_attendance_routes(api, people)
    return api


def _is_cross_origin_request() -> bool:
    """Return whether a page on another origin sent the current request.

    A proxy may rewrite `Host`, so if `Origin` does not match it, the browser's `Sec-Fetch-Site` header decides.
    Browsers omit that header over plain HTTP, so the page sends `Livefaces-Site` as a fallback. Another origin could
    add that header only if this server allowed it through CORS.
    """
    if not request.origin or urlsplit(request.origin).netloc == request.host:
        return False
    return request.headers.get("Sec-Fetch-Site", request.headers.get("Livefaces-Site")) != "same-origin"


def _finalize_response(response: Response) -> Response:
    """Add `SECURITY_HEADERS` to `response`, and drain any unread request body."""
    response.headers.update(SECURITY_HEADERS)
    if request.content_length and response.status_code != 413:  # status 413 closes the connection instead
        with suppress(OSError):
            # Drain in chunks, because Cheroot would read the rest of a rejected body into memory at once.
            while request.input_stream.read(DRAIN_CHUNK_BYTES):
                pass
    return response


def _handle_http_error(error: HTTPException) -> tuple[JsonObject | str, int]:
    if error.code == 401 and "text/html" in request.accept_mimetypes.values():
        return render_template("no-token.html"), 401
    message = TOO_LARGE_MESSAGE if error.code == 413 else error.description
    return {"error": message}, error.code or 500


def _handle_application_error(error: Exception) -> JsonResponse:
    if isinstance(error, NotFoundError):
        status_code = 404
    elif isinstance(error, LivefacesError):
        status_code = 400
    else:
        status_code = 500
    response_body: JsonObject = {"error": format_error(error)}
    if hasattr(error, "skipped"):
        response_body["skipped"] = list(map(str, error.skipped))
    return response_body, status_code


def load_or_create_token(gallery_directory: Path, *, renew: bool) -> str:
    """Return the access token saved in `gallery_directory`, or create one if none is valid or `renew` is true.

    The token is saved so that a bookmarked link still works after a restart.
    """
    token_path = gallery_directory / ".serve" / "token"
    if not renew:
        with suppress(OSError):
            saved_token = token_path.read_bytes().strip()
            if re.fullmatch(rb"[\w-]{32,}", saved_token):
                return saved_token.decode()
    token = secrets.token_urlsafe(TOKEN_BYTES)
    try:
        create_private_directory(token_path.parent)
        write_atomic(token_path, token.encode())
    except OSError as error:
        if renew and token_path.exists():  # the revoked token would become valid again at the next start
            raise
        logging.getLogger(__name__).warning(f"the link will change at the next start: {format_error(error)}")
    return token


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` (IPv4 or IPv6) and `port`."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        failure_reason = format_error(error).partition(" (")[0]
        raise LivefacesError(f"cannot listen on {host} port {port}: {failure_reason}; try --port or --host") from None


class _Connection(HTTPConnection):
    """A connection that also closes its writer.

    If the client has disconnected, the writer still holds data, and its finalizer would print a traceback.
    """

    def close(self) -> None:
        super().close()
        with suppress(OSError):
            self.wfile.close()


@contextmanager
def run_server(app: Flask, listener: socket.socket) -> Iterator[None]:
    """Serve `app` on `listener` from background threads until the context exits.

    Cheroot does not buffer a request body before the application reads it, so queued uploads use no memory or disk.
    """

    class PreboundServer(wsgi.Server):
        def bind(self, *args: object) -> None:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self.socket = listener

    server = PreboundServer(listener.getsockname()[:2], app, WORKER_THREAD_COUNT, request_queue_size=socket.SOMAXCONN)
    server.ConnectionClass = _Connection
    server.max_request_header_size = MAX_HEADER_BYTES
    server.timeout = IDLE_TIMEOUT_SECONDS
    server.shutdown_timeout = SHUTDOWN_TIMEOUT_SECONDS
    server.prepare()
    try:
        threading.Thread(target=server.serve).start()
        yield
    finally:
        server.stop()  # waits for any request that is modifying the gallery
