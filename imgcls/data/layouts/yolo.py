"""A YOLO detection set, read as the classes that each photo shows."""

import re
from collections.abc import Sequence

import yaml

from imgcls import storage
from imgcls.data.entries import SPLITS, Entry, Skipped
from imgcls.data.layouts.label_files import LabelFile
from imgcls.data.layouts.listing import Listing
from imgcls.data.layouts.sheets import class_name, read_text
from imgcls.data.layouts.words import split_along
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads
from imgcls.targets.several import as_label

SETTINGS = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", ".names", ".labels")
OBJECT = re.compile(r"(\d{1,9})(?:\.0+)?(?:\s+[-+\d.eE]+){4,}")
PHOTO_FOLDER = re.compile(r"(?i)^(.*/)?(?:jpeg)?images/")


def find_annotations(listing: Listing, images: Sequence[str]) -> dict[str, str]:
    """Each photo's text file: in `labels` in place of `images`, or beside it."""
    texts = {path.lower(): path for path in listing.others if path.lower().endswith(".txt")}
    found = {}
    for path in images if texts else ():
        beside = f"{path.rpartition('.')[0]}.txt".lower()
        if text := texts.get(PHOTO_FOLDER.sub(r"\1labels/", beside)) or texts.get(beside):
            found[path] = text
    return found


def read_yolo(root: str, listing: Listing, images: Sequence[str]) -> LabelFile | None:
    """A photo with no file shows nothing, unless none in its folder has one."""
    files = find_annotations(listing, images)
    contents = map_in_threads(lambda path: storage.read_bytes(f"{root}/{path}"), files.values())
    lines = {
        path: [line.strip() for line in content.decode("utf-8-sig", "replace").splitlines()]
        for path, content in zip(files, contents, strict=True)
    }
    firsts = [first for found in lines.values() if (first := next(filter(None, found), None))]
    if 2 * sum(bool(OBJECT.fullmatch(first)) for first in firsts) <= len(firsts):
        return None
    source, names = _class_names(root, listing)

    def name_of(path: str, number: int, line: str) -> str:
        where = f"{root}/{files[path]}, line {number}"
        if not (found := OBJECT.fullmatch(line)):
            raise ImgclsError(f"{where} is not a class's number and a box.")
        if source and int(found[1]) not in names:
            raise ImgclsError(f"{where}: {source} names no class {found[1]}.")
        return class_name(names.get(int(found[1]), found[1]))

    annotated, entries, skipped = {path.rpartition("/")[0] for path in files}, [], []
    for path in images:
        if path.rpartition("/")[0] not in annotated:
            skipped.append(Skipped(f"{root}/{path}", "its folder has no annotation files"))
            continue
        shown = (name_of(path, n, line) for n, line in enumerate(lines.get(path, ()), 1) if line)
        split = split_along(path.split("/")[:-1])
        entries.append(Entry(f"{root}/{path}", as_label(shown), split if split in SPLITS else None))
    description = f"classes named in {source}" if source else "no file names the classes"
    found = {entry.path for entry in entries}
    return LabelFile(
        f"{root}/YOLO annotations", entries, skipped, found, description, is_detection=True
    )


def _class_names(root: str, listing: Listing) -> tuple[str | None, dict[int, str]]:
    for path in sorted(listing.others, key=lambda path: path.count("/")):
        if path.lower().endswith(NAME_LISTS):
            return path, dict(
                enumerate(map(str.strip, read_text(f"{root}/{path}").strip().splitlines()))
            )
        if path.lower().endswith(SETTINGS):
            try:  # this loader leaves `no` and `007` as text
                settings = yaml.load(read_text(f"{root}/{path}"), yaml.BaseLoader)
                if isinstance(settings, dict) and isinstance(
                    names := settings.get("names"), list | dict
                ):
                    numbered = names.items() if isinstance(names, dict) else enumerate(names)
                    return path, {int(number): str(name) for number, name in numbered}
            except (yaml.YAMLError, ValueError) as error:
                raise ImgclsError(f"{root}/{path} cannot be read: {error}") from None
    return None, {}
