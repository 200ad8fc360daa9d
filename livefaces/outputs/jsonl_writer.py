"""Write recognition results as JSON Lines, with one object for each photo or frame."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Self

from livefaces.outputs.base import Output, View
from livefaces.outputs.paths import check_outputs, open_results
from livefaces.types import Face


class ResultLines(Output):
    """An output that writes one JSON line for each frame to `target`, which is a path or an open text file."""

    def __init__(self, target: str | Path | IO[str], *, overwrite: bool = False) -> None:
        if isinstance(target, str | Path):
            check_outputs([Path(target)], [], overwrite)
        self._target = target
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._file = self._exit_stack.enter_context(open_results(self._target))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    def on_frame(self, view: View) -> None:
        origin = view.origin
        frame = view.frame
        self._file.write(format_result_line(origin.source, frame.index, frame.time, view.faces, origin.camera))
        if not view.video_file:  # Another process may be reading the results of a live source as they are written.
            self._file.flush()


def format_result_line(source: str, frame_index: int, time: float, faces: list[Face], camera: str = "") -> str:
    """Return the JSON line for one frame, with its newline. The `camera` key is omitted if `camera` is empty."""
    frame_record = {
        "source": source,
        "frame": frame_index,
        "time": round(time, 3),
        "faces": [serialize_face(face) for face in faces],
    }
    if camera:
        frame_record["camera"] = camera
    return json.dumps(frame_record) + "\n"


def serialize_face(face: Face) -> dict[str, Any]:
    box = face.box
    identity_match = face.match
    face_record: dict[str, Any] = {
        "box": [box.x, box.y, box.width, box.height],
        "track": face.track,
        "name": identity_match.name,
        "nearest": identity_match.nearest,
        "distance": None if identity_match.distance is None else round(identity_match.distance, 4),
        "reconstruction_error": round(identity_match.reconstruction_error, 4),
        "rejected": identity_match.rejected,
    }
    if face.is_picture:
        face_record["picture"] = True
    return face_record
