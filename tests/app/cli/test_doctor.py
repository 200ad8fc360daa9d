"""Tests of the gallery and font checks of `livefaces doctor`."""

import pytest

from livefaces.outputs.fonts import find_missing_glyphs
from tests.support.program import run_livefaces


@pytest.mark.slow
def test_doctor_reports_missing_glyph_and_person_without_samples(gallery):
    assert "2 people, 10 samples" in run_livefaces("doctor").stdout
    unassigned_character = "\U0003fffd"
    assert find_missing_glyphs("Ada" + unassigned_character) == unassigned_character
    (gallery / f"Ada{unassigned_character}").mkdir()
    doctor_output = run_livefaces("doctor", expected_exit_code=1).stdout
    assert "no font has" in doctor_output
    assert "has no usable picture" in doctor_output
