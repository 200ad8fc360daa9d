"""Finding and reading photos in any common format, with EXIF orientation applied and total memory use bounded."""

import ctypes
import errno
import io
import mimetypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import cv2
import imagesize
import PIL.Image
from PIL import UnidentifiedImageError

from livefaces.concurrency import WeightedSemaphore
from livefaces.errors import UnavailableError, UnreadableError, format_error
from livefaces.media.image_decoding import (
    DECODER_ERRORS,
    FILE_HEADER_BYTES,
    LARGE_IMAGE_MEGAPIXELS,
    PILLOW_FORMATS,
    decode_image,
    decode_large_image,
    is_heic,
    is_tiff,
)
from livefaces.types import Image

MAX_MEGAPIXELS = 250
# The photo size above which freed heap memory is returned to the system before decoding. Trimming the heap takes
# milliseconds, which is negligible for such a photo.
HEAP_TRIM_THRESHOLD_MEGAPIXELS = 20
_IGNORED_NAMES = {"@eadir", "__macosx", "icon\r", "#recycle", "@recycle", "$recycle.bin", "#snapshot"}
_IGNORED_SUFFIXES = {".db", ".ini", ".txt", ".md", ".json", ".xmp", ".aae"}
# The out-of-memory messages of Pillow, OpenCV and libheif
_OUT_OF_MEMORY_REGEX = "out of memory|Insufficient memory|Memory allocation error(?!: Security)"

# Limits the total pixel count of the photos that are open in all threads, to about 1.4 GB in the most memory-intensive
# format. A photo above the limit is decoded while no other photo is open.
_pixel_semaphore = WeightedSemaphore(LARGE_IMAGE_MEGAPIXELS * 10**6)

PhotoFile = str | Path | IO[bytes]


def read_photo(source: PhotoFile) -> Image:
    """Return the photo at `source`, a path or a binary file, as an upright BGR image."""
    with open_photo(source, colour=True, shrink=False) as image:
        return image


def read_grey_photo(source: PhotoFile) -> Image:
    """Return the photo at `source` as an upright grey image, which is sufficient for recognition."""
    with open_photo(source) as image:
        return image


@contextmanager
def open_photo(source: PhotoFile, *, colour: bool = False, shrink: bool = True) -> Iterator[Image]:
    """Yield the photo at `source` as an upright image, which is BGR if `colour` is true and grey otherwise.

    Until the context exits, other threads block if their photos would exceed the memory limit. If `shrink` is true,
    a colour image above `LARGE_IMAGE_MEGAPIXELS` is decoded at half its width and height.
    """
    with ExitStack() as exit_stack:
        with _translate_decoder_errors(source):
            file = exit_stack.enter_context(_open_seekable_file(source))
            pixel_count = _read_pixel_count(file)
            if pixel_count > MAX_MEGAPIXELS * 10**6:
                raise UnreadableError(f"larger than the limit of {MAX_MEGAPIXELS} megapixels")
            exit_stack.enter_context(_pixel_semaphore.acquire(pixel_count or LARGE_IMAGE_MEGAPIXELS * 10**6))
            if pixel_count > HEAP_TRIM_THRESHOLD_MEGAPIXELS * 10**6:
                _trim_heap()
            if pixel_count > LARGE_IMAGE_MEGAPIXELS * 10**6:
                image = decode_large_image(file, colour=colour, half_size=colour and shrink)
            else:
                image = decode_image(file, colour=colour)
        yield image


def is_photo(source: PhotoFile) -> bool:
    """Return whether `source` has the header of an image format, regardless of its file extension.

    An unreadable or corrupt file also counts as a photo, so that `open_photo` reports the specific error.
    """
    try:
        with _open_seekable_file(source) as file:
            exceeds_pillow_size_limit = _read_pixel_count(file) > LARGE_IMAGE_MEGAPIXELS * 10**6
            header = file.read(FILE_HEADER_BYTES)
            return (
                exceeds_pillow_size_limit
                or is_heic(header)
                or is_tiff(header)
                or bool(PIL.Image.open(file, formats=PILLOW_FORMATS))
            )
    except UnidentifiedImageError:
        return False
    except (*DECODER_ERRORS, UnreadableError, MemoryError, PIL.Image.DecompressionBombError):
        return True


@contextmanager
def _open_seekable_file(source: PhotoFile) -> Iterator[IO[bytes]]:
    """Yield `source` as a seekable binary file. A file that is not seekable, such as a pipe, is read into memory."""
    if not (hasattr(source, "read") or isinstance(source, str | os.PathLike)) or "\0" in str(source):
        raise UnreadableError("not a valid file path; pass a path or an open binary file")
    with ExitStack() as exit_stack:
        file = exit_stack.enter_context(Path(source).open("rb")) if isinstance(source, str | os.PathLike) else source
        yield file if file.seekable() else io.BytesIO(file.read())


def _trim_heap() -> None:
    """Release freed memory to the system. glibc's per-thread arenas retained 0.6 GB after a few large photos."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def _read_pixel_count(file: IO[bytes]) -> int:
    """Return the pixel count from the header of `file`, or 0 if it is unknown.

    Pillow is not used, because it would enforce the host program's `MAX_IMAGE_PIXELS`.
    """
    file.seek(0)
    width, height = imagesize.get(file, exif_rotation=False)
    file.seek(0)
    return max(width, 0) * max(height, 0)


@contextmanager
def _translate_decoder_errors(source: PhotoFile) -> Iterator[None]:
    """Convert decoder exceptions for `source` to `UnreadableError`, so that one bad photo cannot abort a batch.

    I/O and memory errors become `UnavailableError`, because the photo may be valid. Programming errors propagate.
    """
    try:
        yield
    except PIL.Image.DecompressionBombError:
        raise UnreadableError("larger than the limit for its format; save it as PNG") from None
    except UnidentifiedImageError:
        is_video = isinstance(source, str | Path) and str(mimetypes.guess_type(source)[0]).startswith("video/")
        raise UnreadableError("a video, not a picture" if is_video else "not a picture, or damaged") from None
    except (*DECODER_ERRORS, MemoryError) as error:
        # EINVAL comes from a seek to an invalid offset in a corrupt file, so it is not a system failure.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise UnavailableError(error.strerror) from None
        if isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY_REGEX, str(error), re.IGNORECASE):
            raise UnavailableError(format_error(MemoryError())) from None
        raise UnreadableError("the picture is damaged or cut short") from None


def encode_jpeg(image: Image, quality: int = 95) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode_grey_photo(data: bytes) -> Image:
    """Decode the encoded photo `data` into an upright grey image."""
    return read_grey_photo(io.BytesIO(data))


def is_ignored_file(path: Path) -> bool:
    """Return whether `path` is hidden, or is metadata from a file manager, a file server or a photo editor."""
    lowercase_file_name = path.name.lower()
    if lowercase_file_name.startswith(".") or lowercase_file_name in _IGNORED_NAMES:
        return True
    return path.suffix.lower() in _IGNORED_SUFFIXES and path.is_file()


def walk_files(
    directory: Path, ancestors: tuple[Path, ...] = (), *, on_error: Callable[[OSError], object] | None = None
) -> Iterator[Path]:
    """Yield the files under `directory` recursively, sorted by name, except those that `is_ignored_file` matches.

    If `on_error` is set, a broken symlink or an unreadable directory is reported to it and skipped. `ancestors` holds
    the directories that the recursion has entered, so that a symlink back to one of them is not followed.
    """
    ancestor_directories = (*ancestors, directory)
    try:
        for path in sorted(directory.iterdir()):
            if is_ignored_file(path):
                continue
            if path.is_file():
                yield path
            elif on_error and path.is_symlink() and not path.exists():
                on_error(FileNotFoundError(errno.ENOENT, "a link to something that is not there", str(path)))
            elif path.is_dir() and not _is_symlink_cycle(path, ancestor_directories):
                yield from walk_files(path, ancestor_directories, on_error=on_error)
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)


def _is_symlink_cycle(directory: Path, ancestors: tuple[Path, ...]) -> bool:
    """Return whether `directory` resolves to one of `ancestors` or to a parent of one."""
    return any(ancestor.resolve().is_relative_to(directory.resolve()) for ancestor in ancestors)
