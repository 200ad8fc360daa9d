"""API routes for the live status, camera frames, photo identification and guided enrolment."""

import math
import secrets
import threading
import time
from base64 import b64encode
from dataclasses import asdict
from typing import IO

from flask import Blueprint, Response, abort, request

from livefaces.app.web.protocol import encode_scaled_jpeg, read_name_field, read_uploads, serialize_question
from livefaces.app.web.visits_api import serialize_visits
from livefaces.enrolment.camera import LiveEnrolment
from livefaces.enrolment.enroller import format_typo_warning
from livefaces.media.images import encode_jpeg, open_photo
from livefaces.outputs.annotated_photo import annotate_photo
from livefaces.outputs.base import View
from livefaces.outputs.jsonl_writer import serialize_face
from livefaces.outputs.serialization import JsonObject
from livefaces.people import People
from livefaces.recognition.recogniser import Recogniser
from livefaces.session import Session, SourceProcessor
from livefaces.visits.history import is_unknown
from livefaces.visits.history_log import EndedVisits
from livefaces.visits.visitors import Visitor

FRAME_TIMEOUT_SECONDS = 2.0
MIN_POLL_INTERVAL_SECONDS = 0.01
MAX_PREVIEW_FPS = 15
MAX_PREVIEW_WIDTH_PIXELS = 960
# Step in pixels to which requested preview image widths are rounded up, to limit the number of cached JPEG encoders.
PREVIEW_WIDTH_STEP_PIXELS = 40
PREVIEW_JPEG_QUALITY = 80
MAX_ANNOTATED_PHOTO_SIDE_PIXELS = 1600


class PreviewEncoder:
    """An on-demand JPEG encoder for one camera and `max_width`, which encodes each frame once for all clients.

    Clients request every frame separately, so no frames queue up for a stalled client.
    """

    def __init__(self, processor: SourceProcessor, live_enrolment: LiveEnrolment, max_width: int) -> None:
        self._processor = processor
        self._max_width = max_width
        self._live_enrolment = live_enrolment
        self._lock = threading.Lock()
        self._cached_frame_index = -1
        self._cached_jpeg = b""
        self._next_encode_time = 0.0

    def wait_for_frame(self, previous_index: int, timeout_seconds: float) -> tuple[int, bytes] | None:
        """Return the index and JPEG of a frame other than `previous_index`, or None after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while view := self._processor.view:
            with self._lock:
                if view.frame.index != self._cached_frame_index and time.monotonic() >= self._next_encode_time:
                    self._next_encode_time = time.monotonic() + 1 / MAX_PREVIEW_FPS
                    self._cached_jpeg = _encode_preview(view, self._live_enrolment, self._max_width)
                    self._cached_frame_index = view.frame.index
                if self._cached_frame_index != previous_index:
                    return self._cached_frame_index, self._cached_jpeg
            if time.monotonic() >= deadline:
                break
            time.sleep(max(self._next_encode_time - time.monotonic(), MIN_POLL_INTERVAL_SECONDS))
        return None


def _encode_preview(view: View, live_enrolment: LiveEnrolment, max_width: int) -> bytes:
    """Return `view` as an annotated JPEG. It is scaled to `max_width` before annotation, so labels stay readable."""
    height, width = view.frame.image.shape[:2]
    scaled_size = (max_width, max(round(height * max_width / width), 1)) if width > max_width else None
    image = view.for_screen(mirrored=view.is_local_camera, captions=live_enrolment.get_captions(view), size=scaled_size)
    return encode_jpeg(image, PREVIEW_JPEG_QUALITY)


def _read_preview_width() -> int:
    clamped_width = min(max(request.args.get("width", MAX_PREVIEW_WIDTH_PIXELS, int), 1), MAX_PREVIEW_WIDTH_PIXELS)
    return math.ceil(clamped_width / PREVIEW_WIDTH_STEP_PIXELS) * PREVIEW_WIDTH_STEP_PIXELS


def register_live_routes(api: Blueprint, session: Session, people: People) -> None:
    """Register /status, /frame and /identify on `api`, and add the outputs that they read to `session`."""
    config = people.trainer.config
    ended_visits = EndedVisits(people.history.store)
    preview_encoders: dict[tuple[SourceProcessor, int], PreviewEncoder] = {}  # keyed by source and preview width
    # A random id by which clients detect a server restart, which resets visitor ids and the gallery version.
    run_id = secrets.token_hex(8)
    session.outputs += [ended_visits, people.live, people.visitors]

    @api.get("/status")
    def get_status() -> JsonObject:
        camera_statuses = list(map(_serialize_camera, session.processors))
        pending_question = people.live.question
        first_camera_fields = {
            field_name: camera_statuses[0][field_name] for field_name in ("source", "state", "fps", "faces")
        }
        open_visits = (visit for processor in session.processors for visit in processor.visit_tracker.open_visits)
        return first_camera_fields | {
            "cameras": camera_statuses,
            "ongoing_visits": serialize_visits(
                people, filter(None, map(people.history.store.resolve_visit, open_visits))
            ),
            "ended_visits": serialize_visits(people, ended_visits.list_visits()),
            "visitors": list(map(_serialize_visitor, _list_unlabelled_visitors(people))),
            "enrolment": asdict(people.live.status)
            | {"question": pending_question and serialize_question(pending_question)},
            "last_enrolment": asdict(people.live.last_status),
            "picture_days": 0 if config.history_days == 0 else config.picture_days or 0,
            "blur": config.blur,
            "gallery_version": people.trainer.version,
            "run": run_id,
        }

    @api.get("/frame")
    def get_frame() -> Response:
        timeout_seconds = 0 if request.args.get("wait") == "0" else FRAME_TIMEOUT_SECONDS
        previous_frame_index = request.args.get("after", -1, int)
        source_processor = _get_requested_processor(session)
        preview_width = _read_preview_width()
        preview_encoder = preview_encoders.setdefault(
            (source_processor, preview_width), PreviewEncoder(source_processor, people.live, preview_width)
        )
        encoded_frame = preview_encoder.wait_for_frame(previous_frame_index, timeout_seconds)
        if encoded_frame is None:
            return Response(status=204)
        frame_index, jpeg = encoded_frame
        return Response(jpeg, mimetype="image/jpeg", headers={"X-Frame": str(frame_index)})

    @api.post("/identify")
    def identify_upload() -> JsonObject:
        with read_uploads() as photos:
            if len(photos) > 1:
                abort(400, f"The request has {len(photos)} files. Send one photo at a time.")
            return _identify_photo(photos[0], people.refresh_recogniser())


def _get_requested_processor(session: Session) -> SourceProcessor:
    """Return the processor that the `camera` query parameter names, by default the first, or abort with 404."""
    camera_name = request.args.get("camera")
    for processor in session.processors:
        if camera_name in (None, processor.origin.camera):
            return processor
    return abort(404, "There is no such camera. Set ?camera= to a name that /api/status lists.")


def _identify_photo(photo: IO[bytes], recogniser: Recogniser) -> JsonObject:
    """Return the faces in `photo`, with an annotated JPEG in Base64 if the query has `picture=1`."""
    if request.args.get("picture") == "1":
        annotated_image, faces = annotate_photo(photo, recogniser, shrink=True)
        jpeg = encode_scaled_jpeg(annotated_image, MAX_ANNOTATED_PHOTO_SIDE_PIXELS / max(annotated_image.shape))
        annotated_size = annotated_image.shape[1::-1]
        return {"faces": list(map(serialize_face, faces)), "picture": b64encode(jpeg).decode(), "size": annotated_size}
    with open_photo(photo) as grey_image:
        return {"faces": list(map(serialize_face, recogniser.identify(grey_image)))}


def _list_unlabelled_visitors(people: People) -> list[Visitor]:
    """Return the recent Unknown visitors, except those whose visits the user has already corrected or reviewed."""
    recent_visitors = people.visitors.recent()
    change_log = people.history.store.log
    return [
        visitor for visitor in recent_visitors if not (visitor.name or any(map(change_log.get_labels, visitor.visits)))
    ]


def _serialize_visitor(visitor: Visitor) -> JsonObject:
    timestamp = visitor.seen.isoformat(timespec="seconds")
    return {"id": visitor.id, "seen": timestamp, "camera": visitor.camera, "guess": visitor.guess}


def _serialize_camera(processor: SourceProcessor) -> JsonObject:
    view = processor.view
    loss_event = processor.loss_event
    if view:
        connection_state = "live"
    elif processor.has_ended:
        connection_state = "ended"
    else:
        connection_state = "lost"
    return {
        "name": processor.origin.camera,
        "source": processor.origin.source,
        "state": connection_state,
        "problem": loss_event and (loss_event.problem or "gives no picture"),
        "fps": round(processor.frame_rate, 1),
        "faces": [serialize_face(face) for face in view.faces] if view else [],
    }


def register_enrolment_routes(api: Blueprint, session: Session, live_enrolment: LiveEnrolment) -> None:
    @api.get("/suggestion")
    def get_name_suggestion() -> JsonObject:
        entered_name = request.args.get("name", "")
        suggested_name = None if is_unknown(entered_name) else live_enrolment.did_you_mean(entered_name)
        typo_warnings = (
            [{"kind": "typo", "text": format_typo_warning(entered_name, suggested_name)}] if suggested_name else []
        )
        return {"suggestion": suggested_name, "warnings": typo_warnings}

    @api.post("/enrolment")
    def start_enrolment() -> JsonObject:
        source_processor = _get_requested_processor(session)
        if source_processor.view is None:
            abort(400, "There is no picture to enrol from. Check the camera, or enrol from photos.")
        return asdict(live_enrolment.begin(read_name_field(), source_processor.origin.camera))

    @api.post("/enrolment/confirm")
    def confirm_enrolment() -> JsonObject:
        live_enrolment.confirm(request.args.get("id"))
        return asdict(live_enrolment.wait_for_save())

    @api.delete("/enrolment")
    def cancel_enrolment() -> JsonObject:
        if live_enrolment.cancel(request.args.get("id")):
            return asdict(live_enrolment.status) | {"is_cancelled": True}
        live_enrolment.wait_for_save()
        return asdict(live_enrolment.last_status) | {"is_cancelled": False}
