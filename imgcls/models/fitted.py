"""A fitted KNN, forest or SVM as plain arrays. scikit-learn's own objects outlive no upgrade."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgcls.errors import ImgclsError

type Arrays = dict[str, np.ndarray]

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
        from sklearn.decomposition import PCA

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
    params: dict[str, Any]
    """With its `family`."""
    arrays: Arrays
    """`present` numbers the classes that it learnt, and the rest depend on the family."""
    classes: int

    def logits(self, features: np.ndarray) -> np.ndarray:
        family = {"knn": self._knn, "forest": self._forest, "svm": self._svm}[self.params["family"]]
        return widen(family(self.projection(features)), self.arrays["present"], self.classes)

    def _knn(self, x: np.ndarray) -> np.ndarray:
        known, k = self.arrays["support"].astype(np.float64), self.params["k"]
        distances = np.square(known).sum(axis=1) - 2 * x @ known.T
        nearest = self.arrays["labels"][distances.argsort(axis=1, kind="stable")[:, :k]]
        return vote_logits((nearest[:, :, None] == self.arrays["present"]).mean(axis=1))

    def _forest(self, x: np.ndarray) -> np.ndarray:
        tree, photos = self.arrays, np.arange(len(x))[:, None]
        nodes = np.tile(tree["roots"], (len(x), 1))
        for _ in tree["children"]:  # no path is longer, unless the file is damaged
            goes_right = x[photos, tree["features"][nodes]] > tree["thresholds"][nodes]
            nodes, before = tree["children"][nodes, goes_right.astype(int)], nodes
            if (nodes == before).all():
                break
        return vote_logits(tree["shares"][nodes].mean(axis=1))

    def _svm(self, x: np.ndarray) -> np.ndarray:
        """A vote for each duel that a class wins, and its summed margins to break ties."""
        support, counts = self.arrays["support"], self.arrays["counts"]
        similarity = kernel(self.params["kernel"], x @ support.T, x, support)
        ends = counts.cumsum()[:-1]
        parts = zip(
            *(np.split(each, ends, axis=1) for each in (similarity, self.arrays["duals"])),
            strict=True,
        )
        pulls = np.stack([near @ duals.T for near, duals in parts], axis=1)
        first, second = np.triu_indices(len(counts), 1)
        duels = pulls[:, first, second - 1] + pulls[:, second, first] + self.arrays["intercepts"]
        if len(counts) == 2:
            return np.c_[-duels, duels] / 2
        firsts, seconds = np.eye(len(counts))[first], np.eye(len(counts))[second]
        margins = duels @ (firsts - seconds)
        return (duels >= 0) @ firsts + (duels < 0) @ seconds + margins / (3 * (abs(margins) + 1))


def knn_arrays(x: np.ndarray, y: np.ndarray) -> Arrays:
    return {"present": np.unique(y), "support": x, "labels": y}


def svm_arrays(svm: Any, support: np.ndarray) -> Arrays:
    found = {"counts": svm.n_support_, "duals": svm.dual_coef_, "intercepts": svm.intercept_}
    return {"present": svm.classes_, "support": support, **found}


def forest_arrays(present: np.ndarray, trees: Sequence[Any]) -> Arrays:
    """All trees' nodes in one list, in which a leaf is its own child."""
    sizes = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    names = ("children_left", "children_right", "feature", "threshold", "value")
    left, right, features, thresholds, values = (
        np.concatenate([getattr(tree, name) for tree in trees]) for name in names
    )
    children = np.c_[left, right] + np.repeat(roots, sizes)[:, None]
    children[left < 0] = np.flatnonzero(left < 0)[:, None]
    return {
        "present": present,
        "roots": roots,
        "children": children,
        "features": features.clip(0),
        "thresholds": thresholds,
        "shares": (values[:, 0] / values.sum(axis=2)).astype(np.float32),
    }


def kernel(name: str, products: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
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


def vote_logits(shares: np.ndarray) -> np.ndarray:
    return np.log(shares + VOTE_FLOOR)


def widen(logits: np.ndarray, present: np.ndarray, classes: int) -> np.ndarray:
    every_class = np.full((len(logits), classes), ABSENT_LOGIT, np.float32)
    every_class[:, present] = logits
    return every_class
