"""Aggregation of the visit history into an attendance sheet, with one record for each person and day."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from math import inf
from typing import Literal

from livefaces.gallery.names import get_sort_key
from livefaces.outputs.serialization import JsonObject
from livefaces.types import UNKNOWN
from livefaces.visits.database import load_sql
from livefaces.visits.days import MIN_PLAUSIBLE_TIME, ONE_DAY, Period, get_local_midnight
from livefaces.visits.history import History, is_unknown
from livefaces.visits.review import iterate_unidentified

ATTENDANCE_COLUMNS = ["date", "name", "status", "first_seen", "last_seen", "seconds_present", "visits"]
# Maximum time by which a day's first visit may precede its first recorded camera uptime. If the visit is earlier, it
# comes from a version that did not record uptime, so the day's camera time is unknown.
COVERAGE_TOLERANCE_SECONDS = 5.0


@dataclass
class Attendance:
    """One person's attendance on one day. The day's Unknown visits that need review share one record."""

    day: date
    name: str
    first_seen: float | None = None  # Unix time of the day's first sighting, or None if the person was not seen.
    last_seen: float = 0.0  # Unix time of the day's last sighting.
    present: float = 0.0  # Seconds in view of at least one camera.
    visits: int = 0
    is_unconfirmed: bool = False  # Whether an unidentified face that the user has not reviewed may be this person's.

    @property
    def status(self) -> Literal["present", "absent", "unconfirmed", "unresolved"]:
        if self.name == UNKNOWN:
            return "unresolved"
        if self.visits:
            return "present"
        return "unconfirmed" if self.is_unconfirmed else "absent"

    @property
    def row(self) -> JsonObject:
        """The record as a dict keyed by `ATTENDANCE_COLUMNS`. A visit that lasts until midnight ends at 23:59:59."""
        first_seen_text = None
        last_seen_text = None
        if self.first_seen is not None:
            day_end_time = get_local_midnight(self.day + ONE_DAY).timestamp() - 0.001
            first_seen_text = _format_time_of_day(self.first_seen)
            last_seen_text = _format_time_of_day(min(self.last_seen, day_end_time))
        column_values = (
            str(self.day),
            self.name,
            self.status,
            first_seen_text,
            last_seen_text,
            round(self.present),
            self.visits,
        )
        return dict(zip(ATTENDANCE_COLUMNS, column_values, strict=True))

    def add_interval(self, start_time: float, end_time: float) -> None:
        """Add one visit. Calls must be in order of `start_time`; overlaps, as between two cameras, count once."""
        if self.first_seen is None:
            self.first_seen = start_time
        self.present += max(end_time - max(start_time, self.last_seen), 0)
        self.last_seen = max(self.last_seen, end_time)
        self.visits += 1


@dataclass(frozen=True)
class SheetDay:
    """One day's camera uptime and count of faces to review. Filtering the sheet by person does not affect them."""

    day: date
    camera_seconds: float | None  # Seconds in which at least one camera ran, or None if uptime was not recorded.
    review_count: int


@dataclass(frozen=True)
class Sheet:
    """An attendance sheet."""

    records: list[Attendance]  # Sorted by day and name, with Unknown last.
    days: list[SheetDay]  # Each day on which a camera ran or somebody was seen, in order.
    notice: str | None  # A message for the user if the period includes days whose visits have expired.


class _AttendanceByDayAndName(dict[tuple[date, str], Attendance]):
    """Attendance records keyed by (day, name). A missing record is created on first access."""

    def __missing__(self, key: tuple[date, str]) -> Attendance:
        return self.setdefault(key, Attendance(*key))


def attendance(
    history: History,
    *,
    person: str | None = None,
    camera: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Iterator[Attendance]:
    """Yield the attendance records that `build_sheet` returns for the same arguments."""
    yield from build_sheet(history, person=person, camera=camera, since=since, until=until).records


def build_sheet(
    history: History,
    *,
    person: str | None = None,
    camera: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Sheet:
    """Return the sheet for the local days from `since` to `until` inclusive, by default until today.

    A person without a visit is listed only if somebody had one on that day, at a time when that person was known.
    They are unconfirmed while a face that needs review may be theirs, and otherwise absent.
    """
    today = date.today()
    period = Period(since, until or max(today, since or today))
    selected_name = person and (UNKNOWN if is_unknown(person) else history.gallery.resolve_name(person))
    attendance_records = _AttendanceByDayAndName()
    if selected_name != UNKNOWN:
        for name, *time_interval in history.iterate_rows(
            "name, start, end", person=person, camera=camera, **period.filters
        ):
            for day, start_time, end_time in period.split_interval(*time_interval) if name else ():
                attendance_records[day, name].add_interval(start_time, end_time)

    daily_activity = _AttendanceByDayAndName()  # For each day, the time span of all people's visits.
    for time_interval in history.fetch_rows(load_sql("activity"), period.start_time, period.end_time, camera):
        for day, start_time, end_time in period.split_interval(*time_interval):
            daily_activity[day, ""].add_interval(start_time, end_time)
    review_counts = Counter[date]()
    for face in iterate_unidentified(history, period, camera):
        review_counts[face.day] += face.needs_review
        if face.motionless_name:
            attendance_records[face.day, face.motionless_name].is_unconfirmed = True
            continue
        day_activity = daily_activity[face.day, ""]
        day_activity.add_interval(face.start_time, face.end_time)
        day_activity.first_seen = min(day_activity.first_seen or inf, face.start_time)
        if face.needs_review:
            attendance_records[face.day, UNKNOWN].add_interval(face.start_time, face.end_time)

    earliest_valid_time = max(history.get_expiry_cutoff() or 0, MIN_PLAUSIBLE_TIME)
    known_since_by_name = history.load_known_times()
    for (day, _), day_activity in daily_activity.items():
        if day_activity.last_seen >= earliest_valid_time and get_local_midnight(day).timestamp() >= earliest_valid_time:
            for name, known_since in known_since_by_name.items():
                if known_since <= day_activity.last_seen:
                    attendance_records[day, name].is_unconfirmed |= (day, UNKNOWN) in attendance_records

    daily_uptime = _sum_camera_uptime(history, period, camera, earliest_valid_time)
    sheet_days = [
        SheetDay(day, _get_camera_seconds(daily_uptime[day, ""], daily_activity[day, ""]), review_counts[day])
        for day in sorted({day for day, _ in [*daily_uptime, *daily_activity, *attendance_records]})
    ]
    selected_records = [
        record for record in attendance_records.values() if not selected_name or record.name == selected_name
    ]
    selected_records.sort(key=lambda record: (record.day, record.name == UNKNOWN, get_sort_key(record.name)))
    return Sheet(selected_records, sheet_days, history.get_expiry_notice(since))


def _sum_camera_uptime(
    history: History, period: Period, camera: str | None, earliest_time: float
) -> _AttendanceByDayAndName:
    """Return, for each day, the union of the intervals after `earliest_time` in which a camera ran."""
    daily_uptime = _AttendanceByDayAndName()
    query = """SELECT max(start, ?1), end FROM coverage WHERE end >= ?1 AND start < ?2 AND (?3 IS NULL OR camera = ?3)
        ORDER BY start"""
    for interval in history.fetch_rows(query, max(period.start_time, earliest_time), period.end_time, camera):
        for day, start_time, end_time in period.split_interval(*interval) if interval[0] < interval[1] else ():
            daily_uptime[day, ""].add_interval(start_time, end_time)
    return daily_uptime


def _get_camera_seconds(coverage: Attendance, activity: Attendance) -> float | None:
    """Return the day's camera uptime in seconds, or None if it is unknown.

    It is unknown if the day has no uptime record, or began with visits from a version that did not record uptime.
    """
    if coverage.first_seen is None or (activity.first_seen or inf) < coverage.first_seen - COVERAGE_TOLERANCE_SECONDS:
        return None
    return coverage.present


def _format_time_of_day(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time):%H:%M:%S}"
