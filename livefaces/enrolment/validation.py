"""Validation of new samples before enrolment, so that each name in the gallery refers to exactly one person."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from livefaces.enrolment.outcome import SampleSet
from livefaces.enrolment.sample import Sample, get_sample_features, stack_tracking_embeddings
from livefaces.recognition.decision import FaceScores, fuse_scores
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch
from livefaces.recognition.quality import compute_exposure_similarity
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import find_outliers, passes_continuity_threshold, passes_reid_threshold
from livefaces.recognition.templates import cluster_samples
from livefaces.types import Array

MAX_LISTED_LABELS = 3  # Maximum number of input labels in the one-line summary from `format_warnings`.
SAME_EXPOSURE_THRESHOLD = 0.8  # Two faces count as lit alike if `compute_exposure_similarity` exceeds the threshold.
OUTLIER_WARNING = "does not look like the others"


def validate_samples(
    name: str,
    sample_sets: Sequence[SampleSet],
    enrolled_features: Sequence[FaceFeatures],
    imported_embeddings: Mapping[str, Array],
    recogniser: Recogniser,
) -> list[SampleSet]:
    """Return copies of `sample_sets`, with a warning in `doubt` for each one that may not show the person `name`.

    `enrolled_features` holds the person's existing gallery faces. `imported_embeddings` holds the mean tracking
    embedding of each person from the same bulk import, whom the model does not contain yet.
    """
    identity_conflicts = [
        _check_identity_conflict(name, sample_set, imported_embeddings, recogniser) for sample_set in sample_sets
    ]
    # Faces that match a different identity are excluded from outlier detection, so that they cannot be the majority.
    conflict_free_sets = [
        sample_set for sample_set, conflict in zip(sample_sets, identity_conflicts, strict=True) if not conflict
    ]
    conflict_free_features = [get_sample_features(sample_set.samples) for sample_set in conflict_free_sets]
    outlier_sample_sets = [
        conflict_free_sets[index] for index in find_outliers(conflict_free_features, enrolled_features)
    ]
    embeddings_per_conflict = [
        stack_tracking_embeddings(conflict.samples)
        for conflict in identity_conflicts
        if conflict and not enrolled_features
    ]

    def get_warning(sample_set: SampleSet) -> str | None:
        if sample_set in outlier_sample_sets:
            if not enrolled_features:
                return OUTLIER_WARNING
            if identify_samples(sample_set.samples, recogniser) != name:
                return _format_mismatch_warning(name, get_sample_features(sample_set.samples), enrolled_features)
        # A low-quality photo of another enrolled person goes unrecognised, and must not be the only photo accepted.
        sample_embeddings = stack_tracking_embeddings(sample_set.samples)
        if any(
            passes_continuity_threshold(sample_embeddings, conflicting_embeddings)
            for conflicting_embeddings in embeddings_per_conflict
        ):
            return "looks like a face here that is taken for someone else"
        return sample_set.doubt

    return [
        conflict or replace(sample_set, doubt=get_warning(sample_set))
        for sample_set, conflict in zip(sample_sets, identity_conflicts, strict=True)
    ]


def _format_mismatch_warning(
    name: str, new_features: Sequence[FaceFeatures], enrolled_features: Sequence[FaceFeatures]
) -> str:
    """Return the warning for `new_features` that do not match `enrolled_features`.

    A mismatch indicates a different person only if one of the enrolled sample clusters has a similar exposure.
    """
    enrolled_batch = FeatureBatch.from_features(enrolled_features)
    new_exposure = FeatureBatch.from_features(new_features).exposure.mean(axis=0, keepdims=True)
    cluster_exposures = np.array(
        [enrolled_batch.exposure[cluster].mean(axis=0) for cluster in cluster_samples(enrolled_batch)]
    )
    if compute_exposure_similarity(new_exposure, cluster_exposures).max() > SAME_EXPOSURE_THRESHOLD:
        return f"does not look like the {name} who is enrolled"
    return f"is in other light than {name}'s pictures so far, so only you can say that it is {name}"


def _check_identity_conflict(
    name: str, sample_set: SampleSet, imported_embeddings: Mapping[str, Array], recogniser: Recogniser
) -> SampleSet | None:
    """Return a copy of `sample_set` with a warning if it matches an identity other than `name`, and otherwise None."""
    fused_scores = _compute_fused_scores(sample_set.samples, recogniser)
    if stranger_id := recogniser.decision_policy.match_known_stranger(fused_scores):
        warning = f"looks like known stranger {stranger_id}, who would be deleted"
        return replace(sample_set, doubt=warning, stranger_id=stranger_id)
    matched_name = recogniser.decision_policy.decide_match(fused_scores).name
    if matched_name not in (None, name):
        return replace(sample_set, doubt=f"looks like {matched_name}, who is already enrolled")
    sample_embeddings = stack_tracking_embeddings(sample_set.samples)
    nearest_name = max(
        imported_embeddings,
        key=lambda imported_name: imported_embeddings[imported_name] @ sample_embeddings[0],
        default=None,
    )
    if nearest_name and passes_reid_threshold(sample_embeddings, imported_embeddings[nearest_name]):
        return replace(sample_set, doubt=f"looks like {nearest_name}, who is being enrolled too")
    return None


def identify_samples(samples: Sequence[Sample], recogniser: Recogniser) -> str | None:
    """Return the enrolled name that the fused scores of `samples` match, or None."""
    return recogniser.decision_policy.decide_match(_compute_fused_scores(samples, recogniser)).name


def list_matching_names(samples: Sequence[Sample], recogniser: Recogniser) -> list[str]:
    """Return every enrolled name within `max_distance` of the fused scores of `samples`, not only the nearest."""
    decision_policy = recogniser.decision_policy
    person_similarities = _compute_fused_scores(samples, recogniser).similarities
    return [
        name
        for person_index, name in enumerate(decision_policy.names)
        if 1 - person_similarities[person_index] <= decision_policy.max_distance
    ]


def _compute_fused_scores(samples: Sequence[Sample], recogniser: Recogniser) -> FaceScores:
    return fuse_scores([recogniser.model.score_face(sample.features) for sample in samples])


def format_warnings(name: str, sample_sets: Sequence[SampleSet]) -> str:
    """Return a one-line summary of the warnings in `sample_sets`, at least one of which must have a warning."""
    sets_with_warnings = [sample_set for sample_set in sample_sets if sample_set.doubt]
    label_text = ", ".join(sample_set.label for sample_set in sets_with_warnings[:MAX_LISTED_LABELS])
    if len(sets_with_warnings) > MAX_LISTED_LABELS:
        label_text += f" and {len(sets_with_warnings) - MAX_LISTED_LABELS} more"
    warning, *different_warnings = {sample_set.doubt for sample_set in sets_with_warnings}
    if len(sets_with_warnings) == 1 or (not different_warnings and warning != OUTLIER_WARNING):
        return f"The face in {label_text} {warning}"
    return f"Of the {len(sample_sets)} faces for {name}, these are in doubt and may be different people: {label_text}"
