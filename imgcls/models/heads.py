"""Linear and MLP heads on embeddings, fitted by scikit-learn and handed over as dense layers."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from imgcls.evaluation.metrics import balanced_weights
from imgcls.models.estimators import ABSENT_LOGIT, Params, Projection

MLP_UNITS = 128


@dataclass(frozen=True)
class FittedHead:
    layers: list[tuple[np.ndarray, np.ndarray]]
    """Weights shaped (inputs, outputs) and biases, with ReLU between layers."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        for weight, bias in self.layers[:-1]:
            features = np.maximum(features @ weight + bias, 0)
        return features @ self.layers[-1][0] + self.layers[-1][1]

    def after(self, projection: Projection) -> "FittedHead":
        """The same head for raw embeddings, with the scaling folded into its first layer."""
        weight, bias = self.layers[0]
        weight = weight / projection.scale[:, None]
        return FittedHead([(weight, bias - projection.mean @ weight), *self.layers[1:]])


def fit_head(params: Params, x: np.ndarray, y: np.ndarray, classes: int, seed: int) -> FittedHead:
    weights = balanced_weights(y, classes)[y]
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        if params["head"] == "linear":
            model = LogisticRegression(C=params["C"], max_iter=200).fit(x, y, weights)
            layers = [(model.coef_.T, model.intercept_)]
        else:
            # Adam's step size suits inputs of variance one each, not of total variance one.
            gain = np.float32(x.shape[1] ** 0.5)
            model = MLPClassifier(
                (MLP_UNITS,), alpha=10 / params["C"], max_iter=10, random_state=seed
            ).fit(x * gain, y, weights)
            layers = list(zip(model.coefs_, model.intercepts_, strict=True))
            layers[0] = (layers[0][0] * gain, layers[0][1])
    weight, bias = layers[-1]
    if weight.shape[1] == 1:
        weight, bias = np.c_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    every_weight, every_bias = np.zeros((len(weight), classes)), np.full(classes, ABSENT_LOGIT)
    every_weight[:, model.classes_], every_bias[model.classes_] = weight, bias
    layers[-1] = (every_weight, every_bias)
    return FittedHead([(w.astype(np.float32), b.astype(np.float32)) for w, b in layers])
