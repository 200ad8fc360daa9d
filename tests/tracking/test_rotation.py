"""The `--rotate` hint for a camera that is mounted sideways or upside down."""

import numpy as np
import pytest

from livefaces import Frame, Session, open_video
from livefaces.media.images import read_grey_photo
from livefaces.tracking import rotation
from livefaces.tracking.rotation import RotationDetector
from tests.support.scenes import STRANGER, render_frames, render_scene, render_single_face


def collect_hints(render_image, duration_seconds, detector, configured_degrees=0):
    rotation_detector = RotationDetector(configured_degrees)
    frames = render_frames(render_image, duration_seconds, 10)
    return [rotation_hint for frame in frames if (rotation_hint := rotation_detector.check_frame(frame, [], detector))]


@pytest.mark.parametrize(
    ("quarter_turns", "configured_degrees", "expected_degrees"), [(1, 0, 90), (2, 0, 180), (3, 0, 270), (3, 90, 0)]
)
def test_rotate_hint_is_given_once_when_face_appears(recogniser, quarter_turns, configured_degrees, expected_degrees):
    empty_image = np.rot90(render_scene(), quarter_turns).copy()
    face_image = np.rot90(render_single_face(STRANGER), quarter_turns).copy()
    (rotation_hint,) = collect_hints(
        lambda time: face_image if time > 1 else empty_image, 4, recogniser.detector, configured_degrees
    )
    assert f"--rotate {expected_degrees}," in rotation_hint


def test_upright_or_empty_static_scene_is_searched_only_once(recogniser, monkeypatch):
    searched_rotation_degrees = []
    original_detect_rotated_faces = rotation._detect_rotated_faces

    def record_and_detect(grey, rotation_degrees, detector):
        searched_rotation_degrees.append(rotation_degrees)
        return original_detect_rotated_faces(grey, rotation_degrees, detector)

    monkeypatch.setattr(rotation, "_detect_rotated_faces", record_and_detect)
    for image in render_scene(), render_single_face(STRANGER):
        assert collect_hints(lambda time, image=image: image, 20, recogniser.detector) == []
    assert searched_rotation_degrees == [*rotation.ROTATIONS_DEGREES] * 2


@pytest.mark.slow
def test_scenes_without_faces_give_no_hint(data_directory, recogniser):
    for photo_path in sorted(data_directory.glob("no-faces/3*")):
        rotation_detector = RotationDetector(0)
        grey_image = read_grey_photo(photo_path)
        for frame_index in range(20):
            assert not rotation_detector.check_frame(
                Frame.of(grey_image, frame_index, frame_index / 10), [], recogniser.detector
            ), photo_path


def test_session_logs_hint_only_when_rotate_is_wrong(data_directory, pipeline, caplog):
    for rotation_degrees in 0, 270, 90:
        with open_video(data_directory / "awkward-files/sideways.mp4", rotate=rotation_degrees) as video:
            Session(video, pipeline).run()
    assert len(caplog.messages) == 2
    assert len(set(caplog.messages)) == 1
    assert "sideways.mp4: faces" in caplog.messages[0]
