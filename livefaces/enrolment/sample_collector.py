"""Collection of one face's samples over time, for an enrolment, a recent visitor, the history or a report."""

from livefaces.detection.detector import SAME_FACE_OVERLAP
from livefaces.enrolment.sample import Sample, extract_sample, stack_tracking_embeddings
from livefaces.errors import SourceError
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import has_matching_pair, passes_continuity_threshold, passes_reid_threshold
from livefaces.types import Array, Face, Frame


def remove_clothing_detections(faces: list[Face]) -> list[Face]:
    """Return `faces` without prints on clothing: detections that fail the quality check on a valid face's chest."""
    valid_faces = [face for face in faces if face.match.rejected not in ("reconstruction", "first-component")]
    chest_boxes = [face.box.get_region_below(1, 2) for face in valid_faces]
    return [
        face
        for face in faces
        if face in valid_faces
        or all(chest_box.compute_overlap(face.box) < SAME_FACE_OVERLAP for chest_box in chest_boxes)
    ]


class UniformSampler[T]:
    """A buffer of at most `capacity` items, evenly spaced over a period whose length is not known in advance.

    On overflow it drops every second item and doubles the interval. Times are frame timestamps in seconds.
    """

    def __init__(self, capacity: int, interval_seconds: float = 0.0) -> None:
        self.items: list[T] = []
        self.capacity = capacity
        self.interval_seconds = interval_seconds
        self.next_due_time = 0.0
        self._first_item_time = 0.0

    def reserve_slot(self, time: float) -> bool:
        """Return whether an item is due at `time`. If it is, the next one becomes due `interval_seconds` later."""
        is_due = time >= self.next_due_time
        if is_due:
            self.next_due_time = time + self.interval_seconds
        return is_due

    def add_item(self, item: T, time: float) -> None:
        if not self.items:
            self._first_item_time = time
        self.items.append(item)
        if len(self.items) > self.capacity:
            self.interval_seconds = 2 * (time - self._first_item_time) / (len(self.items) - 1)
            self.items = self.items[::2]
            self.next_due_time = time + self.interval_seconds


class SampleCollector(UniformSampler[Sample]):
    """A sampler for the face samples of one person. It rejects faces that do not match its earlier samples."""

    track: int | None = None  # The track id of the most recent sample.

    @property
    def tracking_embeddings(self) -> Array:
        return stack_tracking_embeddings(self.items)

    def extract_candidate(self, frame: Frame, face: Face, faces: list[Face], recogniser: Recogniser) -> Sample:
        """Return a sample of `face` without adding it. `faces` holds all faces in `frame`.

        Raise SourceError if the sample's quality is too low, or if it shows a different person.
        """
        all_face_boxes = [frame_face.box for frame_face in faces]
        sample = extract_sample(frame.image, face.box, all_face_boxes, recogniser)
        if self.items and not self._matches_collected_samples(sample, is_same_track=face.track == self.track):
            raise SourceError("this does not look like the same person")
        return sample

    def add_sample(self, sample: Sample, frame: Frame, face: Face) -> None:
        self.add_item(sample, frame.time)
        self.track = face.track

    def is_same_person(self, other_collector: SampleCollector) -> bool:
        """Return whether both collectors have samples, and their embeddings are similar enough for one person."""
        if not self.items or not other_collector.items:
            return False
        return passes_reid_threshold(self.tracking_embeddings, other_collector.tracking_embeddings)

    def _matches_collected_samples(self, sample: Sample, is_same_track: bool) -> bool:
        """Return whether `sample` shows the person collected so far.

        A sample from the same face track needs a lower embedding similarity than a sample from a new track.
        """
        collected_embeddings = self.tracking_embeddings
        new_embedding = stack_tracking_embeddings([sample])
        return (
            (is_same_track and passes_continuity_threshold(collected_embeddings, new_embedding))
            or passes_reid_threshold(collected_embeddings, new_embedding)
            or has_matching_pair(collected_embeddings, new_embedding)
        )
