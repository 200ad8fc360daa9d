"""Resolution of faces in one image that match the same person, which are either lookalikes or reflections."""

from collections.abc import Sequence
from dataclasses import replace

from livefaces.recognition.decision import AMBIGUITY_RATIO
from livefaces.recognition.similarity import REID_THRESHOLD, compute_similarity
from livefaces.types import Array, Match

# The similarity above which two faces in one image are a person and a reflection. It is stricter than `REID_THRESHOLD`,
# because faces that are visible at the same time are nearly always different people.
REFLECTION_THRESHOLD = 1.2 * REID_THRESHOLD


def is_reflection(first_embedding: Array, second_embedding: Array) -> bool:
    """Return whether two tracking embeddings, which are nearly mirror-invariant, show the same face twice."""
    return compute_similarity(first_embedding, second_embedding) > REFLECTION_THRESHOLD


def resolve_duplicate_identities(matches: Sequence[Match], tracking_embeddings: Sequence[Array]) -> list[Match]:
    """Return `matches`, rejecting as ambiguous each one that is not clearly the best match for its name.

    A face and its reflection, identified by their `tracking_embeddings`, both keep the name. No face keeps a guess
    of a name that another face has.
    """

    def is_competing_match(competitor_index: int, face_index: int) -> bool:
        competing_match = matches[competitor_index]
        match = matches[face_index]
        if competitor_index == face_index or competing_match.name != match.name:
            return False
        competitor_similarity = 1 - (competing_match.distance or 0)
        similarity = 1 - (match.distance or 0)
        return competitor_similarity >= AMBIGUITY_RATIO * similarity and not is_reflection(
            tracking_embeddings[competitor_index], tracking_embeddings[face_index]
        )

    names_in_view = {match.name for match in matches if match.name}
    resolved_matches = []
    for face_index, match in enumerate(matches):
        is_ambiguous = match.name and any(
            is_competing_match(other_face_index, face_index) for other_face_index in range(len(matches))
        )
        if match.guess in names_in_view:
            match = replace(match, guess=None)
        resolved_matches.append(replace(match, rejected="ambiguous") if is_ambiguous else match)
    return resolved_matches
