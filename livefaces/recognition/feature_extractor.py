"""Extraction of a face's gallery-independent features. Only this module branches on how a feature type is computed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from livefaces.config import Config
from livefaces.recognition.background_model import BackgroundModel
from livefaces.recognition.descriptors import DESCRIPTOR_FUNCTIONS, FaceCrop, reweight_gradient_descriptor
from livefaces.recognition.dlib_resnet import DlibResNet
from livefaces.recognition.eigenfaces import l2_normalize
from livefaces.recognition.quality import compute_exposure, compute_lighting, compute_sharpness
from livefaces.types import Array, Image

# The exponential decay rate of a face's weight with its highest similarity to the people in the background model. The
# weight is needed because the deep model gives similar embeddings to people of the same origin and age.
DISTINCTIVENESS_DECAY_RATE = 0.7
# The factor on deep embeddings that makes `similarity.REID_THRESHOLD` valid for them too.
DEEP_IDENTITY_EMBEDDING_SCALE = 0.84
# The median grey level to which the deep model's input is scaled, because the model is less accurate on dark images.
NETWORK_INPUT_MEDIAN_GREY_LEVEL = 140


class FaceFeatures(NamedTuple):
    """The embeddings and quality measurements of one face."""

    embedding: Array  # the configured method's embedding, from which the gallery's eigenfaces are computed
    tracking_embedding: Array  # the default method's embedding, which is fast and adequate for frame-to-frame matching
    lighting: Array  # the lighting pattern, as a unit vector
    exposure: Array
    sharpness: float
    distinctiveness: float = 1.0  # the factor on every similarity to this face; lower for a common-looking face
    reconstruction_error: float = 0.0
    first_component: float = 1.0
    is_deep: bool = False  # whether `embedding` comes from the deep model

    @property
    def identity_embedding(self) -> Array:
        """The embedding with which the `similarity` module compares faces across days, without a gallery."""
        if self.is_deep:
            return DEEP_IDENTITY_EMBEDDING_SCALE * self.distinctiveness * self.embedding
        return self.tracking_embedding


class FeatureBatch(NamedTuple):
    """The features of several faces, with one array row per face. The fields match the first six of `FaceFeatures`."""

    embeddings: Array
    tracking_embeddings: Array
    lighting: Array
    exposure: Array
    sharpness: Array
    distinctiveness: Array

    @classmethod
    def from_features(cls, face_features: Iterable[FaceFeatures]) -> FeatureBatch:
        field_columns = list(zip(*face_features, strict=True))[: len(cls._fields)]
        return cls(*(np.array(field_values, np.float32) for field_values in field_columns))


@dataclass(frozen=True)
class FeatureExtractor:
    """The converter from aligned crops to `FaceFeatures`, for gallery samples and probe faces alike."""

    background_model: BackgroundModel | None  # None in evaluations that must be independent of its training data
    config: Config
    network: DlibResNet | None = None  # the deep embedding network, or None unless the config has `features: deep`

    def extract_features(self, crop: Image, network_input: Image | None = None) -> FaceFeatures:
        """Return the features of the aligned grey `crop`. Only `features: deep` requires `network_input`."""
        if self.background_model is None:
            descriptor = DESCRIPTOR_FUNCTIONS[self.config.features](FaceCrop(crop, self.config.normalization))
            return FaceFeatures(
                embedding=descriptor,
                tracking_embedding=l2_normalize(descriptor),
                lighting=np.zeros(1),
                exposure=np.zeros(1),
                sharpness=1,
            )
        return self.add_embedding(crop, self.extract_cacheable_features(crop, network_input))

    def extract_cacheable_features(self, crop: Image, network_input: Image | None) -> FaceFeatures:
        """Return the features of `crop` that are slow to compute, for `add_embedding` to complete.

        The `embedding` field holds the network's raw output for `network_input`, or is empty without a network.
        """
        assert self.background_model
        face_crop = FaceCrop(crop)
        validator = self.background_model.face_validator
        if self.network is None:
            raw_embedding = np.empty(0)
        else:
            raw_embedding = self.network.compute_embedding(normalize_brightness(network_input))
        return FaceFeatures(
            embedding=raw_embedding,
            tracking_embedding=_compute_whitened_embedding(face_crop, "gradients", self.background_model),
            lighting=l2_normalize(compute_lighting(face_crop) - self.background_model.mean_lighting),
            exposure=compute_exposure(crop),
            sharpness=compute_sharpness(crop),
            reconstruction_error=validator.compute_reconstruction_error(face_crop),
            first_component=validator.project_on_first_component(face_crop),
        )

    def add_embedding(self, crop: Image, cacheable_features: FaceFeatures) -> FaceFeatures:
        """Return `cacheable_features` with the embedding of `crop` by the configured method."""
        assert self.background_model
        feature_type = self.config.features
        normalization = self.config.normalization
        if feature_type == "deep":
            whitening = self.background_model.get_whitening(feature_type, "none")
            embedding = l2_normalize(whitening.whiten(cacheable_features.embedding))
            max_background_similarity = (self.background_model.deep_cluster_means @ embedding).max()
            distinctiveness = float(np.exp(-DISTINCTIVENESS_DECAY_RATE * max_background_similarity))
            return cacheable_features._replace(embedding=embedding, distinctiveness=distinctiveness, is_deep=True)
        if feature_type == "gradients" and normalization == "equalize":
            return cacheable_features._replace(embedding=cacheable_features.tracking_embedding)
        embedding = _compute_whitened_embedding(FaceCrop(crop, normalization), feature_type, self.background_model)
        return cacheable_features._replace(embedding=embedding)


def normalize_brightness(network_input: Image | None) -> Image:
    """Return `network_input` scaled so that the median of its face region is NETWORK_INPUT_MEDIAN_GREY_LEVEL."""
    assert network_input is not None, "network_input is required for `features: deep`"
    median_grey_level = float(np.median(network_input[35:120:2, 40:110:2]))
    return cv2.convertScaleAbs(network_input, alpha=NETWORK_INPUT_MEDIAN_GREY_LEVEL / max(median_grey_level, 1))


def _compute_whitened_embedding(crop: FaceCrop, feature_type: str, background_model: BackgroundModel) -> Array:
    whitening = background_model.get_whitening(feature_type, crop.normalization)
    descriptor = whitening.whiten(DESCRIPTOR_FUNCTIONS[feature_type](crop))
    if feature_type == "gradients":
        descriptor = reweight_gradient_descriptor(descriptor)
    return l2_normalize(descriptor)
