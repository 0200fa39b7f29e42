"""What the search needs of a candidate: its offers, held-out predictions, and a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from imgcls.bench import Bench
from imgcls.evaluation.nested import Nested
from imgcls.models.architecture import Architecture
from imgcls.models.fitted import FittedEstimator
from imgcls.models.transformers import transformer_of
from imgcls.planning.offers import Offer, Step
from imgcls.trials import Trial

FAMILIAR_PHOTOS = 512  # whose features a model keeps


@dataclass(frozen=True, kw_only=True)
class Trained:
    architecture: Architecture
    weights: dict[str, np.ndarray]
    estimator: FittedEstimator | None = None
    estimator_params: dict[str, Any] | None = None
    rows: np.ndarray
    """The photos that it trained on."""
    train_features: np.ndarray
    val_features: np.ndarray
    """Of samples, to tell familiar photos from strange ones."""
    test_logits: np.ndarray
    """For `Split.scored`."""
    is_int8: bool = False
    """Of the encoder behind its features and logits."""
    feature_store: str | None = None
    """Where in the cache its photos' features lie, if its encoder is frozen."""
    seconds_after_net: float = 0
    """For each photo that is predicted."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    rows: np.ndarray
    logits: np.ndarray
    """For the sorted `rows`, each from a model that neither saw its group nor was chosen on it."""
    trial: Trial
    params: dict[str, Any] = field(default_factory=dict)
    """Beside the trial's."""
    shortened: str | None = None
    fit: Callable[[Step], Trained]
    """Gives the model, on all the labels that the step allows."""
    refit: Offer | None = None
    """If `fit` on all labels takes a step of its own."""
    architecture: Architecture | None = None
    """Set if its logits can be averaged with another's, by scaling its heads."""
    nested: Callable[[], Nested | None] = lambda: None
    """If it is cheap to fit again on other folds. Asked for only where the test split is thin."""
    at_random: Callable[[], tuple[np.ndarray, np.ndarray] | None] = lambda: None
    """Rows, and its logits for them if folds took no heed of groups."""


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    def offers(self, bench: Bench) -> list[Offer]:
        """The ways in which it could run, or do better than it has, best first."""

    def search(self, bench: Bench, step: Step) -> Finding: ...


SAMPLED = "trained on"


def sample_note(used: int, available: int) -> str | None:
    return f"{SAMPLED} {used:,} of {available:,} photos" if used < available else None


def encoder_params(architecture: Architecture) -> dict[str, Any]:
    shape = transformer_of(architecture)
    return {"image_size": architecture.size} | ({"blocks": shape.blocks} if shape else {})
