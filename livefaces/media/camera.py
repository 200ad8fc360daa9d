"""Local cameras, read through `cv2.VideoCapture`."""

import logging
import sys
import time
from collections.abc import Generator

import cv2
import numpy as np

from livefaces.errors import UnreadableError
from livefaces.types import Frame

# The default (width, height) in pixels, which nearly every webcam supports at its full frame rate. Linux uses 640×480
# if no size is requested.
DEFAULT_CAPTURE_SIZE = (1280, 720)

PERMISSION_TIMEOUT_SECONDS = 30.0  # time for the user to read and answer the macOS permission dialog
# The number of attempts to open the camera within `PERMISSION_TIMEOUT_SECONDS`.
PERMISSION_POLL_COUNT = 60
# The time for which reads may fail before the first frame. A Mac's camera needs over a second to start.
WARM_UP_TIMEOUT_SECONDS = 5.0
FROZEN_TIMEOUT_SECONDS = 2.0  # maximum time without a new image, once the image has changed at least once
# The maximum time without a new image for a camera whose image has never changed; the camera may be warming up, in the
# dark, or virtual.
STATIC_IMAGE_TIMEOUT_SECONDS = 60.0
# The delay after a camera read that gave no new image. Such a read may return immediately, causing a busy loop.
READ_RETRY_DELAY_SECONDS = 0.03

log = logging.getLogger(__name__)


class CameraOpenError(UnreadableError):
    """The camera cannot be opened: it is missing or in use, or access is denied."""


def is_camera(source: str) -> bool:
    """Return whether `source` is a local camera's number or device path."""
    return (source.isdecimal() and len(source) < 4) or source.startswith(("/dev/video", "/dev/v4l"))


def request_camera_permission(source: str, *, wait: bool) -> None:
    """Trigger the macOS permission dialog for `source` and, if `wait` is true, block until access is granted.

    macOS shows the dialog only if the main thread opens the camera, and opening fails while the dialog is showing.
    The wait ends after `PERMISSION_TIMEOUT_SECONDS` at the latest.
    """
    if sys.platform != "darwin" or _can_open_camera(source) or not wait:
        return
    log.warning("waiting for camera %s; if macOS asks whether to allow it, say yes", source)
    deadline = time.monotonic() + PERMISSION_TIMEOUT_SECONDS
    while time.monotonic() < deadline and not _can_open_camera(source):
        time.sleep(PERMISSION_TIMEOUT_SECONDS / PERMISSION_POLL_COUNT)


def read_camera_frames(source: str, size: tuple[int, int] | None) -> Generator[Frame]:
    """Yield frames from the camera `source`, requesting `size`, and raise `UnreadableError` when the camera fails.

    The caller assigns the final index and time of each frame.
    """
    capture = _open_capture(source, size or DEFAULT_CAPTURE_SIZE)
    previous_thumbnail = None
    has_image_changed = False
    last_read_time = last_change_time = time.monotonic()
    try:
        while True:
            has_image, image = capture.read()
            now = time.monotonic()
            if not has_image:
                if previous_thumbnail is None:
                    if now - last_read_time > WARM_UP_TIMEOUT_SECONDS:
                        raise UnreadableError("opens, but gives no picture")
                elif now - last_read_time > FROZEN_TIMEOUT_SECONDS:
                    raise UnreadableError("stopped sending frames; check that it is plugged in")
                time.sleep(READ_RETRY_DELAY_SECONDS)
                continue
            last_read_time = now

            # An unplugged camera can repeat its last frame indefinitely, whereas sensor noise makes real frames differ.
            thumbnail = image[::8, ::8].copy()
            if previous_thumbnail is None or not np.array_equal(thumbnail, previous_thumbnail):
                has_image_changed = previous_thumbnail is not None
                previous_thumbnail = thumbnail
                last_change_time = now
                yield Frame.of(image, 0, now)
                continue

            frozen_image_timeout_seconds = FROZEN_TIMEOUT_SECONDS if has_image_changed else STATIC_IMAGE_TIMEOUT_SECONDS
            if now - last_change_time > frozen_image_timeout_seconds:
                raise UnreadableError("its picture is frozen; check that it is plugged in")
            if not has_image_changed:
                yield Frame.of(image, 0, now)
            time.sleep(READ_RETRY_DELAY_SECONDS)
    finally:
        capture.release()


def _create_capture(source: str) -> cv2.VideoCapture:
    # The default backend on Windows can take minutes to open a camera.
    backend = {"win32": cv2.CAP_DSHOW, "linux": cv2.CAP_V4L2}.get(sys.platform, cv2.CAP_ANY)
    if source.isdecimal():
        return cv2.VideoCapture(int(source), backend)
    return cv2.VideoCapture(source, backend)


def _can_open_camera(source: str) -> bool:
    capture = _create_capture(source)
    is_open = capture.isOpened()
    capture.release()
    return is_open


def _open_capture(source: str, size: tuple[int, int]) -> cv2.VideoCapture:
    """Open the camera `source` and request frames of `size` (width, height), or raise `CameraOpenError`."""
    capture = _create_capture(source)
    if not capture.isOpened():
        is_macos = sys.platform == "darwin"
        permission_hint = ", or not allowed in System Settings > Privacy & Security > Camera" if is_macos else ""
        raise CameraOpenError(
            f"no such camera, or it is in use{permission_hint}; give another number (`livefaces doctor` lists them), "
            "a stream address or a video file, or try `livefaces demo`"
        )
    width, height = size
    size_properties = [(cv2.CAP_PROP_FRAME_WIDTH, width), (cv2.CAP_PROP_FRAME_HEIGHT, height)]
    # Request MJPEG, because USB 2 carries uncompressed 720p at only 10 frames per second.
    format_property = (cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
    properties_by_platform = {
        "linux": [format_property, *size_properties],  # V4L2 needs the pixel format set before the size
        "win32": [*size_properties, format_property],  # DirectShow needs the pixel format set after the size
    }
    for property_id, property_value in properties_by_platform.get(sys.platform, size_properties):
        capture.set(property_id, property_value)
    return capture
