"""Tests of the `livefaces process` command on video files."""

import csv
import io
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.support.program import parse_result_lines, run_livefaces


@pytest.mark.slow
def test_process_writes_annotated_video_and_prints_timeline_by_default(shared_gallery, clip_path):
    completed_process = run_livefaces("process", clip_path, "--gallery", shared_gallery)
    assert "Ada: 0:00.0-0:03.0" in completed_process.stdout
    assert "Unknown (Stranger 1): 0:00.0-0:03.0" in completed_process.stdout
    with av.open("pair.faces.mp4") as container:
        video_stream = container.streams.video[0]
        assert (video_stream.cctx.name, video_stream.cctx.pix_fmt, video_stream.frames) == ("h264", "yuv420p", 75)
        assert container.duration == pytest.approx(3e6, abs=1e3)
        blue_channel, green_channel, red_channel = cv2.split(
            next(container.decode(video_stream)).to_ndarray(format="bgr24").astype(int)
        )
    assert (green_channel - red_channel > 80)[:, :320].sum() > 500  # the green box around Ada, on the left
    assert (red_channel - blue_channel > 80)[:, 320:].sum() > 500  # the orange box around the stranger, on the right


def encode_transport_stream(sample_rate, channel_layout):
    """Return one second of black video with a sine tone as MPEG-TS, a format that can be concatenated bytewise."""
    mpegts_buffer = io.BytesIO()
    with av.open(mpegts_buffer, "w", "mpegts") as container:
        video_stream = container.add_stream("libx264", 25, width=64, height=48)
        audio_stream = container.add_stream("ac3", sample_rate, layout=channel_layout)
        for _ in range(25):
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))))
        waveform = np.sin(np.arange(sample_rate, dtype=np.float32)[None] / 10) / 2
        audio_frame = av.AudioFrame.from_ndarray(waveform, "fltp", "mono")
        audio_frame.sample_rate = sample_rate
        audio_frame.pts = 0
        container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode(None), *video_stream.encode(None)])
    return mpegts_buffer.getvalue()


def test_audio_continues_across_timestamp_resets_and_format_changes():
    audio_formats = [(48_000, "stereo"), (48_000, "5.1"), (32_000, "stereo")]
    Path("tv.ts").write_bytes(b"".join(encode_transport_stream(*audio_format) for audio_format in audio_formats))
    run_livefaces("process", "tv.ts")
    with av.open("tv.faces.mp4") as container:
        waveform = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(waveform) / 48_000 == pytest.approx(3, abs=0.15)
    for segment_index in range(3):
        segment_middle_samples = waveform[segment_index * 48_000 + 12_000 :][:24_000]
        assert segment_middle_samples.std() > 0.05


@pytest.mark.slow
def test_results_follow_input_order_and_no_video_is_encoded(shared_gallery, clip_path):
    shutil.copy(clip_path, "=12:30.mp4")
    Path("empty.mp4").touch()
    video_paths = ["empty.mp4", "=12:30.mp4", clip_path]
    output_options = ["--results", "r.jsonl", "--visits", "v.csv"]
    completed_process = run_livefaces(
        "process", *video_paths, "--gallery", shared_gallery, *output_options, expected_exit_code=1
    )
    assert completed_process.stderr == "livefaces: empty.mp4: the file is empty\n"
    result_rows = parse_result_lines(Path("r.jsonl").read_text())
    expected_source_frame_pairs = [
        (str(source), frame_index) for source in video_paths[1:] for frame_index in range(75)
    ]
    assert [(row["source"], row["frame"]) for row in result_rows] == expected_source_frame_pairs
    visit_rows = list(csv.reader(Path("v.csv").read_text("utf-8-sig").splitlines()))
    assert ["Ada", "0.0", "2.96", "2.96", "'=12:30.mp4", ""] in visit_rows
    assert len(visit_rows) == 5
    assert not list(Path().glob("*.faces.mp4"))


@pytest.mark.slow
def test_output_never_replaces_input_and_replaces_other_files_only_with_overwrite(shared_gallery, clip_path):
    original_bytes = Path(shutil.copy(clip_path, "in.mp4")).read_bytes()
    Path("link.mp4").hardlink_to("in.mp4")
    Path("r.jsonl").write_text("precious")
    run_livefaces("process", "in.mp4", "--output", "link.mp4", "--overwrite", expected_exit_code=2)
    run_livefaces("process", "in.mp4", "--results", "r.jsonl", expected_exit_code=1)
    run_livefaces("process", "typo.mp4", "--results", "r.jsonl", "--overwrite", expected_exit_code=1)
    assert Path("in.mp4").read_bytes() == original_bytes
    assert Path("r.jsonl").read_text() == "precious"
    run_livefaces("process", "in.mp4", "--gallery", shared_gallery, "--results", "r.jsonl", "--overwrite")
    assert len(parse_result_lines(Path("r.jsonl").read_text())) == 75
