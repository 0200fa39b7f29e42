"""CSV files that are safe to open in a spreadsheet, and that read back as they were written."""

import contextlib
import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

from imgcls import storage
from imgcls.outputs import IsOurs, writing_output

# With any apostrophes of its own, or such a cell could not be told from an escaped one.
FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
HARMLESS = re.compile(r"'*(?:[+-]?\d+([.,]\d+)?|[+-])")


def as_text(cell: object) -> object:
    """Put an apostrophe before what a spreadsheet would run, and change nothing else."""
    if isinstance(cell, str) and FORMULA.match(cell) and not HARMLESS.fullmatch(cell):
        return f"'{cell}"
    return cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


class TableWriter:
    def __init__(self, stream: IO[str], columns: Sequence[str]) -> None:
        self._columns = columns
        self._writer = csv.writer(stream)
        self._writer.writerow(map(as_text, columns))

    def write(self, row: Mapping[str, object]) -> None:
        self._writer.writerow(as_text(row.get(column)) for column in self._columns)


def table_like(header: str, is_our_row: Callable[[dict[str, str]], bool] = bool) -> IsOurs:
    """Knows our table by a pattern for its header's cells, joined by NUL, and by its rows."""

    def is_ours(file: IO[bytes]) -> bool:
        try:
            rows = csv.reader(io.TextIOWrapper(file, "utf-8", newline=""))
            names = next(rows)
            return bool(re.fullmatch(header, "\0".join(names))) and all(
                is_our_row(dict(zip(names, map(from_text, row), strict=True))) for row in rows
            )
        except (ValueError, KeyError, csv.Error):
            return False

    return is_ours


@contextlib.contextmanager
def writing_table(
    location: str | None, columns: Sequence[str], replaces: IsOurs | None = None
) -> Iterator[TableWriter]:
    """The file appears only when it is whole. With no location, rows go to standard output.

    Outside a run's own folder, `replaces` must say which file may be replaced.
    """
    if not location:
        yield TableWriter(sys.stdout, columns)
        return
    with (
        writing_output(location, replaces) if replaces else storage.writing(location) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
    ):
        yield TableWriter(stream, columns)


def write_table(
    location: str,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    replaces: IsOurs | None = None,
) -> None:
    with writing_table(location, columns, replaces) as table:
        for row in rows:
            table.write(row)


def read_table(location: str) -> list[dict[str, str]]:
    """One that `write_table` wrote."""
    rows = csv.DictReader(io.StringIO(storage.read_bytes(location).decode(), newline=""))
    return [{name: from_text(cell or "") for name, cell in row.items()} for row in rows]
