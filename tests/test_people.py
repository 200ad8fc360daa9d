"""Tests of the `People` API for enrolling, renaming, merging and removing people."""

import io
import weakref
from pathlib import Path

import numpy as np
import pytest

from livefaces import Config, LivefacesError, People
from livefaces.enrolment import confirmation
from livefaces.errors import NotFoundError
from livefaces.gallery import storage
from livefaces.gallery.storage import Gallery
from livefaces.media.images import encode_jpeg
from tests.support.program import wait_until
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_ada_and_stranger,
    render_scene,
    render_single_face,
    render_varying_face,
    save_clip,
    save_photo,
)


@pytest.fixture
def people(gallery):
    return People(gallery)


def count_samples(people):
    return {name: len(sample_paths) for name, sample_paths in people.gallery.list_samples().items()}


def identify_person(people, person):
    """Return the name that the current model gives to a held-out photo of `person`."""
    return people.recogniser.identify(render_single_face(person))[0].name


def create_upload(image):
    """Return `image` as an open JPEG file named "image.jpg", as a phone would upload it."""
    jpeg_file = io.BytesIO(encode_jpeg(image))
    jpeg_file.name = "image.jpg"
    return jpeg_file


def save_slideshow(person):
    """Save a video that cuts between five photos of `person`, and return its path."""
    return save_clip(Path("v.mp4"), lambda time: render_varying_face(person, time), 2.5, frame_rate=10)


def test_enrolment_from_arrays_updates_the_model():
    people = People("new")
    colour_images = [render_single_face(ADA, photo_index) for photo_index in range(3)]
    grey_image = render_single_face(ADA, 3)[..., 0]
    enrolment_outcome = people.enrol("Ada", colour_images, grey_image, render_scene())
    assert (enrolment_outcome.message, enrolment_outcome.question, enrolment_outcome.notes) == (
        "Saved 4 samples of Ada",
        None,
        [],
    )
    assert list(map(str, enrolment_outcome.skipped)) == ["picture 5: no face found"]
    assert identify_person(people, ADA) == "Ada"
    assert [person.name for person in people.list()] == ["Ada"]


def test_fewer_than_three_photos_produce_advice_to_add_more(people):
    enrolment_outcomes = [people.enrol("Cy", render_single_face(CY, photo_index)) for photo_index in range(3)]
    assert ["To add more" in "".join(enrolment_outcome.notes) for enrolment_outcome in enrolment_outcomes] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("invalid_source", ["typo.jpg", "", None, 0, np.zeros((90, 90)), np.zeros(5, np.uint8), []])
@pytest.mark.slow
def test_invalid_source_raises_livefaces_error(people, invalid_source):
    with pytest.raises(LivefacesError):
        people.enrol("Cy", invalid_source)
    assert "Cy" not in count_samples(people)


def test_photos_of_four_different_people_need_confirmation():
    people = People("new")
    enrolment_outcome = people.enrol("Someone", [render_single_face(person) for person in (ADA, BEN, CY, STRANGER)])
    assert len(enrolment_outcome.question.doubtful) >= 3
    assert count_samples(people) == {}


def test_import_and_keep_skip_the_typo_check(people):
    save_photo(Path("class/Benn.png"), render_single_face(CY))
    assert people.import_folder("class")["Benn"].added == 1
    assert people.enrol("Aad", render_single_face(ADA), keep="all").added == 1


@pytest.mark.parametrize(("keep", "expected_added_count"), [("good", 2), ("all", 5), ([3], 1)])
@pytest.mark.slow
def test_uploads_with_the_same_file_name_are_validated_separately(people, keep, expected_added_count):
    uploads = [
        create_upload(render_single_face(person, photo_index))
        for person, photo_index in ((CY, 0), (ADA, 6), (BEN, 6), (ADA, 7), (STRANGER, 0))
    ]
    question = people.enrol("Ada", uploads).question
    assert [source.label for source in question.doubtful] == ["image.jpg", "image.jpg (3)", "image.jpg (5)"]
    assert "looks like Ben" in question.sources[2].doubt
    assert count_samples(people)["Ada"] == 5
    assert people.answer(question.id, keep).added == expected_added_count
    assert count_samples(people)["Ada"] == 5 + expected_added_count


def test_answer_applies_once_and_only_to_its_question(people):
    dismissed_question = people.enrol("Cy", render_single_face(ADA)).question
    open_question = people.enrol("Dee", render_single_face(ADA)).question
    people.dismiss(dismissed_question.id)
    with pytest.raises(LivefacesError, match="no longer open"):
        people.answer(dismissed_question.id)
    for invalid_keep in "good", False, [1]:
        with pytest.raises(LivefacesError):
            people.answer(open_question.id, invalid_keep)
    assert people.answer(open_question.id).name == "Dee"
    with pytest.raises(LivefacesError, match="no longer open"):
        people.answer(open_question.id)
    assert count_samples(people) == {"Ada": 5, "Ben": 5, "Dee": 1}


@pytest.mark.parametrize(
    "request_change",
    [
        pytest.param(lambda people: people.remove("Ada", ask=True), id="remove"),
        pytest.param(lambda people: people.rename("Ada", "Ben"), id="merge"),
        pytest.param(lambda people: people.enrol("Ada", render_single_face(CY)), id="enrol"),
    ],
)
def test_answer_is_rejected_if_the_name_now_belongs_to_another_person(people, request_change):
    question = request_change(people).question
    second_gallery_instance = Gallery(people.gallery.root)
    second_gallery_instance.rename_person("Ada", "Ada L")
    second_gallery_instance.add_samples("Ada", [b"another Ada"])
    with pytest.raises(LivefacesError, match="changed meanwhile"):
        people.answer(question.id)
    assert count_samples(people) == {"Ada": 1, "Ada L": 5, "Ben": 5}


def test_concurrent_enrolment_of_two_people_under_one_name_needs_confirmation(people, monkeypatch):
    original_acquire_lock = Gallery.acquire_lock

    def lock_after_concurrent_enrolment(gallery, *args):
        monkeypatch.undo()
        gallery.add_samples("Cy", [encode_jpeg(render_single_face(CY, photo_index)) for photo_index in range(3)])
        return original_acquire_lock(gallery, *args)

    # Train now, so that the patched `acquire_lock` is first called by the enrolment, not to write the model cache.
    people.refresh_recogniser()
    monkeypatch.setattr(Gallery, "acquire_lock", lock_after_concurrent_enrolment)
    assert "does not look like the Cy" in people.enrol("Cy", render_single_face(STRANGER)).question.text


@pytest.mark.parametrize(
    "apply_change",
    [
        pytest.param(lambda people: people.remove("Ada"), id="remove"),
        pytest.param(lambda people: people.rename("Ada", "Cy"), id="rename"),
        pytest.param(lambda people: people.remove_picture("Ada", Path()), id="remove-picture"),
    ],
)
def test_change_is_revalidated_after_acquiring_the_lock(people, monkeypatch, apply_change):
    original_acquire_lock = Gallery.acquire_lock

    def acquire_after_concurrent_rename(gallery, *args):
        monkeypatch.undo()
        gallery.rename_person("Ada", "Dee")
        return original_acquire_lock(gallery, *args)

    monkeypatch.setattr(Gallery, "acquire_lock", acquire_after_concurrent_rename)
    with pytest.raises(LivefacesError):
        apply_change(people)
    assert count_samples(people) == {"Ben": 5, "Dee": 5}


def test_merge_warns_only_about_different_people(people):
    assert "different people" in people.merge("Ada", "Ben").question.text
    people.enrol("A. L.", render_single_face(ADA, 6), render_single_face(ADA, 7), keep="all")
    assert "different" not in people.rename("A. L.", "ada").question.text
    assert people.merge("A. L.", "ada").question is None
    assert count_samples(people) == {"Ada": 7, "Ben": 5}
    with pytest.raises(NotFoundError):
        people.merge("Ada", "typo")


def test_keyboard_interrupt_during_saving_rolls_back(people, monkeypatch):
    original_write_atomic = storage.write_atomic

    def write_then_interrupt(path, content):
        original_write_atomic(path, content)
        raise KeyboardInterrupt

    monkeypatch.setattr(storage, "write_atomic", write_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        people.enrol("Cy", render_single_face(CY, 0), render_single_face(CY, 1))
    assert "Cy" not in count_samples(people)


@pytest.mark.parametrize(("face_number", "is_ada"), [(1, True), (2, False)])
@pytest.mark.slow
def test_face_number_selects_a_face_in_a_photo_and_a_video(people, clip_path, face_number, is_ada):
    for source, selection_time in (render_ada_and_stranger(0), None), (clip_path, 2.5):
        question = people.enrol("Ben", source, at=selection_time, face=face_number).question
        assert ("looks like Ada" in question.text) == is_ada


@pytest.mark.slow
def test_video_time_selects_one_of_two_consecutive_people(people, tmp_path):
    video_path = save_clip(
        tmp_path / "v.mp4", lambda time: render_single_face(STRANGER if time < 1 else CY), 2, frame_rate=10
    )
    failing_cases = [({}, "unclear whose"), ({"at": 9}, "video ends"), ({"at": 1.5, "face": 2}, "no face 2")]
    for enrol_options, expected_message in failing_cases:
        with pytest.raises(LivefacesError, match=expected_message):
            people.enrol("Cy", video_path, **enrol_options)
    people.enrol("Cy", video_path, at=1.5)
    assert identify_person(people, CY) == "Cy"
    assert identify_person(people, STRANGER) is None


def test_import_folder_groups_files_by_person_and_returns_each_result(people):
    images_by_path = {
        "Cy Jr..jpg": render_single_face(CY, 0),
        "Cy Jr. (2).jpg": render_single_face(CY, 1),
        "Twin.jpg": render_single_face(CY, 0),
        "Wall.jpg": render_scene(),
        "ada/a.png": render_single_face(ADA),
        "Pupil 1/a.png": render_single_face(STRANGER),
        "Pupil 2/a.png": render_single_face(BEN),
        ".x": render_scene(),
    }
    for relative_path, image in images_by_path.items():
        save_photo(Path("class", relative_path), image)
    results_by_name = people.import_folder("class")
    assert "no face" in str(results_by_name["Wall"])
    assert "looks like Cy Jr." in results_by_name["Twin"].question.text
    assert "looks like Ben" in results_by_name["Pupil 2"].question.text
    assert count_samples(people) == {"Ada": 6, "Ben": 5, "Cy Jr.": 2, "Pupil 1": 1}


def test_rotated_video_error_suggests_the_rotate_setting(tmp_path):
    video_path = save_clip(
        tmp_path / "v.mp4", lambda time: np.rot90(render_single_face(STRANGER)).copy(), 2, frame_rate=10
    )
    with pytest.raises(LivefacesError, match="--rotate 90"):
        People("new").enrol("Cy", video_path)
    assert People("new", Config(rotate=90)).enrol("Cy", video_path).added


@pytest.mark.slow
def test_slideshow_of_one_person_is_enrolled_without_a_question():
    enrolment_outcome = People("new").enrol("Who", save_slideshow(STRANGER))
    assert enrolment_outcome.question is None
    assert enrolment_outcome.added >= 10


@pytest.mark.parametrize("person", [BEN, CY])
@pytest.mark.slow
def test_slideshow_of_dissimilar_photos_of_one_person_is_not_rejected(person):
    assert People("new").enrol("Who", save_slideshow(person), keep="all").added >= 10


def test_new_persons_photos_pass_validation_when_outnumbered_by_an_enrolled_persons(people):
    cy_images = [render_single_face(CY, photo_index) for photo_index in range(2)]
    ben_images = [render_single_face(BEN, photo_index) for photo_index in range(3)]
    question = people.enrol("Cy", cy_images + ben_images).question
    assert [bool(source.doubt) for source in question.sources] == [False, False, True, True, True]


def test_outcome_lists_the_saved_paths(people):
    initial_sample_paths = set(people.gallery.list_person_samples("Ada"))
    enrolment_outcome = people.enrol("Ada", render_single_face(ADA, 6), render_single_face(ADA, 7), keep="all")
    assert set(enrolment_outcome.paths) == set(people.gallery.list_person_samples("Ada")) - initial_sample_paths
    assert enrolment_outcome.added == 2
    assert not people.enrol("Ada", render_single_face(ADA, 6), keep="all").paths
    stranger_outcome = people.add_stranger(render_single_face(CY))
    assert people.strangers() == {stranger_outcome.name: stranger_outcome.paths}


def test_unanswered_question_expires_and_releases_its_samples(people, monkeypatch):
    monkeypatch.setattr(confirmation, "QUESTION_TTL_SECONDS", 0.05)
    question = people.enrol("Ada", render_single_face(CY)).question
    question_id = question.id
    sample_weak_reference = weakref.ref(question.sources[0].samples[0])
    del question
    wait_until(lambda: sample_weak_reference() is None)
    with pytest.raises(LivefacesError, match="no longer open"):
        people.answer(question_id)
    assert count_samples(people)["Ada"] == 5


def test_oldest_question_is_evicted_above_the_limit(people):
    questions = [people.remove("Ada", ask=True).question for _ in range(confirmation.MAX_OPEN_REQUESTS + 1)]
    evicted_question, *open_questions = questions
    assert [people.question(question.id) for question in open_questions] == open_questions
    with pytest.raises(LivefacesError, match="no longer open"):
        people.answer(evicted_question.id)
