"""Each photo's split and fold, and which photos may train, judge or test a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from imgcls.data.audit import Photo
from imgcls.data.deal import deal, lots
from imgcls.data.entries import Skipped
from imgcls.data.tones import Tones
from imgcls.targets import Targets

TRAINING_FOLDS, FOLD_SLACK = 4, 0.1
FEW_GROUPS, FEW_OF_A_CLASS, PLENTY_OF_GROUPS = 5, 3, 100  # in the test split
TWIN = "has a twin in training"
OVERLAP = "overlaps a test photo"
UNMATCHED = "no time to look for its twins"
HAND_PICKED = "labelled in review, and in a test photo's group"


@dataclass(frozen=True)
class Shares:
    """The share of photos held out; training gets the rest."""

    val: float = 0.15
    test: float = 0.2


@dataclass(frozen=True)
class Pins:
    """What an earlier run has settled."""

    splits: Mapping[str, str] = field(default_factory=dict)
    """By digest."""
    hand_picked: frozenset[str] = frozenset()
    """Digests. They were chosen and labelled beside a model's opinion, so they test nothing."""


NO_PINS = Pins()


@dataclass(frozen=True)
class Split:
    """A photo's position in `photos` is its row everywhere else."""

    photos: list[Photo]
    targets: Targets
    units: np.ndarray
    """For each row, the number it shares with the photos that are not independent of it."""
    dropped: list[Skipped]
    notes: list[str]
    tones: Tones
    own_val: bool = False
    """The user gave the validation split, so it judges and no model trains on it."""
    aside: Mapping[str, str] = field(default_factory=dict)
    """By path, why a photo stays in its split but is not used. A `TWIN` is scored apart."""
    untested: frozenset[str] = frozenset()
    """The paths of test photos that the budget has no time to score."""
    alike: Mapping[str, str] = field(default_factory=dict)
    """By digest, a key that a few shots of one thing share."""
    checked: frozenset[str] = frozenset()
    """The digests of the photos whose labels someone has checked, which every sample takes."""

    @property
    def classes(self) -> list[str]:
        return self.targets.classes

    @cached_property
    def labels(self) -> np.ndarray:
        return self.targets.encode([photo.label for photo in self.photos])

    @cached_property
    def strata(self) -> np.ndarray:
        return self.targets.rarest(self.labels)

    @cached_property
    def digests(self) -> np.ndarray:
        return np.array([photo.digest for photo in self.photos], object)

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self._names, splits))

    @cached_property
    def _names(self) -> np.ndarray:
        names = {path: "twin" * (reason == TWIN) for path, reason in self.aside.items()}
        names |= dict.fromkeys(self.untested, "")
        return np.array([names.get(photo.path, photo.split) for photo in self.photos])

    @cached_property
    def scored(self) -> np.ndarray:
        """The rows that each saved model predicts."""
        return self.rows("test", "twin")

    @cached_property
    def fresh(self) -> np.ndarray:
        """The test rows of whose groups no model learns anything."""
        test, others = self.rows("test"), self.rows("train", "val")
        return test[~np.isin(self.units[test], self.units[others[self.learnable(others)]])]

    @cached_property
    def has_thin_test(self) -> bool:
        """Too few groups for a score to mean much: in all, or for a quarter of the classes."""
        (photos, classes), count = self.targets.pairs(self.labels[self.fresh]), len(self.classes)
        held = np.unique(np.c_[classes, self.units[self.fresh][photos]], axis=0)
        is_few = np.bincount(held[:, 0], minlength=count)[:count] < FEW_OF_A_CLASS
        groups = len(np.unique(held[:, 1]))
        return bool(groups < FEW_GROUPS or (groups < PLENTY_OF_GROUPS and is_few.mean() >= 1 / 4))

    @cached_property
    def is_grouped(self) -> bool:
        """Enough photos share a group for a random split to differ."""
        return bool((np.bincount(self.units)[self.units] > 1).mean() >= 0.05)

    def learnable(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows a saved model may train on."""
        return np.isin(self._names[rows], ["train"] if self.own_val else ["train", "val"])

    def judging(self, rows: np.ndarray) -> np.ndarray:
        """Which of these held-out rows give a model its scores and its calibration."""
        return np.isin(self._names[rows], ["val"] if self.own_val else ["train", "val"])

    def folds(self, rows: np.ndarray) -> np.ndarray:
        """The validation split is fold 0, so what is held out of it trains as a network does."""
        is_train, folds = self._names[rows] == "train", np.zeros(len(rows), int)
        folds[is_train] = 1 + self.even_folds(rows[is_train], TRAINING_FOLDS)
        return folds

    def even_folds(self, rows: np.ndarray, count: int) -> np.ndarray:
        _, first, groups = np.unique(self.units[rows], return_index=True, return_inverse=True)
        drawn = lots(-count, self.digests[rows[first]])
        pairs = self.targets.pairs(self.labels[rows])
        return deal(groups, pairs, drawn, [1 / count] * count, FOLD_SLACK)

    def in_sampling_order(self, rows: np.ndarray, least: int) -> np.ndarray:
        """`least` of each class in each split, then the rest. Any start of it is a fair sample."""
        kinds = np.unique(self._names[rows], return_inverse=True)[1] * (len(self.classes) + 1)
        order = np.argsort(kinds := kinds + self.strata[rows], kind="stable")
        turn = np.arange(len(rows)) - np.searchsorted(kinds[order], kinds[order])
        return rows[np.argsort(np.minimum(turn, least)[np.argsort(order)], kind="stable")]

    def testing_only(self, rows: np.ndarray) -> "Split":
        """Twins are sampled alike."""
        test, twins = self.rows("test"), self.rows("twin")
        others = np.r_[np.setdiff1d(test, rows), twins[len(twins) * len(rows) // len(test) :]]
        return replace(self, untested=frozenset(self.photos[row].path for row in others))

    def without(self, rows: Sequence[int]) -> "Split":
        """Every other photo stays in its split."""
        kept = np.setdiff1d(np.arange(len(self.photos)), rows)
        return replace(self, photos=[self.photos[row] for row in kept], units=self.units[kept])
