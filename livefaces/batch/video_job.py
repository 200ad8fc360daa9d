"""Process the videos of a batch in parallel, with one video on each CPU core."""

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event

from msgspec.structs import replace

from livefaces.batch.appearances import AppearanceCollector, recompute_features
from livefaces.batch.records import Processed
from livefaces.errors import LivefacesError, ProcessingError, SourceError, format_error
from livefaces.media.gop_skipping import open_skipping_video
from livefaces.media.images import is_photo
from livefaces.media.video import open_video
from livefaces.outputs.base import View
from livefaces.outputs.jsonl_writer import ResultLines
from livefaces.outputs.recording import Recording
from livefaces.outputs.timeline import Timeline
from livefaces.recognition.recogniser import Recogniser
from livefaces.session import Session
from livefaces.tracking.tracker import Tracker
from livefaces.workers import PROCESS_LOCAL_PATHS, ProgressCallback, WorkerCrashError, WorkerPool

# The total input size in bytes above which worker processes are used. For less, their start-up outweighs the gain.
MIN_BYTES_FOR_WORKERS = 2_000_000
# The number of frames between two progress updates of one video.
PROGRESS_UPDATE_INTERVAL_FRAMES = 25
PROGRESS_REPORT_INTERVAL_SECONDS = 0.2  # How often the total progress is passed to `on_progress`.


def process_videos(
    videos: Sequence[Processed],
    job_function: Callable[[Processed, ProgressCallback, Event], Processed],
    on_start: Callable[[Processed], None],
    on_end: Callable[[int, Processed], None],
    on_progress: ProgressCallback,
) -> None:
    """Run `job_function` on each of `videos` in a worker pool.

    `on_end` receives the index and the result of each video in the calling thread, including the partial results of
    the videos that a `KeyboardInterrupt` stops.
    """
    file_sizes = [_get_file_size(video.source) for video in videos]
    remaining_bytes = list[float](file_sizes)
    has_process_local_source = any(video.source.startswith(PROCESS_LOCAL_PATHS) for video in videos)
    use_workers = sum(file_sizes) > MIN_BYTES_FOR_WORKERS and not has_process_local_source

    def update_progress(index: int, completed_fraction: float) -> None:
        remaining_bytes[index] = file_sizes[index] * (1 - completed_fraction)

    def run_video_job(index: int) -> Processed:
        on_start(videos[index])
        try:
            return pool.run_job(videos[index], partial(update_progress, index))
        except WorkerCrashError as error:
            return videos[index].copy_without_results(error)
        finally:
            update_progress(index, 1)

    # The largest files are scheduled first, so that the batch does not end with one long job on a single core.
    scheduled_video_indices = sorted(
        range(len(videos)), key=lambda index: (videos[index].is_resumed, -file_sizes[index])
    )
    pending_futures: dict[Future[Processed], int] = {}  # The index into `videos` for each unfinished job.
    completed_futures = SimpleQueue[Future[Processed]]()
    try:
        with WorkerPool(job_function, workers=len(videos) - 1 if use_workers else 0) as pool:
            for index in scheduled_video_indices:
                future = pool.submit(run_video_job, index)
                pending_futures[future] = index
                future.add_done_callback(completed_futures.put)
            while pending_futures:
                with suppress(Empty):
                    future = completed_futures.get(timeout=PROGRESS_REPORT_INTERVAL_SECONDS)
                    on_end(pending_futures.pop(future), future.result())
                on_progress(1 - sum(remaining_bytes) / (sum(file_sizes) or 1))
    except KeyboardInterrupt:
        for future, index in pending_futures.items():
            if not future.cancelled():
                on_end(index, future.result())
        raise


def process_video(
    recogniser: Recogniser, with_portraits: bool, video: Processed, on_progress: ProgressCallback, stop_event: Event
) -> Processed:
    """Return the completed record for `video`. For a resumed video, only missing embeddings are computed."""
    if video.is_resumed:
        if video.embeddings:
            return video
        # If the embeddings cannot be recomputed, the video is processed again from the start.
        with suppress(SourceError):
            recomputed_features = recompute_features(video.source, video.appearances, recogniser, stop_event)
            return replace(video, embeddings=[features.embedding for features in recomputed_features])
    try:
        return _analyse_video(recogniser, with_portraits, video.copy_without_results(), on_progress, stop_event)
    except SourceError as error:
        return video.copy_without_results(error)
    except LivefacesError, OSError:  # An output cannot be written, which would also affect the remaining videos.
        raise
    except Exception as error:
        return video.copy_without_results(ProcessingError(_format_unexpected_error(error)))


def _format_unexpected_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return format_error(error)
    innermost_frame = traceback.extract_tb(error.__traceback__)[-1]
    error_summary = (
        f"{type(error).__name__}: {format_error(error)},"
        f" at {Path(innermost_frame.filename).name}:{innermost_frame.lineno}"
    )
    return f"processing failed with an internal error ({error_summary}); please report it as a bug"


def _analyse_video(
    recogniser: Recogniser, with_portraits: bool, video: Processed, on_progress: ProgressCallback, stop_event: Event
) -> Processed:
    """Run a session on the source of `video`, store the results in `video`, and return it."""
    config = recogniser.config
    timeline = _ProgressTimeline(on_progress)
    appearance_collector = AppearanceCollector(with_portraits=with_portraits)
    open_source = open_video if video.output else open_skipping_video
    with open_source(video.source, rotate=config.rotate, stretch=config.stretch) as video_reader:
        session = Session(video_reader, Tracker(recogniser), [timeline, appearance_collector])
        # The outputs are created after the source has opened, so a mistyped input overwrites nothing. `Batch` has
        # already checked that their paths may be overwritten.
        if video.output:
            session.outputs.append(Recording(video.output, overwrite=True))
        if video.results:
            session.outputs.append(ResultLines(video.results, overwrite=True))
        session.run(stop=stop_event)
    video.frames = timeline.frames
    video.duration = timeline.duration
    video.is_complete = not stop_event.is_set()
    if video.frames == 1 and video.is_complete and is_photo(video.source):
        video.warning = "this is a photo; `livefaces identify` says who is in it"
    else:
        video.warning = video_reader.warning
    for appearance, features in sorted(appearance_collector.completed_appearances, key=lambda pair: pair[0].start):
        video.appearances.append(appearance)
        video.embeddings.append(features.embedding)
        video.portraits.append(features.portrait)
    return video


def _get_file_size(source: str) -> int:
    """Return the size of `source` in bytes, or 0 if it cannot be read."""
    with suppress(OSError, ValueError):
        return Path(source).stat().st_size
    return 0


class _ProgressTimeline(Timeline):
    """A timeline that also passes the processed fraction of the video to `on_progress`."""

    def __init__(self, on_progress: ProgressCallback) -> None:
        super().__init__()
        self._on_progress = on_progress

    def on_frame(self, view: View) -> None:
        super().on_frame(view)
        if view.video_file and view.video_file.duration and view.frame.index % PROGRESS_UPDATE_INTERVAL_FRAMES == 0:
            self._on_progress(min(view.frame.time / view.video_file.duration, 1))
