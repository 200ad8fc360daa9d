"""Tests that apply to every classifier, followed by tests of the individual classifiers."""

from typing import get_args

import numpy as np
import pytest

from livefaces import Config, Pipeline
from livefaces.config import ClassifierName
from livefaces.recognition.classifiers import Hybrid, KNearest, fit_classifier
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.recognition.mlp import MultilayerPerceptron
from livefaces.recognition.model import Model
from tests.support.scenes import ADA, BEN, STRANGER, render_single_face

CLASS_CENTRES = (6 * np.eye(4, 8) - 1).astype(np.float32)
parametrize_classifiers = pytest.mark.parametrize("classifier_name", get_args(ClassifierName))


def generate_samples(labels, seed):
    """Return a noisy sample around the class centre of each of `labels`."""
    return CLASS_CENTRES[labels] + np.random.default_rng(seed).standard_normal((len(labels), 8), np.float32) / 2


@parametrize_classifiers
@pytest.mark.parametrize(("person_count", "samples_per_person"), [(4, 6), (4, 1), (1, 3)])
@pytest.mark.slow
def test_classifier_separates_gaussian_clusters(classifier_name, person_count, samples_per_person):
    train_labels = np.repeat(np.arange(person_count), samples_per_person)
    expected_labels = np.tile(np.arange(person_count), 3)
    classifier = fit_classifier(
        np.split(generate_samples(train_labels, 0), person_count),
        Eigenfaces(np.zeros(8), np.eye(8), np.ones(8)),
        Config(classifier=classifier_name, hidden_units=20),
    )
    probe_vectors = generate_samples(expected_labels, 1)
    class_similarities = probe_vectors @ CLASS_CENTRES[:person_count].T
    assert classifier.predict(probe_vectors, class_similarities).tolist() == expected_labels.tolist()


@parametrize_classifiers
@pytest.mark.slow
def test_cached_classifier_names_enrolled_people_and_rejects_impostor(classifier_name, gallery, monkeypatch):
    Pipeline.from_gallery(gallery, Config(classifier=classifier_name))
    monkeypatch.delattr(Model, "fit")
    cached_pipeline = Pipeline.from_gallery(gallery, Config(classifier=classifier_name))
    predicted_names = [cached_pipeline.identify(render_single_face(person))[0].name for person in (ADA, BEN, STRANGER)]
    assert predicted_names == ["Ada", "Ben", None]


@pytest.mark.parametrize(("labels", "expected_label"), [([0, 1, 1], 1), ([2, 1, 0], 2)])
def test_k_nearest_predicts_majority_and_breaks_ties_by_distance(labels, expected_label):
    classifier = KNearest(np.array([[1.0], [2.0], [3.0]]), np.array(labels), 3)
    assert classifier.predict(np.zeros((1, 1)), None) == [expected_label]


@pytest.mark.slow
def test_mlp_training_is_determined_by_seed():
    class_labels = np.arange(4)
    reference_outputs, same_seed_outputs, different_seed_outputs = (
        MultilayerPerceptron.fit(CLASS_CENTRES, class_labels, 5, seed).compute_outputs(CLASS_CENTRES)
        for seed in (0, 0, 1)
    )
    assert np.array_equal(reference_outputs, same_seed_outputs)
    assert not np.array_equal(reference_outputs, different_seed_outputs)


def test_back_propagation_matches_finite_differences():
    rng = np.random.default_rng(0)
    perceptron = MultilayerPerceptron(np.ones(3), [rng.normal(size=shape) for shape in [(3, 4), (4,), (4, 2), (2,)]])
    training_inputs = rng.normal(size=(5, 3))
    target_outputs = rng.random((5, 2))

    def compute_loss():
        return ((perceptron.compute_outputs(training_inputs) - target_outputs) ** 2).sum() / 2

    for parameter_array, gradient in zip(
        perceptron.parameters, perceptron.compute_gradients(training_inputs, target_outputs), strict=True
    ):
        initial_loss = compute_loss()
        parameter_array.flat[0] += 1e-6
        assert (compute_loss() - initial_loss) / 1e-6 == pytest.approx(gradient.flat[0], abs=1e-4)


@pytest.mark.parametrize(("threshold", "expected_label"), [(0.5, 0), (0.99, 3)])
def test_hybrid_falls_back_to_k_nearest_below_output_threshold(threshold, expected_label):
    perceptron = MultilayerPerceptron.fit(CLASS_CENTRES, np.arange(4), 10, 0)
    reversed_label_classifier = KNearest(CLASS_CENTRES, np.arange(4)[::-1], 1)
    hybrid_classifier = Hybrid(perceptron, reversed_label_classifier, threshold)
    assert hybrid_classifier.predict(CLASS_CENTRES[:1], None) == [expected_label]
