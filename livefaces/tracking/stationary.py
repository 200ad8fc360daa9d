"""Classification of a face as a person or a picture on the wall: even a person who sits still shifts slightly.

Only a translation of the whole face counts as motion. Noise, lighting and occluders change the patch in other ways.
"""

import math

import cv2
import numpy as np

from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.tracking.parameters import TrackerParameters
from livefaces.tracking.template_tracker import extract_detail_patch, interpolate_peak
from livefaces.types import Array

FACE_PIXELS = 40  # side of the face in the reference patch
SEARCH_RADIUS_PIXELS = 4
SEARCH_PATCH_PIXELS = FACE_PIXELS + 2 * SEARCH_RADIUS_PIXELS
# The side of the face patch used to detect a frozen stream, coarse enough to average out compression noise.
FREEZE_PATCH_PIXELS = 16


class StationaryClassifier:
    """A motion detector for one face, which compares each frame with a reference patch at a fixed pose."""

    def __init__(self, pyramid: Pyramid, pose: Pose, time: float, parameters: TrackerParameters) -> None:
        self._parameters = parameters
        self._start_time = time
        self.last_motion_time = -math.inf
        self._set_reference(pyramid, pose)

    def has_moved(self, time: float) -> bool:
        """Return whether the face moved within the `motion_timeout_seconds` before `time`."""
        return time - self.last_motion_time < self._parameters.motion_timeout_seconds

    def is_picture(self, time: float) -> bool:
        """Return whether the face has been stationary for long enough to be classified as a picture."""
        return not self.has_moved(time) and time - self._start_time >= self._parameters.picture_delay_seconds

    def update_motion(self, pyramid: Pyramid, time: float, matched_pose: Pose | None) -> None:
        """Check the next frame for motion. `matched_pose` is the face's pose if it was matched in this frame."""
        parameters = self._parameters
        if time - self.last_motion_time < parameters.motion_check_pause_seconds:
            return
        shift_fraction, correlation = self._measure_shift(pyramid)
        if correlation > parameters.min_motion_correlation:
            shift_uncertainty_fraction = parameters.shift_uncertainty_fraction * (1 - correlation) ** 2
            camera_jitter_fraction = parameters.camera_jitter_pixels / self._reference_pose.size
            if shift_fraction > parameters.min_shift_fraction + shift_uncertainty_fraction + camera_jitter_fraction:
                self.record_motion(pyramid, self._reference_pose, time)
        elif matched_pose:
            # The pose change is the Euclidean distance over x, y and size.
            pose_change_pixels = math.dist(matched_pose[:3], self._reference_pose[:3])
            if pose_change_pixels > parameters.min_pose_change_fraction * matched_pose.size:
                self.record_motion(pyramid, matched_pose, time)
            else:
                self._set_reference(pyramid, matched_pose)

    def record_motion(self, pyramid: Pyramid, pose: Pose, time: float) -> None:
        """Record that the face moved at `time`, and take a new reference patch at `pose`."""
        self.last_motion_time = time
        self._set_reference(pyramid, pose)

    def _measure_shift(self, pyramid: Pyramid) -> tuple[float, float]:
        """Return the distance to the reference patch's best match, in face sizes, and that match's correlation."""
        correlations = cv2.matchTemplate(
            _extract_search_patch(pyramid, self._reference_pose), self._reference_patch, cv2.TM_CCOEFF_NORMED
        )
        _, best_correlation, _, (x, y) = cv2.minMaxLoc(correlations)
        shift_x = interpolate_peak(correlations[y], x) - SEARCH_RADIUS_PIXELS
        shift_y = interpolate_peak(correlations[:, x], y) - SEARCH_RADIUS_PIXELS
        return math.hypot(shift_x, shift_y) / FACE_PIXELS, best_correlation

    def _set_reference(self, pyramid: Pyramid, pose: Pose) -> None:
        self._reference_pose = pose
        face_slice = slice(SEARCH_RADIUS_PIXELS, -SEARCH_RADIUS_PIXELS)
        self._reference_patch = _extract_search_patch(pyramid, pose)[face_slice, face_slice]


class FreezeDetector:
    """A detector of frames in which one face's pixels have not changed, as when a stream repeats its last picture."""

    def __init__(self, pyramid: Pyramid, pose: Pose, time: float, parameters: TrackerParameters) -> None:
        self._parameters = parameters
        self._record_change(pyramid, pose, time)

    def update_change(self, pyramid: Pyramid, pose: Pose, time: float, *, is_matched: bool) -> None:
        """Set `last_change_time` to `time` if the face differs from how it looked at its last change."""
        parameters = self._parameters
        if is_matched or time - self.last_change_time < parameters.freeze_delay_seconds:
            patch_difference = _extract_freeze_patch(pyramid, self._reference_pose) - self._reference_patch
            if patch_difference.std() > self._max_frozen_change:
                self._record_change(pyramid, pose, time)

    def _record_change(self, pyramid: Pyramid, pose: Pose, time: float) -> None:
        self.last_change_time = time
        self._reference_pose = pose
        self._reference_patch = _extract_freeze_patch(pyramid, pose)
        max_change_grey_levels = self._parameters.max_frozen_contrast_fraction * float(self._reference_patch.std())
        self._max_frozen_change = min(self._parameters.max_frozen_change_levels, max_change_grey_levels)


def _extract_freeze_patch(pyramid: Pyramid, pose: Pose) -> Array:
    patch = pyramid.extract_patch(pose, FREEZE_PATCH_PIXELS, FREEZE_PATCH_PIXELS, FREEZE_PATCH_PIXELS)
    return patch.astype(np.float32)


def _extract_search_patch(pyramid: Pyramid, pose: Pose) -> Array:
    return extract_detail_patch(pyramid, pose, FACE_PIXELS, SEARCH_PATCH_PIXELS)
