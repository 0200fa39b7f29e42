"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from imgcls import storage

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
HARMLESS = re.compile(r"[+-]?\d+([.,]\d+)?|[+-]")


def as_text(cell: object) -> object:
    """Put an apostrophe before what a spreadsheet would run, and change nothing else."""
    if isinstance(cell, str) and FORMULA.match(cell) and not HARMLESS.fullmatch(cell):
        return f"'{cell}"
    return cell


class TableWriter:
    def __init__(self, stream: IO[str], columns: Sequence[str]) -> None:
        self._columns = columns
        self._writer = csv.writer(stream)
        self._writer.writerow(map(as_text, columns))

    def write(self, row: Mapping[str, object]) -> None:
        self._writer.writerow(as_text(row.get(column)) for column in self._columns)


def write_table(
    location: str, columns: Sequence[str], rows: Iterable[Mapping[str, object]]
) -> None:
    text = io.StringIO()
    writer = TableWriter(text, columns)
    for row in rows:
        writer.write(row)
    storage.write_bytes(location, text.getvalue().encode(errors="backslashreplace"))
