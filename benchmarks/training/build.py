"""Rebuild the bundled pre-trained files from ORL and the portrait sets that livefaces/data/README.md lists.

python -m benchmarks.training.build PORTRAITS [PART...]

PORTRAITS contains the directories london, canada, congress and pointing. The parts are detector, face-test, gradients,
pixels and deep; the default is all of them. Parts that are not named stay unchanged. For deep, set LIVEFACES_WEIGHTS to
the path of the network's weights file.
"""

import csv
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

from benchmarks.training.aligner import (
    POSE_NOISE_SIGMAS,
    TrainingExample,
    congeal_poses,
    synthesize_yaw,
    train_aligner,
)
from benchmarks.training.augmentations import add_misalignment, add_occlusion, simulate_poor_webcam
from benchmarks.training.background_model import Cohort, fit_face_validator, fit_whitening
from benchmarks.training.prefilter import train_prefilter
from livefaces import pretrained
from livefaces.config import Normalization
from livefaces.detection.alignment import Aligner, crop_face, crop_network_input
from livefaces.detection.cascade import CASCADE_SCALE_FACTOR, detect_windows, refine_candidate
from livefaces.detection.detector import Detector
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.errors import SourceError
from livefaces.media.images import read_grey_photo
from livefaces.recognition.background_model import Whitening
from livefaces.recognition.descriptors import DESCRIPTOR_FUNCTIONS, FaceCrop
from livefaces.recognition.eigenfaces import l2_normalize
from livefaces.recognition.feature_extractor import normalize_brightness
from livefaces.recognition.quality import compute_lighting
from livefaces.recognition.recogniser import find_primary_face
from livefaces.types import Array, Image

# A mapping from data set name to one list of training examples for each person.
type Datasets = dict[str, list[list[TrainingExample]]]
type Augmentation = Callable[[Image, np.random.Generator], Image]

BUILD_PARTS = ("detector", "face-test", "gradients", "pixels", "deep")

# The (within-person, between-person) covariance weights of each data set. The sets consist mostly of white men, so the
# London set's other people get much more weight: otherwise their shared features would count as individual ones.
DATASET_WEIGHTS = {
    "orl": (0.67, 0.15),
    "london white men": (0.11, 0.05),
    "london others": (0.22, 0.5),
    "canada": (0, 0.03),
    "congress": (0, 0.27),
}
# The (`face_eth`, `face_gender`) values in london/people.csv of the group that dominates the training sets.
MAJORITY_DEMOGRAPHIC = ("white", "male")
# The within-person covariance weight of the `pointing` data set, which provides real yaw and pitch variation.
POINTING_WITHIN_WEIGHT = 0.7
# For each feature type, the within-person covariance weight of each image augmentation function.
AUGMENTATION_WEIGHTS: dict[str, dict[Augmentation, float]] = {
    "gradients": {add_occlusion: 2, simulate_poor_webcam: 2, add_misalignment: 0.5},
    "pixels": {add_occlusion: 2},
}
# The multiplier of the between-person covariance weights for each feature type. Under different lighting, features that
# many people share still help to tell people apart.
BETWEEN_WEIGHT_FACTORS = {"gradients": 0.4, "pixels": 1}
# The number of whitening components for each feature type. More components do not improve accuracy.
COMPONENT_COUNTS = {"gradients": 320, "pixels": 150}

DEEP_WITHIN_WEIGHTS = {"orl": 1.6, "london others": 0.8, "pointing": 1.6}
DEEP_RIDGE_FACTOR = 3
# The number of training people whose embeddings are averaged into each stored cluster mean.
DEEP_CLUSTER_SIZE = 2

# How often each data set is repeated for the aligner and the augmentations; `congress` is mostly older men.
OVERSAMPLING_FACTORS = dict.fromkeys(DATASET_WEIGHTS, 3) | {"orl": 4, "congress": 1}
# The yaw below which a portrait counts as frontal and gets a copy with a synthetic yaw.
MAX_FRONTAL_YAW = 0.15
# The largest face size in a training portrait, in pixels. Portraits with larger faces are downscaled.
MAX_FACE_PIXELS = 110


def rebuild_detector(portraits_directory: Path) -> None:
    """Train the aligner and the prefilter, and overwrite their bundled files."""
    person_ids = count()
    orl_examples_by_person = [
        [
            TrainingExample(image, locate_portrait_face(image), person_id)
            for image in pretrained.load_orl_photos(person_number)
        ]
        for person_number, person_id in zip(pretrained.TRAINING_PEOPLE, person_ids, strict=False)
    ]
    # The ORL photos are tightly cropped, so they need no detector. An aligner trained on ORL alone is accurate enough
    # to detect the faces of the other data sets.
    bootstrap_aligner = train_aligner(congeal_poses(_flatten_examples({"orl": orl_examples_by_person})))
    detector = replace(pretrained.load_detector(), aligner=bootstrap_aligner)
    datasets = {"orl": _refine_poses(orl_examples_by_person, bootstrap_aligner)}
    for dataset_name, person_directories in _list_person_directories(portraits_directory).items():
        examples_by_person = [
            list(_load_examples(directory, next(person_ids), detector)) for directory in person_directories
        ]
        datasets[dataset_name] = [examples for examples in examples_by_person if examples]

    real_examples = _flatten_examples(
        {
            dataset_name: examples_by_person * OVERSAMPLING_FACTORS[dataset_name]
            for dataset_name, examples_by_person in datasets.items()
        }
    )
    rng = np.random.default_rng(0)
    synthetic_examples = [
        synthesize_yaw(example, rng) for example in real_examples[::2] if abs(example.pose.yaw) < MAX_FRONTAL_YAW
    ]
    aligner = train_aligner(real_examples + synthetic_examples)
    datasets = {
        dataset_name: _refine_poses(examples_by_person, aligner)
        for dataset_name, examples_by_person in datasets.items()
    }
    orl_poses = np.array([example.pose for examples in datasets["orl"] for example in examples], np.float32)
    np.savez_compressed(
        pretrained.ALIGNER_FILE, stages=aligner.stages, typical=aligner.mean_descriptor, orl_poses=orl_poses
    )

    prefilter_examples = _flatten_examples(datasets) + synthetic_examples[::4]
    prefilter = train_prefilter([(Pyramid(image), pose) for image, pose, _ in prefilter_examples])
    np.savez_compressed(pretrained.PREFILTER_FILE, **vars(prefilter))


def locate_portrait_face(image: Image) -> Pose:
    """Return the cascade's pose, without alignment, for the face that fills `image`."""
    pyramid = Pyramid(image)
    height, width = image.shape
    detection_windows = detect_windows(
        image, CASCADE_SCALE_FACTOR, min(height, width) // 3, max(height, width)
    ).tolist()
    candidate_poses = [
        Pose(x + (size - 1) / 2, y + (size - 1) / 2, size) for x, y, size, _ in sorted(detection_windows)
    ]
    candidate_poses.append(Pose((width - 1) / 2, 0.55 * height, 0.95 * width))  # the typical pose in a tight crop
    pose, _ = max(
        (refine_candidate(pyramid, candidate_pose) for candidate_pose in candidate_poses),
        key=lambda scored_pose: scored_pose[1],
    )
    for _ in range(2):
        pose = refine_candidate(pyramid, pose)[0]
    return pose


def load_training_faces(portraits_directory: Path) -> Datasets:
    """Return the examples of every data set, with poses from the bundled detector."""
    orl_poses = iter(pretrained.load_orl_poses())
    detector = pretrained.load_detector()
    datasets = {
        "orl": [
            [
                TrainingExample(image, next(orl_poses), person_number)
                for image in pretrained.load_orl_photos(person_number)
            ]
            for person_number in pretrained.TRAINING_PEOPLE
        ]
    }
    directories_by_dataset = _list_person_directories(portraits_directory)
    directories_by_dataset["pointing"] = sorted(portraits_directory.glob("pointing/*/"))
    for dataset_name, person_directories in directories_by_dataset.items():
        examples_by_person = [list(_load_examples(directory, 0, detector)) for directory in person_directories]
        datasets[dataset_name] = [examples for examples in examples_by_person if examples]
    return datasets


def build_validator_arrays(datasets: Datasets) -> dict[str, Array]:
    """Return the npz entries of the face validator and the mean lighting.

    Each face is also used with a perturbed pose, so that a rotated or slightly misaligned face stays valid.
    """
    rng = np.random.default_rng(0)
    datasets = {dataset_name: datasets[dataset_name] for dataset_name in DATASET_WEIGHTS}
    crops = [
        crop_face(Pyramid(image), pose.apply_offset(*rng.normal(0, POSE_NOISE_SIGMAS * noise_scale)))
        for image, pose, _ in _flatten_examples(datasets)
        for noise_scale in (0, 0.7)
    ]
    validator = fit_face_validator(
        [FaceCrop(crop_variant) for crop in crops for crop_variant in (crop, cv2.flip(crop, 1))]
    )
    lighting_cohorts = [
        Cohort(
            _compute_descriptors(_crop_faces(examples_by_person), compute_lighting, "equalize"),
            *DATASET_WEIGHTS[dataset_name],
        )
        for dataset_name, examples_by_person in datasets.items()
    ]
    return {
        "halves": _quantize_components(validator.half_components),
        "first_component": validator.first_component,
        "mean_lighting": fit_whitening(lighting_cohorts, 1).eigenfaces.mean,
    }


def build_whitening_arrays(datasets: Datasets, features: str) -> dict[str, Array]:
    """Return the npz entries of the whitening of `features`, for every normalization.

    They hold means and leading components, from which no individual face can be reconstructed.
    """
    rng = np.random.default_rng(0)
    crops_by_dataset = {
        dataset_name: _crop_faces(samples_by_person) for dataset_name, samples_by_person in datasets.items()
    }
    weighted_crop_groups = [
        (crops_by_dataset[dataset_name], within_person_weight, between_person_weight * BETWEEN_WEIGHT_FACTORS[features])
        for dataset_name, (within_person_weight, between_person_weight) in DATASET_WEIGHTS.items()
    ]
    augmentation_rounds = 1
    # For pixel features, the `pointing` data set and a second augmentation round add much time and no accuracy.
    if features == "gradients":
        weighted_crop_groups.append((crops_by_dataset["pointing"], POINTING_WITHIN_WEIGHT, 0))
        augmentation_rounds = 2
    source_crops = [
        person_crops[repeat_index % len(person_crops)]
        for dataset_name in DATASET_WEIGHTS
        for person_crops in crops_by_dataset[dataset_name]
        for repeat_index in range(OVERSAMPLING_FACTORS[dataset_name] * augmentation_rounds)
    ]
    for augment, augmentation_weight in AUGMENTATION_WEIGHTS[features].items():
        # Each crop and its augmented copy count as two photos of one person.
        weighted_crop_groups.append(([[crop, augment(crop, rng)] for crop in source_crops], augmentation_weight, 0))

    npz_entries: dict[str, Array] = {}
    for normalization in get_args(Normalization):
        cohorts = [
            Cohort(
                _compute_descriptors(samples_by_person, DESCRIPTOR_FUNCTIONS[features], normalization),
                *covariance_weights,
            )
            for samples_by_person, *covariance_weights in weighted_crop_groups
        ]
        whitening = fit_whitening(cohorts, COMPONENT_COUNTS[features])
        npz_entries |= _serialize_whitening(f"{features} {normalization}", whitening)
    return npz_entries


def build_deep_arrays(datasets: Datasets) -> dict[str, Array]:
    """Return the npz entries of the deep model: its whitening and the means of small clusters of people."""
    network = pretrained.load_deep_model(os.environ["LIVEFACES_WEIGHTS"])

    def compute_embedding(example: TrainingExample) -> Array:
        return network.compute_embedding(normalize_brightness(crop_network_input(Pyramid(example.image), example.pose)))

    cohorts = []
    for dataset_name, examples_by_person in datasets.items():
        embeddings_by_person = [
            np.array([compute_embedding(example) for example in examples]) for examples in examples_by_person
        ]
        _, between_person_weight = DATASET_WEIGHTS.get(dataset_name, (0, 0))
        cohorts.append(Cohort(embeddings_by_person, DEEP_WITHIN_WEIGHTS.get(dataset_name, 0), between_person_weight))
    whitening = fit_whitening(cohorts, 128, DEEP_RIDGE_FACTOR)
    person_means = np.array([embeddings.mean(axis=0) for cohort in cohorts for embeddings in cohort.people])
    cluster_means = _compute_cluster_means(l2_normalize(whitening.whiten(person_means)))
    return _serialize_whitening("deep none", whitening) | {"deep groups": np.array(cluster_means, np.float16)}


def _compute_cluster_means(embeddings: Array) -> list[Array]:
    """Greedily split `embeddings` into clusters of `DEEP_CLUSTER_SIZE`, and return the mean of each.

    The tightest cluster is taken first, because the dense regions of the space matter most. The clusters are disjoint,
    so no individual's embedding can be recovered from the means.
    """
    cluster_means = []
    while len(embeddings) >= DEEP_CLUSTER_SIZE:
        similarities = embeddings @ embeddings.T
        seed_index = np.sort(similarities)[:, -DEEP_CLUSTER_SIZE:].sum(axis=1).argmax()
        member_indices = np.argsort(similarities[seed_index])[-DEEP_CLUSTER_SIZE:]
        cluster_means.append(embeddings[member_indices].mean(axis=0))
        embeddings = np.delete(embeddings, member_indices, axis=0)
    return cluster_means


def rebuild_parts(portraits_directory: Path, parts: Sequence[str]) -> None:
    """Retrain `parts` and overwrite the bundled files, keeping the entries of all other parts."""
    if "detector" in parts:
        rebuild_detector(portraits_directory)
        pretrained.load_detector.cache_clear()
    datasets = load_training_faces(portraits_directory)
    with np.load(pretrained.BACKGROUND_MODEL_FILE) as npz_archive:
        npz_entries = dict(npz_archive)
    if "face-test" in parts:
        npz_entries |= build_validator_arrays(datasets)
    for feature_type in AUGMENTATION_WEIGHTS.keys() & parts:
        npz_entries |= build_whitening_arrays(datasets, feature_type)
    if "deep" in parts:
        npz_entries |= build_deep_arrays(datasets)
    np.savez(pretrained.BACKGROUND_MODEL_FILE, **npz_entries)


def _crop_faces(people: Sequence[list[TrainingExample]]) -> list[list[Image]]:
    return [[crop_face(Pyramid(example.image), example.pose) for example in examples] for examples in people]


def _compute_descriptors(
    people: Sequence[list[Image]], compute_descriptor: Callable[[FaceCrop], Array], normalization: Normalization
) -> list[Array]:
    """Return one descriptor array of shape (crop count, descriptor length) for each person in `people`."""
    return [np.array([compute_descriptor(FaceCrop(crop, normalization)) for crop in crops]) for crops in people]


def _serialize_whitening(method_name: str, whitening: Whitening) -> dict[str, Array]:
    """Return the npz entries that `BackgroundModel.get_whitening` reads."""
    eigenfaces, shrinkage = whitening
    return {
        f"{method_name} mean": eigenfaces.mean,
        f"{method_name} axes": _quantize_components(eigenfaces.components),
        f"{method_name} spectrum": eigenfaces.eigenvalues,
        f"{method_name} shrinkage": shrinkage,
    }


def _list_person_directories(portraits_directory: Path) -> dict[str, list[Path]]:
    """Return the person directories by data set name. The London set is split in two by `MAJORITY_DEMOGRAPHIC`."""
    with (portraits_directory / "london/people.csv").open() as file:
        demographic_rows = list(csv.DictReader(file))
    majority_ids = {
        row["face_id"] for row in demographic_rows if (row["face_eth"], row["face_gender"]) == MAJORITY_DEMOGRAPHIC
    }
    london_directories = sorted(portraits_directory.glob("london/*/"))
    return {
        "london white men": [directory for directory in london_directories if directory.name in majority_ids],
        "london others": [directory for directory in london_directories if directory.name not in majority_ids],
        "canada": sorted(portraits_directory.glob("canada/*/")),
        "congress": sorted(portraits_directory.glob("congress/*/")),
    }


def _load_examples(person_directory: Path, person_id: int, detector: Detector) -> Iterator[TrainingExample]:
    """Yield an example for each JPEG in `person_directory` that has a primary face."""
    for path in sorted(person_directory.glob("*.jpg")):
        with suppress(SourceError):
            image = read_grey_photo(path)
            pose, *_ = find_primary_face(detector, image)
            scale = min(MAX_FACE_PIXELS / pose.size, 1)
            scaled_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            x, y = ((coordinate + 0.5) * scale - 0.5 for coordinate in (pose.x, pose.y))
            yield TrainingExample(scaled_image, pose._replace(x=x, y=y, size=pose.size * scale), person_id)


def _refine_poses(people: Sequence[list[TrainingExample]], aligner: Aligner) -> list[list[TrainingExample]]:
    return [
        [example._replace(pose=aligner.refine_pose(Pyramid(example.image), example.pose)[0]) for example in examples]
        for examples in people
    ]


def _flatten_examples(datasets: Datasets) -> list[TrainingExample]:
    return [
        example for examples_by_person in datasets.values() for examples in examples_by_person for example in examples
    ]


def _quantize_components(components: Array) -> Array:
    """Scale each row of `components` to the int8 range. `BackgroundModel` restores unit length on loading."""
    return np.round(127 * components / np.abs(components).max(axis=-1, keepdims=True)).astype(np.int8)


if __name__ == "__main__":
    rebuild_parts(Path(sys.argv[1]), sys.argv[2:] or BUILD_PARTS)
