"""Labels in file names, such as `cat.12.jpg` and `0007_american_bulldog.png`."""

import re
from collections import Counter
from collections.abc import Sequence

from imgcls.data.entries import composed
from imgcls.data.layouts.listing import stem_of
from imgcls.data.layouts.words import is_holder, is_source, split_named, words

EXPORT_MARK = re.compile(r"(?i)_(jpe?g|png|bmp|webp)\.rf\.[0-9a-f]+$| - copy| copy$")
NUMBER = re.compile(r"(?<![^\W_])(?=[a-f]*\d)[0-9a-f]{6,}(?![^\W_])|\d+")
GAPS = "-_. ()[]#"
CAMERA = re.compile(
    "dsc[fn]?|dji|pxl|gopr|gh|gx|imgp|mvimg|cimg|vid|pano|dcp|pict|capture|"
    "screenshot|screen|whats|scan|tile|frame|download|untitled|unnamed|at"
)
LEAST_PHOTOS = 3
LEAST_SHARE = 0.9


def label_in_name(path: str) -> str:
    """Its first run of text between numbers that is not `img`, `train` or the like."""
    stem = EXPORT_MARK.sub("", composed(stem_of(path)))
    for text in NUMBER.split(stem):
        parts = re.split(r"([-_. ]+)", text.strip(GAPS))
        while parts and _says_nothing(parts[0], len(parts) == 1):
            del parts[:2]
        while parts and _says_nothing(parts[-1], False):
            del parts[-2:]
        if parts:
            return "".join(parts)
    return ""


def labels_in_names(paths: Sequence[str], chosen: bool = False) -> list[str] | None:
    """None unless the names clearly hold classes. If the user has `chosen` so, numbers may too."""
    labels = [label_in_name(path) for path in paths]
    counts = Counter(filter(None, labels))
    if chosen:
        return labels if len(counts) > 1 else [re.split(r"[-_. ]", stem_of(p))[0] for p in paths]
    usual = [count for label, count in counts.items() if count >= LEAST_PHOTOS]
    if len(usual) < 2 or sum(usual) < LEAST_SHARE * len(paths):
        return None
    return None if all(is_source(label) for label in counts) else labels


def _says_nothing(part: str, is_alone: bool) -> bool:
    if not (found := words(part)) or is_holder(part) or CAMERA.fullmatch(found[0]):
        return True
    return bool(split_named(part)) and not (is_alone and part.lower() == "train")
