"""Test that strangers are always blurred, and that the background and identified faces stay sharp.

benchmarks/blur.py measures the same properties on images of real people.
"""

import cv2
import numpy as np
import pytest

from benchmarks import blur as blur_benchmark
from livefaces import Box, Config, Face, Frame, Match, Pipeline, open_video, pretrained
from livefaces.outputs.recording import Recording
from livefaces.redaction.mask import MaskGenerator
from livefaces.session import Session
from tests.support.blur_scenes import (
    FRAME_SHAPE,
    Head,
    compute_sharp_pixels,
    compute_unblurred_fractions,
    render_scenario,
    simulate_camera,
)
from tests.support.scenes import (
    ADA,
    HELD_OUT_PHOTO_INDEX,
    STRANGER,
    render_frames,
    render_portrait,
    render_scene,
    save_clip,
)

BACKGROUND_IMAGE = cv2.resize(np.random.default_rng(0).integers(70, 170, (24, 32), np.uint8), FRAME_SHAPE[::-1])


def load_head_image(person):
    image = pretrained.load_orl_photos(person)[HELD_OUT_PHOTO_INDEX]
    return cv2.copyMakeBorder(image, 0, 0, 10, 10, cv2.BORDER_REPLICATE)


def create_moving_head_script(face_size, pixels_per_second, roll_degrees=0, contrast=1):
    """Return a function from time to scene, in which a stranger's head moves horizontally at a constant speed."""

    def build_scene(time):
        head_x = 120 + pixels_per_second * time
        return BACKGROUND_IMAGE, Head(load_head_image(STRANGER), head_x, 140, face_size, roll_degrees, contrast)

    return build_scene


def build_panning_scene(time):
    return np.roll(BACKGROUND_IMAGE, round(20 * time), 1), Head(load_head_image(STRANGER), 120 + 20 * time, 140, 40)


def build_stopping_head_scene(time):
    return BACKGROUND_IMAGE, Head(load_head_image(STRANGER), min(200 * time - 50, 150), 140, 50, 90)


def assert_face_is_blurred(sharp_pixels_by_mode, feature_masks):
    max_unblurred_fractions = {
        source_mode: compute_unblurred_fractions(sharp_pixels, feature_masks).max()
        for source_mode, sharp_pixels in sharp_pixels_by_mode.items()
    }
    assert max_unblurred_fractions == {"live": 0, "file": 0}


@pytest.mark.parametrize(
    ("script", "camera_options"),
    [
        pytest.param(create_moving_head_script(20, 20), {}, id="small"),
        pytest.param(create_moving_head_script(20, 1, roll_degrees=40), {}, id="small, rolled and slow"),
        pytest.param(create_moving_head_script(140, 2, roll_degrees=90), {}, id="large, sideways and slow"),
        pytest.param(create_moving_head_script(24, 5, contrast=1 / 3), {}, id="low contrast"),
        pytest.param(create_moving_head_script(24, 5), {"noise": 10}, id="high noise"),
        pytest.param(
            create_moving_head_script(40, 10, roll_degrees=40),
            {"seconds": 12, "frame_rate": 1 / 1.5},
            id="low frame rate",
        ),
        pytest.param(build_stopping_head_scene, {"seconds": 15, "frame_rate": 2}, id="enters and stops"),
        pytest.param(build_panning_scene, {}, id="moving camera"),
    ],
)
@pytest.mark.slow
def test_undetected_face_is_blurred_in_every_frame(script, camera_options):
    frames, facial_feature_masks = render_scenario(script, **{"frame_rate": 6} | camera_options)
    sharp_pixels_by_mode = compute_sharp_pixels(frames)
    assert_face_is_blurred(sharp_pixels_by_mode, [feature_mask for (feature_mask,) in facial_feature_masks])
    # With a fixed camera, the background at the right edge must stay sharp.
    assert script is build_panning_scene or sharp_pixels_by_mode["live"][-1][:, -60:].all()


@pytest.mark.parametrize("noise", [0, 3, 10])
def test_static_background_stays_sharp(noise):
    sharp_pixels_by_mode = compute_sharp_pixels(simulate_camera([BACKGROUND_IMAGE] * 24, 6, noise))
    assert np.mean(sharp_pixels_by_mode["file"]) > 0.97
    assert np.mean(sharp_pixels_by_mode["live"][13:]) > 0.97
    assert not sharp_pixels_by_mode["live"][0].any()


def test_background_becomes_sharp_again_after_camera_or_object_moves():
    shifted_background = np.roll(BACKGROUND_IMAGE, 50, 1)
    background_with_object = cv2.rectangle(shifted_background.copy(), (100, 100, 60, 60), 20, cv2.FILLED)
    scene_images = [BACKGROUND_IMAGE] * 5 + [shifted_background] * 5 + [background_with_object] * 25
    sharp_pixel_masks = compute_sharp_pixels(simulate_camera(scene_images, 1))["live"]
    is_sharp_over_time = [sharp_pixel_masks[time_seconds][130, 130] for time_seconds in (4, 5, 9, 10, 25, 34)]
    assert is_sharp_over_time == [True, False, True, False, False, True]


def test_single_frame_file_is_blurred_entirely():
    assert not compute_sharp_pixels(simulate_camera([BACKGROUND_IMAGE], 25))["file"][0].any()


def test_motionless_face_stays_blurred_after_its_track_is_lost():
    mask_generator = MaskGenerator("all")
    face = Face(Box(100, 100, 50, 50), Match(None, None, 0.1, "distance"), 1)
    blur_masks = [
        mask_generator.generate_mask(Frame.of(BACKGROUND_IMAGE, time, time), [face] if time < 2 else [])
        for time in range(15)
    ]
    last_pixel_mask = blur_masks[-1].render_pixel_mask()
    assert last_pixel_mask[face.box.slices].all()
    assert not last_pixel_mask[:, -60:].any()


@pytest.mark.parametrize(
    ("face_size", "roll_degrees", "y", "is_in_front"),
    [
        (24, 0, 140, False),
        (70, 90, 140, False),
        (100, 90, 140, True),
        (100, 90, 202, True),  # The stranger occludes Ada's chin.
    ],
)
@pytest.mark.slow
def test_stranger_passing_an_identified_face_is_blurred(recogniser, face_size, roll_degrees, y, is_in_front):
    def build_scene(time):
        ada_head = Head(load_head_image(ADA), 190 + 4 * np.sin(2 * time), 140, 80)
        stranger_head = Head(load_head_image(STRANGER), 80 * time, y, face_size, roll_degrees)
        heads_back_to_front = (ada_head, stranger_head) if is_in_front else (stranger_head, ada_head)
        return BACKGROUND_IMAGE, *heads_back_to_front

    frames, facial_feature_masks = render_scenario(build_scene, frame_rate=8)
    stranger_head_index = 1 if is_in_front else 0
    stranger_face_masks = [frame_masks[stranger_head_index] for frame_masks in facial_feature_masks]
    sharp_pixels_by_mode = compute_sharp_pixels(frames, "unknown", recogniser)
    for sharp_pixels in sharp_pixels_by_mode.values():
        # Up to 1% of the stranger's face may be unblurred, to allow for pixels at the edge of Ada's head.
        assert compute_unblurred_fractions(sharp_pixels, stranger_face_masks).max() < 0.01
    assert all(sharp_pixels[130:170, 175:205].all() for sharp_pixels in sharp_pixels_by_mode["file"][:5])


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(("blur_mode", "expected_sharp_names"), [("unknown", {"Ada"}), ("all", set())])
@pytest.mark.slow
def test_recording_blurs_faces_according_to_blur_mode(
    shared_gallery, tmp_path, blur_mode, expected_sharp_names, is_live
):
    def render_frame(time):
        return render_scene(
            (render_portrait(ADA), 180, 240),
            (render_portrait(STRANGER, size=46, roll_degrees=60), 420 + 60 * time, 150),
        )

    def measure_sharpness(frame, x, y):
        return np.abs(cv2.Laplacian(frame.grey[y - 15 : y + 15, x - 15 : x + 15], cv2.CV_32F)).mean()

    source_frames = render_frames(render_frame, 1.2, 10)
    pipeline = Pipeline.from_gallery(shared_gallery, Config(blur=blur_mode))
    with open_video(save_clip(tmp_path / "v.mp4", render_frame, 1.2, 10)) as video:
        Session(source_frames if is_live else video, pipeline, [Recording("o.mp4")]).run()
    with open_video("o.mp4") as video:
        recorded_frames = list(video)
    for source_frame, recorded_frame in zip(source_frames, recorded_frames, strict=True):
        face_centre_by_name = {"Ada": (180, 240), "stranger": (round(420 + 60 * source_frame.time), 150)}
        unblurred_names = {
            name
            for name, centre in face_centre_by_name.items()
            if measure_sharpness(recorded_frame, *centre) > measure_sharpness(source_frame, *centre) / 3
        }
        assert unblurred_names == expected_sharp_names or (is_live and source_frame.time < 0.5 and not unblurred_names)
        # The scene is greyscale, so any coloured pixel belongs to a drawn face box or label.
        is_annotated = np.ptp(recorded_frame.image, axis=2).max() > 40
        assert is_annotated == (blur_mode == "unknown")


def test_masks_stay_aligned_with_frames_after_a_seek(shared_gallery, tmp_path):
    def render_frame(time):
        # The scene cut at 3 s makes the encoder insert a keyframe.
        return (
            render_scene((render_portrait(STRANGER, roll_degrees=90), 150, 240)) if time < 3 else 255 - render_scene()
        )

    with open_video(save_clip(tmp_path / "v.mp4", render_frame, 5, 10), start=3.5) as video:
        Session(video, Pipeline.from_gallery(shared_gallery, Config(blur="all")), [Recording("o.mp4")]).run()
    with open_video("o.mp4") as video:
        assert [frame.grey.min() > 140 for frame in video] == [True] * 20


@pytest.mark.slow
def test_real_video_shows_enrolled_signer_and_blurs_bystander(data_directory, tmp_path):
    recogniser = blur_benchmark.enrol_people(data_directory, tmp_path / "gallery", ["B"])
    frames = blur_benchmark.read_frames(data_directory / "video/signers/B/bird.mkv")
    assert_face_is_blurred(*blur_benchmark.compute_clip_masks(frames, recogniser, blur_benchmark.BYSTANDER_BOX))
    sharp_pixels_by_mode, enrolled_face_masks = blur_benchmark.compute_clip_masks(frames, recogniser)
    assert np.mean(blur_benchmark.flag_visible_frames(sharp_pixels_by_mode["file"], enrolled_face_masks)) >= 0.9
