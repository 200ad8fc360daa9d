"""Write visits (periods in which a person is in view) as CSV rows."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Self

from livefaces.errors import UsageError
from livefaces.file_io import open_text_writer
from livefaces.outputs.base import Output
from livefaces.outputs.paths import check_outputs
from livefaces.outputs.serialization import JsonObject, serialize_visit
from livefaces.tracking.visit import Visit, VisitEvent
from livefaces.types import UNKNOWN

# The leading columns of every CSV file of visits.
VISIT_COLUMNS = ["name", "start", "end", "duration", "source"]
LIVE_VISIT_COLUMNS = [*VISIT_COLUMNS, "camera", "stranger"]
_FORMULA_PREFIXES = ("=", "+", "-", "@")


class VisitLog(Output):
    """An output that writes a CSV row when a visit ends. When appending, the existing header overrides `columns`."""

    def __init__(self, path: str | Path, *, append: bool = True, columns: Sequence[str] = LIVE_VISIT_COLUMNS) -> None:
        self._path = Path(path)
        self._append = append
        self._columns = columns
        check_outputs([self._path], [], overwrite=True)

    def __enter__(self) -> Self:
        existing_content = self._path.read_bytes() if self._append and self._path.is_file() else b""
        if existing_content:
            header_line = existing_content.splitlines()[0].decode("utf-8-sig", "replace")
            self._columns = header_line.replace('"', "").split(",")
            if self._columns[: len(VISIT_COLUMNS)] != VISIT_COLUMNS:
                raise UsageError(f"{self._path} is not a visit log of {','.join(VISIT_COLUMNS)}; choose another file")
        # Without the byte order mark, Excel decodes non-Latin scripts incorrectly.
        self._file = open_text_writer(self._path, "a" if self._append else "w", "utf-8-sig")
        if not existing_content:
            csv.writer(self._file).writerow(self._columns)
        elif not existing_content.endswith(b"\n"):
            self._file.write("\r\n")
        self._file.flush()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._file.close()

    def on_visit(self, event: VisitEvent) -> None:
        if event.kind == "leave":
            self.write_visits([event.visit])

    def write_visits(self, visits: Iterable[Visit]) -> None:
        write_csv_rows(self._file, self._columns, map(to_visit_row, visits))
        self._file.flush()


def to_visit_row(visit: Visit) -> JsonObject:
    """Return the CSV cells of `visit`, by column name."""
    return serialize_visit(visit) | {"name": visit.name or UNKNOWN, "stranger": visit.stranger}


def write_csv_rows(file: IO[str], columns: Sequence[str], rows: Iterable[JsonObject]) -> None:
    """Write the `columns` of `rows` to `file`, without a header and with spreadsheet formulas escaped."""
    csv.writer(file).writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)


def _escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula (CSV injection)."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES) else cell
