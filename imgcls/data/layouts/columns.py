"""Which columns of a label file give the photo, the split and the group."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from imgcls.data.entries import SPLITS, label_key
from imgcls.data.layouts.sheets import Sheet
from imgcls.data.layouts.words import UNLABELLED, snake, split_hint, split_named
from imgcls.data.names import MIN_GROUPS
from imgcls.errors import ImgclsError
from imgcls.targets.several import SEVERAL

PATHS = (
    *("path", "filepath", "file_path", "image_path", "filename", "file", "image", "file_name"),
    *("img_path", "image_name", "image_file", "fname", "img", "photo", "picture"),
)
IDS = re.compile(r"((image|img|photo|file)_?)?(id|name|code)|id_code|(image_)?url")
LABELS = ("label", "class", "labels")
LIKELY_LABELS = re.compile(
    r"(label|class|category)_?(name|id)?|classes|choice|target|diagnosis|dx|breed|species|tags?"
    r"|ground_truth|defect(_type|s)?|.*_labels?"
)
SPLIT_FLAG = re.compile(r"is_?(val|valid|validation|test|train|training)(_.*)?")
# Photos of one of these must never be parted, most inclusive first.
SUBJECTS = "group|patient|subject|person|participant|individual|animal|case|study|lesion|specimen"
SOURCES = (
    "source|parent|original|video|clip|scene|sequence|session|slide|object|site|location|batch"
)
# Without `_id`, these are as often what is to be learnt.
GROUP_OR_CLASS = ("animal", "person", "individual", "lesion", "specimen", "scene", "object")
GROUP_SUFFIX = "(_?(id|name|no|number|code|image|photo|file))?"
YES, NO = {"1", "true", "yes", "t", "y", "x"}, {"0", "false", "no", "f", "n", ""}
NO_GROUP = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "-1"}
NUMBER = re.compile(r"-?\d*[.,]?\d*")


@dataclass(frozen=True)
class Column:
    """What one or more columns say of each row."""

    sources: tuple[int, ...]
    values: list[str]
    is_guess: bool = False
    are_sets: bool = False
    """Each value is any number of labels, joined by `|`."""
    unknown: frozenset[int] = frozenset()
    """Among sets, the rows whose blank is a gap and not a photo that shows nothing."""


def is_heading(cell: str) -> bool:
    name = snake(cell)
    return name in PATHS + LABELS or bool(IDS.fullmatch(name) or LIKELY_LABELS.fullmatch(name))


def path_candidates(sheet: Sheet) -> list[int]:
    """The likeliest first. Row numbers under another name would match photos by accident."""
    names = list(map(snake, sheet.header))
    ordered = [names.index(name) for name in PATHS if name in names]
    ordered += [index for index, name in enumerate(names) if IDS.fullmatch(name)]
    for index in range(len(names)):
        cells = [row[index] for row in sheet.rows[:200]]
        are_lists = any(SEVERAL in cell for cell in cells)
        if (
            4 * len(set(cells)) > len(cells)
            and not are_lists
            and not all(NUMBER.fullmatch(c) for c in cells)
        ):
            ordered.append(index)
    for index, name in enumerate(names):
        is_id = name.endswith("_id") or (index == 0 and name.isdigit())  # or there is no header
        if is_id and len(set(sheet.column(index))) == len(sheet.rows):
            ordered.append(index)
    return list(dict.fromkeys(ordered))


def find_split(sheet: Sheet, taken: Sequence[int]) -> Column | None:
    names = list(map(snake, sheet.header))
    if "split" in names and names.index("split") not in taken:
        cells = sheet.column(index := names.index("split"))
        for row, cell in enumerate(cells):
            if cell and split_hint(cell)[0] in (None, UNLABELLED):
                raise ImgclsError(
                    f"{sheet.where(row)}: split {cell!r} is not train, val or test. "
                    "Write those, or rename the column to have the splits made for you."
                )
        return Column((index,), [split_hint(cell)[0] or "" for cell in cells])
    flags, splits = [], [""] * len(sheet.rows)
    for index, name in enumerate(names):
        values = set(cells := sheet.column(index)) - {""}
        if index in taken or name in LABELS or not values:
            continue
        if (flag := SPLIT_FLAG.fullmatch(name)) and is_binary(cells):
            kind, marked = str(split_named(flag[1])), [is_yes(cell) for cell in cells]
            if kind == "val" and 2 * sum(marked) > len(marked):
                raise ImgclsError(
                    f"{sheet.location}: {sheet.header[index]} is true of most rows. If it marks "
                    "validation photos, make it a split column; if it marks usable ones, remove "
                    "the other rows and the column."
                )
            otherwise = "test" if kind == "train" else ""
            splits = [
                kind if yes else old or otherwise for yes, old in zip(marked, splits, strict=True)
            ]
            flags.append(index)
        elif len(values) < 9 and len({split_named(value) for value in values} & set(SPLITS)) > 1:
            kinds = [kind if (kind := str(split_named(cell))) in SPLITS else "" for cell in cells]
            return Column((index,), kinds)
    return Column(tuple(flags), splits) if flags else None


def group_candidates(sheet: Sheet) -> list[tuple[int, bool]]:
    """Each column that may name a group, and whether it surely does."""
    names = list(map(snake, sheet.header))
    return [
        (index, word in SUBJECTS.split("|") and name not in GROUP_OR_CLASS)
        for word in f"{SUBJECTS}|{SOURCES}".split("|")
        for index, name in enumerate(names)
        if re.fullmatch(word + GROUP_SUFFIX, name)
    ]


def find_group(sheet: Sheet, labels: Column, taken: Sequence[int]) -> Column | None:
    """A `source` of web or phone is no group, and could not fill three splits."""
    for index, is_sure in group_candidates(sheet):
        if index in taken:
            continue
        cells = sheet.column(index)
        blank = {""} if snake(sheet.header[index]) == "group" else NO_GROUP
        names = ["" if cell.lower() in blank else label_key(cell) for cell in cells]
        per_class = Counter(c for c, name in set(zip(labels.values, names, strict=True)) if name)
        is_fine = len(set(names)) >= MIN_GROUPS and min(per_class.values(), default=0) >= 3
        if any(names) and (is_sure or is_fine):
            return Column((index,), names)
    return None


def is_binary(cells: Sequence[str]) -> bool:
    return any(cells) and {label_key(cell).lower() for cell in set(cells)} <= YES | NO


def is_yes(cell: str) -> bool:
    return label_key(cell).lower() in YES
