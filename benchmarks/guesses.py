"""Measure how often a stranger gets a guess, and how often the enrolled person is named or guessed on another day.

python -m benchmarks.guesses DATA [--config FILE]    (DATA contains video/days and faces/bioid)

One person is enrolled at a time. Each clip of `days` is enrolled in turn, and the other clips run through a real
session, so a guess counts only if a visit shows it. As a check on other people, each day of `bioid` is enrolled in
turn, and each other photo is identified on its own.
"""

import argparse
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.datasets import get_recording_day, load_bioid_crops
from benchmarks.video import get_empty_recogniser
from livefaces import Config, Output, Pipeline, Session, load_config, open_video, pretrained
from livefaces.detection.detector import Detector
from livefaces.enrolment.video import extract_video_samples
from livefaces.media.images import decode_grey_photo
from livefaces.recognition.feature_extractor import FeatureBatch, FeatureExtractor
from livefaces.recognition.model import Model
from livefaces.recognition.recogniser import Recogniser, find_primary_face

# The fewest photos from which a person is enrolled. A `bioid` recording day with fewer is used only for testing.
MIN_ENROLMENT_PHOTO_COUNT = 6


class CachingDetector(Detector):
    """A detector that memoises the results of `detector`, as every gallery is tested on the same frames."""

    def __init__(self, detector):
        self.detector = detector
        self.cache = {}

    def search_region(self, pyramid, *args):
        return self._call_cached(self.detector.search_region, pyramid, args)

    def redetect_face(self, pyramid, *args):
        return self._call_cached(self.detector.redetect_face, pyramid, args)

    def _call_cached(self, method, pyramid, args):
        cache_key = (zlib.crc32(pyramid.get_level(0).tobytes()), repr(args))
        if cache_key not in self.cache:
            self.cache[cache_key] = method(pyramid, *args)
        return self.cache[cache_key]


@dataclass(frozen=True)
class CachingFeatureExtractor(FeatureExtractor):
    """A feature extractor that memoises its results by crop."""

    cache: dict = field(default_factory=dict)

    def extract_features(self, crop, network_input=None):
        cache_key = crop.tobytes()
        if cache_key not in self.cache:
            self.cache[cache_key] = super().extract_features(crop, network_input)
        return self.cache[cache_key]


class VisitObserver(Output):
    """An output that records whether any face is named, and whether any visit has a guess (a tentative name)."""

    is_named = False
    is_guessed = False

    def on_frame(self, view):
        self.is_named |= any(face.name for face in view.faces)
        self.is_guessed |= any(visit.guess for visit in view.visits.values())


def create_caching_recogniser(config):
    """Return a recogniser for `config` with an empty gallery, which memoises detections and features."""
    extractor = CachingFeatureExtractor(**vars(pretrained.create_feature_extractor(config)))
    return Recogniser(CachingDetector(pretrained.load_detector()), extractor, get_empty_recogniser().model)


def enrol_crops(recogniser, crops):
    """Return `recogniser` with a gallery of one person, whose samples are the (crop, network input) pairs `crops`."""
    samples = FeatureBatch.from_features(recogniser.feature_extractor.extract_features(*face) for face in crops)
    config = recogniser.config
    return replace(recogniser, model=Model.fit({"Owner": samples}, {}, config, pretrained.load_thresholds(config)))


def enrol_clip(recogniser, clip):
    """Return `recogniser` with a gallery of the samples that enrolment selects from `clip`."""
    with open_video(clip) as video:
        samples = extract_video_samples(video, recogniser).samples
    faces = [find_primary_face(recogniser.detector, decode_grey_photo(sample.jpeg)) for sample in samples]
    return enrol_crops(recogniser, [face[1:] for face in faces])


def observe_clip(recogniser, clip):
    """Run `clip` through a session, and return whether any face is named and whether any gets a tentative name."""
    observer = VisitObserver()
    with open_video(clip) as video:
        Session(video, Pipeline(recogniser), [observer]).run()
    return observer.is_named, observer.is_guessed


def measure_clips(clips, recogniser):
    """Enrol from each of `clips` in turn, and return an (is_named, is_guessed) row for each test clip.

    The first array is for clips of other people, and the second for the enrolled person's clips from other days.
    """
    impostor_outcomes = []
    genuine_outcomes = []
    for enrolment_clip in clips:
        enrolled_recogniser = enrol_clip(recogniser, enrolment_clip)
        for clip in clips:
            if clip.parent != enrolment_clip.parent:
                impostor_outcomes.append(observe_clip(enrolled_recogniser, clip))
            elif get_recording_day(clip.name) != get_recording_day(enrolment_clip.name):
                genuine_outcomes.append(observe_clip(enrolled_recogniser, clip))
    return np.array(impostor_outcomes), np.array(genuine_outcomes)


def measure_photos(crops_by_day, recogniser):
    """Return the impostor and genuine arrays of (is_named, is_guessed) rows, with one row for each test photo.

    `crops_by_day` is keyed by (person, day), and each entry with enough photos is enrolled in turn.
    """
    outcomes_by_is_genuine = defaultdict(list)
    for (enrolled_person, enrolment_day), enrolment_crops in crops_by_day.items():
        if len(enrolment_crops) < MIN_ENROLMENT_PHOTO_COUNT:
            continue
        enrolled_recogniser = enrol_crops(recogniser, enrolment_crops)
        for (person, day), crops in crops_by_day.items():
            if (person, day) != (enrolled_person, enrolment_day):
                scores = [enrolled_recogniser.score_crop(*face) for face in crops]
                matches = map(enrolled_recogniser.decision_policy.decide_match, scores)
                outcomes_by_is_genuine[person == enrolled_person] += [
                    (bool(match.name), bool(match.guess)) for match in matches
                ]
    return np.array(outcomes_by_is_genuine[False]), np.array(outcomes_by_is_genuine[True])


def print_rates(probe_label, impostor_rows, genuine_rows):
    for group_label, outcomes in ("Strangers'", impostor_rows), ("The owner's other-day", genuine_rows):
        named_or_guessed_count = outcomes.any(axis=1).sum()
        print(
            f"{group_label} {probe_label}: {named_or_guessed_count} of {len(outcomes)}"
            f" ({100 * named_or_guessed_count / len(outcomes):.1f}%) named or guessed,"
            f" {outcomes[:, 0].sum()} named"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("--config", type=load_config, default=Config(), help="a livefaces settings file")
    args = parser.parse_args()
    recogniser = create_caching_recogniser(args.config)
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        print_rates("clips in days", *measure_clips(sorted(args.data.glob("video/days/*/day*.mp4")), recogniser))
        print_rates("photos in bioid", *measure_photos(load_bioid_crops(args.data), recogniser))


if __name__ == "__main__":
    main()
