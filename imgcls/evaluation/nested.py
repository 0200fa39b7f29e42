"""The score of the whole search in nested cross-validation, where a test split is too small."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imgcls.data.split import Split
from imgcls.evaluation.intervals import scores_with_intervals

# Folds share their training photos, and the saved model has its own luck. Neither shows in a
# bootstrap of the predictions, which in simulation then covers only 90%.
WIDENING = 1.15


def nested_scores(
    predictions: Mapping[str, Mapping[str, np.ndarray]], split: Split
) -> dict[str, Any] | None:
    """From the candidates' predictions, best first. A fold's come from the one the others chose."""
    entered = {name: arrays for name, arrays in predictions.items() if "nested" in arrays}
    if not entered or not len(rows := next(iter(entered.values()))["nested_rows"]):
        return None
    entered = {name: a for name, a in entered.items() if np.array_equal(a["nested_rows"], rows)}
    chosen = np.argmax([arrays["nested_merits"] for arrays in entered.values()], axis=0)
    given = np.stack([arrays["nested"] for arrays in entered.values()])[chosen, range(len(rows))]
    found = scores_with_intervals(split.labels[rows], given, split.units[rows])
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
