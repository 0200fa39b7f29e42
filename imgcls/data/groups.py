"""Which photos were cut from the same source, and so must stay in one split."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.scenes import connected
from imgcls.errors import ImgclsError

TILE_NUMBER = r"(?:[-_](?:tile|patch|crop|row|col|[rcxy])?[-_]?\d{1,5})"
COPY_MARK = r"(?: - copy| copy)?(?: \(\d+\))?"
# A source's name, then a tile's number or coordinates. Coarsest first.
TILE_PATTERNS = [rf"(?i)^(.+?){TILE_NUMBER}{{1,{n}}}{COPY_MARK}\.\w+$" for n in (4, 3, 2, 1)]
MIN_GROUPS = 6
MIN_GROUPED_SHARE = 0.2
MAX_GROUP_SHARE = 0.4


@dataclass(frozen=True)
class Grouping:
    names: list[str | None]
    """Each photo's group; None for a photo that stands alone."""
    note: str | None = None
    keeps_scenes: bool = True

    def applied(self, photos: Sequence[Photo]) -> list[Photo]:
        if not self.keeps_scenes:
            photos = [replace(photo, scene=None) if photo.scene else photo for photo in photos]
        pairs = zip(photos, self.names, strict=True)
        return [p if p.group == name else replace(p, group=name) for p, name in pairs]


def find_groups(photos: Sequence[Photo], pattern: str | None) -> Grouping:
    if pattern is not None and pattern.lower() == "none":
        return Grouping([None] * len(photos), keeps_scenes=False)
    if pattern is not None:
        names = _match(pattern, photos)
        if not any(names):
            example = storage.basename(photos[0].path)
            raise ImgclsError(f"--groups {pattern} matches no file name, such as {example}.")
        return Grouping(names, f"--groups finds {_count(names)} groups; each stays in one split.")
    names = [photo.group or None for photo in photos]
    if any(names):
        return Grouping(names, f"The labels name {_count(names)} groups; each stays in one split.")
    for tile_pattern in TILE_PATTERNS:
        names = _match(tile_pattern, photos)
        if _are_sources(names, photos):
            photo, name = next((p, n) for p, n in zip(photos, names, strict=True) if n)
            return Grouping(
                names,
                f"File names show {_count(names)} source photos ({storage.basename(photo.path)} is "
                f"from {name}); each group stays in one split. --groups none turns this off.",
            )
    return Grouping([None] * len(photos))


def find_units(photos: Sequence[Photo]) -> tuple[list[list[int]], str | None]:
    """Positions of the photos that are not independent of each other, and a note on that."""
    cameras = _fixed_cameras(photos)
    first: dict[tuple[str, str], int] = {}
    pairs = [
        (first.setdefault((kind, name), i), i)
        for i, p in enumerate(photos)
        for kind, name in (("picture", p.picture), ("group", p.group), ("scene", p.scene))
        if name and not (kind == "scene" and name in cameras)
    ]
    frames = sum(photo.scene in cameras for photo in photos)
    note = (
        f"{frames:,} photos look like a fixed camera's frames. Each counts as a photo of its own, "
        "so the scores hold for that view only."
    )
    return connected(len(photos), pairs), note if frames else None


def numbered(units: Sequence[Sequence[int]]) -> np.ndarray:
    """Each photo's unit."""
    numbers = np.empty(sum(map(len, units)), np.int64)
    for number, unit in enumerate(units):
        numbers[unit] = number
    return numbers


def _fixed_cameras(photos: Sequence[Photo]) -> set[str]:
    """Scenes that hold so much of a class that it could not be split if they were kept whole."""
    if not any(photo.scene for photo in photos):
        return set()
    pictures = {(photo.picture, photo.label, photo.scene) for photo in photos}
    in_class = Counter(label for _, label, _ in pictures)
    in_scene = Counter(scene for _, _, scene in pictures)
    return {
        scene
        for (label, scene), count in Counter((label, scene) for _, label, scene in pictures).items()
        if scene and in_scene[scene] > 2 and count > MAX_GROUP_SHARE * in_class[label]
    }


def _count(names: Sequence[str | None]) -> int:
    return len(set(names) - {None})


def _match(pattern: str, photos: Sequence[Photo]) -> list[str | None]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ImgclsError(f"--groups {pattern} is not a regular expression: {error}.") from None
    matches = (compiled.search(storage.basename(photo.path)) for photo in photos)
    return [match[min(1, compiled.groups)] or None if match else None for match in matches]


def _are_sources(names: Sequence[str | None], photos: Sequence[Photo]) -> bool:
    """True for many smallish groups; false for a camera's prefix (IMG_) or a class's (cat_)."""
    sizes = {name: size for name, size in Counter(names).items() if name and size > 1}
    if len(sizes) < MIN_GROUPS or sum(sizes.values()) < MIN_GROUPED_SHARE * len(photos):
        return False
    spread = {(n, p.label) for n, p in zip(names, photos, strict=True) if n in sizes}
    groups_per_class = len(spread) / len({label for _, label in spread})
    return groups_per_class >= 3 and max(sizes.values()) <= MAX_GROUP_SHARE * len(photos)
