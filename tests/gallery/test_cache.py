"""The feature and model caches: reuse, invalidation and recovery from corruption."""

import os
import shutil

import pytest

from livefaces import Config, Pipeline
from livefaces.gallery import cache, feature_cache, trainer
from livefaces.gallery.storage import Gallery
from tests.gallery.helpers import identify_person
from tests.support.program import run_livefaces
from tests.support.scenes import ADA, BEN, CY, render_single_face, save_photo


def test_retraining_reads_only_new_photos(gallery, monkeypatch):
    assert identify_person(CY) is None
    opened_file_names = []
    original_open_photo = feature_cache.open_photo

    def record_open_photo(path):
        opened_file_names.append(path.name)
        return original_open_photo(path)

    monkeypatch.setattr(feature_cache, "open_photo", record_open_photo)
    save_photo(gallery / "Cy/new.png", render_single_face(CY))
    assert identify_person(CY) == "Cy"
    assert opened_file_names == ["new.png"]
    Pipeline.from_gallery(gallery, Config(features="pixels"))
    # Changing the `features` setting must not reopen the photos to repeat face detection.
    assert opened_file_names == ["new.png"]


@pytest.mark.parametrize("changed_file", ["renamed/anything.py", "data/aligner.npz"])
def test_code_version_changes_with_any_package_file(tmp_path, changed_file):
    compute_uncached_version = cache.compute_code_version.__wrapped__
    changed_path = tmp_path / changed_file
    changed_path.parent.mkdir()
    changed_path.write_text("one")
    initial_code_version = compute_uncached_version(tmp_path)
    assert compute_uncached_version(tmp_path) == initial_code_version
    changed_path.write_text("two")
    assert compute_uncached_version(tmp_path) != initial_code_version


def test_list_people_uses_the_cached_model(gallery, monkeypatch):
    identify_person(ADA)
    monkeypatch.delattr(trainer.Model, "fit")
    assert [person.usable for person in trainer.Trainer(Config()).list_people()] == [5, 5]


def test_replaced_photo_with_same_size_and_mtime_is_detected(tmp_path):
    photo_path = tmp_path / "gallery/Who/face.pgm"
    photo_path.parent.mkdir(parents=True)
    for enrolled_person, impostor_person in (ADA, BEN), (BEN, ADA):
        photo_path.write_bytes(b"P5 640 480 255\n" + render_single_face(enrolled_person, 5)[..., 0].tobytes())
        os.utime(photo_path, (1, 1))
        genuine_face = Pipeline.from_gallery("gallery").identify(render_single_face(enrolled_person))[0]
        impostor_face = Pipeline.from_gallery("gallery").identify(render_single_face(impostor_person))[0]
        assert genuine_face.match.name or genuine_face.match.guess == "Who"
        assert impostor_face.name is None
        assert genuine_face.distance < impostor_face.distance


def test_changed_setting_retrains_the_model(gallery):
    assert len(Pipeline.from_gallery(gallery).recogniser.model.eigenfaces.components) == 10
    assert len(Pipeline.from_gallery(gallery, Config(components=4)).recogniser.model.eigenfaces.components) == 4


@pytest.mark.parametrize(
    "corrupt_content",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: content[:999] + bytes(9000) + content[9999:], id="partly-zeroed"),
    ],
)
@pytest.mark.slow
def test_corrupt_cache_is_rebuilt(gallery, corrupt_content):
    expected_faces = Pipeline.from_gallery(gallery).identify(render_single_face(ADA))
    for cache_path in (gallery / ".cache").iterdir():
        cache_path.write_bytes(corrupt_content(cache_path.read_bytes()))
    assert Pipeline.from_gallery(gallery).identify(render_single_face(ADA)) == expected_faces


@pytest.mark.slow
def test_removal_needs_confirmation_and_erases_cached_data(gallery):
    gallery_trainer = trainer.Trainer(Config())
    gallery_trainer.refresh_recogniser()
    # The MessagePack encoding of the names "Ada" and "Ben", as stored in the cached model file.
    encoded_names = b"\xa3Ada\xa3Ben"
    ada_crop_bytes = [crop.tobytes() for crop, _ in gallery_trainer.load_person_faces("Ada").values()]

    def search_gallery_files():
        """Return one boolean for `encoded_names` and each of Ada's face crops: True if a gallery file contains it."""
        gallery_bytes = b"".join(path.read_bytes() for path in gallery.rglob("*") if path.is_file())
        return [byte_string in gallery_bytes for byte_string in (encoded_names, *ada_crop_bytes)]

    assert "--yes" in run_livefaces("people", "remove", "Ada", expected_exit_code=1).stderr
    assert all(search_gallery_files())
    run_livefaces("people", "remove", "Ada", "--yes")
    assert not any(search_gallery_files())
    assert identify_person(ADA) is None
    assert identify_person(BEN) == "Ben"


def test_cache_of_manually_deleted_directory_is_removed_on_next_load(gallery):
    identify_person(ADA)
    shutil.rmtree(gallery / "Ada")
    assert identify_person(ADA) is None
    assert not Gallery(gallery).get_person_cache_path("Ada").exists()


def test_unrelated_files_in_cache_directory_are_preserved(gallery):
    (gallery / ".cache").mkdir(exist_ok=True)
    (gallery / ".cache/theirs").write_text("precious")
    run_livefaces("people", "remove", "Ben", "--yes")
    assert identify_person(ADA) == "Ada"
    assert (gallery / ".cache/theirs").exists()
