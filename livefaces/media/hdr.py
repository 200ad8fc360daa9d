"""Tone mapping from HDR video, as phones record it, to SDR. The transfer functions are those of ITU-R BT.2100."""

from functools import cache

import cv2
import numpy as np

from livefaces.types import Array, Image

TRANSFER_PQ = 16  # FFmpeg's AVCOL_TRC_SMPTE2084, the perceptual quantiser
TRANSFER_HLG = 18  # FFmpeg's AVCOL_TRC_ARIB_STD_B67, hybrid log-gamma
HDR_TRANSFERS = (TRANSFER_HLG, TRANSFER_PQ)

REFERENCE_WHITE_NITS = 203  # the luminance of diffuse white in cd/m², from ITU-R BT.2408
# The knee point as a fraction of reference white: higher luminance is compressed to keep highlight detail.
KNEE_POINT_FRACTION = 0.75
# The gamma exponent of an SDR display, from ITU-R BT.1886.
SDR_GAMMA = 2.4
_UINT16_LEVEL_COUNT = 2**16
# The 16-bit linear-light value of reference white, which leaves headroom for highlights 8 times as bright.
_LINEAR_WHITE_LEVEL = 2**13
# The matrix that converts linear light from BT.2020 to BT.709 primaries; rows and columns are in BGR order.
_BT2020_TO_BT709_MATRIX = np.array(
    [
        [1.1187, -0.1006, -0.0182],
        [-0.0083, 1.1329, -0.1246],
        [-0.0728, -0.5876, 1.6605],
    ]
)


def apply_tone_mapping(hdr_image: Array, transfer: int) -> Image:
    """Convert `hdr_image`, which is 16-bit BGR with BT.2020 primaries and the given `transfer`, to 8-bit SDR BGR."""
    linear_bt2020 = _build_linearization_table(transfer).take(hdr_image)
    linear_bt709: Array = cv2.transform(linear_bt2020, _BT2020_TO_BT709_MATRIX)
    return _build_sdr_encoding_table().take(linear_bt709)


@cache
def _build_linearization_table(transfer: int) -> Array:
    """Return the lookup table from 16-bit signal values encoded with `transfer` to 16-bit linear light."""
    normalized_signal = np.linspace(0, 1, _UINT16_LEVEL_COUNT)
    if transfer == TRANSFER_PQ:
        pq_signal_to_inverse_m2 = normalized_signal ** (1 / 78.84375)
        pq_eotf_ratio = np.maximum(pq_signal_to_inverse_m2 - 0.8359375, 0) / (
            18.8515625 - 18.6875 * pq_signal_to_inverse_m2
        )
        luminance_nits = 10_000 * pq_eotf_ratio ** (1 / 0.1593017578125)
    else:
        hlg_logarithmic_segment = (np.exp((normalized_signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear_scene_light = np.where(normalized_signal <= 0.5, normalized_signal**2 / 3, hlg_logarithmic_segment)
        luminance_nits = 1000 * linear_scene_light**1.2
    linear_light_levels = luminance_nits / REFERENCE_WHITE_NITS * _LINEAR_WHITE_LEVEL
    return np.minimum(linear_light_levels, _UINT16_LEVEL_COUNT - 1).round().astype(np.uint16)


@cache
def _build_sdr_encoding_table() -> Array:
    """Return the lookup table from 16-bit linear light to 8-bit gamma-encoded values with compressed highlights."""
    relative_luminance = np.arange(_UINT16_LEVEL_COUNT) / _LINEAR_WHITE_LEVEL
    luminance_above_knee = np.maximum(relative_luminance - KNEE_POINT_FRACTION, 0)
    compressed_highlights = luminance_above_knee / (1 + luminance_above_knee / (1 - KNEE_POINT_FRACTION))
    sdr_luminance = np.minimum(relative_luminance, KNEE_POINT_FRACTION) + compressed_highlights
    return (255 * sdr_luminance ** (1 / SDR_GAMMA)).round().astype(np.uint8)
