"""What names, folders and label files say of the source that each photo came from."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.entries import label_key
from imgcls.errors import ImgclsError
from imgcls.targets.several import names_in

PART_WORDS = "tile|patch|crop|row|col|frame|frm|shot|view|aug|[rcxyf]"
PART_NUMBER = rf"(?:[-_](?:{PART_WORDS})?[-_]?\d{{1,5}}|[-_. ]?frame[-_ ]?\d+)"
COPY_MARK = r"(?: - copy| copy)?(?: \(\d+\))?"
# A source's name, then a tile's or a frame's number or coordinates. Coarsest first.
PART_PATTERNS = [rf"(?i)^(.+?){PART_NUMBER}{{1,{n}}}{COPY_MARK}\.\w+$" for n in (4, 3, 2, 1)]
# Roboflow adds this to each augmented copy, and again with each further export.
EXPORT_MARK = re.compile(r"(?i)(?:[_-](?:jpe?g|png|bmp|tiff?|webp))*[._-]rf[._-][0-9a-f]{20,}.*")
MIN_GROUPS = 6
MIN_GROUPED_SHARE = 0.2
MAX_GROUP_SHARE = 0.4


@dataclass(frozen=True)
class Naming:
    names: list[str | None]
    """Each photo's group; None for a photo that stands alone."""
    note: str | None = None
    is_guess: bool = False


def namings(photos: Sequence[Photo], pattern: str | None, root: str = "") -> Iterator[Naming]:
    """The readings to try in turn. The last is no guess."""
    if pattern is not None:
        names = _asked_for(pattern, photos, root)
        yield Naming(names, f"--groups finds {_count(names)} groups; each stays in one split.")
        return
    if any(names := [photo.group or None for photo in photos]):
        yield Naming(names, f"The labels name {_count(names)} groups; each stays in one split.")
        return
    files = [storage.basename(photo.path) for photo in photos]
    originals = [EXPORT_MARK.sub(".jpg", file) for file in files]
    exported = [o[:-4] if o != file else None for o, file in zip(originals, files, strict=True)]
    for part_pattern in PART_PATTERNS:
        if are_sources(names := _match(part_pattern, originals), photos):
            names = [name or original for name, original in zip(names, exported, strict=True)]
            yield _guess("File names", names, files)
    if are_sources(names := list(map(_below_its_class, photos)), photos):
        yield _guess("Folders", names, files)
    if 0 < _count(exported) < sum(map(bool, exported)):
        yield _guess("File names", exported, files)
    yield Naming([None] * len(photos))


def are_sources(names: Sequence[object], photos: Sequence[Photo]) -> bool:
    """True for many smallish groups; false for a camera's prefix (IMG_) or a class's (cat_)."""
    sizes = {name: size for name, size in Counter(names).items() if name is not None and size > 1}
    if len(sizes) < MIN_GROUPS or sum(sizes.values()) < MIN_GROUPED_SHARE * len(photos):
        return False
    spread = {(n, p.stratum) for n, p in zip(names, photos, strict=True) if n in sizes}
    groups_per_class = len(spread) / len({label for _, label in spread})
    return groups_per_class >= 3 and max(sizes.values()) <= MAX_GROUP_SHARE * len(photos)


def _guess(evidence: str, names: list[str | None], files: Sequence[str]) -> Naming:
    file, name = next((file, name) for file, name in zip(files, names, strict=True) if name)
    note = (
        f"{evidence} show {_count(names)} sources ({file} is from {name}); each group stays in one "
        "split. --groups none turns this off."
    )
    return Naming(names, note, is_guess=True)


def _below_its_class(photo: Photo) -> str | None:
    folders, classes = photo.path.split("/")[:-1], {photo.label, *names_in(photo.label)} - {""}
    for depth in reversed(range(len(folders))):
        if {folders[depth], label_key(folders[depth])} & classes:
            return "/".join(folders[depth + 1 :]) or None
    return None


def _asked_for(pattern: str, photos: Sequence[Photo], root: str) -> list[str | None]:
    """A pattern with a slash is meant for paths, and one without for names, if it fits any."""
    folder = root.rpartition("/")[0] if storage.is_file(root) else root
    paths = [photo.path.removeprefix(f"{folder}/") for photo in photos]
    texts = [list(map(storage.basename, paths)), paths]
    for names in (_match(pattern, t) for t in (reversed(texts) if "/" in pattern else texts)):
        if any(names):
            return names
    raise ImgclsError(f"--groups {pattern} matches no file name or path, such as {paths[0]}.")


def _count(names: Sequence[str | None]) -> int:
    return len(set(names) - {None})


def _match(pattern: str, texts: Sequence[str]) -> list[str | None]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ImgclsError(f"--groups {pattern} is not a regular expression: {error}.") from None
    matches = map(compiled.search, texts)
    return [match[min(1, compiled.groups)] or None if match else None for match in matches]
