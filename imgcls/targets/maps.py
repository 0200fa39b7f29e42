"""What all maps share."""

import math

STRONGEST = 6  # cells, whose mean logit speaks for a photo
DEFECT_CELLS = 10
CERTAIN = 20.0  # a logit


def cell_shift(strongest: int | None, patches: int) -> float:
    """Log-sum-exp pooling spreads a defect's few cells over all, so it learns higher logits."""
    return 0.0 if strongest else math.log(min(DEFECT_CELLS / patches, 1))


def shown_classes(classes: int, background: int | None) -> list[int]:
    return [index for index in range(classes) if index != background]
