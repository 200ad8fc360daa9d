"""Classifiers that predict a person for each face. `DecisionPolicy` then accepts or rejects the prediction.

Every classifier has `predict(coordinates, similarities)`. It takes eigenface coordinates (faces, components) and
template similarities (faces, people), and returns one person index for each face.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct

from livefaces.config import Config
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.recognition.mlp import MultilayerPerceptron
from livefaces.types import Array

HYBRID_CANDIDATE_THRESHOLDS = np.linspace(0, 0.9, 19).tolist()


class NearestMean(Struct, frozen=True, tag=True):
    """A classifier that predicts the person with the most similar template."""

    def predict(self, coordinates: Array, similarities: Array) -> Array:
        return similarities.argmax(axis=1)


class KNearest(Struct, frozen=True, tag=True):
    """A classifier that predicts the majority label of the nearest samples. The nearer sample breaks a tie."""

    samples: Array  # shape (samples, components): the PCA coefficients of the training samples
    labels: Array  # shape (samples,): the person index of each training sample
    neighbour_count: int

    def predict(self, coordinates: Array, similarities: Array) -> Array:
        # The squared distances omit the query's squared norm, which does not affect the ranking.
        squared_norms = np.einsum("ij,ij->i", self.samples, self.samples)
        squared_distances = squared_norms - 2 * coordinates @ self.samples.T
        neighbour_indices = np.argsort(squared_distances, axis=1, kind="stable")[:, : self.neighbour_count]
        return np.array([Counter(labels).most_common(1)[0][0] for labels in self.labels[neighbour_indices]])


class Hybrid(Struct, frozen=True, tag=True):
    """A classifier that uses the perceptron if its largest output exceeds a threshold, and otherwise `KNearest`."""

    perceptron: MultilayerPerceptron
    fallback_classifier: KNearest
    output_threshold: float

    @classmethod
    def fit(cls, samples: Array, labels: Array, config: Config) -> Self:
        """Choose the output threshold on a validation split, then train both classifiers on all `samples`."""

        def fit_classifiers(selection: Array) -> tuple[MultilayerPerceptron, KNearest]:
            return (
                MultilayerPerceptron.fit(samples[selection], labels[selection], config.hidden_units, config.seed),
                KNearest(samples[selection], labels[selection], config.neighbours),
            )

        validation_mask = _select_validation_samples(labels)
        best_threshold = 0.0
        if validation_mask.any():
            perceptron, fallback_classifier = fit_classifiers(~validation_mask)

            def count_correct_predictions(threshold: float) -> int:
                candidate_classifier = cls(perceptron, fallback_classifier, threshold)
                predictions = candidate_classifier.predict(samples[validation_mask], np.empty(0))
                return int((predictions == labels[validation_mask]).sum())

            best_threshold = max(HYBRID_CANDIDATE_THRESHOLDS, key=count_correct_predictions)
        return cls(*fit_classifiers(np.arange(len(labels))), best_threshold)

    def predict(self, coordinates: Array, similarities: Array) -> Array:
        perceptron_outputs = self.perceptron.compute_outputs(coordinates)
        fallback_predictions = self.fallback_classifier.predict(coordinates, similarities)
        return np.where(
            perceptron_outputs.max(axis=1) > self.output_threshold,
            perceptron_outputs.argmax(axis=1),
            fallback_predictions,
        )


type Classifier = NearestMean | KNearest | MultilayerPerceptron | Hybrid


def fit_classifier(embeddings_by_person: Sequence[Array], eigenfaces: Eigenfaces, config: Config) -> Classifier:
    """Train the classifier that `config` selects on the eigenface coordinates of `embeddings_by_person`."""
    if config.classifier == "nearest-mean":
        return NearestMean()
    samples = eigenfaces.project(np.vstack(embeddings_by_person))
    sample_counts = [len(embeddings) for embeddings in embeddings_by_person]
    labels = np.repeat(np.arange(len(embeddings_by_person)), sample_counts)
    match config.classifier:
        case "nearest-neighbour":
            return KNearest(samples, labels, 1)
        case "k-nearest":
            return KNearest(samples, labels, config.neighbours)
        case "network":
            return MultilayerPerceptron.fit(samples, labels, config.hidden_units, config.seed)
        case "hybrid":
            return Hybrid.fit(samples, labels, config)


def _select_validation_samples(labels: Array) -> Array:
    """Return a boolean mask of the last two fifths of the samples of each label."""
    validation_mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        sample_indices = np.flatnonzero(labels == label)
        training_sample_count = len(sample_indices) - len(sample_indices) * 2 // 5
        validation_mask[sample_indices[training_sample_count:]] = True
    return validation_mask
