"""Separate the foreground from the static background of a fixed camera.

A live face either moves or differs from the background. Frames are compared in cells (averages of 4x4 pixels) and are
classified in blocks (16x16 pixels). The constants were tuned with benchmarks/blur.py, between its lowest-contrast faces
and its noisiest empty scenes.
"""

import cv2
import numpy as np

from livefaces.types import Array, Box, Image

# The side length of a cell: a square of pixels that is averaged to one grey level. The smallest face that must be
# blurred is five cells wide.
CELL_PIXELS = 4
# The side length of a block: a square of pixels that is classified as foreground or background as a whole.
BLOCK_PIXELS = 16
CELLS_PER_BLOCK_SIDE = BLOCK_PIXELS // CELL_PIXELS
HEAD_TO_FACE_RATIO = 1.6  # The size of a head, including the hair, relative to its face box.

# The time without motion after which a new object becomes part of the background.
ABSORPTION_DELAY_SECONDS = 20.0
# The time constant of the moving average with which the background follows a slow change of lighting.
ADAPTATION_TIME_CONSTANT_SECONDS = 10.0

# A cell (4x4-pixel average) has changed if its grey level differs by more than
# MIN_CHANGE_GREY_LEVELS + EDGE_TOLERANCE_FACTOR * local contrast + NOISE_THRESHOLD_FACTOR * noise level.
MIN_CHANGE_GREY_LEVELS = 3.0
# The fraction of the local contrast that is added to the change threshold, to tolerate compression artefacts and camera
# shake.
EDGE_TOLERANCE_FACTOR = 0.03
NOISE_THRESHOLD_FACTOR = 2.0
# The quantile of the grey-level differences that estimates the noise level. The quantile is high because compression
# concentrates noise locally.
NOISE_QUANTILE = 0.95
# The upper limit of the noise estimate, in grey levels. A higher estimate is caused by motion.
MAX_NOISE_GREY_LEVELS = 6.0
# The low threshold of hysteresis thresholding, as a fraction of the high one. It applies next to a strong change.
WEAK_THRESHOLD_RATIO = 0.55
# The minimum number of changed cells (4x4-pixel averages) within an area the size of the smallest face. Noise changes
# only isolated cells.
MIN_CLUSTER_CELLS = 4

# The maximum brightness ratio between consecutive frames that is compensated as an exposure change.
MAX_GLOBAL_GAIN_RATIO = 1.25
# The maximum brightness ratio that is compensated within a window of LOCAL_GAIN_WINDOW_CELLS. In compressed video, a
# region can lag behind an exposure change.
MAX_LOCAL_GAIN_RATIO = 1.015
LOCAL_GAIN_WINDOW_CELLS = 15
# The fraction of changed image blocks above which the camera is assumed to have moved or the lighting to have switched.
SCENE_CHANGE_FRACTION = 0.75

_KERNEL_3X3 = np.ones((3, 3), np.uint8)


class BackgroundSubtractor:
    """A running estimate of a fixed camera's background.

    `last_foreground_times` holds, for each 16x16-pixel block, the last time at which the block may have shown a face.
    """

    def __init__(self, grey: Image, time: float) -> None:
        self.frame_shape = grey.shape
        self.start_time = time
        self.last_update_time = time
        # The number of block rows and columns that cover the frame, rounded up by ceiling division.
        block_grid_shape = [-(-side // BLOCK_PIXELS) for side in grey.shape]
        self.last_foreground_times: Array = np.full(block_grid_shape, -np.inf)
        self._reset_background(_downsample_to_cells(grey))

    def update_foreground(self, grey: Image, time: float, face_boxes: list[Box]) -> None:
        """Mark as foreground the blocks of `grey` that differ from the background or that surround `face_boxes`."""
        downsampled_frame = _downsample_to_cells(grey)
        elapsed_seconds = time - self.last_update_time
        self.last_update_time = time

        brightness_ratios = (downsampled_frame[::4, ::4] + 1) / (self._background[::4, ::4] + 1)
        global_brightness_gain = np.clip(np.median(brightness_ratios), 1 / MAX_GLOBAL_GAIN_RATIO, MAX_GLOBAL_GAIN_RATIO)
        self._background *= global_brightness_gain
        self._motion_reference_image *= global_brightness_gain

        local_contrast = cv2.morphologyEx(downsampled_frame, cv2.MORPH_GRADIENT, _KERNEL_3X3)
        base_change_thresholds = MIN_CHANGE_GREY_LEVELS + EDGE_TOLERANCE_FACTOR * local_contrast
        static_region_mask = self._find_static_cells(time - elapsed_seconds)
        foreground_block_mask = _detect_changed_blocks(
            downsampled_frame, self._background, base_change_thresholds, static_region_mask
        )
        self.last_foreground_times[foreground_block_mask] = np.maximum(
            self.last_foreground_times[foreground_block_mask], time
        )
        if foreground_block_mask.mean() > SCENE_CHANGE_FRACTION:
            self.last_foreground_times = np.maximum(self.last_foreground_times, time)
            self._reset_background(downsampled_frame)
        else:
            moving_block_mask = _detect_changed_blocks(
                downsampled_frame, self._motion_reference_image, base_change_thresholds, static_region_mask
            )
            self._update_background(downsampled_frame, foreground_block_mask, moving_block_mask, elapsed_seconds)

        for face_box in face_boxes:
            head_block_slices = _get_block_slices(face_box.scale_about_centre(HEAD_TO_FACE_RATIO))
            # A face that has been present since the first frame is part of the background estimate. Its blocks are
            # marked as foreground until a future time, so that the face stays blurred after its track is lost.
            foreground_time = (
                time if foreground_block_mask[head_block_slices].any() else time + ABSORPTION_DELAY_SECONDS
            )
            previous_foreground_times = self.last_foreground_times[head_block_slices]
            self.last_foreground_times[head_block_slices] = np.maximum(previous_foreground_times, foreground_time)
            self._last_motion_times[head_block_slices] = time

    def _reset_background(self, cells: Array) -> None:
        self._background = cells.copy()
        # The reference image for motion detection: each block as it was after its last motion, so that a slow drift
        # accumulates until it is detected.
        self._motion_reference_image = cells.copy()
        self._last_motion_times: Array = np.full(self.last_foreground_times.shape, self.last_update_time, float)

    def _find_static_cells(self, since_time: float) -> Array:
        """Return a mask of the 4x4-pixel cells that have had no foreground nearby since `since_time`.

        The noise level is estimated in the masked cells. If too few cells qualify, the mask includes all cells.
        """
        static_block_mask = cv2.dilate(self.last_foreground_times, _KERNEL_3X3) < since_time
        has_too_few_static_blocks = static_block_mask.mean() < 1 - SCENE_CHANGE_FRACTION
        return _upsample_to_cells(static_block_mask | has_too_few_static_blocks)

    def _update_background(self, cells: Array, is_foreground: Array, is_moving: Array, elapsed_seconds: float) -> None:
        """Update the background image from the downsampled frame `cells`.

        Foreground blocks that have stopped moving are copied into it, and background blocks are blended into it.
        """
        self._last_motion_times[is_moving] = self.last_update_time
        cv2.copyTo(cells, _upsample_to_cells(is_moving), self._motion_reference_image)
        nearby_motion_times = cv2.dilate(self._last_motion_times, _KERNEL_3X3, iterations=2)
        stationary_block_mask = nearby_motion_times < self.last_update_time - ABSORPTION_DELAY_SECONDS
        cv2.copyTo(cells, _upsample_to_cells(stationary_block_mask & is_foreground), self._background)
        learning_rate = min(elapsed_seconds / ADAPTATION_TIME_CONSTANT_SECONDS, 0.1)
        cv2.accumulateWeighted(cells, self._background, learning_rate, _upsample_to_cells(~is_foreground))


def _downsample_to_cells(grey: Image) -> Array:
    """Pad `grey` to a whole number of blocks, and return the mean grey level of each 4x4-pixel cell."""
    bottom_padding = -grey.shape[0] % BLOCK_PIXELS
    right_padding = -grey.shape[1] % BLOCK_PIXELS
    image = cv2.copyMakeBorder(grey, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT)
    for _ in range(CELL_PIXELS.bit_length() - 1):  # Halve repeatedly, because OpenCV has a fast path for halving.
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return image.astype(np.float32)


def _detect_changed_blocks(cells: Array, reference: Array, base_thresholds: Array, static_cells: Array) -> Array:
    """Return a mask of the blocks in which the downsampled frame `cells` differs from `reference` beyond noise.

    The noise level is estimated within the mask `static_cells`, and raises the per-cell `base_thresholds`.
    """
    absolute_difference = cv2.absdiff(cells, _compensate_local_gain(reference, cells))
    noise_samples = absolute_difference[::3, ::3][static_cells[::3, ::3] > 0]
    noise_samples = noise_samples[noise_samples < NOISE_THRESHOLD_FACTOR * MAX_NOISE_GREY_LEVELS]
    noise_level = 0.0
    if noise_samples.size:
        noise_level = min(float(np.quantile(noise_samples, NOISE_QUANTILE)), MAX_NOISE_GREY_LEVELS)
    change_thresholds = base_thresholds + NOISE_THRESHOLD_FACTOR * noise_level
    strong_change_mask = _find_blocks_with_clustered_changes(absolute_difference > change_thresholds)
    if not strong_change_mask.any():
        return strong_change_mask
    # Hysteresis thresholding: when one part of a face changes strongly, the rest of it changes weakly.
    weak_change_mask = _find_blocks_with_clustered_changes(
        absolute_difference > WEAK_THRESHOLD_RATIO * change_thresholds
    )
    _, component_labels = cv2.connectedComponents(weak_change_mask.view(np.uint8))
    return np.isin(component_labels, component_labels[strong_change_mask])


def _compensate_local_gain(reference: Array, cells: Array) -> Array:
    """Return the image `reference` scaled towards the local brightness of the downsampled frame `cells`.

    The scale factor is limited by `MAX_LOCAL_GAIN_RATIO`.
    """
    window_size = (LOCAL_GAIN_WINDOW_CELLS, LOCAL_GAIN_WINDOW_CELLS)
    local_brightness_gain = cv2.blur(cells + 1, window_size) / cv2.blur(reference + 1, window_size)
    return reference * local_brightness_gain.clip(1 / MAX_LOCAL_GAIN_RATIO, MAX_LOCAL_GAIN_RATIO)


def _find_blocks_with_clustered_changes(changed_cells: Array) -> Array:
    """Return a mask of the blocks in which a 5x5 window has at least `MIN_CLUSTER_CELLS` of `changed_cells`."""
    changed_counts_per_window = cv2.boxFilter(
        changed_cells.view(np.uint8), -1, (5, 5), normalize=False, borderType=cv2.BORDER_CONSTANT
    )
    stride = CELLS_PER_BLOCK_SIDE
    max_changed_counts_per_block = cv2.dilate(
        changed_counts_per_window, np.ones((stride, stride), np.uint8), anchor=(0, 0)
    )[::stride, ::stride]
    return max_changed_counts_per_block >= MIN_CLUSTER_CELLS


def _upsample_to_cells(block_mask: Array) -> Array:
    upsampling_factor = CELLS_PER_BLOCK_SIDE
    return cv2.resize(
        block_mask.view(np.uint8), None, fx=upsampling_factor, fy=upsampling_factor, interpolation=cv2.INTER_NEAREST
    )


def _get_block_slices(box: Box) -> tuple[slice, slice]:
    """Return the row and column slices of the 16x16-pixel blocks that cover `box`, which is in pixels."""
    block_box = Box(
        box.x // BLOCK_PIXELS, box.y // BLOCK_PIXELS, box.width // BLOCK_PIXELS + 2, box.height // BLOCK_PIXELS + 2
    )
    return block_box.slices
