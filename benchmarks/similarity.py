"""Measure how often enrolment's outlier check warns, and how close real similarities come to its thresholds.

python -m benchmarks.similarity DATA [CONFIG]
"""

import sys
from itertools import combinations, permutations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.datasets import extract_dataset_features
from livefaces import Config, load_config, pretrained
from livefaces.recognition.similarity import compute_similarity, find_outliers

TRIAL_COUNT = 300


class EnrolmentCase(NamedTuple):
    """An enrolment test case: photos of one or more people, all submitted under one name."""

    # The number of photos of each distinct person in the enrolment.
    photo_counts: tuple[int, ...]
    enrolled_count: int  # the number of leading photos that are already enrolled
    should_warn: bool


ENROLMENT_CASES = {
    "genuine 5": EnrolmentCase((5,), 0, False),
    "genuine 2": EnrolmentCase((2,), 0, False),
    "genuine added": EnrolmentCase((5,), 4, False),
    "1 among 5": EnrolmentCase((4, 1), 0, True),
    "impostor added": EnrolmentCase((5, 1), 5, True),
    "2 and 3 others": EnrolmentCase((2, 1, 1, 1), 0, True),
    "3 and 3": EnrolmentCase((3, 3), 0, True),
    "2 people": EnrolmentCase((1, 1), 0, True),
    "5 people": EnrolmentCase((1,) * 5, 0, True),
    "10 people": EnrolmentCase((1,) * 10, 0, True),
}


def compute_warning_percent(people, case, trial_count=TRIAL_COUNT):
    """Return the percentage of random trials of `case` in which `find_outliers` reports an outlier."""
    rng = np.random.default_rng(0)
    people = [faces for faces in people if len(faces) >= 5]
    warning_count = 0
    for _ in range(trial_count):
        selected_faces = []
        for person_index, photo_count in zip(rng.permutation(len(people)), case.photo_counts, strict=False):
            faces = people[person_index]
            selected_faces += [faces[face_index] for face_index in rng.permutation(len(faces))[:photo_count]]
        enrolled_faces = selected_faces[: case.enrolled_count]
        new_face_groups = [[face] for face in selected_faces[case.enrolled_count :]]
        warning_count += bool(find_outliers(new_face_groups, enrolled_faces))
    return 100 * warning_count / trial_count


def stack_identity_embeddings(faces):
    return np.array([face.identity_embedding for face in faces])


def print_photo_warning_rates(photo_sets):
    print(f"{'Trials with a warning, %':26}", *(f"{dataset_name[:7]:>7}" for dataset_name in photo_sets), "   mean")
    for case_name, case in ENROLMENT_CASES.items():
        warning_percentages = [
            compute_warning_percent(faces_by_person, case) for faces_by_person in photo_sets.values()
        ]
        formatted_percentages = [
            f"{percentage:7.1f}" for percentage in [*warning_percentages, np.mean(warning_percentages)]
        ]
        print(f"{case_name:16} {'expected' if case.should_warn else 'false':9}", *formatted_percentages)


def print_clip_similarities(clips):
    """Print the similarity range and warning count of genuine and of impostor clip pairs.

    `clips` maps (person, clip name) to the features of the clip's samples.
    """
    embeddings_by_clip = {clip_key: stack_identity_embeddings(faces) for clip_key, faces in clips.items()}
    for label, is_genuine in ("Genuine", True), ("Impostor", False):
        similarities = [
            compute_similarity(embeddings_by_clip[first_clip_key], embeddings_by_clip[second_clip_key])
            for first_clip_key, second_clip_key in combinations(clips, 2)
            if (first_clip_key[0] == second_clip_key[0]) == is_genuine
        ]
        warning_flags = [
            bool(find_outliers([clips[added_clip_key]], clips[enrolled_clip_key]))
            for added_clip_key, enrolled_clip_key in permutations(clips, 2)
            if (added_clip_key[0] == enrolled_clip_key[0]) == is_genuine
        ]
        print(
            f"{label} clip pairs: similarity {min(similarities):.2f} to {max(similarities):.2f};"
            f" {sum(warning_flags)} of {len(warning_flags)} with a warning"
        )


def print_report(photo_sets, video_sets):
    print_photo_warning_rates(photo_sets)
    for dataset_name, faces_by_person in photo_sets.items():
        embeddings_by_person = [stack_identity_embeddings(faces) for faces in faces_by_person if faces]
        max_similarity = max(
            (first_embeddings @ second_embeddings.T).max()
            for first_embeddings, second_embeddings in combinations(embeddings_by_person, 2)
        )
        print(f"Highest impostor similarity in {dataset_name}: {max_similarity:.2f}")
    for dataset_name, clips in video_sets.items():
        print(dataset_name)
        print_clip_similarities({clip_key: samples for clip_key, (samples, _) in clips.items()})


def main(data_directory, config_path=None):
    config = load_config(config_path) if config_path else Config()
    print_report(*extract_dataset_features(Path(data_directory), pretrained.create_feature_extractor(config)))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(*sys.argv[1:])
