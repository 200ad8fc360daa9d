"""Tests of enrolling a person from live camera frames while a recognition session runs."""

import threading
import weakref

import pytest

from livefaces import Config, LivefacesError, Output, People, Session
from livefaces.enrolment import confirmation
from livefaces.enrolment.camera import EnrolmentMonitor
from livefaces.gallery import storage
from tests.enrolment.helpers import SIGNER_PAIR, TALKER_PAIR, loop_video
from tests.support.program import wait_until
from tests.support.scenes import BEN, CY, render_frames, render_varying_face


def run_live_enrolment(people, name, person, seconds=9, *outputs):
    """Enrol `person` under `name` in a session of at most `seconds`, and return the enrolment's id."""
    enrolment_status = people.live.begin(name)
    frames = render_frames(lambda time: render_varying_face(person, time), seconds, 5)
    Session(frames, people, [people.live, EnrolmentMonitor(people.live), *outputs]).run()
    return enrolment_status.id


@pytest.fixture
def people(gallery):
    return People(gallery, Config(samples=1))


def test_mismatched_face_needs_confirmation_and_a_stale_id_is_rejected(people):
    cancelled_enrolment_id = run_live_enrolment(people, "ada", CY)
    assert (people.live.status.state, people.live.status.name) == ("confirm", "Ada")
    people.live.cancel(cancelled_enrolment_id)
    current_enrolment_id = run_live_enrolment(people, "Cy", BEN)
    for confirm_or_cancel in people.live.confirm, people.live.cancel:
        with pytest.raises(LivefacesError, match="over"):
            confirm_or_cancel(cancelled_enrolment_id)
    assert "looks like Ben" in people.live.status.message
    people.live.confirm(current_enrolment_id)
    assert people.live.wait_for_save().state == "saved"
    assert [len(sample_paths) for sample_paths in people.gallery.list_samples().values()] == [5, 5, 1]


def test_expired_question_releases_its_samples_and_allows_a_new_enrolment(people, monkeypatch):
    sample_weakrefs = []
    original_open_question = confirmation.ConfirmationQueue._open_question

    def record_samples_and_ask(self, plan, request_id):
        sample_weakrefs.extend(map(weakref.ref, plan.sample_sets[0].samples))
        return original_open_question(self, plan, request_id)

    monkeypatch.setattr(confirmation.ConfirmationQueue, "_open_question", record_samples_and_ask)
    monkeypatch.setattr(confirmation, "QUESTION_TTL_SECONDS", 0.05)
    expired_enrolment_id = run_live_enrolment(people, "Ada", CY)
    wait_until(lambda: sample_weakrefs[0]() is None)
    with pytest.raises(LivefacesError, match="no longer open"):
        people.live.confirm(expired_enrolment_id)
    assert people.live.status.state == "idle"
    assert people.live.begin("Cy").state == "collecting"


def test_interrupted_capture_is_reported_as_partial_after_confirmation(gallery):
    people = People(gallery)
    run_live_enrolment(people, "Ada", CY, 3.5)
    enrolment_outcome = people.answer(people.live.get_outcome().question.id)
    assert enrolment_outcome.is_partial
    assert "Cut short" in enrolment_outcome.message
    assert not people.live.status.is_active


def test_cancel_after_the_commit_reports_that_it_came_too_late(people, monkeypatch):
    cancel_return_values = []
    monkeypatch.setattr(people.trainer, "notify_change", lambda: cancel_return_values.append(people.live.cancel()))
    run_live_enrolment(people, "Cy", CY)
    enrolment_outcome = people.live.get_outcome()
    assert cancel_return_values == [False]
    assert "too late" in enrolment_outcome.notes[0]
    assert enrolment_outcome.added == len(people.gallery.list_person_samples("Cy"))


def test_cancel_during_saving_saves_nothing(people, monkeypatch):
    original_write_atomic = storage.write_atomic
    states_during_write = []

    def write_then_cancel(path, content):
        original_write_atomic(path, content)
        states_during_write.append(people.live.status.state)
        people.live.cancel()

    monkeypatch.setattr(storage, "write_atomic", write_then_cancel)
    existing_threads = set(threading.enumerate())
    run_live_enrolment(people, "Cy", CY)
    for thread in set(threading.enumerate()) - existing_threads:
        thread.join(30)
    assert states_during_write == ["saving"]
    assert people.live.status.state == "idle"
    assert "Cy" not in people.gallery.list_directories()


def test_source_ending_early_gives_a_partial_enrolment(gallery):
    people = People(gallery)
    run_live_enrolment(people, "Cy", CY, 3.5)
    enrolment_outcome = people.live.get_outcome()
    assert enrolment_outcome.is_partial
    assert people.live.status.is_partial
    assert f"saved only {enrolment_outcome.added} of 20" in enrolment_outcome.message
    assert "video ended" in enrolment_outcome.message


def test_keyboard_interrupt_saves_nothing_and_logs_a_warning(gallery, caplog):
    class InterruptingOutput(Output):
        def on_frame(self, view):
            if view.frame.time > 2.5:
                raise KeyboardInterrupt

    people = People(gallery)
    with pytest.raises(KeyboardInterrupt):
        run_live_enrolment(people, "Cy", CY, 3, InterruptingOutput())
    assert "Cy was cut short; nothing was saved" in caplog.text
    assert "Cy" not in people.gallery.list_directories()


@pytest.mark.parametrize(("genuine_directory", "impostor_directory"), [TALKER_PAIR, SIGNER_PAIR])
@pytest.mark.slow
def test_real_reenrolment_completes_and_an_impostor_needs_confirmation(
    data_directory, genuine_directory, impostor_directory
):
    first_video, second_video, *_ = sorted((data_directory / "video" / genuine_directory).iterdir())
    impostor_video = min((data_directory / "video" / impostor_directory).iterdir())
    people = People("gallery")
    people.enrol("Who", first_video)
    assert people.enrol("Who", impostor_video).question
    people.live.begin("Who")
    Session(loop_video(second_video), people, [people.live, EnrolmentMonitor(people.live)]).run()
    assert (people.live.status.state, people.live.status.taken) == ("saved", 20)
