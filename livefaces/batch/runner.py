"""Process many videos as one job, with a session for each video and a shared results file, visit log and report."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import IO

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from livefaces.batch.checkpoint import Checkpoint
from livefaces.batch.discovery import get_annotated_paths, list_videos
from livefaces.batch.records import REPORT_FILE_NAME, Processed, ReportData, assign_stranger_numbers
from livefaces.batch.video_job import process_video, process_videos
from livefaces.errors import UsageError
from livefaces.outputs.csv_writer import VISIT_COLUMNS, VisitLog
from livefaces.outputs.encoder import CONTAINER_FORMATS
from livefaces.outputs.paths import check_outputs, check_suffix, check_visit_log_path, is_on_disk, open_results
from livefaces.pipeline import RecogniserProvider
from livefaces.tracking.visit import Visit
from livefaces.workers import ProgressCallback
lazy from livefaces.batch.report import Report

type StrPath = str | Path


class Batch:
    """A job that processes video files or directories of them. The constructor validates all paths before any work."""

    def __init__(
        self,
        videos: StrPath | Iterable[StrPath],
        *,
        output: StrPath | None = None,
        results: StrPath | None = None,
        visits: StrPath | None = None,
        report: StrPath | None = None,
        annotate: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Find the input `videos` and validate the output paths.

        `annotate` writes an annotated copy of each video to `<name>.faces.mp4` in the current directory. `output` is
        the path of the annotated copy of a single video.
        """
        if isinstance(videos, str) or not isinstance(videos, Iterable):
            videos = [videos]
        input_paths = list(map(str, videos))
        output_path = _to_optional_path(output)
        self.results = _to_optional_path(results)
        self._visit_log_path = _to_optional_path(visits)
        self.report = _to_optional_path(report)
        explicit_paths = [path for path in (output_path, self.results, self._visit_log_path, self.report) if path]

        input_videos = list_videos(input_paths, explicit_paths)
        if output_path and len(input_videos) > 1:
            raise UsageError("--output names one video; without it, each input gets its own <name>.faces.mp4")
        check_suffix(output_path, CONTAINER_FORMATS)
        check_visit_log_path(self._visit_log_path)
        annotated_paths = (
            get_annotated_paths(input_videos) if annotate and not output_path else [output_path] * len(input_videos)
        )
        self.sources = [video.source for video in input_videos]
        self._planned_videos = list(map(Processed.from_source, self.sources, annotated_paths, strict=True))
        self.has_directory = any(map(os.path.isdir, input_paths))

        self._checkpoint: Checkpoint | None = None
        if self.has_directory or len(input_videos) > 1:
            output_files = (path for path in [*explicit_paths, *annotated_paths] if path and is_on_disk(path))
            first_output_file = next(output_files, None)
            self._checkpoint = Checkpoint(input_paths, explicit_paths, first_output_file, stores_faces=bool(report))
        self._check_output_paths([*annotated_paths, self.results, self._visit_log_path], overwrite)
        # The result of each video that has ended, keyed by its index in `sources`.
        self._ended_videos: dict[int, Processed] = {}

    @property
    def videos(self) -> list[Processed]:
        """The results of the ended videos, in input order. After an interruption, some are missing or incomplete."""
        return [video for _, video in sorted(self._ended_videos.items())]

    @property
    def strangers(self) -> dict[int, list[Visit]]:
        """The visits of each stranger, by stranger number."""
        visits_by_stranger: dict[int, list[Visit]] = {}
        for video in self.videos:
            for visit in video.visits:
                if visit.stranger:
                    visits_by_stranger.setdefault(visit.stranger, []).append(visit)
        return visits_by_stranger

    def run(
        self,
        pipeline: RecogniserProvider,
        on_video: Callable[[Processed], None] = lambda video: None,
        on_progress: ProgressCallback = lambda fraction: None,
    ) -> list[Processed]:
        """Process the videos with the recogniser of `pipeline`, write the outputs, and return the results.

        `on_video` receives each result as its video ends, and `on_progress` receives the completed fraction from 0
        to 1. Both are called in the calling thread. After a `KeyboardInterrupt` the outputs contain the work done so
        far, and running the same batch again resumes it.
        """
        recogniser = pipeline.recogniser
        checkpoint = self._checkpoint
        self._ended_videos = {}
        # A single video has no checkpoint, and writes its result lines directly to `results`.
        output_writer = _CombinedOutputWriter(self.results if checkpoint else None, self._visit_log_path, checkpoint)
        job_function = partial(process_video, recogniser, bool(self.report))

        def on_video_end(index: int, video: Processed) -> None:
            self._ended_videos[index] = video
            if checkpoint:
                checkpoint.record_video(index, video)
            output_writer.add_video(index, video)
            on_video(video)

        with checkpoint.open_directory() if checkpoint else nullcontext():
            if checkpoint:
                videos = checkpoint.restore_videos(self._planned_videos, recogniser, with_results=bool(self.results))
            else:
                videos = [replace(video, results=self.results) for video in self._planned_videos]
            # Additional BLAS threads would only busy-wait, which doubles the CPU time.
            with output_writer, threadpool_limits(1):
                try:
                    process_videos(videos, job_function, self._on_video_start, on_video_end, on_progress)
                except KeyboardInterrupt:
                    self._finalize_outputs(output_writer)
                    raise
                self._finalize_outputs(output_writer)
            if self.report and not all(video.error for video in self.videos):
                Report(self.report).save_page(ReportData.from_videos(self.videos, recogniser.config))
                if checkpoint:
                    checkpoint.end_writing(self.report / REPORT_FILE_NAME)
        return self.videos

    def _on_video_start(self, video: Processed) -> None:
        if self._checkpoint and video.output:
            self._checkpoint.begin_writing(video.output)

    def _finalize_outputs(self, writer: _CombinedOutputWriter) -> None:
        assign_stranger_numbers(self.videos)
        writer.write_remaining(visit for video in self.videos for visit in video.visits)

    def _check_output_paths(self, paths: list[Path | None], overwrite: bool) -> None:
        """Validate `paths` and the report path. Files from an interrupted run of this batch need no `overwrite`."""
        if self.report and self.report.is_dir():
            paths.append(self.report / REPORT_FILE_NAME)
        elif self.report and self.report.exists():
            raise UsageError(f"{self.report} is a file; --report takes a folder, and writes {REPORT_FILE_NAME} in it")
        else:
            paths.append(self.report)
        check_outputs(paths, self.sources, overwrite=True)
        checkpoint = self._checkpoint
        protected_paths = [path for path in paths if path and not (checkpoint and checkpoint.has_written(path))]
        check_outputs(protected_paths, [], overwrite)


def _to_optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


class _CombinedOutputWriter(ExitStack):
    """A writer for the result lines and visits of all videos, in input order whatever their order of completion.

    The files are opened only after a video has been read successfully, so a mistyped input overwrites nothing.
    """

    def __init__(self, results_path: Path | None, visit_log_path: Path | None, checkpoint: Checkpoint | None) -> None:
        super().__init__()
        self._results_path = results_path
        self._visit_log_path = visit_log_path
        self._checkpoint = checkpoint
        self._results_file: IO[str] | None = None
        self._visit_log: VisitLog | None = None
        # The results files of the videos that ended before an earlier video did, by video index.
        self._pending_results: dict[int, Path | None] = {}
        self._next_index = 0

    def add_video(self, index: int, video: Processed) -> None:
        """Append the per-frame results of `video` to the combined file, once all videos before `index` are added."""
        if not video.error:
            self._open_files()
        self._pending_results[index] = None if video.error else video.results
        while self._next_index in self._pending_results:
            self._append_results(self._pending_results.pop(self._next_index))
            self._next_index += 1

    def write_remaining(self, visits: Iterable[Visit]) -> None:
        """Write the pending per-frame results, then `visits`, whose stranger numbers depend on all videos."""
        for _, video_results_path in sorted(self._pending_results.items()):
            self._append_results(video_results_path)
        if self._visit_log:
            self._visit_log.write_visits(visits)

    def _open_files(self) -> None:
        if self._results_path and not self._results_file:
            self._register_output(self._results_path)
            self._results_file = self.enter_context(open_results(self._results_path))
        if self._visit_log_path and not self._visit_log:
            self._register_output(self._visit_log_path)
            visit_log = VisitLog(self._visit_log_path, append=False, columns=[*VISIT_COLUMNS, "stranger"])
            self._visit_log = self.enter_context(visit_log)

    def _register_output(self, path: Path) -> None:
        """Record in the checkpoint that this batch writes `path`, so that a resumed run may overwrite it."""
        if self._checkpoint:
            self._checkpoint.begin_writing(path)
            self.callback(self._checkpoint.end_writing, path)

    def _append_results(self, video_results_path: Path | None) -> None:
        if video_results_path and self._results_file:
            with video_results_path.open(encoding="utf-8") as video_results_file:
                shutil.copyfileobj(video_results_file, self._results_file)
            self._results_file.flush()
