"""The interface through which a session reads frames from video files, cameras, streams and plain iterables."""

from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from livefaces.media.transforms import FrameTransform
from livefaces.types import Frame

if TYPE_CHECKING:
    from livefaces.media.video import Video


@runtime_checkable
class FrameSource(Protocol):
    """A source of frames for a session. The defaults describe a source that is not live."""

    label: str  # the name of the source in messages and results, with any credentials redacted
    # The geometric transform (stretch, downscale, mirror, rotation) that the source has already applied to its frames.
    transform: FrameTransform
    # The message that explains why part of a file could not be read; set by the time the source ends.
    warning: str | None = None
    is_live: bool = False  # whether frames arrive in real time, and are dropped if they are not read in time

    # A session reads `is_file`, `error_message`, `current_time` and `is_lost` only if `is_live` is true.
    is_file: bool = False  # whether the live source is a file that is played in real time
    # The message that explains why no frames arrive, or None if the cause is unknown.
    error_message: str | None = None

    @property
    def current_time(self) -> float:
        """The present time in seconds, on the same clock as `Frame.time`."""
        return 0.0

    @property
    def is_lost(self) -> bool:
        """Whether frames have stopped arriving."""
        return False

    @property
    def video(self) -> Video | None:
        """The video file, if the source yields every frame of one."""
        return None

    def poll_frames(self) -> Generator[Frame | None]:
        """Yield frames until the source ends. A live source never blocks: it yields None if it has no new frame."""

    def set_frame_listener(self, listener: Callable[[], object]) -> None:
        """Have a live source call `listener`, from any thread, when it has a new frame or has ended."""
        return


class IterableSource(FrameSource):
    """A `FrameSource` adapter for a plain iterable of frames, which may have its own `label` and `warning`."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self.label = getattr(frames, "label", "frames")
        self.transform = FrameTransform()
        self._frames = frames

    def poll_frames(self) -> Generator[Frame | None]:
        yield from self._frames
        self.warning = getattr(self._frames, "warning", None)


def to_frame_source(source: FrameSource | Iterable[Frame]) -> FrameSource:
    """Return `source` itself if it is a `FrameSource`, and otherwise wrap it in an `IterableSource`."""
    return source if isinstance(source, FrameSource) else IterableSource(source)
