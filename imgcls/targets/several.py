"""Any number of labels for each photo. Labels are a row of flags, and each class is a yes or no."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from imgcls.targets.background import NO_DEFECT, background_class
from imgcls.targets.contract import Calibration, Targets, same
from imgcls.targets.intervals import intervals, precision_interval, share_interval
from imgcls.targets.maps import CERTAIN, shown_classes
from imgcls.targets.metrics import average_precisions, balanced_weights, per_class, summarise

if TYPE_CHECKING:
    import torch

SEVERAL = "|"  # between the labels of one photo
CUTS, SOFTNESS = np.linspace(-4, 4, 81), 0.3  # in log-odds
PULL = 1e-4  # towards a threshold of a half, which settles ties


def names_in(label: str) -> list[str]:
    return label.split(SEVERAL) if label else []


def as_label(names: Iterable[str]) -> str:
    return SEVERAL.join(sorted(set(names)))


class SeveralLabels(Targets):
    multi_label = True

    def names(self, label: str) -> list[str]:
        return names_in(label)

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        rows = {text: np.isin(self.classes, names_in(text)) for text in set(texts)}
        return np.array([rows[text] for text in texts], bool).reshape(len(texts), len(self.classes))

    def text(self, label: np.ndarray) -> str:
        return as_label(self.classes[index] for index in np.flatnonzero(label))

    def marks(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        photos, classes = np.nonzero(np.c_[labels, ~labels.any(axis=1)])
        return photos, classes

    def background(self, named: str | None) -> int | None:
        """Here `no helmet` is a finding like any other."""
        return background_class(self.classes, named, NO_DEFECT) if len(self.classes) > 1 else None

    def zeroed(self, named: str | None) -> int | None:
        return None

    def balance(self, labels: np.ndarray) -> np.ndarray:
        return np.stack([balanced_weights(*problem) for problem in self.problems(labels)], axis=1)

    def weights(self, balance: Any, labels: Any) -> Any:
        return balance[0] * ~labels + balance[1] * labels

    def losses(self, logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="none")

    def is_right(self, logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
        return ((logits > 0) == labels).all(dim=1)

    def problems(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        return ((flags.astype(int), 2) for flags in labels.T)

    def joined(self, solutions: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([yes - no for no, yes in solutions])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return self.map_probabilities(logits.astype(np.float64))

    def calibration(self, logits: np.ndarray, labels: np.ndarray) -> Calibration:
        """Platt scaling with one slope for all labels, since a rare one could not give its own."""
        from scipy.optimize import minimize

        positives = labels.sum(axis=0)
        wanted = np.where(labels, 1 - 1 / (positives + 2), 1 / (len(labels) - positives + 2))
        is_learnt = abs(logits) < 5 * CERTAIN  # or it is from a fold that never saw the label
        given = np.where(is_learnt, logits, 0).astype(np.float64)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = given * math.exp(-values[0])
            odds = scaled + values[1:]
            errors = (self.probabilities(odds) - wanted) * is_learnt
            total = ((np.logaddexp(0, odds) - wanted * odds) * is_learnt).sum()
            return total, np.r_[-(errors * scaled).sum(), errors.sum(axis=0)]

        bounds = [(-3, 5), *[(-CERTAIN, CERTAIN)] * len(self.classes)]
        best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
        return Calibration(math.exp(best[0]), (best[1:] * math.exp(best[0])).astype(np.float32))

    def deciding_on(self, labels: np.ndarray, probabilities: np.ndarray) -> Self:
        """Each label's best F1, with soft cuts so that no one photo places the threshold."""
        cuts = []
        for flags, odds in zip(labels.T, _log_odds(probabilities).T, strict=True):
            taken = self.probabilities((odds[:, None] - CUTS) / SOFTNESS)
            f1 = per_class(taken[flags].sum(axis=0), flags.sum(), taken.sum(axis=0))["f1"]
            cuts.append(CUTS[(f1 - PULL * CUTS**2).argmax()])
        return replace(self, thresholds=self.probabilities(np.array(cuts)).round(3).tolist())

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= np.array(self.thresholds)

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return np.where(self.decide(probabilities), probabilities, 1 - probabilities).prod(axis=1)

    def margins(self, logits: np.ndarray, temperature: float) -> np.ndarray:
        return abs(logits - temperature * self.least_odds()).min(axis=1)

    def margin_noise(self, rounded: np.ndarray, exact: np.ndarray) -> float:
        return float(np.sqrt(np.mean((rounded - exact) ** 2)))

    def scores(
        self, labels: np.ndarray, probabilities: np.ndarray, answers: np.ndarray | None = None
    ) -> dict[str, float]:
        answers = self.decide(probabilities) if answers is None else answers
        loss = -np.log(np.where(labels, probabilities, 1 - probabilities).clip(1e-12)).mean()
        found = {"loss": loss, **summarise(_totals(labels, answers))}
        found["accuracy"] = same(labels, answers).mean()
        found["mean_average_precision"] = self.merit(labels, probabilities)
        return {name: float(value) for name, value in found.items()}

    def merits(
        self, labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Mean average precision."""
        precisions, positives = average_precisions(labels, probabilities, units, weights)
        return precisions.sum(axis=1) / np.count_nonzero(positives, axis=1).clip(1)

    def _intervals(
        self,
        labels: np.ndarray,
        probabilities: np.ndarray,
        answers: np.ndarray,
        units: np.ndarray,
        is_constant: bool,
    ) -> dict[str, list[float]]:
        counts = self.counts(labels, answers, units)
        return intervals(counts, np.zeros((len(self.classes),) * 2), is_constant) | {
            "accuracy": share_interval(same(labels, answers), units),
            "mean_average_precision": precision_interval(labels, probabilities, units, is_constant),
        }

    def by_class(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        totals, whole = _totals(labels, self.decide(probabilities)), np.zeros(len(labels))
        precisions = average_precisions(labels, probabilities, whole, np.ones((1, 1)))[0][0]
        found = {"average_precision": precisions, "threshold": np.array(self.thresholds)}
        return per_class(*totals) | found | {"images": totals[1]}

    def surest_errors(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return (abs(probabilities - labels) * (self.decide(probabilities) != labels)).max(axis=1)

    def cell_odds(self, cells: np.ndarray, background: int | None) -> np.ndarray:
        return cells[..., shown_classes(len(self.classes), background)]

    def whole_odds(self, logits: np.ndarray, background: int | None) -> np.ndarray:
        return self.cell_odds(logits[:, None, None], background)

    def map_probabilities(self, odds: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -odds))

    def least_odds(self) -> np.ndarray:
        return _log_odds(np.array(self.thresholds))

    def of_large_photo(
        self, strongest: np.ndarray, tiles: np.ndarray, background: int | None
    ) -> np.ndarray:
        found = self.map_probabilities(strongest)
        if background is None:
            return found
        has_defect = (strongest > np.delete(self.least_odds(), background)).any()
        return np.insert(found, background, 0 if has_defect else 1 - found.max())

    def seeks_defects(self, background: int | None) -> bool:
        return True

    def onnx_probabilities(self, graph: Any, logits: str) -> str:
        return graph("Sigmoid", logits)

    def onnx_maps(self, graph: Any, cells: str, count: int, background: int | None) -> str:
        shown = shown_classes(len(self.classes), background)
        return graph("Sigmoid", graph("Gather", cells, shown, axis=1))


def _totals(labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return np.stack([labels & answers, labels, answers]).sum(axis=1)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    bounded = probabilities.astype(np.float64).clip(1e-12, 1 - 1e-12)
    return np.log(bounded / (1 - bounded))
