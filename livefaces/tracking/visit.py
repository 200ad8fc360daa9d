"""Visits, their events, and the source that they come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, Protocol

from livefaces.recognition.feature_extractor import FaceFeatures
from livefaces.types import UNKNOWN

VisitEventKind = Literal["arrive", "named", "leave"]  # `named` is emitted for a person who arrived as Unknown


@dataclass(frozen=True)
class Origin:
    """The source of a sequence of frames.

    A live source has a `camera` name, and a `start_datetime` that corresponds to frame time 0.
    """

    source: str
    start_datetime: datetime | None = None
    camera: str = ""
    is_file: bool = False  # whether the live source is a file played as a camera
    suspend_count: int = 0  # how often the system has been suspended since the source was opened

    def date(self, time: float) -> datetime:
        """Return the local date and time of a live source's frame `time`, which is in seconds."""
        assert self.start_datetime, "Origin.date needs start_datetime, which only a live source has"
        return (self.start_datetime + timedelta(seconds=time)).astimezone()

    def format_timestamp(self, time: float) -> float | str:
        """Return `time` as it is written in results: an ISO 8601 timestamp for a camera, or seconds into a file."""
        if self.start_datetime and not self.is_file:
            return self.date(time).isoformat(timespec="seconds")
        return round(time, 2)


@dataclass(frozen=True)
class Visit:
    """One appearance of one person. `start` and `end` are frame times in seconds, and `name` is None for Unknown."""

    number: int  # the visit's position in the session's order of arrivals; 0 until the visit has arrived
    name: str | None
    start: float
    end: float
    origin: Origin
    id: str = ""  # the visit's identifier, which is unique across sessions
    stranger: int | None = None  # the cluster number shared by one Unknown person's visits, if visits are clustered
    is_known_stranger: bool = False
    guess: str | None = None  # a plausible name for an Unknown visit, for the user to confirm; never used as `name`

    @property
    def label(self) -> str:
        """The text to display: the name, or Unknown with any stranger number."""
        return self.name or (f"{UNKNOWN} (Stranger {self.stranger})" if self.stranger else UNKNOWN)


@dataclass(frozen=True)
class VisitEvent:
    """The arrival, late identification or departure of a visit."""

    kind: VisitEventKind
    visit: Visit

    @property
    def message(self) -> str:
        verb = {"arrive": "arrived", "named": "was recognised", "leave": "left"}[self.kind]
        return f"{self.visit.label} {verb}"


class VisitNames(Protocol):
    """A store that owns the visits' names, so that a user's correction or undo reaches the open visits."""

    def get_name(self, visit_id: str) -> str | None: ...

    def record_match(self, visit_id: str, name: str, get_faces: Callable[[], Sequence[FaceFeatures]]) -> None:
        """Note that the recogniser identified the visit as `name`. Any thread may later call `get_faces`."""

    def is_deleted(self, visit_id: str) -> bool: ...
