"""An MQTT client. Network I/O runs in paho's thread, so an unreachable broker never blocks the caller."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

lazy from paho.mqtt.client import Client
lazy from paho.mqtt.enums import CallbackAPIVersion

from livefaces.addresses import redact_address
from livefaces.errors import LivefacesError, UsageError
from livefaces.media.tls import create_tls_context, format_certificate_error

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}

# The MQTT keepalive interval. After 1.5 intervals without a packet, the broker disconnects the client and publishes its
# "offline" last will.
KEEPALIVE_SECONDS = 10
MAX_RECONNECT_DELAY_SECONDS = 10
FLUSH_TIMEOUT_SECONDS = 1.0  # How long `close` waits for the broker to acknowledge the "offline" status.

type MessageHandlers = dict[str, Callable[[bytes], None]]  # Maps an MQTT topic to its payload callback.

log = logging.getLogger(__name__)


class MqttClient:
    """A client that caches its retained messages and republishes them on reconnection, in case the broker restarted."""

    def __init__(self, address: str, certificate: str | None, status_topic: str, handlers: MessageHandlers) -> None:
        try:
            self._client = client = Client(CallbackAPIVersion.VERSION2)
        except ModuleNotFoundError:
            raise LivefacesError('mqtt needs its extra; in the checkout, run: pip install ".[mqtt]"') from None
        self._redacted_address = redact_address(address)
        self._status_topic = status_topic
        self._handlers = handlers | {status_topic: self._on_status}
        self._retained_payloads = {status_topic: "online"}
        self._lock = threading.Lock()
        self._error_message: str | None = None
        # Whether the topics are subscribed. Publishing earlier would overwrite the previous process's retained
        # messages before they are read.
        self._has_subscribed = False
        client.will_set(status_topic, "offline", retain=True)
        client.reconnect_delay_set(max_delay=MAX_RECONNECT_DELAY_SECONDS)
        _configure_connection(client, address, certificate)
        client.on_connect = self._on_connect
        client.on_connect_fail = client.on_disconnect = self._on_connection_error
        client.on_message = self._on_message

    def open(self) -> None:
        """Start the network thread, which connects and reconnects in the background."""
        self._client.loop_start()

    def close(self) -> None:
        """Publish the "offline" status and disconnect."""
        # Remove the callbacks, so that the deliberate disconnection is not logged as an error.
        self._client.on_connect_fail = self._client.on_disconnect = None
        self._retained_payloads[self._status_topic] = "offline"
        with suppress(RuntimeError):  # paho raises RuntimeError if the client is not connected.
            message_info = self._client.publish(self._status_topic, "offline", qos=1, retain=True)
            message_info.wait_for_publish(FLUSH_TIMEOUT_SECONDS)
        self._client.disconnect()

    def publish_retained(self, topic: str, payload: str) -> None:
        """Publish `payload` as the retained message of `topic` if it has changed. An empty `payload` deletes it."""
        with self._lock:
            if self._retained_payloads.get(topic) != payload:
                self._retained_payloads[topic] = payload
                if self._has_subscribed:
                    self._client.publish(topic, payload, retain=True)

    def publish_event(self, topic: str, payload: str) -> None:
        """Publish `payload` now, or drop it if disconnected: a late event would trigger automations wrongly."""
        if self._client.is_connected():
            # Use QoS 0, because with a higher QoS paho would resend the event on reconnection.
            self._client.publish(topic, payload, qos=0)

    def republish_retained(self) -> None:
        with self._lock:
            for topic, payload in self._retained_payloads.items():
                self._client.publish(topic, payload, retain=True)

    def _on_connect(self, client: Any, userdata: object, flags: object, reason_code: Any, properties: object) -> None:
        if reason_code.is_failure:
            self._log_connection_error(f"refused: {reason_code}")
            return
        if self._error_message:
            log.warning(f"{self._redacted_address}: connected")
        self._error_message = None
        client.subscribe([(topic, 0) for topic in self._handlers])
        self._has_subscribed = True
        self.republish_retained()

    def _on_connection_error(self, *callback_args: object) -> None:
        # paho does not pass the exception to its callback, but runs the callback in the `except` block, so
        # `sys.exception()` returns the exception.
        self._log_connection_error(format_certificate_error(sys.exception()))

    def _on_message(self, client: Any, userdata: object, message: Any) -> None:
        self._handlers[message.topic](bytes(message.payload))

    def _on_status(self, payload: bytes) -> None:
        """Restore the "online" status if the last will of a timed-out connection arrives after reconnection."""
        if payload == b"offline" and self._retained_payloads[self._status_topic] == "online":
            self.republish_retained()

    def _log_connection_error(self, cause: str | None) -> None:
        """Log `cause` unless it repeats the previous error. None means that the cause is unknown."""
        error_message = cause or self._error_message or "no connection"
        if error_message != self._error_message:
            log.warning(f"{self._redacted_address}: {error_message}; still trying")
        self._error_message = error_message


def _configure_connection(client: Any, address: str, certificate: str | None) -> None:
    """Set the credentials, TLS context, host and port of `client` from `address`, without connecting yet."""
    scheme, _, address_without_scheme = address.partition("://")
    # `urlsplit` cannot separate the credentials, because a password may contain # or ?.
    credentials, _, host_and_path = address_without_scheme.rpartition("@")
    if credentials:
        client.username_pw_set(*map(unquote, credentials.split(":", 1)))
    if scheme == "mqtts":
        client.tls_set_context(create_tls_context(certificate))
    try:
        url_parts = urlsplit(f"//{host_and_path}")
        # Validate the host name here, because an invalid one would crash the network thread.
        host = (url_parts.hostname or "").encode("idna").decode()
        client.connect_async(host, url_parts.port or DEFAULT_PORTS[scheme], KEEPALIVE_SECONDS)
    except ValueError:
        raise UsageError("mqtt has no valid host and port; use an address such as mqtt://localhost:1883") from None
