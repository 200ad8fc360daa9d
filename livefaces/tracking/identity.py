"""Identification of a tracked face from the observations collected along its track."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from livefaces.detection.pose import Pose
from livefaces.recognition.decision import DecisionPolicy, FaceScores, fuse_scores
from livefaces.recognition.similarity import passes_reid_threshold
from livefaces.tracking.parameters import TrackerParameters
from livefaces.types import Array, Image, Match


class Observation(NamedTuple):
    """A tracked face that has been aligned and scored in one frame."""

    time: float
    pose: Pose
    crop: Image
    scores: FaceScores
    head_descriptor: Array  # unit vector of coarse grey levels, including the hair; comparable only within one scene


class _AcceptedName(NamedTuple):
    """The time and face embeddings at which a track's name last passed the full similarity threshold."""

    time: float
    tracking_embeddings: Array


class TrackIdentity:
    """The recent observations of one track, and the `match` decided from them.

    Only valid faces, which pass the quality check, are accumulated. Until there is one, it holds just the latest
    observation and cannot be named.
    """

    def __init__(self, policy: DecisionPolicy, observation: Observation, parameters: TrackerParameters) -> None:
        self.policy = policy
        self._parameters = parameters
        self.last_name: str | None = None  # the most recently accepted name
        self.observations = deque([observation], parameters.max_observation_count)
        self.has_valid_face = False
        self.start_time = observation.time  # the time of the first face that passed the quality check, if any
        self._accepted_name: _AcceptedName | None = None
        self.add_observation(observation)

    @property
    def tracking_embeddings(self) -> Array:
        return np.array([observation.scores.tracking_embedding for observation in self.observations])

    def add_observation(self, observation: Observation) -> None:
        """Store `observation` and update `match`. After one face passes the quality check, failing ones are dropped."""
        is_valid_face = not self.policy.check_face_quality(observation.scores)
        if not self.has_valid_face:
            self.observations.clear()
            self.has_valid_face = is_valid_face
            self.start_time = observation.time
        elif not is_valid_face:
            return
        self.observations.append(observation)
        window_start_time = observation.time - self._parameters.fusion_window_seconds
        recent_observation_count = sum(
            stored_observation.time >= window_start_time for stored_observation in self.observations
        )
        fused_observation_count = max(recent_observation_count, self._parameters.min_fused_observation_count)
        recent_scores = [
            stored_observation.scores for stored_observation in list(self.observations)[-fused_observation_count:]
        ]
        self._update_match(observation.time, fuse_scores(recent_scores))

    def identify_single_observation(self, scores: FaceScores) -> str | None:
        """Return the name that `scores` establish without any other observation, or None."""
        return self.policy.decide_match(scores, self._parameters.single_observation_threshold_factor).name

    def is_verified_by(self, scores: FaceScores) -> bool:
        """Return whether `scores` alone establish that their face is this track's.

        An invalid face never does, because degraded crops of different people are similar.
        """
        if self.policy.check_face_quality(scores):
            return False
        name = self.identify_single_observation(scores)
        if name and self.match.name:
            return name == self.match.name
        return passes_reid_threshold(scores.tracking_embedding, self.tracking_embeddings)

    def is_name_supported_by(self, scores: FaceScores) -> bool:
        """Return whether `scores`, even of a partial face, pass the lowered threshold for keeping the current name."""
        if self.match.name is None:
            return False
        retention_threshold_factor = self._parameters.retention_threshold_factor
        return self.policy.match_ignoring_quality(scores, retention_threshold_factor) == self.match.name

    def is_same_person_as(self, lost_identity: TrackIdentity) -> bool:
        """Return whether this track shows the same person as the recently lost track that has `lost_identity`."""
        if self.last_name and lost_identity.last_name:
            return self.last_name == lost_identity.last_name
        return (
            self.has_valid_face
            and lost_identity.has_valid_face
            and passes_reid_threshold(self.tracking_embeddings, lost_identity.tracking_embeddings)
        )

    def _update_match(self, time: float, fused_scores: FaceScores) -> None:
        threshold_factor = self._compute_threshold_factor(time - self.start_time)
        self.match: Match = self.policy.decide_match(fused_scores, threshold_factor)
        if self.match.name:
            self.last_name = self.match.name
            self._accepted_name = _AcceptedName(time, self.tracking_embeddings)
        elif retained_match := self._find_retained_match(time, fused_scores):
            self.match = retained_match
        if not self.match.name and self.has_valid_face and self.policy.match_known_stranger(fused_scores):
            self.match = replace(self.match, is_known_stranger=True)

    def _find_retained_match(self, time: float, fused_scores: FaceScores) -> Match | None:
        """Return a match for `last_name` if `fused_scores` allow the track to keep that name, or else None."""
        if self._accepted_name is None:
            return None
        retained_match = self.policy.decide_match(fused_scores, self._parameters.retention_threshold_factor)
        if retained_match.name != self.last_name:
            return None
        if time - self._accepted_name.time < self._parameters.retention_grace_seconds:
            return retained_match
        # A lookalike could pass the lowered threshold for keeping a name, so the face must also match the embeddings
        # that were stored when the name was accepted.
        is_same_face = passes_reid_threshold(fused_scores.tracking_embedding, self._accepted_name.tracking_embeddings)
        return retained_match if is_same_face else None

    def _compute_threshold_factor(self, age_seconds: float) -> float:
        parameters = self._parameters
        remaining_warmup_fraction = max(0, 1 - age_seconds / parameters.warmup_seconds)
        warmup_penalty = (parameters.initial_threshold_factor - 1) * remaining_warmup_fraction
        age_penalty = parameters.threshold_factor_per_log_age * math.log1p(age_seconds)
        return 1 + warmup_penalty + age_penalty
