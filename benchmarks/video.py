"""Measure accuracy on video: recognition across clips, sample selection, and tracking.

python -m benchmarks.video DATA    (the directory that contains video/talkers, video/signers and video/tracking)

Each clip is in a directory that is named after its person.
"""

import csv
import sys
import tempfile
from functools import cache
from itertools import islice, permutations
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from livefaces import Config, Frame, Pipeline, open_video
from livefaces.enrolment.sample import SAMPLE_MARGIN_SCALE
from livefaces.enrolment.video import extract_video_samples
from livefaces.gallery.storage import Gallery
from livefaces.gallery.trainer import Trainer
from livefaces.media.images import encode_jpeg
from livefaces.recognition.recogniser import Recogniser

FRAME_RATE = 25
# The durations of blank video to insert between two clips.
GAP_SECONDS = (0.1, 0.3, 0.6, 1, 2, 3, 3.9)
ENROLLED_PEOPLE = ("t01", "t02", "A", "B", "C")


@cache
def read_frames(clip) -> list[Frame]:
    with open_video(clip) as video:
        return list(video)


def list_clips(data_directory):
    """Return the paths of the clips of the `talkers` and `signers` sets."""
    return sorted(data_directory.glob("video/talkers/*/*")) + sorted(data_directory.glob("video/signers/*/*"))


def train_recogniser(jpegs_by_name) -> Recogniser:
    with tempfile.TemporaryDirectory() as gallery_directory:
        for name, jpegs in jpegs_by_name.items():
            Gallery(Path(gallery_directory)).add_samples(name, jpegs)
        return Trainer(Config(gallery=gallery_directory)).refresh_recogniser()


@cache
def get_empty_recogniser() -> Recogniser:
    """Return a shared recogniser with an empty gallery."""
    return train_recogniser({})


@cache
def select_enrolment_jpegs(clip):
    """Return the JPEGs of the samples that enrolment selects from `clip`."""
    return [sample.jpeg for sample in extract_video_samples(read_frames(clip), get_empty_recogniser()).samples]


def select_first_jpegs(clip):
    """Return JPEGs of the face in the first 20 frames of `clip` that have one, as a baseline for sample selection."""
    pipeline = Pipeline(get_empty_recogniser())
    detections = ((frame, faces[0]) for frame in read_frames(clip) if (faces := pipeline.process(frame)))
    return [
        encode_jpeg(frame.image[face.box.scale_about_centre(SAMPLE_MARGIN_SCALE).slices])
        for frame, face in islice(detections, 20)
    ]


def run_trial(enrolment_clips, clips, select_jpegs=select_enrolment_jpegs):
    """Enrol from `enrolment_clips` and process the rest of `clips`.

    Return the percentage of correctly named frames for each enrolled person, and the total count of wrong names.
    """
    recogniser = train_recogniser({clip.parent.name: select_jpegs(clip) for clip in enrolment_clips})
    is_named_by_person = {clip.parent.name: [] for clip in enrolment_clips}
    wrong_name_count = 0
    for clip in clips:
        if clip in enrolment_clips:
            continue
        person = clip.parent.name
        pipeline = Pipeline(recogniser)
        for frame in read_frames(clip):
            predicted_names = [face.name for face in pipeline.process(frame) if face.name]
            is_named_correctly = person in predicted_names
            # A second face with the correct name is a bystander, so it counts as a wrong name.
            wrong_name_count += len(predicted_names) - is_named_correctly
            if person in is_named_by_person:
                is_named_by_person[person].append(is_named_correctly)
    return {
        person: 100 * np.mean(is_named_by_frame) for person, is_named_by_frame in is_named_by_person.items()
    }, wrong_name_count


def compute_tracking_accuracy(clip):
    """Return the percentage of annotated frames in which a face box is centred inside the ground-truth box."""
    with clip.with_suffix(".csv").open() as file:
        ground_truth_boxes = {
            int(row[0]): [float(coordinate_text) for coordinate_text in row[1:]] for row in list(csv.reader(file))[1:]
        }
    pipeline = Pipeline(get_empty_recogniser())
    tracked_frame_count = 0
    for frame in read_frames(clip):
        face_centres = [face.box.centre for face in pipeline.process(frame)]
        if frame.index in ground_truth_boxes:
            left, top, width, height = ground_truth_boxes[frame.index]
            tracked_frame_count += any(0 <= x - left <= width and 0 <= y - top <= height for x, y in face_centres)
    return 100 * tracked_frame_count / len(ground_truth_boxes)


def has_shared_track(first_clip, second_clip, gap_seconds):
    """Return whether one track spans the last second of `first_clip`, a blank gap, and the start of `second_clip`."""
    first_images = [frame.grey for frame in read_frames(first_clip)[-FRAME_RATE:]]
    gap_images = [np.full_like(first_images[0], 110)] * round(gap_seconds * FRAME_RATE)
    second_images = [frame.grey for frame in read_frames(second_clip)[:FRAME_RATE]]
    pipeline = Pipeline(get_empty_recogniser())
    faces_by_frame = [
        pipeline.process(Frame.of(image, frame_index, frame_index / FRAME_RATE))
        for frame_index, image in enumerate(first_images + gap_images + second_images)
    ]
    first_track_ids = _collect_primary_track_ids(faces_by_frame[:FRAME_RATE])
    second_track_ids = _collect_primary_track_ids(faces_by_frame[-FRAME_RATE // 2 :])
    return bool(first_track_ids & second_track_ids)


def _collect_primary_track_ids(faces_by_frame):
    """Return the set of track ids of the largest face in each frame."""
    return {max(faces, key=lambda face: face.box.width).track for faces in faces_by_frame if faces}


def measure_track_continuity(clips):
    """Print how often a track continues from one clip into another of the same data set."""
    clip_pairs = [
        (first_clip, second_clip)
        for first_clip, second_clip in permutations(clips, 2)
        if first_clip.parents[1] == second_clip.parents[1]
    ]
    for label, is_genuine in ("another person", False), ("the same person", True):
        selected_pairs = [
            (first_clip, second_clip)
            for first_clip, second_clip in clip_pairs
            if (first_clip.parent == second_clip.parent) == is_genuine
        ]
        # Each clip pair is tested twice: with no gap, and with the next of GAP_SECONDS in round-robin order.
        shared_track_flags = [
            has_shared_track(first_clip, second_clip, gap_seconds)
            for pair_index, (first_clip, second_clip) in enumerate(selected_pairs)
            for gap_seconds in (0, GAP_SECONDS[pair_index % len(GAP_SECONDS)])
        ]
        print(f"{label} after a gap of 0 to 4 s: one track in {sum(shared_track_flags)} of {len(shared_track_flags)}")


def measure_recognition(clips):
    """Print the recognition rates with each of `ENROLLED_PEOPLE` enrolled alone, then with all enrolled together."""
    clips_by_person = {person: [clip for clip in clips if clip.parent.name == person] for person in ENROLLED_PEOPLE}
    print("Named in % of the frames of other clips, for each choice of enrolment clip; wrong names in all clips")
    for person, person_clips in clips_by_person.items():
        trial_results = [run_trial([clip], clips) for clip in person_clips]
        recognition_percentages = [named_percentages[person] for named_percentages, _ in trial_results]
        wrong_name_counts = [wrong_name_count for _, wrong_name_count in trial_results]
        baseline_percentages = [run_trial([clip], person_clips, select_first_jpegs)[0][person] for clip in person_clips]
        print(
            f"{person:>4} alone    {np.round(recognition_percentages, 1)} mean {np.mean(recognition_percentages):.1f}"
            f" (first 20 frames: {np.mean(baseline_percentages):.1f})  wrong {wrong_name_counts}"
        )
    for trial_index in range(6):
        enrolment_clips = [person_clips[trial_index % len(person_clips)] for person_clips in clips_by_person.values()]
        named_percentages, wrong_name_count = run_trial(enrolment_clips, clips)
        person_rate_texts = [f"{person} {percentage:.1f}" for person, percentage in named_percentages.items()]
        print(f"together {trial_index + 1}   ", *person_rate_texts, f" wrong {wrong_name_count}")


def main(data_directory):
    clips = list_clips(data_directory)
    measure_recognition(clips)
    measure_track_continuity(clips)
    for clip in sorted(data_directory.glob("video/tracking/*.mp4")):
        print(f"tracking {clip.stem}: {compute_tracking_accuracy(clip):.1f}%")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
