"""A NumPy implementation of dlib's face recognition ResNet (29 convolutions), which reads the original weights file.

Feature maps have the shape (rows, columns, channels), which makes each convolution one matrix product.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livefaces.types import Array, Image

RESIDUAL_BLOCK_COUNT = 14
WEIGHTS_FILE_BYTES = 22_466_066
# The bundled thresholds are calibrated only for the weights file with the following SHA-256 hash.
WEIGHTS_FILE_SHA256 = "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30"


class DlibResNet:
    """The network that maps a face to a 128-dimensional embedding. It is immutable, so threads may share it."""

    def __init__(self, serialized_weights: bytes) -> None:
        weights_reader = _WeightsReader(serialized_weights)
        weights_reader.seek_layer(b"input_rgb_image_sized")
        mean_colour = np.array([weights_reader.read_float() for _ in "RGB"], np.float32)
        self._input_convolution = _adapt_to_grey_input(weights_reader.read_convolution(), mean_colour)
        self._residual_blocks = [
            (weights_reader.read_convolution(), weights_reader.read_convolution()) for _ in range(RESIDUAL_BLOCK_COUNT)
        ]
        self._output_weights = weights_reader.read_fully_connected_weights()

    def compute_embedding(self, network_input: Image) -> Array:
        """Return the embedding of `network_input`, an aligned grey face of 150×150 pixels."""
        feature_maps = self._input_convolution(network_input.astype(np.float32)[..., np.newaxis])
        feature_maps = _apply_relu(_apply_max_pooling(feature_maps))
        for first_convolution, second_convolution in self._residual_blocks:
            shortcut = feature_maps if first_convolution.stride == 1 else _apply_average_pooling(feature_maps)
            residual = second_convolution(_apply_relu(first_convolution(feature_maps)))
            feature_maps = _apply_relu(_add_with_zero_padding(residual, shortcut))
        return feature_maps.mean(axis=(0, 1)) @ self._output_weights


@dataclass(frozen=True)
class _Convolution:
    """A 2D convolution layer with zero padding."""

    filters: Array  # shape (rows, columns, input channels, output channels)
    bias: Array
    stride: int
    padding: int

    def __call__(self, feature_maps: Array) -> Array:
        row_count, column_count, channel_count = feature_maps.shape
        padding = self.padding
        padded_maps = np.zeros((row_count + 2 * padding, column_count + 2 * padding, channel_count), np.float32)
        padded_maps[padding : padding + row_count, padding : padding + column_count] = feature_maps
        windows = sliding_window_view(padded_maps, self.filters.shape[:3])[:: self.stride, :: self.stride, 0]
        output_maps = np.tensordot(windows, self.filters, axes=3)
        output_maps += self.bias
        return output_maps


def _adapt_to_grey_input(layer: _Convolution, mean_colour: Array) -> _Convolution:
    """Return the input `layer` converted from three channels of (colour − `mean_colour`) / 256 to one of raw grey."""
    filters = layer.filters / 256
    # Folding `mean_colour` into the bias is exact, because the input layer has no padding.
    bias = layer.bias - mean_colour @ filters.sum(axis=(0, 1))
    return _Convolution(filters.sum(axis=2, keepdims=True), bias, layer.stride, layer.padding)


def _apply_relu(feature_maps: Array) -> Array:
    """Set the negative values of `feature_maps` to zero in place, and return the array."""
    return np.maximum(feature_maps, 0, out=feature_maps)


def _apply_max_pooling(feature_maps: Array) -> Array:
    """Return the maximum of each 3×3 window of `feature_maps`, with a stride of 2."""
    row_maxima = np.maximum(np.maximum(feature_maps[:-2:2], feature_maps[1:-1:2]), feature_maps[2::2])
    return np.maximum(np.maximum(row_maxima[:, :-2:2], row_maxima[:, 1:-1:2]), row_maxima[:, 2::2])


def _apply_average_pooling(feature_maps: Array) -> Array:
    """Return the mean of each 2×2 window of `feature_maps`, with a stride of 2."""
    row_sums = feature_maps[:-1:2] + feature_maps[1::2]
    return (row_sums[:, :-1:2] + row_sums[:, 1::2]) / 4


def _add_with_zero_padding(residual: Array, shortcut: Array) -> Array:
    """Return `residual` + `shortcut`. As in dlib, an array that is smaller along an axis is padded with zeros."""
    if residual.shape == shortcut.shape:
        return residual + shortcut
    summed_maps = np.zeros(np.maximum(residual.shape, shortcut.shape).tolist(), np.float32)
    for feature_maps in residual, shortcut:
        row_count, column_count, channel_count = feature_maps.shape
        summed_maps[:row_count, :column_count, :channel_count] += feature_maps
    return summed_maps


class _WeightsReader:
    """A parser for dlib's serialisation format, which lists the layers from input to output: a name, then fields."""

    def __init__(self, serialized_weights: bytes) -> None:
        self._buffer = serialized_weights
        self._offset = 0

    def seek_layer(self, layer_name: bytes) -> None:
        """Move to the fields of the next layer called `layer_name`, skipping weightless layers and training state."""
        self._offset = self._buffer.index(layer_name, self._offset) + len(layer_name)

    def read_convolution(self) -> _Convolution:
        """Read the next convolution, and fold the scale and shift of the following affine layer into it."""
        self.seek_layer(b"con_4")
        layer_parameters = self.read_tensor()
        # The two ignored fields are the horizontal stride and padding, which equal the vertical ones.
        filter_count, kernel_height, kernel_width, stride, _, padding, _ = (self.read_integer() for _ in range(7))
        filters = layer_parameters[:-filter_count].reshape(filter_count, -1, kernel_height, kernel_width)
        bias = layer_parameters[-filter_count:]
        self.seek_layer(b"affine_")
        affine_scale, affine_shift = self.read_tensor().reshape(2, filter_count)
        filters = np.multiply(filters.transpose(2, 3, 1, 0), affine_scale, order="C")
        return _Convolution(filters, bias * affine_scale + affine_shift, stride, padding)

    def read_fully_connected_weights(self) -> Array:
        self.seek_layer(b"fc_2")
        output_count = self.read_integer()
        input_count = self.read_integer()
        return self.read_tensor().reshape(input_count, output_count)

    def read_tensor(self) -> Array:
        """Read a four-dimensional float32 tensor, and return it flattened."""
        _version, *shape = (self.read_integer() for _ in range(5))
        return np.frombuffer(self._read_bytes(4 * math.prod(shape)), "<f4")

    def read_float(self) -> float:
        mantissa = self.read_integer()
        exponent = self.read_integer()
        return math.ldexp(mantissa, exponent)

    def read_integer(self) -> int:
        """Read a variable-length integer: one byte with the sign and the length, then the little-endian magnitude."""
        is_negative, byte_count = divmod(self._read_bytes(1)[0], 0x80)
        magnitude = int.from_bytes(self._read_bytes(byte_count), "little")
        return -magnitude if is_negative else magnitude

    def _read_bytes(self, byte_count: int) -> bytes:
        start_offset = self._offset
        self._offset += byte_count
        return self._buffer[start_offset : self._offset]
