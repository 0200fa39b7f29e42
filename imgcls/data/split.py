"""Stratified, seeded splits that keep groups and copies together."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.entries import SPLITS, Skipped
from imgcls.data.groups import find_groups, find_units, numbered
from imgcls.data.tones import Tones
from imgcls.errors import ImgclsError
from imgcls.terminal import counted, some

FEW_PHOTOS = 15
TRAINING_FOLDS = 4


@dataclass(frozen=True)
class Shares:
    """The share of photos held out; training gets the rest."""

    val: float = 0.15
    test: float = 0.2


@dataclass(frozen=True)
class Split:
    """A photo's position in `photos` is its row everywhere else."""

    photos: list[Photo]
    classes: list[str]
    units: np.ndarray
    """For each row, the number it shares with the photos that are not independent of it."""
    dropped: list[Skipped]
    notes: list[str]
    tones: Tones
    own_val: bool = False
    """The user gave the validation split, so it judges and no model trains on it."""
    untested: frozenset[str] = frozenset()
    """The paths of test photos that the budget has no time to score."""

    @cached_property
    def labels(self) -> np.ndarray:
        index = {name: i for i, name in enumerate(self.classes)}
        return np.array([index[photo.label] for photo in self.photos])

    @cached_property
    def digests(self) -> np.ndarray:
        return np.array([photo.digest for photo in self.photos], object)

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self._names, splits))

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array([p.split if p.path not in self.untested else "" for p in self.photos])

    def learnable(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows a saved model may train on."""
        return np.isin(self._names[rows], ["train"] if self.own_val else ["train", "val"])

    def judging(self, rows: np.ndarray) -> np.ndarray:
        """Which of these held-out rows give a model its scores and its calibration."""
        return np.isin(self._names[rows], ["val"] if self.own_val else ["train", "val"])

    def folds(self, rows: np.ndarray) -> np.ndarray:
        """The validation split is fold 0, so what is held out of it trains as a network does."""
        is_train, folds = self._names[rows] == "train", np.zeros(len(rows), int)
        counts: dict[int, Counter[str]] = defaultdict(Counter)
        units = self.units[rows[is_train]].tolist()
        for unit, row in zip(units, rows[is_train], strict=True):
            counts[unit][self.photos[row].label] += 1
        shares = {str(fold + 1): 1 / TRAINING_FOLDS for fold in range(TRAINING_FOLDS)}
        fold_of = dict(zip(counts, apportion(list(counts.values()), shares), strict=True))
        folds[is_train] = [int(fold_of[unit]) for unit in units]
        return folds

    def in_sampling_order(self, rows: np.ndarray, least: int) -> np.ndarray:
        """`least` of each class in each split, then the rest. Any start of it is a fair sample."""
        kinds = np.unique(self._names[rows], return_inverse=True)[1] * len(self.classes)
        order = np.argsort(kinds := kinds + self.labels[rows], kind="stable")
        turn = np.arange(len(rows)) - np.searchsorted(kinds[order], kinds[order])
        return rows[np.argsort(np.minimum(turn, least)[np.argsort(order)], kind="stable")]

    def testing_only(self, rows: np.ndarray) -> "Split":
        others = np.setdiff1d(self.rows("test"), rows)
        return replace(self, untested=frozenset(self.photos[row].path for row in others))

    def without(self, rows: Sequence[int]) -> "Split":
        """Every other photo stays in its split."""
        kept = np.setdiff1d(np.arange(len(self.photos)), rows)
        return replace(self, photos=[self.photos[row] for row in kept], units=self.units[kept])


def check_classes(labels: Iterable[str]) -> list[str]:
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise ImgclsError(
            f"Only one class was found ({classes[0]}); a classifier needs two or more."
        )
    return classes


def make_split(photos: Sequence[Photo], shares: Shares, groups: str | None, seed: int) -> Split:
    classes = check_classes(photo.label for photo in photos)
    tones = Tones.of_set(photo.levels for photo in photos)
    photos, dropped = _drop_leaked_copies(sorted(photos, key=lambda p: (p.digest, p.path)))
    grouping = find_groups(photos, groups)
    photos = grouping.applied(photos)
    given = {photo.split for photo in photos}
    targets = {"train": 1 - shares.val - shares.test}
    targets |= {name: getattr(shares, name) for name in ("val", "test") if name not in given}

    units, camera_note = find_units(photos)
    pools = [[i for i in unit if photos[i].split in (None, "train")] for unit in units]
    pools = [pool for pool in pools if pool]
    pools.sort(key=lambda pool: storage.content_key(seed, photos[pool[0]].digest))
    counts = [Counter(photos[i].label for i in pool) for pool in pools]
    for pool, name in zip(pools, apportion(counts, targets), strict=True):
        for i in pool:
            photos[i] = replace(photos[i], split=name)
    _check_carved(photos, counts, targets)

    notes = [grouping.note, camera_note, *_concerns(photos, classes, dropped, units)]
    said = [note for note in notes if note]
    return Split(photos, classes, numbered(units), dropped, said, tones, "val" in given)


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


def apportion(units: Sequence[Counter[str]], targets: Mapping[str, float]) -> list[str]:
    """Give each unit, in its shuffled order, to the split that is shortest of its classes."""
    totals: Counter[str] = Counter()
    holders = defaultdict(list)
    for position, unit in enumerate(units):
        totals.update(unit)
        for label in unit:
            holders[label].append(position)
    held: dict[str, Counter[str]] = {name: Counter() for name in targets}
    chosen: dict[int, str] = {}

    def give(position: int, name: str) -> None:
        chosen[position] = name
        held[name].update(units[position])

    def fullness(unit: Counter[str], name: str) -> float:
        filled = (n * (held[name][c] + n / 2) / totals[c] ** 2 for c, n in unit.items())
        return sum(filled) / targets[name]

    # First each class, rarest first, reaches each split: training with its largest unit.
    for label in sorted(holders, key=lambda label: (len(holders[label]), label)):
        for name in targets:
            free = [position for position in holders[label] if position not in chosen]
            if free and not held[name][label]:
                sizes = [units[position][label] for position in free]
                fits = [size <= targets[name] * totals[label] for size in sizes]
                scarce = len(free) <= 2 * len(targets)
                if name == "train" and scarce:
                    give(free[sizes.index(max(sizes))], name)
                else:
                    give(free[fits.index(True) if any(fits) else sizes.index(min(sizes))], name)
    # Units too large for a held-out split go first, so that the small ones can even things out.
    limit = min(targets.values()) * totals.total() / 2
    for position in sorted(range(len(units)), key=lambda p: units[p].total() <= limit):
        if position not in chosen:
            give(position, min(targets, key=lambda name: fullness(units[position], name)))
    return [chosen[position] for position in range(len(units))]


def _check_carved(
    photos: Sequence[Photo], units: Sequence[Counter[str]], targets: Mapping[str, float]
) -> None:
    present = {(photo.label, photo.split) for photo in photos}
    labels = sorted({label for unit in units for label in unit})
    if len(labels) < 2:
        raise ImgclsError("The training split needs photos of two or more classes.")
    for label in labels:
        if all((label, name) in present for name in targets):
            continue
        pictures = len({p.picture for p in photos if p.label == label and p.split in targets})
        if pictures < len(targets):
            raise ImgclsError(
                f"Class {label!r} is too small to split: it has "
                f"{counted(pictures, 'distinct usable photo')} and needs at least {len(targets)}."
            )
        raise ImgclsError(
            f"Class {label!r} is in too few groups ({sum(label in unit for unit in units)}) to "
            f"fill {len(targets)} splits: add photos, or pass --groups none if they are unrelated."
        )


def _concerns(
    photos: Sequence[Photo],
    classes: Sequence[str],
    dropped: Sequence[Skipped],
    units: Sequence[Sequence[int]],
) -> list[str]:
    notes = []
    if dropped:
        notes.append(f"{len(dropped)} photos were dropped because a held-out split has their copy.")
    leads = (photos[unit[0]] for unit in units if len({photos[i].split for i in unit}) > 1)
    if spanning := sorted(p.group or f"the scene of {storage.basename(p.path)}" for p in leads):
        notes.append(
            f"{len(spanning)} groups span the given splits, which can flatter the scores: "
            f"{some(spanning)}."
        )
    counts = Counter(photo.label for photo in photos)
    if rare := [f"{label} ({counts[label]})" for label in classes if counts[label] < FEW_PHOTOS]:
        notes.append(
            f"Few photos of {some(rare)}. One or two held-out photos decide such a class's score "
            f"and sway macro-F1: aim for {2 * FEW_PHOTOS} or more."
        )
    spellings: dict[str, str] = {}
    for label in classes:
        plain = unicodedata.normalize("NFKC", label).casefold().strip(". ")
        if (other := spellings.setdefault(plain, label)) != label:
            notes.append(f"{other!r} and {label!r} are separate classes: is one misspelt?")
    present = {(photo.label, photo.split) for photo in photos}
    for name in SPLITS:
        if absent := [label for label in classes if (label, name) not in present]:
            notes.append(f"The {name} split has no photos of: {some(absent)}.")
    return notes
