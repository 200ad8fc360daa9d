"""Copy the audio tracks of a video file into an output container as AAC, synchronised with the video."""

import heapq
import logging
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from math import inf
from pathlib import Path
from typing import Any

import av
import av.filter

from livefaces.errors import format_count
from livefaces.media.video import MAX_TIMESTAMP_STEP_SECONDS, allows_timestamp_jumps, is_cover_art, open_container

SAMPLE_RATE_HZ = 48_000  # Sample rate of transcoded tracks.
# The maximum number of audio tracks that are copied. A film that is dubbed into every language has about 20.
MAX_AUDIO_TRACKS = 32

type PacketIterator = Iterator[av.Packet[Any]]

log = logging.getLogger(__name__)


def copy_audio_tracks(path: Path, output: av.container.OutputContainer, stack: ExitStack) -> PacketIterator:
    """Add a stream to `output` for each audio track of `path`, and return the packets to mux, in timestamp order.

    The input containers stay open until `stack` is closed.
    """
    with open_container(path) as input_container:
        streams = input_container.streams
        readable_stream_indices = [stream.index for stream in streams.audio if stream.cctx and stream.cctx.channels]
        copied_stream_indices = readable_stream_indices[:MAX_AUDIO_TRACKS]
        dropped_track_counts = {
            "unreadable sound track": len(streams.audio) - len(copied_stream_indices),
            "subtitle track": len(streams.subtitles),
            "other video track": sum(not is_cover_art(stream) for stream in streams.video) - 1,
        }
    dropped_track_descriptions = [
        format_count(track_count, track_kind)
        for track_kind, track_count in dropped_track_counts.items()
        if track_count > 0
    ]
    if dropped_track_descriptions:
        log.warning("%s: the new video leaves out %s", path, " and ".join(dropped_track_descriptions))
    # Each track has a separate demuxer, so no packets have to be buffered to interleave the tracks.
    track_packet_iterators = [
        _add_audio_stream(stack.enter_context(open_container(path)), stream_index, output)
        for stream_index in copied_stream_indices
    ]
    return heapq.merge(*track_packet_iterators, key=get_packet_time)


def get_packet_time(packet: av.Packet[Any]) -> float:
    """Return the presentation timestamp of `packet` in seconds."""
    return float((packet.pts or 0) * (packet.time_base or 0))


def _add_audio_stream(
    source: av.container.InputContainer, stream_index: int, output: av.container.OutputContainer
) -> PacketIterator:
    """Add an AAC stream to `output` for the stream of `source` at `stream_index`, and return its packets."""
    input_stream = source.streams[stream_index]
    assert isinstance(input_stream, av.AudioStream)
    start_seconds = Fraction(source.start_time or 0, av.time_base)
    max_gap_seconds = MAX_TIMESTAMP_STEP_SECONDS if allows_timestamp_jumps(source) else inf
    packets = _rebase_timestamps(source.demux(input_stream), start_seconds, max_gap_seconds)
    if input_stream.cctx.name == "aac":
        output_stream = output.add_stream_from_template(input_stream)
        convert_packets = _remux_packets
    # Transcode to AAC, because other audio codecs do not play in every browser.
    else:
        channel_layout = "mono" if input_stream.cctx.channels == 1 else "stereo"
        output_stream = output.add_stream("aac", SAMPLE_RATE_HZ, layout=channel_layout)
        convert_packets = _transcode_packets
    metadata = input_stream.metadata
    output_stream.metadata.update(
        {metadata_key: metadata[metadata_key] for metadata_key in ("language", "title") if metadata_key in metadata}
    )
    output_stream.disposition = input_stream.disposition
    return convert_packets(packets, output_stream)


def _rebase_timestamps(packets: PacketIterator, start_seconds: Fraction, max_gap_seconds: float) -> PacketIterator:
    """Yield `packets` with their timestamps shifted so that `start_seconds` becomes 0, as for the video frames.

    The timestamps stay continuous where concatenated recordings reset theirs: a step between packets that is not
    positive, or that reaches `max_gap_seconds`, is removed.
    """
    timestamp_offset = None
    previous_timestamp = None
    previous_end_timestamp = 0
    with suppress(av.FFmpegError):  # Ignored here, because the video decoder already reports a corrupt file.
        for packet in packets:
            if not (packet.size and packet.time_base):
                continue
            if timestamp_offset is None:
                timestamp_offset = -round(start_seconds / packet.time_base)
            timestamp = previous_end_timestamp if packet.dts is None else packet.dts + timestamp_offset
            if previous_timestamp is not None:
                timestamp_step_seconds = (timestamp - previous_timestamp) * packet.time_base
                if not 0 < timestamp_step_seconds < max_gap_seconds:
                    timestamp_offset += previous_end_timestamp - timestamp
                    timestamp = previous_end_timestamp
            packet.pts = packet.dts = timestamp
            previous_timestamp = timestamp
            previous_end_timestamp = timestamp + (packet.duration or 1)
            yield packet


def _remux_packets(packets: PacketIterator, output_stream: av.AudioStream) -> PacketIterator:
    for packet in packets:
        packet.stream = output_stream
        yield packet


def _transcode_packets(packets: PacketIterator, output_stream: av.AudioStream) -> PacketIterator:
    resampler = None
    resampler_input_format = None
    written_sample_count = 0
    for packet in packets:
        with suppress(av.InvalidDataError):  # A corrupt packet becomes a short silence.
            for frame in packet.decode():
                assert isinstance(frame, av.AudioFrame)
                # Broadcasts change their channel layout and sample rate between programmes.
                frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
                if frame_format != resampler_input_format or not resampler:
                    resampler_input_format = frame_format
                    resampler = _create_resampler(frame, output_stream, written_sample_count)
                resampler.push(frame)
                with suppress(av.BlockingIOError):
                    while isinstance(resampled_frame := resampler.pull(), av.AudioFrame):
                        written_sample_count += resampled_frame.samples
                        yield from output_stream.encode(resampled_frame)
    yield from output_stream.encode(None)


def _create_resampler(frame: av.AudioFrame, output_stream: av.AudioStream, first_output_sample: int) -> av.filter.Graph:
    """Return a filter graph that converts audio in the format of `frame` to the format of `output_stream`.

    Its output starts at `first_output_sample`. It pads and trims according to the timestamps, so gaps in the source
    cannot desynchronise the audio.
    """
    filter_graph = av.filter.Graph()
    source_node = filter_graph.add_abuffer(
        sample_rate=frame.sample_rate, format=frame.format, layout=frame.layout, time_base=frame.time_base
    )
    # FFmpeg's `aresample` filter expects `first_pts` in samples at the input sample rate.
    first_pts = first_output_sample * frame.sample_rate // SAMPLE_RATE_HZ
    aresample_options = f"{SAMPLE_RATE_HZ}:osf=fltp:ochl={output_stream.cctx.layout.name}:async=1:first_pts={first_pts}"
    resample_node = filter_graph.add("aresample", aresample_options)
    filter_graph.link_nodes(source_node, resample_node, filter_graph.add("abuffersink")).configure()
    return filter_graph
