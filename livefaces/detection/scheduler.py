"""Scheduling of face detection in video: a few face sizes per frame, and only in regions that have changed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2

from livefaces.detection.detector import ScanPass, compute_face_sizes
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Box, Image

# Adjacent face sizes are scanned alternately and either can detect a face, so the detection latency is half the period.
ROUND_SECONDS = 0.2  # interval between rounds of scan passes; the frames in between cost nothing
FAST_PERIOD_ROUNDS = 2  # the number of scan rounds between two scans for large faces
# The number of scan rounds between the most expensive scans: for small faces, and over tracked people's bodies.
SLOW_PERIOD_ROUNDS = 8
FULL_SCAN_INTERVAL_SECONDS = 15.0  # interval between scans of the whole frame, whether or not it has changed
# The ratio of changed area to face area above which a face size skips its next scan, as with a moving camera.
EXPENSIVE_PASS_CAPACITY = 250
# The size from which a face counts as large (at a desk or a door), as a fraction of the frame's shorter side.
MIN_LARGE_FACE_FRACTION = 1 / 7

# The minimum width of a face in cells, which are the pixels of the thumbnails used for change detection.
MIN_CELLS_PER_FACE = 5
# The fraction of a face's area that must change to trigger a scan. It is low as hair and skin may match the background.
MIN_CHANGED_FACE_FRACTION = 0.22
# A thumbnail pixel has changed if its difference exceeds the noise floor plus a fraction of the mean brightness.
NOISE_BRIGHTNESS_FRACTION = 0.05
NOISE_FLOOR_GREY_LEVELS = 2

# The sizes of the regions around a tracked face in which change is expected, relative to the face box.
HEAD_TO_FACE_RATIO = 1.2  # the head region exceeds the face box, because the hair and chin move with the face
# The body region is scanned less often, because arms and body move constantly and seldom hide a new face.
BODY_TO_FACE_WIDTH_RATIO = 4
BODY_TO_FACE_HEIGHT_RATIO = 5


@dataclass
class _ScaleState:
    """The scan schedule and change detection state for one face size."""

    face_size: float
    # Whether `face_size` is large enough to be scanned every `FAST_PERIOD_ROUNDS`, except over tracked people's bodies.
    is_large: bool
    phase_rounds: int  # the offset of this size's scans within `SLOW_PERIOD_ROUNDS`, in scan rounds
    reference_thumbnail: Image | None = None  # the downscaled frame, with each region as it was when last scanned
    next_full_scan_time: float = -math.inf
    skips_next_pass: bool = False

    def is_scheduled_in(self, rounds: range, period_rounds: int) -> bool:
        return any((round_index - self.phase_rounds) % period_rounds == 0 for round_index in rounds)

    def claim_scan_region(self, pyramid: Pyramid, time: float, ignored_boxes: Sequence[Box]) -> Box | None:
        """Return the region in which a new face could be centred, if any, and record that region as scanned."""
        thumbnail = pyramid.get_level(self._level_index)
        downscale_factor = 2**self._level_index
        if self.reference_thumbnail is None or time >= self.next_full_scan_time:
            self.reference_thumbnail = thumbnail.copy()
            self.next_full_scan_time = time + FULL_SCAN_INTERVAL_SECONDS
            return Box(0, 0, pyramid.width, pyramid.height)
        if self.skips_next_pass:
            self.skips_next_pass = False
            return None
        changed_thumbnail_box = self.find_changed_cells(pyramid, ignored_boxes)
        if not changed_thumbnail_box:
            return None
        self.reference_thumbnail[changed_thumbnail_box.slices] = thumbnail[changed_thumbnail_box.slices]
        thumbnail_face_area = (self.face_size / downscale_factor) ** 2
        self.skips_next_pass = (
            changed_thumbnail_box.width * changed_thumbnail_box.height > EXPENSIVE_PASS_CAPACITY * thumbnail_face_area
        )
        return _to_grid_box(changed_thumbnail_box, 1 / downscale_factor)

    def find_changed_cells(self, pyramid: Pyramid, ignored_boxes: Sequence[Box]) -> Box | None:
        """Return the thumbnail's bounding box of the change since the last scan, excluding `ignored_boxes`."""
        thumbnail = pyramid.get_level(self._level_index)
        downscale_factor = 2**self._level_index
        if self.reference_thumbnail is None or self.reference_thumbnail.shape != thumbnail.shape:
            height, width = thumbnail.shape
            return Box(0, 0, width, height)
        ignored_thumbnail_boxes = [_to_grid_box(box, downscale_factor) for box in ignored_boxes]
        thumbnail_face_size = round(self.face_size / downscale_factor)
        return _find_changed_region(self.reference_thumbnail, thumbnail, ignored_thumbnail_boxes, thumbnail_face_size)

    @property
    def _level_index(self) -> int:
        """The index of the pyramid level that serves as the thumbnail for change detection."""
        return int(math.log2(self.face_size / MIN_CELLS_PER_FACE))


class ScanScheduler:
    """A scheduler that selects the scan passes for each frame of a video."""

    def __init__(
        self, height: int, width: int, min_size_fraction: float | None, ignored_boxes: Sequence[Box] = ()
    ) -> None:
        self._ignored_boxes = ignored_boxes
        self._scales: list[_ScaleState] = []
        half_period_rounds = SLOW_PERIOD_ROUNDS // 2
        for size_index, face_size in enumerate(compute_face_sizes(height, width, min_size_fraction)):
            is_large_face = face_size >= MIN_LARGE_FACE_FRACTION * min(height, width)
            # Adjacent face sizes are scanned about half a period apart, in both the fast and the slow period.
            scan_offset_rounds = (size_index if is_large_face else size_index // 2) % half_period_rounds
            phase_rounds = size_index % 2 * half_period_rounds + scan_offset_rounds
            self._scales.append(_ScaleState(face_size, is_large_face, phase_rounds))
        self._last_round: int | None = None
        # The last image found to have no unscanned change at any face size.
        self._fully_scanned_image: Image | None = None

    def is_fully_scanned(self, grey: Image) -> bool:
        """Return whether `grey` has no change that a pass has yet to scan.

        The result is cached by object identity, so the caller must not modify `grey` afterwards.
        """
        if grey is not self._fully_scanned_image:
            pyramid = Pyramid(grey)
            has_pending_change = any(
                scale_state.skips_next_pass or scale_state.find_changed_cells(pyramid, self._ignored_boxes)
                for scale_state in self._scales
            )
            self._fully_scanned_image = None if has_pending_change else grey
        return grey is self._fully_scanned_image

    def get_due_passes(
        self, pyramid: Pyramid, time: float, frame_interval: float, tracked_boxes: Sequence[Box]
    ) -> Iterator[tuple[ScanPass, Box]]:
        """Yield each scan pass that is due at `time`, with the region to scan.

        `frame_interval` is the approximate time between frames, in seconds.
        """
        previous_scan_round = self._last_round
        current_scan_round = max(math.floor((time + frame_interval / 2) / ROUND_SECONDS), previous_scan_round or 0)
        self._last_round = current_scan_round
        if current_scan_round == previous_scan_round:
            return
        # The first frame is scanned like a photo, because a person who is present from the start may never move.
        is_first_frame = previous_scan_round is None
        elapsed_scan_rounds = (
            range(SLOW_PERIOD_ROUNDS)
            if previous_scan_round is None
            else range(previous_scan_round + 1, current_scan_round + 1)
        )
        head_boxes = [box.scale_about_centre(HEAD_TO_FACE_RATIO) for box in tracked_boxes]
        body_boxes = [
            box.get_region_below(BODY_TO_FACE_WIDTH_RATIO, BODY_TO_FACE_HEIGHT_RATIO) for box in tracked_boxes
        ]
        is_frame_fully_scanned = pyramid.get_level(0) is self._fully_scanned_image
        for scale_state in self._scales:
            if is_frame_fully_scanned and time < scale_state.next_full_scan_time:
                continue
            if scale_state.is_scheduled_in(elapsed_scan_rounds, SLOW_PERIOD_ROUNDS):
                excluded_boxes = [*self._ignored_boxes, *head_boxes]
            elif scale_state.is_large and scale_state.is_scheduled_in(elapsed_scan_rounds, FAST_PERIOD_ROUNDS):
                excluded_boxes = [*self._ignored_boxes, *head_boxes, *body_boxes]
            else:
                continue
            if scan_region := scale_state.claim_scan_region(pyramid, time, excluded_boxes):
                yield ScanPass(scale_state.face_size, is_thorough=is_first_frame), scan_region

    def reset_reference_frames(self) -> None:
        """Schedule a scan of the whole frame at every size, since the face of a dropped track may still be there."""
        self._fully_scanned_image = None
        for scale_state in self._scales:
            scale_state.reference_thumbnail = None


def _find_changed_region(
    reference: Image, thumbnail: Image, ignored_cells: Sequence[Box], face_cells: int
) -> Box | None:
    """Return the bounding box of the thumbnail pixels on which a new face, `face_cells` wide, could be centred."""
    noise_threshold = NOISE_FLOOR_GREY_LEVELS + NOISE_BRIGHTNESS_FRACTION * cv2.mean(thumbnail)[0]
    _, change_mask = cv2.threshold(cv2.absdiff(reference, thumbnail), noise_threshold, 255, cv2.THRESH_BINARY)
    for box in ignored_cells:
        change_mask[box.slices] = 0
    if cv2.countNonZero(change_mask) <= MIN_CHANGED_FACE_FRACTION * face_cells**2:
        return None
    change_density = cv2.blur(change_mask, (face_cells, face_cells), borderType=cv2.BORDER_CONSTANT)
    _, possible_face_centre_mask = cv2.threshold(
        change_density, 255 * MIN_CHANGED_FACE_FRACTION, 255, cv2.THRESH_BINARY
    )
    changed_region = Box(*cv2.boundingRect(possible_face_centre_mask))
    return changed_region if changed_region.width else None


def _to_grid_box(box: Box, grid_step: float) -> Box:
    """Return the smallest box that covers `box`, in whole units of `grid_step`."""
    left = math.floor(box.x / grid_step)
    top = math.floor(box.y / grid_step)
    right = math.ceil((box.x + box.width) / grid_step)
    bottom = math.ceil((box.y + box.height) / grid_step)
    return Box(left, top, right - left, bottom - top)
