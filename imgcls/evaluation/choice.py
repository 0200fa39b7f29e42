"""Choosing among settings or epochs without flattering the choice.

The best of many tries scores better on the photos that chose it than on new ones. So the photos are
cut into parts, and each part's predictions come from the try that the other parts like best.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from imgcls.targets import Targets
from imgcls.targets.metrics import rank

PARTS = 4
WORTH_WAITING = 0.005  # the gain in merit for which a clearly slower model is preferred
BLOCKS = 100  # of whole groups, for the jackknife
CLEAR_LEAD = 2  # standard errors


@dataclass(frozen=True)
class Gap:
    lead: float
    error: float

    @classmethod
    def of(cls, leads: Callable[[np.ndarray, np.ndarray], np.ndarray], units: np.ndarray) -> "Gap":
        """`leads` takes each photo's block, and gives one for each row of the blocks' weights."""
        blocks = np.unique(units, return_inverse=True)[1] % BLOCKS
        count = blocks.max() + 1
        weights = 1 - np.eye(1 + count, count, -1)  # all blocks, and then without each
        lead, *without_each = leads(blocks, weights).tolist()
        error = np.std(without_each) * (count - 1) ** 0.5 if count > 1 else 1 / len(units) ** 0.5
        return cls(lead, float(error))


def parts_of(units: np.ndarray) -> np.ndarray:
    """Groups stay whole, unless there is only one."""
    numbers = np.unique(units, return_inverse=True)[1]
    return (numbers if numbers.any() else np.arange(len(units))) % PARTS


@dataclass(frozen=True)
class BlindChoice:
    parts: np.ndarray
    logits: np.ndarray
    merits: np.ndarray
    """For each part, how the try behind its logits ranks on the other parts."""

    @classmethod
    def of(
        cls, targets: Targets, labels: np.ndarray, logits: np.ndarray, parts: np.ndarray
    ) -> "BlindChoice":
        probabilities, merits = targets.probabilities(logits), np.zeros(PARTS)
        for part in range(PARTS):
            if (others := parts != part).any():
                score, gain = rank(targets.scores(labels[others], probabilities[others]))
                merits[part] = score + 1e-6 * gain
        return cls(parts, logits, merits)

    @classmethod
    def best(cls, tries: Iterable["BlindChoice"]) -> "BlindChoice":
        best, *others = tries
        for other in others:
            wins = (other.merits > best.merits)[best.parts, None]
            logits = np.where(wins, other.logits, best.logits)
            best = cls(best.parts, logits, np.maximum(best.merits, other.merits))
        return best

    @classmethod
    def from_bytes(cls, content: bytes) -> "BlindChoice":
        return cls(**safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in vars(self).items()})
