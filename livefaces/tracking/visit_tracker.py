"""Grouping of tracks into visits: one visit for each appearance of a person, bridging short gaps."""

import secrets
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from string import ascii_lowercase

import numpy as np

from livefaces.recognition.duplicates import is_reflection
from livefaces.recognition.feature_extractor import FaceFeatures
from livefaces.recognition.similarity import REID_THRESHOLD
from livefaces.tracking.identity import Observation
from livefaces.tracking.visit import Origin, Visit, VisitEvent, VisitNames
from livefaces.types import Array, Box, Face, Match

# The time that recognition has to name a face before the face's arrival is reported as Unknown.
UNKNOWN_ARRIVAL_DELAY_SECONDS = 2.0
# The minimum time for which an Unknown face must be visible to count as a visit.
MIN_UNKNOWN_VISIT_SECONDS = 0.5
# The time without a pixel change after which a face counts as a frozen stream rather than a person who sits still.
MIN_FREEZE_SECONDS = 5.0

# A takeover is a visit that starts soon after another visit's last frame, with an overlapping box. A head turn or a
# hand can break a track and cause one, which lasts 0.3 to 0.9 s on the tracking sequences.
MAX_TAKEOVER_GAP_SECONDS = 0.5
MIN_TAKEOVER_OVERLAP = 0.5
# An Unknown visit that replaces another in the same position may be a fragment of a visit. The duration it needs to
# count separately is interpolated over its similarity to other visits, as a fraction of `REID_THRESHOLD`.
FRAGMENT_SIMILARITY_FRACTIONS = (0.8, 1.0)
MAX_FRAGMENT_SECONDS = (1.0, UNKNOWN_ARRIVAL_DELAY_SECONDS)
# The sum of face and head similarity above which a visit continues one that just ended in the same position. The sum
# reaches 1.19 for two people in one room, and at least 1.32 for 99% of one-second clips of the same person.
FACE_PLUS_HEAD_SIMILARITY_THRESHOLD = 1.25

# How long consecutive frames must agree before a visit's guessed name is set, and before it is changed.
GUESS_SET_DELAY_SECONDS = 1.0
GUESS_CHANGE_DELAY_SECONDS = 3.0
# How long consecutive frames must agree before a visit is marked as a known stranger (a stored unnamed person).
KNOWN_STRANGER_DELAY_SECONDS = 0.25

# The number of observations that a visit stores. Each takes 20 KB, and together they span ten seconds or more.
MAX_OBSERVATIONS_PER_VISIT = 32
# The number of a visit's latest observations that represent the face that the recogniser identified.
MATCH_OBSERVATION_COUNT = 4
# The number of letters in a visit ID (56 bits). IDs have no digits, so that no spreadsheet parses one as a number.
VISIT_ID_LENGTH = 12


def generate_visit_id() -> str:
    return "".join(secrets.choice(ascii_lowercase) for _ in range(VISIT_ID_LENGTH))


@dataclass
class _GuessDebouncer:
    """An Unknown visit's suggested name and stored-stranger flag, which change only once several frames agree."""

    guess: str | None = None
    is_known_stranger: bool = False
    # The `guess` and `is_known_stranger` of the most recent frame's match.
    last_frame_values: tuple[str | None, bool] = (None, False)
    last_change_time: float = 0.0  # when `last_frame_values` last changed

    def add_match(self, match: Match, time: float, enrolled_names: Container[str] | None) -> None:
        guess_and_stranger_flag = (match.guess, match.is_known_stranger)
        if guess_and_stranger_flag != self.last_frame_values:
            self.last_frame_values = guess_and_stranger_flag
            self.last_change_time = time
        stable_seconds = time - self.last_change_time
        self.is_known_stranger |= match.is_known_stranger and stable_seconds >= KNOWN_STRANGER_DELAY_SECONDS
        if stable_seconds >= (GUESS_CHANGE_DELAY_SECONDS if self.guess else GUESS_SET_DELAY_SECONDS):
            self.guess = match.guess
        is_guess_unenrolled = enrolled_names is not None and self.guess and self.guess not in enrolled_names
        if self.is_known_stranger or is_guess_unenrolled:
            self.guess = None


@dataclass(eq=False)
class _OpenVisit:
    """The mutable state of a visit that has not ended."""

    name_store: VisitNames | None
    start: float
    end: float
    # The time when the face's pixels last changed, which is reported as the end of a visit in a frozen stream.
    last_change_time: float
    box: Box  # the face's box at the time `end`
    has_moved: bool = False  # whether the face has moved; a face that has not may be a picture
    is_takeover: bool = False  # whether the visit started where another visit's face had just been
    observations: deque[Observation] = field(default_factory=lambda: deque(maxlen=MAX_OBSERVATIONS_PER_VISIT))
    # The IDs of the visits that were observed in the same frame as this visit, before this visit arrived.
    concurrent_visit_ids: set[str] = field(default_factory=set)
    max_similarity: float = 0.0  # the highest face similarity between this visit's observations and another visit's
    guess_debouncer: _GuessDebouncer = field(default_factory=_GuessDebouncer)
    # The names of the people seen in the same frame as this visit, which rules them out as its guess.
    concurrent_names: set[str] = field(default_factory=set)
    recognised_name: str | None = None  # the recogniser's name, which a correction in `name_store` overrides
    recognised_model: object = None  # identifies the model that gave `recognised_name`
    announced_name: str | None = None  # the name in the visit's last emitted event
    number: int = 0  # the arrival's sequence number; 0 until the visit's "arrive" event has been emitted
    id: str = field(default_factory=generate_visit_id)

    @property
    def name(self) -> str | None:
        return self.name_store.get_name(self.id) if self.name_store else self.recognised_name

    def record_recognition(self, name: str, model: object) -> None:
        """Set `recognised_name`. Each model reports a name to the store once, so it cannot revive an undone match."""
        is_repeated_recognition = name == self.recognised_name and model is self.recognised_model
        if self.name_store and name != self.name and not is_repeated_recognition:
            self.name_store.record_match(self.id, name, self._get_recent_features)
        self.recognised_name = name
        self.recognised_model = model

    def to_visit(self, origin: Origin) -> Visit:
        """Return an immutable snapshot of this visit."""
        name = self.name
        is_known_stranger = False if name else self.guess_debouncer.is_known_stranger
        guessed_name = (
            None if name or self.guess_debouncer.guess in self.concurrent_names else self.guess_debouncer.guess
        )
        end_time = self.last_change_time if self.end - self.last_change_time > MIN_FREEZE_SECONDS else self.end
        return Visit(self.number, name, self.start, end_time, origin, self.id, None, is_known_stranger, guessed_name)

    @property
    def has_arrived(self) -> bool:
        return self.number != 0

    @property
    def has_pending_event(self) -> bool:
        """Whether an "arrive" or "named" event is due."""
        if self.name:
            return not self.announced_name
        return not self.has_arrived and self.has_moved and self.end - self.start >= UNKNOWN_ARRIVAL_DELAY_SECONDS

    @property
    def is_possible_fragment(self) -> bool:
        """Whether this Unknown visit started where another face just was, and is short enough to be a fragment."""
        similarity_fraction = self.max_similarity / REID_THRESHOLD
        max_fragment_seconds = float(
            np.interp(similarity_fraction, FRAGMENT_SIMILARITY_FRACTIONS, MAX_FRAGMENT_SECONDS)
        )
        return self.is_takeover and not self.name and self.end - self.start < max_fragment_seconds

    def is_same_face_as(self, later_visit: _OpenVisit) -> bool:
        """Return whether `later_visit` is verified to show this face, either after a gap or as a reflection.

        The comparison also updates `later_visit.max_similarity`.
        """
        if not (self.observations and later_visit.observations):
            return False
        takeover_deadline = self.end + MAX_TAKEOVER_GAP_SECONDS
        if self.is_possible_fragment and later_visit.start > takeover_deadline:
            return False
        if self.id in later_visit.concurrent_visit_ids:
            return is_reflection(
                self.observations[-1].scores.tracking_embedding, later_visit.observations[-1].scores.tracking_embedding
            )
        face_similarities = self._stack_embeddings() @ later_visit._stack_embeddings().T
        head_similarities = self._stack_head_descriptors() @ later_visit._stack_head_descriptors().T
        later_visit.max_similarity = max(later_visit.max_similarity, face_similarities.max())
        if face_similarities.max() > REID_THRESHOLD:
            return True
        # After a scene cut, the face can reappear just beside its previous box.
        is_adjacent_in_time_and_position = (
            later_visit.start < takeover_deadline
            and later_visit.box.compute_overlap(self.box.scale_about_centre(2)) > 0
        )
        if not (later_visit.is_takeover or is_adjacent_in_time_and_position):
            return False
        return (face_similarities + head_similarities).max() > FACE_PLUS_HEAD_SIMILARITY_THRESHOLD

    def _get_recent_features(self) -> list[FaceFeatures]:
        return [observation.scores.features for observation in list(self.observations)[-MATCH_OBSERVATION_COUNT:]]

    def _stack_embeddings(self) -> Array:
        return np.array([observation.scores.tracking_embedding for observation in self.observations])

    def _stack_head_descriptors(self) -> Array:
        return np.array([observation.head_descriptor for observation in self.observations])


class VisitTracker:
    """A tracker of the visits of one source.

    A visit ends once its face has been absent for more than `max_gap_seconds`. Trackers that share the iterator
    `visit_numbers` never assign the same number twice. Without a `name_store`, a visit has the recogniser's name.
    """

    def __init__(self, max_gap_seconds: float, origin: Origin, visit_numbers: Iterator[int] | None = None) -> None:
        self._max_gap_seconds = max_gap_seconds
        self.origin = origin
        self.name_store: VisitNames | None = None
        self._visit_numbers = visit_numbers or count(1)
        self._open_visits: list[_OpenVisit] = []
        self._visits_by_track: dict[int | None, _OpenVisit] = {}
        # The enrolled people's names. Each model has its own container object, whose identity identifies the model.
        self._enrolled_names: Container[str] | None = None

    @property
    def open_visits(self) -> list[Visit]:
        """The visits that have arrived and not yet left."""
        return [visit.to_visit(self.origin) for visit in list(self._open_visits) if visit.has_arrived]

    def get_visits_by_track(self, faces: list[Face]) -> dict[int | None, Visit]:
        """Return the visit of each of `faces` that has moved, keyed by track ID."""
        track_ids = [face.track for face in faces if face.has_moved and face.track in self._visits_by_track]
        return {track_id: self._visits_by_track[track_id].to_visit(self.origin) for track_id in track_ids}

    def is_open(self, visit_id: str) -> bool:
        return any(visit.id == visit_id for visit in self._open_visits)

    def is_possible_fragment(self, face: Face) -> bool:
        """Return whether the Unknown `face` may still turn out to be a short part of another person's visit."""
        return self._visits_by_track[face.track].is_possible_fragment

    def update_visits(
        self,
        time: float,
        faces: list[Face],
        enrolled_names: Container[str] | None = None,
        observations: Mapping[int | None, Observation] | None = None,
        frozen_track_ids: Container[int | None] = (),
    ) -> list[VisitEvent]:
        """Update the visits with the `faces` of the frame at `time`, and return the resulting events.

        `observations` holds this frame's observations of valid faces, keyed by track ID. A call with no faces only
        advances the time. A face in `frozen_track_ids` keeps its visit open, but a long freeze does not count.
        """
        visit_events = self._close_deleted_visits()
        if enrolled_names is not None:
            self._enrolled_names = enrolled_names
            self._apply_gallery_renames(faces, enrolled_names)
        face_visit_pairs = [(face, visit) for face in faces if (visit := self._assign_face_to_visit(face, time))]
        names_in_view = {face.name for face in faces if face.name and not face.is_picture}
        names_in_view.update(filter(None, (visit.name for _, visit in face_visit_pairs)))
        for face, visit in face_visit_pairs:
            if face.track not in frozen_track_ids:
                visit.last_change_time = time
            if not visit.name:
                visit.concurrent_names |= names_in_view
            if visit.start == time:
                visit.is_takeover = self._is_takeover(face.box, time)
            visit.guess_debouncer.add_match(face.match, time, enrolled_names)
            if observations and face.track in observations:
                visit.observations.append(observations[face.track])
                for _, concurrent_visit in face_visit_pairs:
                    if not concurrent_visit.has_arrived:
                        concurrent_visit.concurrent_visit_ids.add(visit.id)
        for visit in list(self._open_visits):
            has_new_observation = visit.observations and visit.observations[-1].time == time
            if visit.has_moved and not visit.has_arrived and (has_new_observation or visit.has_pending_event):
                self._merge_into_earlier_visit(visit, enrolled_names)
        for visit in list(self._open_visits):
            if time - visit.end > self._max_gap_seconds:
                visit_events += self._close_visit(visit)
            elif visit.has_pending_event:
                visit_events.append(self._announce_visit(visit))
        return visit_events

    def close_all_visits(self) -> list[VisitEvent]:
        """End every open visit, and return the resulting events."""
        return [event for visit in list(self._open_visits) for event in self._close_visit(visit)]

    def _close_deleted_visits(self) -> list[VisitEvent]:
        """End the visits that the user has deleted, so that a person who is still in view starts a new one."""
        deleted_visits = [
            visit for visit in self._open_visits if self.name_store and self.name_store.is_deleted(visit.id)
        ]
        return [event for visit in deleted_visits for event in self._close_visit(visit)]

    def _apply_gallery_renames(self, faces: list[Face], enrolled_names: Container[str]) -> None:
        """Rename each visit whose recognised name is no longer enrolled and whose track now has another name."""
        for face in faces:
            visit = self._visits_by_track.get(face.track)
            if not (face.name and visit and visit.name):
                continue
            if visit.name == visit.recognised_name and visit.name not in enrolled_names:
                visit.record_recognition(face.name, enrolled_names)

    def _is_takeover(self, box: Box, time: float) -> bool:
        """Return whether a face that appears in `box` at `time` is where another visit's face has just been."""
        return any(
            0 < time - visit.end < MAX_TAKEOVER_GAP_SECONDS and visit.box.compute_overlap(box) > MIN_TAKEOVER_OVERLAP
            for visit in self._open_visits
        )

    def _merge_into_earlier_visit(self, visit: _OpenVisit, enrolled_names: Container[str] | None) -> None:
        """Merge `visit`, which has not arrived yet, into the first other open visit that shows the same face.

        A named `visit` merges only into a visit whose name is no longer enrolled, as that person may have been renamed.
        """
        for earlier_visit in self._open_visits:
            is_earlier_name_unenrolled = (
                earlier_visit.name and enrolled_names is not None and earlier_visit.name not in enrolled_names
            )
            is_merge_candidate = (
                earlier_visit is not visit
                and earlier_visit.has_moved
                and (is_earlier_name_unenrolled or not visit.name)
            )
            if is_merge_candidate and earlier_visit.is_same_face_as(visit):
                if name := visit.name:
                    earlier_visit.record_recognition(name, enrolled_names)
                earlier_visit.concurrent_names |= visit.concurrent_names
                if visit.name or not earlier_visit.name:  # only a named face extends a named visit
                    earlier_visit.start = min(earlier_visit.start, visit.start)
                    earlier_visit.end = visit.end
                    earlier_visit.last_change_time = max(earlier_visit.last_change_time, visit.last_change_time)
                    earlier_visit.box = visit.box
                    earlier_visit.observations += visit.observations
                self._replace_visit(visit, earlier_visit)
                return

    def _replace_visit(self, old_visit: _OpenVisit, new_visit: _OpenVisit) -> None:
        """Discard `old_visit`, and assign all of its tracks to `new_visit`. A face and its reflection share a visit."""
        self._open_visits.remove(old_visit)
        self._visits_by_track |= {
            track_id: new_visit for track_id, visit in self._visits_by_track.items() if visit is old_visit
        }

    def _assign_face_to_visit(self, face: Face, time: float) -> _OpenVisit | None:
        """Extend or start the visit of `face` and return it, or return None if `face` does not count as present."""
        visit = self._visits_by_track.get(face.track)
        if face.is_picture or (visit and visit.has_moved and not face.has_moved):
            return None
        if face.name and face.has_moved:
            visit = self._resolve_named_visit(face.name, visit) or self._start_visit(face.box, time)
            visit.record_recognition(face.name, self._enrolled_names)
        elif visit is None:
            visit = self._start_visit(face.box, time)
        elif visit.name and visit.recognised_name:
            return None  # a track that briefly has no name is a gap in its visit, not a new Unknown visit
        else:
            visit.recognised_name = None
        self._visits_by_track[face.track] = visit
        visit.end = time
        visit.box = face.box
        visit.has_moved = face.has_moved
        return visit

    def _resolve_named_visit(self, name: str, track_visit: _OpenVisit | None) -> _OpenVisit | None:
        """Return the open visit for a face recognised as `name`, or None if one must be started.

        `track_visit` is the current visit of the face's track. If it is Unknown, it takes `name`, unless another visit
        already has that name; in that case it is discarded, provided that it has not arrived.
        """
        if track_visit and name in (track_visit.name, track_visit.recognised_name):
            return track_visit
        named_visit = next((visit for visit in self._open_visits if visit.name == name), None)
        if track_visit and not track_visit.name:
            if named_visit is None:
                return track_visit
            if not track_visit.has_arrived:
                self._replace_visit(track_visit, named_visit)
        return named_visit

    def _start_visit(self, box: Box, time: float) -> _OpenVisit:
        visit = _OpenVisit(self.name_store, start=time, end=time, last_change_time=time, box=box)
        self._open_visits.append(visit)
        return visit

    def _announce_visit(self, visit: _OpenVisit) -> VisitEvent:
        """Number `visit` and return its "arrive" event, or return its "named" event if it has already arrived."""
        visit.announced_name = visit.name
        if visit.has_arrived:
            return VisitEvent("named", visit.to_visit(self.origin))
        visit.number = next(self._visit_numbers)
        return VisitEvent("arrive", visit.to_visit(self.origin))

    def _close_visit(self, visit: _OpenVisit) -> list[VisitEvent]:
        """Remove `visit` and return its remaining events: none if it never arrived and is too short or never moved."""
        self._open_visits.remove(visit)
        self._visits_by_track = {
            track_id: track_visit for track_id, track_visit in self._visits_by_track.items() if track_visit is not visit
        }
        is_too_short = visit.end - visit.start < MIN_UNKNOWN_VISIT_SECONDS or visit.is_possible_fragment
        if not visit.has_arrived and (is_too_short or not visit.has_moved):
            return []
        arrival_events = [] if visit.has_arrived else [self._announce_visit(visit)]
        return [*arrival_events, VisitEvent("leave", visit.to_visit(self.origin))]
