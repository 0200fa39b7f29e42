"""The work of one estimator trial: scoring many settings on one slice of a shared matrix."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.errors import describe
from imgcls.evaluation.metrics import scores, softmax
from imgcls.models.estimators import Params, score_grid
from imgcls.models.heads import FittedHead, fit_head
from imgcls.study import Estimator
from imgcls.trials import Trial


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """Scaled features, shared through the object store by every trial that needs them."""

    train: np.ndarray
    val: np.ndarray
    train_labels: np.ndarray
    val_labels: np.ndarray
    classes: int
    folds: np.ndarray | None = None
    """Each training row's cross-validation fold. A group lies in one."""


@dataclass(frozen=True)
class Fit:
    candidate: Estimator
    matrix: str
    components: int | None
    grid: dict[str, Any]
    start_by: float
    """The time after which it is left out."""

    @property
    def id(self) -> str:
        return storage.content_key(self.components, self.grid)[:8]


@dataclass(frozen=True)
class Scored:
    trials: list[Trial]
    head: FittedHead | None = None
    out_of_fold: np.ndarray | None = None
    """Logits for each training row, from heads that did not see its group."""


def run_fit(fit: Fit, matrix: Matrix, seed: int) -> Scored:
    started = time.time()
    try:
        if fit.candidate.family == "head":
            scored = _cross_validate(fit, matrix, seed)
        else:
            scored = Scored(list(_score_on_validation(fit, matrix, seed)))
    except Exception as error:
        return Scored([failed_trial(fit, error)])
    for trial in scored.trials:
        trial.started, trial.seconds = started, round(time.time() - started, 2)
    return scored


def failed_trial(fit: Fit, error: BaseException) -> Trial:
    params = {"components": fit.components}
    return Trial(fit.candidate.name, fit.id, params, "failed", error=describe(error))


def _score_on_validation(fit: Fit, matrix: Matrix, seed: int) -> Iterator[Trial]:
    candidate = fit.candidate
    train, val = (np.ascontiguousarray(x[:, : fit.components]) for x in (matrix.train, matrix.val))
    grid = score_grid(
        candidate.family, fit.grid, train, matrix.train_labels, val, matrix.classes, seed
    )
    for number, (params, logits) in enumerate(grid):
        is_reference = params == candidate.reference and fit.components is None
        yield Trial(
            candidate.name,
            f"{fit.id}-{number}" if number else fit.id,
            params | {"components": fit.components},
            "complete",
            "reference" if is_reference else "search",
            scores(matrix.val_labels, softmax(logits)),
        )


def _cross_validate(fit: Fit, matrix: Matrix, seed: int) -> Scored:
    """A small validation split is too noisy to choose among heads, so the folds choose."""
    params: Params = {name: values[0] for name, values in fit.grid.items()}
    x, y, classes = matrix.train, matrix.train_labels, matrix.classes
    head = fit_head(params, x, y, classes, seed)
    out_of_fold = np.zeros((len(x), classes), np.float32)
    assert matrix.folds is not None
    for fold in np.unique(matrix.folds):
        held = matrix.folds == fold
        if len(np.unique(y[~held])) > 1:
            out_of_fold[held] = fit_head(params, x[~held], y[~held], classes, seed).logits(x[held])
    val = scores(matrix.val_labels, softmax(head.logits(matrix.val)))
    folded = scores(y, softmax(out_of_fold))["macro_f1"]
    trial = Trial(fit.candidate.name, fit.id, params, "complete", val=val, cv_macro_f1=folded)
    return Scored([trial], head, out_of_fold)
