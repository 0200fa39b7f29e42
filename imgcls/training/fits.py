"""The work of one estimator trial: a whole grid, scored on one fold of a shared matrix."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from imgcls.errors import describe
from imgcls.hardware import cores
from imgcls.study import Estimator
from imgcls.targets import Targets
from imgcls.targets.contract import varies


@dataclass(frozen=True, kw_only=True)
class Matrix:
    scaled: np.ndarray
    """Shaped (views, photos, features). The first view is plain, and any other augmented."""
    rotated: np.ndarray | None
    """The same after PCA, of which every smaller PCA is a slice."""
    labels: np.ndarray
    targets: Targets
    folds: np.ndarray
    units: np.ndarray
    learnable: np.ndarray


@dataclass(frozen=True)
class Scored:
    fit: Any
    grid: list[tuple[dict[str, Any], np.ndarray]] = field(default_factory=list)
    """Each setting, with its logits for the fold. Empty if the fit was left out or failed."""
    seconds: float = 0
    error: str | None = None
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    def logits(self, setting: int) -> np.ndarray:
        """KNN leaves out each k that a fold has too few photos for."""
        return self.grid[min(setting, len(self.grid) - 1)][1]


class Fittable(Protocol):
    @property
    def name(self) -> str: ...

    def run(self, shared: Any, /) -> Scored: ...


@dataclass(frozen=True)
class Fit:
    estimator: Estimator
    components: int | None
    fold: int
    seed: int
    start_by: float
    second_fold: int = -1
    """Held out as well."""

    @property
    def name(self) -> str:
        return f"fold{self.fold}-pca{self.components or 0}"

    def run(self, matrix: Matrix) -> Scored:
        from imgcls.models.estimators import score_grid
        from imgcls.models.fitted import Projection

        held, started = np.isin(matrix.folds, (self.fold, self.second_fold)), time.time()
        kept = matrix.learnable & ~held
        if started > self.start_by or not varies(matrix.labels[kept]):
            return Scored(self)
        views = matrix.scaled if matrix.rotated is None or not self.components else matrix.rotated
        views = views[:, :, : self.components]
        x, y = (
            views[:, kept].reshape(-1, views.shape[2]),
            np.concatenate([matrix.labels[kept]] * len(views)),
        )
        asked = views[0, held]
        if self.estimator.features.backbone and not self.components:
            # Scales that knew the held-out photos would shrink just what is special about them.
            x, asked = map(Projection.fit(x, each_feature=True), (x, asked))
        family, grid = self.estimator.family, self.estimator.grid
        try:
            found = list(score_grid(family, grid, x, y, asked, matrix.targets, self.seed))
        except Exception as error:
            return Scored(self, error=describe(error))
        return Scored(self, found, time.time() - started)


def run_in_threads(fits: Sequence[Fittable], shared: Any) -> list[Scored]:
    # NumPy's and SciPy's own pools would fight, at five times the cost.
    with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(lambda fit: fit.run(shared), fits))
