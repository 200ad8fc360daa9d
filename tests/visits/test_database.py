"""Tests of the visit history's SQLite file: permissions, concurrent readers, corruption and migration."""

import sqlite3
import stat
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from livefaces import Config, LivefacesError, People, attendance
from livefaces.app.cli import doctor
from livefaces.visits import database
from tests.visits.helpers import (
    get_noon_timestamp,
    list_attendance,
    list_visit_names,
    read_history_files,
    replace_visits,
)

# Version 1 of the history database schema, as livefaces 0.2.0 created it.
SCHEMA_VERSION_1_SQL = """
CREATE TABLE visits (
    id TEXT PRIMARY KEY, name TEXT, start REAL NOT NULL, end REAL NOT NULL, source TEXT NOT NULL, camera TEXT NOT NULL
);
CREATE TABLE pictures (
    visit TEXT PRIMARY KEY REFERENCES visits ON DELETE CASCADE, expires REAL NOT NULL, jpeg BLOB NOT NULL
);
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
CREATE INDEX by_start ON visits (start);
CREATE INDEX by_end ON visits (end, start);
CREATE INDEX by_name ON visits (name, start);
CREATE INDEX by_camera ON visits (camera, start);
CREATE INDEX by_expiry ON pictures (expires);
PRAGMA user_version = 1;
"""


def test_history_has_owner_only_permissions_and_is_ignored_by_git(history):
    replace_visits(history, ("Ada", 1, 2))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (history.path.parent, history.path)] == [0o700, 0o600]
    subprocess.run(["git", "init", "-q"], check=True, timeout=30)
    git_status = subprocess.run(["git", "status", "-suall"], capture_output=True, text=True, timeout=30).stdout
    assert "Ada" in git_status
    assert ".history" not in git_status


def test_newer_schema_version_is_rejected(history):
    replace_visits(history)
    with closing(sqlite3.connect(history.path)) as connection:
        connection.execute("PRAGMA user_version = 4")
    with pytest.raises(LivefacesError, match="newer livefaces"):
        list_visit_names(history)


def test_corrupt_history_aborts_a_rename_and_reports_how_to_recover(history):
    replace_visits(history, *[("Ada", start_time, start_time) for start_time in range(500)])
    history.path.write_bytes(history.path.read_bytes()[:-9000] + bytes(9000))
    with pytest.raises(LivefacesError, match="begin a new history"):
        list(doctor._check_history(Config()))
    history.path.write_text("damaged" * 100)
    people = People("gallery")
    with pytest.raises(LivefacesError, match="is damaged"):
        people.rename("Ada", "Adele")
    with pytest.raises(LivefacesError, match="Ada is gone from the gallery, but not yet from the history"):
        people.remove("Ada")


def test_external_readers_open_cursor_does_not_block_writes(history, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.1)
    replace_visits(history, ("Ada", 1, 2), ("Ben", 3, 4), ("Ben", 5, 6))
    with closing(sqlite3.connect(history.path)) as reader_connection:
        cursor = reader_connection.execute("SELECT * FROM visits")
        next(cursor)
        People("gallery").correct("v0", "Unknown")
        People("gallery").remove("Ben")
        assert list_visit_names(history) == [None]
        cursor.close()
    assert b"Ben" not in read_history_files(history)


def test_migration_from_version_1_preserves_data_and_infers_absences(history, gallery):
    enrolment_time = datetime.fromtimestamp(get_noon_timestamp(3) + 99)
    (gallery / "Ben/0.png").rename(gallery / f"Ben/{enrolment_time:%Y%m%d-%H%M%S}-01-{'a' * 10}.jpg")
    visit_rows = [
        (f"v{days_ago}", name, get_noon_timestamp(days_ago), get_noon_timestamp(days_ago) + 9, "0", "door")
        for name, days_ago in [(None, 9), (None, 7), ("Ada", 5), (None, 3), (None, 1)]
    ]
    history.path.parent.mkdir()
    with closing(sqlite3.connect(history.path)) as connection, connection:
        connection.executescript(SCHEMA_VERSION_1_SQL + "INSERT INTO settings VALUES ('history_days', 90.0)")
        connection.executemany("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?)", visit_rows)
        connection.execute("INSERT INTO pictures VALUES ('v5', 1e12, ?)", [b"portrait"])
    assert history.fetch_rows("SELECT * FROM visits") == visit_rows
    assert history.fetch_rows("PRAGMA user_version") == [(3,)]
    assert history.picture("v5") == b"portrait"
    assert history.retention_days == 90
    unconfirmed_absences = [
        (days_ago, name) for days_ago, name, status in list_attendance(history) if status == "unconfirmed"
    ]
    assert unconfirmed_absences == [(3, "Ada"), (1, "Ada"), (1, "Ben")]


@pytest.mark.parametrize("is_read_only", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_older_format_has_absences_only_on_days_with_visits(history, monkeypatch, set_time_zone, version, is_read_only):
    def raise_read_only_error(*args):
        raise PermissionError

    set_time_zone("Australia/Sydney")
    visit_time = datetime(2026, 1, 4, 21, 30, tzinfo=UTC).timestamp()
    history.path.parent.mkdir()
    with closing(sqlite3.connect(history.path)) as connection, connection:
        connection.executescript(SCHEMA_VERSION_1_SQL)
        insert_visit_sql = "INSERT INTO visits VALUES (?1, ?1, ?2, ?2 + 2, '0', 'door')"
        connection.execute(insert_visit_sql, ["Ada", visit_time])
        if version == 1:
            connection.execute(insert_visit_sql, ["Ben", visit_time - 3 * 86_400])
        else:
            connection.executescript(database.load_sql("format_2") + "PRAGMA user_version = 2")
            watched_table_rows = [(day, name) for day in ("1970-01-02", "2026-01-04") for name in ("Ada", "Ben")]
            connection.executemany("INSERT INTO watched VALUES (?, 'door', ?)", watched_table_rows)
    if is_read_only:
        monkeypatch.setattr(database.Database, "_migrate_schema", raise_read_only_error)
    expected_records = [(date(2026, 1, 2), "Ben", "present")] if version == 1 else []
    expected_records += [(date(2026, 1, 5), "Ada", "present"), (date(2026, 1, 5), "Ben", "absent")]
    assert [(record.day, record.name, record.status) for record in attendance(history)] == expected_records
    assert history.fetch_value("PRAGMA user_version") == (version if is_read_only else 3)
    assert (history.list_cameras(), history.get_expiry_notice(None)) == (["door"], None)


def test_migration_reports_days_that_the_former_default_period_deleted(history):
    history.path.parent.mkdir()
    with closing(sqlite3.connect(history.path)) as connection, connection:
        connection.executescript(SCHEMA_VERSION_1_SQL + database.load_sql("format_2") + "PRAGMA user_version = 2")
        visit_rows = [(get_noon_timestamp(days_ago),) for days_ago in (30, 1)]
        connection.executemany("INSERT INTO visits VALUES (?1, 'Ada', ?1, ?1, '0', 'door')", visit_rows)
    assert "have expired" in history.get_expiry_notice(None)
    assert history.retention_days is None
