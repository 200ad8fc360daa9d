"""Face recognition in a single image: detection, feature extraction, scoring and the match decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from livefaces.config import Config
from livefaces.detection.alignment import crop_face, crop_network_input, is_truncated
from livefaces.detection.detector import AMBIGUOUS_SIZE_RATIO, Detector
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.errors import SourceError, TruncatedFaceError
from livefaces.recognition.decision import DecisionPolicy, FaceScores
from livefaces.recognition.duplicates import resolve_duplicate_identities
from livefaces.recognition.feature_extractor import FeatureExtractor
from livefaces.recognition.model import Model
from livefaces.types import Face, Image, to_grey

TRUNCATED_FACE_MESSAGE = "the face is cut off by the picture's edge"


@dataclass(frozen=True, eq=False)
class Recogniser:
    """A detector, a feature extractor and a gallery's model. It is stateless, so threads may share it."""

    detector: Detector
    feature_extractor: FeatureExtractor
    model: Model

    @property
    def config(self) -> Config:
        return self.feature_extractor.config

    @cached_property
    def decision_policy(self) -> DecisionPolicy:
        return DecisionPolicy(self.model.names, self.model.strangers, self.config)

    def score_crop(self, crop: Image, network_input: Image | None = None) -> FaceScores:
        """Score the aligned `crop` against the gallery. Only `features: deep` requires `network_input`."""
        return self.model.score_face(self.feature_extractor.extract_features(crop, network_input))

    def crop_and_score(self, pyramid: Pyramid, pose: Pose) -> tuple[Image, FaceScores]:
        """Return the aligned crop of the face at `pose` in `pyramid`, and its scores."""
        crop = crop_face(pyramid, pose)
        network_input = crop_network_input(pyramid, pose) if self.feature_extractor.network else None
        scores = self.score_crop(crop, network_input)
        return crop, replace(scores, is_truncated=is_truncated(pyramid, pose))

    def detect_faces(self, pyramid: Pyramid) -> list[Pose]:
        """Return the poses of the faces in `pyramid`, largest first."""
        return self.detector.detect_faces(pyramid, self.config.smallest_face)

    def identify(self, image: Image) -> list[Face]:
        """Return the faces in the BGR or grey `image`, largest first, each with its match."""
        pyramid = Pyramid(to_grey(image))
        poses = self.detect_faces(pyramid)
        face_scores = [self.crop_and_score(pyramid, pose)[1] for pose in poses]
        matches = [self.decision_policy.decide_match(scores) for scores in face_scores]
        matches = resolve_duplicate_identities(matches, [scores.tracking_embedding for scores in face_scores])
        boxes = [pose.head_centred.box.clip_to_image(image) for pose in poses]
        return [Face(box, match) for box, match in zip(boxes, matches, strict=True)]


class PrimaryFace(NamedTuple):
    """The main subject of a photo, with its aligned crops."""

    pose: Pose
    crop: Image
    network_input: Image  # the crop for dlib's network, used with `features: deep`


def find_primary_face(detector: Detector, grey: Image) -> PrimaryFace:
    """Return the largest face in `grey`. Raise `SourceError` if it is missing, ambiguous or truncated."""
    pyramid = Pyramid(grey)
    pose = select_primary_face(detector.detect_faces(pyramid, skip_small=True), lambda pose: pose.size)
    if is_truncated(pyramid, pose):
        raise TruncatedFaceError(TRUNCATED_FACE_MESSAGE)
    return PrimaryFace(pose, crop_face(pyramid, pose), crop_network_input(pyramid, pose))


def select_primary_face[T](faces: Sequence[T], get_size: Callable[[T], float]) -> T:
    """Return the first of `faces`, which are sorted by descending prominence.

    Raise `SourceError` if there is none, or if another face is about as large according to `get_size`.
    """
    if not faces:
        raise SourceError("no face found")
    primary_face, *secondary_faces = faces
    similar_size_count = sum(
        get_size(face) >= AMBIGUOUS_SIZE_RATIO * get_size(primary_face) for face in secondary_faces
    )
    if similar_size_count:
        raise SourceError(f"{similar_size_count + 1} faces of similar size, so it is unclear whose is meant")
    return primary_face
