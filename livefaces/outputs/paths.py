"""Choose and validate output paths, so that no file is overwritten unless the user asks for it."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, count
from pathlib import Path
from typing import IO

from livefaces.errors import LivefacesError, UsageError
from livefaces.file_io import open_text_writer

STANDARD_OUTPUT = Path("-")


def check_outputs(outputs: Sequence[Path | None], inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Raise an error unless each of `outputs` is a file path in an existing directory that is safe to write.

    An output must not be the same file as one of `inputs` or as another output, and may exist only if `overwrite` is
    set. None, standard output, devices and pipes are not checked.
    """
    usage_by_file_id = {_get_file_id(Path(path)): "an input" for path in inputs}
    for path in outputs:
        if path is None or not is_on_disk(path):
            continue
        file_id = _get_file_id(path)
        if conflicting_usage := usage_by_file_id.get(file_id):
            raise UsageError(f"{path} would replace {conflicting_usage}; choose another name")
        usage_by_file_id[file_id] = "another output"
        if path.is_dir():
            raise UsageError(f"{path} is a folder; give a file's name")
        if not path.absolute().parent.is_dir():
            raise LivefacesError(f"{path}: the folder {path.parent} does not exist; create it first")
        if path.exists() and not overwrite:
            raise LivefacesError(f"{path} exists already; add --overwrite to replace it")


def is_on_disk(path: Path) -> bool:
    """Return False if `path` is standard output, a character device or a named pipe."""
    return path != STANDARD_OUTPUT and not (path.is_char_device() or path.is_fifo())


def find_available_path(path: Path, overwrite: bool) -> Path:
    """Return `path` if it is unused or `overwrite` is set, and otherwise the first unused numbered variant of it.

    Use it only for file names that livefaces generates, not for file names that the user gives.
    """
    numbered_paths = (path.with_stem(f"{path.stem}-{suffix_number}") for suffix_number in count(2))
    return next(
        candidate_path for candidate_path in chain([path], numbered_paths) if overwrite or not candidate_path.exists()
    )


def deduplicate_names(names: Iterable[str], pattern: str) -> Iterator[str]:
    """Yield `names`, numbering case-insensitive duplicates with `pattern`, a format string such as "{}-{}"."""
    used_names = set[str]()
    collision_counts = Counter[str]()
    for name in names:
        unique_name = name
        while unique_name.casefold() in used_names:
            collision_counts[name] += 1
            unique_name = pattern.format(name, collision_counts[name] + 1)
        used_names.add(unique_name.casefold())
        yield unique_name


def get_camera_output_paths(path: Path, cameras: Sequence[str]) -> list[Path]:
    """Return one output path for each of `cameras`.

    A single camera uses `path` unchanged. With several, the camera name is appended: `o.mp4` becomes `o-door.mp4`.
    """
    if len(cameras) == 1:
        return [path]
    return [path.with_stem(path.stem + re.sub(r"[^\w-]+", "_", f"-{camera}")) for camera in cameras]


def check_visit_log_path(path: Path | None) -> None:
    if path == STANDARD_OUTPUT:
        raise UsageError("--visits needs a file's name; only --results can be printed")


def check_suffix(path: Path | None, allowed_suffixes: Iterable[str]) -> None:
    if path and path.suffix.lower() not in allowed_suffixes:
        raise UsageError(f"{path}: the name must end in one of {', '.join(allowed_suffixes)}")


def open_results(target: str | Path | IO[str]) -> AbstractContextManager[IO[str]]:
    """Open `target` for writing text. Standard output ("-") and an already open file are not closed on exit."""
    if isinstance(target, str | Path):
        return nullcontext(sys.stdout) if Path(target) == STANDARD_OUTPUT else open_text_writer(Path(target))
    return nullcontext(target)


def _get_file_id(path: Path) -> object:
    """Return a value that is equal for all paths to the same file, including hard links and symbolic links."""
    try:
        file_stat = path.stat()
        return file_stat.st_dev, file_stat.st_ino
    except OSError:
        return os.path.normcase(os.path.realpath(path))
