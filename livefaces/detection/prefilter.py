"""A fast first stage that rejects nearly all windows, so that the cascade tests only about one in a thousand.

It uses aggregated channel features: brightness and gradients, pooled into cells one eighth of a face wide. A linear
template slides over them, and a quadratic classifier scores its peaks. Both cover a roll of 30 degrees either way.
"""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Array, Box, Image

# The feature grid's dimensions were chosen from 6 to 10 cells per face and 3 to 6 channels, by recall at equal cost.
CELLS_PER_FACE = 8  # the width of the face box in feature cells, each of which pools 2×2 patch pixels
WINDOW_CELLS = 9  # the width and height of the linear template, in feature cells
CHANNEL_COUNT = 4
FEATURE_COUNT = CHANNEL_COUNT * WINDOW_CELLS**2

CONTRAST_FLOOR_GREY_LEVELS = 4  # added to the local contrast, so that noise on a blank wall does not count as edges
MIN_PEAK_SCORE = -0.9  # the minimum linear template score of a candidate; fewer than 1% of faces score lower
# The roll below which an estimate is mostly error, and is therefore shrunk towards zero.
MIN_RELIABLE_ROLL_RADIANS = 0.35
# The limit on the estimated roll. The estimate overshoots on clear faces, and the cascade tolerates 0.2 radians more.
MAX_ROLL_RADIANS = 0.5
_NEIGHBOURHOOD_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Prefilter:
    """The weights of the prefilter, built by benchmarks/training. The last row of each array is a bias term."""

    template: Array  # shape (features + 1,): the weights of the linear sliding-window classifier
    # Shape (features + 1, axis count): directions along which faces vary much more, or much less, than non-faces do
    axes: Array
    # Shape (features + axis count + 1, 5): regression weights for a score and the x, y, log scale and roll offsets
    weights: Array

    def propose_candidates(
        self, pyramid: Pyramid, face_size: float, region: Box, min_peak_score: float
    ) -> tuple[Array, Array]:
        """Return the scores and rows (x, y, size, roll) of possible faces of about `face_size` centred in `region`."""
        cell_size_pixels = face_size / CELLS_PER_FACE
        column_count = round(region.width / cell_size_pixels) + 1
        row_count = round(region.height / cell_size_pixels) + 1
        centre_pose = Pose(region.centre[0] - 0.5, region.centre[1] - 0.5, face_size)
        patch = extract_channel_patch(
            pyramid, centre_pose, column_count + WINDOW_CELLS - 1, row_count + WINDOW_CELLS - 1
        )
        channels = compute_channels(patch)

        peak_rows, peak_columns = self._find_peaks(channels, min_peak_score)
        linear_features = get_sliding_windows(channels)[peak_rows, peak_columns].reshape(len(peak_rows), FEATURE_COUNT)
        features = append_quadratic_features(linear_features, self.axes)
        scores, offset_x, offset_y, log_scale, roll = (features @ self.weights[:-1] + self.weights[-1]).T

        x = centre_pose.x + (peak_columns - (column_count - 1) / 2) * cell_size_pixels + offset_x * face_size
        y = centre_pose.y + (peak_rows - (row_count - 1) / 2) * cell_size_pixels + offset_y * face_size
        roll_shrinkage = np.minimum(np.abs(roll) / MIN_RELIABLE_ROLL_RADIANS, 1) ** 2
        roll = np.clip(roll * roll_shrinkage, -MAX_ROLL_RADIANS, MAX_ROLL_RADIANS)
        return scores, np.array([x, y, face_size * np.exp(log_scale), roll]).T

    def _find_peaks(self, channels: Array, min_score: float) -> tuple[Array, Array]:
        """Return the row and column indices of the local maxima of the template score that reach `min_score`."""
        template_kernels = self.template[:-1].reshape(-1, WINDOW_CELLS, WINDOW_CELLS)
        channel_responses = [
            cv2.filter2D(channel, -1, kernel, anchor=(0, 0))
            for channel, kernel in zip(channels, template_kernels, strict=True)
        ]
        template_scores = reduce(np.add, channel_responses)[: 1 - WINDOW_CELLS, : 1 - WINDOW_CELLS]
        peak_thresholds = np.maximum(cv2.dilate(template_scores, _NEIGHBOURHOOD_KERNEL), min_score - self.template[-1])
        return np.divmod(np.flatnonzero(template_scores >= peak_thresholds), template_scores.shape[1])


def append_quadratic_features(features: Array, axes: Array) -> Array:
    """Return each row of `features`, followed by its squared distance from the mean face along each of `axes`."""
    return np.concatenate([features, (features @ axes[:-1] + axes[-1]) ** 2], axis=1)


def extract_channel_patch(pyramid: Pyramid, pose: Pose, column_count: int, row_count: int) -> Image:
    """Return the patch at `pose` from which `compute_channels` produces a `row_count` × `column_count` grid."""
    return pyramid.extract_patch(pose, 2 * CELLS_PER_FACE, 2 * column_count + 2, 2 * row_count + 2)


def compute_channels(patch: Image) -> Array:
    """Return the feature channels of `patch`, with shape (4, rows, columns), divided by the local contrast.

    The channels are brightness relative to the local mean, vertical edges, horizontal edges, and the difference between
    the two diagonal edge directions.
    """
    pixel_planes = [
        patch[1:-1, 1:-1],
        cv2.absdiff(patch[1:-1, 2:], patch[1:-1, :-2]),
        cv2.absdiff(patch[2:, 1:-1], patch[:-2, 1:-1]),
        cv2.absdiff(patch[2:, 2:], patch[:-2, :-2]),
        cv2.absdiff(patch[2:, :-2], patch[:-2, 2:]),
    ]
    pooled_planes = cv2.resize(np.concatenate(pixel_planes), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    cell_planes = pooled_planes.reshape(len(pixel_planes), -1, pooled_planes.shape[1]).astype(np.float32)
    brightness, vertical_edges, horizontal_edges, rising_edges, falling_edges = cell_planes
    # `brightness` and `rising_edges` are views, so both subtractions modify `cell_planes` in place.
    brightness -= cv2.blur(brightness, (3, 3))
    rising_edges -= falling_edges
    local_contrast = cv2.blur(vertical_edges + horizontal_edges, (3, 3)) + CONTRAST_FLOOR_GREY_LEVELS
    return cell_planes[:CHANNEL_COUNT] / local_contrast


def get_sliding_windows(channels: Array) -> Array:
    """Return every sliding window over `channels`, as a view of shape (rows, columns, 4, height, width)."""
    return np.lib.stride_tricks.sliding_window_view(channels.transpose(1, 2, 0), (WINDOW_CELLS, WINDOW_CELLS), (0, 1))
