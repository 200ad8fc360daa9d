"""Live sources: a background thread keeps only the latest frame, and reconnects after a failure."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from livefaces.addresses import redact_address, redact_text
from livefaces.config import CameraConfig, Config, check_password_escaping
from livefaces.errors import UnreadableError, UsageError, format_error
from livefaces.media.camera import is_camera, read_camera_frames, request_camera_permission
from livefaces.media.frame_dropping import FrameDropper
from livefaces.media.source import FrameSource
from livefaces.media.stream import (
    OPEN_TIMEOUT_SECONDS,
    STALL_SECONDS,
    is_finite_recording,
    is_stream,
    open_stream,
    pace_frames,
    read_live_frames,
)
from livefaces.media.tls import create_tls_context
from livefaces.media.transforms import FrameTransform
from livefaces.media.video import open_video_file
from livefaces.types import Frame

# The number of typical frame intervals without a frame after which a slow source counts as disconnected.
MAX_MISSED_FRAME_INTERVALS = 2.5
# The number of recent frame intervals from which a source's typical frame interval is estimated.
FRAME_INTERVAL_HISTORY_LENGTH = 8
INITIAL_STREAM_INTERVAL_SECONDS = 6.0  # the frame interval that is assumed for a stream until it has been measured

# The inactivity time after which a reader thread is abandoned and replaced. It exceeds every I/O timeout.
READER_HANG_TIMEOUT_SECONDS = 2 * OPEN_TIMEOUT_SECONDS + 5
# The time that `close` waits for a reader thread that is blocked in a driver, before abandoning the thread.
READER_JOIN_TIMEOUT_SECONDS = 0.2
SNAPSHOT_POLL_INTERVAL_SECONDS = 0.1  # the delay between requests to an address that returns a single image
# The reconnection delay after each consecutive failure; the last delay repeats.
# Cameras lock out clients that retry too often.
RETRY_DELAYS_SECONDS = (0.5, 0.5, 1.0, 1.0, 2.0, 2.0, 5.0)


class LiveSource(AbstractContextManager["LiveSource"], FrameSource):
    """A camera, a stream, or a file played in real time. A reader thread keeps the latest frame, so none queue up."""

    is_live = True

    def __init__(self, source: str, transform: FrameTransform, certificate: str | None = None, *, wait: bool) -> None:
        """Start the reader thread. If `wait` is true, block until the first frame or raise `UnreadableError`."""
        now = time.monotonic()
        self.label = redact_address(source)
        self.transform = transform
        # A file ends instead of reconnecting, and its frame times are positions in the file.
        self.is_file = not (is_camera(source) or is_stream(source))
        self.has_ended = False
        self.error_message: str | None = None
        self.warning: str | None = None
        # The arrival time of the latest frame, on the `time.monotonic` clock.
        self.last_frame_time = now

        self._source = source
        self._certificate = certificate
        self._requires_first_frame = wait
        self._has_received_frame = False
        self._latest_frame: Frame | None = None
        self._frame_indices = count()
        self._frame_dropper = FrameDropper()
        self._frame_listener: Callable[[], object] = lambda: None
        self._start_time = now  # the `time.monotonic` value that corresponds to frame time 0
        self._last_reader_activity_time = now
        initial_frame_interval = INITIAL_STREAM_INTERVAL_SECONDS if is_stream(source) else STALL_SECONDS
        self._frame_intervals = deque(
            [initial_frame_interval] * FRAME_INTERVAL_HISTORY_LENGTH, maxlen=FRAME_INTERVAL_HISTORY_LENGTH
        )
        self._frame_or_end_condition = threading.Condition()
        self._reader_thread: threading.Thread | None = None
        self._start_reader_thread()
        if wait:
            self._wait_for_first_frame()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        """Yield the latest frame repeatedly until a file ends or the source is closed. Block while `is_lost`."""
        while not self.has_ended or self._latest_frame:
            if frame := self.read_latest_frame(STALL_SECONDS):
                yield frame

    @property
    def current_time(self) -> float:
        """The present time in seconds, on the same clock as `Frame.time`."""
        return time.monotonic() - self._start_time

    @property
    def is_lost(self) -> bool:
        """Whether the first connection has failed, or no frame has arrived for much longer than usual."""
        with self._frame_or_end_condition:
            if not self._has_received_frame:
                return self.error_message is not None
            # Use the second-longest frame interval, because the longest may have been a stall.
            typical_frame_interval = sorted(self._frame_intervals)[-2]
            if typical_frame_interval == INITIAL_STREAM_INTERVAL_SECONDS and self.error_message:
                typical_frame_interval = 0  # the stream reported an error, so do not assume that it is only slow
            seconds_since_last_frame = time.monotonic() - max(self.last_frame_time, self._frame_dropper.last_drop_time)
            frame_timeout_seconds = max(STALL_SECONDS, MAX_MISSED_FRAME_INTERVALS * typical_frame_interval)
            return not self.is_file and seconds_since_last_frame > frame_timeout_seconds

    def poll_frames(self) -> Generator[Frame | None]:
        """Yield the latest frame without blocking, or None if there is no new frame, until the source ends."""
        while not self.has_ended:
            yield self.read_latest_frame(0)
        if final_frame := self.read_latest_frame(0):
            yield final_frame

    def set_frame_listener(self, listener: Callable[[], object]) -> None:
        self._frame_listener = listener

    def read_latest_frame(self, timeout: float) -> Frame | None:
        """Return the latest frame that has not been returned yet, or None if none arrives within `timeout` seconds."""
        with self._frame_or_end_condition:
            self._frame_or_end_condition.wait_for(lambda: self._latest_frame or self.has_ended, timeout)
            frame = self._latest_frame
            self._latest_frame = None
            reader_inactive_seconds = time.monotonic() - self._last_reader_activity_time
            if not (self.is_file or self.has_ended) and reader_inactive_seconds > READER_HANG_TIMEOUT_SECONDS:
                self.error_message = f"no answer within {READER_HANG_TIMEOUT_SECONDS:.0f} s"
                self._start_reader_thread()
        return frame

    def close(self) -> None:
        """Stop the reader thread and discard any unread frame."""
        reader_thread = self._reader_thread
        self._reader_thread = None
        self._latest_frame = None
        self._mark_ended()
        if reader_thread and reader_thread is not threading.current_thread():
            reader_thread.join(READER_JOIN_TIMEOUT_SECONDS)

    def _wait_for_first_frame(self) -> None:
        try:
            with self._frame_or_end_condition:
                self._frame_or_end_condition.wait_for(
                    lambda: self._has_received_frame or self.has_ended, READER_HANG_TIMEOUT_SECONDS
                )
        finally:
            if not self._has_received_frame:
                self.close()
        if not self._has_received_frame:
            source_name = f"camera {self.label}" if is_camera(self._source) else self.label
            raise UnreadableError(f"{source_name}: {self.error_message or 'gives no picture'}")

    def _start_reader_thread(self) -> None:
        self._last_reader_activity_time = time.monotonic()
        self._reader_thread = threading.Thread(target=self._run_reader_loop, name=f"reading {self.label}", daemon=True)
        self._reader_thread.start()

    def _is_current_reader(self) -> bool:
        """Return whether the calling thread is still the reader, and was not replaced or stopped by `close`."""
        return self._reader_thread is threading.current_thread()

    def _run_reader_loop(self) -> None:
        """Publish frames and reconnect with backoff, until the source ends or this thread is no longer the reader."""
        consecutive_failures = 0
        while self._is_current_reader():
            try:
                with closing(self._connect_and_read_frames()) as frames:
                    for frame in frames:
                        if not self._is_current_reader():
                            return
                        self._publish_frame(frame)
                        consecutive_failures = 0
                reconnect_delay = SNAPSHOT_POLL_INTERVAL_SECONDS
            except Exception as error:  # drivers raise many exception types, and reconnecting handles all of them
                if not self._is_current_reader():
                    return
                self.error_message = redact_text(format_error(error))
                reconnect_delay = RETRY_DELAYS_SECONDS[min(consecutive_failures, len(RETRY_DELAYS_SECONDS) - 1)]
                consecutive_failures += 1
            if self.is_file or (self._requires_first_frame and not self._has_received_frame):
                self._mark_ended()
                return
            with self._frame_or_end_condition:
                self._last_reader_activity_time = time.monotonic()
                self._frame_or_end_condition.wait_for(lambda: self.has_ended, reconnect_delay)

    def _connect_and_read_frames(self) -> Generator[Frame]:
        """Open the source once, and yield its transformed frames until that connection ends."""
        if is_camera(self._source):
            with closing(read_camera_frames(self._source, self.transform.size)) as frames:
                yield from map(self.transform.transform_frame, frames)
            return
        if is_stream(self._source):
            video = open_stream(self._source, self.label, self.transform, self._certificate)
        else:
            video = open_video_file(self._source, self.transform)
        with video:
            self.is_file = self.is_file or (not self._has_received_frame and is_finite_recording(video))
            self._frame_dropper = FrameDropper()
            if self.is_file:
                yield from pace_frames(video, speed=1)
                self.warning = video.warning
            else:
                yield from read_live_frames(video, self._frame_dropper)

    def _publish_frame(self, frame: Frame) -> None:
        """Assign `frame` its index and time, store it as the latest frame, and notify the waiting threads."""
        with self._frame_or_end_condition:
            now = time.monotonic()
            if not self._has_received_frame and (self._requires_first_frame or self.is_file):
                self._start_time = now
            self._frame_intervals.append(now - self.last_frame_time)
            self.last_frame_time = now
            self._last_reader_activity_time = now
            self._has_received_frame = True
            self.error_message = None
            frame_time = frame.time if self.is_file else self.current_time
            self._latest_frame = replace(frame, index=next(self._frame_indices), time=frame_time)
            self._frame_or_end_condition.notify_all()
        self._frame_listener()

    def _mark_ended(self) -> None:
        with self._frame_or_end_condition:
            self.has_ended = True
            self._frame_or_end_condition.notify_all()
        self._frame_listener()


def open_camera(
    source: int | str | Path = 0,
    *,
    rotate: int = 0,
    stretch: float = 1,
    size: str | tuple[int, int] | None = None,
    certificate: str | Path | None = None,
    wait: bool = True,
) -> LiveSource:
    """Start reading `source`: a camera number, a device path, a stream address or a video file. Use it in `with`.

    If no first frame arrives, raise `UnreadableError`. With `wait=False`, the source is instead reported as lost and
    is retried in the background.
    """
    if not isinstance(source, int | str | Path):
        raise UsageError(
            "source must be a camera number, a device path, a stream address or a video file, "
            f"not {type(source).__name__}"
        )
    source = str(source)
    transform = FrameTransform.from_settings(rotate, stretch, size)
    certificate = Config(certificate=certificate).certificate  # type: ignore[arg-type]
    check_password_escaping(source)
    if is_camera(source):
        request_camera_permission(source, wait=wait)
    elif is_stream(source) and certificate:
        create_tls_context(certificate)  # fails early if the certificate file is invalid
    return LiveSource(source, transform, certificate, wait=wait)


def get_camera_names(cameras: Sequence[CameraConfig]) -> list[str]:
    """Return the name of each of `cameras`, or its redacted source if it has none. Duplicates raise `UsageError`."""
    camera_names = [camera.name or redact_address(camera.source) for camera in cameras]
    if duplicate_name := next((name for name in camera_names if camera_names.count(name) > 1), None):
        raise UsageError(f"{duplicate_name} is given twice; list each camera once")
    return camera_names


@contextmanager
def open_cameras(config: Config, sources: Sequence[str] = ()) -> Iterator[dict[str, LiveSource]]:
    """Open `sources`, or all cameras in `config` if it is empty, and yield them by name for a `Session`.

    A single unnamed source that is offline raises an error. A named camera, or one of several, only sets `is_lost`.
    """
    cameras = config.resolve_cameras(sources)
    with ExitStack() as exit_stack:
        sources_by_name = {}
        for name, camera in zip(get_camera_names(cameras), cameras, strict=True):
            can_reconnect = is_camera(camera.source) or is_stream(camera.source)
            may_start_offline = can_reconnect and (camera.name or len(cameras) > 1)
            sources_by_name[name] = exit_stack.enter_context(
                open_camera(**camera.open_arguments, wait=not may_start_offline)
            )
        yield sources_by_name
