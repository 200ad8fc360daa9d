"""Detection of a camera that is mounted sideways or upside down, whose faces are found only in a rotated image."""

from math import inf
from typing import NamedTuple

import cv2

from livefaces.detection.detector import HIGH_CONFIDENCE, Detector, ScanPass, compute_face_sizes
from livefaces.detection.pyramid import Pyramid
from livefaces.media.transforms import rotate_image
from livefaces.types import Box, Face, Frame, Image

# The image rotations to search. 0 is included, as an upside-down face can be detected as a low-confidence upright one.
ROTATIONS_DEGREES = (0, 90, 270, 180)
# The smallest face to search for, as a fraction of the frame's shorter side. Scanning for smaller faces would cost more
# than the `--rotate` hint is worth.
MIN_FACE_FRACTION = 0.1
# The minimum shorter side of the subsampled frame, at which a face of `MIN_FACE_FRACTION` is still detectable.
MIN_SUBSAMPLED_SIDE_PIXELS = 360
# The minimum detector confidence of a rotated face. One of 137 scenes without faces reached 0.5, so a face below
# `HIGH_CONFIDENCE` must also move.
MIN_CONFIDENCE = 0.5
# The reconstruction error below which a face counts as upright. Most upright faces are below it, and none of the 28
# detections in 800 rotated photos was.
MAX_UPRIGHT_RECONSTRUCTION_ERROR = 0.16

# The fraction of thumbnail pixels that must differ by over `NOISE_THRESHOLD_GREY_LEVELS` for an image to have changed.
MIN_CHANGED_FRACTION = 0.01
NOISE_THRESHOLD_GREY_LEVELS = 12

# The delay before the first search for rotated faces, long enough for an upright enrolled person to be named.
INITIAL_DELAY_SECONDS = 0.3
# The interval between searches doubles after each search.
MIN_SEARCH_INTERVAL_SECONDS = 0.5
MAX_SEARCH_INTERVAL_SECONDS = 60.0


class _RotatedDetection(NamedTuple):
    confidence: float
    rotation_degrees: int
    box: Box  # the face box, in the coordinates of the rotated image


class RotationDetector:
    """A detector of a wrong `rotate` setting.

    It searches only until it finds a face at any rotation, only when the image has changed, and with exponential
    backoff.
    """

    def __init__(self, configured_degrees: int) -> None:
        self._configured_degrees = configured_degrees
        self._is_finished = False
        self._next_search_time = -inf
        self._search_interval_seconds = MIN_SEARCH_INTERVAL_SECONDS
        self._search_image: Image | None = None
        # The rotations still to search, in degrees. One is searched per frame, which bounds a frame's processing time.
        self._pending_rotations: list[int] = []
        self._detections: list[_RotatedDetection] = []
        # The rotation of the previous search's best detection, if that face has moved since.
        self._moving_face_degrees: int | None = None

    def check_frame(self, frame: Frame, faces: list[Face], detector: Detector) -> str | None:
        """Process the next `frame`, whose tracked faces are `faces`, and return a hint for the user at most once."""
        self._is_finished |= any(
            face.name or face.match.reconstruction_error < MAX_UPRIGHT_RECONSTRUCTION_ERROR for face in faces
        )
        if self._is_finished:
            return None
        if self._next_search_time == -inf:
            self._next_search_time = frame.time + INITIAL_DELAY_SECONDS
        if frame.time >= self._next_search_time and not self._pending_rotations:
            self._start_search_if_changed(frame)
        if not self._pending_rotations or self._search_image is None:
            return None

        self._detections += _detect_rotated_faces(self._search_image, self._pending_rotations.pop(0), detector)
        if self._pending_rotations or not (best_detection := self._best_detection):
            return None
        rotation_degrees = best_detection.rotation_degrees
        self._is_finished = best_detection.confidence > HIGH_CONFIDENCE or rotation_degrees == self._moving_face_degrees
        if not self._is_finished or rotation_degrees == 0:
            return None
        degrees = (self._configured_degrees + rotation_degrees) % 360
        return f"faces are found only if the picture is turned; use --rotate {degrees}, or set `rotate: {degrees}`"

    @property
    def _best_detection(self) -> _RotatedDetection | None:
        return max(self._detections, key=lambda detection: detection.confidence, default=None)

    def _start_search_if_changed(self, frame: Frame) -> None:
        """Queue a search of `frame` at every rotation, unless it is unchanged since the previous search."""
        subsampling_stride = max(min(frame.grey.shape) // MIN_SUBSAMPLED_SIDE_PIXELS, 1)
        subsampled_image = frame.grey[::subsampling_stride, ::subsampling_stride].copy()
        previous_image = self._search_image
        best_detection = self._best_detection
        self._next_search_time = frame.time + MIN_SEARCH_INTERVAL_SECONDS
        self._moving_face_degrees = None
        if previous_image is not None and previous_image.shape == subsampled_image.shape:
            if best_detection and _has_face_changed(best_detection, previous_image, subsampled_image):
                self._moving_face_degrees = best_detection.rotation_degrees
            elif not _has_image_changed(previous_image, subsampled_image):
                return
        self._search_image = subsampled_image
        self._pending_rotations = list(ROTATIONS_DEGREES)
        self._detections = []
        self._next_search_time = frame.time + self._search_interval_seconds
        self._search_interval_seconds = min(2 * self._search_interval_seconds, MAX_SEARCH_INTERVAL_SECONDS)


def _detect_rotated_faces(grey: Image, rotation_degrees: int, detector: Detector) -> list[_RotatedDetection]:
    pyramid = Pyramid(rotate_image(grey, rotation_degrees))
    image_box = Box(0, 0, pyramid.width, pyramid.height)
    return [
        _RotatedDetection(detection.confidence, rotation_degrees, detection.pose.box)
        for face_size in compute_face_sizes(pyramid.height, pyramid.width, MIN_FACE_FRACTION)
        for detection in detector.search_region(pyramid, ScanPass(face_size), image_box, [])
        if detection.confidence > MIN_CONFIDENCE
    ]


def _has_face_changed(detection: _RotatedDetection, previous_image: Image, image: Image) -> bool:
    previous_patch = rotate_image(previous_image, detection.rotation_degrees)[detection.box.slices]
    patch = rotate_image(image, detection.rotation_degrees)[detection.box.slices]
    return _has_image_changed(previous_patch, patch)


def _has_image_changed(previous_image: Image, image: Image) -> bool:
    difference = cv2.absdiff(_create_thumbnail(previous_image), _create_thumbnail(image))
    return bool((difference > NOISE_THRESHOLD_GREY_LEVELS).mean() > MIN_CHANGED_FRACTION)


def _create_thumbnail(image: Image) -> Image:
    # Resizing takes two steps, because area interpolation is much faster at an integer ratio.
    subsampled_image = cv2.resize(image, (128, 128), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(subsampled_image, (32, 32), interpolation=cv2.INTER_AREA)
