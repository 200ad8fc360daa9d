"""Deletion of expired history records, with protection against a wrong system clock.

A record expires only if it is old enough by two clocks: the system clock, and a trusted clock that is stored in the
history. The trusted clock follows the system clock, but skips every step of more than `MAX_TRUSTED_STEP_SECONDS`.
"""

import sqlite3
import time
from math import inf
from typing import NamedTuple

from livefaces.visits.database import Database, execute_statements, load_sql
from livefaces.visits.days import MIN_PLAUSIBLE_TIME, SECONDS_PER_DAY, round_down_to_midnight

# Largest system clock step that counts as elapsed time. A pause between two runs looks the same as a clock that was set
# forward, but a wrong month or year exceeds the limit.
MAX_TRUSTED_STEP_SECONDS = 14 * SECONDS_PER_DAY


class TrustedTime(NamedTuple):
    """A reading of the trusted clock, which follows the system clock but skips implausibly large steps."""

    seconds: float
    origin: float  # Unix time at trusted time 0. It gives a trusted time to visits stored before schema version 3.


def advance_trusted_clock(connection: sqlite3.Connection) -> TrustedTime:
    """Advance the trusted clock by the system time since any process last did, and return the new reading.

    A step of more than `MAX_TRUSTED_STEP_SECONDS` is skipped.
    """
    settings = dict(connection.execute("SELECT name, value FROM settings"))
    now = time.time()
    if "trusted_time" not in settings:
        origin_time = min(now, connection.execute("SELECT max(end) FROM visits").fetchone()[0] or now)
        settings |= {"trusted_time": 0.0, "trusted_origin": origin_time, "system_time": origin_time}
    step_seconds = now - settings["system_time"]
    trusted_step_seconds = step_seconds if abs(step_seconds) <= MAX_TRUSTED_STEP_SECONDS else 0
    clock_reading = TrustedTime(settings["trusted_time"] + trusted_step_seconds, settings["trusted_origin"])
    updated_settings = {
        "trusted_time": clock_reading.seconds,
        "trusted_origin": clock_reading.origin,
        "system_time": now,
    }
    connection.executemany("REPLACE INTO settings VALUES (?, ?)", updated_settings.items())
    return clock_reading


def delete_expired(
    database: Database, retention_days: float | None, picture_days: float | None, *, trust_clock: bool = False
) -> float:
    """Delete visits older than `retention_days` and pictures older than `picture_days`.

    If `retention_days` is 0 or None, no visit is deleted. If `picture_days` is None, each picture's stored expiry time
    applies. With `trust_clock`, only the system clock counts. Return by how many days the expiry is postponed.
    """
    if not database.path.exists():
        return 0
    with database.begin_transaction() as connection:
        now = time.time()
        clock_reading = advance_trusted_clock(connection)
        trusted_time = inf if trust_clock else clock_reading.seconds
        retention_seconds = (retention_days or 0) * SECONDS_PER_DAY
        sql_parameters = {"origin": clock_reading.origin, "max_trusted_time": trusted_time - retention_seconds}
        cutoff_time = None
        expiry_delay_seconds = 0.0
        if retention_seconds:
            # Delete only up to the oldest unexpired record, so that one cutoff time separates deleted and kept days.
            clock_cutoff_time = now - retention_seconds
            time_bounds = {"earliest": MIN_PLAUSIBLE_TIME, "cutoff": clock_cutoff_time}
            (first_unexpired_time,) = connection.execute(
                load_sql("first_unexpired"), sql_parameters | time_bounds
            ).fetchone()
            cutoff_time = first_unexpired_time or clock_cutoff_time
            expiry_delay_seconds = clock_cutoff_time - cutoff_time
            if retention_seconds >= SECONDS_PER_DAY:
                cutoff_time = round_down_to_midnight(cutoff_time)
        execute_statements(
            connection,
            load_sql("expire"),
            cutoff=cutoff_time,
            picture_days=picture_days,
            now=now,
            trusted_time=trusted_time,
            **sql_parameters,
        )
    return expiry_delay_seconds / SECONDS_PER_DAY
