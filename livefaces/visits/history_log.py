"""Save a live session's visits to the history, from a background thread."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from livefaces.enrolment.sample import encode_face_region, extract_sample
from livefaces.errors import LivefacesError, SourceError, format_error
from livefaces.outputs.base import Output, SourceEvent, View
from livefaces.tracking.visit import Origin, Visit, VisitEvent
from livefaces.tracking.visit_tracker import VisitTracker, generate_visit_id
from livefaces.types import Face
from livefaces.visits.coverage import CoverageRecorder
from livefaces.visits.database import execute_statements, load_sql, to_valid_text
from livefaces.visits.days import SECONDS_PER_DAY
from livefaces.visits.history import History
from livefaces.visits.retention import advance_trusted_clock
from livefaces.visits.store import MAX_RECORDS, VisitStore

SAVE_INTERVAL_SECONDS = 2.0  # Time between saves of pending visits, and so the most history that a crash can lose.
# Time between deletions of expired records, and the longest time between two saves of camera uptime.
RETENTION_INTERVAL_SECONDS = 60.0
# A motionless face, such as a portrait, that is out of view for longer gets a new database row.
MAX_MOTIONLESS_GAP_SECONDS = 300.0
# Consecutive failed saves that are tolerated before a warning is logged. Unsaved visits are retried, and a full disk
# may end the session anyway.
MAX_SILENT_FAILURES = 2
MAX_ENDED_VISITS = 20


class _PictureCandidate(NamedTuple):
    score: float
    view: View
    face: Face


@dataclass
class _PendingVisit:
    """A visit that is open, or has not been saved since it ended. A motionless face is saved in the same way."""

    visit: Visit
    visit_tracker: VisitTracker | None = None
    has_left: bool = False
    candidate: _PictureCandidate | None = None  # The best frame of the face since the last save.
    jpeg: bytes | None = None  # An unsaved picture of the face that scores higher than the stored one.
    picture_score: float = -1.0
    stranger_id: str | None = None  # Id of the matching known stranger (a face saved as not enrolled).
    is_motionless: bool = False
    is_saved: bool = False


class HistoryLog(Output):
    """Saves visits to the history while they are still open. Disk errors are logged, and never stop the video."""

    def __init__(self, history: History) -> None:
        self.visit_names = self._store = history.store
        self._history = history
        self._config = history.config
        self._pending_visits: dict[str, _PendingVisit] = {}
        # Tracked faces, by visit id, whose "arrive" event has not been emitted and may never be.
        self._visits_awaiting_arrival: dict[str, _PendingVisit] = {}
        # Maps each `Origin` (video source) without a `start_datetime` to a copy with `start_datetime` set.
        self._dated_origins: dict[Origin, Origin] = {}
        self._motionless_faces: dict[tuple[str, str], _PendingVisit] = {}  # Keyed by (camera name, person name).
        self._uptime_recorder = CoverageRecorder()
        self._close_event = threading.Event()
        self._unreported_error: str | None = None
        self._writer_thread = threading.Thread(target=self._run_writer, daemon=True)

    def __enter__(self) -> Self:
        self._store.try_refresh()
        self._writer_thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._close_event.set()
        self._writer_thread.join()
        if self._unreported_error and not isinstance(error[1], Exception):
            _report_failure(self._unreported_error)

    def on_visit(self, event: VisitEvent) -> None:
        visit = self._add_start_date(event.visit)
        if event.kind == "arrive" and self._config.history_days != 0 and len(self._pending_visits) < MAX_RECORDS:
            self._pending_visits[visit.id] = self._visits_awaiting_arrival.pop(visit.id, _PendingVisit(visit))
        if pending_visit := self._pending_visits.get(visit.id):
            pending_visit.visit = visit
            pending_visit.has_left = event.kind == "leave"

    def on_frame(self, view: View) -> None:
        recogniser = self._store.recogniser = view.tracker.recogniser
        if self._config.history_days == 0:
            return
        origin = self._get_dated_origin(view.origin, view.frame.time)
        self._uptime_recorder.add_frame(origin, view.frame.time, recogniser.model.names)
        self._visits_awaiting_arrival = {
            visit_id: pending_visit
            for visit_id, pending_visit in self._visits_awaiting_arrival.items()
            if pending_visit.visit_tracker and pending_visit.visit_tracker.is_open(visit_id)
        }
        for face in view.faces:
            if visit := view.visits.get(face.track):
                pending_visit = self._pending_visits.get(visit.id) or self._visits_awaiting_arrival.setdefault(
                    visit.id, _PendingVisit(visit)
                )
                pending_visit.visit = self._add_start_date(visit)
                pending_visit.visit_tracker = view.visit_tracker
                # No picture is kept while faces are blurred, or while the face may be someone else's.
                if self._config.picture_days and not view.mask and face.name == visit.name:
                    _update_picture_candidate(pending_visit, view, face)
                if face.match.is_known_stranger and not pending_visit.stranger_id:
                    scores = view.tracker.get_latest_observation(face.track).scores
                    pending_visit.stranger_id = recogniser.decision_policy.match_known_stranger(scores)
            elif face.is_picture and face.name:
                pending_visit = self._extend_motionless_face(face.name, origin, view.frame.time)
                if self._config.picture_days and not view.mask and pending_visit.picture_score < 0:
                    _update_picture_candidate(pending_visit, view, face)

    def on_source(self, event: SourceEvent) -> None:
        self._uptime_recorder.end_interval(event.origin.camera)

    def _extend_motionless_face(self, name: str, origin: Origin, frame_time: float) -> _PendingVisit:
        """Extend or start the row of the motionless face that is recognised as `name`, and queue it for saving."""
        pending_visit = self._motionless_faces.get((origin.camera, name))
        if not (pending_visit and self._can_extend_motionless_face(pending_visit.visit, origin, frame_time)):
            visit = Visit(0, None, frame_time, frame_time, origin, generate_visit_id(), guess=name)
            pending_visit = self._motionless_faces[origin.camera, name] = _PendingVisit(
                visit, has_left=True, is_motionless=True
            )
        pending_visit.visit = replace(pending_visit.visit, end=frame_time, origin=origin)
        if len(self._pending_visits) < MAX_RECORDS:
            self._pending_visits[pending_visit.visit.id] = pending_visit
        return pending_visit

    def _can_extend_motionless_face(self, visit: Visit, origin: Origin, frame_time: float) -> bool:
        """Return whether the motionless face `visit` can be extended to `frame_time`.

        Once the user has named the face it cannot, so that a portrait accumulates no more attendance time.
        """
        return (
            frame_time - visit.end <= MAX_MOTIONLESS_GAP_SECONDS
            and visit.origin.suspend_count == origin.suspend_count
            and not self._store.is_deleted(visit.id)
            and not self._store.get_name(visit.id)
        )

    def _add_start_date(self, visit: Visit) -> Visit:
        return replace(visit, origin=self._get_dated_origin(visit.origin, visit.end))

    def _get_dated_origin(self, origin: Origin, frame_time: float) -> Origin:
        """Return `origin` with a start date, derived from the arrival time of its first frame if it has none."""
        if not origin.start_datetime and origin not in self._dated_origins:
            start_datetime = datetime.now().astimezone() - timedelta(seconds=frame_time)
            self._dated_origins[origin] = replace(
                origin, start_datetime=start_datetime, camera=origin.camera or origin.source
            )
        return self._dated_origins.get(origin, origin)

    def _run_writer(self) -> None:
        next_retention_time = 0.0
        failure_count = 0
        is_closing = False
        while not is_closing:
            is_closing = self._close_event.wait(SAVE_INTERVAL_SECONDS)
            try:
                is_retention_due = time.monotonic() >= next_retention_time
                self._save_visits(is_coverage_due=is_retention_due or is_closing)
                if is_retention_due:
                    self._history.apply_retention()
                    next_retention_time = time.monotonic() + RETENTION_INTERVAL_SECONDS
                failure_count = 0
                self._unreported_error = None
            except Exception as error:  # The writer thread must survive any error, so that it can retry the save.
                message = format_error(error) if isinstance(error, LivefacesError | OSError) else repr(error)
                failure_count += 1
                self._unreported_error = message if failure_count <= MAX_SILENT_FAILURES else None
                if failure_count == MAX_SILENT_FAILURES + 1:
                    _report_failure(message)

    def _save_visits(self, *, is_coverage_due: bool) -> None:
        # `has_left` is read before `visit`, because the visit no longer changes once `has_left` is true.
        visits_to_save = [
            (pending_visit, pending_visit.has_left, pending_visit.visit)
            for pending_visit in list(self._pending_visits.values())
        ]
        # Skip saved motionless faces, so that a portrait on the wall does not cause a write at every interval.
        if not is_coverage_due:
            visits_to_save = [entry for entry in visits_to_save if not (entry[0].is_motionless and entry[0].is_saved)]
        uptime_intervals = self._uptime_recorder.list_unsaved()
        self._store.refresh()
        if not (visits_to_save or (uptime_intervals and is_coverage_due)):
            return
        for pending_visit, _, _ in visits_to_save:
            _encode_best_picture(pending_visit)
        with self._store.begin_transaction() as connection:
            enrolled_names = self._history.gallery.list_directories()
            trusted_time = advance_trusted_clock(connection).seconds
            for pending_visit, _, visit in visits_to_save:
                # The guess is stored even if the user has answered it: reads hide it, and show it again if the answer
                # is undone.
                is_guess_unenrolled = pending_visit.is_motionless and visit.guess not in enrolled_names
                if self._store.resolve_visit(visit) and not is_guess_unenrolled:
                    self._write_visit(connection, visit, pending_visit, enrolled_names, trusted_time)
            for interval in uptime_intervals:
                interval.save(connection, enrolled_names, trusted_time)
            self._store.save_names(connection, [visit.id for _, _, visit in visits_to_save])
        self._uptime_recorder.mark_saved(uptime_intervals)
        for pending_visit, has_left, visit in visits_to_save:
            pending_visit.jpeg = None
            pending_visit.is_saved = True
            if has_left and pending_visit.visit is visit:
                del self._pending_visits[visit.id]

    def _write_visit(
        self,
        connection: sqlite3.Connection,
        visit: Visit,
        pending_visit: _PendingVisit,
        enrolled_names: Container[str],
        trusted_time: float,
    ) -> None:
        end_time = visit.origin.date(visit.end).timestamp()
        execute_statements(
            connection,
            load_sql("save_visit"),
            visit=visit.id,
            guess=visit.guess if visit.guess and visit.guess in enrolled_names else None,
            start=visit.origin.date(visit.start).timestamp(),
            end=end_time,
            source=to_valid_text(visit.origin.source),
            camera=to_valid_text(visit.origin.camera),
            jpeg=pending_visit.jpeg,
            trusted_time=trusted_time,
            stranger=pending_visit.stranger_id if visit.is_known_stranger else None,
            is_motionless=pending_visit.is_motionless,
            expires=end_time + (self._config.picture_days or 0) * SECONDS_PER_DAY,
        )


class EndedVisits(Output):
    """The visits that a session has most recently seen end."""

    def __init__(self, store: VisitStore) -> None:
        self.visit_names = self._store = store
        self._visits = deque[Visit](maxlen=MAX_ENDED_VISITS)

    def on_visit(self, event: VisitEvent) -> None:
        if event.kind == "leave":
            self._visits.appendleft(event.visit)

    def list_visits(self) -> list[Visit]:
        """Return the recently ended visits with their current names, most recently ended first."""
        return list(filter(None, map(self._store.resolve_visit, list(self._visits))))


def _report_failure(message: str) -> None:
    logging.getLogger(__name__).warning(f"the history is not being kept: {message}")


def _update_picture_candidate(pending_visit: _PendingVisit, view: View, face: Face) -> None:
    """Keep `view` as the visit's picture candidate if `face` has the highest sharpness times width so far.

    A frame without a valid detection scores 0, because a tracked box remains after its face has gone.
    """
    observation = view.tracker.get_latest_observation(face.track)
    is_detected_in_frame = observation.time == view.frame.time
    is_valid_face = is_detected_in_frame and not view.tracker.recogniser.decision_policy.check_face_quality(
        observation.scores
    )
    picture_score = observation.scores.features.sharpness * face.box.width if is_valid_face else 0
    if not (candidate := pending_visit.candidate) or picture_score > candidate.score:
        pending_visit.candidate = _PictureCandidate(picture_score, view, face)


def _encode_best_picture(pending_visit: _PendingVisit) -> None:
    """Encode the visit's best frame as a gallery sample, so that a later correction can enrol the face."""
    picture_candidate = pending_visit.candidate
    pending_visit.candidate = None
    if not picture_candidate:
        return
    _, view, face = picture_candidate
    face_boxes = [other_face.box for other_face in view.faces]
    try:
        sample = extract_sample(view.frame.image, face.box, face_boxes, view.tracker.recogniser)
        jpeg = sample.jpeg
        picture_score = sample.features.sharpness * face.box.width
    # The face's quality is too low for a gallery sample, but a plain crop is better than no picture.
    except SourceError:
        jpeg = encode_face_region(view.frame.image, face.box, face_boxes)
        picture_score = 0
    if picture_score > pending_visit.picture_score:
        pending_visit.jpeg = jpeg
        pending_visit.picture_score = picture_score
