"""Test the Home Assistant output and its MQTT client against a real Mosquitto broker on the loopback interface."""

import getpass
import json
import os
import re
import shutil
import socket
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal
from unittest.mock import Mock

import msgspec
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from livefaces import Config, HomeAssistant, Origin, People, Visit
from livefaces.outputs.mqtt_client import MqttClient
from tests.support.live_session import create_camera, create_camera_script, run_live_session
from tests.support.loopback import create_certificate_authority, find_free_port
from tests.support.program import start_process, wait_until
from tests.support.scenes import ADA, STRANGER

MOSQUITTO_PATH = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
pytestmark = pytest.mark.skipif(not MOSQUITTO_PATH, reason="needs mosquitto")
DISCOVERY_TOPIC = "homeassistant/device/livefaces_test/config"
STATUS_TOPIC = "livefaces/test/status"
# The camera name contains "/" and "#", which are reserved characters in MQTT topics.
CAMERA_NAME = "front/door #1"
CONNACK_ACCEPTED_PACKET = b"\x20\x02\x00\x00"

# The following types model Home Assistant's MQTT discovery schema, for the keys that livefaces publishes.
# They come from components/mqtt/schemas.py and event.py in the Home Assistant source.
Topic = Annotated[str, msgspec.Meta(pattern=r"^[\w/-]+$")]


class StrictStruct(msgspec.Struct, forbid_unknown_fields=True):
    pass


class SoftwareInfo(StrictStruct):
    name: str
    sw_version: str


class DeviceInfo(SoftwareInfo):
    identifiers: Annotated[list[str], msgspec.Meta(min_length=1)]


class Entity(StrictStruct, tag_field="platform"):
    name: str
    unique_id: str
    state_topic: Topic


class Sensor(Entity, tag="sensor"):
    device_class: Literal["timestamp"] | None = None
    icon: Annotated[str, msgspec.Meta(pattern="^mdi:")] | None = None


class BinarySensor(Entity, tag="binary_sensor"):
    device_class: Literal["occupancy", "connectivity"]


class EventEntity(Entity, tag="event"):
    event_types: list[str]


class DiscoveryPayload(StrictStruct):
    device: DeviceInfo
    origin: SoftwareInfo
    availability_topic: Topic
    components: dict[Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z0-9_-]+$")], Sensor | BinarySensor | EventEntity]


class MqttSubscriber:
    """A client that subscribes to every topic and records the messages that Home Assistant would receive."""

    def __init__(self, port):
        self.messages = []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda client, userdata, message: self.messages.append(message)
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("#")
        self.client.loop_start()

    def get_payloads(self, topic):
        return [message.payload.decode() for message in list(self.messages) if message.topic == topic]

    def get_state_topics(self):
        """Wait for an MQTT discovery message, and return {entity name: state topic} from the latest message."""
        discovery_payloads = wait_until(lambda: self.get_payloads(DISCOVERY_TOPIC))
        entity_configs = parse_components(discovery_payloads[-1])
        return {component["name"]: component["state_topic"] for component in entity_configs if "name" in component}

    def get_state(self, entity_name):
        """Return the latest payload on the state topic of `entity_name`, or None if none was published."""
        state_payloads = self.get_payloads(self.get_state_topics().get(entity_name))
        return state_payloads[-1] if state_payloads else None


def parse_components(discovery_payload):
    return json.loads(discovery_payload)["components"].values()


@pytest.fixture
def port():
    return find_free_port()


@contextmanager
def run_broker(port, extra_config=""):
    """Run Mosquitto on `port`, and yield an `MqttSubscriber` that is connected to it."""

    def is_listening():
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", port)) == 0

    Path("mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n{extra_config}")
    with start_process([MOSQUITTO_PATH, "-c", "mosquitto.conf"]):
        wait_until(is_listening)
        subscriber = MqttSubscriber(port)
        try:
            yield subscriber
        finally:
            subscriber.client.disconnect()


def run_publishing_session(camera, port):
    broker_address = f"mqtt://me:hunter2@127.0.0.1:{port}/test"
    config = Config(camera={CAMERA_NAME: camera.address}, mqtt=broker_address, visit_gap=0.5)
    return run_live_session(config, HomeAssistant(config, [CAMERA_NAME]))


def create_mock_view(camera_name, *open_visits):
    nested_mock_attributes = {"tracker.recogniser.model.names": ["Ada"], "visit_tracker.open_visits": open_visits}
    return Mock(origin=Origin("0", camera=camera_name), visits={}, frame=Mock(time=0), **nested_mock_attributes)


@contextmanager
def open_home_assistant(config, *camera_names):
    """Yield a `HomeAssistant` output that has received one frame from the first of `camera_names`."""
    with HomeAssistant(config, camera_names) as home_assistant:
        home_assistant.on_frame(create_mock_view(camera_names[0]))
        yield home_assistant


@pytest.mark.slow
def test_states_and_events_reach_a_broker_that_starts_late_and_restarts(gallery, port, caplog):
    with create_camera(ADA, STRANGER) as camera, run_publishing_session(camera, port) as event_recorder:
        # The session must process frames and emit visit events while the MQTT broker is down.
        wait_until(lambda: len(event_recorder.visit_events) == 2)
        with run_broker(port) as subscriber:
            wait_until(lambda: subscriber.get_state(f"{CAMERA_NAME} people") == "Ada, Unknown")
            discovery_payload = msgspec.json.decode(subscriber.get_payloads(DISCOVERY_TOPIC)[-1], type=DiscoveryPayload)
            assert len({entity.unique_id for entity in discovery_payload.components.values()}) == 2 * 2 + 4
            wait_until(lambda: subscriber.get_state(f"{CAMERA_NAME} unknown visitor") == "ON")
        with run_broker(port) as subscriber:
            wait_until(
                lambda: (
                    subscriber.get_state("Ada last seen at") == CAMERA_NAME and subscriber.get_state("Ada last seen")
                )
            )
            assert datetime.fromisoformat(subscriber.get_state("Ada last seen")).tzinfo
            assert subscriber.get_state("Ben last seen") is None
            assert subscriber.get_state(f"{CAMERA_NAME} online") == "ON"
            assert subscriber.get_payloads(discovery_payload.availability_topic) == ["online"]
            camera.script = create_camera_script(ADA)
            visit_event = json.loads(wait_until(lambda: subscriber.get_state(f"{CAMERA_NAME} visit")))
            assert (visit_event["event_type"], visit_event["name"], visit_event["camera"]) == (
                "leave",
                None,
                CAMERA_NAME,
            )
            assert subscriber.get_state(f"{CAMERA_NAME} unknown visitor") == "OFF"
            camera.mode = "off"
            wait_until(lambda: subscriber.get_state(f"{CAMERA_NAME} online") == "OFF")
    assert "no connection" in caplog.text
    assert "hunter2" not in caplog.text


def test_person_removed_between_runs_leaves_no_entity_or_state(gallery, port):
    with create_camera(ADA) as camera, run_broker(port) as subscriber:
        with run_publishing_session(camera, port):
            wait_until(lambda: subscriber.get_state("Ada last seen"))
            state_topic = subscriber.get_state_topics()["Ada last seen"]
        wait_until(lambda: subscriber.get_payloads(STATUS_TOPIC)[-1] == "offline")
        People("gallery").remove("Ada")
        with run_publishing_session(camera, port):
            wait_until(lambda: subscriber.get_payloads(state_topic)[-1] == "")
    last_discovery_payload = subscriber.get_payloads(DISCOVERY_TOPIC)[-1]
    assert not re.search(r"\bAda\b", last_discovery_payload)
    assert {"platform": "sensor"} in parse_components(last_discovery_payload)


def test_broker_with_private_ca_requires_the_certificate_setting(port, caplog):
    tls_port = find_free_port()
    pem_path = Path("broker.pem").absolute()
    broker_certificate = create_certificate_authority("home.pem").issue_cert("127.0.0.1")
    broker_certificate.private_key_and_cert_chain_pem.write_to_path(pem_path)
    tls_config = f"user {getpass.getuser()}\nlistener {tls_port} 127.0.0.1\ncertfile {pem_path}\nkeyfile {pem_path}\n"

    def create_output(device_id, certificate):
        config = Config(mqtt=f"mqtts://127.0.0.1:{tls_port}/{device_id}", certificate=certificate)
        return HomeAssistant(config, [CAMERA_NAME])

    with (
        run_broker(port, tls_config) as subscriber,
        create_output("a", None),
        create_output("b", "home.pem"),
        create_output("c", "any"),
    ):
        wait_until(
            lambda: (
                subscriber.get_payloads("livefaces/b/status")
                and subscriber.get_payloads("livefaces/c/status")
                and caplog.messages
            )
        )
        assert not subscriber.get_payloads("livefaces/a/status")
    assert len(caplog.messages) == 1
    assert re.search("certificate is not trusted .* set certificate to", caplog.text)


def test_second_instance_publishes_only_after_the_first_exits(port, caplog):
    config = Config(camera={"door": "0", "hall": "1"}, mqtt=f"mqtt://127.0.0.1:{port}/test")
    with run_broker(port) as subscriber, ExitStack() as first_instance_stack:
        first_instance_stack.enter_context(open_home_assistant(config, "door", "hall"))
        state_topics = subscriber.get_state_topics()
        with open_home_assistant(config, "hall"):
            assert "another run" in caplog.text
        with open_home_assistant(config, "hall") as second_instance:
            wait_until(lambda: subscriber.get_state("door online") == "ON")
            assert set(subscriber.get_payloads(STATUS_TOPIC)) == {"online"}
            assert subscriber.get_state_topics() == state_topics
            first_instance_stack.close()
            second_instance.on_idle(Origin("1"), 0)
            wait_until(
                lambda: subscriber.get_state("door online") == "OFF" and subscriber.get_state_topics() == state_topics
            )
            assert subscriber.get_payloads(STATUS_TOPIC)[-1] == "online"


def test_other_cameras_are_deleted_only_by_a_run_of_the_configured_cameras(port):
    config = Config(camera={"door": "0", "hall": "1"}, mqtt=f"mqtt://127.0.0.1:{port}/test")
    with run_broker(port) as subscriber:
        with open_home_assistant(config, "door", "hall"):
            wait_until(lambda: subscriber.get_state("door online") == "ON")
        with open_home_assistant(config, "yard"):
            wait_until(lambda: {"door online", "hall visit", "yard people"} <= subscriber.get_state_topics().keys())
            wait_until(lambda: subscriber.get_state("door online") == "OFF")
        for discovery_payload in subscriber.get_payloads(DISCOVERY_TOPIC):
            assert all("name" in component for component in parse_components(discovery_payload))
        with open_home_assistant(config, "door", "hall"):
            wait_until(lambda: {"platform": "event"} in parse_components(subscriber.get_payloads(DISCOVERY_TOPIC)[-1]))
        assert "yard people" not in subscriber.get_state_topics()
        assert "door online" in subscriber.get_state_topics()


def test_retained_message_is_received_before_it_is_overwritten(port):
    with run_broker(port) as subscriber:
        subscriber.client.publish("topic", "earlier", qos=1, retain=True).wait_for_publish()
        received_payloads = []
        mqtt_client = MqttClient(f"mqtt://127.0.0.1:{port}", None, "status", {"topic": received_payloads.append})
        # `reconnect()` connects the socket, but does not read the broker's CONNACK packet yet.
        mqtt_client._client.reconnect()
        mqtt_client.publish_retained("topic", "later")
        mqtt_client.open()
        wait_until(lambda: b"later" in received_payloads)
        mqtt_client.close()
    assert received_payloads[0] == b"earlier"


def test_online_status_is_restored_after_a_delayed_last_will(port):
    config = Config(mqtt=f"mqtt://127.0.0.1:{port}/test")
    with run_broker(port) as subscriber, open_home_assistant(config, CAMERA_NAME):
        subscriber.get_state_topics()  # Block until `HomeAssistant` has connected to the broker.
        subscriber.client.publish(STATUS_TOPIC, "offline", retain=True)
        wait_until(lambda: subscriber.get_payloads(STATUS_TOPIC)[-2:] == ["offline", "online"])


@pytest.mark.slow
def test_unacknowledged_event_is_not_resent_after_reconnection(port):
    with socket.create_server(("127.0.0.1", port)) as fake_broker:
        mqtt_client = MqttClient(f"mqtt://127.0.0.1:{port}", None, "status", {})
        mqtt_client.open()
        with fake_broker.accept()[0] as client_connection:
            client_connection.recv(1000)
            client_connection.sendall(CONNACK_ACCEPTED_PACKET)
            wait_until(lambda: b"online" in client_connection.recv(1000))
            mqtt_client.publish_event("visit", "stale")
            wait_until(lambda: b"stale" in client_connection.recv(1000))
        with fake_broker.accept()[0] as client_connection:
            client_connection.recv(1000)
            client_connection.sendall(CONNACK_ACCEPTED_PACKET)
            received_bytes = b""
            while b"online" not in received_bytes:
                received_bytes += client_connection.recv(1000)
            mqtt_client.close()
            while received_chunk := client_connection.recv(1000):
                received_bytes += received_chunk
    assert b"offline" in received_bytes
    assert b"stale" not in received_bytes


@pytest.mark.parametrize(("is_known_stranger", "expected_state"), [(True, "OFF"), (False, "ON")])
def test_known_stranger_does_not_trigger_the_unknown_visitor_sensor(port, is_known_stranger, expected_state):
    mock_frame_view = create_mock_view(
        CAMERA_NAME, Visit(1, None, 0, 3, Origin("0"), is_known_stranger=is_known_stranger)
    )
    config = Config(mqtt=f"mqtt://127.0.0.1:{port}/test")
    with run_broker(port) as subscriber, HomeAssistant(config, [CAMERA_NAME]) as home_assistant:
        home_assistant.on_frame(mock_frame_view)
        wait_until(lambda: subscriber.get_state(f"{CAMERA_NAME} online") == "ON")
        assert subscriber.get_state(f"{CAMERA_NAME} people") == "Unknown"
        assert subscriber.get_state(f"{CAMERA_NAME} unknown visitor") == expected_state
