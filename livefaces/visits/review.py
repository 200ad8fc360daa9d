"""Selection of the faces that the user must review before the attendance sheet can list an absence."""

from collections.abc import Container, Iterator, Sequence
from datetime import date
from functools import cache
from typing import NamedTuple

from livefaces.tracking.visit import Visit
from livefaces.types import UNKNOWN
from livefaces.visits.changes import Change
from livefaces.visits.days import Period
from livefaces.visits.history import VISIT_SQL_COLUMNS, History

_DETAIL_COLUMNS = (
    "(SELECT stranger FROM details WHERE visit = id), (SELECT is_motionless FROM details WHERE visit = id)"
)


class UnidentifiedFace(NamedTuple):
    """The part within one local day of an Unknown visit, or of a motionless face such as a portrait."""

    visit: Visit
    day: date
    start_time: float
    end_time: float
    needs_review: bool
    motionless_name: str | None  # the name that a motionless face was recognised as; None for a visit


def iterate_unidentified(history: History, period: Period, camera: str | None) -> Iterator[UnidentifiedFace]:
    """Yield every Unknown visit and each motionless face that needs review, in order of start time.

    A motionless face needs no review on a day when its person has a visit, because the answer would change nothing.
    """

    @cache
    def is_present(name: str, day: date) -> bool:
        day_period = Period(day, day)
        intervals = history.iterate_rows("start, end", person=name, camera=camera, **day_period.filters)
        return any(any(day_period.split_interval(*interval)) for interval in intervals)

    history.store.try_refresh()
    change_log = history.store.log
    stranger_ids = history.gallery.list_strangers()
    rows = history.iterate_rows(
        f"{VISIT_SQL_COLUMNS}, {_DETAIL_COLUMNS}",
        person=UNKNOWN,
        camera=camera,
        include_motionless=True,
        **period.filters,
    )
    for *visit_row, stranger_id, is_motionless in rows:
        visit = history.parse_visit(visit_row)
        is_reviewed = stranger_id in stranger_ids or _is_marked_as_visitor(
            change_log.get_labels(visit.id), stranger_ids
        )
        for day, start_time, end_time in period.split_interval(visit.start, visit.end):
            if not is_motionless:
                yield UnidentifiedFace(visit, day, start_time, end_time, not is_reviewed, None)
            elif visit.guess and not is_present(visit.guess, day):  # `guess` is None once the user has answered it.
                yield UnidentifiedFace(visit, day, start_time, end_time, True, visit.guess)


def list_reviews(history: History, period: Period, camera: str | None = None) -> list[tuple[Visit, bool]]:
    """Return each visit that needs review and whether it is a motionless face, oldest first."""
    faces_by_visit_id = {
        face.visit.id: face for face in iterate_unidentified(history, period, camera) if face.needs_review
    }
    return [(face.visit, bool(face.motionless_name)) for face in faces_by_visit_id.values()]


def _is_marked_as_visitor(labels: Sequence[Change], stranger_ids: Container[str]) -> bool:
    """Return whether `labels` say that the face is nobody in the gallery. Denying one name does not say that."""
    return any(
        label.kind == "visitor"
        or any(
            sample.target and sample.target.is_stranger and sample.target.name in stranger_ids
            for sample in label.samples
        )
        for label in labels
    )
