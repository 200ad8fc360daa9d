"""Average-linkage clustering of unknown faces by identity, with cannot-link constraints.

Comparing all pairs of full embeddings would be slow, as their number is quadratic. Low-dimensional random
projections select a few candidate neighbours for each cluster, and only those pairs are compared in full.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from livefaces.recognition.similarity import REID_THRESHOLD
from livefaces.types import Array

# The output length of the random projection, which preserves a cosine similarity to within about 0.06.
PROJECTION_DIMENSIONS = 256
# The number of neighbours compared in full for each cluster: enough that projection error or a neighbour with a
# cannot-link constraint does not hide a match.
CANDIDATE_NEIGHBOUR_COUNT = 5
SEARCH_BATCH_SIZE = 512  # the number of embeddings processed at once, which bounds memory use


@dataclass(eq=False)
class _Cluster:
    """A set of embeddings that are assigned to one person."""

    member_indices: set[int]
    centroid: Array  # the mean embedding; two centroids' dot product is the mean similarity between their members
    cannot_link_indices: set[int] = field(default_factory=set)

    def can_merge_with(self, cluster: _Cluster) -> bool:
        if not self.member_indices.isdisjoint(cluster.cannot_link_indices):
            return False
        return float(self.centroid @ cluster.centroid) > REID_THRESHOLD

    def merge_from(self, source: _Cluster) -> None:
        member_count = len(self.member_indices)
        source_member_count = len(source.member_indices)
        self.centroid = (member_count * self.centroid + source_member_count * source.centroid) / (
            member_count + source_member_count
        )
        self.member_indices |= source.member_indices
        self.cannot_link_indices |= source.cannot_link_indices


def cluster_embeddings(
    embeddings: Sequence[Array | None], cannot_link_pairs: Iterable[tuple[int, int]] = ()
) -> list[int]:
    """Return a cluster label for each of `embeddings`, numbered from 1 in order of first occurrence.

    Each embedding represents one appearance and comes from `normalize_mean_embeddings`. `cannot_link_pairs` holds the
    indices of faces that were visible at the same time, which never share a label. Each None gets a unique label.
    """
    cluster_by_index = {
        embedding_index: _Cluster({embedding_index}, embedding)
        for embedding_index, embedding in enumerate(embeddings)
        if embedding is not None
    }
    for first_index, second_index in cannot_link_pairs:
        if first_index in cluster_by_index and second_index in cluster_by_index:
            cluster_by_index[first_index].cannot_link_indices.add(second_index)
            cluster_by_index[second_index].cannot_link_indices.add(first_index)

    changed_clusters = set(cluster_by_index.values())
    while changed_clusters:
        changed_clusters = _merge_neighbours(cluster_by_index, changed_clusters)

    label_by_cluster: dict[_Cluster | int, int] = {}
    cluster_labels = []
    for embedding_index in range(len(embeddings)):
        cluster_key = cluster_by_index.get(embedding_index, embedding_index)
        cluster_labels.append(label_by_cluster.setdefault(cluster_key, len(label_by_cluster) + 1))
    return cluster_labels


def _merge_neighbours(cluster_by_index: dict[int, _Cluster], query_clusters: set[_Cluster]) -> set[_Cluster]:
    """Merge `query_clusters` with their matching neighbours, most similar pair first. Return the enlarged clusters."""
    clusters = list(dict.fromkeys(cluster_by_index.values()))
    # A member's index still finds its cluster after that cluster has been merged into another.
    representative_indices = [min(cluster.member_indices) for cluster in clusters]
    centroids = [cluster.centroid for cluster in clusters]
    query_indices = [cluster_index for cluster_index, cluster in enumerate(clusters) if cluster in query_clusters]
    candidate_pairs = _find_neighbour_pairs(centroids, query_indices)

    enlarged_clusters = set()
    for index_pair in sorted(
        candidate_pairs, key=lambda index_pair: -float(centroids[index_pair[0]] @ centroids[index_pair[1]])
    ):
        current_clusters = [cluster_by_index[representative_indices[cluster_index]] for cluster_index in index_pair]
        smaller_cluster, larger_cluster = sorted(current_clusters, key=lambda cluster: len(cluster.member_indices))
        if smaller_cluster is not larger_cluster and smaller_cluster.can_merge_with(larger_cluster):
            larger_cluster.merge_from(smaller_cluster)
            cluster_by_index.update(dict.fromkeys(smaller_cluster.member_indices, larger_cluster))
            enlarged_clusters.discard(smaller_cluster)
            enlarged_clusters.add(larger_cluster)
    return enlarged_clusters


def _find_neighbour_pairs(centroids: list[Array], query_indices: list[int]) -> set[tuple[int, int]]:
    """Return index pairs that link each of `query_indices` to its approximate nearest neighbours in `centroids`."""
    projection_matrix = np.random.default_rng(0).standard_normal((len(centroids[0]), PROJECTION_DIMENSIONS), np.float32)
    projected_centroids = np.vstack(
        [
            np.array(centroids[batch_start : batch_start + SEARCH_BATCH_SIZE]) @ projection_matrix
            for batch_start in range(0, len(centroids), SEARCH_BATCH_SIZE)
        ]
    )
    neighbour_pairs = set()
    for batch_start in range(0, len(query_indices), SEARCH_BATCH_SIZE):
        batch_indices = query_indices[batch_start : batch_start + SEARCH_BATCH_SIZE]
        similarities = projected_centroids[batch_indices] @ projected_centroids.T
        row_indices = np.arange(len(batch_indices))
        # Starting from the queries' own indices makes the first iteration exclude each query from its neighbours.
        nearest_indices = batch_indices
        for _ in range(min(CANDIDATE_NEIGHBOUR_COUNT, len(centroids) - 1)):
            similarities[row_indices, nearest_indices] = -np.inf
            nearest_indices = similarities.argmax(axis=1).tolist()
            neighbour_pairs |= {
                (min(index_pair), max(index_pair)) for index_pair in zip(batch_indices, nearest_indices, strict=True)
            }
    return neighbour_pairs
