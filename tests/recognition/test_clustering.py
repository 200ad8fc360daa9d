"""Tests of clustering unknown faces by identity, on synthetic embeddings."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from livefaces.recognition.clustering import SEARCH_BATCH_SIZE, cluster_embeddings

EMBEDDING_LENGTH = 600


def generate_embeddings(person_ids, noise_scale=0.3):
    """Return a unit vector for each of `person_ids`: that person's random direction plus independent noise."""
    rng = np.random.default_rng(0)
    person_directions = rng.standard_normal((max(person_ids, default=0) + 1, EMBEDDING_LENGTH), np.float32)
    noise_vectors = noise_scale * rng.standard_normal((len(person_ids), EMBEDDING_LENGTH), np.float32)
    embeddings = person_directions[person_ids] + noise_vectors
    return list(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))


def compute_expected_labels(person_ids):
    """Return `person_ids` renumbered from 1 in order of first occurrence."""
    unique_person_ids = list(dict.fromkeys(person_ids))
    return [unique_person_ids.index(person_id) + 1 for person_id in person_ids]


@given(st.lists(st.integers(0, 8), max_size=40))
def test_each_person_gets_one_label_in_order_of_first_occurrence(person_ids):
    assert cluster_embeddings(generate_embeddings(person_ids)) == compute_expected_labels(person_ids)


def test_large_and_small_clusters_are_recovered_across_search_batches():
    sorted_person_ids = [0] * SEARCH_BATCH_SIZE + [1] * 50 + [*range(2, 300)] * 2
    person_ids = np.random.default_rng(1).permutation(sorted_person_ids).tolist()
    assert cluster_embeddings(generate_embeddings(person_ids)) == compute_expected_labels(person_ids)


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda pair: pair[0] != pair[1])))
def test_cannot_link_pairs_are_never_merged_even_transitively(cannot_link_pairs):
    cluster_labels = cluster_embeddings(generate_embeddings([0] * 12), cannot_link_pairs)
    assert all(
        cluster_labels[first_index] != cluster_labels[second_index] for first_index, second_index in cannot_link_pairs
    )


def test_embedding_between_two_clusters_does_not_merge_them():
    first_embedding, second_embedding = np.eye(2, EMBEDDING_LENGTH, dtype=np.float32)
    midpoint_embedding = (first_embedding + second_embedding) / 2**0.5
    cluster_labels = cluster_embeddings(
        [first_embedding, first_embedding, midpoint_embedding, second_embedding, second_embedding]
    )
    assert cluster_labels[0] == cluster_labels[1] != cluster_labels[3] == cluster_labels[4]


def test_missing_embedding_gets_unique_label():
    (embedding,) = generate_embeddings([0])
    assert cluster_embeddings([None, embedding, None, embedding], [(0, 1)]) == [1, 2, 3, 2]
