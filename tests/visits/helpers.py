"""Helpers that fill and inspect a history database."""

from datetime import date, timedelta

from livefaces import attendance
from livefaces.visits.days import SECONDS_PER_DAY, get_local_midnight

TODAY = date.today()
YESTERDAY = TODAY - timedelta(days=1)


def replace_visits(history, *visits):
    """Replace the stored visits with `visits`, which get the ids "v0", "v1" and so on.

    Each visit is a tuple of name, start time, end time and optionally a camera, which defaults to "door".
    """
    visit_rows = []
    for visit_index, (name, start_time, end_time, *optional_camera) in enumerate(visits):
        camera_name = optional_camera[0] if optional_camera else "door"
        visit_rows.append((f"v{visit_index}", name, start_time, end_time, "0", camera_name))
    with history.begin_transaction() as connection:
        connection.execute("DELETE FROM visits")
        connection.executemany("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?)", visit_rows)


def insert_known_people(history, since, *names):
    """Record in `history` that the people in `names` have been in the recognition model since Unix time `since`."""
    with history.begin_transaction() as connection:
        connection.executemany("REPLACE INTO known_people VALUES (?, ?, NULL)", [(name, since) for name in names])


def list_visit_names(history, **filters):
    return [visit.name for visit in history.visits(**filters)]


def list_attendance(history, **filters):
    """Return (days ago, name, status) for each attendance record."""
    return [((TODAY - record.day).days, record.name, record.status) for record in attendance(history, **filters)]


def read_history_files(history):
    """Return the concatenated bytes of the database and its companion files, including the write-ahead log."""
    return b"".join(path.read_bytes() for path in history.path.parent.iterdir())


def get_noon_timestamp(days_ago):
    return get_local_midnight(TODAY - timedelta(days=days_ago)).timestamp() + SECONDS_PER_DAY / 2
