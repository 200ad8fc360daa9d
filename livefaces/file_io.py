"""File writing helpers: atomic writes, private directories, and errors that include the file's path."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

TEMPORARY_PREFIX = ".partial-"  # the name prefix of a file that is still being written


def open_text_writer(path: Path, mode: str = "w", encoding: str = "utf-8") -> IO[str]:
    """Open `path` for writing text, without newline translation. Write errors include `path`."""
    binary_file = io.BufferedWriter(_PathReportingFileIO(path, mode))
    return io.TextIOWrapper(binary_file, encoding, errors="replace", newline="")


def write_atomic(path: Path, data: bytes, *, durable: bool = True, temporary_path: Path | None = None) -> None:
    """Write `data` to a temporary file that only its owner can read, then rename that file to `path`.

    By default, `temporary_path` is a random hidden name in the same directory. If `durable`
    is true, the data is synced to disk before the rename.
    """
    temporary_path = temporary_path or path.with_name(TEMPORARY_PREFIX + secrets.token_hex(6))
    try:
        with _add_path_to_errors(path), open(temporary_path, "xb", opener=_open_owner_only) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def create_private_directory(path: Path) -> None:
    """Create the directory `path` if it is missing, with owner-only permissions and a catch-all `.gitignore`."""
    if not path.is_dir():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
        write_atomic(path / ".gitignore", b"*\n")


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class _PathReportingFileIO(io.FileIO):
    """A raw file whose write errors include its path."""

    def write(self, data: Any) -> int:
        with _add_path_to_errors(self.name):
            return super().write(data)


@contextmanager
def _add_path_to_errors(path: object) -> Iterator[None]:
    """Re-raise any `OSError` from the block with `path` as its file name."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
