"""Face detection in photos and video, and the `Detector` interface."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces import Config, Frame, Pipeline, pretrained
from livefaces.concurrency import thread_map
from livefaces.detection.detector import Detection, Detector, compute_face_sizes, is_unoccupied
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.pretrained import load_detector
from livefaces.types import to_grey
from tests.support.scenes import ADA, render_frames, render_portrait, render_scene, render_single_face

FULL_HD_SHAPE = (1080, 1920)
ULTRA_HD_SHAPE = (2160, 3840)
TWELVE_MEGAPIXEL_SHAPE = (3024, 4032)


def render_four_small_faces(shape):
    image_height, image_width = shape
    portraits = [
        (render_portrait(person, size=48), (person_index + 1) * image_width / 5, image_height / 3)
        for person_index, person in enumerate(pretrained.DEMO_PEOPLE)
    ]
    return render_scene(*portraits, shape=shape)


@pytest.mark.parametrize(
    ("shape", "min_size_fraction", "is_photo", "expected_min_size"),
    [
        ((240, 320), None, False, 35),
        (FULL_HD_SHAPE, None, False, 40),
        (ULTRA_HD_SHAPE, None, False, 40),
        (TWELVE_MEGAPIXEL_SHAPE, None, True, 40),
        ((6144, 8192), None, True, 80),
        (FULL_HD_SHAPE, 0.1, False, 108),
        (FULL_HD_SHAPE, 0.1, True, 54),
    ],
)
def test_min_face_size_depends_on_image_shape_and_setting(shape, min_size_fraction, is_photo, expected_min_size):
    face_sizes = compute_face_sizes(*shape, min_size_fraction, is_photo=is_photo)
    assert face_sizes[-1] == pytest.approx(expected_min_size)


def test_small_faces_in_large_photo_are_detected_unless_smallest_face_is_set(recogniser, shared_gallery):
    image = render_four_small_faces(ULTRA_HD_SHAPE)
    assert len(recogniser.identify(image)) == 4
    assert not Pipeline.from_gallery(shared_gallery, Config(smallest_face=0.2)).identify(image)


@pytest.mark.parametrize("shape", [FULL_HD_SHAPE, ULTRA_HD_SHAPE])
@pytest.mark.parametrize(("entry_time", "max_latency_seconds"), [(0, 0), (0.3, 1)])
def test_small_static_faces_are_detected_in_high_resolution_video(pipeline, shape, entry_time, max_latency_seconds):
    empty_image = to_grey(render_scene(shape=shape))
    image_with_faces = to_grey(render_four_small_faces(shape))
    for frame_index in range(round(10 * (entry_time + max_latency_seconds)) + 1):
        frame_time = frame_index / 10
        detected_faces = pipeline.process(
            Frame(frame_index, frame_time, image_with_faces if frame_time >= entry_time else empty_image, None)
        )
    assert len(detected_faces) == 4


@pytest.mark.parametrize(("face_size", "roll_degrees"), [(50, 25), (50, -25), (120, 25)])
@pytest.mark.slow
def test_rotated_face_is_detected_within_one_second_while_camera_pans(pipeline, face_size, roll_degrees):
    noise_image = np.random.default_rng(0).integers(30, 220, (24, 48), np.uint8)
    background_image = cv2.resize(noise_image, (960, 480), interpolation=cv2.INTER_NEAREST)

    def render_image(time):
        background_centre_x = 400 - 60 * time
        portraits = (
            [(render_portrait(ADA, size=face_size, roll_degrees=roll_degrees), background_centre_x, 200)]
            if time >= 1
            else []
        )
        return render_scene((background_image, background_centre_x, 240), *portraits)

    detection_times = [frame.time for frame in render_frames(render_image, 2.05) if pipeline.process(frame)]
    assert 1 <= detection_times[0] <= 2


@given(st.integers(1, 150), st.integers(1, 700), st.booleans())
def test_no_face_is_detected_in_noise_of_any_shape(height, width, is_transposed):
    image_shape = (width, height) if is_transposed else (height, width)
    noise_image = np.random.default_rng(height).integers(0, 256, image_shape, np.uint8)
    assert load_detector().detect_faces(Pyramid(noise_image)) == []


def test_batch_patch_extraction_matches_single_patch_extraction():
    image_pyramid = Pyramid(to_grey(render_single_face(ADA)))
    face_poses = np.array([[320, 240, 100, 0], [300.5, 250, 110, 0.4]])
    expected_patches = [image_pyramid.extract_patch(Pose(*pose), 20, 24, 22) for pose in face_poses]
    assert np.abs(image_pyramid.extract_patches(face_poses, 20, 24, 22).astype(int) - expected_patches).max() <= 3


def test_custom_detector_needs_only_the_two_abstract_methods(recogniser):
    image = render_single_face(ADA)
    (face_pose,) = load_detector().detect_faces(Pyramid(to_grey(image)))

    class FixedPoseDetector(Detector):
        def search_region(self, pyramid, scan_pass, region, occupied_boxes):
            return [Detection(face_pose, 1)] if is_unoccupied(face_pose, occupied_boxes) else []

        def redetect_face(self, pyramid, expected_pose):
            return Detection(face_pose, 1), True

    pipeline = Pipeline(replace(recogniser, detector=FixedPoseDetector()))
    assert [face.name for face in pipeline.identify(image)] == ["Ada"]
    faces_by_frame = [pipeline.process(frame) for frame in render_frames(lambda _: render_single_face(ADA), 1)]
    assert [face.name for face in faces_by_frame[-1]] == ["Ada"]


def test_parallel_detection_matches_serial_detection_in_large_photo():
    portraits = [
        (render_portrait(ADA, photo_index, 45 + 12 * photo_index), 200 + 220 * photo_index, 180 * photo_index + 150)
        for photo_index in range(10)
    ]
    grey_image = render_scene(*portraits, shape=(1900, 2400))[..., 0].copy()
    mapped_functions = []

    def record_and_map_in_threads(function, items):
        mapped_functions.append(function)
        return thread_map(function, items)

    serial_poses = replace(load_detector(), map_function=map).detect_faces(Pyramid(grey_image))
    parallel_poses = replace(load_detector(), map_function=record_and_map_in_threads).detect_faces(Pyramid(grey_image))
    assert mapped_functions
    assert len(serial_poses) == len(portraits)
    assert parallel_poses == serial_poses
