"""Tests of contrast normalisation and of the gradient and pixel descriptors."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from livefaces import pretrained
from livefaces.recognition.descriptors import (
    DESCRIPTOR_FUNCTIONS,
    FaceCrop,
    compute_gradient_descriptor,
    normalize_contrast,
)
from livefaces.recognition.recogniser import find_primary_face
from tests.support.scenes import ADA, render_single_face


def test_each_normalization_gives_expected_grey_level_distribution():
    face_image = pretrained.load_orl_photos(ADA)[0]
    standardized_image = normalize_contrast(face_image, "standardize")
    assert_allclose([standardized_image.mean(), standardized_image.std()], [0, 1], atol=1e-4)
    assert_allclose(np.percentile(normalize_contrast(face_image, "equalize"), [25, 50, 75]), [64, 128, 191], atol=4)
    assert_allclose(normalize_contrast(face_image, "none"), face_image)


@pytest.mark.parametrize("normalization", ["equalize", "standardize", "none"])
@pytest.mark.parametrize("feature_type", ["gradients", "pixels"])
def test_uniform_image_gives_finite_descriptor(feature_type, normalization):
    uniform_image = np.full((112, 92), 7, np.uint8)
    assert np.isfinite(DESCRIPTOR_FUNCTIONS[feature_type](FaceCrop(uniform_image, normalization))).all()


def test_gradient_descriptor_is_mirror_invariant():
    face_crop = find_primary_face(pretrained.load_detector(), render_single_face(ADA)[..., 0]).crop
    mirrored_descriptor = compute_gradient_descriptor(FaceCrop(cv2.flip(face_crop, 1)))
    assert mirrored_descriptor == pytest.approx(compute_gradient_descriptor(FaceCrop(face_crop)), abs=0.1)
