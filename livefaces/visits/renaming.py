"""Rename, merge and remove people, in the gallery and the history together."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from livefaces.enrolment.confirmation import Plan
from livefaces.enrolment.edit import Cancellation
from livefaces.enrolment.outcome import Keep, Outcome, ValidationWarning
from livefaces.errors import LivefacesError, format_error
from livefaces.gallery import names
from livefaces.gallery.storage import SampleOwner, Snapshot, get_sample_digest
from livefaces.gallery.trainer import Trainer
from livefaces.recognition.similarity import find_outliers
from livefaces.visits import descriptions
from livefaces.visits.changes import Change, SampleChange
from livefaces.visits.history import History


class PersonEditor:
    """Plans the changes that apply to a whole person: rename, merge and removal."""

    def __init__(self, trainer: Trainer, history: History) -> None:
        self._trainer = trainer
        self._gallery = trainer.gallery
        self._history = history

    def plan_rename(self, old_name: str, new_name: str, is_merge_intended: bool) -> Plan:
        """Plan a rename, which is a merge if someone else has `new_name`."""
        for previous_name, name in self._history.finish_renames().items():
            if previous_name.casefold() == old_name.casefold() and name == self._gallery.resolve_name(new_name):
                # The caller is retrying an interrupted rename, which `finish_renames` has just completed.
                outcome = Outcome(name, f"{previous_name} is now {name}")
                return Plan(name, lambda keep, cancellation, outcome=outcome: outcome, str)  # type: ignore[misc]
        snapshot = self._gallery.take_snapshot(old_name, new_name)
        old_name = self._require_known_name(old_name)
        resolved_new_name = self._gallery.resolve_name(new_name)
        if resolved_new_name == old_name or resolved_new_name not in self._gallery.list_directories():
            return Plan(old_name, partial(self._rename_person, old_name, names.validate_name(new_name), snapshot), str)

        warnings = []
        source_features, target_features = (
            list(self._trainer.load_features_by_path(name).values()) for name in (old_name, resolved_new_name)
        )
        if source_features and target_features and find_outliers([source_features], target_features):
            warnings.append(ValidationWarning("face", f"{old_name} and {resolved_new_name} look like different people"))
        if warnings or not is_merge_intended:
            warning_text = f"{resolved_new_name} is already enrolled, so {old_name}'s pictures would become theirs"
            warnings.append(ValidationWarning("merge", warning_text))
        apply_merge = partial(self._rename_person, old_name, resolved_new_name, snapshot)
        return Plan(old_name, apply_merge, partial(self._describe_merge, old_name, resolved_new_name), warnings)

    def plan_removal(self, name: str) -> Plan:
        with suppress(LivefacesError):  # A damaged history must not prevent removing a person from the gallery.
            self._history.finish_renames()
        name = self._require_known_name(name)
        warning = ValidationWarning("effect", f"This deletes {name} and all their pictures and visits for good")
        return Plan(name, partial(self._remove_person, name, self._gallery.take_snapshot(name)), str, [warning])

    def _require_known_name(self, name: str) -> str:
        """Return the gallery's spelling of `name`. A person whose directory has gone may still have visits."""
        name = self._gallery.resolve_name(name)
        if name in self._gallery.list_directories() or self._history.has_person(name):
            return name
        return self._gallery.require_person(name)

    def _build_change(self, old_name: str, new_name: str) -> Change:
        if self._gallery.resolve_name(new_name) not in self._gallery.list_directories().keys() - {old_name}:
            return Change("rename", new_name, (old_name,))
        source_owner, target_owner = SampleOwner(old_name), SampleOwner(new_name)
        existing_digests = set(map(get_sample_digest, self._gallery.list_owner_samples(target_owner)))
        sample_changes = tuple(
            SampleChange("duplicate" if digest in existing_digests else "move", digest, source_owner, target_owner)
            for digest in map(get_sample_digest, self._gallery.list_owner_samples(source_owner))
        )
        return Change("merge", new_name, (old_name,), sample_changes)

    def _describe_merge(self, old_name: str, new_name: str) -> str:
        change = self._build_change(old_name, new_name)
        name_changes = self._history.store.preview_update(lambda log: log.append_change(change))
        effects = descriptions.list_sample_effects(change.samples)
        return descriptions.format_effects(effects + descriptions.list_visit_effects([*name_changes.values()]))

    def _rename_person(
        self, old_name: str, new_name: str, snapshot: Snapshot, keep: Keep, cancellation: Cancellation
    ) -> Outcome:
        if old_name == new_name:
            return Outcome(new_name, f"{old_name} is now {new_name}")
        self._history.store.refresh()
        with self._gallery.acquire_lock(snapshot):
            change = self._build_change(old_name, new_name)
            if old_name in self._gallery.list_directories():
                self._gallery.rename_person(old_name, new_name, None, self._history.plan_rename)
            self._trainer.notify_change()
            with _explain_partial_failure(f"{old_name} is now {new_name} in the gallery, but not yet in the history"):
                change_id = self._history.record_rename(change)
        return Outcome(new_name, f"{old_name} is now {new_name}", change_id=change_id)

    def _remove_person(self, name: str, snapshot: Snapshot, keep: Keep, cancellation: Cancellation) -> Outcome:
        with self._gallery.acquire_lock(snapshot):
            if name in self._gallery.list_directories():
                self._gallery.remove_person(name)
            self._trainer.notify_change()
            with _explain_partial_failure(f"{name} is gone from the gallery, but not yet from the history"):
                self._history.erase_person(name)
        return Outcome(name, f"Removed {name}")


@contextmanager
def _explain_partial_failure(partial_result: str) -> Iterator[None]:
    try:
        yield
    except (LivefacesError, OSError) as error:
        raise LivefacesError(
            f"{partial_result}: {format_error(error)}. Once that is fixed, repeat the command"
        ) from None
