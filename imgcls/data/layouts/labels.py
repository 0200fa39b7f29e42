"""Which column of a label file holds the classes, and one spelling for each class."""

import ast
import contextlib
import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from imgcls.data.entries import Asked, composed, label_key
from imgcls.data.layouts.columns import (
    GROUP_OR_CLASS,
    LABELS,
    LIKELY_LABELS,
    NUMBER,
    SPLIT_FLAG,
    Column,
    group_candidates,
    is_binary,
    is_yes,
)
from imgcls.data.layouts.label_sets import evident_separator, joined_by, meant_separator, split_up
from imgcls.data.layouts.sheets import Sheet, as_cell, class_name
from imgcls.data.layouts.words import UNLABELLED, snake, split_named
from imgcls.errors import ImgclsError
from imgcls.targets.several import SEVERAL, as_label
from imgcls.terminal import some

NEVER_LABELS = re.compile(
    r"|unnamed_\d+|index|row|(.*_)?(uid|at|date|time|timestamp|url|hash|path|size|notes?)"
    r"|(.*_)?(width|height|left|top|right|bottom|[xy]_?(min|max|\d)|channels|format|fold|kfold)"
    r"|annotat(or|ion_id)|author|photographer|licen[cs]e|comments?|caption|description|camera"
    r"|device|make|model|iso|confidence|weight|p_.*|agreement"
)
ABOUT_A_PERSON = re.compile("(patient_)?(sex|gender|age)(_.*)?")
MISSING = re.compile(r"(?i)nan?|n/a|null|none|-?inf|#.+")  # among numbers; among words, classes
NO_LABEL = re.compile(r"(?i)nan?|n/a|null|none|-")  # where a photo can have several
ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")
MOST_WITH_SEVERAL, MOST_WITH_NONE = 0.05, 0.2
BOX_NUMBERS = 4


class UnclearLabelsError(ImgclsError):
    """No column says that it holds the labels. Another file, or the folders, may have them."""


def one_column_each(sheet: Sheet, path: int) -> Column | None:
    """Labels from a 0/1 column for each class, whatever the classes are called."""
    flags = _flags(sheet, [path])
    others = (snake(name) for i, name in enumerate(sheet.header) if i not in (path, *flags))
    if len(flags) < 2 or any(name in LABELS or LIKELY_LABELS.fullmatch(name) for name in others):
        return None
    marked = [[composed(sheet.header[i]) for i in flags if is_yes(row[i])] for row in sheet.rows]
    counts = Counter(min(2, len(names)) for names in marked)
    if counts[2] > MOST_WITH_SEVERAL * len(marked) or counts[0] > MOST_WITH_NONE * len(marked):
        return None
    # A 0/1 `label` beside some other flag is not a class called label.
    has_usual_name = any(snake(sheet.header[i]) in (*LABELS, "target") for i in flags)
    is_exact = counts[1] == len(marked) and (len(flags) > 2 or not has_usual_name)
    if not is_exact and (has_usual_name or len({name for row in marked for name in row}) < 2):
        return None
    named = ([name for name in names if split_named(name) != UNLABELLED] for names in marked)
    return Column(tuple(flags), [SEVERAL.join(names) for names in named])


def find_labels(
    sheet: Sheet, taken: Sequence[int], asked: Asked, expected: Sequence[str | None]
) -> Column | None:
    """`taken` starts with the path's column. `expected` is what the folders say of each row."""
    names = list(map(snake, sheet.header))
    labels_in = functools.partial(_labels, sheet, taken[0], asked)
    if asked.labels:
        matches = [i for i, name in enumerate(names) if name == snake(asked.labels)]
        return labels_in(matches[0]) if matches else None
    if usual := [names.index(name) for name in LABELS if name in names]:
        return labels_in(usual[0])
    groups = [
        i for i, _ in group_candidates(sheet) if any(expected) or names[i] not in GROUP_OR_CLASS
    ]
    free = [index for index in range(len(names)) if index not in (*taken, *groups)]
    likely = [index for index in free if LIKELY_LABELS.fullmatch(names[index])]
    possible = [
        index
        for index in free
        if not NEVER_LABELS.fullmatch(names[index]) and _could_be_classes(sheet.column(index))
    ]
    for index in (*likely, *possible):
        if any(expected) and correspond(expected, sheet.column(index)):
            return labels_in(index)
    numbers = [index for index in free if all(map(NUMBER.fullmatch, sheet.column(index)))]
    if not sheet.has_header and len(numbers) >= BOX_NUMBERS:
        possible = [index for index in possible if index not in numbers]
    flags = _flags(sheet, taken)
    rivals = {*likely, *(() if asked.multi_label and len(flags) > 1 else possible)} - set(flags)
    if len(flags) + asked.multi_label > 1 and not rivals and "target" not in names:
        return _flagged(sheet, flags, asked)
    choices = likely or [i for i in possible if not ABOUT_A_PERSON.fullmatch(names[i])] or possible
    if not choices:
        return None
    # Of a class's name and its number, the name.
    first, *others = sorted(choices, key=lambda i: all(map(str.isdigit, sheet.column(i))))
    are_alike = all(correspond(sheet.column(first), sheet.column(other)) for other in others)
    if are_alike and not ABOUT_A_PERSON.fullmatch(names[first]):
        return labels_in(first, is_guess=not likely)
    raise (ImgclsError if likely else UnclearLabelsError)(
        f"{sheet.location}: the label column may be {some(sheet.header[i] for i in choices)}. "
        f"Choose one, as in --labels {sheet.header[first]!r}."
        + " If each 0/1 column is a label, pass --multi-label."
        * (len(flags) > 1)
    )


def correspond(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    """Whether two labellings are the same but for the classes' names."""
    pairs = {(a, label_key(b)) for a, b in zip(first, second, strict=True) if a and b}
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def _flags(sheet: Sheet, taken: Sequence[int]) -> list[int]:
    return [
        index
        for index, name in enumerate(sheet.header if sheet.has_header else ())
        if name and index not in taken and not SPLIT_FLAG.fullmatch(snake(name))
        if is_binary(sheet.column(index))
    ]


def _flagged(sheet: Sheet, flags: Sequence[int], asked: Asked) -> Column:
    marked = [[sheet.header[i] for i in flags if is_yes(row[i])] for row in sheet.rows]
    if not asked.multi_label and max(map(len, marked)) < 2:
        raise UnclearLabelsError(
            f"{sheet.location}: {marked.count([]):,} rows have no class marked. If they show none, "
            "pass --multi-label; if they are unlabelled, remove them. To learn one of the columns, "
            f"pass for example --labels {sheet.header[flags[0]]!r}."
        )
    unknown = (n for n, names in enumerate(marked) if UNLABELLED in map(split_named, names))
    labels = [as_label(map(class_name, names)) for names in marked]
    return Column(tuple(flags), labels, True, True, frozenset(unknown))


def _could_be_classes(cells: Sequence[str]) -> bool:
    values = {label_key(cell) for cell in set(cells)} - {""}
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
    return (
        1 < len(values) <= max(2, len(cells) / 2) and len(values) < len(cells) and not has_fractions
    )


def _labels(sheet: Sheet, path: int, asked: Asked, index: int, is_guess: bool = False) -> Column:
    cells, heading, as_given = sheet.column(index), sheet.header[index], bool(asked.labels)
    label_of = _one_spelling_each(Counter(cells), as_given)
    labels, values = set(label_of.values()), [label_of[cell] for cell in cells]
    if not as_given and any(label.startswith("{") for label in labels):
        raise ImgclsError(
            f"{sheet.location}: {heading} holds boxes or outlines: export them as COCO or YOLO."
        )
    if asked.multi_label or (not as_given and evident_separator(labels)):
        has_repeats = len(set(zip(sheet.column(path), values, strict=True))) > len(
            set(sheet.column(path))
        )
        separator = meant_separator(labels, asked.known, has_repeats)
        unknown = frozenset(n for n, cell in enumerate(cells) if ERROR_CELL.fullmatch(cell))
        return Column((index,), label_sets(values, separator, asked), is_guess, True, unknown)
    is_list = not as_given and snake(heading).endswith(("labels", "tags"))
    if is_list and (label := joined_by(" ", labels, loosely=snake(heading) == "tags")):
        raise (UnclearLabelsError if is_guess else ImgclsError)(
            f"{sheet.where(values.index(label))}: {label!r} may be several labels: pass "
            f"--multi-label. Or it may be one class: pass --labels {heading!r}."
        )
    return Column((index,), values, is_guess)


def label_sets(values: Sequence[str], separator: str, asked: Asked) -> list[str]:
    lists = split_up(set(values), separator, asked.known)
    uses = Counter(name for value in values for name in lists[value])
    spelling = _one_spelling_each(uses, bool(asked.labels))
    labels = {
        value: as_label(filter(None, (spelling[name] for name in names)))
        for value, names in lists.items()
        if value in asked.known or not NO_LABEL.fullmatch(value)
    }
    return [labels.get(value, "") for value in values]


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
        cell: key if (len(alike) > 1 or not as_given) and NUMBER.fullmatch(key) else texts[alike[0]]
        for key, alike in spellings.items()
        for cell in alike
    }


def _unpacked(cell: str) -> str:
    """`["cat"]`, NumPy's `['cat' 'dog']` and Label Studio's `{"choices": ["cat"]}`."""
    if re.fullmatch(r"\[\s*(('[^']*'|\d+)\s+)+('[^']*'|\d+)\]", cell):
        return SEVERAL.join(item.strip("'") for item in re.findall(r"'[^']*'|\d+", cell))
    if cell.startswith(("[", '{"choices"')) and len(cell) < 1000:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return as_cell(ast.literal_eval(cell))
    return cell
