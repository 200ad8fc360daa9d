"""Tests of what a session records for the attendance sheet: camera uptime, known strangers and motionless faces."""

from datetime import datetime, timedelta

import pytest

from livefaces import Config, HistoryLog, People, Session, session
from livefaces.visits.attendance import build_sheet
from livefaces.visits.days import Period
from livefaces.visits.review import list_reviews
from tests.support.scenes import ADA, BEN, CY, render_frames
from tests.tracking.test_presence import FakeLiveSource, SessionRecorder, position_portrait, render_room
from tests.visits.helpers import get_noon_timestamp, list_attendance, list_visit_names, read_history_files

YESTERDAY_NOON = datetime.fromtimestamp(get_noon_timestamp(1)).astimezone()


@pytest.fixture
def people(gallery):
    return People(gallery, Config(picture_days=7))


@pytest.fixture
def record_frames(people, monkeypatch):
    """Return a function that records `frames` as a live session from noon yesterday and returns its visit events."""

    def run_session(frames, get_clock_offset=lambda frame_time: timedelta(0), is_suspend=False):
        live_source = FakeLiveSource(frames)

        class FakeDatetime:
            def now():
                return (
                    YESTERDAY_NOON
                    + get_clock_offset(live_source.current_time)
                    + timedelta(seconds=live_source.current_time)
                )

        def get_boot_time():
            return 0 if is_suspend else get_clock_offset(live_source.current_time).total_seconds()

        monkeypatch.setattr(session, "datetime", FakeDatetime)
        monkeypatch.setattr("psutil.boot_time", get_boot_time)
        session_recorder = SessionRecorder()
        Session(live_source, people, [HistoryLog(people.history), session_recorder]).run()
        return session_recorder.events

    return run_session


def list_camera_seconds(history):
    return [round(day.camera_seconds) for day in build_sheet(history).days]


def test_empty_scene_gives_camera_time_without_its_gaps_and_no_absences(people, record_frames):
    frames = render_frames(lambda time: render_room(), 101, 1)
    record_frames([*frames[:11], *frames[95:]])
    assert list_attendance(people.history) == []
    assert list_camera_seconds(people.history) == [15]


@pytest.mark.parametrize("is_suspend", [False, True])
def test_camera_time_is_redated_by_a_clock_change_and_split_by_a_suspend(people, record_frames, is_suspend):
    initial_clock_offset = timedelta(days=-1) if is_suspend else datetime(1970, 1, 9).astimezone() - YESTERDAY_NOON
    frames = render_frames(lambda time: render_room(position_portrait(ADA, 200, time)), 4.2, 5)
    record_frames(frames, lambda frame_time: initial_clock_offset * (frame_time < 2), is_suspend)
    assert list_camera_seconds(people.history) == ([2, 2] if is_suspend else [4])
    expected_days_ago = [2, 1] if is_suspend else [1]
    assert list_attendance(people.history, person="Ben") == [
        (days_ago, "Ben", "absent") for days_ago in expected_days_ago
    ]


def test_known_stranger_needs_no_review_until_removed(people, record_frames):
    people.add_stranger(render_room(position_portrait(CY, 200, photo_index=0)))
    record_frames(render_frames(lambda time: render_room(position_portrait(CY, 100, time, photo_index=0)), 2.5, 5))
    assert list_attendance(people.history) == [(1, "Ada", "absent"), (1, "Ben", "absent")]
    people.remove_stranger(*people.strangers())
    assert list_attendance(people.history, person="Ada") == [(1, "Ada", "unconfirmed")]


@pytest.mark.parametrize(
    ("answer", "expected_statuses"),
    [("name", ["present"]), ("visitor", ["absent"]), ("unknown", ["absent"]), ("removal", [])],
)
@pytest.mark.slow
def test_motionless_face_makes_its_person_unconfirmed_until_reviewed(people, record_frames, answer, expected_statuses):
    def render_image(time):
        return render_room(position_portrait(ADA, 300, photo_index=0), position_portrait(BEN, 100, time))

    visit_events = record_frames(render_frames(render_image, 6, 5))
    assert {event.visit.name for event in visit_events} == {"Ben"}
    assert list_visit_names(people.history) == ["Ben"]
    assert list_attendance(people.history) == [(1, "Ada", "unconfirmed"), (1, "Ben", "present")]
    ((visit, is_motionless),) = list_reviews(people.history, Period(None, None))
    assert (visit.guess, is_motionless) == ("Ada", True)
    assert people.history.picture(visit.id)

    if answer == "name":
        people.confirm(visit.id, "Ada")
    elif answer == "visitor":
        people.mark_visitor(visit.id)
    elif answer == "unknown":
        people.correct(visit.id, "Unknown")
    else:
        people.remove("Ada")
        assert visit.id.encode() not in read_history_files(people.history)
    assert [status for _, name, status in list_attendance(people.history) if name == "Ada"] == expected_statuses
    assert not list_reviews(people.history, Period(None, None))
    if answer != "removal":
        people.undo_change()
        assert list_attendance(people.history, person="Ada") == [(1, "Ada", "unconfirmed")]
