"""Tests of the gallery-independent similarity, outlier detection and mislabel detection."""

from functools import cache
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces import Config, pretrained
from livefaces.recognition.feature_extractor import FeatureExtractor
from livefaces.recognition.recogniser import find_primary_face
from livefaces.recognition.similarity import (
    compute_similarity,
    find_mislabeled_samples,
    find_outliers,
    passes_reid_threshold,
)
from tests.support.scenes import ADA, BEN, CY, STRANGER, render_single_face


@cache
def extract_photo_features(person, photo_index):
    face_crop = find_primary_face(pretrained.load_detector(), render_single_face(person, photo_index)[..., 0]).crop
    return FeatureExtractor(pretrained.load_background_model(), Config()).extract_features(face_crop)


def extract_person_features(person, photo_count=5):
    return [extract_photo_features(person, photo_index) for photo_index in range(photo_count)]


def stack_embeddings(faces):
    return np.array([face.tracking_embedding for face in faces])


def find_photo_outliers(faces, enrolled_faces=None):
    """Return the indices of the outliers in `faces`, treating each face as a separate photo."""
    return find_outliers([[face] for face in faces], enrolled_faces)


@pytest.mark.parametrize(("person", "tolerated_outliers"), [(ADA, set()), (BEN, set()), (CY, {2}), (STRANGER, set())])
@pytest.mark.slow
def test_genuine_photos_give_at_most_one_false_outlier(person, tolerated_outliers):
    """The outlier threshold favours asking the user, so it may flag a genuine photo of the test person Cy.

    docs/measurements.md gives the false outlier rate.
    """
    assert set(find_photo_outliers(extract_person_features(person))) <= tolerated_outliers
    assert find_photo_outliers(extract_person_features(person, 1)) == []
    assert find_photo_outliers([extract_photo_features(person, 7)], extract_person_features(person)) == []


@given(st.permutations(range(5)))
def test_impostor_photo_is_outlier_in_any_input_order(order):
    face_features = [*extract_person_features(ADA, 4), extract_photo_features(CY, 0)]
    assert find_photo_outliers([face_features[index] for index in order]) == [order.index(4)]


@pytest.mark.parametrize(
    ("people", "expected_outliers"),
    [
        ([ADA, BEN], [0, 1]),
        ([ADA, BEN, CY, STRANGER], [0, 1, 2, 3]),
        ([ADA, ADA, BEN, CY, STRANGER], [2, 3, 4]),
        ([ADA, ADA, ADA, STRANGER, STRANGER, STRANGER], [0, 1, 2, 3, 4, 5]),
    ],
)
def test_all_photos_except_those_of_dominant_person_are_outliers(people, expected_outliers):
    face_features = [
        extract_photo_features(person, people[:index].count(person)) for index, person in enumerate(people)
    ]
    assert find_photo_outliers(face_features) == expected_outliers


def test_different_people_are_outliers_and_fail_reid_threshold():
    for probe_person, enrolled_person in permutations(pretrained.DEMO_PEOPLE, 2):
        probe_faces = extract_person_features(probe_person)
        enrolled_faces = extract_person_features(enrolled_person)
        assert find_photo_outliers(probe_faces, enrolled_faces) == [0, 1, 2, 3, 4]
        assert not passes_reid_threshold(stack_embeddings(probe_faces), stack_embeddings(enrolled_faces))


def test_duplicating_embeddings_does_not_change_similarity():
    ada_embeddings = stack_embeddings(extract_person_features(ADA))
    ben_embeddings = stack_embeddings(extract_person_features(BEN))
    expected_similarity = compute_similarity(ada_embeddings, ben_embeddings)
    assert compute_similarity(np.tile(ada_embeddings, (9, 1)), ben_embeddings) == pytest.approx(
        expected_similarity, abs=1e-5
    )


def test_mislabeled_sample_is_reported_with_matching_name():
    embeddings_by_name = {
        "Ada": stack_embeddings([*extract_person_features(ADA, 3), extract_photo_features(BEN, 6)]),
        "Ben": stack_embeddings(extract_person_features(BEN)),
    }
    assert find_mislabeled_samples(embeddings_by_name) == {"Ada": [None, None, None, "Ben"], "Ben": [None] * 5}
