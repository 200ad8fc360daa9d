"""The gradient and pixel descriptors of a 92×112 grey face crop, from which eigenfaces are computed."""

import zlib
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from livefaces.config import Normalization
from livefaces.detection.hog import build_pooling_matrix, compute_orientation_planes, mirror_orientation_planes
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, Array, Image

# The descriptor parameters were tuned on the photo data sets; nearby values score within one percentage point
# (docs/measurements.md).
GRID_SHAPE = (12, 10)  # the rows and columns of the grid of histogram cells over a face crop
POOLING_SIGMA_PIXELS = 3.8  # the standard deviation of the Gaussian window that each histogram pools
ORIENTATION_COUNT = 12
# The weight of the edge orientation histograms relative to the derivative-sign (shape) histograms, before whitening.
ORIENTATION_PLANE_WEIGHT = 0.9
SHAPE_SIGMA_PIXELS = 1.3  # the standard deviation of the Gaussian blur applied before taking image derivatives
# The standard deviation of the Gaussian blur that estimates the illumination of a face crop.
ILLUMINATION_SIGMA_PIXELS = 3.0
# The norm above which a grid cell's whitened histogram is an outlier. One histogram in five has a larger norm.
OUTLIER_CELL_NORM_THRESHOLD = 0.23
# The exponent with which a local histogram's weight falls as its norm exceeds `OUTLIER_CELL_NORM_THRESHOLD`.
OUTLIER_SUPPRESSION_EXPONENT = 6
# The exponent applied to each descriptor element. It is below 1, so that many small agreements between two faces
# outweigh a few large ones.
POWER_NORMALIZATION_EXPONENT = 0.85

# The weights of parts of the gradient descriptor, applied after whitening.
CHEEK_CELL_WEIGHT = 0.45  # the cheeks' weight is low, as they vary more with illumination than with identity
# The edge orientation histograms' weight is below 1, as the derivative-sign histograms are more robust to illumination.
WHITENED_ORIENTATION_WEIGHT = 0.7

# The (x, y) orders of the derivatives whose signs form the bits of a pixel's shape code.
DERIVATIVE_ORDERS = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
SHAPE_CODE_COUNT = 2 ** len(DERIVATIVE_ORDERS)
# The bits of a shape code (a pixel's derivative signs) that a horizontal flip inverts: those of odd order in x.
_MIRROR_BIT_MASK = sum((x_order % 2) << bit for bit, (x_order, _) in enumerate(DERIVATIVE_ORDERS))

# The side of the square blocks in which shape codes (each pixel's derivative signs) are counted before pooling. Pooling
# blocks is faster than pooling pixels, and as accurate.
_BLOCK_PIXELS = 4
_BLOCK_GRID_SHAPE = (CROP_HEIGHT_PIXELS // _BLOCK_PIXELS, CROP_WIDTH_PIXELS // _BLOCK_PIXELS)
_BLOCK_INDEX_BY_PIXEL = np.ravel_multi_index(
    tuple(np.indices((CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS)) // _BLOCK_PIXELS), _BLOCK_GRID_SHAPE
)
_DITHER_NOISE = np.random.default_rng(0).normal(0, 0.4, 2 * CROP_HEIGHT_PIXELS * CROP_WIDTH_PIXELS).astype(np.float32)


class FaceCrop:
    """An aligned grey face with its contrast-normalised copy and its cached feature planes."""

    def __init__(self, grey: Image, normalization: Normalization = "equalize") -> None:
        self.grey = grey
        self.normalization = normalization
        self.normalized = normalize_contrast(grey, normalization)

    @cached_property
    def planes(self) -> Array:
        """The local histograms of edge orientations and of derivative signs, with shape (bins, *GRID_SHAPE)."""
        # Without noise that differs between crops, all blank regions would get the same descriptor and cause false
        # matches. The checksum selects the noise, so that the same crop always gets the same descriptor.
        noise_offset = zlib.crc32(self.grey.tobytes()) % self.grey.size
        dither_noise = _DITHER_NOISE[noise_offset : noise_offset + self.grey.size].reshape(self.grey.shape)
        full_range_image = cv2.normalize(self.normalized, None, 0, 255, cv2.NORM_MINMAX)
        orientation_planes = _compute_orientation_histograms(full_range_image + 3 * dither_noise)
        shape_planes = _compute_shape_histograms(self.grey + dither_noise)
        return np.concatenate([ORIENTATION_PLANE_WEIGHT * orientation_planes, shape_planes])


def compute_gradient_descriptor(crop: FaceCrop) -> Array:
    """Return the feature planes of `crop`, averaged with their mirror image, as a vector for the left half.

    The averaging reduces the effect of side lighting and yaw, and gives a mirrored selfie the same descriptor.
    """
    symmetric_planes = crop.planes + mirror_planes(crop.planes)
    left_half_planes = symmetric_planes[..., : GRID_SHAPE[1] // 2] / 2
    return (_ELLIPSE_MASK * _l2_normalize_cells(left_half_planes)).ravel()


def compute_pixel_descriptor(crop: FaceCrop) -> Array:
    return crop.normalized.ravel()


def reweight_gradient_descriptor(whitened_descriptor: Array) -> Array:
    """Apply outlier suppression, power normalisation and the feature weights to `whitened_descriptor`."""
    planes = whitened_descriptor.reshape(-1, *_ELLIPSE_MASK.shape)
    return (_FEATURE_WEIGHTS * _power_normalize(_suppress_outlier_cells(planes))).ravel()


class ScoringParameters(NamedTuple):
    """The parameters with which `Templates` scores one feature type. benchmarks/calibration.py shows their effect."""

    variance_shrinkage: float  # how strongly each PCA component is shrunk by the gallery's variance along it
    # The power of a template's number of distinct face images with which the similarity threshold rises, for a face
    # with the same exposure as the template.
    view_count_exponent: float
    same_lighting_factor: float  # the similarity threshold's factor for a face with the template's lighting pattern
    # The similarity threshold's factor for a face whose exposure differs from the template's. It was tuned by running
    # the tracker on full recordings from days other than the enrolment's.
    other_exposure_factor: float = 1.0


SCORING_PARAMETERS = {
    "gradients": ScoringParameters(
        variance_shrinkage=30.0, view_count_exponent=0.335, same_lighting_factor=1.0, other_exposure_factor=1.13
    ),
    "pixels": ScoringParameters(variance_shrinkage=30.0, view_count_exponent=0.27, same_lighting_factor=1.6),
    "deep": ScoringParameters(variance_shrinkage=0.7, view_count_exponent=0.15, same_lighting_factor=1.0),
}
DESCRIPTOR_FUNCTIONS = {"gradients": compute_gradient_descriptor, "pixels": compute_pixel_descriptor}


def normalize_contrast(grey: Image, method: Normalization) -> Array:
    """Return `grey` as float32, histogram-equalised, standardised or unchanged according to `method`."""
    if method == "equalize":
        return cv2.equalizeHist(grey).astype(np.float32)
    image = grey.astype(np.float32)
    if method == "standardize":
        return (image - image.mean()) / max(float(image.std()), 1e-3)
    return image


def mirror_planes(planes: Array) -> Array:
    """Return the feature planes of the horizontally flipped crop, given the `planes` of the original."""
    orientation_planes = planes[:ORIENTATION_COUNT]
    shape_planes = planes[ORIENTATION_COUNT:]
    mirrored_codes = np.arange(SHAPE_CODE_COUNT) ^ _MIRROR_BIT_MASK
    return np.concatenate([mirror_orientation_planes(orientation_planes), shape_planes[mirrored_codes, :, ::-1]])


def compute_edge_pattern(gradient_descriptor: Array) -> Array:
    """Return the orientation planes (orientations, *GRID_SHAPE) of `gradient_descriptor`, minus their mean plane."""
    left_half_planes = gradient_descriptor.reshape(-1, GRID_SHAPE[0], GRID_SHAPE[1] // 2)[:ORIENTATION_COUNT]
    orientation_planes = np.concatenate([left_half_planes, mirror_orientation_planes(left_half_planes)], axis=2)
    return orientation_planes - orientation_planes.mean(axis=0)


def _compute_orientation_histograms(image: Array) -> Array:
    """Return the normalised histogram of edge orientations in each grid cell of `image`."""
    # Illumination multiplies the image by a smooth function, so dividing by the local mean removes it.
    reflectance = 100 * image / (cv2.GaussianBlur(image, (0, 0), ILLUMINATION_SIGMA_PIXELS) + 20)
    planes = compute_orientation_planes(reflectance, ORIENTATION_COUNT, GRID_SHAPE, POOLING_SIGMA_PIXELS)
    return planes / np.sqrt((planes**2).sum(axis=0) + 0.05)


def _compute_shape_histograms(grey: Array) -> Array:
    """Return the square root of the histogram of shape codes (derivative signs) in each grid cell of `grey`.

    A shape code classifies a pixel as a slope, ridge, valley or saddle. It uses only the signs of the derivatives,
    so faint structures count and the camera's contrast has no effect.
    """
    image = grey + 4  # the offset avoids division by zero in black regions
    reflectance = image / cv2.GaussianBlur(image, (0, 0), 2.5)
    smoothed_image = cv2.GaussianBlur(reflectance, (0, 0), SHAPE_SIGMA_PIXELS)
    derivative_sign_codes = sum(
        (cv2.Sobel(smoothed_image, -1, x_order, y_order) > 0).view(np.uint8) << bit
        for bit, (x_order, y_order) in enumerate(DERIVATIVE_ORDERS)
    )

    block_row_count, block_column_count = _BLOCK_GRID_SHAPE
    bin_indices = _BLOCK_INDEX_BY_PIXEL * SHAPE_CODE_COUNT + derivative_sign_codes
    bin_counts = np.bincount(bin_indices.ravel(), minlength=block_row_count * block_column_count * SHAPE_CODE_COUNT)
    counts_by_code = bin_counts.astype(np.float32).reshape(-1, SHAPE_CODE_COUNT).T
    code_fractions = counts_by_code.reshape(SHAPE_CODE_COUNT, block_row_count, block_column_count) / _BLOCK_PIXELS**2

    pooling_sigma_blocks = 0.95 * POOLING_SIGMA_PIXELS / _BLOCK_PIXELS
    row_pooling_matrix = build_pooling_matrix(block_row_count, GRID_SHAPE[0], pooling_sigma_blocks)
    column_pooling_matrix = build_pooling_matrix(block_column_count, GRID_SHAPE[1], pooling_sigma_blocks)
    return np.sqrt(row_pooling_matrix @ code_fractions @ column_pooling_matrix.T)


def _l2_normalize_cells(planes: Array) -> Array:
    return planes / np.sqrt((planes**2).sum(axis=0))


def _suppress_outlier_cells(whitened_planes: Array) -> Array:
    """Attenuate the local histograms (grid cells) of `whitened_planes` whose norm is unusually large for a face.

    Such a cell shows an object such as a cap, scarf or door frame, and would match an impostor with the same object.
    """
    cell_norms = np.sqrt((whitened_planes**2).sum(axis=0)) / _ELLIPSE_MASK
    norm_ratios = OUTLIER_CELL_NORM_THRESHOLD / np.maximum(cell_norms, OUTLIER_CELL_NORM_THRESHOLD)
    return whitened_planes * norm_ratios**OUTLIER_SUPPRESSION_EXPONENT


def _power_normalize(values: Array) -> Array:
    return np.sign(values) * np.abs(values) ** POWER_NORMALIZATION_EXPONENT


def _build_ellipse_mask() -> Array:
    """Return grid weights for a face's left half, lower in the corners, where impostors share the background."""
    row_centres, column_centres = np.indices((GRID_SHAPE[0], GRID_SHAPE[1] // 2)) + 0.5
    elliptical_radius = np.hypot(
        2 * column_centres / GRID_SHAPE[1] - 1, (2 * row_centres / GRID_SHAPE[0] - 0.85) / 1.15
    )
    return np.clip(1 - (elliptical_radius - 0.8) / 0.35, 0.5, 1).astype(np.float32)


def _build_feature_weights() -> Array:
    """Return the weight of each element of a whitened gradient descriptor, as (planes, rows, columns)."""
    feature_weights = np.ones((ORIENTATION_COUNT + SHAPE_CODE_COUNT, *_ELLIPSE_MASK.shape), np.float32)
    feature_weights[:, 6:, :2] = CHEEK_CELL_WEIGHT
    feature_weights[:, 6:8, 2] = CHEEK_CELL_WEIGHT
    feature_weights[:ORIENTATION_COUNT] *= WHITENED_ORIENTATION_WEIGHT
    return feature_weights


_ELLIPSE_MASK = _build_ellipse_mask()
_FEATURE_WEIGHTS = _build_feature_weights()
