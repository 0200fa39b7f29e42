"""A folder's label files, and joining what they and its subfolders say of each photo."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from imgcls import storage
from imgcls.data.entries import SPLITS, Asked, Entry, label_key
from imgcls.data.layouts import sheets
from imgcls.data.layouts.folders import FOLDERS, FolderReading, two_readings
from imgcls.data.layouts.label_files import LabelFile, read_label_file
from imgcls.data.layouts.labels import correspond
from imgcls.data.layouts.listing import Listing, stem_of
from imgcls.data.layouts.locate import Locator
from imgcls.data.layouts.words import split_along
from imgcls.errors import ImgclsError
from imgcls.terminal import some

MOST_LABEL_FILES = 200
NOT_LABELS = re.compile(r"(?i)submission|^sample_?solution|^readme|^licen[cs]e")
PLACEHOLDER_ROWS = 20


def find_label_files(
    root: str,
    listing: Listing,
    images: Sequence[str],
    asked: Asked,
    folders: FolderReading | None,
) -> list[LabelFile]:
    """Those of the other files that say something of the photos. `folders` are firm classes."""
    named = [path for path in listing.others if path.lower().endswith(sheets.EXTENSIONS)]
    if not named:
        return []
    stems = set(map(stem_of, listing.images))  # a photo's own .txt or .json holds boxes
    named = [p for p in named if stem_of(p) not in stems and not NOT_LABELS.search(stem_of(p))]
    located = [f"{root}/{path}" for path in images]
    locator, present = Locator(located), set(located)
    in_folders = {entry.path: entry.label for entry in folders.entries} if folders else {}
    ways = f" To go by the folders instead, pass --labels {FOLDERS}." * bool(folders)
    files = []
    for path in sorted(named, key=lambda path: path.count("/"))[:MOST_LABEL_FILES]:
        try:
            file = read_label_file(f"{root}/{path}", locator, asked, in_folders)
        except sheets.NotAboutPhotosError:
            continue
        except ImgclsError as error:
            if _may_hold_labels(f"{root}/{path}", images, bool(folders)):
                raise ImgclsError(f"{error}{ways}") from None
            continue
        is_partial = folders and 2 * len(file.found) < len(images)
        # A table of classes has ids too, and a few of them may be some photo's name.
        is_chance = is_partial and not _mentions(file.location, file.found)
        if file.found & present and not file.is_predictions and not is_chance:
            kept = [e for e in file.entries if e.path in present or e.path not in file.found]
            file = replace(file, entries=_with_named_split(root, file, kept))
            is_an_aside = folders and (is_partial or not is_a_spreadsheet(path))
            is_an_aside = is_an_aside and file.is_guess and file.found <= in_folders.keys()
            files.append(file.without_labels() if is_an_aside else file)
    files = _without_doubtful_labels(files, set(in_folders.values()))
    if not any(file.has_labels and (folders or not file.is_guess) for file in files):
        for file in files:
            if file.doubt and (not folders or is_a_spreadsheet(file.location)):
                raise ImgclsError(f"{file.doubt}{ways}")
    return [f for f in files if f.has_labels or any(e.split or e.group for e in f.entries)]


def combined(root: str, folders: FolderReading | None, files: Sequence[LabelFile]) -> list[Entry]:
    """Every witness adds photos, splits or groups. They must not differ on a label."""
    if not files:
        return folders.entries if folders else []
    entries = {entry.path: [entry] for entry in folders.entries} if folders else {}
    in_folders = {path: listed[0].split for path, listed in entries.items()}
    way_to = dict.fromkeys(entries, f"--labels {FOLDERS}")
    for file in (file for file in files if file.has_labels):
        names, way = (
            _class_names(root, file, entries, way_to, bool(folders)),
            f"{file.location} as DATA",
        )
        for entry in file.entries:
            if way_to.setdefault(entry.path, way) == way:
                label = names.get(label_key(entry.label), entry.label)
                entries.setdefault(entry.path, []).append(replace(entry, label=label))
    groups = {e.path: e.group for file in files for e in file.entries if e.group}
    said = {(e.path, e.split) for file in files for e in file.entries if e.split}
    # Lists of several folds give a photo several splits, and so none.
    splits = dict(said) if len(dict(said)) == len(said) else {}
    result = [
        replace(entry, split=in_folders.get(path) or splits.get(path), group=groups.get(path))
        for path, listed in entries.items()
        for entry in listed
    ]
    if len({entry.split for entry in result}) == 1:
        return [replace(entry, split=None) for entry in result]
    return result


def is_a_spreadsheet(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))


def _may_hold_labels(location: str, images: Sequence[str], has_classes: bool) -> bool:
    """Whether a file that cannot be read is reason to stop. Notes beside class folders are not."""
    if has_classes:
        return is_a_spreadsheet(location) and _mentions(location, images)
    return is_a_spreadsheet(location) or _mentions(location, images)


def _mentions(location: str, images: Iterable[str]) -> bool:
    """Whether a file spells out some of these photos' names, in any usual encoding."""
    text = storage.read_bytes(location).replace(b"\0", b"").decode(errors="replace")
    found, paths = set(re.split(r"[^\w-]+", text)), sorted(images)
    return any(
        storage.basename(path) in text
        or f"{storage.basename(storage.parent(path))}/{stem}" in text
        or (stem in found and not (stem.isdigit() and len(stem) < 5))
        for path in paths[:: max(1, len(paths) // 50)]
        if (stem := stem_of(path))
    )


def _with_named_split(root: str, file: LabelFile, entries: list[Entry]) -> list[Entry]:
    """A file with no split column takes the split of its name, or else of each photo's folder."""
    if any(entry.split for entry in entries):
        return entries
    own = split_along(file.location.removeprefix(f"{root}/").rpartition(".")[0].split("/"))

    def split_of(entry: Entry) -> str | None:
        folders = entry.path.removeprefix(f"{root}/").split("/")[:-1]
        found = own or (
            split_along(f for f in folders if f != entry.label) if file.has_labels else None
        )
        return found if found in SPLITS else None

    return [replace(entry, split=split_of(entry)) for entry in entries]


def _without_doubtful_labels(files: list[LabelFile], classes: set[str]) -> list[LabelFile]:
    """A guess gives way to a column that is named, and a test file may hold only placeholders."""
    if any(file.has_labels and not file.is_guess for file in files):
        sure = {name for file in files if not file.is_guess for name in file.classes}
        files = [f.without_labels() if f.is_guess and not f.classes <= sure else f for f in files]
    learnt = (replace(f, entries=[e for e in f.entries if e.split != "test"]) for f in files)
    known = {name for file in learnt for name in file.classes if name} | set(
        map(label_key, classes)
    )

    def is_blank(file: LabelFile) -> bool:
        is_constant = len({entry.label for entry in file.entries}) == 1
        is_constant &= len(file.entries) >= PLACEHOLDER_ROWS
        is_test = bool(known) and all(entry.split == "test" for entry in file.entries)
        return is_test and (is_constant or (not classes and file.classes.isdisjoint(known)))

    return [file.without_labels() if is_blank(file) else file for file in files]


def _class_names(
    root: str,
    file: LabelFile,
    earlier: dict[str, list[Entry]],
    way_to: dict[str, str],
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
        photo = entry.path.removeprefix(f"{root}/")
        raise two_readings(
            root,
            f"{photo} may be {entry.label!r}: pass {file.location} as DATA",
            f"it may be {label!r}: pass {way_to[entry.path]}",
        )
    names |= renamed
    if has_folders and file.classes.isdisjoint(names):
        raise two_readings(
            root,
            f"The classes may be {some(names.values(), 4)}: pass --labels {FOLDERS}",
            f"they may be those of {file.location}: pass it as DATA",
        )
    return names
