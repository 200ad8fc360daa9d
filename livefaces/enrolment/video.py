"""Extraction of one person's samples from a video file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from threading import Event

from livefaces.detection.detector import SAME_FACE_OVERLAP
from livefaces.detection.pyramid import Pyramid
from livefaces.enrolment.outcome import SampleSet
from livefaces.enrolment.sample import select_diverse_samples
from livefaces.enrolment.sample_collector import SampleCollector, remove_clothing_detections
from livefaces.errors import SourceError, UsageError
from livefaces.recognition.recogniser import Recogniser, select_primary_face
from livefaces.recognition.similarity import has_matching_pair, passes_continuity_threshold
from livefaces.tracking.rotation import RotationDetector
from livefaces.tracking.tracker import Tracker
from livefaces.types import Box, Face, Frame, Image, to_grey

MAX_READ_SECONDS = 120  # Duration of video that is read, counted from the first face.
PRE_ROLL_SECONDS = 3.0  # Duration of video that is read before the user's chosen time, `FaceSelector.at`.
POST_ROLL_SECONDS = 20.0  # Duration of video that is read after the user's chosen time, `FaceSelector.at`.
TRACK_MATCH_TIMEOUT_SECONDS = 1.5  # The time limit for matching the user-selected face to a face track.
# Minimum frame count of a person, relative to the most prominent person's, to be a candidate for enrolment.
MIN_CANDIDATE_SCREEN_TIME_RATIO = 0.5
# Every second frame is sampled at first, so that a clip of 1 or 2 s yields enough samples.
INITIAL_SAMPLE_INTERVAL_SECONDS = 0.06
# Added to the sample interval after each failure, so that a face that never yields a sample is tried less often.
FAILURE_BACKOFF_SECONDS = 0.01
OVERSAMPLING_FACTOR = 4  # The number of candidate face samples collected for each sample that is finally saved.


@dataclass(frozen=True)
class FaceSelector:
    """The user's choice of a face: `at` is a video time in seconds, and `face` counts from the left, starting at 1."""

    at: float | None = None
    face: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.at or 0) < float("inf"):
            raise UsageError(f"--at must be a time of 0 s or more, not {self.at}")
        if self.face is not None and self.face < 1:
            raise UsageError(f"--face must be 1 or more, not {self.face}: faces are counted from 1")

    @property
    def start_time(self) -> float:
        """The video time in seconds at which decoding starts."""
        return max((self.at or 0) - PRE_ROLL_SECONDS, 0)

    def select_face(self, image: Image, recogniser: Recogniser) -> tuple[Box, list[Box]]:
        """Return the box of the selected face (by default the largest), and the boxes of all faces in `image`."""
        boxes = [pose.box for pose in recogniser.detect_faces(Pyramid(to_grey(image)))]
        if self.face is None or not boxes:
            return select_primary_face(boxes, lambda box: box.width), boxes
        if self.face > len(boxes):
            raise SourceError(f"there is no face {self.face}: only {len(boxes)} found")
        boxes_left_to_right = sorted(boxes, key=lambda box: box.centre)
        return boxes_left_to_right[self.face - 1], boxes


DEFAULT_SELECTOR = FaceSelector()


@dataclass(eq=False)
class _TrackGroup:
    """The samples and screen time of one track, or of several merged tracks of the same person."""

    collector: SampleCollector
    frame_indices: set[int] = field(default_factory=set)
    prominence: float = 0.0  # The face's width in pixels, summed over all frames.
    is_selected: bool = False  # The group contains the face that the `FaceSelector` selected.
    # Whether the group absorbed the tracks of another prominent face that may belong to a different person.
    is_ambiguous: bool = False
    last_error_message: str = ""

    @property
    def mean_face_width(self) -> float:
        return self.prominence / len(self.frame_indices)

    def add_observation(self, frame: Frame, face: Face, faces: list[Face], recogniser: Recogniser) -> None:
        """Count `frame` towards the screen time, and extract a sample of `face` if one is due."""
        self.frame_indices.add(frame.index)
        self.prominence += face.box.width
        if self.collector.reserve_slot(frame.time):
            try:
                sample = self.collector.extract_candidate(frame, face, faces, recogniser)
                self.collector.add_sample(sample, frame, face)
            except SourceError as error:
                self.last_error_message = str(error)
                self.collector.interval_seconds += FAILURE_BACKOFF_SECONDS

    def shares_frames_with(self, group: _TrackGroup) -> bool:
        return not self.frame_indices.isdisjoint(group.frame_indices)

    def is_same_person(self, group: _TrackGroup) -> bool:
        return not self.shares_frames_with(group) and self.collector.is_same_person(group.collector)

    def is_in_background_of(self, group: _TrackGroup) -> bool:
        """Return whether `group` has a larger face and is visible at the same time."""
        return group.mean_face_width > self.mean_face_width and self.shares_frames_with(group)

    def merge_screen_time(self, group: _TrackGroup) -> None:
        """Merge the frame indices, summed face width and `is_selected` of `group`, but not its face samples."""
        self.frame_indices |= group.frame_indices
        self.prominence += group.prominence
        self.is_selected |= group.is_selected


def extract_video_samples(
    video: Iterable[Frame],
    recogniser: Recogniser,
    selector: FaceSelector = DEFAULT_SELECTOR,
    stop_event: Event | None = None,
) -> SampleSet:
    """Return diverse samples of the person whom `selector` selects, by default the most prominent one in `video`."""
    face_tracks = _collect_tracks(video, recogniser, selector, stop_event or Event())
    track_groups = _group_tracks_by_person(face_tracks)
    if selector != DEFAULT_SELECTOR:
        candidate_groups = [group for group in track_groups if group.is_selected]
    else:
        track_groups = _merge_across_scene_cuts(track_groups)
        candidate_groups = [
            group
            for group in track_groups
            if len(group.frame_indices) >= MIN_CANDIDATE_SCREEN_TIME_RATIO * len(track_groups[0].frame_indices)
        ]
    selected_group = select_primary_face(candidate_groups, lambda group: group.mean_face_width)
    if not selected_group.collector.items:
        raise SourceError(f"no usable view of the face: {selected_group.last_error_message}")
    samples = select_diverse_samples(selected_group.collector.items, recogniser.config.samples)
    warning = "may be one of several people who appear in turn" if selected_group.is_ambiguous else None
    return SampleSet("the video", samples, warning)


def _collect_tracks(
    video: Iterable[Frame], recogniser: Recogniser, selector: FaceSelector, stop_event: Event
) -> list[_TrackGroup]:
    """Track all faces in `video`, and return one group with samples for each track."""
    tracker = Tracker(recogniser)
    rotation_detector = RotationDetector(recogniser.config.rotate)
    rotation_hint = None
    sample_capacity = OVERSAMPLING_FACTOR * recogniser.config.samples
    max_read_seconds = MAX_READ_SECONDS if selector.at is None else POST_ROLL_SECONDS
    groups_by_track_id: dict[int | None, _TrackGroup] = {}
    # The video time at which the face is selected: the first frame from `selector.at` on, or else the first face.
    selection_time = None
    selected_box = None  # The selected face, until it is matched to a track.
    frame_time = 0.0
    for frame in video:
        frame_time = frame.time
        if stop_event.is_set() or (selection_time is not None and frame_time > selection_time + max_read_seconds):
            break
        if selector.at is not None and frame_time < selector.start_time:
            continue
        faces = remove_clothing_detections(tracker.process(frame))
        rotation_hint = rotation_hint or rotation_detector.check_frame(frame, faces, recogniser.detector)

        can_select_face = bool(faces) if selector.at is None else frame_time >= selector.at
        if selection_time is None and can_select_face:
            selection_time = frame_time
            if selector != DEFAULT_SELECTOR:
                # The tracker needs several frames to find all faces, so they are numbered by a full-frame detection.
                selected_box, _ = selector.select_face(frame.grey, recogniser)
        can_match_track = selection_time is not None and frame_time < selection_time + TRACK_MATCH_TIMEOUT_SECONDS

        for face in faces:
            if face.track not in groups_by_track_id:
                groups_by_track_id[face.track] = _TrackGroup(
                    SampleCollector(sample_capacity, INITIAL_SAMPLE_INTERVAL_SECONDS)
                )
            track_group = groups_by_track_id[face.track]
            track_group.add_observation(frame, face, faces, recogniser)
            if selected_box and can_match_track and selected_box.compute_overlap(face.box) > SAME_FACE_OVERLAP:
                track_group.is_selected = True
                selected_box = None
    if selector.at is not None and selection_time is None:
        raise SourceError(f"the video ends at {frame_time:.1f} s, before the requested time of {selector.at:g} s")
    if rotation_hint and not any(track_group.collector.items for track_group in groups_by_track_id.values()):
        raise SourceError(rotation_hint)
    return list(groups_by_track_id.values())


def _group_tracks_by_person(tracks: Sequence[_TrackGroup]) -> list[_TrackGroup]:
    """Merge the `tracks` of each person, and return the groups with the most prominent first."""
    person_track_groups: list[_TrackGroup] = []
    for track in _sort_by_prominence(tracks):
        if matching_group := next((group for group in person_track_groups if group.is_same_person(track)), None):
            matching_group.merge_screen_time(track)
            matching_group.collector.items += track.collector.items
        else:
            person_track_groups.append(track)
    return _sort_by_prominence(person_track_groups)


def _merge_across_scene_cuts(groups: list[_TrackGroup]) -> list[_TrackGroup]:
    """Merge foreground face tracks that resemble the most prominent person, so that they are not rival candidates.

    Their samples are discarded, because they may show a different person.
    """
    groups_with_samples = [group for group in groups if group.collector.items]
    foreground_groups = [
        group for group in groups_with_samples if not any(map(group.is_in_background_of, groups_with_samples))
    ]
    if not foreground_groups:
        return groups
    main_group, *remaining_groups = foreground_groups
    main_embeddings = main_group.collector.tracking_embeddings
    min_candidate_frame_count = MIN_CANDIDATE_SCREEN_TIME_RATIO * len(main_group.frame_indices)
    similar_groups = [
        group
        for group in remaining_groups
        if passes_continuity_threshold(main_embeddings, group.collector.tracking_embeddings)
    ]
    for group in similar_groups:
        has_enough_screen_time = len(group.frame_indices) >= min_candidate_frame_count
        if has_enough_screen_time and not has_matching_pair(main_embeddings, group.collector.tracking_embeddings):
            main_group.is_ambiguous = True
        main_group.merge_screen_time(group)
    return _sort_by_prominence(group for group in groups if group not in similar_groups)


def _sort_by_prominence(groups: Iterable[_TrackGroup]) -> list[_TrackGroup]:
    return sorted(groups, key=lambda group: -group.prominence)
