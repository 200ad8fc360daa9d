"""Collect the appearances of people in one video, with the locations at which their faces were sampled."""

from collections.abc import Sequence
from threading import Event

import cv2
import numpy as np
from msgspec import Struct, field

from livefaces.batch.face_locations import FaceLocation, read_frames_at
from livefaces.detection.pose import Pose
from livefaces.detection.pyramid import Pyramid
from livefaces.enrolment.sample import HEAD_SCALE, SAMPLE_MARGIN_SCALE
from livefaces.enrolment.sample_collector import UniformSampler
from livefaces.media.images import encode_jpeg
from livefaces.outputs.base import Output, View
from livefaces.recognition.decision import FaceScores
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import normalize_mean_embeddings
from livefaces.tracking.visit import Visit, VisitEvent
from livefaces.types import Array, Face, Frame

# The most face samples to keep for one appearance. The samples are spread uniformly over its duration.
MAX_SAMPLES_PER_APPEARANCE = 12
# The initial minimum time between two samples of a face, because closer frames are nearly identical.
INITIAL_SAMPLE_INTERVAL_SECONDS = 0.15
# The size and JPEG quality of a face thumbnail in the report, which give a file of about 3 KB.
PORTRAIT_SIDE_PIXELS = 128
PORTRAIT_JPEG_QUALITY = 80


class Appearance(Struct):
    """One continuous presence of a person in a video, with `start` and `end` in seconds.

    For an unidentified person, `name` is None and `stranger` is the number of their cluster. Saved reports depend on
    the encoded field names.
    """

    name: str | None
    start: float
    end: float
    # The timestamps and poses at which the face was sampled. The list is empty for an identified person.
    face_locations: list[FaceLocation] = field(name="moments")
    stranger: int | None = None


class AppearanceFeatures(Struct, frozen=True):
    """The biometric data of an appearance. It is separate from `Appearance`, as it is saved only on request."""

    embedding: Array | None = None  # The face embedding; None in a completed appearance of a named person.
    portrait: bytes = b""  # A JPEG of the face, or empty if portraits were not requested.


class AppearanceCollector(Output):
    """An output that collects each visit with its features. It reuses the tracker's observations, so it is cheap."""

    def __init__(self, *, with_portraits: bool) -> None:
        self.completed_appearances: list[tuple[Appearance, AppearanceFeatures]] = []
        self._with_portraits = with_portraits
        # The sampler of face locations and features for each open visit, keyed by visit id.
        self._samplers: dict[str, UniformSampler[tuple[FaceLocation, AppearanceFeatures]]] = {}

    def on_frame(self, view: View) -> None:
        for face in view.faces:
            visit = view.visits.get(face.track)
            if visit and (self._with_portraits or not visit.name):
                self._sample_face(view, face, visit)

    def on_visit(self, event: VisitEvent) -> None:
        if event.kind == "leave":
            visit = event.visit
            visit_face_sampler = self._samplers.pop(visit.id, None)
            samples = visit_face_sampler.items if visit_face_sampler else []
            face_locations = [] if visit.name else [location for location, _ in samples]
            appearance = Appearance(visit.name, visit.start, visit.end, face_locations)
            pooled_features = _pool_features(appearance, [features for _, features in samples])
            self.completed_appearances.append((appearance, pooled_features))

    def _sample_face(self, view: View, face: Face, visit: Visit) -> None:
        """Add the location and features of `face` to the sampler of `visit`, if a sample is due."""
        if visit.id not in self._samplers:
            # A visit that is too short to be reported has no leave event, so the samplers of closed
            # visits are deleted whenever a new visit starts.
            self._samplers = {
                visit_id: visit_face_sampler
                for visit_id, visit_face_sampler in self._samplers.items()
                if view.visit_tracker.is_open(visit_id)
            }
            self._samplers[visit.id] = UniformSampler(MAX_SAMPLES_PER_APPEARANCE, INITIAL_SAMPLE_INTERVAL_SECONDS)
        frame = view.frame
        visit_face_sampler = self._samplers[visit.id]
        observation = view.tracker.get_latest_observation(face.track)
        if (
            observation.time != frame.time
            or (visit.name and not face.name)
            or not visit_face_sampler.reserve_slot(frame.time)
        ):
            return
        crop_box = face.box.scale_about_centre(SAMPLE_MARGIN_SCALE)
        neighbour_boxes = [
            neighbour.box
            for neighbour in view.faces
            if neighbour is not face and neighbour.box.compute_overlap(crop_box)
        ]
        portrait = _encode_portrait(frame, observation.pose) if self._with_portraits else b""
        features = AppearanceFeatures(_get_valid_embedding(observation.scores, view.tracker.recogniser), portrait)
        location = FaceLocation.from_frame(frame, observation.pose, neighbour_boxes)
        visit_face_sampler.add_item((location, features), frame.time)


def recompute_features(
    source: str, appearances: Sequence[Appearance], recogniser: Recogniser, stop_event: Event
) -> list[AppearanceFeatures]:
    """Recompute the embeddings of the strangers in `appearances` from the frames of `source` at their locations.

    If `stop_event` is set before the end, some embeddings are missing.
    """
    face_locations = [location for appearance in appearances for location in appearance.face_locations]
    features_by_location_id = {}
    for location, frame in read_frames_at(source, face_locations, recogniser.config, stop_event):
        _, scores = recogniser.crop_and_score(Pyramid(frame.grey), location.pose)
        features_by_location_id[id(location)] = AppearanceFeatures(_get_valid_embedding(scores, recogniser))
    pooled_features = []
    for appearance in appearances:
        sample_features = [
            features_by_location_id.get(id(location), AppearanceFeatures()) for location in appearance.face_locations
        ]
        pooled_features.append(_pool_features(appearance, sample_features))
    return pooled_features


def _get_valid_embedding(scores: FaceScores, recogniser: Recogniser) -> Array | None:
    """Return the embedding in `scores`, or None for a truncated or occluded face, which is not discriminative."""
    return None if recogniser.decision_policy.check_face_quality(scores) else scores.features.identity_embedding


def _pool_features(appearance: Appearance, samples: list[AppearanceFeatures]) -> AppearanceFeatures:
    """Return the mean embedding of `samples`, and the portrait of the sample that is most similar to that mean.

    The embedding is omitted if `appearance` has a name.
    """
    valid_samples = [sample for sample in samples if sample.embedding is not None]
    if not valid_samples:
        return samples[0] if samples else AppearanceFeatures()
    embeddings = [sample.embedding for sample in samples if sample.embedding is not None]
    mean_embedding = normalize_mean_embeddings(np.mean(embeddings, axis=0))
    similarities = [float(embedding @ mean_embedding) for embedding in embeddings]
    portrait = valid_samples[similarities.index(max(similarities))].portrait
    return AppearanceFeatures(None if appearance.name else mean_embedding, portrait)


def _encode_portrait(frame: Frame, pose: Pose) -> bytes:
    head_image = frame.image[pose.head_centred.box.scale_about_centre(HEAD_SCALE).slices]
    scale = PORTRAIT_SIDE_PIXELS / max(head_image.shape)
    resized_image = cv2.resize(head_image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return encode_jpeg(resized_image, PORTRAIT_JPEG_QUALITY)
