"""The video area of the window, and the position of each face in it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from livefaces.app.window.selection import FaceSelection
from livefaces.outputs.base import View
from livefaces.outputs.drawing import DARK_COLOUR, LIGHT_COLOUR, Captions, Colour, paste_image, render_label
from livefaces.session import SourceProcessor
from livefaces.types import Box, Face, Image

SELECTION_COLOUR: Colour = (255, 170, 40)
# Size of a face's clickable area relative to its box, so that a click on the hair or the label also selects the face.
CLICK_TARGET_SCALE = 1.5


@dataclass(frozen=True)
class DisplayedFace:
    """A face as it was last drawn. `box` is in the coordinates of the grid's canvas."""

    processor: SourceProcessor
    view: View
    face: Face
    box: Box

    def create_selection(self) -> FaceSelection:
        visit = self.view.visits.get(self.face.track)
        selection = FaceSelection(self.processor, self.face.track, visit.id if visit else None)
        selection.update_track()
        return selection


class CameraGrid:
    """Draws the latest frame of each source in a grid of equally sized tiles."""

    def __init__(self, processors: Sequence[SourceProcessor]) -> None:
        self.displayed_faces: list[DisplayedFace] = []  # ordered by camera tile, and then from left to right
        self._processors = processors
        self._column_count = math.ceil(math.sqrt(len(processors)))
        self._row_count = math.ceil(len(processors) / self._column_count)
        self._tile_shape = (480, 640) if len(processors) == 1 else (360, 640)
        # Render cache: each source's last image, with the `View` (frame and faces), tile size and captions used.
        self._render_cache: dict[SourceProcessor, tuple[tuple[View, tuple[int, int], Captions], Image]] = {}

    @property
    def preferred_size(self) -> tuple[int, int]:
        """The grid's width and height. For a single source this is its last frame size, even while disconnected."""
        if len(self._processors) == 1 and (view := self._processors[0].view):
            self._tile_shape = view.frame.grey.shape
        tile_height, tile_width = self._tile_shape
        return tile_width * self._column_count, tile_height * self._row_count

    def draw_tiles(
        self,
        canvas: Image,
        selected_processor: SourceProcessor,
        get_captions: Callable[[View], Captions],
        font_size: int,
    ) -> None:
        """Draw each source as a tile on `canvas`. Multiple tiles get labels, with `selected_processor` highlighted."""
        self.displayed_faces = []
        tile_height = len(canvas) // self._row_count
        tile_width = canvas.shape[1] // self._column_count
        for tile_index, processor in enumerate(self._processors):
            row, column = divmod(tile_index, self._column_count)
            tile_top = row * tile_height
            tile_left = column * tile_width
            tile_canvas = canvas[tile_top : tile_top + tile_height, tile_left : tile_left + tile_width]
            if not tile_canvas.size:
                return
            if view := processor.view:
                image = self._render_view(processor, view, (tile_width, tile_height), get_captions(view))
            else:
                # Show a placeholder, because the last frame could be mistaken for live video.
                image = render_label("Ended" if processor.has_ended else "No picture. Reconnecting...", font_size)
            image_left = (tile_width - image.shape[1]) // 2
            image_top = (tile_height - len(image)) // 2
            paste_image(tile_canvas, image, image_left, image_top)
            if view:
                self.displayed_faces += _locate_faces(
                    processor, view, image, tile_left + image_left, tile_top + image_top
                )
            if len(self._processors) > 1:
                is_selected = processor is selected_processor
                text_colour = DARK_COLOUR if is_selected else LIGHT_COLOUR
                background_colour = LIGHT_COLOUR if is_selected else DARK_COLOUR
                camera_label = render_label(processor.origin.camera, font_size, text_colour, background_colour)
                paste_image(
                    tile_canvas,
                    camera_label,
                    (tile_width - camera_label.shape[1]) // 2,
                    tile_height - len(camera_label),
                )

    def highlight_face(self, canvas: Image, selection: FaceSelection, font_size: int) -> None:
        """Draw a thick border inside the box of `selection`, on the `canvas` that `draw_tiles` has just drawn."""
        half_thickness = max(font_size // 6, 2)
        for displayed_face in self.displayed_faces:
            if (displayed_face.processor, displayed_face.face.track) == (selection.processor, selection.track_id):
                x, y, width, height = displayed_face.box
                top_left = (x + half_thickness, y + 2 * half_thickness)
                bottom_right = (x + width - half_thickness, y + height - half_thickness)
                cv2.rectangle(canvas, top_left, bottom_right, SELECTION_COLOUR, 2 * half_thickness)

    def find_face_at(self, x: int, y: int) -> DisplayedFace | None:
        """Return the face at the canvas coordinates (`x`, `y`), or the nearest one if several are there."""
        faces_at_point = [
            displayed_face
            for displayed_face in self.displayed_faces
            if displayed_face.box.scale_about_centre(CLICK_TARGET_SCALE).contains_point(x, y)
        ]
        return min(
            faces_at_point, key=lambda displayed_face: math.dist(displayed_face.box.centre, (x, y)), default=None
        )

    def _render_view(
        self, processor: SourceProcessor, view: View, tile_size: tuple[int, int], captions: Captions
    ) -> Image:
        """Return the annotated frame of `view` scaled to fit `tile_size`, from the cache if nothing has changed."""
        cache_key = (view, tile_size, captions)
        cache_entry = self._render_cache.get(processor)
        if cache_entry and cache_entry[0] == cache_key:
            return cache_entry[1]
        frame_size = np.array(view.frame.grey.shape[::-1])
        frame_to_tile_scale = min(tile_size / frame_size)
        width, height = (frame_size * frame_to_tile_scale).round().clip(1).astype(int).tolist()
        image = view.for_screen(mirrored=view.is_local_camera, captions=captions, size=(width, height))
        self._render_cache[processor] = (cache_key, image)
        return image


def _locate_faces(processor: SourceProcessor, view: View, image: Image, left: int, top: int) -> list[DisplayedFace]:
    """Return the faces of `view` from left to right, given that its rendered `image` is at (`left`, `top`)."""
    frame_height, frame_width = view.frame.grey.shape
    displayed_faces = []
    for face in view.faces:
        box = face.box.scale_coordinates(image.shape[1] / frame_width, len(image) / frame_height)
        if view.is_local_camera:
            box = box.flip_horizontally(image)
        displayed_faces.append(DisplayedFace(processor, view, face, replace(box, x=box.x + left, y=box.y + top)))
    return sorted(displayed_faces, key=lambda displayed_face: displayed_face.box.centre)
