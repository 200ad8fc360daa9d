"""Layout primitives for the window: text rendering, image stacking and the header.

Dimensions are given in pixels or, where a name says so, in ems: multiples of the font size.
"""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

import cv2
import numpy as np

from livefaces.media.images import read_photo
from livefaces.outputs.drawing import (
    DARK_COLOUR,
    LIGHT_COLOUR,
    MUTED_COLOUR,
    NAMED_COLOUR,
    Colour,
    paste_image,
    render_label,
)
from livefaces.types import Image

SLATE_COLOUR: Colour = (72, 64, 60)
HEADER_HEIGHT_EMS = 6  # the default header height; the header grows if its content is taller
# The tallest content that is scaled down to fit the default header height, instead of enlarging the header. The limit
# is higher during a guided enrolment, so that a hint on a second line does not move the video.
MAX_SCALED_CONTENT_EMS = 6.3
MAX_SCALED_PROGRESS_CONTENT_EMS = 7.5
PORTRAIT_HEIGHT_EMS = 5
LABELLED_PORTRAIT_HEIGHT_EMS = 7
MAX_PORTRAIT_LABEL_LENGTH = 24
MAX_PORTRAITS_WIDTH_FRACTION = 0.5  # the maximum total width of the portraits, as a fraction of the header width
FOOTER_HEIGHT_EMS = 2
MIN_TEXT_SIZE_PIXELS = 8  # the smallest font size to which text is shrunk to fit a width

type KeyHint = tuple[str, str]  # a key's label, and the action that it currently performs


class Portrait(NamedTuple):
    """A face in the header, with an optional label below it."""

    jpeg: bytes
    label: str = ""


@dataclass(frozen=True)
class Notice:
    """The content of the header, which is drawn above the video so that it never covers a face."""

    title: str
    detail: str = ""
    key_hints: tuple[KeyHint, ...] = ()
    title_colour: Colour = LIGHT_COLOUR
    detail_colour: Colour = MUTED_COLOUR
    portraits: tuple[Portrait, ...] = ()  # face thumbnails to display beside the text
    progress: float | None = None  # the filled fraction of the progress bar, from 0 to 1


@lru_cache(1)
def render_header(notice: Notice, width: int, font_size: int, max_height: int) -> Image:
    """Render all of `notice` in a header `width` pixels wide, scaled down if it needs more than `max_height`."""
    portrait_columns = []
    if notice.portraits:
        portraits_image = stack_horizontally(
            [_render_portrait(portrait, font_size) for portrait in notice.portraits], font_size // 2
        )
        portrait_columns.append(shrink_to_fit(portraits_image, round(width * MAX_PORTRAITS_WIDTH_FRACTION), max_height))
    text_width = max(width - sum(column.shape[1] + font_size for column in portrait_columns) - font_size, font_size)
    title_font_size = max(_fit_font_size(notice.title, 2 * font_size, text_width), font_size * 5 // 4)
    line_images = [render_paragraph(notice.title, title_font_size, text_width, notice.title_colour)]
    line_images += [
        render_paragraph(text, font_size, text_width, notice.detail_colour) for text in notice.detail.splitlines()
    ]
    if notice.key_hints:
        key_hint_rows = _wrap_key_hints(notice.key_hints, font_size, text_width)
        line_images += [render_key_hints(row, font_size, text_width) for row in key_hint_rows]
    content_image = stack_horizontally([*portrait_columns, stack_vertically(line_images, font_size // 8)], font_size)
    max_scaled_height_ems = MAX_SCALED_CONTENT_EMS if notice.progress is None else MAX_SCALED_PROGRESS_CONTENT_EMS
    needs_taller_header = len(content_image) > max_scaled_height_ems * font_size
    header_height = len(content_image) + font_size if needs_taller_header else HEADER_HEIGHT_EMS * font_size
    header = create_canvas(width, min(header_height, max_height))
    paste_centred(header, content_image)
    progress_bar_top = len(header) - font_size // 3
    header[progress_bar_top:, : round(width * (notice.progress or 0))] = NAMED_COLOUR
    return header


@lru_cache(1)
def render_footer(key_hints: tuple[KeyHint, ...], font_size: int, max_width: int) -> Image:
    """Render as many of `key_hints` as fit in one row. The last one is always included."""
    *optional_hints, last_hint = key_hints
    remaining_width = max_width - _render_key_hint(last_hint, font_size, max_width).shape[1] - font_size
    fitting_hints = _wrap_key_hints(optional_hints, font_size, max(remaining_width, 1))[0]
    return render_key_hints([*fitting_hints, last_hint], font_size, max_width)


def render_key_hints(key_hints: Iterable[KeyHint], font_size: int, max_width: int) -> Image:
    """Render `key_hints` in one row, each as a key label followed by its action."""
    hint_images = [_render_key_hint(key_hint, font_size, max_width) for key_hint in key_hints]
    return shrink_to_fit(stack_horizontally(hint_images, font_size), max_width, 2 * font_size)


def _render_key_hint(key_hint: KeyHint, font_size: int, max_width: int) -> Image:
    key, action = key_hint
    key_image = render_label(key, font_size * 7 // 8, LIGHT_COLOUR, SLATE_COLOUR)
    return stack_horizontally([key_image, render_text(action, font_size, max_width, MUTED_COLOUR)])


def _wrap_key_hints(key_hints: Iterable[KeyHint], font_size: int, max_width: int) -> list[list[KeyHint]]:
    """Split `key_hints` into rows of at most `max_width` pixels."""
    hint_rows: list[list[KeyHint]] = []
    row_width = 0
    for key_hint in key_hints:
        hint_width = _render_key_hint(key_hint, font_size, max_width).shape[1]
        if not hint_rows or row_width + hint_width > max_width:
            hint_rows.append([])
            row_width = 0
        hint_rows[-1].append(key_hint)
        row_width += hint_width + font_size
    return hint_rows


@lru_cache(2)
def _render_portrait(portrait: Portrait, font_size: int) -> Image:
    height_ems = LABELLED_PORTRAIT_HEIGHT_EMS if portrait.label else PORTRAIT_HEIGHT_EMS
    image = resize_to_height(read_photo(BytesIO(portrait.jpeg)), height_ems * font_size)
    if not portrait.label:
        return image
    label = textwrap.shorten(portrait.label, MAX_PORTRAIT_LABEL_LENGTH, placeholder="...")
    return stack_vertically([image, render_text(label, font_size, (height_ems + 2) * font_size)])


def render_paragraph(text: str, font_size: int, max_width: int, colour: Colour) -> Image:
    """Render all of `text`, on as many lines as it needs."""
    lines = wrap_text(text, font_size, max_width)
    return stack_vertically([render_text(line, font_size, max_width, colour) for line in lines])


def wrap_text(text: str, font_size: int, max_width: int) -> list[str]:
    """Split `text` into lines of at most `max_width` pixels."""
    lines = [text]
    max_line_length = len(text)
    while (
        max_line_length > 1
        and (widest_line_width := max(render_label(line, font_size).shape[1] for line in lines)) > max_width
    ):
        max_line_length = max(min(max_line_length - 1, max_line_length * max_width // widest_line_width), 1)
        lines = textwrap.wrap(text, max_line_length) or [""]
    return lines


def _fit_font_size(text: str, font_size: int, max_width: int) -> int:
    """Return the largest size up to `font_size` at which `text` fits in `max_width` pixels, to within rounding."""
    return min(font_size, font_size * max_width // render_label(text, font_size).shape[1])


def render_text(text: str, font_size: int, max_width: int, colour: Colour = LIGHT_COLOUR) -> Image:
    """Render `text` on one line, reducing `font_size` if it is wider than `max_width`."""
    font_size = max(_fit_font_size(text, font_size, max_width), MIN_TEXT_SIZE_PIXELS)
    vertical_padding = font_size // 6
    return render_label(text, font_size, colour)[vertical_padding:-vertical_padding]


def stack_vertically(images: Sequence[Image], gap: int = 0) -> Image:
    """Stack `images` from top to bottom, horizontally centred and `gap` pixels apart."""
    width = max(image.shape[1] for image in images)
    height = sum(len(image) + gap for image in images) - gap
    canvas = create_canvas(width, height)
    paste_y = 0
    for image in images:
        paste_image(canvas, image, (width - image.shape[1]) // 2, paste_y)
        paste_y += len(image) + gap
    return canvas


def stack_horizontally(images: Sequence[Image], gap: int = 0) -> Image:
    """Stack `images` from left to right, vertically centred and `gap` pixels apart."""
    return cv2.transpose(stack_vertically([cv2.transpose(image) for image in images], gap))


def paste_centred(canvas: Image, image: Image) -> None:
    """Paste `image` at the centre of `canvas`, scaled down if it does not fit."""
    image = shrink_to_fit(image, canvas.shape[1], len(canvas))
    paste_image(canvas, image, (canvas.shape[1] - image.shape[1]) // 2, (len(canvas) - len(image)) // 2)


def shrink_to_fit(image: Image, max_width: int, max_height: int) -> Image:
    """Return `image`, scaled down with its aspect ratio preserved if it exceeds `max_width` or `max_height`."""
    target_height = min(max_height, len(image) * max_width // image.shape[1])
    return resize_to_height(image, target_height) if target_height < len(image) else image


def resize_to_height(image: Image, height: int) -> Image:
    width = image.shape[1] * height // len(image)
    interpolation = cv2.INTER_AREA if height < len(image) else cv2.INTER_CUBIC
    return cv2.resize(image, (max(width, 1), max(height, 1)), interpolation=interpolation)


def create_canvas(width: int, height: int, colour: Colour = DARK_COLOUR) -> Image:
    # Tiling one row is much faster than `np.full` with a three-channel fill value.
    pixel_row = np.tile(np.array(colour, np.uint8), (width, 1))
    return np.tile(pixel_row, (height, 1, 1))
