"""Tests of `evaluate`: data set preparation, the train/test split, accuracy on the ORL data set and the report."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from livefaces import Config, LivefacesError, evaluate, pretrained
from livefaces.evaluation.dataset import list_dataset_photos, load_orl_dataset, prepare_dataset
from livefaces.evaluation.metrics import EvaluationProtocol, evaluate_method
from livefaces.recognition.model import Model
from tests.support.program import run_livefaces
from tests.support.scenes import ADA, BEN, CY, STRANGER, render_portrait, render_scene, render_single_face, save_photo

TEXTBOOK_CONFIG = Config(features="pixels", normalization="none", energy=0.9)


@pytest.fixture(scope="module")
def orl_dataset():
    return prepare_dataset(load_orl_dataset(), detect=False, use_reference=True)


def evaluate_closed_set(dataset, config, repeats=1):
    evaluation_protocol = EvaluationProtocol(strangers=0, repeats=repeats)
    return evaluate_method(dataset.people, dataset.uses_background_model, config, evaluation_protocol)


@pytest.mark.parametrize(
    ("normalization", "classifier", "expected_components", "expected_accuracy"),
    [
        ("none", "nearest-neighbour", 71, 88.5),
        ("none", "k-nearest", 71, 88.0),
        ("equalize", "nearest-neighbour", 83, 87.5),
    ],
)
@pytest.mark.slow
def test_textbook_eigenfaces_reach_expected_accuracy_on_orl(
    orl_dataset, normalization, classifier, expected_components, expected_accuracy
):
    config = replace(TEXTBOOK_CONFIG, normalization=normalization, classifier=classifier)
    method_metrics = evaluate_closed_set(orl_dataset, config)
    assert method_metrics.components == expected_components
    assert method_metrics.percentages["accuracy"] == pytest.approx(expected_accuracy, abs=0.5)


@pytest.mark.slow
def test_thresholds_are_calibrated_on_dataset_without_background_model(orl_dataset):
    method_metrics = evaluate_method(orl_dataset.people, False, Config(features="pixels"), EvaluationProtocol())
    assert method_metrics.percentages["named"] >= 20
    assert method_metrics.percentages["wrong"] == 0
    assert method_metrics.percentages["strangers_named"] <= 1


@pytest.mark.slow
def test_mlp_and_default_method_reach_minimum_accuracy_on_orl(orl_dataset):
    assert not orl_dataset.uses_background_model
    mlp_config = replace(TEXTBOOK_CONFIG, classifier="network")
    assert evaluate_closed_set(orl_dataset, mlp_config, repeats=3).percentages["accuracy"] >= 90
    assert evaluate_closed_set(orl_dataset, Config()).percentages["accuracy"] >= 97.5


@pytest.mark.parametrize(("person", "is_training_person"), [(2, True), (BEN, False)])
@pytest.mark.slow
def test_re_encoded_training_photo_disables_background_model(tmp_path, person, is_training_person):
    for name, person_number in ("x", person), ("y", ADA):
        save_photo(tmp_path / name / "photo.png", render_single_face(person_number, 3))
    dataset = prepare_dataset(list_dataset_photos(tmp_path), detect=True, use_reference=True)
    assert (not dataset.uses_background_model) == is_training_person
    assert bool(dataset.notes) == is_training_person


@pytest.mark.parametrize("split", ["first", "random"])
def test_probes_are_never_used_for_training(monkeypatch, split):
    crops_by_person = {
        str(person): [(image, None) for image in pretrained.load_orl_photos(person)[:4]] for person in range(1, 6)
    }
    training_embeddings = set()
    probe_in_training_flags = []
    original_fit = Model.fit
    original_score_face = Model.score_face

    def record_training_embeddings(gallery, *arguments, **keywords):
        training_embeddings.clear()
        training_embeddings.update(embedding.tobytes() for batch in gallery.values() for embedding in batch.embeddings)
        return original_fit(gallery, *arguments, **keywords)

    def record_whether_probe_is_in_training_set(model, probe):
        probe_in_training_flags.append(probe.embedding.astype(np.float32).tobytes() in training_embeddings)
        return original_score_face(model, probe)

    monkeypatch.setattr(Model, "fit", record_training_embeddings)
    monkeypatch.setattr(Model, "score_face", record_whether_probe_is_in_training_set)
    evaluate_method(crops_by_person, False, Config(), EvaluationProtocol(split, repeats=2))
    assert probe_in_training_flags == [False] * 2 * (10 + 16)  # 2 repeats of 10 genuine and 16 impostor probes


@pytest.mark.slow
def test_html_report_is_self_contained_and_escapes_names(tmp_path):
    for name, person in ("Ada", ADA), ("<b>$x_$ 李", BEN), ("Cy", CY), ("Dee", STRANGER):
        for photo_index in range(4):
            pictured_person = ADA if photo_index == 3 else person  # mislabelled, so the report lists confused names
            image = pretrained.load_orl_photos(pictured_person)[photo_index + 2]
            save_photo(tmp_path / "people" / name / f"{photo_index}.png", image)
    evaluate_process = run_livefaces("evaluate", "people", "--json", "--report", "out")
    (method_metrics,) = json.loads(evaluate_process.stdout)["methods"]
    assert (method_metrics["accuracy"], method_metrics["known_faces"], method_metrics["stranger_faces"]) == (
        62.5,
        8,
        16,
    )
    assert evaluate_process.stderr.splitlines() == [f"Saved {Path('out/index.html')}"]  # no missing-font warnings
    report_html = Path("out/index.html").read_text("utf-8")
    assert "&lt;b&gt;$x_$ 李" in report_html
    assert "<b>" not in report_html
    assert [url[:14] for url in re.findall(r'(?:src|href)="([^"]*)', report_html)] == ["data:image/png"] * 4


@pytest.mark.slow
def test_notes_warn_when_probes_share_sample_cluster_with_training_faces(tmp_path):
    for photo_index in range(4):
        save_photo(
            tmp_path / f"gallery/Ada/{photo_index}.png", render_scene((render_portrait(ADA), 300 + photo_index, 240))
        )
    evaluate_stdout = run_livefaces("evaluate").stdout
    assert "2 of the 2 test faces come from the same occasion" in evaluate_stdout
    assert "says nothing about strangers" in evaluate_stdout
    for photo_index in 2, 3:
        dark_image = render_scene((render_portrait(ADA, photo_index), 300, 240)) // 3
        save_photo(tmp_path / f"gallery/Ada/{photo_index}.png", dark_image)
    assert "same occasion" not in run_livefaces("evaluate").stdout


@pytest.mark.slow
def test_compare_flag_prints_table_row_for_each_method(shared_gallery):
    evaluate_stdout = run_livefaces(
        "evaluate", shared_gallery, "--compare", "--no-reference", "--strangers", "0"
    ).stdout
    table_rows = evaluate_stdout.split("\n\n")[0].splitlines()[1:]
    assert len({row.split("  ")[0] for row in table_rows}) == 14


@pytest.mark.slow
def test_python_api_matches_command_json_and_does_not_overwrite_report(shared_gallery):
    evaluation = evaluate(str(shared_gallery), train=1, strangers=0)
    command_json = json.loads(
        run_livefaces("evaluate", shared_gallery, "--train", "1", "--strangers", "0", "--json").stdout
    )
    api_metrics = [method.figures | {"seconds": 0} for method in evaluation.methods]
    assert api_metrics == [command_json["methods"][0] | {"seconds": 0}]
    assert evaluation.notes == command_json["notes"]
    assert evaluation.methods[0].figures["known_faces"] > 0
    Path("mine.html").write_text("mine")
    with pytest.raises(LivefacesError, match="exists already"):
        evaluation.save("mine.html")


@pytest.mark.parametrize(
    ("option", "invalid_value"), [("split", "last"), ("repeats", 0), ("train", 0), ("strangers", -1), ("orl", True)]
)
def test_invalid_option_is_rejected_before_directory_is_read(option, invalid_value):
    with pytest.raises(LivefacesError, match=f"--{option}"):
        evaluate("missing", **{option: invalid_value})
