"""Collect the visits (periods in which a person is in view) of one video and format them as a text chart."""

from dataclasses import dataclass, field

from livefaces.errors import format_count
from livefaces.outputs.base import Output, View
from livefaces.tracking.visit import Visit, VisitEvent

CHART_WIDTH_CHARACTERS = 40
# The maximum number of visits that the chart lists for one person. The CSV file of visits has all of them.
MAX_LISTED_ITEMS = 4


@dataclass(eq=False)
class Timeline(Output):
    """An output that collects `visits`, sorted by start time. Its string form is a chart with one row per person."""

    visits: list[Visit] = field(default_factory=list)
    source: str = ""
    frames: int = 0
    duration: float = 0.0

    def __exit__(self, *exc_info: object) -> None:
        self.visits.sort(key=lambda visit: visit.start)

    def __str__(self) -> str:
        return "\n".join(self.format_lines())

    def on_frame(self, view: View) -> None:
        self.frames += 1
        self.source = view.origin.source
        self.duration = view.video_file.end_time if view.video_file else view.frame.time

    def on_visit(self, event: VisitEvent) -> None:
        if event.kind == "leave":
            self.visits.append(event.visit)

    def format_lines(self) -> list[str]:
        """Return the title line of the chart, followed by one row for each person."""
        visits_by_label: dict[str, list[Visit]] = {}
        for visit in self.visits:
            visits_by_label.setdefault(visit.label, []).append(visit)
        title = f"{self.source}: {format_count(self.frames, 'frame')}, {format_clock_time(self.duration)}"
        if not visits_by_label:
            title += ", nobody seen"
        return [title, *(self._format_row(label, visits) for label, visits in visits_by_label.items())]

    def _format_row(self, label: str, visits: list[Visit]) -> str:
        seconds_per_column = max(self.duration, 1e-3) / CHART_WIDTH_CHARACTERS
        presence_bar_text = ""
        for column_index in range(CHART_WIDTH_CHARACTERS):
            column_start_seconds = column_index * seconds_per_column
            column_end_seconds = (column_index + 1) * seconds_per_column
            is_person_present = any(
                visit.start < column_end_seconds and visit.end >= column_start_seconds for visit in visits
            )
            presence_bar_text += "#" if is_person_present else "."
        formatted_time_ranges = [f"{format_clock_time(visit.start)}-{format_clock_time(visit.end)}" for visit in visits]
        return f"  {presence_bar_text}  {label}: {format_truncated_list(formatted_time_ranges)}"


def format_truncated_list(items: list[str]) -> str:
    """Join the first `MAX_LISTED_ITEMS` of `items` with commas, and append the count of the omitted ones."""
    joined_items = ", ".join(items[:MAX_LISTED_ITEMS])
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return f"{joined_items} and {omitted_count} more" if omitted_count > 0 else joined_items


def format_clock_time(seconds: float) -> str:
    """Format `seconds` as minutes, seconds and tenths, such as "1:05.3"."""
    minutes, tenths_of_second = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths_of_second / 10:04.1f}"
