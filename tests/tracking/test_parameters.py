"""The effect of a non-default `TrackerParameters` field on each component of the tracker."""

from dataclasses import FrozenInstanceError

import pytest

from livefaces.tracking.parameters import DEFAULT_PARAMETERS, TrackerParameters
from livefaces.tracking.tracker import Tracker
from tests.support.scenes import ADA, render_frames, render_portrait, render_scene, render_single_face

FRAME_RATE = 10


def track_last_frame(tracker, render_image, duration_seconds):
    """Run `tracker` on the frames `render_image(time)`, and return the faces of the last frame."""
    return [tracker.process(frame) for frame in render_frames(render_image, duration_seconds, FRAME_RATE)][-1]


def render_static_face(time):
    return render_single_face(ADA)


def test_shared_default_parameters_are_immutable():
    with pytest.raises(FrozenInstanceError):
        DEFAULT_PARAMETERS.max_age_seconds = 1


def test_shorter_reid_window_gives_returning_face_new_track_id(recogniser):
    def render_image(time):
        return render_scene() if 1 <= time < 3.5 else render_single_face(ADA)

    custom_tracker = Tracker(recogniser, parameters=TrackerParameters(reid_window_seconds=1))
    assert [face.track for face in track_last_frame(Tracker(recogniser), render_image, 5)] == [1]
    assert [face.track for face in track_last_frame(custom_tracker, render_image, 5)] == [2]


def test_longer_box_timeout_keeps_box_of_vanished_face(recogniser):
    def render_image(time):
        return render_single_face(ADA) if time < 1 else render_scene()

    custom_tracker = Tracker(recogniser, parameters=TrackerParameters(box_timeout_seconds=1.5))
    assert track_last_frame(Tracker(recogniser), render_image, 2) == []
    assert len(track_last_frame(custom_tracker, render_image, 2)) == 1


def test_higher_initial_threshold_factor_delays_name(recogniser):
    tracker_parameters = TrackerParameters(initial_threshold_factor=10)
    assert track_last_frame(Tracker(recogniser), render_static_face, 0.1)[0].name == "Ada"
    assert track_last_frame(Tracker(recogniser, parameters=tracker_parameters), render_static_face, 0.1)[0].name is None
    assert track_last_frame(Tracker(recogniser, parameters=tracker_parameters), render_static_face, 1)[0].name == "Ada"


def test_zero_smoothing_rates_stop_box_from_following_face(recogniser):
    def render_image(time):
        return render_scene((render_portrait(ADA), 200 + 100 * time, 240))

    tracker_parameters = TrackerParameters(box_base_rate_per_second=0, box_error_gain_per_second=0)
    (initial_face,) = track_last_frame(Tracker(recogniser), render_image, 0.1)
    assert track_last_frame(Tracker(recogniser), render_image, 1)[0].box.x > initial_face.box.x + 80
    assert (
        track_last_frame(Tracker(recogniser, parameters=tracker_parameters), render_image, 1)[0].box == initial_face.box
    )


def test_shorter_picture_delay_classifies_static_face_sooner(recogniser):
    custom_tracker = Tracker(recogniser, is_live=True, parameters=TrackerParameters(picture_delay_seconds=0.5))
    assert not track_last_frame(Tracker(recogniser, is_live=True), render_static_face, 1)[0].is_picture
    assert track_last_frame(custom_tracker, render_static_face, 1)[0].is_picture
