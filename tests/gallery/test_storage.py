"""The gallery directory: listing, renaming, removal, links, permissions and limits."""

import os
import stat
import unicodedata
from pathlib import Path

import pytest

from livefaces import LivefacesError, People
from livefaces.gallery import storage
from livefaces.gallery.storage import Gallery
from tests.gallery.helpers import identify_person
from tests.support.program import run_livefaces
from tests.support.scenes import ADA, BEN, CY, render_ada_and_stranger, render_scene, render_single_face, save_photo


@pytest.mark.slow
def test_nfc_and_nfd_directories_are_one_person(tmp_path):
    for photo_index, unicode_form in enumerate(("NFC", "NFD")):
        person_directory = tmp_path / "gallery" / unicodedata.normalize(unicode_form, "Zoë")
        save_photo(person_directory / f"{photo_index}.png", render_single_face(ADA, photo_index))
    assert run_livefaces("people").stdout == "Zoë: 2 samples\n"
    run_livefaces("people", "remove", "zoë", "--yes")
    assert Gallery(Path("gallery")).list_directories() == {}


@pytest.mark.slow
def test_system_files_are_ignored_and_nested_photo_without_extension_is_used(gallery):
    for file_name in ".DS_Store", "._0.png", "Thumbs.db", "notes.txt", "../.DS_Store":
        (gallery / "Ada" / file_name).write_bytes(b"junk")
    save_photo(gallery / "Ada/holiday/no extension", render_single_face(ADA, 5))
    assert run_livefaces("people").stdout == "Ada: 6 samples\nBen: 5 samples\n"


@pytest.mark.slow
def test_people_command_lists_unusable_and_mislabelled_photos(gallery):
    save_photo(gallery / "Ada/wall.png", render_scene())
    save_photo(gallery / "Ada/two.png", render_ada_and_stranger(0))
    save_photo(gallery / "Ada/misfiled.png", render_single_face(BEN))
    (gallery / "Ada/broken.jpg").write_bytes(b"junk")
    message_by_subject = dict(line.strip().split(": ") for line in run_livefaces("people").stdout.splitlines())
    assert {Path(name_or_path).name: message.split(",")[0] for name_or_path, message in message_by_subject.items()} == {
        "Ada": "6 samples",
        "broken.jpg": "not a picture",
        "misfiled.png": "looks like Ben",
        "two.png": "2 faces of similar size",
        "wall.png": "no face found",
        "Ben": "5 samples",
    }


@pytest.mark.slow
def test_rename_to_existing_name_merges_after_confirmation(gallery):
    run_livefaces("people", "rename", "Ada", "ada")
    assert identify_person(ADA) == "ada"
    run_livefaces("people", "rename", "ada", "Ben", expected_exit_code=1)
    run_livefaces("people", "rename", "ada", "Ben", "--yes")
    assert {name: len(sample_paths) for name, sample_paths in Gallery(gallery).list_samples().items()} == {"Ben": 10}


def test_merge_deduplicates_identical_photos(gallery):
    (gallery / "Twin").mkdir()
    (gallery / "Twin/copy.png").write_bytes((gallery / "Ada/0.png").read_bytes())
    save_photo(gallery / "Twin/0.png", render_single_face(ADA))
    People(gallery).gallery.rename_person("Twin", "Ada")
    assert len(list((gallery / "Ada").iterdir())) == 6
    assert not (gallery / "Twin").exists()


@pytest.mark.slow
def test_linked_directories_are_read_and_originals_are_never_moved(gallery, tmp_path):
    original_path = save_photo(tmp_path / "album/a.png", render_single_face(BEN, 5))
    album_directory = original_path.parent
    (gallery / "Benny").symlink_to(album_directory)
    (album_directory / "circle").symlink_to(album_directory)
    run_livefaces("people", "rename", "Benny", "Ben", "--yes")
    assert len(Gallery(gallery).list_person_samples("Ben")) == 6
    (gallery / "Ben/more").symlink_to(album_directory)
    assert len(Gallery(gallery).list_person_samples("Ben")) == 7
    run_livefaces("people", "remove", "Ben", "--yes")
    assert original_path.exists()


@pytest.mark.slow
def test_directory_named_unknown_is_not_a_person(gallery):
    save_photo(gallery / "unknown/a.png", render_single_face(CY, 5))
    assert identify_person(CY) is None
    assert "unknown: not used" in run_livefaces("people").stdout


@pytest.mark.slow
def test_path_like_name_is_rejected(gallery):
    run_livefaces("people", "remove", "../gallery", "--yes", expected_exit_code=1)
    run_livefaces("people", "rename", "Ada", "../Ada", expected_exit_code=2)
    assert list(Gallery(gallery).list_directories()) == ["Ada", "Ben"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_new_files_have_owner_only_permissions():
    Gallery(Path("gallery")).add_samples("Ada", [b"jpeg"])
    identify_person(ADA)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("gallery").rglob("*")} == {0o600, 0o700}


def test_samples_over_the_per_person_limit_are_rejected(gallery, monkeypatch):
    monkeypatch.setattr(storage, "MAX_SAMPLES_PER_PERSON", 6)
    with pytest.raises(LivefacesError, match="limit of 6"):
        Gallery(gallery).add_samples("Ada", [b"1", b"2"])
    assert len(Gallery(gallery).list_person_samples("Ada")) == 5


@pytest.mark.parametrize(("link_path", "photo_path"), [("Cy", "Cy/2026/a.png"), ("Ada/more", "Ada/more/2026/a.png")])
def test_original_in_linked_directory_is_never_deleted(gallery, tmp_path, link_path, photo_path):
    original_path = save_photo(tmp_path / "album/2026/a.png", render_single_face(BEN, 5))
    (gallery / link_path).symlink_to(tmp_path / "album")
    person_name = photo_path.partition("/")[0]
    with pytest.raises(LivefacesError, match="original in a linked folder"):
        Gallery(gallery).remove_sample(person_name, gallery / photo_path)
    assert original_path.exists()


def test_photo_symlink_and_sample_saved_in_linked_directory_can_be_deleted(gallery, tmp_path):
    original_path = save_photo(tmp_path / "album/a.png", render_single_face(BEN, 5))
    (gallery / "Ben/a.png").symlink_to(original_path)
    (gallery / "Cy").symlink_to(original_path.parent)
    gallery_storage = Gallery(gallery)
    gallery_storage.add_samples("Cy", [b"sample"])
    gallery_storage.remove_sample("Ben", gallery / "Ben/a.png")
    gallery_storage.remove_sample("Cy", next(gallery.glob("Cy/*.jpg")))
    assert list(original_path.parent.iterdir()) == [original_path]
    assert len(gallery_storage.list_person_samples("Ben")) == 5
