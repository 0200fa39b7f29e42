"""Classification scores."""

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def margins(logits: np.ndarray) -> np.ndarray:
    """How far each photo's answer is ahead of the runner-up."""
    return np.diff(np.sort(logits)[:, -2:])[:, 0]


def balanced_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """Gives each class the same total weight; zero for one that is absent."""
    counts = np.bincount(labels, minlength=classes)
    return _ratio(len(labels) / np.count_nonzero(counts), counts)


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True classes down the side, predictions along the bottom."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def per_class(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": _ratio(hits, predicted),
        "recall": _ratio(hits, true),
        "f1": _ratio(2 * hits, true + predicted),
    }


def class_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    return per_class(matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0))


def scores(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    matrix = confusion_matrix(labels, probabilities.argmax(axis=1), probabilities.shape[1])
    summary = summarise(np.stack([matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)]))
    loss = -np.log(probabilities[np.arange(len(labels)), labels].clip(1e-12)).mean()
    return {"loss": float(loss)} | {name: float(value) for name, value in summary.items()}


def soft_f1(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Macro-F1 that counts probabilities and not answers, and so varies less."""
    truth = np.arange(probabilities.shape[1]) == labels[:, None]
    counts = np.stack([truth * probabilities, truth, probabilities]).sum(axis=1)
    return float(summarise(counts)["macro_f1"])


def rank(score: dict[str, float]) -> tuple[float, float]:
    """Higher is better: macro-F1, with ties going to the lower loss."""
    # Equally many mistakes, in other classes, move macro-F1 in its far digits only.
    return round(score["macro_f1"], 4), -score["loss"]


def summarise(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From hits, true and predicted counts, shaped (..., 3, classes).

    Macro scores average over the classes in the labels, which are the same for any model.
    """
    hits, true, predicted = np.moveaxis(counts, -2, 0)
    present = true > 0
    macro = per_class(hits, true, predicted)
    return {"accuracy": hits.sum(axis=-1) / true.sum(axis=-1)} | {
        f"macro_{name}": macro[name].sum(axis=-1) / present.sum(axis=-1)
        for name in ("f1", "precision", "recall")
    }


def _ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0.0)
