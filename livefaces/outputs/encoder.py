"""Encode H.264 video that plays in a browser, with the timestamps and audio of its source."""

from contextlib import AbstractContextManager, ExitStack
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from livefaces.errors import LivefacesError
from livefaces.file_io import TEMPORARY_PREFIX
from livefaces.media.video import YuvFrame, get_plane_pixels
from livefaces.outputs.audio import PacketIterator, copy_audio_tracks, get_packet_time
from livefaces.outputs.drawing import generate_face_sprites, paste_image
from livefaces.outputs.paths import find_available_path
from livefaces.types import Face, Frame, Image

# A short x264 rate-control lookahead saves 110 MB of memory at 1080p, and the file size stays about the same.
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "x264-params": "rc-lookahead=2:sync-lookahead=0:bframes=1"}
# With `zerolatency` the encoder buffers no frames, so a crash cannot lose them.
_LIVE_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "tune": "zerolatency"}

CONTAINER_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
# `faststart` puts the MP4 index at the start of the file, so a browser can play it before the download ends.
_FASTSTART_MP4_OPTIONS = {"movflags": "faststart"}
# Fragmented MP4 keeps a recording playable after a power failure. The MP4 trailer is skipped, because writing it would
# mask a disk-full error.
_FRAGMENTED_MP4_OPTIONS = {"movflags": "empty_moov+default_base_moof+skip_trailer", "frag_duration": "1000000"}
# Clusters of one second keep a Matroska recording playable after a power failure.
_MATROSKA_OPTIONS = {"cluster_time_limit": "1000"}

TIME_BASE_SECONDS = Fraction(1, 90_000)
_BT601_COLOURSPACE = 6  # FFmpeg's enum value for the colour matrix that OpenCV's BGR to YUV conversion uses.
# The factors by which the width and height of the Y, U and V planes are subsampled.
_YUV420_SUBSAMPLING_FACTORS = (1, 2, 2)


class Encoder(AbstractContextManager["Encoder"]):
    """An H.264 video writer. Exiting its `with` block finalises the file, even on an exception."""

    def __init__(
        self, path: Path, frame_rate: Fraction, audio_source: Path | None = None, *, live: bool = False
    ) -> None:
        self._path = path
        self._frame_rate = frame_rate
        self._resolved_path = path.resolve()
        self._last_pts = -1
        self._has_failed = False
        # A video is playable only when finalised, so it is written to a temporary file and then renamed. A live
        # recording is playable at any time.
        writes_in_place = live or (path.exists() and not path.is_file())
        self._temporary_path = (
            None if writes_in_place else self._resolved_path.with_name(TEMPORARY_PREFIX + self._resolved_path.name)
        )
        container_format = CONTAINER_FORMATS[path.suffix.lower()]
        muxer_options = {"flush_packets": "1"} | _select_muxer_options(container_format, live)
        codec_options = _LIVE_ENCODER_OPTIONS if live else ENCODER_OPTIONS
        with ExitStack() as exit_stack:
            container = av.open(str(self._temporary_path or self._resolved_path), "w", container_format, muxer_options)
            self._container = exit_stack.enter_context(container)
            self._video_stream = container.add_stream("libx264", frame_rate, codec_options, time_base=TIME_BASE_SECONDS)
            self._video_stream.cctx.colorspace = _BT601_COLOURSPACE
            self._video_stream.cctx.thread_type = "SLICE" if live else "FRAME"
            self._audio_packets: PacketIterator = (
                copy_audio_tracks(audio_source, container, exit_stack) if audio_source else iter(())
            )
            self._next_audio_packet = next(self._audio_packets, None)
            self._exit_stack = exit_stack.pop_all()

    def __exit__(self, exception_type: type[BaseException] | None, *exception_details: object) -> None:
        is_finalised = False
        try:
            with self._exit_stack:
                if self._last_pts >= 0:
                    self._mux_video(None)
                    if exception_type is None:
                        self._mux_audio(float("inf"))
            is_finalised = not self._has_failed
        except av.FFmpegError as error:
            raise self._record_failure(error) from None
        finally:
            if self._temporary_path and not is_finalised:
                self._temporary_path.unlink(missing_ok=True)
        if self._temporary_path and self._temporary_path.exists():
            self._move_to_final_path(self._temporary_path)

    def write_image(self, image: Image, time: float) -> None:
        """Encode the BGR `image` as the frame at `time` seconds. The first frame sets the video's resolution."""
        if self._last_pts < 0:
            height, width = image.shape[:2]
            # H.264 requires even dimensions.
            self._video_stream.cctx.height = height + height % 2
            self._video_stream.cctx.width = width + width % 2
        self._encode_frame(_convert_to_yuv420(self._fit_to_resolution(image)), time)

    def write_with_faces(self, frame: Frame, faces: list[Face]) -> bool:
        """Encode `frame` with `faces` drawn on a copy of its YUV planes, which avoids converting to BGR and back.

        Return False without writing if `frame` is not a `YuvFrame`, has an odd dimension or has another resolution.
        """
        height, width = frame.grey.shape
        if not isinstance(frame, YuvFrame) or height % 2 or width % 2:
            return False
        codec_context = self._video_stream.cctx
        if self._last_pts < 0:
            codec_context.height = height
            codec_context.width = width
            codec_context.colorspace = frame.av_frame.colorspace
            codec_context.color_trc = frame.av_frame.color_trc
            codec_context.color_primaries = frame.av_frame.color_primaries
        elif (codec_context.height, codec_context.width) != (height, width):
            return False
        yuv_image = np.empty((height * 3 // 2, width), np.uint8)
        output_planes = _split_yuv420_planes(yuv_image)
        for plane, decoded_plane in zip(output_planes, frame.av_frame.planes, strict=True):
            plane[:] = get_plane_pixels(decoded_plane)
        for sprite, x, y in generate_face_sprites(frame.grey, faces):
            padded_sprite = cv2.copyMakeBorder(sprite, 0, len(sprite) % 2, 0, sprite.shape[1] % 2, cv2.BORDER_REPLICATE)
            sprite_planes = _split_yuv420_planes(_convert_to_yuv420(padded_sprite))
            for plane, sprite_plane, subsampling_factor in zip(
                output_planes, sprite_planes, _YUV420_SUBSAMPLING_FACTORS, strict=True
            ):
                paste_image(plane, sprite_plane, x // subsampling_factor, y // subsampling_factor)
        self._encode_frame(yuv_image, frame.time)
        return True

    def stop_audio(self) -> None:
        """Discard the remaining audio of a video that stops early. Otherwise it is muxed after the last frame."""
        self._next_audio_packet = None

    def _encode_frame(self, yuv_image: Image, time: float) -> None:
        frame = av.VideoFrame.from_numpy_buffer(yuv_image, "yuv420p")
        frame.pts = self._last_pts = max(round(time / TIME_BASE_SECONDS), self._last_pts + 1)
        frame.time_base = TIME_BASE_SECONDS
        try:
            self._mux_video(frame)
            self._mux_audio(time)
        except av.FFmpegError as error:
            raise self._record_failure(error) from None

    def _fit_to_resolution(self, image: Image) -> Image:
        """Return `image` at the video's resolution: padded if it is one pixel short, and otherwise resized."""
        codec_context = self._video_stream.cctx
        missing_row_count = codec_context.height - image.shape[0]
        missing_column_count = codec_context.width - image.shape[1]
        if not missing_row_count and not missing_column_count:
            return image
        if {missing_row_count, missing_column_count} <= {0, 1}:
            return cv2.copyMakeBorder(image, 0, missing_row_count, 0, missing_column_count, cv2.BORDER_REPLICATE)
        # The source changed its resolution after the first frame, so scale the image to the video's resolution.
        return cv2.resize(image, (codec_context.width, codec_context.height))

    def _mux_video(self, frame: av.VideoFrame | None) -> None:
        """Encode `frame` and mux the resulting packets. None flushes the encoder."""
        for packet in self._video_stream.encode(frame):
            # Without an explicit duration, players would not display the last frame.
            packet.duration = round(1 / self._frame_rate / TIME_BASE_SECONDS)
            self._container.mux(packet)

    def _mux_audio(self, end_time: float) -> None:
        while (packet := self._next_audio_packet) is not None and get_packet_time(packet) <= end_time:
            self._container.mux(packet)
            self._next_audio_packet = next(self._audio_packets, None)

    def _move_to_final_path(self, temporary_path: Path) -> None:
        try:
            temporary_path.replace(self._resolved_path)
        except OSError as error:  # Replacing the file fails on Windows while a player has the old video open.
            fallback_path = temporary_path.rename(find_available_path(self._resolved_path, overwrite=False))
            error_message = f"{self._path} cannot be replaced: {error.strerror}; the new video is {fallback_path}"
            raise LivefacesError(error_message) from None

    def _record_failure(self, error: av.FFmpegError) -> LivefacesError:
        """Mark the encoder as failed, and return the exception to raise for `error`."""
        self._has_failed = True
        consequence_text = "the video was not saved" if self._temporary_path else "the video is incomplete"
        return LivefacesError(f"{self._path}: {error.strerror}; {consequence_text}")


def _select_muxer_options(container_format: str, is_live: bool) -> dict[str, str]:
    if container_format == "matroska":
        return _MATROSKA_OPTIONS
    return _FRAGMENTED_MP4_OPTIONS if is_live else _FASTSTART_MP4_OPTIONS


def _convert_to_yuv420(image: Image) -> Image:
    return cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)


def _split_yuv420_planes(yuv_image: Image) -> list[Image]:
    """Return views of the luma plane and the two half-resolution chroma planes of the I420 array `yuv_image`."""
    height = len(yuv_image) * 2 // 3
    width = yuv_image.shape[1]
    return [yuv_image[:height], *yuv_image[height:].reshape(2, height // 2, width // 2)]
