"""Tests for video files like those of phones, recorders and editors. The ffmpeg tool creates inputs and references."""

import shutil
import struct
import subprocess
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from livefaces import LivefacesError, open_video, read_photo
from livefaces.media.hdr import TRANSFER_HLG, TRANSFER_PQ
from livefaces.outputs.encoder import Encoder

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")

TEST_PATTERN_INPUT = "-f lavfi -i testsrc=size=96x64:rate=10:duration=1"
SINE_AUDIO_INPUT = "-f lavfi -i sine=duration=1"
H264_OPTIONS = "-c:v libx264 -preset ultrafast -pix_fmt yuv420p"


def run_ffmpeg(arguments):
    """Run ffmpeg with the space-separated `arguments`, and return the output path (the last argument)."""
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments.split()], check=True, timeout=60)
    return Path(arguments.split()[-1])


def read_frames_and_warning(path, **options):
    with open_video(path, **options) as video:
        return list(video), video.warning


def reencode_video(path):
    """Re-encode `path` with `Encoder`, as the `process` command does, and return the output as a PyAV container."""
    with open_video(path) as video, Encoder(Path("out.mp4"), video.frame_rate, path) as encoder:
        for frame in video:
            encoder.write_image(frame.image, frame.time)
    return av.open("out.mp4")


@pytest.mark.slow
def test_display_matrix_orientations_combine_with_rotate_option():
    original_bytes = run_ffmpeg(f"{TEST_PATTERN_INPUT} {H264_OPTIONS} original.mp4").read_bytes()
    matrix_byte_offset = original_bytes.index(b"tkhd") + 44
    diagonal_matrices = [(top_left, 0, 0, bottom_right) for top_left in (1, -1) for bottom_right in (1, -1)]
    antidiagonal_matrices = [(0, top_right, bottom_left, 0) for top_right in (1, -1) for bottom_left in (1, -1)]
    for display_matrix in diagonal_matrices + antidiagonal_matrices:
        top_left, top_right, bottom_left, bottom_right = display_matrix
        # The MP4 display matrix stores each element as a 16.16 fixed-point number.
        matrix_bytes = struct.pack(">5i", top_left << 16, top_right << 16, 0, bottom_left << 16, bottom_right << 16)
        patched_bytes = original_bytes[:matrix_byte_offset] + matrix_bytes + original_bytes[matrix_byte_offset + 20 :]
        Path("rotated.mp4").write_bytes(patched_bytes)
        reference_image = read_photo(run_ffmpeg("-i rotated.mp4 -frames:v 1 reference.png"))
        for quarter_turns in 0, 1:
            frames, _ = read_frames_and_warning("rotated.mp4", rotate=90 * quarter_turns)
            first_frame = frames[0]
            assert np.abs(first_frame.image - np.rot90(reference_image, -quarter_turns).astype(int)).mean() < 4, (
                display_matrix
            )
            assert (
                np.corrcoef(first_frame.grey.ravel(), cv2.cvtColor(first_frame.image, cv2.COLOR_BGR2GRAY).ravel())[0, 1]
                > 0.98
            )


def test_stretch_precedes_rotate_and_seeking_preserves_frame_times():
    frames, _ = read_frames_and_warning(
        run_ffmpeg(f"{TEST_PATTERN_INPUT} {H264_OPTIONS} -g 2 v.mp4"), stretch=2, rotate=270, start=0.5
    )
    assert frames[0].grey.shape == (192, 64) and frames[0].time == pytest.approx(0.4)
    unseekable_video_path = run_ffmpeg(f"{TEST_PATTERN_INPUT} {H264_OPTIONS} raw.h264")
    frames, _ = read_frames_and_warning(unseekable_video_path, start=0.5)
    assert len(frames) == 10


@pytest.mark.parametrize("transfer", [TRANSFER_HLG, TRANSFER_PQ])
def test_hdr_tone_mapping_recovers_sdr_colours(transfer):
    low_contrast_filter = "lutrgb=r=30+val*0.7:g=30+val*0.7:b=30+val*0.7"
    sdr_image_path = run_ffmpeg(f"{TEST_PATTERN_INPUT} -vf {low_contrast_filter} -frames:v 1 source.png")
    hdr_filter = f"zscale=tin=1:pin=1:t={transfer}:p=9:m=9:r=tv:npl=203,format=yuv444p10le"
    encoder_options = f"-c:v libx264 -qp 0 -color_trc {transfer} -colorspace 9"
    frames, _ = read_frames_and_warning(run_ffmpeg(f"-i {sdr_image_path} -vf {hdr_filter} {encoder_options} hdr.mov"))
    assert cv2.absdiff(frames[0].image, read_photo(sdr_image_path)).mean() < 5


@pytest.mark.parametrize("timestamp_offsets", [(100, 0), (0, 5000), (95_441, 95_442)], ids=["back", "ahead", "wraps"])
@pytest.mark.slow
def test_mpegts_timestamp_discontinuity_gives_continuous_times(timestamp_offsets):
    mpegts_segments = [
        run_ffmpeg(
            f"{TEST_PATTERN_INPUT} {SINE_AUDIO_INPUT} {H264_OPTIONS} -c:a aac -output_ts_offset {start_seconds} part.ts"
        ).read_bytes()
        for start_seconds in timestamp_offsets
    ]
    Path("joined.ts").write_bytes(b"".join(mpegts_segments))
    frames, warning = read_frames_and_warning("joined.ts")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 10, abs=0.05) and warning is None
    with reencode_video(Path("joined.ts")) as output_container:
        assert output_container.duration / av.time_base == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("codec", ["mjpeg", "libx264"])
def test_cover_art_is_not_selected_as_main_stream(codec):
    cover_art_input_options = "-f lavfi -i color=size=128x128:rate=10:duration=0.1"
    video_path = run_ffmpeg(
        f"{cover_art_input_options} {TEST_PATTERN_INPUT} -map 0 -map 1 -c:v libx264 -c:v:0 {codec} v.mkv"
    )
    frames, _ = read_frames_and_warning(video_path)
    assert len(frames) == 10


def test_readable_audio_tracks_are_copied_and_dropped_tracks_are_logged(caplog):
    Path("s.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    track_options = "-map 0 -map 1 -map 1 -map 1 -map 2 -c:a:0 pcm_s16be -c:a:1 aac -c:a:2 ac3 -c:s mov_text"
    input_options = f"{TEST_PATTERN_INPUT} {SINE_AUDIO_INPUT} -i s.srt"
    input_path = run_ffmpeg(f"{input_options} {track_options} {H264_OPTIONS} -metadata:s:a:2 language=ger v.mov")
    # Replacing the PCM codec tag "twos" makes the codec of the first audio track unknown to FFmpeg.
    input_path.write_bytes(input_path.read_bytes().replace(b"twos", b"what"))
    with reencode_video(input_path) as output_container:
        assert [audio_stream.language == "ger" for audio_stream in output_container.streams.audio] == [False, True]
        assert all(
            audio_stream.duration * audio_stream.time_base > 0.9 for audio_stream in output_container.streams.audio
        )
    assert caplog.messages == ["v.mov: the new video leaves out 1 unreadable sound track and 1 subtitle track"]


@pytest.mark.parametrize("path", ["missing.mp4", ".", None, "a\0b"])
def test_invalid_path_is_rejected(path):
    with pytest.raises(LivefacesError):
        open_video(path)
