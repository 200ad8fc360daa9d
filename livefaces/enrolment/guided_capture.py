"""Guided enrolment from a live source: the prompts, the progress, and the reason why a frame yields no sample."""

import cv2

from livefaces.enrolment.sample import Sample, get_majority_advice
from livefaces.enrolment.sample_collector import SampleCollector, remove_clothing_detections
from livefaces.errors import SourceError
from livefaces.recognition.recogniser import Recogniser, select_primary_face
from livefaces.types import Face, Frame

PROMPTS = (
    "Look straight at the camera",
    "Turn your head a little to the left",
    "Now a little to the right",
    "Smile",
    "Move a little closer",
)
PROMPT_SECONDS = 3.0  # Time for the user to read a prompt and follow it.
SAMPLING_SECONDS = len(PROMPTS) * PROMPT_SECONDS - 1  # Samples are spaced over this period to cover every prompt.
LATE_SAMPLE_TIMEOUT_SECONDS = 3.0  # Time to wait for each missing sample after `SAMPLING_SECONDS`.
MAX_CAPTURE_SECONDS = 30.0  # Maximum duration of a capture in seconds, counted from the first sample.
FIRST_SAMPLE_TIMEOUT_SECONDS = 20.0
# Time between attempts to extract a sample, each of which takes about one frame interval.
RETRY_INTERVAL_SECONDS = 0.12
# Mean absolute difference in grey levels between consecutive crops. A person who sits still produces 2 or more.
MIN_CROP_DIFFERENCE = 1.0
MIN_VISIBLE_SECONDS = 2.0  # A face that is visible for less time may belong to a passer-by.
ADVICE_SAMPLE_COUNT = 3  # Number of most recent samples on which the lighting advice is based.


class GuidedCapture(SampleCollector):
    """A collector that prompts the user to pose. Call `process_frame` until `is_finished`, then `get_samples`."""

    def __init__(self, recogniser: Recogniser) -> None:
        super().__init__(recogniser.config.samples, RETRY_INTERVAL_SECONDS)
        self.target_count = recogniser.config.samples
        self.prompt = PROMPTS[0]
        self.hint = ""  # The reason why the last attempt yielded no sample.
        self.is_finished = False
        self._recogniser = recogniser
        self._start_time: float | None = None
        self._first_sample_time = 0.0
        self._last_sample_time = 0.0
        self._last_seen_time = 0.0

    @property
    def sample_count(self) -> int:
        return len(self.items)

    @property
    def advice(self) -> str:
        """The lighting advice for the latest samples, or an empty string if the lighting is good."""
        return get_majority_advice(self.items[-ADVICE_SAMPLE_COUNT:]) or ""

    def process_frame(self, frame: Frame, faces: list[Face]) -> None:
        """Capture a sample from `frame` if one is due, and update `prompt`, `hint` and `is_finished`."""
        self.advance_time(frame.time)
        if self.is_finished or not self.reserve_slot(frame.time):
            return
        try:
            self._capture_sample(frame, remove_clothing_detections(faces))
            self.hint = ""
        except SourceError as error:
            self.hint = str(error)
        self.is_finished = self.sample_count >= self.target_count

    def advance_time(self, time: float) -> None:
        """Update the prompt and check the timeouts at `time`. Call this directly while no frames arrive."""
        if self._start_time is None:
            self._start_time = time
        if self.sample_count:
            prompt_index = int((time - self._first_sample_time) / PROMPT_SECONDS)
            self.prompt = PROMPTS[min(prompt_index, len(PROMPTS) - 1)]
            sampling_end_time = self._first_sample_time + SAMPLING_SECONDS
            next_sample_deadline = max(sampling_end_time, self._last_sample_time) + LATE_SAMPLE_TIMEOUT_SECONDS
            capture_deadline = self._first_sample_time + MAX_CAPTURE_SECONDS
            self.is_finished |= time > min(next_sample_deadline, capture_deadline)
        else:
            self.is_finished |= time - self._start_time > FIRST_SAMPLE_TIMEOUT_SECONDS

    def get_samples(self) -> list[Sample]:
        """Return the samples. Raise SourceError if there are none, or too few from a face that was visible briefly."""
        is_incomplete = self.sample_count < self.target_count
        is_too_brief = self._last_seen_time - self._first_sample_time < MIN_VISIBLE_SECONDS
        if not self.sample_count or (is_incomplete and is_too_brief):
            raise SourceError(f"nothing was saved: {self.hint or 'the face was seen too briefly'}")
        return self.items

    def _select_face(self, faces: list[Face]) -> Face:
        """Return the face on the track of the last sample, or else the largest face, preferring moving ones."""
        tracked_faces = [face for face in faces if face.track == self.track]
        moving_faces = [face for face in faces if not face.is_picture]
        candidate_faces = tracked_faces or sorted(moving_faces or faces, key=lambda face: -face.box.width)
        return select_primary_face(candidate_faces, lambda face: face.box.width)

    def _capture_sample(self, frame: Frame, faces: list[Face]) -> None:
        """Add a sample from `frame` and schedule the next one. Raise SourceError if the frame yields none."""
        face = self._select_face(faces)
        sample = self.extract_candidate(frame, face, faces, self._recogniser)
        self._last_seen_time = frame.time
        if not self.sample_count:
            self._first_sample_time = frame.time
        elif cv2.absdiff(sample.crop, self.items[-1].crop).mean() < MIN_CROP_DIFFERENCE:
            raise SourceError("too like the last one, move a little")
        self.add_sample(sample, frame, face)
        self._last_sample_time = frame.time
        scheduled_time = self._first_sample_time + SAMPLING_SECONDS * self.sample_count / self.target_count
        self.next_due_time = max(scheduled_time, frame.time + 2 * RETRY_INTERVAL_SECONDS)
