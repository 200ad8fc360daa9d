"""Tests of backward compatibility with the config file, gallery, cache and visit log that version 0.1 wrote."""

import hashlib
from pathlib import Path

import pytest

from livefaces import People, Pipeline, Session, VisitLog, load_config, open_video
from livefaces.media.images import encode_jpeg
from tests.support.scenes import ADA, BEN, render_single_face

LEGACY_CONFIG_YAML = """\
gallery: people
camera: 0
smallest_face: 0.08
samples: 30
strictness: strict
max_distance: 0.8
face_test: first-component
max_reconstruction_error: 0.205
features: pixels
normalization: standardize
energy: 0.95
components: 40
solver: svd
classifier: hybrid
neighbours: 5
hidden_units: 50
seed: 7
blur: unknown
visit_gap: 10
webhook: http://127.0.0.1:8123/hook
host: 127.0.0.1
port: 8000
"""
LEGACY_VISIT_LOG = (
    "\ufeffname,start,end,duration,source\r\nZoë,2027-01-02T09:30:05+01:00,2027-01-02T09:31:10+01:00,65.2,0\r\n"
)
LEGACY_MODEL_CACHE = b"the crops of version 0.1"
LEGACY_PERSON_CACHE = LEGACY_MODEL_CACHE + b"!"


@pytest.fixture
def legacy_gallery():
    """Return the root of a gallery of Zoë and Ben, with the file names and cache layout of version 0.1."""
    gallery_root = Path("gallery")
    (gallery_root / ".cache").mkdir(parents=True)
    (gallery_root / ".cache" / "model").write_bytes(LEGACY_MODEL_CACHE)
    for name, person in ("Zoë", ADA), ("Ben", BEN):
        (gallery_root / name).mkdir()
        name_hash = hashlib.sha256(name.encode()).hexdigest()[:16]
        (gallery_root / ".cache" / f"person-{name_hash}").write_bytes(LEGACY_PERSON_CACHE)
        for photo_index in range(3):
            jpeg = encode_jpeg(render_single_face(person, photo_index)[117:363, 197:443])
            (gallery_root / name / f"20270102-093005-0{photo_index + 1}-679f7037d{photo_index}.jpg").write_bytes(jpeg)
    return gallery_root


def read_legacy_cache_files(root):
    """Return the content of each cache file under `root` that is still in the version 0.1 format."""
    cache_file_contents = [path.read_bytes() for path in (root / ".cache").iterdir()]
    return [content for content in cache_file_contents if content.startswith(LEGACY_MODEL_CACHE)]


def test_legacy_settings_keep_their_values():
    Path("config.yaml").write_text(LEGACY_CONFIG_YAML)
    config = load_config("config.yaml")
    for line in LEGACY_CONFIG_YAML.splitlines():
        setting_name, expected_value = line.split(": ")
        assert str(getattr(config, setting_name)).removesuffix(".0") == expected_value


def test_legacy_gallery_loads_its_cache_is_replaced_and_its_log_is_appended_to(legacy_gallery, clip_path):
    Path("visits.csv").write_bytes(LEGACY_VISIT_LOG.encode())
    with open_video(clip_path) as video:
        Session(video, Pipeline.from_gallery(legacy_gallery), [VisitLog("visits.csv")]).run(duration=1)
    original_text, appended_text = Path("visits.csv").read_bytes().decode().split("65.2,0\r\n")
    appended_rows = [line.split(",") for line in appended_text.splitlines()]
    assert LEGACY_VISIT_LOG.startswith(original_text)
    assert sorted((row[0], len(row)) for row in appended_rows) == [("Unknown", 5), ("Zoë", 5)]
    assert [(person.name, person.usable) for person in People(legacy_gallery).list()] == [("Ben", 3), ("Zoë", 3)]
    assert not read_legacy_cache_files(legacy_gallery)


def test_removal_before_first_training_keeps_only_the_remaining_persons_cache(legacy_gallery):
    People(legacy_gallery).remove("Zoë")
    assert read_legacy_cache_files(legacy_gallery) == [LEGACY_PERSON_CACHE]
