"""What all trials of one network share. It imports no torch, so light processes can pass it on."""

from dataclasses import dataclass

import numpy as np

from imgcls.study import Network
from imgcls.trials import TrialStore


@dataclass(frozen=True, kw_only=True)
class Task:
    network: Network
    classes: int
    train_labels: np.ndarray
    val_labels: np.ndarray
    store: TrialStore
    seed: int = 0
    embedding_width: int = 0
    """Set when only the head trains, on a frozen backbone's cached embeddings."""
    pretrained: str | None = None
    """Where the weights lie of a backbone that is fine-tuned."""
    initial_head: dict[str, np.ndarray] | None = None
