"""Tests for network cameras, with HTTP servers and a real RTSP server on the loopback interface."""

import io
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import av
import pytest

from livefaces import LivefacesError
from livefaces.media import frame_dropping, live_source, stream
from livefaces.media.images import encode_jpeg
from livefaces.media.live_source import open_camera
from tests.support.loopback import LoopbackServer, MjpegCamera, SilentHandler, find_free_port
from tests.support.program import wait_until
from tests.support.scenes import render_scene

SMALL_IMAGE = render_scene(shape=(48, 64))
needs_rtsp_server = pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg"
)


class CallbackHandler(SilentHandler):
    """A request handler that passes itself to its server's `handle_get` callback."""

    def do_GET(self):
        with suppress(OSError, av.FFmpegError):
            self.server.handle_get(self)

    def send_ok_headers(self, content_type, content_length=None):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        if content_length:
            self.send_header("Content-Length", str(content_length))
        self.end_headers()

    def send_body(self, content_type, body):
        """Send a complete response, with a Content-Length header."""
        self.send_ok_headers(content_type, len(body))
        self.wfile.write(body)


def create_http_server(handle_get):
    server = LoopbackServer(CallbackHandler)
    server.handle_get = handle_get
    return server


def encode_video(frame_count, container_format="mp4", **container_options):
    """Return the bytes of an H.264 video with `frame_count` copies of `SMALL_IMAGE`."""
    output_buffer = io.BytesIO()
    with av.open(output_buffer, "w", container_format, container_options) as container:
        video_stream = container.add_stream("libx264", 25, {"g": "5"}, width=64, height=48)
        for _ in range(frame_count):
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(SMALL_IMAGE, "bgr24")))
        container.mux(video_stream.encode(None))
    return output_buffer.getvalue()


@pytest.fixture(autouse=True)
def shorten_retry_delays(monkeypatch):
    monkeypatch.setattr(live_source, "RETRY_DELAYS_SECONDS", [0.05])


@pytest.mark.slow
def test_slow_consumer_receives_latest_frame():
    with (
        MjpegCamera(lambda time: SMALL_IMAGE, 50) as camera,
        open_camera(camera.address.replace("http", "HTTP")) as camera_source,
    ):
        first_frame = camera_source.read_latest_frame(5)
        wait_until(lambda: camera_source.current_time > first_frame.time + 1)
        assert camera_source.read_latest_frame(5).index > first_frame.index + 3


def test_live_mp4_reconnects_and_complete_file_ends():
    fragmented_mp4 = encode_video(10, movflags="frag_keyframe+empty_moov")
    connection_counter = count()

    def handle_get(request):
        if request.path == "/file.mp4":
            return request.send_body("video/mp4", fragmented_mp4)
        next(connection_counter)
        request.send_ok_headers("video/mp4")
        return request.wfile.write(fragmented_mp4)

    with create_http_server(handle_get) as server:
        with open_camera(server.address + "api/stream.mp4") as camera_source:
            wait_until(lambda: camera_source.read_latest_frame(5).index > 12)
            assert not camera_source.is_file and next(connection_counter) >= 2
        with open_camera(server.address + "file.mp4") as camera_source:
            assert wait_until(lambda: camera_source.has_ended) and camera_source.is_file


@pytest.mark.parametrize("path", ["snapshot.jpg", "cgi-bin/snapshot.cgi?channel=1"])
def test_snapshot_address_is_polled_repeatedly(path):
    brightness_offsets = count(0, 10)
    with (
        create_http_server(
            lambda request: request.send_body("image/jpeg", encode_jpeg(SMALL_IMAGE + next(brightness_offsets) % 100))
        ) as server,
        open_camera(server.address + path) as camera_source,
    ):
        assert len({frame.grey[0, 0] for frame in islice(camera_source, 3)}) > 1
        assert not camera_source.is_file and camera_source.error_message is None


def test_authentication_error_is_reported_without_password():
    with create_http_server(lambda request: request.send_body("image/jpeg", encode_jpeg(SMALL_IMAGE))) as server:
        camera_url = server.address + "snapshot.jpg?loginpas=hunter2"
        with open_camera(camera_url) as camera_source:
            server.handle_get = lambda request: request.send_error(401)
            assert wait_until(lambda: camera_source.error_message) == "the user name or password was refused (401)"
        with pytest.raises(LivefacesError, match="401") as error_info:
            open_camera(camera_url)
    assert "hunter2" not in camera_source.label + str(error_info.value)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.slow
def test_unresponsive_camera_times_out_and_is_lost(scheme, monkeypatch):
    monkeypatch.setattr(stream, "OPEN_TIMEOUT_SECONDS", 0.6)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        camera_url = f"{scheme}://127.0.0.1:{unresponsive_socket.getsockname()[1]}/live"
        with open_camera(camera_url, wait=False) as camera_source:
            assert wait_until(lambda: camera_source.error_message) == "no answer within 1 s" and camera_source.is_lost


@pytest.mark.slow
def test_low_frame_rate_camera_is_not_lost_between_frames(monkeypatch):
    for patched_module in live_source, stream:
        monkeypatch.setattr(patched_module, "STALL_SECONDS", 0.2)
    with MjpegCamera(lambda time: SMALL_IMAGE, 2.5) as camera, open_camera(camera.address) as camera_source:
        while not (
            (frame := camera_source.read_latest_frame(0))
            and frame.index > live_source.FRAME_INTERVAL_HISTORY_LENGTH + 1
        ):
            assert not camera_source.is_lost
            time.sleep(0.05)


@contextmanager
def run_subprocess(*command):
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_rtsp_server(port, password, clip_path, extra_config=""):
    """Run the RTSP server mediamtx, with FFmpeg publishing `clip_path` in a loop. Only readers need `password`."""
    disabled_protocols_yaml = "".join(f"{protocol}: false\n" for protocol in ("rtmp", "hls", "webrtc", "srt"))
    Path("mediamtx.yml").write_text(
        f"{disabled_protocols_yaml}{extra_config}rtspAddress: 127.0.0.1:{port}\n"
        "rtspTransports: [tcp]\npaths: {door: }\nauthInternalUsers:\n"
        "- {user: any, permissions: [{action: publish}]}\n"
        f"- {{user: me, pass: {password}, permissions: [{{action: read}}]}}\n"
    )

    def is_listening():
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", port)) == 0

    with run_subprocess("mediamtx", "mediamtx.yml") as server_process:
        wait_until(is_listening)
        ffmpeg_publish_options = (
            "-v",
            "quiet",
            "-re",
            "-stream_loop",
            -1,
            "-i",
            clip_path,
            "-c",
            "copy",
            "-rtsp_transport",
            "tcp",
        )
        with run_subprocess("ffmpeg", *ffmpeg_publish_options, "-f", "rtsp", f"rtsp://127.0.0.1:{port}/door"):
            yield server_process


@needs_rtsp_server
@pytest.mark.slow
def test_rtsp_recovers_from_stall_password_change_and_server_restart(monkeypatch):
    monkeypatch.setattr(stream, "READ_TIMEOUT_SECONDS", 2.0)
    Path("clip.mp4").write_bytes(encode_video(50))
    port = find_free_port()
    with open_camera(f"RTSP://me:hunter2@127.0.0.1:{port}/door", wait=False) as camera_source:
        with run_rtsp_server(port, "hunter2", "clip.mp4") as server_process:
            wait_until(lambda: (frame := camera_source.read_latest_frame(1)) and frame.index > 10)
            server_process.send_signal(signal.SIGSTOP)
            wait_until(lambda: camera_source.is_lost)
            camera_source.read_latest_frame(0)
            assert "nothing was sent" in wait_until(lambda: camera_source.error_message)
            # The frames that the decoder flushes after the stall must be discarded.
            assert camera_source.read_latest_frame(0) is None
            server_process.send_signal(signal.SIGCONT)
            assert wait_until(lambda: camera_source.read_latest_frame(1)).grey.shape == (48, 64)
        with run_rtsp_server(port, "changed", "clip.mp4"):
            wait_until(lambda: camera_source.is_lost and "401" in (camera_source.error_message or ""))
        with run_rtsp_server(port, "hunter2", "clip.mp4"):
            wait_until(lambda: not camera_source.is_lost)


@pytest.mark.parametrize(
    ("decode_seconds", "resize_seconds", "pacing_seconds", "key_frame_interval", "expected_decoded_range"),
    [
        (0.02, 0, 0, 10, (1, 1)),
        (0.02, 0, 0.02, 10, (1, 1)),
        (0.1, 0, 0, 10, (0.2, 0.5)),
        (0.1, 0, 0, 1, (0.2, 0.5)),
        (0.03, 0.07, 0, 10, (0.2, 0.5)),
    ],
)
def test_frame_dropping_bounds_latency_and_resumes_at_key_frames(
    monkeypatch, decode_seconds, resize_seconds, pacing_seconds, key_frame_interval, expected_decoded_range
):
    """On a simulated clock, 25 video packets arrive per second and each takes `decode_seconds` to decode."""
    fake_clock = SimpleNamespace(now=0)
    decoded_packet_indices = []
    latencies_seconds = []
    monkeypatch.setattr(frame_dropping, "monotonic", lambda: fake_clock.now)
    monkeypatch.setattr(frame_dropping, "sleep", lambda seconds: setattr(fake_clock, "now", fake_clock.now + seconds))

    def decode_packet(packet):
        assert packet.is_keyframe or decoded_packet_indices[-1] == packet.index - 1
        decoded_packet_indices.append(packet.index)
        fake_clock.now += decode_seconds
        return [packet]

    video_stream = Mock(decode=decode_packet)
    frame_dropper = frame_dropping.FrameDropper()
    for packet_index in range(500):
        fake_clock.now = max(fake_clock.now, packet_index / 25)
        latencies_seconds.append(fake_clock.now - packet_index / 25)
        packet = SimpleNamespace(index=packet_index, is_keyframe=packet_index % key_frame_interval == 0)
        for _ in frame_dropper.decode_packet(video_stream, packet):
            fake_clock.now += resize_seconds
            frame_dropper.sleep_as_idle(pacing_seconds)
    min_decoded_fraction, max_decoded_fraction = expected_decoded_range
    assert min_decoded_fraction <= len(decoded_packet_indices) / 500 <= max_decoded_fraction
    assert max(latencies_seconds) < 1


@pytest.mark.slow
def test_stream_is_not_lost_while_frames_are_dropped(monkeypatch):
    monkeypatch.setattr(live_source, "STALL_SECONDS", 0.5)
    with MjpegCamera(lambda time: SMALL_IMAGE, 50) as camera, open_camera(camera.address) as camera_source:
        monkeypatch.setattr(frame_dropping, "MAX_BACKLOG_SECONDS", -1)
        wait_until(lambda: time.monotonic() - camera_source.last_frame_time > 1.5)
        assert not camera_source.is_lost
        monkeypatch.undo()
        camera_source.read_latest_frame(0)
        assert camera_source.read_latest_frame(5)


def test_early_failure_is_reported_as_lost_without_waiting_for_initial_interval(monkeypatch):
    monkeypatch.setattr(live_source, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(live_source, "INITIAL_STREAM_INTERVAL_SECONDS", 600)
    with MjpegCamera(lambda time: SMALL_IMAGE, 5) as camera, open_camera(camera.address) as camera_source:
        camera.mode = "off"
        assert wait_until(lambda: camera_source.is_lost)
