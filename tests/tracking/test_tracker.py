"""Tracking of faces through synthetic videos: latency, track IDs, occlusion and scene cuts."""

import numpy as np
import pytest

from livefaces import Pipeline
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_ada_and_stranger,
    render_frames,
    render_portrait,
    render_scene,
    render_single_face,
)

parametrize_frame_rate = pytest.mark.parametrize("frame_rate", [5, 25, 60])


def track_faces(pipeline, render_image, duration_seconds, frame_rate=25):
    """Return (time, faces) for each of the frames `render_image(time)`."""
    frames = render_frames(render_image, duration_seconds, frame_rate)
    return [(frame.time, pipeline.process(frame)) for frame in frames]


def find_first_time(timeline, predicate):
    """Return the first time in `timeline`, a list of (time, faces), at which a face satisfies `predicate`."""
    return next(time for time, faces in timeline if any(map(predicate, faces)))


def add_noise(image, rng):
    return (image + rng.integers(-8, 9, image.shape[:2])[..., None]).clip(0, 255).astype(np.uint8)


@parametrize_frame_rate
@pytest.mark.parametrize("entry_time", [0.6, 1.0, 1.4])
@pytest.mark.parametrize(
    ("face_size", "roll_degrees", "max_latency_seconds"),
    [(82, 0, 0.3), (200, 0, 0.3), (42, 0, 1), (120, 25, 1), (50, -25, 1)],
)
@pytest.mark.slow
def test_new_face_is_detected_and_named_within_latency_limit(
    pipeline, frame_rate, entry_time, face_size, roll_degrees, max_latency_seconds
):
    empty_image = render_scene()
    face_image = render_scene((render_portrait(ADA, size=face_size, roll_degrees=roll_degrees), 400, 200))
    timed_faces = track_faces(
        pipeline, lambda time: face_image if time >= entry_time else empty_image, entry_time + 1.6, frame_rate
    )
    detection_time = find_first_time(timed_faces, lambda face: True)
    assert detection_time - entry_time <= max_latency_seconds
    assert find_first_time(timed_faces, lambda face: face.name == "Ada") - detection_time <= 0.5


@parametrize_frame_rate
def test_moving_face_keeps_track_id_and_name(pipeline, frame_rate):
    timed_faces = track_faces(
        pipeline, lambda time: render_scene((render_portrait(ADA), 120 + 150 * time, 240)), 2.5, frame_rate
    )
    assert {(face.track, face.name) for _, faces in timed_faces for face in faces} == {(1, "Ada")}
    _, first_frame_faces = timed_faces[0]
    initial_centre_x = first_frame_faces[0].box.centre[0]
    assert all(abs(faces[0].box.centre[0] - initial_centre_x - 150 * time) < 8 for time, faces in timed_faces)


def test_box_of_static_face_does_not_jitter_under_noise(pipeline):
    rng = np.random.default_rng(0)
    image = render_single_face(ADA)
    timed_faces = track_faces(pipeline, lambda time: add_noise(image, rng), 3)
    box_centres_and_widths = np.array([(*faces[0].box.centre, faces[0].box.width) for _, faces in timed_faces])
    assert np.abs(np.diff(box_centres_and_widths, axis=0)).max() <= 1


@parametrize_frame_rate
@pytest.mark.parametrize(("next_person", "expected_name"), [(BEN, "Ben"), (CY, None), (STRANGER, None)])
@pytest.mark.slow
def test_name_is_not_transferred_at_scene_cut(pipeline, frame_rate, next_person, expected_name):
    timed_faces = track_faces(
        pipeline, lambda time: render_single_face(ADA if time < 1 else next_person), 2, frame_rate
    )
    faces_after_cut = [face for time, faces in timed_faces if time >= 1 for face in faces]
    assert {face.name for face in faces_after_cut} <= {expected_name, None}
    assert faces_after_cut[-1].name == expected_name
    assert faces_after_cut[-1].track != 1


@parametrize_frame_rate
@pytest.mark.parametrize("front_person", [ADA, STRANGER])
@pytest.mark.slow
def test_name_is_not_transferred_when_two_people_cross(pipeline, frame_rate, front_person):
    def get_x_by_person(time):
        return {ADA: 120 + 130 * time, STRANGER: 520 - 130 * time}

    def render_image(time):
        positions_back_to_front = sorted(get_x_by_person(time).items(), key=lambda item: item[0] == front_person)
        return render_scene(*((render_portrait(person), x, 240) for person, x in positions_back_to_front))

    timed_faces = track_faces(pipeline, render_image, 3.2, frame_rate)
    _, initial_faces = timed_faces[1]
    _, final_faces = timed_faces[-1]
    # For each person, the horizontal offset in pixels from the portrait's centre to the face box's centre.
    box_offset_by_person = {}
    for face in initial_faces:
        person = ADA if face.name else STRANGER
        box_offset_by_person[person] = face.box.centre[0] - get_x_by_person(0)[person]
    for time, faces in timed_faces:
        for face in faces:
            x_distance_by_person = {
                person: abs(face.box.centre[0] - box_offset_by_person[person] - x)
                for person, x in get_x_by_person(time).items()
            }
            assert not (face.name and x_distance_by_person[STRANGER] < x_distance_by_person[ADA] - 30), time
            assert not (face.name and front_person == STRANGER and x_distance_by_person[STRANGER] < 20), time
    assert {face.track: face.name for face in final_faces} == {face.track: face.name for face in initial_faces}


def test_name_is_kept_under_partial_occlusion(pipeline):
    occluder_image = np.full((60, 110), 170, np.uint8)
    timed_faces = track_faces(
        pipeline,
        lambda time: render_scene((render_portrait(ADA), 320, 240), (occluder_image, 100 + 220 * time, 280)),
        2,
    )
    assert [[(face.track, face.name) for face in faces] for _, faces in timed_faces] == [[(1, "Ada")]] * 50


@parametrize_frame_rate
@pytest.mark.slow
def test_absent_face_has_no_box_and_regains_track_id_on_return(pipeline, frame_rate):
    def render_image(time):
        if time < 1:
            return render_single_face(ADA)
        if time < 2.6:
            return render_scene()
        return render_scene((render_portrait(ADA, 8), 140, 200))

    timed_faces = track_faces(pipeline, render_image, 3.6, frame_rate)
    assert not any(faces for time, faces in timed_faces if 1.5 <= time < 2.6)
    _, final_faces = timed_faces[-1]
    assert [(face.track, face.name) for face in final_faces] == [(1, "Ada")]


def test_box_is_dropped_when_face_is_fully_occluded(pipeline):
    occluder_image = np.full((480, 300), 120, np.uint8)
    timed_faces = track_faces(
        pipeline,
        lambda time: render_scene((render_portrait(ADA), 200 + 100 * time, 240), (occluder_image, 490, 240)),
        3.5,
    )
    assert not any(faces for time, faces in timed_faces if time >= 2.1 + 0.5)


def test_unknown_track_is_named_once_face_becomes_recognisable(pipeline):
    stranger_image = render_single_face(STRANGER).astype(float)
    ada_image = render_single_face(ADA)

    def render_crossfade(time):
        ada_weight = np.clip(time / 3 - 0.5, 0, 1)
        return (stranger_image + (ada_image - stranger_image) * ada_weight).astype("uint8")

    timed_faces = track_faces(pipeline, render_crossfade, 6)
    assert [faces[0].name for _, faces in (timed_faces[20], timed_faces[-1])] == [None, "Ada"]


def test_track_id_and_name_are_kept_when_frame_size_changes(pipeline):
    def render_image(time):
        subsampling_stride = 2 if time > 0.5 else 1
        return render_single_face(ADA)[::subsampling_stride, ::subsampling_stride].copy()

    _, final_faces = track_faces(pipeline, render_image, 1.5)[-1]
    assert [(face.track, face.name) for face in final_faces] == [(1, "Ada")]


def test_tracking_is_deterministic(recogniser):
    first_run_faces = track_faces(Pipeline(recogniser), render_ada_and_stranger, 1.5)
    second_run_faces = track_faces(Pipeline(recogniser), render_ada_and_stranger, 1.5)
    assert first_run_faces == second_run_faces
