"""API routes for the attendance sheet, and for the faces that need review."""

import io
from datetime import date, timedelta

from flask import Blueprint, Response, request

from livefaces.app.web.visits_api import read_date_parameter, serialize_visits
from livefaces.outputs.csv_writer import write_csv_rows
from livefaces.outputs.serialization import JsonObject
from livefaces.people import People
from livefaces.visits.attendance import ATTENDANCE_COLUMNS, Sheet, build_sheet
from livefaces.visits.days import Period
from livefaces.visits.grid import build_grid
from livefaces.visits.review import list_reviews

# Default time from the attendance sheet's first day to its last. Both days are included, so the period is one week.
DEFAULT_ATTENDANCE_SPAN = timedelta(days=6)


def register_attendance_routes(api: Blueprint, people: People) -> None:
    @api.get("/attendance")
    def get_attendance() -> JsonObject:
        start_date, end_date, attendance_sheet = _query_sheet(people)
        serialized_days = [
            {
                "date": str(sheet_day.day),
                "camera_seconds": sheet_day.camera_seconds and round(sheet_day.camera_seconds),
                "review_count": sheet_day.review_count,
            }
            for sheet_day in attendance_sheet.days
        ]
        return {
            "since": str(start_date),
            "until": str(end_date),
            "lines": [record.row for record in attendance_sheet.records],
            "days": serialized_days,
            "notice": attendance_sheet.notice,
            "names": people.history.list_names(),
            "grid": build_grid(attendance_sheet)._asdict(),
        }

    @api.get("/attendance.csv")
    def download_attendance_csv() -> Response:
        start_date, end_date, attendance_sheet = _query_sheet(people)
        if request.args.get("grid") == "1":
            attendance_grid = build_grid(attendance_sheet)
            file_stem, columns, rows = "attendance-grid", attendance_grid.columns, attendance_grid.to_dicts()
        else:
            file_stem, columns, rows = (
                "attendance",
                ATTENDANCE_COLUMNS,
                [record.row for record in attendance_sheet.records],
            )
        csv_buffer = io.StringIO()
        write_csv_rows(csv_buffer, columns, [{column: column for column in columns}, *rows])
        headers = {"Content-Disposition": f"attachment; filename={file_stem}-{start_date}-{end_date}.csv"}
        return Response(csv_buffer.getvalue().encode("utf-8-sig"), mimetype="text/csv", headers=headers)

    @api.get("/review")
    def get_reviews() -> JsonObject:
        requested_date = read_date_parameter("day", date.today())
        visits_to_review = list_reviews(
            people.history, Period(requested_date, requested_date), request.args.get("camera") or None
        )
        return {
            "visits": [
                serialize_visits(people, [visit])[0] | {"is_motionless": is_motionless}
                for visit, is_motionless in visits_to_review
            ],
            "picture_days": people.history.config.picture_days or 0,
        }


def _query_sheet(people: People) -> tuple[date, date, Sheet]:
    """Return the start date, end date and attendance sheet for the query's `since`, `until`, `person` and `camera`."""
    end_date = read_date_parameter("until", date.today())
    start_date = read_date_parameter("since", end_date - DEFAULT_ATTENDANCE_SPAN)
    person_filter = request.args.get("person") or None
    camera_filter = request.args.get("camera") or None
    return (
        start_date,
        end_date,
        build_sheet(people.history, person=person_filter, camera=camera_filter, since=start_date, until=end_date),
    )
