"""The one reader of data sets: a folder or a label file becomes a list of labelled files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from imgcls import storage
from imgcls.data.entries import SPLITS, Entry, Manifest, Skipped, label_key
from imgcls.data.layouts import sheets
from imgcls.data.layouts.columns import correspond
from imgcls.data.layouts.folders import FOLDERS, PLACES, FolderReading, read_folders
from imgcls.data.layouts.label_files import LabelFile, NotAboutPhotosError, read_label_file
from imgcls.data.layouts.listing import Listing, is_skipped, list_folder
from imgcls.data.layouts.locate import Locator
from imgcls.data.layouts.masks import find_masks
from imgcls.data.layouts.words import split_along
from imgcls.errors import ImgclsError
from imgcls.terminal import counted, some

MOST_LABEL_FILES = 200
NOT_LABELS = re.compile(r"(?i)submission|^readme|^licen[cs]e")
TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".mat")
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar")


def read_manifest(
    data: str | os.PathLike[str],
    labels: str | None = None,
    skip: Collection[str] = (),
    known: Collection[str] = (),
) -> Manifest:
    """`labels` and `skip` are those options. `known` are the classes of a model to be scored."""
    source = storage.absolute(data)
    if storage.is_folder(source):
        manifest = _read_folder(source, labels, skip, known)
    elif not storage.is_file(source):
        raise ImgclsError(f"{source} does not exist.")
    elif source.lower().endswith(sheets.EXTENSIONS):
        manifest = _read_file(source, labels, skip)
    else:
        raise ImgclsError(f"{source} is neither a folder of photos nor a CSV or JSON label file.")
    if not manifest.entries:
        raise ImgclsError(f"{source} lists no labelled images.")
    manifest.reading = f"Read as {manifest.reading}" + f", without {some(skip)}" * bool(skip) + "."
    return manifest


def _read_file(source: str, labels: str | None, skip: Collection[str]) -> Manifest:
    locator = Locator(skip=skip)
    file = read_label_file(source, locator, labels, {})
    if not file.has_labels:
        raise _no_label_column(file, labels)
    home = storage.parent(source)
    entries = [
        e for e in file.entries if not (skip and is_skipped(os.path.relpath(e.path, home), skip))
    ]
    notes = _notes_on_columns([file])
    if unlisted := locator.unlisted_beside(file.found):
        notes.append(
            f"Not used: {counted(len(unlisted), 'image')} beside the listed ones but not in "
            f"{storage.basename(source)} ({some(map(storage.basename, unlisted), 3)})."
        )
    return Manifest(source, f"a label file: {file.description}", entries, file.skipped, notes)


def _read_folder(
    root: str, labels: str | None, skip: Collection[str], known: Collection[str]
) -> Manifest:
    listing = list_folder(root, skip)
    if not listing.images:
        raise ImgclsError(f"{root} holds no images.{_hint(listing)}")
    masks = find_masks(root, listing.images)
    images = [path for path in listing.images if path not in masks]
    place, column = (labels, None) if labels in PLACES else (None, labels)
    folders, problem = None, None
    try:
        folders = _absolute(root, read_folders(root, images, place, known))
    except ImgclsError as error:
        problem = error
    firm = folders if folders and folders.is_firm and not column else None
    files = [] if place else _label_files(root, listing, images, column, firm)
    if column and not any(file.has_labels for file in files):
        raise ImgclsError(
            f"--labels {column} is not {', '.join(PLACES)} or a column of a label file in {root}."
        )

    manifest = Manifest(root, notes=_notes_on_columns(files))
    if not any(file.has_labels for file in files):
        if problem:
            raise ImgclsError(f"{problem}{_hint(listing)}")
        firm = folders
    manifest.entries = _combined(root, firm, files)
    told = [f"{_short(root, file.location)} ({file.description})" for file in files]
    manifest.reading = ", and ".join(
        [*([firm.description] if firm else []), *[some(told, 3)] * bool(told)]
    )
    reasons = {file.path: file.reason for file in (firm.skipped if firm else [])}
    reasons |= {skipped.path: skipped.reason for file in files for skipped in file.skipped}
    unused = dict.fromkeys((f"{root}/{path}" for path in images), "not in a label file") | reasons
    unused |= {f"{root}/{path}": "a mask of another photo" for path in sorted(masks)}
    taken = {entry.path for entry in manifest.entries}
    manifest.skipped = [Skipped(path, why) for path, why in unused.items() if path not in taken]
    if hidden := listing.hidden_images:
        manifest.notes.append(
            f"Not used: {counted(len(hidden), 'hidden image')} ({some(hidden, 3)})."
        )
    return manifest


def _hint(listing: Listing) -> str:
    if packed := [path for path in listing.others if path.lower().endswith(ARCHIVES)]:
        return f" Archives are not read: unpack {some(packed, 3)}."
    if tables := [path for path in listing.others if path.lower().endswith(TABLES)]:
        return f" If the labels are in {some(tables, 3)}, pass that as DATA, saved as CSV."
    return ""


def _absolute(root: str, folders: FolderReading) -> FolderReading:
    entries = [Entry(f"{root}/{e.path}", e.label, e.split) for e in folders.entries]
    skipped = [Skipped(f"{root}/{file.path}", file.reason) for file in folders.skipped]
    return replace(folders, entries=sorted(entries, key=lambda e: e.path), skipped=skipped)


def _label_files(
    root: str,
    listing: Listing,
    images: Sequence[str],
    column: str | None,
    firm: FolderReading | None,
) -> list[LabelFile]:
    """Those of the folder's other files that say something of its photos."""
    named = [path for path in listing.others if path.lower().endswith(sheets.EXTENSIONS)]
    if not named:
        return []
    stems = {_stem(path) for path in listing.images}  # a photo's own .txt or .json holds boxes
    named = [p for p in named if _stem(p) not in stems and not NOT_LABELS.search(_stem(p))]
    located = [f"{root}/{path}" for path in images]
    locator, present = Locator(located), set(located)
    in_folders = {entry.path: entry.label for entry in firm.entries} if firm else {}
    files = []
    for path in sorted(named, key=lambda path: path.count("/"))[:MOST_LABEL_FILES]:
        try:
            file = read_label_file(f"{root}/{path}", locator, column, in_folders)
        except NotAboutPhotosError:
            continue
        except ImgclsError as error:
            if _may_hold_labels(f"{root}/{path}", images, bool(firm)):
                ways = f" To go by the folders instead, pass --labels {FOLDERS}." * bool(firm)
                raise ImgclsError(f"{error}{ways}") from None
            continue
        # A table of classes has ids too, and a few of them may be some photo's name.
        is_chance = (
            firm and 2 * len(file.found) < len(images) and not _mentions(file.location, file.found)
        )
        if file.found & present and not file.is_predictions and not is_chance:
            kept = [e for e in file.entries if e.path in present or e.path not in file.found]
            files.append(replace(file, entries=_with_named_split(root, file, kept)))
    return [f for f in files if f.has_labels or any(e.split or e.group for e in f.entries)]


def _may_hold_labels(location: str, images: Sequence[str], has_classes: bool) -> bool:
    """Whether a file that cannot be read is reason to stop. Notes beside class folders are not."""
    kind = location.rpartition(".")[2].lower()
    if has_classes:
        return kind != "txt" and _mentions(location, images)
    return kind == "csv" or _mentions(location, images)


def _mentions(location: str, images: Iterable[str]) -> bool:
    """Whether a file spells out some of these photos' names, in any usual encoding."""
    text = storage.read_bytes(location).replace(b"\0", b"").decode(errors="replace")
    found, paths = set(re.split(r"[^\w-]+", text)), sorted(images)
    return any(
        storage.basename(path) in text
        or f"{storage.basename(storage.parent(path))}/{stem}" in text
        or (stem in found and not (stem.isdigit() and len(stem) < 5))
        for path in paths[:: max(1, len(paths) // 50)]
        if (stem := _stem(path))
    )


def _with_named_split(root: str, file: LabelFile, entries: list[Entry]) -> list[Entry]:
    """A file with no split column takes the split of its name, or else of each photo's folder."""
    if any(entry.split for entry in entries):
        return entries
    own = split_along(_short(root, file.location).rpartition(".")[0].split("/"))

    def split_of(entry: Entry) -> str | None:
        folders = [name for name in _short(root, entry.path).split("/")[:-1] if name != entry.label]
        found = own or (split_along(folders) if file.has_labels else None)
        return found if found in SPLITS else None

    return [replace(entry, split=split_of(entry)) for entry in entries]


def _combined(root: str, folders: FolderReading | None, files: Sequence[LabelFile]) -> list[Entry]:
    """Every witness adds photos, splits or groups. They must not differ on a label."""
    if not files:
        return folders.entries if folders else []
    entries = {entry.path: [entry] for entry in folders.entries} if folders else {}
    first = dict.fromkeys(entries, f"--labels {FOLDERS}")
    for file in (file for file in files if file.has_labels):
        names = _class_names(root, file, entries, first, bool(folders))
        for entry in file.entries:
            if (
                first.setdefault(entry.path, f"{file.location} as DATA")
                == f"{file.location} as DATA"
            ):
                label = names.get(label_key(entry.label), entry.label)
                entries.setdefault(entry.path, []).append(replace(entry, label=label))
    groups = {e.path: e.group for file in files for e in file.entries if e.group}
    said = {(e.path, e.split) for file in files for e in file.entries if e.split}
    # Lists of several folds give a photo several splits, and so none.
    splits = dict(said) if len(dict(said)) == len(said) else {}
    in_folders = {entry.path: entry.split for entry in folders.entries} if folders else {}
    result = [
        replace(entry, split=in_folders.get(path) or splits.get(path), group=groups.get(path))
        for path, listed in entries.items()
        for entry in listed
    ]
    if len({entry.split for entry in result}) == 1:
        return [replace(entry, split=None) for entry in result]
    return result


def _class_names(
    root: str,
    file: LabelFile,
    earlier: dict[str, list[Entry]],
    first: dict[str, str],
    has_folders: bool,
) -> dict[str, str]:
    """What the earlier witnesses call each of this file's classes."""
    common = [(e, earlier[e.path][0].label) for e in file.entries if e.path in earlier]
    names = {label_key(e.label): e.label for listed in earlier.values() for e in listed}
    renamed = {label_key(entry.label): label for entry, label in common}
    is_swapped = any(names.get(key, label) != label for key, label in renamed.items())
    if is_swapped or not correspond([label for _, label in common], [e.label for e, _ in common]):
        usual = Counter((label_key(entry.label), label) for entry, label in common)
        differing = [pair for pair in common if label_key(pair[0].label) != label_key(pair[1])]
        entry, label = min(differing, key=lambda pair: usual[label_key(pair[0].label), pair[1]])
        raise ImgclsError(
            f"{root} can be read in two ways. {_short(root, entry.path)} may be {entry.label!r}: "
            f"pass {file.location} as DATA. Or it may be {label!r}: pass {first[entry.path]}."
        )
    names |= renamed
    if has_folders and names.keys().isdisjoint(label_key(entry.label) for entry in file.entries):
        raise ImgclsError(
            f"{root} can be read in two ways. The classes may be {some(names.values(), 4)}: pass "
            f"--labels {FOLDERS}. Or they may be those of {file.location}: pass it as DATA."
        )
    return names


def _notes_on_columns(files: Sequence[LabelFile]) -> list[str]:
    unused = dict.fromkeys(name for file in files for name in file.unused)
    return [f"Columns that are not used: {some(unused)}."] if unused else []


def _no_label_column(file: LabelFile, labels: str | None) -> ImgclsError:
    others = f" Its other columns are {some(file.unused)}." * bool(file.unused)
    if labels:
        return ImgclsError(f"--labels {labels} is not a column of {file.location}.{others}")
    return ImgclsError(f"{file.location} has no label column: name one with --labels.{others}")


def _short(root: str, path: str) -> str:
    return path.removeprefix(f"{root}/")


def _stem(path: str) -> str:
    return storage.basename(path).rpartition(".")[0]
