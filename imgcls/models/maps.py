"""From the logits of a photo's cells to each class's map."""

import math

import numpy as np

STRONGEST = 6  # cells, whose mean logit speaks for a photo
DEFECT_CELLS = 10
CERTAIN = 20.0  # a logit


def cell_shift(strongest: int | None, patches: int) -> float:
    """Log-sum-exp pooling spreads a defect's few cells over all, so it learns higher logits."""
    return 0.0 if strongest else math.log(min(DEFECT_CELLS / patches, 1))


def shown_classes(classes: int, background: int | None) -> list[int]:
    return [index for index in range(classes) if index != background]


def against_rival(cells: np.ndarray, background: int | None) -> np.ndarray:
    """Each shown class's logits, less those of the photo's background or else its runner-up.

    Takes (photos, rows, columns, classes). A head learns only from each class's strongest cells,
    so two classes' logits in one dull cell say nothing of which is there.
    """
    flat = cells.reshape(len(cells), -1, cells.shape[-1])
    pooled = np.sort(flat, axis=1)[:, -STRONGEST:].mean(axis=1)
    rival = np.sort(pooled)[:, -2] if background is None else pooled[:, background]
    return cells[..., shown_classes(cells.shape[-1], background)] - rival[:, None, None, None]


def map_probabilities(odds: np.ndarray) -> np.ndarray:
    """The classes share each cell with their rival, whose logit is zero."""
    top = odds.max(axis=-1, keepdims=True).clip(0)
    weights = np.exp(odds - top)
    return weights / (weights.sum(axis=-1, keepdims=True) + np.exp(-top))
