"""Test that the stranger IDs and the serialised field names in saved reports stay compatible with version 0.3.0."""

import msgspec
import pytest

from livefaces.batch.appearances import Appearance
from livefaces.batch.face_locations import FaceLocation
from livefaces.batch.records import Processed, ReportData
from livefaces.detection.pose import Pose
from livefaces.types import Box


@pytest.fixture
def report_data():
    """Return the data of a report in which stranger 3 appears in two videos, one with a path that is not UTF-8."""
    neighbour_boxes = [Box(110, 90, 60, 62), Box(0, 95, 40, 40)]
    face_locations = [
        FaceLocation(0.5, Pose(80.5, 120.25, 64.0, 0.1, -0.2, 0.3, -0.05), neighbour_boxes, 123456789),
        FaceLocation(1.25, Pose(82.0, 121.0, 65.5), [], 42),
    ]
    first_appearance = Appearance(None, 0.5, 2.0, face_locations, 3)
    second_appearance = Appearance(None, 7.0, 8.5, [], 3)
    processed_videos = [
        Processed(b"/videos/door.mp4", "door.mp4", appearances=[first_appearance], portraits=[b"jpeg"]),
        Processed(b"/videos/caf\xe9.mkv", "caf\ufffd.mkv", appearances=[second_appearance], portraits=[b""]),
    ]
    return ReportData(processed_videos, b"/gallery", 0, 1.0)


def test_stranger_key_matches_the_golden_key_from_version_0_3(report_data):
    assert report_data.get_stranger(3).key == "3-0f32"


def test_encoded_field_names_match_version_0_3(report_data):
    encoded_report = msgspec.msgpack.decode(msgspec.msgpack.encode(report_data))
    encoded_video = encoded_report["films"][0]
    assert encoded_report.keys() == {"films", "gallery", "rotate", "stretch", "samples"}
    assert encoded_video.keys() == {
        "path",
        "label",
        "source",
        "output",
        "results",
        "error",
        "problem",
        "is_whole",
        "is_resumed",
        "frames",
        "duration",
        "appearances",
        "signatures",
        "portraits",
    }
    assert encoded_video["appearances"][0].keys() == {"name", "start", "end", "moments", "stranger"}
