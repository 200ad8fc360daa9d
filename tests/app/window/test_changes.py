"""Tests of enrolling a selected face in the window, and of confirming, cancelling and undoing a gallery change."""

from dataclasses import replace
from math import inf
from threading import Event

import pytest

from livefaces.app.cli.live import _report_interrupted_change
from livefaces.app.window import changes
from livefaces.app.window.display import Click
from livefaces.app.window.grid import SELECTION_COLOUR
from livefaces.app.window.keys import CLOSE, ENTER, ESCAPE, NEXT, PREVIOUS, TAB
from livefaces.enrolment import camera
from livefaces.outputs.drawing import NAMED_COLOUR, UNKNOWN_COLOUR
from livefaces.tracking.tracker import Tracker
from livefaces.visits.editor import ChangeEditor
from tests.app.window.driver import count_samples
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_ada_and_stranger,
    render_scene,
    render_swaying_face,
    render_varying_face,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def disable_notice_timeouts(monkeypatch):
    for module, timeout_constant_name in (
        (camera, "OUTCOME_DISPLAY_SECONDS"),
        (camera, "SUCCESS_DISPLAY_SECONDS"),
        (changes, "REFUSAL_DISPLAY_SECONDS"),
        (changes, "LATE_CANCEL_SECONDS"),
    ):
        monkeypatch.setattr(module, timeout_constant_name, inf)


@pytest.fixture
def driver(start_viewer):
    """Return a driver that has collected samples of Ada and of the stranger beside her."""
    driver = start_viewer(render_ada_and_stranger)
    driver.wait_for_samples(2)
    return driver


def block_writes(monkeypatch, is_after_commit):
    """Pause each gallery edit before or after its write. Return an event set on pausing and an event that resumes."""
    paused_event = Event()
    resume_event = Event()
    original_apply_edit = ChangeEditor.apply_edit

    def apply_edit_with_pause(*args):
        outcome = original_apply_edit(*args) if is_after_commit else None
        paused_event.set()
        resume_event.wait(60)
        return outcome or original_apply_edit(*args)

    monkeypatch.setattr(ChangeEditor, "apply_edit", apply_edit_with_pause)
    return paused_event, resume_event


def test_t_key_enrols_the_unknown_face_beside_a_named_one_and_u_undoes_it(driver):
    assert driver.advance_frame("t", "Tom") == "Who is this? Tom_"
    driver.advance_frame(ENTER)
    driver.wait_for_title("It knows Tom")
    assert driver.list_names() == ["Ada", "Tom"]
    assert driver.notice.key_hints == (("U", "Undo"),)
    driver.advance_frame("u")
    assert driver.viewer._get_captions(driver.processor.view) == {}
    driver.wait_for_title("Undone")
    assert "1 visit is now Unknown" in driver.notice.detail
    assert not driver.notice.key_hints
    assert (count_samples("Tom"), count_samples("Ada")) == (0, 5)


@pytest.mark.parametrize(("source", "window_size"), [("0", (640, 600)), ("0", (1500, 400)), ("hall.mp4", (320, 240))])
def test_click_selects_the_face_under_the_pointer(start_viewer, source, window_size):
    driver = start_viewer(render_ada_and_stranger, source)
    driver.window.size = window_size
    driver.wait_for_samples(2)
    assert driver.advance_frame(Click(2, 2)) == "2 people enrolled"
    for expected_name, colour in ("Ada", NAMED_COLOUR), (None, UNKNOWN_COLOUR):
        click = driver.locate_colour(colour)  # located each time, as the prompt can shift the video
        driver.advance_frame(click)
        assert driver.viewer._selection.find_face().name == expected_name
        assert abs(driver.locate_colour(SELECTION_COLOUR).x - click.x) < 30


def test_keys_and_clicks_reach_faces_at_another_camera(start_viewer):
    driver = start_viewer(
        lambda time: render_swaying_face(BEN, time), other_cameras=[render_ada_and_stranger], source="0"
    )
    driver.wait_for_samples(3)
    stranger_click = driver.locate_colour(UNKNOWN_COLOUR)
    selected_names = []
    for event in "t", NEXT, TAB, NEXT, PREVIOUS, stranger_click:
        driver.advance_frame(event)
        selected_names.append(driver.viewer._selection.find_face().name)
    assert selected_names == ["Ben", None, "Ada", "Ben", "Ada", None]
    driver.advance_frame("Tom", ENTER)
    driver.wait_for_title("It knows Tom")
    assert (driver.list_names(0), driver.list_names(1)) == (["Ben"], ["Ada", "Tom"])


def test_face_that_is_replaced_while_typing_is_still_the_one_taught(start_viewer):
    scene_state = {"person": STRANGER}
    driver = start_viewer(
        lambda time: render_swaying_face(scene_state["person"], time) if scene_state["person"] else render_scene()
    )
    driver.wait_for_samples(1)
    driver.advance_frame("t", "Tom")
    scene_state["person"] = None
    driver.wait_until(lambda: not driver.processor.view.faces)
    scene_state["person"] = CY
    driver.wait_for_samples(2)
    assert "out of view" in driver.notice.detail
    driver.advance_frame(ENTER)
    driver.wait_for_title("Saved")
    recogniser = driver.people.refresh_recogniser()
    assert [recogniser.identify(render_swaying_face(person, 0))[0].name for person in (STRANGER, CY)] == ["Tom", None]


def test_renaming_a_named_face_shows_the_warning_the_effect_and_the_face(driver):
    driver.advance_frame("t", NEXT, "Tom", ENTER)
    driver.wait_for_title("Save as Tom?")
    question = driver.people.live.question
    assert "looks like Ada" in driver.notice.detail
    assert driver.notice.detail.splitlines() == [question.warnings[0].text, question.effect]
    assert driver.notice.portraits
    assert driver.advance_frame("n") == "Cancelled"
    assert count_samples("Tom") == 0


@pytest.mark.parametrize(("key", "expected_title"), [("y", "Save as Ben?"), ("n", "It knows Bne")])
def test_typo_question_leads_to_the_suggested_or_the_typed_name(driver, key, expected_title):
    driver.advance_frame("t", "Bne", ENTER)
    driver.wait_for_title("Did you mean Ben?")
    driver.advance_frame(key, "y")  # the extra "y" must not answer the next question before it is displayed
    driver.wait_for_title(expected_title)
    assert count_samples("Ben") == 5


def test_another_face_with_the_taught_name_does_not_count_as_recognition(driver, monkeypatch):
    driver.advance_frame("t", "Ada", ENTER)
    driver.wait_for_title("Save as Ada?")
    monkeypatch.setattr(driver.processor.tracker, "set_recogniser", lambda recogniser: None)
    driver.advance_frame("y")
    driver.wait_until(lambda: driver.people.live.status.state == "saved")
    driver.advance_frame()
    assert driver.list_names() == ["Ada", None]
    assert not driver.people.live.status.is_recognised
    assert driver.notice.title == "Saved"


def test_invalid_name_keeps_the_prompt_open(driver):
    assert driver.advance_frame("t", ENTER) == "Who is this? _"
    assert driver.notice.detail_colour == UNKNOWN_COLOUR
    assert driver.people.live.status.state == "idle"


def test_teaching_is_refused_with_blur_or_without_a_face(start_viewer):
    blurred_driver = start_viewer(render_ada_and_stranger, blur="unknown")
    blurred_driver.advance_frame()
    assert blurred_driver.advance_frame("t") == "Teaching is off while blur is on"
    assert start_viewer(lambda time: render_scene()).advance_frame("t") == "No face to teach"


def test_face_without_samples_is_refused_with_the_reason(start_viewer):
    driver = start_viewer(lambda time: render_swaying_face(CY, time) // 8)
    driver.wait_until(lambda: driver.processor.view.faces)
    driver.advance_frame("t", "Cy", ENTER)
    assert driver.notice.detail == "No usable view of this face yet: too dark"
    assert driver.people.live.status.state == "idle"


def test_stationary_face_can_be_taught_once_it_moves(start_viewer, monkeypatch):
    original_process = Tracker.process
    with monkeypatch.context() as patch:
        patch.setattr(
            Tracker, "process", lambda *args: [replace(face, has_moved=False) for face in original_process(*args)]
        )
        driver = start_viewer(lambda time: render_swaying_face(CY, time))
        driver.wait_until(lambda: driver.processor.view.faces)
        driver.advance_frame("t", "Cy", ENTER)
        assert "has not moved" in driver.notice.detail
    driver.wait_for_samples(1)
    driver.advance_frame(ENTER)
    driver.wait_for_title("It knows Cy")


@pytest.mark.parametrize("key", [ESCAPE, "n", CLOSE])
@pytest.mark.parametrize("is_late", [False, True])
def test_cancelling_during_saving_saves_nothing_or_reports_that_it_is_late(driver, monkeypatch, capsys, key, is_late):
    paused_event, resume_event = block_writes(monkeypatch, is_late)
    assert driver.advance_frame("t", "Tom", ENTER) == "Learning Tom..."
    save_thread = driver.people.live._attempt.save_thread
    assert paused_event.wait(60)
    driver.advance_frame(key)
    resume_event.set()
    save_thread.join()
    assert driver.advance_frame() == ("Too late to cancel" if is_late else "Cancelled")
    assert bool(count_samples("Tom")) == is_late
    assert driver.viewer.is_done == driver.viewer.has_interrupted_change == (key == CLOSE)
    _report_interrupted_change(driver.people.live.last_status)
    assert ("people undo" if is_late else "nothing was changed") in capsys.readouterr().err


def test_escape_just_after_saving_is_a_late_cancellation_and_does_not_quit(driver):
    driver.advance_frame("t", "Tom", ENTER)
    driver.people.live.wait_for_save()
    assert driver.advance_frame(ESCAPE) == "Too late to cancel"
    assert not driver.viewer.is_done


def test_undo_without_a_notice_asks_first(driver):
    driver.advance_frame("u")
    driver.wait_for_title("Nothing was undone")
    assert "no change to undo" in driver.notice.detail
    driver.people.enrol("Cy", render_swaying_face(CY, 0))
    for key, expected_title, expected_sample_count in ("n", "Cancelled", 1), ("y", "Undone", 0):
        driver.advance_frame("u")
        driver.wait_for_title("Undo the latest change?")
        assert "Deletes 1 sample of Cy" in driver.notice.detail
        driver.advance_frame(key)
        driver.wait_for_title(expected_title)
        assert count_samples("Cy") == expected_sample_count


def test_undo_from_a_notice_leaves_a_later_change_in_place(driver):
    driver.advance_frame("t", "Tom", ENTER)
    driver.wait_for_title("It knows Tom")
    driver.people.enrol("Cy", render_swaying_face(CY, 0), keep="all")
    driver.advance_frame("u")
    driver.wait_for_title("Undone")
    assert (count_samples("Tom"), count_samples("Cy")) == (0, 1)


def test_single_enrolment_asks_with_the_face_and_starts_no_other_change(start_viewer):
    driver = start_viewer(lambda time: render_varying_face(ADA, time), is_single_enrolment=True)
    driver.people.live.begin("Tom")
    driver.wait_for_title("Save as Tom?")
    assert "looks like Ada" in driver.notice.detail
    assert driver.notice.portraits
    driver.advance_frame("y")
    driver.wait_until(lambda: driver.viewer._changes.status.state == "saved")
    driver.advance_frame("t", "e", "u")
    driver.wait_for_title("Undone")
    assert driver.advance_frame("u") == "Undone"
    assert count_samples("Tom") == 0
