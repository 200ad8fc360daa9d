"""Gallery-independent tests of whether faces show the same person, for tracking, enrolment, merging and clustering.

Faces from one camera session are compared by `tracking_embedding`, and faces from different days by
`identity_embedding`. The two differ only for `features: deep`. benchmarks/similarity.py measures every threshold here.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.cluster.hierarchy import linkage, to_tree

from livefaces.recognition.feature_extractor import FaceFeatures
from livefaces.types import Array

# The similarity above which two faces are re-identified as one person. The most similar images of two people in one
# room reach 0.37, and short appearances reach more.
REID_THRESHOLD = 0.435
# The minimum similarity within an uninterrupted track. One person stays above it while turning and talking.
TRACK_CONTINUITY_THRESHOLD = 0.24
# A sample is mislabelled if its similarity to another person exceeds both MISLABEL_THRESHOLD and
# MISLABEL_SIMILARITY_RATIO times its similarity to the other samples with its label.
MISLABEL_THRESHOLD = 0.3
MISLABEL_SIMILARITY_RATIO = 1.5

# An enrolment input is an outlier below this fraction of the mean similarity among the other inputs. The threshold is
# relative, because press photos of one person are less similar than studio photos of two people.
OUTLIER_THRESHOLD_FRACTION = 0.6
MAX_MULTI_VIEW_OUTLIER_THRESHOLD = 0.37
# The cap on a single photo's outlier threshold is lower, because one photo varies more than a mean of several frames.
MAX_PHOTO_OUTLIER_THRESHOLD = 0.22
# The factor on the outlier threshold for enrolment inputs whose lighting patterns have nothing in common.
DIFFERENT_LIGHTING_THRESHOLD_FACTOR = 0.72
# The minimum mean similarity among one person's enrolment inputs is interpolated in MIN_MEAN_SIMILARITY_RANGE as their
# lighting similarity moves through LIGHTING_SIMILARITY_RANGE.
LIGHTING_SIMILARITY_RANGE = (0.35, 0.68)
MIN_MEAN_SIMILARITY_RANGE = (0.115, 0.23)
# The minimum mean similarity within a cluster of at most half of the enrolment inputs. It is higher than for a
# majority, because chance matches grow with the input count.
MIN_MINORITY_MEAN_SIMILARITY = 0.3
# The outlier thresholds for deep embeddings are fixed, as their similarities hardly depend on the lighting or on the
# other enrolment inputs.
DEEP_MULTI_VIEW_OUTLIER_THRESHOLD = 0.24
DEEP_PHOTO_OUTLIER_THRESHOLD = 0.218


def normalize_mean_embeddings(mean_embeddings: Array) -> Array:
    """Divide `mean_embeddings` (..., length) by the square root of their norms, so that dot products are similarities.

    Without normalisation, a set of varied face images would have a low similarity to itself. With full L2
    normalisation, two people in the same room would have a high similarity.
    """
    return mean_embeddings / (np.linalg.norm(mean_embeddings, axis=-1, keepdims=True) + 1e-12) ** 0.5


def compute_similarity(first_embeddings: Array, second_embeddings: Array) -> float:
    """Return the similarity of two embeddings, or of the row means of two matrices: about 0 (two people) to 1."""
    first_mean = np.atleast_2d(first_embeddings).mean(axis=0)
    second_mean = np.atleast_2d(second_embeddings).mean(axis=0)
    return float(normalize_mean_embeddings(first_mean) @ normalize_mean_embeddings(second_mean))


def passes_reid_threshold(first_embeddings: Array, second_embeddings: Array) -> bool:
    """Return whether the embeddings are more similar than those of two people, even in the same room and lighting."""
    return compute_similarity(first_embeddings, second_embeddings) > REID_THRESHOLD


def has_matching_pair(first_embeddings: Array, second_embeddings: Array) -> bool:
    """Return whether the most similar pair across the two sets passes REID_THRESHOLD, which their means may not."""
    pair_similarities = first_embeddings @ second_embeddings.T
    first_index, second_index = divmod(int(pair_similarities.argmax()), len(second_embeddings))
    return passes_reid_threshold(first_embeddings[first_index], second_embeddings[second_index])


def is_same_identity(first_faces: Sequence[FaceFeatures], second_faces: Sequence[FaceFeatures]) -> bool:
    """Return whether two sets of faces, possibly from different days, pass REID_THRESHOLD."""
    first_embeddings = np.array([face.identity_embedding for face in first_faces])
    second_embeddings = np.array([face.identity_embedding for face in second_faces])
    return passes_reid_threshold(first_embeddings, second_embeddings)


def passes_continuity_threshold(first_embeddings: Array, second_embeddings: Array) -> bool:
    """Return whether the embeddings pass the lower threshold for a face that was tracked without interruption."""
    return compute_similarity(first_embeddings, second_embeddings) > TRACK_CONTINUITY_THRESHOLD


def find_outliers(
    faces_by_input: Sequence[Sequence[FaceFeatures]], enrolled_faces: Sequence[FaceFeatures] | None = None
) -> list[int]:
    """Return the indices of the inputs (photos, videos or camera sessions) that show a different person.

    Each item of `faces_by_input` is compared with `enrolled_faces` if there are any, and otherwise with the person whom
    most inputs show. If no person dominates, all indices are returned.
    """
    input_groups = [_InputGroup.from_members([input_index], faces) for input_index, faces in enumerate(faces_by_input)]
    if enrolled_faces:
        enrolled_group = _InputGroup.from_members([], enrolled_faces)
        return [
            input_index
            for input_index, input_group in enumerate(input_groups)
            if not input_group.matches_group(enrolled_group)
        ]
    inlier_indices = _find_dominant_cluster(input_groups) if len(input_groups) > 1 else [0]
    return [input_index for input_index in range(len(faces_by_input)) if input_index not in inlier_indices]


def find_mislabeled_samples(embeddings_by_name: Mapping[str, Array]) -> dict[str, list[str | None]]:
    """Return, for each sample in `embeddings_by_name`, the other person whom it clearly matches better, or None."""
    names = list(embeddings_by_name)
    person_means = normalize_mean_embeddings(
        np.array([embeddings.mean(axis=0) for embeddings in embeddings_by_name.values()])
    )
    suspected_names = {}
    for person_index, (name, embeddings) in enumerate(embeddings_by_name.items()):
        impostor_similarities = embeddings @ person_means.T
        impostor_similarities[:, person_index] = 0
        mislabel_thresholds = _compute_mislabel_thresholds(embeddings)
        suspected_names[name] = [
            names[similarities.argmax()] if similarities.max() > threshold else None
            for similarities, threshold in zip(impostor_similarities, mislabel_thresholds, strict=True)
        ]
    return suspected_names


def _compute_mislabel_thresholds(embeddings: Array) -> Array | list[float]:
    """Return the similarity to another person above which each of one person's `embeddings` counts as mislabelled."""
    if len(embeddings) == 1:
        # A person's only sample has no same-person similarity from which to derive a threshold.
        return [REID_THRESHOLD]
    leave_one_out_means = (embeddings.sum(axis=0) - embeddings) / (len(embeddings) - 1)
    genuine_similarities = (embeddings * normalize_mean_embeddings(leave_one_out_means)).sum(axis=1)
    return np.maximum(MISLABEL_THRESHOLD, MISLABEL_SIMILARITY_RATIO * genuine_similarities)


class _InputGroup(NamedTuple):
    """The mean features of the face images of one enrolment input, or of several inputs with equal weights."""

    input_indices: list[int]
    identity_embedding: Array
    lighting: Array
    is_deep: bool
    # The mean face and lighting similarities over all pairs of members. The defaults are for one photo, with no pairs.
    mean_similarity: float | None = None
    mean_lighting_similarity: float = 0.0

    @classmethod
    def from_members(cls, input_indices: list[int], members: Sequence[FaceFeatures | _InputGroup]) -> _InputGroup:
        embeddings = np.array([member.identity_embedding for member in members])
        lighting = np.array([member.lighting for member in members])
        group = cls(input_indices, embeddings.mean(axis=0), lighting.mean(axis=0), members[0].is_deep)
        if len(members) == 1:
            return group
        return group._replace(
            mean_similarity=_compute_mean_pairwise_similarity(embeddings),
            mean_lighting_similarity=_compute_mean_pairwise_similarity(lighting),
        )

    def matches_group(self, reference: _InputGroup) -> bool:
        """Return whether this group shows the same person as `reference`."""
        similarity = float(self.identity_embedding @ reference.identity_embedding)
        is_multi_view = len(self.input_indices) == 1 and self.mean_similarity is not None
        if self.is_deep:
            return similarity > (DEEP_MULTI_VIEW_OUTLIER_THRESHOLD if is_multi_view else DEEP_PHOTO_OUTLIER_THRESHOLD)

        lighting_similarity = max(float(self.lighting @ reference.lighting), 0)
        if reference.mean_similarity is None:
            return similarity > _compute_min_mean_similarity(lighting_similarity)
        max_threshold = MAX_MULTI_VIEW_OUTLIER_THRESHOLD if is_multi_view else MAX_PHOTO_OUTLIER_THRESHOLD
        outlier_threshold = min(OUTLIER_THRESHOLD_FRACTION * reference.mean_similarity, max_threshold)
        lighting_factor = np.interp(
            lighting_similarity, LIGHTING_SIMILARITY_RANGE, (DIFFERENT_LIGHTING_THRESHOLD_FACTOR, 1)
        )
        return bool(similarity > outlier_threshold * lighting_factor)


def _find_dominant_cluster(groups: list[_InputGroup]) -> list[int]:
    """Return the indices of the `groups` that show the dominant person, or an empty list if there is none.

    The search descends the average-linkage tree, dropping the smaller branch until the rest is one person.
    """

    def combine_groups(indices: list[int]) -> _InputGroup:
        if len(indices) == 1:
            return groups[indices[0]]
        return _InputGroup.from_members(indices, [groups[group_index] for group_index in indices])

    embeddings = np.array([group.identity_embedding for group in groups])
    distance_matrix = 1 - embeddings @ embeddings.T
    condensed_distances = distance_matrix[np.triu_indices(len(groups), 1)].clip(0)
    tree_node = to_tree(linkage(condensed_distances, "average"))
    while not tree_node.is_leaf():
        smaller_branch, larger_branch = sorted((tree_node.left, tree_node.right), key=lambda branch: branch.count)
        candidate_cluster = combine_groups(tree_node.pre_order())
        if 2 * tree_node.count > len(groups):
            min_mean_similarity = _compute_min_mean_similarity(candidate_cluster.mean_lighting_similarity)
        else:
            min_mean_similarity = MIN_MINORITY_MEAN_SIMILARITY
        if (candidate_cluster.mean_similarity or 0) > min_mean_similarity:
            smaller_group = combine_groups(smaller_branch.pre_order())
            larger_group = combine_groups(larger_branch.pre_order())
            if smaller_group.matches_group(larger_group):
                return candidate_cluster.input_indices
        if smaller_branch.count == larger_branch.count:
            break
        tree_node = larger_branch
    return []


def _compute_min_mean_similarity(lighting_similarity: float) -> float:
    return float(np.interp(lighting_similarity, LIGHTING_SIMILARITY_RANGE, MIN_MEAN_SIMILARITY_RANGE))


def _compute_mean_pairwise_similarity(vectors: Array) -> float:
    """Return the mean dot product over all pairs of different rows of `vectors`."""
    pairwise_sum = (vectors.sum(axis=0) ** 2).sum() - (vectors**2).sum()
    pair_count = len(vectors) * (len(vectors) - 1)
    return float(pairwise_sum / pair_count)
