"""Fitting a finished estimator on other folds, for the report. No choice rests on these."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgcls.data.split import Split
from imgcls.evaluation.nested import CHECKED_PHOTOS, FOLDS, Nested, Nesting
from imgcls.models.fitted import Projection
from imgcls.study import Estimator
from imgcls.training.fits import Fit, Matrix, Scored, run_in_threads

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

    def nested(self, split: Split, seed: int) -> Nested | None:
        nesting, order = Nesting.of(split, self.rows), np.argsort(self.rows)
        rows, pairs = nesting.rows, nesting.pairs
        features = np.concatenate(self.features)[order[np.searchsorted(self.rows[order], rows)]]
        done = self._fit(
            split, rows, features, nesting.folds, np.ones(len(rows), bool), pairs, seed
        )
        fits = {pair: scored for pair, scored in zip(pairs, done, strict=True) if scored.grid}
        settings = [
            nesting.gathered({pair: scored.logits(setting) for pair, scored in fits.items()})
            for setting in range(max((len(scored.grid) for scored in done), default=0))
        ]
        return Nested.best(found) if (found := list(filter(None, settings))) else None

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
            targets=split.targets,
            folds=folds,
            units=split.units[rows],
            learnable=learnable,
        )
        fits = [Fit(self.estimator, None, one, seed, math.inf, other) for one, other in held]
        return run_in_threads(fits, matrix)
