"""OpenCV's Haar cascade, run on small patches around face candidates."""

import math
import threading
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Array, Box, Image

WINDOW_PIXELS = 20  # side of the window that the cascade was trained on
# The side of a tile, the patch around one face candidate. It holds 3×3 windows at the cascade's two-pixel stride.
TILE_PIXELS = 24
MAX_TILES_PER_CALL = 128
CASCADE_SCALE_FACTOR = 1.1  # OpenCV's usual scale factor; with a larger one, the cascade misses faces between scales

# Contrast is the standard deviation of a face's grey levels. OpenCV's cascade skips any window with less than 10.
MIN_CONTRAST_GREY_LEVELS = 2  # flatter patches are skipped, as stretching a blank wall's noise produces detections
# The maximum contrast at which a patch is histogram-equalised, because a nearby lamp would defeat a min-max stretch.
LOW_CONTRAST_GREY_LEVELS = 20
# The lower bound on the grey-level range used to stretch a tile's contrast, which avoids detections in noise.
MIN_TILE_RANGE_GREY_LEVELS = 16

# The patch of `refine_candidate` allows a face 25% smaller or larger than the candidate, and offset by 25%.
REFINEMENT_FACE_PIXELS = 26
REFINEMENT_PATCH_PIXELS = 40
REFINEMENT_MAX_WINDOW_PIXELS = 33

# The face size in the patch of `has_min_votes`. Above twice `WINDOW_PIXELS`, the cascade halves its stride.
VOTING_FACE_PIXELS = 52
VOTING_PATCH_PIXELS = 76
VOTING_SCALE_FACTOR = 1.08
# The window sides to test: `WINDOW_PIXELS` times powers of `VOTING_SCALE_FACTOR`, the likeliest match first.
VOTING_WINDOW_PIXELS = (54, 50, 59, 47, 43)

type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # the signature of `map`

_thread_state = threading.local()


def screen_candidates(pyramid: Pyramid, candidates: Array, map_function: MapFunction = map) -> Array:
    """Return, for each row (x, y, size, roll) of `candidates`, whether the cascade accepts a window close to it.

    Screening costs a tenth as much as `refine_candidate`.
    """
    if not len(candidates):
        return np.zeros(0, bool)
    tiles = pyramid.extract_patches(candidates, WINDOW_PIXELS, TILE_PIXELS, TILE_PIXELS)
    tile_batches = np.split(tiles, range(MAX_TILES_PER_CALL, len(tiles), MAX_TILES_PER_CALL))
    return np.concatenate(list(map_function(_screen_tiles, tile_batches)))


def _screen_tiles(tiles: Image) -> Array:
    """Return, for each of `tiles`, whether the cascade accepts a window inside it."""
    # The cascade skips low-contrast windows, so each tile's contrast is stretched.
    min_grey_levels = tiles.min((1, 2), keepdims=True)
    max_grey_levels = tiles.max((1, 2), keepdims=True)
    contrast_gains = 255 // np.maximum(max_grey_levels - min_grey_levels, MIN_TILE_RANGE_GREY_LEVELS)
    # Stacking the tiles vertically lets one `detect_windows` call test them all.
    stacked_tiles = ((tiles - min_grey_levels) * contrast_gains).reshape(-1, TILE_PIXELS)
    window_top_rows = detect_windows(stacked_tiles, 2, WINDOW_PIXELS, WINDOW_PIXELS)[:, 1]
    tile_indices, window_y_offsets_in_tile = np.divmod(window_top_rows, TILE_PIXELS)
    window_inside_tile_mask = window_y_offsets_in_tile <= TILE_PIXELS - WINDOW_PIXELS
    return np.bincount(tile_indices[window_inside_tile_mask], minlength=len(tiles)) > 0


def scan_region(pyramid: Pyramid, face_size: float, region: Box) -> list[Pose]:
    """Return every upright window of `face_size` pixels, centred in `region`, that the cascade accepts."""
    patch_width = round(region.width * WINDOW_PIXELS / face_size) + WINDOW_PIXELS
    patch_height = round(region.height * WINDOW_PIXELS / face_size) + WINDOW_PIXELS
    centre_pose = Pose(region.centre[0] - 0.5, region.centre[1] - 0.5, face_size)
    patch = pyramid.extract_patch(centre_pose, WINDOW_PIXELS, patch_width, patch_height)
    patch = cv2.normalize(patch, patch, 0, 255, cv2.NORM_MINMAX)
    window_poses = []
    for x, y, _, _ in sorted(detect_windows(patch, 2, WINDOW_PIXELS, WINDOW_PIXELS).tolist()):
        offset_x = (x + (WINDOW_PIXELS - patch_width) / 2) / WINDOW_PIXELS
        offset_y = (y + (WINDOW_PIXELS - patch_height) / 2) / WINDOW_PIXELS
        window_poses.append(centre_pose.apply_offset(offset_x, offset_y))
    return window_poses


def refine_candidate(pyramid: Pyramid, pose: Pose) -> tuple[Pose, int]:
    """Search closely around `pose`, and return the mean pose of the accepted windows and their count.

    If the cascade accepts no window, return `pose` and 0.
    """
    patch_side_pixels = REFINEMENT_PATCH_PIXELS
    patch = pyramid.extract_patch(pose, REFINEMENT_FACE_PIXELS, patch_side_pixels, patch_side_pixels)
    central_patch_region = patch[
        patch_side_pixels // 4 : -patch_side_pixels // 4, patch_side_pixels // 4 : -patch_side_pixels // 4
    ]
    contrast = cv2.meanStdDev(central_patch_region)[1].item()
    if contrast < MIN_CONTRAST_GREY_LEVELS:
        return pose, 0
    if contrast > LOW_CONTRAST_GREY_LEVELS:
        patch = cv2.normalize(patch, patch, 0, 255, cv2.NORM_MINMAX)
    else:
        patch = cv2.equalizeHist(patch)
    accepted_windows = detect_windows(patch, CASCADE_SCALE_FACTOR, WINDOW_PIXELS, REFINEMENT_MAX_WINDOW_PIXELS)
    if not len(accepted_windows):
        return pose, 0
    x, y, window_size, _ = accepted_windows.mean(axis=0).tolist()
    offset_x = (x + (window_size - patch_side_pixels) / 2) / REFINEMENT_FACE_PIXELS
    offset_y = (y + (window_size - patch_side_pixels) / 2) / REFINEMENT_FACE_PIXELS
    log_scale = math.log(window_size / REFINEMENT_FACE_PIXELS)
    return pose.apply_offset(offset_x, offset_y, log_scale), len(accepted_windows)


def has_min_votes(pyramid: Pyramid, pose: Pose, min_votes: float) -> bool:
    """Return whether the cascade accepts at least `min_votes` windows on the aligned face at `pose`.

    Windows are tested at twice the density of `refine_candidate`, and testing stops once there are enough votes.
    """
    patch = cv2.equalizeHist(pyramid.extract_patch(pose, VOTING_FACE_PIXELS, VOTING_PATCH_PIXELS, VOTING_PATCH_PIXELS))
    vote_counts = (
        len(detect_windows(patch, VOTING_SCALE_FACTOR, window_size, window_size))
        for window_size in VOTING_WINDOW_PIXELS
    )
    return any(total_votes >= min_votes for total_votes in accumulate(vote_counts))


def detect_windows(patch: Image, scale_factor: float, min_size: int, max_size: int) -> Array:
    """Return an array of shape (count, 4) with the x, y, width and height of every window that the cascade accepts."""
    windows = _get_thread_classifier().detectMultiScale(
        patch, scale_factor, 0, minSize=(min_size, min_size), maxSize=(max_size, max_size)
    )
    return np.array(windows, int).reshape(-1, 4)


def _get_thread_classifier() -> cv2.CascadeClassifier:
    """Return the calling thread's classifier. A classifier holds scratch buffers, so threads cannot share one."""
    if not hasattr(_thread_state, "classifier"):
        # Python reads the file, because OpenCV cannot open a non-ASCII path on Windows.
        xml_text = (Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_alt2.xml").read_text("utf-8")
        storage = cv2.FileStorage(xml_text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        _thread_state.classifier = cv2.CascadeClassifier()
        _thread_state.classifier.read(storage.getFirstTopLevelNode())
    return _thread_state.classifier
