"""The decision policy, which accepts a classifier's prediction or rejects it as Unknown with a reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from livefaces.config import Config
from livefaces.recognition.eigenfaces import l2_normalize
from livefaces.recognition.feature_extractor import FaceFeatures
from livefaces.recognition.thresholds import SIMILARITY_THRESHOLD
from livefaces.types import Array, Match, RejectionReason

# The factor on the similarity threshold for each value of the `strictness` setting.
STRICTNESS_FACTORS = {"strict": 1.2, "normal": 1.0, "lenient": 0.85}
# The ratio of a second person's similarity to the predicted person's from which a match is ambiguous. With 0.8, no
# enrolled person's test photo in the photo data sets gets a wrong name.
AMBIGUITY_RATIO = 0.8
# The fraction of the similarity threshold needed to suggest a name for an Unknown face; see benchmarks/guesses.py.
GUESS_THRESHOLD_FACTOR = 0.88
# The guess factor for `features: deep` is higher, because lookalikes score closer to the deep model's threshold.
DEEP_GUESS_THRESHOLD_FACTOR = 0.92
MIN_FIRST_COMPONENT = 0.0  # the minimum cosine to the first principal component; it rejects 1% of real faces


@dataclass(frozen=True, eq=False)
class FaceScores:
    """The model's measurements of one face, from which `DecisionPolicy` decides the match."""

    predicted_index: int | None  # an index into `Model.names`, or None if nobody is enrolled
    # The similarity (1 − distance) to each enrolled person, then to each known stranger (a stored unnamed person).
    similarities: Array
    reconstruction_error: float
    first_component: float
    tracking_embedding: Array  # the gallery-independent embedding that the `similarity` module compares
    # The features with which a retrained model scores the face again. `fuse_scores` keeps the last observation's.
    features: FaceFeatures
    is_truncated: bool = False  # whether the image border cuts off part of the face


def fuse_scores(face_scores: Sequence[FaceScores]) -> FaceScores:
    """Combine the `face_scores` of several observations of one face, given oldest first.

    The similarities are averaged, because scoring an averaged embedding would raise impostor scores too.
    """
    prediction_votes = Counter(scores.predicted_index for scores in reversed(face_scores))
    return FaceScores(
        predicted_index=prediction_votes.most_common(1)[0][0],
        similarities=np.mean([scores.similarities for scores in face_scores], axis=0),
        reconstruction_error=sum(scores.reconstruction_error for scores in face_scores) / len(face_scores),
        first_component=sum(scores.first_component for scores in face_scores) / len(face_scores),
        tracking_embedding=l2_normalize(np.sum([scores.tracking_embedding for scores in face_scores], axis=0)),
        features=face_scores[-1].features,
        is_truncated=any(scores.is_truncated for scores in face_scores),
    )


def check_face_quality(face: FaceScores | FaceFeatures, config: Config) -> RejectionReason | None:
    """Return the rejection reason if `face` fails the check that `config.face_test` selects, or None if it is valid."""
    if config.face_test == "first-component":
        return "first-component" if face.first_component < MIN_FIRST_COMPONENT else None
    return "reconstruction" if face.reconstruction_error > config.max_reconstruction_error else None


def _is_ambiguous(similarities: Array, predicted_similarity: float) -> bool:
    return bool(np.count_nonzero(similarities >= AMBIGUITY_RATIO * predicted_similarity) > 1)


@dataclass(frozen=True)
class DecisionPolicy:
    """The quality, distance and ambiguity checks that turn `FaceScores` into a `Match`."""

    names: Sequence[str]  # the enrolled people's names, in the order of `FaceScores.similarities`
    # The ids of the known strangers (stored unnamed people), whose similarities follow the enrolled people's.
    strangers: Sequence[str]
    config: Config

    @property
    def max_distance(self) -> float:
        """The largest accepted distance: the `max_distance` setting if it is set, or else that of `strictness`."""
        if self.config.max_distance is not None:
            return self.config.max_distance
        return 1 - SIMILARITY_THRESHOLD * STRICTNESS_FACTORS[self.config.strictness]

    def decide_match(self, scores: FaceScores, threshold_factor: float = 1.0) -> Match:
        """Accept or reject the prediction in `scores`. `threshold_factor` multiplies the similarity threshold."""
        rejection_reason = self.check_face_quality(scores) or self._check_similarity(scores, threshold_factor)
        if scores.predicted_index is None:
            return Match(None, None, scores.reconstruction_error, rejection_reason)
        distance = max(1 - float(scores.similarities[scores.predicted_index]), 0)
        predicted_name = self.names[scores.predicted_index]
        guessed_name = None
        if rejection_reason in ("distance", "undecided"):
            guess_factor = DEEP_GUESS_THRESHOLD_FACTOR if self.config.features == "deep" else GUESS_THRESHOLD_FACTOR
            guessed_name = self.match_ignoring_quality(scores, guess_factor)
        return Match(predicted_name, distance, scores.reconstruction_error, rejection_reason, guessed_name)

    def match_ignoring_quality(self, scores: FaceScores, threshold_factor: float) -> str | None:
        """Return the name that `scores` would get if the face passed the quality check, or None."""
        if scores.predicted_index is None or self._check_similarity(scores, threshold_factor):
            return None
        return self.names[scores.predicted_index]

    def check_face_quality(self, scores: FaceScores) -> RejectionReason | None:
        """Return the rejection reason if the face is truncated or fails the quality check, or None if it is valid."""
        if scores.is_truncated:
            return self.config.face_test
        return check_face_quality(scores, self.config)

    def match_known_stranger(self, scores: FaceScores) -> str | None:
        """Return the id of the stored unnamed person who best matches `scores` within `max_distance`, or None."""
        if not self.strangers or scores.similarities.max() < 1 - self.max_distance:
            return None
        stranger_index = int(scores.similarities.argmax()) - len(self.names)
        return self.strangers[stranger_index] if stranger_index >= 0 else None

    def _check_similarity(self, scores: FaceScores, threshold_factor: float) -> RejectionReason | None:
        """Return the rejection reason if the predicted person's similarity is too low or ambiguous, or else None."""
        if scores.predicted_index is None:
            return "distance"
        similarity = scores.similarities[scores.predicted_index]
        similarity_threshold = 1 - self.max_distance
        if similarity < similarity_threshold * min(threshold_factor, 1):
            return "distance"
        if _is_ambiguous(scores.similarities, similarity):
            return "ambiguous"
        return "undecided" if similarity < similarity_threshold * threshold_factor else None
