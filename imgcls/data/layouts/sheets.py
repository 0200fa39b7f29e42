"""A CSV or JSON file as rows of text, before anything is known of its columns."""

import contextlib
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from imgcls import storage
from imgcls.data.entries import composed
from imgcls.data.formats import is_named_like_an_image
from imgcls.errors import ImgclsError
from imgcls.tables import from_text
from imgcls.targets.several import SEVERAL, as_label

EXTENSIONS = (".csv", ".tsv", ".txt", ".json", ".jsonl")
NOT_A_RECORD = re.compile(r"(?i)(grand |sub)?totals?:?|```.*")
OPENING_ROWS = 40


class NotAboutPhotosError(ImgclsError):
    pass


@dataclass(frozen=True)
class Sheet:
    location: str
    header: list[str]
    rows: list[list[str]]
    """Each as long as the header."""
    lines: list[int]
    has_header: bool = True
    is_detection: bool = False
    """Its columns are the path and the classes that have a box."""
    unreviewed: frozenset[int] = frozenset()
    """The lines of photos that no one has annotated yet."""

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def where(self, row: int) -> str:
        unit = "item" if self.location.lower().endswith(".json") else "line"
        return f"{self.location}, {unit} {self.lines[row]}"

    def only(self, rows: Sequence[int]) -> "Sheet":
        return replace(self, rows=[self.rows[r] for r in rows], lines=[self.lines[r] for r in rows])

    def headless(self) -> "Sheet":
        """With what was taken for the header as its first row."""
        names = [str(number + 1) for number in range(len(self.header))]
        return Sheet(self.location, names, [self.header, *self.rows], [1, *self.lines], False)


def read_text(location: str) -> str:
    try:
        return storage.read_bytes(location).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ImgclsError(f'{location} is not UTF-8 text: save it as "CSV UTF-8".') from None


def class_name(given: str) -> str:
    """For one that may be among several, which `|` joins."""
    return composed(given).strip().replace(SEVERAL, "/")


def read_sheet(location: str, is_heading: Callable[[str], bool], exact: bool = False) -> Sheet:
    """`is_heading` knows the usual column names. `exact` keeps the spaces around cells."""
    text = read_text(location)
    if location.lower().endswith((".json", ".jsonl")):
        return _from_json(location, text)
    delimiter, start = _find_header(text, is_heading)
    reader = _reader(text, delimiter, exact)
    try:
        found = [(reader.line_num, _cells(row, exact)) for row in reader][start:]
    except csv.Error as error:
        raise ImgclsError(f"{location}, line {reader.line_num}: {error}.") from None
    if not found:
        raise ImgclsError(f"{location} lists no labelled images.")
    header, rows, lines = found[0][1], [], []
    for line, row in found[1:]:
        if any(row[len(header) :]):
            raise ImgclsError(
                f"{location}, line {line} has more cells than the header: "
                "quote text that has a comma."
            )
        if any(row) and row != header and not NOT_A_RECORD.fullmatch(next(filter(None, row))):
            rows.append((row + [""] * len(header))[: len(header)])
            lines.append(line)
    return Sheet(location, header, rows, lines)


def _reader(text: str, delimiter: str, exact: bool = False) -> Any:
    return csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=not exact
    )


def _cells(row: list[str], exact: bool) -> list[str]:
    return [from_text(cell if exact else cell.strip().strip("\0")) for cell in row]


def _find_header(text: str, is_heading: Callable[[str], bool]) -> tuple[str, int]:
    """The delimiter, and the row on which the table starts below any titles."""
    choices: list[tuple[int, bool, int, str, int]] = []
    for delimiter in ",;\t| ":
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):
            for row, _ in zip(_reader(text, delimiter), range(OPENING_ROWS), strict=False):
                is_comment = row and row[0].startswith("# ") or row == ["#"]
                cells = [cell.strip() for cell in row if cell.strip()]
                is_indexed = len(cells) > 1 and not row[0]  # pandas leaves its index unnamed
                rows.append([] if is_comment else [""] * is_indexed + cells)
        widths = Counter(len(row) for row in rows if row)
        width = max(widths, key=lambda n: (widths[n], n), default=0)
        headings = [
            0
            if len(row) < 2 or any(map(is_named_like_an_image, row))
            else sum(map(is_heading, row))
            for row in rows
        ]
        if delimiter == " " and any(choice[0] or choice[1] for choice in choices):
            break
        if any(headings) and (
            delimiter != " " or width == len(rows[headings.index(max(headings))])
        ):
            choices.append(
                (max(headings), width > 1, width, delimiter, headings.index(max(headings)))
            )
        else:
            start = next((i for i, row in enumerate(rows) if len(row) >= max(width, 1)), 0)
            is_even = width > 1 and (delimiter != " " or _starts_with_a_name(rows[start:]))
            choices.append((0, is_even, width * is_even, delimiter, start))
    return max(choices, key=lambda choice: choice[:3])[3:]


def _starts_with_a_name(rows: list[list[str]]) -> bool:
    """`a.jpg 3` is two cells, and `no defect/a.jpg` is one."""
    return not any(is_named_like_an_image(row[-1]) for row in rows if row)


def _from_json(location: str, text: str) -> Sheet:
    try:
        if location.lower().endswith(".jsonl"):
            items = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            items = json.loads(text)
        if isinstance(items, dict) and {"images", "annotations"} <= items.keys():
            return _from_coco(location, items)
        if isinstance(items, dict):  # each photo's name, with its label or its fields
            items = [
                {"path": name} | (value if isinstance(value, dict) else {"label": value})
                for name, value in items.items()
            ]
        records = [(n, record) for n, item in enumerate(items, 1) for record in _records(item)]
    except json.JSONDecodeError as error:
        raise ImgclsError(f"{location} is not valid JSON: {error}.") from None
    except (TypeError, AttributeError, KeyError):
        raise ImgclsError(f"{location} is not a list with one record for each photo.") from None
    header = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [[as_cell(record.get(name)) for name in header] for _, record in records]
    unreviewed = frozenset(
        n for n, item in enumerate(items, 1) if _is_task(item) and not _kept(item)
    )
    return Sheet(location, header, rows, [n for n, _ in records], unreviewed=unreviewed)


def coco_checksum(coco: dict[str, Any]) -> str:
    return storage.content_key(json.dumps({k: v for k, v in coco.items() if k != "info"}))


def is_drawn_by_a_model(coco: dict[str, Any]) -> bool:
    """As `predict --tile` wrote it. Outlines that someone has corrected are their work."""
    return isinstance(info := coco.get("info"), dict) and info.get("checksum") == coco_checksum(
        coco
    )


def _from_coco(location: str, coco: dict[str, Any]) -> Sheet:
    if is_drawn_by_a_model(coco):
        raise NotAboutPhotosError(f"{location} holds a model's predictions, and no labels.")
    try:
        names = {str(one["id"]): class_name(str(one["name"])) for one in coco["categories"]}
        shown: dict[str, list[str]] = {str(image["id"]): [] for image in coco["images"]}
        for annotation in coco["annotations"]:
            for part in annotation.get("segments_info", [annotation]):
                shown[str(annotation["image_id"])].append(names[str(part["category_id"])])
        rows = [[str(one["file_name"]), as_label(shown[str(one["id"])])] for one in coco["images"]]
    except (TypeError, AttributeError, KeyError) as error:
        kind = ImgclsError if "categories" in coco else NotAboutPhotosError  # captions have none
        raise kind(f"{location} is not a whole COCO file: it lacks {error}.") from None
    return Sheet(
        location, ["path", "labels"], rows, list(range(1, len(rows) + 1)), is_detection=True
    )


def _is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict)


def _kept(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [one for one in task.get("annotations") or () if not one.get("was_cancelled")]


def _records(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A Label Studio task gives one for each annotation."""
    if not _is_task(item):
        yield item
        return
    for annotation in _kept(item) or [{"result": []}]:
        choices = {
            result.get("from_name", "choice"): result["value"]
            for result in annotation["result"]
            if {"choices", "taxonomy"} & result.get("value", {}).keys()
        }
        yield item["data"] | choices


def as_cell(value: Any) -> str:
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    elif isinstance(value, dict) and "taxonomy" in value:
        value = ["/".join(branch) for branch in value["taxonomy"]]
    if isinstance(value, list):
        return SEVERAL.join(map(as_cell, value))
    return "" if value is None else str(value).strip()
