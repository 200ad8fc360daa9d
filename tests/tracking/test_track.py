"""Tests of the state machine and name assignment of one face track, without a `Tracker`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces.detection.pyramid import Pyramid
from livefaces.tracking.identity import Observation, TrackIdentity
from livefaces.tracking.parameters import DEFAULT_PARAMETERS
from livefaces.tracking.states import CONTINUOUS_STATES, TRANSITIONS, TrackEvent, TrackState, get_next_state
from livefaces.tracking.track import PRIORITY_DUE, Track
from tests.support.scenes import ADA, STRANGER, render_scene, render_single_face

FRAME_INTERVAL_SECONDS = 0.04


def build_pyramid(image):
    return Pyramid(image[..., 0].copy())


@pytest.fixture
def ada_observation(recogniser):
    pyramid = build_pyramid(render_single_face(ADA))
    (face_pose,) = recogniser.detect_faces(pyramid)
    return Observation(0, face_pose, *recogniser.crop_and_score(pyramid, face_pose), np.ones(1))


def record_state_changes(recogniser, initial_pose, *segments):
    """Track Ada through `segments` of (image, frame count), and return each successive (state, name) of the track."""
    track = Track(1, recogniser, build_pyramid(render_single_face(ADA)), initial_pose, 0, DEFAULT_PARAMETERS)
    frame_images = [image for image, frame_count in segments for _ in range(frame_count)]
    state_changes = []
    for frame_index, image in enumerate(frame_images, 1):
        pyramid = build_pyramid(image)
        frame_time = frame_index * FRAME_INTERVAL_SECONDS
        track.update_position(pyramid, frame_time, FRAME_INTERVAL_SECONDS, overlaps_track=False)
        if track.compute_observation_priority(frame_time) >= PRIORITY_DUE:
            track.observe_face(pyramid, frame_time)
        state_and_name = (track.state, track.build_face(image[..., 0], frame_time, FRAME_INTERVAL_SECONDS).name)
        if not state_changes or state_changes[-1] != state_and_name:
            state_changes.append(state_and_name)
    return state_changes


def test_transition_table_covers_every_state_and_event():
    transition_count_by_state = {state: len(next_states) for state, next_states in TRANSITIONS.items()}
    assert transition_count_by_state == dict.fromkeys(TrackState, len(TrackEvent))


@given(
    st.lists(st.sampled_from([event for event in TrackEvent if event is not TrackEvent.MATCHED])),
    st.sampled_from(TrackState),
)
def test_only_matched_event_restores_continuity_after_scene_cut(events, state):
    for event in [TrackEvent.SCENE_CUT, *events]:
        state = get_next_state(state, event)
        assert state not in CONTINUOUS_STATES


def test_second_observation_confirms_tentative_track(recogniser, ada_observation):
    state_changes = record_state_changes(recogniser, ada_observation.pose, (render_single_face(ADA), 30))
    assert state_changes == [(TrackState.TENTATIVE, "Ada"), (TrackState.TRACKED, "Ada")]


def test_vanished_face_has_no_name_until_verified_again(recogniser, ada_observation):
    video_segments = [(render_single_face(ADA), 30), (render_scene(), 5), (render_single_face(ADA), 10)]
    state_changes = record_state_changes(recogniser, ada_observation.pose, *video_segments)
    assert state_changes[1:] == [(TrackState.TRACKED, "Ada"), (TrackState.SCENE_CUT, None), (TrackState.TRACKED, "Ada")]


def test_different_face_removes_track(recogniser, ada_observation):
    video_segments = [(render_single_face(ADA), 30), (render_single_face(STRANGER), 1)]
    assert record_state_changes(recogniser, ada_observation.pose, *video_segments)[-1] == (TrackState.REMOVED, None)


def test_truncated_face_neither_gains_nor_loses_name(recogniser, ada_observation):
    truncated_observation = ada_observation._replace(scores=replace(ada_observation.scores, is_truncated=True))
    track_identity = TrackIdentity(recogniser.decision_policy, truncated_observation, DEFAULT_PARAMETERS)
    for time in 0.5, 1:
        track_identity.add_observation(truncated_observation._replace(time=time))
    assert track_identity.match.rejected == "reconstruction"
    assert not track_identity.is_verified_by(truncated_observation.scores)
    track_identity.add_observation(ada_observation._replace(time=1.5))
    track_identity.add_observation(truncated_observation._replace(time=2))
    assert track_identity.match.name == "Ada"


def test_lookalike_is_never_named_over_many_observations(recogniser, ada_observation):
    decision_policy = recogniser.decision_policy
    impostor_similarities = (1 - decision_policy.max_distance) * np.random.default_rng(0).normal(0.85, 0.12, 2400)
    impostor_scores = [
        replace(ada_observation.scores, similarities=np.array([similarity, 0])) for similarity in impostor_similarities
    ]
    # Judged individually, as single photos are, many of `impostor_scores` would be falsely accepted as Ada.
    assert sum(decision_policy.decide_match(face_scores).name == "Ada" for face_scores in impostor_scores) > 100
    track_identity = TrackIdentity(
        decision_policy, ada_observation._replace(scores=impostor_scores[0]), DEFAULT_PARAMETERS
    )
    for frame_index, face_scores in enumerate(impostor_scores):
        track_identity.add_observation(ada_observation._replace(time=frame_index / 4, scores=face_scores))
        assert track_identity.match.name is None
