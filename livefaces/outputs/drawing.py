"""Draw bounding boxes, text labels and blur on a BGR image."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw

from livefaces.outputs.fonts import find_font_path, load_font, to_visual_order
from livefaces.types import UNKNOWN, Box, Face, Image

Colour = tuple[int, int, int]
NAMED_COLOUR: Colour = (120, 220, 70)
UNKNOWN_COLOUR: Colour = (60, 185, 255)
DARK_COLOUR: Colour = (28, 24, 22)
LIGHT_COLOUR: Colour = (245, 245, 245)
# The BGR colour for areas excluded from detection, and for faces classified as a picture (`is_picture`).
MUTED_COLOUR: Colour = (185, 185, 185)
Sprite = tuple[Image, int, int]  # A small BGR image, and the x and y at which to paste its top-left corner.
Captions = Mapping[int | None, str]  # The text to draw instead of a face's name, by track id.


def draw_faces(image: Image, faces: Iterable[Face], captions: Captions | None = None) -> None:
    """Draw the bounding box and the name of each of `faces` on `image`, in place."""
    for sprite in generate_face_sprites(image, faces, captions):
        paste_image(image, *sprite)


def draw_ignored_areas(image: Image, areas: Iterable[Box]) -> None:
    for x, y, width, height in areas:
        # A light line on a wider dark line is visible on any background.
        cv2.rectangle(image, (x, y, width, height), DARK_COLOUR, 3)
        cv2.rectangle(image, (x, y, width, height), MUTED_COLOUR, 1)
        paste_image(image, render_label("Ignored", compute_font_size(image), DARK_COLOUR, MUTED_COLOUR), x, y)


def generate_face_sprites(image: Image, faces: Iterable[Face], captions: Captions | None = None) -> Iterator[Sprite]:
    """Yield the four box edges and the name label of each of `faces`, sized for `image`.

    The sprites have even coordinates, so that they align with the subsampled chroma planes of YUV 4:2:0 video.
    """
    font_size = compute_font_size(image)
    image_height, image_width = image.shape[:2]
    line_thickness = max(font_size // 20, 1) * 2
    for face in faces:
        label_text = face.name or UNKNOWN
        colour = NAMED_COLOUR if face.name else UNKNOWN_COLOUR
        if captions and face.track in captions:
            label_text = captions[face.track]
            colour = LIGHT_COLOUR
        elif face.is_picture:
            label_text = f"{label_text} (picture)"
            colour = MUTED_COLOUR

        box = face.box
        left, top, right, bottom = map(_floor_to_even, (box.x, box.y, box.x + box.width - 1, box.y + box.height - 1))
        horizontal_edge = _create_solid_image(line_thickness, right - left + line_thickness, colour)
        vertical_edge = _create_solid_image(bottom - top + line_thickness, line_thickness, colour)
        yield horizontal_edge, left, top
        yield horizontal_edge, left, bottom
        yield vertical_edge, left, top
        yield vertical_edge, right, top

        label_image = render_label(label_text, font_size, DARK_COLOUR, colour)
        label_height, label_width = label_image.shape[:2]
        label_fits_above_box = top >= label_height
        label_x = max(min(left, image_width - label_width), 0)
        label_y = (
            top + line_thickness - label_height if label_fits_above_box else min(bottom, image_height - label_height)
        )
        yield label_image, _floor_to_even(label_x), _floor_to_even(label_y)


def _floor_to_even(number: int) -> int:
    return number - number % 2


@lru_cache(256)
def _create_solid_image(height: int, width: int, colour: Colour) -> Image:
    return np.full((height, width, 3), colour, np.uint8)


def blur_heads(image: Image, boxes: Iterable[Box]) -> None:
    """Blur the head around each face in `boxes` irreversibly, by reducing it to 4x4 averages. Modifies `image`."""
    for box in boxes:
        head_region = image[box.scale_about_centre(1.5).slices]
        if head_region.size:
            downsampled_head = cv2.resize(head_region, (4, 4), interpolation=cv2.INTER_AREA)
            head_region[:] = cv2.resize(downsampled_head, head_region.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def compute_font_size(image: Image) -> int:
    return max(round(min(image.shape[:2]) / 30), 13)


@lru_cache(256)
def render_label(
    text: str, font_size: int, text_colour: Colour = LIGHT_COLOUR, background_colour: Colour = DARK_COLOUR
) -> Image:
    """Render one line of `text` as a small image. Pillow draws it, because OpenCV's fonts cover too few scripts."""
    text = to_visual_order(text)
    font = load_font(find_font_path(text), font_size)
    padding_pixels = font_size // 3
    label_size = (round(font.getlength(text)) + 2 * padding_pixels, font_size + 2 * padding_pixels)
    label_image = PIL.Image.new("RGB", label_size, background_colour)
    ImageDraw.Draw(label_image).text((padding_pixels, label_image.height / 2), text, text_colour, font, anchor="lm")
    return np.asarray(label_image)


def paste_image(image: Image, overlay: Image, x: int, y: int) -> None:
    """Copy `overlay` into `image` with its top-left corner at (`x`, `y`), clipped to the bounds of `image`."""
    overlay = overlay[max(-y, 0) :, max(-x, 0) :]
    target_region = image[max(y, 0) :, max(x, 0) :][: len(overlay), : overlay.shape[1]]
    target_region[:] = overlay[: len(target_region), : target_region.shape[1]]
