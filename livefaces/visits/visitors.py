"""Face samples of recent visits, held only in memory so that a correction can add them to the gallery."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain, count
from typing import NamedTuple, Self

from livefaces.concurrency import SerialExecutor
from livefaces.enrolment.sample import Sample, get_sample_features, select_diverse_samples
from livefaces.enrolment.sample_collector import SampleCollector, remove_clothing_detections
from livefaces.errors import LivefacesError, NotFoundError, SourceError
from livefaces.gallery.trainer import Trainer
from livefaces.outputs.base import Output, View
from livefaces.recognition.decision import fuse_scores
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import passes_continuity_threshold
from livefaces.tracking.visit import Origin, Visit
from livefaces.tracking.visit_tracker import VisitTracker
from livefaces.types import Face
from livefaces.visits.store import NameChanges, VisitStore

# Unknown and named visitors have separate limits, so that frequent named visitors do not evict Unknown ones.
MAX_UNKNOWN_VISITORS = 12
MAX_NAMED_VISITORS = 24
MAX_VISITS_PER_VISITOR = 10
# The samples come from the first seconds of a named visit, or are spread over the whole of an Unknown visit.
MAX_SAMPLES_PER_VISIT = 16
MIN_SAMPLES_FOR_GUESS = 2  # Samples that an open visit needs before its guessed name is shown to the user.
RETENTION_SECONDS = 3600.0
FIRST_SAMPLE_DELAY_SECONDS = 0.5  # Delay before a visit's first sample, so that an enrolled face is recognised first.
SAMPLE_INTERVAL_SECONDS = 0.15
REFRESH_INTERVAL_SECONDS = 2.0  # Time between checks for changes that other processes have made.

# Parameters for identifying earlier Unknown visits after the model has been retrained.
RETROACTIVE_SAMPLE_COUNT = 6
# The match threshold is as strict as for a track's first observation, because no later frame can correct a mistake.
RETROACTIVE_THRESHOLD_FACTOR = 1.25
# An open visit whose face was seen within this many seconds is identified by the tracker, not retroactively.
IN_VIEW_SECONDS = 1.0


@dataclass(frozen=True)
class Visitor:
    """One entry in the list of recent visitors: a named visit, or all the visits of one Unknown person."""

    id: int
    name: str | None
    camera: str
    seen: datetime
    visits: list[str]  # The ids of the visitor's visits.
    samples: list[Sample] = field(repr=False)
    guess: str | None = None  # A probable name for the user to confirm or decline.

    @property
    def jpeg(self) -> bytes:
        """A portrait that stays the same while more samples are collected. It is empty if there is no sample."""
        return self.samples[0].jpeg if self.samples else b""


@dataclass(eq=False)
class _VisitFace:
    """The face samples collected during one visit. `first_seen` and `last_seen` are Unix times."""

    visit: Visit
    visit_tracker: VisitTracker
    cluster_id: int  # Id shared by all Unknown visits whose faces appear to show the same person.
    collector: SampleCollector | None  # Holds the face samples; None once they have been erased.
    first_seen: float
    last_seen: float = 0.0
    tracked_model_version: int = -1  # Version of the latest model with which the tracker evaluated the face.

    @property
    def samples(self) -> list[Sample]:
        return list(collector.items) if (collector := self.collector) else []

    @property
    def is_open(self) -> bool:
        return self.visit_tracker.is_open(self.visit.id)

    def overlaps_in_time(self, other: _VisitFace) -> bool:
        return self.first_seen <= other.last_seen and other.first_seen <= self.last_seen


class _VisitorKey(NamedTuple):
    """The fields that identify a visitor.

    The visitor gets a new id when any field changes, so that a stale user answer cannot apply to the new state.
    """

    cluster_id: int
    name: str | None
    label_count: int


class Visitors(Output):
    """An output that collects face samples of recent visits. It holds none while the `blur` setting is on."""

    def __init__(self, trainer: Trainer, store: VisitStore) -> None:
        self.visit_names = self._store = store
        self._trainer = trainer
        self._faces: dict[str, _VisitFace] = {}  # Keyed by visit id.
        self._visitor_ids: dict[_VisitorKey, int] = {}
        self._id_counter = count(1)
        self._synchronised_recogniser: Recogniser | None = None
        self._next_refresh_time = 0.0
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self._store.try_refresh()
        self._executor = SerialExecutor(backlog=1)
        return self

    def __exit__(self, *error: object) -> None:
        self._executor.__exit__(*error)

    def recent(self) -> list[Visitor]:
        """Return the recent visitors, newest first."""
        self._synchronise_with_model()
        with self._lock:
            self._evict_faces()
            visitor_groups = sorted(self._group_faces_by_visitor().items(), key=lambda group: -group[0].cluster_id)
            return [self._build_visitor(visitor_key, faces) for visitor_key, faces in visitor_groups]

    def get_visitor(self, visitor_id: int) -> Visitor:
        if visitor := next((visitor for visitor in self.recent() if visitor.id == visitor_id), None):
            return visitor
        raise NotFoundError("that visitor is no longer remembered")

    def find_by_visit(self, visit_id: str) -> Visitor | None:
        """Return the visitor for `visit_id` if the visit is still in memory. Its samples may have been erased."""
        with self._lock:
            face = self._faces.get(visit_id)
            if not (face and self._store.resolve_visit(face.visit)):
                return None
            visitor_key = self._get_visitor_key(face)
            return self._build_visitor(
                visitor_key, self._group_faces_by_visitor().get(visitor_key, [face]) if face.samples else [face]
            )

    def forget(self, card: int) -> None:
        """Erase the face samples of the visitor with id `card`, and delete their visits' pictures from the history."""
        with self._lock:
            visit_ids = [
                visit_id
                for visit_id, face in self._faces.items()
                if self._visitor_ids.get(self._get_visitor_key(face)) == card
            ]
        for visit_id in visit_ids:
            self.erase_face(visit_id)
            self._store.record_decision(visit_id, "forgotten")

    def erase_face(self, visit_id: str) -> None:
        if face := self._faces.get(visit_id):
            face.collector = None

    def identify_unknown_visits(self) -> NameChanges:
        """Name the Unknown visits whose face the current model recognises, and return the new names."""
        with self._lock:
            visit_faces = list(self._faces.values())
        name_by_visit_id: NameChanges = {}
        recogniser = None
        for face in visit_faces:
            is_in_view = face.is_open and time.time() - face.last_seen < IN_VIEW_SECONDS
            samples = select_diverse_samples(face.samples, RETROACTIVE_SAMPLE_COUNT)
            if is_in_view or not samples or self._store.get_name(face.visit.id):
                continue
            recogniser = recogniser or self._trainer.refresh_recogniser()
            features = get_sample_features(samples)
            fused_scores = fuse_scores([recogniser.model.score_face(face_features) for face_features in features])
            name = recogniser.decision_policy.decide_match(fused_scores, RETROACTIVE_THRESHOLD_FACTOR).name
            if name and self._can_assign_name(face, name, visit_faces):
                self._store.recogniser = recogniser
                self._store.record_match(face.visit.id, name, features.copy)
                name_by_visit_id[face.visit.id] = name
        if name_by_visit_id:
            self._store.try_refresh()
        return name_by_visit_id

    def on_frame(self, view: View) -> None:
        self._store.recogniser = view.tracker.recogniser
        if view.tracker.recogniser.config.blur == "none":
            with self._lock:
                for face in view.faces:
                    if visit := view.visits.get(face.track):
                        self._observe_face(view, face, visit)
        self.on_idle(view.origin, view.frame.time)

    def on_idle(self, origin: Origin, time: float) -> None:
        self._schedule_maintenance()

    def _schedule_maintenance(self) -> None:
        is_model_new = self._trainer.recogniser is not self._synchronised_recogniser
        if (is_model_new or time.monotonic() >= self._next_refresh_time) and not self._executor.is_full:
            self._next_refresh_time = time.monotonic() + REFRESH_INTERVAL_SECONDS
            self._executor.enqueue_job(self._run_maintenance)

    def _run_maintenance(self) -> None:
        self._store.try_refresh()
        with suppress(LivefacesError, OSError):  # Ignore an unreadable gallery, which `Trainer` already reports.
            self._synchronise_with_model()
        with self._lock:
            self._evict_faces()

    def _synchronise_with_model(self) -> None:
        """After a retraining by any process, erase the faces of removed people and identify Unknown visits again."""
        recogniser = self._trainer.recogniser
        if recogniser is self._synchronised_recogniser:
            return
        self._synchronised_recogniser = recogniser
        self._store.try_refresh()
        enrolled_names = self._trainer.gallery.list_directories()
        with self._lock:
            for face in self._faces.values():
                name = self._store.get_name(face.visit.id)
                if name and name not in enrolled_names:
                    face.collector = None
        self.identify_unknown_visits()

    def _can_assign_name(self, face: _VisitFace, name: str, all_faces: Sequence[_VisitFace]) -> bool:
        """Return False if the tracker or the user has ruled out `name`, or that person was seen at the same time."""
        visit_id = face.visit.id
        is_declined = self._store.has_decision(visit_id, "declined") and face.visit.guess in (None, name)
        return not (
            face.tracked_model_version == self._trainer.version
            or is_declined
            or name in self._store.log.get_denied_names(visit_id)
            or any(
                face.overlaps_in_time(other_face) and self._store.get_name(other_face.visit.id) == name
                for other_face in all_faces
            )
        )

    def _observe_face(self, view: View, detected_face: Face, visit: Visit) -> None:
        now = time.time()
        if not (face := self._faces.get(visit.id)):
            collector = SampleCollector(MAX_SAMPLES_PER_VISIT, SAMPLE_INTERVAL_SECONDS)
            collector.next_due_time = view.frame.time + FIRST_SAMPLE_DELAY_SECONDS
            face = self._faces[visit.id] = _VisitFace(visit, view.visit_tracker, next(self._id_counter), collector, now)
        face.visit = visit
        face.last_seen = now
        if view.tracker.recogniser is self._trainer.recogniser:
            face.tracked_model_version = self._trainer.version
        if not face.collector or self._executor.is_full or view.visit_tracker.is_possible_fragment(detected_face):
            return
        has_enough_samples = visit.name and len(face.collector.items) >= MAX_SAMPLES_PER_VISIT
        if not has_enough_samples and face.collector.reserve_slot(view.frame.time):
            self._executor.enqueue_job(partial(self._collect_sample, face, face.collector, view, detected_face))

    def _collect_sample(self, face: _VisitFace, collector: SampleCollector, view: View, detected_face: Face) -> None:
        with suppress(SourceError):
            frame_faces = remove_clothing_detections(view.faces)
            sample = collector.extract_candidate(view.frame, detected_face, frame_faces, self._trainer.recogniser)
            with self._lock:
                collector.add_sample(sample, view.frame, detected_face)
                if not self._is_unlabelled_unknown(face):
                    return
                face.cluster_id = self._find_earliest_cluster(face, collector)
                resembles_declined_face = self._resembles_declined_face(face, collector)
            if resembles_declined_face:
                with suppress(LivefacesError):  # The decision is kept in memory even if the history cannot be written.
                    self._store.record_decision(face.visit.id, "declined")

    def _is_unlabelled_unknown(self, face: _VisitFace) -> bool:
        return not (self._store.get_name(face.visit.id) or self._store.log.get_labels(face.visit.id))

    def _find_earliest_cluster(self, face: _VisitFace, collector: SampleCollector) -> int:
        """Return the id of the earliest Unknown cluster that shows the same person as `face`, or else its own.

        Faces that were seen at the same time, by any camera, are never clustered together.
        """
        for visitor_key, cluster_faces in sorted(
            self._group_faces_by_visitor().items(), key=lambda group: group[0].cluster_id
        ):
            if visitor_key.cluster_id >= face.cluster_id or visitor_key.name or visitor_key.label_count:
                continue
            is_same_person = any(
                cluster_face.collector and cluster_face.collector.is_same_person(collector)
                for cluster_face in cluster_faces
            )
            if is_same_person and not any(map(face.overlaps_in_time, cluster_faces)):
                return visitor_key.cluster_id
        return face.cluster_id

    def _resembles_declined_face(self, face: _VisitFace, collector: SampleCollector) -> bool:
        """Return whether `face` resembles the face of another visit whose guessed name the user has declined."""
        return not self._is_guess_declined(face) and any(
            passes_continuity_threshold(other_face.collector.tracking_embeddings, collector.tracking_embeddings)
            for other_face in self._faces.values()
            if self._is_guess_declined(other_face)
            and other_face.collector
            and other_face.samples
            and not other_face.overlaps_in_time(face)
        )

    def _is_guess_declined(self, face: _VisitFace) -> bool:
        return self._store.has_decision(face.visit.id, "declined")

    def _get_visitor_key(self, face: _VisitFace) -> _VisitorKey:
        visit_id = face.visit.id
        return _VisitorKey(face.cluster_id, self._store.get_name(visit_id), len(self._store.log.get_labels(visit_id)))

    def _group_faces_by_visitor(self) -> dict[_VisitorKey, list[_VisitFace]]:
        faces_by_visitor_key: dict[_VisitorKey, list[_VisitFace]] = {}
        for face in self._faces.values():
            if face.samples and self._store.resolve_visit(face.visit):
                faces_by_visitor_key.setdefault(self._get_visitor_key(face), []).append(face)
        return faces_by_visitor_key

    def _build_visitor(self, key: _VisitorKey, faces: Sequence[_VisitFace]) -> Visitor:
        latest_face = max(faces, key=lambda face: face.last_seen)
        samples = [sample for face in faces for sample in face.samples]
        visit = self._store.resolve_visit(latest_face.visit)
        has_too_few_samples = len(latest_face.samples) < MIN_SAMPLES_FOR_GUESS and latest_face.is_open
        is_guess_shown = visit and visit.guess in self._trainer.recogniser.model.names and not has_too_few_samples
        return Visitor(
            self._visitor_ids.get(key) or self._visitor_ids.setdefault(key, next(self._id_counter)),
            key.name,
            latest_face.visit.origin.camera,
            datetime.fromtimestamp(latest_face.last_seen).astimezone(),
            [face.visit.id for face in faces],
            samples,
            visit.guess if visit and is_guess_shown and not any(map(self._is_guess_declined, faces)) else None,
        )

    def _evict_faces(self) -> None:
        """Erase the faces that exceed the limits or have expired. Visitors with a declined guess are evicted last."""

        def get_retention_priority(faces: list[_VisitFace]) -> tuple[bool, float]:
            return any(map(self._is_guess_declined, faces)), max(face.last_seen for face in faces)

        faces_by_visitor_key = self._group_faces_by_visitor()
        unknown_face_groups = sorted(
            (faces for visitor_key, faces in faces_by_visitor_key.items() if not visitor_key.name),
            key=get_retention_priority,
        )
        named_face_groups = sorted(
            (faces for visitor_key, faces in faces_by_visitor_key.items() if visitor_key.name),
            key=get_retention_priority,
        )
        excess_face_groups = unknown_face_groups[:-MAX_UNKNOWN_VISITORS] + named_face_groups[:-MAX_NAMED_VISITORS]
        excess_face_groups += [faces[:-MAX_VISITS_PER_VISITOR] for faces in unknown_face_groups]
        deleted_visit_faces = [face for face in self._faces.values() if not self._store.resolve_visit(face.visit)]
        for face in chain(deleted_visit_faces, *excess_face_groups):
            face.collector = None
        now = time.time()
        self._faces = {
            visit_id: face
            for visit_id, face in self._faces.items()
            if (now - face.last_seen < RETENTION_SECONDS if face.samples else face.is_open)
        }
        cluster_ids = {face.cluster_id for face in self._faces.values()}
        self._visitor_ids = {
            visitor_key: visitor_id
            for visitor_key, visitor_id in self._visitor_ids.items()
            if visitor_key.cluster_id in cluster_ids
        }
