"""Terminal output. Results go to standard output; messages and progress bars go to standard error."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

lazy from tqdm import tqdm

from livefaces.addresses import redact_text
from livefaces.errors import format_count
from livefaces.outputs.paths import STANDARD_OUTPUT
lazy from livefaces.gallery.trainer import Trainer
lazy from livefaces.recognition.recogniser import Recogniser

MIN_ITEMS_FOR_PROGRESS_BAR = 50
ANSI_CLEAR_LINE = "\r\x1b[K"


def replace_control_characters(text: str) -> str:
    """Replace control characters in `text` with "?", so that a file name cannot inject terminal escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def print_message(message: str) -> None:
    """Print `message` to standard error, with credentials in URLs redacted."""
    clear_line_prefix = ANSI_CLEAR_LINE if sys.stderr.isatty() else ""  # erases any progress bar on the current line
    sys.stderr.write(f"{clear_line_prefix}{replace_control_characters(redact_text(message))}\n")


class TerminalLogHandler(logging.Handler):
    """Prints the library's log records to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(f"livefaces: {record.getMessage()}")


def get_summary_stream(results_path: Path | None) -> IO[str]:
    """Return standard output, or standard error if `results_path` sends the JSON results to standard output."""
    return sys.stderr if results_path == STANDARD_OUTPUT else sys.stdout


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that Python does not flush to a broken pipe at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_progress[T](items: Iterator[T], total: int, description: str = "Reading the gallery") -> Iterable[T]:
    """Wrap `items` in a progress bar if `total` is large enough and standard error is a terminal."""
    if total < MIN_ITEMS_FOR_PROGRESS_BAR or not sys.stderr.isatty():
        return items
    return tqdm(items, description, total, leave=False, unit=" pictures")


def load_recogniser(trainer: Trainer) -> Recogniser:
    """Return the current recogniser of `trainer`, and warn if the gallery is empty or has unusable samples."""
    recogniser = trainer.refresh_recogniser()
    gallery_root = trainer.gallery.root
    if unusable_sample_count := trainer.unusable_sample_count:
        print_message(
            f"{format_count(unusable_sample_count, 'gallery picture')} cannot be used; `livefaces people` says why"
        )
    if not recogniser.model.names:
        if gallery_root.exists():
            empty_gallery_reason = f"Nobody is enrolled in {gallery_root}"
        else:
            empty_gallery_reason = f"There is no gallery folder {gallery_root}"
        print_message(f"{empty_gallery_reason}, so everyone is Unknown. Try `livefaces enroll NAME`")
    return recogniser


def print_table(rows: Sequence[Sequence[str]], left_aligned_count: int = 1) -> None:
    """Print `rows` with the first `left_aligned_count` columns left-aligned and the rest right-aligned."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded_cells = [
            cell.ljust(width) if column_index < left_aligned_count else cell.rjust(width)
            for column_index, (cell, width) in enumerate(zip(row, column_widths, strict=True))
        ]
        print(replace_control_characters("  ".join(padded_cells).rstrip()))
