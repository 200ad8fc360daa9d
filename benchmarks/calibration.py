"""Derive the similarity thresholds from impostor scores, and validate them by leaving out one data set at a time.

python -m benchmarks.calibration DATA [--write] [--all] [--config FILE]

TPIR is the percentage of genuine probes that get the correct name; FPIR is the percentage of impostor probes that get
any name. The threshold for a gallery size is the lowest value that meets all of these targets:
- PHOTO_FPIR_PERCENT on every photo set, for any number of photos per person;
- MIXED_FPIR_PERCENT when the gallery's other people come from other sets, so that the model learns nothing about the
  impostors' capture conditions;
- VIDEO_FPIR_PERCENT on every video set.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import NamedTuple, get_args

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.datasets import extract_dataset_features, get_recording_day
from livefaces import Config, load_config, pretrained
from livefaces.config import ClassicFeatureType, Normalization
from livefaces.recognition.decision import AMBIGUITY_RATIO
from livefaces.recognition.feature_extractor import FeatureBatch, FeatureExtractor
from livefaces.recognition.model import Model
from livefaces.recognition.thresholds import CALIBRATED_GALLERY_SIZES, SIMILARITY_THRESHOLD
from livefaces.tracking.parameters import DEFAULT_PARAMETERS

PHOTO_FPIR_PERCENT = 0.4
MIXED_FPIR_PERCENT = 1.25
VIDEO_FPIR_PERCENT = 0.1
# The multiplier of the FPIR (false match rate) targets for a gallery of one person, where no match can be ambiguous.
SINGLE_PERSON_FPIR_FACTOR = 0.6
# The multiplier of the FPIR targets for the deep model, which is accurate enough to meet stricter targets.
DEEP_FPIR_FACTOR = 0.45
# The safety multiplier of the deep model's thresholds. That model confuses specific pairs of people, which few random
# trials contain.
DEEP_THRESHOLD_MARGIN = 1.04

# The number of trials for each of CALIBRATED_GALLERY_SIZES when calibrating the configured method.
TRIAL_COUNTS = (50, 30, 16, 6)
# The number of trials for each of CALIBRATED_GALLERY_SIZES for the additional methods that --all calibrates.
REDUCED_TRIAL_COUNTS = (12, 8, 4, 2)

PHOTOS_PER_PERSON = (1, 2, 5, 20)
VIDEO_SAMPLES_PER_PERSON = 20
MAX_IMPOSTOR_PROBES = 400

# The number of similarity scores averaged per face, and the time between them. Both approximate the tracker's
# behaviour for a face just below the match threshold.
FUSED_OBSERVATION_COUNT = 5
OBSERVATION_INTERVAL_SECONDS = 0.25


class Condition(NamedTuple):
    """The parameters that a group of trials shares."""

    dataset_name: str
    gallery_size: int
    samples_per_person: int
    target_fpir_percent: float


class Trial(NamedTuple):
    """The unscaled similarities of all probes against one gallery."""

    # The name of the first enrolled person in a video trial, or "" in a photo trial.
    target_person: str
    # The impostors' similarities to the nearest enrolled person, keyed by impostor for videos and by None for photos.
    impostor_scores: dict
    # The enrolled people's similarities in later photos or in clips of other days; 0 for a misclassified photo.
    genuine_scores: np.ndarray


def select_rows(batch, indices):
    return FeatureBatch(*(column[indices] for column in batch))


def compute_unambiguous_scores(similarities):
    """Return the maximum of each row of `similarities`, or 0 where the runner-up makes the match ambiguous."""
    best_scores = similarities.max(axis=1)
    is_ambiguous = (similarities >= AMBIGUITY_RATIO * best_scores[:, None]).sum(axis=1) > 1
    return np.where(is_ambiguous, 0, best_scores)


def generate_photo_trials(
    datasets, dataset_name, gallery_size, photos_per_person, trial_count, fit_model, *, is_mixed=False
):
    """Yield trials whose probes come from `datasets[dataset_name]`.

    At most half of that set's people are enrolled, or exactly one if `is_mixed`. People from the other sets fill the
    gallery up to `gallery_size`.
    """
    rng = np.random.default_rng(0)
    person_batches = datasets[dataset_name]
    other_dataset_batches = [
        person_batch for name in datasets if name != dataset_name for person_batch in datasets[name]
    ]
    all_faces = FeatureBatch(*map(np.concatenate, zip(*person_batches, strict=True)))
    person_labels = np.repeat(
        np.arange(len(person_batches)), [len(person_batch.embeddings) for person_batch in person_batches]
    )
    enrolled_count = 1 if is_mixed else min(gallery_size, len(person_batches) // 2)
    shuffled_indices = rng.permutation(len(person_batches))
    if enrolled_count == 1:
        enrolled_index_sets = list(shuffled_indices[:trial_count, None])
    else:
        enrolled_index_sets = [
            rng.choice(len(person_batches), enrolled_count, replace=False) for _ in range(trial_count)
        ]

    for enrolled_indices in enrolled_index_sets:
        enrolled_batches = [person_batches[person_index] for person_index in enrolled_indices]
        other_dataset_indices = rng.choice(len(other_dataset_batches), gallery_size - enrolled_count, replace=False)
        gallery_batches = enrolled_batches + [
            other_dataset_batches[person_index] for person_index in other_dataset_indices
        ]
        model = fit_model([select_rows(person_batch, slice(photos_per_person)) for person_batch in gallery_batches])

        genuine_scores = []
        for gallery_index, person_batch in enumerate(enrolled_batches):
            first_probe_index = min(5, len(person_batch.embeddings) - 1)
            predictions, similarities = model.score_batch(select_rows(person_batch, slice(first_probe_index, None)))
            genuine_scores.append(similarities[:, gallery_index] * (predictions == gallery_index))

        impostor_rows = rng.permutation(np.flatnonzero(~np.isin(person_labels, enrolled_indices)))
        _, similarities = model.score_batch(select_rows(all_faces, impostor_rows[:MAX_IMPOSTOR_PROBES]))
        yield Trial("", {None: compute_unambiguous_scores(similarities)}, np.concatenate(genuine_scores))


def generate_video_trials(clips, gallery_size, fit_model):
    """Yield one trial for each of `clips`, enrolling that clip and the first clips of random other people.

    `clips` maps (person, clip name) to the batches of the clip's samples and of its observations.
    """
    rng = np.random.default_rng(0)
    person_names = sorted({person for person, _ in clips})
    if gallery_size >= len(person_names):  # no impostor would remain
        return
    for target_person, enrolled_clip in clips:
        other_people = [person for person in person_names if person != target_person]
        other_enrolled_people = rng.choice(other_people, gallery_size - 1, replace=False).tolist()
        other_enrolled_clip_keys = [
            next(clip_key for clip_key in clips if clip_key[0] == person) for person in other_enrolled_people
        ]
        model = fit_model(
            [clips[clip_key][0] for clip_key in [(target_person, enrolled_clip), *other_enrolled_clip_keys]]
        )
        impostor_scores = {}
        genuine_scores = [np.empty(0)]
        for (person, clip_name), (_, observations) in clips.items():
            track_scores = simulate_track_scores(model.score_batch(observations)[1])
            if person not in (target_person, *other_enrolled_people):
                previous_scores = impostor_scores.get(person, [])
                impostor_scores[person] = np.concatenate([previous_scores, compute_unambiguous_scores(track_scores)])
            elif person == target_person and get_recording_day(clip_name) != get_recording_day(enrolled_clip):
                genuine_scores.append(track_scores[:, 0])
        yield Trial(target_person, impostor_scores, np.concatenate(genuine_scores))


def simulate_track_scores(similarities):
    """Return the running maximum of the moving average of `similarities`, at 20 evenly spaced points of a clip.

    The running maximum models the tracker, which keeps a name once it has assigned it.
    """
    observation_counts = np.arange(1, len(similarities) + 1)
    averaged_scores = np.array(
        [
            similarities[max(observation_count - FUSED_OBSERVATION_COUNT, 0) : observation_count].mean(axis=0)
            for observation_count in observation_counts
        ]
    )
    initial_penalties = (DEFAULT_PARAMETERS.initial_threshold_factor - 1) * (observation_counts < 4)
    age_penalties = DEFAULT_PARAMETERS.threshold_factor_per_log_age * np.log1p(
        OBSERVATION_INTERVAL_SECONDS * observation_counts
    )
    threshold_factors = 1 + initial_penalties + age_penalties
    sampled_indices = np.linspace(0, len(observation_counts) - 1, 20).astype(int)
    return np.maximum.accumulate(averaged_scores / threshold_factors[:, None])[sampled_indices]


def run_trials(photo_sets, video_sets, config, with_background_model, trial_counts):
    """Return the list of trials for each `Condition`."""

    def fit_model(gallery):
        unscaled_thresholds = [SIMILARITY_THRESHOLD] * len(CALIBRATED_GALLERY_SIZES)
        faces_by_person = {str(person_index): faces for person_index, faces in enumerate(gallery)}
        return Model.fit(faces_by_person, {}, config, unscaled_thresholds, is_whitened=with_background_model)

    batches_by_dataset = {
        dataset_name: [*map(FeatureBatch.from_features, people)] for dataset_name, people in photo_sets.items()
    }
    trials_by_condition = {}
    for gallery_size, trial_count in zip(CALIBRATED_GALLERY_SIZES, trial_counts, strict=True):
        # Without a background model, a single face does not span a face space.
        effective_gallery_size = gallery_size if with_background_model else max(gallery_size, 2)
        for dataset_name, photo_count in product(batches_by_dataset, PHOTOS_PER_PERSON):
            trials = generate_photo_trials(
                batches_by_dataset, dataset_name, effective_gallery_size, photo_count, trial_count, fit_model
            )
            trials_by_condition[Condition(dataset_name, gallery_size, photo_count, PHOTO_FPIR_PERCENT)] = list(trials)
            if with_background_model and gallery_size > 1 and photo_count > 2:
                trials = generate_photo_trials(
                    batches_by_dataset,
                    dataset_name,
                    gallery_size,
                    photo_count,
                    max(trial_count, 10),
                    fit_model,
                    is_mixed=True,
                )
                trials_by_condition[Condition(dataset_name, gallery_size, photo_count, MIXED_FPIR_PERCENT)] = list(
                    trials
                )
        for dataset_name, clips in video_sets.items():
            batches_by_clip = {
                clip_key: [*map(FeatureBatch.from_features, features)] for clip_key, features in clips.items()
            }
            if video_trials := list(generate_video_trials(batches_by_clip, effective_gallery_size, fit_model)):
                trials_by_condition[
                    Condition(dataset_name, gallery_size, VIDEO_SAMPLES_PER_PERSON, VIDEO_FPIR_PERCENT)
                ] = video_trials
    return trials_by_condition


def collect_impostor_scores(trials, excluded_person=""):
    """Concatenate the impostor scores of `trials`, omitting `excluded_person` both as target and as impostor."""
    included_trials = [trial for trial in trials if not excluded_person or trial.target_person != excluded_person]
    return np.concatenate(
        [
            scores
            for trial in included_trials
            for person, scores in trial.impostor_scores.items()
            if person != excluded_person
        ]
    )


def collect_genuine_scores(trials):
    return np.concatenate([trial.genuine_scores for trial in trials])


def derive_thresholds(results, fpir_factor, excluded_dataset="", excluded_person=""):
    """Return, for each gallery size, the lowest threshold that meets every FPIR target scaled by `fpir_factor`."""
    safety_factor = DEEP_THRESHOLD_MARGIN if fpir_factor == DEEP_FPIR_FACTOR else 1
    thresholds = []
    for gallery_size in CALIBRATED_GALLERY_SIZES:
        fpir_target_factor = min(fpir_factor, SINGLE_PERSON_FPIR_FACTOR if gallery_size == 1 else 1)
        required_thresholds = []
        for condition, trials in results.items():
            if condition.dataset_name != excluded_dataset and condition.gallery_size == gallery_size:
                percentile = 100 - condition.target_fpir_percent * fpir_target_factor
                required_thresholds.append(np.percentile(collect_impostor_scores(trials, excluded_person), percentile))
        thresholds.append(round(safety_factor * float(max(required_thresholds)), 5))
    return thresholds


def format_dataset_rates(results, thresholds, dataset_name):
    """Format a data set's mean TPIR, when enrolled from five photos or one clip, and its worst FPIR."""
    genuine_rates = []
    impostor_rates = []
    for condition, trials in results.items():
        if condition.dataset_name == dataset_name and condition.target_fpir_percent != MIXED_FPIR_PERCENT:
            threshold = thresholds[CALIBRATED_GALLERY_SIZES.index(condition.gallery_size)]
            impostor_rates.append(np.mean(collect_impostor_scores(trials) >= threshold))
            if condition.samples_per_person == 5 or condition.target_fpir_percent == VIDEO_FPIR_PERCENT:
                genuine_rates.append(np.mean(collect_genuine_scores(trials) >= threshold))
    return f"{dataset_name} {100 * np.mean(genuine_rates):.0f}/{100 * max(impostor_rates):.2f}"


def format_held_out_people(results, fpir_factor):
    """Yield the TPIR and FPIR of each person recorded on several days in the `days` data set.

    Each person's threshold is derived without that person.
    """
    trials = results.get(Condition("days", 1, VIDEO_SAMPLES_PER_PERSON, VIDEO_FPIR_PERCENT), [])
    for person in sorted({trial.target_person for trial in trials if len(trial.genuine_scores)}):
        threshold = derive_thresholds(results, fpir_factor, excluded_person=person)[0]
        person_trials = [trial for trial in trials if trial.target_person == person]
        scores_as_impostor = [trial.impostor_scores.get(person, []) for trial in trials]
        impostor_scores = np.concatenate([collect_impostor_scores(person_trials), *scores_as_impostor])
        tpir = np.mean(collect_genuine_scores(person_trials) >= threshold)
        fpir = np.mean(impostor_scores >= threshold)
        yield f"{person} {100 * tpir:.0f}/{100 * fpir:.2f}"


def print_report(results, fpir_factor):
    dataset_names = dict.fromkeys(condition.dataset_name for condition in results)
    thresholds = derive_thresholds(results, fpir_factor)
    in_sample_rate_texts = [format_dataset_rates(results, thresholds, dataset_name) for dataset_name in dataset_names]
    held_out_rate_texts = [
        format_dataset_rates(
            results, derive_thresholds(results, fpir_factor, excluded_dataset=dataset_name), dataset_name
        )
        for dataset_name in dataset_names
    ]
    print("  from all sets:        ", *in_sample_rate_texts, sep="  ")
    print("  from the other sets:  ", *held_out_rate_texts, sep="  ")
    print("  days, person held out:", *format_held_out_people(results, fpir_factor), sep="  ", flush=True)


def save_thresholds(method_name, thresholds):
    """Replace the entry `method_name` in the package's thresholds file, which has one line for each method."""
    thresholds_by_method = json.loads(pretrained.THRESHOLDS_FILE.read_text()) | {method_name: thresholds}
    json_lines = [f'  "{name}": {method_thresholds}' for name, method_thresholds in thresholds_by_method.items()]
    pretrained.THRESHOLDS_FILE.write_text("{\n" + ",\n".join(json_lines) + "\n}\n")


def list_classic_methods():
    """Return (config, with_background_model) for every combination of classic features and normalization."""
    combinations = product((True, False), get_args(ClassicFeatureType), get_args(Normalization))
    return [
        (Config(features=features, normalization=normalization), with_background_model)
        for with_background_model, features, normalization in combinations
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("--config", type=load_config, default=Config(), help="the settings file of the method")
    parser.add_argument("--write", action="store_true", help="save the thresholds in livefaces/data/thresholds.json")
    parser.add_argument("--all", action="store_true", help="calibrate every classic method, not the configured one")
    args = parser.parse_args()
    print("Mean TPIR / FPIR of the worst gallery configuration, in percent")
    for config, with_background_model in list_classic_methods() if args.all else [(args.config, True)]:
        if with_background_model:
            feature_extractor = pretrained.create_feature_extractor(config)
        else:
            feature_extractor = FeatureExtractor(None, config)
        trial_counts = TRIAL_COUNTS if config == args.config and with_background_model else REDUCED_TRIAL_COUNTS
        photo_sets, video_sets = extract_dataset_features(args.data, feature_extractor)
        trials_by_condition = run_trials(photo_sets, video_sets, config, with_background_model, trial_counts)
        fpir_factor = DEEP_FPIR_FACTOR if config.features == "deep" else 1
        method_name = pretrained.get_method_name(config, with_background_model)
        thresholds = derive_thresholds(trials_by_condition, fpir_factor)
        print(method_name, thresholds)
        print_report(trials_by_condition, fpir_factor)
        if args.write:
            save_thresholds(method_name, thresholds)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main()
