"""Tests of the ResNet behind the `features: deep` setting: agreement with dlib, end-to-end use and weight loading."""

import bz2
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

from livefaces import Batch, Config, LivefacesError, People, Pipeline, compare, evaluate, explain, pretrained
from livefaces.recognition.dlib_resnet import DlibResNet
from tests.support.program import run_livefaces
from tests.support.scenes import ADA, BEN, CY, STRANGER, render_single_face

NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (150, 150), np.uint8)
NETWORK_INPUTS = {
    "noise": NOISE_IMAGE,
    "blobs": cv2.resize(NOISE_IMAGE[:10, :10], (150, 150), interpolation=cv2.INTER_CUBIC),
    "ramp": np.add.outer(np.arange(150), np.arange(150) // 2).astype(np.uint8),
    "black": np.zeros((150, 150), np.uint8),
    "white": np.full((150, 150), 255, np.uint8),
}


@pytest.fixture(scope="module")
def weights_path():
    # `find_spec` avoids importing face_recognition_models, which needs the removed `pkg_resources` module.
    package_spec = find_spec("face_recognition_models")
    if package_spec is None:
        pytest.skip("needs the weights file from the face-recognition-models package")
    return Path(package_spec.origin).parent / "models" / "dlib_face_recognition_resnet_model_v1.dat"


@pytest.fixture(scope="module")
def network(weights_path):
    return DlibResNet(weights_path.read_bytes())


@pytest.fixture(scope="module")
def dlib_network(weights_path):
    dlib = pytest.importorskip("dlib", reason="the comparison needs the dlib-bin package")
    return dlib.face_recognition_model_v1(str(weights_path))


@pytest.fixture
def deep_config(weights_path):
    return Config(features="deep", deep_model=str(weights_path))


@pytest.mark.parametrize("input_name", NETWORK_INPUTS)
def test_embedding_matches_dlib(network, dlib_network, input_name):
    image = NETWORK_INPUTS[input_name]
    expected_embedding = np.array(
        dlib_network.compute_face_descriptor(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)), np.float32
    )
    np.testing.assert_allclose(network.compute_embedding(image), expected_embedding, atol=1e-5, strict=True)


def test_network_is_thread_safe(network):
    input_images = list(NETWORK_INPUTS.values())
    serial_embeddings = [network.compute_embedding(image) for image in input_images]
    with ThreadPoolExecutor(4) as thread_pool:
        concurrent_embeddings = list(thread_pool.map(network.compute_embedding, input_images * 3))
    np.testing.assert_allclose(concurrent_embeddings, serial_embeddings * 3, atol=1e-6)


def test_switching_features_needs_no_enrolment_and_embeds_each_sample_once(gallery, deep_config, monkeypatch):
    Pipeline.from_gallery(gallery)
    embedding_calls = []
    original_compute_embedding = DlibResNet.compute_embedding

    def record_embedding_call(*arguments):
        embedding_calls.append(arguments)
        return original_compute_embedding(*arguments)

    monkeypatch.setattr(DlibResNet, "compute_embedding", record_embedding_call)
    for config in deep_config, Config(), deep_config:
        pipeline = Pipeline.from_gallery(gallery, config)
    assert len(embedding_calls) == 10
    predicted_names = [pipeline.identify(render_single_face(person, 7))[0].name for person in (ADA, BEN, CY, STRANGER)]
    assert predicted_names == ["Ada", "Ben", None, None]


@pytest.mark.slow
def test_deep_features_support_enrolment_batch_compare_evaluate_and_explain(gallery, deep_config, clip_path):
    people = People(gallery, deep_config)
    assert people.enrol("Ada", render_single_face(ADA, 8)).added == 1
    assert "looks like Ben" in people.enrol("Cy", render_single_face(BEN, 8)).question.text
    assert "different people" in people.merge("Ben", into="Ada").question.text
    assert people.add_stranger(render_single_face(STRANGER, 0)).added == 1
    assert "known stranger" in people.enrol("Dee", render_single_face(STRANGER, 1)).question.text

    (processed_video,) = Batch([clip_path]).run(Pipeline.from_gallery(gallery, deep_config))
    assert sorted(visit.label for visit in processed_video.visits) == ["Ada", "Unknown (Stranger 1)"]

    assert compare(render_single_face(CY, 0), render_single_face(CY, 9), deep_config).is_same
    assert not compare(render_single_face(CY), render_single_face(BEN), deep_config).is_same
    assert evaluate(gallery, deep_config).methods[0].percentages["accuracy"] == 100
    explain(people, render_single_face(ADA, 9)).save("why.png")
    assert Path("why.png").stat().st_size > 10_000


@pytest.mark.slow
def test_bzip2_compressed_weights_give_same_embedding(weights_path, network):
    Path("net.dat.bz2").write_bytes(bz2.compress(weights_path.read_bytes(), 1))
    loaded_network = pretrained.load_deep_model("net.dat.bz2")
    np.testing.assert_array_equal(loaded_network.compute_embedding(NOISE_IMAGE), network.compute_embedding(NOISE_IMAGE))


@pytest.mark.parametrize(
    ("file_name", "content", "expected_reason"),
    [
        ("missing.dat", None, "No such file"),
        ("other.dat", b"weights", "cut short, or not dlib"),
        ("cut.dat.bz2", bz2.compress(bytes(10**6))[:30], "damaged or cut short"),
        ("page.dat.bz2", b"<html>", "damaged or cut short"),
    ],
)
def test_invalid_weights_file_raises_error_with_path_and_reason(gallery, file_name, content, expected_reason):
    if content:
        Path(file_name).write_bytes(content)
    with pytest.raises(LivefacesError, match=f"deep_model {file_name}: {expected_reason}"):
        Pipeline.from_gallery(gallery, Config(features="deep", deep_model=file_name))


def test_doctor_reports_missing_weights_file():
    Path("config.yaml").write_text("features: deep\ndeep_model: net.dat")
    assert "deep_model net.dat: No such file" in run_livefaces("doctor", expected_exit_code=1).stdout
