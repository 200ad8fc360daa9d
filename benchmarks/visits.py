"""Measure whether each person produces exactly one visit, and whether a static portrait produces none.

python -m benchmarks.visits DATA    (the directory that contains video/talkers, video/signers and video/days)
"""

import sys
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.video import get_empty_recogniser, list_clips, read_frames, select_enrolment_jpegs, train_recogniser
from livefaces import Frame, Pipeline, Session, Timeline, open_video
from livefaces.tracking.tracker import Tracker

# The frames per second of the clips in the `signers` data set.
FRAME_RATE = 30
BRIEF_APPEARANCE_SECONDS = 1.5
LOOKALIKE_PAIRS = ({"A", "B"}, {"t05", "t06"})


def detect_visits(images, recogniser, step=1):
    """Return the visits of a session that processes every `step`-th of `images`."""
    timeline = Timeline()
    clip_frames = [Frame.of(image, frame_index, frame_index / FRAME_RATE) for frame_index, image in enumerate(images)][
        ::step
    ]
    Session(clip_frames, Pipeline(recogniser), [timeline]).run()
    return timeline.visits


def read_grey_images(*clips):
    return [frame.grey for clip in clips for frame in read_frames(clip)]


def prepare_recogniser(clip, is_enrolled):
    """Return a recogniser whose gallery has the person of `clip` if `is_enrolled`, and is otherwise empty."""
    return train_recogniser({"One": select_enrolment_jpegs(clip)}) if is_enrolled else get_empty_recogniser()


def count_spurious_visits(clips, is_enrolled, step):
    """Return the number of visits beyond the expected one when `clips` of one person are concatenated."""
    recogniser = prepare_recogniser(clips[0], is_enrolled)
    return len(detect_visits(read_grey_images(*clips), recogniser, step)) - 1


def has_separate_visit(main_clip, inserted_clip, is_enrolled):
    """Return whether the person of `inserted_clip` gets a separate visit when briefly cut into `main_clip`."""
    recogniser = prepare_recogniser(main_clip, is_enrolled)
    main_images = read_grey_images(main_clip)
    inserted_images = read_grey_images(inserted_clip)[: round(BRIEF_APPEARANCE_SECONDS * FRAME_RATE)]
    visits = detect_visits(main_images + inserted_images + main_images[-FRAME_RATE:], recogniser, step=2)
    cut_time = len(main_images) / FRAME_RATE
    return any(not visit.name and 0 <= visit.start - cut_time < 1 for visit in visits)


def measure_motion_delay(clip_frames):
    """Return the seconds until the largest face in `clip_frames` is classified as moving, or None if it never is."""
    tracker = Tracker(get_empty_recogniser(), is_live=True)
    for frame in clip_frames:
        faces = tracker.process(frame)
        if faces and max(faces, key=lambda face: face.box.width).has_moved:
            return frame.time - clip_frames[0].time
    return None


def generate_portrait_frames(disturbance, grey, seconds=8, frame_rate=10):
    """Yield frames of the static image `grey` with `disturbance(grey, time)`, sensor noise and JPEG compression."""
    rng = np.random.default_rng(0)
    for frame_index in range(seconds * frame_rate):
        image = (disturbance(grey.astype(float), frame_index / frame_rate) + rng.normal(0, 5, grey.shape)).clip(0, 255)
        jpeg = cv2.imencode(".jpg", image.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 40])[1]
        yield Frame.of(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), frame_index, frame_index / frame_rate)


def _create_horizontal_ramp(grey):
    """Return one value for each column of `grey`, from −1 at the left to 1 at the right."""
    return np.linspace(-1, 1, grey.shape[1])


def _vary_lighting(grey, time):
    return grey * (1 + 0.5 * np.sin(time)) * (1 + 0.4 * np.sin(2 * time) * _create_horizontal_ramp(grey))


def _draw_moving_occluder(grey, time):
    return np.where(abs(_create_horizontal_ramp(grey) + 1 - time / 4) < 0.25, 60, grey)


# Image changes that must not make a static portrait count as a person
PORTRAIT_DISTURBANCES = {
    "noise": lambda grey, time: grey,
    "dusk": lambda grey, time: grey * (1 - 0.1 * time),
    "changing light": _vary_lighting,
    "a lamp switched": lambda grey, time: grey * (0.4 if time % 4 > 2 else 1),
    "something passing": _draw_moving_occluder,
}


def measure_spurious_visits(signer_clips):
    for is_enrolled in False, True:
        spurious_visit_counts = []
        for person_directory in sorted({clip.parent for clip in signer_clips}):
            clips = sorted(person_directory.iterdir())
            for clip_sequence, frame_step in (clips, 1), (clips[::-1], 2), (clips * 2, 3):
                spurious_visit_counts.append(count_spurious_visits(clip_sequence, is_enrolled, frame_step))
        print(
            f"spurious visits in each signer's concatenated clips at 30, 15 and 10 fps, {is_enrolled=}:"
            f" {spurious_visit_counts}"
        )


def measure_brief_appearances(clips):
    impostor_pairs = [
        (first_clip, second_clip)
        for first_clip, second_clip in permutations(clips, 2)
        if first_clip.parents[1] == second_clip.parents[1] and first_clip.parent != second_clip.parent
    ]
    lookalike_pairs = [pair for pair in impostor_pairs if {clip.parent.name for clip in pair} in LOOKALIKE_PAIRS]
    for label, clip_pairs in ("the closest lookalikes", lookalike_pairs), ("every ninth pair", impostor_pairs[::9]):
        separate_visit_flags = [
            has_separate_visit(*pair, is_enrolled=pair_index % 2) for pair_index, pair in enumerate(clip_pairs)
        ]
        print(
            f"another person for {BRIEF_APPEARANCE_SECONDS} s, {label}:"
            f" a visit in {sum(separate_visit_flags)} of {len(separate_visit_flags)}"
        )


def print_motion_delays(label, delays):
    """Print how many of `delays` are not None, and their median and maximum."""
    detected_delays = [delay for delay in delays if delay is not None]
    print(
        f"{label} present in {len(detected_delays)} of {len(delays)} starts; median and longest delay:",
        np.percentile(detected_delays, [50, 100]),
    )


def measure_talker_presence(talker_clips):
    """Print how soon the people of the `talkers` data set, who hold still in a studio, are classified as moving.

    The clips are short, so each plays from several start frames to its end and then backwards.
    """
    motion_delays = []
    for clip in talker_clips:
        images = read_grey_images(clip)[::3]
        for start_index in range(0, len(images), 5):
            image_sequence = images[start_index:] + images[::-1]
            clip_frames = [
                Frame.of(grey, frame_index, frame_index * 0.12) for frame_index, grey in enumerate(image_sequence)
            ]
            motion_delays.append(measure_motion_delay(clip_frames))
    print_motion_delays("talkers", motion_delays)


def measure_webcam_presence(webcam_clips):
    """Print how soon people who sit still at a webcam are classified as moving, starting every two seconds."""
    motion_delays = []
    for clip in webcam_clips:
        with open_video(clip) as video:
            clip_frames = list(video)
        for start_time in np.arange(0, clip_frames[-1].time - 4, 2):
            motion_delays.append(measure_motion_delay([frame for frame in clip_frames if frame.time >= start_time]))
    print_motion_delays("webcam users", motion_delays)


def measure_static_portraits(clips):
    """Print how often the first frame of a clip, shown as a static portrait, is classified as moving."""
    portraits = [
        cv2.resize(read_frames(clip)[0].grey, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA) for clip in clips
    ]
    for disturbance_name, disturbance in PORTRAIT_DISTURBANCES.items():
        motion_delays = [measure_motion_delay(list(generate_portrait_frames(disturbance, grey))) for grey in portraits]
        moving_portrait_count = sum(delay is not None for delay in motion_delays)
        print(f"portraits classified as a person under {disturbance_name}: {moving_portrait_count} of {len(portraits)}")


def main(data_directory):
    clips = list_clips(data_directory)
    measure_spurious_visits([clip for clip in clips if clip.parents[1].name == "signers"])
    measure_brief_appearances(clips)
    measure_talker_presence([clip for clip in clips if clip.parents[1].name == "talkers"])
    measure_webcam_presence(sorted(data_directory.glob("video/days/*/*")))
    measure_static_portraits(clips[::4])


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
