"""Write changes to the gallery and the history together, and undo them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from livefaces.enrolment.edit import Cancellation, ChangeKind, Edit
from livefaces.enrolment.outcome import Outcome
from livefaces.errors import LivefacesError, NotFoundError, format_count, format_error
from livefaces.gallery.storage import SampleOwner, compute_digest, get_sample_digest
from livefaces.gallery.trainer import Trainer
from livefaces.types import UNKNOWN
from livefaces.visits import descriptions
from livefaces.visits.changes import PERMANENT_KINDS, Change, ChangeLog, SampleChange
from livefaces.visits.history import History
from livefaces.visits.store import LogUpdate, NameChanges

# Placeholder sample owner for a known stranger (a face to label as Unknown) that is not saved yet, and so has no id.
NEW_STRANGER = SampleOwner("", is_stranger=True)


@dataclass(frozen=True)
class ChangeSummary:
    """One entry of `People.list_changes`."""

    id: int
    time: datetime
    kind: ChangeKind
    name: str | None
    description: str
    sample_count: int
    visit_ids: Sequence[str]  # The ids of the visits that the user labelled in the change.
    can_undo: bool


class ChangeEditor:
    """Applies and undoes changes under the gallery's lock, so that other processes see samples and change log agree.

    `identify_visits` is called after each change, and returns the Unknown visits that the new model has named.
    `on_undo` receives the changes that were undone and the log that held them, and returns notes for the user.
    """

    def __init__(
        self,
        trainer: Trainer,
        history: History,
        identify_visits: Callable[[], NameChanges],
        on_undo: Callable[[Sequence[Change], ChangeLog], Sequence[str]],
    ) -> None:
        self._on_undo = on_undo
        self._trainer = trainer
        self._gallery = trainer.gallery
        self._history = history
        self._store = history.store
        self._identify_visits = identify_visits

    def list_changes(self) -> list[ChangeSummary]:
        log = self._store.refresh()
        return [
            ChangeSummary(
                change.id,
                datetime.fromtimestamp(change.time).astimezone(),
                change.kind,
                change.name and log.resolve_person(change.name, change.id),
                descriptions.describe_change(change, log),
                len(change.samples),
                change.visit_ids,
                can_undo=change.kind not in PERMANENT_KINDS,
            )
            for change in reversed(log.active_changes)
        ]

    def describe_edit(self, edit: Edit) -> str:
        target_owner = SampleOwner(edit.name) if edit.name else NEW_STRANGER
        added_samples = [
            SampleChange("add", compute_digest(jpeg), target=target_owner) for jpeg in self._select_new_jpegs(edit)
        ]
        change = self._build_change(edit, target_owner, added_samples)
        undone_samples: list[SampleChange] = []
        name_changes: NameChanges = {}
        with suppress(LivefacesError):  # a damaged history does not prevent an enrolment
            change_log = self._store.refresh()
            undone_samples = _invert_sample_changes(change_log, change_log.find_dependents(edit.undone_change_ids))
            name_changes = self._store.preview_update(_build_log_update(edit.undone_change_ids, change))
        effects = descriptions.list_sample_effects([*undone_samples, *change.samples])
        return descriptions.format_effects(effects + descriptions.list_visit_effects([*name_changes.values()]))

    def apply_edit(self, edit: Edit, cancellation: Cancellation) -> Outcome:
        with self._gallery.acquire_lock(edit.snapshot):
            self._store.try_refresh()
            with suppress(LivefacesError):  # an enrolment works even if the history is damaged
                self._history.finish_renames()
            target_owner, added_paths = self._add_samples(edit, cancellation)
            added_samples = [SampleChange("add", get_sample_digest(path), target=target_owner) for path in added_paths]
            change = self._build_change(edit, target_owner, added_samples)
            change_log = self._store.log
            undone_changes = change_log.find_dependents(edit.undone_change_ids)
            try:
                with self._clean_up_removed_people():
                    self._revert_samples(change_log, undone_changes)
                    self._gallery.move_samples(edit.moved_samples, target_owner)
                    change_id, name_changes, notes = self._record_change(edit, change)
                    for stranger_id in edit.deleted_strangers:
                        self._gallery.delete_samples(self._gallery.list_owner_samples(SampleOwner(stranger_id, True)))
            finally:
                self._trainer.notify_change()
        notes += self._on_undo(undone_changes, change_log)
        name_changes |= self._identify_visits()

        effects = descriptions.list_sample_effects(
            [*_invert_sample_changes(change_log, undone_changes), *change.samples[len(added_samples) :]]
        )
        other_visit_names = [name for visit_id, name in name_changes.items() if visit_id not in edit.visit_ids]
        if effects := effects + [("renames", format_count(len(other_visit_names), "other visit"))] * bool(
            other_visit_names
        ):
            notes.append(descriptions.format_effects(effects, is_done=True))
        name = target_owner.name or UNKNOWN
        return Outcome(
            name,
            _format_message(edit, target_owner, len(added_paths)),
            paths=added_paths,
            notes=notes,
            change_id=change_id,
        )

    def describe_causes(self, change_ids: Sequence[int], name: str | None) -> str:
        change_log = self._store.log
        causes_text = " and ".join(
            _describe_changes(change_log, change_log.find_dependents([change_id])) for change_id in change_ids
        )
        return f"This face was named {name} only through {causes_text}, which may have saved the wrong person"

    def describe_undo(self, change_id: int | None) -> tuple[int, str]:
        """Return the id of the change that `undo_change` would undo, and what that would do."""
        change_log = self._store.refresh()
        change = _select_undoable_change(change_log, change_id)
        changes_to_undo = change_log.find_dependents([change.id])
        name_changes = self._store.preview_update(_build_log_update([change.id]))
        effects = descriptions.list_sample_effects(_invert_sample_changes(change_log, changes_to_undo))
        effects_text = descriptions.format_effects(effects + descriptions.list_visit_effects([*name_changes.values()]))
        return change.id, ". ".join(
            filter(None, [f"This undoes {_describe_changes(change_log, changes_to_undo)}", effects_text])
        )

    def undo_change(self, change_id: int | None, cancellation: Cancellation) -> Outcome:
        """Undo a change, by default the latest, along with the later changes to the same visits and samples."""
        # Validate `change_id` before locking, because the lock would create the directory of a mistyped gallery path.
        _select_undoable_change(self._store.refresh(), change_id)
        with self._gallery.acquire_lock():
            change_log = self._store.refresh()
            change = _select_undoable_change(change_log, change_id)
            changes_to_undo = change_log.find_dependents([change.id])
            if change.is_rename:
                self._check_previous_name_is_unused(change_log, change)
            if not cancellation.try_commit():
                raise LivefacesError("cancelled; nothing was changed")
            try:
                with self._clean_up_removed_people():
                    reverted_samples = self._revert_samples(change_log, changes_to_undo)
                    name_changes = self._store.apply_update(_build_log_update([change.id]))
                    if change.kind == "rename" and change.name:
                        self._history.rename_references(
                            change_log.resolve_person(change.name, change.id), *change.previous_names
                        )
            finally:
                self._trainer.notify_change()
        notes = self._on_undo(changes_to_undo, change_log)
        name_changes |= self._identify_visits()
        sentences = [
            f"Undid {_describe_changes(change_log, changes_to_undo)}",
            descriptions.format_effects(descriptions.list_sample_effects(reverted_samples), is_done=True),
            descriptions.format_new_names([*name_changes.values()]),
        ]
        return Outcome(change.name or UNKNOWN, ". ".join(filter(None, sentences)), notes=notes)

    def record_deletion(self) -> None:
        """Log an irreversible deletion, so that undoing "the latest change" does not undo an earlier change instead."""
        with suppress(LivefacesError):  # The deletion has already succeeded, so a failure to log it is ignored.
            active_changes = self._store.refresh().active_changes
            if active_changes and active_changes[-1].kind != "deletion":
                with self._gallery.acquire_lock():
                    self._store.apply_update(lambda log: log.append_change(Change("deletion")))

    def _select_new_jpegs(self, edit: Edit) -> list[bytes]:
        """Return the JPEGs of `edit`, except those that it moves and those that the person already has."""
        existing_paths = [
            *edit.moved_samples,
            *(self._gallery.list_owner_samples(SampleOwner(edit.name)) if edit.name else ()),
        ]
        jpeg_by_digest = {compute_digest(jpeg): jpeg for jpeg in edit.jpegs}
        return [
            jpeg
            for digest, jpeg in jpeg_by_digest.items()
            if not any(path.stem.endswith(digest) for path in existing_paths)
        ]

    def _add_samples(self, edit: Edit, cancellation: Cancellation) -> tuple[SampleOwner, list[Path]]:
        """Save the new samples, which is the last step that can be cancelled. Return their owner and paths."""
        new_jpegs = self._select_new_jpegs(edit)
        if edit.name:
            target_owner = SampleOwner(edit.name)
            added_paths = self._gallery.add_samples(edit.name, new_jpegs, None, cancellation.event) if new_jpegs else []
        else:
            target_owner = (
                SampleOwner(self._gallery.add_stranger(new_jpegs), is_stranger=True) if new_jpegs else NEW_STRANGER
            )
            added_paths = self._gallery.list_owner_samples(target_owner)
        if not cancellation.try_commit():
            self._gallery.delete_samples(added_paths)
            raise LivefacesError("cancelled; nothing was saved")
        return target_owner, added_paths

    def _build_change(self, edit: Edit, target: SampleOwner, added_samples: Sequence[SampleChange]) -> Change:
        moved_samples = [
            SampleChange("move", get_sample_digest(path), owner, target) for path, owner in edit.moved_samples.items()
        ]
        deleted_samples = [
            SampleChange("delete", get_sample_digest(path), stranger, jpeg=path.read_bytes())
            for stranger in (SampleOwner(stranger_id, is_stranger=True) for stranger_id in edit.deleted_strangers)
            for path in self._gallery.list_owner_samples(stranger)
        ]
        previous_names = tuple(name for name in edit.previous_names if name != edit.name)
        sample_changes = (*added_samples, *moved_samples, *deleted_samples)
        visit_ids = tuple(edit.visit_ids) if sample_changes or edit.is_label_needed else ()
        return Change(edit.kind, edit.name, previous_names, sample_changes, visit_ids, edit.report)

    def _record_change(self, edit: Edit, change: Change) -> tuple[int | None, NameChanges, list[str]]:
        """Append `change` to the log. Return its id, the visits that it renamed, and any notes for the user."""
        is_empty = _is_empty_change(change)
        if is_empty and not edit.undone_change_ids:
            return None, {}, []
        # An edit that only undoes corrections leaves a permanent record, or else an undo of "the latest change" would
        # take back an unrelated, earlier one.
        recorded_change = Change("withdrawal") if is_empty else change
        try:
            name_changes = self._store.apply_update(_build_log_update(edit.undone_change_ids, recorded_change))
        except (LivefacesError, OSError) as error:
            if edit.visit_ids or edit.moved_samples:
                raise
            return None, {}, [f"This cannot be undone, because the history cannot be written: {format_error(error)}"]
        return None if is_empty else self._store.log.last_id, name_changes, []

    def _check_previous_name_is_unused(self, log: ChangeLog, change: Change) -> None:
        assert change.name
        current_name = log.resolve_person(change.name, change.id)
        if change.kind == "rename" and log.is_merged_after(change.name, change.id):
            raise LivefacesError(f"{change.name} has been merged with someone since; undo that change first")
        resolved_previous_name = self._gallery.resolve_name(change.previous_names[0])
        if resolved_previous_name != current_name and resolved_previous_name in self._gallery.list_directories():
            raise LivefacesError(f"someone else is now called {resolved_previous_name}; rename them first")

    def _revert_samples(self, log: ChangeLog, changes: Sequence[Change]) -> list[SampleChange]:
        """Restore the gallery to its state before `changes`, and return the sample operations that were performed."""
        reverted_samples: list[SampleChange] = []
        for change in changes:
            if change.kind == "rename" and change.name:
                with suppress(NotFoundError):  # The person may exist only in the history, with no gallery directory.
                    self._gallery.rename_person(log.resolve_person(change.name, change.id), change.previous_names[0])
            samples_by_operation: dict[tuple[str, SampleOwner | None, SampleOwner | None], list[SampleChange]] = {}
            for sample in _invert_sample_changes(log, [change]):
                samples_by_operation.setdefault((sample.action, sample.source, sample.target), []).append(sample)
            for (action, source_owner, target_owner), samples in samples_by_operation.items():
                source_paths = (
                    self._gallery.find_samples(source_owner, {sample.digest for sample in samples})
                    if source_owner
                    else []
                )
                if source_owner and not target_owner:
                    self._gallery.delete_samples(source_paths)
                elif target_owner and action == "move":
                    self._gallery.move_samples(source_paths, target_owner)
                elif target_owner:
                    self._gallery.restore_samples(
                        target_owner,
                        [*map(Path.read_bytes, source_paths)]
                        or [sample_change.jpeg for sample_change in samples if sample_change.jpeg],
                    )
                reverted_samples += samples[: len(source_paths)] if source_owner else samples
        return reverted_samples

    @contextmanager
    def _clean_up_removed_people(self) -> Iterator[None]:
        """On exit, delete the stored name guesses and absences of each person who has lost their last sample."""
        names_before = set(self._gallery.list_directories())
        yield
        for name in names_before - self._gallery.list_directories().keys():
            self._history.forget_references(name)


def _is_empty_change(change: Change) -> bool:
    return not (change.samples or change.visit_ids or change.report or change.kind in PERMANENT_KINDS)


def _build_log_update(undone_change_ids: Collection[int], change: Change | None = None) -> LogUpdate:
    def update_log(log: ChangeLog) -> ChangeLog:
        if undone_change_ids:
            log = log.undo_changes(log.find_dependents(undone_change_ids))
        return log if change is None or _is_empty_change(change) else log.append_change(change)

    return update_log


def _select_undoable_change(log: ChangeLog, change_id: int | None) -> Change:
    matching_changes = [change for change in log.active_changes if change_id in (None, change.id)]
    if not matching_changes:
        missing_change_text = "no change" if change_id is None else f"no change {change_id}"
        raise NotFoundError(f"there is {missing_change_text} to undo; `livefaces people changes` lists them")
    if (change := matching_changes[-1]).kind in PERMANENT_KINDS:
        raise LivefacesError(
            f"change {change.id} cannot be undone ({descriptions.describe_change(change, log)}); "
            "to undo an earlier one, give its id from `livefaces people changes`"
        )
    return change


def _invert_sample_changes(log: ChangeLog, changes: Sequence[Change]) -> list[SampleChange]:
    """Return the operations that reverse the sample changes of `changes`, with the owners' current names."""
    inverse_operations = []
    for change in changes:
        for sample in change.samples:
            current_owner = sample.target and log.resolve_owner(sample.target, change.id)
            original_owner = (
                sample.source if change.is_rename else sample.source and log.resolve_owner(sample.source, change.id)
            )
            inverse_operations.append(
                SampleChange(sample.action, sample.digest, current_owner, original_owner, sample.jpeg)
            )
    return inverse_operations


def _describe_changes(log: ChangeLog, changes: Sequence[Change]) -> str:
    """Return text that describes the last of `changes` and counts the others, which depend on the last one."""
    *dependent_changes, change = changes
    description = f"change {change.id}, “{descriptions.describe_change(change, log)}”"
    return (
        f"{description}, and {format_count(len(dependent_changes), 'later change')} that built on it"
        if dependent_changes
        else description
    )


def _format_message(edit: Edit, target: SampleOwner, added_count: int) -> str:
    if added_count and edit.name:
        return f"Saved {format_count(added_count, 'sample')} of {edit.name}"
    if added_count:
        denial_suffix = f", who is not {edit.previous_names[0]}" if edit.previous_names else ""
        return f"Saved known stranger {target.name}{denial_suffix}"
    if edit.kind == "visitor":
        return "That visit is marked as a visitor's"
    if edit.kind == "enrolment":
        return f"{edit.name} has these samples already"
    return f"That {'stranger' if edit.report else 'visit'} is now {edit.name or UNKNOWN}"
