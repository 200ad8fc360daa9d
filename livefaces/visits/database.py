"""Connections, transactions and migrations for the history's SQLite file. The schema and long scripts are in sql/."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any

lazy from filelock import FileLock

from livefaces.errors import LivefacesError
from livefaces.file_io import create_private_directory
from livefaces.gallery.storage import Gallery
lazy from livefaces.visits.migration import migrate_attendance, migrate_corrections

SCHEMA_VERSION = 3
BUSY_TIMEOUT_SECONDS = 60.0  # Erasing a person from a million visits holds the write lock for a few seconds.
WRITE_ERROR_PREFIXES = ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_FULL")
CORRUPTION_ERROR_PREFIXES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class Database:
    """The SQLite database of a gallery's history, which is safe to use from any thread or process.

    It uses a write-ahead log (WAL), so readers block neither writers nor other readers.
    """

    def __init__(self, gallery: Gallery) -> None:
        self.gallery = gallery
        self.path = gallery.root / ".history" / "visits.sqlite"

    def fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        """Return all rows of `query`, or an empty list if the database file does not exist."""
        if not self.path.exists():
            return []
        with self._translate_errors():
            try:
                with self._open_connection() as connection:
                    return connection.execute(query, parameters).fetchall()
            except (sqlite3.OperationalError, OSError) as error:
                if isinstance(error, sqlite3.Error) and not error.sqlite_errorname.startswith(WRITE_ERROR_PREFIXES):
                    raise
            with self._open_immutable_connection(query) as connection:
                return connection.execute(query, parameters).fetchall()

    def fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row of `query`, or None if there are no rows."""
        return next((row[0] for row in self.fetch_rows(query, *parameters)), None)

    def execute_transaction(self, statements: str, **parameters: object) -> None:
        """Execute `statements` in one transaction. Do nothing if the database file does not exist."""
        if self.path.exists():
            with self.begin_transaction() as connection:
                execute_statements(connection, statements, **parameters)

    @contextmanager
    def begin_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection inside a write transaction, creating the database file if necessary."""
        create_private_directory(self.path.parent)
        # `touch` may open and close the file, which would release the locks of this process's other connections.
        if not self.path.exists():
            self.path.touch(0o600)
        with self._translate_errors(), self._open_connection() as connection:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
            _truncate_wal(connection)

    def vacuum(self) -> None:
        """Rewrite the database file, because the free space in index pages can retain copies of deleted keys."""
        with self._translate_errors(), self._open_connection() as connection:
            connection.execute("VACUUM")
            _truncate_wal(connection)

    def check_integrity(self) -> None:
        """Read the entire database file, and raise LivefacesError if it is corrupt."""
        rows = self.fetch_rows("PRAGMA quick_check(1)")
        if rows and rows != [("ok",)]:
            raise self._create_corruption_error()

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
            if self._read_schema_version(connection) < SCHEMA_VERSION:
                self._migrate_schema(connection)
            yield connection

    @contextmanager
    def _open_immutable_connection(self, query: str) -> Iterator[sqlite3.Connection]:
        """Yield a connection for a full or read-only disk, where neither the WAL index nor a migration can be written.

        The tables that an older database lacks are created in memory, and filled if `query` reads them.
        """
        with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
            stored_version = self._read_schema_version(connection)
            for next_version in range(stored_version + 1, SCHEMA_VERSION + 1):
                temporary_schema = load_sql(f"format_{next_version}").replace("TABLE", "TEMP TABLE")
                connection.executescript(f"PRAGMA temp_store = MEMORY; {temporary_schema}")
            if stored_version in (1, 2) and ("known_people" in query or "expiry" in query):
                migrate_attendance(connection, self.gallery, stored_version)
            yield connection

    def _read_schema_version(self, connection: sqlite3.Connection) -> int:
        """Return the file's schema version. Raise LivefacesError if it is newer than `SCHEMA_VERSION`."""
        schema_version = int(connection.execute("PRAGMA user_version").fetchone()[0])
        if schema_version > SCHEMA_VERSION:
            raise LivefacesError(f"{self.path} has format {schema_version}, which needs a newer livefaces")
        return schema_version

    def _migrate_schema(self, connection: sqlite3.Connection) -> None:
        # SQLite's busy timeout does not apply to a change of journal mode, so a file lock serialises the processes.
        with FileLock(self.path.with_name(".lock"), mode=0o600), connection:
            connection.executescript("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")
            stored_version = self._read_schema_version(connection)
            for next_version in range(stored_version + 1, SCHEMA_VERSION + 1):
                execute_statements(connection, load_sql(f"format_{next_version}"))
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            if stored_version == 2:
                migrate_corrections(connection, self.gallery)
            if stored_version in (1, 2):
                migrate_attendance(connection, self.gallery, stored_version)
            if stored_version < SCHEMA_VERSION:
                connection.execute("DROP TABLE watched")
                connection.execute("DELETE FROM settings WHERE name IN ('last_run', 'leapt_at')")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert a `sqlite3.Error` into a LivefacesError that names the file and the likely cause."""
        try:
            yield
        except sqlite3.Error as error:
            error_name = getattr(error, "sqlite_errorname", "")
            if error_name.startswith(CORRUPTION_ERROR_PREFIXES):
                raise self._create_corruption_error() from None
            hint = "; is the disk full or read-only?" if error_name.startswith(WRITE_ERROR_PREFIXES) else ""
            raise LivefacesError(f"{self.path}: {error}{hint}") from None

    def _create_corruption_error(self) -> LivefacesError:
        return LivefacesError(
            f"{self.path} is damaged. Restore a backup, or move its folder away to begin a new history; "
            "nobody's enrolment is affected. The `.recover` command of sqlite3 may rescue visits from it"
        )


@cache
def load_sql(script_name: str) -> str:
    """Return the text of the bundled file sql/`script_name`.sql."""
    return files(__package__).joinpath("sql", f"{script_name}.sql").read_text("utf-8")


def execute_statements(connection: sqlite3.Connection, statements: str, **parameters: object) -> None:
    """Execute each of `statements` with the named `parameters`.

    The text is split at every semicolon, so its comments and string literals must not contain one.
    """
    for statement in statements.split(";"):
        connection.execute(statement, parameters)


def to_valid_text(label: str) -> str:
    """Replace the bytes of a file name that are not valid Unicode, which SQLite would reject."""
    return label.encode(errors="replace").decode()


def _truncate_wal(connection: sqlite3.Connection) -> None:
    """Checkpoint and truncate the WAL, so that deleted data does not remain on disk.

    If an active reader blocks the checkpoint, a later transaction truncates the WAL.
    """
    with suppress(sqlite3.OperationalError):  # The transaction is already committed to the WAL.
        connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
