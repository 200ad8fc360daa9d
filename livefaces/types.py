"""The value types that all parts of livefaces share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from livefaces.errors import UsageError

type Image = NDArray[Any]  # 8-bit: (height, width) grey or (height, width, 3) BGR
type Array = NDArray[Any]  # any numeric array; docstrings give the shape
type RejectionReason = Literal["distance", "reconstruction", "first-component", "ambiguous", "undecided"]

# The size of an aligned face crop, in pixels
CROP_WIDTH_PIXELS = 92
CROP_HEIGHT_PIXELS = 112
UNKNOWN = "Unknown"


def to_grey(image: Image) -> Image:
    """Validate `image` and return it in greyscale. Every array from a library user passes through this check."""
    if not isinstance(image, np.ndarray):
        raise UsageError(f"an image must be a NumPy array, not {type(image).__name__}; use read_photo to read a file")
    has_valid_shape = image.ndim >= 2 and image.shape[2:] in ((), (3,), (4,)) and image.size > 0
    if image.dtype != np.uint8 or not has_valid_shape:
        raise UsageError(f"an image must be 8-bit grey or BGR, not {image.dtype} of shape {image.shape}")
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


@dataclass(frozen=True)
class Box:
    """An axis-aligned rectangle, in pixel coordinates of the upright, full-resolution image."""

    x: int
    y: int
    width: int
    height: int

    def __iter__(self) -> Iterator[int]:
        return iter((self.x, self.y, self.width, self.height))

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices for `image[box.slices]`, with negative coordinates clamped to 0."""
        row_slice = slice(max(self.y, 0), max(self.y + self.height, 0))
        column_slice = slice(max(self.x, 0), max(self.x + self.width, 0))
        return row_slice, column_slice

    def scale_about_centre(self, factor: float) -> Box:
        """Return a box with the same centre, and with the width and height multiplied by `factor`."""
        centre_x, centre_y = self.centre
        width = self.width * factor
        height = self.height * factor
        return Box(round(centre_x - width / 2), round(centre_y - height / 2), round(width), round(height))

    def get_region_below(self, width_ratio: float, height_ratio: float) -> Box:
        """Return the box centred directly below this one, `width_ratio` times as wide and `height_ratio` as high."""
        width = round(width_ratio * self.width)
        height = round(height_ratio * self.height)
        return Box(self.x + (self.width - width) // 2, self.y + self.height, width, height)

    def intersect(self, other: Box) -> Box:
        """Return the intersection with `other`, which has zero area if the boxes are disjoint."""
        left = max(self.x, other.x)
        top = max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(left, top, max(right - left, 0), max(bottom - top, 0))

    def clip_to_image(self, image: Image) -> Box:
        return self.intersect(Box(0, 0, image.shape[1], image.shape[0]))

    def contains_point(self, x: float, y: float) -> bool:
        return self.x <= x < self.x + self.width and self.y <= y < self.y + self.height

    def scale_coordinates(self, scale_x: float, scale_y: float) -> Box:
        """Return the corresponding box in an image that is resized by the factors `scale_x` and `scale_y`."""
        return Box(
            round(self.x * scale_x), round(self.y * scale_y), round(self.width * scale_x), round(self.height * scale_y)
        )

    def flip_horizontally(self, image: Image) -> Box:
        """Return the corresponding box in the horizontally flipped `image`."""
        return Box(image.shape[1] - self.x - self.width, self.y, self.width, self.height)

    def compute_overlap(self, other: Box) -> float:
        """Return the area of the intersection with `other`, as a fraction of the smaller box's area (not IoU)."""
        if self.x >= other.x + other.width or other.x >= self.x + self.width:
            return 0  # fast path: a crowd has many pairs of boxes, and most are disjoint
        intersection = self.intersect(other)
        smaller_area = min(self.width * self.height, other.width * other.height)
        return intersection.width * intersection.height / max(smaller_area, 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """An upright video frame. `time` is in seconds from the start of the video."""

    index: int
    time: float
    grey: Image = field(repr=False)
    # Colour is rendered lazily: recognition needs only `grey`, and the conversion can cost more than recognition.
    render_bgr: Callable[[], Image] = field(repr=False)

    @classmethod
    def of(cls, image: Image, index: int = 0, time: float | None = None) -> Self:
        """Wrap a BGR or grey `image`, such as one from `cv2.VideoCapture`. `time` defaults to the current time."""
        grey_image = to_grey(image)
        if time is None:
            time = perf_counter()
        return cls(index, time, grey_image, lambda: image[..., :3] if image.ndim == 3 else np.dstack([image] * 3))

    @cached_property
    def image(self) -> Image:
        """The frame as a BGR image, rendered on first access."""
        return self.render_bgr()


@dataclass(frozen=True)
class Match:
    """The recognition result for one face. `nearest` and `distance` are None only if the gallery is empty."""

    nearest: str | None
    distance: float | None
    reconstruction_error: float
    rejected: RejectionReason | None
    guess: str | None = None  # a plausible name for an Unknown face; only for the user to confirm, never used as `name`
    is_known_stranger: bool = False  # whether the face matches a saved stranger; computed only for videos

    @property
    def name(self) -> str | None:
        """The name of the nearest person, or None if the match was rejected."""
        return None if self.rejected else self.nearest


@dataclass(frozen=True)
class Face:
    """A detected face with its recognition result. `track` is the track ID, or None for a face in a photo."""

    box: Box
    match: Match
    track: int | None = None
    # `has_moved` and `is_picture` are computed only for live sources. A face does not count as present until it has
    # moved, and one that stays stationary is classified as a picture, such as a portrait on the wall.
    has_moved: bool = True
    is_picture: bool = False

    @property
    def name(self) -> str | None:
        """The person's name, or None for Unknown."""
        return self.match.name

    @property
    def distance(self) -> float | None:
        """The distance to the nearest enrolled person, or None if the gallery is empty."""
        return self.match.distance
