"""Tests of identification in single images: scoring, the decision policy and duplicate resolution."""

import shutil
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefaces import Config, LivefacesError, Match, People, Pipeline, pretrained
from livefaces.recognition.decision import DecisionPolicy
from livefaces.recognition.duplicates import resolve_duplicate_identities
from livefaces.recognition.recogniser import find_primary_face
from livefaces.recognition.thresholds import SIMILARITY_THRESHOLD
from tests.support.scenes import ADA, BEN, CY, STRANGER, render_portrait, render_scene, render_single_face, save_photo


def match_single_face(pipeline, image):
    (face,) = pipeline.identify(image)
    return face.match


def render_aligned_crop(person):
    return find_primary_face(pretrained.load_detector(), render_single_face(person)[..., 0]).crop


def create_policy(recogniser, **settings):
    return DecisionPolicy(recogniser.model.names, [], Config(**settings))


def test_held_out_photos_are_named_and_impostors_are_rejected(pipeline):
    predicted_names_by_person = {
        person: [match_single_face(pipeline, image).name for image in pretrained.load_orl_photos(person)[5:]]
        for person in pretrained.DEMO_PEOPLE
    }
    assert predicted_names_by_person == {ADA: ["Ada"] * 5, BEN: ["Ben"] * 5, CY: [None] * 5, STRANGER: [None] * 5}


@pytest.mark.parametrize(("face_size", "roll_degrees"), [(130, 25), (130, -25), (40, 0), (380, 0)])
def test_rotated_small_and_large_faces_are_named(pipeline, face_size, roll_degrees):
    (face,) = pipeline.identify(
        render_scene((render_portrait(ADA, size=face_size, roll_degrees=roll_degrees), 300, 230))
    )
    assert face.name == "Ada"
    assert face.box.centre == pytest.approx((300, 230), abs=face_size / 4)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (480, 640)])
def test_noise_image_has_no_faces(pipeline, shape):
    assert pipeline.identify(np.random.default_rng(0).integers(0, 256, shape, np.uint8)) == []


def test_empty_gallery_rejects_face_without_nearest_person(tmp_path):
    match = match_single_face(Pipeline.from_gallery(tmp_path), render_single_face(ADA))
    assert (match.name, match.nearest, match.distance, match.rejected) == (None, None, None, "distance")


def test_single_photo_gallery_names_its_person_and_rejects_impostors(tmp_path):
    save_photo(tmp_path / "g/Ada/only.png", render_single_face(ADA, 0))
    pipeline = Pipeline.from_gallery("g")
    predicted_names = [
        match_single_face(pipeline, render_single_face(person)).name for person in pretrained.DEMO_PEOPLE
    ]
    assert predicted_names == ["Ada", None, None, None]


def test_duplicate_samples_do_not_change_distance(tmp_path):
    save_photo(tmp_path / "one/Ada/only.png", render_single_face(ADA, 0))
    for copy_index in range(12):
        save_photo(tmp_path / f"many/Ada/{copy_index}.png", render_single_face(ADA, 0))
    single_sample_match = match_single_face(Pipeline.from_gallery("one"), render_single_face(ADA))
    duplicated_sample_match = match_single_face(Pipeline.from_gallery("many"), render_single_face(ADA))
    assert single_sample_match.distance == pytest.approx(duplicated_sample_match.distance, abs=1e-3)


def test_person_from_background_model_training_set_can_be_enrolled(tmp_path):
    for photo_index, image in enumerate(pretrained.load_orl_photos(2)[:5]):
        save_photo(tmp_path / f"g/Two/{photo_index}.png", image)
    assert match_single_face(Pipeline.from_gallery("g"), pretrained.load_orl_photos(2)[7]).name == "Two"


def test_face_equally_similar_to_two_people_is_ambiguous(gallery):
    shutil.copytree(gallery / "Ada", gallery / "Twin")
    assert match_single_face(Pipeline.from_gallery(gallery), render_single_face(ADA)).rejected == "ambiguous"


def test_two_faces_in_one_image_share_name_only_if_they_are_reflections(pipeline):
    duplicated_face_image = render_scene((render_portrait(ADA), 160, 240), (render_portrait(ADA), 480, 240))
    assert [face.name for face in pipeline.identify(duplicated_face_image)] == ["Ada"] * 2
    lookalike_matches = [Match("Ada", 0.7, 0.1, None)] * 2
    resolved_matches = resolve_duplicate_identities(lookalike_matches, np.eye(2))
    assert [match.rejected for match in resolved_matches] == ["ambiguous"] * 2


@given(st.lists(st.tuples(st.sampled_from(["Ada", "Ben", "Cy"]), st.floats(0, 0.85)), max_size=6))
def test_duplicate_name_is_kept_by_at_most_the_nearest_face(names_and_distances):
    matches = [Match(name, distance, 0.1, None) for name, distance in names_and_distances]
    resolved_matches = resolve_duplicate_identities(matches, np.eye(len(matches)))
    accepted_matches = [match for match in resolved_matches if match.name]
    accepted_names = {match.name for match in accepted_matches}
    assert len(accepted_names) == len(accepted_matches)
    for match in accepted_matches:
        assert match.distance == min(distance for name, distance in names_and_distances if name == match.name)
    name_counts = Counter(name for name, _ in names_and_distances)
    assert {name for name, face_count in name_counts.items() if face_count == 1} <= accepted_names


@pytest.mark.parametrize("occluded_region", [np.s_[:, :46], np.s_[:, 46:], np.s_[:56], np.s_[60:]], ids=str)
@pytest.mark.parametrize("noise_sigma", [2, 40])
def test_half_occluded_face_fails_reconstruction_check(recogniser, occluded_region, noise_sigma):
    face_crop = render_aligned_crop(ADA)
    assert recogniser.decision_policy.decide_match(recogniser.score_crop(face_crop)).name == "Ada"
    noise_patch = np.random.default_rng(0).normal(150, noise_sigma, face_crop[occluded_region].shape)
    face_crop[occluded_region] = cv2.blur(noise_patch, (3, 3))
    assert recogniser.decision_policy.decide_match(recogniser.score_crop(face_crop)).rejected == "reconstruction"


@pytest.mark.parametrize("face_test", ["reconstruction", "first-component"])
def test_truncated_face_is_rejected_as_probe_and_as_sample(gallery, face_test):
    config = Config(face_test=face_test)
    truncated_image = np.ascontiguousarray(render_single_face(ADA, 0)[:, :335])
    assert match_single_face(Pipeline.from_gallery(gallery, config), truncated_image).rejected == face_test
    with pytest.raises(LivefacesError, match="cut off"):
        People(gallery, config).enrol("Ada", truncated_image)
    photo_path = save_photo(gallery / "Ada/cut.png", truncated_image)
    assert "cut off" in People(gallery, config).list()[0].pictures[photo_path]


def test_masked_gallery_photo_is_excluded_from_training(gallery):
    masked_image = render_single_face(ADA)
    # Cover the nose and mouth with a bright rectangle, to simulate a face mask.
    masked_image[256:350, 250:390] = 200
    photo_path = save_photo(gallery / "Cy/mask.png", masked_image)
    assert "not a whole face" in People(gallery).list()[2].pictures[photo_path]
    assert Pipeline.from_gallery(gallery).recogniser.model.names == ["Ada", "Ben"]


def test_first_component_check_rejects_inverted_image(recogniser):
    face_crop = render_aligned_crop(ADA)
    decision_policy = create_policy(recogniser, face_test="first-component")
    assert decision_policy.decide_match(recogniser.score_crop(face_crop)).rejected is None
    assert decision_policy.decide_match(recogniser.score_crop(255 - face_crop)).rejected == "first-component"


def test_strictness_sets_threshold_and_max_distance_overrides_it(recogniser):
    max_distances = [
        create_policy(recogniser, strictness=strictness).max_distance for strictness in ("strict", "normal", "lenient")
    ]
    assert max_distances == pytest.approx([0.82, 0.85, 0.8725])
    assert create_policy(recogniser, strictness="strict", max_distance=0.5).max_distance == 0.5


def test_known_stranger_makes_match_ambiguous_only_if_similar(recogniser):
    decision_policy = DecisionPolicy(["Ada"], ["id"], Config())
    face_scores = replace(recogniser.score_crop(render_aligned_crop(ADA)), predicted_index=0)

    similar_stranger_scores = replace(face_scores, similarities=np.array([0.2, 0.3]))
    assert decision_policy.decide_match(similar_stranger_scores).rejected == "ambiguous"
    assert decision_policy.match_known_stranger(similar_stranger_scores) == "id"

    dissimilar_stranger_scores = replace(face_scores, similarities=np.array([0.2, 0.1]))
    assert decision_policy.decide_match(dissimilar_stranger_scores).name == "Ada"
    assert decision_policy.match_known_stranger(dissimilar_stranger_scores) is None


def test_blurred_impostor_is_rejected(pipeline):
    for person in CY, STRANGER:
        assert match_single_face(pipeline, cv2.GaussianBlur(render_single_face(person), (0, 0), 3)).name is None


@pytest.mark.parametrize("normalization", ["equalize", "standardize", "none"])
def test_pixel_features_name_enrolled_person_and_reject_impostors(gallery, normalization):
    pipeline = Pipeline.from_gallery(gallery, Config(features="pixels", normalization=normalization))
    predicted_names = [match_single_face(pipeline, render_single_face(person)).name for person in (ADA, CY, STRANGER)]
    assert predicted_names == ["Ada", None, None]


@pytest.mark.parametrize(
    ("features", "threshold_fraction", "expected_guess"),
    [("gradients", 0.85, None), ("gradients", 0.9, "Ada"), ("deep", 0.9, None), ("deep", 0.95, "Ada")],
)
def test_guess_needs_most_of_the_threshold(recogniser, features, threshold_fraction, expected_guess):
    similarities = np.array([threshold_fraction * SIMILARITY_THRESHOLD])
    face_scores = replace(recogniser.score_crop(render_aligned_crop(ADA)), predicted_index=0, similarities=similarities)
    config = Config(features=features, deep_model="weights.dat")
    match = DecisionPolicy(["Ada"], [], config).decide_match(face_scores)
    assert (match.name, match.guess) == (None, expected_guess)
