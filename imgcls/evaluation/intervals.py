"""95% intervals that hold with few groups and rare classes.

Each draw gives every group a random weight (a Bayesian bootstrap), so no draw lacks a class. But
weights cannot show a mistake that was not made. So, as in the Clopper-Pearson interval, the lower
end supposes one more group's mistakes and the upper end one more group's hits, each in the class
where that matters most.
"""

from typing import Any

import numpy as np

from imgcls.evaluation.metrics import confusion_matrix, scores, summarise

DRAWS = 2000
WEIGHTS_AT_ONCE = 2**22
TAIL = 0.025


def scores_with_intervals(
    labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray
) -> dict[str, Any]:
    result: dict[str, Any] = scores(labels, probabilities)
    predicted, classes = probabilities.argmax(axis=1), probabilities.shape[1]
    # A baseline gives every photo one answer, so no other outcome is possible.
    is_constant = len(set(labels.tolist())) > 1 and bool((probabilities == probabilities[0]).all())
    for name, ends in intervals(labels, predicted, classes, units, is_constant).items():
        result[f"{name}_interval"] = [min(ends[0], result[name]), max(ends[1], result[name])]
    return result


def intervals(
    labels: np.ndarray,
    predicted: np.ndarray,
    classes: int,
    units: np.ndarray,
    is_constant: bool = False,
) -> dict[str, list[float]]:
    counts = _counts_by_unit(labels, predicted, classes, units)
    total, draws = counts.sum(axis=0), _draw(counts)
    if len(counts) < 2:
        return {name: [0.0, 1.0] for name in summarise(total)}
    present = total[1] > 0
    weight = -np.log((np.arange(DRAWS) + 0.5) / DRAWS)[:, None, None] * (not is_constant)
    misses, hits = _one_more_group(counts, confusion_matrix(labels, predicted, classes))
    result: dict[str, list[float]] = {}
    for extra, choose, tail in ((misses, np.argmin, TAIL), (hits, np.argmax, 1 - TAIL)):
        for name, outcomes in summarise(total + extra[present]).items():
            supposed = summarise(draws + weight * extra[present][choose(outcomes)])[name]
            result.setdefault(name, []).append(float(np.quantile(supposed, tail)))
    # With few photos to a class, F1 falls short of its true value, and the draws again of F1.
    for name, drawn in summarise(draws).items():
        shortfall = max(0, float(summarise(total)[name] - drawn.mean()))
        result[name][1] = min(1.0, result[name][1] + 2 * shortfall)
    return result


def resampled(
    labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray
) -> dict[str, np.ndarray]:
    """Each score in each draw. All models get the same weights, so differences are paired."""
    predicted, classes = probabilities.argmax(axis=1), probabilities.shape[1]
    return summarise(_draw(_counts_by_unit(labels, predicted, classes, units)))


def _counts_by_unit(
    labels: np.ndarray, predicted: np.ndarray, classes: int, units: np.ndarray
) -> np.ndarray:
    """Shaped (units, 3, classes): hits, true and predicted."""
    _, unit = np.unique(units, return_inverse=True)
    counts = np.zeros((unit.max() + 1, 3, classes), np.float32)
    np.add.at(counts[:, 0], (unit, labels), labels == predicted)
    np.add.at(counts[:, 1], (unit, labels), 1)
    np.add.at(counts[:, 2], (unit, predicted), 1)
    return counts


def _draw(counts: np.ndarray) -> np.ndarray:
    random, flat = np.random.default_rng(0), counts.reshape(len(counts), -1)
    step, sums = WEIGHTS_AT_ONCE // DRAWS, np.zeros((DRAWS, flat.shape[1]))
    for part in (flat[start : start + step] for start in range(0, len(flat), step)):
        sums += random.standard_exponential((DRAWS, len(part)), np.float32) @ part
    return sums.reshape(DRAWS, *counts.shape[1:])


def _one_more_group(counts: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the counts of one more group's mistakes in it, and of one more's hits."""
    hits, true = counts[:, 0], counts[:, 1]
    group_size = true.sum(axis=0) / np.count_nonzero(true, axis=0).clip(1)

    def clump(events: np.ndarray) -> np.ndarray:
        """How many come together: a whole group's worth, until the data shows that fewer do."""
        return ((group_size + (events**2).sum(axis=0)) / (1 + events.sum(axis=0)))[:, None, None]

    own = np.eye(len(matrix))
    # Mistakes go where they have gone, and once to the rarest other class.
    sizes = np.where(matrix.sum(axis=1) > 0, matrix.sum(axis=1), matrix.sum())
    taken_for = matrix * (1 - own) + own[(sizes + own * 2 * matrix.sum()).argmin(axis=1)]
    taken_for /= taken_for.sum(axis=1, keepdims=True)
    missed = clump(true - hits) * np.stack([0 * own, own, taken_for], axis=1)
    return missed, clump(hits) * np.stack([own] * 3, axis=1)
