"""Principal component analysis of face vectors."""

from typing import Self

import numpy as np
from msgspec import Struct

from livefaces.config import Solver
from livefaces.types import Array


class Eigenfaces(Struct, frozen=True):
    """The mean and the leading principal components of a set of face vectors."""

    mean: Array  # shape (length,): the mean face vector
    components: Array  # shape (components, length): the principal components, as orthonormal rows
    eigenvalues: Array  # all non-zero eigenvalues of the scatter matrix, in descending order

    @classmethod
    def fit(
        cls, samples: Array, energy: float = 1.0, components: int | None = None, solver: Solver = "small-matrix"
    ) -> Self:
        """Compute the eigenfaces of `samples`, an array of shape (sample count, vector length).

        Keep `components` of them or, if that is None, the fewest that explain the fraction `energy` of the variance.
        """
        mean = samples.mean(axis=0)
        return cls.fit_centered(mean, samples - mean, energy, components, solver)

    @classmethod
    def fit_centered(
        cls,
        mean: Array,
        centred_samples: Array,
        energy: float = 1,
        components: int | None = None,
        solver: Solver = "small-matrix",
    ) -> Self:
        """Compute eigenfaces as `fit` does, from `centred_samples`. Scaling a row changes the weight of its sample."""
        sample_count, dimension_count = centred_samples.shape
        uses_gram_matrix = solver == "small-matrix" and sample_count < dimension_count
        if solver == "svd":
            _, singular_values, eigenvectors = np.linalg.svd(centred_samples, full_matrices=False)
            eigenvalues = singular_values**2
        else:
            if uses_gram_matrix:
                eigenvalues, eigenvectors = np.linalg.eigh(centred_samples @ centred_samples.T)
            else:
                eigenvalues, eigenvectors = np.linalg.eigh(centred_samples.T @ centred_samples)
            eigenvalues = eigenvalues[::-1]
            eigenvectors = eigenvectors.T[::-1]

        zero_tolerance = eigenvalues.max(initial=0) * 10 * np.finfo(centred_samples.dtype).eps
        eigenvalues = eigenvalues[eigenvalues > zero_tolerance]
        component_count = min(components or _count_components_for_energy(energy, eigenvalues), len(eigenvalues))
        basis = np.ascontiguousarray(eigenvectors[:component_count])
        if uses_gram_matrix:
            basis = basis @ centred_samples / np.sqrt(eigenvalues[:component_count, None])
        # An eigenvector's sign is arbitrary. Make its largest element positive, so that all runs and solvers agree.
        peak_indices = np.abs(basis).argmax(axis=1, keepdims=True)
        basis *= np.sign(np.take_along_axis(basis, peak_indices, axis=1))
        return cls(mean, basis, eigenvalues)

    @property
    def explained_variance_ratio(self) -> float:
        """The fraction of the training samples' variance that `components` explain."""
        if not len(self.components):
            return 1.0
        return float(self.eigenvalues[: len(self.components)].sum() / self.eigenvalues.sum())

    def project(self, samples: Array) -> Array:
        """Return the PCA coefficients, of shape (..., components), of the face vectors `samples`."""
        return (samples - self.mean) @ self.components.T

    def reconstruct(self, coordinates: Array) -> Array:
        """Return the vectors with the PCA coefficients `coordinates`, which may cover only the leading components."""
        return self.mean + coordinates @ self.components[: coordinates.shape[-1]]

    def compute_squared_residual(self, samples: Array, coordinates: Array) -> Array:
        """Return the squared reconstruction error of `samples`, from their `coordinates` by Pythagoras' theorem."""
        squared_norms = ((samples - self.mean) ** 2).sum(axis=-1)
        return np.maximum(squared_norms - (coordinates**2).sum(axis=-1), 0)


def l2_normalize(vectors: Array) -> Array:
    """Return `vectors` scaled to unit length along the last axis. A zero vector stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def _count_components_for_energy(energy: float, eigenvalues: Array) -> int:
    """Return the smallest number of leading `eigenvalues` that hold the fraction `energy` of their sum."""
    if not len(eigenvalues):
        return 0
    cumulative_sums = np.cumsum(eigenvalues, dtype=float)
    return int(np.searchsorted(cumulative_sums, energy * cumulative_sums[-1])) + 1
