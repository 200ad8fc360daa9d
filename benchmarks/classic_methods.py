"""Test common claims about the classic methods: classifiers, normalizations, solvers and face quality checks.

python -m benchmarks.classic_methods DATA    (the directory that contains faces/<set> and no-faces)
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from livefaces import Config
from livefaces.evaluation.dataset import list_dataset_photos, load_orl_dataset, prepare_dataset
from livefaces.evaluation.metrics import EvaluationProtocol, evaluate_method
from livefaces.media.images import read_grey_photo
from livefaces.pretrained import load_background_model
from livefaces.recognition.decision import MIN_FIRST_COMPONENT
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.recognition.feature_extractor import FeatureExtractor
from livefaces.recognition.mlp import MultilayerPerceptron

TEXTBOOK_CONFIG = Config(features="pixels", normalization="none", energy=0.9, classifier="nearest-neighbour")


def compute_accuracy(dataset, config, **protocol_options):
    """Return the closed-set accuracy of `config` on `dataset` in percent, without the background model."""
    protocol = EvaluationProtocol(strangers=0, **protocol_options)
    return evaluate_method(dataset.people, False, config, protocol).percentages["accuracy"]


def time_call(function):
    """Call `function` and return the elapsed seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def load_face_dataset(data_directory, name):
    return prepare_dataset(list_dataset_photos(data_directory / "faces" / name), detect=True, use_reference=False)


def compare_classifiers(orl):
    fixed_split_accuracy = compute_accuracy(orl, Config())
    random_split_accuracy = compute_accuracy(orl, Config(), split="random", repeats=20)
    print("default:", fixed_split_accuracy, "and over 20 random splits", random_split_accuracy)
    for classifier in "nearest-neighbour", "k-nearest", "network", "hybrid":
        configs = [replace(TEXTBOOK_CONFIG, classifier=classifier, seed=seed) for seed in range(10)]
        accuracies = [compute_accuracy(orl, config) for config in configs]
        print(
            f"{classifier}, seeds 0-9: mean {np.mean(accuracies):.2f}, standard deviation {np.std(accuracies):.2f},"
            f" {min(accuracies)} to {max(accuracies)}"
        )
    pixel_vectors = np.array([crop.ravel() for crops in orl.people.values() for crop, _ in crops[:5]], np.float32)
    pca_coefficients = Eigenfaces.fit(pixel_vectors, 0.9).project(pixel_vectors)
    person_labels = np.arange(200) // 5
    training_seconds = time_call(lambda: MultilayerPerceptron.fit(pca_coefficients, person_labels, 100, 0))
    print(f"training the network: {training_seconds:.2f} s")


def compare_normalizations(orl, yale):
    for normalization in "none", "equalize", "standardize":
        config = replace(TEXTBOOK_CONFIG, normalization=normalization)
        print(
            f"{normalization}: ORL {compute_accuracy(orl, config)},"
            f" random splits {compute_accuracy(orl, config, split='random', repeats=20)},"
            f" yale {compute_accuracy(yale, config)}"
        )


def compare_solvers():
    random_face_vectors = np.random.default_rng(0).normal(size=(35, 8100))
    solvers = {
        "full SVD": lambda: np.linalg.svd(random_face_vectors.T),
        "thin SVD": lambda: np.linalg.svd(random_face_vectors.T, full_matrices=False),
        "small-matrix": lambda: np.linalg.eigh(random_face_vectors @ random_face_vectors.T),
    }
    for solver_name, solver in solvers.items():
        print(f"{solver_name}: {1000 * min(time_call(solver) for _ in range(3)):.1f} ms")


def compare_quality_checks(data_directory):
    """Print how many faces and non-face scenes the reconstruction error and the first component each reject."""
    feature_extractor = FeatureExtractor(load_background_model(), Config())
    datasets = [load_face_dataset(data_directory, dataset_name) for dataset_name in ("yale", "fei", "lfw")]
    face_crops = [
        crops[0]
        for dataset in datasets
        for person_crops in dataset.people.values()
        for crops in person_crops
        if crops is not None
    ]
    scene_crops = [
        cv2.resize(read_grey_photo(path), (92, 112), interpolation=cv2.INTER_AREA)
        for path in data_directory.glob("no-faces/*")
    ]
    for group_label, crops in ("faces", face_crops), ("scenes", scene_crops):
        features = map(feature_extractor.extract_features, crops)
        reconstruction_errors, first_pca_coefficients = np.array(
            [(face.reconstruction_error, face.first_component) for face in features]
        ).T
        print(
            f"{len(crops)} {group_label}: median reconstruction error {np.median(reconstruction_errors):.3f},"
            f" {100 * np.mean(reconstruction_errors > Config().max_reconstruction_error):.1f}% rejected;"
            f" median first component {np.median(first_pca_coefficients):.2f},"
            f" {100 * np.mean(first_pca_coefficients < MIN_FIRST_COMPONENT):.1f}% rejected"
        )


def main(data_directory):
    orl_dataset = prepare_dataset(load_orl_dataset(), detect=False, use_reference=False)
    compare_classifiers(orl_dataset)
    compare_normalizations(orl_dataset, load_face_dataset(data_directory, "yale"))
    compare_solvers()
    compare_quality_checks(data_directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
