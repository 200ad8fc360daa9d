"""Frame-to-frame tracking of one face by template matching, between the more expensive observations of it."""

import math
from enum import Enum, auto

import cv2
import numpy as np

from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.tracking.parameters import TrackerParameters
from livefaces.types import Array, Box, Image

FACE_PIXELS = 22  # side of the face in the template
TEMPLATE_PIXELS = 26  # side of the square template patch

_INNER_FACE_SLICES = np.s_[5:21, 6:20]
_HALF_SLICES = (np.s_[:13], np.s_[13:], np.s_[:, :13], np.s_[:, 13:])  # top, bottom, left, right halves


class FrameChange(Enum):
    """How a face's patch changed between two consecutive frames."""

    SMOOTH = auto()
    SUDDEN = auto()  # the patch changed abruptly, from fast motion or a scene cut to a similar face
    SCENE_CUT = auto()


class TemplateTracker:
    """A template-matching tracker for one face. Its anchor is the patch at the last matched observation."""

    def __init__(self, pyramid: Pyramid, pose: Pose, parameters: TrackerParameters) -> None:
        self._parameters = parameters
        self._smoothed_pose = pose.head_centred
        self.reset_template(pyramid, pose)

    def reset_template(self, pyramid: Pyramid, pose: Pose) -> None:
        """Set the template and the anchor (the last matched patch) to the patch at the just matched `pose`."""
        self.pose = pose
        self._anchor_patch = extract_detail_patch(pyramid, pose)
        self._latest_patch = self._anchor_patch
        self._template = self._anchor_patch.copy()
        self._snapshot = _FaceSnapshot(pyramid, pose)
        self.correlation = 1.0  # the correlation of the latest patch with the last matched patch (the anchor)
        self.last_change = FrameChange.SMOOTH

    @property
    def inner_correlation(self) -> float:
        """The inner face's correlation with the last matched patch, since a door frame can match a head's outline."""
        return _compute_correlation(self._anchor_patch[_INNER_FACE_SLICES], self._latest_patch[_INNER_FACE_SLICES])

    @property
    def best_half_correlation(self) -> float:
        """The correlation of the least changed face half with the last matched patch; high under partial occlusion."""
        return _compute_best_half_correlation(self._anchor_patch, self._latest_patch)

    def update_pose(self, pyramid: Pyramid, frame_interval: float) -> None:
        """Track the face into the next frame, which is `frame_interval` seconds after the previous one."""
        parameters = self._parameters
        if self._snapshot.is_unchanged_in(pyramid, parameters.static_contrast_fraction):
            self.last_change = FrameChange.SMOOTH
            return
        self._move_to_best_match(pyramid, frame_interval)
        patch = extract_detail_patch(pyramid, self.pose)
        self.correlation = _compute_correlation(patch, self._anchor_patch)
        if self.correlation < parameters.roll_search_correlation:
            patch = self._refine_roll(pyramid, patch)
        self.last_change = self._classify_change(self._latest_patch, patch)
        self._latest_patch = patch

        anchor_weight = parameters.anchor_weight_fraction
        target_template = anchor_weight * self._anchor_patch + (1 - anchor_weight) * patch
        learning_rate = 1 - math.exp(-frame_interval / parameters.template_time_constant_seconds)
        self._template += learning_rate * (target_template - self._template)
        self._snapshot = _FaceSnapshot(pyramid, self.pose)

    def update_smoothed_box(self, frame_interval: float) -> Box:
        """Return the box to display, which suppresses jitter but follows real motion quickly. Call once per frame."""
        target_pose = self.pose.head_centred
        smoothed_pose = self._smoothed_pose
        error_x = target_pose.x - smoothed_pose.x
        error_y = target_pose.y - smoothed_pose.y
        size_error = target_pose.size - smoothed_pose.size
        position_gain = self._compute_smoothing_gain(math.hypot(error_x, error_y) / target_pose.size, frame_interval)
        weighted_size_error = self._parameters.box_size_error_factor * size_error
        size_gain = self._compute_smoothing_gain(weighted_size_error / target_pose.size, frame_interval)
        self._smoothed_pose = Pose(
            smoothed_pose.x + position_gain * error_x,
            smoothed_pose.y + position_gain * error_y,
            smoothed_pose.size + size_gain * size_error,
        )
        return self._smoothed_pose.box

    def _compute_smoothing_gain(self, relative_error: float, frame_interval: float) -> float:
        """Return the fraction of an error to correct in this frame. `relative_error` is in face sizes."""
        parameters = self._parameters
        rate_per_second = parameters.box_base_rate_per_second + parameters.box_error_gain_per_second * relative_error**2
        return 1 - math.exp(-frame_interval * rate_per_second)

    def _move_to_best_match(self, pyramid: Pyramid, frame_interval: float) -> None:
        parameters = self._parameters
        max_travel_pixels = parameters.max_speed_pixels_per_second * frame_interval
        search_radius = min(round(parameters.min_search_radius_pixels + max_travel_pixels), TEMPLATE_PIXELS)
        search_patch = extract_detail_patch(pyramid, self.pose, FACE_PIXELS, TEMPLATE_PIXELS + 2 * search_radius)
        correlations = cv2.matchTemplate(search_patch, self._template, cv2.TM_CCOEFF_NORMED)
        _, best_correlation, _, (x, y) = cv2.minMaxLoc(correlations)
        if best_correlation > parameters.min_match_correlation:
            shift_x = interpolate_peak(correlations[y], x) - search_radius
            shift_y = interpolate_peak(correlations[:, x], y) - search_radius
            self.pose = self.pose.apply_offset(shift_x / FACE_PIXELS, shift_y / FACE_PIXELS)

    def _refine_roll(self, pyramid: Pyramid, patch: Array) -> Array:
        """Change the roll by one step if that raises `correlation`, and return the patch at the resulting pose."""
        parameters = self._parameters
        for roll_step in (parameters.roll_step_radians, -parameters.roll_step_radians):
            rotated_pose = self.pose._replace(roll=self.pose.roll + roll_step)
            rotated_patch = extract_detail_patch(pyramid, rotated_pose)
            correlation = _compute_correlation(rotated_patch, self._anchor_patch)
            if correlation > self.correlation + parameters.min_roll_gain_correlation:
                self.pose = rotated_pose
                self.correlation = correlation
                return rotated_patch
        return patch

    def _classify_change(self, previous_patch: Array, patch: Array) -> FrameChange:
        parameters = self._parameters
        if _compute_correlation(previous_patch, patch) > parameters.smooth_patch_correlation:
            return FrameChange.SMOOTH
        half_correlation = _compute_best_half_correlation(previous_patch, patch)
        if half_correlation > parameters.smooth_half_correlation:
            return FrameChange.SMOOTH
        if half_correlation > parameters.scene_cut_half_correlation:
            return FrameChange.SUDDEN
        return FrameChange.SCENE_CUT


class _FaceSnapshot:
    """A face's raw grey levels, which show that it has not moved at a tenth of the cost of template matching."""

    def __init__(self, pyramid: Pyramid, pose: Pose) -> None:
        self._pose = pose
        self._pixels = self._extract_pixels(pyramid)

    def is_unchanged_in(self, pyramid: Pyramid, max_contrast_fraction: float) -> bool:
        """Return whether the RMS difference in `pyramid` is below `max_contrast_fraction` of the face's contrast."""
        rms_difference = cv2.norm(self._extract_pixels(pyramid), self._pixels) / math.sqrt(self._pixels.size)
        contrast = cv2.meanStdDev(self._pixels)[1].item()
        return rms_difference < max_contrast_fraction * contrast

    def _extract_pixels(self, pyramid: Pyramid) -> Image:
        # Sampling at twice the resolution and then downscaling averages out sensor noise.
        side_pixels = 2 * FACE_PIXELS
        oversampled_patch = pyramid.extract_patch(self._pose, side_pixels, side_pixels, side_pixels, antialias=False)
        return cv2.resize(oversampled_patch, (FACE_PIXELS, FACE_PIXELS), interpolation=cv2.INTER_AREA)


def extract_detail_patch(
    pyramid: Pyramid, pose: Pose, face_pixels: int = FACE_PIXELS, patch_pixels: int = TEMPLATE_PIXELS
) -> Array:
    """Return the square patch at `pose`, band-pass filtered to remove shading and normalised for local contrast.

    On raw grey levels, any bright oval would correlate with any face.
    """
    patch = pyramid.extract_patch(pose, face_pixels, patch_pixels, patch_pixels).astype(np.float32)
    denoised_patch = cv2.GaussianBlur(patch, (3, 3), 0.6)
    band_pass_patch = denoised_patch - cv2.GaussianBlur(denoised_patch, (9, 9), 2)
    return band_pass_patch / (cv2.blur(np.abs(band_pass_patch), (7, 7)) + 2)


def interpolate_peak(scores: Array, peak_index: int) -> float:
    """Return the sub-pixel index of the vertex of a parabola through `scores[peak_index]` and its two neighbours."""
    if not 0 < peak_index < len(scores) - 1:
        return peak_index
    left_score, peak_score, right_score = scores[peak_index - 1 : peak_index + 2].tolist()
    return peak_index + (right_score - left_score) / (2 * (2 * peak_score - left_score - right_score) + 1e-9)


def _compute_best_half_correlation(first_patch: Array, second_patch: Array) -> float:
    return max(_compute_correlation(first_patch[half_slice], second_patch[half_slice]) for half_slice in _HALF_SLICES)


def _compute_correlation(first_patch: Array, second_patch: Array) -> float:
    norm_product = math.sqrt(np.vdot(first_patch, first_patch) * np.vdot(second_patch, second_patch))
    return float(np.vdot(first_patch, second_patch)) / (norm_product + 1e-6)
