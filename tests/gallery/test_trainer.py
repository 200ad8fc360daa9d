"""Retraining after gallery changes, and the handling of unreadable photos."""

import errno
from unittest.mock import Mock

import pytest

from livefaces import Config
from livefaces.gallery.trainer import Trainer
from livefaces.media import images
from tests.support.program import wait_until


@pytest.fixture
def trainer(gallery):
    return Trainer(Config())


def count_usable_samples(trainer):
    return {person.name: person.usable for person in trainer.list_people()}


def test_model_is_retrained_only_after_a_change(trainer, gallery):
    initial_recogniser = trainer.recogniser
    assert trainer.refresh_recogniser() is initial_recogniser
    (gallery / "Ada").rename(gallery / "Cy")
    assert trainer.recogniser is initial_recogniser
    trainer.notify_change()
    assert trainer.recogniser.model.names == ["Ben", "Cy"]
    assert trainer.version == 2


@pytest.mark.slow
def test_watcher_keeps_the_last_model_while_the_gallery_is_unreadable(trainer, gallery, caplog):
    with trainer.watch_gallery():
        (gallery / ".names.json").write_text("junk")
        trainer.notify_change()
        wait_until(lambda: "cannot be read" in caplog.text)
        assert trainer.recogniser.model.names == ["Ada", "Ben"]
        (gallery / "Ada").rename(gallery / "Cy")
        (gallery / ".names.json").unlink()
        wait_until(lambda: trainer.recogniser.model.names == ["Ben", "Cy"])
    assert len(caplog.records) == 1


@pytest.mark.parametrize("error", [MemoryError(), PermissionError(errno.EACCES, "No"), OSError(errno.EIO, "Lost")])
def test_transient_read_error_is_not_cached(trainer, gallery, monkeypatch, error):
    for photo_path in gallery.glob("Ada/*"):
        photo_path.touch()
    with monkeypatch.context() as scoped_monkeypatch:
        scoped_monkeypatch.setattr(images, "decode_image", Mock(side_effect=error))
        assert count_usable_samples(trainer)["Ada"] == 0
        assert trainer.refresh_recogniser() is trainer.refresh_recogniser()
    assert count_usable_samples(Trainer(Config())) == count_usable_samples(trainer) == {"Ada": 5, "Ben": 5}


def test_corrupt_photo_is_read_only_once(trainer, gallery, monkeypatch):
    (gallery / "Ada/junk.png").write_text("junk")
    assert trainer.unusable_sample_count == 1
    monkeypatch.setattr(images, "decode_image", Mock(side_effect=AssertionError))
    assert Trainer(Config(energy=0.9)).unusable_sample_count == 1
