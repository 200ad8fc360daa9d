"""Measure whether teaching gets a person named, and whether many teachings get strangers named.

python -m benchmarks.teaching DATA [--config FILE] [--only once|repeated]    (DATA contains video and faces/bioid)

once: each person of `days` is enrolled from one clip. Each of their clips from another day runs through a real
session, in which the user names the face in the first 3 s if it is Unknown.

repeated: one person is taught TEACHING_COUNT times, each time from a short stretch of one of their takes under a
random change of light, resolution and noise. Everyone else's frames are then scored one by one, both as recorded and
with such changes.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from itertools import cycle, islice, permutations
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.datasets import get_recording_day, load_bioid_crops, load_video_crops
from livefaces import Config, Output, People, Session, load_config, open_video, pretrained
from livefaces.concurrency import SerialExecutor
from livefaces.recognition.decision import DecisionPolicy, check_face_quality
from livefaces.recognition.feature_extractor import FeatureBatch
from livefaces.recognition.model import Model
from livefaces.visits.corrections import MAX_TAUGHT_SAMPLES

TEACHING_DEADLINE_SECONDS = 3.0
TEACHING_COUNT = 50


class SimulatedUser(Output):
    """An output that gives `name` to the largest face, if it is Unknown between `delay_seconds` and the deadline.

    For each frame after the deadline, it records whether a face has that name.
    """

    def __init__(self, people: People, name, delay_seconds):
        self.people = people
        self.name = name
        self.delay_seconds = delay_seconds
        self.added_sample_count = 0
        self.is_frame_named: list[bool] = []

    def on_frame(self, view):
        if view.frame.time > TEACHING_DEADLINE_SECONDS:
            self.is_frame_named.append(any(face.name == self.name for face in view.faces))
        elif view.frame.time >= self.delay_seconds and view.faces and not self.added_sample_count:
            visit = view.visits.get(max(view.faces, key=lambda face: face.box.width).track)
            visitor = visit and self.people.visitors.find_by_visit(visit.id)
            if visitor and visitor.samples and not visit.name:
                self.added_sample_count = self.people.correct(visit.id, self.name, keep="all").added


class TeachingResult(NamedTuple):
    """The sample count and identification rates of a one-person gallery after repeated user corrections."""

    sample_count: int
    # The true positive identification rate, in percent, on the unaugmented recordings that supplied the samples.
    tpir: float
    fpir: float
    augmented_fpir: float


def run_session(gallery_directory, clip, delay_seconds, config):
    """Run `clip` on a copy of the gallery, and return the count of added samples and the percentage of named frames."""
    with tempfile.TemporaryDirectory() as temporary_directory, open_video(clip) as video:
        people = People(shutil.copytree(gallery_directory, Path(temporary_directory, "gallery")), config)
        user = SimulatedUser(people, clip.parent.name, delay_seconds)
        Session(video, people, [people.visitors, user]).run()
    return user.added_sample_count, 100 * mean(user.is_frame_named)


def measure_clip_pairs(clips, delay_seconds, config, galleries_directory):
    """Print the results for every ordered pair of `clips` that shows one person on two different days."""
    taught_percentages = []
    untaught_percentages = []
    for enrolment_clip, probe_clip in permutations(clips, 2):
        is_same_day = get_recording_day(enrolment_clip.name) == get_recording_day(probe_clip.name)
        if enrolment_clip.parent != probe_clip.parent or is_same_day:
            continue
        name = enrolment_clip.parent.name
        gallery_directory = galleries_directory / f"{name}-{enrolment_clip.stem}"
        if not gallery_directory.exists():
            People(gallery_directory, config).enrol(name, enrolment_clip, keep="all")
        added_count, named_percent = run_session(gallery_directory, probe_clip, delay_seconds, config)
        (taught_percentages if added_count else untaught_percentages).append(named_percent)
        print(
            f"{name} {enrolment_clip.stem:13} -> {probe_clip.stem:13}"
            f" {added_count:2} samples added, {named_percent:3.0f}% named"
        )
    for label, percentages in ("Taught", taught_percentages), ("Not taught", untaught_percentages):
        if percentages:
            print(
                f"{label}, {len(percentages)} pairs: {mean(percentages):.1f}% named, at worst {min(percentages):.0f}%"
            )
    print(f"All pairs: {mean(taught_percentages + untaught_percentages):.1f}% named")


def load_takes(data_directory, dataset_name):
    """Return each person's takes. A take is the list of (crop, network input) of one clip, or of one `bioid` day."""
    if dataset_name == "bioid":
        crops_by_take = load_bioid_crops(data_directory)
    else:
        crops_by_take = {
            recording_key: crops for recording_key, (_, crops) in load_video_crops(data_directory, dataset_name).items()
        }
    takes_by_person = defaultdict(list)
    for (person, _), crops in crops_by_take.items():
        takes_by_person[person].append(crops)
    return takes_by_person


def augment_faces(faces, rng):
    """Return the (crop, network input) pairs `faces` under one random light, resolution and noise level."""
    log_gain = rng.uniform(-1.5, 0.5)
    horizontal_slope, vertical_slope = rng.uniform(-0.7, 0.7, 2)
    gamma = 2 ** rng.uniform(-0.6, 0.6)
    downscale_factor = 1 - rng.uniform(0, 0.6)
    noise_sigma = rng.uniform(0, 5)

    def augment_image(image):
        height, width = image.shape
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        relit_image = 255 * (image / 255) ** gamma * 2 ** (log_gain + horizontal_slope * x + vertical_slope * y)
        downscaled_image = cv2.resize(
            relit_image, None, fx=downscale_factor, fy=downscale_factor, interpolation=cv2.INTER_AREA
        )
        noisy_image = downscaled_image + rng.normal(0, noise_sigma, downscaled_image.shape)
        return cv2.resize(noisy_image, (width, height)).clip(0, 255).astype(np.uint8)

    return [tuple(map(augment_image, face)) for face in faces]


def measure_repeated_teaching(takes_by_person, config, teaching_count=TEACHING_COUNT):
    """Return a `TeachingResult` for each person who has several recordings, as the only person in the gallery."""
    feature_extractor = pretrained.create_feature_extractor(config)

    def extract_valid_features(faces):
        features = [feature_extractor.extract_features(*face) for face in faces]
        return [face_features for face_features in features if not check_face_quality(face_features, config)]

    def compute_named_percent(model, probes):
        policy = DecisionPolicy(model.names, [], config)
        return 100 * mean(bool(policy.decide_match(model.score_face(probe)).name) for probe in probes)

    rng = np.random.default_rng(0)
    recorded_probes = {}
    augmented_probes = {}
    for person, person_recordings in takes_by_person.items():
        faces = [face for recording_faces in person_recordings for face in recording_faces]
        recorded_probes[person] = extract_valid_features(faces)
        augmented_probes[person] = extract_valid_features(augment_faces([face], rng)[0] for face in faces)

    results_by_person = {}
    for enrolled_person, person_recordings in takes_by_person.items():
        if len(person_recordings) < 2:
            continue
        taught_features = []
        for recording_faces in islice(cycle(person_recordings), teaching_count):
            start_index = rng.integers(max(len(recording_faces) - MAX_TAUGHT_SAMPLES, 0) + 1)
            taught_features += extract_valid_features(
                augment_faces(recording_faces[start_index : start_index + MAX_TAUGHT_SAMPLES], rng)
            )
        if not taught_features:  # with few teachings, every augmented face crop can fail the quality check
            continue
        model = Model.fit(
            {enrolled_person: FeatureBatch.from_features(taught_features)},
            {},
            config,
            pretrained.load_thresholds(config),
        )
        fpir_percentages = [
            compute_named_percent(
                model, [probe for person in probes if person != enrolled_person for probe in probes[person]]
            )
            for probes in (recorded_probes, augmented_probes)
        ]
        results_by_person[enrolled_person] = TeachingResult(
            len(taught_features), compute_named_percent(model, recorded_probes[enrolled_person]), *fpir_percentages
        )
    return results_by_person


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("--after", type=float, default=2.5, help="when the face is named, in seconds (default: 2.5)")
    parser.add_argument("--config", type=load_config, default=Config(), help="a livefaces settings file")
    parser.add_argument("--only", choices=("once", "repeated"), help="run one of the two experiments")
    parser.add_argument("--teachings", type=int, default=TEACHING_COUNT, help="the number of repeated teachings")
    parser.add_argument("--sets", nargs="+", default=("days", "bioid", "signers"), help="for repeated teaching")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    if args.only != "repeated":
        clips = sorted(args.data.glob("video/days/*/day*.mp4"))
        # A file delivers frames faster than a camera, so samples are extracted synchronously instead of in a thread.
        synchronous_jobs = patch.object(SerialExecutor, "enqueue_job", lambda executor, job: job())
        with tempfile.TemporaryDirectory() as galleries_directory, synchronous_jobs:
            measure_clip_pairs(clips, args.after, args.config, Path(galleries_directory))
    if args.only != "once":
        for dataset_name in args.sets:
            results_by_person = measure_repeated_teaching(
                load_takes(args.data, dataset_name), args.config, args.teachings
            )
            for enrolled_person, teaching_result in results_by_person.items():
                print(
                    f"{dataset_name} {enrolled_person}: {teaching_result.sample_count} samples,"
                    f" TPIR {teaching_result.tpir:.1f}%,"
                    f" FPIR {teaching_result.fpir:.2f}% as recorded and {teaching_result.augmented_fpir:.2f}% augmented"
                )


if __name__ == "__main__":
    main()
