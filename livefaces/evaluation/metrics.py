"""Open-set identification metrics of one method on labelled crops. No test face is used for training."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from livefaces.config import Config
from livefaces.errors import UsageError
from livefaces.pretrained import create_feature_extractor, load_thresholds
from livefaces.recognition.decision import DecisionPolicy, check_face_quality
from livefaces.recognition.descriptors import FaceCrop, compute_edge_pattern, compute_gradient_descriptor
from livefaces.recognition.eigenfaces import l2_normalize
from livefaces.recognition.feature_extractor import FaceFeatures, FeatureBatch, FeatureExtractor
from livefaces.recognition.model import Model
from livefaces.recognition.templates import cluster_samples
from livefaces.recognition.thresholds import SIMILARITY_THRESHOLD, Thresholds
from livefaces.types import Array, Image, Match

type FaceCrops = tuple[Image, Image | None]  # the aligned face crop, and the face crop for the neural network

MAX_REPEATS = 100
# The upper limit on the default number of training photos per person.
MAX_DEFAULT_TRAIN_COUNT = 5
# The most groups of people that are held out of the gallery, one group at a time, to act as impostors.
MAX_IMPOSTOR_GROUPS = 4

# The number of cross-validation folds for calibrating thresholds on the training faces, without the background model.
CALIBRATION_FOLD_COUNT = 6
# The fewest people on whom thresholds are calibrated. A smaller gallery gives too few impostor scores, so it uses the
# much stricter bundled thresholds.
MIN_CALIBRATION_PEOPLE = 12
# The safety multiplier of the highest impostor score, needed because calibration yields few impostor scores. It was
# tuned on the ORL, fei and georgia-tech data sets.
CALIBRATION_MARGIN_FACTOR = 1.1


@dataclass(frozen=True)
class EvaluationProtocol:
    """The options that divide a data set into training samples, genuine probes and impostor probes."""

    split: str = "first"  # train on each person's "first" photos, or on "random" ones
    # The number of training photos per person. The default is half of each person's, up to MAX_DEFAULT_TRAIN_COUNT.
    train: int | None = None
    strangers: int | None = None  # the number of people in each impostor group; by default a quarter of all people
    repeats: int = 1  # the number of splits, which use successive seeds

    def __post_init__(self) -> None:
        if self.split not in ("first", "random"):
            raise UsageError(f"--split must be first or random, not {self.split!r}")
        if not 1 <= self.repeats <= MAX_REPEATS:
            raise UsageError(f"--repeats must be from 1 to {MAX_REPEATS}, not {self.repeats}")
        if self.train is not None and self.train < 1:
            raise UsageError(f"--train must be 1 or more, not {self.train}")
        if self.strangers is not None and self.strangers < 0:
            raise UsageError(f"--strangers must be 0 or more, not {self.strangers}")


class Split[T](NamedTuple):
    """One division of each person's samples into a training set and a test set."""

    train: dict[str, list[T]]
    # Each person's test samples, with None for a photo without a usable face.
    test: dict[str, list[T | None]]
    impostor_groups: list[list[str]]  # the names of the people who are held out of the gallery together


@dataclass
class MethodResults:
    """The match of every probe under one method. None is a photo without a usable face, which counts as a miss."""

    method: Config
    # The (true name, match) pair of each test photo of an enrolled person.
    genuine_matches: list[tuple[str, Match | None]] = field(default_factory=list)
    impostor_matches: list[Match | None] = field(default_factory=list)
    # The number of test faces that cluster with a training face of the same person, as photos of one occasion do.
    same_cluster_count: int = 0
    components: int = 0  # the number of eigenfaces in the model
    max_distance: float = 1.0
    elapsed_seconds: float = 0.0

    @property
    def percentages(self) -> dict[str, float | None]:
        """The rates in percent, by JSON key. A rate is None if it has no test photos.

        `named` is the true positive identification rate, and `strangers_named` the false positive rate.
        """
        genuine_matches = self.genuine_matches
        outcomes_by_metric = {
            "accuracy": [bool(match and match.nearest == true_name) for true_name, match in genuine_matches],
            "named": [bool(match and match.name == true_name) for true_name, match in genuine_matches],
            "wrong": [bool(match and match.name not in (true_name, None)) for true_name, match in genuine_matches],
            "known_rejected": [not (match and match.name) for _, match in genuine_matches],
            "strangers_named": [bool(match and match.name) for match in self.impostor_matches],
        }
        return {
            metric_name: round(100 * sum(outcomes) / len(outcomes), 2) if outcomes else None
            for metric_name, outcomes in outcomes_by_metric.items()
        }

    @property
    def confusions(self) -> Counter[tuple[str, str]]:
        """The count of each wrong (true name, predicted name) pair, whether or not the prediction was accepted."""
        return Counter(
            (true_name, match.nearest)
            for true_name, match in self.genuine_matches
            if match and match.nearest and match.nearest != true_name
        )

    @property
    def figures(self) -> dict[str, Any]:
        """The results as `evaluate --json` prints them."""
        return {
            "features": self.method.features,
            "normalization": self.method.normalization,
            "classifier": self.method.classifier,
            "components": self.components,
            **self.percentages,
            "known_faces": len(self.genuine_matches),
            "same_occasion_faces": self.same_cluster_count,
            "stranger_faces": len(self.impostor_matches),
            "max_distance": round(self.max_distance, 4),
            "confusions": [
                {"person": true_name, "taken_for": predicted_name, "count": count}
                for (true_name, predicted_name), count in self.confusions.most_common()
            ],
            "seconds": round(self.elapsed_seconds, 2),
        }


def generate_splits[T](
    samples_by_person: Mapping[str, Sequence[T | None]], protocol: EvaluationProtocol, seed: int
) -> Iterator[Split[T]]:
    """Yield a split of `samples_by_person` for each repeat of `protocol`, with successive seeds from `seed`."""
    for repeat_index in range(protocol.repeats):
        rng = np.random.default_rng(seed + repeat_index)
        train_by_person = {}
        test_by_person = {}
        for name, samples in samples_by_person.items():
            ordered_samples = list(samples)
            if protocol.split == "random":
                ordered_samples = [samples[index] for index in rng.permutation(len(samples)).tolist()]
            train_count = protocol.train or min(max(len(samples) // 2, 1), MAX_DEFAULT_TRAIN_COUNT)
            test_by_person[name] = ordered_samples[train_count:]
            train_samples = [sample for sample in ordered_samples[:train_count] if sample is not None]
            if train_samples:
                train_by_person[name] = train_samples
        impostor_groups = _choose_impostor_groups(list(train_by_person), protocol.strangers, rng)
        yield Split(train_by_person, test_by_person, impostor_groups)


def _choose_impostor_groups(names: list[str], group_size: int | None, rng: np.random.Generator) -> list[list[str]]:
    """Return disjoint random groups of `group_size` `names` (by default a quarter), or none if nobody would remain."""
    if group_size is None:
        group_size = max(len(names) // 4, 1)
    if not 0 < group_size < len(names):
        return []
    shuffled_names = [names[index] for index in rng.permutation(len(names))]
    impostor_groups = [
        shuffled_names[start_index : start_index + group_size] for start_index in range(0, len(names), group_size)
    ]
    return impostor_groups[:MAX_IMPOSTOR_GROUPS]


def evaluate_method(
    crops_by_person: Mapping[str, Sequence[FaceCrops | None]],
    uses_background_model: bool,
    config: Config,
    protocol: EvaluationProtocol,
) -> MethodResults:
    """Measure the method that `config` selects on `crops_by_person`, in which None is a photo without a usable face.

    Genuine probes are tested with everyone enrolled. Each impostor group is tested against a model trained without it.
    """
    if config.features == "deep" and not uses_background_model:
        raise UsageError(
            "features: deep needs detected faces and the reference, and cannot be measured on ORL; "
            "use other pictures without --no-detect and --no-reference, or set features: gradients"
        )
    start_time = time.perf_counter()
    method_results = MethodResults(config, max_distance=DecisionPolicy([], [], config).max_distance)
    feature_extractor = create_feature_extractor(config) if uses_background_model else FeatureExtractor(None, config)
    faces_by_person = {
        name: [
            None if face_crops is None else feature_extractor.extract_features(*face_crops)
            for face_crops in person_crops
        ]
        for name, person_crops in crops_by_person.items()
    }

    for repeat_index, split in enumerate(generate_splits(faces_by_person, protocol, config.seed)):
        repeat_config = replace(config, seed=(config.seed + repeat_index) % 1_000_000)
        gallery = _build_gallery(split.train, config)
        model = _fit_model(gallery, repeat_config, uses_background_model)
        method_results.components = len(model.eigenfaces.components)
        for name, probes in split.test.items():
            if name in split.train:
                detected_probes = [probe for probe in probes if probe]
                method_results.same_cluster_count += _count_same_cluster_probes(split.train[name], detected_probes)
            method_results.genuine_matches += [(name, match) for match in _match_probes(model, probes, config)]
        for impostor_names in split.impostor_groups:
            reduced_gallery = {
                name: feature_batch for name, feature_batch in gallery.items() if name not in impostor_names
            }
            model = _fit_model(reduced_gallery, repeat_config, uses_background_model)
            impostor_probes = [face for name in impostor_names for face in faces_by_person[name]]
            method_results.impostor_matches += _match_probes(model, impostor_probes, config)
    method_results.elapsed_seconds = time.perf_counter() - start_time
    return method_results


def compute_duplicate_correlations(query_crops: Sequence[Image], candidate_crops: Sequence[Image]) -> Array:
    """Return, for each of `query_crops`, the highest correlation of its edge pattern with any of `candidate_crops`."""
    correlations = _compute_edge_vectors(query_crops) @ _compute_edge_vectors(candidate_crops).T
    return correlations.max(axis=1)


def _compute_edge_vectors(crops: Sequence[Image]) -> Array:
    """Return the edge pattern of each of `crops` as a unit-length row."""
    edge_patterns = [compute_edge_pattern(compute_gradient_descriptor(FaceCrop(crop))).ravel() for crop in crops]
    return l2_normalize(np.array(edge_patterns))


def _build_gallery(faces_by_person: Mapping[str, Sequence[FaceFeatures]], config: Config) -> dict[str, FeatureBatch]:
    """Return the valid faces of each person in `faces_by_person`, omitting people who have none."""
    gallery = {}
    for name, faces in faces_by_person.items():
        valid_faces = [face for face in faces if not check_face_quality(face, config)]
        if valid_faces:
            gallery[name] = FeatureBatch.from_features(valid_faces)
    return gallery


def _fit_model(gallery: Mapping[str, FeatureBatch], config: Config, uses_background_model: bool) -> Model:
    thresholds = load_thresholds(config) if uses_background_model else _calibrate_thresholds(gallery, config)
    return Model.fit(gallery, {}, config, thresholds, is_whitened=uses_background_model)


def _calibrate_thresholds(gallery: Mapping[str, FeatureBatch], config: Config) -> Thresholds:
    """Return thresholds that are calibrated on `gallery` by cross-validation, with each fold's people as impostors.

    This is necessary without the background model, because the range of the scores then depends on the data set.
    """
    bundled_thresholds = load_thresholds(config, with_background_model=False)
    names = list(gallery)
    if len(names) < MIN_CALIBRATION_PEOPLE:
        return bundled_thresholds
    # The similarities do not depend on the classifier, so calibration uses the fast nearest-mean classifier.
    nearest_mean_config = replace(config, classifier="nearest-mean")
    impostor_scores = []
    for fold_index in range(CALIBRATION_FOLD_COUNT):
        impostor_names = names[fold_index::CALIBRATION_FOLD_COUNT]
        fold_gallery = {name: feature_batch for name, feature_batch in gallery.items() if name not in impostor_names}
        model = Model.fit(fold_gallery, {}, nearest_mean_config, bundled_thresholds, is_whitened=False)
        for name in impostor_names:
            _, similarities = model.score_batch(gallery[name])
            impostor_scores.append(similarities.max(axis=1))
    max_impostor_score = float(np.concatenate(impostor_scores).max())
    threshold_factor = CALIBRATION_MARGIN_FACTOR * max(max_impostor_score / SIMILARITY_THRESHOLD, 0.01)
    return [threshold_factor * threshold for threshold in bundled_thresholds]


def _count_same_cluster_probes(train_faces: Sequence[FaceFeatures], probes: Sequence[FaceFeatures]) -> int:
    """Return how many of one person's `probes` fall into a sample cluster that contains one of `train_faces`."""
    train_count = len(train_faces)
    clusters = cluster_samples(FeatureBatch.from_features([*train_faces, *probes]))
    train_clusters = [cluster for cluster in clusters if cluster[0] < train_count]
    return sum(face_index >= train_count for cluster in train_clusters for face_index in cluster)


def _match_probes(model: Model, probes: Sequence[FaceFeatures | None], config: Config) -> list[Match | None]:
    policy = DecisionPolicy(model.names, model.strangers, config)
    return [None if probe is None else policy.decide_match(model.score_face(probe)) for probe in probes]
