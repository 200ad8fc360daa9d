"""Statistics learnt from the bundled training set: the whitening of descriptors, and the face quality check."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from livefaces.config import Normalization
from livefaces.recognition.descriptors import FaceCrop, compute_pixel_descriptor
from livefaces.recognition.eigenfaces import Eigenfaces, l2_normalize
from livefaces.types import Array

# The slices of `FaceCrop.planes` for the four halves of a face. They exclude the border of the crop, which shows the
# background when the head rotates.
FACE_HALF_SLICES = (
    np.s_[:, 3:11, 2:5],  # the left half of the face
    np.s_[:, 3:11, 5:8],  # the right half of the face
    np.s_[:, 3:7, 2:8],  # the upper half of the face, with the eyes
    np.s_[:, 7:11, 2:8],  # the lower half of the face, with the mouth
)
# The factor applied to the reconstruction error, chosen so that the default `max_reconstruction_error` of 0.205 rejects
# 1 in 200 faces of the photo data sets.
RECONSTRUCTION_ERROR_SCALE = 0.318


class Whitening(NamedTuple):
    """A transform that shrinks a descriptor along the leading eigenfaces, which carry little identity information."""

    eigenfaces: Eigenfaces
    shrinkage: Array  # shape (components,): the fraction of each PCA coefficient that is subtracted

    def whiten(self, descriptors: Array) -> Array:
        """Return `descriptors` (..., length) whitened, so that those of different people are nearly orthogonal."""
        pca_coefficients = self.eigenfaces.project(descriptors)
        return descriptors - self.eigenfaces.reconstruct(self.shrinkage * pca_coefficients)


class FaceValidator(NamedTuple):
    """The eigenfaces with which the quality check measures how face-like a crop is.

    Each half of the face is checked separately, so that false detections, masks and smeared images all fail.
    """

    half_components: Array  # shape (4, components, length): the eigenfaces of each half of the face
    first_component: Array  # the first principal component of the zero-mean, unit-length face crops

    def compute_reconstruction_error(self, crop: FaceCrop) -> float:
        """Return the largest scaled PCA reconstruction error among the left, right, top and bottom halves of `crop`."""
        pca_coefficients = self.half_components @ compute_half_descriptors(crop)[..., None]
        explained_energy_fractions = (pca_coefficients**2).sum(axis=(1, 2))
        return RECONSTRUCTION_ERROR_SCALE * (1 - float(explained_energy_fractions.min()))

    def project_on_first_component(self, crop: FaceCrop) -> float:
        """Return the cosine, from −1 to 1, between the zero-mean pixels of `crop` and the first principal component."""
        return float(compute_pixel_pattern(crop) @ self.first_component)


class BackgroundModel:
    """The pretrained statistics of faces in general, each loaded on first use.

    `load_arrays` returns the stored arrays with the given keys. Eigenvectors are stored quantised to 8 bits, so
    they are normalised to unit length after loading.
    """

    def __init__(self, load_arrays: Callable[..., list[Array]]) -> None:
        self._load_arrays = load_arrays
        self._whitening_by_method: dict[str, Whitening] = {}

    @cached_property
    def face_validator(self) -> FaceValidator:
        half_components, first_component = self._load_arrays("halves", "first_component")
        return FaceValidator(l2_normalize(half_components), l2_normalize(first_component))

    @cached_property
    def mean_lighting(self) -> Array:
        return self._load_arrays("mean_lighting")[0]

    @cached_property
    def deep_cluster_means(self) -> Array:
        """The mean whitened deep embedding (clusters, 128) of each small cluster of similar training people."""
        return self._load_arrays("deep groups")[0]

    def get_whitening(self, features: str, normalization: Normalization) -> Whitening:
        """Return the whitening for the given values of the `features` and `normalization` settings."""
        method_name = f"{features} {normalization}"
        if method_name not in self._whitening_by_method:
            array_keys = [f"{method_name} {suffix}" for suffix in ("mean", "axes", "spectrum", "shrinkage")]
            mean, components, eigenvalues, shrinkage = self._load_arrays(*array_keys)
            eigenfaces = Eigenfaces(mean, l2_normalize(components), eigenvalues)
            self._whitening_by_method[method_name] = Whitening(eigenfaces, shrinkage)
        return self._whitening_by_method[method_name]


def compute_half_descriptors(crop: FaceCrop) -> Array:
    """Return a unit-length descriptor for each face half (left, right, top, bottom) of `crop`, as (halves, length).

    Each plane's mean is subtracted, because a blank or uniformly textured region would be easy to reconstruct.
    """
    half_descriptors = []
    for half_slice in FACE_HALF_SLICES:
        flattened_planes = crop.planes[half_slice].reshape(len(crop.planes), -1)
        half_descriptors.append(l2_normalize(_subtract_row_means(flattened_planes).ravel()))
    return np.array(half_descriptors)


def compute_pixel_pattern(crop: FaceCrop) -> Array:
    """Return the pixels of `crop` as a vector with zero mean and unit length."""
    return l2_normalize(_subtract_row_means(compute_pixel_descriptor(crop)))


def _subtract_row_means(rows: Array) -> Array:
    return rows - rows.mean(axis=-1, keepdims=True)
