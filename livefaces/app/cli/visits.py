"""`livefaces visits`: prints the visit history or the attendance sheet, as a table or as CSV."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from itertools import batched, islice

from livefaces.app.cli.terminal import print_message, print_table
from livefaces.config import Config
from livefaces.errors import UsageError, format_count
from livefaces.outputs.csv_writer import VISIT_COLUMNS, to_visit_row, write_csv_rows
from livefaces.outputs.serialization import JsonObject
from livefaces.tracking.visit import Visit
from livefaces.visits.attendance import ATTENDANCE_COLUMNS, SheetDay, build_sheet
from livefaces.visits.days import Period, to_datetime_range
from livefaces.visits.grid import build_grid
from livefaces.visits.history import History
from livefaces.visits.review import list_reviews
lazy from livefaces.app.cli.confirmation import report_outcome
lazy from livefaces.people import People

DEFAULT_VISIT_LIMIT = 100  # the number of latest visits that the table shows without --since
TABLE_BATCH_ROWS = 10_000  # the number of table rows that are buffered at a time to compute the column widths
VISIT_HEADINGS = ["Arrived", "Name", "Stayed", "Camera", "Visit"]
ATTENDANCE_HEADINGS = ["Date", "Name", "Status", "First seen", "Last seen", "Present", "Visits"]
DAY_HEADINGS = ["Date", "Cameras ran", "To review"]


def run_visits(args: Namespace, config: Config) -> int:
    has_query_option = any(
        (args.person, args.camera_filter, args.since, args.until, args.daily, args.grid, args.review, args.csv)
    )
    if args.delete is not None:
        if has_query_option or args.expire:
            raise UsageError("--delete erases one visit; omit the options that select or print visits")
        people = People(config=config)
        return report_outcome(people, people.delete_visit(args.delete), args)
    if args.expire and has_query_option:
        raise UsageError("--expire applies to the whole history; omit the options that select or print visits")
    if args.review and (args.daily or args.grid or args.person):
        raise UsageError("--review lists the faces that have no name; omit --daily, --grid and --person")
    history = History(config)
    history.validate_filters(args.person, args.camera_filter)
    if args.expire:
        _expire_visits(history)
        return 0
    if args.daily or args.grid:
        _print_attendance(history, args)
    elif args.review:
        _print_reviews(history, args)
    else:
        _print_visits(history, args)
    if expiry_notice := history.get_expiry_notice(args.since):
        print_message(expiry_notice)
    return 0


def _expire_visits(history: History) -> None:
    count_query = "SELECT (SELECT count(*) FROM visits), (SELECT count(*) FROM pictures)"
    visit_count, picture_count = next(iter(history.fetch_rows(count_query)), (0, 0))
    history.apply_retention(trust_clock=True)
    remaining_visit_count, remaining_picture_count = next(iter(history.fetch_rows(count_query)), (0, 0))
    deleted_visits_text = format_count(max(visit_count - remaining_visit_count, 0), "visit")
    deleted_pictures_text = format_count(max(picture_count - remaining_picture_count, 0), "picture")
    retention_hint = "" if history.retention_days else ". No visit expires, because history_days sets no period"
    print_message(f"Deleted {deleted_visits_text} and {deleted_pictures_text}{retention_hint}")


def _print_attendance(history: History, args: Namespace) -> None:
    attendance_sheet = build_sheet(
        history, person=args.person, camera=args.camera_filter, since=args.since, until=args.until
    )
    rows = (record.row for record in attendance_sheet.records)
    if args.grid:
        attendance_grid = build_grid(attendance_sheet)
        if args.csv:
            _print_csv(attendance_grid.columns, attendance_grid.to_dicts())
        else:
            _print_batched_table(attendance_grid.columns, attendance_grid.rows)
    elif args.csv:
        _print_csv(ATTENDANCE_COLUMNS, rows)
    else:
        _print_batched_table(ATTENDANCE_HEADINGS, map(_format_attendance_row, rows))
        if attendance_sheet.days:
            print()
            _print_batched_table(DAY_HEADINGS, map(_format_day_row, attendance_sheet.days))
    if any(record.status == "unconfirmed" for record in attendance_sheet.records):
        print_message("Some people are unconfirmed. `livefaces visits --review` lists the faces to review")


def _print_reviews(history: History, args: Namespace) -> None:
    visits_to_review = list_reviews(history, Period(args.since, args.until), args.camera_filter)
    if args.csv:
        rows = (
            to_visit_row(visit) | {"motionless": visit.guess if is_motionless_visit else None}
            for visit, is_motionless_visit in visits_to_review
        )
        _print_csv([*VISIT_COLUMNS, "camera", "id", "motionless"], rows)
        return
    if not visits_to_review:
        print_message("Nothing needs review")
        return
    table_rows = []
    has_any_picture = False
    for visit, is_motionless in visits_to_review:
        has_picture = bool(history.picture(visit.id))
        has_any_picture |= has_picture
        row = _format_visit_row(visit if has_picture else replace(visit, guess=None))
        if is_motionless:
            row[1] = f"{visit.guess} (motionless)"
        table_rows.append(row)
    _print_batched_table(VISIT_HEADINGS, table_rows)
    print_message("Answer each with `livefaces people correct ID NAME` or `livefaces people correct ID --visitor`")
    if not has_any_picture:
        print_message("No picture of these is kept. To keep pictures of future visits, set picture_days, such as to 7")


def _print_visits(history: History, args: Namespace) -> None:
    visit_filters = {"person": args.person, "camera": args.camera_filter}
    visit_filters |= to_datetime_range(args.since, args.until)
    visits: Iterable[Visit] = history.visits(**visit_filters)
    if args.csv:
        _print_csv([*VISIT_COLUMNS, "camera", "id"], map(to_visit_row, visits))
        return
    if not args.since:
        latest_visits = list(islice(history.visits(newest_first=True, **visit_filters), DEFAULT_VISIT_LIMIT + 1))
        if len(latest_visits) > DEFAULT_VISIT_LIMIT:
            print_message(f"The latest {DEFAULT_VISIT_LIMIT} visits; --since DATE or --csv gives more")
        visits = reversed(latest_visits[:DEFAULT_VISIT_LIMIT])
    _print_batched_table(VISIT_HEADINGS, map(_format_visit_row, visits))


def _format_visit_row(visit: Visit) -> list[str]:
    arrival_time = f"{visit.origin.date(visit.start):%Y-%m-%d %H:%M:%S}"
    label = f"{visit.label} (perhaps {visit.guess})" if visit.guess else visit.label
    return [arrival_time, label, _format_duration(visit.end - visit.start), visit.origin.camera, visit.id]


def _format_attendance_row(row: JsonObject) -> list[str]:
    values_by_column = row | {"seconds_present": _format_duration(row["seconds_present"])}
    return ["" if cell is None else str(cell) for cell in values_by_column.values()]


def _format_day_row(day: SheetDay) -> list[str]:
    camera_uptime_text = "not recorded" if day.camera_seconds is None else _format_duration(day.camera_seconds)
    return [str(day.day), camera_uptime_text, str(day.review_count)]


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _print_batched_table(headings: list[str], rows: Iterable[list[str]]) -> None:
    """Print `rows` under `headings`, aligning `TABLE_BATCH_ROWS` at a time to limit memory use."""
    row_batches = batched(rows, TABLE_BATCH_ROWS, strict=False)
    if first_batch := next(row_batches, None):
        print_table([headings, *first_batch], left_aligned_count=len(headings))
    else:
        print_message("No visits. `livefaces watch` and `livefaces serve` record them")
    for batch in row_batches:
        print_table(batch, left_aligned_count=len(headings))


def _print_csv(columns: list[str], rows: Iterable[JsonObject]) -> None:
    # Excel needs a byte order mark to detect UTF-8 in a file; programs that read a pipe do not expect one.
    is_redirected_to_file = sys.stdout.seekable() and not sys.stdout.isatty()
    encoding = "utf-8-sig" if is_redirected_to_file else "utf-8"
    sys.stdout.reconfigure(encoding=encoding, newline="")  # type: ignore[union-attr]
    print(*columns, sep=",", end="\r\n")
    write_csv_rows(sys.stdout, columns, rows)
