"""Advice about backlighting and overexposure during enrolment."""

import cv2
import numpy as np
import pytest

from livefaces import People, read_photo
from livefaces.enrolment.lighting import BACKLIGHT_ADVICE, OVEREXPOSURE_ADVICE, get_lighting_advice
from tests.support.scenes import ADA, render_single_face


def test_overexposed_photo_is_saved_with_advice(gallery):
    def enrol_and_get_notes(image):
        return " ".join(People(gallery).enrol("Ada", image, keep="all").notes)

    assert OVEREXPOSURE_ADVICE in enrol_and_get_notes(cv2.convertScaleAbs(render_single_face(ADA), alpha=1.5))
    assert "light" not in enrol_and_get_notes(render_single_face(ADA))


@pytest.mark.parametrize(
    ("video_name", "expected_advice"),
    [("n01/day1", BACKLIGHT_ADVICE), ("n01/day2", None), ("n12/day3-glasses", OVEREXPOSURE_ADVICE)],
)
@pytest.mark.slow
def test_real_videos_get_the_expected_lighting_advice(data_directory, video_name, expected_advice):
    enrolment_notes = People("gallery").enrol("Wei", data_directory / f"video/days/{video_name}.mp4").notes
    assert [note.partition(".")[0] for note in enrolment_notes] == ([expected_advice] if expected_advice else [])


@pytest.mark.slow
def test_dark_faces_on_a_white_background_rarely_get_lighting_advice(data_directory, recogniser):
    advice_per_face = []
    for photo_path in sorted(data_directory.glob("faces/muct/*/01-*")):
        image = read_photo(photo_path)
        for face in recogniser.identify(image)[:1]:
            face_on_white_image = np.full_like(image, 255)
            face_on_white_image[face.box.slices] = image[face.box.slices]
            advice_per_face.append(get_lighting_advice(face_on_white_image, face.box))
    assert len(advice_per_face) > 70
    assert advice_per_face.count(None) >= 0.97 * len(advice_per_face)
