"""API routes for listing and undoing identity changes, such as enrolments and corrections."""

from dataclasses import asdict

from flask import Blueprint, request

from livefaces.app.web.protocol import JsonResponse, read_ask_parameter, respond_with_outcome
from livefaces.outputs.serialization import JsonObject
from livefaces.people import People

DEFAULT_CHANGE_LIMIT = 50  # the maximum number of changes that /changes returns if the query has no `limit`


def register_change_routes(api: Blueprint, people: People) -> None:
    @api.get("/changes")
    def list_changes() -> list[JsonObject]:
        changes = people.list_changes()[: max(request.args.get("limit", DEFAULT_CHANGE_LIMIT, int), 0)]
        return [asdict(change) | {"time": change.time.isoformat(timespec="seconds")} for change in changes]

    @api.post("/changes/undo")
    @api.post("/changes/<int:change_id>/undo")
    def undo_change(change_id: int | None = None) -> JsonResponse:
        return respond_with_outcome(people, people.undo_change(change_id, ask=read_ask_parameter()))
