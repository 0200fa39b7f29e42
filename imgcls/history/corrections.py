"""`corrections.csv`: a path and a label in each row, from the review page or written by hand.

Which content each path held is kept beside it, so a correction outlasts moving its photo.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from imgcls import storage
from imgcls.data.entries import composed, label_key
from imgcls.data.facts import digest_at
from imgcls.data.layouts.locate import resolve
from imgcls.data.layouts.sheets import read_sheet
from imgcls.errors import ImgclsError
from imgcls.history.known import Known
from imgcls.run import Run
from imgcls.tables import write_table
from imgcls.targets.several import SEVERAL, as_label

FILE, CONTENTS = "corrections.csv", "corrected.json"
HEADINGS = {"path": "path", "label": "label", "labels": "label"}


class Correction(NamedTuple):
    path: str
    digest: str
    label: str | None
    """None leaves the photo out. With several labels, an empty one says that it has none."""
    given: str | None = None
    """Its label in the data, or None if the data did not have it."""


class Corrections:
    """Reads the file again whenever it has changed, so that no one's edit is overwritten."""

    def __init__(self, run: Run, known: Sequence[Known]) -> None:
        self.location, self._contents_file = f"{run.path}/{FILE}", run.state(CONTENTS)
        self._known, self._run = known, run
        self._classes, self._multi_label = run.summary["classes"], run.summary.get("multi_label")
        self._content: bytes | None = b""
        self._columns, self._rows = ["path", "label"], dict[str, dict[str, str]]()
        self._found: dict[str, Correction] = {}

    def current(self) -> Mapping[str, Correction]:
        """By digest."""
        if (content := self._read()) != self._content:
            self._parse(content)
            self._content = content
        return self._found

    def save(self, decided: Iterable[Correction] = (), undone: Iterable[str] = ()) -> None:
        found, rows = dict(self.current()), dict(self._rows)
        for digest in undone:
            found.pop(digest, None)
            rows.pop(digest, None)
        for one in decided:
            cells = {"path": one.path, "label": _as_cell(one.label)}
            found[one.digest], rows[one.digest] = one, rows.get(one.digest, {}) | cells
        _write(self._run, found.values(), self._columns, rows.values())
        self._found, self._rows, self._content = found, rows, self._read()

    def _read(self) -> bytes | None:
        return storage.read_bytes(self.location) if storage.is_file(self.location) else None

    def _parse(self, content: bytes | None) -> None:
        columns, rows, found = ["path", "label"], {}, dict[str, Correction]()
        if content and content.strip():
            sheet = read_sheet(self.location, lambda name: name.lower() in HEADINGS)
            columns = [HEADINGS.get(name.lower(), name) for name in sheet.header]
            if columns.count("path") != 1 or columns.count("label") != 1:
                raise ImgclsError(f"{self.location} needs one column path and one column label.")
            has_contents = storage.is_file(self._contents_file)
            contents = storage.read_json(self._contents_file) if has_contents else {}
            spelling = _spellings(self._classes)
            for number, cells in enumerate(sheet.rows):
                row, where = dict(zip(columns, cells, strict=True)), sheet.where(number)
                path, digest, given = self._photo(row["path"], contents, where)
                label = self._label(row["label"], spelling, where)
                if digest in found and found[digest].label != label:
                    raise ImgclsError(f"{where} gives {row['path']} a second label: keep one row.")
                found[digest], rows[digest] = Correction(path, digest, label, given), row
        self._columns, self._rows, self._found = columns, rows, found

    def _photo(
        self, cell: str, contents: Mapping[str, list], where: str
    ) -> tuple[str, str, str | None]:
        """A path may be absolute, or start from the data, the run or the current folder."""
        source = self._source
        homes = source, storage.parent(source), self._run.path, storage.absolute(".")
        paths = [cell] if cell in contents else [resolve(cell, home) for home in homes]
        named = self._by_name.get(composed(storage.basename(paths[0])), [])
        for path in paths:
            if path in contents:
                return path, contents[path][0], contents[path][1]
            for photo in (p for p in named if composed(p.path) == composed(path) and p.digest):
                return photo.path, photo.digest, photo.label
        for path in paths:
            if digest := digest_at(path):
                return path, digest, self._labels.get(digest)
        ending = "/" + composed(cell.replace("\\", "/"))
        fitting = {p.digest: p for p in named if composed(p.path).endswith(ending) and p.digest}
        if len(fitting) == 1:
            (photo,) = fitting.values()
            return photo.path, photo.digest, photo.label
        cause = "could be several photos: give its folder too" if fitting else "is not there"
        raise ImgclsError(f"{where}: {cell or 'the path'} {cause}.")

    def _label(self, cell: str, spelling: dict[str, str], where: str) -> str | None:
        def spelt(name: str) -> str:
            key = label_key(name)
            return name if name in self._classes else spelling.setdefault(_plain(key), key)

        if not cell:
            return None
        if self._multi_label:
            parts = cell.split(SEVERAL)
            listed = [part.strip() for part in re.split("[|;,]", cell)]
            parts = listed if all(_plain(part) in spelling for part in listed) else parts
            return as_label(spelt(part.strip()) for part in parts if part.strip())
        if SEVERAL in cell and cell not in self._classes:
            raise ImgclsError(f"{where}: {cell!r} is several labels, and this run takes one.")
        return spelt(cell)

    @functools.cached_property
    def _source(self) -> str:
        return self._run.origin["audit"]["source"]

    @functools.cached_property
    def _by_name(self) -> Mapping[str, list[Known]]:
        named = defaultdict(list)
        for photo in self._known:
            named[composed(storage.basename(photo.path))].append(photo)
        return named

    @functools.cached_property
    def _labels(self) -> dict[str, str]:
        return {photo.digest: photo.label for photo in self._known}


def carry_into(run: Run, corrections: Collection[Correction]) -> None:
    if corrections:
        rows = [{"path": one.path, "label": _as_cell(one.label)} for one in corrections]
        _write(run, corrections, ["path", "label"], rows)


def spelt_as(name: str, classes: Sequence[str]) -> str:
    """A class that differs only in case or Unicode form is the same class."""
    return name if name in classes else _spellings(classes).get(_plain(name), label_key(name))


def _write(
    run: Run, found: Iterable[Correction], columns: Sequence[str], rows: Iterable[Mapping]
) -> None:
    storage.write_json(run.state(CONTENTS), {one.path: [one.digest, one.given] for one in found})
    write_table(f"{run.path}/{FILE}", columns, rows)


def _as_cell(label: str | None) -> str:
    return "" if label is None else label or SEVERAL


def _spellings(classes: Sequence[str]) -> dict[str, str]:
    return {_plain(name): name for name in classes}


def _plain(name: str) -> str:
    return label_key(name).casefold()
