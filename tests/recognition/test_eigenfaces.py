"""Tests of the principal component analysis."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from livefaces.recognition.eigenfaces import Eigenfaces

sample_matrices = st.builds(
    lambda seed, sample_count, dimension_count: np.random.default_rng(seed).normal(
        size=(sample_count, dimension_count)
    ),
    st.integers(0, 999),
    st.integers(2, 12),
    st.integers(2, 12),
)


@pytest.mark.parametrize("solver", ["small-matrix", "svd"])
def test_fit_matches_two_dimensional_worked_example(solver):
    sample_points = np.array([(1, 2), (3, 3), (3, 5), (5, 4), (5, 6), (6, 5), (8, 7), (9, 8)], float)
    eigenfaces = Eigenfaces.fit(sample_points, solver=solver)
    assert_allclose(eigenfaces.mean, (5, 5))
    assert_allclose(eigenfaces.eigenvalues, (74.735, 3.265), atol=1e-3)
    assert_allclose(eigenfaces.components[0], (0.8086, 0.5883), atol=1e-4)
    pca_coefficients = eigenfaces.project(sample_points[0])
    assert_allclose(eigenfaces.reconstruct(pca_coefficients[:1]), (0.957, 2.059), atol=1e-3)
    assert_allclose(eigenfaces.reconstruct(pca_coefficients), sample_points[0])


@given(sample_matrices)
def test_small_matrix_solver_matches_svd_and_is_orthonormal(samples):
    small_matrix_components = Eigenfaces.fit(samples, 0.99, solver="small-matrix").components
    svd_components = Eigenfaces.fit(samples, 0.99, solver="svd").components
    assert_allclose(small_matrix_components, svd_components, atol=1e-6)
    assert_allclose(
        small_matrix_components @ small_matrix_components.T, np.eye(len(small_matrix_components)), atol=1e-8
    )


@given(sample_matrices, st.floats(0.5, 0.99))
def test_fit_keeps_fewest_components_that_reach_energy(samples, energy):
    eigenfaces = Eigenfaces.fit(samples, energy)
    eigenvalues = eigenfaces.eigenvalues
    energy_without_last_component = eigenvalues[: len(eigenfaces.components) - 1].sum() / eigenvalues.sum()
    assert energy_without_last_component < energy <= eigenfaces.explained_variance_ratio + 1e-12


@given(sample_matrices)
def test_squared_residual_equals_squared_reconstruction_error(samples):
    eigenfaces = Eigenfaces.fit(samples, components=1)
    pca_coefficients = eigenfaces.project(samples)
    expected_squared_errors = ((samples - eigenfaces.reconstruct(pca_coefficients)) ** 2).sum(axis=1)
    assert_allclose(eigenfaces.compute_squared_residual(samples, pca_coefficients), expected_squared_errors, atol=1e-9)


def test_identical_samples_have_no_components():
    assert Eigenfaces.fit(np.ones((3, 8))).components.shape == (0, 8)
