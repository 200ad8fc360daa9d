"""Fit the parts of the background model: the whitening transform and the face validator."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from livefaces.recognition.background_model import (
    FaceValidator,
    Whitening,
    compute_half_descriptors,
    compute_pixel_pattern,
)
from livefaces.recognition.descriptors import FaceCrop
from livefaces.recognition.eigenfaces import Eigenfaces
from livefaces.types import Array

# The regularisation that is added to every eigenvalue, as a multiple of the mean variance. It is needed because a
# thousand training people do not cover every direction in which faces vary.
RIDGE_FACTOR = 0.7
# The number of PCA components for each half of a face. More do not separate faces from non-faces any better.
HALF_FACE_COMPONENT_COUNT = 40


class Cohort(NamedTuple):
    """People photographed under similar conditions, with their weights in the covariance estimate."""

    # For each person, an array of face descriptors with shape (photo count, descriptor length).
    people: Sequence[Array]
    # The weight of the cohort's within-person covariance (lighting, pose, expression).
    within_weight: float
    # The weight of the cohort's between-person covariance (traits that many people share: sex, age, camera).
    between_weight: float


def fit_whitening(cohorts: Sequence[Cohort], component_count: int, ridge_factor: float = RIDGE_FACTOR) -> Whitening:
    """Fit a whitening transform to the weighted sum of the within- and between-person covariances of `cohorts`."""
    means_by_cohort = [np.array([descriptors.mean(axis=0) for descriptors in cohort.people]) for cohort in cohorts]
    cohort_means = [person_means.mean(axis=0) for person_means in means_by_cohort]
    between_person_weights = [cohort.between_weight for cohort in cohorts]
    global_mean = np.average(cohort_means, axis=0, weights=between_person_weights).astype(np.float32)
    weighted_deviations = []
    for cohort, person_means in zip(cohorts, means_by_cohort, strict=True):
        weighted_deviations.append((person_means - global_mean) * (cohort.between_weight / len(person_means)) ** 0.5)
        if cohort.within_weight:
            within_person_residuals = np.vstack(
                [
                    descriptors - person_mean
                    for descriptors, person_mean in zip(cohort.people, person_means, strict=True)
                ]
            )
            degrees_of_freedom = len(within_person_residuals) - len(person_means)
            weighted_deviations.append(within_person_residuals * (cohort.within_weight / degrees_of_freedom) ** 0.5)
    eigenfaces = Eigenfaces.fit_centered(global_mean, np.vstack(weighted_deviations), components=component_count)
    mean_variance = eigenfaces.eigenvalues.sum() / len(global_mean)
    ridge_variance = ridge_factor * mean_variance
    return Whitening(
        eigenfaces, 1 - np.sqrt(ridge_variance / (ridge_variance + eigenfaces.eigenvalues[:component_count]))
    )


def fit_face_validator(crops: Sequence[FaceCrop]) -> FaceValidator:
    """Fit the face validator to `crops`. The PCA is uncentred, so its first component is what all faces share."""
    descriptors_by_half = np.array([compute_half_descriptors(crop) for crop in crops]).swapaxes(0, 1)
    half_face_components = [
        _fit_uncentred_components(half_descriptors, HALF_FACE_COMPONENT_COUNT)
        for half_descriptors in descriptors_by_half
    ]
    pixel_patterns = np.array([compute_pixel_pattern(crop) for crop in crops])
    (first_component,) = _fit_uncentred_components(pixel_patterns, 1)
    component_sign = np.sign(first_component @ pixel_patterns.mean(axis=0))
    return FaceValidator(np.array(half_face_components), first_component * component_sign)


def _fit_uncentred_components(rows: Array, component_count: int) -> Array:
    return Eigenfaces.fit_centered(np.zeros_like(rows[0]), rows, components=component_count).components
