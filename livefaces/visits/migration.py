"""Data migration of a history database from schema version 1 or 2 to the current version."""

import sqlite3
from datetime import date

import msgspec

from livefaces.gallery.storage import Gallery, SampleOwner, get_sample_digest
from livefaces.visits.changes import Change, SampleChange
from livefaces.visits.days import (
    MIN_PLAUSIBLE_TIME,
    ONE_DAY,
    SECONDS_PER_DAY,
    get_local_midnight,
    round_down_to_midnight,
)

LEGACY_RETENTION_DAYS = 30  # Retention period that schema versions 1 and 2 applied if `history_days` was not set.
# Maximum gap in days between the last expiry cutoff and the oldest stored visit for which older visits are assumed to
# have been deleted.
MAX_EXPIRY_GAP_DAYS = 7


def migrate_attendance(connection: sqlite3.Connection, gallery: Gallery, version: int) -> None:
    """Fill the tables `known_people` and `expiry`, and no others, from a history with schema `version`."""
    query = "SELECT (SELECT min(end) FROM visits WHERE end >= ?), (SELECT max(end) FROM visits)"
    earliest_visit_end, latest_visit_end = connection.execute(query, [MIN_PLAUSIBLE_TIME]).fetchone()
    known_since_by_name: dict[str, float] = {}
    if version == 2:
        query = "SELECT name, min(day) FROM watched WHERE day >= date(?, 'unixepoch') GROUP BY name"
        for name, iso_date in connection.execute(query, [MIN_PLAUSIBLE_TIME]):
            known_since_by_name[name] = get_local_midnight(date.fromisoformat(iso_date)).timestamp()
    elif earliest_visit_end:
        # Schema version 1 expired visits without rounding to whole days, so its oldest day may be incomplete.
        first_full_day_start = get_local_midnight(date.fromtimestamp(earliest_visit_end) + ONE_DAY).timestamp()
        for name in gallery.list_directories():
            (first_visit_time,) = connection.execute("SELECT min(start) FROM visits WHERE name = ?", [name]).fetchone()
            if known_since := gallery.get_first_enrolment_time(name) or first_visit_time:
                known_since_by_name[name] = max(known_since, first_full_day_start)
    connection.executemany("INSERT INTO known_people VALUES (?, ?, NULL)", known_since_by_name.items())

    if earliest_visit_end:
        settings = dict(connection.execute("SELECT name, value FROM settings"))
        retention_seconds = settings.get("history_days", LEGACY_RETENTION_DAYS) * SECONDS_PER_DAY
        cutoff_time = min(settings.get("last_run", latest_visit_end) - retention_seconds, earliest_visit_end)
        if earliest_visit_end - cutoff_time < min(MAX_EXPIRY_GAP_DAYS * SECONDS_PER_DAY, retention_seconds / 2):
            is_cutoff_at_midnight = version == 2 and retention_seconds >= SECONDS_PER_DAY
            cutoff_time = round_down_to_midnight(cutoff_time) if is_cutoff_at_midnight else cutoff_time
            connection.execute("INSERT INTO expiry VALUES (?)", [cutoff_time])


def migrate_corrections(connection: sqlite3.Connection, gallery: Gallery) -> None:
    """Convert version 2's "taught" rows (samples saved by corrections) into changes that can be undone or moved."""
    taught_rows = connection.execute(
        "SELECT visit, sample, time FROM decisions WHERE kind = 'taught' ORDER BY time"
    ).fetchall()
    if not taught_rows:
        return
    paths_by_owner = {SampleOwner(name): paths for name, paths in gallery.list_samples().items()}
    paths_by_owner |= {
        SampleOwner(stranger_id, is_stranger=True): paths for stranger_id, paths in gallery.list_strangers().items()
    }
    digests_by_owner = {owner: set(map(get_sample_digest, paths)) for owner, paths in paths_by_owner.items()}
    digests_by_visit: dict[str, set[str]] = {}
    correction_time_by_visit: dict[str, float] = {}
    for visit_id, digest, correction_time in taught_rows:
        digests_by_visit.setdefault(visit_id, set()).add(digest)
        correction_time_by_visit[visit_id] = correction_time
    # Visits with the same sample digests belong to one visitor, and were corrected together.
    visits_by_digests: dict[frozenset[str], list[str]] = {}
    for visit_id, digests in digests_by_visit.items():
        visits_by_digests.setdefault(frozenset(digests), []).append(visit_id)

    changes: list[Change] = []
    for taught_digests, visit_ids in visits_by_digests.items():
        owner = max(digests_by_owner, key=lambda owner: len(digests_by_owner[owner] & taught_digests), default=None)
        if owner and (digests := digests_by_owner[owner] & taught_digests):
            digests_by_owner[owner] -= digests
            changes.append(
                Change(
                    "denial" if owner.is_stranger else "correction",
                    None if owner.is_stranger else owner.name,
                    samples=tuple(SampleChange("add", digest, target=owner) for digest in sorted(digests)),
                    visit_ids=tuple(visit_ids),
                    id=len(changes) + 1,
                    time=correction_time_by_visit[visit_ids[0]],
                )
            )
    for change in changes:
        connection.execute("INSERT INTO changes VALUES (?, ?)", [change.id, msgspec.json.encode(change).decode()])
        if change.name and not digests_by_owner[SampleOwner(change.name)]:
            # All of the person's samples came from corrections, so the person's visits matched this change's samples.
            statement = "INSERT INTO matches SELECT id, ?, NULL, 0 FROM visits WHERE name = ?"
            connection.execute(statement, [change.id, change.name])
    connection.execute("INSERT INTO settings VALUES ('changes_version', 'migrated')")
    connection.execute("DELETE FROM decisions WHERE kind = 'taught'")
