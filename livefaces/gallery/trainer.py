"""The second stage of training: fitting a model to the extracted faces. Each stage recomputes only what changed."""

import logging
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from threadpoolctl import threadpool_limits

from livefaces.config import Config
from livefaces.errors import LivefacesError, format_error
from livefaces.gallery import cache
from livefaces.gallery.feature_cache import (
    ExtractedFace,
    ExtractionResult,
    FileFingerprints,
    Progress,
    TransientFailure,
    extract_gallery_faces,
    fingerprint_files,
    fingerprint_gallery,
    is_readable,
)
from livefaces.gallery.storage import Gallery, SampleOwner
from livefaces.pretrained import create_feature_extractor, load_detector, load_thresholds
from livefaces.recognition.decision import check_face_quality
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch, FeatureExtractor
from livefaces.recognition.model import Model
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import find_mislabeled_samples
from livefaces.types import Image

# The `Config` fields that affect the trained model, and are therefore part of its cache key.
MODEL_SETTINGS = (
    "features",
    "normalization",
    "energy",
    "components",
    "solver",
    "classifier",
    "neighbours",
    "hidden_units",
    "seed",
    "face_test",
    "max_reconstruction_error",
)
MIN_POLL_INTERVAL_SECONDS = 1
# The number of enrolled people that adds one second to the gallery poll interval, because listing a large gallery is
# slow.
PEOPLE_PER_EXTRA_POLL_SECOND = 250
# The time to wait at shutdown for a training run in progress. Abandoning the run cannot corrupt the cache.
SHUTDOWN_TIMEOUT_SECONDS = 3.0
INCOMPLETE_FACE_MESSAGE = "not a whole face: partly hidden, or turned too far"


@dataclass(frozen=True)
class Person:
    """An enrolled person, as `People.list` returns it."""

    name: str
    pictures: dict[Path, str | None]  # Maps each photo to its warning, or to None if it has none.
    usable: int  # The number of photos that the model was trained on.


class TrainingResult(Struct, frozen=True):
    """A trained model and the status of each person's photos, cached together."""

    model: Model
    # The warning text, or None, for each of a person's photos, by person name.
    sample_warnings: dict[str, list[str | None]]
    usable_sample_counts: dict[str, int]


class _TrainedState(NamedTuple):
    """The latest training result, and the state of the gallery from which it was computed."""

    fingerprints: FileFingerprints
    result: TrainingResult
    recogniser: Recogniser
    retry_paths: list[Path]  # The photos that failed with a `TransientFailure`.


class Trainer:
    """A thread-safe trainer that fits a gallery's recognition model, caches it and keeps it up to date."""

    def __init__(self, config: Config, progress: Progress = lambda results, total: results) -> None:
        self.config = config
        self.progress = progress
        self.gallery = Gallery(Path(config.gallery))
        self.version = 0  # The model version number, incremented whenever the model is replaced.
        self._state: _TrainedState | None = None
        self._training_lock = threading.Lock()
        self._change_event = threading.Event()
        self._is_watching = False

    @cached_property
    def feature_extractor(self) -> FeatureExtractor:
        return create_feature_extractor(self.config)

    @property
    def recogniser(self) -> Recogniser:
        """The most recently trained recogniser.

        Outside `watch_gallery`, the first access after `notify_change` retrains in the calling thread.
        """
        if self._state and (self._is_watching or not self._change_event.is_set()):
            return self._state.recogniser
        self._change_event.clear()
        return self.refresh_recogniser()

    @property
    def unusable_sample_count(self) -> int:
        """The number of photos that were excluded from the latest model."""
        training_result = (self._state or self._refresh_state()).result
        sample_count = sum(map(len, training_result.sample_warnings.values()))
        return sample_count - sum(training_result.usable_sample_counts.values())

    def refresh_recogniser(self) -> Recogniser:
        """Return a recogniser for the gallery's current content, blocking while it is retrained if necessary."""
        return self._refresh_state().recogniser

    def notify_change(self) -> None:
        """Mark the gallery as changed, so that `recogniser` is updated without waiting for the next poll."""
        self._change_event.set()

    @contextmanager
    def watch_gallery(self) -> Iterator[None]:
        """Keep `recogniser` up to date from a background thread, so that frame processing never blocks on training."""
        self.refresh_recogniser()
        self._is_watching = True
        polling_thread = threading.Thread(target=self._poll_gallery, daemon=True)
        polling_thread.start()
        try:
            yield
        finally:
            self._is_watching = False
            self._change_event.set()
            polling_thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    def list_people(self) -> list[Person]:
        """Return all enrolled people, with a warning for each photo that is unusable or probably mislabelled."""
        trained_state = self._refresh_state()
        people = []
        for name, photo_warnings in trained_state.result.sample_warnings.items():
            warnings_by_path = dict(zip(trained_state.fingerprints[SampleOwner(name)], photo_warnings, strict=True))
            people.append(Person(name, warnings_by_path, trained_state.result.usable_sample_counts[name]))
        return people

    def load_person_faces(self, name: str) -> dict[Path, tuple[Image, FaceFeatures]]:
        """Return the aligned crop and the features of each usable photo of the person called `name`, by path."""
        owner = SampleOwner(name)
        fingerprints = fingerprint_files(self.gallery.list_owner_samples(owner))
        extracted_faces_by_person, _ = extract_gallery_faces(
            self.gallery, {owner: fingerprints}, self.feature_extractor, self.progress
        )
        faces_by_path = {}
        for path, extraction_result in zip(fingerprints, extracted_faces_by_person[owner], strict=True):
            features = self._compute_features(extraction_result)
            if isinstance(extraction_result, ExtractedFace) and isinstance(features, FaceFeatures):
                faces_by_path[path] = extraction_result.crop, features
        return faces_by_path

    def load_features_by_path(self, name: str) -> dict[Path, FaceFeatures]:
        return {path: features for path, (_, features) in self.load_person_faces(name).items()}

    def train_without(self, excluded_paths: Container[Path]) -> Recogniser:
        """Return the recogniser that the gallery would have without `excluded_paths`. Nothing is saved."""
        fingerprints = {
            owner: {
                path: fingerprint for path, fingerprint in fingerprints_by_path.items() if path not in excluded_paths
            }
            for owner, fingerprints_by_path in fingerprint_gallery(self.gallery).items()
        }
        extracted_faces_by_person, _ = extract_gallery_faces(
            self.gallery, fingerprints, self.feature_extractor, self.progress
        )
        return Recogniser(load_detector(), self.feature_extractor, self._train_model(extracted_faces_by_person).model)

    def _poll_gallery(self) -> None:
        """Retrain after each change until `watch_gallery` exits. An error that repeats is logged only once."""
        last_error_message = None
        while True:
            person_count = len(self.recogniser.model.names)
            self._change_event.wait(MIN_POLL_INTERVAL_SECONDS + person_count / PEOPLE_PER_EXTRA_POLL_SECOND)
            self._change_event.clear()
            if not self._is_watching:
                return
            try:
                self.refresh_recogniser()
            except (LivefacesError, OSError, MemoryError) as error:
                error_message = format_error(error)
                if error_message != last_error_message:
                    logging.getLogger(__name__).warning("the gallery's changes cannot be read: %s", error_message)
                last_error_message = error_message

    def _refresh_state(self) -> _TrainedState:
        """Return the trained state, rebuilding it if a file has changed or a failed photo has become readable."""
        with self._training_lock:
            fingerprints = fingerprint_gallery(self.gallery)
            if (
                not self._state
                or self._state.fingerprints != fingerprints
                or any(is_readable(self.feature_extractor, path) for path in self._state.retry_paths)
            ):
                training_result, retry_paths = self._load_or_train_model(fingerprints)
                recogniser = Recogniser(load_detector(), self.feature_extractor, training_result.model)
                self._state = _TrainedState(fingerprints, training_result, recogniser, retry_paths)
                self.version += 1
            return self._state

    def _load_or_train_model(self, fingerprints: FileFingerprints) -> tuple[TrainingResult, list[Path]]:
        """Return the training result for `fingerprints`, and the photos that failed with a `TransientFailure`.

        The model is cached only if there are no such photos.
        """
        model_setting_values = [getattr(self.config, setting_name) for setting_name in MODEL_SETTINGS]
        photo_fingerprints_by_person = {
            owner: list(fingerprints_by_path.values()) for owner, fingerprints_by_path in fingerprints.items()
        }
        cache_key = cache.compute_fingerprint(
            cache.compute_code_version(), model_setting_values, photo_fingerprints_by_person
        )
        cache_path = self.gallery.cache_directory / "model"
        if cached_result := cache.load_entry(cache_path, cache_key, TrainingResult):
            return cached_result, []

        extracted_faces_by_person, unsaved_cache_entries = extract_gallery_faces(
            self.gallery, fingerprints, self.feature_extractor, self.progress
        )
        training_result = self._train_model(extracted_faces_by_person)
        retry_paths = [
            path
            for owner in fingerprints
            for path, extraction_result in zip(fingerprints[owner], extracted_faces_by_person[owner], strict=True)
            if isinstance(extraction_result, TransientFailure)
        ]
        if not retry_paths:
            unsaved_cache_entries.append(cache.CacheEntry(cache_path, cache_key, training_result))
        self._save_cache_entries(fingerprints, unsaved_cache_entries)
        return training_result, retry_paths

    def _train_model(self, extractions: dict[SampleOwner, list[ExtractionResult]]) -> TrainingResult:
        features_or_errors_by_person = {
            owner: list(map(self._compute_features, extractions[owner])) for owner in extractions
        }
        features_by_person_name: dict[str, list[FaceFeatures]] = {}
        features_by_stranger_id: dict[str, list[FaceFeatures]] = {}
        for owner, photo_features_or_errors in features_or_errors_by_person.items():
            if usable_face_features := [
                features_or_error
                for features_or_error in photo_features_or_errors
                if isinstance(features_or_error, FaceFeatures)
            ]:
                features_by_name = features_by_stranger_id if owner.is_stranger else features_by_person_name
                features_by_name[owner.name] = usable_face_features

        # Idle BLAS threads busy-wait, which costs far more than it saves while a video is being processed.
        with threadpool_limits(1):
            model = Model.fit(
                {name: FeatureBatch.from_features(faces) for name, faces in features_by_person_name.items()},
                {
                    stranger_id: FeatureBatch.from_features(faces)
                    for stranger_id, faces in features_by_stranger_id.items()
                },
                self.config,
                load_thresholds(self.config),
            )
            lookalike_names_by_person = find_mislabeled_samples(
                {
                    name: np.array([face.identity_embedding for face in faces])
                    for name, faces in features_by_person_name.items()
                }
            )

        sample_warnings = {
            owner.name: _build_sample_warnings(photo_features_or_errors, lookalike_names_by_person.get(owner.name, []))
            for owner, photo_features_or_errors in features_or_errors_by_person.items()
            if not owner.is_stranger
        }
        usable_sample_counts = {name: len(features_by_person_name.get(name, [])) for name in sample_warnings}
        return TrainingResult(model, sample_warnings, usable_sample_counts)

    def _compute_features(self, extraction: ExtractionResult) -> FaceFeatures | str:
        """Return the features of `extraction` with their embedding, or the reason why the photo is unusable."""
        if isinstance(extraction, str):
            return extraction
        features = self.feature_extractor.add_embedding(extraction.crop, extraction.cacheable_features)
        return INCOMPLETE_FACE_MESSAGE if check_face_quality(features, self.config) else features

    def _save_cache_entries(self, fingerprints: FileFingerprints, entries: list[cache.CacheEntry]) -> None:
        if not self.gallery.root.exists():
            return
        # On a read-only or full disk recognition still works, but every run has to train again.
        with suppress(OSError), self.gallery.acquire_lock():
            # The data of a person who was removed during training must not be written back to the cache.
            if fingerprint_gallery(self.gallery) == fingerprints:
                self.gallery.invalidate_cache()
                for entry in entries:
                    cache.save_entry(*entry)


def _build_sample_warnings(
    feature_results: list[FaceFeatures | str], lookalike_names: list[str | None]
) -> list[str | None]:
    """Return a warning or None for each of one person's photos.

    `lookalike_names` has one item for each usable photo: the other person whom it resembles more, or None.
    """
    mislabel_warnings = (name and f"looks like {name}" for name in lookalike_names)
    return [
        features_or_error if isinstance(features_or_error, str) else next(mislabel_warnings)
        for features_or_error in feature_results
    ]
