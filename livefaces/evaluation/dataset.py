"""Preparation of labelled photos for evaluation, with a check for overlap with the pretrained models' training data."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2

from livefaces import pretrained
from livefaces.detection.alignment import Aligner, crop_face
from livefaces.detection.detector import Detector
from livefaces.detection.pyramid import Pyramid
from livefaces.errors import LivefacesError, SourceError, UnreadableError
from livefaces.evaluation.metrics import FaceCrops, compute_duplicate_correlations
from livefaces.gallery.feature_cache import SECONDS_PER_SAMPLE
from livefaces.gallery.storage import Gallery
from livefaces.media.images import open_photo
from livefaces.recognition.recogniser import find_primary_face
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, Image
from livefaces.workers import process_map

# The edge correlation above which two face crops count as the same photo, even if re-encoded or re-cropped.
DUPLICATE_CORRELATION_THRESHOLD = 0.93

# Each person's photos, as images or as paths. Paths are read on demand, because photos may be large.
type PhotosByPerson = Mapping[str, Sequence[Path | Image]]
# Each person's face crops, with None for a photo without a usable face.
type CropsByPerson = dict[str, list[FaceCrops | None]]


@dataclass(frozen=True)
class Dataset:
    """The face crops of a labelled set of photos."""

    people: CropsByPerson
    uses_background_model: bool
    notes: list[str]  # warnings about the photos, which the evaluation report prints


def load_orl_dataset() -> PhotosByPerson:
    person_numbers = range(1, pretrained.ORL_PERSON_COUNT + 1)
    return {f"s{number}": list(pretrained.load_orl_photos(number)) for number in person_numbers}


def list_dataset_photos(directory: Path) -> PhotosByPerson:
    """Return the photo paths in each person's subdirectory of `directory`, in natural order (2 before 10)."""
    if not directory.is_dir():
        raise LivefacesError(f"{directory}: no such folder; it should hold a folder of pictures for each person")
    paths_by_person = Gallery(directory).list_samples()
    return {name: sorted(paths, key=_get_natural_sort_key) for name, paths in paths_by_person.items()}


def prepare_dataset(photos: PhotosByPerson, *, detect: bool, use_reference: bool) -> Dataset:
    """Crop the main face of each of `photos` or, if `detect` is false, resize the entire photo.

    The background model is used only if `use_reference` and `detect` are true. If the photos overlap the pretrained
    models' training data, neither it nor the aligner is used.
    """
    crops_by_person = _crop_dataset(photos, pretrained.load_detector() if detect else None)
    notes = []
    unreadable_count = sum(len(photos[name]) - len(crops) for name, crops in crops_by_person.items())
    if unreadable_count:
        notes.append(f"Left out {unreadable_count} of the files, which could not be read as pictures.")
    if not _overlaps_training_data(crops_by_person):
        # The background model is trained on aligned faces, so it does not apply to uncropped photos.
        return Dataset(crops_by_person, uses_background_model=use_reference and detect, notes=notes)

    notes.append("These pictures include ORL faces, which trained the reference and the aligner; neither is used.")
    if detect:
        detector_without_alignment = replace(pretrained.load_detector(), aligner=Aligner.create_identity())
        crops_by_person = _crop_dataset(photos, detector_without_alignment)
    return Dataset(crops_by_person, uses_background_model=False, notes=notes)


def _get_natural_sort_key(path: Path) -> list[int | str]:
    return [int(token) if token.isdecimal() else token for token in re.split(r"(\d+)", str(path))]


def _overlaps_training_data(crops_by_person: CropsByPerson) -> bool:
    """Return whether any crop duplicates an ORL training image, either uncropped or aligned.

    The comparison is by content, so that it finds renamed and re-encoded copies too.
    """
    orl_images = [image for number in pretrained.TRAINING_PEOPLE for image in pretrained.load_orl_photos(number)]
    orl_crops = [
        crop_face(Pyramid(image), pose) for image, pose in zip(orl_images, pretrained.load_orl_poses(), strict=True)
    ]
    dataset_crops = [face[0] for faces in crops_by_person.values() for face in faces if face is not None]
    if not dataset_crops:
        return False
    correlations = compute_duplicate_correlations(dataset_crops, orl_images + orl_crops)
    return bool(correlations.max() > DUPLICATE_CORRELATION_THRESHOLD)


def _crop_dataset(photos: PhotosByPerson, detector: Detector | None) -> CropsByPerson:
    """Crop all `photos`, in worker processes if the estimated detection time justifies starting them."""
    seconds_per_person = 0.0
    if detector and photos:
        seconds_per_person = SECONDS_PER_SAMPLE * sum(map(len, photos.values())) / len(photos)
    crop_lists = process_map(partial(_crop_photos, detector), list(photos.values()), seconds_per_person)
    return dict(zip(photos, crop_lists, strict=True))


def _crop_photos(detector: Detector | None, photos: Sequence[Path | Image]) -> list[FaceCrops | None]:
    """Return the crops of `photos`, with None for a photo without a usable face. Unreadable files are omitted."""
    crops: list[FaceCrops | None] = []
    for photo in photos:
        try:
            with open_photo(photo) if isinstance(photo, Path) else nullcontext(photo) as grey:
                if detector:
                    _, crop, network_input = find_primary_face(detector, grey)
                    crops.append((crop, network_input))
                else:
                    crops.append((_resize_to_crop_size(grey), None))
        except UnreadableError:
            continue
        except SourceError:
            crops.append(None)
    return crops


def _resize_to_crop_size(grey: Image) -> Image:
    return cv2.resize(grey, (CROP_WIDTH_PIXELS, CROP_HEIGHT_PIXELS), interpolation=cv2.INTER_AREA)
