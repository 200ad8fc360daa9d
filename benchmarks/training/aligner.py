"""Train the aligner: perturb known face poses at random, and regress the offsets that undo the perturbations."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from livefaces.detection.alignment import (
    DESCRIPTOR_SHAPE,
    Aligner,
    apply_stage,
    compute_descriptor,
    compute_head_depth,
    normalize_descriptor,
)
from livefaces.detection.hog import mirror_orientation_planes
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Array, Image

# The typical error of the Haar cascade's pose estimate, for each component of a pose offset.
POSE_NOISE_SIGMAS = np.array([0.045, 0.045, 0.08, 0.16, 0.3, 0.2, 0.04])
# The sign by which a horizontal flip multiplies each component of a pose offset.
MIRROR_SIGNS = np.array([-1, 1, 1, -1, -1, 1, 1])

# The multiplier of POSE_NOISE_SIGMAS for each regression stage, from the coarsest stage to the finest.
STAGE_NOISE_SCALES = (1.0, 0.6, 0.35)
# The ridge regression penalty per training example. A penalty four times smaller gave the same accuracy.
RIDGE_PENALTY = 0.02
# The number of joint alignment (congealing) iterations. An extra iteration moves poses by under 1% of the face size.
CONGEALING_ROUNDS = 4
# The fraction of each pose correction that is applied, so that the two cross-validation folds do not swap errors.
CONGEALING_DAMPING = 0.7
EXAMPLES_PER_STAGE = 11_000
RELIGHTING_PROBABILITY = 0.8
# The minimum and maximum yaw (left-right rotation) of synthetically turned heads: about 17 to 45 degrees.
SYNTHETIC_YAW_RANGE = (0.3, 0.8)


class TrainingExample(NamedTuple):
    """A grey image of one person, with the pose of the face."""

    image: Image
    pose: Pose
    person_id: int


def train_aligner(examples: Sequence[TrainingExample]) -> Aligner:
    rng = np.random.default_rng(0)
    augmented_examples = [
        _relight_example(example, rng) if rng.random() < RELIGHTING_PROBABILITY else example
        for example in _repeat_examples(examples, EXAMPLES_PER_STAGE)
    ]
    regression_stages = [_fit_stage(augmented_examples, noise_scale, rng) for noise_scale in STAGE_NOISE_SCALES]
    descriptors = [compute_descriptor(Pyramid(image), pose) for image, pose, _ in examples]
    mean_descriptor = np.mean(descriptors, axis=0).reshape(DESCRIPTOR_SHAPE)
    symmetric_descriptor = normalize_descriptor(mean_descriptor + mirror_orientation_planes(mean_descriptor))
    return Aligner(np.array(regression_stages, np.float32), symmetric_descriptor)


def congeal_poses(examples: Sequence[TrainingExample]) -> Sequence[TrainingExample]:
    """Jointly align `examples`, turning rough poses, such as the cascade's, into poses consistent across faces."""
    rng = np.random.default_rng(0)
    for _ in range(CONGEALING_ROUNDS):
        examples = _run_congealing_round(examples, rng)
    return examples


def synthesize_yaw(example: TrainingExample, rng: np.random.Generator) -> TrainingExample:
    """Warp the frontal `example` to a random yaw, which hides the far cheek and moves the background inwards."""
    image, pose, _ = example
    yaw_sign = rng.choice([-1, 1])
    yaw = rng.uniform(*SYNTHETIC_YAW_RANGE)
    pixel_grid: Array = np.indices(image.shape, np.float32)
    map_y, map_x = pixel_grid
    # The x coordinates before the warp, in face sizes, positive in the direction in which the head turns.
    source_x = np.linspace(-1.3, 1.3, 200)
    for map_row, y in zip(map_x, (map_y[:, 0] - pose.y) / pose.size, strict=True):
        # The running maximum of the warped x coordinates removes the points that the turned head hides.
        target_x = np.maximum.accumulate(source_x + yaw * compute_head_depth(source_x, y))
        normalized_row_x = yaw_sign * (map_row - pose.x) / pose.size
        map_row[:] = pose.x + yaw_sign * pose.size * np.interp(normalized_row_x, target_x, source_x)
    warped_image = cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return example._replace(image=warped_image, pose=pose._replace(yaw=pose.yaw + yaw_sign * yaw))


def _repeat_examples(examples: Sequence[TrainingExample], target_count: int) -> list[TrainingExample]:
    """Repeat `examples` a whole number of times, to about `target_count` items."""
    return list(examples) * round(target_count / len(examples))


def _run_congealing_round(examples: Sequence[TrainingExample], rng: np.random.Generator) -> list[TrainingExample]:
    """Split the people into two folds, and correct each fold's poses with a regression fitted on the other fold.

    A regression stage memorises the poses of its training examples, so it cannot correct their errors.
    """
    fold_by_person = rng.permutation(max(example.person_id for example in examples) + 1) % 2
    stages_by_fold = []
    for fold_index in 0, 1:
        training_examples = [example for example in examples if fold_by_person[example.person_id] != fold_index]
        stages_by_fold.append(_fit_stage(_repeat_examples(training_examples, EXAMPLES_PER_STAGE // 5), 0.75, rng))
    pose_offsets = []
    for image, initial_pose, person_id in examples:
        pyramid = Pyramid(image)
        pose = initial_pose
        for _ in range(3):
            pose = apply_stage(pose, compute_descriptor(pyramid, pose), stages_by_fold[fold_by_person[person_id]])
        pose_offsets.append(initial_pose.compute_offset_to(pose))
    # Subtracting the mean offset prevents all poses from drifting in the same direction.
    damped_offsets = CONGEALING_DAMPING * (pose_offsets - np.mean(pose_offsets, axis=0))
    return [
        example._replace(pose=example.pose.apply_offset(*offset))
        for example, offset in zip(examples, damped_offsets, strict=True)
    ]


def _fit_stage(examples: Sequence[TrainingExample], noise_scale: float, rng: np.random.Generator) -> Array:
    """Fit a ridge regression from descriptor to pose offset.

    Return the weight matrix, of shape (descriptor length + 1, 7), whose last row is the intercept.
    """
    descriptor_rows = []
    offset_rows = []
    for image, pose, _ in examples:
        perturbed_pose = pose.apply_offset(*rng.normal(0, POSE_NOISE_SIGMAS * noise_scale))
        descriptor_rows.append(compute_descriptor(Pyramid(image), perturbed_pose))
        offset_rows.append(perturbed_pose.compute_offset_to(pose))
    descriptors = np.array(descriptor_rows)
    pose_offsets = np.array(offset_rows)
    mirrored_planes = mirror_orientation_planes(descriptors.T.reshape(*DESCRIPTOR_SHAPE, -1))
    mirrored_descriptors = mirrored_planes.reshape(descriptors.shape[1], -1).T

    regression_inputs = np.vstack([descriptors, mirrored_descriptors])
    regression_targets = np.vstack([pose_offsets, pose_offsets * MIRROR_SIGNS]).astype(np.float32)
    input_mean = regression_inputs.mean(axis=0)
    regression_inputs -= input_mean
    gram_matrix = regression_inputs.T @ regression_inputs + RIDGE_PENALTY * len(regression_inputs) * np.eye(
        len(input_mean)
    )
    regression_weights = np.linalg.solve(gram_matrix, regression_inputs.T @ regression_targets)
    return np.vstack([regression_weights, regression_targets.mean(axis=0) - input_mean @ regression_weights])


def _relight_example(example: TrainingExample, rng: np.random.Generator) -> TrainingExample:
    """Randomise the background, side lighting and focus, because all training photos are from evenly lit studios."""
    image = example.image.astype(np.float32)
    pose = example.pose
    pixel_rows, pixel_columns = np.indices(image.shape, np.float32)
    # `x` and `y` are pixel coordinates normalised so that the head spans −1 to 1.
    x = (pixel_columns - pose.x) / pose.size * 1.85
    y = (pixel_rows - pose.y) / pose.size * 1.5 + 0.1
    if rng.random() < 0.6:
        squared_radius = (x / rng.uniform(0.75, 1.1)) ** 2 + ((y - 0.05) / rng.uniform(1, 1.3)) ** 2
        low_resolution_background = rng.normal(
            rng.uniform(30, 230), rng.uniform(0, 60), np.floor_divide(image.shape, 14)
        )
        background = cv2.resize(low_resolution_background, image.shape[::-1], interpolation=cv2.INTER_CUBIC)
        image += np.clip((squared_radius - 1) * 6, 0, 1) * (background - image)
    side_lighting_gradient = np.tanh(x * rng.uniform(1, 6) + rng.normal(0, 0.5))
    image *= 0.8 * np.exp(rng.normal(0, 0.45) * side_lighting_gradient + rng.normal(0, 0.25) * y.clip(-1, 1))
    if rng.random() < 0.3:
        image[:] = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2))
    return example._replace(image=image.clip(0, 255).astype(np.uint8))
