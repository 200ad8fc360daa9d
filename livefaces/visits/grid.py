"""The attendance sheet as a table of people by days."""

from collections.abc import Iterable
from typing import NamedTuple

from livefaces.gallery.names import get_sort_key
from livefaces.types import UNKNOWN
from livefaces.visits.attendance import Attendance, Sheet

SECONDS_PER_HOUR = 3600
TOTAL_COLUMNS = ["Days present", "Hours"]


class Grid(NamedTuple):
    """A table of strings: the column headings, and the rows."""

    columns: list[str]
    rows: list[list[str]]

    def to_dicts(self) -> list[dict[str, str]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def build_grid(sheet: Sheet) -> Grid:
    """Return one row for each person of `sheet`, then the total hours, the camera hours and the review counts.

    A person's entry for a day is their hours if they were present, else their status, or empty if they have no record.
    """
    days = [sheet_day.day for sheet_day in sheet.days]
    columns = ["Name", *map(str, days), *TOTAL_COLUMNS]
    if not days:
        return Grid(columns, [])
    records_by_name_and_day = {(record.name, record.day): record for record in sheet.records if record.name != UNKNOWN}
    names = sorted({name for name, _ in records_by_name_and_day}, key=get_sort_key)
    rows = []
    for name in names:
        person_records = [records_by_name_and_day.get((name, day)) for day in days]
        rows.append([name, *map(_format_cell, person_records), *_format_totals(person_records)])

    daily_total_hours = [_format_totals(records_by_name_and_day.get((name, day)) for name in names)[1] for day in days]
    rows.append(["Total", *daily_total_hours, *_format_totals(records_by_name_and_day.values())])
    camera_seconds = [sheet_day.camera_seconds for sheet_day in sheet.days]
    total_seconds = None if None in camera_seconds else sum(filter(None, camera_seconds))
    rows.append(["Cameras ran", *map(_format_hours, camera_seconds), "", _format_hours(total_seconds)])
    rows.append(["To review", *(str(sheet_day.review_count) for sheet_day in sheet.days), "", ""])
    return Grid(columns, rows)


def _format_cell(record: Attendance | None) -> str:
    if record is None:
        return ""
    return _format_hours(record.present) if record.visits else record.status


def _format_totals(records: Iterable[Attendance | None]) -> list[str]:
    """Return the number of days present and the total hours of `records`, as text for `TOTAL_COLUMNS`."""
    daily_seconds = [record.present for record in records if record and record.visits]
    return [str(len(daily_seconds)), _format_hours(sum(daily_seconds))]


def _format_hours(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds / SECONDS_PER_HOUR:.2f}"
