"""The log of identity changes (enrolments, corrections, renames), from which each visit's name is derived.

A record keeps the names that were valid when it was made, and `ChangeLog.resolve_person` follows later renames.
The samples that one change added form a sample group, which has that change's id.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from livefaces.enrolment.edit import ChangeKind, ReportEntry
from livefaces.gallery.storage import SampleOwner

# Group id of a person's samples that no recorded change added, such as photos copied into the gallery.
BASELINE_GROUP = 0
# Kinds of change that cannot be undone. Their records mark an erasure, and hold no data about what was erased.
PERMANENT_KINDS = ("removal", "deletion", "withdrawal")


class SampleChange(Struct, frozen=True, omit_defaults=True):
    """What one change did to one sample. A merge records a `duplicate` if the target already had that sample."""

    action: Literal["add", "move", "duplicate", "delete"]
    digest: str
    source: SampleOwner | None = None
    target: SampleOwner | None = None
    jpeg: bytes = b""  # JPEG data of a deleted face sample, kept so that an undo can restore the file.


class Change(Struct, frozen=True, omit_defaults=True):
    """One identity change, such as an enrolment. It is stored as JSON, so the field names are part of the format."""

    kind: ChangeKind
    name: str | None = None  # Name of the person to whom the samples and visits are assigned, or None for Unknown.
    previous_names: tuple[str, ...] = ()  # The names that the change replaced or denied.
    samples: tuple[SampleChange, ...] = ()
    visit_ids: tuple[str, ...] = ()  # The ids of the visits that the user labelled in the change.
    report: ReportEntry | None = None
    state: Literal["active", "undone", "erased"] = "active"
    id: int = 0
    time: float = 0.0  # Unix time at which the change was recorded.

    @property
    def is_rename(self) -> bool:
        return self.kind in ("rename", "merge")

    @property
    def digests(self) -> set[str]:
        return {sample.digest for sample in self.samples}


class VisitMatch(NamedTuple):
    """The recogniser's evidence for a visit's name: the sample groups that matched its face."""

    group_ids: frozenset[int]
    baseline_name: str | None = None  # The person whose samples in `BASELINE_GROUP` matched the face.
    # Id of the newest change when the match was made; later renames still apply to `baseline_name`.
    last_change_id: int = 0


class ChangeLog:
    """An immutable sequence of changes. Methods that modify it return a new log."""

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.changes = {change.id: change for change in changes}
        self.last_id = max(self.changes, default=0)

    @property
    def active_changes(self) -> list[Change]:
        return [change for change in self.changes.values() if change.state == "active"]

    @cached_property
    def has_withdrawn_samples(self) -> bool:
        """Whether any person has lost samples, so that an outdated model could give a name that no longer holds."""
        return any(
            change.state != "active" or change.kind == "removal" or change.previous_names
            for change in self.changes.values()
        )

    def resolve_person(self, name: str, change_id: int) -> str:
        """Return the current name of the person who was called `name` after the change `change_id`."""
        for rename in self._rename_changes:
            if rename.id > change_id and rename.name and name in rename.previous_names:
                name = rename.name
        return name

    def resolve_owner(self, owner: SampleOwner, change_id: int) -> SampleOwner:
        return owner if owner.is_stranger else SampleOwner(self.resolve_person(owner.name, change_id))

    def is_merged_after(self, name: str, change_id: int) -> bool:
        """Return whether the person who was called `name` after `change_id` has been part of a merge since."""
        person = self.resolve_person(name, change_id)
        merges = (change for change in self._rename_changes if change.kind == "merge" and change.id > change_id)
        return any(merge.name and self.resolve_person(merge.name, merge.id) == person for merge in merges)

    def get_labels(self, visit_id: str) -> list[Change]:
        """Return the active changes in which the user labelled `visit_id`, oldest first."""
        return self._labels_by_visit_id.get(visit_id, [])

    def get_group_id(self, digest: str) -> int:
        return self._group_index[0].get(digest, BASELINE_GROUP)

    @property
    def group_owners(self) -> dict[int, str | None]:
        """The current owner's name for each sample group id, or None if the group belongs to no enrolled person."""
        return self._group_index[1]

    def resolve_visit_name(self, visit_id: str, match: VisitMatch | None) -> str | None:
        """Return the name that the user last gave the visit, or else the sole owner of the samples in `match`."""
        label_changes = self.get_labels(visit_id)
        if label_changes and label_changes[-1].name:
            return self.resolve_person(label_changes[-1].name, label_changes[-1].id)
        if match is None:
            return None
        owner_names = {self.group_owners.get(group_id) for group_id in match.group_ids}
        if match.baseline_name:
            owner_names.add(self.resolve_person(match.baseline_name, match.last_change_id))
        owner_names -= {None, *self.get_denied_names(visit_id)}
        return owner_names.pop() if len(owner_names) == 1 else None

    def get_denied_names(self, visit_id: str) -> set[str]:
        """Return the names that the user has replaced or denied for `visit_id`."""
        label_changes = self.get_labels(visit_id)
        return {
            self.resolve_person(name, label_change.id)
            for label_change in label_changes
            for name in label_change.previous_names
        }

    def find_dependents(self, change_ids: Collection[int]) -> list[Change]:
        """Return the changes in `change_ids` and later ones that share a visit or a sample with them, newest first."""
        dependent_changes: list[Change] = []
        affected_visit_ids: set[str] = set()
        affected_digests: set[str] = set()
        for change in self.active_changes:
            moved_digests = {sample.digest for sample in change.samples if sample.action == "move"}
            is_dependent = not (
                affected_visit_ids.isdisjoint(change.visit_ids) and affected_digests.isdisjoint(moved_digests)
            )
            if change.id in change_ids or (is_dependent and not change.is_rename):
                dependent_changes.append(change)
                if not change.is_rename:
                    affected_visit_ids.update(change.visit_ids)
                    affected_digests |= change.digests
        return dependent_changes[::-1]

    def append_change(self, change: Change) -> ChangeLog:
        return ChangeLog([*self.changes.values(), replace(change, id=self.last_id + 1, time=time.time())])

    def undo_changes(self, changes: Collection[Change]) -> ChangeLog:
        """Return a new log with `changes` marked as undone, keeping only the fields that later changes rely on."""
        updated_log = ChangeLog((self.changes | {change.id: _mark_undone(change) for change in changes}).values())
        for change in changes:
            if change.kind == "rename" and change.name:
                # Changes recorded after the rename use the new name, so append a reverse rename that maps it back.
                current_name = updated_log.resolve_person(change.name, change.id)
                updated_log = updated_log.append_change(
                    Change("rename", change.previous_names[0], (current_name,), state="undone")
                )
        return updated_log

    def erase_person(self, person: str) -> ChangeLog:
        """Return the log without any name that `person` has had, and with a record that somebody was removed."""
        redacted_changes = [self._redact_change(change, person) for change in self.changes.values()]
        return ChangeLog(redacted_changes).append_change(Change("removal"))

    def _redact_change(self, change: Change, person: str) -> Change:
        def is_person(name: str | None) -> bool:
            return name is not None and self.resolve_person(name, change.id) == person

        def is_owner(owner: SampleOwner | None) -> bool:
            return owner is not None and self.resolve_owner(owner, change.id) == SampleOwner(person)

        if change.kind == "merge" and change.state == "undone":
            return Change("merge", state="erased", id=change.id) if is_person(change.previous_names[0]) else change
        is_group_owned_by_person = bool(change.samples) and self.group_owners.get(change.id) == person
        if is_person(change.name) or is_group_owned_by_person:
            # Samples that were later moved to another person stay in this change's sample group, so keep their digests.
            has_other_owner = self.group_owners.get(change.id) not in (None, person)
            retained_samples = [SampleChange("add", sample.digest) for sample in change.samples if has_other_owner]
            return Change(change.kind, samples=tuple(retained_samples), state="erased", id=change.id)
        if change.is_rename:
            return change
        return replace(
            change,
            previous_names=tuple(name for name in change.previous_names if not is_person(name)),
            samples=tuple(
                replace(sample_change, source=None) if is_owner(sample_change.source) else sample_change
                for sample_change in change.samples
            ),
        )

    @cached_property
    def _rename_changes(self) -> list[Change]:
        return [
            change
            for change in self.changes.values()
            if change.kind == "rename" or (change.kind == "merge" and change.state == "active")
        ]

    @cached_property
    def _labels_by_visit_id(self) -> dict[str, list[Change]]:
        labels_by_visit_id: dict[str, list[Change]] = {}
        for change in self.active_changes:
            for visit_id in change.visit_ids:
                labels_by_visit_id.setdefault(visit_id, []).append(change)
        return labels_by_visit_id

    @cached_property
    def _group_index(self) -> tuple[dict[str, int], dict[int, str | None]]:
        """Two lookup tables: the sample group id for each sample digest, and the current owner for each group id."""
        group_id_by_digest: dict[str, int] = {}
        owner_by_group_id: dict[int, str | None] = {}
        for change in self.changes.values():
            if change.kind == "merge" and change.state == "undone":
                owner_by_group_id[change.id] = self.resolve_person(change.previous_names[0], change.id)
            owner = change.name and self.resolve_person(change.name, change.id)
            for sample in _select_received_samples(change):
                if sample.action == "add" or sample.digest not in group_id_by_digest:
                    group_id_by_digest[sample.digest] = change.id
                owner_by_group_id[group_id_by_digest[sample.digest]] = owner
        return group_id_by_digest, owner_by_group_id


def _select_received_samples(change: Change) -> Iterator[SampleChange]:
    return (sample for sample in change.samples if sample.action in ("add", "move"))


def _mark_undone(change: Change) -> Change:
    name = change.name if change.kind == "rename" else None
    previous_names = change.previous_names if change.is_rename else ()
    return Change(change.kind, name, previous_names, state="undone", id=change.id)
