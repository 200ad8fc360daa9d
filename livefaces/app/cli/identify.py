"""`livefaces identify`: recognises the faces in photos."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from livefaces.app.cli.terminal import load_recogniser, print_message, replace_control_characters, show_progress
from livefaces.config import Config
from livefaces.errors import SourceError, UsageError
from livefaces.gallery.trainer import Trainer
from livefaces.media.images import open_photo, walk_files
from livefaces.outputs.annotated_photo import PHOTO_SUFFIXES, save_annotated_photo
from livefaces.outputs.jsonl_writer import format_result_line
from livefaces.outputs.paths import check_outputs, check_suffix, deduplicate_names
from livefaces.recognition.recogniser import Recogniser
from livefaces.types import UNKNOWN, Face
from livefaces.workers import PROCESS_LOCAL_PATHS, process_map

SECONDS_PER_PHOTO = 0.02  # estimated processing time of a small photo; determines the number of worker processes


def run_identify(args: Namespace, config: Config) -> int:
    photo_paths = [str(photo_path) for path in args.photos for photo_path in _expand_directory(path)]
    output_paths = _prepare_output_paths(photo_paths, args) if args.output else [None] * len(photo_paths)
    recogniser = load_recogniser(Trainer(config, show_progress))
    # A worker process cannot open a path such as /dev/stdin. An estimate of 0 keeps all work in this process.
    has_process_local_path = any(path.startswith(PROCESS_LOCAL_PATHS) for path in photo_paths)
    seconds_per_item = 0 if has_process_local_path else SECONDS_PER_PHOTO
    photo_and_output_paths = list(zip(photo_paths, output_paths, strict=True))
    has_failure = False
    with closing(
        process_map(partial(_identify_photo, recogniser), photo_and_output_paths, seconds_per_item)
    ) as photo_results:
        for (photo_path, output_path), faces_or_error in zip(photo_and_output_paths, photo_results, strict=True):
            if isinstance(faces_or_error, SourceError):
                print_message(f"livefaces: {photo_path}: {faces_or_error}")
                has_failure = True
            else:
                _print_faces(photo_path, faces_or_error, args.json)
                if output_path:
                    print_message(f"Saved {output_path}")
    return int(has_failure)


def _print_faces(photo_path: str, faces: list[Face], as_json: bool) -> None:
    """Print the names of `faces` to standard output, and any guesses to standard error."""
    faces_left_to_right = sorted(faces, key=lambda face: face.box.x)
    if as_json:
        print(format_result_line(photo_path, 0, 0, faces), end="", flush=True)
    else:
        names = [face.name or UNKNOWN for face in faces_left_to_right]
        print(replace_control_characters(f"{photo_path}: {', '.join(names) or 'no face'}"), flush=True)
    for face_number, face in enumerate(faces_left_to_right, 1):
        if face.match.guess:  # a guessed name is not an accepted match, so it is kept off standard output
            face_label = f"face {face_number} from the left" if len(faces) > 1 else "the face"
            print_message(f"In {photo_path}, {face_label} is Unknown, but somewhat like {face.match.guess}")


def _identify_photo(recogniser: Recogniser, job: tuple[str, Path | None]) -> list[Face] | SourceError:
    """Return the faces in a photo. `job` holds its path and an optional path for an annotated copy.

    A `SourceError` is returned instead of raised, so that the remaining photos are still processed.
    """
    photo_path, output_path = job
    try:
        if output_path:
            return save_annotated_photo(photo_path, recogniser, output_path)
        with open_photo(photo_path) as grey_image:
            return recogniser.identify(grey_image)
    except SourceError as error:
        return error


def _prepare_output_paths(photo_paths: list[str], args: Namespace) -> list[Path]:
    """Return the validated path of each photo's annotated copy, creating the output directory if needed."""
    output_path = args.output
    is_single_photo = len(photo_paths) == 1 and photo_paths == args.photos
    if is_single_photo and output_path.suffix and not output_path.is_dir():
        check_suffix(output_path, PHOTO_SUFFIXES)
        annotated_paths = [output_path]
    elif not output_path.is_dir() and (output_path.exists() or output_path.suffix.lower() in PHOTO_SUFFIXES):
        raise UsageError(f"{output_path}: --output takes a folder, or for one photo a .jpg or .png file")
    else:
        output_path.mkdir(exist_ok=True)
        unique_stems = deduplicate_names((Path(path).stem for path in photo_paths), "{}.{}")
        annotated_paths = [output_path / f"{stem}.jpg" for stem in unique_stems]
    check_outputs(annotated_paths, photo_paths, args.overwrite)
    return annotated_paths


def _expand_directory(path: str) -> Sequence[Path | str]:
    """Return the files under `path`, or `[path]` if there are none, so that an empty directory is reported."""
    file_paths = list(walk_files(Path(path))) if Path(path).is_dir() else []
    return file_paths or [path]
