"""Which columns of a label file give the label, the split and the group."""

import ast
import contextlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from imgcls.data.entries import SPLITS, composed, label_key
from imgcls.data.groups import MIN_GROUPS
from imgcls.data.layouts.sheets import SEVERAL, Sheet, as_cell
from imgcls.data.layouts.words import UNLABELLED, snake, split_hint, split_named
from imgcls.errors import ImgclsError
from imgcls.terminal import some

PATHS = (
    *("path", "filepath", "file_path", "image_path", "filename", "file", "image", "file_name"),
    *("img_path", "image_name", "image_file", "fname", "img", "photo", "picture"),
)
IDS = re.compile(r"((image|img|photo|file)_?)?(id|name|code)|id_code|(image_)?url")
LABELS = ("label", "class", "labels")
LIKELY_LABELS = re.compile(
    r"(label|class|category)_?(name|id)?|classes|choice|target|diagnosis|dx|breed|species|tags?"
    r"|ground_truth|defect(_type)?"
)
NEVER_LABELS = re.compile(
    r"|unnamed_\d+|index|row|(.*_)?(id|uid|at|date|time|timestamp|url|hash|path|size|notes?)"
    r"|(.*_)?(width|height|left|top|right|bottom|[xy]_?(min|max|\d)|channels|format|fold|kfold)"
    r"|annotator|author|photographer|licen[cs]e|comments?|caption|description|camera|device"
    r"|confidence|weight|p_.*|agreement"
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
YES, NO = {"1", "true", "yes", "t", "y"}, {"0", "false", "no", "f", "n", ""}
NO_GROUP = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "-1"}
NUMBER = re.compile(r"-?\d*[.,]?\d*")
MISSING = re.compile(r"(?i)nan?|n/a|null|none|-?inf|#.+")  # among numbers; among words, classes
ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")
MOST_WITH_SEVERAL = 0.05


@dataclass(frozen=True)
class Column:
    """What one or more columns say of each row."""

    sources: tuple[int, ...]
    values: list[str]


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
        if 4 * len(set(cells)) > len(cells) and not all(NUMBER.fullmatch(c) for c in cells):
            ordered.append(index)
    return list(dict.fromkeys(ordered))


def find_split(sheet: Sheet, path: int) -> Column | None:
    names = list(map(snake, sheet.header))
    if "split" in names:
        cells = sheet.column(index := names.index("split"))
        for row, cell in enumerate(cells):
            if cell and split_hint(cell)[0] in (None, UNLABELLED):
                raise ImgclsError(f"{sheet.where(row)}: split {cell!r} is not train, val or test.")
        return Column((index,), [split_hint(cell)[0] or "" for cell in cells])
    flags, splits = [], [""] * len(sheet.rows)
    for index, name in enumerate(names):
        values = set(cells := sheet.column(index)) - {""}
        if index == path or name in LABELS or not values:
            continue
        if (flag := SPLIT_FLAG.fullmatch(name)) and _is_binary(cells):
            kind, marked = str(split_named(flag[1])), [_is_yes(cell) for cell in cells]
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
        elif len(values) > 1 and all(split_named(value) in SPLITS for value in values):
            return Column((index,), [split_named(cell) or "" for cell in cells])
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


def find_labels(
    sheet: Sheet, taken: Sequence[int], chosen: str | None, expected: Sequence[str | None]
) -> Column | None:
    """`expected` holds what the folders say of each row, if anything."""
    names = list(map(snake, sheet.header))
    if chosen:
        matches = [i for i, name in enumerate(names) if name == snake(chosen)]
        return _labels(sheet, matches[0], as_given=True) if matches else None
    if usual := [names.index(name) for name in LABELS if name in names]:
        return _labels(sheet, usual[0])
    free = [index for index in range(len(names)) if index not in taken]
    if not sheet.has_header:
        after = [index for index in free if index > min(taken)] or free
        return _labels(sheet, after[0]) if after else None
    groups = [
        i for i, _ in group_candidates(sheet) if any(expected) or names[i] not in GROUP_OR_CLASS
    ]
    flags = [i for i in free if names[i] and _is_binary(sheet.column(i)) and i not in groups]
    marked = [[i for i in flags if _is_yes(row[i])] for row in sheet.rows] if len(flags) > 1 else []
    several = [row for row, ones in enumerate(marked) if len(ones) > 1]
    if marked and len(several) <= MOST_WITH_SEVERAL * len(marked) < sum(map(bool, marked)) / 10:
        labels = ([composed(sheet.header[i]) for i in ones] for ones in marked)
        named = [[label for label in row if split_named(label) != UNLABELLED] for row in labels]
        return Column(tuple(flags), [SEVERAL.join(row) for row in named])

    likely = [index for index in free if LIKELY_LABELS.fullmatch(names[index])]
    possible = [
        index
        for index in free
        if index not in groups
        and not NEVER_LABELS.fullmatch(names[index])
        and _could_be_classes(sheet.column(index))
    ]
    for index in (*likely, *possible):
        if any(expected) and correspond(expected, sheet.column(index)):
            return _labels(sheet, index)
    # Of a class's name and its number, the name.
    choices = sorted(likely or possible, key=lambda i: all(map(str.isdigit, sheet.column(i))))
    if not choices:
        return None
    if all(correspond(sheet.column(choices[0]), sheet.column(other)) for other in choices[1:]):
        return _labels(sheet, choices[0])
    if several and set(choices) <= set(flags):
        raise _several_labels(sheet, several[0], [sheet.header[i] for i in marked[several[0]]])
    raise ImgclsError(
        f"{sheet.location}: the label column may be {some(sheet.header[i] for i in choices)}. "
        f"Choose one, as in --labels {sheet.header[choices[0]]!r}."
    )


def correspond(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    """Whether two labellings are the same but for the classes' names."""
    pairs = {(a, label_key(b)) for a, b in zip(first, second, strict=True) if a and b}
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def _is_binary(cells: Sequence[str]) -> bool:
    return any(cells) and {label_key(cell).lower() for cell in set(cells)} <= YES | NO


def _is_yes(cell: str) -> bool:
    return label_key(cell).lower() in YES


def _could_be_classes(cells: Sequence[str]) -> bool:
    values = {label_key(cell) for cell in set(cells)} - {""}
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
    return 1 < len(values) <= len(cells) / 2 and not has_fractions


def _labels(sheet: Sheet, index: int, as_given: bool = False) -> Column:
    cells = sheet.column(index)
    label_of = _one_spelling_each(Counter(cells), as_given)
    if not as_given and (
        found := _joined_labels(set(label_of.values()), snake(sheet.header[index]))
    ):
        row = next(row for row, cell in enumerate(cells) if label_of[cell] == found[0])
        raise _several_labels(sheet, row, found[1], sheet.header[index])
    return Column((index,), [label_of[cell] for cell in cells])


def _one_spelling_each(cells: Counter[str], as_given: bool) -> dict[str, str]:
    """`1.0` is `1`, and a typed `Crack.` is `crack`. But `a` and `A` may be two classes."""
    texts = {cell: composed(_unpacked(cell)) for cell in cells}
    known = [text for text in texts.values() if not MISSING.fullmatch(text)]
    are_numbers = len(known) > 1 and all(NUMBER.fullmatch(label_key(text)) for text in known)
    spellings = defaultdict(list)
    for cell, _ in cells.most_common():
        key = label_key(texts[cell])
        if ERROR_CELL.fullmatch(key) or (are_numbers and MISSING.fullmatch(key)):
            texts[cell] = key = ""
        elif len(key) > 2 and not as_given:
            key = unicodedata.normalize("NFKC", key).casefold().removesuffix(".")
        spellings[key].append(cell)
    return {
        cell: key if len(alike) > 1 and NUMBER.fullmatch(key) else texts[alike[0]]
        for key, alike in spellings.items()
        for cell in alike
    }


def _unpacked(cell: str) -> str:
    """`["cat"]` and Label Studio's `{"choices": ["cat"]}`."""
    if cell.startswith(("[", '{"choices"')) and len(cell) < 1000:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return as_cell(ast.literal_eval(cell))
    return cell


def _joined_labels(labels: set[str], heading: str) -> tuple[str, list[str]] | None:
    """A label that is several others joined, and those. `no defect` and `tench, Tinca` are not."""
    for separator in (SEVERAL, ";", ",", *" " * heading.endswith("s")):
        parts = {label: [p.strip() for p in label.split(separator)] for label in sorted(labels)}
        uses = Counter(part for found in parts.values() for part in set(found))
        for label, found in parts.items():
            is_reused = all(uses[part] > 1 for part in found) and any(p in labels for p in found)
            if len(found) > 1 and (
                is_reused or separator == SEVERAL and max(map(uses.__getitem__, found)) > 1
            ):
                return label, found
    return None


def _several_labels(sheet: Sheet, row: int, labels: Sequence[str], column: str = "") -> ImgclsError:
    remedy = (
        f"To take each combination for a class, pass --labels {column!r}."
        if column
        else f"To learn one of the columns, pass for example --labels {labels[0]!r}."
    )
    return ImgclsError(
        f"{sheet.where(row)} gives one photo several labels ({some(labels, 4)}), and imgcls "
        f"learns one for each. {remedy}"
    )
