"""Tests of the frame-processing loop of `Session`, with one video source and with several cameras."""

import json
from pathlib import Path

import pytest

from livefaces import Config, Output, Session, Timeline, load_config, open_video
from livefaces.app.cli import build_parser, resolve_config
from livefaces.config import CameraConfig
from livefaces.errors import UsageError
from tests.support.live_session import create_camera, run_live_session
from tests.support.program import run_livefaces, wait_until
from tests.support.scenes import ADA, BEN, render_frames, render_single_face, render_swaying_face, save_clip


def test_output_can_end_session_and_open_visits_are_closed(pipeline):
    class StopOnFirstVisit(Output):
        def on_visit(self, event):
            self.is_done = True

    timeline = Timeline()
    Session(render_frames(lambda time: render_single_face(ADA), 2, 10), pipeline, [timeline, StopOnFirstVisit()]).run()
    assert timeline.frames < 10 and [visit.name for visit in timeline.visits] == ["Ada"]


@pytest.mark.slow
def test_initially_offline_camera_does_not_block_others_and_connects_later(shared_gallery):
    with create_camera(ADA) as door_camera, create_camera(BEN) as hall_camera:
        hall_camera.mode = "off"
        camera_settings = {
            "hall": hall_camera.address,
            "door": door_camera.address,
            "side": {"source": door_camera.address, "rotate": 90},
        }
        with run_live_session(Config(gallery=shared_gallery, camera=camera_settings)) as event_recorder:
            wait_until(
                lambda: (
                    event_recorder.visit_events
                    and event_recorder.source_events
                    and "side" in event_recorder.latest_views
                )
            )
            hall_camera.mode = "on"
            wait_until(lambda: "Ben" in [event.visit.name for event in event_recorder.visit_events])
    assert [event_kind for camera, event_kind in event_recorder.source_events if camera == "hall"][:2] == [
        "lost",
        "back",
    ]
    assert [event_recorder.latest_views[camera].frame.grey.shape for camera in ("door", "side")] == [
        (240, 320),
        (320, 240),
    ]
    named_arrival_visits = [
        event.visit for event in event_recorder.visit_events if event.kind == "arrive" and event.visit.name
    ]
    assert [(visit.origin.camera, visit.name) for visit in named_arrival_visits] == [("door", "Ada"), ("hall", "Ben")]
    assert named_arrival_visits[0].number != named_arrival_visits[1].number


@pytest.mark.slow
def test_each_camera_is_named_in_results_and_visits_and_has_separate_recording(gallery):
    for file_name, person in ("a.mp4", ADA), ("b.mp4", BEN):
        save_clip(Path(file_name), lambda time, person=person: render_swaying_face(person, time), 1.5, 10)
    Path("config.yaml").write_text("camera:\n  front door: a.mp4\n  hall: b.mp4\n")
    completed_process = run_livefaces(
        "watch", "--no-window", "--results", "-", "--visits", "v.csv", "--output", "o.mp4"
    )
    result_lines = map(json.loads, completed_process.stdout.splitlines())
    identified_faces = {
        (line["source"], line["camera"], face["name"])
        for line in result_lines
        for face in line["faces"]
        if face["name"]
    }
    assert identified_faces == {("a.mp4", "front door", "Ada"), ("b.mp4", "hall", "Ben")}
    assert "hall: Ben arrived" in completed_process.stderr and "a.mp4,front door" in Path("v.csv").read_text()
    for recording_path in "o-front_door.mp4", "o-hall.mp4":
        with open_video(recording_path) as video:
            assert any(video)


def test_per_camera_setting_overrides_shared_setting_and_flag_overrides_both():
    Path("config.yaml").write_text("rotate: 180\ncamera:\n  door: 1\n  2: {source: 0, rotate: 90, size: 640x480}")
    door_camera_config = CameraConfig("door", "1", 180, 1, None)
    second_camera_config = CameraConfig("2", "0", 90, 1, "640x480")
    assert load_config("config.yaml").resolve_cameras() == [door_camera_config, second_camera_config]
    config_with_flag = resolve_config(build_parser().parse_args(["watch", "--rotate", "0"]))
    assert config_with_flag.resolve_cameras(["2", "7"]) == [
        second_camera_config._replace(rotate=0),
        CameraConfig(None, "7", 0, 1, None),
    ]


@pytest.mark.parametrize(
    ("cameras", "expected_message"),
    [
        ("{}", "at least one"),
        ("{source: 0, rotate: 90}", "needs a name above"),
        ("{door: 0, door: 1}", "door is set twice"),
        ("{door: {rotate: 90}}", "the source of camera door must be"),
        ("{door: {source: 0, rotate: 45}}", "the rotate of camera door must be"),
        ("{door: {source: 0, rotat: 90}}", "camera door has 'rotat'"),
        ("[0, 1]", "camera must be"),
    ],
)
def test_invalid_camera_setting_raises_specific_error(cameras, expected_message):
    Path("c.yaml").write_text(f"camera: {cameras}")
    with pytest.raises(UsageError, match=expected_message):
        load_config("c.yaml")
