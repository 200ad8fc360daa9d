"""The `Output` interface, and the frame results and source events that a session passes to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import cv2

from livefaces.media.camera import is_camera
from livefaces.media.video import Video
from livefaces.outputs.drawing import Captions, draw_faces, draw_ignored_areas
from livefaces.redaction.mask import Mask
from livefaces.tracking.tracker import Tracker
from livefaces.tracking.visit import Origin, Visit, VisitEvent, VisitNames
from livefaces.tracking.visit_tracker import VisitTracker
from livefaces.types import Box, Face, Frame, Image

# `still-lost` is emitted when the error changes while the source remains disconnected.
SourceEventKind = Literal["lost", "still-lost", "back", "ended"]


@dataclass(frozen=True, eq=False)
class View:
    """One frame and the results of its analysis."""

    origin: Origin
    frame: Frame
    faces: list[Face]
    # The regions of the frame to blur, computed from the current and earlier frames only.
    mask: Mask | None = field(repr=False)
    # `tracker` and `visit_tracker` are shared objects, not copies: processing the next frame mutates them.
    tracker: Tracker = field(repr=False)
    visit_tracker: VisitTracker = field(repr=False)
    # The visit (one person's continuous presence) of each of `faces`, by track id.
    visits: dict[int | None, Visit]
    # The source video file if it is read frame by frame, and otherwise None.
    video_file: Video | None = field(default=None, repr=False)
    ignored_boxes: list[Box] = field(default_factory=list)

    @property
    def is_local_camera(self) -> bool:
        """Whether the frame is from a camera attached to this machine, whose preview users expect to be mirrored."""
        return not self.video_file and is_camera(self.origin.source)

    @cached_property
    def picture(self) -> Image:
        """The frame with boxes and names, blurred if `mask` is set.

        It is rendered on first access and cached, so copy it before drawing on it.
        """
        return replace(self, ignored_boxes=[]).for_screen()

    def for_screen(
        self, *, mirrored: bool = False, captions: Captions | None = None, size: tuple[int, int] | None = None
    ) -> Image:
        """Render a new image like `picture`, with `ignored_boxes` outlined.

        Text is drawn after the image is resized to `size` (width, height) and `mirrored`, so it stays readable.
        """
        # Draw on a copy, because enrolling a face may still need the unannotated frame.
        image = self.frame.image.copy()
        faces = self.faces
        if self.mask:
            self.mask.blur_image(image)
            faces = self.mask.faces
        scale_x = size[0] / image.shape[1] if size else 1
        scale_y = size[1] / image.shape[0] if size else 1
        if size:
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale_y <= 0.5 else cv2.INTER_LINEAR)
        if mirrored:
            image = cv2.flip(image, 1)

        def transform_box(box: Box) -> Box:
            scaled_box = box.scale_coordinates(scale_x, scale_y)
            return scaled_box.flip_horizontally(image) if mirrored else scaled_box

        draw_ignored_areas(image, map(transform_box, self.ignored_boxes))
        draw_faces(image, [replace(face, box=transform_box(face.box)) for face in faces], captions)
        return image


@dataclass(frozen=True)
class SourceEvent:
    """A camera has disconnected or reconnected, or a file has ended. `problem` is the error message, if known."""

    kind: SourceEventKind
    origin: Origin
    time: float
    problem: str | None = None

    @property
    def message(self) -> str:
        status_text = {"back": "the picture is back", "ended": "ended"}.get(self.kind, "no picture, reconnecting")
        return f"{status_text} ({self.problem})" if self.problem else status_text


class Output:
    """Base class for the consumers of a session's frames and events. Override the callbacks that you need.

    A session enters the output as a context manager, calls it from one thread, and always exits it. The callbacks
    block frame processing, so slow work belongs in a separate thread.
    """

    is_done = False  # An output sets `is_done` to True to end the session.
    # The store of the person names assigned to visits. Only an output that saves visits provides one.
    visit_names: VisitNames | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass

    def on_frame(self, view: View) -> None:
        """Handle an analysed frame."""

    def on_idle(self, origin: Origin, time: float) -> None:
        """Handle a poll in which a live source had no new frame. `time` is on the same clock as the frame times."""

    def on_visit(self, event: VisitEvent) -> None:
        """Handle the arrival, identification or departure of a person."""

    def on_source(self, event: SourceEvent) -> None:
        """Handle the disconnection or reconnection of a camera, or the end of a file."""


@dataclass(eq=False)
class OnCamera(Output):
    """A wrapper that makes a session send `output` only the frames and events of `camera`."""

    camera: str
    output: Output


def select_outputs(outputs: Iterable[Output], camera: str | None = None) -> Iterator[Output]:
    """Yield the `outputs` that subscribe to `camera`, or all of them if it is None, with `OnCamera` unwrapped."""
    for output in outputs:
        if not isinstance(output, OnCamera):
            yield output
        elif camera in (None, output.camera):
            yield output.output
