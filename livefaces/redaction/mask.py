"""Compute blur masks that cover everything except the static background and, in `unknown` mode, identified faces.

No detector finds every face, so blurring only the detected faces would expose the others. The constants were tuned
with benchmarks/blur.py.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from livefaces.config import BlurMode
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.redaction.background_subtraction import BLOCK_PIXELS, BackgroundSubtractor
from livefaces.types import Array, Box, Face, Frame, Image

# The time for which an image block must be static to stay unblurred: before the frame and, in a file, also after the
# frame. Almost nobody holds still for so long.
MIN_STATIC_SECONDS = 2.0
# The lookahead for the first frames of a file: a person who is present from the start is detected only by motion.
INITIAL_LOOKAHEAD_SECONDS = 5.0
# The minimum video duration needed to identify the background. All of a shorter video counts as foreground.
MIN_CLIP_SECONDS = 0.9
# The time constant of a track's template, which is an exponential moving average of the track's face patches.
TEMPLATE_TIME_CONSTANT_SECONDS = 1.5

FOREGROUND_MARGIN_FRACTION = 1 / 14  # The margin around the foreground, relative to the frame's shorter side.
# The number of average colours that the blur keeps along the frame's shorter side: too few to recover even a
# frame-filling face.
BLUR_GRID_CELLS = 7

# The width and height of the ellipse in which an identified face stays unblurred, relative to the face box. The ellipse
# lies inside the head.
ELLIPSE_WIDTH_RATIO = 0.84
ELLIPSE_HEIGHT_RATIO = 1.08
# The unblurred ellipse is clipped to a horizontal band, whose height is interpolated from the correlation of the
# forehead and chin with the track's average face. The heights show eyes and nose, brows to lips, or the whole ellipse.
BAND_CORRELATIONS = (0.4, 0.5, 0.8, 0.85)
BAND_HEIGHT_RATIOS = (0.35, 0.62, 0.62, ELLIPSE_HEIGHT_RATIO)

# The correlation of the eye regions with the track's average face below which another head may be occluding the face.
OCCLUSION_CORRELATION_THRESHOLD = 0.75
# The correlation of the eye regions between consecutive frames below which the track may have switched to another face.
CONTINUITY_CORRELATION_THRESHOLD = 0.8

# Regions of the 32x32 face patch, and the distance by which each region may shift as the head rotates.
EYE_REGIONS = Box(6, 7, 8, 12), Box(18, 7, 8, 12)
FOREHEAD_AND_CHIN_REGIONS = Box(8, 3, 8, 8), Box(16, 3, 8, 8), Box(7, 20, 8, 9), Box(17, 20, 8, 9)
MAX_SHIFT_PIXELS = 3


@dataclass
class _FaceVisibility:
    """A face in one frame, with the measurements that determine how much of the face stays unblurred."""

    face: Face
    patch: Array
    is_unoccluded: bool
    # The height of the horizontal strip of the face that may stay unblurred, relative to the face box.
    band_height_ratio: float

    @property
    def is_visible(self) -> bool:
        return bool(self.face.name) and self.is_unoccluded

    def clear_face_region(self, pixel_mask: Image) -> None:
        """Set `pixel_mask` to 0 (unblurred) in the face's ellipse, clipped to a central horizontal strip."""
        box = self.face.box
        unblurred_strip_box = box.scale_about_centre(self.band_height_ratio).clip_to_image(pixel_mask)
        ellipse_centre = (box.centre[0], box.centre[1] - unblurred_strip_box.y)
        ellipse_axes = (ELLIPSE_WIDTH_RATIO * box.width, ELLIPSE_HEIGHT_RATIO * box.height)
        if unblurred_strip_box.height:
            cv2.ellipse(pixel_mask[unblurred_strip_box.slices[0]], (ellipse_centre, ellipse_axes, 0), 0, cv2.FILLED)


@dataclass(frozen=True, eq=False)
class Mask:
    """The regions to blur in one frame."""

    time: float
    # The shared background subtractor, not a copy: processing the next frame mutates it.
    background_subtractor: BackgroundSubtractor
    # A boolean array with one element per 16x16-pixel block: whether the block may contain a face.
    foreground_blocks: Array
    # The occlusion measurements of each face in the frame. The list is empty if the blur mode is `all`.
    face_visibilities: list[_FaceVisibility]
    # The areas excluded from face detection. They are always blurred, because a motionless face in them would not be
    # detected.
    ignored_boxes: Sequence[Box]

    @property
    def faces(self) -> list[Face]:
        """The faces whose boxes and names may be drawn."""
        return [face_visibility.face for face_visibility in self.face_visibilities]

    def is_face_visible(self, face: Face) -> bool:
        return any(
            face_visibility.is_visible and face_visibility.face.track == face.track
            for face_visibility in self.face_visibilities
        )

    def blur_image(self, image: Image) -> None:
        """Blur the masked pixels of `image` in place. The blur is irreversible, as it keeps only a few averages."""
        if not (self.foreground_blocks.any() or self.ignored_boxes):
            return
        height, width = image.shape[:2]
        blur_grid_size = [round(BLUR_GRID_CELLS * side / min(height, width)) for side in (width, height)]
        average_colours = cv2.resize(image[::2, ::2], blur_grid_size, interpolation=cv2.INTER_AREA)
        smoothed_image = cv2.resize(average_colours, None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
        cv2.copyTo(cv2.resize(smoothed_image, (width, height)), self.render_pixel_mask(), image)

    def render_pixel_mask(self) -> Image:
        """Return an array of the frame's size that is 1 for each pixel to blur and 0 elsewhere."""
        pixel_mask = np.zeros(self.background_subtractor.frame_shape, np.uint8)
        margin_pixels = round(FOREGROUND_MARGIN_FRACTION * min(pixel_mask.shape))
        for hull in _compute_convex_hulls(self.foreground_blocks, margin_pixels):
            cv2.fillConvexPoly(pixel_mask, hull, 1)
        for x, y, width, height in self.ignored_boxes:
            pixel_mask[
                Box(x - margin_pixels, y - margin_pixels, width + 2 * margin_pixels, height + 2 * margin_pixels).slices
            ] = 1
        for face_visibility in self.face_visibilities:
            if face_visibility.is_visible:
                face_visibility.clear_face_region(pixel_mask)
        # Hidden faces are drawn last, so that they stay blurred where they overlap a visible face.
        for face_visibility in self.face_visibilities:
            if not face_visibility.is_visible:
                pixel_mask[face_visibility.face.box.slices] = 1
        return pixel_mask


def _compute_convex_hulls(block_mask: Array, margin_pixels: float) -> list[Array]:
    """Return the convex hull, in pixels, of each region of `block_mask` after dilating it by `margin_pixels`.

    A hull is needed because the textureless centre of a face appears static while its outline moves.
    """
    margin_blocks = max(round(margin_pixels / BLOCK_PIXELS), 1)
    padded_mask = cv2.copyMakeBorder(block_mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    dilated_mask = cv2.dilate(padded_mask, np.ones((2 * margin_blocks + 1, 2 * margin_blocks + 1), np.uint8))
    contours, _ = cv2.findContours(dilated_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [cv2.convexHull(contour) * BLOCK_PIXELS - BLOCK_PIXELS // 2 for contour in contours]


class MaskGenerator:
    """A generator of blur masks that uses only the current and earlier frames, as a live source requires."""

    def __init__(self, blur_mode: BlurMode) -> None:
        self._blur_mode = blur_mode
        self._subtractor: BackgroundSubtractor | None = None
        self._templates: dict[int | None, Array] = {}  # The moving average of the face patches, by track id.

    def generate_mask(self, frame: Frame, faces: list[Face], ignored_boxes: Sequence[Box] = ()) -> Mask | None:
        """Update the background with `frame` and return its mask, or None if the blur mode is `none`."""
        if self._blur_mode == "none":
            return None
        if self._subtractor is None or self._subtractor.frame_shape != frame.grey.shape:
            self._subtractor = BackgroundSubtractor(frame.grey, frame.time)
        background_subtractor = self._subtractor
        elapsed_seconds = frame.time - background_subtractor.last_update_time
        background_subtractor.update_foreground(frame.grey, frame.time, [face.box for face in faces])
        static_window_start_time = frame.time - MIN_STATIC_SECONDS
        is_warming_up = background_subtractor.start_time > static_window_start_time
        foreground_blocks = (background_subtractor.last_foreground_times >= static_window_start_time) | is_warming_up
        face_visibilities = []
        if self._blur_mode == "unknown":
            face_visibilities = self._measure_visibility(Pyramid(frame.grey), faces, elapsed_seconds)
        return Mask(frame.time, background_subtractor, foreground_blocks, face_visibilities, ignored_boxes)

    def _measure_visibility(self, pyramid: Pyramid, faces: list[Face], elapsed_seconds: float) -> list[_FaceVisibility]:
        """Detect occlusion by comparing each of `faces` with its track's template (average face patch).

        The templates are then updated. A track keeps its name during an occlusion, and the occluding object may be a
        stranger's head.
        """
        face_visibilities = []
        previous_templates = self._templates
        self._templates = {}
        for face in faces:
            face_patch = _extract_normalized_patch(pyramid, face)
            face_template = previous_templates.get(face.track, face_patch)
            forehead_and_chin_correlation = _compute_min_correlation(
                face_patch, face_template, FOREHEAD_AND_CHIN_REGIONS
            )
            band_height_ratio = float(np.interp(forehead_and_chin_correlation, BAND_CORRELATIONS, BAND_HEIGHT_RATIOS))
            is_unoccluded = (
                _compute_min_correlation(face_patch, face_template, EYE_REGIONS) > OCCLUSION_CORRELATION_THRESHOLD
            )
            face_visibilities.append(_FaceVisibility(face, face_patch, is_unoccluded, band_height_ratio))
            learning_rate = 1 - np.exp(-elapsed_seconds / TEMPLATE_TIME_CONSTANT_SECONDS).item()
            self._templates[face.track] = face_template + learning_rate * (face_patch - face_template)
        return face_visibilities


class LookaheadBuffer:
    """A buffer that delays a video file's blur masks, so that they can use motion and names from later frames."""

    def __init__(self) -> None:
        self._pending_masks: deque[Mask] = deque()

    def add_mask(self, mask: Mask) -> list[Mask]:
        """Buffer the next frame's `mask`, and return the final masks of the frames that need no further lookahead."""
        for face_visibility in mask.face_visibilities:
            if face_visibility.is_visible:
                self._backfill_name(face_visibility)
        self._pending_masks.append(mask)
        final_masks = []
        while mask.time >= _get_lookahead_end_time(self._pending_masks[0]):
            final_masks.append(_finalize_mask(self._pending_masks.popleft()))
        return final_masks

    def flush_masks(self) -> list[Mask]:
        """Return the final masks of all buffered frames, at the end of the video."""
        return [_finalize_mask(mask) for mask in self._pending_masks]

    def _backfill_name(self, identified: _FaceVisibility) -> None:
        """Copy the identity of the face `identified` to earlier buffered frames of the same track.

        Only frames in which recognition was still undecided, or in which the face briefly lost its name, are changed.
        """
        unnamed_face_visibilities = []
        was_named_before = False
        for face_visibility in self._trace_face_backwards(identified):
            if face_visibility.face.name:
                was_named_before = True
                break
            unnamed_face_visibilities.append(face_visibility)
        for face_visibility in unnamed_face_visibilities:
            was_match_undecided = face_visibility.is_unoccluded and face_visibility.face.match.rejected == "undecided"
            if not (was_named_before or was_match_undecided):
                break
            face_visibility.face = replace(face_visibility.face, match=identified.face.match)

    def _trace_face_backwards(self, identified: _FaceVisibility) -> Iterator[_FaceVisibility]:
        """Yield the face `identified` in each buffered frame, newest first, while it appears to be the same face."""
        track_id = identified.face.track
        later_frame_patch = identified.patch
        for mask in reversed(self._pending_masks):
            same_track_visibilities = (
                candidate for candidate in mask.face_visibilities if candidate.face.track == track_id
            )
            face_visibility = next(same_track_visibilities, None)
            if not face_visibility or face_visibility.face.match.nearest != identified.face.name:
                return
            if (
                _compute_min_correlation(face_visibility.patch, later_frame_patch, EYE_REGIONS)
                < CONTINUITY_CORRELATION_THRESHOLD
            ):
                return
            later_frame_patch = face_visibility.patch
            yield face_visibility


def _get_lookahead_end_time(mask: Mask) -> float:
    return max(mask.time + MIN_STATIC_SECONDS, mask.background_subtractor.start_time + INITIAL_LOOKAHEAD_SECONDS)


def _finalize_mask(mask: Mask) -> Mask:
    """Return `mask` with its foreground recomputed from the subtractor's current state, which includes later frames."""
    subtractor = mask.background_subtractor
    is_clip_too_short = subtractor.last_update_time - subtractor.start_time < MIN_CLIP_SECONDS
    foreground_blocks = (subtractor.last_foreground_times >= mask.time - MIN_STATIC_SECONDS) | is_clip_too_short
    return replace(mask, foreground_blocks=foreground_blocks)


def _extract_normalized_patch(pyramid: Pyramid, face: Face) -> Array:
    """Return a 32x32 patch in which `face` is 24 pixels wide, band-pass filtered and normalised for local contrast."""
    pose = Pose(*face.box.centre, max(face.box.width, face.box.height, 1))
    patch = pyramid.extract_patch(pose, 24, 32, 32)
    smoothed_patch = cv2.GaussianBlur(patch.astype(np.float32), (0, 0), 0.7)
    band_passed_patch = smoothed_patch - cv2.GaussianBlur(smoothed_patch, (0, 0), 3)
    return band_passed_patch / (cv2.blur(np.abs(band_passed_patch), (7, 7)) + 2)


def _compute_min_correlation(patch: Array, template: Array, regions: tuple[Box, ...]) -> float:
    """Return the lowest normalised correlation of `patch` with `template` over `regions`, each at its best shift."""
    search_margin_pixels = MAX_SHIFT_PIXELS
    correlations = []
    for region in regions:
        search_box = Box(
            region.x - search_margin_pixels,
            region.y - search_margin_pixels,
            region.width + 2 * search_margin_pixels,
            region.height + 2 * search_margin_pixels,
        )
        correlation_map = cv2.matchTemplate(patch[search_box.slices], template[region.slices], cv2.TM_CCOEFF_NORMED)
        correlations.append(correlation_map.max())
    return float(min(correlations))
