"""One label file, as entries."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from imgcls import storage
from imgcls.data.entries import RUN_MARKER, Entry, Skipped, label_key
from imgcls.data.layouts import columns
from imgcls.data.layouts.locate import Locator, resolve
from imgcls.data.layouts.sheets import SEVERAL, Sheet, read_sheet
from imgcls.data.layouts.words import snake
from imgcls.errors import ImgclsError
from imgcls.terminal import some


class NotAboutPhotosError(ImgclsError):
    pass


@dataclass(frozen=True)
class LabelFile:
    location: str
    entries: list[Entry]
    """Their labels are empty if the file has none."""
    skipped: list[Skipped]
    found: set[str]
    """The listed photos that exist."""
    description: str
    unused: list[str]
    has_labels: bool
    is_predictions: bool


def read_label_file(
    location: str, locator: Locator, chosen: str | None, in_folders: Mapping[str, str]
) -> LabelFile:
    """`chosen` is the label column that the user named; `in_folders`, what the folders say."""
    is_ours = location.endswith("/split.csv") and storage.is_file(
        f"{storage.parent(location)}/{RUN_MARKER}"
    )
    sheet, path, located = _find_paths(read_sheet(location, columns.is_heading, is_ours), locator)
    skipped = [
        Skipped(sheet.where(r), "no path") for r, row in enumerate(sheet.rows) if not row[path]
    ]
    named = [number for number, row in enumerate(sheet.rows) if row[path]]
    sheet, located = sheet.only(named), [located[number] for number in named]
    split = columns.find_split(sheet, path)
    taken = [path, *(split.sources if split else ())]
    if is_ours:
        labels: columns.Column | None = columns.Column((1,), sheet.column(1))
    else:
        labels = columns.find_labels(
            sheet, taken, chosen, [in_folders.get(p or "") for p in located]
        )
    labels = labels or columns.Column((), [""] * len(located))
    group = columns.find_group(sheet, labels, [*taken, *labels.sources])
    used = [*taken, *labels.sources, *(group.sources if group else ())]

    entries: dict[Entry, None] = {}
    for row, cells in enumerate(sheet.rows):
        if not is_ours and any("\n" in cells[index] for index in used):
            raise ImgclsError(
                f"{sheet.where(row)} ends a cell that spans several lines: is a quote left open?"
            )
        photo = located[row] or resolve(cells[path], storage.parent(location))
        label = labels.values[row]
        if labels.sources and not label_key(label):
            skipped.append(Skipped(photo, "no label"))
        elif len(labels.sources) > 1 and SEVERAL in label:
            skipped.append(Skipped(photo, "several labels"))
        else:
            given = (column.values[row] or None if column else None for column in (split, group))
            entries[Entry(photo, label, *given)] = None
    found = set(filter(None, located))
    roles = {"labels": labels, "splits": split, "groups": group}
    told = [
        f"{role} in column{'s' * (len(column.sources) > 1)} "
        + some((sheet.header[index] for index in column.sources), 4)
        for role, column in roles.items()
        if column and column.sources
    ]
    return LabelFile(
        location,
        list(entries),
        skipped,
        found,
        "; ".join([*told, *_where(found, storage.parent(location))]),
        [name for index, name in enumerate(sheet.header) if name and index not in used],
        bool(labels.sources),
        sheet.header[0] == "path" and any(name.startswith("p_") for name in sheet.header),
    )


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
