"""Publish people and cameras as the entities of one Home Assistant device, through MQTT discovery."""

import hashlib
import json
import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Self, get_args

import msgspec
lazy from filelock import FileLock, Timeout

from livefaces import __version__
from livefaces.config import Config
from livefaces.errors import UsageError
from livefaces.file_io import create_private_directory
from livefaces.media.live_source import get_camera_names
from livefaces.outputs.base import Output, SourceEvent, View
from livefaces.outputs.mqtt_client import MessageHandlers, MqttClient
from livefaces.outputs.serialization import JsonObject, serialize_visit_event
from livefaces.tracking.visit import Origin, Visit, VisitEvent, VisitEventKind
from livefaces.tracking.visit_tracker import VisitTracker
from livefaces.types import UNKNOWN

# The maximum length of an entity's state string; Home Assistant rejects a longer one.
MAX_STATE_CHARACTERS = 255
# Interval between "last seen" updates for a person in view. Each update adds a row to Home Assistant's database.
LAST_SEEN_INTERVAL_SECONDS = 10.0

PERSON_ENTITIES: dict[str, JsonObject] = {
    "last seen at": {"platform": "sensor", "icon": "mdi:cctv"},
    "last seen": {"platform": "sensor", "device_class": "timestamp"},
}
CAMERA_ENTITIES: dict[str, JsonObject] = {
    "people": {"platform": "sensor", "icon": "mdi:account-group"},
    "unknown visitor": {"platform": "binary_sensor", "device_class": "occupancy"},
    "online": {"platform": "binary_sensor", "device_class": "connectivity"},
    "visit": {"platform": "event", "event_types": get_args(VisitEventKind)},
}


class _DiscoveryComponent(msgspec.Struct):
    platform: str
    name: str = ""
    # The MQTT topic of the entity's state, or None if the entity is being deleted.
    state_topic: str | None = None


class _DiscoveryPayload(msgspec.Struct):
    components: dict[str, _DiscoveryComponent]


class HomeAssistant(Output):
    """An output that publishes a live session's people, cameras and visits to the broker of the `mqtt` setting."""

    def __init__(self, config: Config, cameras: Iterable[str]) -> None:
        if not config.mqtt:
            raise UsageError("the mqtt setting must give a broker's address, such as mqtt://localhost")
        # The optional device id is the path component of the MQTT broker URL.
        configured_device_id = config.mqtt.partition("://")[2].partition("/")[2]
        self._device_id = configured_device_id or _hash_text(f"{socket.gethostname()} {Path(config.gallery).resolve()}")
        self._device_name = f"livefaces {configured_device_id}".strip()
        self._discovery_topic = f"homeassistant/device/livefaces_{self._device_id}/config"
        self._status_topic = f"livefaces/{self._device_id}/status"
        message_handlers: MessageHandlers = {
            "homeassistant/status": lambda payload: self._client.republish_retained(),
            self._discovery_topic: self._on_discovery,
        }
        self._client: MqttClient = MqttClient(config.mqtt, config.certificate, self._status_topic, message_handlers)
        # The visit tracker of each camera, or None while the camera is offline.
        self._visit_trackers: dict[str, VisitTracker | None] = dict.fromkeys(cameras)
        # Only a process that runs exactly the configured cameras can conclude that any other camera was removed.
        self._runs_configured_cameras = self._visit_trackers.keys() == set(get_camera_names(config.resolve_cameras()))
        address_without_credentials = config.mqtt.rpartition("@")[2]
        lock_path = Path(config.gallery, ".mqtt", _hash_text(address_without_credentials))
        self._publisher_lock = FileLock(lock_path, blocking=False)
        self._is_publishing = False
        # The frame time, in seconds, at which the next "last seen" update is due, by camera name.
        self._next_update_times: dict[str, float] = {}
        # The latest time at which each person was seen, by person name.
        self._last_seen_times: dict[str, datetime] = {}
        # The names of the enrolled people, or None until the first frame is processed.
        self._person_names: list[str] | None = None
        # The entities that the current or the previous livefaces process has announced through MQTT discovery, by
        # component key.
        self._announced_components: dict[str, _DiscoveryComponent] = {}
        self._discovery_lock = threading.Lock()

    def __enter__(self) -> Self:
        for camera in self._visit_trackers:
            self._publish_camera_states(camera)
        if not self._try_start_publishing():
            logging.getLogger(__name__).warning(
                "mqtt: another run is publishing this gallery to Home Assistant, so this one will once that ends; "
                "for a device of its own, end the address with an id, such as /hall"
            )
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._client.close()
        self._publisher_lock.release()

    def on_idle(self, origin: Origin, time: float) -> None:
        self._try_start_publishing()

    def on_frame(self, view: View) -> None:
        self._try_start_publishing()
        camera = view.origin.camera
        person_names = list(view.tracker.recogniser.model.names)
        if person_names != self._person_names:
            self._person_names = person_names
            self._next_update_times = {}
            self._publish_discovery()
        if not self._visit_trackers.get(camera) or view.frame.time >= self._next_update_times.get(camera, 0):
            self._visit_trackers[camera] = view.visit_tracker
            self._next_update_times[camera] = view.frame.time + LAST_SEEN_INTERVAL_SECONDS
            for visit in view.visits.values():
                self._publish_last_seen(visit)
        self._publish_camera_states(camera)

    def on_source(self, event: SourceEvent) -> None:
        if event.kind in ("lost", "ended"):
            self._visit_trackers[event.origin.camera] = None
            self._publish_camera_states(event.origin.camera)

    def on_visit(self, event: VisitEvent) -> None:
        camera = event.visit.origin.camera
        self._publish_camera_states(camera)
        self._publish_last_seen(event.visit)
        payload = json.dumps({"event_type": event.kind} | serialize_visit_event(event))
        self._client.publish_event(self._get_state_topic(camera, "visit"), payload)

    def _try_start_publishing(self) -> bool:
        """Connect to the broker unless another process holds the publisher lock; return whether publishing is active.

        Two processes that published the same Home Assistant device would overwrite each other's entity states.
        """
        if not self._is_publishing:
            with suppress(OSError):  # A read-only gallery cannot hold the lock file, so publish without it.
                try:
                    create_private_directory(Path(self._publisher_lock.lock_file).parent)
                    self._publisher_lock.acquire()
                except Timeout:
                    return False
            self._is_publishing = True
            self._client.open()
        return True

    def _publish_camera_states(self, camera: str) -> None:
        visit_tracker = self._visit_trackers.get(camera)
        visits = visit_tracker.open_visits if visit_tracker else []
        present_person_names = sorted(visit.name or UNKNOWN for visit in visits)
        has_unknown_visitor = not all(visit.name or visit.is_known_stranger for visit in visits)
        self._publish_state(camera, "people", ", ".join(present_person_names) or "Nobody")
        self._publish_state(camera, "unknown visitor", "ON" if has_unknown_visitor else "OFF")
        self._publish_state(camera, "online", "ON" if visit_tracker else "OFF")

    def _publish_last_seen(self, visit: Visit) -> None:
        name = visit.name
        end_time = visit.origin.date(visit.end)
        # A leave event is delayed by the `visit_gap` setting, so another camera may already have reported a later "last
        # seen" time for the person.
        if name and name in (self._person_names or ()) and end_time >= self._last_seen_times.get(name, end_time):
            self._last_seen_times[name] = end_time
            self._publish_state(name, "last seen at", visit.origin.camera)
            self._publish_state(name, "last seen", end_time.isoformat(timespec="seconds"))

    def _publish_state(self, owner_name: str, entity_name: str, state: str) -> None:
        """Publish the `state` of the entity `entity_name` of the person or camera `owner_name`."""
        self._client.publish_retained(self._get_state_topic(owner_name, entity_name), state[:MAX_STATE_CHARACTERS])

    def _get_state_topic(self, owner_name: str, entity_name: str) -> str:
        return f"livefaces/{self._device_id}/{_build_component_key(owner_name, entity_name)}"

    def _generate_components(self) -> Iterator[tuple[str, JsonObject]]:
        """Yield the key and the discovery configuration of every entity of every person and camera."""
        person_entities = product(self._person_names or (), PERSON_ENTITIES.items())
        camera_entities = product(list(self._visit_trackers), CAMERA_ENTITIES.items())
        for person_or_camera_name, (entity_name, base_config) in (*person_entities, *camera_entities):
            component_key = _build_component_key(person_or_camera_name, entity_name)
            entity_config = {
                "name": f"{person_or_camera_name} {entity_name}",
                "unique_id": f"livefaces_{self._device_id}_{component_key}",
                "state_topic": self._get_state_topic(person_or_camera_name, entity_name),
            }
            yield component_key, base_config | entity_config

    def _on_discovery(self, payload: bytes) -> None:
        """Record the components in the retained discovery `payload`, and republish the discovery message.

        The payload of the previous process can include people who were removed since, and cameras that this process
        does not run.
        """
        with suppress(msgspec.DecodeError), self._discovery_lock:
            retained_components = msgspec.json.decode(payload, type=_DiscoveryPayload).components
            for component_key, component in retained_components.items():
                if component.state_topic and component_key.isidentifier():
                    self._announced_components[component_key] = component
                camera_name = component.name.removesuffix(" online")
                is_online_sensor = component_key == _build_component_key(camera_name, "online")
                if is_online_sensor and camera_name not in self._visit_trackers and not self._runs_configured_cameras:
                    self._visit_trackers[camera_name] = None
                    self._publish_camera_states(camera_name)
        self._publish_discovery()

    def _publish_discovery(self) -> None:
        """Announce the current components, and delete those of removed people and cameras with their states."""
        if self._person_names is None:
            return
        device_config = {
            "device": {
                "identifiers": [f"livefaces_{self._device_id}"],
                "name": self._device_name,
                "sw_version": __version__,
            },
            "origin": {"name": "livefaces", "sw_version": __version__},
            "availability_topic": self._status_topic,
        }
        with self._discovery_lock:
            entity_configs_by_key = dict(self._generate_components())
            # Home Assistant deletes a component whose configuration contains only its platform.
            deleted_components = {
                component_key: {"platform": component.platform}
                for component_key, component in self._announced_components.items()
                if component_key not in entity_configs_by_key
            }
            payload = json.dumps(device_config | {"components": entity_configs_by_key | deleted_components})
            self._client.publish_retained(self._discovery_topic, payload)
            for component_key in deleted_components:
                self._client.publish_retained(f"livefaces/{self._device_id}/{component_key}", "")
            self._announced_components |= msgspec.convert(entity_configs_by_key, dict[str, _DiscoveryComponent])


def _build_component_key(owner_name: str, entity_name: str) -> str:
    """Return a key that is valid in an MQTT topic and in an entity id, whatever characters `owner_name` contains."""
    return f"{entity_name.replace(' ', '_')}_{_hash_text(owner_name)}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
