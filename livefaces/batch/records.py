"""The results of a batch, by video and by person. Paths are stored as bytes, because they need not be valid Unicode."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import replace

from livefaces.batch.appearances import Appearance
from livefaces.batch.face_locations import FaceLocation
from livefaces.config import Config, Rotation
from livefaces.errors import SourceError
from livefaces.outputs.timeline import Timeline
from livefaces.recognition.clustering import cluster_embeddings
from livefaces.tracking.visit import Origin, Visit
from livefaces.types import Array

REPORT_FILE_NAME = "index.html"  # The name of the HTML page in the report directory.
# The number of a person's longest appearances whose portraits the report displays and uses for enrolment.
MAX_DISPLAYED_APPEARANCES = 4


class Processed(Struct, eq=False):
    """The result of one video of a batch. Its strangers are numbered when the entire batch has ended.

    The same record is sent to a worker, saved in the checkpoint and embedded in the report. Saved reports depend on
    its encoded field names.
    """

    path: bytes  # The absolute path of the input video.
    label: str  # `source` as valid Unicode, for display.
    source: str = ""
    output: Path | None = None  # The path of the annotated copy of the video.
    results: Path | None = None  # The path of the JSON Lines file for this video's per-frame results.
    error: SourceError | None = None
    warning: str | None = field(default=None, name="problem")
    # Whether the video was processed to its end, without an error or an interruption.
    is_complete: bool = field(default=False, name="is_whole")
    is_resumed: bool = False  # Whether the result was restored from the checkpoint of an interrupted run.
    frames: int = 0
    duration: float = 0.0
    # The appearances of people in the video, sorted by start time.
    appearances: list[Appearance] = field(default_factory=list)
    # The embedding and the portrait of each appearance. They are biometric data, and are saved only on request.
    embeddings: list[Array | None] = field(default_factory=list, name="signatures")
    portraits: list[bytes] = field(default_factory=list)

    @classmethod
    def from_source(cls, source: str, output: Path | None) -> Self:
        absolute_path = os.fsencode(os.path.realpath(source))
        label = os.fsencode(source).decode(errors="replace")
        return cls(absolute_path, label, source, output)

    def copy_without_results(self, error: SourceError | None = None) -> Processed:
        """Return a `Processed` record with the same file paths, the given `error`, and no appearances."""
        return Processed(self.path, self.label, self.source, self.output, self.results, error)

    def copy_for_saving(self) -> Self:
        """Return a serialisable copy, without per-run state and without file names that may be invalid Unicode."""
        warning = str(self.error) if self.error else self.warning
        return replace(self, source="", output=None, results=None, error=None, warning=warning, is_resumed=False)

    @property
    def visits(self) -> list[Visit]:
        origin = Origin(self.source)
        return [
            Visit(number, appearance.name, appearance.start, appearance.end, origin, stranger=appearance.stranger)
            for number, appearance in enumerate(self.appearances, 1)
        ]

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.visits, self.source, self.frames, self.duration)


class AppearanceEntry(NamedTuple):
    """An appearance, with its video and its JPEG portrait."""

    video: Processed
    appearance: Appearance
    portrait: bytes

    @property
    def duration_seconds(self) -> float:
        return self.appearance.end - self.appearance.start


class PersonSummary(Struct, eq=False):
    """The appearances of one identified person or stranger in all videos of a batch."""

    name: str | None
    stranger_number: int | None
    entries: list[AppearanceEntry] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.name or f"Stranger {self.stranger_number}"

    @property
    def total_seconds(self) -> float:
        return sum(entry.duration_seconds for entry in self.entries)

    @property
    def displayed_entries(self) -> list[AppearanceEntry]:
        """The person's longest appearances that have a portrait, up to `MAX_DISPLAYED_APPEARANCES`."""
        entries_with_portraits = [entry for entry in self.entries if entry.portrait]
        entries_with_portraits.sort(key=lambda entry: -entry.duration_seconds)
        return entries_with_portraits[:MAX_DISPLAYED_APPEARANCES]

    @property
    def key(self) -> str:
        """The id "<stranger number>-<checksum>". The checksum tells apart equal numbers in different reports."""
        serialized_entries = ", ".join(map(_serialize_entry, self.entries))
        checksum = hashlib.blake2b(f"([{serialized_entries}],)".encode(), digest_size=16).hexdigest()
        return f"{self.stranger_number}-{checksum[:4]}"


def _serialize_entry(entry: AppearanceEntry) -> str:
    """Return the text that is hashed into `PersonSummary.key`. Saved reports contain the key, so keep the format."""
    serialized_locations = ", ".join(map(_serialize_location, entry.appearance.face_locations))
    return f"({entry.video.path!r}, {entry.appearance.start!r}, [{serialized_locations}])"


def _serialize_location(location: FaceLocation) -> str:
    pose_text = "Pose(x={!r}, y={!r}, size={!r}, tilt={!r}, turn={!r}, nod={!r}, stretch={!r})".format(*location.pose)
    box_text = ", ".join("Box(x={}, y={}, width={}, height={})".format(*box) for box in location.neighbours)
    return f"Moment(time={location.time!r}, pose={pose_text}, neighbours=[{box_text}], checksum={location.checksum})"


class ReportData(Struct, frozen=True):
    """The data that is embedded in a report page. Saved reports depend on its encoded field names."""

    # The record of each video, without embeddings and with only the portraits that the report displays.
    videos: list[Processed] = field(name="films")
    gallery_path: bytes = field(name="gallery")
    rotate: Rotation
    stretch: float
    # The fingerprints of the samples that were enrolled from each stranger, by `PersonSummary.key`.
    sample_fingerprints: dict[str, list[bytes]] = field(default_factory=dict, name="samples")

    @classmethod
    def from_videos(cls, videos: Sequence[Processed], config: Config) -> Self:
        """Copy `videos`, keeping the portraits and face locations of only the appearances that the report displays."""
        video_copies = [replace(video.copy_for_saving(), embeddings=[]) for video in videos]
        report_data = cls(video_copies, os.fsencode(os.path.realpath(config.gallery)), config.rotate, config.stretch)
        displayed_appearance_ids = {
            id(entry.appearance) for person in report_data.list_people() for entry in person.displayed_entries
        }
        for video in video_copies:
            video.portraits = [
                portrait if id(appearance) in displayed_appearance_ids else b""
                for appearance, portrait in zip(video.appearances, video.portraits, strict=True)
            ]
            video.appearances = [
                appearance if id(appearance) in displayed_appearance_ids else replace(appearance, face_locations=[])
                for appearance in video.appearances
            ]
        return report_data

    def get_stranger(self, number: int) -> PersonSummary:
        """Return stranger `number` as originally clustered, even if they have been named since."""
        entries = [entry for entry in self._iterate_entries() if entry.appearance.stranger == number]
        return PersonSummary(None, number, entries)

    def list_people(self) -> list[PersonSummary]:
        """Return the identified people and then the strangers, each sorted by descending screen time."""
        summaries_by_identity: dict[str | int | None, PersonSummary] = {}
        for entry in self._iterate_entries():
            name = entry.appearance.name
            stranger_number = entry.appearance.stranger
            person_summary = summaries_by_identity.setdefault(
                name or stranger_number, PersonSummary(name, stranger_number)
            )
            person_summary.entries.append(entry)
        return sorted(
            summaries_by_identity.values(),
            key=lambda person_summary: (not person_summary.name, -person_summary.total_seconds),
        )

    def _iterate_entries(self) -> Iterator[AppearanceEntry]:
        for video in self.videos:
            for appearance, portrait in zip(video.appearances, video.portraits, strict=False):
                yield AppearanceEntry(video, appearance, portrait)


def assign_stranger_numbers(videos: Sequence[Processed]) -> None:
    """Cluster the unidentified appearances in `videos`, and set the `stranger` of each to its cluster number."""
    unnamed_appearances: list[Appearance] = []
    embeddings: list[Array | None] = []
    # The index pairs that must not share a cluster, because faces that are on screen together are different people.
    cannot_link_pairs: list[tuple[int, int]] = []
    for video in videos:
        start_index = len(unnamed_appearances)
        for appearance, embedding in zip(video.appearances, video.embeddings, strict=True):
            if not appearance.name:
                unnamed_appearances.append(appearance)
                embeddings.append(embedding)
        cannot_link_pairs += _find_simultaneous_pairs(unnamed_appearances, start_index)
    cluster_numbers = cluster_embeddings(embeddings, cannot_link_pairs)
    for appearance, cluster_number in zip(unnamed_appearances, cluster_numbers, strict=True):
        appearance.stranger = cluster_number


def _find_simultaneous_pairs(appearances: Sequence[Appearance], start_index: int) -> Iterator[tuple[int, int]]:
    """Yield the index pairs that overlap in time in `appearances[start_index:]`, which must be sorted by start time."""
    active_indices: list[int] = []
    for index in range(start_index, len(appearances)):
        start_time = appearances[index].start
        active_indices = [
            earlier_index for earlier_index in active_indices if appearances[earlier_index].end >= start_time
        ]
        for earlier_index in active_indices:
            yield earlier_index, index
        active_indices.append(index)
