"""Templates: the mean embeddings of each person's samples, against which a face is scored.

A person's samples are grouped into sample clusters, such as one camera session or a single photo. The person has one
template for each cluster, and two aggregate templates: one of all single photos, and one of all samples.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct

from livefaces.recognition.descriptors import ScoringParameters
from livefaces.recognition.eigenfaces import Eigenfaces, l2_normalize
from livefaces.recognition.feature_extractor import FeatureBatch
from livefaces.recognition.quality import compute_exposure_similarity
from livefaces.recognition.similarity import normalize_mean_embeddings
from livefaces.types import Array

# The similarity above which a sample joins a cluster. Nearly every frame of a camera session reaches it with the
# session's other frames, and few frames of another day do.
CLUSTER_SIMILARITY_THRESHOLD = 0.34
MAX_CLUSTER_EXPOSURE_DISTANCE = 0.7
# The number of extra templates per person: one averages the single photos, and one averages all samples.
AGGREGATE_TEMPLATE_COUNT = 2
# The exponent on the cosine between samples, so that near-duplicate images count once and distinct photos once each.
DUPLICATE_COSINE_EXPONENT = 6
# The lower bound on a template's number of distinct face images, because an impostor can match one photo's exact pose
# and expression.
MIN_VIEW_COUNT = 1.4
# The divisor of the scores of a template of one or two samples, if the person has more samples. An impostor may share
# the expression or shadow of so few photos.
SMALL_TEMPLATE_PENALTY = 1.2
# The exponent on the lighting similarity, so that only a close match of the lighting pattern is penalised.
LIGHTING_SIMILARITY_EXPONENT = 3
# The range of a person's distinct face images (up to 16 per camera enrolment) over which the threshold discount for
# other exposures fades out. The discount lets one enrolment work in other light, but each image helps impostors.
EXPOSURE_DISCOUNT_VIEW_COUNT_RANGE = (16, 30)


class Templates(Struct, frozen=True):
    """The templates of all people, in an eigenspace where each component is shrunk by the gallery's variance along it.

    The shrinkage suppresses the variation between photos of one person, and the room that the samples share.
    """

    component_weights: Array  # shape (components,): the factor on each PCA coefficient
    # Shape (templates, components): the weighted, scaled mean PCA coefficients. A person's templates are contiguous.
    mean_coordinates: Array
    person_offsets: Array  # shape (people,): the index of each person's first template
    lighting: Array  # shape (templates, length): the mean lighting pattern, as a unit vector
    exposure: Array  # shape (templates, 2): the mean exposure of each template's samples
    same_exposure_factors: Array  # shape (templates,): the score divisor for a face with the template's exposure
    other_exposure_factors: Array  # shape (templates,): the score divisor for a face with a very different exposure
    parameters: ScoringParameters

    @classmethod
    def fit(
        cls,
        batches: Sequence[FeatureBatch],
        weights_by_person: Sequence[Array],
        eigenfaces: Eigenfaces,
        parameters: ScoringParameters,
    ) -> Self:
        """Build the templates from each person's item of `batches` and of `weights_by_person`.

        The weights are the (templates, samples) matrices that `compute_sample_weights` returns.
        """

        def average_per_template(values_by_person: Sequence[Array]) -> Array:
            return np.vstack(
                [
                    sample_weights @ sample_values
                    for sample_weights, sample_values in zip(weights_by_person, values_by_person, strict=True)
                ]
            )

        template_counts = [len(sample_weights) for sample_weights in weights_by_person]
        template_end_offsets = np.cumsum(template_counts)
        embeddings_by_person = [batch.embeddings - eigenfaces.mean for batch in batches]
        pca_coefficients_by_person = _project_normalized_embeddings(embeddings_by_person, eigenfaces)

        mean_squared_coefficients = average_per_template(
            [pca_coefficients**2 for pca_coefficients in pca_coefficients_by_person]
        )
        # Each person's last template averages all of that person's samples.
        component_variances = mean_squared_coefficients[template_end_offsets - 1].sum(axis=0)
        component_weights = 1 / np.sqrt(1 + parameters.variance_shrinkage * component_variances)
        weighted_means = average_per_template(pca_coefficients_by_person) * component_weights

        # Dividing by a mean's squared norm makes the dot product measure how much of that mean a probe contains. Each
        # template is also scaled by the fraction of its samples' energy in the eigenspace, low with few components.
        explained_energy_fractions = mean_squared_coefficients.sum(axis=1)
        squared_norms = (weighted_means**2).sum(axis=1)
        template_scales = explained_energy_fractions / (squared_norms + 1e-12)
        mean_distinctiveness = average_per_template([batch.distinctiveness[:, None] for batch in batches])[:, 0]
        template_scales *= mean_distinctiveness
        small_template_mask = np.concatenate(
            [_find_small_templates(sample_weights) for sample_weights in weights_by_person]
        )
        template_scales[small_template_mask] /= SMALL_TEMPLATE_PENALTY

        same_exposure_factors, other_exposure_factors = np.hstack(
            [
                _compute_exposure_factors(count_distinct_views(embeddings, sample_weights), parameters)
                for embeddings, sample_weights in zip(embeddings_by_person, weights_by_person, strict=True)
            ]
        )
        return cls(
            component_weights=component_weights,
            mean_coordinates=weighted_means * template_scales[:, None],
            person_offsets=template_end_offsets - template_counts,
            lighting=l2_normalize(average_per_template([batch.lighting for batch in batches])),
            exposure=average_per_template([batch.exposure for batch in batches]),
            same_exposure_factors=same_exposure_factors,
            other_exposure_factors=other_exposure_factors,
            parameters=parameters,
        )

    def compute_similarities(self, probes: FeatureBatch, coordinates: Array, squared_residuals: Array) -> Array:
        """Return the similarity (faces, people) of each of `probes` to each person's best template.

        `coordinates` and `squared_residuals` come from projecting the probes onto the gallery's eigenfaces.
        """
        weighted_cosines = self._compute_weighted_cosines(coordinates, squared_residuals)
        penalty_divisors = self._compute_exposure_penalties(probes.exposure)
        penalty_divisors *= self._compute_lighting_penalties(probes.lighting)
        template_similarities = weighted_cosines / penalty_divisors
        return np.maximum.reduceat(template_similarities, self.person_offsets, axis=1)

    def _compute_weighted_cosines(self, coordinates: Array, squared_residuals: Array) -> Array:
        """Return the scaled cosines (faces, templates). A probe's norm includes its residual outside the eigenspace."""
        weighted_pca_coefficients = coordinates * self.component_weights
        probe_norms = np.sqrt((weighted_pca_coefficients**2).sum(axis=1) + squared_residuals + 1e-12)
        return weighted_pca_coefficients @ self.mean_coordinates.T / probe_norms[:, None]

    def _compute_exposure_penalties(self, probe_exposures: Array) -> Array:
        """Return score divisors of shape (faces, templates), between the same- and other-exposure factors.

        Averaging samples reinforces their lighting, so impostors score high only at a template's own exposure.
        """
        exposure_similarities = compute_exposure_similarity(probe_exposures, self.exposure)
        same_exposure_penalties = self.same_exposure_factors**exposure_similarities
        other_exposure_penalties = self.other_exposure_factors ** (1 - exposure_similarities)
        return same_exposure_penalties * other_exposure_penalties

    def _compute_lighting_penalties(self, probe_lighting: Array) -> Array:
        """Return score divisors of shape (faces, templates), from 1 to `same_lighting_factor` for equal lighting."""
        lighting_similarities = np.maximum(probe_lighting @ self.lighting.T, 0)
        return self.parameters.same_lighting_factor ** (lighting_similarities**LIGHTING_SIMILARITY_EXPONENT)


def cluster_samples(samples: FeatureBatch) -> list[list[int]]:
    """Group one person's `samples` into sample clusters, and return the sample indices of each cluster.

    A sample joins the most similar cluster with a similar exposure if that passes CLUSTER_SIMILARITY_THRESHOLD, and
    otherwise starts a new one. Only earlier samples affect this, so adding samples never splits an existing cluster.
    """
    clusters: list[list[int]] = []
    mean_embeddings = np.zeros_like(samples.tracking_embeddings)
    mean_exposures = np.zeros_like(samples.exposure)
    for sample_index, (embedding, exposure) in enumerate(
        zip(samples.tracking_embeddings, samples.exposure, strict=True)
    ):
        cluster_count = len(clusters)
        exposure_distances = np.linalg.norm(mean_exposures[:cluster_count] - exposure, axis=1)
        similarities = normalize_mean_embeddings(mean_embeddings[:cluster_count]) @ embedding
        similarities = np.where(exposure_distances < MAX_CLUSTER_EXPOSURE_DISTANCE, similarities, 0)
        if similarities.max(initial=0) > CLUSTER_SIMILARITY_THRESHOLD:
            cluster_index = int(similarities.argmax())
        else:
            cluster_index = cluster_count
            clusters.append([])
        clusters[cluster_index].append(sample_index)
        cluster_size = len(clusters[cluster_index])
        mean_embeddings[cluster_index] += (embedding - mean_embeddings[cluster_index]) / cluster_size
        mean_exposures[cluster_index] += (exposure - mean_exposures[cluster_index]) / cluster_size
    return clusters


def compute_sample_weights(clusters: list[list[int]], sample_count: int) -> Array:
    """Return the weight of each sample in each of a person's templates, as (clusters + 2, `sample_count`).

    One row for each of `clusters` is followed by a row for the single photos and a row for all samples, which average
    out variation that one cluster cannot. In the last row, a cluster's total weight is the square root of its size.
    """
    sample_weights = np.zeros((len(clusters) + AGGREGATE_TEMPLATE_COUNT, sample_count), np.float32)
    # Both arrays are NumPy views, so assigning to their elements fills the last two rows of `sample_weights`.
    single_photo_weights, all_sample_weights = sample_weights[-AGGREGATE_TEMPLATE_COUNT:]
    for cluster_index, sample_indices in enumerate(clusters):
        sample_weights[cluster_index, sample_indices] = 1
        single_photo_weights[sample_indices] = len(sample_indices) == 1
        all_sample_weights[sample_indices] = len(sample_indices) ** -0.5
    if not single_photo_weights.any():
        single_photo_weights[:] = all_sample_weights
    return sample_weights / sample_weights.sum(axis=1, keepdims=True)


def count_distinct_views(embeddings: Array, sample_weights: Array) -> Array:
    """Return the effective number of distinct `embeddings` in each template (row) of `sample_weights`.

    Near-duplicates share one count, so 20 frames of one camera session count for less than 20 separate photos.
    """
    unit_embeddings = l2_normalize(embeddings)
    template_membership_matrix = (sample_weights > 0).astype(np.float32)
    duplicate_scores = np.maximum(unit_embeddings @ unit_embeddings.T, 0) ** DUPLICATE_COSINE_EXPONENT
    duplicate_counts = template_membership_matrix @ duplicate_scores
    return (template_membership_matrix / np.maximum(duplicate_counts, 1)).sum(axis=1)


def _compute_exposure_factors(view_counts: Array, parameters: ScoringParameters) -> Array:
    """Return one person's score divisors, of shape (2, templates), for the same and for another exposure."""
    same_exposure_factors = np.maximum(view_counts, MIN_VIEW_COUNT) ** parameters.view_count_exponent
    undiscounted_exposure_factors = np.maximum(same_exposure_factors, parameters.other_exposure_factor)
    exposure_discount_weight = float(np.interp(view_counts[-1], EXPOSURE_DISCOUNT_VIEW_COUNT_RANGE, (1, 0)))
    other_exposure_factors = (
        undiscounted_exposure_factors
        * (parameters.other_exposure_factor / undiscounted_exposure_factors) ** exposure_discount_weight
    )
    # A template of all single photos or of all samples spans several clusters, so it counts as matching any exposure.
    other_exposure_factors[-AGGREGATE_TEMPLATE_COUNT:] = same_exposure_factors[-AGGREGATE_TEMPLATE_COUNT:]
    return np.array([same_exposure_factors, other_exposure_factors])


def _project_normalized_embeddings(embeddings_by_person: Sequence[Array], eigenfaces: Eigenfaces) -> list[Array]:
    """Scale the centred `embeddings_by_person` to unit length, and return each person's eigenface coordinates."""
    pca_coefficients = l2_normalize(np.vstack(embeddings_by_person)) @ eigenfaces.components.T
    person_end_offsets = np.cumsum([len(embeddings) for embeddings in embeddings_by_person])
    return np.split(pca_coefficients, person_end_offsets[:-1])


def _find_small_templates(sample_weights: Array) -> Array:
    """Return a mask of the templates (rows) of `sample_weights` that use under three samples, and not all of them."""
    sample_count = sample_weights.shape[1]
    return np.count_nonzero(sample_weights, axis=1) < min(3, sample_count)
