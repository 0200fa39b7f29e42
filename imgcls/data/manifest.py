"""The one reader of data sets: a folder or a label file becomes a list of labelled files."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from imgcls import storage
from imgcls.data.entries import Entry, Manifest, Skipped
from imgcls.data.formats import why_never_read
from imgcls.data.layouts import sheets
from imgcls.data.layouts.folders import FOLDERS, NAMES, PLACES, FolderReading, read_folders
from imgcls.data.layouts.label_files import LabelFile, read_label_file
from imgcls.data.layouts.listing import Listing, is_skipped, list_folder, stem_of
from imgcls.data.layouts.locate import Locator
from imgcls.data.layouts.masks import find_masks
from imgcls.data.layouts.witnesses import combined, find_label_files
from imgcls.data.layouts.words import split_named
from imgcls.errors import ImgclsError
from imgcls.terminal import counted, some

WORKBOOKS = (".xlsx", ".xls", ".ods")
TABLES = (*WORKBOOKS, ".csv", ".tsv", ".parquet", ".mat")
SIDECARS = (".txt", ".xml", ".json")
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
    if file.doubt:
        raise ImgclsError(file.doubt)
    if not file.has_labels:
        raise _no_label_column(file, labels)
    home = storage.parent(source)
    entries = [
        e for e in file.entries if not (skip and is_skipped(os.path.relpath(e.path, home), skip))
    ]
    notes = _notes_on_columns([file])
    folders = {
        storage.parent(entry.path).removeprefix(home) for entry in entries if not entry.split
    }
    kinds = {split_named(name) for folder in folders for name in folder.split("/")}
    if "train" in kinds and kinds & {"val", "test"}:
        notes.append("The photos lie in split folders. To keep those splits, add a split column.")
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
    # Only photos that could be used give the folder its shape.
    aside = {path: why for path in listing.images if (why := why_never_read(path))}
    if not (images := [path for path in listing.images if path not in aside]):
        raise ImgclsError(f"No image can be read: {listing.images[0]}: {aside[listing.images[0]]}.")
    aside |= dict.fromkeys(sorted(find_masks(root, images)), "a mask of another photo")
    images = [path for path in images if path not in aside]
    place, column = (labels, None) if labels in PLACES else (None, labels)
    folders, problem = None, None
    try:
        folders = _absolute(root, read_folders(root, images, place, known))
    except ImgclsError as error:
        problem = error
    firm = folders if folders and folders.is_firm and not column else None
    files = [] if place else find_label_files(root, listing, images, column, firm)
    if column and not any(file.has_labels for file in files):
        raise ImgclsError(
            f"--labels {column} is not {', '.join(PLACES)} or a column of a label file in {root}."
        )

    manifest = Manifest(root, notes=_notes_on_columns(files))
    if not any(file.has_labels for file in files):
        if problem:
            raise ImgclsError(f"{problem}{_hint(listing)}")
        if not firm and not place and not known:
            _check_weak_reading(root, listing)
        firm = folders
    manifest.entries = combined(root, firm, files)
    told = [
        file.location.removeprefix(f"{root}/") + f" ({file.description})" * bool(file.description)
        for file in files
    ]
    manifest.reading = ", and ".join(
        [*([firm.description] if firm else []), *[some(told, 3)] * bool(told)]
    )
    reasons = {file.path: file.reason for file in (firm.skipped if firm else [])}
    reasons |= {skipped.path: skipped.reason for file in files for skipped in file.skipped}
    unused = dict.fromkeys((f"{root}/{path}" for path in images), "not in a label file") | reasons
    unused |= {f"{root}/{path}": why for path, why in aside.items()}
    taken = {entry.path for entry in manifest.entries}
    manifest.skipped = [Skipped(path, why) for path, why in unused.items() if path not in taken]
    if books := [path for path in listing.others if path.lower().endswith(WORKBOOKS)]:
        manifest.notes.append(f"Not read: {some(books, 3)}. To use labels in it, save it as CSV.")
    if hidden := listing.hidden_images:
        manifest.notes.append(
            f"Not used: {counted(len(hidden), 'hidden image')} ({some(hidden, 3)})."
        )
    return manifest


def _check_weak_reading(root: str, listing: Listing) -> None:
    """File names, or a lone folder, are not taken for labels beside what may be the real ones."""
    described = {stem_of(path) for path in listing.others if path.lower().endswith(SIDECARS)}
    if 2 * sum(stem_of(path) in described for path in listing.images) > len(listing.images):
        hint = " Each photo has an annotation file of its own, and those are not read."
    elif not (hint := _hint(listing, ("label", "train", "truth", "annot"))):
        return
    raise ImgclsError(
        f"{root} has no clear class folders.{hint} To go by the file names or the folders, pass "
        f"--labels {NAMES} or --labels {FOLDERS}."
    )


def _hint(listing: Listing, named: Sequence[str] = ("",)) -> str:
    others = [path for path in listing.others if any(word in path.lower() for word in named)]
    if tables := [path for path in others if path.lower().endswith(TABLES)]:
        return f" If the labels are in {some(tables, 3)}, pass that as DATA, in CSV form."
    if packed := [path for path in others if path.lower().endswith(ARCHIVES)]:
        return f" Archives are not read: unpack {some(packed, 3)}."
    return ""


def _absolute(root: str, folders: FolderReading) -> FolderReading:
    entries = [Entry(f"{root}/{e.path}", e.label, e.split) for e in folders.entries]
    skipped = [Skipped(f"{root}/{file.path}", file.reason) for file in folders.skipped]
    return replace(folders, entries=sorted(entries, key=lambda e: e.path), skipped=skipped)


def _notes_on_columns(files: Sequence[LabelFile]) -> list[str]:
    unused = dict.fromkeys(name for file in files for name in file.unused)
    return [f"Columns that are not used: {some(unused)}."] if unused else []


def _no_label_column(file: LabelFile, labels: str | None) -> ImgclsError:
    others = f" Its other columns are {some(file.unused)}." * bool(file.unused)
    if labels:
        return ImgclsError(f"--labels {labels} is not a column of {file.location}.{others}")
    return ImgclsError(f"{file.location} has no label column: name one with --labels.{others}")
