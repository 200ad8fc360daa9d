"""Tests for the `FrameSource` protocol and its adapter for plain iterables."""

import numpy as np

from livefaces import Frame, open_camera, open_video
from livefaces.media.source import to_frame_source
from tests.support.scenes import save_clip

BLACK_IMAGE = np.zeros((48, 64, 3), np.uint8)


def test_plain_iterable_is_adapted_as_non_live_source():
    frames = [Frame.of(BLACK_IMAGE, index, index / 10) for index in range(3)]
    frame_source = to_frame_source(frames)
    assert list(frame_source.poll_frames()) == frames
    assert (frame_source.label, frame_source.is_live, frame_source.video, frame_source.warning) == (
        "frames",
        False,
        None,
        None,
    )


def test_adapter_forwards_label_and_warning_set_during_iteration():
    class LabelledFrames:
        label = "archive"

        def __iter__(self):
            yield Frame.of(BLACK_IMAGE)
            self.warning = "truncated"

    frame_source = to_frame_source(LabelledFrames())
    assert len(list(frame_source.poll_frames())) == 1
    assert (frame_source.label, frame_source.warning) == ("archive", "truncated")


def test_video_and_live_source_are_used_without_adapter(tmp_path):
    video_path = save_clip(tmp_path / "black.mp4", lambda time: BLACK_IMAGE, 0.3, 10)
    with open_video(video_path) as video:
        assert to_frame_source(video) is video
        assert video.video is video and not video.is_live
        assert [frame.index for frame in video.poll_frames()] == [0, 1, 2]
    with open_camera(video_path) as live_source:
        assert to_frame_source(live_source) is live_source
        assert live_source.video is None and live_source.is_live
        assert [frame.index for frame in live_source.poll_frames() if frame][-1] == 2
