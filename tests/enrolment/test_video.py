"""Selection of one person's samples from real videos."""

import pytest

from livefaces.enrolment.video import extract_video_samples
from livefaces.errors import SourceError
from tests.enrolment.helpers import SIGNER_PAIR, TALKER_PAIR, join_two_people, loop_video


@pytest.mark.parametrize("gap_seconds", [0, 2])
@pytest.mark.slow
def test_video_of_two_dissimilar_people_is_rejected(data_directory, recogniser, gap_seconds):
    with pytest.raises(SourceError, match="2 faces of similar size"):
        extract_video_samples(join_two_people(data_directory, TALKER_PAIR, gap_seconds), recogniser)


@pytest.mark.parametrize("gap_seconds", [0, 2])
@pytest.mark.slow
def test_video_of_two_similar_people_gets_a_warning(data_directory, recogniser, gap_seconds):
    """The two people are similar enough to continue one face track, but below the re-identification threshold."""
    sample_set = extract_video_samples(join_two_people(data_directory, SIGNER_PAIR, gap_seconds), recogniser)
    assert "several people" in sample_set.doubt


def test_face_printed_on_clothing_is_not_selected(data_directory, recogniser):
    frames = loop_video(data_directory / "video/signers/A/student.mkv", 2)
    assert len(extract_video_samples(frames, recogniser).samples) > 5
