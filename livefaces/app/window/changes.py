"""The window's controller for gallery changes: starts, confirms, cancels and undoes them, and reports their status."""

from dataclasses import dataclass, replace
from math import inf
from time import monotonic
from typing import Literal

from livefaces.app.window.guesses import Guess
from livefaces.app.window.keys import ESCAPE
from livefaces.app.window.layout import KeyHint, Notice, Portrait
from livefaces.app.window.selection import FaceSelection
from livefaces.enrolment.camera import LATE_CANCEL_NOTE, EnrolmentStatus, SaveAction
from livefaces.enrolment.outcome import Question
from livefaces.gallery.names import validate_name
from livefaces.outputs.drawing import LIGHT_COLOUR, MUTED_COLOUR, NAMED_COLOUR, UNKNOWN_COLOUR
from livefaces.people import People

# The grace period after a gallery change finishes, during which Esc counts as a late cancellation instead of quitting.
LATE_CANCEL_SECONDS = 1.5
REFUSAL_DISPLAY_SECONDS = 5.0
CANCEL_HINT: KeyHint = ("Esc", "Cancel")


@dataclass
class _ChangeContext:
    """The window's display state for one gallery change, which supplements the change's `EnrolmentStatus`."""

    kind: Literal["enrolment", "guess", "teaching", "undo"] = "enrolment"
    status_id: str = ""
    selection: FaceSelection | None = None
    jpeg: bytes = b""
    is_recognised: bool = False  # whether the live face has been recognised under its newly saved name


class ChangeController:
    """Runs gallery changes (enrolment, naming a face, undo) through `People.live`, and handles their key presses.

    Keys act on the last displayed state, so a question that the user has not seen is never answered.
    With `is_single_enrolment`, the command reports the outcome of the last change, so an undo cannot be cancelled.
    """

    def __init__(self, people: People, is_single_enrolment: bool) -> None:
        self.status = EnrolmentStatus("idle")  # the status that the window last displayed
        self._people = people
        self._live = people.live
        self._is_single_enrolment = is_single_enrolment
        self._question: Question | None = None  # the confirmation question that the window last displayed
        self._context = _ChangeContext()
        self._last_active_time = -inf
        self._refusal_notice: Notice | None = None
        self._refusal_notice_expiry_time = 0.0

    @property
    def is_active(self) -> bool:
        return self.status.is_active or self._live.status.is_active

    @property
    def selection(self) -> FaceSelection | None:
        """The face that the displayed gallery change enrols, if the user selected one."""
        return self._context.selection

    def refresh_status(self) -> None:
        """Copy the current status and confirmation question from `People.live`, before the window is redrawn."""
        self.status = self._live.status
        self._question = self._live.question if self.status.state == "confirm" else None
        if self.status.id != self._context.status_id:
            self._context = _ChangeContext(status_id=self.status.id)
            self._refusal_notice = None if self.status.id else self._refusal_notice
        if not self.selection:
            self._context.is_recognised = self.status.is_recognised
        elif self.status.state == "saved" and (face := self.selection.find_face()):
            self._context.is_recognised |= face.name == self.status.name
        if self.status.is_active:
            self._last_active_time = monotonic()
        if monotonic() > self._refusal_notice_expiry_time:
            self._refusal_notice = None

    def show_refusal(self, title: str, detail: str) -> None:
        """Display `title` and `detail`, which explain why nothing was changed, for `REFUSAL_DISPLAY_SECONDS`."""
        self._refusal_notice = Notice(title, detail, title_colour=UNKNOWN_COLOUR)
        self._refusal_notice_expiry_time = monotonic() + REFUSAL_DISPLAY_SECONDS

    def teach_face(self, selection: FaceSelection, name: str, jpeg: bytes) -> None:
        """Enrol the captured face samples of `selection` under `name`. Raise UsageError if `name` is not valid."""
        visit_id = selection.visit_id
        assert visit_id
        name = self._people.gallery.resolve_name(name)
        if name not in self._people.gallery.list_directories():
            name = validate_name(name)
        self._start_change(
            lambda cancellation: self._people.correct(visit_id, name, ask=True, cancellation=cancellation),
            _ChangeContext("teaching", selection=selection, jpeg=jpeg),
            name,
        )

    def confirm_guess(self, guess: Guess) -> None:
        self._start_change(
            lambda cancellation: self._people.confirm(guess.visit_id, guess.name, cancellation=cancellation),
            _ChangeContext("guess", selection=guess.selection, jpeg=guess.sample.jpeg),
            guess.name,
        )

    def undo_change(self) -> None:
        """Undo the displayed gallery change immediately. If none is displayed, ask whether to undo the latest one."""
        change_id = None if self._refusal_notice else self.status.change_id
        if not self.is_active and (change_id or not self._is_single_enrolment):
            self._start_change(
                lambda cancellation: self._people.undo_change(change_id, ask=not change_id, cancellation=cancellation),
                _ChangeContext("undo"),
            )

    def handle_key(self, key: str) -> bool:
        """Answer the displayed question or cancel the change, and return whether `key` was consumed."""
        question = self._question
        if question and (key == "y" or (key == "n" and question.suggestion)):
            self._answer_question(question, is_yes=key == "y")
        elif key in ("n", ESCAPE) and (self.is_active or self._is_late_cancel_possible()):
            self.cancel_change()
        else:
            return False
        return True

    def cancel_change(self) -> bool:
        """Try to cancel the current gallery change, and return True if the gallery stays unchanged."""
        if self._is_single_enrolment and self._context.kind == "undo":
            return False
        is_cancelled = self._live.cancel()
        self._question = None
        if is_cancelled:
            self.show_refusal("Cancelled", "Nothing was changed")
        return is_cancelled

    def create_notice(self) -> Notice | None:
        """Return the header for the current change, or None if there is nothing to report."""
        # No line starts with a person's name, because a right-to-left name would set the direction of the entire line.
        status = self.status
        is_undo = self._context.kind == "undo"
        if self._refusal_notice or status.state == "idle":
            return self._refusal_notice
        if self._question:
            return self._create_question_notice(self._question)
        if status.state == "collecting":
            return _create_progress_notice(status)
        if status.is_active:
            title = "Undoing..." if is_undo else f"Learning {self.status.name}..."
            return Notice(title, key_hints=(CANCEL_HINT,), portraits=self._get_portraits(self._context.jpeg))
        if status.state == "failed":
            title = "Nothing was undone" if is_undo else "Nothing was saved"
            return Notice(title, _capitalize(status.message), title_colour=UNKNOWN_COLOUR)
        return self._create_outcome_notice()

    def _start_change(self, save: SaveAction, context: _ChangeContext, name: str = "") -> None:
        camera_name = context.selection.processor.origin.camera if context.selection else None
        self._live.run_change(save, name, camera_name)
        self._context = replace(context, status_id=self._live.last_status.id)
        self._refusal_notice = None

    def _answer_question(self, question: Question, is_yes: bool) -> None:
        self._question = None
        if question is not self._live.question:  # the displayed question has expired
            return
        if question.suggestion:
            self._live.confirm(keep="suggested" if is_yes else "typed")
        else:
            self._live.confirm()

    def _is_late_cancel_possible(self) -> bool:
        return self.status.state in ("saved", "failed") and monotonic() - self._last_active_time < LATE_CANCEL_SECONDS

    def _get_portraits(self, jpeg: bytes) -> tuple[Portrait, ...]:
        return (Portrait(jpeg),) if jpeg and self._people.trainer.config.blur == "none" else ()

    def _create_question_notice(self, question: Question) -> Notice:
        key_hints: tuple[KeyHint, ...]
        if self._context.kind == "undo":
            title = "Undo the latest change?"
            key_hints = (("Y", "Undo"), ("N", "Keep it"))
        elif question.suggestion:
            title = f"Did you mean {question.suggestion}?"
            key_hints = (("Y", f"Use {question.suggestion}"), ("N", f"Keep {self.status.name}"), CANCEL_HINT)
        else:
            title = f"Save as {self.status.name}?"
            key_hints = (("Y", "Save"), ("N", "Discard"))
        detail_lines = [*(warning.text.removeprefix(title).strip() for warning in question.warnings), question.effect]
        portraits = self._get_portraits(question.sources[0].jpeg if question.sources else self._context.jpeg)
        detail = "\n".join(filter(None, detail_lines))
        return Notice(title, detail, key_hints, detail_colour=LIGHT_COLOUR, portraits=portraits)

    def _create_outcome_notice(self) -> Notice:
        status = self.status
        is_cancel_late = LATE_CANCEL_NOTE in status.notes
        if is_cancel_late:
            title = "Too late to cancel"
        elif status.is_partial:
            title = "Saved in part"
        elif self._context.kind == "undo":
            title = "Undone"
        elif not self._context.is_recognised:
            title = "Saved"
        else:
            title = f"It knows {status.name}" if self._context.kind == "teaching" else f"It knows you, {status.name}"
        return Notice(
            title,
            ". ".join([status.message, *(note for note in status.notes if note != LATE_CANCEL_NOTE)]),
            (("U", "Undo"),) if status.change_id else (),
            title_colour=UNKNOWN_COLOUR if is_cancel_late or status.is_partial else NAMED_COLOUR,
        )


def _create_progress_notice(status: EnrolmentStatus) -> Notice:
    detail_text = f"{status.taken} of {status.wanted} samples of {status.name}"
    if warning := status.hint or status.advice:
        detail_text += f". {_capitalize(warning)}"
    return Notice(
        status.message,
        detail_text,
        key_hints=(CANCEL_HINT,),
        detail_colour=UNKNOWN_COLOUR if warning else MUTED_COLOUR,
        progress=status.taken / status.wanted,
    )


def _capitalize(text: str) -> str:
    """Return `text` with its first letter in upper case. Unlike `str.capitalize`, this leaves the rest unchanged."""
    return text[:1].upper() + text[1:]
