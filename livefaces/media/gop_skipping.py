"""Read a video file faster by skipping the static frames at the end of each group of pictures (GOP).

A frame is reconstructed from earlier frames and its own packet, and encoding a new face takes a minimum number of
bytes, so packets below that size are not decoded. The method makes no assumption about the encoder's decisions: noise,
padding or camera motion make packets large, and then every frame is decoded.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple, cast

import av

from livefaces.media.transforms import FrameTransform
from livefaces.media.video import SkippedFrame, Video, open_video_file

type Packet = av.Packet[Any]

# The packet of an unchanged frame has at most STATIC_PACKET_BASE_BYTES + pixel count / STATIC_PACKET_PIXELS_PER_BYTE
# bytes. benchmarks/skipping.py tests the four size thresholds below with faces that are designed to evade them.
STATIC_PACKET_BASE_BYTES = 40
STATIC_PACKET_PIXELS_PER_BYTE = 20_000
STATIC_PACKET_JITTER_BYTES = 3  # the variation in size among packets of unchanged frames
# The minimum bytes needed to encode a new face, summed over packets in excess of an unchanged frame's packet size.
MIN_FACE_BYTES = 30

# The memory limit for buffering one group of pictures (GOP). A larger GOP is decoded without buffering or skipping.
MAX_BUFFERED_GOP_BYTES = 32_000_000
PACKET_OVERHEAD_BYTES = 500  # the estimated memory of a packet object, excluding its payload

# The minimum number of consecutive static frames that is skipped; fewer are decoded normally.
MIN_SKIPPED_FRAMES = 5
FIELD_ORDER_PROGRESSIVE = 1  # FFmpeg's AV_FIELD_PROGRESSIVE; 0 is unknown, and larger values are interlaced
NAL_LENGTH_PREFIX_BYTES = 4
# For each codec: the bit mask of the type field in a NAL unit's first byte, and the masked values that mark an IDR
# frame (a key frame after which no frame references an earlier one).
IDR_NAL_TYPES = {"h264": (0x1F, {5}), "hevc": (0x7E, {19 << 1, 20 << 1})}


class _SkippedFrameRange(NamedTuple):
    """The frames that are skipped at the end of one GOP, in presentation order."""

    gop_index: int
    frames: list[SkippedFrame]


class SkippingVideo(Video):
    """A `Video` that does not decode the unchanged frames before an IDR key frame, but yields `RepeatedFrame`s."""

    def __init__(self, container: av.container.InputContainer, label: str, transform: FrameTransform) -> None:
        super().__init__(container, label, transform)
        codec_context = self.stream.cctx
        self._codec_name = codec_context.name
        self._extradata = codec_context.extradata
        # Interlaced video is excluded because one of its frames can span two packets.
        self._can_skip_frames = (
            codec_context.name in IDR_NAL_TYPES and codec_context.field_order <= FIELD_ORDER_PROGRESSIVE
        )
        pixel_count = codec_context.width * codec_context.height
        self._static_packet_bytes = STATIC_PACKET_BASE_BYTES + pixel_count // STATIC_PACKET_PIXELS_PER_BYTE
        self._pending_skipped_ranges: deque[_SkippedFrameRange] = deque()
        codec_context.copy_opaque = True  # copies `packet.opaque`, the GOP index, to the decoded frame

    def _decode_frames(self) -> Iterator[av.VideoFrame | SkippedFrame]:
        """Yield decoded and skipped frames in presentation order.

        The decoder delays its output, so skipped frames are yielded only once a frame of a later GOP is decoded.
        """
        for av_frame in super()._decode_frames():
            while self._pending_skipped_ranges and self._pending_skipped_ranges[0].gop_index < (
                getattr(av_frame, "opaque", None) or 0
            ):
                yield from self._pending_skipped_ranges.popleft().frames
            yield av_frame
        for skipped_range in self._pending_skipped_ranges:
            yield from skipped_range.frames

    def _read_packets(self) -> Iterator[Packet]:
        """Yield the packets that must be decoded, and queue the skipped frames in `_pending_skipped_ranges`."""
        for gop_index, (gop_packets, is_closed_gop) in enumerate(self._read_gops()):
            required_packet_count = self._count_required_packets(gop_packets) if is_closed_gop else len(gop_packets)
            if required_packet_count < len(gop_packets):
                self._pending_skipped_ranges.append(
                    _SkippedFrameRange(gop_index, self._create_skipped_frames(gop_packets, required_packet_count))
                )
            for packet in gop_packets[:required_packet_count]:
                if self._pending_skipped_ranges:
                    packet.opaque = gop_index
                yield packet

    def _read_gops(self) -> Iterator[tuple[list[Packet], bool]]:
        """Yield the packets of each GOP, and whether it is closed: both it and the next GOP start with an IDR frame.

        A GOP that exceeds `MAX_BUFFERED_GOP_BYTES` is yielded in parts, none of which counts as closed.
        """
        gop_packets: list[Packet] = []
        buffered_bytes = 0
        starts_with_idr = False
        try:
            for packet in super()._read_packets():
                self._can_skip_frames &= not packet.has_sidedata("new_extradata")
                is_idr_frame = self._can_skip_frames and packet.is_keyframe and self._contains_idr_frame(packet)
                if is_idr_frame or not starts_with_idr or buffered_bytes > MAX_BUFFERED_GOP_BYTES:
                    yield gop_packets, starts_with_idr and is_idr_frame
                    gop_packets = []
                    buffered_bytes = 0
                    starts_with_idr = is_idr_frame
                gop_packets.append(packet)
                buffered_bytes += packet.size + PACKET_OVERHEAD_BYTES
        except av.FFmpegError:
            yield gop_packets, False
            raise
        yield gop_packets, False

    def _count_required_packets(self, gop: list[Packet]) -> int:
        """Return how many leading packets of `gop` must be decoded.

        The remaining packets are too small to encode a face, either individually or cumulatively.
        """
        timestamps = [packet.pts for packet in gop if packet.pts is not None and not packet.is_discard]
        if len(gop) <= MIN_SKIPPED_FRAMES or len(set(timestamps)) < len(gop):
            return len(gop)
        self._static_packet_bytes = min(self._static_packet_bytes, median_low(packet.size for packet in gop))

        required_packet_count = len(gop)
        bytes_above_static_size = 0
        prefix_max_timestamps = list(accumulate(timestamps, max))
        suffix_min_timestamp = prefix_max_timestamps[-1]
        for packet_index in reversed(range(1, len(gop))):
            packet = gop[packet_index]
            suffix_min_timestamp = min(suffix_min_timestamp, timestamps[packet_index])
            bytes_above_static_size = max(
                bytes_above_static_size + packet.size - self._static_packet_bytes - STATIC_PACKET_JITTER_BYTES, 0
            )
            if bytes_above_static_size >= MIN_FACE_BYTES or packet.is_corrupt or not self._parse_nal_headers(packet):
                break
            # With B-frames, decode order differs from presentation order. Split only where every decoded frame is
            # presented before every skipped frame.
            if prefix_max_timestamps[packet_index - 1] < suffix_min_timestamp:
                required_packet_count = packet_index
        skipped_packet_count = len(gop) - required_packet_count
        return required_packet_count if skipped_packet_count >= MIN_SKIPPED_FRAMES else len(gop)

    def _create_skipped_frames(self, gop: list[Packet], required_count: int) -> list[SkippedFrame]:
        """Return a `SkippedFrame` for each packet of `gop` after the first `required_count`, in presentation order."""
        decoded_gop_frames = self._decode_gop_separately(gop)
        time_base = self.stream.time_base or 0

        def decode_frame_at(pts: int) -> av.VideoFrame | None:
            return next((av_frame for av_frame in decoded_gop_frames if av_frame.pts == pts), None)

        pts_duration_pairs = sorted((packet.pts or 0, packet.duration) for packet in gop[required_count:])
        numerator, denominator = time_base.numerator, time_base.denominator
        return [
            SkippedFrame(pts * numerator / denominator, duration, partial(decode_frame_at, pts))
            for pts, duration in pts_duration_pairs
        ]

    def _decode_gop_separately(self, gop: list[Packet]) -> Iterator[av.VideoFrame]:
        """Lazily decode the packets in `gop` with a new decoder.

        The stream's own decoder has already advanced beyond `gop`, and runs in another thread.
        """
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(self._codec_name, "r"))
        decoder.extradata = self._extradata
        for packet in [*gop, None]:  # None flushes the decoder
            with suppress(av.FFmpegError):
                yield from decoder.decode(packet)

    def _contains_idr_frame(self, packet: Packet) -> bool:
        """Return whether `packet` contains an IDR frame.

        Not every key frame is one: with open GOPs or intra refresh, later frames still reference earlier ones.
        """
        type_mask, idr_types = IDR_NAL_TYPES[self._codec_name]
        return any(header & type_mask in idr_types for header in self._parse_nal_headers(packet))

    def _parse_nal_headers(self, packet: Packet) -> list[int]:
        """Return the first byte of each NAL unit in `packet`, or an empty list if the packet is malformed."""
        packet_bytes = bytes(packet)
        is_length_prefixed = (self._extradata or b"").startswith(b"\1")
        if not is_length_prefixed:  # Annex B format: start codes separate the units
            return [nal_unit[0] for nal_unit in packet_bytes.split(b"\0\0\1")[1:] if nal_unit]
        nal_headers = []
        byte_offset = 0
        while (nal_unit_start := byte_offset + NAL_LENGTH_PREFIX_BYTES) < len(packet_bytes):
            nal_unit_length = int.from_bytes(packet_bytes[byte_offset:nal_unit_start])
            if not nal_unit_length:
                break
            nal_headers.append(packet_bytes[nal_unit_start])
            byte_offset = nal_unit_start + nal_unit_length
        return nal_headers if byte_offset == len(packet_bytes) else []


def open_skipping_video(path: str | Path, *, rotate: int = 0, stretch: float = 1) -> Video:
    """Open `path` as `open_video` does, but skip static frames. Use it only if no output displays or records frames."""
    return open_video_file(path, FrameTransform.from_settings(rotate, stretch), SkippingVideo)
