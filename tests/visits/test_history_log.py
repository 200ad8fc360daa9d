"""Tests of `HistoryLog`, which records a session's visits in the history database."""

import csv
import io
import time
from datetime import datetime

import pytest

from livefaces import Config, History, HistoryLog, Output, People, Pipeline, Session
from livefaces.media.images import decode_grey_photo
from livefaces.visits import history_log
from tests.support.live_session import create_camera, create_camera_script, run_live_session
from tests.support.program import run_livefaces, start_livefaces, wait_until
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_ada_and_stranger,
    render_frames,
    render_scene,
    render_single_face,
    save_photo,
)
from tests.visits.helpers import list_attendance, list_visit_names, read_history_files, replace_visits


@pytest.fixture
def short_save_interval(monkeypatch):
    monkeypatch.setattr(history_log, "SAVE_INTERVAL_SECONDS", 0.05)


def start_logged_session(camera, **settings):
    """Return a context manager that runs a live session with a `HistoryLog`, and yields its event recorder."""
    config = Config(camera=camera.address, **settings)
    return run_live_session(config, HistoryLog(History(config)))


def run_logged_frames(people, render_frame, seconds, *outputs):
    """Run a session with a `HistoryLog` on `seconds` of frames from `render_frame`."""
    Session(render_frames(render_frame, seconds, 10), people, [HistoryLog(people.history), *outputs]).run()


@pytest.mark.slow
def test_two_processes_share_the_history_and_open_visits_survive_sigkill(history):
    with (
        create_camera(ADA) as door_camera,
        create_camera(BEN) as hall_camera,
        start_livefaces("watch", door_camera.address, "--no-window"),
        start_livefaces("watch", hall_camera.address, "--no-window"),
    ):
        wait_until(lambda: len(list_visit_names(history)) == 2)
    csv_rows = list(csv.DictReader(io.StringIO(run_livefaces("visits", "--csv").stdout)))
    expected_visits = [("Ada", door_camera.address), ("Ben", hall_camera.address)]
    assert sorted((row["name"], row["camera"]) for row in csv_rows) == expected_visits
    assert all(abs(datetime.fromisoformat(row["start"]).timestamp() - time.time()) < 300 for row in csv_rows)


@pytest.mark.slow
def test_open_visit_survives_rename_and_merge_and_is_erased_on_removal(history, short_save_interval):
    with create_camera(ADA) as camera, start_logged_session(camera, picture_days=1, visit_gap=2) as event_recorder:
        (visit,) = wait_until(lambda: list(history.visits()))
        picture_jpeg = wait_until(lambda: history.picture(visit.id))

        def assert_visit_is_renamed(name):
            wait_until(lambda: [face.name for face in event_recorder.latest_views[camera.address].faces] == [name])
            assert [(stored_visit.id, stored_visit.name) for stored_visit in history.visits()] == [(visit.id, name)]

        people = People("gallery")
        assert people.rename("Ada", "Adele").question is None
        assert_visit_is_renamed("Adele")
        merge_question = people.rename("Adele", "Ben").question
        assert "different people" in merge_question.text
        people.answer(merge_question.id)
        assert_visit_is_renamed("Ben")
        assert [event.kind for event in event_recorder.visit_events] == ["arrive"]
        People("gallery").remove("Ben")
        wait_until(lambda: event_recorder.visit_events[1:])
    assert "Ben" not in list_visit_names(history)
    history_bytes = read_history_files(history)
    for erased_bytes in b"Ada", b"Adele", b"Ben", visit.id.encode(), picture_jpeg[700:760]:
        assert erased_bytes not in history_bytes


@pytest.mark.slow
def test_name_set_in_the_history_propagates_to_the_open_visit(history, short_save_interval):
    with create_camera(STRANGER) as camera, start_logged_session(camera) as event_recorder:
        (visit,) = wait_until(lambda: list(history.visits()))
        run_livefaces("people", "correct", visit.id, "Ben")
        wait_until(lambda: event_recorder.visit_events[1:])
    assert [(event.kind, event.visit.name) for event in event_recorder.visit_events[1:]] == [
        ("named", "Ben"),
        ("leave", "Ben"),
    ]
    assert list_visit_names(history) == ["Ben"]
    assert b"JFIF" not in read_history_files(history)


@pytest.mark.parametrize("blur", ["none", "unknown"])
@pytest.mark.slow
def test_recognisable_picture_is_stored_unless_blur_is_enabled(history, short_save_interval, pipeline, blur):
    with create_camera(ADA) as camera, start_logged_session(camera, picture_days=1, blur=blur):
        (visit,) = wait_until(lambda: list(history.visits()))
    picture_jpeg = history.picture(visit.id)
    if blur == "none":
        assert pipeline.identify(decode_grey_photo(picture_jpeg))[0].name == "Ada"
    else:
        assert picture_jpeg is None


def test_zero_history_days_writes_nothing(history, short_save_interval):
    with create_camera(ADA) as camera, start_logged_session(camera, history_days=0) as event_recorder:
        wait_until(lambda: event_recorder.visit_events)
    assert not history.path.parent.exists()


def test_corrupt_database_is_reported_once_and_left_unchanged_while_the_session_continues(
    history, short_save_interval, caplog
):
    replace_visits(history)
    history.path.write_text("precious" * 100)
    with create_camera(ADA) as camera, start_logged_session(camera, visit_gap=0) as event_recorder:
        wait_until(lambda: caplog.messages and event_recorder.visit_events)
        camera.script = create_camera_script()
        wait_until(lambda: event_recorder.visit_events[1:])
    (log_message,) = caplog.messages
    assert "not being kept" in log_message
    assert history.path.read_text() == "precious" * 100


def test_undated_frames_are_logged_and_only_people_in_the_model_are_absent(gallery):
    people = People(gallery)
    (gallery / "Faceless").mkdir()
    run_logged_frames(people, lambda time: render_single_face(ADA), 1)
    save_photo(gallery / "Cy/dropped.png", render_single_face(CY))
    (visit,) = people.history.visits()
    assert abs(visit.start - time.time()) < 300
    assert list_attendance(people.history) == [(0, "Ada", "present"), (0, "Ben", "absent")]
    people.rename("Ben", "Benedict")
    assert list_attendance(people.history, person="benedict") == [(0, "Benedict", "absent")]
    people.answer(people.rename("Benedict", "Cy").question.id)
    assert list_attendance(people.history) == [(0, "Ada", "present"), (0, "Cy", "absent")]
    assert list_attendance(people.history, camera="another") == []


def test_short_visit_stores_a_picture_that_contains_the_face(gallery):
    people = People(gallery, Config(picture_days=1))
    run_logged_frames(people, lambda time: render_single_face(CY) if time < 1 else render_scene(), 2.5)
    (visit,) = people.history.visits()
    assert people.recogniser.identify(decode_grey_photo(people.history.picture(visit.id)))


@pytest.mark.parametrize("is_saved_before_deletion", [False, True])
def test_deleted_open_visit_is_not_saved_again_and_a_new_one_starts(history, monkeypatch, is_saved_before_deletion):
    # With a save interval of 3600 s, the history is saved only once, when the session ends.
    monkeypatch.setattr(history_log, "SAVE_INTERVAL_SECONDS", 0.05 if is_saved_before_deletion else 3600)
    deleted_visit_ids = []

    class AdaVisitDeleter(Output):
        def on_visit(self, event):
            if event.kind == "arrive" and event.visit.name == "Ada" and not deleted_visit_ids:
                if is_saved_before_deletion:
                    wait_until(lambda: history.visit(event.visit.id))
                history.store.record_decision(event.visit.id, "deleted")
                deleted_visit_ids.append(event.visit.id)

    replace_visits(history)
    run_logged_frames(People("gallery"), render_ada_and_stranger, 2, AdaVisitDeleter())
    (deleted_visit_id,) = deleted_visit_ids
    assert history.visit(deleted_visit_id) is None
    # Ada stayed in view after her visit was deleted, so she has a new visit.
    assert sorted(visit.label for visit in history.visits()) == ["Ada", "Unknown"]


def test_open_visit_does_not_restore_an_undone_match(gallery):
    """The session's model is never retrained, so it still recognises Cy after Cy's enrolment is undone."""
    people = People(gallery)
    people.enrol("Cy", render_single_face(CY))

    class Undoer(Output):
        def on_frame(self, view):
            if view.frame.index == 5:
                assert [visit.name for visit in view.visits.values()] == ["Cy"]
                people.undo_change()

    frames = render_frames(lambda time: render_single_face(CY), 2, 5)
    Session(frames, Pipeline(people.recogniser), [HistoryLog(people.history), Undoer()]).run()
    assert list_visit_names(people.history) == [None]


def test_writer_thread_survives_an_unexpected_error(history, short_save_interval, monkeypatch, caplog):
    with create_camera(ADA) as camera, start_logged_session(camera):
        with monkeypatch.context() as scoped_monkeypatch:
            scoped_monkeypatch.setattr(history_log, "advance_trusted_clock", lambda connection: 1 / 0)
            wait_until(lambda: caplog.messages)
        recovery_time = time.time()
        wait_until(lambda: any(visit.end > recovery_time for visit in history.visits()))
    assert "ZeroDivisionError" in caplog.messages[0]
