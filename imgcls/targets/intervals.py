"""95% intervals that hold with few groups and rare classes.

Each draw gives every group a random weight (a Bayesian bootstrap), so no draw lacks a class. But
weights cannot show a mistake that was not made. So, as in the Clopper-Pearson interval, the lower
end supposes one more group's mistakes and the upper end one more group's hits, each in the class
where that matters most.
"""

import numpy as np

from imgcls.targets.metrics import average_precisions, sparse_counts, summarise

DRAWS = 2000
WEIGHTS_AT_ONCE = 2**22
TAIL = 0.025
EXTRA_WEIGHT = -np.log((np.arange(DRAWS) + 0.5) / DRAWS)  # the supposed group's, in each draw
PRECISION_DRAWS = 500  # each ranks every photo again


def intervals(
    counts: np.ndarray, taken_for: np.ndarray, is_constant: bool = False
) -> dict[str, list[float]]:
    """From `counts_by_unit`. `taken_for` says which classes each one's further misses go to."""
    total, draws = counts.sum(axis=0), drawn(counts)
    if len(counts) < 2 or not (present := total[1] > 0).any():
        return {name: [0.0, 1.0] for name in summarise(total)}
    weight, own = EXTRA_WEIGHT[:, None, None] * (not is_constant), np.eye(len(taken_for))
    found, true = counts[:, 0], counts[:, 1]
    misses = _clump(true - found, true)[:, None, None] * np.stack([0 * own, own, taken_for], axis=1)
    hits = _clump(found, true)[:, None, None] * np.stack([own] * 3, axis=1)
    result: dict[str, list[float]] = {}
    for extra, choose, tail in ((misses, np.argmin, TAIL), (hits, np.argmax, 1 - TAIL)):
        for name, outcomes in summarise(total + extra[present]).items():
            supposed = summarise(draws + weight * extra[present][choose(outcomes)])[name]
            result.setdefault(name, []).append(float(np.quantile(supposed, tail)))
    # With few photos to a class, F1 falls short of its true value, and the draws again of F1.
    for name, values in summarise(draws).items():
        shortfall = max(0, float(summarise(total)[name] - values.mean()))
        result[name][1] = min(1.0, result[name][1] + 2 * shortfall)
    return result


def share_interval(is_right: np.ndarray, units: np.ndarray) -> list[float]:
    counts = counts_by_unit(np.ones((len(units), 1), bool), is_right[:, None], units)
    return intervals(counts, np.zeros((1, 1)))["accuracy"]


def precision_interval(
    truth: np.ndarray, probabilities: np.ndarray, units: np.ndarray, is_constant: bool
) -> list[float]:
    """Of mean average precision. The supposed group's photos rank last, or else first."""
    is_present = truth.any(axis=0)
    truth, probabilities = truth[:, is_present], probabilities[:, is_present]
    true = counts_by_unit(truth, truth, units)[:, 1]
    if len(true) < 2 or not is_present.any():
        return [0.0, 1.0]
    weights = np.random.default_rng(0).standard_exponential(
        (PRECISION_DRAWS, len(true)), np.float32
    )
    precisions, positives = average_precisions(truth, probabilities, units, weights)
    extra = EXTRA_WEIGHT[:: DRAWS // PRECISION_DRAWS, None] * _clump(true, true) * (not is_constant)
    ends = []
    for precision, choose, tail in ((0, np.argmin, TAIL), (1, np.argmax, 1 - TAIL)):
        changes = (precision - precisions) * extra / (positives + extra)
        supposed = precisions.sum(axis=1) + changes[:, choose(changes.mean(axis=0))]
        ends.append(float(np.quantile(supposed, tail)) / truth.shape[1])
    return ends


def counts_by_unit(truth: np.ndarray, given: np.ndarray, units: np.ndarray) -> np.ndarray:
    """From (photos, classes) to (units, 3, classes): hits, true and predicted."""
    numbers, unit = np.unique(units, return_inverse=True)
    members = sparse_counts(unit, np.arange(len(unit)), (len(numbers), len(unit)))
    return np.stack([members @ part for part in (truth * given, truth, given)], axis=1)


def drawn(counts: np.ndarray) -> np.ndarray:
    random, flat = np.random.default_rng(0), counts.reshape(len(counts), -1)
    step, sums = WEIGHTS_AT_ONCE // DRAWS, np.zeros((DRAWS, flat.shape[1]))
    for part in (flat[start : start + step] for start in range(0, len(flat), step)):
        sums += random.standard_exponential((DRAWS, len(part)), np.float32) @ part
    return sums.reshape(DRAWS, *counts.shape[1:])


def _clump(events: np.ndarray, true: np.ndarray) -> np.ndarray:
    """How many come together: a whole group's worth, until the data shows that fewer do."""
    group_size = true.sum(axis=0) / np.count_nonzero(true, axis=0).clip(1)
    return (group_size + (events**2).sum(axis=0)) / (1 + events.sum(axis=0))
