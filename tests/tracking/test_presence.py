"""Tests of which faces count as visits, given reflections, pictures on a wall, ignored areas and clock changes."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from benchmarks.visits import (
    PORTRAIT_DISTURBANCES,
    count_spurious_visits,
    generate_portrait_frames,
    has_separate_visit,
    measure_motion_delay,
)
from livefaces import Config, Output, People, Pipeline, Session, open_video, session
from livefaces.media.live_source import LiveSource
from livefaces.media.transforms import FrameTransform
from livefaces.outputs.jsonl_writer import serialize_face
from tests.support.scenes import ADA, BEN, CY, STRANGER, render_frames, render_portrait, render_scene

RIGHT_HALF_AREAS = [[0.5, 0, 0.5, 1]]


class FakeLiveSource(LiveSource):
    """A live source that returns every one of `frames` without waiting."""

    current_time = 0.0
    is_lost = False

    def __init__(self, frames):
        self.label = "0"
        self.transform = FrameTransform()
        self.is_file = False
        self.has_ended = False
        self._remaining_frames = iter(frames)

    def read_latest_frame(self, timeout):
        frame = next(self._remaining_frames, None)
        if frame:
            self.current_time = frame.time
        self.has_ended = not frame
        return frame


class SessionRecorder(Output):
    """A session output that stores every per-frame view and every visit event, for assertions."""

    def __init__(self):
        self.views = []
        self.events = []

    def on_frame(self, view):
        self.views.append(view)

    def on_visit(self, event):
        self.events.append(event)

    @property
    def visits(self):
        """The (name, start time, end time) of each ended visit, with the times rounded to whole seconds."""
        ended_visits = [event.visit for event in self.events if event.kind == "leave"]
        return [(visit.name, round(visit.start), round(visit.end)) for visit in ended_visits]


def record_session(source, pipeline):
    session_recorder = SessionRecorder()
    Session(source, pipeline, [session_recorder]).run()
    return session_recorder


def render_room(*portraits):
    return render_scene(*portraits, shape=(200, 400))


def position_portrait(person, x, time=0, photo_index=6):
    """Return (image, x, y) for `render_room`. The portrait sways horizontally as `time` advances."""
    return render_portrait(person, photo_index, size=80), x + 2 * np.sin(5 * time), 100


def render_person_with_reflection(person, time):
    portrait, x, y = position_portrait(person, 100, time)
    reflection_image = render_portrait(person, size=64)[:, ::-1]
    return render_room((portrait, x, y), (reflection_image, 400 - x, y))


def create_pipeline(recogniser, **settings):
    """Return a pipeline for `recogniser`, with `settings` overriding its config."""
    config = replace(recogniser.config, **settings)
    return Pipeline(replace(recogniser, feature_extractor=replace(recogniser.feature_extractor, config=config)))


@pytest.mark.parametrize(("person", "expected_name"), [(ADA, "Ada"), (STRANGER, None)])
def test_person_and_reflection_are_one_visit(pipeline, person, expected_name):
    session_recorder = record_session(
        render_frames(lambda time: render_person_with_reflection(person, time), 3, 10), pipeline
    )
    assert session_recorder.visits == [(expected_name, 0, 3)]
    assert [face.name for face in session_recorder.views[-1].faces] == [expected_name, expected_name]
    faces_in_photo = pipeline.identify(render_person_with_reflection(person, 0))
    assert [face.name for face in faces_in_photo] == [expected_name, expected_name]


@pytest.mark.parametrize("is_live", [True, False])
def test_picture_shares_name_with_person_and_is_not_a_visit_when_live(pipeline, is_live):
    def render_image(time):
        visitor_portraits = [position_portrait(ADA, 100, time)] if 5 <= time < 7 else []
        return render_room(position_portrait(ADA, 300, photo_index=0), *visitor_portraits)

    frames = render_frames(render_image, 9, 5)
    session_recorder = record_session(FakeLiveSource(frames) if is_live else frames, pipeline)
    assert session_recorder.visits == [("Ada", 5, 7) if is_live else ("Ada", 0, 9)]
    faces = session_recorder.views[33].faces
    assert [(face.name, face.is_picture) for face in faces] == [("Ada", is_live), ("Ada", False)]
    assert [serialize_face(face).get("picture", False) for face in faces] == [is_live, False]
    if is_live:
        assert not any(faces[0].track in last_frame_view.visits for last_frame_view in session_recorder.views)


@pytest.mark.parametrize("disturbance", PORTRAIT_DISTURBANCES)
@pytest.mark.slow
def test_picture_is_not_a_visit_under_image_disturbances(pipeline, disturbance):
    grey_image = render_room(position_portrait(ADA, 200))[..., 0]
    session_recorder = record_session(
        FakeLiveSource(generate_portrait_frames(PORTRAIT_DISTURBANCES[disturbance], grey_image, frame_rate=5)), pipeline
    )
    assert sum(bool(last_frame_view.faces) for last_frame_view in session_recorder.views) > 20
    assert not session_recorder.events


def test_person_walking_past_picture_is_the_only_visit(pipeline):
    frames = render_frames(
        lambda time: render_room(position_portrait(ADA, 200), position_portrait(BEN, 80 * time - 60)), 9, 10
    )
    assert [name for name, *_ in record_session(FakeLiveSource(frames), pipeline).visits] == ["Ben"]


@pytest.mark.slow
def test_one_pixel_shift_gives_visit_that_ends_at_the_last_change_and_stays_open_until_motion_timeout(pipeline):
    initial_image = render_room(position_portrait(ADA, 200))
    shifted_image = render_room(position_portrait(ADA, 201))
    frames = render_frames(lambda time: shifted_image if time >= 3 else initial_image, 140, 1)
    session_recorder = record_session(FakeLiveSource(frames), pipeline)
    assert session_recorder.visits == [("Ada", 0, 3)]
    assert (
        max(last_frame_view.frame.time for last_frame_view in session_recorder.views if last_frame_view.visits) == 122
    )
    assert session_recorder.views[-1].faces[0].is_picture


@pytest.mark.parametrize(
    ("ending", "is_live", "expected_end"),
    [("frozen", True, 3), ("empty", True, 3), ("moving", True, 33), ("frozen", False, 33)],
)
@pytest.mark.slow
def test_frozen_frames_neither_extend_nor_split_a_live_visit(pipeline, ending, is_live, expected_end):
    def render_image(time):
        if time < 3 or (time >= 30 and ending == "moving"):
            return render_room(position_portrait(ADA, 200, time))
        if time >= 30 and ending == "empty":
            return render_room()
        key_frame_noise = np.random.default_rng(int(time / 2)).normal(0, 2, (200, 400, 1))
        return (render_room(position_portrait(ADA, 200, 3)) + key_frame_noise).clip(0, 255).astype(np.uint8)

    frames = render_frames(render_image, 33, 5)
    assert record_session(FakeLiveSource(frames) if is_live else frames, pipeline).visits == [("Ada", 0, expected_end)]


def test_person_is_distinguished_from_picture_at_low_frame_rate(pipeline):
    frames = render_frames(
        lambda time: render_room(position_portrait(ADA, 320), position_portrait(BEN, 70 + time % 4 * 40)), 12, 0.5
    )
    assert [name for name, *_ in record_session(FakeLiveSource(frames), pipeline).visits] == ["Ben"]


def test_each_camera_uses_its_own_ignored_areas(recogniser):
    frames = render_frames(
        lambda time: render_room(position_portrait(ADA, 100, time), position_portrait(STRANGER, 300, time)), 1.5, 10
    )
    settings_by_camera = {"a": 0, "b": {"source": 1, "ignore": [[0, 0, 0.5, 1]]}}
    pipeline = create_pipeline(recogniser, ignore=RIGHT_HALF_AREAS, camera=settings_by_camera)
    session_recorder = record_session({"a": frames, "b": frames}, pipeline)
    assert {(event.visit.origin.camera, event.visit.name) for event in session_recorder.events} == {
        ("a", "Ada"),
        ("b", None),
    }
    assert len(pipeline.process(frames[0])) == 1
    assert len(pipeline.identify(frames[0].image)) == 2


def test_face_is_dropped_inside_ignored_area_and_redetected_outside(recogniser):
    frames = render_frames(lambda time: render_room(position_portrait(ADA, 300 - 100 * abs(time - 2))), 4, 10)
    frame_views = record_session(frames, create_pipeline(recogniser, ignore=RIGHT_HALF_AREAS)).views
    assert [len(frame_views[frame_index].faces) for frame_index in (5, 15, 20, 25, 39)] == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("blur_mode", ["unknown", "all"])
def test_static_face_in_ignored_area_is_blurred(recogniser, blur_mode):
    frames = render_frames(lambda time: render_room(position_portrait(STRANGER, 300)), 6, 2)
    last_frame_view = record_session(
        frames, create_pipeline(recogniser, ignore=RIGHT_HALF_AREAS, blur=blur_mode)
    ).views[-1]
    pixel_mask = last_frame_view.mask.render_pixel_mask()
    assert pixel_mask[:, 190:].all()
    assert not pixel_mask[:, :150].any()
    assert recogniser.identify(last_frame_view.frame.image)
    assert not recogniser.identify(last_frame_view.picture)


def test_screen_image_outlines_ignored_areas_shows_captions_and_does_not_mirror_labels(recogniser):
    frames = render_frames(lambda time: render_room(position_portrait(ADA, 100, time)), 1, 10)
    last_frame_view = record_session(
        FakeLiveSource(frames), create_pipeline(recogniser, ignore=RIGHT_HALF_AREAS)
    ).views[-1]
    (face,) = last_frame_view.faces
    source_image = last_frame_view.frame.image
    screen_image = last_frame_view.for_screen()
    mirrored_image = last_frame_view.for_screen(mirrored=True)
    assert last_frame_view.is_local_camera
    assert not record_session(frames[:1], Pipeline(recogniser)).views[0].is_local_camera
    assert (screen_image[-2, 210:390] != source_image[-2, 210:390]).all()
    assert (last_frame_view.picture[:, 199:] == source_image[:, 199:]).all()
    assert (mirrored_image[-2, 10:190] == screen_image[-2, 210:390]).all()
    assert (last_frame_view.for_screen(size=(800, 400))[-2, 410:790] == screen_image[-2, 300]).all()

    def crop_label(image, x):
        return image[face.box.y - 16 : face.box.y - 2, x - x % 2 :][:, :30]

    label_crops = [
        crop_label(screen_image, face.box.x),
        crop_label(mirrored_image, face.box.flip_horizontally(source_image).x),
        crop_label(last_frame_view.picture, face.box.x),
        crop_label(last_frame_view.for_screen(captions={face.track: "Enrolling"}), face.box.x),
    ]
    assert [np.array_equal(label_crops[0], label_crop) for label_crop in label_crops] == [True, True, True, False]


def test_visit_of_known_stranger_sets_is_known_stranger(gallery):
    people = People(gallery, Config())
    people.add_stranger(render_room(position_portrait(CY, 200, photo_index=0)))
    frames = render_frames(
        lambda time: render_room(position_portrait(CY, 100, photo_index=0), position_portrait(STRANGER, 300)), 2.5, 5
    )
    session_recorder = record_session(frames, people)
    assert {visit.is_known_stranger for visit in session_recorder.views[-1].visits.values()} == {True, False}
    assert {event.visit.is_known_stranger for event in session_recorder.events if event.kind == "arrive"} == {
        True,
        False,
    }


@pytest.mark.parametrize(("jump_days", "is_suspend"), [(20_000, False), (-365, False), (1, True)])
def test_open_visit_is_redated_by_clock_change_and_ended_by_suspend(pipeline, monkeypatch, jump_days, is_suspend):
    frame_source = FakeLiveSource(render_frames(lambda time: render_room(position_portrait(ADA, 200, time)), 4, 5))
    start_datetime = datetime(1972, 1, 9).astimezone()

    def get_clock_offset():
        return timedelta(jump_days if frame_source.current_time >= 2 else 0)

    def get_boot_time():
        return (start_datetime if is_suspend else start_datetime + get_clock_offset()).timestamp()

    class FakeDatetime:
        def now():
            return start_datetime + get_clock_offset() + timedelta(seconds=frame_source.current_time)

    monkeypatch.setattr(session, "datetime", FakeDatetime)
    monkeypatch.setattr("psutil.boot_time", get_boot_time)
    ended_visits = [event.visit for event in record_session(frame_source, pipeline).events if event.kind == "leave"]
    visit_start_offsets = [visit.origin.date(visit.start) - start_datetime for visit in ended_visits]
    assert visit_start_offsets == ([timedelta(0), timedelta(jump_days, 2)] if is_suspend else [timedelta(jump_days)])


@pytest.mark.parametrize(
    ("video_name", "settings", "is_live", "expected_visits"),
    [
        ("mirror", {}, True, [("t01", 0, 3)]),
        ("portrait-on-wall", {}, True, [("t01", 6, 9)]),
        ("portrait-on-wall", {}, False, [("t01", 0, 12)]),
        ("tv", {"ignore": RIGHT_HALF_AREAS}, False, []),
        ("three-in-turn", {}, False, [(None, 0, 26), (None, 34, 55), (None, 63, 86)]),
    ],
)
@pytest.mark.slow
def test_visits_in_real_videos_match_ground_truth(
    data_directory, talker_gallery, video_name, settings, is_live, expected_visits
):
    with open_video(data_directory / f"awkward-files/{video_name}.mp4") as video:
        frame_source = FakeLiveSource(video) if is_live else video
        session_recorder = record_session(frame_source, Pipeline.from_gallery(talker_gallery, Config(**settings)))
    assert session_recorder.visits == expected_visits


@pytest.mark.parametrize("is_enrolled", [False, True])
@pytest.mark.slow
def test_concatenated_videos_of_one_person_are_one_visit_and_inserted_lookalike_is_another(data_directory, is_enrolled):
    signers_directory = data_directory / "video/signers"
    assert count_spurious_visits(sorted(signers_directory.glob("A/*")), is_enrolled, step=3) == 0
    assert has_separate_visit(signers_directory / "A/no.mkv", signers_directory / "B/sorry.mkv", is_enrolled)


def test_motion_of_stillest_seated_person_is_detected_within_five_seconds(data_directory):
    with open_video(data_directory / "video/days/n07/day1-glasses.mp4") as video:
        assert measure_motion_delay([frame for frame in video if frame.time >= 10]) < 5


def test_motion_of_still_studio_speaker_is_detected_within_two_seconds(data_directory):
    with open_video(data_directory / "video/talkers/t02/1.mp4") as video:
        assert measure_motion_delay(list(video)) < 2
