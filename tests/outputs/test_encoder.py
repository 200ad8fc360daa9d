"""Test the video encoder. Reading its files before `Encoder` is closed simulates a killed process."""

import shutil
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest

from livefaces import Box, Face, LivefacesError, Match, draw_faces, open_video
from livefaces.outputs.encoder import Encoder
from livefaces.outputs.recording import Recording
from livefaces.session import Session
from tests.support.scenes import render_scene

FRAME_IMAGE = render_scene(shape=(48, 64))
PREVIOUS_CONTENT = "the last run's"


def test_existing_file_is_replaced_only_when_the_video_is_finalised():
    Path("o.mp4").write_text(PREVIOUS_CONTENT)
    with Encoder(Path("o.mp4"), Fraction(25)) as encoder:
        for frame_index in range(50):
            encoder.write_image(FRAME_IMAGE, frame_index / 25)
        assert Path("o.mp4").read_text() == PREVIOUS_CONTENT
    with open_video("o.mp4") as video:
        assert len(list(video)) == 50
    assert list(Path().iterdir()) == [Path("o.mp4")]


def test_video_is_saved_under_a_numbered_name_if_the_target_is_locked(monkeypatch):
    def raise_access_denied(source_path, target_path):
        """Fail as `Path.replace` does on Windows while a player has `target_path` open."""
        raise PermissionError(13, "Access is denied")

    Path("o.mp4").write_text(PREVIOUS_CONTENT)
    monkeypatch.setattr(Path, "replace", raise_access_denied)
    with (
        pytest.raises(LivefacesError, match=r"Access is denied; the new video is .*o-2\.mp4"),
        Encoder(Path("o.mp4"), Fraction(25)) as encoder,
    ):
        encoder.write_image(FRAME_IMAGE, 0)
    with open_video("o-2.mp4") as video:
        assert len(list(video)) == 1
    assert Path("o.mp4").read_text() == PREVIOUS_CONTENT
    assert len(list(Path().iterdir())) == 2


@pytest.mark.parametrize("frame_rate", [1, 25])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_unfinalised_live_recording_loses_at_most_two_seconds(suffix, frame_rate):
    with Encoder(Path("o" + suffix), Fraction(30), live=True) as encoder:
        for frame_index in range(9 * frame_rate + 1):
            encoder.write_image(FRAME_IMAGE, frame_index / frame_rate)
        unfinalised_copy_path = shutil.copy("o" + suffix, "killed" + suffix)
    with open_video(unfinalised_copy_path) as video:
        assert list(video)[-1].time >= 7


def test_recording_requires_overwrite_and_never_replaces_its_source(clip_path, pipeline):
    shutil.copy(clip_path, "in.mp4")
    with pytest.raises(LivefacesError, match="exists already"):
        Recording("in.mp4")
    with open_video("in.mp4") as video, pytest.raises(LivefacesError, match="would replace an input"):
        Session(video, pipeline, [Recording("in.mp4", overwrite=True)]).run()


@pytest.mark.parametrize("box", [Box(101, 77, 90, 91), Box(0, 0, 60, 60), Box(581, 421, 59, 59)])
def test_drawing_on_yuv_planes_matches_drawing_on_bgr_image(clip_path, box):
    faces = [Face(box, Match("Ada", 0.5, 0.1, None))]
    with open_video(clip_path) as video, Encoder(Path("o.mp4"), video.frame_rate) as encoder:
        frame = next(iter(video))
        original_grey_image = frame.grey.copy()
        assert encoder.write_with_faces(frame, faces)
        assert np.array_equal(frame.grey, original_grey_image)
    with open_video("o.mp4") as video:
        (recorded_frame,) = video
    annotated_image = frame.image.copy()
    draw_faces(annotated_image, faces)
    smoothed_expected, smoothed_recorded, smoothed_unannotated = (
        cv2.blur(image, (9, 9)) for image in (annotated_image, recorded_frame.image, frame.image)
    )
    assert (
        cv2.absdiff(smoothed_recorded, smoothed_expected).max()
        < cv2.absdiff(smoothed_unannotated, smoothed_expected).max() / 3
    )
