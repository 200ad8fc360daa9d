"""Network cameras: RTSP, MJPEG, HLS and MP4 streams, and snapshot addresses."""

import errno
import io
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import av

from livefaces.errors import UnreadableError
from livefaces.media.frame_dropping import FrameDropper
from livefaces.media.tls import get_ffmpeg_tls_options, probe_certificate_error
from livefaces.media.transforms import FrameTransform
from livefaces.media.video import Video
from livefaces.types import Frame

# The timeout for connecting to a stream. A battery-powered camera takes about 10 s to wake up.
OPEN_TIMEOUT_SECONDS = 15.0
# The time without incoming data after which a stream's connection is closed.
READ_TIMEOUT_SECONDS = 8.0
# The interval between frames above which a stream counts as stalled; few cameras are configured to be slower.
STALL_SECONDS = 1.5
DECODER_FLUSH_SECONDS = 0.1  # the time that a decoder needs to output its buffered frames
# The number of frames that FFmpeg may buffer while opening a stream. Their arrival times do not reflect the camera's
# frame rate.
MAX_PREBUFFERED_FRAMES = 4
# The playback speed, relative to real time, of frames that arrive in a burst. It exceeds 1 so that latency does not
# accumulate.
CATCH_UP_SPEED_RATIO = 1.25

_FFMPEG_STREAM_OPTIONS = {
    # The stream probing time in microseconds. By default FFmpeg probes for 5 s before it returns the first frame.
    "analyzeduration": "200000",
    "fpsprobesize": "0",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
}
_FFMPEG_HLS_SEGMENT_OPTIONS = {"protocol_whitelist": "https,http,tls,tcp,crypto,httpproxy", "raw_packet_size": "65536"}
_MESSAGE_BY_ERROR_TYPE = {
    av.HTTPUnauthorizedError: "the user name or password was refused (401)",
    av.HTTPForbiddenError: "access is forbidden (403); check the user name, password or token",
    av.HTTPNotFoundError: "the camera has no such stream (404); check the address's path",
    av.HTTPBadRequestError: "the camera rejected the address as invalid (400); check its path and query",
    av.HTTPOtherClientError: "the camera refuses the request; it may have too many viewers",
    av.HTTPServerError: "the camera reports an internal error or is busy (5xx)",
    av.InvalidDataError: "the response is not video; use the camera's stream address, not its web page",
    av.ProtocolNotFoundError: "unknown protocol in the address; try rtsp:// or http://",
    av.EOFError: "the connection was closed",
}


def is_stream(source: str) -> bool:
    return "://" in source


def open_stream(address: str, label: str, transform: FrameTransform, certificate: str | None = None) -> Video:
    """Connect to `address` and return it as a `Video` named `label`, or raise `UnreadableError`."""

    def fetch_hls_resource(resource_address: str, flags: int, options: dict[str, str]) -> io.BytesIO:
        segment_options = options | _FFMPEG_HLS_SEGMENT_OPTIONS
        with _open_network_container(resource_address, certificate, segment_options, format="data") as resource:
            return io.BytesIO(b"".join(map(bytes, resource.demux())))

    scheme, _, address_without_scheme = address.partition("://")
    address = f"{scheme.lower()}://{address_without_scheme}"
    if address.startswith("https") and ".m3u" in address_without_scheme.lower():
        # FFmpeg does not pass its TLS options on to HLS segment requests, so each one is fetched explicitly.
        hls_options = _FFMPEG_STREAM_OPTIONS | {"http_persistent": "0"}
        container = _open_network_container(address, certificate, hls_options, io_open=fetch_hls_resource)
    else:
        container = _open_network_container(address, certificate, _FFMPEG_STREAM_OPTIONS)
    video = Video(container, label, transform)
    # Use one decoder thread per stream, because many cameras may be decoding at the same time.
    video.stream.cctx.thread_count = 1
    return video


def _open_network_container(
    address: str, certificate: str | None, options: dict[str, str], **open_arguments: Any
) -> av.container.InputContainer:
    """Open `address` with the FFmpeg `options`. A failure raises an `UnreadableError` that omits the address."""
    start_time = time.monotonic()
    open_and_read_timeouts = (OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
    try:
        ffmpeg_options = options | get_ffmpeg_tls_options(certificate)
        return av.open(address, "r", options=ffmpeg_options, timeout=open_and_read_timeouts, **open_arguments)
    except av.FFmpegError as error:
        # Each protocol reports a timeout as a different error type, so it is detected from the elapsed time.
        if time.monotonic() - start_time >= OPEN_TIMEOUT_SECONDS:
            raise UnreadableError(f"no answer within {OPEN_TIMEOUT_SECONDS:.0f} s") from None
        if error.errno == errno.EIO:
            error_message = probe_certificate_error(address, certificate)
        else:
            error_message = _MESSAGE_BY_ERROR_TYPE.get(type(error))
        # Use `error.strerror`, because `str(error)` would expose the stream address.
        raise UnreadableError(error_message or error.strerror) from None


def is_finite_recording(video: Video) -> bool:
    """Return whether the network `video` is a complete file. A live MP4 stream also has a duration, but no size."""
    format_name = video.container.format.name
    is_snapshot = format_name == "image2" or format_name.endswith("_pipe")
    if video.duration is None or is_snapshot:
        return False
    return (video.container.size or 0) > 0 or format_name in ("rtsp", "hls")


def read_live_frames(video: Video, frame_dropper: FrameDropper) -> Iterator[Frame]:
    """Yield the frames of the live `video`, decoded through `frame_dropper`, until the connection ends.

    The end of the connection raises `UnreadableError`, unless it delivered only a single snapshot.
    """
    video.decode_packet = partial(frame_dropper.decode_packet, video.stream)
    format_name = video.container.format.name
    arrives_in_bursts = format_name == "hls" or "mp4" in format_name
    frames = pace_frames(video, CATCH_UP_SPEED_RATIO, frame_dropper.sleep_as_idle) if arrives_in_bursts else video

    frame_count = 0
    previous_interval_seconds = 0.0
    last_arrival_time = time.monotonic()
    discard_until_time = 0.0
    for frame_count, frame in enumerate(frames, 1):
        now = time.monotonic()
        frame_interval_seconds = now - max(last_arrival_time, frame_dropper.last_drop_time)
        # When a stalled connection times out, the decoder flushes its buffered frames. They are discarded, so that
        # the source does not appear to have recovered.
        if frame_count > MAX_PREBUFFERED_FRAMES and previous_interval_seconds < STALL_SECONDS < frame_interval_seconds:
            discard_until_time = now + DECODER_FLUSH_SECONDS
        previous_interval_seconds = frame_interval_seconds
        last_arrival_time = now
        if now >= discard_until_time:
            yield frame
    if max(previous_interval_seconds, time.monotonic() - last_arrival_time) >= READ_TIMEOUT_SECONDS:
        raise UnreadableError(f"nothing was sent for {READ_TIMEOUT_SECONDS:.0f} s")
    if frame_count > 1:
        raise UnreadableError(_MESSAGE_BY_ERROR_TYPE[av.EOFError])


def pace_frames(frames: Iterable[Frame], speed: float, sleep: Callable[[float], None] = time.sleep) -> Iterator[Frame]:
    """Yield `frames` no faster than `speed` times real time, calling `sleep` to wait between them."""
    scheduled_yield_time = time.monotonic()
    previous_frame_time = None
    for frame in frames:
        if previous_frame_time is not None:
            scheduled_yield_time += (frame.time - previous_frame_time) / speed
        previous_frame_time = frame.time
        now = time.monotonic()
        sleep(max(scheduled_yield_time - now, 0))
        # After a delay, a file (`speed` 1) catches up with its original schedule. A live stream (`speed` above 1) was
        # waiting for its camera, so its schedule restarts from the current time.
        if speed > 1:
            scheduled_yield_time = max(scheduled_yield_time, now)
        yield frame
