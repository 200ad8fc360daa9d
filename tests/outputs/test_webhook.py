"""Test webhook delivery against an HTTP server on the loopback interface."""

import time
from email.utils import formatdate

import pytest

from livefaces import Origin, SourceEvent, Visit, VisitEvent, Webhook
from livefaces.outputs import webhook as webhook_module
from tests.support.loopback import WebhookReceiver, create_certificate_authority
from tests.support.program import wait_until

DOOR_ORIGIN = Origin("0", camera="door")


def create_arrival_event(name="Ada"):
    return VisitEvent("arrive", Visit(1, name, 0, 1, DOOR_ORIGIN))


@pytest.fixture(autouse=True)
def shorten_retry_delays(monkeypatch):
    monkeypatch.setattr(webhook_module, "INITIAL_RETRY_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(webhook_module, "MAX_RETRY_DELAY_SECONDS", 0.01)


@pytest.mark.parametrize(
    ("status_codes", "expected_attempts", "expected_drops"),
    [([], 1, 0), ([503] * 12, 13, 0), ([429], 2, 0), ([400], 1, 1), ([302], 1, 1)],
)
def test_only_transient_errors_are_retried_and_drops_are_logged(
    status_codes, expected_attempts, expected_drops, caplog
):
    with (
        WebhookReceiver(status_codes) as receiver,
        Webhook(receiver.address.replace("//", "//me:pw@") + "hunter2") as webhook,
    ):
        webhook.on_visit(create_arrival_event())
    assert len(receiver.events) == expected_attempts
    assert len(caplog.messages) == expected_drops
    assert receiver.request_headers[0]["Authorization"] == "Basic bWU6cHc="
    assert "hunter2" not in caplog.text


def test_event_is_dropped_after_the_delivery_timeout(monkeypatch, caplog):
    monkeypatch.setattr(webhook_module, "DELIVERY_TIMEOUT_SECONDS", 0.2)
    with WebhookReceiver([500] * 999) as receiver, Webhook(receiver.address) as webhook:
        webhook.on_visit(create_arrival_event())
        wait_until(lambda: "dropped the arrive event of door" in caplog.text)


@pytest.mark.parametrize("create_header", [lambda: "0.5", lambda: formatdate(time.time() + 1.6, usegmt=True)])
@pytest.mark.slow
def test_retry_after_header_delays_the_retry(create_header):
    start_time = time.monotonic()
    with WebhookReceiver([429], {"Retry-After": create_header()}) as receiver, Webhook(receiver.address) as webhook:
        webhook.on_visit(create_arrival_event())
        wait_until(lambda: len(receiver.events) == 2)
        assert time.monotonic() - start_time >= 0.5


def test_unresponsive_receiver_does_not_block_the_caller_and_queue_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr(webhook_module, "MAX_QUEUED_EVENTS", 10)
    with WebhookReceiver() as receiver, Webhook(receiver.address) as webhook:
        receiver.may_respond.clear()
        webhook.on_visit(create_arrival_event())
        wait_until(lambda: receiver.events)
        for _ in range(15):
            webhook.on_visit(create_arrival_event())
        assert len(caplog.messages) == 5
        receiver.may_respond.set()


def test_chat_fields_describe_the_event_with_mentions_escaped():
    with WebhookReceiver() as receiver, Webhook(receiver.address) as webhook:
        webhook.on_visit(create_arrival_event("<!channel> @everyone"))
        webhook.on_source(SourceEvent("lost", DOOR_ORIGIN, 3))
    arrival_payload, camera_lost_payload = receiver.events
    assert arrival_payload["name"] == "<!channel> @everyone"
    assert arrival_payload["allowed_mentions"] == {"parse": []}
    assert "<!" not in arrival_payload["text"]
    assert "@everyone" not in arrival_payload["text"] + arrival_payload["content"]
    assert camera_lost_payload["event"] == "camera-lost"
    assert camera_lost_payload["camera"] == "door"
    assert camera_lost_payload["text"] == "door: no picture, reconnecting"
    assert receiver.request_headers[0]["User-Agent"].startswith("livefaces/")


@pytest.mark.parametrize(("certificate", "expected_deliveries"), [(None, 0), ("any", 0), ("home.pem", 1)])
def test_receiver_certificate_is_always_verified(certificate, expected_deliveries, caplog):
    with (
        WebhookReceiver().enable_tls(create_certificate_authority("home.pem")) as receiver,
        Webhook(receiver.address, certificate) as webhook,
    ):
        webhook.on_visit(create_arrival_event())
    assert len(receiver.events) == expected_deliveries
    assert caplog.text.count("certificate is not trusted") == 1 - expected_deliveries
