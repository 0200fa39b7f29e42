"""Classification scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def balanced_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """Gives each class the same total weight; zero for one that is absent."""
    counts = np.bincount(labels, minlength=classes)
    return _ratio(len(labels) / np.count_nonzero(counts), counts)


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True classes down the side, predictions along the bottom."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def per_class(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": _ratio(hits, predicted),
        "recall": _ratio(hits, true),
        "f1": _ratio(2 * hits, true + predicted),
    }


def average_precisions(
    truth: np.ndarray, probabilities: np.ndarray, units: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's, and its photos' weight, for each row of the units' `weights`."""
    unit = np.unique(units, return_inverse=True)[1]
    found = np.zeros((2, len(weights), truth.shape[1]))
    for index in np.flatnonzero(truth.any(axis=0)):
        is_true, given = truth[:, index], -probabilities[:, index]
        cuts = np.unique(given[is_true])  # precision matters only where recall rises
        step = np.searchsorted(cuts, given)
        hits, taken = (
            weights @ sparse_counts(unit[at], step[at], (weights.shape[1], len(cuts)))
            for at in (is_true, step < len(cuts))
        )
        found[0, :, index] = (hits * _ratio(hits.cumsum(axis=1), taken.cumsum(axis=1))).sum(axis=1)
        found[1, :, index] = hits.sum(axis=1)
    return _ratio(*found), found[1]


def sparse_counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array  # a plain prediction does without SciPy

    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def headline(score: Mapping[str, Any]) -> tuple[str, float]:
    """The score by which settings and candidates are ranked, with its name."""
    if "mean_average_precision" in score:
        return "mean average precision", score["mean_average_precision"]
    return "macro-F1", score["macro_f1"]


def rank(score: Mapping[str, float]) -> tuple[float, float]:
    """Higher is better. Ties go to the lower loss."""
    # Equally many mistakes, in other classes, move macro-F1 in its far digits only.
    return round(headline(score)[1], 4), -score["loss"]


def summarise(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From hits, true and predicted counts, shaped (..., 3, classes).

    Macro scores average over the classes in the labels, which are the same for any model.
    """
    hits, true, predicted = np.moveaxis(counts, -2, 0)
    present = true > 0
    macro = per_class(hits, true, predicted)
    return {"accuracy": _ratio(hits.sum(axis=-1), true.sum(axis=-1))} | {
        f"macro_{name}": _ratio(macro[name].sum(axis=-1), present.sum(axis=-1))
        for name in ("f1", "precision", "recall")
    }


def _ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0.0)
