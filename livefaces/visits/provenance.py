"""Determine which sample groups matched a face, so that undoing a change can find the visits that it named.

A sample group is the set of gallery samples that one change added.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from livefaces.gallery.storage import get_sample_digest
from livefaces.gallery.trainer import Trainer
from livefaces.pretrained import load_thresholds
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch
from livefaces.recognition.model import Model
from livefaces.recognition.recogniser import Recogniser
from livefaces.visits.changes import BASELINE_GROUP, ChangeLog

# Minimum similarity to a person's best sample group, as a fraction of the recognition threshold. Below it, the samples
# that matched the face are assumed to have been withdrawn.
MIN_SUPPORT_FACTOR = 0.6
MAX_CACHED_PEOPLE = 16


class ProvenanceResolver:
    """Scores faces against each sample group separately. It is valid for one `recogniser` and one `log`."""

    def __init__(self, gallery_root: Path, recogniser: Recogniser, log: ChangeLog) -> None:
        self.recogniser = recogniser
        self.log = log
        self._trainer = Trainer(replace(recogniser.config, gallery=str(gallery_root)))
        self._get_group_models = lru_cache(MAX_CACHED_PEOPLE)(self._fit_group_models)

    def find_matching_groups(self, name: str, faces: Sequence[FaceFeatures]) -> frozenset[int]:
        """Return the ids of `name`'s sample groups that each match `faces`, or else that of the most similar group.

        The result is empty if the samples that gave the name have been withdrawn since the model was trained.
        """
        if not faces or not (self.log.has_withdrawn_samples or name in self.log.group_owners.values()):
            return frozenset([BASELINE_GROUP])
        feature_batch = FeatureBatch.from_features(faces)
        similarity_by_group = {
            group_id: float(np.mean(model.score_batch(feature_batch)[1]))
            * self.recogniser.model.score_scale
            / model.score_scale
            for group_id, model in self._get_group_models(name).items()
        }
        similarity_threshold = 1 - self.recogniser.decision_policy.max_distance
        best_similarity = max(similarity_by_group.values(), default=-np.inf)
        if self.log.has_withdrawn_samples and best_similarity < MIN_SUPPORT_FACTOR * similarity_threshold:
            return frozenset()
        required_similarity = min(similarity_threshold, best_similarity)
        matching_group_ids = frozenset(
            group_id for group_id, similarity in similarity_by_group.items() if similarity >= required_similarity
        )
        return matching_group_ids or frozenset([BASELINE_GROUP])

    def _fit_group_models(self, name: str) -> dict[int, Model]:
        features_by_group: dict[int, list[FaceFeatures]] = {}
        for path, features in self._trainer.load_features_by_path(name).items():
            group_id = self.log.get_group_id(get_sample_digest(path))
            is_owned_by_person = self.log.group_owners.get(group_id) == name
            features_by_group.setdefault(group_id if is_owned_by_person else BASELINE_GROUP, []).append(features)
        config = replace(self.recogniser.config, classifier="nearest-mean")
        thresholds = load_thresholds(config)
        return {
            group_id: Model.fit({name: FeatureBatch.from_features(faces)}, {}, config, thresholds)
            for group_id, faces in features_by_group.items()
        }
