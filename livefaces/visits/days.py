"""Conversion between Unix times and calendar days in the local time zone."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from math import inf
from typing import Any

from livefaces.errors import UsageError

SECONDS_PER_DAY = 86_400
ONE_DAY = timedelta(days=1)
# The range of dates that every operating system can convert to a Unix time.
MIN_DATE = date(1970, 1, 3)
MAX_DATE = date(2999, 12, 31)
# Unix time of 2020-01-01. Earlier times come from a system clock that was never set, such as in 1970 or 2000.
MIN_PLAUSIBLE_TIME = 1_577_836_800


class Period:
    """The local days from `since` to `until` inclusive. None leaves that end open."""

    def __init__(self, since: date | None, until: date | None) -> None:
        self.filters = to_datetime_range(since, until)
        self.start_time = self.filters["since"].timestamp() if self.filters["since"] else -inf
        self.end_time = self.filters["until"].timestamp() if self.filters["until"] else inf
        self._cached_day = (date.min, 0.0, 0.0)  # Cache of the latest day lookup, as (day, start time, end time).

    def split_interval(self, start_time: float, end_time: float) -> Iterator[tuple[date, float, float]]:
        """Yield the day, start time and end time of each part of an interval that lies within one day of the period."""
        # The interval ended exactly at the period's first midnight, so it belongs to the previous day.
        if end_time == self.start_time > start_time:
            return
        start_time = max(start_time, self.start_time)
        while start_time < self.end_time and start_time <= end_time:
            day, day_start_time, day_end_time = self._cached_day
            if not day_start_time <= start_time < day_end_time:
                day = date.fromtimestamp(start_time)
                day_end_time = get_local_midnight(day + ONE_DAY).timestamp()
                self._cached_day = (day, start_time, day_end_time)
            yield day, start_time, min(end_time, day_end_time)
            if end_time <= day_end_time:
                return
            start_time = day_end_time


def get_local_midnight(day: date) -> datetime:
    """Return the start of `day` in the local time zone, which is 01:00 if daylight saving time skips midnight."""
    return datetime.fromtimestamp(datetime.combine(day, datetime.min.time()).timestamp()).astimezone()


def to_datetime_range(since: date | None, until: date | None) -> dict[str, Any]:
    """Return the keyword arguments of `History.visits` that cover the days from `since` to `until` inclusive."""
    if since and until and since > until:
        raise UsageError(f"the period begins on {since}, after its end on {until}; swap the two dates")
    return {
        "since": get_local_midnight(min(since, MAX_DATE)) if since and since >= MIN_DATE else None,
        "until": get_local_midnight(max(until, MIN_DATE) + ONE_DAY) if until and until <= MAX_DATE else None,
    }


def round_down_to_midnight(unix_time: float) -> float:
    """Return the start of the local day that contains `unix_time`."""
    if unix_time < 3 * SECONDS_PER_DAY:  # Some operating systems cannot convert times near the Unix epoch.
        return unix_time
    return get_local_midnight(date.fromtimestamp(unix_time)).timestamp()
