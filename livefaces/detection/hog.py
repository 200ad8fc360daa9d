"""Histograms of oriented gradients, stored as one low-resolution 2D array (plane) for each orientation.

The histograms change little with the lighting, so both the aligner and the recogniser use them.
"""

from functools import cache

import cv2
import numpy as np

from livefaces.types import Array


def compute_orientation_planes(
    image: Array, orientation_count: int, grid_shape: tuple[int, int], sigma_pixels: float
) -> Array:
    """Return the gradient histograms (orientation_count, *grid_shape) of the grey `image`.

    Each grid cell pools the pixels around it with a Gaussian whose standard deviation is `sigma_pixels`.
    """
    image = image.astype(np.float32, copy=False)
    gradient_magnitude, gradient_angle = cv2.cartToPolar(cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1))
    # Each gradient is divided by the local mean magnitude. Adding 10 to the divisor suppresses noise on flat skin.
    normalized_magnitude = (gradient_magnitude / (cv2.GaussianBlur(gradient_magnitude, (0, 0), 3.2) + 10)).ravel()

    # Each pixel is interpolated between its two nearest orientation bins, so that a slight roll changes little.
    fractional_bin = gradient_angle.ravel() * np.float32(orientation_count / (2 * np.pi))
    lower_bin = np.minimum(fractional_bin.astype(np.intp), orientation_count - 1)
    upper_bin_weight = normalized_magnitude * (fractional_bin - lower_bin.astype(np.float32))
    per_pixel_orientation_planes = np.zeros((orientation_count + 1) * image.size, np.float32)
    lower_bin_indices = lower_bin * image.size + np.arange(image.size)
    per_pixel_orientation_planes[lower_bin_indices] = normalized_magnitude - upper_bin_weight
    per_pixel_orientation_planes[lower_bin_indices + image.size] = upper_bin_weight

    height, width = image.shape
    row_count, column_count = grid_shape
    row_pooling_matrix = build_pooling_matrix(height, row_count, sigma_pixels)
    column_pooling_matrix = build_pooling_matrix(width, column_count, sigma_pixels)
    pooled_planes = (
        row_pooling_matrix @ per_pixel_orientation_planes.reshape(-1, height, width) @ column_pooling_matrix.T
    )
    # Angles are cyclic, so the extra last orientation bin is added to the first.
    pooled_planes[0] += pooled_planes[-1]
    return np.sqrt(np.maximum(pooled_planes[:-1], 0))  # the square root stops one strong edge from dominating


def mirror_orientation_planes(planes: Array) -> Array:
    """Return the planes of the horizontally flipped image. `planes` has shape (orientations, rows, columns, ...)."""
    orientation_count = len(planes)
    mirrored_bins = (orientation_count // 2 - np.arange(orientation_count)) % orientation_count
    return planes[mirrored_bins, :, ::-1]


@cache
def build_pooling_matrix(pixel_count: int, cell_count: int, sigma_pixels: float) -> Array:
    """Return Gaussian weights (cell_count, pixel_count) that smooth and downsample one axis in one matrix product."""
    cell_centres = (np.arange(cell_count) + 0.5) * pixel_count / cell_count - 0.5
    gaussian_weights = np.exp(-0.5 * ((np.arange(pixel_count) - cell_centres[:, None]) / sigma_pixels) ** 2)
    gaussian_weights[gaussian_weights < 1e-4] = 0  # tiny weights would produce slow denormal numbers
    return (gaussian_weights / gaussian_weights.sum(axis=1, keepdims=True)).astype(np.float32)
