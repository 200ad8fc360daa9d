"""Measure which pixels `--blur` leaves sharp.

python -m benchmarks.blur DATA

Real heads move over real scenes, with sensor noise and H.264 compression. A "leak" is a frame in which more than 5% of
a stranger's feature region (eyes, nose and mouth) is unblurred. Clips that show only strangers run without the
detector, so that face detection cannot improve the result.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from livefaces import Box, Frame, Pipeline, open_video
from livefaces.media.images import read_grey_photo
from livefaces.pretrained import load_detector
from livefaces.recognition.recogniser import find_primary_face
from tests.support.blur_scenes import (
    FACE_TO_HEAD_RATIO,
    FRAME_SHAPE,
    Head,
    compute_sharp_pixels,
    compute_unblurred_fractions,
    render_scenario,
    simulate_camera,
)
from tests.support.program import run_livefaces

# The largest unblurred fraction of a stranger's eyes, nose and mouth at which a frame still counts as anonymised.
MAX_LEAKED_FRACTION = 0.05
# A recognised face counts as visible if more than this fraction of its eyes, nose and mouth is unblurred.
MIN_VISIBLE_FRACTION = 0.9
ENROLMENT_CLIPS = {"t01": "talkers/t01/1.mp4", "t02": "talkers/t02/1.mp4", "B": "signers/B/milk.mkv"}
# The box of a bystander's half-visible face at the edge of the clip signers/B/bird.mkv (model-labelled).
BYSTANDER_BOX = Box(590, 130, 50, 130)


def crop_head(grey, face_box):
    side_pixels = round(face_box.width / FACE_TO_HEAD_RATIO)
    return cv2.getRectSubPix(grey, (side_pixels, side_pixels), face_box.centre)


def load_rooms(data_directory):
    """Return background images without faces, resized to `FRAME_SHAPE`."""
    return [
        cv2.resize(read_grey_photo(path), FRAME_SHAPE[::-1]) for path in sorted(data_directory.glob("no-faces/*"))[::9]
    ]


def load_heads(data_directory):
    """Return square head images whose poses range from frontal to a large yaw."""
    head_images = []
    for person_directory in sorted(data_directory.glob("faces/fei/*"))[:4]:
        person_photos = [read_grey_photo(path) for path in sorted(person_directory.rglob("*.*"))]
        for grey_photo in person_photos[0], person_photos[len(person_photos) // 2], person_photos[-1]:
            height, width = grey_photo.shape
            side_pixels = round(0.7 * height)
            head_images.append(cv2.getRectSubPix(grey_photo, (side_pixels, side_pixels), (width / 2, height / 2)))
    return head_images


def read_frames(path, **options):
    with open_video(path, **options) as video:
        return list(video)


def build_stranger_scenarios(rooms, heads):
    """Return, by scenario name, functions that map a time to (background, *heads), and `render_scenario` options."""

    def build_scripts(script, *parameter_values):
        """Return a function that maps a time to (background, *heads) for each combination of `parameter_values`.

        Successive functions cycle through the background images `rooms` and the head images `heads`.
        """

        def bind_script(index, parameters):
            return lambda time: script(time, rooms[index % len(rooms)], heads[index % len(heads)], *parameters)

        return [bind_script(index, parameters) for index, parameters in enumerate(product(*parameter_values))]

    def drift_head(time, room, head, size, roll, speed, contrast=1):
        return room, Head(head, 150 + speed * time, 140 + speed * time / 3, size, roll, contrast)

    def drift_beside_distractor(time, room, head, size, roll):
        distractor_head = Head(head, 330, 140 + 30 * np.sin(2 * time), 150)
        return *drift_head(time, room, head, size, roll, -5, 1 / 3), distractor_head

    def enter_and_stop(time, room, head, size, roll):
        return room, Head(head, min(-100 + 200 * time, 190) + 0.3 * np.sin(time), 140, size, roll)

    def pan_camera(time, room, head, size, speed):
        translation_matrix = np.array([[1, 0, speed * time], [0, 1, 0]])
        shifted_room = cv2.warpAffine(room, translation_matrix, FRAME_SHAPE[::-1], borderMode=cv2.BORDER_REFLECT)
        return shifted_room, Head(head, 150 + speed * time, 140, size)

    # The head sizes to test, in pixels.
    head_sizes = (20, 32, 60, 140)
    # The in-plane head rotations to test, in degrees.
    roll_angles = (0, 40, 90)
    return {
        "drifting at 20 px/s": (build_scripts(drift_head, head_sizes, roll_angles, [20]), {}),
        "slow, 2 px/s": (build_scripts(drift_head, head_sizes, roll_angles, [2]), {}),
        "slower, 1 px/s": (build_scripts(drift_head, head_sizes, roll_angles, [1]), {}),
        "a third of the contrast, 5 px/s": (build_scripts(drift_head, head_sizes, roll_angles, [5], [1 / 3]), {}),
        "the same, beside a large moving head": (
            build_scripts(drift_beside_distractor, head_sizes[:3], roll_angles),
            {},
        ),
        "in heavy noise, 5 px/s": (build_scripts(drift_head, head_sizes, roll_angles, [5]), {"noise": 10}),
        "enters, then nearly still for 13 s": (
            build_scripts(enter_and_stop, head_sizes, roll_angles[:2]),
            {"seconds": 15, "frame_rate": 4},
        ),
        "frames 1.5 s apart": (
            build_scripts(drift_head, head_sizes, roll_angles, [10]),
            {"seconds": 12, "frame_rate": 1 / 1.5},
        ),
        "a moving camera": (build_scripts(pan_camera, head_sizes, (3, 30)), {}),
    }


def generate_synthetic_clips(scripts, render_options):
    """Render a clip from each of `scripts`, and yield its unblurred-pixel masks and its first head's face masks."""
    for script in scripts:
        frames, head_masks_by_frame = render_scenario(script, **render_options)
        yield compute_sharp_pixels(frames), [head_masks[0] for head_masks in head_masks_by_frame]


def generate_rotated_clips(data_directory):
    """Yield unblurred-pixel masks and face masks for clips rotated by 90°, in which no face is detectable.

    The clips are from the `talkers` and `signers` data sets. The face is located in the first upright frame.
    """
    talker_clips = sorted(data_directory.glob("video/talkers/*/1.mp4"))
    signer_clips = sorted(data_directory.glob("video/signers/*/*"))[::2]
    for clip_path in talker_clips + signer_clips:
        upright_frames = read_frames(clip_path)
        first_grey_image = upright_frames[0].grey
        feature_mask = np.zeros(first_grey_image.shape, bool)
        feature_mask[find_primary_face(load_detector(), first_grey_image)[0].box.scale_about_centre(0.7).slices] = True
        yield (
            compute_sharp_pixels(read_frames(clip_path, rotate=90)),
            [np.rot90(feature_mask, -1)] * len(upright_frames),
        )


def generate_tracking_clips(data_directory):
    """Yield unblurred-pixel masks and ground-truth face masks for each clip of the `tracking` data set.

    The clips have a moving camera and a face that is often half occluded.
    """
    for annotation_path in sorted(data_directory.glob("video/tracking/*.csv")):
        frames = read_frames(annotation_path.with_suffix(".mp4"))
        feature_masks = np.zeros((len(frames), *frames[0].grey.shape), bool)
        for frame_index, *box_coordinates in np.loadtxt(annotation_path, delimiter=",", skiprows=1).astype(int):
            feature_masks[frame_index : frame_index + 5, *Box(*box_coordinates).scale_about_centre(0.7).slices] = True
        yield compute_sharp_pixels(frames), feature_masks


def print_frame_counts(label, clips, flag_frames):
    """Print how many frames `flag_frames(sharp_masks, feature_masks)` flags, for live and for file sources.

    `clips` yields, for each clip, the result of `compute_sharp_pixels` and the feature masks of one face.
    """
    flags_by_mode = {"live": [], "file": []}
    for sharp_masks_by_mode, feature_masks in clips:
        for source_mode, clip_flags in flags_by_mode.items():
            clip_flags.append(flag_frames(sharp_masks_by_mode[source_mode], feature_masks))
    mode_summaries = [
        f"{source_mode} {sum(map(np.sum, clip_flags))} of {sum(map(len, clip_flags))} frames"
        for source_mode, clip_flags in flags_by_mode.items()
    ]
    print(f"{label} ({len(flags_by_mode['live'])} clips): {', '.join(mode_summaries)}", flush=True)


def flag_leaking_frames(sharp_masks, feature_masks):
    return compute_unblurred_fractions(sharp_masks, feature_masks) > MAX_LEAKED_FRACTION


def flag_visible_frames(sharp_masks, feature_masks):
    return [
        feature_mask.any() and sharp_mask[feature_mask].mean() > MIN_VISIBLE_FRACTION
        for sharp_mask, feature_mask in zip(sharp_masks, feature_masks, strict=True)
    ]


def measure_stranger_leaks(data_directory, rooms, heads):
    for scenario_name, (scene_scripts, render_options) in build_stranger_scenarios(rooms, heads).items():
        print_frame_counts(
            f"leaks, {scenario_name}", generate_synthetic_clips(scene_scripts, render_options), flag_leaking_frames
        )
    print_frame_counts("leaks, real clips rotated by 90°", generate_rotated_clips(data_directory), flag_leaking_frames)
    print_frame_counts("leaks, the tracking sequences", generate_tracking_clips(data_directory), flag_leaking_frames)


def measure_background_sharpness(rooms):
    """Print the fraction of pixels that stay sharp in scenes without people."""
    for condition_label, noise_level, dimming_rate in (
        ("light noise", 2, 0),
        ("heavy noise", 10, 0),
        ("exposure changing", 2, 0.04),
    ):
        clip_masks = []
        for room in rooms:
            images = [room * (1 - dimming_rate * frame_index / 10) for frame_index in range(40)]
            clip_masks.append(compute_sharp_pixels(simulate_camera(images, 10, noise_level)))
        live_sharp_fraction = np.mean([masks["live"][21:] for masks in clip_masks])
        file_sharp_fraction = np.mean([masks["file"] for masks in clip_masks])
        print(
            f"empty scene sharp, {condition_label}:"
            f" live after 2 s {live_sharp_fraction:.1%}, file {file_sharp_fraction:.1%}",
            flush=True,
        )


def enrol_people(data_directory, gallery_directory, names):
    """Enrol each of `names` from its entry in `ENROLMENT_CLIPS` and return the trained recogniser."""
    for name in names:
        run_livefaces("enroll", name, data_directory / "video" / ENROLMENT_CLIPS[name], "--gallery", gallery_directory)
    return Pipeline.from_gallery(gallery_directory).recogniser


def compute_clip_masks(frames, recogniser, fixed_box=None):
    """Return the unblurred-pixel masks of `frames` under `--blur unknown`, and a region mask for each frame.

    The region is `fixed_box` if given, and otherwise the eyes, nose and mouth of the first detected face.
    """
    pipeline = Pipeline(recogniser)
    feature_masks = []
    for frame in frames:
        feature_mask = np.zeros(frame.grey.shape, bool)
        if fixed_box:
            feature_mask[fixed_box.slices] = True
        elif faces := pipeline.process(frame):
            feature_mask[faces[0].box.scale_about_centre(0.6).slices] = True
        feature_masks.append(feature_mask)
    return compute_sharp_pixels(frames, "unknown", recogniser), feature_masks


def measure_named_face_visibility(data_directory, recogniser):
    clip_paths = [
        *data_directory.glob("video/talkers/t0[12]/[2-9].mp4"),
        *data_directory.glob("video/signers/B/[pst]*"),
    ]
    masks_by_clip = (compute_clip_masks(read_frames(clip_path), recogniser) for clip_path in clip_paths)
    print_frame_counts("named person visible", masks_by_clip, flag_visible_frames)

    bird_frames = read_frames(data_directory / "video/signers/B/bird.mkv")
    signer_masks = compute_clip_masks(bird_frames, recogniser)
    print_frame_counts("named person visible in `bird`", [signer_masks], flag_visible_frames)
    bystander_masks = compute_clip_masks(bird_frames, recogniser, BYSTANDER_BOX)
    print_frame_counts("leaks, the bystander in `bird`", [bystander_masks], flag_leaking_frames)


def measure_scene_cut_leaks(data_directory, recogniser):
    """Print how many frames leave a stranger's face unblurred in clips that cut to an enrolled person and back."""
    talker_clips = [read_frames(path)[:25] for path in sorted(data_directory.glob("video/talkers/*/1.mp4"))]
    empty_mask = np.zeros(talker_clips[0][0].grey.shape, bool)
    feature_mask = empty_mask.copy()
    # The rectangle contains the eyes, nose and mouth of every person in the `talkers` data set.
    feature_mask[140:200, 150:210] = True

    def compute_cut_masks(stranger_frames, enrolled_frames):
        source_frames = stranger_frames + enrolled_frames + stranger_frames
        frames = [Frame.of(frame.image, index, index / 25) for index, frame in enumerate(source_frames)]
        feature_masks = [feature_mask] * 25 + [empty_mask] * 25 + [feature_mask] * 25
        return compute_sharp_pixels(frames, "unknown", recogniser), feature_masks

    # The people in the first two of `talker_clips` are enrolled; the others are strangers.
    masks_by_clip = (
        compute_cut_masks(frames, talker_clips[index % 2]) for index, frames in enumerate(talker_clips[2:])
    )
    print_frame_counts("leaks, cuts to and from a named talker", masks_by_clip, flag_leaking_frames)


def measure_passing_stranger_leaks(data_directory, rooms, heads, recogniser):
    """Print how many frames leave a stranger unblurred who passes beside, behind or in front of an enrolled person."""
    enrolled_person_image = read_frames(data_directory / "video/talkers/t01/2.mp4")[0].grey
    enrolled_head = crop_head(enrolled_person_image, find_primary_face(load_detector(), enrolled_person_image)[0].box)

    def compute_passing_masks(index, size, roll, y, is_in_front):
        def get_scene(time):
            enrolled_scene_head = Head(enrolled_head, 190 + 4 * np.sin(2 * time), 140, 90)
            stranger_scene_head = Head(heads[index], 30 + 80 * time, y, size, roll)
            return (
                (rooms[index], enrolled_scene_head, stranger_scene_head)
                if is_in_front
                else (rooms[index], stranger_scene_head, enrolled_scene_head)
            )

        frames, head_masks_by_frame = render_scenario(get_scene, frame_rate=15)
        stranger_index = 1 if is_in_front else 0
        stranger_masks = [head_masks[stranger_index] for head_masks in head_masks_by_frame]
        return compute_sharp_pixels(frames, "unknown", recogniser), stranger_masks

    for position_label, head_sizes, is_in_front in (
        ("beside or behind", (24, 70), False),
        ("in front of", (100, 130), True),
    ):
        indexed_cases = enumerate(product(head_sizes, (0, 90), (100, 140, 200)))
        masks_by_clip = (
            compute_passing_masks(index, size, roll, y, is_in_front) for index, (size, roll, y) in indexed_cases
        )
        print_frame_counts(f"leaks, passing {position_label} a named head", masks_by_clip, flag_leaking_frames)


def main(data_directory):
    background_images = load_rooms(data_directory)
    head_images = load_heads(data_directory)
    measure_stranger_leaks(data_directory, background_images, head_images)
    measure_background_sharpness(background_images)
    with tempfile.TemporaryDirectory() as gallery_directory:
        recogniser = enrol_people(data_directory, gallery_directory, ENROLMENT_CLIPS)
    measure_named_face_visibility(data_directory, recogniser)
    measure_scene_cut_leaks(data_directory, recogniser)
    measure_passing_stranger_leaks(data_directory, background_images, head_images, recogniser)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
