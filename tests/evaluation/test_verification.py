"""Tests of one-to-one verification with `compare`."""

import cv2
import pytest

from livefaces import LivefacesError, compare
from tests.support.scenes import ADA, BEN, render_single_face, save_photo


def test_compare_accepts_paths_and_arrays_and_is_symmetric(tmp_path):
    ada_photo_path = save_photo(tmp_path / "ada.png", render_single_face(ADA, 0))
    same_person_comparison = compare(ada_photo_path, render_single_face(ADA, 1))
    different_people_comparison = compare(str(ada_photo_path), render_single_face(BEN, 1)[..., 0])
    assert same_person_comparison.is_same
    assert not different_people_comparison.is_same
    assert same_person_comparison.distance < 0.85 < different_people_comparison.distance
    assert compare(render_single_face(ADA, 1), ada_photo_path).distance == pytest.approx(
        same_person_comparison.distance, abs=1e-6
    )
    with pytest.raises(LivefacesError, match="the second photo: no face"):
        compare(ada_photo_path, cv2.blur(render_single_face(BEN), (99, 99)))
