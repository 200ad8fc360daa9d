"""A summary of one day of the history: its visits, each person's presence, and the nearest other days with visits."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from livefaces.gallery.names import get_sort_key
from livefaces.tracking.visit import Visit
from livefaces.visits.days import get_local_midnight
from livefaces.visits.history import History

MINUTES_PER_DAY = 24 * 60
MAX_MERGED_GAP_MINUTES = 2  # About one pixel on a timeline that shows a day across the width of the page.


@dataclass
class Presence:
    """One person's timeline for a day. Each of `spans` is [start, end] in wall-clock minutes after midnight."""

    name: str | None
    visits: int = 0
    spans: list[list[int]] = field(default_factory=list)

    def add_interval(self, start_minute: int, end_minute: int) -> None:
        """Add one visit, merging it into the last span if the gap is at most `MAX_MERGED_GAP_MINUTES`."""
        self.visits += 1
        last_span = self.spans[-1] if self.spans else None
        if last_span and last_span[0] <= start_minute <= last_span[1] + MAX_MERGED_GAP_MINUTES:
            last_span[1] = max(last_span[1], end_minute)
        else:
            # `end_minute` precedes `start_minute` if the clock was set back during the visit.
            self.spans.append([start_minute, max(start_minute, end_minute)])


@dataclass(frozen=True)
class DailySummary:
    """The visits and timelines of one day."""

    visits: list[Visit]  # Newest first.
    presences: list[Presence]  # Sorted by name, with Unknown last.
    previous_visit_date: date | None  # The nearest earlier day that has a visit.
    next_visit_date: date | None  # The nearest later day that has a visit.


def summarize_day(history: History, day: date, person: str | None = None, camera: str | None = None) -> DailySummary:
    """Return the summary of the local `day`, optionally filtered by `person` and `camera`."""
    next_day = day + timedelta(days=1)
    day_start = get_local_midnight(day)
    day_end = get_local_midnight(next_day)
    visits = list(history.visits(person=person, camera=camera, since=day_start, until=day_end))
    presences: dict[str | None, Presence] = {}
    for visit in visits:
        presence = presences.setdefault(visit.name, Presence(visit.name))
        presence.add_interval(_to_minute_of_day(visit.start, day), _to_minute_of_day(visit.end, day))
    previous_visit = next(history.visits(person=person, camera=camera, until=day_start, newest_first=True), None)
    next_visit = next(history.visits(person=person, camera=camera, since=day_end), None)
    return DailySummary(
        visits[::-1],
        sorted(presences.values(), key=lambda presence: (presence.name is None, get_sort_key(presence.name or ""))),
        min(date.fromtimestamp(previous_visit.end), day - timedelta(days=1)) if previous_visit else None,
        max(date.fromtimestamp(next_visit.start), next_day) if next_visit else None,
    )


def _to_minute_of_day(unix_time: float, day: date) -> int:
    """Return `unix_time` as wall-clock minutes after the start of `day`, clamped to that day."""
    local_time = datetime.fromtimestamp(unix_time)
    day_offset = (local_time.date() - day).days
    minute = day_offset * MINUTES_PER_DAY + local_time.hour * 60 + local_time.minute
    return min(max(minute, 0), MINUTES_PER_DAY)
