"""Writing CSV files that are safe to open in a spreadsheet."""

import contextlib
import csv
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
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


@contextlib.contextmanager
def writing_table(location: str | None, columns: Sequence[str]) -> Iterator[TableWriter]:
    """The file appears only when it is whole. With no location, rows go to standard output."""
    if not location:
        yield TableWriter(sys.stdout, columns)
        return
    with (
        storage.writing(storage.absolute(location)) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
    ):
        yield TableWriter(stream, columns)


def write_table(
    location: str, columns: Sequence[str], rows: Iterable[Mapping[str, object]]
) -> None:
    with writing_table(location, columns) as table:
        for row in rows:
            table.write(row)
