"""Request parsing and response helpers that all API routes share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import cv2
import msgspec
from flask import Request, Response, abort, request

from livefaces.concurrency import WeightedSemaphore
from livefaces.enrolment.outcome import Outcome, Question
from livefaces.media.images import encode_jpeg
from livefaces.outputs.serialization import JsonObject
from livefaces.people import People
from livefaces.types import Image

MAX_JSON_BYTES = 8192  # size limit of a JSON request body; enough for a `keep` list of 1,000 photo indices
MAX_UPLOAD_BYTES = 128 * 2**20
TOO_LARGE_MESSAGE = "The request exceeds the size limit. Send at most 128 MB in 1,000 files, or 8 kB of JSON."
AREA_INTERPOLATION_SCALE_THRESHOLD = 1 / 4

# Limits the total size in bytes of the uploads that all requests hold in memory.
_upload_semaphore = WeightedSemaphore(MAX_UPLOAD_BYTES)

type JsonResponse = tuple[JsonObject, int]  # the JSON response body and the HTTP status code


class InMemoryRequest(Request):
    """A request that keeps uploaded files in memory, where Werkzeug would spool large ones to disk."""

    def _get_file_stream(self, *args: Any, **kwargs: Any) -> IO[bytes]:
        return io.BytesIO()


class _NameBody(msgspec.Struct):
    name: str


def read_json_body[T](body_type: type[T], example_json: str) -> T:
    """Decode the request body as `body_type`, or abort with status 400 and a message that quotes `example_json`."""
    request.max_content_length = MAX_JSON_BYTES
    try:
        return msgspec.json.decode(request.get_data(), type=body_type)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        abort(400, f"The request body is invalid. Send JSON such as {example_json}.")


def read_name_field() -> str:
    """Return the `name` field of the JSON request body."""
    return read_json_body(_NameBody, '{"name": "Ada"}').name


def read_path_name() -> str:
    """Return NAME from the path /api/people/NAME, or from /api/people/-?person=NAME.

    The raw URI is parsed because the names `AC/DC` and `AC%2FDC` are indistinguishable in the decoded path.
    The page uses the second form because a proxy may decode the path before forwarding it.
    """
    raw_path = urlsplit(request.environ["REQUEST_URI"]).path
    encoded_name = raw_path.split("/")[3]
    person_name = unquote(encoded_name.encode("latin-1"))
    return request.args.get("person", person_name) if person_name == "-" else person_name


@contextmanager
def read_uploads() -> Iterator[list[IO[bytes]]]:
    """Yield the files of a multipart form, or else the whole request body as one file.

    The body is not read until it fits in `MAX_UPLOAD_BYTES` together with the other uploads in progress.
    """
    with _upload_semaphore.acquire(request.content_length or MAX_UPLOAD_BYTES):
        if request.mimetype == "multipart/form-data":
            uploads = [
                _set_stream_name(form_file.stream, form_file.filename or "a photo")
                for _, form_file in request.files.items(multi=True)
            ]
        else:
            body_stream = io.BytesIO(request.get_data(cache=False))
            uploads = [_set_stream_name(body_stream, "the photo")]
            request.stream.read(1)  # raises 413 if a body without Content-Length continues past the limit
        if not uploads:
            abort(400, "The form has no file. Send a photo.")
        try:
            yield uploads
        finally:
            for upload in uploads:
                upload.close()  # frees the buffer now, even if a traceback still references the stream


def _set_stream_name(stream: Any, name: str) -> IO[bytes]:
    stream.name = name
    return stream


def respond_with_outcome(people: People, outcome: Outcome) -> JsonResponse:
    """Serialize `outcome` with status 200, or with status 409 and its question if it needs confirmation.

    The query parameter `confirm=1` accepts the question without a second request.
    """
    if outcome.question and request.args.get("confirm") == "1":
        outcome = people.answer(outcome.question.id)
    skipped_inputs = list(map(str, outcome.skipped))
    if outcome.question:
        question_json = serialize_question(outcome.question)
        return {
            "error": outcome.message,
            "name": outcome.name,
            "question": question_json,
            "skipped": skipped_inputs,
        }, 409
    response_body = {
        field_name: getattr(outcome, field_name)
        for field_name in ("message", "name", "notes", "is_partial", "change_id")
    }
    return response_body | {"skipped": skipped_inputs}, 200


def serialize_question(question: Question) -> JsonObject:
    serialized_sources = [{"label": source.label, "doubt": source.doubt} for source in question.sources]
    return {
        "id": question.id,
        "sources": serialized_sources,
        "suggestion": question.suggestion,
        "warnings": [asdict(warning) for warning in question.warnings if warning.text],
        "effect": question.effect,
        "undo_offer": question.undo_offer,
    }


def read_ask_parameter() -> bool:
    """Return whether the query has `ask=1`, which requires confirmation before face samples are moved or deleted."""
    return request.args.get("ask") == "1"


def respond_with_jpeg(jpeg: bytes | None) -> Response:
    """Return `jpeg` as an image response, or abort with status 404 if it is None or empty."""
    if not jpeg:
        abort(404, "There is no such picture.")
    return Response(jpeg, mimetype="image/jpeg")


def encode_scaled_jpeg(image: Image, scale: float, quality: int = 85) -> bytes:
    """Encode `image` as a JPEG after downscaling it by `scale`. A `scale` above 1 does not upscale."""
    if scale < 1:
        scaled_size = [max(round(side_length * scale), 1) for side_length in image.shape[1::-1]]
        # Area interpolation is too slow for video, and only strong downscaling needs it to avoid aliasing.
        interpolation = cv2.INTER_AREA if scale < AREA_INTERPOLATION_SCALE_THRESHOLD else cv2.INTER_LINEAR
        image = cv2.resize(image, scaled_size, interpolation=interpolation)
    return encode_jpeg(image, quality)
