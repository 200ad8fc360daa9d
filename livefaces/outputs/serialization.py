"""Convert visits and events to the JSON objects that the CSV output, the webhook, MQTT and the web API share."""

from typing import Any

from livefaces.outputs.base import SourceEvent
from livefaces.tracking.visit import Visit, VisitEvent

JsonObject = dict[str, Any]


def serialize_visit(visit: Visit) -> JsonObject:
    origin = visit.origin
    return {
        "name": visit.name,
        "start": origin.format_timestamp(visit.start),
        "end": origin.format_timestamp(visit.end),
        "duration": round(visit.end - visit.start, 2),
        "source": origin.source,
        "camera": origin.camera,
        "id": visit.id,
    }


def serialize_visit_event(event: VisitEvent) -> JsonObject:
    """Return `event` as a JSON object, in which `end` and `duration` are null until the visit has ended."""
    ongoing_visit_null_fields = {} if event.kind == "leave" else {"end": None, "duration": None}
    return {"event": event.kind, "visit": event.visit.number} | serialize_visit(event.visit) | ongoing_visit_null_fields


def serialize_source_event(event: SourceEvent) -> JsonObject:
    """Return `event` as a JSON object. The visit keys are included as null, as a receiver may always read them."""
    origin = event.origin
    null_visit_fields = dict.fromkeys(("visit", "name", "start", "end", "duration"))
    source_fields = {"time": origin.format_timestamp(event.time), "source": origin.source, "camera": origin.camera}
    return {"event": f"camera-{event.kind}"} | null_visit_fields | source_fields
