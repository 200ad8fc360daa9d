"""Tests of visitor cards (one record per recent visitor), and of how name corrections change gallery and history."""

import shutil
from dataclasses import replace

import pytest

from livefaces import Config, HistoryLog, LivefacesError, Output, People, Session, attendance
from livefaces.concurrency import SerialExecutor
from livefaces.gallery.storage import Gallery
from livefaces.media.images import encode_jpeg
from livefaces.recognition.decision import DecisionPolicy
from livefaces.visits import visitors
from tests.support.program import run_livefaces
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_frames,
    render_portrait,
    render_scene,
    render_single_face,
    render_swaying_face,
)


@pytest.fixture(autouse=True)
def run_jobs_synchronously(monkeypatch):
    """Extract face samples in the calling thread, because the tests supply frames faster than real time."""
    monkeypatch.setattr(SerialExecutor, "enqueue_job", lambda executor, job: job())


@pytest.fixture
def people(gallery):
    return People(gallery, Config(visit_gap=0.3))


@pytest.fixture
def force_guess_of_ben(monkeypatch):
    """Patch `DecisionPolicy` so that Ben is the guess (suggested name) for every Unknown face."""
    original_decide_match = DecisionPolicy.decide_match
    monkeypatch.setattr(
        DecisionPolicy,
        "decide_match",
        lambda *args, **kwargs: replace(original_decide_match(*args, **kwargs), guess="Ben"),
    )


def simulate_visits(people, *images):
    """Run a 1.4 s session on each of `images`, and return the visitor cards (one record per recent visitor)."""
    for image in images:
        Session(render_frames(lambda time, image=image: image, 1.4, 5), people, [people.visitors]).run()
    return people.visitors.recent()


def simulate_logged_visit(people, person, seconds=1.4):
    """Run a session on `seconds` of frames of `person`, record the visit in the history, and return its id."""
    session_outputs = [people.visitors, HistoryLog(people.history)]
    Session(render_frames(lambda time: render_swaying_face(person, time), seconds, 5), people, session_outputs).run()
    return people.visitors.recent()[0].visits[-1]


def insert_visit(people, visit_id, name, image=None):
    """Insert a visit into the history, with `image` as its stored picture."""
    with people.history.begin_transaction() as connection:
        connection.execute("INSERT INTO visits VALUES (?, ?, 0, 1, '0', '0')", (visit_id, name))
        if image is not None:
            connection.execute("INSERT INTO pictures VALUES (?, 1e12, ?)", (visit_id, encode_jpeg(image)))


def list_photo_paths(people):
    return {path for path in people.gallery.root.rglob("*") if path.suffix in (".jpg", ".png")}


def count_samples(people):
    return {name: len(sample_paths) for name, sample_paths in people.gallery.list_samples().items()}


def identify_image(people, image):
    """Return the name that the current model gives to the first face in `image`."""
    return people.recogniser.identify(image)[0].name


@pytest.mark.slow
def test_returning_stranger_has_one_card_and_no_photo_is_written(people):
    initial_photo_paths = list_photo_paths(people)
    visitor_cards = simulate_visits(people, *map(render_single_face, (CY, STRANGER, ADA, CY, CY)))
    assert [(visitor_card.name, len(visitor_card.visits)) for visitor_card in visitor_cards] == [
        ("Ada", 1),
        (None, 1),
        (None, 3),
    ]
    assert list_photo_paths(people) == initial_photo_paths


@pytest.mark.parametrize(("second_person", "expected_card_count"), [(STRANGER, 2), (CY, 1)])
def test_simultaneous_faces_get_separate_cards_unless_one_is_a_reflection(people, second_person, expected_card_count):
    image = render_scene((render_portrait(CY), 160, 240), (render_portrait(second_person), 480, 240))
    assert len(simulate_visits(people, image)) == expected_card_count


def test_cards_are_limited_in_number_and_expire(people, monkeypatch):
    monkeypatch.setattr(visitors, "MAX_UNKNOWN_VISITORS", 1)
    visitor_cards = simulate_visits(people, *map(render_single_face, (CY, ADA, STRANGER)))
    assert [visitor_card.name for visitor_card in visitor_cards] == [None, "Ada"]
    monkeypatch.setattr(visitors, "RETENTION_SECONDS", 0)
    assert people.visitors.recent() == []


def test_no_card_is_created_when_blur_is_enabled(gallery):
    people = People(gallery, Config(blur="unknown"))
    assert simulate_visits(people, render_single_face(CY), render_single_face(ADA)) == []


def test_cards_are_renamed_and_removed_with_their_person(people):
    simulate_visits(people, render_single_face(ADA), render_single_face(BEN))
    people.rename("Ada", "Ada L")
    Gallery(people.gallery.root).remove_person("Ben")
    assert [visitor_card.name for visitor_card in people.visitors.recent()] == ["Ada L"]


def test_correction_is_validated_and_enrols_samples(people):
    (visitor_card,) = simulate_visits(people, render_single_face(CY))
    assert "does not look like the Ada" in people.correct(visitor_card.id, "Ada").question.text
    assert people.correct(visitor_card.visits[0], "Cy").added
    assert [visitor_card.name for visitor_card in simulate_visits(people, render_single_face(CY))] == ["Cy", "Cy"]
    with pytest.raises(LivefacesError, match="no longer remembered"):
        people.correct(visitor_card.id, "Cy")


def test_correction_renames_an_open_visit(people):
    event_kinds_and_names = []

    class CorrectingOutput(Output):
        def on_frame(self, view):
            if view.frame.index == 5:
                people.correct(people.visitors.recent()[0].id, "Cy")

        def on_visit(self, event):
            event_kinds_and_names.append((event.kind, event.visit.name))

    frames = render_frames(lambda time: render_single_face(CY), 1.6, 5)
    Session(frames, people, [people.visitors, CorrectingOutput()]).run()
    assert event_kinds_and_names == [("arrive", "Cy"), ("leave", "Cy")]


def test_denial_creates_a_known_stranger_whose_removal_erases_all_data(gallery):
    # `max_distance=1` is a match threshold loose enough to accept impostors.
    people = People(gallery, Config(max_distance=1))
    impostor = next(person for person in (CY, STRANGER) if identify_image(people, render_single_face(person)))
    falsely_matched_name = identify_image(people, render_single_face(impostor))
    (visitor_card,) = simulate_visits(people, render_single_face(impostor))
    with pytest.raises(LivefacesError, match="not named Dee"):
        people.deny(visitor_card.id, "Dee")
    stranger_id = people.deny(visitor_card.id, visitor_card.name).name
    assert identify_image(people, render_single_face(impostor, 7)) is None
    assert list(people.strangers()) == [stranger_id]
    assert list(people.gallery.list_directories()) == ["Ada", "Ben"]
    assert people.gallery.get_stranger_cache_path(stranger_id).exists()
    assert all(path.stat().st_mode & 0o077 == 0 for path in (gallery / ".strangers").rglob("*"))

    people.remove_stranger(stranger_id)
    assert not people.gallery.get_stranger_cache_path(stranger_id).exists()
    assert not (gallery / ".cache/model").exists()
    assert people.strangers() == {}
    assert identify_image(people, render_single_face(impostor)) == falsely_matched_name
    with pytest.raises(LivefacesError, match="no known stranger"):
        people.remove_stranger("../Ada")


def test_adding_an_enrolled_person_as_a_stranger_needs_confirmation(people):
    assert "very like Ada" in people.add_stranger(render_single_face(ADA, 0)).question.text
    assert people.strangers() == {}


def test_enrolling_a_known_stranger_removes_the_stranger(people):
    people.add_stranger(render_single_face(CY, 0))
    confirmation_question = people.enrol("Cy", render_single_face(CY, 1)).question
    assert "known stranger" in confirmation_question.doubtful[0].doubt
    people.answer(confirmation_question.id)
    assert people.strangers() == {}
    assert identify_image(people, render_single_face(CY, 0)) == "Cy"


@pytest.mark.slow
def test_stored_visits_are_corrected_with_and_without_a_picture(people):
    insert_visit(people, "one", None, render_single_face(CY))
    insert_visit(people, "two", "Ada", render_single_face(STRANGER))
    insert_visit(people, "three", None)
    assert run_livefaces("people", "correct", "one", "Cy").stdout == "Saved 1 sample of Cy\n"
    assert "who is not Ada" in run_livefaces("people", "correct", "two", "--not", "ada").stdout
    assert [visit.name for visit in people.history.visits()] == ["Cy", None, None]
    assert len(people.strangers()) == 1

    assert "Did you mean Ben?" in people.correct("three", "Bne").question.text
    assert people.history.visit("three").name is None
    correction_outcome = people.correct("three", "cy")
    assert people.history.visit("three").name == "Cy"
    assert not correction_outcome.added
    assert "picture_days" in correction_outcome.notes[0]
    assert "taught nothing" in people.deny("three", "Cy").notes[0]
    assert people.history.visit("three").name is None


def test_visits_are_renamed_and_removed_with_their_person_even_without_a_directory(people):
    insert_visit(people, "one", "Ada")
    insert_visit(people, "two", "Ben")
    people.rename("ada", "Ada L")
    shutil.rmtree(people.gallery.root / "Ben")
    people.remove("Ben")
    assert [visit.name for visit in people.history.visits()] == ["Ada L"]
    people.remove("Ada L")
    assert list(people.history.visits()) == []


def test_guess_becomes_a_name_only_on_confirmation_and_denial_reverts_it(people, force_guess_of_ben):
    visit_id = simulate_logged_visit(people, CY, 2.4)
    visit = people.history.visit(visit_id)
    assert (visit.name, visit.guess) == (None, "Ben")
    assert ("Ben", "unconfirmed") in {(record.name, record.status) for record in attendance(people.history)}
    with pytest.raises(LivefacesError, match="no longer the guess"):
        people.confirm(visit_id, "Ada")

    correction_outcome = people.confirm(people.visitors.find_by_visit(visit_id).id, "Ben")
    assert not correction_outcome.question
    assert correction_outcome.added > 3
    assert people.history.visit(visit_id).name == "Ben"

    people.deny(visit_id, "Ben")
    assert count_samples(people) == {"Ada": 5, "Ben": 5}
    assert not people.strangers()
    assert not people.history.visit(visit_id).name


def test_declined_guess_is_cleared_and_saves_no_samples(people, force_guess_of_ben):
    visit_id = simulate_logged_visit(people, CY, 2.4)
    initial_photo_paths = list_photo_paths(people)
    people.decline(visit_id)
    assert not people.visitors.find_by_visit(visit_id).guess
    assert not people.history.visit(visit_id).guess
    assert list_photo_paths(people) == initial_photo_paths
    with pytest.raises(LivefacesError, match="no longer the guess"):
        people.confirm(visit_id, "Ben")


def test_deep_features_tip_is_shown_only_on_the_fifth_confirmation(people):
    insert_visit(people, "one", "Ben")
    tip_shown_flags = ["features: deep" in "".join(People("gallery").confirm("one", "Ben").notes) for _ in range(7)]
    assert tip_shown_flags == [False] * 4 + [True, False, False]


@pytest.mark.parametrize("after_restart", [False, True])
@pytest.mark.slow
def test_second_correction_moves_the_samples_of_the_first(people, after_restart):
    visit_id = simulate_logged_visit(people, CY)
    added_sample_count = people.correct(visit_id, "Cyy").added
    if after_restart:
        people = People("gallery")
    assert people.correct(visit_id, "Cy").notes == [f"Moved {added_sample_count} samples from Cyy to Cy"]
    assert count_samples(people) == {"Ada": 5, "Ben": 5, "Cy": added_sample_count}
    assert people.history.visit(visit_id).name == "Cy"
    people.correct(visit_id, "Unknown")
    assert [visitor_card.name for visitor_card in people.visitors.recent()] == ([] if after_restart else [None])
    assert count_samples(people) == {"Ada": 5, "Ben": 5}
    assert not people.history.visit(visit_id).name


def test_enrolment_names_recent_unknown_visits_until_it_is_undone(people):
    cy_visit_id = simulate_logged_visit(people, CY)
    stranger_visit_id = simulate_logged_visit(people, STRANGER)
    people.enrol("Cy", render_single_face(CY))
    assert people.history.visit(cy_visit_id).name == "Cy"
    assert people.history.visit(stranger_visit_id).name is None
    people.undo_change()
    assert people.history.visit(cy_visit_id).name is None


@pytest.mark.slow
def test_forget_deletes_only_the_picture_and_delete_removes_the_visit(gallery):
    people = People(gallery, Config(picture_days=1))
    visit_id = simulate_logged_visit(people, CY)
    assert people.history.picture(visit_id)
    people.visitors.forget(people.visitors.find_by_visit(visit_id).id)
    assert b"JFIF" not in people.history.path.read_bytes()
    assert people.history.visit(visit_id)
    assert run_livefaces("visits", "--delete", visit_id).stdout == f"Deleted visit {visit_id}\n"
    assert not people.history.visit(visit_id)


def test_denial_warns_when_the_enrolled_person_would_become_unknown(people):
    people.enrol("Cy", render_single_face(CY))
    (visitor_card,) = simulate_visits(people, render_single_face(CY))
    correction_outcome = people.answer(people.deny(visitor_card.id, "Cy").question.id)
    assert "cannot be told from Cy" in correction_outcome.notes[0]


def test_denial_warns_when_the_face_would_still_match_the_name(people, monkeypatch):
    (visitor_card,) = simulate_visits(people, render_single_face(ADA))
    original_add_stranger = Gallery.add_stranger

    def add_unrelated_stranger(gallery, jpegs):
        """Save Cy's face instead of `jpegs`, so that the saved stranger does not stop Ada from matching."""
        return original_add_stranger(gallery, [encode_jpeg(render_single_face(CY))])

    monkeypatch.setattr(Gallery, "add_stranger", add_unrelated_stranger)
    confirmation_question = people.deny(visitor_card.id, "Ada").question
    # The visit's face is really Ada's, so denying the name Ada needs confirmation.
    assert "very like Ada" in confirmation_question.text
    assert "may get that name again" in people.answer(confirmation_question.id).notes[0]


@pytest.mark.parametrize(("neighbour", "expected_guess"), [(ADA, "Ben"), (BEN, None)])
def test_name_in_view_is_never_guessed(people, force_guess_of_ben, neighbour, expected_guess):
    image = render_scene((render_portrait(neighbour), 160, 240), (render_portrait(CY), 480, 240))
    assert [visitor_card.guess for visitor_card in simulate_visits(people, image) if not visitor_card.name] == [
        expected_guess
    ]


def test_declined_guess_is_not_repeated_when_the_visitor_returns(people, force_guess_of_ben):
    [visitor_card] = simulate_visits(people, render_single_face(CY))
    people.decline(visitor_card.id)
    visitor_cards = simulate_visits(people, render_single_face(CY), render_single_face(STRANGER))
    assert [(len(visitor_card.visits), visitor_card.guess) for visitor_card in visitor_cards] == [(1, "Ben"), (2, None)]


@pytest.mark.parametrize(
    ("camera_groups", "expected_hall_name"), [([["door", "hall"]], None), ([["door"], ["hall"]], "Hal")]
)
def test_correction_names_a_similar_visit_unless_it_was_simultaneous(people, camera_groups, expected_hall_name):
    frames = render_frames(lambda time: render_swaying_face(CY, time), 1.4, 5)
    for camera_names in camera_groups:
        Session(dict.fromkeys(camera_names, frames), people, [people.visitors, HistoryLog(people.history)]).run()
    [door_visit] = people.history.visits(camera="door")
    people.correct(door_visit.id, "Hal")
    assert [visit.name for visit in people.history.visits(camera="hall")] == [expected_hall_name]
