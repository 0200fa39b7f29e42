"""Which column of a label file holds the classes, and one spelling for each class."""

import ast
import contextlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from imgcls.data.entries import composed, label_key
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
from imgcls.data.layouts.sheets import SEVERAL, Sheet, as_cell
from imgcls.data.layouts.words import UNLABELLED, snake, split_named
from imgcls.errors import ImgclsError
from imgcls.terminal import some

NEVER_LABELS = re.compile(
    r"|unnamed_\d+|index|row|(.*_)?(uid|at|date|time|timestamp|url|hash|path|size|notes?)"
    r"|(.*_)?(width|height|left|top|right|bottom|[xy]_?(min|max|\d)|channels|format|fold|kfold)"
    r"|annotat(or|ion_id)|author|photographer|licen[cs]e|comments?|caption|description|camera"
    r"|device|make|model|iso|confidence|weight|p_.*|agreement"
)
ABOUT_A_PERSON = re.compile("(patient_)?(sex|gender|age)(_.*)?")
MISSING = re.compile(r"(?i)nan?|n/a|null|none|-?inf|#.+")  # among numbers; among words, classes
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
    sheet: Sheet, taken: Sequence[int], chosen: str | None, expected: Sequence[str | None]
) -> Column | None:
    """`taken` starts with the path's column. `expected` is what the folders say of each row."""
    names = list(map(snake, sheet.header))
    if chosen:
        matches = [i for i, name in enumerate(names) if name == snake(chosen)]
        return _labels(sheet, matches[0], as_given=True) if matches else None
    if usual := [names.index(name) for name in LABELS if name in names]:
        return _labels(sheet, usual[0])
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
            return _labels(sheet, index)
    numbers = [index for index in free if all(map(NUMBER.fullmatch, sheet.column(index)))]
    if not sheet.has_header and len(numbers) >= BOX_NUMBERS:
        possible = [index for index in possible if index not in numbers]
    flags = _flags(sheet, taken)
    if len(flags) > 1 and set(free) == set(flags) and "target" not in names:
        raise _not_one_each(sheet, flags)
    choices = likely or [i for i in possible if not ABOUT_A_PERSON.fullmatch(names[i])] or possible
    if not choices:
        return None
    # Of a class's name and its number, the name.
    first, *others = sorted(choices, key=lambda i: all(map(str.isdigit, sheet.column(i))))
    are_alike = all(correspond(sheet.column(first), sheet.column(other)) for other in others)
    if are_alike and not ABOUT_A_PERSON.fullmatch(names[first]):
        return _labels(sheet, first, is_guess=not likely)
    raise (ImgclsError if likely else UnclearLabelsError)(
        f"{sheet.location}: the label column may be {some(sheet.header[i] for i in choices)}. "
        f"Choose one, as in --labels {sheet.header[first]!r}."
    )


def correspond(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    """Whether two labellings are the same but for the classes' names."""
    pairs = {(a, label_key(b)) for a, b in zip(first, second, strict=True) if a and b}
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def several_labels(where: str, labels: Sequence[str], remedy: str = "") -> ImgclsError:
    return ImgclsError(
        f"{where} gives one photo several labels ({some(labels, 4)}), and imgcls learns one for "
        f"each. {remedy}".strip()
    )


def _flags(sheet: Sheet, taken: Sequence[int]) -> list[int]:
    return [
        index
        for index, name in enumerate(sheet.header if sheet.has_header else ())
        if name and index not in taken and not SPLIT_FLAG.fullmatch(snake(name))
        if is_binary(sheet.column(index))
    ]


def _not_one_each(sheet: Sheet, flags: Sequence[int]) -> ImgclsError:
    marked = [[sheet.header[i] for i in flags if is_yes(row[i])] for row in sheet.rows]
    remedy = f"To learn one of the columns, pass for example --labels {sheet.header[flags[0]]!r}."
    row = max(range(len(marked)), key=lambda row: len(marked[row]))
    if len(marked[row]) > 1:
        return UnclearLabelsError(str(several_labels(sheet.where(row), marked[row], remedy)))
    return UnclearLabelsError(
        f"{sheet.location}: {marked.count([]):,} rows have no class marked. If they are a class, "
        f"give them a column; if they are unlabelled, remove them. {remedy}"
    )


def _could_be_classes(cells: Sequence[str]) -> bool:
    values = {label_key(cell) for cell in set(cells)} - {""}
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
    return (
        1 < len(values) <= max(2, len(cells) / 2) and len(values) < len(cells) and not has_fractions
    )


def _labels(sheet: Sheet, index: int, as_given: bool = False, is_guess: bool = False) -> Column:
    cells, heading = sheet.column(index), sheet.header[index]
    label_of = _one_spelling_each(Counter(cells), as_given)
    if not as_given and any(label.startswith("{") for label in label_of.values()):
        raise ImgclsError(
            f"{sheet.location}: {heading} holds boxes or outlines, which are not read."
        )
    if not as_given and (found := _joined_labels(set(label_of.values()), snake(heading))):
        row = next(row for row, cell in enumerate(cells) if label_of[cell] == found[0])
        remedy = f"To take each combination for a class, pass --labels {heading!r}."
        error = several_labels(sheet.where(row), found[1], remedy)
        raise UnclearLabelsError(str(error)) if is_guess else error
    return Column((index,), [label_of[cell] for cell in cells], is_guess)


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
    """`["cat"]` and Label Studio's `{"choices": ["cat"]}`."""
    if cell.startswith(("[", '{"choices"')) and len(cell) < 1000:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return as_cell(ast.literal_eval(cell))
    return cell


def _joined_labels(labels: set[str], heading: str) -> tuple[str, list[str]] | None:
    """A label that is several others joined, and those. `no defect` and `tench, Tinca` are not."""
    are_numbers = all(label.replace(" ", "").isdigit() for label in labels if label)
    for separator in (
        SEVERAL,
        ";",
        ",",
        *" " * (heading.endswith(("labels", "tags")) or are_numbers),
    ):
        parts = {label: [p.strip() for p in label.split(separator)] for label in sorted(labels)}
        uses = Counter(part for found in parts.values() for part in set(found))
        sets = {frozenset(found) for found in parts.values()}
        for label, found in parts.items():
            reused = [uses[part] > 1 for part in found]
            extends = any({part} in sets or frozenset(found) - {part} in sets for part in found)
            extends |= heading == "tags"
            is_plain = separator == SEVERAL or are_numbers
            if len(found) > 1 and (any(reused) if is_plain else all(reused) and extends):
                return label, found
    return None
