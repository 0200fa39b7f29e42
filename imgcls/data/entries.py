"""A data set as a list of labelled files, before any of them is opened."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field

SPLITS = ("train", "val", "test")
RUN_MARKER = "run.json"


@dataclass(frozen=True)
class Entry:
    path: str
    label: str
    """Several are sorted and joined by `|`."""
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass
class Manifest:
    source: str
    reading: str = ""
    """What the layout was taken for, in a line."""
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    multi_label: bool = False


@dataclass(frozen=True)
class Asked:
    """What the user has said of the labels."""

    labels: str | None = None
    """A place, or a column."""
    multi_label: bool = False
    known: Collection[str] = ()
    """The classes of a model that is to be scored."""


def composed(name: str) -> str:
    """macOS stores é as two characters and most other systems as one."""
    return unicodedata.normalize("NFC", name)


def label_key(label: str) -> str:
    """The same for spellings that tools swap unasked. `007` and `1.10` stay as they are."""
    plain = unicodedata.normalize("NFKC", label).strip()
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]0+|([.,]\d+)?[eE][+-]\d\d?)?", plain):
        number = float(plain.replace(",", "."))
        return str(int(number)) if number.is_integer() else plain
    return composed(label).strip()
