"""Tests of clustering a person's face samples into templates, and of how image exposure affects a match."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces import Config, People, pretrained
from livefaces.recognition.decision import DecisionPolicy
from livefaces.recognition.eigenfaces import l2_normalize
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch
from livefaces.recognition.model import Model
from livefaces.recognition.templates import cluster_samples, compute_sample_weights, count_distinct_views
from tests.support.scenes import ADA, STRANGER, render_single_face


def generate_cluster(seed, sample_count, exposure=0.0, centre=None):
    """Return synthetic face features around the embedding `centre` (default: random), as if from one recording."""
    rng = np.random.default_rng(seed)
    if centre is None:
        centre = l2_normalize(rng.normal(size=600))
    embeddings = l2_normalize(centre + 0.8 * l2_normalize(rng.normal(size=(sample_count, 600)))).astype(np.float32)
    return [FaceFeatures(embedding, embedding, np.zeros(1), np.array([exposure, 0]), 1) for embedding in embeddings]


def generate_face(seed, exposure=0.0, centre=None):
    return generate_cluster(seed, 1, exposure, centre)[0]


def match_probe(enrolled_faces, probe):
    """Return the match of `probe` against a gallery that holds only Ada, with `enrolled_faces` as her samples."""
    config = Config()
    features_by_name = {"Ada": FeatureBatch.from_features(enrolled_faces)}
    model = Model.fit(features_by_name, {}, config, pretrained.load_thresholds(config))
    return DecisionPolicy(model.names, [], config).decide_match(model.score_face(probe))


@given(st.permutations(range(9)))
def test_sample_clusters_are_recovered_in_any_order(order):
    faces = [*generate_cluster(0, 5), *generate_cluster(1, 3), *generate_cluster(2, 1)]
    sample_clusters = cluster_samples(FeatureBatch.from_features(faces[index] for index in order))
    unshuffled_clusters = sorted(sorted(order[index] for index in cluster) for cluster in sample_clusters)
    assert unshuffled_clusters == [[0, 1, 2, 3, 4], [5, 6, 7], [8]]
    assert compute_sample_weights(sample_clusters, 9).sum(axis=1) == pytest.approx(1)


@given(st.lists(st.integers(3, 60), min_size=1, max_size=5))
@pytest.mark.slow
def test_small_cluster_still_matches_after_larger_clusters_are_added(cluster_sizes):
    # The first face of each cluster is not enrolled, so that it can be the probe (query) face for that cluster.
    sample_clusters = [
        generate_cluster(seed, cluster_size + 1) for seed, cluster_size in enumerate([3, *cluster_sizes])
    ]
    enrolled_faces = [face for cluster in sample_clusters for face in cluster[1:]]
    assert [match_probe(enrolled_faces, cluster[0]).name for cluster in sample_clusters] == ["Ada"] * len(
        sample_clusters
    )
    assert match_probe(enrolled_faces, generate_face(99)).name is None


def test_duplicate_embeddings_count_as_one_view():
    sample_weights = np.ones((1, 3))
    assert count_distinct_views(np.eye(3), sample_weights)[0] == pytest.approx(3)
    assert count_distinct_views(np.ones((3, 3)), sample_weights)[0] == pytest.approx(1)


def test_threshold_is_higher_at_enrolled_exposure_than_at_different_exposure():
    enrolled_faces = generate_cluster(0, 20)
    enrolled_mean_embedding = l2_normalize(FeatureBatch.from_features(enrolled_faces).embeddings.mean(axis=0))
    unrelated_embedding = generate_face(1).embedding
    probe_centre = 0.4 * enrolled_mean_embedding + 0.92 * unrelated_embedding

    same_exposure_match = match_probe(enrolled_faces, generate_face(2, exposure=0, centre=probe_centre))
    different_exposure_match = match_probe(enrolled_faces, generate_face(2, exposure=2, centre=probe_centre))
    assert same_exposure_match.name is None
    assert different_exposure_match.name == "Ada"
    assert different_exposure_match.guess is None

    closer_probe_centre = 1.4 * probe_centre - 0.3 * unrelated_embedding
    assert match_probe(enrolled_faces, generate_face(2, exposure=0, centre=closer_probe_centre)).guess == "Ada"
    assert match_probe(enrolled_faces, generate_face(3)).guess is None


@pytest.mark.parametrize(("cluster_count", "expected_name"), [(1, "Ada"), (8, None)])
def test_discount_at_different_exposure_ends_with_many_distinct_views(cluster_count, expected_name):
    sample_clusters = [generate_cluster(seed, 20) for seed in range(cluster_count)]
    enrolled_faces = [face for cluster in sample_clusters for face in cluster]
    first_cluster_mean = l2_normalize(FeatureBatch.from_features(sample_clusters[0]).embeddings.mean(axis=0))
    lookalike_centre = 0.4 * first_cluster_mean + 0.92 * generate_face(99).embedding

    assert match_probe(enrolled_faces, generate_face(98, exposure=2, centre=lookalike_centre)).name == expected_name
    assert match_probe(enrolled_faces, generate_face(98, exposure=2, centre=first_cluster_mean)).name == "Ada"


def test_enrolment_warning_for_dissimilar_face_depends_on_exposure():
    people = People("gallery")
    people.enrol("Ada", [render_single_face(ADA, photo_index) for photo_index in range(3)], keep="all")
    impostor_image = render_single_face(STRANGER)
    same_exposure_warning = people.enrol("Ada", impostor_image).question.text
    different_exposure_warning = people.enrol("Ada", impostor_image // 3).question.text
    assert "does not look like the Ada" in same_exposure_warning
    assert "other light" in different_exposure_warning
    assert "does not look like" not in different_exposure_warning
