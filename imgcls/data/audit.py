"""Reading every file once to learn what is usable, what is broken and what is a copy."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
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
from imgcls.targets import Targets, targets_in
from imgcls.targets.several import SEVERAL, as_label
from imgcls.terminal import counted, some

FEW_GREY_LEVELS = 8
MANY_CONFLICTS, MANY_CONFLICTING = 10, 0.1  # pictures, and their share
IF_MEANT = "If a photo can have several labels, pass --multi-label."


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
    rarest: str | None = None
    """Of several labels."""

    @property
    def stratum(self) -> str:
        """The one class that it counts for where classes are sampled or compared."""
        return self.label if self.rarest is None else self.rarest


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
    targets: Targets

    def check_conflicts(self) -> None:
        """So many are no slips, and leaving them out would lose just the photos that matter."""
        count = len(self.conflicts)
        is_many = count >= max(MANY_CONFLICTS, MANY_CONFLICTING * (len(self.photos) + count))
        if is_many and not self.targets.multi_label:
            raise ImgclsError(
                f"{count:,} photos are there under several labels, such as "
                f"{' = '.join(copy.path for copy in self.conflicts[0][:2])}. {IF_MEANT} To leave "
                "them out, say where the labels are, as in --labels folders."
            )

    def to_json(self) -> dict[str, Any]:
        sides = {"width": [p.width for p in self.photos], "height": [p.height for p in self.photos]}
        names = Counter(name for p in self.photos for name in self.targets.names(p.label))
        return {
            "source": self.source,
            "reading": self.reading,
            "notes": self.notes,
            "images": len(self.photos) + sum(map(len, self.conflicts)),
            "usable": len(self.photos),
            "multi_label": self.targets.multi_label,
            "classes": dict(sorted(names.items())),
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
    correct: Callable[[list[Photo]], tuple[list[Photo], list[Skipped]]] | None = None,
) -> Audit:
    photos, unreadable = inspect_photos(manifest.entries, manifest.source, cache, advance, look)
    photos, left_out_by_hand = correct(photos) if correct else (photos, [])
    photos, merged = with_all_labels(photos, manifest.multi_label)
    by_picture = defaultdict(list)
    for photo in photos:
        by_picture[photo.picture].append(photo)
    copies = [members for members in by_picture.values() if len(members) > 1]
    conflicts = [members for members in copies if len({photo.label for photo in members}) > 1]
    left_out = {members[0].picture for members in conflicts}
    if not (photos := [photo for photo in photos if photo.picture not in left_out]):
        raise ImgclsError("No image is usable: each has a copy with another label. " + IF_MEANT)
    targets = targets_in((photo.label for photo in photos), manifest.multi_label)
    return Audit(
        manifest.source,
        sorted(photos, key=lambda photo: (photo.digest, photo.path)),
        manifest.skipped + unreadable + left_out_by_hand + merged,
        [[photo.path for photo in members] for members in copies],
        conflicts,
        manifest.reading,
        [*manifest.notes, *_notes_on_labels(photos, conflicts, targets), *_notes_on_tones(photos)],
        targets,
    )


def with_all_labels(photos: list[Photo], multi_label: bool) -> tuple[list[Photo], list[Skipped]]:
    """Where no photo lists several labels, copies in several classes are one photo with all."""
    if not multi_label:
        return photos, []
    labels, kept, merged, met = defaultdict(set), list[Photo](), [], set()
    for photo in () if any(SEVERAL in photo.label for photo in photos) else photos:
        labels[photo.picture].add(photo.label)
    for photo in photos:
        if len(names := labels[photo.picture]) < 2:
            kept.append(photo)
        elif (photo.picture, photo.split) in met:
            merged.append(Skipped(photo.path, "a copy, whose label its twin has taken"))
        else:
            met.add((photo.picture, photo.split))
            kept.append(replace(photo, label=as_label(names - {""})))
    targets = targets_in(texts := [photo.label for photo in kept], True)
    names_or_none = [*targets.classes, ""]
    rarest = (names_or_none[index] for index in targets.rarest(targets.encode(texts)))
    return [replace(p, rarest=name) for p, name in zip(kept, rarest, strict=True)], merged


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


def _notes_on_labels(
    photos: Sequence[Photo], conflicts: Sequence, targets: Targets
) -> Iterable[str]:
    if targets.multi_label:
        sizes = Counter(min(2, len(targets.names(photo.label))) for photo in photos)
        several = counted(sizes[2], "photo")
        yield f"Multi-label: {several} with several labels, and {sizes[0]:,} with none."
    elif conflicts:
        yield f"Copies whose labels conflict are left out. {IF_MEANT}"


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
