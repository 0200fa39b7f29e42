"""A review threshold that finds a given share of a class."""

import math
from typing import Any

import numpy as np
from scipy.special import bdtr

from imgcls.errors import ImgclsError
from imgcls.targets.intervals import share_interval

RISK = 0.05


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
        found = flagged[positive]
        ends = share_interval(found, units[positive])
        result |= {"test_recall": float(found.mean()), "test_recall_interval": ends}
    return result
