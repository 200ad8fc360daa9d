"""The model that is trained on a gallery: its eigenfaces, templates and classifier.

A face's similarity to a person is computed in these steps:

1. `Templates.compute_similarities` divides the weighted cosine to each template by an exposure penalty and a
   lighting penalty, and takes the person's best template.
2. `Model.score_batch` multiplies step 1's result by the calibration scale, a sharpness factor and the face's
   distinctiveness.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from msgspec import Struct

from livefaces.config import Config
from livefaces.recognition.classifiers import Classifier, NearestMean, fit_classifier
from livefaces.recognition.decision import FaceScores
from livefaces.recognition.descriptors import SCORING_PARAMETERS
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch
from livefaces.recognition.templates import Templates, cluster_samples, compute_sample_weights
from livefaces.recognition.thresholds import Thresholds, compute_score_scale
from livefaces.types import Array

# The maximum number of training vectors for the PCA. More add training time but hardly change the components.
MAX_EIGENFACE_SAMPLES = 2000
# The factor on the similarities of a face with zero sharpness, tuned on the `signers` video data set.
MIN_SHARPNESS_FACTOR = 0.55


class Model(Struct, frozen=True):
    """The trained data that scores a face against one gallery's enrolled people and stored unnamed people."""

    names: list[str]
    # The ids of the known strangers (stored unnamed people), who can make a match ambiguous but are never predicted.
    strangers: list[str]
    eigenfaces: Eigenfaces
    templates: Templates | None = None  # None if the gallery is empty
    score_scale: float = 1.0  # the factor that maps the calibrated match threshold to SIMILARITY_THRESHOLD
    classifier: Classifier = NearestMean()

    @classmethod
    def fit(
        cls,
        people: Mapping[str, FeatureBatch],
        strangers: Mapping[str, FeatureBatch],
        config: Config,
        thresholds: Thresholds,
        *,
        is_whitened: bool = True,
    ) -> Self:
        """Train a model on the samples of `people` (by name) and of known `strangers` (by id).

        If `is_whitened`, the embeddings are already centred on the background model's mean face and are not centred
        again, so even a single photo yields an eigenface.
        """
        feature_batches = [*people.values(), *strangers.values()]
        if not feature_batches:
            return cls([], [], Eigenfaces(np.empty(0), np.empty(0), np.empty(0)))
        embeddings_by_person = [batch.embeddings for batch in feature_batches]
        if is_whitened:
            mean_embedding = np.zeros_like(embeddings_by_person[0][0])
        else:
            mean_embedding = np.vstack(embeddings_by_person).mean(axis=0)
        weights_by_person = [
            compute_sample_weights(cluster_samples(batch), len(batch.embeddings)) for batch in feature_batches
        ]
        training_rows = _build_eigenface_training_rows(
            [embeddings - mean_embedding for embeddings in embeddings_by_person],
            # The last row of a person's weight matrix belongs to the template that averages all their samples.
            [sample_weights[-1] for sample_weights in weights_by_person],
        )
        eigenfaces = Eigenfaces.fit_centered(
            mean_embedding, training_rows, config.energy, config.components, config.solver
        )
        return cls(
            names=list(people),
            strangers=list(strangers),
            eigenfaces=eigenfaces,
            templates=Templates.fit(
                feature_batches, weights_by_person, eigenfaces, SCORING_PARAMETERS[config.features]
            ),
            score_scale=compute_score_scale(len(feature_batches), thresholds),
            classifier=fit_classifier(embeddings_by_person, eigenfaces, config),
        )

    def score_face(self, features: FaceFeatures) -> FaceScores:
        """Return the predicted person and the similarities for the face with the given `features`."""
        (predicted_index,), (similarities,) = self.score_batch(FeatureBatch.from_features([features]))
        return FaceScores(
            predicted_index=int(predicted_index) if self.names else None,
            similarities=similarities,
            reconstruction_error=features.reconstruction_error,
            first_component=features.first_component,
            tracking_embedding=features.tracking_embedding,
            features=features,
        )

    def score_batch(self, probes: FeatureBatch) -> tuple[Array, Array]:
        """Return the predicted person indices (faces,) and similarities (faces, people + strangers) of `probes`."""
        if self.templates is None:
            probe_count = len(probes.embeddings)
            return np.zeros(probe_count, int), np.empty((probe_count, 0))
        pca_coefficients = self.eigenfaces.project(probes.embeddings)
        squared_residuals = self.eigenfaces.compute_squared_residual(probes.embeddings, pca_coefficients)
        similarities = self.templates.compute_similarities(probes, pca_coefficients, squared_residuals)

        sharpness_factors = _compute_sharpness_factors(probes.sharpness)
        probe_factors = self.score_scale * sharpness_factors * probes.distinctiveness
        similarities *= probe_factors[:, None]
        return self._predict_people(pca_coefficients, similarities), similarities

    def _predict_people(self, coordinates: Array, similarities: Array) -> Array:
        """Return the classifier's predictions, replacing any unnamed person with the most similar enrolled person."""
        person_count = len(self.names)
        predicted_indices = self.classifier.predict(coordinates, similarities)
        nearest_person_indices = similarities[:, : max(person_count, 1)].argmax(axis=1)
        return np.where(predicted_indices < person_count, predicted_indices, nearest_person_indices)


def _compute_sharpness_factors(sharpness: Array) -> Array:
    """Return the similarity factor for each `sharpness`, from MIN_SHARPNESS_FACTOR to 1.

    Blur removes the detail that distinguishes people, and leaves the lighting that impostors may share.
    """
    return np.minimum(MIN_SHARPNESS_FACTOR + (1 - MIN_SHARPNESS_FACTOR) * sharpness, 1)


def _build_eigenface_training_rows(embeddings_by_person: Sequence[Array], weights_by_person: Sequence[Array]) -> Array:
    """Return the centred embeddings as rows that are weighted so that every person contributes equally.

    If there are more than MAX_EIGENFACE_SAMPLES, each row combines several consecutive samples of one person.
    """
    rows_per_sample = min(MAX_EIGENFACE_SAMPLES / sum(map(len, embeddings_by_person)), 1)
    training_rows = []
    for embeddings, sample_weights in zip(embeddings_by_person, weights_by_person, strict=True):
        row_count = max(round(len(embeddings) * rows_per_sample), 1)
        for sample_indices in np.array_split(np.arange(len(embeddings)), row_count):
            chunk_weights = sample_weights[sample_indices]
            training_rows.append(chunk_weights @ embeddings[sample_indices] / chunk_weights.sum() ** 0.5)
    return np.array(training_rows)
