"""One label file, as entries."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from imgcls import storage
from imgcls.data.entries import RUN_MARKER, Asked, Entry, Skipped, label_key
from imgcls.data.layouts import columns
from imgcls.data.layouts.labels import (
    MOST_WITH_SEVERAL,
    UnclearLabelsError,
    find_labels,
    one_column_each,
)
from imgcls.data.layouts.locate import Locator, resolve
from imgcls.data.layouts.sheets import NotAboutPhotosError, Sheet, read_sheet
from imgcls.data.layouts.words import snake
from imgcls.errors import ImgclsError
from imgcls.targets.several import SEVERAL, as_label, names_in
from imgcls.terminal import some

SWALLOWED_ROW = re.compile(r"\n.*[,;\t|]")
LABELLER = re.compile("(annotator|label+er|rater|reviewer|worker|inspector)(_id|_name)?")


@dataclass(frozen=True)
class LabelFile:
    location: str
    entries: list[Entry]
    """Their labels are empty if the file has none."""
    skipped: list[Skipped]
    found: set[str]
    """The listed photos that exist."""
    description: str
    unused: list[str] = field(default_factory=list)
    has_labels: bool = True
    is_guess: bool = False
    """No name says that its label column is one."""
    doubt: str | None = None
    """Why it has no labels, if it has columns that could be."""
    is_predictions: bool = False
    has_sets: bool = False
    is_detection: bool = False

    @property
    def multi_label(self) -> bool:
        """A detection set with one class in every photo is a plain one."""
        is_plain = self.is_detection and all(len(names_in(e.label)) == 1 for e in self.entries)
        return self.has_labels and (self.has_sets or self.is_detection) and not is_plain

    @property
    def classes(self) -> set[str]:
        labels = {entry.label for entry in self.entries}
        names = (n for label in labels for n in names_in(label)) if self.multi_label else labels
        return set(map(label_key, names))

    def without_labels(self) -> "LabelFile":
        entries = [replace(entry, label="") for entry in self.entries]
        description = re.sub("^labels in [^;]*(; )?", "", self.description)
        return replace(self, entries=entries, skipped=[], has_labels=False, description=description)


def read_label_file(
    location: str, locator: Locator, asked: Asked, in_folders: Mapping[str, str]
) -> LabelFile:
    """`in_folders` is what the folders say of each photo."""
    is_ours = location.endswith("/split.csv") and storage.is_file(
        f"{storage.parent(location)}/{RUN_MARKER}"
    )
    sheet, path, located = _find_paths(read_sheet(location, columns.is_heading, is_ours), locator)
    skipped = [
        Skipped(sheet.where(r), "no path") for r, row in enumerate(sheet.rows) if not row[path]
    ]
    named = [number for number, row in enumerate(sheet.rows) if row[path]]
    sheet, located = sheet.only(named), [located[number] for number in named]
    is_open = not (asked.labels or asked.multi_label)
    labels, doubt = one_column_each(sheet, path) if is_open else None, None
    split = columns.find_split(sheet, [path, *(labels.sources if labels else ())])
    taken = [path, *(split.sources if split else ())]
    if is_ours or sheet.is_detection:
        are_sets = sheet.is_detection or _ran_with_several(location)
        labels = columns.Column((1,), sheet.column(1), are_sets=are_sets)
    try:
        labels = labels or find_labels(
            sheet, taken, asked, [in_folders.get(p or "") for p in located]
        )
    except UnclearLabelsError as error:
        doubt = str(error)
    labels = labels or columns.Column((), [""] * len(located))
    group = columns.find_group(sheet, labels, [*taken, *labels.sources])
    used = [*taken, *labels.sources, *(group.sources if group else ())]

    entries: dict[Entry, None] = {}
    for row, cells in enumerate(sheet.rows):
        if not is_ours and any(SWALLOWED_ROW.search(cells[index]) for index in used):
            raise ImgclsError(
                f"{sheet.where(row)} ends a cell that spans several lines: is a quote left open?"
            )
        photo = located[row] or resolve(cells[path], storage.parent(location))
        label = labels.values[row]
        is_gap = row in labels.unknown or sheet.lines[row] in sheet.unreviewed
        if labels.sources and (is_gap if labels.are_sets else not label_key(label)):
            skipped.append(Skipped(photo, "no label"))
        elif len(labels.sources) > 1 and SEVERAL in label and not labels.are_sets:
            skipped.append(Skipped(photo, "several labels, which need --multi-label"))
        else:
            given = (column.values[row] or None if column else None for column in (split, group))
            entries[Entry(photo, label, *given)] = None
    if labels.are_sets:
        entries = _one_entry_each(entries, skipped)
    elif (not labels.is_guess or not in_folders) and _repeats_photos(sheet, entries):
        return read_label_file(location, locator, replace(asked, multi_label=True), in_folders)
    found = set(filter(None, located))
    roles = {"labels": labels, "splits": split, "groups": group}
    told = [
        f"{role} in column{'s' * (len(column.sources) > 1)} "
        + some((sheet.header[index] for index in column.sources), 4)
        for role, column in roles.items()
        if column and column.sources
    ]
    told = ["the classes of its COCO annotations"] if sheet.is_detection else told
    return LabelFile(
        location,
        list(entries),
        skipped,
        found,
        "; ".join([*told, *_where(found, storage.parent(location))]),
        [name for index, name in enumerate(sheet.header) if name and index not in used],
        bool(labels.sources),
        labels.is_guess,
        doubt,
        sheet.header[0] == "path" and any(name.startswith("p_") for name in sheet.header),
        labels.are_sets,
        sheet.is_detection,
    )


def _ran_with_several(split: str) -> bool:
    with contextlib.suppress(ValueError, KeyError, TypeError):  # format 1 did not say
        return storage.read_json(f"{storage.parent(split)}/{RUN_MARKER}")["audit"]["multi_label"]
    return False


def _one_entry_each(rows: Iterable[Entry], skipped: list[Skipped]) -> dict[Entry, None]:
    """A photo's rows add up. A split that is blank throughout has not been labelled."""
    names = defaultdict[Entry, list[str]](list)
    for row in rows:
        names[replace(row, label="")] += names_in(row.label)
    labelled = {entry.split for entry, found in names.items() if found}
    skipped += [Skipped(entry.path, "no label") for entry in names if entry.split not in labelled]
    entries = (replace(entry, label=as_label(found)) for entry, found in names.items())
    return dict.fromkeys(entry for entry in entries if entry.split in labelled)


def _repeats_photos(sheet: Sheet, entries: Iterable[Entry]) -> bool:
    """A few photos with two labels are mistakes, which the audit names. Many are meant."""
    labels = defaultdict(set)
    for entry in entries:
        labels[entry.path].add(entry.label)
    several = [path for path, found in labels.items() if len(found) > 1]
    if len(several) <= max(2, MOST_WITH_SEVERAL * len(labels)):
        return False
    has_people = any(LABELLER.fullmatch(snake(name)) for name in sheet.header)
    if has_people or len(set(sheet.lines)) < len(sheet.lines):
        raise ImgclsError(
            f"{sheet.location} gives {len(several):,} photos several labels, such as "
            f"{storage.basename(several[0])}. If they all apply, pass --multi-label; if people "
            "disagree, keep one for each photo."
        )
    return True


def _with_a_row_for_each_photo(sheet: Sheet, locator: Locator) -> Sheet | None:
    """For a file whose rows each label a folder, such as a patient's."""
    names = list(map(snake, sheet.header))
    label = next(
        (names.index(n) for n in (*columns.LABELS, "target", "diagnosis") if n in names), None
    )
    if label is None or 2 * len(set(sheet.column(label))) > len(sheet.rows):
        return None
    for index in set(range(len(names))) - {label}:
        photos = locator.in_folders(sheet, index)
        if 2 * sum(map(bool, photos)) > len(photos) and len(set(sheet.column(index))) == len(
            photos
        ):
            rows = [(n, path) for n, paths in enumerate(photos) for path in paths]
            wider = [[path, sheet.rows[n][index], *sheet.rows[n]] for n, path in rows]
            lines = [sheet.lines[n] for n, _ in rows]
            return Sheet(sheet.location, ["path", "group", *sheet.header], wider, lines)
    return None


def _find_paths(sheet: Sheet, locator: Locator) -> tuple[Sheet, int, list[str | None]]:
    """The column whose cells are photos that exist. A usual name for it only goes first."""
    if not sheet.rows:
        raise NotAboutPhotosError(f"{sheet.location} has no rows below its header.")
    is_named = any(map(columns.is_heading, sheet.header))
    candidates = columns.path_candidates(sheet)
    best: tuple[int, list[str | None]] | None = None
    for index in candidates:
        located = locator.locate(sheet, index)
        if 2 * sum(map(bool, located)) > len(located):
            if not is_named and (whole := locator.locate(sheet.headless(), index))[0]:
                return sheet.headless(), index, whole
            return sheet, index, located
        if best is None or sum(map(bool, located)) > sum(map(bool, best[1])):
            best = index, located
    if expanded := _with_a_row_for_each_photo(sheet, locator):
        return expanded, 0, list(expanded.column(0))
    # The audit names each file that is missing.
    if best and snake(sheet.header[best[0]]) in columns.PATHS:
        return sheet, *best
    if best and columns.is_heading(sheet.header[best[0]]) and len(set(best[1])) > 2:
        return sheet, *best
    example = f" (such as {sheet.rows[0][candidates[0]]!r})" if candidates else ""
    raise NotAboutPhotosError(
        f"{sheet.location} has no path column, and none of its cells{example} names a photo near "
        "it: its header must name path and label."
    )


def _where(paths: set[str], home: str) -> list[str]:
    if not paths or storage.is_remote(home):
        return []
    folders = {storage.parent(path) for path in paths}
    if any(map(storage.is_remote, folders)) or (common := os.path.commonpath(folders)) == home:
        return []
    return [f"photos in {os.path.relpath(common, home)}"]
