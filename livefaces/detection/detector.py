"""The face detector interface. An implementation needs to supply only `search_region` and `redetect_face`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Box

# The overlap fraction above which two boxes are treated as the same face.
SAME_FACE_OVERLAP = 0.5
# The size ratio of a second face to the largest face from which a photo's main subject is ambiguous.
AMBIGUOUS_SIZE_RATIO = 0.7
# The confidence from which a face needs no further verification. Nothing in 137 scenes without faces reached it.
HIGH_CONFIDENCE = 0.635
MAX_FACES = 200  # the maximum number of faces per image, which bounds the detection time

# Ratio of the face sizes of consecutive scan passes. A face is detectable in two adjacent passes.
SCAN_SCALE_FACTOR = 2**0.25
# The smallest face size to scan for. That scan finds faces from 32 pixels, and a smaller face cannot be recognised.
MIN_SCAN_FACE_PIXELS = 35
# The largest face size to scan for, relative to the image's shorter side. It exceeds 1 because a tightly cropped photo
# cuts into the face box.
MAX_FACE_SIZE_RATIO = 1.15

# The default minimum face size is the smaller of a size in pixels and a fraction of the image.
DEFAULT_MIN_FACE_PIXELS = 40
DEFAULT_MIN_FACE_FRACTION = 0.08  # the face size as a fraction of the image's shorter side
# The image area (4K video, 12-megapixel photos) above which `DEFAULT_MIN_FACE_PIXELS` is scaled up with the image.
LARGE_IMAGE_AREA_PIXELS = 4096 * 3072


class Detection(NamedTuple):
    """An aligned face and the detector's confidence in it."""

    pose: Pose
    confidence: float  # correlation with the mean face's descriptor, at most 1


class ScanPass(NamedTuple):
    """One pass over an image for faces of about `face_size` pixels.

    Photos need a pass that `is_thorough`. Video can tolerate a miss, because later frames are scanned too.
    """

    face_size: float
    is_thorough: bool = False


class Detector(ABC):
    """A face detector. It is stateless, so threads may share one."""

    @abstractmethod
    def search_region(
        self, pyramid: Pyramid, scan_pass: ScanPass, region: Box, occupied_boxes: Sequence[Box]
    ) -> list[Detection]:
        """Return the aligned faces that `scan_pass` finds centred in `region`, except those in `occupied_boxes`."""

    @abstractmethod
    def redetect_face(self, pyramid: Pyramid, expected_pose: Pose) -> tuple[Detection, bool]:
        """Return the best fit near a tracked face's `expected_pose`, and whether it is verified to be a face."""

    def detect_faces(
        self, pyramid: Pyramid, min_size_fraction: float | None = None, *, skip_small: bool = False
    ) -> list[Pose]:
        """Return the poses of the faces in a photo, largest first.

        With `skip_small`, sizes much smaller than the first detected face are not scanned.
        """
        image_box = Box(0, 0, pyramid.width, pyramid.height)
        face_poses: list[Pose] = []
        for face_size in compute_face_sizes(pyramid.height, pyramid.width, min_size_fraction, is_photo=True):
            if len(face_poses) >= MAX_FACES:
                break
            if skip_small and face_poses and face_size < 0.95 * AMBIGUOUS_SIZE_RATIO * face_poses[0].size:
                break
            occupied_boxes = [pose.box for pose in face_poses]
            detections = self.search_region(pyramid, ScanPass(face_size, is_thorough=True), image_box, occupied_boxes)
            face_poses += [detection.pose for detection in detections]
        return sorted(face_poses, key=lambda pose: -pose.size)[:MAX_FACES]


def compute_face_sizes(
    height: int, width: int, min_size_fraction: float | None, *, is_photo: bool = False
) -> list[float]:
    """Return the face sizes, in pixels and largest first, to scan an image for.

    `min_size_fraction` is the `smallest_face` setting. It is halved if `is_photo`, as a photo allows a longer search.
    """
    shorter_side_pixels = min(height, width)
    # Using at least a quarter of the longer side stops a narrow image from costing more than its area suggests.
    reference_side_pixels = max(shorter_side_pixels, max(height, width) / 4)
    min_face_size = (min_size_fraction or DEFAULT_MIN_FACE_FRACTION) * reference_side_pixels / (2 if is_photo else 1)
    if min_size_fraction is None:
        large_image_scale = max(math.sqrt(height * width / LARGE_IMAGE_AREA_PIXELS), 1)
        min_face_size = min(min_face_size, DEFAULT_MIN_FACE_PIXELS * large_image_scale)
    min_face_size = max(min_face_size, MIN_SCAN_FACE_PIXELS)
    face_size_count = math.ceil(math.log(MAX_FACE_SIZE_RATIO * shorter_side_pixels / min_face_size, SCAN_SCALE_FACTOR))
    return [min_face_size * SCAN_SCALE_FACTOR**exponent for exponent in reversed(range(face_size_count))]


def is_unoccupied(pose: Pose, occupied_boxes: Sequence[Box], overlap_threshold: float = SAME_FACE_OVERLAP) -> bool:
    """Return whether the box of `pose` overlaps each of `occupied_boxes` by less than `overlap_threshold`."""
    pose_box = pose.box
    left_edge = pose_box.x
    right_edge = pose_box.x + pose_box.width
    return all(
        pose_box.compute_overlap(box) < overlap_threshold
        for box in occupied_boxes
        if left_edge - box.width < box.x < right_edge
    )
