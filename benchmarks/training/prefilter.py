"""Train the prefilter. Positives are faces; negatives are synthetic clutter and non-face crops of the same photos."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import scipy.linalg

from livefaces.detection.pose import Pose
from livefaces.detection.prefilter import (
    CELLS_PER_FACE,
    FEATURE_COUNT,
    MIN_PEAK_SCORE,
    WINDOW_CELLS,
    Prefilter,
    append_quadratic_features,
    compute_channels,
    extract_channel_patch,
    get_sliding_windows,
)
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Array, Image

# The counts of training faces, clutter images, non-face patches and quadratic features. Increasing any one count
# changed the face recall, at equal cost, by less than one percentage point.
POSITIVE_COUNT = 10_000
CLUTTER_IMAGE_COUNT = 60
NEGATIVE_PATCH_COUNT = 700
QUADRATIC_AXIS_COUNT = 64

# The largest shift between a face and its detection window, as a fraction of the face size: just over half a grid cell.
MAX_SHIFT_FRACTION = 0.55 / CELLS_PER_FACE
# The largest natural logarithm of the size ratio between a face and its detection window. The value is almost the
# step between two consecutive window sizes of a scan.
MAX_LOG_SCALE = 0.15
# The largest random roll (in-plane rotation) of a training window. The distribution is triangular, so most
# rolls are much smaller.
MAX_ROLL_RADIANS = 0.75

# The probability of darkening a face against its background, because the training set has few dark-skinned people.
DARKENING_PROBABILITY = 0.3
# The probability of adding a black bar to a non-face image. Without such examples, the edges of letterbox bars were the
# most common false positive.
LETTERBOX_PROBABILITY = 0.3
# The total weight of the non-face samples relative to the face samples when fitting the linear template. Most non-faces
# are easy, and the hard ones must dominate.
TEMPLATE_NEGATIVE_WEIGHT = 30
RIDGE_PENALTY = 0.005
# The shrinkage of the covariance matrices towards the identity matrix. Without shrinkage, the discriminative axes
# overfit the studios of the training photos.
COVARIANCE_SHRINKAGE = 0.4
# The width, in feature grid cells, of the margin around a detection window that affects the window's features.
CONTEXT_CELLS = 2


def train_prefilter(faces: Sequence[tuple[Pyramid, Pose]]) -> Prefilter:
    """Train on `faces`, each of which is a photo of one person and the pose of that person's face."""
    rng = np.random.default_rng(0)
    positive_samples = [
        _sample_positive(*faces[int(face_index)], rng) for face_index in rng.integers(len(faces), size=POSITIVE_COUNT)
    ]
    positive_features, pose_offsets = (np.array(column, np.float32) for column in zip(*positive_samples, strict=True))

    negative_images = [_render_clutter(rng) for _ in range(CLUTTER_IMAGE_COUNT)]
    for face_index in rng.integers(len(faces), size=NEGATIVE_PATCH_COUNT):
        negative_images.append(_sample_negative_patch(*faces[int(face_index)], rng))
    negative_images = [
        _add_letterbox_bar(image, rng) if rng.random() < LETTERBOX_PROBABILITY else image for image in negative_images
    ]
    negative_features = np.concatenate(
        [get_sliding_windows(compute_channels(image))[::2, ::2].reshape(-1, FEATURE_COUNT) for image in negative_images]
    )

    linear_template = _fit_linear_svm(positive_features, negative_features, TEMPLATE_NEGATIVE_WEIGHT)
    hard_negatives = negative_features[negative_features @ linear_template[:-1] + linear_template[-1] > MIN_PEAK_SCORE]
    quadratic_axes = _fit_discriminative_axes(positive_features, hard_negatives)
    positive_features = append_quadratic_features(positive_features, quadratic_axes)
    hard_negatives = append_quadratic_features(hard_negatives, quadratic_axes)
    offset_weights = _fit_ridge(
        positive_features, pose_offsets, np.full(POSITIVE_COUNT, 1 / POSITIVE_COUNT, np.float32)
    )
    score_weights = _fit_linear_svm(positive_features, hard_negatives, 1)
    return Prefilter(linear_template, quadratic_axes, np.column_stack([score_weights, offset_weights]))


def _sample_positive(pyramid: Pyramid, face_pose: Pose, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the features of a random window near `face_pose`, dimmed and side-lit, and its offset to the face."""
    shift_x, shift_y, log_scale = rng.uniform(-1, 1, 3) * (MAX_SHIFT_FRACTION, MAX_SHIFT_FRACTION, MAX_LOG_SCALE)
    roll = face_pose.roll + rng.triangular(-MAX_ROLL_RADIANS, 0, MAX_ROLL_RADIANS)
    window_pose = face_pose.apply_offset(shift_x, shift_y, log_scale)._replace(roll=roll)
    patch_side_cells = WINDOW_CELLS + 2 * CONTEXT_CELLS
    patch = extract_channel_patch(pyramid, window_pose, patch_side_cells, patch_side_cells)
    pose_offset = window_pose.compute_offset_to(face_pose)[:4]
    if rng.random() < DARKENING_PROBABILITY:
        patch = patch * (1 - rng.uniform(0.3, 0.7) * _render_skin_mask(len(patch), pose_offset))
    side_lighting_gain = 1 + rng.uniform(-0.8, 0.8) * np.tanh(np.linspace(-2, 2, len(patch)) * rng.uniform(1, 6))
    patch = cv2.convertScaleAbs(patch * side_lighting_gain * rng.uniform(0.15, 0.6))
    if rng.random() < 0.5:
        patch = cv2.flip(patch, 1)
        pose_offset = pose_offset * (-1, 1, 1, -1)
    return compute_channels(patch)[:, CONTEXT_CELLS:-CONTEXT_CELLS, CONTEXT_CELLS:-CONTEXT_CELLS].ravel(), pose_offset


def _render_skin_mask(side_pixels: int, face_offset: Array) -> Array:
    """Return a soft elliptical face mask for a square patch, given the face's pose offset from the patch centre."""
    shift_x, shift_y, log_scale, roll = face_offset
    rows, columns = (np.indices((side_pixels, side_pixels)) - (side_pixels - 1) / 2) / (2 * CELLS_PER_FACE)
    face_points = (columns - shift_x + 1j * (rows - shift_y)) * np.exp(-log_scale - 1j * roll)
    return np.clip(0.5 + 6 * (1 - np.hypot(face_points.real / 0.38, face_points.imag / 0.52)), 0, 1)


def _add_letterbox_bar(image: Image, rng: np.random.Generator) -> Image:
    """Return a copy of `image` with a black bar along one side, as in video padded to another aspect ratio."""
    letterboxed_image = image.copy()
    np.rot90(letterboxed_image, rng.choice([0, 0, 1, 2, 2, 3]))[:, : rng.integers(len(image) // 2)] = 0
    return letterboxed_image


def _sample_negative_patch(pyramid: Pyramid, face_pose: Pose, rng: np.random.Generator) -> Image:
    """Return a patch in which the face is too large for a window, or else is rotated by a multiple of 90°."""
    zoom_factor = _sample_log_uniform(rng, 1, 8)
    quarter_turns = rng.integers(0 if zoom_factor > 1.8 else 1, 4)
    patch_side_cells = min(round(1.7 * CELLS_PER_FACE * zoom_factor), 50)
    patch_pose = Pose(
        face_pose.x, face_pose.y, face_pose.size / zoom_factor, rng.normal(quarter_turns * math.pi / 2, 0.2)
    )
    return extract_channel_patch(pyramid, patch_pose, patch_side_cells, patch_side_cells)


def _render_clutter(rng: np.random.Generator, side_pixels: int = 256) -> Image:
    """Render random overlapping shapes of every size (the "dead leaves" model), which mimic natural scenes."""
    canvas = np.full((side_pixels, side_pixels), 128, np.uint8)
    shape_sizes = np.sort(2 / np.sqrt(rng.uniform(0.0005, 1, 5000)))[::-1]
    # The number of shapes varies, so that images range from a sparse scene to a dense texture.
    shape_count = round(_sample_log_uniform(rng, 30, len(shape_sizes)))
    for shape_size in shape_sizes[:shape_count]:
        # Half of the shapes are axis-aligned, like most man-made structures.
        angle_degrees = rng.uniform(0, 90) * (rng.random() < 0.5)
        shape_centre = rng.uniform(0, side_pixels, 2).tolist()
        shape_width_and_height = (shape_size * rng.lognormal(0.5, 0.7, 2)).tolist()
        grey_level = int(rng.integers(256))
        if rng.random() < 0.3:
            cv2.ellipse(canvas, (shape_centre, shape_width_and_height, angle_degrees), grey_level, cv2.FILLED)
        else:
            cv2.fillConvexPoly(
                canvas,
                cv2.boxPoints((shape_centre, shape_width_and_height, angle_degrees)).astype(np.int32),
                grey_level,
            )
    lighting_gain = cv2.resize(rng.uniform(0.6, 1, (8, 8)), (side_pixels, side_pixels), interpolation=cv2.INTER_CUBIC)
    blurred_image = cv2.GaussianBlur(canvas * lighting_gain, (0, 0), _sample_log_uniform(rng, 0.5, 4.5))
    return cv2.convertScaleAbs(
        blurred_image * _sample_log_uniform(rng, 0.08, 1) + rng.normal(0, rng.random(), canvas.shape)
    )


def _sample_log_uniform(rng: np.random.Generator, minimum: float, maximum: float) -> float:
    return minimum * (maximum / minimum) ** rng.random()


def _fit_discriminative_axes(positives: Array, negatives: Array) -> Array:
    """Return the axes along which the variances of `positives` and `negatives` differ most, one in each column.

    The last row is the bias that makes the mean of `positives` project to zero.
    """
    regulariser = COVARIANCE_SHRINKAGE * positives.var(axis=0).mean() * np.eye(FEATURE_COUNT)
    variance_ratios, eigenvectors = scipy.linalg.eigh(
        np.cov(positives.T) + regulariser, np.cov(negatives.T) + regulariser
    )
    selected_indices = np.argsort(-np.abs(np.log(variance_ratios)))[:QUADRATIC_AXIS_COUNT]
    # Dividing by 3 gives the squared projections the same magnitude as the linear features.
    selected_axes = eigenvectors[:, selected_indices] / 3
    return np.vstack([selected_axes, -positives.mean(axis=0) @ selected_axes]).astype(np.float32)


def _fit_linear_svm(positives: Array, negatives: Array, negative_weight: float) -> Array:
    """Fit a linear SVM by repeating a least-squares fit to labels of ±1 on the samples that violate the margin."""
    feature_rows = np.concatenate([positives, negatives])
    class_counts = (len(positives), len(negatives))
    class_labels = np.repeat(np.array([1, -1], np.float32), class_counts)
    class_weights = np.array([1, negative_weight], np.float32) / np.array(class_counts, np.float32)
    sample_weights = np.repeat(class_weights, class_counts)
    violates_margin = np.ones(len(feature_rows), bool)
    for _ in range(10):
        svm_weights = _fit_ridge(
            feature_rows[violates_margin], class_labels[violates_margin, None], sample_weights[violates_margin]
        )
        svm_weights = svm_weights[:, 0]
        violates_margin = class_labels * (feature_rows @ svm_weights[:-1] + svm_weights[-1]) < 1
    return svm_weights


def _fit_ridge(inputs: Array, targets: Array, sample_weights: Array) -> Array:
    """Fit a weighted ridge regression from `inputs` to `targets`. The last row of the result is the intercept."""
    input_mean = np.average(inputs, axis=0, weights=sample_weights.astype(float)).astype(np.float32)
    target_mean = np.average(targets, axis=0, weights=sample_weights.astype(float)).astype(np.float32)
    row_scales = np.sqrt(sample_weights)[:, None]
    scaled_inputs = (inputs - input_mean) * row_scales
    gram_matrix = scaled_inputs.T @ scaled_inputs + RIDGE_PENALTY * np.eye(len(input_mean))
    regression_weights = np.linalg.solve(gram_matrix, scaled_inputs.T @ ((targets - target_mean) * row_scales))
    return np.vstack([regression_weights, target_mean - input_mean @ regression_weights]).astype(np.float32)
