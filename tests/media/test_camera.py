"""Tests for local cameras, with a fake capture modelled on OpenCV's cap_v4l.cpp and cap_avfoundation_mac.mm."""

import threading
import time
from itertools import chain, count, islice, repeat
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from livefaces import Config, LivefacesError
from livefaces.app.cli import doctor
from livefaces.media import camera, live_source
from livefaces.media.live_source import open_camera
from tests.support.program import wait_until

READ_FAILURE = None
BLACK_LEVEL = 0


class FakeWebcam:
    """A fake webcam at index 0. `create_grey_levels()` yields each frame's uniform grey level, or `READ_FAILURE`."""

    def __init__(self):
        self.create_grey_levels = lambda: count(1)
        self.is_plugged_in = True
        self.total_open_count = 0
        self.active_capture_count = 0
        self.permission = "granted"

    def open_capture(self, source, backend):
        # macOS requests camera permission only from the main thread, and opening fails before the user answers.
        if self.permission == "not asked" and threading.current_thread() is threading.main_thread():
            self.permission = "asking"
            threading.Timer(0.1, setattr, (self, "permission", "granted")).start()
        is_available = self.is_plugged_in and self.permission == "granted" and not self.active_capture_count
        return FakeCapture(self, is_open=source == 0 and is_available)


class FakeCapture:
    """A fake `cv2.VideoCapture` that returns frames of 640×480, or up to 1280×720 if MJPEG is requested."""

    def __init__(self, webcam, is_open):
        self.webcam = webcam
        self.is_open = is_open
        self.grey_levels = iter(webcam.create_grey_levels())
        self.properties = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480, cv2.CAP_PROP_FOURCC: 0}
        webcam.total_open_count += is_open
        webcam.active_capture_count += is_open

    def isOpened(self):
        return self.is_open

    def set(self, property_id, value):
        self.properties[property_id] = value

    def read(self):
        time.sleep(0.005)
        width, height, fourcc = self.properties.values()
        grey_level = next(self.grey_levels, READ_FAILURE)
        if grey_level is READ_FAILURE or not self.webcam.is_plugged_in:
            return False, None
        is_high_resolution = width > 640 and fourcc == cv2.VideoWriter.fourcc(*"MJPG")
        frame_shape = (min(height, 720), min(width, 1280), 3) if is_high_resolution else (480, 640, 3)
        return True, np.full(frame_shape, grey_level % 256, np.uint8)

    def release(self):
        self.webcam.active_capture_count -= self.is_open
        self.is_open = False


@pytest.fixture
def webcam(monkeypatch):
    """Install a `FakeWebcam` on a simulated Linux system, and shorten the timeouts."""
    webcam = FakeWebcam()
    monkeypatch.setattr(cv2, "VideoCapture", webcam.open_capture)
    monkeypatch.setattr(camera, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(camera, "FROZEN_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(camera, "READ_RETRY_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(live_source, "RETRY_DELAYS_SECONDS", [0.02])
    monkeypatch.setattr(live_source, "STALL_SECONDS", 0.1)
    yield webcam
    wait_until(lambda: not webcam.active_capture_count)


def test_first_open_on_macos_waits_for_permission(webcam, monkeypatch):
    monkeypatch.setattr(camera, "sys", SimpleNamespace(platform="darwin"))
    webcam.permission = "not asked"
    with open_camera(0) as camera_source:
        assert camera_source.read_latest_frame(5)
    wait_until(lambda: not webcam.active_capture_count)
    webcam.permission = "denied"
    monkeypatch.setattr(camera, "PERMISSION_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(LivefacesError, match="Privacy & Security"):
        open_camera(0)


def test_failed_reads_and_black_frames_are_tolerated_during_warm_up(webcam):
    # The black frames last longer than `FROZEN_TIMEOUT_SECONDS`.
    webcam.create_grey_levels = lambda: chain([READ_FAILURE] * 3, [BLACK_LEVEL] * 30, count(1))
    with open_camera(0) as camera_source:
        wait_until(lambda: camera_source.read_latest_frame(5).grey.any())
        assert webcam.total_open_count == 1


def test_camera_without_frames_raises_error(webcam, monkeypatch):
    monkeypatch.setattr(camera, "WARM_UP_TIMEOUT_SECONDS", 0.05)
    webcam.create_grey_levels = list
    with pytest.raises(LivefacesError, match="camera 0: opens, but gives no picture"):
        open_camera(0)
    assert next(doctor._check_cameras(Config())) == ("PROBLEM", "Camera 0", "opens, but gives no picture")


def test_frozen_image_raises_error(webcam):
    webcam.create_grey_levels = lambda: chain([1, 2], repeat(3))
    received_grey_levels = []
    with pytest.raises(LivefacesError, match="frozen"):
        received_grey_levels.extend(frame.grey[0, 0] for frame in camera.read_camera_frames("0", None))
    assert received_grey_levels == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "expected_shape"),
    [
        ({}, (720, 1280)),
        ({"size": "640x480"}, (480, 640)),
        ({"size": (320, 240)}, (240, 320)),
        ({"size": "640x480", "stretch": 0.5, "rotate": 90}, (320, 480)),
    ],
)
def test_size_stretch_and_rotate_options_set_frame_shape(webcam, options, expected_shape):
    with open_camera(0, **options) as camera_source:
        grey_and_colour_shapes = [(frame.grey.shape, frame.image.shape) for frame in islice(camera_source, 2)]
        assert grey_and_colour_shapes == [(expected_shape, (*expected_shape, 3))] * 2


def test_camera_reconnects_each_time_it_is_plugged_in(webcam):
    webcam.is_plugged_in = False
    with open_camera(0, wait=False) as camera_source:
        for _ in range(2):
            wait_until(lambda: camera_source.is_lost and "no such camera" in (camera_source.error_message or ""))
            webcam.is_plugged_in = True
            wait_until(lambda: not camera_source.is_lost and camera_source.error_message is None)
            assert camera_source.read_latest_frame(5)
            webcam.is_plugged_in = False
    assert list(camera_source) == []


def test_doctor_reports_actual_resolution_and_frame_rate(webcam):
    ((check_status, check_name, check_details),) = doctor._check_cameras(Config(size="1920x1080"))
    assert (check_status, check_name) == ("ok", "Camera 0")
    assert check_details.startswith("1280x720, ")
    assert "frames a second" in check_details


@pytest.mark.parametrize("options", [{"source": []}, {"rotate": 45}, {"stretch": 0}, {"size": "large"}])
def test_invalid_argument_is_rejected(options):
    with pytest.raises(LivefacesError):
        open_camera(**options)
