"""Multi-face tracking: creation, removal and re-identification of the tracks in a video."""

from dataclasses import replace
from itertools import count
from operator import mul

from livefaces.config import IgnoredAreas
from livefaces.detection.detector import MAX_FACES, Detection, is_unoccupied
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.detection.scheduler import ScanScheduler
from livefaces.recognition.duplicates import resolve_duplicate_identities
from livefaces.recognition.recogniser import Recogniser
from livefaces.tracking.identity import Observation
from livefaces.tracking.parameters import DEFAULT_PARAMETERS, TrackerParameters
from livefaces.tracking.states import TrackState
from livefaces.tracking.track import PRIORITY_DUE, PRIORITY_OVERDUE, Track
from livefaces.types import Box, Face, Frame, Image


class Tracker:
    """A tracker of all the faces in one video.

    A face that is centred in one of the `ignore` areas is not tracked. If `is_live`, each face reports whether it has
    moved and whether it is a picture. `parameters` holds the thresholds and timeouts.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        ignore: IgnoredAreas | None = None,
        *,
        is_live: bool = False,
        parameters: TrackerParameters = DEFAULT_PARAMETERS,
    ) -> None:
        self.recogniser = recogniser
        self._ignored_areas = ignore or ()  # rectangles (x, y, width, height) as fractions of the frame size
        self._is_live = is_live
        self._parameters = parameters
        self.ignored_boxes: list[Box] = []  # the `ignore` areas, in pixels of the last frame
        self._track_ids = count(1)
        self._active_tracks: list[Track] = []
        self._lost_tracks: list[Track] = []
        self._scheduler: ScanScheduler | None = None
        self._frame_shape: tuple[int, ...] = ()
        self._frame_time = 0.0

    def set_recogniser(self, recogniser: Recogniser) -> None:
        """Switch to a retrained `recogniser` without losing the tracks."""
        self.recogniser = recogniser
        for track in self._active_tracks + self._lost_tracks:
            track.set_recogniser(recogniser)

    def is_idle_on(self, grey: Image) -> bool:
        """Return whether there is no active track and `grey` has no change that has yet to be scanned."""
        return not self._active_tracks and self._scheduler is not None and self._scheduler.is_fully_scanned(grey)

    def identify(self, image: Image) -> list[Face]:
        """Return the faces in a BGR or grey `image`, largest first, without affecting the tracks."""
        return self.recogniser.identify(image)

    def process(self, frame: Frame) -> list[Face]:
        """Update the tracks with the next `frame` of the video, and return its faces in order of track ID."""
        pyramid = Pyramid(frame.grey)
        time = frame.time
        frame_interval = time - self._frame_time
        self._frame_time = time
        max_interval_seconds = self._parameters.max_frame_interval_seconds
        tracks_before_gap = self._active_tracks if self._scheduler and frame_interval >= max_interval_seconds else None
        if (
            not self._scheduler
            or frame.grey.shape != self._frame_shape
            or not 0 < frame_interval < max_interval_seconds
        ):
            self.ignored_boxes = self._compute_ignored_boxes(pyramid)
            self._scheduler = ScanScheduler(
                pyramid.height, pyramid.width, self.recogniser.config.smallest_face, self.ignored_boxes
            )
            # Tracks can be re-identified after a gap or a change of frame size, but only if time has advanced.
            self._lost_tracks = self._lost_tracks + self._active_tracks if frame_interval > 0 else []
            self._active_tracks = []
            self._frame_shape = frame.grey.shape
            frame_interval = 0.0

        previous_track_count = len(self._active_tracks)
        for detection in self._update_tracks(pyramid, time, frame_interval):
            self._assign_detection(pyramid, detection, time)
        if len(self._active_tracks) < previous_track_count:
            self._scheduler.reset_reference_frames()
        detector = self.recogniser.detector
        due_passes = self._scheduler.get_due_passes(pyramid, time, frame_interval, self._get_localized_boxes())
        for scan_pass, scan_region in due_passes:
            for detection in detector.search_region(pyramid, scan_pass, scan_region, self._get_localized_boxes()):
                self._assign_detection(pyramid, detection, time)
        if not self._active_tracks:  # fast path: most frames of most recordings have no face
            return []
        self._reidentify_lost_tracks(time)
        self._active_tracks.sort(key=lambda track: track.track_id)
        self._update_motion(pyramid, time, tracks_before_gap)
        return self._build_faces(frame, frame_interval)

    def get_latest_observation(self, track_id: int | None) -> Observation:
        """Return the last matched observation of the active track `track_id`: of a valid face, if it has had one."""
        return next(track.identity.observations[-1] for track in self._active_tracks if track.track_id == track_id)

    def get_frozen_track_ids(self) -> set[int]:
        """Return the IDs of a live source's tracks whose faces did not change in the last frame."""
        live_tracks = self._active_tracks if self._is_live else []
        return {track.track_id for track in live_tracks if track.freeze_detector.last_change_time != self._frame_time}

    def _compute_ignored_boxes(self, pyramid: Pyramid) -> list[Box]:
        frame_dimensions = (pyramid.width, pyramid.height, pyramid.width, pyramid.height)
        return [
            Box(*map(round, map(mul, ignored_area, frame_dimensions, strict=True)))
            for ignored_area in self._ignored_areas
        ]

    def _update_tracks(self, pyramid: Pyramid, time: float, frame_interval: float) -> list[Detection]:
        """Advance every track by one frame, and return the detections of the faces that replaced a tracked one."""
        swap_risk_overlap = self._parameters.swap_risk_overlap
        boxes_by_track = {track: track.template_tracker.pose.box for track in self._active_tracks}
        for track, track_box in boxes_by_track.items():
            overlaps_track = any(
                other_track is not track and other_box.compute_overlap(track_box) > swap_risk_overlap
                for other_track, other_box in boxes_by_track.items()
            )
            track.update_position(pyramid, time, frame_interval, overlaps_track=overlaps_track)

        # Only the most urgent track gets a routine observation, which bounds a frame's processing time.
        tracks_by_priority = sorted(self._active_tracks, key=lambda track: -track.compute_observation_priority(time))
        due_tracks = [
            track
            for priority_rank, track in enumerate(tracks_by_priority)
            if track.compute_observation_priority(time) >= (PRIORITY_DUE if priority_rank == 0 else PRIORITY_OVERDUE)
        ]
        replacement_detections = [detection for track in due_tracks if (detection := track.observe_face(pyramid, time))]
        self._prune_tracks(pyramid, time, tracks_by_priority)
        return replacement_detections

    def _prune_tracks(self, pyramid: Pyramid, time: float, tracks: list[Track]) -> None:
        """Keep `tracks` active unless they are dead, duplicated or in an ignored area, and expire old lost tracks."""
        parameters = self._parameters
        # Of two tracks on the same face, the track with the later `last_match_time` is kept.
        tracks_by_reliability = sorted(
            tracks, key=lambda track: (-track.last_match_time, -track.template_tracker.correlation, track.track_id)
        )
        self._active_tracks = []
        for track in tracks_by_reliability:
            pose = track.template_tracker.pose
            if (
                track.is_alive(pyramid, time)
                and is_unoccupied(pose, self._get_visible_boxes(), parameters.duplicate_track_overlap)
                and not self._is_in_ignored_area(pose)
            ):
                self._active_tracks.append(track)
            else:
                self._lost_tracks.append(track)
        self._lost_tracks = [
            track for track in self._lost_tracks if time - track.last_visible_time < parameters.reid_window_seconds
        ]

    def _assign_detection(self, pyramid: Pyramid, detection: Detection, time: float) -> None:
        """Apply `detection` to the nearby tracks that are not localised, and start a track if none of them takes it."""
        pose = detection.pose
        if not is_unoccupied(pose, self._get_localized_boxes()) or self._is_in_ignored_area(pose):
            return
        for track in list(self._active_tracks):
            if track.is_localized:
                continue
            if not is_unoccupied(pose, [track.template_tracker.pose.box], self._parameters.association_overlap):
                track.apply_detection(pyramid, detection, time)
                if track.state is TrackState.REMOVED:
                    self._active_tracks.remove(track)
                    self._lost_tracks.append(track)
        if is_unoccupied(pose, self._get_visible_boxes()) and len(self._active_tracks) < MAX_FACES:
            self._start_track(pyramid, pose, time)

    def _start_track(self, pyramid: Pyramid, pose: Pose, time: float) -> None:
        new_track = Track(next(self._track_ids), self.recogniser, pyramid, pose, time, self._parameters)
        # A detection where a track has just been lost needs no confirmation, unless it is moving behind another face.
        just_lost_boxes = [track.template_tracker.pose.box for track in self._lost_tracks if track.is_visible(time)]
        replaces_lost_track = not is_unoccupied(pose, just_lost_boxes)
        if replaces_lost_track and is_unoccupied(pose, self._get_visible_boxes(), self._parameters.swap_risk_overlap):
            new_track.state = TrackState.TRACKED
        self._active_tracks.append(new_track)

    def _reidentify_lost_tracks(self, time: float) -> None:
        """Give each returning face its previous track ID. Its name is not inherited: it must be recognised again."""
        unlocalized_tracks = [track for track in self._active_tracks if not track.is_localized]
        just_matched_tracks = [track for track in self._active_tracks if track.last_match_time == time]
        for track in just_matched_tracks:
            for lost_track in self._lost_tracks + unlocalized_tracks:
                was_lost_before_track_start = lost_track.last_match_time < track.start_time
                if was_lost_before_track_start and track.identity.is_same_person_as(lost_track.identity):
                    track.track_id = min(track.track_id, lost_track.track_id)
                    for track_list in self._lost_tracks, self._active_tracks, unlocalized_tracks:
                        if lost_track in track_list:
                            track_list.remove(lost_track)
                    break

    def _update_motion(self, pyramid: Pyramid, time: float, tracks_before_gap: list[Track] | None) -> None:
        """Update each track's stationary classifier. `tracks_before_gap` is None unless a long gap has just ended."""
        for track in self._active_tracks:
            pose = track.template_tracker.pose
            if tracks_before_gap is not None:
                # After a gap, as with a very slow camera, a face has moved unless it is where an earlier face was.
                overlapping_tracks = [
                    track_before_gap
                    for track_before_gap in tracks_before_gap
                    if not is_unoccupied(pose, [track_before_gap.template_tracker.pose.box])
                ]
                if overlapping_tracks:
                    track.stationary_classifier = overlapping_tracks[0].stationary_classifier
                    track.freeze_detector = overlapping_tracks[0].freeze_detector
                else:
                    track.stationary_classifier.record_motion(pyramid, pose, time)
            matched_pose = pose if track.last_match_time == time else None
            track.stationary_classifier.update_motion(pyramid, time, matched_pose)
            if self._is_live:
                track.freeze_detector.update_change(pyramid, pose, time, is_matched=matched_pose is not None)

    def _build_faces(self, frame: Frame, frame_interval: float) -> list[Face]:
        time = frame.time
        faces_by_track = {
            track: track.build_face(frame.grey, time, frame_interval)
            for track in self._active_tracks
            if track.is_visible(time)
        }
        # People and pictures are resolved separately, so that a picture never takes a name away from a person.
        for is_picture in False, True:
            tracks = [track for track in faces_by_track if track.stationary_classifier.is_picture(time) == is_picture]
            matches = [faces_by_track[track].match for track in tracks]
            embeddings = [track.identity.observations[-1].scores.tracking_embedding for track in tracks]
            for track, match in zip(tracks, resolve_duplicate_identities(matches, embeddings), strict=True):
                face = replace(faces_by_track[track], match=match)
                if self._is_live and not track.stationary_classifier.has_moved(time):
                    face = replace(face, has_moved=False, is_picture=is_picture)
                faces_by_track[track] = face
        return list(faces_by_track.values())

    def _is_in_ignored_area(self, pose: Pose) -> bool:
        return any(box.contains_point(pose.x, pose.y) for box in self.ignored_boxes)

    def _get_localized_boxes(self) -> list[Box]:
        """Return the boxes of the tracks whose position is known, where the detector need not scan."""
        return [track.template_tracker.pose.box for track in self._active_tracks if track.is_localized]

    def _get_visible_boxes(self) -> list[Box]:
        return [track.template_tracker.pose.box for track in self._active_tracks if track.is_visible(self._frame_time)]
