"""Face alignment without landmarks: cascaded linear regression from a patch's descriptor to its pose error."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np

from livefaces.detection.hog import compute_orientation_planes
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, Array, Image

DESCRIPTOR_SHAPE = (8, 16, 13)  # the counts of gradient orientations, HOG cell rows and HOG cell columns
DESCRIPTOR_FACE_PIXELS = 64  # side of the face box in the patch that the descriptor is computed from
DESCRIPTOR_PATCH_WIDTH_PIXELS = 52
DESCRIPTOR_PATCH_HEIGHT_PIXELS = 64

CROP_FACE_PIXELS = 104  # side of the Haar cascade's face box in the recognition crop

# The image side, face size and vertical offset of the input to dlib's network. Other values identify fewer faces.
NETWORK_INPUT_PIXELS = 150
NETWORK_FACE_PIXELS = 144
# The downward shift of the network input's centre, as a fraction of the face size.
NETWORK_DOWNWARD_OFFSET_FRACTION = 0.096

# Row and column indices of five points in the crop: the forehead, one beside each eye, and two below the mouth.
# All five must lie inside the image, because impostors match when less of the face is visible.
INNER_FACE_INDICES = ([16, 44, 44, 94, 94], [46, 14, 77, 30, 61])


@dataclass(frozen=True, eq=False)
class Aligner:
    """A cascade of linear regressors that refines a face's pose.

    `stages` has shape (stage count, features + 1, 7) and is ordered from coarse to fine. `mean_descriptor` is the
    normalised descriptor of the mean aligned face.
    """

    stages: Array
    mean_descriptor: Array

    @classmethod
    def create_identity(cls) -> Self:
        """Return an aligner that leaves poses unchanged and always reports a confidence of 0.5.

        The identity aligner is for evaluation on the faces that the real aligner was trained on.
        """
        stages = np.zeros((3, math.prod(DESCRIPTOR_SHAPE) + 1, len(Pose._fields)))
        return cls(stages, np.empty(0))

    def refine_pose(self, pyramid: Pyramid, pose: Pose, *, is_refinement: bool = False) -> tuple[Pose, float]:
        """Return the corrected `pose`, and the confidence (at most 1) that the patch there is a face.

        Set `is_refinement` when `pose` is already close, to skip the coarse stage.
        """
        coarse_stage, middle_stage, fine_stage = self.stages
        stage_sequence = (
            (middle_stage, fine_stage, fine_stage)
            if is_refinement
            else (coarse_stage, coarse_stage, middle_stage, fine_stage, fine_stage)
        )
        for stage in stage_sequence:
            descriptor = compute_descriptor(pyramid, pose)
            pose = apply_stage(pose, descriptor, stage)
        if not self.mean_descriptor.size:
            return pose, 0.5
        return pose, float(normalize_descriptor(descriptor) @ self.mean_descriptor)


def apply_stage(pose: Pose, descriptor: Array, stage: Array) -> Pose:
    """Return `pose` moved by the offset that the regressor `stage` predicts from `descriptor`."""
    pose_offset = descriptor @ stage[:-1] + stage[-1]
    return pose.apply_offset(*pose_offset.tolist())


def compute_descriptor(pyramid: Pyramid, pose: Pose) -> Array:
    """Return the gradient orientation histograms of the patch at `pose`, flattened to one vector."""
    sampling_points = _compute_sampling_points(
        pose, DESCRIPTOR_FACE_PIXELS, DESCRIPTOR_PATCH_WIDTH_PIXELS, DESCRIPTOR_PATCH_HEIGHT_PIXELS
    )
    patch = cv2.equalizeHist(pyramid.sample_points(pose, DESCRIPTOR_FACE_PIXELS, sampling_points))
    return compute_orientation_planes(patch, DESCRIPTOR_SHAPE[0], DESCRIPTOR_SHAPE[1:], sigma_pixels=2).ravel()


def normalize_descriptor(descriptor: Array) -> Array:
    """Return the inner face's orientation histograms in `descriptor`, each minus its mean, as one unit vector.

    The head's outline is excluded, because its contrast depends on skin, hair and background.
    """
    inner_planes = descriptor.reshape(DESCRIPTOR_SHAPE)[:, 3:14, 2:11]
    centred_descriptor = (inner_planes - inner_planes.mean(axis=0)).ravel()
    return centred_descriptor / (np.linalg.norm(centred_descriptor) + 1e-6)


def crop_face(pyramid: Pyramid, pose: Pose) -> Image:
    """Return the 92×112 grey crop of the face at `pose`, warped to be upright and frontal."""
    sampling_points = _compute_sampling_points(pose, CROP_FACE_PIXELS, CROP_WIDTH_PIXELS, CROP_HEIGHT_PIXELS)
    # The border is reflected, because the streaks of a replicated border make different faces similar.
    return pyramid.sample_points(pose, CROP_FACE_PIXELS, sampling_points, cv2.BORDER_REFLECT)


def crop_network_input(pyramid: Pyramid, pose: Pose) -> Image:
    """Return the face at `pose`, framed as in the training data of dlib's network.

    Roll is corrected, but yaw and pitch are not. The framing is slightly wider and lower than that of `crop_face`.
    """
    lowered_pose = pose.apply_offset(0, NETWORK_DOWNWARD_OFFSET_FRACTION)
    return pyramid.extract_patch(lowered_pose, NETWORK_FACE_PIXELS, NETWORK_INPUT_PIXELS, NETWORK_INPUT_PIXELS)


def is_truncated(pyramid: Pyramid, pose: Pose) -> bool:
    """Return whether the image border cuts off part of the forehead, eyes or mouth of the face at `pose`."""
    inner_face_offsets = _compute_sampling_points(pose, CROP_FACE_PIXELS, CROP_WIDTH_PIXELS, CROP_HEIGHT_PIXELS)[
        INNER_FACE_INDICES
    ].tolist()
    inner_face_points = [pose.apply_offset(*offset) for offset in inner_face_offsets]
    return not all(
        -1 <= face_point.x <= pyramid.width and -1 <= face_point.y <= pyramid.height for face_point in inner_face_points
    )


def compute_head_depth(x: Array, y: Array) -> Array:
    """Return the depth of a generic head at (`x`, `y`): an ellipsoid with a Gaussian bump for the nose.

    All values are in face sizes from the eyes. A point nearer to the camera shifts more under yaw and pitch.
    """
    skull_depth = 0.32 * np.sqrt(np.clip(1 - (x / 0.43) ** 2 - ((y - 0.025) / 0.675) ** 2, 0, 1))
    nose_depth = 0.09 * np.exp(-((x / 0.08) ** 2) - ((y - 0.06) / 0.125) ** 2)
    return skull_depth + nose_depth - 0.29


def _compute_sampling_points(pose: Pose, face_pixels: int, width: int, height: int) -> Array:
    """Return points of shape (height, width, 2), in face sizes, that undo the yaw, pitch and stretch of `pose`."""
    warp_coefficients = np.array([1, pose.yaw, pose.pitch, pose.stretch], np.float32)
    return (warp_coefficients @ _build_warp_basis(face_pixels, width, height)).reshape(height, width, 2)


@cache
def _build_warp_basis(face_pixels: int, width: int, height: int) -> Array:
    """Return an array (4, pixels × 2): the frontal sampling grid, and its shift per unit of yaw, pitch and stretch."""
    row_indices, column_indices = np.indices((height, width))
    x = (column_indices - (width - 1) / 2) / face_pixels
    y = (row_indices - (height - 1) / 2) / face_pixels
    head_depth = cv2.GaussianBlur(compute_head_depth(x, y), (0, 0), face_pixels / 28)
    zero_displacements = np.zeros_like(x)
    vector_fields = [(x, y), (head_depth, zero_displacements), (zero_displacements, head_depth), (x, -y)]
    return np.array([np.dstack(vector_field).ravel() for vector_field in vector_fields], np.float32)
