"""Tests that skipping static groups of pictures (GOPs) gives the same faces and visits as decoding every frame."""

from pathlib import Path

import av
import numpy as np
import pytest

from livefaces import Batch, Pipeline, open_video
from livefaces.batch.face_locations import read_frames_at
from livefaces.media.gop_skipping import SkippingVideo
from livefaces.media.video import RepeatedFrame
from tests.support.scenes import render_scene
from tests.support.static_scenes import ENCODINGS, ENTRY_PATHS, encode_static_scene, run_with_and_without_skipping

BACKGROUND_IMAGE = render_scene(shape=(120, 160))[..., 0]
UNSKIPPABLE_ENCODINGS = {"open-groups", "h265-open", "intra-refresh", "constant"}


def assert_skipping_matches_full_decode(path, pipeline):
    """Assert that skipping static frames does not change the results for video `path`; return the skipping run."""
    full_decode_run, skipping_run = run_with_and_without_skipping(path, pipeline)
    assert (skipping_run.frame_results, skipping_run.visits, skipping_run.warning) == (
        full_decode_run.frame_results,
        full_decode_run.visits,
        full_decode_run.warning,
    )
    assert not full_decode_run.skipped_frame_count
    return skipping_run


def has_detected_face(run_result):
    return any(line["faces"] for line in run_result.frame_results)


def remux_video(input_path, output_path, repeat_count=1):
    """Copy the video packets into the container format of `output_path`, and concatenate `repeat_count` copies."""
    with av.open(input_path) as input_container, av.open(output_path, "w") as output_container:
        output_stream = output_container.add_stream_from_template(input_container.streams.video[0])
        for packet in filter(lambda packet: packet.size, input_container.demux()):
            packet.stream = output_stream
            output_container.mux(packet)
    Path(output_path).write_bytes(Path(output_path).read_bytes() * repeat_count)
    return output_path


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.slow
def test_brief_face_between_key_frames_is_detected(pipeline, encoding):
    skipping_run = assert_skipping_matches_full_decode(
        encode_static_scene("door.mp4", BACKGROUND_IMAGE, "glimpse", encoding), pipeline
    )
    assert has_detected_face(skipping_run)
    # The "long-groups" video has one group of pictures, which ends too soon after the face disappears to be skipped.
    if encoding != "long-groups":
        assert bool(skipping_run.skipped_frame_count) == (encoding not in UNSKIPPABLE_ENCODINGS)


@pytest.mark.parametrize("contrast", [1, 0.3])
@pytest.mark.parametrize("entry_path_name", ENTRY_PATHS)
@pytest.mark.slow
def test_face_is_detected_for_every_entry_path(pipeline, entry_path_name, contrast):
    video_path = encode_static_scene("door.mp4", BACKGROUND_IMAGE, entry_path_name, "plain", contrast, 1)
    assert has_detected_face(assert_skipping_matches_full_decode(video_path, pipeline))


@pytest.mark.slow
def test_noisy_video_is_fully_decoded(pipeline):
    video_path = encode_static_scene("door.mp4", BACKGROUND_IMAGE, "glimpse", "fixed-quantiser", noise=12)
    skipping_run = assert_skipping_matches_full_decode(video_path, pipeline)
    assert has_detected_face(skipping_run)
    assert not skipping_run.skipped_frame_count


@pytest.mark.parametrize(("file_name", "repeat_count"), [("door.mkv", 1), ("door.ts", 1), ("joined.ts", 2)])
@pytest.mark.slow
def test_frame_times_match_in_mkv_and_mpegts_containers(pipeline, file_name, repeat_count):
    video_path = remux_video(
        encode_static_scene("door.mp4", BACKGROUND_IMAGE, "glimpse", "b-frames"), file_name, repeat_count
    )
    assert assert_skipping_matches_full_decode(video_path, pipeline).skipped_frame_count


@pytest.mark.parametrize("file_name", ["door.mkv", "door.ts"])
def test_truncated_video_matches_full_decode(pipeline, file_name):
    video_path = Path(remux_video(encode_static_scene("door.mp4", BACKGROUND_IMAGE, "glimpse"), file_name))
    with av.open(video_path) as container:
        packet_byte_offsets = [packet.pos for packet in container.demux()]
    video_path.write_bytes(video_path.read_bytes()[: packet_byte_offsets[90] + 5])
    assert assert_skipping_matches_full_decode(video_path, pipeline).skipped_frame_count


@pytest.mark.parametrize("packet_index", [20, 50, 100])
@pytest.mark.slow
def test_corrupt_packet_matches_full_decode_and_sets_warning(pipeline, packet_index):
    video_path = Path(encode_static_scene("door.mp4", BACKGROUND_IMAGE, "glimpse"))
    with av.open(video_path) as container:
        packet_to_corrupt = list(container.demux())[packet_index]
    video_bytes = bytearray(video_path.read_bytes())
    video_bytes[packet_to_corrupt.pos : packet_to_corrupt.pos + packet_to_corrupt.size] = (
        b"\xff" * packet_to_corrupt.size
    )
    video_path.write_bytes(video_bytes)
    assert "damaged" in assert_skipping_matches_full_decode(video_path, pipeline).warning


def test_frames_of_stationary_unknown_face_can_be_reread(tmp_path):
    # The gallery directory is empty, so the face in the video is labelled Unknown.
    pipeline = Pipeline.from_gallery(tmp_path)
    uniform_background = np.full_like(BACKGROUND_IMAGE, 70)
    [processed_video] = Batch(
        encode_static_scene("door.mp4", uniform_background, "motionless"), results="results.jsonl"
    ).run(pipeline)
    [face_appearance] = processed_video.appearances
    assert face_appearance.end > 5
    assert len(face_appearance.face_locations) > 3
    reread_frames = list(read_frames_at("door.mp4", face_appearance.face_locations, pipeline.recogniser.config))
    assert len(reread_frames) == len(face_appearance.face_locations)


@pytest.mark.parametrize(
    ("outputs", "expects_skipping"), [({"results": "r.jsonl"}, True), ({"output": "out.mp4"}, False)]
)
@pytest.mark.slow
def test_batch_skips_frames_only_without_video_output(pipeline, monkeypatch, outputs, expects_skipping):
    frame_skip_calls = []
    original_create_skipped_frames = SkippingVideo._create_skipped_frames

    def record_skip_call(*args):
        frame_skip_calls.append(args)
        return original_create_skipped_frames(*args)

    monkeypatch.setattr(SkippingVideo, "_create_skipped_frames", record_skip_call)
    [processed_video] = Batch(encode_static_scene("door.mp4", BACKGROUND_IMAGE, "glimpse"), **outputs).run(pipeline)
    assert (processed_video.frames, bool(frame_skip_calls)) == (135, expects_skipping)
    with open_video("door.mp4") as video:
        assert not any(isinstance(frame, RepeatedFrame) for frame in video)
