"""The state machine of a track: its states, its events and the transition table."""

from enum import Enum, auto


class TrackState(Enum):
    TENTATIVE = auto()  # the face has been detected once and is not confirmed yet
    TENTATIVE_MISSED = auto()  # the face was detected once and then missed, so it is probably a false positive
    TRACKED = auto()  # the last observation matched the track's identity
    COASTING = auto()  # the last observation did not match, but template tracking has been continuous
    UNVERIFIED = auto()  # another face could have replaced the tracked one
    SCENE_CUT = auto()  # the patch at the track's position changed completely between two frames
    REMOVED = auto()


class TrackEvent(Enum):
    MATCHED = auto()  # an observation found the same face
    OCCLUDED = auto()  # an observation found the same face partly covered, as by a hand
    MISSED = auto()  # an observation found no face, or could not determine its identity
    # The face vanished, or its identity was inconclusive after a sudden change or beside another face.
    CONTINUITY_LOST = auto()
    SCENE_CUT = auto()
    REPLACED = auto()  # an observation found a face that is not verified to be the same


TENTATIVE, TENTATIVE_MISSED, TRACKED, COASTING, UNVERIFIED, SCENE_CUT, REMOVED = TrackState

# The state transition table: for each current state, the next state for each `TrackEvent` in definition order.
# fmt: off
TRANSITIONS = {
    #                  MATCHED  OCCLUDED          MISSED            CONTINUITY_LOST   SCENE_CUT  REPLACED
    TENTATIVE:        (TRACKED, TENTATIVE_MISSED, TENTATIVE_MISSED, TENTATIVE_MISSED, SCENE_CUT, REMOVED),
    TENTATIVE_MISSED: (TRACKED, TENTATIVE_MISSED, TENTATIVE_MISSED, TENTATIVE_MISSED, SCENE_CUT, REMOVED),
    TRACKED:          (TRACKED, COASTING,         COASTING,         UNVERIFIED,       SCENE_CUT, REMOVED),
    COASTING:         (TRACKED, COASTING,         COASTING,         UNVERIFIED,       SCENE_CUT, REMOVED),
    UNVERIFIED:       (TRACKED, COASTING,         UNVERIFIED,       UNVERIFIED,       SCENE_CUT, REMOVED),
    SCENE_CUT:        (TRACKED, SCENE_CUT,        SCENE_CUT,        SCENE_CUT,        SCENE_CUT, REMOVED),
    REMOVED:          (REMOVED, REMOVED,          REMOVED,          REMOVED,          REMOVED,   REMOVED),
}
# fmt: on

# The states in which the face's position is known, so the detector need not scan there.
LOCALIZED_STATES = {TENTATIVE, TRACKED}
# The states in which a track reports its name, and any observation that does not contradict its identity matches.
CONTINUOUS_STATES = {TENTATIVE, TRACKED, COASTING}


def get_next_state(state: TrackState, event: TrackEvent) -> TrackState:
    return TRANSITIONS[state][list(TrackEvent).index(event)]
