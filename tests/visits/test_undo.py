"""Tests of undoing a gallery change, and of renaming the visits that were recognised through its face samples."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from livefaces import Config, HistoryLog, LivefacesError, Output, People, Session, attendance
from livefaces.concurrency import SerialExecutor
from livefaces.gallery.storage import compute_digest
from livefaces.media.images import encode_jpeg
from livefaces.visits import store
from livefaces.visits.database import load_sql
from tests.support.program import run_livefaces
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_frames,
    render_single_face,
    render_swaying_face,
    save_photo,
)
from tests.visits.helpers import list_visit_names, read_history_files


@pytest.fixture(autouse=True)
def run_jobs_synchronously(monkeypatch):
    monkeypatch.setattr(SerialExecutor, "enqueue_job", lambda executor, job: job())


@pytest.fixture
def people(gallery):
    return People(gallery)


@pytest.fixture(params=["same process", "after restart"])
def reopen(request):
    """Return a function that returns its `People` argument or, to simulate a restart, a new one loaded from disk."""

    def restart(people):
        store._stores.clear()
        return People(people.gallery.root)

    return restart if request.param == "after restart" else lambda people: people


def record_visit(people, person):
    """Run a session on frames of `person`, record the visit in the history database, and return the visit's id."""
    frames = render_frames(lambda time: render_swaying_face(person, time), 1.4, 5)
    Session(frames, people, [people.visitors, HistoryLog(people.history)]).run()
    return next(people.history.visits(newest_first=True)).id


def count_samples(people):
    return {name: len(sample_paths) for name, sample_paths in people.gallery.list_samples().items()}


def test_undo_removes_the_samples_and_the_names_that_they_gave(people, reopen):
    correction_outcome = people.correct(record_visit(people, CY), "Ben", keep="all")
    for person in CY, BEN:
        record_visit(people, person)
    assert list_visit_names(people.history) == ["Ben", "Ben", "Ben"]
    people = reopen(people)
    assert "2 visits are now Unknown" in people.undo_change(correction_outcome.change_id).message
    assert list_visit_names(people.history) == [None, None, "Ben"]
    assert count_samples(people) == {"Ada": 5, "Ben": 5}
    assert people.list_changes() == []


def test_visit_that_other_samples_also_match_keeps_its_name(people, reopen):
    people.correct(record_visit(people, ADA), "Ada")
    record_visit(people, ADA)
    assert "No visit changed its name" in reopen(people).undo_change().message
    assert list_visit_names(people.history) == ["Ada", "Ada"]


def test_fixing_a_typo_renames_the_later_visits(people, reopen):
    visit_id = record_visit(people, CY)
    sample_count = people.correct(visit_id, "Cyy").added
    record_visit(people, CY)
    people = reopen(people)
    confirmation_question = people.correct(visit_id, "Cy", ask=True).question
    assert confirmation_question.text == f"Moves {sample_count} samples from Cyy to Cy and renames 2 visits"
    people.answer(confirmation_question.id)
    assert list_visit_names(people.history) == ["Cy", "Cy"]
    assert "Cyy" not in [record.name for record in attendance(people.history)]
    people.undo_change()
    assert list_visit_names(people.history) == ["Cyy", "Cyy"]


def test_second_correction_is_validated(people, reopen):
    visit_id = record_visit(people, CY)
    sample_count = people.correct(visit_id, "Cy").added
    confirmation_question = reopen(people).correct(visit_id, "Ada").question
    assert [warning.kind for warning in confirmation_question.warnings] == ["face"]
    assert f"Moves {sample_count} samples from Cy to Ada" in confirmation_question.effect
    assert count_samples(people) == {"Ada": 5, "Ben": 5, "Cy": sample_count}


def test_denying_a_later_visit_offers_to_undo_its_cause(people):
    change_id = people.correct(record_visit(people, CY), "Ben", keep="all").change_id
    confirmation_question = people.deny(record_visit(people, CY), "Ben").question
    assert f"only through change {change_id}" in confirmation_question.text
    assert list_visit_names(people.history) == ["Ben", "Ben"]
    people.answer(confirmation_question.id, "undo")
    assert list_visit_names(people.history) == [None, None]
    assert count_samples(people) == {"Ada": 5, "Ben": 5}
    assert people.strangers() == {}


@pytest.mark.parametrize("method_name, name", [("deny", "Cy"), ("correct", "Unknown")])
def test_undo_after_withdrawing_a_correction_keeps_earlier_changes(people, method_name, name):
    people.enrol("Dee", render_single_face(STRANGER))
    visit_id = record_visit(people, CY)
    people.correct(visit_id, "Cy")
    getattr(people, method_name)(visit_id, name)
    with pytest.raises(LivefacesError, match="Took back a correction"):
        people.undo_change()
    assert count_samples(people) == {"Ada": 5, "Ben": 5, "Dee": 1}


def test_denial_warns_about_a_second_person_who_has_the_same_face(people):
    visit_id = record_visit(people, ADA)
    people.enrol("Twin", [render_single_face(ADA, photo_index) for photo_index in range(5)], keep="all")
    assert "Twin" in people.deny(visit_id, "Ada").question.text


def test_erased_open_visit_does_not_return_when_its_face_is_enrolled_again(people):
    class ReenrollingOutput(Output):
        def on_frame(self, view):
            if view.frame.index == 7:
                (self.erased_visit,) = view.visits.values()
                people.remove("Ada")
                people.enrol("Dee", [render_single_face(ADA, photo_index) for photo_index in range(5)])
                people.refresh_recogniser()

    output = ReenrollingOutput()
    frames = render_frames(lambda time: render_swaying_face(ADA, time), 5, 5)
    Session(frames, people, [people.visitors, HistoryLog(people.history), output]).run()
    (visit,) = people.history.visits()
    assert visit.name == "Dee"
    assert visit.id != output.erased_visit.id


def test_undo_includes_later_corrections_of_the_same_visit(people):
    visit_id = record_visit(people, CY)
    first_change_id = people.correct(visit_id, "Cy").change_id
    people.correct(visit_id, "Dee")
    people.rename("Dee", "Eve")
    assert "1 later change" in people.undo_change(first_change_id).message
    assert count_samples(people) == {"Ada": 5, "Ben": 5}
    assert list_visit_names(people.history) == [None]


def test_undo_restores_a_known_stranger_whom_the_enrolment_deleted(people):
    stranger_id = people.add_stranger(render_single_face(CY, 0)).name
    stranger_sample_bytes = list(map(Path.read_bytes, people.strangers()[stranger_id]))
    people.enrol("Cy", render_single_face(CY, 1), keep="all")
    assert people.strangers() == {}
    people.undo_change()
    assert list(map(Path.read_bytes, people.strangers()[stranger_id])) == stranger_sample_bytes


def test_undoing_a_merge_separates_samples_and_visits(people, reopen):
    sample_bytes_by_name = {
        name: sorted(map(Path.read_bytes, sample_paths)) for name, sample_paths in people.gallery.list_samples().items()
    }
    for person in ADA, BEN:
        record_visit(people, person)
    people.answer(people.merge("Ada", "Ben").question.id)
    record_visit(people, ADA)
    assert list_visit_names(people.history) == ["Ben"] * 3
    reopen(people).undo_change()
    assert list_visit_names(people.history) == ["Ada", "Ben", "Ada"]
    assert {
        name: sorted(map(Path.read_bytes, sample_paths)) for name, sample_paths in people.gallery.list_samples().items()
    } == sample_bytes_by_name


def test_removal_erases_its_changes_and_blocks_the_default_undo(people):
    people.enrol("Dee", render_single_face(STRANGER))
    people.correct(record_visit(people, CY), "Cyrus")
    people.rename("Cyrus", "Cyril")
    people.remove("Cyril")
    with pytest.raises(LivefacesError, match="cannot be undone"):
        people.undo_change()
    assert [change.name for change in people.list_changes()] == [None, "Dee"]
    assert b"Cyr" not in read_history_files(people.history)
    assert people.visitors.recent() == []


def test_keeping_a_typed_name_still_asks_about_the_face(people):
    confirmation_question = people.enrol("Bne", render_single_face(ADA)).question
    assert [warning.kind for warning in confirmation_question.warnings] == ["typo", "face"]
    assert "looks like Ada" in people.answer(confirmation_question.id, "typed").question.text
    assert "Bne" not in count_samples(people)


@pytest.mark.slow
def test_every_question_of_an_import_stays_open(people):
    for pupil_number in range(12):
        save_photo(Path("class", f"Pupil {pupil_number}.png"), render_single_face(ADA))
    confirmation_questions = [outcome.question for outcome in people.import_folder("class").values()]
    assert [
        people.question(confirmation_question.id) for confirmation_question in confirmation_questions
    ] == confirmation_questions


def test_undo_works_when_no_visits_are_kept(gallery):
    people = People(gallery, Config(history_days=0))
    frames = render_frames(lambda time: render_single_face(CY), 1.4, 5)
    Session(frames, people, [people.visitors, HistoryLog(people.history)]).run()
    people.correct(people.visitors.recent()[0].id, "Cy")
    assert [visitor.name for visitor in people.visitors.recent()] == ["Cy"]
    assert "1 visit is now Unknown" in people.undo_change().message
    assert list_visit_names(people.history) == []


def test_enrolment_succeeds_with_a_damaged_history(people):
    people.history.path.parent.mkdir()
    people.history.path.write_text("damaged" * 100)
    enrolment_outcome = people.enrol("Cy", render_single_face(CY))
    assert (enrolment_outcome.added, enrolment_outcome.change_id) == (1, None)
    assert "cannot be undone" in enrolment_outcome.notes[0]


@pytest.mark.slow
def test_commands_list_and_undo_changes(people):
    run_livefaces("enroll", "Cy", save_photo(Path("cy.png"), render_single_face(CY)))
    assert "Enrolled Cy (1 sample)" in run_livefaces("people", "changes").stdout
    assert "Deleted 1 sample of Cy" in run_livefaces("people", "undo").stdout
    assert "no change to undo" in run_livefaces("people", "undo", expected_exit_code=1).stderr
    assert count_samples(people) == {"Ada": 5, "Ben": 5}


def test_corrections_of_a_format_2_history_become_changes(people):
    sample_jpeg = encode_jpeg(render_single_face(CY))
    people.gallery.add_samples("Bne", [sample_jpeg])
    people.history.path.parent.mkdir()
    visit_rows = [
        ("taught", "Bne", 1, 2, "0", "door"),
        ("later", "Bne", 3, 4, "0", "door"),
        ("ada", "Ada", 5, 6, "0", "door"),
    ]
    with closing(sqlite3.connect(people.history.path)) as connection, connection:
        connection.executescript(f"{load_sql('format_1')} {load_sql('format_2')} PRAGMA user_version = 2")
        connection.executemany("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?)", visit_rows)
        connection.execute("INSERT INTO decisions VALUES ('taught', 'taught', ?, 2)", [compute_digest(sample_jpeg)])
    assert people.history.fetch_rows("SELECT * FROM visits") == visit_rows
    assert [change.description for change in people.list_changes()] == ["Named a visit Bne (1 sample)"]
    people.correct("taught", "Cy")
    assert list_visit_names(people.history) == ["Cy", "Cy", "Ada"]
    people.undo_change(1)
    assert list_visit_names(people.history) == [None, None, "Ada"]
    assert count_samples(people) == {"Ada": 5, "Ben": 5}
