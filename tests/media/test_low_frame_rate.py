"""Tests for sources with a frame only every few seconds, such as time-lapse recorders and snapshot cameras."""

import pytest

from livefaces import Session, open_video
from livefaces.outputs.timeline import Timeline
from tests.support.scenes import render_ada_and_stranger, save_clip


@pytest.mark.parametrize("frame_rate", [0.125, 0.5, 1, 3])
@pytest.mark.slow
def test_each_continuously_present_person_has_one_visit(pipeline, tmp_path, frame_rate):
    timeline = Timeline()
    with open_video(save_clip(tmp_path / "slow.mp4", render_ada_and_stranger, 6 / frame_rate, frame_rate)) as video:
        Session(video, pipeline, [timeline]).run()
    assert sorted(visit.name or "" for visit in timeline.visits) == ["", "Ada"]
    assert all(visit.end - visit.start >= 4 / frame_rate for visit in timeline.visits)
