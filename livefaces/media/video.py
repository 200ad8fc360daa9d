"""Video decoding into upright frames with monotonic presentation times."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from livefaces.concurrency import read_ahead
from livefaces.errors import NotVideoError, UnreadableError
from livefaces.media.hdr import HDR_TRANSFERS, apply_tone_mapping
from livefaces.media.source import FrameSource
from livefaces.media.transforms import FrameTransform
from livefaces.types import Frame, Image

# The maximum size of a video frame. For comparison, an 8K frame has 33 megapixels.
MAX_VIDEO_MEGAPIXELS = 40
DEFAULT_FRAME_RATE = 25  # frames per second, if FFmpeg cannot determine the rate
# The forward step between timestamps above which a broadcast format, such as MPEG-TS, has a discontinuity. FFmpeg uses
# the same threshold.
MAX_TIMESTAMP_STEP_SECONDS = 10.0
# The tolerance by which a complete file may end before its declared duration, and by which timestamps may step back
# without counting as a discontinuity.
TIMESTAMP_TOLERANCE_SECONDS = 0.5
# The lowest plausible bit rate. A lower one means that a timestamp discontinuity inflated the declared duration.
_MIN_PLAUSIBLE_BITS_PER_SECOND = 1000
# Pixel formats whose first plane is 8-bit luma, which serves as the grey image without conversion
_LUMA_PLANE_FORMATS = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12", "gray"}
_COLOUR_RANGE_FULL = 2  # FFmpeg's AVCOL_RANGE_JPEG: levels from 0 to 255
_COVER_ART_CODECS = {"mjpeg", "png", "bmp", "gif", "webp"}

type VideoFile = str | Path | BytesIO


@dataclass(frozen=True, eq=False)
class YuvFrame(Frame):
    """An untransformed frame that keeps its 8-bit YUV planes in `av_frame`, which an encoder can use directly."""

    av_frame: av.VideoFrame = field(repr=False)


@dataclass(frozen=True, eq=False)
class RepeatedFrame(Frame):
    """A frame that was not decoded because it is almost identical to the previous frame, whose image it reuses."""

    decode_on_demand: Callable[[RepeatedFrame], Frame] = field(repr=False)

    @cached_property
    def decoded_frame(self) -> Frame:
        """The actual frame, decoded on first access. Frames must be accessed in presentation order."""
        return self.decode_on_demand(self)


class SkippedFrame(NamedTuple):
    """A placeholder for an `av.VideoFrame` that has not been decoded. `decode_frame` returns None on failure."""

    time: float
    duration: int | None
    decode_frame: Callable[[], av.VideoFrame | None]


class Video(AbstractContextManager["Video"], FrameSource):
    """An open video that yields its frames when iterated. `warning` is then set if some frames were unreadable."""

    def __init__(self, container: av.container.InputContainer, label: str, transform: FrameTransform) -> None:
        self.container = container
        self.label = label
        self.transform = transform
        try:
            self.stream = _select_main_stream(container)
        except UnreadableError:
            container.close()
            raise
        # The multiplication converts PyAV's rational type, which cannot be rounded or formatted, to a `Fraction`.
        self.frame_rate = Fraction(1) * (self.stream.guessed_rate or DEFAULT_FRAME_RATE)
        self.start_time = (container.start_time or 0) / av.time_base
        self._allows_timestamp_jumps = allows_timestamp_jumps(container)
        # The duration in seconds that the container declares, which may be inaccurate.
        self.duration = _read_declared_duration(container)
        self.end_time = 0.0  # the presentation time at which the most recently read frame ends
        self.warning: str | None = None
        # The function that decodes one packet. A live stream replaces it with a function that can drop packets.
        self.decode_packet: Callable[[Any], Iterable[av.VideoFrame]] = self.stream.decode
        # The latest end time, in seconds, of any packet read from any of the container's streams, including audio.
        self._max_packet_end_time = 0.0

    def __exit__(self, *exc_info: object) -> None:
        self.container.close()

    def __iter__(self) -> Iterator[Frame]:
        transform = self.transform
        display_rotation = None
        last_frame = None
        for frame_index, (av_frame, frame_time) in enumerate(self._decode_frames_with_times()):
            if isinstance(av_frame, SkippedFrame):
                if last_frame:
                    decode_on_demand = partial(self._decode_skipped_frame, av_frame, transform)
                    yield RepeatedFrame(
                        frame_index, frame_time, last_frame.grey, last_frame.render_bgr, decode_on_demand
                    )
                continue
            frame_rotation = av_frame.rotation
            if frame_rotation != display_rotation:
                display_rotation = frame_rotation
                transform = self._get_display_transform(av_frame)
            last_frame = transform.transform_frame(self._convert_frame(av_frame, frame_index, frame_time))
            yield last_frame
        if last_frame is None:
            raise UnreadableError("holds no frame that can be read")
        self._warn_if_truncated()

    @property
    def video(self) -> Video:
        return self

    def poll_frames(self) -> Generator[Frame | None]:
        """Yield every frame, decoding ahead in a background thread."""
        return read_ahead(self)

    def _get_display_transform(self, av_frame: av.VideoFrame) -> FrameTransform:
        """Return `transform` combined with the display matrix of `av_frame`, if it has one."""
        display_matrix = av_frame.side_data.get("DISPLAYMATRIX")
        if not display_matrix:
            return self.transform
        return self.transform.with_display_matrix(np.frombuffer(display_matrix, np.int32))

    def _warn_if_truncated(self) -> None:
        """Set `warning` if the data ended before the declared duration."""
        # A broadcast format declares no duration; FFmpeg only estimates one from the timestamps.
        if not self.duration or self._allows_timestamp_jumps:
            return
        expected_duration_seconds = self.duration - max(self.start_time, 0)
        if max(self._max_packet_end_time, self.end_time) < expected_duration_seconds - TIMESTAMP_TOLERANCE_SECONDS:
            self.warning = f"cut short: only {self.end_time:.1f} s of {expected_duration_seconds:.1f} s could be read"

    def _decode_frames_with_times(self) -> Iterator[tuple[av.VideoFrame | SkippedFrame, float]]:
        """Yield each frame with its time, which never decreases and continues across timestamp discontinuities."""
        frame_time = None
        timestamp_offset = self.start_time
        time_base = float(self.stream.time_base or 0)
        for av_frame in self._decode_frames():
            declared_frame_time = self.end_time if av_frame.time is None else av_frame.time - timestamp_offset
            timestamp_step_seconds = declared_frame_time - (frame_time or 0)
            if (
                self._allows_timestamp_jumps
                and not -TIMESTAMP_TOLERANCE_SECONDS < timestamp_step_seconds < MAX_TIMESTAMP_STEP_SECONDS
            ):
                timestamp_offset = timestamp_offset + declared_frame_time - self.end_time
                declared_frame_time = self.end_time
            frame_duration = (av_frame.duration or 0) * time_base or 1 / float(self.frame_rate)
            frame_time = (
                max(declared_frame_time, 0)
                if frame_time is None or declared_frame_time > frame_time
                else frame_time + frame_duration
            )
            self.end_time = frame_time + frame_duration
            yield av_frame, frame_time

    def _decode_frames(self) -> Iterator[av.VideoFrame | SkippedFrame]:
        """Yield the decoded frames. A corrupt packet or a read error sets `warning` instead of raising."""
        try:
            for packet in self._read_packets():
                try:
                    yield from self.decode_packet(packet)
                except av.InvalidDataError:
                    self.warning = "damaged: some frames could not be read"
        except av.FFmpegError as error:
            self.warning = f"could not be read to the end: {error.strerror}"

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the packets of the main video stream, and record the latest end time in any stream."""
        for packet in self.container.demux():
            if packet.pts is not None:
                end_pts = packet.pts + (packet.duration or 0)
                packet_end_time = end_pts * float(packet.time_base or 0) - self.start_time
                self._max_packet_end_time = max(self._max_packet_end_time, packet_end_time)
            if packet.stream is self.stream:
                yield packet

    def _decode_skipped_frame(
        self, skipped_frame: SkippedFrame, transform: FrameTransform, repeated_frame: RepeatedFrame
    ) -> Frame:
        """Decode and transform `skipped_frame`, or return `repeated_frame` if decoding fails."""
        av_frame = skipped_frame.decode_frame()
        if not av_frame:
            return repeated_frame
        return transform.transform_frame(self._convert_frame(av_frame, repeated_frame.index, repeated_frame.time))

    def _convert_frame(self, av_frame: av.VideoFrame, index: int, time: float) -> Frame:
        """Convert `av_frame` to a `Frame` with square pixels, without copying its luma plane where possible."""
        pixel_aspect_ratio = float(self.stream.sample_aspect_ratio or 1)
        display_width = round(av_frame.width * pixel_aspect_ratio) if 0.25 < pixel_aspect_ratio < 4 else av_frame.width
        pixel_format = av_frame.format.name
        render_bgr = partial(_convert_to_bgr, av_frame, display_width)
        if pixel_format not in _LUMA_PLANE_FORMATS or display_width != av_frame.width:
            return Frame(index, time, av_frame.to_ndarray(format="gray", width=display_width, threads=1), render_bgr)
        luma_plane = get_plane_pixels(av_frame.planes[0])
        if (
            pixel_format == "yuv420p"
            and av_frame.color_range != _COLOUR_RANGE_FULL
            and av_frame.color_trc not in HDR_TRANSFERS
        ):
            return YuvFrame(index, time, luma_plane, render_bgr, av_frame)
        return Frame(index, time, luma_plane, render_bgr)


def get_plane_pixels(plane: av.video.plane.VideoPlane) -> Image:
    """Return a NumPy view of `plane` with shape (height, width), which shares its memory and omits row padding."""
    return np.asarray(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]


def _convert_to_bgr(av_frame: av.VideoFrame, width: int) -> Image:
    """Convert `av_frame` to an 8-bit BGR image of the given `width`, with tone mapping if it is HDR."""
    if av_frame.color_trc in HDR_TRANSFERS:
        return apply_tone_mapping(av_frame.to_ndarray(format="bgr48le", width=width, threads=1), av_frame.color_trc)
    return av_frame.to_ndarray(format="bgr24", width=width, threads=1)


def _read_declared_duration(container: av.container.InputContainer) -> float | None:
    """Return the duration of `container` in seconds, or None if it is missing or implausible."""
    if not container.duration:
        return None
    if allows_timestamp_jumps(container) and 0 < container.bit_rate < _MIN_PLAUSIBLE_BITS_PER_SECOND:
        return None
    return container.duration / av.time_base


def _select_main_stream(container: av.container.InputContainer) -> av.VideoStream:
    """Return the main video stream of `container`. Cover art can come first, and is not always flagged as such."""

    def rank_stream(stream: av.VideoStream) -> tuple[bool, ...]:
        is_single_frame_or_subsecond = stream.frames == 1 or stream.metadata.get("DURATION", "").startswith("00:00:00.")
        is_default_stream = bool(stream.disposition & av.stream.Disposition.default)
        return not is_single_frame_or_subsecond, stream.cctx.name not in _COVER_ART_CODECS, is_default_stream

    decodable_video_streams = [stream for stream in container.streams.video if stream.cctx and not is_cover_art(stream)]
    if not decodable_video_streams:
        raise UnreadableError("holds no video that can be read" + (", only sound" if container.streams.audio else ""))
    main_stream = max(decodable_video_streams, key=rank_stream)
    if main_stream.cctx.width * main_stream.cctx.height > MAX_VIDEO_MEGAPIXELS * 10**6:
        raise UnreadableError(f"frames larger than the limit of {MAX_VIDEO_MEGAPIXELS} megapixels")
    return main_stream


def is_cover_art(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def allows_timestamp_jumps(container: av.container.InputContainer) -> bool:
    """Return whether `container` has a broadcast format, such as MPEG-TS, whose files can be concatenated bytewise."""
    return bool(av.format.Flags(container.format.flags) & av.format.Flags.ts_discont)


def open_container(path: VideoFile) -> av.container.InputContainer:
    """Open the local or in-memory media file `path` with FFmpeg, or raise `UnreadableError`."""
    try:
        # An in-memory file may be a playlist, which must not be allowed to open any other file or URL.
        if isinstance(path, BytesIO):
            path.seek(0)
            return av.open(path, "r", container_options={"protocol_whitelist": "none"})
        path = Path(path).absolute()  # FFmpeg would parse the "12:" of the relative path "12:30.mp4" as a protocol
        if not path.stat().st_size and path.is_file():
            raise UnreadableError("the file is empty")
        return av.open(str(path))
    except OSError as error:
        raise UnreadableError(error.strerror) from None
    except av.FFmpegError:
        raise NotVideoError("not a video, or damaged") from None
    except TypeError, ValueError:
        raise UnreadableError("not a valid file path; pass a path or an io.BytesIO") from None


def open_video_file(path: VideoFile, transform: FrameTransform, video_class: type[Video] = Video) -> Video:
    """Open `path` as an instance of `video_class`, with multithreaded decoding."""
    video = video_class(open_container(path), str(path), transform)
    # Multithreaded decoding is faster but delays the decoder's output, so live streams do not use it.
    video.stream.cctx.thread_type = "AUTO"
    return video


def open_video(path: VideoFile, *, rotate: int = 0, stretch: float = 1, start: float = 0) -> Video:
    """Open the video file `path`, for use in a `with` statement.

    Each frame's width is scaled by `stretch`, and then the frame is rotated clockwise by `rotate` degrees. Reading may
    begin at the last key frame before `start` seconds; frame times stay relative to the start of the file.
    """
    video = open_video_file(path, FrameTransform.from_settings(rotate, stretch))
    if start and video.duration and not allows_timestamp_jumps(video.container):
        try:
            video.container.seek(round((video.start_time + start) * av.time_base))
        except av.FFmpegError:  # the file has no index, and the failed seek left it at its end, so reopen it
            with video:
                return open_video_file(path, video.transform)
    return video
