"""API routes for Unknown visitors, the visit history and corrections."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import date

from flask import Blueprint, Response, abort, request

from livefaces.app.web.protocol import (
    JsonResponse,
    read_ask_parameter,
    read_name_field,
    respond_with_jpeg,
    respond_with_outcome,
)
from livefaces.errors import LivefacesError
from livefaces.outputs.serialization import JsonObject, serialize_visit
from livefaces.people import People
from livefaces.tracking.visit import Visit
from livefaces.visits.daily_summary import summarize_day
from livefaces.visits.days import MAX_DATE, MIN_DATE

DEFAULT_VISIT_LIMIT = 50  # the maximum number of visits that /history returns if the query has no `limit`


def register_visit_routes(api: Blueprint, people: People) -> None:
    @api.get("/history")
    def get_history() -> JsonObject:
        requested_date = read_date_parameter("day", date.today())
        person_filter = request.args.get("person") or None
        camera_filter = request.args.get("camera") or None
        visit_limit = max(request.args.get("limit", DEFAULT_VISIT_LIMIT, int), 0)
        day_summary = summarize_day(people.history, requested_date, person_filter, camera_filter)
        dates_by_field = {
            "day": requested_date,
            "today": date.today(),
            "earlier": day_summary.previous_visit_date,
            "later": day_summary.next_visit_date,
        }
        iso_dates = {
            field_name: field_date and field_date.isoformat() for field_name, field_date in dates_by_field.items()
        }
        return iso_dates | {
            "total": len(day_summary.visits),
            "visits": serialize_visits(people, day_summary.visits[:visit_limit]),
            "timeline": [asdict(presence) for presence in day_summary.presences],
            "cameras": people.history.list_cameras(),
            "names": people.history.list_names(),
            "notice": people.history.get_expiry_notice(requested_date),
            "days_kept": people.history.retention_days,
            "picture_days": people.history.config.picture_days or 0,
        }

    @api.get("/visits/<visit_id>")
    def get_visit_image(visit_id: str) -> Response:
        visitor = people.visitors.find_by_visit(visit_id)
        return respond_with_jpeg((visitor and visitor.jpeg) or people.history.picture(visit_id))

    @api.delete("/visits/<visit_id>")
    def delete_visit(visit_id: str) -> JsonResponse:
        return respond_with_outcome(people, people.delete_visit(visit_id))

    @api.get("/visitors/<int:visitor_id>")
    def get_visitor_image(visitor_id: int) -> Response:
        return respond_with_jpeg(people.visitors.get_visitor(visitor_id).jpeg)

    @api.delete("/visitors/<int:visitor_id>")
    def delete_visitor(visitor_id: int) -> JsonObject:
        people.visitors.forget(visitor_id)
        return {"message": "Forgotten"}


def serialize_visits(people: People, visits: Iterable[Visit]) -> list[JsonObject]:
    """Serialize `visits`, adding `has_face` (a face image is available) and `guess` (a candidate name) to each."""

    def get_face_fields(visit: Visit) -> JsonObject:
        visitor = people.visitors.find_by_visit(visit.id)
        has_face = bool(visitor and visitor.samples)
        with suppress(LivefacesError):
            has_face = has_face or bool(people.history.picture(visit.id))
        return {"has_face": has_face, "guess": None if visit.name else (visitor or visit).guess}

    return [serialize_visit(visit) | get_face_fields(visit) for visit in visits]


def register_correction_routes(api: Blueprint, people: People) -> None:
    """Register the correction routes on `api`. A `target_id` is a visit id (str) or a visitor id (int)."""

    @api.post("/visits/<target_id>")
    @api.post("/visitors/<int:target_id>")
    def correct_name(target_id: str | int) -> JsonResponse:
        return respond_with_outcome(people, people.correct(target_id, read_name_field(), ask=read_ask_parameter()))

    @api.post("/visits/<target_id>/confirm")
    @api.post("/visitors/<int:target_id>/confirm")
    def confirm_guess(target_id: str | int) -> JsonResponse:
        return respond_with_outcome(people, people.confirm(target_id, read_name_field()))

    @api.post("/visits/<target_id>/decline")
    @api.post("/visitors/<int:target_id>/decline")
    def decline_guess(target_id: str | int) -> JsonResponse:
        return respond_with_outcome(people, people.decline(target_id))

    @api.post("/visits/<target_id>/visitor")
    @api.post("/visitors/<int:target_id>/visitor")
    def mark_visitor(target_id: str | int) -> JsonResponse:
        return respond_with_outcome(people, people.mark_visitor(target_id))

    @api.get("/visits/<visit_id>/teaching")
    def get_teaching(visit_id: str) -> JsonObject:
        return {"can_teach": people.corrections.can_teach(visit_id)}

    @api.post("/visits/<visit_id>/deny")
    def deny_name(visit_id: str) -> JsonResponse:
        return respond_with_outcome(people, people.deny(visit_id, read_name_field(), ask=read_ask_parameter()))


def read_date_parameter(key: str, default: date) -> date:
    """Return the query parameter `key` as a date, or `default` if it is empty. An invalid date aborts with 400."""
    parsed_date = request.args.get(key, type=date.fromisoformat) if request.args.get(key) else default
    if parsed_date is None or not MIN_DATE <= parsed_date <= MAX_DATE:
        abort(400, f"The value of '{key}' is not a supported date. Give a day such as 2026-05-31.")
    return parsed_date
