"""Gallery changes made during a running session: guided enrolment, and naming a face that is in view."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from livefaces.enrolment.edit import Cancellation
from livefaces.enrolment.enroller import Enroller, Enrolment
from livefaces.enrolment.guided_capture import GuidedCapture
from livefaces.enrolment.outcome import Keep, Outcome, Question, SampleSet
from livefaces.errors import LivefacesError, format_error
from livefaces.outputs.base import Output, SourceEvent, View
from livefaces.tracking.visit import Origin
from livefaces.types import Face

OUTCOME_DISPLAY_SECONDS = 6.0
# Display time of the success message in seconds, from when the newly enrolled person is first recognised.
SUCCESS_DISPLAY_SECONDS = 3.0
# An enrolment that ends with less than this fraction of the target sample count is reported as cut short.
MIN_COMPLETE_FRACTION = 0.5
LATE_CANCEL_NOTE = "The request to cancel came too late; undo this change to take it back"

type SaveAction = Callable[[Cancellation], Outcome]


@dataclass(frozen=True)
class EnrolmentStatus:
    """The progress of a live enrolment. The HTTP API sends these fields under the same names."""

    state: Literal["idle", "collecting", "saving", "confirm", "saved", "failed"]
    message: str = ""
    hint: str = ""  # The reason why no sample is currently being captured.
    taken: int = 0
    wanted: int = 0
    id: str = ""  # Random id of the enrolment attempt.
    name: str = ""  # Name of the person being enrolled.
    camera: str | None = None
    is_partial: bool = False  # Whether the enrolment ended early, and saved fewer samples than the target.
    track: int | None = None  # Track id of the face from which the samples are captured.
    advice: str = ""  # Advice for the user on how to improve the lighting.
    notes: Sequence[str] = ()  # Advice and side effects, copied from `Outcome.notes`.
    is_recognised: bool = False  # Whether the camera has recognised the person since the samples were saved.
    change_id: int | None = None  # Id of the saved change, with which the enrolment can be undone.

    @property
    def is_active(self) -> bool:
        return self.state in ("collecting", "saving", "confirm")


@dataclass(eq=False)
class _EnrolmentAttempt:
    """The mutable state of one enrolment."""

    status: EnrolmentStatus
    keep: Keep | None
    capture: GuidedCapture | None  # The capture holds the face images, so it is set to None when collection ends.
    cancellation: Cancellation = field(default_factory=Cancellation)
    is_cancel_late: bool = False
    interruption: str = ""  # The reason why the video source stopped delivering frames.
    save_thread: threading.Thread | None = None
    question_id: str = ""
    # The final outcome or error. An outcome that awaits confirmation is never stored, because its face images
    # would stay in memory after the confirmation prompt expires.
    result: Outcome | LivefacesError | None = None
    display_deadline: float = 0.0

    def build_enrolment(self, capture: GuidedCapture) -> Enrolment:
        name = self.status.name
        incomplete_enrolment_message = ""
        if capture.sample_count < capture.target_count * (1 if self.interruption else MIN_COMPLETE_FRACTION):
            reason = self.interruption or capture.hint or "time ran out"
            incomplete_enrolment_message = (
                f"Cut short ({reason}): saved only {capture.sample_count} of {capture.target_count} samples of {name}. "
                "Enrol them again to add more"
            )
        sample_sets = [SampleSet("view", capture.get_samples())]
        return Enrolment(name, sample_sets, partial_message=incomplete_enrolment_message, is_name_confirmed=True)


class LiveEnrolment(Output):
    """Enrolment from a session's live frames, controlled from any thread by key presses or HTTP requests.

    `confirm` and `cancel` take the id from the status that the user saw, and refuse a stale one.
    """

    def __init__(self, enroller: Enroller) -> None:
        self._enroller = enroller
        self._confirmations = enroller.confirmations
        self._attempt: _EnrolmentAttempt | None = None
        self._lock = threading.RLock()

    @property
    def last_status(self) -> EnrolmentStatus:
        """The status of the last enrolment, however long ago it ended."""
        with self._lock:
            attempt = self._attempt
            if not attempt or (attempt.status.state == "confirm" and not self.question):
                return EnrolmentStatus("idle")
            return attempt.status

    @property
    def status(self) -> EnrolmentStatus:
        """The current status: `last_status`, or idle once the outcome's display time has passed."""
        with self._lock:
            status = self.last_status
            is_outcome_displayed = self._attempt and time.monotonic() < self._attempt.display_deadline
            return status if status.is_active or is_outcome_displayed else EnrolmentStatus("idle")

    @property
    def question(self) -> Question | None:
        """The question that awaits the user's answer while the state is "confirm", or None."""
        return self._confirmations.find_question(attempt.question_id) if (attempt := self._attempt) else None

    def get_captions(self, view: View) -> dict[int | None, str]:
        """Return the captions for `View.for_screen`, so that the face being enrolled is not labelled Unknown."""
        status = self.status
        if not status.is_active or status.camera != view.origin.camera:
            return {}
        is_guided_capture = bool(status.wanted)
        may_have_new_track_id = is_guided_capture and len(view.faces) == 1 and not (status.taken and status.hint)
        return {view.faces[0].track if may_have_new_track_id else status.track: f"Learning {status.name}"}

    def did_you_mean(self, name: str) -> str | None:
        """Return the enrolled name of which `name` may be a typo. Call it before `begin`, to avoid a wasted capture."""
        return self._enroller.suggest_name(name)

    def begin(self, name: str, camera: str | None = None, keep: Keep | None = None) -> EnrolmentStatus:
        """Start enrolling the person in view of `camera`, or else of the first camera to give a frame."""
        name = self._enroller.resolve_name(name)
        capture = GuidedCapture(self._enroller.trainer.recogniser)
        status = EnrolmentStatus("collecting", capture.prompt, wanted=capture.target_count, name=name, camera=camera)
        return self._start_attempt(status, keep, capture).status

    def run_change(self, save: SaveAction, name: str = "", camera: str | None = None) -> None:
        """Run the gallery change `save` in a thread, with an enrolment's status, confirmation and cancellation."""
        with self._lock:
            status = EnrolmentStatus("saving", name=name, camera=camera)
            self._save_in_background(self._start_attempt(status), save)

    def confirm(self, enrolment_id: str | None = None, keep: Keep = "all") -> None:
        with self._lock:
            if (attempt := self._get_attempt(enrolment_id)) and attempt.status.state == "confirm":
                question = self._confirmations.get_question(attempt.question_id)
                if keep == "suggested" and question.suggestion:
                    attempt.status = replace(attempt.status, name=question.suggestion)
                self._save_in_background(attempt, partial(self._confirmations.answer_question, question.id, keep))

    def cancel(self, enrolment_id: str | None = None) -> bool:
        """Cancel the enrolment, and return True if nothing was or will be saved.

        If it is too late to cancel, the final state is "saved", with `LATE_CANCEL_NOTE` among the notes.
        """
        with self._lock:
            attempt = self._get_attempt(enrolment_id)
            if not attempt:
                return True
            if attempt.status.state != "failed" and not attempt.cancellation.try_cancel():
                attempt.is_cancel_late = True
                if attempt.status.state == "saved" and LATE_CANCEL_NOTE not in attempt.status.notes:
                    attempt.status = replace(attempt.status, notes=[LATE_CANCEL_NOTE, *attempt.status.notes])
                return False
            self._confirmations.dismiss_question(attempt.question_id)
            self._attempt = None
            return True

    def wait_for_save(self) -> EnrolmentStatus:
        """Return the status, once any saving has finished."""
        if (attempt := self._attempt) and attempt.save_thread:
            attempt.save_thread.join()
        return self.status

    def get_outcome(self) -> Outcome:
        """Return the last enrolment's outcome once any saving has finished, or raise its error."""
        name = self.wait_for_save().name
        if question := self.question:
            return Outcome(name, question.text, question)
        outcome_or_error = self._attempt.result if self._attempt else None
        if not isinstance(outcome_or_error, Outcome):
            raise outcome_or_error or LivefacesError("cancelled; nothing was saved")
        return outcome_or_error

    def on_frame(self, view: View) -> None:
        if (attempt := self._get_attempt_for_camera(view.origin)) and (capture := attempt.capture):
            attempt.status = replace(attempt.status, camera=view.origin.camera)
            capture.process_frame(view.frame, view.faces)
            self._update_progress(attempt, capture)
        elif attempt and any(face.name == attempt.status.name for face in _find_enrolled_faces(view, attempt.status)):
            self._mark_recognised(attempt)

    def on_idle(self, origin: Origin, time: float) -> None:
        if (attempt := self._get_attempt_for_camera(origin)) and (capture := attempt.capture):
            capture.advance_time(time)
            self._update_progress(attempt, capture)

    def on_source(self, event: SourceEvent) -> None:
        if (
            event.kind != "back"
            and (attempt := self._get_attempt_for_camera(event.origin))
            and (capture := attempt.capture)
        ):
            attempt.interruption = "the video ended" if event.kind == "ended" else "the picture was lost"
            capture.hint = attempt.interruption
            capture.is_finished |= event.kind == "ended"
            self._update_progress(attempt, capture)

    def __exit__(self, *error: object) -> None:
        try:
            if not error[0]:
                self.wait_for_save()
        finally:  # The clean-up must also run if Ctrl-C interrupts `wait_for_save`.
            status = self.status
            if status.is_active and (error[0] or not self.question) and self.cancel():
                logging.getLogger(__name__).warning("enrolling %s was cut short; nothing was saved", status.name)

    def _start_attempt(
        self, status: EnrolmentStatus, keep: Keep | None = None, capture: GuidedCapture | None = None
    ) -> _EnrolmentAttempt:
        with self._lock:
            if self.status.is_active:
                raise LivefacesError("another enrolment is under way; finish or cancel it first")
            self._attempt = _EnrolmentAttempt(replace(status, id=secrets.token_hex(8)), keep, capture)
            return self._attempt

    def _get_attempt(self, enrolment_id: str | None) -> _EnrolmentAttempt | None:
        if enrolment_id is not None and not (self._attempt and self._attempt.status.id == enrolment_id):
            raise LivefacesError("that enrolment is over; nothing was changed")
        return self._attempt

    def _get_attempt_for_camera(self, origin: Origin) -> _EnrolmentAttempt | None:
        attempt = self._attempt
        return attempt if attempt and attempt.status.camera in (None, origin.camera) else None

    def _update_progress(self, attempt: _EnrolmentAttempt, capture: GuidedCapture) -> None:
        """Copy the state of `capture` into the status, and start saving once it has finished."""
        attempt.status = replace(
            attempt.status,
            message=capture.prompt,
            hint=capture.hint,
            advice=capture.advice,
            taken=capture.sample_count,
            track=capture.track,
        )
        if capture.is_finished:
            self._save_in_background(
                attempt,
                lambda cancellation: self._enroller.enrol(attempt.build_enrolment(capture), attempt.keep, cancellation),
            )

    def _mark_recognised(self, attempt: _EnrolmentAttempt) -> None:
        with self._lock:
            if (status := self.status).state == "saved" and not (status.is_recognised or status.is_partial):
                attempt.status = replace(attempt.status, is_recognised=True)
                display_seconds = OUTCOME_DISPLAY_SECONDS if status.notes else SUCCESS_DISPLAY_SECONDS
                attempt.display_deadline = time.monotonic() + display_seconds

    def _save_in_background(self, attempt: _EnrolmentAttempt, save: SaveAction) -> None:
        def run_save() -> None:
            outcome_or_error: Outcome | LivefacesError = LivefacesError("the samples could not be saved")
            try:
                outcome_or_error = save(attempt.cancellation)
            except (LivefacesError, OSError) as error:
                outcome_or_error = LivefacesError(format_error(error))
            finally:
                self._finish_attempt(attempt, outcome_or_error)

        attempt.capture = None
        attempt.status = replace(attempt.status, state="saving", message="Saving", hint="")
        save_thread = threading.Thread(target=run_save)
        save_thread.start()
        attempt.save_thread = save_thread

    def _finish_attempt(self, attempt: _EnrolmentAttempt, result: Outcome | LivefacesError) -> None:
        with self._lock:
            attempt.display_deadline = time.monotonic() + OUTCOME_DISPLAY_SECONDS
            if isinstance(result, LivefacesError):
                attempt.result = result
                attempt.status = replace(attempt.status, state="failed", message=str(result))
            elif not result.question:
                notes = [LATE_CANCEL_NOTE] * attempt.is_cancel_late + list(result.notes)
                attempt.result = replace(result, notes=notes)
                attempt.status = replace(
                    attempt.status,
                    state="saved",
                    name=attempt.status.name and result.name,
                    message=result.message,
                    is_partial=result.is_partial,
                    notes=notes,
                    change_id=result.change_id,
                )
            elif attempt.cancellation.event.is_set():
                self._confirmations.dismiss_question(result.question.id)
            else:
                attempt.question_id = result.question.id
                attempt.status = replace(attempt.status, state="confirm", message=result.message)


def _find_enrolled_faces(view: View, status: EnrolmentStatus) -> list[Face]:
    """Return the faces in `view` on the enrolled track. A face that is alone counts even if its track is new."""
    return [face for face in view.faces if face.track == status.track or len(view.faces) == 1]


@dataclass(eq=False)
class EnrolmentMonitor(Output):
    """Ends a session once its enrolment is in none of `active_states`, and passes each new status to `on_status`."""

    live_enrolment: LiveEnrolment
    on_status: Callable[[EnrolmentStatus], None] | None = None
    active_states: Sequence[str] = ("collecting",)
    _shown_status: EnrolmentStatus | None = None

    def on_frame(self, view: View) -> None:
        self.on_idle(view.origin, view.frame.time)

    def on_idle(self, origin: Origin, time: float) -> None:
        status = self.live_enrolment.status
        self.is_done = status.state not in self.active_states
        if self.on_status and status != self._shown_status and not self.is_done:
            self.on_status(status)
            self._shown_status = status
