"""The one manifest reader: class folders or a CSV become a list of labelled files."""

import csv
import io
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from imgcls import storage
from imgcls.data.decode import is_image_file
from imgcls.errors import ImgclsError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
CLUTTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
COLUMN_NAMES = {
    "path": ("path", "filepath", "file_path", "image_path", "filename", "file", "image"),
    "label": ("label", "class"),
    "group": ("group",),
    "split": ("split",),
}
RUN_MARKER = "run.json"


@dataclass(frozen=True)
class Entry:
    path: str
    label: str
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass
class Manifest:
    source: str
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def read_manifest(data: str | os.PathLike[str]) -> Manifest:
    source = storage.absolute(data)
    if storage.is_folder(source):
        return _read_folders(source)
    if not storage.is_file(source):
        raise ImgclsError(f"{source} does not exist.")
    if not source.lower().endswith((".csv", ".tsv", ".txt")):
        raise ImgclsError(f"{source} is neither a folder of class folders nor a CSV file.")
    return _read_csv(source)


def list_images(folder: str) -> list[str]:
    """Relative paths of the images below a folder, without clutter or our own runs' figures."""
    files = storage.list_files(folder)
    runs = tuple(
        path.removesuffix(RUN_MARKER)
        for path in files
        if path.endswith(f"/{RUN_MARKER}") and path.replace(RUN_MARKER, "split.csv") in files
    )
    return [
        path
        for path in files
        if CLUTTER_FOLDERS.isdisjoint(path.split("/"))
        and not path.startswith(runs)
        and is_image_file(f"{folder}/{path}")
    ]


def _read_folders(root: str) -> Manifest:
    paths = [path.split("/") for path in list_images(root)]
    if not paths:
        raise ImgclsError(f"{root} holds no images.")
    depth = _wrapper_depth(paths)
    has_splits = _are_splits({parts[depth] for parts in paths if len(parts) > depth + 1})
    manifest = Manifest(root)
    for parts in paths:
        path, folders = "/".join((root, *parts)), parts[depth:-1]
        split = None
        if has_splits and folders:
            split = SPLIT_NAMES.get(folders.pop(0).lower())
        if has_splits and not split:
            manifest.skipped.append(Skipped(path, "outside the train, val and test folders"))
        elif not folders:
            manifest.skipped.append(Skipped(path, "not inside a class folder"))
        else:
            manifest.entries.append(Entry(path, folders[0], split))
    if not manifest.entries:
        raise ImgclsError(
            f"{root} has no class folders: put each class's photos in its own folder."
        )
    return manifest


def _wrapper_depth(paths: Sequence[Sequence[str]]) -> int:
    """How many lone folders stand above the classes or splits."""
    depth = 0
    while True:
        inside = [parts for parts in paths if len(parts) > depth + 1]
        nested = sum(len(parts) > depth + 2 for parts in inside)
        # A lone folder that mostly holds photos of its own is a class, not a wrapper.
        if len({parts[depth] for parts in inside}) != 1 or nested * 2 <= len(inside):
            return depth
        depth += 1


def _are_splits(folders: set[str]) -> bool:
    """A folder named `train` beside `bus` and `car` is a class."""
    splits = {SPLIT_NAMES[name.lower()] for name in folders if name.lower() in SPLIT_NAMES}
    return len(splits) > 1


def _read_csv(source: str) -> Manifest:
    try:
        text = storage.read_bytes(source).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ImgclsError(f'{source} is not UTF-8 text: save it as "CSV UTF-8".') from None
    manifest = Manifest(source)
    seen: set[Entry] = set()
    for line, cells in _csv_records(source, text):
        if not cells["path"]:
            manifest.skipped.append(Skipped(f"{source}, line {line}", "no path"))
            continue
        path = _resolve(cells["path"].replace("\\", "/"), storage.parent(source))
        split = cells.get("split", "")
        if split and split.lower() not in SPLIT_NAMES:
            raise ImgclsError(f"{source}, line {line}: split {split!r} is not train, val or test.")
        entry = Entry(path, cells["label"], SPLIT_NAMES.get(split.lower()), cells.get("group"))
        if not entry.label:
            manifest.skipped.append(Skipped(path, "no label"))
        elif entry not in seen:
            seen.add(entry)
            manifest.entries.append(entry)
    if not manifest.entries:
        raise ImgclsError(f"{source} lists no labelled images.")
    return manifest


def _resolve(path: str, folder: str) -> str:
    if storage.is_remote(path) or os.path.isabs(path):
        return path
    scheme = storage.S3 if storage.is_remote(folder) else ""
    return scheme + posixpath.normpath(f"{folder.removeprefix(scheme)}/{path}")


def _csv_records(source: str, text: str) -> list[tuple[int, dict[str, str]]]:
    """The header is the first row that names both columns, which also settles the delimiter."""
    missing = "path"
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise ImgclsError(f"{source}, line {reader.line_num}: {error}.") from None
        for position, (_, header) in enumerate(rows[:20]):
            columns = _find_columns(header)
            if "path" in columns and "label" in columns:
                return [
                    (line, _record(f"{source}, line {line}", row, len(header), columns))
                    for line, row in rows[position + 1 :]
                    if any(row) and row != header
                ]
            missing = "label" if "path" in columns else missing
    raise ImgclsError(f"{source} has no {missing} column: its header must name path and label.")


def _find_columns(header: Sequence[str]) -> dict[str, int]:
    names = [cell.lower().replace(" ", "_") for cell in header]
    return {
        column: names.index(alias)
        for column, aliases in COLUMN_NAMES.items()
        for alias in reversed(aliases)  # so that the first alias wins
        if alias in names
    }


def _record(where: str, row: list[str], width: int, columns: dict[str, int]) -> dict[str, str]:
    if any(row[width:]):
        raise ImgclsError(f"{where} has more cells than the header: quote text that has a comma.")
    if any("\n" in row[index] for index in columns.values() if index < len(row)):
        raise ImgclsError(f"{where} ends a cell that spans several lines: is a quote left open?")
    return {column: row[index] if index < len(row) else "" for column, index in columns.items()}
