"""Loaders for the bundled data (ORL faces, detector, background model, thresholds) and for the deep model's weights."""

import bz2
import hashlib
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np

from livefaces.concurrency import thread_map
from livefaces.config import Config
from livefaces.detection.alignment import Aligner
from livefaces.detection.haar import HaarDetector
from livefaces.detection.pose import Pose
from livefaces.detection.prefilter import Prefilter
from livefaces.errors import LivefacesError
from livefaces.media.images import read_grey_photo
from livefaces.recognition.background_model import BackgroundModel
from livefaces.recognition.dlib_resnet import WEIGHTS_FILE_BYTES, WEIGHTS_FILE_SHA256, DlibResNet
from livefaces.recognition.feature_extractor import FeatureExtractor
from livefaces.recognition.thresholds import Thresholds
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, Array

DATA_DIRECTORY = Path(__file__).parent / "data"
ALIGNER_FILE = DATA_DIRECTORY / "aligner.npz"
PREFILTER_FILE = DATA_DIRECTORY / "prefilter.npz"
BACKGROUND_MODEL_FILE = DATA_DIRECTORY / "reference.npz"
THRESHOLDS_FILE = DATA_DIRECTORY / "thresholds.json"
ORL_MOSAIC_FILE = DATA_DIRECTORY / "orl.webp"  # the ORL face dataset as one image, with a row of photos per person

ORL_PERSON_COUNT = 40
ORL_PHOTOS_PER_PERSON = 10
# The ORL subject numbers that the demo shows. They are excluded from all training, just as a user's faces are.
DEMO_PEOPLE = (5, 13, 26, 39)
TRAINING_PEOPLE = tuple(number for number in range(1, ORL_PERSON_COUNT + 1) if number not in DEMO_PEOPLE)

_WEIGHTS_DOWNLOAD_ADVICE = "download the weights as docs/methods.md describes, and set deep_model to their path"


@cache
def load_background_model() -> BackgroundModel:
    return BackgroundModel(partial(_load_float_arrays, BACKGROUND_MODEL_FILE))


def create_feature_extractor(config: Config) -> FeatureExtractor:
    """Return the feature extractor for `config`, loading the deep model if `config.features` selects it."""
    network = load_deep_model(str(config.deep_model)) if config.features == "deep" else None
    return FeatureExtractor(load_background_model(), config, network)


@cache
def load_deep_model(path: str) -> DlibResNet:
    """Load dlib's network from the user's weights file at `path`, which may be bzip2-compressed, and verify it."""
    open_file = bz2.open if path.lower().endswith(".bz2") else open
    try:
        with open_file(path, "rb") as file:
            weights_bytes = file.read(WEIGHTS_FILE_BYTES + 1)  # the extra byte makes a longer file fail the checksum
    except (OSError, EOFError) as error:
        failure_reason = getattr(error, "strerror", None) or "damaged or cut short"
        raise LivefacesError(f"deep_model {path}: {failure_reason}; {_WEIGHTS_DOWNLOAD_ADVICE}") from None
    if hashlib.sha256(weights_bytes).hexdigest() != WEIGHTS_FILE_SHA256:
        failure_reason = "cut short, or not dlib_face_recognition_resnet_model_v1.dat"
        raise LivefacesError(f"deep_model {path}: {failure_reason}; {_WEIGHTS_DOWNLOAD_ADVICE}")
    return DlibResNet(weights_bytes)


@cache
def load_detector() -> HaarDetector:
    aligner = Aligner(*_load_float_arrays(ALIGNER_FILE, "stages", "typical"))
    with np.load(PREFILTER_FILE) as prefilter_arrays:
        return HaarDetector(Prefilter(**prefilter_arrays), aligner, thread_map)


def load_thresholds(config: Config, *, with_background_model: bool = True) -> Thresholds:
    """Return the calibrated recognition thresholds for the feature type and normalization in `config`."""
    thresholds_by_method = msgspec.json.decode(THRESHOLDS_FILE.read_bytes(), type=dict[str, list[float]])
    return thresholds_by_method[get_method_name(config, with_background_model)]


def get_method_name(config: Config, with_background_model: bool) -> str:
    """Return the key in THRESHOLDS_FILE for the feature type and normalization in `config`."""
    feature_method_name = "deep" if config.features == "deep" else f"{config.features}, {config.normalization}"
    return feature_method_name if with_background_model else f"{feature_method_name}, no reference"


def load_orl_photos(person_number: int) -> Array:
    """Return the ten grey images (10, 112, 92) of the ORL person with `person_number`, from 1 to 40."""
    return _load_all_orl_photos()[person_number - 1]


def load_orl_poses() -> list[Pose]:
    """Return the pose of the face in each ORL photo of TRAINING_PEOPLE, ordered by person and then by photo."""
    (pose_rows,) = _load_float_arrays(ALIGNER_FILE, "orl_poses")
    return [Pose(*row) for row in pose_rows.tolist()]


def _load_float_arrays(npz_path: Path, *keys: str) -> list[Array]:
    with np.load(npz_path) as npz_archive:
        return [npz_archive[key].astype(np.float32) for key in keys]


@cache
def _load_all_orl_photos() -> Array:
    """Return the ORL images as one array (people, photos, height, width)."""
    mosaic_image = read_grey_photo(ORL_MOSAIC_FILE)
    photo_grid = mosaic_image.reshape(ORL_PERSON_COUNT, CROP_HEIGHT_PIXELS, ORL_PHOTOS_PER_PERSON, CROP_WIDTH_PIXELS)
    return np.ascontiguousarray(photo_grid.swapaxes(1, 2))
