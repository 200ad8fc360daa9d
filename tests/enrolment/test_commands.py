"""Enrolment from the command line."""

import io
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

import pytest

from livefaces import LivefacesError, People, Pipeline, read_photo
from livefaces.app.cli.confirmation import resolve_questions
from livefaces.enrolment.guided_capture import PROMPTS
from livefaces.gallery.storage import Gallery
from tests.support.loopback import MjpegCamera
from tests.support.program import run_livefaces
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    render_ada_and_stranger,
    render_portrait,
    render_scene,
    render_single_face,
    render_varying_face,
    save_clip,
    save_photo,
)


def list_saved_samples(name):
    return Gallery(Path("gallery")).list_samples().get(name, [])


def patch_terminal_input(monkeypatch, typed_text):
    """Replace stdin with a fake terminal stream that supplies `typed_text`, and return the stream."""
    fake_stdin = io.StringIO(typed_text)
    fake_stdin.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", fake_stdin)
    return fake_stdin


@pytest.mark.slow
def test_stream_enrolment_prints_prompts_to_the_terminal():
    Path("config.yaml").write_text("samples: 2")
    with MjpegCamera(lambda time: render_varying_face(ADA, time)) as camera:
        command_result = run_livefaces("enroll", "Cy", camera.address)
    assert PROMPTS[0] in command_result.stderr
    assert command_result.stdout == "Saved 2 samples of Cy\n"
    assert Pipeline.from_gallery("gallery").identify(render_single_face(ADA))[0].name == "Cy"


@pytest.mark.slow
def test_photo_enrolment_reports_skipped_files_and_ignores_duplicates(tmp_path):
    image_by_file_stem = {"good": render_single_face(CY, 0), "wall": render_scene(), "two": render_ada_and_stranger(0)}
    for file_stem, image in image_by_file_stem.items():
        save_photo(tmp_path / "photos" / f"{file_stem}.png", image)
    warning_lines = run_livefaces("enroll", "李明", "photos").stderr.splitlines()
    assert "two.png: 2 faces" in warning_lines[0]
    assert "wall.png: no face" in warning_lines[1]
    assert "already" in run_livefaces("enroll", "李明", "photos/good.png").stdout
    (sample_path,) = list_saved_samples("李明")
    # The saved sample's height in pixels covers the face and a margin, at the resolution of the source photo.
    assert 200 < len(read_photo(sample_path)) < 300


@pytest.mark.slow
def test_video_enrolment_does_not_save_a_bystanders_face(tmp_path, pipeline):
    def render_frame(time):
        subject_portrait = render_portrait(ADA, int(time * 2) * 3 % 9)
        bystander_portrait = render_portrait(BEN, size=60)
        return render_scene((subject_portrait, 300, 240), (bystander_portrait, 445, 240))

    run_livefaces("enroll", "Ada", save_clip(tmp_path / "v.mp4", render_frame, 1.6))
    sample_paths = list_saved_samples("Ada")
    assert len(sample_paths) >= 10
    assert {tuple(face.name for face in pipeline.identify(read_photo(path))) for path in sample_paths} == {("Ada",)}


@pytest.mark.slow
def test_video_of_two_people_requires_a_face_selection(clip_path):
    assert "unclear whose" in run_livefaces("enroll", "Ada", clip_path, expected_exit_code=1).stderr
    assert not list_saved_samples("Ada")
    run_livefaces("enroll", "Ada", clip_path, "--at", "0:02.5", "--face", "1")
    faces = Pipeline.from_gallery("gallery").identify(render_ada_and_stranger(0))
    assert [face.name for face in faces].count("Ada") == 1


@pytest.mark.slow
def test_skip_doubtful_saves_the_valid_photos_and_yes_saves_all(gallery):
    save_photo(Path("photos/good.png"), render_single_face(ADA))
    save_photo(Path("photos/cy.png"), render_single_face(CY))
    save_photo(Path("photos/ben.png"), render_single_face(BEN))
    error_output = run_livefaces("enroll", "Ada", "photos", expected_exit_code=1).stderr
    assert "cy.png does not look like the Ada" in error_output
    assert "ben.png looks like Ben" in error_output
    assert all(hint in error_output for hint in ("--skip-doubtful", "--yes", "people import"))
    assert len(list_saved_samples("Ada")) == 5
    assert run_livefaces("enroll", "Ada", "photos", "--skip-doubtful").stdout == "Saved 1 sample of Ada\n"
    assert run_livefaces("enroll", "Ada", "photos", "--yes").stdout == "Saved 2 samples of Ada\n"


@pytest.mark.parametrize(
    ("photo_subjects", "typed_answer", "expected_added_count"),
    [([CY], "y", 1), ([CY], "", 0), ([CY, ADA], "g", 1), ([CY, ADA], "a", 2), ([CY, ADA], "y", 0)],
)
@pytest.mark.slow
def test_terminal_answer_selects_the_photos_to_save(
    gallery, monkeypatch, photo_subjects, typed_answer, expected_added_count
):
    patch_terminal_input(monkeypatch, typed_answer + "\n")
    people = People(gallery)
    enrolment_outcome = people.enrol("Ada", [render_single_face(person) for person in photo_subjects])
    with nullcontext() if expected_added_count else pytest.raises(LivefacesError, match="nothing was changed"):
        resolve_questions(people, enrolment_outcome, Namespace(yes=False))
    assert len(list_saved_samples("Ada")) == 5 + expected_added_count


@pytest.mark.parametrize(
    ("person", "typed_text", "expected_name"), [(ADA, "y\n", "Ada"), (CY, "k\n", "Aad"), (CY, "y\ny\n", "Ada")]
)
def test_terminal_asks_about_a_typo_and_revalidates_under_the_suggested_name(
    gallery, monkeypatch, person, typed_text, expected_name
):
    fake_stdin = patch_terminal_input(monkeypatch, typed_text)
    people = People(gallery)
    enrolment_outcome = people.enrol("Aad", render_single_face(person))
    assert enrolment_outcome.message.startswith("Did you mean Ada?")
    assert not (gallery / "Aad").exists()
    assert resolve_questions(people, enrolment_outcome, Namespace(yes=False)).name == expected_name
    assert not fake_stdin.read()


@pytest.mark.slow
def test_import_reports_each_person_and_continues_after_a_failure():
    image_by_person_name = {"Ada": render_single_face(ADA), "Blank": render_scene(), "Sam Jr.": render_single_face(CY)}
    for name, image in image_by_person_name.items():
        save_photo(Path(f"class/{name}.png"), image)
    command_result = run_livefaces("people", "import", "class", expected_exit_code=1)
    assert command_result.stdout == "Saved 1 sample of Ada\nSaved 1 sample of Sam Jr.\n"
    assert "Not enrolled: Blank" in command_result.stderr
    assert "2 of 3 people" in command_result.stderr
    assert command_result.stderr.count("To add more") == 1


@pytest.mark.slow
def test_importing_a_video_again_adds_no_samples():
    def render_frame(time):
        return render_scene((render_portrait(CY, roll_degrees=8 * time), 300 + 9 * time, 240))

    Path("class").mkdir()
    save_clip(Path("class/Cy.mp4"), render_frame, 2)
    people = People("gallery")
    assert people.import_folder("class")["Cy"].added > 0
    assert people.import_folder("class")["Cy"].added == 0


@pytest.mark.slow
def test_known_strangers_are_added_listed_and_removed(gallery):
    photo_path = save_photo(Path("p.png"), render_single_face(CY))
    add_command_stdout = run_livefaces("people", "strangers", "add", photo_path).stdout
    stranger_id = run_livefaces("people", "strangers").stdout.partition(":")[0]
    assert stranger_id in add_command_stdout
    run_livefaces("people", "strangers", "remove", stranger_id)
    assert Gallery(gallery).list_strangers() == {}


@pytest.mark.slow
def test_photos_of_different_people_need_confirmation(tmp_path):
    photo_paths = [
        save_photo(tmp_path / f"{person}-{photo_index}.png", render_single_face(person, photo_index))
        for person in (ADA, CY)
        for photo_index in range(3)
    ]
    assert "different people" in run_livefaces("enroll", "Ada", *photo_paths, expected_exit_code=1).stderr
    assert "needs quotes" in run_livefaces("enroll", "Ada", "Lovelace", *photo_paths[:3], expected_exit_code=1).stderr
    assert not list_saved_samples("Ada")
    run_livefaces("enroll", "Ada", *photo_paths[:3])
