"""API routes for the gallery: people, their samples, known strangers and confirmation questions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from flask import Blueprint, Response, abort

from livefaces.app.web.protocol import (
    JsonResponse,
    encode_scaled_jpeg,
    read_json_body,
    read_name_field,
    read_path_name,
    read_uploads,
    respond_with_jpeg,
    respond_with_outcome,
)
from livefaces.gallery.cache import compute_fingerprint
from livefaces.gallery.trainer import Person
from livefaces.media.images import open_photo
from livefaces.outputs.serialization import JsonObject
from livefaces.people import People

THUMBNAIL_SHORT_SIDE_PIXELS = 200


class _AnswerBody(msgspec.Struct, forbid_unknown_fields=True):
    keep: Literal["all", "good", "suggested", "typed", "undo"] | list[int]


def register_people_routes(api: Blueprint, people: People) -> None:
    @api.url_value_preprocessor
    def decode_name_parameter(endpoint: str | None, path_parameters: JsonObject | None) -> None:
        if path_parameters and "name" in path_parameters:
            path_parameters["name"] = read_path_name()

    @api.post("/people/<name>")
    def enrol_person(name: str) -> JsonResponse:
        with read_uploads() as uploads:
            return respond_with_outcome(people, people.enrol(name, uploads))

    @api.patch("/people/<name>")
    def rename_person(name: str) -> JsonResponse:
        return respond_with_outcome(people, people.rename(name, read_name_field()))

    @api.delete("/people/<name>")
    def remove_person(name: str) -> JsonResponse:
        return respond_with_outcome(people, people.remove(name, ask=True))


def register_sample_routes(api: Blueprint, people: People) -> None:
    # Maps a person's name and a sample id to the sample's file, so that no path is ever built from request data.
    sample_paths_by_person: dict[str, dict[str, Path]] = {}

    def index_samples(name: str, paths: Iterable[Path]) -> dict[str, Path]:
        """Cache `paths` as the samples of the person `name`, and return them keyed by sample id."""
        sample_paths_by_person[name] = {compute_fingerprint(path).hex(): path for path in paths}
        return sample_paths_by_person[name]

    def get_sample_path(name: str, sample_id: str) -> Path:
        """Return the file of `sample_id`, listing the directory of `name` only on a cache miss, or abort with 404."""
        sample_path = sample_paths_by_person.get(name, {}).get(sample_id)
        if sample_path is None:
            sample_path = index_samples(name, people.gallery.list_person_samples(name)).get(sample_id)
        if sample_path is None or not sample_path.exists():
            abort(404, "There is no such sample. Use an id that /api/people lists.")
        return sample_path

    def serialize_samples(person: Person) -> list[JsonObject]:
        paths_by_id = index_samples(person.name, person.pictures)
        return [{"id": sample_id, "problem": person.pictures[path]} for sample_id, path in paths_by_id.items()]

    @api.get("/people")
    def list_people() -> list[JsonObject]:
        return [{"name": person.name, "samples": serialize_samples(person)} for person in people.list()]

    @api.get("/people/<name>/<sample_id>")
    def get_sample_thumbnail(name: str, sample_id: str) -> Response:
        return respond_with_jpeg(_encode_thumbnail(get_sample_path(name, sample_id)))

    @api.delete("/people/<name>/<sample_id>")
    def remove_sample(name: str, sample_id: str) -> JsonObject:
        people.remove_picture(name, get_sample_path(name, sample_id))
        return {"message": "Deleted the sample"}


def register_stranger_routes(api: Blueprint, people: People) -> None:
    @api.get("/strangers")
    def list_strangers() -> list[JsonObject]:
        return [
            {"id": stranger_id, "samples": len(sample_paths)}
            for stranger_id, sample_paths in people.strangers().items()
        ]

    @api.get("/strangers/<stranger_id>")
    def get_stranger_thumbnail(stranger_id: str) -> Response:
        sample_paths = people.strangers().get(stranger_id)
        return respond_with_jpeg(_encode_thumbnail(sample_paths[0]) if sample_paths else None)

    @api.delete("/strangers/<stranger_id>")
    def remove_stranger(stranger_id: str) -> JsonResponse:
        return respond_with_outcome(people, people.remove_stranger(stranger_id))


def register_question_routes(api: Blueprint, people: People) -> None:
    @api.get("/questions/<question_id>/<int:source_index>")
    def get_question_image(question_id: str, source_index: int) -> Response:
        question_sources = people.question(question_id).sources
        return respond_with_jpeg(question_sources[source_index].jpeg if source_index < len(question_sources) else None)

    @api.post("/questions/<question_id>")
    def answer_question(question_id: str) -> JsonResponse:
        answer_body = read_json_body(_AnswerBody, '{"keep": "good"}')
        return respond_with_outcome(people, people.answer(question_id, answer_body.keep))

    @api.delete("/questions/<question_id>")
    def dismiss_question(question_id: str) -> JsonObject:
        people.dismiss(question_id)
        return {"message": "Nothing was changed"}


def _encode_thumbnail(path: Path) -> bytes:
    with open_photo(path, colour=True) as image:
        return encode_scaled_jpeg(image, THUMBNAIL_SHORT_SIDE_PIXELS / min(image.shape[:2]))
