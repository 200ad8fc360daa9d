"""Data types for a planned identity change, such as an enrolment or a correction, and for its cancellation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock
from typing import Literal, NamedTuple, Protocol

from livefaces.enrolment.outcome import Outcome
from livefaces.gallery.storage import SampleOwner, Snapshot

ChangeKind = Literal[
    "enrolment",
    "confirmation",
    "correction",
    "denial",
    "stranger",
    "visitor",
    "report",
    "rename",
    "merge",
    "removal",
    "deletion",
    "withdrawal",
]


class ReportEntry(NamedTuple):
    """A reference to one unknown face in a saved report."""

    html_path: bytes  # Absolute path of the report's page, as bytes because a path need not be valid Unicode.
    stranger_key: str


@dataclass(frozen=True)
class Edit:
    """The face samples and visit names that one identity change will write to the gallery and the history.

    If `name` is None, the visits become Unknown and the samples are saved as a stranger (a face never to be named).
    """

    kind: ChangeKind
    name: str | None
    jpegs: Sequence[bytes] = ()  # The new samples to save.
    # Paths of the existing face samples to move, each mapped to the person it is currently stored under.
    moved_samples: Mapping[Path, SampleOwner] = field(default_factory=dict)
    deleted_strangers: Sequence[str] = ()
    visit_ids: Sequence[str] = ()
    previous_names: Sequence[str] = ()  # The person names that the edit replaces or marks as wrong.
    undone_change_ids: Sequence[int] = ()  # Ids of the changes to undo before the edit is applied.
    is_label_needed: bool = True  # False if undoing `undone_change_ids` already gives the visits the right name.
    report: ReportEntry | None = None
    # The gallery samples that the edit was validated against, which must be unchanged when it is applied.
    snapshot: Snapshot | None = None


class Cancellation:
    """Resolves the race between a change and a request to cancel it: exactly one of the two succeeds."""

    def __init__(self) -> None:
        self.event = Event()  # A threading event that is set once the gallery change is cancelled.
        self._is_committed = False
        self._lock = Lock()

    def try_cancel(self) -> bool:
        with self._lock:
            if not self._is_committed:
                self.event.set()
            return not self._is_committed

    def try_commit(self) -> bool:
        with self._lock:
            self._is_committed = not self.event.is_set()
            return self._is_committed


class EditWriter(Protocol):
    """Writes edits to the gallery and the history."""

    def describe_edit(self, edit: Edit) -> str:
        """Return what `apply_edit` would do, such as "Moves 12 samples from Ben to Ada and renames 4 visits"."""

    def apply_edit(self, edit: Edit, cancellation: Cancellation) -> Outcome: ...
