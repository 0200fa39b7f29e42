"""Telling a list of labels in one cell from a class whose name has a comma or a space."""

from collections import Counter
from collections.abc import Collection

from imgcls.data.entries import label_key
from imgcls.targets.several import SEVERAL

LISTING = (SEVERAL, ";", ",")
LOOSE = (" ", "+")  # as often within one class's name


def evident_separator(labels: Collection[str]) -> str | None:
    separators = (*LISTING, *" " * _are_numbers(labels))
    return next((one for one in separators if joined_by(one, labels)), None)


def meant_separator(labels: Collection[str], known: Collection[str], has_repeats: bool) -> str:
    """Once photos are known to have several. Repeated rows have no need of a separator."""
    labels, classes = set(labels) - set(known), set(known)
    for separator in (*LISTING, *LOOSE):
        lists = [_parts(label, separator) for label in labels if separator in label]
        if any(set(parts) <= classes for parts in lists):
            return separator
    if (evident := evident_separator(labels)) or has_repeats:
        return evident or SEVERAL
    listing = (one for one in LISTING if any(one in label for label in labels))
    loose = (one for one in LOOSE if joined_by(one, labels, loosely=True))
    return next(listing, None) or next(loose, SEVERAL)


def split_up(
    labels: Collection[str], separator: str, known: Collection[str]
) -> dict[str, list[str]]:
    """Where someone else typed a row, another separator may join the same classes."""
    lists = {label: [label] if label in known else _parts(label, separator) for label in labels}
    names = {label_key(name).casefold() for parts in lists.values() for name in parts}

    def further(name: str) -> list[str]:
        for parts in (_parts(name, other) for other in (*LISTING, "+") if other in name):
            if name not in known and all(label_key(part).casefold() in names for part in parts):
                return parts
        return _parts(name, SEVERAL)

    return {label: [n for name in parts for n in further(name)] for label, parts in lists.items()}


def doubtful_label(labels: Collection[str]) -> str | None:
    """One that is taken for a class, and may be several."""
    return next(filter(None, (joined_by(one, labels) for one in (*LISTING, *LOOSE))), None)


def joined_by(separator: str, labels: Collection[str], loosely: bool = False) -> str | None:
    """A label that is several others joined. `no defect` and `tench, Tinca` are not."""
    parts = {label: _parts(label, separator) for label in sorted(labels)}
    uses = Counter(part for found in parts.values() for part in set(found))
    sets = {frozenset(found) for found in parts.values()}
    is_plain = separator == SEVERAL or _are_numbers(labels)
    for label, found in parts.items():
        reused = [uses[part] > 1 for part in found]
        extends = any({part} in sets or frozenset(found) - {part} in sets for part in found)
        if len(found) > 1 and (any(reused) if is_plain else all(reused) and (extends or loosely)):
            return label
    return None


def _parts(label: str, separator: str) -> list[str]:
    return list(filter(None, map(str.strip, label.split(separator))))


def _are_numbers(labels: Collection[str]) -> bool:
    return all(label.replace(" ", "").isdigit() for label in labels if label)
