"""Geometric transforms of a source's frames: stretching, downscaling, mirroring and rotation."""

import math
from dataclasses import dataclass, replace
from typing import Self

import cv2

from livefaces.config import Config
from livefaces.types import Array, Frame, Image

_ROTATE_CODE_BY_DEGREES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


@dataclass(frozen=True)
class FrameTransform:
    """A geometric transform whose steps are applied in the order of its fields."""

    stretch: float = 1  # scale factor for the width
    size: tuple[int, int] | None = None  # maximum (width, height); a larger image is downscaled to fit
    is_mirrored: bool = False
    rotate: int = 0  # rotation angle in degrees clockwise

    @classmethod
    def from_settings(cls, rotate: int, stretch: float, size: str | tuple[int, int] | None = None) -> Self:
        """Create a transform, validating `rotate`, `stretch` and `size` like the `Config` settings of those names."""
        size_text = "x".join(map(str, size)) if isinstance(size, tuple) else size
        config = Config(rotate=rotate, stretch=stretch, size=size_text)  # type: ignore[arg-type]
        width, _, height = (config.size or "").lower().partition("x")
        max_size = (int(width), int(height)) if width else None
        return cls(config.stretch, max_size, rotate=config.rotate)

    def with_display_matrix(self, display_matrix: Array) -> Self:
        """Return a copy that also applies the mirroring and rotation of a file's flattened 3×3 `display_matrix`."""
        matrix_00, matrix_01, _, matrix_10, matrix_11 = map(float, display_matrix[:5])
        # A negative determinant of the display matrix means that the image is mirrored.
        is_mirrored = matrix_00 * matrix_11 < matrix_01 * matrix_10
        rotation_degrees = math.degrees(
            math.atan2(-matrix_01, -matrix_00) if is_mirrored else math.atan2(matrix_01, matrix_00)
        )
        quarter_turns = round(rotation_degrees / 90)
        return replace(self, is_mirrored=is_mirrored, rotate=(self.rotate + 90 * quarter_turns) % 360)

    def transform_frame(self, frame: Frame) -> Frame:
        """Return the transformed `frame`, or `frame` itself if nothing changes. Colour is transformed lazily."""
        transformed_grey_image = self._transform_image(frame.grey)
        if transformed_grey_image is frame.grey:
            return frame
        return Frame(frame.index, frame.time, transformed_grey_image, lambda: self._transform_image(frame.render_bgr()))

    def _transform_image(self, image: Image) -> Image:
        height = image.shape[0]
        stretched_width = image.shape[1] * self.stretch
        downscale_factor = min(self.size[0] / stretched_width, self.size[1] / height, 1) if self.size else 1
        if downscale_factor < 1 or self.stretch != 1:
            output_size = (max(round(stretched_width * downscale_factor), 1), max(round(height * downscale_factor), 1))
            interpolation = cv2.INTER_AREA if downscale_factor <= 0.5 else cv2.INTER_LINEAR
            image = cv2.resize(image, output_size, interpolation=interpolation)
        if self.is_mirrored:
            image = cv2.flip(image, 1)
        return rotate_image(image, self.rotate)


def rotate_image(image: Image, degrees: int) -> Image:
    """Rotate `image` clockwise by `degrees`, which must be 0, 90, 180 or 270."""
    return cv2.rotate(image, _ROTATE_CODE_BY_DEGREES[degrees]) if degrees else image
