"""Lighting, sharpness and exposure of a face crop. They carry no identity, but predict how high impostors can score."""

import cv2
import numpy as np

from livefaces.recognition.descriptors import FaceCrop
from livefaces.types import Array, Image

LIGHTING_SIZE_PIXELS = (16, 20)  # the width and height of the thumbnail that represents a face's lighting
# The weights of the highlight level and the noise level, such that a distance of 1 means a different exposure.
# Among eight measures of exposure, these two gave the most correct names at one threshold on all data sets.
EXPOSURE_WEIGHTS = np.array([1.8, 0.6], np.float32)


def compute_lighting(crop: FaceCrop) -> Array:
    """Return a low-resolution, mirror-symmetric vector of `crop`, which mostly shows lighting, hair and background."""
    thumbnail = cv2.resize(crop.normalized, LIGHTING_SIZE_PIXELS, interpolation=cv2.INTER_AREA)
    symmetric_thumbnail = thumbnail + thumbnail[:, ::-1]
    return symmetric_thumbnail[:, : LIGHTING_SIZE_PIXELS[0] // 2].ravel()


def compute_sharpness(crop: Image) -> float:
    """Return the ratio of fine to coarse detail in `crop`, along the more blurred axis. A sharp face has 1 or more."""
    face_region = crop[16:100, 12:80].astype(np.float32)

    def measure_detail(sigma: float) -> Array:
        smoothed_region = cv2.GaussianBlur(face_region, (0, 0), sigma)[4:-4, 4:-4]
        return np.array([np.abs(np.diff(smoothed_region, 2, axis)).mean() * sigma for axis in (0, 1)])

    return float((measure_detail(1.2) / (measure_detail(3) + 1e-6)).min())


def compute_exposure(crop: Image) -> Array:
    """Return the weighted logarithms of the highlight level and the noise level of the unequalised `crop`."""
    face_region = crop[20:100, 18:74].astype(np.float32)
    noise_magnitudes = np.abs(face_region - cv2.GaussianBlur(face_region, (0, 0), 0.8))
    highlight_level = _compute_quantile(face_region[::2, ::2], 0.92)
    noise_level = _compute_quantile(noise_magnitudes[::2], 0.5)
    return EXPOSURE_WEIGHTS * np.log([highlight_level + 8, noise_level + 0.1], dtype=np.float32)


def compute_exposure_similarity(probe_exposures: Array, template_exposures: Array) -> Array:
    """Return exposure similarities of shape (probes, templates), from 0 (very different) to 1 (equal)."""
    squared_distances = ((probe_exposures[:, None] - template_exposures) ** 2).sum(axis=2)
    return np.exp(-(squared_distances**2))


def _compute_quantile(values: Array, fraction: float) -> float:
    """Return the quantile `fraction` of `values` by rank selection, which is precise enough without interpolation."""
    rank = int(fraction * values.size)
    return float(np.partition(values, rank, axis=None)[rank])
