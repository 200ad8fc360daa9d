"""Measure camera enrolment when another person takes over midway, and when an enrolled person enrols again.

python -m benchmarks.camera_enrolment DATA    (the directory that contains video/talkers and video/signers)
"""

import sys
import tempfile
from collections import Counter
from functools import cache
from itertools import cycle, islice, permutations
from pathlib import Path

import cv2
import numpy as np

from benchmarks.video import get_empty_recogniser, list_clips
from livefaces import Frame, People, Pipeline, Session, open_video
from livefaces.enrolment.camera import EnrolmentMonitor
from livefaces.enrolment.guided_capture import MAX_CAPTURE_SECONDS, GuidedCapture
from livefaces.enrolment.sample import stack_tracking_embeddings
from livefaces.enrolment.video import extract_video_samples
from livefaces.recognition.similarity import compute_similarity

# The simulated camera's frames per second: about a clip's frame rate after keeping every third frame.
FRAME_RATE = 8
# The durations of black video to insert between the clips of two people.
GAP_SECONDS = (0, 0.5, 2, 4)
# The number of clip pairs of different people to test, starting with the most similar pair.
IMPOSTOR_PAIR_COUNT = 30


@cache
def read_subsampled_images(clip):
    with open_video(clip) as video:
        return [frame.image for frame in islice(video, 0, None, 3)]


def generate_frames(images):
    return (Frame.of(image, index, index / FRAME_RATE) for index, image in enumerate(images))


def has_mixed_samples(first_clip, second_clip, gap_seconds, recogniser):
    """Return whether one guided capture takes samples from both clips when they play `gap_seconds` apart."""
    guided_capture = GuidedCapture(recogniser)
    pipeline = Pipeline(recogniser)
    first_images = read_subsampled_images(first_clip)
    gap_images = [np.zeros_like(first_images[0])] * int(gap_seconds * FRAME_RATE)
    first_clip_sample_count = 0
    for frame in generate_frames(first_images + gap_images + read_subsampled_images(second_clip)):
        guided_capture.process_frame(frame, pipeline.process(frame))
        if frame.index < len(first_images):
            first_clip_sample_count = guided_capture.sample_count
    return guided_capture.sample_count > first_clip_sample_count > 0


def measure_person_swaps(clips, recogniser):
    """Print the cases in which a lookalike replaces the user during enrolment and samples of both are captured."""
    embeddings_by_clip = {}
    for clip in clips:
        samples = extract_video_samples(generate_frames(read_subsampled_images(clip)), recogniser).samples
        embeddings_by_clip[clip] = stack_tracking_embeddings(samples)
    impostor_pairs = [
        (first_clip, second_clip)
        for first_clip, second_clip in permutations(clips, 2)
        if first_clip.parent != second_clip.parent
    ]
    impostor_pairs.sort(key=lambda pair: -compute_similarity(embeddings_by_clip[pair[0]], embeddings_by_clip[pair[1]]))
    mixed_sample_cases = [
        (first_clip, second_clip, gap_seconds)
        for first_clip, second_clip in impostor_pairs[:IMPOSTOR_PAIR_COUNT]
        for gap_seconds in GAP_SECONDS
        if has_mixed_samples(first_clip, second_clip, gap_seconds, recogniser)
    ]
    print(
        f"{len(mixed_sample_cases)} of {IMPOSTOR_PAIR_COUNT * len(GAP_SECONDS)} swaps mixed",
        *mixed_sample_cases,
        sep="\n",
    )


def measure_repeat_enrolments(clips):
    """Enrol from each clip, played in a loop, when its person is already enrolled from another clip."""
    outcome_counts = Counter()
    for clip in clips:
        same_person_clips = [path for path in clips if path.parent == clip.parent and path != clip]
        if not same_person_clips:
            continue
        with tempfile.TemporaryDirectory() as gallery_directory:
            people = People(gallery_directory)
            people.enrol("Someone", same_person_clips[0])
            people.live.begin("Someone")
            looped_images = islice(cycle(read_subsampled_images(clip)), int(2 * MAX_CAPTURE_SECONDS * FRAME_RATE))
            Session(generate_frames(looped_images), people, [people.live, EnrolmentMonitor(people.live)]).run()
            outcome_counts[f"{people.live.status.state} with {people.live.status.taken} samples"] += 1
    print("Repeat enrolments:", dict(outcome_counts))


def main(data_directory):
    clips = list_clips(data_directory)
    measure_person_swaps(clips, get_empty_recogniser())
    measure_repeat_enrolments(clips)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main(Path(sys.argv[1]))
