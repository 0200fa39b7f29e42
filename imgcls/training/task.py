"""What all trials of one network share. It imports no torch, so light processes can pass it on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgcls.data.shards import Shard
from imgcls.study import Network
from imgcls.targets import Targets
from imgcls.trials import TrialStore


@dataclass(frozen=True, kw_only=True)
class Task:
    network: Network
    targets: Targets
    train_labels: np.ndarray
    val_labels: np.ndarray
    val_parts: np.ndarray
    store: TrialStore
    seed: int = 0
    validation_seconds: float = 0
    """The planner's estimate, until one has been timed."""
    embedding_width: int = 0
    """Set when only the head trains, on a frozen backbone's cached embeddings."""
    pretrained: str | None = None
    """Where the weights lie of a backbone that is fine-tuned."""
    initial_head: dict[str, np.ndarray] | None = None
    replayed_losses: Sequence[float] = ()
    """A refit has nothing held out, so its schedule follows those of the trial that it repeats."""


@dataclass(frozen=True)
class Pixels:
    train: Sequence[Shard]
    val: Sequence[Shard]


@dataclass(frozen=True)
class Encoded:
    """The outputs of a backbone's frozen part."""

    views: np.ndarray
    val: np.ndarray


Inputs = Pixels | Encoded
