"""The `evaluate` function, which measures accuracy on labelled photos, and its result as a table or an HTML page."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

lazy import jinja2

from livefaces.config import ClassicFeatureType, ClassifierName, Config, Normalization
from livefaces.errors import LivefacesError, UsageError, format_count
from livefaces.evaluation.dataset import Dataset, list_dataset_photos, load_orl_dataset, prepare_dataset
from livefaces.evaluation.metrics import EvaluationProtocol, MethodResults, evaluate_method, generate_splits
from livefaces.outputs.paths import check_outputs
lazy from livefaces.evaluation.plots import render_report_plots

TABLE_HEADINGS = ["Method", "Components", "Accuracy", "Named", "Wrong", "Rejected", "Strangers named", "Time"]
MAX_LISTED_CONFUSIONS = 5
PLOTTED_COMPONENT_COUNTS = (2, 5, 10, 20, 40, 80, 160, 320)
# The ratio that (the model's PCA component count / a smaller count) must exceed for the smaller count to be plotted.
MIN_PLOTTED_COUNT_RATIO = 1.4


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`."""

    source: str  # the directory's path, or the name of the bundled data set
    notes: list[str]
    # The results of each evaluated method, with the configured method first. `figures` gives each one's metrics.
    methods: list[MethodResults] = field(repr=False)
    dataset: Dataset = field(repr=False)
    protocol: EvaluationProtocol

    @property
    def table(self) -> list[list[str]]:
        """A row of headings, followed by a row for each method."""
        return [TABLE_HEADINGS, *map(_format_table_row, self.methods)]

    @property
    def most_confused(self) -> str:
        """A sentence that lists the most frequent misidentifications of the configured method."""
        confusions = self.methods[0].confusions.most_common(MAX_LISTED_CONFUSIONS)
        if not confusions:
            return "Nobody was nearest to another person."
        descriptions = [
            f"{true_name} taken for {predicted_name} ({count})" for (true_name, predicted_name), count in confusions
        ]
        return f"Most confused: {', '.join(descriptions)}."

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a self-contained HTML report to `path`, with plots of the configured method."""
        report_path = Path(path)
        report_path.parent.mkdir(parents=True, exist_ok=True)
        check_outputs([report_path], [], overwrite)
        template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
        plots = render_report_plots(self.methods[0], self._measure_accuracy_by_component_count())
        report_path.write_text(template.render(evaluation=self, plots=plots), "utf-8", "replace")

    def _measure_accuracy_by_component_count(self) -> dict[int, float | None]:
        """Evaluate the configured method again with several numbers of components, and return each accuracy."""
        configured_results = self.methods[0]
        closed_set_protocol = replace(self.protocol, strangers=0, repeats=1)
        smaller_component_counts = [
            plotted_count
            for plotted_count in PLOTTED_COMPONENT_COUNTS
            if MIN_PLOTTED_COUNT_RATIO * plotted_count < configured_results.components
        ]
        accuracy_by_component_count = {}
        for component_count in [*smaller_component_counts, max(configured_results.components, 1)]:
            config = replace(configured_results.method, components=component_count)
            method_results = evaluate_method(
                self.dataset.people, self.dataset.uses_background_model, config, closed_set_protocol
            )
            accuracy_by_component_count[component_count] = method_results.percentages["accuracy"]
        return accuracy_by_component_count


def evaluate(
    folder: str | Path | None = None,
    config: Config | None = None,
    *,
    orl: bool = False,
    split: str = "first",
    train: int | None = None,
    strangers: int | None = None,
    repeats: int = 1,
    detect: bool = True,
    use_reference: bool = True,
    compare: bool = False,
) -> Evaluation:
    """Measure accuracy on `folder`, which has a subdirectory for each person and defaults to `config.gallery`.

    `orl` selects the bundled ORL faces instead. `EvaluationProtocol` describes `split`, `train`, `strangers` and
    `repeats`, and `prepare_dataset` describes `detect` and `use_reference`. `compare` adds the other classic methods.
    """
    if orl and folder:
        raise UsageError("give a folder or --orl, not both")
    config = config or Config()
    protocol = EvaluationProtocol(split, train, strangers, repeats)
    if orl:
        source = "The ORL faces"
        photos = load_orl_dataset()
    else:
        directory = Path(folder or config.gallery)
        source = str(directory)
        photos = list_dataset_photos(directory)
    dataset = prepare_dataset(photos, detect=detect, use_reference=use_reference)
    notes = _validate_and_describe_split(source, dataset, protocol, config.seed)

    method_configs = _list_comparison_configs(config) if compare else [config]
    method_results = [
        evaluate_method(dataset.people, dataset.uses_background_model, method_config, protocol)
        for method_config in method_configs
    ]
    if method_results[0].same_cluster_count:
        notes.append(_format_same_cluster_note(method_results[0]))
    return Evaluation(source, notes, method_results, dataset, protocol)


def _validate_and_describe_split(source: str, dataset: Dataset, protocol: EvaluationProtocol, seed: int) -> list[str]:
    """Return notes on the size and limitations of the first split of `dataset`. Raise an error if it is too small."""
    first_split = next(generate_splits(dataset.people, protocol, seed))
    person_count = len(first_split.train)
    training_photo_count = sum(map(len, first_split.train.values()))
    test_photo_count = sum(map(len, first_split.test.values()))
    if not (training_photo_count and test_photo_count):
        raise LivefacesError(
            f"{source}: too few faces ({training_photo_count} to train on, {test_photo_count} to test); "
            "add pictures until someone has at least two, and more than --train"
        )
    if (protocol.strangers or 0) >= person_count:
        raise UsageError(f"--strangers must be fewer than the {person_count} people, not {protocol.strangers}")

    people_text = format_count(person_count, "person", "people")
    notes = [
        f"{source}: {people_text}, {training_photo_count} pictures to train"
        f" and {test_photo_count} to test ({protocol.split} split)."
    ]
    undetected_count = sum(crop is None for crops in dataset.people.values() for crop in crops)
    if undetected_count:
        pictures_text = format_count(undetected_count, "picture")
        notes.append(f"No single face was found in {pictures_text}; in a test, that is a miss.")
    if not first_split.impostor_groups:
        notes.append("Nobody was held out, so this says nothing about strangers.")
    return notes + dataset.notes


def _format_same_cluster_note(results: MethodResults) -> str:
    return (
        f"{results.same_cluster_count} of the {len(results.genuine_matches)} test faces come from the same occasion "
        "as a training face, so they show only that someone is known again on that occasion. Another day is far "
        "harder: to measure it, add pictures from one, under names that sort last, and set --train to the number of "
        "the others."
    )


def _list_comparison_configs(config: Config) -> list[Config]:
    """Return `config`, followed by its variants with each classifier and each normalisation for each feature type."""
    configs = [config]
    for feature_type in get_args(ClassicFeatureType):
        base_config = replace(config, features=feature_type)
        configs += [replace(base_config, classifier=classifier) for classifier in get_args(ClassifierName)]
        configs += [replace(base_config, normalization=normalization) for normalization in get_args(Normalization)]
    return list(dict.fromkeys(configs))


def _format_table_row(results: MethodResults) -> list[str]:
    config = results.method
    method_name = f"{config.features}, {config.normalization}, {config.classifier}"
    formatted_percentages = ["-" if percent is None else f"{percent:.1f}%" for percent in results.percentages.values()]
    return [method_name, str(results.components), *formatted_percentages, f"{results.elapsed_seconds:.1f} s"]
