"""An image pyramid, and the extraction of patches from it."""

import math
from functools import cache

import cv2
import numpy as np

from livefaces.detection.pose import Pose
from livefaces.types import Array, Image

MAX_SAMPLING_STRIDE_PIXELS = 1.5  # the largest distance between samples at which bilinear sampling does not alias


class Pyramid:
    """A grey image and its half-resolution levels, built on demand, so that a patch costs the same at any face size."""

    def __init__(self, grey: Image) -> None:
        self.height, self.width = grey.shape
        # The pyramid's images are keyed by level index, so that two threads can safely build the same level.
        self._levels = {0: grey}
        self._max_level_index = max(min(grey.shape).bit_length() - 2, 0)

    def extract_patch(
        self, pose: Pose, face_pixels: float, width: int, height: int, *, antialias: bool = True
    ) -> Image:
        """Return an upright patch centred on `pose`, scaled so that the face is `face_pixels` wide."""
        level_image, level_scale = self._select_level(pose.size, face_pixels) if antialias else (self._levels[0], 1)
        patch_centre = ((width - 1) / 2, (height - 1) / 2)
        affine_matrix = _build_affine_matrix(pose, level_scale, face_pixels, patch_centre)
        warp_flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            level_image, affine_matrix, (width, height), flags=warp_flags, borderMode=cv2.BORDER_REPLICATE
        )

    def extract_patches(self, poses: Array, face_pixels: float, width: int, height: int) -> Image:
        """Return the patches, of shape (count, height, width), that `extract_patch` would, in one batch.

        `poses` has rows (x, y, size, roll), all of about the same size.
        """
        level_image, level_scale = self._select_level(poses[0, 2], face_pixels)
        x, y, size, roll = poses.T.astype(np.float32)
        # Points are complex numbers, so that one multiplication both rotates and scales them.
        patch_centres = (x + 0.5 + 1j * (y + 0.5)) * level_scale - (0.5 + 0.5j)
        scaled_rotations = size * np.exp(1j * roll) * (level_scale / face_pixels)
        sampling_points = patch_centres[:, None] + scaled_rotations[:, None] * _build_complex_grid(width, height)
        pixel_coordinates = sampling_points.astype(np.complex64, copy=False)[..., None].view(np.float32)
        return _sample_bilinear(level_image, pixel_coordinates).reshape(-1, height, width)

    def sample_points(
        self, pose: Pose, face_pixels: float, points: Array, border_mode: int = cv2.BORDER_REPLICATE
    ) -> Image:
        """Return the grey levels at `points` (height, width, 2), given in face sizes from the centre of `pose`."""
        level_image, level_scale = self._select_level(pose.size, face_pixels)
        pixel_coordinates = cv2.transform(points, _build_affine_matrix(pose, level_scale))
        return _sample_bilinear(level_image, pixel_coordinates, border_mode)

    def get_level(self, level_index: int) -> Image:
        """Return the image with its resolution halved `level_index` times."""
        if level_index not in self._levels:
            finer_level = self.get_level(level_index - 1)
            even_sized_image = finer_level[: finer_level.shape[0] // 2 * 2, : finer_level.shape[1] // 2 * 2]
            self._levels[level_index] = cv2.resize(even_sized_image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return self._levels[level_index]

    def _select_level(self, face_size: float, face_pixels: float) -> tuple[Image, float]:
        """Return the level from which to resample a face of `face_size` to `face_pixels`, and that level's scale."""
        level_index = math.ceil(math.log2(face_size / face_pixels / MAX_SAMPLING_STRIDE_PIXELS))
        level_index = min(max(level_index, 0), self._max_level_index)
        return self.get_level(level_index), 0.5**level_index


def _build_affine_matrix(
    pose: Pose, level_scale: float, face_pixels: float = 1, patch_centre: tuple[float, float] = (0, 0)
) -> Array:
    """Return the 2×3 matrix that maps patch coordinates to those of the pyramid level with `level_scale`.

    In the patch, the face at `pose` is upright, `face_pixels` wide and centred at `patch_centre`.
    """
    sampling_stride = pose.size * level_scale / face_pixels
    scaled_cos = sampling_stride * math.cos(pose.roll)
    scaled_sin = sampling_stride * math.sin(pose.roll)
    centre_x, centre_y = patch_centre
    translation_x = (pose.x + 0.5) * level_scale - 0.5 - (scaled_cos * centre_x - scaled_sin * centre_y)
    translation_y = (pose.y + 0.5) * level_scale - 0.5 - (scaled_sin * centre_x + scaled_cos * centre_y)
    return np.array([[scaled_cos, -scaled_sin, translation_x], [scaled_sin, scaled_cos, translation_y]])


def _sample_bilinear(image: Image, coordinates: Array, border_mode: int = cv2.BORDER_REPLICATE) -> Image:
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=border_mode)


@cache
def _build_complex_grid(width: int, height: int) -> Array:
    """Return the offset of each pixel of a patch from its centre, as a flat array of x + iy."""
    row_indices, column_indices = np.indices((height, width))
    return (column_indices - (width - 1) / 2 + 1j * (row_indices - (height - 1) / 2)).astype(np.complex64).ravel()
