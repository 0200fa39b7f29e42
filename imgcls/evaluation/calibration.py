"""What is fitted on held-out predictions: the temperature and the recall threshold."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import bdtr

from imgcls.errors import ImgclsError
from imgcls.evaluation.intervals import intervals
from imgcls.evaluation.metrics import softmax

RISK = 0.05


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """One divisor for all logits, so no prediction changes."""
    rows = np.arange(len(labels))
    is_label = np.eye(logits.shape[1], dtype=bool)[labels]
    runner_up = np.where(is_label, -np.inf, logits).argmax(axis=1)
    # As in Platt scaling, a little doubt keeps a faultless validation split from giving certainty.
    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        log_p = np.log(softmax(logits / math.exp(log_temperature)).clip(1e-300))
        return -((1 - doubt) * log_p[rows, labels] + doubt * log_p[rows, runner_up]).mean()

    return math.exp(minimize_scalar(loss, bounds=(-3, 5), method="bounded").x)


def calibrated(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return logits / np.float32(fit_temperature(logits, labels))


def positives_needed(target: float) -> int:
    return math.ceil(math.log(RISK) / math.log(target))


def allowed_misses(name: str, positives: int, target: float) -> int:
    """The most validation misses for which recall's 95% lower confidence bound reaches `target`."""
    safe = bdtr(np.arange(positives), positives, 1 - target) <= RISK
    if not safe.any():
        needed = positives_needed(target)
        raise ImgclsError(
            f"--recall {name}={target} needs {needed} validation photos of {name!r} and there are "
            f"{positives}: add photos or lower the target."
        )
    return int(safe.sum()) - 1


def recall_threshold(name: str, target: float, positive_scores: np.ndarray) -> float:
    return float(np.sort(positive_scores)[allowed_misses(name, len(positive_scores), target)])


def recall_on_test(flagged: np.ndarray, positive: np.ndarray, units: np.ndarray) -> dict[str, Any]:
    result: dict[str, Any] = {"review_share": float(flagged.mean())}
    if positive.any():
        found = flagged[positive].astype(int)
        ends = intervals(np.ones_like(found), found, 2, units[positive])["accuracy"]
        result |= {"test_recall": float(found.mean()), "test_recall_interval": ends}
    return result
