"""One-to-one face verification: whether two photos show the same person. It needs no gallery."""

from dataclasses import dataclass
from pathlib import Path

from livefaces.config import Config
from livefaces.errors import SourceError
from livefaces.media.images import read_grey_photo
from livefaces.pretrained import create_feature_extractor, load_detector, load_thresholds
from livefaces.recognition.decision import DecisionPolicy, check_face_quality
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch
from livefaces.recognition.model import Model
from livefaces.recognition.recogniser import find_primary_face
from livefaces.types import Image, to_grey

# The multiplier of the similarity threshold for comparing two photos, by feature type. It is needed because any two
# photos may share a pose. benchmarks/verification.py derives the values.
PAIR_THRESHOLD_FACTORS = {"gradients": 1.05, "pixels": 1.05, "deep": 0.92}


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    is_same: bool
    # The distance between the two faces, with the same scale and threshold as `Face.distance`.
    distance: float


def compare(a: str | Path | Image, b: str | Path | Image, config: Config | None = None) -> Comparison:
    """Return whether the photos `a` and `b`, each a path or a BGR or grey array, show the same person.

    Raise `SourceError` with the reason unless each has one main face that passes the quality check.
    """
    config = config or Config()
    first_face = _extract_primary_face_features(a, "the first photo", config)
    second_face = _extract_primary_face_features(b, "the second photo", config)
    distance = compute_pair_distance(first_face, second_face, config)
    return Comparison(is_same=distance <= DecisionPolicy([], [], config).max_distance, distance=distance)


def compute_pair_distance(first_face: FaceFeatures, second_face: FaceFeatures, config: Config) -> float:
    """Return a symmetric distance, from the mean similarity with `first_face` and `second_face` enrolled in turn."""
    thresholds = load_thresholds(config)
    first_model = Model.fit({"": FeatureBatch.from_features([first_face])}, {}, config, thresholds)
    second_model = Model.fit({"": FeatureBatch.from_features([second_face])}, {}, config, thresholds)
    forward_similarity = first_model.score_face(second_face).similarities[0]
    reverse_similarity = second_model.score_face(first_face).similarities[0]
    mean_similarity = float((forward_similarity + reverse_similarity) / 2)
    return max(1 - mean_similarity / PAIR_THRESHOLD_FACTORS[config.features], 0)


def _extract_primary_face_features(photo: str | Path | Image, error_prefix: str, config: Config) -> FaceFeatures:
    """Return the features of the main face in `photo`, or raise a `SourceError` that starts with `error_prefix`."""
    try:
        grey = read_grey_photo(photo) if isinstance(photo, str | Path) else to_grey(photo)
        _, crop, network_input = find_primary_face(load_detector(), grey)
    except SourceError as error:
        raise SourceError(f"{error_prefix}: {error}") from None
    features = create_feature_extractor(config).extract_features(crop, network_input)
    if check_face_quality(features, config):
        raise SourceError(f"{error_prefix}: not a whole face; use a photo in which the face is frontal and uncovered")
    return features
