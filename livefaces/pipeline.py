"""The public entry point for identifying faces in frames and photos."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

from livefaces.config import Config
from livefaces.errors import LivefacesError, UsageError
from livefaces.gallery.trainer import Trainer
from livefaces.recognition.recogniser import Recogniser
from livefaces.tracking.tracker import Tracker
from livefaces.types import Face, Frame

log = logging.getLogger(__name__)


class RecogniserProvider(Protocol):
    """An object with a `recogniser`, such as a `Pipeline`. A `Session` reads the property again for every frame."""

    @property
    def recogniser(self) -> Recogniser: ...


class Pipeline(Tracker):
    """A face identification pipeline for consecutive video frames (`process`) and for photos (`identify`)."""

    def __init__(self, recogniser: Recogniser) -> None:
        super().__init__(recogniser, recogniser.config.ignore)
        self._previous_frame_time: float | None = None

    @classmethod
    def from_gallery(cls, gallery: str | Path, config: Config | None = None) -> Self:
        """Load the model of the `gallery` directory, retraining it first if the directory's contents have changed."""
        trainer = Trainer(replace(config or Config(), gallery=gallery))  # type: ignore[arg-type]
        if not trainer.gallery.root.is_dir():
            raise LivefacesError(f"there is no gallery folder {trainer.gallery.root.absolute()}")
        return cls(trainer.refresh_recogniser())

    def process(self, frame: Frame) -> list[Face]:
        """Return the tracked and identified faces in `frame`, whose time must be later than the previous frame's."""
        if not isinstance(frame, Frame):
            raise UsageError(
                f"process takes a Frame, not {type(frame).__name__}; wrap an image with Frame.of(image, index, time)"
            )
        if frame.time == self._previous_frame_time:
            log.warning(f"two frames have the same Frame.time, {frame.time}; tracking needs it to rise")
        self._previous_frame_time = frame.time
        return super().process(frame)
