"""Measure the match rates of `compare` on photo pairs, and the threshold factor that meets the false match target.

python -m benchmarks.verification DATA [CONFIG]
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.calibration import PHOTO_FPIR_PERCENT
from benchmarks.datasets import extract_dataset_features
from livefaces import Config, load_config, pretrained
from livefaces.evaluation.verification import PAIR_THRESHOLD_FACTORS, compute_pair_distance
from livefaces.recognition.thresholds import SIMILARITY_THRESHOLD

IMPOSTOR_PAIR_COUNT = 3000
GENUINE_PAIR_COUNT = IMPOSTOR_PAIR_COUNT // 5


def score_random_pair(people, rng, config, *, is_genuine):
    """Return the similarity of two random photos: of one person if `is_genuine`, otherwise of two people."""
    person_faces, impostor_faces = (people[index] for index in rng.choice(len(people), 2, replace=False))
    first_face, second_face = (person_faces[index] for index in rng.choice(len(person_faces), 2, replace=False))
    if not is_genuine:
        second_face = impostor_faces[rng.integers(len(impostor_faces))]
    return 1 - compute_pair_distance(first_face, second_face, config)


def print_match_rates(photo_sets, config):
    for dataset_name, faces_by_person in photo_sets.items():
        rng = np.random.default_rng(0)
        multi_photo_face_lists = [faces for faces in faces_by_person if len(faces) > 1]
        genuine_scores = np.array(
            [score_random_pair(multi_photo_face_lists, rng, config, is_genuine=True) for _ in range(GENUINE_PAIR_COUNT)]
        )
        impostor_scores = np.array(
            [
                score_random_pair(multi_photo_face_lists, rng, config, is_genuine=False)
                for _ in range(IMPOSTOR_PAIR_COUNT)
            ]
        )
        required_threshold = np.percentile(impostor_scores, 100 - PHOTO_FPIR_PERCENT)
        required_threshold_factor = PAIR_THRESHOLD_FACTORS[config.features] * required_threshold / SIMILARITY_THRESHOLD
        print(
            f"{dataset_name:13} genuine {100 * np.mean(genuine_scores >= SIMILARITY_THRESHOLD):5.1f}%",
            f"impostor {100 * np.mean(impostor_scores >= SIMILARITY_THRESHOLD):.2f}%",
            f" required threshold factor {required_threshold_factor:.2f}",
        )


def main(data_directory, config_path=None):
    config = load_config(config_path) if config_path else Config()
    photo_sets, _ = extract_dataset_features(Path(data_directory), pretrained.create_feature_extractor(config))
    print_match_rates(photo_sets, config)


if __name__ == "__main__":
    main(*sys.argv[1:])
