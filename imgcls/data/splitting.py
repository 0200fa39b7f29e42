"""Making a split: groups stay whole, and stay where they are when the set changes a little."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from imgcls.data.audit import Photo
from imgcls.data.deal import deal, lots
from imgcls.data.entries import SPLITS, Skipped
from imgcls.data.groups import NO_MATCHES, Groups, Matches, alike_sets, find_groups
from imgcls.data.split import HAND_PICKED, NO_PINS, OVERLAP, TWIN, UNMATCHED, Pins, Shares, Split
from imgcls.data.tones import Tones
from imgcls.errors import ImgclsError
from imgcls.targets import Targets, targets_in
from imgcls.targets.contract import varies
from imgcls.terminal import counted, some

FEW_PHOTOS = 15
SLACK = 1 / 3  # of a split's share of a class; with less, a small change would move more groups


def check_classes(labels: Iterable[str]) -> None:
    if len(found := set(labels)) < 2:
        raise ImgclsError(
            f"Only one class was found ({found.pop()}); a classifier needs two or more."
        )


def make_split(
    photos: Sequence[Photo],
    shares: Shares,
    groups: str | None,
    seed: int,
    matches: Matches = NO_MATCHES,
    root: str = "",
    multi_label: bool = False,
    pins: Pins = NO_PINS,
) -> Split:
    """`groups` is --groups, which sees paths from `root` on."""
    split = _unsplit(photos, multi_label)
    kept, targets = split.photos, split.targets
    parts = {n: getattr(shares, n) for n in ("test", "val") if all(p.split != n for p in kept)}
    parts["train"] = 1 - sum(parts.values())
    _check_sizes(kept, targets, len(parts))
    found = find_groups(kept, groups, matches, root)
    if not _fills(dealt := _dealt(split, found, parts, seed, pins), split, len(parts)):
        found = find_groups([replace(p, scene=None) for p in kept], groups, NO_MATCHES, root)
        found.notes.append(
            "The photos show too few things to split by, so the scores hold for these things only."
        )
        if not _fills(dealt := _dealt(split, found, parts, seed, pins), split, len(parts)):
            raise ImgclsError(
                f"The classes are in too few groups to fill {len(parts)} splits: add photos, or "
                "pass --groups none if they are unrelated."
            )
    split = replace(split, photos=dealt, units=np.unique(found.units, return_inverse=True)[1])
    split = _set_aside(split, found, matches, pins)
    return replace(split, alike=alike_sets(kept, matches), notes=[*found.notes, *_concerns(split)])


def recall_split(
    photos: Sequence[Photo], rows: Mapping[str, Mapping[str, str]], multi_label: bool = False
) -> Split | None:
    """From the rows of a run's split.csv, by path, if they are of just these photos."""
    split = _unsplit(photos, multi_label)
    kept = split.photos
    if {photo.path for photo in kept} != rows.keys():
        return None
    given = {photo.split for photo in kept if not _is_open(photo)}
    if any(p.split != (then := rows[p.path]["split"]) and {p.split, then} & given for p in kept):
        return None
    kept = [replace(p, split=rows[p.path]["split"], group=rows[p.path]["group"]) for p in kept]
    numbers: dict[str | None, int] = {}
    units = np.array([numbers.setdefault(photo.group, len(numbers)) for photo in kept])
    aside = {path: row["note"] for path, row in rows.items() if row.get("note")}
    return replace(split, photos=kept, units=units, aside=aside)


def _unsplit(photos: Sequence[Photo], multi_label: bool) -> Split:
    kept, dropped = _drop_leaked_copies(sorted(photos, key=lambda p: (p.digest, p.path)))
    check_classes(labels := [photo.label for photo in photos])
    tones, own_val = Tones.of_set(p.levels for p in photos), any(p.split == "val" for p in kept)
    return Split(
        kept, targets_in(labels, multi_label), np.arange(len(kept)), dropped, [], tones, own_val
    )


def _drop_leaked_copies(photos: Sequence[Photo]) -> tuple[list[Photo], list[Skipped]]:
    """Of a picture given in several splits, keep the copies in the most protected one."""
    home: dict[str, str] = {}
    for photo in photos:
        splits = home.get(photo.picture, "train"), photo.split or "train"
        home[photo.picture] = max(splits, key=SPLITS.index)
    kept, dropped = [], []
    for photo in photos:
        if (photo.split or "train") == home[photo.picture]:
            kept.append(photo)
        else:
            dropped.append(Skipped(photo.path, f"a copy is in the {home[photo.picture]} split"))
    return kept, dropped


def _is_open(photo: Photo) -> bool:
    return photo.split in (None, "train")


def _check_sizes(photos: Sequence[Photo], targets: Targets, parts: int) -> None:
    """One of several labels may be rarer: its photos teach the others too."""
    sizes = Counter(label for label, _ in {(p.label, p.picture) for p in photos if _is_open(p)})
    if len(sizes) < 2:
        raise ImgclsError("The training split needs photos of two or more classes.")
    for label, size in sorted(sizes.items()):
        if size < parts and not targets.multi_label:
            raise ImgclsError(
                f"Class {label!r} is too small to split: it has "
                f"{counted(size, 'distinct usable photo')} and needs at least {parts}."
            )


def _dealt(
    split: Split, groups: Groups, shares: Mapping[str, float], seed: int, pins: Pins
) -> list[Photo]:
    """A group draws its lot by its name, which more photos do not change, or else by content."""
    photos, titles = split.photos, dict[int, tuple[bool, str]]()
    for unit, name, photo in zip(units := groups.units.tolist(), groups.names, photos, strict=True):
        title = not name, name or f"picture-{photo.picture[:12]}"
        titles[unit] = min(title, titles.get(unit, title))
    rows, splits = [row for row, photo in enumerate(photos) if _is_open(photo)], list(shares)
    drawing, numbers = np.unique(groups.units[rows], return_inverse=True)
    pairs = split.targets.pairs(split.labels[rows])
    drawn = lots(seed, (titles[unit][1] for unit in drawing.tolist()))
    # The parts end with training, so a group that any model has learnt from is never tested.
    part_of = dict.fromkeys(SPLITS, len(splits) - 1) | {name: n for n, name in enumerate(splits)}
    earlier = np.array([part_of.get(pins.splits.get(photos[row].digest, ""), -1) for row in rows])
    np.maximum.at(pinned := np.full(len(drawing), -1), numbers, earlier)
    picked = numbers[[photos[row].digest in pins.hand_picked for row in rows]]
    pinned[picked[pinned[picked] < 0]] = len(splits) - 1
    parts = deal(numbers, pairs, drawn, list(shares.values()), SLACK, pinned)
    parts = np.where(earlier < 0, parts, earlier).tolist()
    given = {row: splits[part] for row, part in zip(rows, parts, strict=True)}
    return [
        replace(photo, split=given.get(row, photo.split), group=titles[units[row]][1])
        for row, photo in enumerate(photos)
    ]


def _fills(dealt: Sequence[Photo], before: Split, parts: int) -> bool:
    """Whether two classes are in every split that was dealt, and each is in training."""
    rows = [row for row, photo in enumerate(before.photos) if _is_open(photo)]
    photos, labels = before.targets.pairs(before.labels[rows])
    present = set(zip(labels.tolist(), (dealt[rows[at]].split for at in photos), strict=True))
    places = Counter(label for label, _ in present)
    is_learnt = all((label, "train") in present for label in places)
    return is_learnt and sum(count == parts for count in places.values()) >= 2


def _set_aside(split: Split, groups: Groups, matches: Matches, pins: Pins) -> Split:
    photos, test = split.photos, split.rows("test")
    aside = {photo.path: UNMATCHED for photo in photos if photo.digest in matches.unmatched}
    picked = (photos[row] for row in test if photos[row].digest in pins.hand_picked)
    aside |= {photo.path: HAND_PICKED for photo in picked}
    is_tested = np.isin(groups.overlaps, test)
    others = groups.overlaps[~is_tested & is_tested[:, ::-1]]
    others = others[split.learnable(others)]
    # A rare class keeps its photos, or it might have none left to learn from.
    learnt = split.labels[np.setdiff1d(split.rows("train"), others)]
    left = np.bincount(split.targets.pairs(learnt)[1], minlength=len(split.classes) + 1)
    aside |= {photos[row].path: OVERLAP for row in others if left[split.strata[row]] >= FEW_PHOTOS}
    split = replace(split, aside=aside)
    if not len(split.fresh) or varies(split.labels[split.fresh]) < varies(split.labels[test]):
        return split  # too little would be left to test on
    twins = np.setdiff1d(split.rows("test"), split.fresh)
    return replace(split, aside=aside | {photos[row].path: TWIN for row in twins})


def _concerns(split: Split) -> Iterator[str]:
    photos, classes, aside = split.photos, split.classes, Counter(split.aside.values())
    if split.dropped:
        yield f"Dropped: {counted(len(split.dropped), 'photo')} with a copy in a held-out split."
    if twins := len(split.scored) - len(split.fresh):
        outcome = "the scores leave them out" if aside[TWIN] else "they flatter the test scores"
        yield f"{twins:,} of the given test photos share a group with training photos: {outcome}."
    if shared := np.isin(split.units[split.rows("val")], split.units[split.rows("train")]).sum():
        yield (
            f"{shared:,} of the given validation photos share a group with training photos, which "
            "flatters the validation scores and the calibration."
        )
    if aside[OVERLAP]:
        yield f"Not trained on: {counted(aside[OVERLAP], 'photo')} overlapping a test photo."
    if aside[HAND_PICKED]:
        yield (
            f"Not used: {counted(aside[HAND_PICKED], 'newly labelled photo')} in a group with "
            "test photos."
        )
    if aside[UNMATCHED]:
        yield (
            f"{aside[UNMATCHED]:,} photos are not used: the budget is too short to look for their "
            "twins, or to learn from them."
        )
    names = split.targets.names
    counts = Counter(name for photo in photos for name in names(photo.label))
    if rare := [f"{label} ({counts[label]})" for label in classes if counts[label] < FEW_PHOTOS]:
        yield (
            f"Few photos of {some(rare)}. One or two held-out photos decide such a class's score "
            f"and sway macro-F1: aim for {2 * FEW_PHOTOS} or more."
        )
    spellings: dict[str, str] = {}
    for label in classes:
        plain = unicodedata.normalize("NFKC", label).casefold().strip(". ")
        if (other := spellings.setdefault(plain, label)) != label:
            yield f"{other!r} and {label!r} are separate classes: is one misspelt?"
    present = {(name, photo.split) for photo in photos for name in names(photo.label)}
    for name in SPLITS:
        if absent := [label for label in classes if (label, name) not in present]:
            yield f"The {name} split has no photos of: {some(absent)}."
