"""Tests of the viewer's rendering and key handling, run in-process with a fake window."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces import read_photo
from livefaces.app.window import guesses, panel
from livefaces.app.window.keys import ENTER, ESCAPE, NEXT, TAB
from livefaces.app.window.layout import Notice, render_header, wrap_text
from livefaces.enrolment.files import extract_photo_sample
from livefaces.outputs.drawing import UNKNOWN_COLOUR, render_label
from tests.app.window.driver import count_samples, force_guess
from tests.support.scenes import (
    ADA,
    CY,
    render_ada_and_stranger,
    render_single_face,
    render_swaying_face,
    render_varying_face,
    save_photo,
)


@pytest.mark.slow
def test_enrolment_captions_face_and_ends_with_recognition(start_viewer):
    driver = start_viewer(lambda time: render_varying_face(CY, time))
    driver.advance_frame("e", "Cy", ENTER)
    while not driver.people.live.status.taken:
        driver.advance_frame()
    assert list(driver.people.live.get_captions(driver.processor.view).values()) == ["Learning Cy"]
    driver.wait_for_title("It knows you, Cy")


@pytest.mark.parametrize(("key", "expected_name"), [("y", "Ada"), ("n", "Aad")])
def test_misspelt_name_prompts_suggestion_before_capture_starts(start_viewer, key, expected_name):
    driver = start_viewer(render_ada_and_stranger)
    assert driver.advance_frame("e", "Aad", ENTER) == "Did you mean Ada?"
    assert driver.people.live.status.state == "idle"
    driver.advance_frame(key)
    assert driver.people.live.status.name == expected_name


def test_name_is_completed_by_tab_but_not_by_enter(start_viewer):
    driver = start_viewer(render_ada_and_stranger)
    assert driver.advance_frame("e", "b", TAB) == "Name: Ben_"
    driver.advance_frame(ESCAPE, "e", "b", ENTER)
    assert driver.people.live.status.name == "b"


@pytest.mark.parametrize(("source", "is_stranger_on_left"), [("0", True), ("hall.mp4", False)])
def test_only_local_camera_is_mirrored(start_viewer, source, is_stranger_on_left):
    driver = start_viewer(render_ada_and_stranger, source)
    for _ in range(5):
        driver.advance_frame()
    _, unknown_box_columns = np.nonzero((driver.window.last_image == UNKNOWN_COLOUR).all(axis=2))
    assert (unknown_box_columns.mean() < 320) == is_stranger_on_left


@pytest.mark.parametrize("window_size", [(320, 240), (240, 900), (1900, 240)])
def test_side_panels_render_at_extreme_window_sizes(start_viewer, window_size):
    driver = start_viewer(render_ada_and_stranger)
    driver.window.size = window_size
    for key in "xh":
        driver.advance_frame(key)
        height, width, _ = driver.window.last_image.shape
        assert (width, height) == window_size


def test_explanation_panel_opens_with_empty_gallery(start_viewer):
    driver = start_viewer(render_ada_and_stranger)
    for name in "Ada", "Ben":
        driver.people.remove(name)
    driver.people.refresh_recogniser()
    assert {driver.advance_frame(key) for key in ("x", "y", "n")} == {"Nobody is enrolled yet"}
    panel_image = driver.window.last_image[:, -200:]
    assert (panel_image == UNKNOWN_COLOUR).all(axis=2).any()


@given(st.text(max_size=90), st.text(max_size=300), st.integers(170, 900))
@pytest.mark.slow
def test_header_fits_its_bounds_and_wrapping_keeps_all_text(title, detail, width):
    notice = Notice(" ".join(title.split()), " ".join(detail.split()), (("Y", "Yes"),))
    header_height, header_width, _ = render_header(notice, width, 12, 400).shape
    assert header_width == width
    assert 72 <= header_height <= 400
    wrapped_lines = wrap_text(notice.detail, 12, width)
    assert "".join("".join(wrapped_lines).split()) == "".join(detail.split())
    assert all(render_label(line, 12).shape[1] <= width for line in wrapped_lines)


def test_header_grows_for_a_long_question():
    assert len(render_header(Notice("Save as Ada?", "Moves 12 samples from Ben to Ada. " * 8), 320, 10, 220)) > 80


@pytest.mark.slow
def test_confirming_guess_adds_samples_to_person(start_viewer, monkeypatch):
    force_guess(monkeypatch, "Ada")
    driver = start_viewer(lambda time: render_swaying_face(ADA, time), max_distance=0.5)
    driver.wait_for_title("Is this Ada?")
    assert [portrait.label for portrait in driver.notice.portraits] == ["This face", "Enrolled: Ada"]
    driver.advance_frame("y")
    driver.wait_for_title("It knows you, Ada")
    assert count_samples("Ada") > 5


@pytest.mark.slow
def test_declining_guess_closes_prompt_and_ignores_later_confirmation(start_viewer, monkeypatch):
    force_guess(monkeypatch, "Ada")
    driver = start_viewer(lambda time: render_swaying_face(ADA, time), max_distance=0.5)
    driver.wait_for_title("Is this Ada?")
    header_titles = {driver.advance_frame("n", "y"), *(driver.advance_frame("y") for _ in range(5))}
    assert header_titles == {"2 people enrolled"}
    assert count_samples("Ada") == 5
    driver.wait_until(lambda: not any(visitor.guess for visitor in driver.people.visitors.recent()))


@pytest.mark.slow
def test_enrolled_portrait_is_the_head_in_the_most_similar_photo(start_viewer, gallery):
    people = start_viewer(render_ada_and_stranger).people
    tinted_image = render_single_face(ADA, 8)
    tinted_image[..., 2] = np.minimum(tinted_image[..., 2], 215) + 40  # a red tint, as all other photos are grey
    photo_path = save_photo(gallery / "Ada" / "tinted.png", tinted_image)
    portrait_jpeg = guesses.load_nearest_portrait(people, "Ada", extract_photo_sample(photo_path, people.recogniser))
    (gallery / "portrait.jpg").write_bytes(portrait_jpeg)
    portrait = read_photo(gallery / "portrait.jpg")
    assert portrait[..., 2].mean() - portrait[..., 0].mean() > 30
    assert portrait.shape[1] < tinted_image.shape[1] / 2


@pytest.mark.slow
def test_explanation_panel_follows_the_guessed_and_the_selected_face(start_viewer, monkeypatch):
    force_guess(monkeypatch, "Ben")
    names_shown_in_panel = []
    original_render_panel = panel.render_explanation_panel

    def record_face(view, face, font_size):
        names_shown_in_panel.append(face.name)
        return original_render_panel(view, face, font_size)

    monkeypatch.setattr(panel, "render_explanation_panel", record_face)
    driver = start_viewer(render_ada_and_stranger)
    driver.wait_for_title("Is this Ben?")
    driver.advance_frame("x")
    assert names_shown_in_panel[-1] is None
    driver.advance_frame("t", NEXT)
    assert names_shown_in_panel[-1] == "Ada"
    driver.advance_frame(NEXT)
    assert names_shown_in_panel[-1] is None


def test_different_guess_is_shown_only_after_cooldown(monkeypatch):
    ada_guess = guesses.Guess("1", "Ada", None, None)
    ben_guess = guesses.Guess("2", "Ben", None, None)
    guess_prompt = guesses.GuessPrompt(None, [])
    fake_clock_and_guesses = SimpleNamespace()
    monkeypatch.setattr(guesses, "load_nearest_portrait", lambda *args: b"")
    monkeypatch.setattr(guesses, "Thread", lambda target, args: SimpleNamespace(start=lambda: target(*args)))
    monkeypatch.setattr(guesses, "monotonic", lambda: fake_clock_and_guesses.time)
    monkeypatch.setattr(guess_prompt, "_find_pending_guesses", lambda: fake_clock_and_guesses.pending_guesses)
    for time, pending_guesses, expected_guess in (
        (10, [ada_guess], ada_guess),
        (11, [ben_guess, ada_guess], ada_guess),
        (11.1, [ben_guess], None),
        (11.2, [replace(ada_guess, name="Ben")], None),
        (11.3, [ada_guess], ada_guess),
        (14, [ben_guess], ben_guess),
    ):
        fake_clock_and_guesses.time = time
        fake_clock_and_guesses.pending_guesses = pending_guesses
        assert guess_prompt.select_guess() == expected_guess
