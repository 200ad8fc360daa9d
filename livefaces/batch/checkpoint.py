"""Save the progress of a batch so that it can be resumed.

A checkpoint stores names, times and face locations. It stores portraits and embeddings only if a report was requested.
"""

import hashlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from livefaces.batch.records import Processed
from livefaces.errors import LivefacesError, ProcessingError
from livefaces.gallery import cache
from livefaces.recognition.recogniser import Recogniser

CHECKPOINT_DIRECTORY_PREFIX = ".livefaces-unfinished-"


class Checkpoint:
    """A hidden directory next to `first_output_file`, named after a hash of `input_paths` and `output_paths`."""

    def __init__(
        self,
        input_paths: Sequence[str],
        output_paths: Sequence[Path],
        first_output_file: Path | None,
        *,
        stores_faces: bool,
    ) -> None:
        real_paths = map(os.path.realpath, [*input_paths, *map(str, output_paths)])
        batch_id = cache.compute_fingerprint(*real_paths).hex()[:12]
        parent_directory = first_output_file.parent if first_output_file else Path()
        self._directory = parent_directory / (CHECKPOINT_DIRECTORY_PREFIX + batch_id)
        self._has_output_files = bool(first_output_file)
        self._stores_faces = stores_faces
        # For each video, the path of its cache entry and the fingerprint of its source before processing.
        self._entries: list[tuple[Path, bytes]] = []
        self._recogniser_fingerprint = b""
        self._has_retryable_failure = False

    def has_written(self, path: Path) -> bool:
        """Return whether this batch wrote the file at `path`, and nothing else has modified it since."""
        with suppress(OSError):
            return self._get_marker_path(path).read_bytes() in (b"", _fingerprint_file(path))
        return False

    def begin_writing(self, path: Path) -> None:
        """Record that this batch is writing `path`, so that a resumed run may overwrite it."""
        self._get_marker_path(path).write_bytes(b"")

    def end_writing(self, path: Path) -> None:
        """Record the fingerprint of `path`, so that a later modification can be detected."""
        self._get_marker_path(path).write_bytes(_fingerprint_file(path))

    @contextmanager
    def open_directory(self) -> Iterator[None]:
        """Create and lock the checkpoint directory for the duration of a `with` block.

        The directory is deleted if the block exits normally, unless a video failed in a way that a retry may fix.
        """
        self._has_retryable_failure = False
        with ExitStack() as exit_stack:
            try:
                self._directory.mkdir(0o700, exist_ok=True)
                exit_stack.enter_context(FileLock(self._directory / "lock", timeout=0))
            except OSError as error:
                if isinstance(error, Timeout) and self._has_output_files:
                    raise LivefacesError("another livefaces is already doing this job; let it finish") from None
                # With a temporary directory the batch can still run, but it cannot be resumed.
                self._directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
            yield
        if not self._has_retryable_failure:
            shutil.rmtree(self._directory, ignore_errors=True)

    def restore_videos(
        self, videos: Sequence[Processed], recogniser: Recogniser, *, with_results: bool
    ) -> list[Processed]:
        """Return a record for each of `videos`, restored from the checkpoint if its saved entry is still valid.

        If `with_results` is set, each record gets a file in the checkpoint directory for its result lines.
        """
        self._recogniser_fingerprint = _fingerprint_recogniser(recogniser)
        self._entries = []
        # The number of times each source path has occurred so far, as a path can be listed more than once.
        occurrence_counts = Counter[str]()
        restored_videos = []
        for video in videos:
            occurrence_counts[video.source] += 1
            entry_name = cache.compute_fingerprint(video.source, occurrence_counts[video.source]).hex()
            entry_path = self._directory / entry_name
            video = replace(video, results=entry_path.with_suffix(".jsonl") if with_results else None)
            source_fingerprint = _fingerprint_file(Path(video.source))
            cache_key = self._compute_cache_key(video, source_fingerprint)
            if saved_video := cache.load_entry(entry_path, cache_key, Processed):
                video = replace(saved_video, source=video.source, output=video.output, results=video.results)
                video.is_resumed = True
            self._entries.append((entry_path, source_fingerprint))
            restored_videos.append(video)
        return restored_videos

    def record_video(self, index: int, video: Processed) -> None:
        """Record that the `video` at `index` has ended, and save it if it is complete and its source is unchanged."""
        entry_path, source_fingerprint = self._entries[index]
        # The source file's fingerprint changes when the file is modified, and also when its drive is unplugged.
        has_source_changed = _fingerprint_file(Path(video.source)) != source_fingerprint
        if video.is_complete and not has_source_changed:
            stored_video = video if self._stores_faces else replace(video, embeddings=[], portraits=[])
            cache_key = self._compute_cache_key(video, source_fingerprint)
            cache.save_entry(entry_path, cache_key, stored_video.copy_for_saving())
        if isinstance(video.error, ProcessingError) or (video.error and has_source_changed):
            self._has_retryable_failure = True
        if video.output:
            self.end_writing(video.output)

    def _compute_cache_key(self, video: Processed, source_fingerprint: bytes) -> bytes:
        output_fingerprints = [path and _fingerprint_file(path) for path in (video.output, video.results)]
        return cache.compute_fingerprint(
            self._recogniser_fingerprint, source_fingerprint, video.output, self._stores_faces, output_fingerprints
        )

    def _get_marker_path(self, output_path: Path) -> Path:
        return self._directory / f"{cache.compute_fingerprint(os.path.realpath(output_path)).hex()}.written"


def _fingerprint_file(path: Path) -> bytes:
    """Return a hash of the size and timestamps of `path`, which changes when the file is modified."""
    with suppress(OSError, ValueError):
        file_stat = path.stat()
        return cache.compute_fingerprint(file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns)
    return b"missing"


def _fingerprint_recogniser(recogniser: Recogniser) -> bytes:
    """Return a hash that changes with the model of `recogniser` (the gallery), its settings and the package's code."""
    encoded_model = msgspec.msgpack.encode(
        recogniser.model, enc_hook=lambda array: hashlib.blake2b(array.tobytes()).digest()
    )
    return cache.compute_fingerprint(cache.compute_code_version(), recogniser.config, encoded_model)
