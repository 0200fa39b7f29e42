"""The score of the whole search in nested cross-validation, where a test split is too small."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgcls.data.split import Split
from imgcls.targets import Targets
from imgcls.targets.contract import varies
from imgcls.targets.metrics import rank

# Folds share their training photos, and the saved model has its own luck. Neither shows in a
# bootstrap of the predictions, which in simulation then covers only 90%.
WIDENING = 1.15
FOLDS, CHECKED_PHOTOS = 5, 3000

Pair = tuple[int, int]


@dataclass(frozen=True)
class Nesting:
    """Folds over all photos, the test's too. A model is fitted without each fold and each pair."""

    targets: Targets
    rows: np.ndarray
    labels: np.ndarray
    folds: np.ndarray

    @classmethod
    def of(cls, split: Split, rows: np.ndarray) -> "Nesting":
        rows = np.sort(split.in_sampling_order(np.sort(rows), FOLDS)[:CHECKED_PHOTOS])
        return cls(split.targets, rows, split.labels[rows], split.even_folds(rows, FOLDS))

    @property
    def pairs(self) -> list[Pair]:
        """Those without which two classes are left. A fold alone is paired with itself."""
        pairs = itertools.combinations_with_replacement(np.unique(self.folds).tolist(), 2)
        return [pair for pair in pairs if varies(self.labels[~self.held(pair)])]

    def held(self, pair: Pair) -> np.ndarray:
        return np.isin(self.folds, pair)

    def gathered(self, logits: Mapping[Pair, np.ndarray]) -> "Nested | None":
        """From each model's logits for the photos that it was fitted without."""
        if any((fold, fold) not in logits for fold in np.unique(self.folds)):
            return None
        classes = next(iter(logits.values())).shape[1]
        table = np.full((FOLDS, len(self.rows), classes), np.nan, np.float32)
        for pair, found in logits.items():
            for outer, inner in (pair, pair[::-1]):
                table[outer, self.folds == inner] = found[self.folds[self.held(pair)] == inner]
        return Nested(self, table)


@dataclass(frozen=True)
class Nested:
    nesting: Nesting
    logits: np.ndarray
    """At `[fold, photo]`, from a model that saw neither that fold nor the photo's own."""

    @classmethod
    def best(cls, settings: Sequence["Nested"]) -> "Nested":
        """For each fold, the setting that the other folds like best."""
        logits, targets = settings[0].logits.copy(), settings[0].nesting.targets
        for fold in settings[0]._with_inner():
            inner = [setting._inner(fold) for setting in settings]
            merits = [rank(targets.scores_of_logits(labels, found)) for found, labels in inner]
            logits[fold] = settings[merits.index(max(merits))].logits[fold]
        return cls(settings[0].nesting, logits)

    def calibrated(self) -> "Nested":
        logits = self.logits.copy()
        for fold in self._with_inner():
            logits[fold] = self.nesting.targets.calibration(*self._inner(fold))(logits[fold])
        return replace(self, logits=logits)

    def blended(self, other: "Nested") -> "Nested | None":
        if not np.array_equal(self.nesting.rows, other.nesting.rows):
            return None
        return replace(self, logits=(self.calibrated().logits + other.calibrated().logits) / 2)

    def predictions(self) -> dict[str, np.ndarray]:
        """Each photo's probabilities and answer, and the merit that the other folds gave them."""
        targets, rows, folds = self.nesting.targets, self.nesting.rows, self.nesting.folds
        calibrated, merits = self.calibrated(), np.zeros(FOLDS)
        outer = targets.probabilities(calibrated.logits[folds, range(len(rows))])
        answers = targets.decide(outer)
        for fold in self._with_inner():
            logits, truth = calibrated._inner(fold)
            merits[fold] = targets.merit(truth, inner := targets.probabilities(logits))
            answers[folds == fold] = targets.deciding_on(truth, inner).decide(outer[folds == fold])
        # A class that is all in one fold was never learnt when it was asked about.
        photos, classes = targets.pairs(self.nesting.labels)
        is_lone = np.bincount(np.unique(np.c_[classes, folds[photos]], axis=0)[:, 0])[classes] < 2
        spread = ~np.isin(np.arange(len(rows)), photos[is_lone])
        found = {"nested": outer, "nested_answers": answers}
        found |= {"nested_rows": rows, "nested_merits": merits[folds]}
        return {name: array[spread] for name, array in found.items()}

    def _inner(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        at = (self.nesting.folds != fold) & ~np.isnan(self.logits[fold, :, 0])
        return self.logits[fold, at], self.nesting.labels[at]

    def _with_inner(self) -> list[int]:
        return [fold for fold in range(FOLDS) if len(self._inner(fold)[1])]


def nested_scores(
    predictions: Mapping[str, Mapping[str, np.ndarray]], split: Split
) -> dict[str, Any] | None:
    """From the candidates' predictions, best first. A fold's come from the one the others chose."""
    entered = {name: arrays for name, arrays in predictions.items() if "nested" in arrays}
    if not entered or not len(rows := next(iter(entered.values()))["nested_rows"]):
        return None
    entered = {name: a for name, a in entered.items() if np.array_equal(a["nested_rows"], rows)}
    chosen = np.argmax([arrays["nested_merits"] for arrays in entered.values()], axis=0)
    given, answers = (
        np.stack([arrays[name] for arrays in entered.values()])[chosen, range(len(rows))]
        for name in ("nested", "nested_answers")
    )
    found = split.targets.scores_with_intervals(
        split.labels[rows], given, split.units[rows], answers
    )
    for name, score in list(found.items()):
        if ends := found.get(f"{name}_interval"):
            found[f"{name}_interval"] = (
                (score + WIDENING * (np.array(ends) - score)).clip(0, 1).tolist()
            )
    return found | {
        "photos": len(rows),
        "groups": len(np.unique(split.units[rows])),
        "candidates": list(entered),
    }
