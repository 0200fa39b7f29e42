"""Fitting a finished estimator on other folds, for the report. No choice rests on these."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgcls.data.split import Split
from imgcls.evaluation.calibration import fit_temperature
from imgcls.evaluation.metrics import rank, scores, soft_f1, softmax
from imgcls.models.estimators import Projection
from imgcls.study import Estimator
from imgcls.training.fits import Fit, Matrix, Scored, run_in_threads

FOLDS = 5
CHECKED_PHOTOS = 3000
NESTED_ROUNDS = 16  # ten fits on three fifths of all photos, and five on four fifths


def rounds_of_checks(split: Split, estimator: Estimator, photos: int) -> int:
    return NESTED_ROUNDS * split.has_thin_test + _random_folds(split, estimator, photos)


def _random_folds(split: Split, estimator: Estimator, photos: int) -> int:
    is_wanted = split.is_grouped and estimator.family == "linear"
    return min(math.ceil(CHECKED_PHOTOS / photos), FOLDS) * is_wanted


@dataclass(frozen=True)
class Frozen:
    estimator: Estimator
    params: dict[str, Any]
    projection: Projection
    rows: np.ndarray
    features: tuple[np.ndarray, np.ndarray]
    """Of `rows`: those outside the test split, and then `Split.scored`."""

    def at_random(self, split: Split, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows, and the chosen setting's logits for them if folds took no heed of groups."""
        rows = self.rows[: len(self.features[0])]
        if not (count := _random_folds(split, self.estimator, len(rows))):
            return None
        folds = np.random.default_rng(seed).permutation(len(rows)) % FOLDS
        held = [(fold, -1) for fold in range(count)]
        done = self._fit(split, rows, self.features[0], folds, split.learnable(rows), held, seed)
        found = [
            (rows[folds == scored.fit.fold], logits)
            for scored in done
            for params, logits in scored.grid
            if params.items() <= self.params.items()
        ]
        if not found:
            return None
        return np.concatenate([part for part, _ in found]), np.concatenate([x for _, x in found])

    def nested(self, split: Split, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Rows, their logits from the setting that the other folds chose, and its soft F1 there."""
        rows = np.sort(split.in_sampling_order(np.sort(self.rows), FOLDS)[:CHECKED_PHOTOS])
        order = np.argsort(self.rows)
        features = np.concatenate(self.features)[order[np.searchsorted(self.rows[order], rows)]]
        folds, labels = split.even_folds(rows, FOLDS), split.labels[rows]
        used = np.unique(folds).tolist()
        held = list(itertools.combinations_with_replacement(used, 2))
        done = self._fit(split, rows, features, folds, np.ones(len(rows), bool), held, seed)
        fits = {pair: scored for pair, scored in zip(held, done, strict=True) if scored.grid}
        if len(used) < 2 or any((fold, fold) not in fits for fold in used):
            return None
        logits, merits = np.zeros((len(rows), len(split.classes))), np.zeros(len(rows))
        for fold in used:
            best = 0
            if inner := {p: np.isin(folds, p) for p in fits if fold in p and p != (fold, fold)}:
                truth = np.concatenate([labels[at & (folds != fold)] for at in inner.values()])
                tries = [
                    np.concatenate(
                        [fits[p].logits(n)[folds[at] != fold] for p, at in inner.items()]
                    )
                    for n in range(len(fits[fold, fold].grid))
                ]
                best = max(range(len(tries)), key=lambda n: rank(scores(truth, softmax(tries[n]))))
                calibrated = softmax(tries[best] / fit_temperature(tries[best], truth))
                merits[folds == fold] = soft_f1(truth, calibrated)
            logits[folds == fold] = fits[fold, fold].logits(best)
        # A class that is all in one fold was never learnt when it was asked about.
        spread = np.bincount(np.unique(np.c_[labels, folds], axis=0)[:, 0])[labels] > 1
        return rows[spread], logits[spread], merits[spread]

    def _fit(
        self,
        split: Split,
        rows: np.ndarray,
        features: np.ndarray,
        folds: np.ndarray,
        learnable: np.ndarray,
        held: list[tuple[int, int]],
        seed: int,
    ) -> list[Scored]:
        matrix = Matrix(
            scaled=self.projection(features)[None],
            rotated=None,
            labels=split.labels[rows],
            classes=len(split.classes),
            folds=folds,
            units=split.units[rows],
            learnable=learnable,
        )
        fits = [Fit(self.estimator, None, one, seed, math.inf, other) for one, other in held]
        return run_in_threads(fits, matrix)
