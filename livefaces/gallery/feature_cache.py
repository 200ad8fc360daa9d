"""The first stage of training: face detection, alignment and feature extraction, cached for each gallery photo."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import Struct
from threadpoolctl import threadpool_limits

from livefaces.errors import SourceError, UnavailableError
from livefaces.gallery import cache
from livefaces.gallery.storage import Gallery, SampleOwner
from livefaces.media.images import open_photo
from livefaces.pretrained import load_detector
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureExtractor
from livefaces.recognition.recogniser import find_primary_face
from livefaces.types import Array
from livefaces.workers import process_map

# The estimated feature extraction time for one face photo of the size that enrolment saves.
SECONDS_PER_SAMPLE = 0.008


class ExtractedFace(Struct, frozen=True):
    """The aligned face crop of one photo, and its features that do not depend on the configured method."""

    crop: Array
    cacheable_features: FaceFeatures


class TransientFailure(str):
    """The message of a read error that may not recur, such as an I/O error. It is never cached."""


# The face extracted from one photo, or a string with the reason why the photo is unusable.
ExtractionResult = ExtractedFace | str
# The fingerprint (a hash of the file's name and metadata) of each photo, by person or stranger and then by path. A
# fingerprint changes whenever the file does.
FileFingerprints = dict[SampleOwner, dict[Path, bytes]]
Progress = Callable[[Iterator[ExtractionResult], int], Iterable[ExtractionResult]]


def fingerprint_gallery(gallery: Gallery) -> FileFingerprints:
    """Return the fingerprint of every photo in `gallery`, grouped by the person, enrolled or not, whom it shows."""
    photo_paths_by_person = {SampleOwner(name): photo_paths for name, photo_paths in gallery.list_samples().items()}
    for stranger_id, photo_paths in gallery.list_strangers().items():
        photo_paths_by_person[SampleOwner(stranger_id, is_stranger=True)] = photo_paths
    return {owner: fingerprint_files(photo_paths) for owner, photo_paths in photo_paths_by_person.items()}


def fingerprint_files(paths: Iterable[Path]) -> dict[Path, bytes]:
    return {path: _fingerprint_file(path) for path in paths}


def extract_gallery_faces(
    gallery: Gallery, fingerprints: FileFingerprints, feature_extractor: FeatureExtractor, progress: Progress
) -> tuple[dict[SampleOwner, list[ExtractionResult]], list[cache.CacheEntry]]:
    """Return the extracted face of each photo in `fingerprints`, and the cache entries that the caller should save.

    An unusable photo has an error message instead. Only photos that are missing from the cache are read.
    """
    cache_key = cache.compute_code_version()
    # The extraction result of each photo, by file fingerprint.
    extracted_faces_by_fingerprint: dict[bytes, ExtractionResult] = {}
    # Maps each outdated cache file to the paths and fingerprints of the photos that it should hold.
    fingerprints_by_stale_cache_path: dict[Path, dict[Path, bytes]] = {}
    for owner, fingerprints_by_path in fingerprints.items():
        cache_path = _get_cache_path(gallery, owner)
        cached_faces = _load_cached_results(cache_path, cache_key, feature_extractor)
        extracted_faces_by_fingerprint |= cached_faces
        if set(cached_faces) != set(fingerprints_by_path.values()):
            fingerprints_by_stale_cache_path[cache_path] = fingerprints_by_path

    uncached_paths_by_fingerprint = {
        fingerprint: path
        for fingerprints_by_path in fingerprints_by_stale_cache_path.values()
        for path, fingerprint in fingerprints_by_path.items()
        if fingerprint not in extracted_faces_by_fingerprint
    }
    if uncached_paths_by_fingerprint:
        extract_face = partial(_extract_face, feature_extractor)
        paths_to_extract = list(uncached_paths_by_fingerprint.values())
        # The photos are already processed on all cores, so BLAS is limited to one thread.
        with (
            threadpool_limits(1),
            closing(process_map(extract_face, paths_to_extract, SECONDS_PER_SAMPLE)) as extracted_faces,
        ):
            extracted_faces_by_fingerprint |= zip(
                uncached_paths_by_fingerprint, progress(extracted_faces, len(paths_to_extract)), strict=True
            )

    unsaved_cache_entries = []
    for cache_path, fingerprints_by_path in fingerprints_by_stale_cache_path.items():
        cacheable_faces = {
            fingerprint: extracted_faces_by_fingerprint[fingerprint]
            for fingerprint in fingerprints_by_path.values()
            if not isinstance(extracted_faces_by_fingerprint[fingerprint], TransientFailure)
        }
        unsaved_cache_entries.append(cache.CacheEntry(cache_path, cache_key, cacheable_faces))
    extracted_faces_by_person = {
        owner: [extracted_faces_by_fingerprint[fingerprint] for fingerprint in fingerprints_by_path.values()]
        for owner, fingerprints_by_path in fingerprints.items()
    }
    return extracted_faces_by_person, unsaved_cache_entries


def is_readable(feature_extractor: FeatureExtractor, path: Path) -> bool:
    """Return whether the photo at `path` can now be processed without a `TransientFailure`."""
    return not isinstance(_extract_face(feature_extractor, path), TransientFailure)


def _get_cache_path(gallery: Gallery, owner: SampleOwner) -> Path:
    if owner.is_stranger:
        return gallery.get_stranger_cache_path(owner.name)
    return gallery.get_person_cache_path(owner.name)


def _load_cached_results(
    cache_path: Path, cache_key: bytes, feature_extractor: FeatureExtractor
) -> dict[bytes, ExtractionResult]:
    """Return the results in `cache_path` that `feature_extractor` can use, keyed by file fingerprint."""
    cached_faces_by_fingerprint = cache.load_entry(cache_path, cache_key, dict[bytes, ExtractionResult]) or {}
    if not feature_extractor.network:
        return cached_faces_by_fingerprint
    # Faces that were cached under another `features` setting have no deep embedding and must be extracted again.
    return {
        fingerprint: extraction_result
        for fingerprint, extraction_result in cached_faces_by_fingerprint.items()
        if isinstance(extraction_result, str) or extraction_result.cacheable_features.embedding.size
    }


def _extract_face(feature_extractor: FeatureExtractor, path: Path) -> ExtractionResult:
    try:
        with open_photo(path) as grey_image:
            _, face_crop, network_input = find_primary_face(load_detector(), grey_image)
        return ExtractedFace(face_crop, feature_extractor.extract_cacheable_features(face_crop, network_input))
    except SourceError as error:
        return TransientFailure(error) if isinstance(error, UnavailableError) else str(error)


def _fingerprint_file(path: Path) -> bytes:
    """Return a hash of the name and metadata of `path`, or empty bytes if the file no longer exists."""
    try:
        file_stat = path.stat()
    except FileNotFoundError:
        return b""
    return cache.compute_fingerprint(
        path.name, file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
    )
