"""`People`, the public API for enrolling, renaming and removing people, and for correcting their recorded visits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from livefaces.config import Config
from livefaces.enrolment.bulk_import import ImportResult, import_people
from livefaces.enrolment.camera import EnrolmentMonitor, EnrolmentStatus, LiveEnrolment
from livefaces.enrolment.confirmation import ConfirmationQueue, Plan
from livefaces.enrolment.edit import Cancellation
from livefaces.enrolment.enroller import EFFECT_WARNING, Enroller, Enrolment
from livefaces.enrolment.files import EnrolmentInput, Progress, read_sample_sets
from livefaces.enrolment.outcome import Keep, Outcome, Question
from livefaces.enrolment.video import FaceSelector
from livefaces.errors import UsageError
from livefaces.gallery.trainer import Person, Trainer
from livefaces.media.live_source import LiveSource
from livefaces.recognition.recogniser import Recogniser
from livefaces.session import Session
from livefaces.visits.changes import Change, ChangeLog
from livefaces.visits.corrections import Corrections
from livefaces.visits.editor import ChangeEditor, ChangeSummary
from livefaces.visits.history import History
from livefaces.visits.renaming import PersonEditor
from livefaces.visits.visitors import Visitors
lazy from livefaces.batch.report import revert_report_name


class People:
    """A thread-safe API to the gallery of enrolled people. A `Session` accepts an instance as its `pipeline`.

    Each change returns an `Outcome`. If `Outcome.question` is set, nothing is changed until you call `answer`.
    `keep` answers in advance: "all" overrides every warning, and "good" leaves out the faces that fail validation.
    """

    def __init__(
        self, gallery: str | Path | None = None, config: Config | None = None, progress: Progress | None = None
    ) -> None:
        config = config or Config()
        self._progress = progress or (lambda results, total: results)
        self.trainer = Trainer(config if gallery is None else replace(config, gallery=str(gallery)), self._progress)
        self.gallery = self.trainer.gallery
        self.history = History(self.trainer.config)
        self.visitors = Visitors(self.trainer, self.history.store)  # a session `Output` that keeps recent faces
        self._confirmations = ConfirmationQueue()
        self._editor = ChangeEditor(self.trainer, self.history, self.visitors.identify_unknown_visits, _revert_reports)
        self._person_editor = PersonEditor(self.trainer, self.history)
        self._enroller = Enroller(self.trainer, self._editor, self._confirmations)
        self.corrections = Corrections(self._enroller, self._editor, self.history, self.visitors)
        self.live = LiveEnrolment(self._enroller)  # a session `Output` that enrols from the camera

    @property
    def recogniser(self) -> Recogniser:
        """The latest recogniser. It reflects this object's gallery changes and, inside `retraining`, external ones."""
        return self.trainer.recogniser

    def refresh_recogniser(self) -> Recogniser:
        """Return the model of the gallery's current contents, training it first if necessary."""
        return self.trainer.refresh_recogniser()

    def retraining(self) -> AbstractContextManager[None]:
        """Return a context manager that retrains on a thread after each gallery change, so the video never stalls."""
        return self.trainer.watch_gallery()

    def enrol(
        self,
        name: str,
        *sources: EnrolmentInput | Sequence[EnrolmentInput],
        keep: Keep | None = None,
        at: float | None = None,
        face: int | None = None,
    ) -> Outcome:
        """Enrol `name` from photos, arrays, videos or directories.

        `at` selects a time in a video, and `face` selects one of several faces, numbered from the left.
        """
        name = self._enroller.resolve_name(name)
        sample_sets, skipped_inputs = read_sample_sets(sources, self.recogniser, FaceSelector(at, face), self._progress)
        return self._enroller.enrol(Enrolment(name, sample_sets, skipped_inputs), keep)

    def enrol_from_camera(
        self,
        name: str,
        camera: LiveSource,
        keep: Keep | None = None,
        show: Callable[[EnrolmentStatus], None] | None = None,
    ) -> Outcome:
        """Run a guided enrolment of `name` on an open `camera`. `show` is called with each new `EnrolmentStatus`."""
        live_enrolment = LiveEnrolment(self._enroller)
        live_enrolment.begin(name, keep=keep)
        Session(camera, self, [live_enrolment, EnrolmentMonitor(live_enrolment, show)]).run()
        return live_enrolment.get_outcome()

    def import_folder(
        self,
        folder: str | Path,
        keep: Keep | None = None,
        report: Callable[[str, ImportResult], None] = lambda *_: None,
    ) -> dict[str, ImportResult]:
        """Enrol one person for each `Name.jpg` file or subdirectory in `folder`.

        `report` is called with each name and result immediately, and may answer the result's confirmation question.
        """
        return import_people(Path(folder), self._enroller, keep, report)

    def rename(self, old: str, new: str) -> Outcome:
        """Rename the person `old`. If someone else has the `new` name, ask whether to merge the two people."""
        return self._confirmations.submit_change(partial(self._person_editor.plan_rename, old, new, False))

    def merge(self, name: str, into: str) -> Outcome:
        """Move the samples and visits of `name` to the person `into`. Ask for confirmation if their faces differ."""
        into = self.gallery.require_person(into)
        return self._confirmations.submit_change(partial(self._person_editor.plan_rename, name, into, True))

    def remove(self, name: str, *, ask: bool = False) -> Outcome:
        """Permanently delete the person `name`, their samples and their visits. `ask` requires confirmation first."""
        create_plan = partial(self._person_editor.plan_removal, name)
        return self._confirmations.submit_change(create_plan, None if ask else "all")

    def remove_picture(self, name: str, picture: Path) -> None:
        """Permanently delete the gallery image `picture` of the person `name`. `People.list` returns the paths."""
        self.gallery.remove_sample(self.gallery.require_person(name), picture)
        self.trainer.notify_change()
        self._editor.record_deletion()

    def correct(
        self,
        visit: str | int,
        name: str,
        keep: Keep | None = None,
        *,
        ask: bool = False,
        cancellation: Cancellation | None = None,
    ) -> Outcome:
        """Assign `name` to `visit`, and enrol the visit's best face images as samples.

        A second correction moves those samples to the new name, and the name "Unknown" deletes them.
        With `ask`, moving or deleting samples needs confirmation even if there is no warning.
        """
        create_plan = partial(self.corrections.plan_correction, visit, name, ask)
        return self._confirmations.submit_change(create_plan, keep, cancellation)

    def confirm(self, visit: str | int, name: str, *, cancellation: Cancellation | None = None) -> Outcome:
        """Accept the guessed `name` for `visit`. Unlike `correct`, do not warn if the face is unlike that person's."""
        create_plan = partial(self.corrections.plan_confirmation, visit, name)
        return self._confirmations.submit_change(create_plan, None, cancellation)

    def decline(self, visit: str | int) -> Outcome:
        """Reject the guessed name of `visit`, and guess no other name for that visitor while they remain in memory."""
        return self.corrections.decline_guess(visit)

    def deny(self, visit: str | int, name: str | None = None, *, ask: bool = False) -> Outcome:
        """Relabel `visit` as Unknown, and save its face as a known stranger: a face that is never given a name.

        If `name` is given, it must be the visit's current name.
        """
        return self._confirmations.submit_change(partial(self.corrections.plan_denial, visit, name, ask))

    def mark_visitor(self, visit: str | int) -> Outcome:
        """Mark the Unknown `visit` as reviewed, so that it no longer makes anyone's attendance status "unconfirmed"."""
        return self._confirmations.submit_change(partial(self.corrections.plan_visitor, visit))

    def delete_visit(self, visit: str) -> Outcome:
        """Delete `visit` from the history, along with its saved picture and its in-memory face data."""
        return self.corrections.delete_visit(visit)

    def list_changes(self) -> Sequence[ChangeSummary]:
        """Return the identity changes, such as enrolments and corrections, that have not been undone, newest first."""
        return self._editor.list_changes()

    def undo_change(
        self, change_id: int | None = None, *, ask: bool = False, cancellation: Cancellation | None = None
    ) -> Outcome:
        """Undo change `change_id` (default: the latest) and its consequences. `ask` requires confirmation first."""

        def plan_undo() -> Plan:
            resolved_change_id, effect_description = self._editor.describe_undo(change_id)
            return Plan(
                "",
                lambda keep, cancellation: self._editor.undo_change(resolved_change_id, cancellation),
                lambda: effect_description,
                [EFFECT_WARNING],
            )

        return self._confirmations.submit_change(plan_undo, None if ask else "all", cancellation)

    def strangers(self) -> dict[str, list[Path]]:
        """Return the sample paths of each known stranger (a saved face that is never given a name), by stranger id."""
        return self.gallery.list_strangers()

    def add_stranger(self, source: EnrolmentInput, at: float | None = None, face: int | None = None) -> Outcome:
        """Make the face in one photo, array or video a known stranger, who never gets a name."""
        if isinstance(source, str | Path) and Path(source).is_dir():
            raise UsageError(f"{source} is a folder; a known stranger comes from one photo or video")
        (sample_set,), _ = read_sample_sets([source], self.recogniser, FaceSelector(at, face))
        return self._confirmations.submit_change(partial(self.corrections.plan_new_stranger, sample_set))

    def remove_stranger(self, stranger: str) -> Outcome:
        self.gallery.remove_stranger(stranger)
        self.trainer.notify_change()
        self._editor.record_deletion()
        return Outcome(stranger, f"Removed known stranger {stranger}")

    def question(self, question_id: str) -> Question:
        return self._confirmations.get_question(question_id)

    def answer(self, question_id: str, keep: Keep = "all") -> Outcome:
        """Answer a confirmation question. `keep` selects the inputs to save: "all", "good", or a list of indices."""
        return self._confirmations.answer_question(question_id, keep)

    def dismiss(self, question_id: str) -> None:
        """Discard the confirmation question `question_id` and free its face samples, without changing the gallery."""
        self._confirmations.dismiss_question(question_id)

    def list(self) -> Sequence[Person]:
        """Return each enrolled person, with the paths of their gallery images and any warning about each image."""
        return self.trainer.list_people()


def _revert_reports(changes: Sequence[Change], log: ChangeLog) -> Sequence[str]:
    """Revert the names that `changes` wrote to batch reports. Return a warning for each report that fails to update."""
    failure_notes = []
    for change in changes:
        previous_name = log.resolve_person(change.previous_names[0], change.id) if change.previous_names else None
        if change.report and (failure_note := revert_report_name(change.report, previous_name)):
            failure_notes.append(failure_note)
    return failure_notes
