"""Reading every file once to learn what is usable, what is broken and what is a copy."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from PIL import Image

from imgcls import storage
from imgcls.data.copies import (
    COMPARED_SIDE,
    Frame,
    differ_at_all,
    differ_in_a_spot,
    sort_into_pictures,
)
from imgcls.data.decode import read_photo
from imgcls.data.entries import Entry, Manifest, Skipped
from imgcls.data.facts import Facts, Onlooker, gather_facts
from imgcls.data.formats import UnreadableImageError
from imgcls.data.scenes import find_scenes
from imgcls.data.tones import Levels, Tones
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads
from imgcls.terminal import counted, some

FEW_GREY_LEVELS = 8


@dataclass(frozen=True)
class Photo:
    path: str
    label: str
    digest: str
    """Hash of the file's bytes."""
    picture: str
    """Shared by all copies of one picture."""
    width: int
    height: int
    split: str | None = None
    group: str | None = None
    scene: str | None = None
    """Shared by pictures that look alike in a thumbnail."""
    fingerprint: bytes = field(default=b"", repr=False)
    levels: Levels | None = None


@dataclass(frozen=True)
class Audit:
    source: str
    photos: list[Photo]
    """Usable photos, ordered by content and so not by listing order or location."""
    skipped: list[Skipped]
    duplicates: list[list[str]]
    conflicts: list[list[Photo]]
    reading: str
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        sides = {"width": [p.width for p in self.photos], "height": [p.height for p in self.photos]}
        return {
            "source": self.source,
            "reading": self.reading,
            "notes": self.notes,
            "images": len(self.photos) + sum(map(len, self.conflicts)),
            "classes": dict(sorted(Counter(photo.label for photo in self.photos).items())),
            "sizes": {
                side: {"min": min(v), "median": statistics.median_low(v), "max": max(v)}
                for side, v in sides.items()
            },
            "skipped": [asdict(file) for file in self.skipped],
            "duplicates": self.duplicates,
            "conflicts": [
                [{"path": copy.path, "label": copy.label} for copy in copies]
                for copies in self.conflicts
            ],
        }


def audit(
    manifest: Manifest,
    cache: str,
    advance: Callable[[], None] = lambda: None,
    look: Onlooker | None = None,
) -> Audit:
    photos, unreadable = inspect_photos(manifest.entries, manifest.source, cache, advance, look)
    by_picture = defaultdict(list)
    for photo in photos:
        by_picture[photo.picture].append(photo)
    copies = [members for members in by_picture.values() if len(members) > 1]
    conflicts = [members for members in copies if len({photo.label for photo in members}) > 1]
    left_out = {members[0].picture for members in conflicts}
    if not (photos := [photo for photo in photos if photo.picture not in left_out]):
        raise ImgclsError("No image is usable: each has a copy with another label.")
    return Audit(
        manifest.source,
        sorted(photos, key=lambda photo: (photo.digest, photo.path)),
        manifest.skipped + unreadable,
        [[photo.path for photo in members] for members in copies],
        conflicts,
        manifest.reading,
        [*manifest.notes, *_notes_on_tones(photos)],
    )


def inspect_photos(
    entries: Sequence[Entry],
    source: str,
    cache: str,
    advance: Callable[[], None] = lambda: None,
    look: Onlooker | None = None,
) -> tuple[list[Photo], list[Skipped]]:
    """The readable ones in their order, and the others."""
    results = gather_facts([entry.path for entry in entries], source, cache, advance, look)
    pairs = list(zip(entries, results, strict=True))
    skipped = [Skipped(entry.path, found) for entry, found in pairs if isinstance(found, str)]
    readable = [(entry, found) for entry, found in pairs if isinstance(found, Facts)]
    if not readable:
        example = skipped[-1]
        raise ImgclsError(f"No image can be read; for example {example.path}: {example.reason}.")
    facts = [found for _, found in readable]
    tones = Tones.of_set(found.levels for found in facts)
    scenes = find_scenes([f.digest for f in facts], [f.fingerprint for f in facts])
    sorted_scenes = map_in_threads(lambda s: _pictures([readable[i] for i in s], tones), scenes)
    picture_of: dict[int, str] = {}
    scene_of: dict[int, str] = {}
    for scene, pictures in zip(scenes, sorted_scenes, strict=True):
        for positions in pictures:
            members = [scene[position] for position in positions]
            picture_of |= dict.fromkeys(members, min(facts[i].digest for i in members))
        scene_of |= dict.fromkeys(scene, min(facts[i].digest for i in scene))
    photos = [
        Photo(
            *(e.path, e.label, f.digest, picture_of.get(i, f.digest), f.width, f.height),
            *(e.split, e.group, scene_of.get(i), f.fingerprint, f.levels),
        )
        for i, (e, f) in enumerate(readable)
    ]
    return photos, skipped


def _pictures(scene: Sequence[tuple[Entry, Facts]], tones: Tones) -> list[list[int]]:
    frames = [Frame(f.digest, f.fingerprint, (f.width, f.height, f.encoder)) for _, f in scene]

    @functools.lru_cache(maxsize=4)
    def image(position: int) -> Image.Image:
        return read_photo(scene[position][0].path, COMPARED_SIDE // 2, tones).image

    def differ(a: int, b: int) -> bool:
        if frames[a].making[:2] != frames[b].making[:2]:  # a camera's frames have one size
            return False
        # Taking a faint defect for a copy would drop both photos, so there the test is stricter.
        is_strict = frames[a].making == frames[b].making and scene[a][0].label != scene[b][0].label
        try:
            return (differ_at_all if is_strict else differ_in_a_spot)(image(a), image(b))
        except UnreadableImageError:
            return True

    return sort_into_pictures(frames, differ)


def _notes_on_tones(photos: Sequence[Photo]) -> Iterable[str]:
    tones = Tones.of_set(photo.levels for photo in photos)
    for kind, ends in (("integers", tones.integers), ("floats", tones.floats)):
        if not ends:
            continue
        deep = {p.path: p.levels for p in photos if p.levels and p.levels.kind == kind}
        yield (
            f"For {counted(len(deep), 'photo')} stored as {kind} of more than 8 bits, "
            f"{ends[0]:g} is black and {ends[1]:g} is white."
        )
        faint = [path for path, span in deep.items() if tones.grey_levels(span) < FEW_GREY_LEVELS]
        if faint:
            yield (
                f"Warning: on that scale {len(faint):,} of them have almost no contrast "
                f"({some(map(storage.basename, faint), 3)}). Are they in another unit?"
            )
