"""Classification scores, and bootstrap intervals that resample whole groups."""

from typing import Any

import numpy as np

RESAMPLES = 1000


def softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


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


def class_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    return per_class(matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0))


def scores(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    matrix = confusion_matrix(labels, probabilities.argmax(axis=1), probabilities.shape[1])
    summary = _summarise(matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0))
    loss = -np.log(probabilities[np.arange(len(labels)), labels].clip(1e-12)).mean()
    return {"loss": float(loss)} | {name: float(value) for name, value in summary.items()}


def rank(score: dict[str, float]) -> tuple[float, float]:
    """Higher is better: macro-F1, with ties going to the lower loss."""
    # Equally many mistakes, in other classes, move macro-F1 in its far digits only.
    return round(score["macro_f1"], 4), -score["loss"]


def scores_with_intervals(
    labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray
) -> dict[str, Any]:
    result: dict[str, Any] = scores(labels, probabilities)
    for name, draws in resampled(labels, probabilities, units).items():
        result[f"{name}_interval"] = interval(draws, units)
    return result


def interval(draws: np.ndarray, units: np.ndarray) -> list[float]:
    independent = len(np.unique(units))
    if independent < 2:
        return [0.0, 1.0]
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    if low == 1:  # resampling cannot show mistakes that were not made: use the exact binomial bound
        low = 0.025 ** (1 / len(units))
    return [float(low), float(high)]


def resampled(
    labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray
) -> dict[str, np.ndarray]:
    """Each score on each resample. All models get the same resamples, so differences are paired."""
    one_hot = np.eye(probabilities.shape[1], dtype=np.float32)
    true, predicted = one_hot[labels], one_hot[probabilities.argmax(axis=1)]
    totals = resampled_sums(np.hstack([true * predicted, true, predicted]), units)
    return _summarise(*np.split(totals, 3, axis=1))


def resampled_sums(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Column sums over the rows of units that are drawn with replacement."""
    _, unit_of_row = np.unique(units, return_inverse=True)
    count = unit_of_row.max() + 1
    by_unit = np.zeros((count, values.shape[1]), np.float32)
    np.add.at(by_unit, unit_of_row, values)
    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(RESAMPLES))
    return np.array([np.bincount(d, minlength=count).astype(np.float32) @ by_unit for d in draws])


def _summarise(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Like scikit-learn, average over the classes that occur in the labels or the predictions."""
    occurring = np.count_nonzero(true + predicted, axis=-1)
    macro = per_class(hits, true, predicted)
    return {"accuracy": hits.sum(axis=-1) / true.sum(axis=-1)} | {
        f"macro_{name}": macro[name].sum(axis=-1) / occurring
        for name in ("f1", "precision", "recall")
    }


def _ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    return np.where(denominator > 0, numerator / np.maximum(denominator, 1), 0.0)
