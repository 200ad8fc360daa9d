"""The similarity threshold for a match. benchmarks/calibration.py derives each method's values from impostor scores."""

from collections.abc import Sequence

import numpy as np

# The similarity that a match requires. Each method's scores are scaled to it, so one `max_distance` fits them all.
SIMILARITY_THRESHOLD = 0.15
CALIBRATED_GALLERY_SIZES = (1, 2, 5, 20)
# The relative rise of the similarity threshold per unit of log(person count) beyond the largest calibrated gallery
# size, because chance matches grow with the number of people.
GALLERY_SIZE_SLOPE = 0.1

type Thresholds = Sequence[float]  # the unscaled thresholds of one method, one for each of CALIBRATED_GALLERY_SIZES


def compute_score_scale(person_count: int, thresholds: Thresholds) -> float:
    """Return the factor that maps the threshold for a gallery of `person_count` people to SIMILARITY_THRESHOLD."""
    log_gallery_size = np.log(person_count)
    log_calibrated_sizes = np.log(CALIBRATED_GALLERY_SIZES)
    interpolated_threshold = np.interp(log_gallery_size, log_calibrated_sizes, thresholds)
    large_gallery_factor = 1 + GALLERY_SIZE_SLOPE * max(log_gallery_size - log_calibrated_sizes[-1], 0)
    return SIMILARITY_THRESHOLD / float(interpolated_threshold * large_gallery_factor)
