"""Linear models, KNN, forests and SVMs on a feature matrix. A grid takes as few fits as it can."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from imgcls.errors import ImgclsError
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.targets import Targets
from imgcls.targets.contract import varies
from imgcls.targets.metrics import balanced_weights

Params = dict[str, Any]
Grid = Mapping[str, Sequence[Any]]

LINEAR_STEPS = 20  # for each C; ten times as many gain nothing on held-out photos
VOTE_FLOOR = 1e-3  # no class is impossible for want of a vote
ABSENT_LOGIT = -1e4  # for a class that training never saw


@dataclass(frozen=True)
class Projection:
    """Centres features and scales them to a total variance of one; then optionally PCA."""

    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray | None = None

    @classmethod
    def fit(cls, features: np.ndarray, each_feature: bool) -> "Projection":
        variance = features.var(axis=0, dtype=np.float32) + 1e-6
        scale = np.sqrt(variance * len(variance) if each_feature else variance.sum(keepdims=True))
        return cls(features.mean(axis=0, dtype=np.float32), scale)

    def with_pca(self, features: np.ndarray) -> "Projection":
        """All components at once: every smaller PCA is a slice of this one."""
        solver = "covariance_eigh" if len(features) >= features.shape[1] else "full"
        return replace(self, components=PCA(svd_solver=solver).fit(self(features)).components_)

    def sliced(self, size: int | None) -> "Projection":
        keep = None if size is None or self.components is None else self.components[:size].copy()
        return replace(self, components=keep)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = np.asarray(features, np.float32) - self.mean
        scaled /= self.scale
        return scaled if self.components is None else scaled @ self.components.T


@dataclass(frozen=True)
class FittedEstimator:
    projection: Projection
    estimator: Any
    classes: int
    kernel: str | None = None
    support: np.ndarray | None = None

    def logits(self, features: np.ndarray) -> np.ndarray:
        inputs = self.projection(features)
        if self.kernel is None or self.support is None:
            return _vote_logits(self.estimator.predict_proba(inputs), self.estimator, self.classes)
        kernel = np.zeros((len(inputs), self.estimator.shape_fit_[0]))
        products = inputs @ self.support.T
        kernel[:, self.estimator.support_] = _kernel(self.kernel, products, inputs, self.support)
        return _svm_logits(self.estimator, kernel, self.classes)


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
        return FittedEstimator(projection, _knn(params["k"]).fit(x, y), classes)
    if family == "forest":
        forest = _forest(params["trees"], seed).set_params(n_jobs=-1).fit(x, y)
        return FittedEstimator(projection, forest.set_params(n_jobs=None), classes)
    svm = _svm(params["C"]).fit(_kernel(params["kernel"], x @ x.T, x, x), y)
    return FittedEstimator(projection, svm, classes, params["kernel"], x[svm.support_])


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
        knn = _knn(max(sizes)).fit(x, y)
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
            kernel, val_kernel = _kernel(name, products, x, x), _kernel(name, val_products, val, x)
            for penalty in grid["C"]:
                svm = _svm(penalty).fit(kernel, y)
                yield {"kernel": name, "C": penalty}, _svm_logits(svm, val_kernel, classes)


def _knn(k: int) -> KNeighborsClassifier:
    return KNeighborsClassifier(k, algorithm="brute")


def _forest(trees: int, seed: int) -> RandomForestClassifier:
    return RandomForestClassifier(trees, class_weight="balanced", random_state=seed)


def _svm(penalty: float) -> SVC:
    return SVC(C=penalty, kernel="precomputed", class_weight="balanced")


def _kernel(name: str, products: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """scikit-learn's kernels with gamma 1, which suits features of total variance one."""
    match name:
        case "linear":
            values = products
        case "poly":
            values = products * products * products
        case "sigmoid":
            values = np.tanh(products)
        case "rbf":
            values = np.exp(2 * products - (a * a).sum(axis=1)[:, None] - (b * b).sum(axis=1))
        case _:
            raise ImgclsError(f"Kernel {name!r} is not linear, poly, rbf or sigmoid.")
    return values.astype(np.float64)


def _vote_logits(shares: np.ndarray, estimator: Any, classes: int) -> np.ndarray:
    return _widen(np.log(shares + VOTE_FLOOR), estimator, classes)


def _svm_logits(svm: SVC, kernel: np.ndarray, classes: int) -> np.ndarray:
    """Margins serve as logits; calibration makes them probabilities."""
    margins = svm.decision_function(kernel)
    return _widen(np.c_[-margins, margins] / 2 if margins.ndim == 1 else margins, svm, classes)


def _widen(logits: np.ndarray, estimator: Any, classes: int) -> np.ndarray:
    every_class = np.full((len(logits), classes), ABSENT_LOGIT, np.float32)
    every_class[:, estimator.classes_] = logits
    return every_class
