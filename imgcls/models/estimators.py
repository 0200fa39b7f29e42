"""Linear models, KNN, forests and SVMs on a feature matrix. A grid takes as few fits as it can."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.fitted import (
    ABSENT_LOGIT,
    FittedEstimator,
    Projection,
    forest_arrays,
    kernel,
    knn_arrays,
    svm_arrays,
    vote_logits,
    widen,
)
from imgcls.targets import Targets
from imgcls.targets.contract import varies
from imgcls.targets.metrics import balanced_weights

Params = dict[str, Any]
Grid = Mapping[str, Sequence[Any]]

LINEAR_STEPS = 20  # for each C; ten times as many gain nothing on held-out photos


def fit_estimator(
    family: str,
    params: Params,
    projection: Projection,
    features: np.ndarray,
    y: np.ndarray,
    classes: int,
    seed: int,
) -> FittedEstimator:
    x = projection(features)
    if family == "knn":
        arrays = knn_arrays(x, y)
    elif family == "forest":
        forest = _forest(params["trees"], seed).set_params(n_jobs=-1).fit(x, y)
        arrays = forest_arrays(forest.classes_, [tree.tree_ for tree in forest.estimators_])
    else:
        svm = _svm(params["C"]).fit(kernel(params["kernel"], x @ x.T, x, x), y)
        arrays = svm_arrays(svm, x[svm.support_])
    return FittedEstimator(projection, params | {"family": family}, arrays, classes)


def linear_path(
    penalties: Sequence[float], x: np.ndarray, y: np.ndarray, targets: Targets
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each C with its weights and biases."""
    paths = (_path(sorted(penalties), x, *problem) for problem in targets.problems(y))
    for penalty, *solutions in zip(sorted(penalties), *paths, strict=True):
        weights, biases = zip(*solutions, strict=True)
        yield penalty, targets.joined(weights), targets.joined(biases)


def _path(
    penalties: Sequence[float], x: np.ndarray, y: np.ndarray, classes: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A fit starts from the last, and so takes few steps."""
    model, present = LogisticRegression(max_iter=LINEAR_STEPS, warm_start=True), np.unique(y)
    for penalty in penalties:
        weights = np.zeros((classes, x.shape[1]), np.float32)
        biases = np.full(classes, ABSENT_LOGIT, np.float32)
        biases[present] = 0
        if varies(y):
            model.set_params(alpha=1 / penalty).fit(x, y, balanced_weights(y, classes)[y])
            weight, bias = model.coef_, model.intercept_
            if len(weight) == 1:
                weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
            weights[present], biases[present] = weight, bias
        yield weights, biases


def fit_linear(
    penalties: Sequence[float],
    projection: Projection,
    features: np.ndarray,
    y: np.ndarray,
    targets: Targets,
) -> dict[str, np.ndarray]:
    """With the largest C, as a dense layer for raw features: the projection is folded in."""
    with threadpool_limits(1):  # NumPy's and SciPy's pools would fight
        *_, (_, weight, bias) = linear_path(penalties, projection(features), y, targets)
    weight = weight if projection.components is None else weight @ projection.components
    weight = (weight / projection.scale).astype(np.float32)
    return {WEIGHT: weight, BIAS: bias - weight @ projection.mean}


def score_grid(
    family: str,
    grid: Grid,
    x: np.ndarray,
    y: np.ndarray,
    val: np.ndarray,
    targets: Targets,
    seed: int,
) -> Iterator[tuple[Params, np.ndarray]]:
    """The logits of `val` for every point of the grid."""
    classes = len(targets.classes)
    if family == "linear":
        for penalty, weight, bias in linear_path(grid["C"], x, y, targets):
            yield {"C": penalty}, val @ weight.T + bias
    elif family == "knn":
        sizes = [k for k in grid["k"] if k <= len(x)] or [len(x)]
        knn = KNeighborsClassifier(max(sizes), algorithm="brute").fit(x, y)
        neighbours = y[knn.kneighbors(val, return_distance=False)]
        votes = np.cumsum(neighbours[:, :, None] == knn.classes_, axis=1)
        for k in sizes:
            yield {"k": k}, _vote_logits(votes[:, k - 1] / k, knn, classes)
    elif family == "forest":
        forest = _forest(max(grid["trees"]), seed).fit(x, y)
        val = np.ascontiguousarray(val)
        votes = np.cumsum([tree.predict_proba(val) for tree in forest.estimators_], axis=0)
        for trees in grid["trees"]:
            yield {"trees": trees}, _vote_logits(votes[trees - 1] / trees, forest, classes)
    else:
        # One matrix product serves every kernel and C; libsvm would redo it pair by pair.
        products, val_products = x @ x.T, val @ x.T
        for name in grid["kernel"]:
            taught, asked = kernel(name, products, x, x), kernel(name, val_products, val, x)
            for penalty in grid["C"]:
                svm = _svm(penalty).fit(taught, y)
                yield {"kernel": name, "C": penalty}, _svm_logits(svm, asked, classes)


def _forest(trees: int, seed: int) -> RandomForestClassifier:
    return RandomForestClassifier(trees, class_weight="balanced", random_state=seed)


def _svm(penalty: float) -> SVC:
    return SVC(C=penalty, kernel="precomputed", class_weight="balanced")


def _vote_logits(shares: np.ndarray, estimator: Any, classes: int) -> np.ndarray:
    return widen(vote_logits(shares), estimator.classes_, classes)


def _svm_logits(svm: SVC, similarity: np.ndarray, classes: int) -> np.ndarray:
    """Margins serve as logits; calibration makes them probabilities."""
    margins = svm.decision_function(similarity)
    both = np.c_[-margins, margins] / 2 if margins.ndim == 1 else margins
    return widen(both, svm.classes_, classes)
