"""The batch report: one HTML page that embeds its data, so that its strangers can be enrolled later."""

import base64
import os
import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

import msgspec
from filelock import FileLock
lazy import jinja2

from livefaces.batch.face_locations import read_frames_at
from livefaces.batch.records import REPORT_FILE_NAME, AppearanceEntry, PersonSummary, Processed, ReportData
from livefaces.config import Config
from livefaces.enrolment.edit import ReportEntry
from livefaces.enrolment.outcome import Outcome, SampleSet, SkippedInput
from livefaces.enrolment.sample import Sample, extract_sample, select_diverse_samples
from livefaces.errors import LivefacesError, NotFoundError, SourceError, format_count, format_error
from livefaces.file_io import write_atomic
from livefaces.gallery import cache
from livefaces.gallery.storage import Gallery, SampleOwner
from livefaces.outputs.timeline import format_clock_time
from livefaces.recognition.recogniser import Recogniser
from livefaces.visits.corrections import Corrections

# Captures the base64-encoded `ReportData` in a page. Saved reports depend on this markup.
REPORT_DATA_PATTERN = re.compile(rb'<script id="findings" type="application/octet-stream">([^<]*)</script>')


class CorrectionProvider(Protocol):
    """The subset of the `People` interface that `Report.name` needs to enrol a stranger."""

    gallery: Gallery
    corrections: Corrections

    @property
    def recogniser(self) -> Recogniser: ...

    def rename(self, old: str, new: str) -> Outcome: ...


class Report:
    """The report that a `Batch` wrote in the directory `folder`."""

    def __init__(self, folder: str | Path) -> None:
        self.page = Path(folder) if Path(folder).is_file() else Path(folder, REPORT_FILE_NAME)
        self._lock = FileLock(self.page.with_name(f".{self.page.name}.lock"), mode=0o600)

    def name(self, stranger: int | str, name: str, people: CorrectionProvider) -> Outcome:
        """Enrol `stranger` as `name` from their longest appearances, with the enrolment checks, and update the page.

        `stranger` is a stranger number, or the "number-checksum" key shown on the page. The videos must not have moved.
        Naming a stranger again moves their samples to the new name.
        """
        report_data = self._load_data()
        stranger_summary = self._find_stranger(report_data, stranger)
        sample_owners_by_path = _find_samples(
            people.gallery, report_data.sample_fingerprints.get(stranger_summary.key, [])
        )
        existing_name = people.gallery.resolve_name(name)
        if (
            sample_owners_by_path
            and existing_name != name
            and [*sample_owners_by_path] == people.gallery.take_snapshot(name)[name]
        ):
            # The new name differs only in letter case, and gallery names are case-insensitive, so rename the person.
            outcome = people.rename(existing_name, name)
            self._show_name(stranger_summary.key, outcome.name)
            return outcome
        skipped_inputs: list[SkippedInput] = []

        def read_samples() -> SampleSet:
            recogniser = people.recogniser
            config = replace(recogniser.config, rotate=report_data.rotate, stretch=report_data.stretch)
            extraction_results = [
                _extract_samples(entry, recogniser, config) for entry in stranger_summary.displayed_entries
            ]
            skipped_inputs.extend(
                extraction_result
                for extraction_result in extraction_results
                if isinstance(extraction_result, SkippedInput)
            )
            samples = [
                sample
                for extraction_result in extraction_results
                if isinstance(extraction_result, list)
                for sample in extraction_result
            ]
            if not samples:
                failure_reason = skipped_inputs[0] if skipped_inputs else "the face was never seen well"
                raise SourceError(f"{stranger_summary.label} cannot be enrolled: {failure_reason}; nothing was saved")
            # All samples show one person, so they form one `SampleSet`: if that person is the wrong one, the enrolment
            # checks must reject every sample.
            return SampleSet(
                f"the pictures of {stranger_summary.label}", select_diverse_samples(samples, config.samples)
            )

        outcome = people.corrections.name_report_entry(
            ReportEntry(os.fsencode(self.page.resolve()), stranger_summary.key),
            name,
            sample_owners_by_path,
            read_samples,
            on_saved=partial(self._show_name, stranger_summary.key),
        )
        return replace(outcome, skipped=[*skipped_inputs, *outcome.skipped])

    def save_page(self, report_data: ReportData) -> None:
        """Render `report_data` and replace the page atomically."""
        self.page.parent.mkdir(0o700, exist_ok=True)
        with self._lock:
            page_content = _render_page(report_data, self.page.parent.resolve()).encode(errors="replace")
            # The temporary file contains every portrait. It has a fixed name that is not hidden, so that the user
            # can see one that a killed process left behind, and the next save deletes it.
            temporary_path = self.page.with_name(f"{self.page.name}.unfinished")
            temporary_path.unlink(missing_ok=True)
            write_atomic(self.page, page_content, temporary_path=temporary_path)

    def _load_data(self) -> ReportData:
        with suppress(FileNotFoundError, ValueError):
            if data_match := REPORT_DATA_PATTERN.search(self.page.read_bytes()):
                return msgspec.msgpack.decode(base64.b64decode(data_match[1]), type=ReportData)
        raise LivefacesError(f"{self.page} is not a report from `livefaces process --report`")

    def _find_stranger(self, report_data: ReportData, stranger: int | str) -> PersonSummary:
        """Return the summary of `stranger`, which is a stranger number or a `PersonSummary.key`."""
        if number_match := re.match(r"\d{1,9}", str(stranger)):
            stranger_summary = report_data.get_stranger(int(number_match[0]))
            if stranger_summary.entries and str(stranger) in (
                str(stranger_summary.stranger_number),
                stranger_summary.key,
            ):
                return stranger_summary
        raise NotFoundError(f"{self.page} has no stranger {stranger}, or no longer; reload the page")

    def _show_name(self, key: str, name: str | None, jpegs: Sequence[bytes] = ()) -> None:
        """Label the stranger `key` as `name` on the page, and store the fingerprints of their enrolled `jpegs`."""
        # `NotFoundError` means that a newer report without the stranger `key` has replaced the page.
        with self._lock, suppress(NotFoundError):
            # Reload the data under the lock, because another stranger may have been named in the meantime.
            report_data = self._load_data()
            stranger_summary = self._find_stranger(report_data, key)
            report_data.sample_fingerprints.setdefault(key, []).extend(map(cache.compute_fingerprint, jpegs))
            for entry in stranger_summary.entries:
                entry.appearance.name = name
            self.save_page(report_data)


def revert_report_name(entry: ReportEntry, previous_name: str | None) -> str | None:
    """Restore `previous_name` for the stranger `entry` in a report. Return a message if the update fails."""
    page_path = Path(os.fsdecode(entry.html_path))
    if not page_path.is_file():
        return None
    try:
        Report(page_path)._show_name(entry.stranger_key, previous_name)
    except (LivefacesError, OSError) as error:
        return f"The report still shows the name: {format_error(error)}"
    return None


def _find_samples(gallery: Gallery, fingerprints: Collection[bytes]) -> dict[Path, SampleOwner]:
    """Return the owner of each sample file in `gallery` whose content hash is in `fingerprints`, keyed by path."""
    return {
        sample_path: SampleOwner(person_name)
        for person_name, sample_paths in (gallery.list_samples().items() if fingerprints else ())
        for sample_path in sample_paths
        if cache.compute_fingerprint(sample_path.read_bytes()) in fingerprints
    }


def _extract_samples(entry: AppearanceEntry, recogniser: Recogniser, config: Config) -> list[Sample] | SkippedInput:
    """Return the enrolment samples at the face locations of `entry`, or the reason why there are none."""
    appearance_label = f"{entry.video.label} at {format_clock_time(entry.appearance.start)}"
    samples = []
    last_error_message = ""
    try:
        for location, frame in read_frames_at(os.fsdecode(entry.video.path), entry.appearance.face_locations, config):
            try:
                face_box = location.pose.head_centred.box
                samples.append(extract_sample(frame.image, face_box, location.neighbours, recogniser))
            except SourceError as error:
                last_error_message = str(error)
    except SourceError as error:
        return SkippedInput(appearance_label, str(error), is_unreadable=True)
    return samples or SkippedInput(appearance_label, last_error_message)


def _render_page(report_data: ReportData, report_directory: Path) -> str:
    """Return the HTML for `report_data`. Jinja's autoescaping is applied to every name and path."""
    person_summaries = report_data.list_people()
    entries_by_video_and_person: dict[Processed, dict[PersonSummary, list[AppearanceEntry]]] = {
        video: {} for video in report_data.videos
    }
    for person in person_summaries:
        for entry in person.entries:
            entries_by_video_and_person[entry.video].setdefault(person, []).append(entry)
    gallery_directory = Path(os.fsdecode(report_data.gallery_path))
    template_source = Path(__file__).with_name("page.html").read_text("utf-8")
    template = jinja2.Template(template_source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(
        format_clock_time=format_clock_time,
        format_count=format_count,
        encode_base64=base64.b64encode,
        people=person_summaries,
        timelines=entries_by_video_and_person,
        person_indices={person: person_index for person_index, person in enumerate(person_summaries)},
        video_urls={video: _build_video_url(video, report_directory) for video in report_data.videos},
        command_arguments=f"--gallery {_quote_shell_path(gallery_directory)} {_quote_shell_path(report_directory)}",
        encoded_report_data=base64.b64encode(msgspec.msgpack.encode(report_data)).decode(),
    )


def _build_video_url(video: Processed, report_directory: Path) -> str:
    """Return the URL of `video` relative to `report_directory`, so that the two can be moved together.

    The URL is absolute if they are on different drives.
    """
    video_path = Path(os.fsdecode(video.path))
    if video_path.drive != report_directory.drive:
        return video_path.as_uri()
    relative_path = Path(os.path.relpath(video_path, report_directory))
    return quote(os.fsencode(relative_path.as_posix()))


def _quote_shell_path(path: Path) -> str:
    return f'"{path}"' if os.name == "nt" else shlex.quote(str(path))
