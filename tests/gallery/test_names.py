"""Name validation, typo detection and the mapping from names to directories."""

import unicodedata
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from pathvalidate import is_valid_filename

from livefaces.errors import UsageError
from livefaces.gallery.names import get_sort_key, suggest_name, validate_name
from livefaces.gallery.storage import Gallery

# Valid person names that are not portable directory names, or whose sanitised directory names collide.
EDGE_CASE_NAMES = [
    "Sam Jr.",
    "Sam Jr",
    'Ben "Benny" Lee',
    "AC/DC",
    "AC_DC",
    "AC\\DC",
    "CON",
    "Unknown.",
    "?",
    "*",
    "😀" * 80,
]
ENROLLED_NAMES = ["Wei", "Anna", "Zoë", "Alice Smith", "Tom", "Pupil 12", "Pupil A", "t01", "李明"]


@pytest.mark.parametrize("name", ["", " ", ".", "..", "../x", "/a", "a/../b", "a://b", "unknown", "a\nb", "a" * 81])
def test_invalid_name_is_rejected(name):
    with pytest.raises(UsageError):
        validate_name(name)


@pytest.mark.parametrize("name", ["Zoë", "李明", "O'Brien", "Dr. J. Smith", "=1+1", "محمد"])
def test_name_in_any_script_is_accepted_and_normalised(name):
    assert validate_name(unicodedata.normalize("NFD", name)) == name


@given(st.text() | st.text('a./\\:?" _'))
def test_valid_name_round_trips_through_one_portable_directory(text):
    try:
        valid_name = validate_name(text)
    except UsageError:
        reject()  # Hypothesis fails the test if it cannot generate enough valid names.
    with TemporaryDirectory() as gallery_root:
        gallery = Gallery(Path(gallery_root))
        gallery.add_samples(valid_name, [b"jpeg"])
        (person_directory,) = gallery.list_directories()[valid_name]
        assert person_directory.parent == gallery.root
        assert is_valid_filename(person_directory.name, platform="universal")


def test_colliding_names_get_separate_directories_and_removal_empties_the_name_map():
    gallery = Gallery(Path("gallery"))
    for name in EDGE_CASE_NAMES:
        gallery.add_samples(name, [name.encode()])
    content_by_name = {name: path.read_text("utf-8") for name, (path,) in gallery.list_samples().items()}
    assert content_by_name == {name: name for name in EDGE_CASE_NAMES}
    for name_index, name in enumerate(EDGE_CASE_NAMES):
        gallery.rename_person(name, f"No. {name_index}.")
    assert set(gallery.list_directories()) == {f"No. {name_index}." for name_index in range(len(EDGE_CASE_NAMES))}
    for name in gallery.list_directories():
        gallery.remove_person(name)
    assert (gallery.root / ".names.json").read_text() == "{}"


@pytest.mark.parametrize("name", ["100%41", "AC%2FDC", "AC_DC", "Sam (2)"])
def test_existing_directory_keeps_its_name(name):
    gallery = Gallery(Path("gallery"))
    (gallery.root / name).mkdir(parents=True)
    gallery.add_samples(name, [b"jpeg"])
    gallery.add_samples("AC/DC", [b"jpeg"])
    assert gallery.list_samples()[name][0].parent.name == name
    assert set(gallery.list_directories()) == {name, "AC/DC"}


def test_directories_that_differ_in_case_are_one_person():
    gallery = Gallery(Path("gallery"))
    for directory_index, directory_name in enumerate(("ada", "Ada", "Weiß", "Weiss")):
        person_directory = gallery.root / directory_name
        person_directory.mkdir(parents=True, exist_ok=True)
        # Each file gets different content, because merging two directories drops duplicate files.
        (person_directory / f"{directory_index}.jpg").write_text(str(directory_index))
    assert sorted(map(len, gallery.list_samples().values())) == [1, 1, 2]
    gallery.rename_person("ADA", "Ada L.")
    assert len(gallery.list_samples()["Ada L."]) == 2
    assert len(gallery.list_directories()["Ada L."]) == 1


@pytest.mark.parametrize(
    ("typed_name", "expected_suggestion"),
    [("Wie", "Wei"), ("weii", "Wei"), ("Ana", "Anna"), ("Zoe", "Zoë"), ("Alise  Smith", "Alice Smith")]
    + [(name, None) for name in ("Wei", "Tim", "Pupil 21", "Pupil 1", "Pupil B", "t10", "Alice", "李華", "Wei Li")],
)
def test_enrolled_name_is_suggested_only_for_a_typo(typed_name, expected_suggestion):
    assert suggest_name(typed_name, ENROLLED_NAMES) == expected_suggestion


@given(st.text(max_size=8), st.integers(0, 999), st.integers(0, 999))
def test_numbered_names_are_never_typos(prefix, typed_number, enrolled_number):
    assert suggest_name(f"{prefix}{typed_number}", [f"{prefix}{enrolled_number}"]) is None


def test_names_sort_without_regard_to_case_or_accents():
    assert sorted(["Zoe", "Émile", "bob", "Ada", "Fay"], key=get_sort_key) == ["Ada", "bob", "Émile", "Fay", "Zoe"]
