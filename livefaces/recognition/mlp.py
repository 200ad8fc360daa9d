"""A multilayer perceptron with one hidden layer of sigmoid units, trained by back-propagation."""

from typing import Self

import numpy as np
from msgspec import Struct

from livefaces.types import Array

# The training targets are 0.9 and 0.1, which a sigmoid can reach with finite weights, unlike 1 and 0.
POSITIVE_TARGET = 0.9
NEGATIVE_TARGET = 0.1
TRAINING_STEP_COUNT = 1500  # the fewest training steps that lose no accuracy on the ORL face data set
WARMUP_STEP_COUNT = 50
BATCH_SIZE = 128
LEARNING_RATE = 0.02
INPUT_NOISE_SIGMA = 0.5  # the training noise's standard deviation, relative to that of a scaled input


class MultilayerPerceptron(Struct, frozen=True, tag=True):
    """A classifier with one sigmoid output for each person."""

    input_scale: Array  # shape (inputs,): the factor by which each input feature is multiplied
    parameters: list[Array]  # hidden weights, hidden bias, output weights, output bias

    @classmethod
    def fit(cls, inputs: Array, labels: Array, hidden_units: int, seed: int) -> Self:
        """Train on `inputs` (samples, features) and their `labels`, minimising the squared error with Adam."""
        rng = np.random.default_rng(seed)
        sample_count, feature_count = inputs.shape
        class_count = labels.max() + 1
        # The input variances are only partly equalised, because the leading PCA components are mostly lighting, and the
        # last ones are mostly noise.
        input_deviations = np.sqrt((inputs**2).mean(axis=0)) + 1e-9
        input_scale = 1 / np.sqrt(input_deviations * input_deviations.mean())
        parameter_shapes = [(feature_count, hidden_units), (hidden_units,), (hidden_units, class_count), (class_count,)]
        parameters = [rng.normal(0, 0.3 / shape[0] ** 0.5, shape).astype(np.float32) for shape in parameter_shapes]
        parameters[-1] += np.log(NEGATIVE_TARGET / (1 - NEGATIVE_TARGET))  # all outputs start near the negative target
        perceptron = cls(input_scale, parameters)

        one_hot_labels = labels[:, None] == np.arange(class_count)
        first_moments = [0 * parameter for parameter in parameters]
        second_moments = [0 * parameter for parameter in parameters]
        for step_index in range(TRAINING_STEP_COUNT):
            # Mixup (blending each sample with another) and input noise prevent overfitting.
            batch_indices = rng.integers(sample_count, size=BATCH_SIZE)
            mixup_indices = np.roll(batch_indices, 1)
            mixup_weights = rng.random((BATCH_SIZE, 1), np.float32) / 2
            batch_inputs = _blend_rows(inputs, batch_indices, mixup_indices, mixup_weights) * input_scale
            batch_inputs += INPUT_NOISE_SIGMA * rng.standard_normal(batch_inputs.shape, np.float32)
            soft_labels = _blend_rows(one_hot_labels, batch_indices, mixup_indices, mixup_weights)
            targets = NEGATIVE_TARGET + (POSITIVE_TARGET - NEGATIVE_TARGET) * soft_labels

            learning_rate = LEARNING_RATE * min(step_index / WARMUP_STEP_COUNT, 1 - step_index / TRAINING_STEP_COUNT)
            gradients = perceptron.compute_gradients(batch_inputs, targets)
            for parameter, gradient, first_moment, second_moment in zip(
                parameters, gradients, first_moments, second_moments, strict=True
            ):
                first_moment += 0.1 * (gradient - first_moment)
                second_moment += 0.01 * (gradient**2 - second_moment)
                parameter -= learning_rate * first_moment / (np.sqrt(second_moment) + 1e-8)
        return perceptron

    def compute_outputs(self, inputs: Array) -> Array:
        """Return one score from 0 to 1 per person for each row of `inputs`, with shape (samples, people)."""
        _, outputs = self._compute_activations(inputs * self.input_scale)
        return outputs

    def predict(self, coordinates: Array, similarities: Array) -> Array:
        """Return the index of the largest output for each row of `coordinates`; `similarities` is unused."""
        return self.compute_outputs(coordinates).argmax(axis=1)

    def compute_gradients(self, scaled_inputs: Array, targets: Array) -> list[Array]:
        """Return the gradients of half the summed squared error against `targets`, in the order of `parameters`."""
        _, _, output_weights, _ = self.parameters
        hidden_activations, outputs = self._compute_activations(scaled_inputs)
        output_error = (outputs - targets) * outputs * (1 - outputs)
        hidden_error = output_error @ output_weights.T * hidden_activations * (1 - hidden_activations)
        return [
            scaled_inputs.T @ hidden_error,
            hidden_error.sum(axis=0),
            hidden_activations.T @ output_error,
            output_error.sum(axis=0),
        ]

    def _compute_activations(self, scaled_inputs: Array) -> tuple[Array, Array]:
        """Run the forward pass, and return the activations of the hidden layer and of the output layer."""
        hidden_weights, hidden_bias, output_weights, output_bias = self.parameters
        hidden_activations = _apply_sigmoid(scaled_inputs @ hidden_weights + hidden_bias)
        return hidden_activations, _apply_sigmoid(hidden_activations @ output_weights + output_bias)


def _blend_rows(rows: Array, first_indices: Array, second_indices: Array, second_weights: Array) -> Array:
    return (1 - second_weights) * rows[first_indices] + second_weights * rows[second_indices]


def _apply_sigmoid(values: Array) -> Array:
    # The tanh form of the sigmoid cannot overflow, unlike 1 / (1 + exp(−x)).
    return 0.5 + 0.5 * np.tanh(values / 2)
