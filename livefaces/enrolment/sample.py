"""Gallery samples: face regions cropped from an image and checked, so that training is certain to accept them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np

from livefaces.detection.detector import SAME_FACE_OVERLAP
from livefaces.enrolment.lighting import get_lighting_advice
from livefaces.errors import SourceError, TruncatedFaceError
from livefaces.media.images import decode_grey_photo, encode_jpeg
from livefaces.outputs.drawing import blur_heads
from livefaces.recognition.feature_extractor import FaceFeatures
from livefaces.recognition.recogniser import Recogniser, find_primary_face
from livefaces.types import Array, Box, Image, to_grey

# Size of the saved region relative to the face box: the entire head, plus a margin for a later model to realign it.
SAMPLE_MARGIN_SCALE = 1.9
HEAD_SCALE = 1.5  # Size of a head, including hair and ears, relative to its face box.
MIN_FACE_PIXELS = 40  # The smallest face size that the detector scans for by default.
# Fraction of the face that a bystander's head may overlap; blurring that head would otherwise hide too much of it.
MAX_BYSTANDER_OVERLAP_FRACTION = 0.1
MIN_FACE_GREY_LEVEL = 30  # Minimum for the 90th percentile of the face's grey levels (0 to 255).
MIN_SHARPNESS = 0.68  # Minimum sharpness score. A small webcam face scores about 0.8, and a motion-blurred one 0.55.
# Fraction of samples that each outlier filter keeps. About one video sample in ten shows a blink, a hand or a fast
# movement.
INLIER_FRACTION = 0.9
LOW_QUALITY_FACE_MESSAGE = "the face is turned away, hidden or blurred"


@dataclass(frozen=True, eq=False)
class Sample:
    """One face image: the JPEG to save, and the aligned crop and features that training will compute from it."""

    jpeg: bytes
    crop: Image
    features: FaceFeatures
    advice: str | None = None  # How to improve the lighting, if it is poor.

    @property
    def tracking_embedding(self) -> Array:
        return self.features.tracking_embedding


def stack_tracking_embeddings(samples: Iterable[Sample | FaceFeatures]) -> Array:
    """Return the tracking embeddings of `samples` with shape (samples, dimensions), to compare within one capture."""
    return np.array([sample.tracking_embedding for sample in samples])


def get_sample_features(samples: Iterable[Sample]) -> list[FaceFeatures]:
    return [sample.features for sample in samples]


def get_majority_advice(samples: Sequence[Sample]) -> str | None:
    """Return the most common lighting advice of `samples`, which is None if good lighting is the most common."""
    return mode([sample.advice for sample in samples] or [None])


def encode_face_region(image: Image, face_box: Box, all_boxes: Iterable[Box]) -> bytes:
    """Return a JPEG of `face_box` and its margin.

    The other faces in `all_boxes` are blurred, because bystanders must never be written to disk.
    """
    region_box = _get_sample_region(image, face_box)
    region_image = image[region_box.slices].copy()
    bystander_boxes = [
        Box(box.x - region_box.x, box.y - region_box.y, box.width, box.height) for box in all_boxes if box != face_box
    ]
    blur_heads(region_image, bystander_boxes)
    return encode_jpeg(region_image)


def extract_sample(image: Image, face_box: Box, all_boxes: Iterable[Box], recogniser: Recogniser) -> Sample:
    """Return a sample of the face at `face_box`. Raise SourceError with the reason if its quality is too low."""
    bystander_boxes = [box for box in all_boxes if box != face_box]
    if max(face_box.width, face_box.height) < MIN_FACE_PIXELS:
        raise SourceError("the face is too small")
    if np.percentile(to_grey(image[face_box.slices]), 90) < MIN_FACE_GREY_LEVEL:
        raise SourceError("too dark")
    bystander_head_boxes = (box.scale_about_centre(HEAD_SCALE) for box in bystander_boxes)
    if any(head_box.compute_overlap(face_box) > MAX_BYSTANDER_OVERLAP_FRACTION for head_box in bystander_head_boxes):
        raise SourceError("another face is too close")
    jpeg = encode_face_region(image, face_box, bystander_boxes)

    # Decode the JPEG and detect the face again, exactly as training will.
    try:
        face_pose, aligned_crop, network_input = find_primary_face(recogniser.detector, decode_grey_photo(jpeg))
    except TruncatedFaceError:
        raise
    except SourceError:
        raise SourceError(LOW_QUALITY_FACE_MESSAGE) from None
    face_scores = recogniser.score_crop(aligned_crop, network_input)
    sample_region_box = _get_sample_region(image, face_box)
    redetected_box = face_pose._replace(x=face_pose.x + sample_region_box.x, y=face_pose.y + sample_region_box.y).box
    is_same_face = redetected_box.compute_overlap(face_box) > SAME_FACE_OVERLAP
    if not is_same_face or recogniser.decision_policy.check_face_quality(face_scores):
        raise SourceError(LOW_QUALITY_FACE_MESSAGE)
    if face_scores.features.sharpness < MIN_SHARPNESS:
        raise SourceError("blurred")
    return Sample(jpeg, aligned_crop, face_scores.features, get_lighting_advice(image, face_box))


def select_diverse_samples(samples: list[Sample], count: int) -> list[Sample]:
    """Return at most `count` of `samples`, in their original order, by farthest-point sampling.

    Selection starts with the most typical sample, and repeatedly adds the one least similar to those selected.
    """
    if len(samples) <= count:
        return samples
    samples_by_sharpness = sorted(samples, key=lambda sample: -sample.features.sharpness)
    # With one array as both operands, NumPy would use a symmetric BLAS routine that rounds differently.
    similarity_matrix = (
        stack_tracking_embeddings(samples_by_sharpness) @ stack_tracking_embeddings(samples_by_sharpness).T
    )

    # Exclude the blurriest samples and then the least typical ones: they differ because of defects, such as a hand.
    sharp_sample_count = max(int(len(samples_by_sharpness) * INLIER_FRACTION), count)
    mean_similarities = similarity_matrix[:sharp_sample_count].mean(axis=1)
    candidate_count = max(int(sharp_sample_count * INLIER_FRACTION), count)
    candidate_indices = np.argsort(-mean_similarities)[:candidate_count].tolist()

    selected_indices = [candidate_indices.pop(0)]
    while len(selected_indices) < count:
        max_similarity_to_selected = similarity_matrix[np.ix_(candidate_indices, selected_indices)].max(axis=1)
        selected_indices.append(candidate_indices.pop(int(max_similarity_to_selected.argmin())))
    selected_samples = {samples_by_sharpness[index] for index in selected_indices}
    return [sample for sample in samples if sample in selected_samples]


def _get_sample_region(image: Image, face_box: Box) -> Box:
    return face_box.scale_about_centre(SAMPLE_MARGIN_SCALE).clip_to_image(image)
