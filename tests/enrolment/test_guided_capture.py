"""Tests of `GuidedCapture`, which prompts the user and collects face samples from a sequence of frames."""

from typing import NamedTuple

import cv2
import pytest

from livefaces.enrolment.guided_capture import PROMPTS, GuidedCapture
from livefaces.errors import SourceError
from livefaces.tracking.tracker import Tracker
from tests.enrolment.helpers import LOOP_FRAME_RATE, SEGMENT_SECONDS, SIGNER_PAIR, TALKER_PAIR, join_two_people
from tests.support.scenes import (
    ADA,
    CY,
    STRANGER,
    render_ada_and_stranger,
    render_frames,
    render_portrait,
    render_scene,
    render_single_face,
    render_varying_face,
)


class CaptureResult(NamedTuple):
    capture: GuidedCapture
    duration_seconds: float
    messages: set[str]  # Every prompt and hint text that `GuidedCapture` showed to the user.


def run_guided_capture(recogniser, frames):
    """Feed `frames` to a new `GuidedCapture` until the capture finishes or the frames end."""
    guided_capture = GuidedCapture(recogniser)
    tracker = Tracker(recogniser)
    shown_messages = set()
    for frame in frames:
        guided_capture.process_frame(frame, tracker.process(frame))
        shown_messages |= {guided_capture.prompt, guided_capture.hint}
        if guided_capture.is_finished:
            break
    return CaptureResult(guided_capture, frame.time, shown_messages)


def count_captured_samples(recogniser, frames):
    return run_guided_capture(recogniser, frames).capture.sample_count


@pytest.mark.slow
def test_capture_completes_when_only_some_frames_pass_reidentification(recogniser):
    frames = render_frames(lambda time: render_varying_face(CY, time), 31, 5)
    assert count_captured_samples(recogniser, frames) == 20


@pytest.mark.slow
def test_enrolled_person_yields_twenty_samples_in_under_twenty_seconds(recogniser):
    capture_result = run_guided_capture(recogniser, render_frames(lambda time: render_varying_face(ADA, time), 21, 5))
    assert len(capture_result.capture.get_samples()) == 20
    assert capture_result.duration_seconds < 20
    assert capture_result.messages >= set(PROMPTS)


@pytest.mark.parametrize(
    ("render_image", "expected_hint"),
    [
        (lambda: render_single_face(CY) // 8, "too dark"),
        (lambda: cv2.GaussianBlur(render_single_face(CY), (0, 0), 5), "blurred"),
        (lambda: render_scene((render_portrait(CY, size=34), 160, 120), shape=(240, 320)), "too small"),
        (lambda: render_single_face(CY), "too like the last"),
        (lambda: render_ada_and_stranger(0), "unclear whose"),
        (render_scene, "no face"),
    ],
)
@pytest.mark.slow
def test_hint_explains_why_no_sample_is_captured(recogniser, render_image, expected_hint):
    image = render_image()
    capture_result = run_guided_capture(recogniser, render_frames(lambda time: image, 1.5, 10))
    assert any(expected_hint in message for message in capture_result.messages), capture_result.messages
    with pytest.raises(SourceError, match="nothing was saved"):
        capture_result.capture.get_samples()


@pytest.mark.parametrize("gap_seconds", [0, 1.5])
@pytest.mark.slow
def test_capture_rejects_a_second_person_who_replaces_the_first(recogniser, gap_seconds):
    def render_frame(time):
        if time < 3:
            return render_varying_face(CY, time)
        return render_scene() if time < 3 + gap_seconds else render_varying_face(STRANGER, time)

    capture_result = run_guided_capture(recogniser, render_frames(render_frame, 7, 5))
    assert capture_result.capture.sample_count == count_captured_samples(recogniser, render_frames(render_frame, 3, 5))
    assert "this does not look like the same person" in capture_result.messages


@pytest.mark.parametrize("gap_seconds", [0, 2])
@pytest.mark.parametrize("person_directories", [TALKER_PAIR, SIGNER_PAIR])
@pytest.mark.slow
def test_capture_ignores_the_second_of_two_real_people(data_directory, recogniser, person_directories, gap_seconds):
    frames = join_two_people(data_directory, person_directories, gap_seconds)
    first_person_frames = frames[: SEGMENT_SECONDS * LOOP_FRAME_RATE]
    assert count_captured_samples(recogniser, frames) == count_captured_samples(recogniser, first_person_frames) > 0
