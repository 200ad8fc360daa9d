"""The single source of truth for the name of each visit.

A name is never assigned directly. It is derived from the visit's match and the change log, by
`ChangeLog.resolve_visit_name`. The `name` column of the history is an index of that result, which only this module
writes.
"""

import json
import secrets
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import time
from typing import Any, Literal
from weakref import WeakValueDictionary

import msgspec

from livefaces.errors import LivefacesError
from livefaces.gallery.storage import Gallery
from livefaces.recognition.feature_extractor import FaceFeatures
from livefaces.recognition.recogniser import Recogniser
from livefaces.tracking.visit import Visit
from livefaces.visits.changes import BASELINE_GROUP, Change, ChangeLog, VisitMatch
from livefaces.visits.database import Database, execute_statements, load_sql
lazy from livefaces.visits.provenance import ProvenanceResolver

MAX_RECORDS = 10_000  # Maximum number of this process's visits that are held in memory, at about 1 KB each.
# Maximum age of the user decisions (see `Decision`) from other processes that each refresh reads.
DECISION_WINDOW_SECONDS = 3600.0

type Decision = Literal["declined", "forgotten", "deleted"]
type LogUpdate = Callable[[ChangeLog], ChangeLog]
type NameChanges = dict[str, str | None]  # the new name of each visit whose name changes, by visit id
type FaceGetter = Callable[[], Sequence[FaceFeatures]]
type _FetchRows = Callable[..., list[Any]]


@dataclass(eq=False)
class _VisitRecord:
    """The in-memory state of one visit that this process saw: its face match and the user's decisions."""

    match: VisitMatch | None = None
    decisions: set[Decision] = field(default_factory=set)
    is_erased: bool = False  # Whether the visit's person has been removed from the gallery.


class VisitStore:
    """The names of the visits of one gallery, whether they are open, ended or stored. Threads may share it."""

    def __init__(self, gallery: Gallery) -> None:
        self.database = Database(gallery)
        self.log = ChangeLog()
        # The recogniser that made the latest matches. A session's outputs set it.
        self.recogniser: Recogniser | None = None
        self._log_version: str | None = None
        self._records: OrderedDict[str, _VisitRecord] = OrderedDict()
        # By visit id, a getter for the face features of each match whose sample groups are not yet determined.
        self._unresolved_face_getters: dict[str, FaceGetter] = {}
        self._resolver: ProvenanceResolver | None = None
        # The records lock is never held during I/O, so that the video does not wait for the disk.
        self._records_lock = threading.RLock()
        self._database_lock = threading.RLock()

    def get_name(self, visit_id: str) -> str | None:
        record = self._records.get(visit_id)
        return self.log.resolve_visit_name(visit_id, record.match if record else None)

    def record_match(self, visit_id: str, name: str, get_faces: FaceGetter) -> None:
        """Record that the recogniser identified a visit as `name`. `refresh` later finds the samples that matched."""
        with self._records_lock:
            record = self._get_or_create_record(visit_id)
            if record.is_erased:  # The face has been enrolled again, so the tracker must start a new visit for it.
                record.decisions.add("deleted")
                return
            record.match = VisitMatch(frozenset([BASELINE_GROUP]), name, self.log.last_id)
            self._unresolved_face_getters[visit_id] = get_faces

    def resolve_visit(self, visit: Visit) -> Visit | None:
        """Return a visit of this process with its current name and guess, or None if it was deleted or erased."""
        with self._records_lock:
            record = self._get_or_create_record(visit.id)
        if record.is_erased or "deleted" in record.decisions:
            return None
        name = self.get_name(visit.id)
        is_guess_obsolete = name or "declined" in record.decisions or self.log.get_labels(visit.id)
        return replace(visit, name=name, guess=None if is_guess_obsolete else visit.guess)

    def has_decision(self, visit_id: str, decision: Decision) -> bool:
        record = self._records.get(visit_id)
        return record is not None and decision in record.decisions

    def is_deleted(self, visit_id: str) -> bool:
        return self.has_decision(visit_id, "deleted")

    def record_decision(self, visit_id: str, decision: Decision) -> None:
        """Delete a visit's guess (declined), its picture (forgotten) or the whole visit (deleted).

        If the visit is still open, the deleted data is not saved again.
        """
        with self._records_lock:
            self._get_or_create_record(visit_id).decisions.add(decision)
        self.database.execute_transaction(load_sql("decide"), visit=visit_id, kind=decision, now=time())

    def get_match(self, visit_id: str) -> VisitMatch | None:
        record = self._records.get(visit_id)
        if record and record.match:
            return record.match
        return _load_matches(self.database.fetch_rows, [visit_id], self.log).get(visit_id)

    def refresh(self) -> ChangeLog:
        """Read what other processes have changed, resolve and save new matches, and return the current log."""
        with self._database_lock:
            self._load_log(self.database.fetch_rows)
            if (visit_ids := self._resolve_matches()) and self.database.path.exists():
                with self.begin_transaction() as connection:
                    self.save_names(connection, visit_ids)
            return self.log

    def try_refresh(self) -> None:
        """Call `refresh` and ignore errors from an unusable history, which `HistoryLog` reports."""
        with suppress(LivefacesError, OSError):
            self.refresh()

    @contextmanager
    def begin_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection inside a write transaction, after reloading the change log `self.log`."""
        with self._database_lock, self.database.begin_transaction() as connection:
            self._load_log(_bind_fetch_rows(connection))
            yield connection

    def save_names(self, connection: sqlite3.Connection, visit_ids: Iterable[str]) -> None:
        """Write the matches and names of those visits of this process that have a row in the history."""
        for visit_id in visit_ids:
            record = self._records.get(visit_id)
            if record and connection.execute("SELECT 1 FROM visits WHERE id = ?", [visit_id]).fetchone():
                _save_name(connection, visit_id, record.match, self.get_name(visit_id))

    def preview_update(self, update: LogUpdate) -> NameChanges:
        """Return the new name of each visit that `apply_update(update)` would rename, without writing the update."""
        with self._database_lock:
            log = self.refresh()
            return self._find_name_changes(self.database.fetch_rows, log, update(log))[0]

    def apply_update(self, update: LogUpdate, statements: str = "", **parameters: object) -> NameChanges:
        """In one transaction, run the SQL `statements`, update the log, and rename the visits that this affects.

        If the caller holds the gallery's lock, `log.last_id` is then the id of the change that `update` appended.
        """
        with self._database_lock:
            with self.begin_transaction() as connection:
                execute_statements(connection, statements, **parameters)
                updated_log = update(self.log)
                name_changes, stored_matches = self._find_name_changes(
                    _bind_fetch_rows(connection), self.log, updated_log
                )
                for visit_id, match in stored_matches.items():
                    _save_name(connection, visit_id, match, updated_log.resolve_visit_name(visit_id, match))
                log_version = _save_changes(connection, _list_modified_changes(self.log, updated_log))
            self._set_log(updated_log, log_version)
            return name_changes

    def erase_person(self, name: str) -> None:
        """Delete the visits and records of `name`, who is no longer in the gallery, and overwrite them on disk."""
        with self._database_lock:
            log = self.refresh()
            matched_name_rows = self.database.fetch_rows(
                "SELECT DISTINCT name, last_change FROM matches WHERE name NOTNULL"
            )
            person_name_rows = [name_row for name_row in matched_name_rows if log.resolve_person(*name_row) == name]
            self.apply_update(
                lambda log: log.erase_person(name), load_sql("erase"), name=name, aliases=json.dumps(person_name_rows)
            )
            self.database.vacuum()

    def _get_or_create_record(self, visit_id: str) -> _VisitRecord:
        """Return the visit's record, created if necessary, and make it the last to be evicted."""
        record = self._records.get(visit_id) or self._records.setdefault(visit_id, _VisitRecord())
        self._records.move_to_end(visit_id)
        if len(self._records) > MAX_RECORDS:
            evicted_id, _ = self._records.popitem(last=False)
            self._unresolved_face_getters.pop(evicted_id, None)
        return record

    def _list_records(self) -> list[tuple[str, _VisitRecord]]:
        with self._records_lock:
            return list(self._records.items())

    def _load_log(self, fetch_rows: _FetchRows) -> None:
        rows = fetch_rows("SELECT value FROM settings WHERE name = 'changes_version'")
        stored_version = rows[0][0] if rows else None
        if stored_version != self._log_version:
            json_rows = fetch_rows("SELECT body FROM changes ORDER BY id")
            self._set_log(
                ChangeLog(msgspec.json.decode(change_json, type=Change) for (change_json,) in json_rows), stored_version
            )
        for visit_id, decision in fetch_rows(
            "SELECT visit, kind FROM decisions WHERE time > ?", time() - DECISION_WINDOW_SECONDS
        ):
            if record := self._records.get(visit_id):
                record.decisions.add(decision)

    def _set_log(self, log: ChangeLog, version: str | None) -> None:
        """Make `log` the current change log. If it adds a person's removal, hide that person's in-memory visits."""
        if any(change.kind == "removal" for change in _list_modified_changes(self.log, log)):
            enrolled_names = self.database.gallery.list_directories()
            for visit_id, record in self._list_records():
                name = self.get_name(visit_id)
                is_person_removed = name and log.resolve_person(name, self.log.last_id) not in enrolled_names
                if is_person_removed and not any(label.name == name for label in log.get_labels(visit_id)):
                    record.is_erased = True
        self.log = log
        self._log_version = version

    def _resolve_matches(self) -> list[str]:
        """Determine which sample groups matched each newly recognised visit, and return the ids of those visits."""
        recogniser = self.recogniser
        if not (recogniser and self._unresolved_face_getters):
            return []
        provenance_resolver = self._resolver
        if not (
            provenance_resolver and provenance_resolver.recogniser is recogniser and provenance_resolver.log is self.log
        ):
            provenance_resolver = self._resolver = ProvenanceResolver(self.database.gallery.root, recogniser, self.log)
        with self._records_lock:
            unresolved_matches = [
                (unresolved_id, self._records[unresolved_id], self._records[unresolved_id].match)
                for unresolved_id in self._unresolved_face_getters
            ]
            face_getters_by_visit = self._unresolved_face_getters
            self._unresolved_face_getters = {}
        for visit_id, record, match in unresolved_matches:
            assert match and match.baseline_name
            name = self.log.resolve_person(match.baseline_name, match.last_change_id)
            group_ids = provenance_resolver.find_matching_groups(name, face_getters_by_visit[visit_id]())
            with self._records_lock:
                if record.match is match:
                    record.match = VisitMatch(
                        group_ids, name if BASELINE_GROUP in group_ids else None, self.log.last_id
                    )
        return list(face_getters_by_visit)

    def _find_name_changes(
        self, fetch_rows: _FetchRows, old_log: ChangeLog, new_log: ChangeLog
    ) -> tuple[NameChanges, dict[str, VisitMatch | None]]:
        """Return the visit names that differ between the two change logs, and the affected stored visits' matches."""
        stored_matches = _load_matches(fetch_rows, _find_affected_visits(fetch_rows, old_log, new_log), old_log)
        in_memory_matches = {
            visit_id: record.match
            for visit_id, record in self._list_records()
            if not (record.is_erased or "deleted" in record.decisions)
        }
        name_changes = {
            visit_id: name
            for visit_id, match in (in_memory_matches | stored_matches).items()
            if (name := new_log.resolve_visit_name(visit_id, match)) != old_log.resolve_visit_name(visit_id, match)
        }
        return name_changes, stored_matches


_stores: WeakValueDictionary[Path, VisitStore] = WeakValueDictionary()
_stores_lock = threading.Lock()


def get_visit_store(gallery: Gallery) -> VisitStore:
    """Return the store of `gallery`. Every `People` and `History` of that gallery in this process shares it."""
    root = gallery.root.resolve()
    with _stores_lock:
        return _stores.get(root) or _stores.setdefault(root, VisitStore(Gallery(root)))


def _bind_fetch_rows(connection: sqlite3.Connection) -> _FetchRows:
    return lambda query, *parameters: connection.execute(query, parameters).fetchall()


def _list_modified_changes(old_log: ChangeLog, new_log: ChangeLog) -> list[Change]:
    return [change for change in new_log.changes.values() if change != old_log.changes.get(change.id)]


def _find_affected_visits(fetch_rows: _FetchRows, old_log: ChangeLog, new_log: ChangeLog) -> set[str]:
    """Return the ids of the visits whose label, matched samples or person differ between the two logs."""
    visit_ids: set[str] = set()
    renamed_names: set[str] = set()
    for modified_change in _list_modified_changes(old_log, new_log):
        for change in modified_change, old_log.changes.get(modified_change.id, modified_change):
            visit_ids.update(change.visit_ids)
            if change.is_rename:
                names_in_change = filter(None, [change.name, *change.previous_names])
                renamed_names.update(old_log.resolve_person(name, change.id) for name in names_in_change)
    group_ids = [
        group_id for group_id, owner in old_log.group_owners.items() if owner != new_log.group_owners.get(group_id)
    ]
    rows = fetch_rows(load_sql("affected_visits"), json.dumps(group_ids), json.dumps(list(renamed_names)))
    return visit_ids | {visit_id for (visit_id,) in rows}


def _load_matches(fetch_rows: _FetchRows, visit_ids: Collection[str], log: ChangeLog) -> dict[str, VisitMatch | None]:
    """Return the match of each of `visit_ids` that is stored."""
    matches: dict[str, VisitMatch | None] = {}
    for visit_id, name, group_id, baseline_name, last_change_id in fetch_rows(
        load_sql("load_matches"), json.dumps(list(visit_ids))
    ):
        if group_id is None:
            # Schema version 2 stored names without matches. Such a name counts as a match with `BASELINE_GROUP`.
            is_matched = name and not log.get_labels(visit_id)
            matches[visit_id] = VisitMatch(frozenset([BASELINE_GROUP]), name, log.last_id) if is_matched else None
        else:
            match = matches.get(visit_id) or VisitMatch(frozenset())
            matches[visit_id] = VisitMatch(
                match.group_ids | {group_id}, match.baseline_name or baseline_name, last_change_id
            )
    return matches


def _save_name(connection: sqlite3.Connection, visit_id: str, match: VisitMatch | None, name: str | None) -> None:
    connection.execute("UPDATE visits SET name = ? WHERE id = ?", [name, visit_id])
    connection.execute("DELETE FROM matches WHERE visit = ?", [visit_id])
    if match:
        rows = [
            (visit_id, group_id, match.baseline_name if group_id == BASELINE_GROUP else None, match.last_change_id)
            for group_id in match.group_ids
        ]
        connection.executemany("INSERT INTO matches VALUES (?, ?, ?, ?)", rows)


def _save_changes(connection: sqlite3.Connection, changes: Iterable[Change]) -> str:
    """Write `changes`, and return the new version token, which tells other processes to reload the change log."""
    rows = [(change.id, msgspec.json.encode(change).decode()) for change in changes]
    connection.executemany("REPLACE INTO changes VALUES (?, ?)", rows)
    log_version = f"v{secrets.token_hex(8)}"
    connection.execute("REPLACE INTO settings VALUES ('changes_version', ?)", [log_version])
    return log_version
