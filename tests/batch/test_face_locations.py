"""Test that the video frame to which a saved `FaceLocation` refers can be found and decoded again."""

import av
import numpy as np
import pytest

from livefaces import Config, LivefacesError, open_video
from livefaces.batch.face_locations import FaceLocation, read_frames_at
from livefaces.detection.pose import Pose


def save_noise_video(path, seed):
    """Write one minute of random frames, with a keyframe every four seconds."""
    rng = np.random.default_rng(seed)
    with av.open(path, "w") as container:
        video_stream = container.add_stream("libx264", 5, {"g": "20", "preset": "veryfast"}, width=32, height=32)
        for _ in range(300):
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(rng.integers(0, 255, (32, 32, 3), np.uint8))))
        container.mux(video_stream.encode(None))


@pytest.mark.parametrize("path", ["v.mp4", "v.mkv", "v.ts", "v.avi", "v.h264"])
@pytest.mark.slow
def test_frames_are_retrieved_from_any_container_and_a_changed_video_is_rejected(path):
    save_noise_video(path, seed=0)
    with open_video(path) as video:
        expected_frames_by_time = {frame.time: frame for frame in video if frame.index in (7, 8, 90, 170, 171, 299)}
    face_locations = [
        FaceLocation.from_frame(frame, Pose(16, 16, 20), []) for frame in expected_frames_by_time.values()
    ] * 2
    retrieved_frames = list(read_frames_at(path, face_locations, Config()))
    assert len(retrieved_frames) == 12
    for location, frame in retrieved_frames:
        assert np.array_equal(frame.grey, expected_frames_by_time[location.time].grey)
    save_noise_video(path, seed=1)
    with pytest.raises(LivefacesError, match="has changed"):
        list(read_frames_at(path, face_locations, Config()))
