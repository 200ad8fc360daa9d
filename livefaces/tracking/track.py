"""The track of one face through a video: its position, its state and its identity."""

from dataclasses import replace

import numpy as np

from livefaces.detection.detector import Detection
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.recognition.decision import FaceScores
from livefaces.recognition.eigenfaces import l2_normalize
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import passes_continuity_threshold
from livefaces.tracking.identity import Observation, TrackIdentity
from livefaces.tracking.parameters import TrackerParameters
from livefaces.tracking.states import CONTINUOUS_STATES, LOCALIZED_STATES, TrackEvent, TrackState, get_next_state
from livefaces.tracking.stationary import FreezeDetector, StationaryClassifier
from livefaces.tracking.template_tracker import FrameChange, TemplateTracker
from livefaces.types import Face, Image

# Geometry of the patch for `Observation.head_descriptor`.
HEAD_PATCH_FACE_PIXELS = 14
HEAD_PATCH_WIDTH_PIXELS = 20
HEAD_PATCH_HEIGHT_PIXELS = 24

# Levels of `Track.compute_observation_priority`. Each frame observes every overdue track, or else one due track.
PRIORITY_DUE = 1
PRIORITY_OVERDUE = 2


class Track:
    """One face, followed by template matching in every frame and verified by periodic observations."""

    def __init__(
        self,
        track_id: int,
        recogniser: Recogniser,
        pyramid: Pyramid,
        pose: Pose,
        time: float,
        parameters: TrackerParameters,
    ) -> None:
        self.track_id = track_id
        self.state = TrackState.TENTATIVE
        self._recogniser = recogniser
        self._parameters = parameters
        self.template_tracker = TemplateTracker(pyramid, pose, parameters)
        self.stationary_classifier = StationaryClassifier(pyramid, pose, time, parameters)
        self.freeze_detector = FreezeDetector(pyramid, pose, time, parameters)
        self.identity = TrackIdentity(
            recogniser.decision_policy, self._create_observation(pyramid, pose, time), parameters
        )
        self.start_time = time
        self.last_match_time = time  # when an observation last matched the track's identity
        self.last_visible_time = time  # the time of the last evidence of the face, however weak
        self._last_observation_time = time  # when an observation was last attempted
        self._has_swap_risk = False  # whether another face could have replaced this one in the current frame

    @property
    def is_localized(self) -> bool:
        return self.state in LOCALIZED_STATES

    def set_recogniser(self, recogniser: Recogniser) -> None:
        """Switch to `recogniser`, and decide the identity again by rescoring the stored observations."""
        self._recogniser = recogniser
        first_observation, *later_observations = map(self._rescore_observation, self.identity.observations)
        self.identity = TrackIdentity(recogniser.decision_policy, first_observation, self._parameters)
        for observation in later_observations:
            self.identity.add_observation(observation)

    def update_position(self, pyramid: Pyramid, time: float, frame_interval: float, *, overlaps_track: bool) -> None:
        """Follow the face into the next frame. `overlaps_track` says whether its box overlaps another track's."""
        template_tracker = self.template_tracker
        template_tracker.update_pose(pyramid, frame_interval)
        self._has_swap_risk = overlaps_track or template_tracker.last_change is not FrameChange.SMOOTH
        if template_tracker.last_change is FrameChange.SCENE_CUT:
            self._apply_event(TrackEvent.SCENE_CUT)
        elif not self.is_visible(time):
            self._apply_event(TrackEvent.CONTINUITY_LOST)
        if self._is_template_visible():
            self.last_visible_time = time

    def compute_observation_priority(self, time: float) -> float:
        """Return how urgently the track needs an observation: from 0, through `PRIORITY_DUE`, to `PRIORITY_OVERDUE`."""
        last_change = self.template_tracker.last_change
        if last_change is FrameChange.SCENE_CUT:
            return PRIORITY_OVERDUE
        if last_change is FrameChange.SUDDEN and self.state in CONTINUOUS_STATES:
            return PRIORITY_OVERDUE
        elapsed_seconds = time - self._last_observation_time
        if self.template_tracker.correlation < self._parameters.redetection_correlation:
            # Observe as soon as the appearance changes, and then frequently until the face is matched again.
            if self.is_localized:
                return PRIORITY_OVERDUE
            return PRIORITY_OVERDUE * elapsed_seconds / self._parameters.redetection_retry_interval_seconds
        if self.stationary_classifier.last_motion_time >= self._last_observation_time:
            # The face has moved since its last observation, and a visit started by the motion needs an observation.
            return PRIORITY_DUE
        return elapsed_seconds / self._select_observation_interval(time)

    def observe_face(self, pyramid: Pyramid, time: float) -> Detection | None:
        """Redetect and recognise the face. If it may be another person's, remove the track and return the detection."""
        self._last_observation_time = time
        detection, is_verified = self._recogniser.detector.redetect_face(pyramid, self.template_tracker.pose)
        if is_verified:
            self.apply_detection(pyramid, detection, time)
        else:
            self._apply_event(TrackEvent.MISSED)
            if self.state is not TrackState.SCENE_CUT and self._is_weak_face(detection):
                self._mark_visible_at(detection.pose, time)
        return detection if self.state is TrackState.REMOVED else None

    def apply_detection(self, pyramid: Pyramid, detection: Detection, time: float) -> None:
        """Recognise a `detection` at the track's position, and match it, use only its position, or remove the track."""
        observation = self._create_observation(pyramid, detection.pose, time)
        event = self._classify_observation(observation.scores, time)
        self._apply_event(event)
        if event is TrackEvent.MATCHED:
            self.identity.add_observation(observation)
            self.template_tracker.reset_template(pyramid, detection.pose)
            self._last_observation_time = time
            self.last_match_time = time
            self.last_visible_time = time
        elif event is not TrackEvent.REPLACED:
            self._mark_visible_at(detection.pose, time)

    def is_visible(self, time: float) -> bool:
        """Return whether the face was visible recently enough for its box to be reported at `time`."""
        return time - self.last_visible_time < self._parameters.box_timeout_seconds

    def is_alive(self, pyramid: Pyramid, time: float) -> bool:
        """Return whether the track has not been removed, has not timed out, and is centred inside the frame."""
        parameters = self._parameters
        if self.state is TrackState.REMOVED or time - self.last_visible_time > parameters.occlusion_timeout_seconds:
            return False
        if not self.is_localized:
            is_unconfirmed = self.state is TrackState.TENTATIVE_MISSED
            max_age_seconds = parameters.box_timeout_seconds if is_unconfirmed else parameters.max_age_seconds
            if time - self.last_match_time > max_age_seconds:
                return False
        pose = self.template_tracker.pose
        return 0 <= pose.x < pyramid.width and 0 <= pose.y < pyramid.height

    def build_face(self, grey: Image, time: float, frame_interval: float) -> Face:
        """Return the `Face` to report for this frame. Call once per frame, because it advances the box smoothing."""
        match = self.identity.match
        if match.name and (self.state not in CONTINUOUS_STATES or self._is_name_expired(time)):
            match = replace(match, rejected="undecided")
        box = self.template_tracker.update_smoothed_box(frame_interval).clip_to_image(grey)
        return Face(box, match, self.track_id)

    def _create_observation(self, pyramid: Pyramid, pose: Pose, time: float) -> Observation:
        head_patch = pyramid.extract_patch(
            pose.head_centred, HEAD_PATCH_FACE_PIXELS, HEAD_PATCH_WIDTH_PIXELS, HEAD_PATCH_HEIGHT_PIXELS
        )
        head_pixels = head_patch.astype(np.float32).ravel()
        crop, scores = self._recogniser.crop_and_score(pyramid, pose)
        return Observation(time, pose, crop, scores, l2_normalize(head_pixels - head_pixels.mean()))

    def _rescore_observation(self, observation: Observation) -> Observation:
        scores = self._recogniser.model.score_face(observation.scores.features)
        return observation._replace(scores=replace(scores, is_truncated=observation.scores.is_truncated))

    def _apply_event(self, event: TrackEvent) -> None:
        self.state = get_next_state(self.state, event)

    def _classify_observation(self, scores: FaceScores, time: float) -> TrackEvent:
        """Return the event that says whether the face with `scores`, at the track's position, is the tracked face."""
        identity = self.identity
        template_tracker = self.template_tracker
        parameters = self._parameters
        is_after_scene_cut = self.state is TrackState.SCENE_CUT
        # Until a face passes the quality check, the track has no identity that `scores` could contradict.
        if not identity.has_valid_face:
            return TrackEvent.REPLACED if is_after_scene_cut else TrackEvent.MATCHED
        if identity.is_verified_by(scores):
            return TrackEvent.MATCHED

        needs_verification = self.state not in CONTINUOUS_STATES or self._has_swap_risk
        if not needs_verification and self._is_consistent_with(scores):
            return TrackEvent.MATCHED
        if is_after_scene_cut or self._is_name_expired(time) or identity.identify_single_observation(scores):
            return TrackEvent.REPLACED

        best_half_correlation = template_tracker.best_half_correlation
        if best_half_correlation > parameters.unoccluded_half_correlation and identity.is_name_supported_by(scores):
            return TrackEvent.OCCLUDED
        # Neither a partial face nor an unusual pose of a face with one half unchanged is evidence of another person.
        is_valid_face = not identity.policy.check_face_quality(scores)
        if is_valid_face and (needs_verification or best_half_correlation < parameters.same_face_correlation):
            # If the face is the same person after all, re-identification gives the new track this track's ID.
            return TrackEvent.REPLACED
        return TrackEvent.CONTINUITY_LOST if needs_verification else TrackEvent.MISSED

    def _is_consistent_with(self, scores: FaceScores) -> bool:
        """Return whether `scores` pass any of the weaker tests that suffice while tracking is continuous."""
        return (
            self.template_tracker.correlation > self._parameters.same_face_correlation
            or passes_continuity_threshold(scores.tracking_embedding, self.identity.tracking_embeddings)
            or self.identity.is_name_supported_by(scores)
        )

    def _is_name_expired(self, time: float) -> bool:
        return time - self.last_match_time > self._parameters.name_timeout_seconds

    def _is_template_visible(self) -> bool:
        """Return whether the inner face, or one unchanged half of the face, correlates with the last matched patch."""
        if self.template_tracker.inner_correlation > self._parameters.visible_correlation:
            return True
        return (
            self.state is not TrackState.SCENE_CUT
            and self.template_tracker.best_half_correlation > self._parameters.same_face_correlation
        )

    def _select_observation_interval(self, time: float) -> float:
        """Return the number of seconds between routine observations in the track's current condition."""
        identity = self.identity
        parameters = self._parameters
        is_stable = (
            self.state is TrackState.TRACKED and self.template_tracker.correlation > parameters.stable_correlation
        )
        if identity.match.name and self.state in CONTINUOUS_STATES:
            return (
                parameters.stable_face_recognition_interval_seconds
                if is_stable
                else parameters.named_face_recognition_interval_seconds
            )
        if identity.has_valid_face and time - identity.start_time < parameters.warmup_seconds:
            return parameters.new_face_recognition_interval_seconds
        latest_scores = identity.observations[-1].scores
        plausible_name = identity.policy.match_ignoring_quality(latest_scores, parameters.retention_threshold_factor)
        if is_stable and identity.has_valid_face and not plausible_name:
            return parameters.stable_face_recognition_interval_seconds
        return parameters.unknown_face_recognition_interval_seconds

    def _mark_visible_at(self, pose: Pose, time: float) -> None:
        """Keep reporting the box, and move it to the centre of `pose` without changing the template."""
        self.last_visible_time = time
        self.template_tracker.pose = self.template_tracker.pose._replace(x=pose.x, y=pose.y)

    def _is_weak_face(self, detection: Detection) -> bool:
        """Return whether an unverified `detection` is still likely to be a poorly visible face.

        On such a face the aligner keeps its pose, whereas on background it drifts in size and roll.
        """
        scale_and_roll_offsets = self.template_tracker.pose.compute_offset_to(detection.pose)[2:4]
        drift_penalty = self._parameters.pose_drift_penalty_factor * abs(scale_and_roll_offsets).sum()
        return bool(detection.confidence - drift_penalty > self._parameters.min_visible_confidence)
