"""POST events as JSON from a background thread, so that a slow or unreachable receiver never blocks the video."""

import html
import json
import logging
import threading
import time
import urllib.request
from base64 import b64encode
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from queue import Queue
from typing import Any, Self
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from livefaces import __version__
from livefaces.config import ANY_CERTIFICATE, Config, check_password_escaping
from livefaces.errors import format_count
from livefaces.media.tls import create_tls_context, format_certificate_error
from livefaces.outputs.base import Output, SourceEvent
from livefaces.outputs.serialization import JsonObject, serialize_source_event, serialize_visit_event
from livefaces.tracking.visit import VisitEvent

MAX_QUEUED_EVENTS = 1000
# The HTTP 4xx statuses that are retried, in addition to every 5xx status. A retry would not change any other status.
RETRYABLE_STATUS_CODES = {408, 425, 429}

# The delay between attempts doubles from the initial value up to the maximum.
INITIAL_RETRY_DELAY_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 10.0
# The time after an event during which its delivery is retried. A receiving server takes about a minute to restart.
DELIVERY_TIMEOUT_SECONDS = 300.0
REQUEST_TIMEOUT_SECONDS = 4.0
FLUSH_TIMEOUT_SECONDS = 3.0  # The time allowed for sending the queued events at shutdown.

_MARKDOWN_ESCAPES = {ord(character): "\\" + character for character in "\\*_~`|[]<>#"}

log = logging.getLogger(__name__)


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """A handler that refuses redirects. urllib would follow one with an empty GET and report the event as delivered."""

    def redirect_request(self, *args: Any) -> None:
        return None


class Webhook(Output):
    """An output that posts each visit event and camera event to `address`, in order."""

    def __init__(self, address: str, certificate: str | None = None) -> None:
        # Constructing a `Config` validates both `address` and `certificate`.
        trusted_certificate = Config(webhook=address, certificate=certificate).certificate
        # The setting `certificate: any` (no TLS verification) is meant for local cameras. Webhooks ignore it, because
        # it could expose the secret in an internet webhook's URL.
        if trusted_certificate == ANY_CERTIFICATE:
            trusted_certificate = None
        https_handler = urllib.request.HTTPSHandler(context=create_tls_context(trusted_certificate))
        self._opener = urllib.request.build_opener(_NoRedirectHandler, https_handler)
        check_password_escaping(address)
        url_parts = urlsplit(address)
        credentials, _, host = url_parts.netloc.rpartition("@")
        self._url = url_parts._replace(netloc=host).geturl()
        # Discord rejects urllib's default user agent.
        self._headers = {"Content-Type": "application/json", "User-Agent": f"livefaces/{__version__}"}
        if credentials:
            self._headers["Authorization"] = "Basic " + b64encode(unquote(credentials).encode()).decode()
        # Each queue item is an event's delivery deadline (`time.monotonic`) and JSON payload.
        # None stops the sender thread.
        self._event_queue: Queue[tuple[float, JsonObject] | None] = Queue()
        self._next_attempt_time = 0.0
        self._abort_event = threading.Event()
        self._sender_thread = threading.Thread(target=self._send_queued_events, daemon=True)

    def __enter__(self) -> Self:
        self._sender_thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._event_queue.put(None)
        self._sender_thread.join(FLUSH_TIMEOUT_SECONDS)
        if self._sender_thread.is_alive():
            log.warning(f"webhook: dropped {format_count(self._event_queue.qsize(), 'event')} still unsent at the end")
        self._abort_event.set()

    def on_visit(self, event: VisitEvent) -> None:
        self._enqueue_event(serialize_visit_event(event), event.message)

    def on_source(self, event: SourceEvent) -> None:
        if event.kind in ("lost", "back"):
            self._enqueue_event(serialize_source_event(event), event.message)

    def _enqueue_event(self, payload: JsonObject, message: str) -> None:
        if self._event_queue.qsize() < MAX_QUEUED_EVENTS:
            deadline = time.monotonic() + DELIVERY_TIMEOUT_SECONDS
            chat_fields = _build_chat_fields(f"{payload['camera'] or payload['source']}: {message}")
            self._event_queue.put((deadline, payload | chat_fields))
        else:
            _log_dropped_event(payload, f"{MAX_QUEUED_EVENTS} are waiting already")

    def _send_queued_events(self) -> None:
        for deadline, payload in iter(self._event_queue.get, None):
            if failure_reason := self._post_with_retries(payload, deadline):
                _log_dropped_event(payload, failure_reason)

    def _post_with_retries(self, payload: JsonObject, deadline: float) -> str | None:
        """POST `payload`, retrying until `deadline`. Return the reason for a failure, or None on success or shutdown.

        The reason never quotes an exception message, because some contain the URL and therefore its secret.
        """
        retry_delay_seconds = INITIAL_RETRY_DELAY_SECONDS
        failure_reason = "the receiver has been failing"
        while self._next_attempt_time < deadline:
            if self._abort_event.wait(max(self._next_attempt_time - time.monotonic(), 0)):
                return None
            try:
                request = urllib.request.Request(self._url, json.dumps(payload).encode(), self._headers)
                self._opener.open(request, timeout=REQUEST_TIMEOUT_SECONDS).close()
                return None
            except HTTPError as response:
                with response:
                    failure_reason = f"the answer was {response.code}"
                    retry_after_seconds = _parse_retry_after(response.headers["Retry-After"])
                if response.code < 500 and response.code not in RETRYABLE_STATUS_CODES:
                    break
            except (OSError, HTTPException, ValueError) as error:
                underlying_error = getattr(error, "reason", error)
                if certificate_error := format_certificate_error(underlying_error, remedy="a file that holds it"):
                    return certificate_error
                failure_reason = getattr(underlying_error, "strerror", None) or "no answer"
                retry_after_seconds = 0
            self._next_attempt_time = time.monotonic() + max(retry_delay_seconds, retry_after_seconds)
            retry_delay_seconds = min(2 * retry_delay_seconds, MAX_RETRY_DELAY_SECONDS)
        return failure_reason


def _parse_retry_after(header: str | None) -> float:
    """Return the delay in seconds from a Retry-After `header`, which is a number or an HTTP date, or else 0."""
    with suppress(ValueError):
        return float(header or 0)
    with suppress(ValueError):
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    return 0


def _build_chat_fields(message: str) -> JsonObject:
    """Return `message` escaped for Slack, which displays `text`, and for Discord, which displays `content`."""
    # A zero-width space after each @ prevents a name from being parsed as a mention.
    message = message.replace("@", "@\u200b")
    return {
        "text": html.escape(message, quote=False),
        "content": message.translate(_MARKDOWN_ESCAPES),
        "allowed_mentions": {"parse": []},
    }


def _log_dropped_event(payload: JsonObject, reason: str) -> None:
    log.warning(f"webhook: dropped the {payload['event']} event of {payload['camera'] or payload['source']}: {reason}")
