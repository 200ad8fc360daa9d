"""Recording of camera uptime: the intervals in which each camera delivered frames, and who was enrolled then."""

import json
import secrets
import sqlite3
import threading
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from livefaces.tracking.visit import Origin
from livefaces.visits.database import execute_statements, load_sql, to_valid_text
from livefaces.visits.days import MIN_PLAUSIBLE_TIME

# A longer gap between frames ends a camera's uptime interval, even if the source was not reported as lost.
MAX_FRAME_GAP_SECONDS = 30.0


class CoverageInterval(NamedTuple):
    """A period in which one camera delivered frames and the enrolled names did not change.

    `start` and `end` are frame timestamps relative to `origin`, so replacing `origin` shifts the whole interval.
    """

    id: str
    origin: Origin
    start: float
    end: float
    enrolled_names: Sequence[str]  # The names that the recognition model contained during the interval.

    def save(self, connection: sqlite3.Connection, enrolled_names: Container[str], trusted_time: float) -> None:
        start_time = self.origin.date(self.start).timestamp()
        execute_statements(
            connection,
            load_sql("save_coverage"),
            id=self.id,
            camera=to_valid_text(self.origin.camera),
            start=start_time,
            end=self.origin.date(self.end).timestamp(),
            trusted_time=trusted_time,
            names=json.dumps([name for name in self.enrolled_names if name in enrolled_names]),
            is_plausible=start_time >= MIN_PLAUSIBLE_TIME,
        )


class CoverageRecorder:
    """The camera uptime intervals of one session. The session's thread extends them; the writer thread saves them."""

    def __init__(self) -> None:
        self._open_intervals: dict[str, CoverageInterval] = {}  # Keyed by camera name.
        self._unsaved_intervals: dict[str, CoverageInterval] = {}  # Keyed by interval id.
        self._lock = threading.Lock()

    def add_frame(self, origin: Origin, frame_time: float, names: Sequence[str]) -> None:
        """Extend the camera's uptime interval. A frame gap, a system suspend or different `names` start a new one."""
        interval = self._open_intervals.get(origin.camera)
        is_continuous = (
            interval is not None
            and 0 <= frame_time - interval.end <= MAX_FRAME_GAP_SECONDS
            and interval.origin.suspend_count == origin.suspend_count
        )
        if interval and is_continuous:
            interval = self._queue_interval(interval._replace(origin=origin, end=frame_time))
        if not (interval and is_continuous and interval.enrolled_names == names):
            self._queue_interval(CoverageInterval(secrets.token_hex(8), origin, frame_time, frame_time, names))

    def end_interval(self, camera: str) -> None:
        self._open_intervals.pop(camera, None)

    def list_unsaved(self) -> list[CoverageInterval]:
        with self._lock:
            return list(self._unsaved_intervals.values())

    def mark_saved(self, intervals: Iterable[CoverageInterval]) -> None:
        """Drop `intervals` from the queue, except those that have been extended since `list_unsaved`."""
        with self._lock:
            for interval in intervals:
                if self._unsaved_intervals[interval.id] is interval:
                    del self._unsaved_intervals[interval.id]

    def _queue_interval(self, interval: CoverageInterval) -> CoverageInterval:
        with self._lock:
            self._open_intervals[interval.origin.camera] = self._unsaved_intervals[interval.id] = interval
        return interval
