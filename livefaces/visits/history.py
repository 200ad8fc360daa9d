"""Queries on the stored visits, and maintenance of the history: expiry, renames and erasure."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from math import inf
from pathlib import Path
from time import time
from typing import Any

from livefaces.config import Config
from livefaces.errors import LivefacesError
from livefaces.gallery.names import get_sort_key
from livefaces.gallery.storage import Gallery
from livefaces.tracking.visit import Origin, Visit
from livefaces.types import UNKNOWN
from livefaces.visits.changes import Change
from livefaces.visits.database import Database, load_sql
from livefaces.visits.days import to_datetime_range
from livefaces.visits.retention import delete_expired
from livefaces.visits.store import get_visit_store

# The maximum value of `history_days`. It disables expiry, overriding a previously stored retention period.
UNLIMITED_RETENTION_DAYS = 36_500
MAX_SILENT_EXPIRY_DELAY_DAYS = 7
PAGE_SIZE_ROWS = 2000
EPOCH = datetime.fromtimestamp(0, UTC)
VISIT_SQL_COLUMNS = (
    "id, name, start, end, source, camera, (SELECT guess FROM guesses WHERE visit = id AND name IS NULL)"
)
_EXCLUDE_MOTIONLESS_SQL = "(name NOTNULL OR NOT EXISTS (SELECT 1 FROM details WHERE visit = id AND is_motionless))"


class History(Database):
    """The visit history of one gallery, which is safe to use from any thread or process. Visit times are Unix times."""

    def __init__(self, config: Config) -> None:
        super().__init__(Gallery(Path(config.gallery)))
        self.config = config
        self.store = get_visit_store(self.gallery)
        self._has_reported_expiry_delay = False

    @property
    def retention_days(self) -> float | None:
        """Days to keep visits: `history_days`, or else the gallery's last stored value. None keeps every visit."""
        configured_days = self.config.history_days
        if configured_days is None:
            configured_days = self.fetch_value("SELECT value FROM settings WHERE name = 'history_days'")
        return None if configured_days is None or configured_days >= UNLIMITED_RETENTION_DAYS else configured_days

    def visits(
        self,
        *,
        person: str | None = None,
        camera: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        newest_first: bool = False,
    ) -> Iterator[Visit]:
        """Yield the visits that overlap the period, ordered by start time. `person` may be "Unknown"."""
        rows = self.iterate_rows(
            VISIT_SQL_COLUMNS, person=person, camera=camera, since=since, until=until, newest_first=newest_first
        )
        self.store.try_refresh()
        yield from map(self.parse_visit, rows)

    def iterate_rows(
        self,
        columns: str,
        *,
        person: str | None = None,
        camera: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        newest_first: bool = False,
        include_motionless: bool = False,
    ) -> Iterator[tuple[Any, ...]]:
        """Yield the SQL `columns` of each row that `visits` would select, reading one page at a time."""
        value_by_condition: dict[str, Any] = {}
        if person is not None:
            value_by_condition["name IS ?"] = None if is_unknown(person) else self.gallery.resolve_name(person)
        if camera is not None:
            value_by_condition["camera = ?"] = camera
        earliest_start = -inf
        if since:  # a visit may start before the period and extend into it
            # The unary + stops SQLite from using the index on `end`, so it uses an index that gives the sort order.
            value_by_condition["+end >= ?"] = since.timestamp()
            query = "SELECT min(start) FROM visits INDEXED BY by_end WHERE end >= ?"
            earliest_start = self.fetch_value(query, since.timestamp())
        page_start_key = (earliest_start, 0)
        page_end_key = (until.timestamp() if until else inf, 0)
        where_clause = " AND ".join(["(start, rowid) > (?, ?) AND (start, rowid) < (?, ?)", *value_by_condition])
        if not include_motionless:
            where_clause += f" AND {_EXCLUDE_MOTIONLESS_SQL}"
        sort_order_sql = "start DESC, rowid DESC" if newest_first else "start, rowid"
        query = (
            f"SELECT {columns}, start, rowid FROM visits WHERE {where_clause} "
            f"ORDER BY {sort_order_sql} LIMIT {PAGE_SIZE_ROWS}"
        )
        while rows := self.fetch_rows(query, *page_start_key, *page_end_key, *value_by_condition.values()):
            yield from (row[:-2] for row in rows)
            if newest_first:
                page_end_key = rows[-1][-2:]
            else:
                page_start_key = rows[-1][-2:]

    def visit(self, visit_id: str) -> Visit | None:
        """Return the visit with `visit_id`, which may be a motionless face such as a portrait, or None."""
        self.store.try_refresh()
        rows = self.fetch_rows(f"SELECT {VISIT_SQL_COLUMNS} FROM visits WHERE id = ?", visit_id)
        return self.parse_visit(rows[0]) if rows else None

    def picture(self, visit_id: str) -> bytes | None:
        """Return the visit's best picture as a JPEG, if one is kept."""
        return self.fetch_value("SELECT jpeg FROM pictures WHERE visit = ? AND expires > ?", visit_id, time())

    def validate_filters(self, person: str | None, camera: str | None) -> None:
        """Raise an error if `person` or `camera` is mistyped, which would otherwise look like an empty period."""
        if not self.gallery.root.is_dir():
            raise LivefacesError(f"there is no gallery folder {self.gallery.root}")
        with suppress(LivefacesError, OSError):  # a history that cannot be written can still be read
            self.finish_renames()
        if person is not None and not is_unknown(person) and not self.has_person(person):
            self.gallery.require_person(person)
        if camera is not None and not any(self.visits(camera=camera)) and camera not in self.list_cameras():
            camera_names = ", ".join(self.list_cameras()) or "none"
            raise LivefacesError(f"no visit is from {camera!r}; the cameras are: {camera_names}")

    def has_person(self, name: str) -> bool:
        query = """SELECT 1 FROM visits WHERE name = ?1 UNION ALL SELECT 1 FROM known_people WHERE name = ?1
            UNION ALL SELECT 1 FROM renames WHERE new = ?1 LIMIT 1"""
        return bool(self.fetch_rows(query, self.gallery.resolve_name(name)))

    def list_names(self) -> list[str]:
        """Return everyone who is in the gallery or has a visit, in alphabetical order."""
        rows = self.fetch_rows("SELECT DISTINCT name FROM visits WHERE name NOTNULL")
        return sorted({*self.gallery.list_directories(), *(name for (name,) in rows)}, key=get_sort_key)

    def load_known_times(self) -> dict[str, float]:
        """Return, for each enrolled person, the Unix time at which a running camera first had them in its model."""
        self.store.try_refresh()
        change_log = self.store.log
        known_since_by_name: dict[str, float] = {}
        # Times from merged people, used if the merge target has no time of their own.
        merged_known_since_by_name: dict[str, float] = {}
        for name, known_since, merge_id in self.fetch_rows("SELECT * FROM known_people ORDER BY since DESC"):
            merge_change = change_log.changes.get(merge_id)
            if name:
                known_since_by_name[name] = known_since
            elif merge_change and merge_change.kind == "merge" and merge_change.state == "undone":
                known_since_by_name[change_log.resolve_person(merge_change.previous_names[0], merge_change.id)] = (
                    known_since
                )
            elif merge_change and merge_change.kind == "merge" and merge_change.name:
                merged_known_since_by_name[change_log.resolve_person(merge_change.name, merge_change.id)] = known_since
        enrolled_names = self.gallery.list_directories()
        return {
            name: known_since
            for name, known_since in (merged_known_since_by_name | known_since_by_name).items()
            if name in enrolled_names
        }

    def list_cameras(self) -> list[str]:
        query = "SELECT DISTINCT camera FROM visits UNION SELECT camera FROM coverage ORDER BY camera"
        return [camera for (camera,) in self.fetch_rows(query)]

    def get_expiry_cutoff(self) -> float | None:
        """Return the Unix time before which visits have been deleted, or None if none has expired."""
        cutoff_time: float | None = self.fetch_value("SELECT cutoff FROM expiry WHERE cutoff <= ?", time())
        return cutoff_time

    def get_expiry_notice(self, since: date | None) -> str | None:
        """Return a message if a query from the day `since`, or from the beginning, reaches into expired days."""
        cutoff_time = self.get_expiry_cutoff()
        query_start = to_datetime_range(since, None)["since"]
        if cutoff_time is None or (query_start and query_start.timestamp() >= cutoff_time):
            return None
        cutoff_text = f"{datetime.fromtimestamp(cutoff_time):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        retention_days = self.retention_days
        reason_suffix = f", because history_days is {retention_days:g}" if retention_days else ""
        return f"Visits before {cutoff_text} have expired{reason_suffix}. No absences are listed for those days"

    def apply_retention(self, *, trust_clock: bool = False) -> None:
        """Delete expired visits and pictures, and store `history_days` if it is set.

        With `trust_clock`, the system clock alone decides what has expired.
        """
        if self.config.history_days:
            with self.begin_transaction() as connection:
                connection.execute("REPLACE INTO settings VALUES ('history_days', ?)", [self.config.history_days])
        self.finish_renames()
        delay_days = delete_expired(self, self.retention_days, self.config.picture_days, trust_clock=trust_clock)
        if delay_days > MAX_SILENT_EXPIRY_DELAY_DAYS and not self._has_reported_expiry_delay:
            self._has_reported_expiry_delay = True
            logging.getLogger(__name__).warning(
                f"some visits are {delay_days:.0f} days past history_days, but are kept because the clock has jumped. "
                f"If today is {date.today()}, `livefaces visits --expire` deletes them now"
            )

    def plan_rename(self, old_name: str, new_name: str) -> None:
        """Record a pending rename before the person's directory moves, so that it can be finished after a crash."""
        self.execute_transaction("REPLACE INTO renames VALUES (:old, :new)", old=old_name, new=new_name)

    def record_rename(self, change: Change) -> int:
        """Apply to the history a rename or merge that the gallery has completed. Return the change's id."""
        self.store.apply_update(
            lambda log: log.append_change(change),
            load_sql("rename"),
            old=change.previous_names[0],
            new=change.name,
            is_merge=change.kind == "merge",
        )
        return self.store.log.last_id

    def finish_renames(self) -> dict[str, str]:
        """Complete the renames that a crash interrupted after their directory had moved, and return them."""
        query = "SELECT old, new FROM renames"
        if not self.fetch_rows(query):
            return {}
        with self.gallery.acquire_lock():  # A rename that is still in progress holds the gallery's lock.
            enrolled_names = self.gallery.list_directories()
            completed_renames = {
                source_name: target_name
                for source_name, target_name in self.fetch_rows(query)
                if source_name not in enrolled_names
            }
            for old_name, new_name in completed_renames.items():
                # The rename may have been a merge whose samples can no longer be separated, so it is recorded as not
                # undoable.
                self.record_rename(Change("rename", new_name, (old_name,), state="undone"))
            self.execute_transaction("DELETE FROM renames")
        return completed_renames

    def rename_references(self, old_name: str, new_name: str) -> None:
        self.execute_transaction(load_sql("rename"), old=old_name, new=new_name, is_merge=False)

    def forget_references(self, name: str) -> None:
        self.execute_transaction(load_sql("forget"), name=name)

    def erase_person(self, name: str) -> None:
        """Delete every history record of `name`, who has already been removed from the gallery."""
        self.forget_references(name)
        self.store.erase_person(name)

    def parse_visit(self, row: Sequence[Any]) -> Visit:
        """Return the visit for a `row` of `VISIT_SQL_COLUMNS`."""
        visit_id, name, start, end, source, camera, guess = row
        if guess and self.store.log.get_labels(visit_id):  # The user has labelled the visit, so its guess is obsolete.
            guess = None
        return Visit(0, name, start, end, Origin(source, EPOCH, camera), visit_id, guess=guess)


def is_unknown(name: str) -> bool:
    return name.strip().casefold() == UNKNOWN.casefold()
