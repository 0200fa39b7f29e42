"""The one reader of data sets: a folder or a label file becomes a list of labelled files."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from imgcls import storage
from imgcls.data.entries import Asked, Entry, Manifest, Skipped
from imgcls.data.formats import why_never_read
from imgcls.data.layouts import sheets
from imgcls.data.layouts.folders import (
    FOLDERS,
    NAMES,
    PLACES,
    FolderReading,
    read_folders,
    two_readings,
)
from imgcls.data.layouts.label_files import LabelFile, read_label_file
from imgcls.data.layouts.label_sets import doubtful_label, meant_separator
from imgcls.data.layouts.labels import label_sets
from imgcls.data.layouts.listing import Listing, is_skipped, list_folder, stem_of
from imgcls.data.layouts.locate import Locator
from imgcls.data.layouts.masks import find_masks
from imgcls.data.layouts.witnesses import combined, find_label_files, is_a_spreadsheet
from imgcls.data.layouts.words import split_named
from imgcls.data.layouts.yolo import SETTINGS, find_annotations, read_yolo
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
    multi_label: bool = False,
    known: Collection[str] = (),
) -> Manifest:
    """`known` are the classes of a model to be scored. The others are the options so named."""
    source, asked = storage.absolute(data), Asked(labels, multi_label, known)
    if storage.is_folder(source):
        manifest = _read_folder(source, asked, skip)
    elif not storage.is_file(source):
        raise ImgclsError(f"{source} does not exist.")
    elif source.lower().endswith(sheets.EXTENSIONS):
        manifest = _read_file(source, asked, skip)
    elif source.lower().endswith(SETTINGS):
        manifest = _read_folder(storage.parent(source), asked, skip, is_yolo=True)
    else:
        raise ImgclsError(f"{source} is neither a folder of photos nor a CSV or JSON label file.")
    if not manifest.entries:
        raise ImgclsError(f"{source} lists no labelled images.")
    manifest.multi_label |= multi_label
    if not manifest.multi_label and (label := doubtful_label({e.label for e in manifest.entries})):
        manifest.notes.append(
            f"{label!r} is taken for one class. If it is several labels, pass --multi-label."
        )
    manifest.reading = f"Read as {manifest.reading}" + f", without {some(skip)}" * bool(skip) + "."
    return manifest


def _read_file(source: str, asked: Asked, skip: Collection[str]) -> Manifest:
    locator = Locator(skip=skip)
    file = read_label_file(source, locator, asked, {})
    if file.doubt:
        raise ImgclsError(file.doubt)
    if not file.has_labels:
        raise _no_label_column(file, asked.labels)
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
    reading = f"a label file: {file.description}"
    return Manifest(source, reading, entries, file.skipped, notes, file.multi_label)


def _read_folder(root: str, asked: Asked, skip: Collection[str], is_yolo: bool = False) -> Manifest:
    listing, labels, known = list_folder(root, skip), asked.labels, asked.known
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
    firm = folders if folders and folders.is_firm and not (column or is_yolo) else None
    files, notes = ([], []) if place else _label_files(root, listing, images, asked, firm)
    if is_yolo and not any(file.is_detection for file in files):
        raise ImgclsError(f"{root} holds no YOLO annotation files for its photos.")
    if any(
        file.has_labels and file.has_sets | file.is_detection and not file.is_guess
        for file in files
    ):
        firm = None
    if column and not any(file.has_labels for file in files):
        raise ImgclsError(
            f"--labels {column} is not {', '.join(PLACES)} or a column of a label file in {root}."
        )

    manifest = Manifest(root, notes=[*notes, *_notes_on_columns(files)])
    manifest.multi_label = any(file.multi_label for file in files)
    if not any(file.has_labels for file in files):
        if problem:
            raise ImgclsError(f"{problem}{_hint(listing)}")
        if not firm and not place and not known:
            _check_weak_reading(root, listing)
        firm = folders
    if firm and asked.multi_label:
        firm = _with_label_sets(firm, asked)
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


def _label_files(
    root: str, listing: Listing, images: Sequence[str], asked: Asked, firm: FolderReading | None
) -> tuple[list[LabelFile], list[str]]:
    """With notes. Class folders go before boxes or several labels, unless those are asked for."""
    files = find_label_files(root, listing, images, asked, firm)
    if firm and not asked.multi_label:
        others = [file for file in files if file.multi_label or file.is_detection]
        for file in (file for file in others if is_a_spreadsheet(file.location)):
            raise two_readings(
                root,
                f"{file.location} may give each photo's several labels: pass it as DATA",
                f"the folders may be the classes: pass --labels {FOLDERS}",
            )
        unread = [storage.basename(file.location) for file in others]
        unread += ["the photos' own text files"] * bool(find_annotations(listing, images))
        note = f"Not read: {some(unread, 3)}. To take labels from there, pass --multi-label."
        return [file for file in files if file not in others], [note] * bool(unread)
    is_labelled = any(file.has_labels and not file.is_guess for file in files)
    if not (is_labelled or asked.labels) and (yolo := read_yolo(root, listing, images)):
        return [yolo, *(file.without_labels() for file in files)], []
    if not asked.multi_label and any(file.multi_label and not file.is_detection for file in files):
        files = find_label_files(root, listing, images, replace(asked, multi_label=True), None)
    return files, []


def _with_label_sets(folders: FolderReading, asked: Asked) -> FolderReading:
    """A folder may be named `crack+rust`. Copies of a photo in several are joined by the audit."""
    names = [entry.label for entry in folders.entries]
    labels = label_sets(names, meant_separator(set(names), asked.known, False), asked)
    entries = [replace(e, label=label) for e, label in zip(folders.entries, labels, strict=True)]
    return replace(folders, entries=entries)


def _check_weak_reading(root: str, listing: Listing) -> None:
    """File names, or a lone folder, are not taken for labels beside what may be the real ones."""
    described = {stem_of(path) for path in listing.others if path.lower().endswith(SIDECARS)}
    if 2 * sum(stem_of(path) in described for path in listing.images) > len(listing.images):
        hint = " Each photo has an annotation file of its own, but only YOLO's are read."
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
