"""The position, size and orientation of a face in an image."""

import math
from typing import NamedTuple

import numpy as np

from livefaces.types import Array, Box

HEAD_CENTRE_OFFSET_PER_YAW = -0.22  # horizontal offset from the eyes' midpoint to the head's centre, in face sizes


class Pose(NamedTuple):
    """A face's centre and side length in pixels, its roll in radians, and its yaw, pitch and stretch."""

    x: float
    y: float
    size: float
    roll: float = 0.0
    yaw: float = 0.0
    pitch: float = 0.0
    stretch: float = 0.0

    @property
    def box(self) -> Box:
        side_pixels = round(self.size)
        return Box(
            round(self.x + 0.5 - side_pixels / 2), round(self.y + 0.5 - side_pixels / 2), side_pixels, side_pixels
        )

    @property
    def head_centred(self) -> Pose:
        """This pose centred on the head, for display. A pose is centred between the eyes, which yaw moves sideways."""
        return self.apply_offset(HEAD_CENTRE_OFFSET_PER_YAW * self.yaw, 0)

    def apply_offset(self, offset_x: float, offset_y: float, log_scale: float = 0.0, *shape_offsets: float) -> Pose:
        """Return this pose moved along the face's own axes by `offset_x` and `offset_y`, given in face sizes.

        The size is multiplied by exp(`log_scale`). Any `shape_offsets` are added to roll, yaw, pitch and stretch.
        """
        scaled_cos = self.size * math.cos(self.roll)
        scaled_sin = self.size * math.sin(self.roll)
        x = self.x + scaled_cos * offset_x - scaled_sin * offset_y
        y = self.y + scaled_sin * offset_x + scaled_cos * offset_y
        size = self.size * math.exp(log_scale)
        if not shape_offsets:
            return Pose(x, y, size, *self[3:])
        shape_parameters = [
            shape_parameter + offset for shape_parameter, offset in zip(self[3:], shape_offsets, strict=True)
        ]
        return Pose(x, y, size, *shape_parameters)

    def compute_offset_to(self, target: Pose) -> Array:
        """Return the arguments of `apply_offset` that turn this pose into `target`."""
        scaled_cos = math.cos(self.roll) / self.size
        scaled_sin = math.sin(self.roll) / self.size
        delta_x = target.x - self.x
        delta_y = target.y - self.y
        offset_x = scaled_cos * delta_x + scaled_sin * delta_y
        offset_y = scaled_cos * delta_y - scaled_sin * delta_x
        log_scale = math.log(target.size / self.size)
        return np.array([offset_x, offset_y, log_scale, *np.subtract(target[3:], self[3:])])
