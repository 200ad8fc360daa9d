"""Find the input videos of a batch, and choose the file names of their annotated copies."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import av

from livefaces.errors import SourceError, UsageError, format_error
from livefaces.media.images import is_photo, walk_files
from livefaces.media.stream import is_stream
from livefaces.media.video import is_cover_art
from livefaces.outputs.paths import deduplicate_names

ANNOTATED_SUFFIX = ".faces.mp4"
# A file with one of these suffixes counts as a video, so that a corrupt one is reported. Other files are probed.
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mpg", ".mpeg", ".m2ts"}
# The suffixes of raw (elementary) video streams, which have no container.
VIDEO_SUFFIXES |= {".h264", ".h265", ".mjpeg", ".mjpg"}
# The suffixes of the low-resolution copies that action cameras save next to each video.
PREVIEW_SUFFIXES = (".lrv", ".lrf")
# Without a whitelist, FFmpeg would also open text files, images and playlists as video.
PROBE_OPTIONS = {"format_whitelist": "mov,matroska,avi,asf,mpegts,mpeg,flv,ogg,mxf,dv,dhav,wtv,h264,hevc,yuv4mpegpipe"}


class InputVideo(NamedTuple):
    source: str
    output_stem: str  # The file name of the annotated copy, without `ANNOTATED_SUFFIX`.


def list_videos(input_paths: Iterable[str], output_paths: Iterable[Path]) -> list[InputVideo]:
    """Return the videos in `input_paths`, which are files or directories.

    A file is listed unconditionally. A directory is searched recursively, skipping `output_paths` and the videos
    that are already listed.
    """
    input_videos = []
    excluded_real_paths = {os.path.realpath(path) for path in output_paths}
    for source in input_paths:
        if is_stream(source):
            raise UsageError("process reads files; for a stream, use `livefaces watch`")
        if not os.path.isdir(source):  # noqa: PTH112  (`Path` would treat "" as the current directory)
            input_videos.append(InputVideo(source, Path(source).stem))
            excluded_real_paths.add(os.path.realpath(source))
            continue
        for path in _find_video_files(Path(source)):
            real_path = os.path.realpath(path)
            if real_path not in excluded_real_paths:
                output_stem = "-".join(path.relative_to(source).with_suffix("").parts)
                input_videos.append(InputVideo(str(path), output_stem))
                excluded_real_paths.add(real_path)
    if not input_videos:
        raise SourceError("there is no video to process; give a video file, or a folder that contains one")
    return input_videos


def get_annotated_paths(videos: Iterable[InputVideo]) -> list[Path]:
    """Return a unique path in the current directory for the annotated copy of each of `videos`."""
    unique_stems = deduplicate_names((video.output_stem for video in videos), "{}-{}")
    return [Path(stem + ANNOTATED_SUFFIX) for stem in unique_stems]


def _find_video_files(directory: Path) -> list[Path]:
    def log_skipped_path(error: OSError) -> None:
        logging.getLogger(__name__).warning(f"skipped {format_error(error)}")

    video_paths = [path for path in walk_files(directory, on_error=log_skipped_path) if _is_input_video(path)]
    if not video_paths:
        raise SourceError(f"{directory}: there is no video in this folder or under it")
    return video_paths


def _is_input_video(path: Path) -> bool:
    """Return whether `path` is a video file that is neither an annotated copy nor a camera's preview."""
    if path.name.lower().endswith((ANNOTATED_SUFFIX, *PREVIEW_SUFFIXES)):
        return False
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    with suppress(OSError, av.FFmpegError):
        if not is_photo(path):
            with av.open(str(path.absolute()), options=PROBE_OPTIONS) as container:
                return not all(map(is_cover_art, container.streams.video))
    return False
