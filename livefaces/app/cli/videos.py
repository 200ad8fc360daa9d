"""`livefaces process`, which analyses video files, and `livefaces name`, which enrols a stranger from its report."""

from argparse import Namespace
from itertools import count

from tqdm import tqdm

from livefaces.app.cli.terminal import (
    discard_stdout,
    get_summary_stream,
    load_recogniser,
    print_message,
    replace_control_characters,
    show_progress,
)
from livefaces.batch.records import REPORT_FILE_NAME, Processed
from livefaces.batch.runner import Batch
from livefaces.config import Config
from livefaces.errors import LivefacesError, UsageError, format_count
from livefaces.gallery.trainer import Trainer
from livefaces.outputs.timeline import format_clock_time, format_truncated_list
from livefaces.pipeline import Pipeline
lazy from livefaces.app.cli.confirmation import report_outcome
lazy from livefaces.batch.report import Report
lazy from livefaces.people import People

PROGRESS_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} to go"


def run_process(args: Namespace, config: Config) -> int:
    output_paths = {option: getattr(args, option) for option in ("output", "results", "visits", "report")}
    batch = Batch(args.videos, **output_paths, annotate=not any(output_paths.values()), overwrite=args.overwrite)
    try:
        return run_batch(batch, config)
    except BrokenPipeError:
        if args.output and args.results:
            discard_stdout()
            raise LivefacesError(
                f"stopped because the --results pipe was closed; {args.output} is incomplete"
            ) from None
        raise


def run_batch(batch: Batch, config: Config) -> int:
    """Run `batch` with a progress bar, print its summary, and return the exit code."""
    pipeline = Pipeline(load_recogniser(Trainer(config, show_progress)))
    finished_video_counter = count(1)

    def print_video_status(video: Processed) -> None:
        progress_prefix = f"[{next(finished_video_counter)}/{len(batch.sources)}]"
        if video.error:
            print_message(f"livefaces: {video.source}: {video.error}")
        elif video.is_resumed:
            print_message(f"{progress_prefix} {video.source} was done before")
        elif batch.has_directory and video.is_complete:
            print_message(f"{progress_prefix} {video.source}")
        if video.warning:
            print_message(f"livefaces: warning: {video.source}: {video.warning}")
        if video.output and video.frames and not video.is_resumed:
            print_message(f"Saved {video.output}")

    try:
        with tqdm(total=1, bar_format=PROGRESS_BAR_FORMAT, leave=False, disable=None) as progress_bar:
            batch.run(pipeline, print_video_status, lambda fraction: progress_bar.update(fraction - progress_bar.n))
    except KeyboardInterrupt:
        _print_summary(batch)
        if len(batch.sources) > 1:
            print_message("Run the same command again to resume")
        raise
    _print_summary(batch)
    if batch.report and not all(video.error for video in batch.videos):
        print_message(f"Saved {batch.report / REPORT_FILE_NAME}")
    return int(any(video.error for video in batch.videos))


def _print_summary(batch: Batch) -> None:
    """Print each video's timeline and, if `batch` has several videos, where each stranger appears."""
    summary_lines = [line for video in batch.videos if video.frames for line in video.timeline.format_lines()]
    if len(batch.sources) > 1:
        for stranger_number, visits in batch.strangers.items():
            video_positions = [f"{visit.origin.source} at {format_clock_time(visit.start)}" for visit in visits]
            heading = f"Stranger {stranger_number} appears in {format_count(len(visits), 'place')}"
            summary_lines.append(f"{heading}: {format_truncated_list(video_positions)}")
    for line in summary_lines:
        print(replace_control_characters(line), file=get_summary_stream(batch.results))


def run_name(args: Namespace, config: Config) -> int:
    if args.name == "NAME":  # the placeholder in a command copied from the report
        raise UsageError("put the person's name in place of NAME")
    people = People(config=config, progress=show_progress)
    outcome = Report(args.report).name(args.stranger, args.name, people)
    return report_outcome(people, outcome, args)
