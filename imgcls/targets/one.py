"""One label for each photo. Labels are class numbers, and the classes share a probability."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from imgcls.targets.background import NO_DEFECT, NO_THING, background_class
from imgcls.targets.contract import Calibration, Targets
from imgcls.targets.intervals import counts_by_unit, intervals
from imgcls.targets.maps import CERTAIN, STRONGEST, shown_classes
from imgcls.targets.metrics import balanced_weights, confusion_matrix, per_class, summarise

if TYPE_CHECKING:
    import torch


class OneLabel(Targets):
    multi_label = False

    def names(self, label: str) -> list[str]:
        return [label]

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[text] for text in texts], int)

    def text(self, label: np.ndarray) -> str:
        return self.classes[int(label)]

    def marks(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, None] == np.arange(len(self.classes))

    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(labels)), labels

    def background(self, named: str | None) -> int | None:
        return background_class(self.classes, named, NO_DEFECT, NO_THING)

    def zeroed(self, named: str | None) -> int | None:
        return self.background(named)

    def balance(self, labels: np.ndarray) -> np.ndarray:
        return balanced_weights(labels, len(self.classes))

    def weights(self, balance: Any, labels: Any) -> Any:
        return balance[labels]

    def losses(self, logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits.movedim(-1, 1), labels, reduction="none")

    def is_right(self, logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
        return logits.argmax(dim=1) == labels

    def problems(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        yield labels, len(self.classes)

    def joined(self, solutions: Sequence[np.ndarray]) -> np.ndarray:
        return solutions[0]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        shifted = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
        return shifted / shifted.sum(axis=1, keepdims=True)

    def calibration(self, logits: np.ndarray, labels: np.ndarray) -> Calibration:
        """One divisor for all logits, so no prediction changes."""
        from scipy.optimize import minimize_scalar

        rows = np.arange(len(labels))
        runner_up = np.where(self.marks(labels), -np.inf, logits).argmax(axis=1)
        # As in Platt scaling, a little doubt keeps faultless answers from giving certainty.
        doubt = 1 / (len(labels) + 2)

        def loss(log_temperature: float) -> float:
            log_p = np.log(self.probabilities(logits / math.exp(log_temperature)).clip(1e-300))
            return -((1 - doubt) * log_p[rows, labels] + doubt * log_p[rows, runner_up]).mean()

        best = minimize_scalar(loss, bounds=(-3, 5), method="bounded").x
        return Calibration(math.exp(best), np.zeros(len(self.classes), np.float32))

    def deciding_on(self, labels: np.ndarray, probabilities: np.ndarray) -> Self:
        return self

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(axis=1)

    def margins(self, logits: np.ndarray, temperature: float) -> np.ndarray:
        return np.diff(np.sort(logits)[:, -2:])[:, 0]

    def margin_noise(self, rounded: np.ndarray, exact: np.ndarray) -> float:
        best = np.argsort(exact)[:, -2:]
        return float(np.sqrt(np.mean(np.diff(np.take_along_axis(rounded - exact, best, 1)) ** 2)))

    def scores(
        self, labels: np.ndarray, probabilities: np.ndarray, answers: np.ndarray | None = None
    ) -> dict[str, float]:
        summary = summarise(self._totals(labels, probabilities))
        loss = -np.log(probabilities[np.arange(len(labels)), labels].clip(1e-12)).mean()
        return {"loss": float(loss)} | {name: float(value) for name, value in summary.items()}

    def merits(
        self, labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Soft macro-F1."""
        counts = counts_by_unit(self.marks(labels), probabilities, units)
        return summarise(np.tensordot(weights, counts, 1))["macro_f1"]

    def _intervals(
        self,
        labels: np.ndarray,
        probabilities: np.ndarray,
        answers: np.ndarray,
        units: np.ndarray,
        is_constant: bool,
    ) -> dict[str, list[float]]:
        matrix, own = (
            confusion_matrix(labels, answers, len(self.classes)),
            np.eye(len(self.classes)),
        )
        # Mistakes go where they have gone, and once to the rarest other class.
        sizes = np.where(matrix.sum(axis=1) > 0, matrix.sum(axis=1), matrix.sum())
        taken_for = matrix * (1 - own) + own[(sizes + own * 2 * matrix.sum()).argmin(axis=1)]
        taken_for /= taken_for.sum(axis=1, keepdims=True)
        return intervals(self.counts(labels, answers, units), taken_for, is_constant)

    def by_class(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        totals = self._totals(labels, probabilities)
        return per_class(*totals) | {"images": totals[1]}

    def surest_errors(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self.confidence(probabilities) * (self.decide(probabilities) != labels)

    def _totals(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        answers = self.decide(probabilities)
        return np.stack(
            [self.class_counts(n) for n in (labels[labels == answers], labels, answers)]
        )

    def cell_odds(self, cells: np.ndarray, background: int | None) -> np.ndarray:
        """Against the photo's background, or else its runner-up.

        A head learns only from each class's strongest cells, so two classes' logits in one dull
        cell say nothing of which is there.
        """
        flat = cells.reshape(len(cells), -1, cells.shape[-1])
        pooled = np.sort(flat, axis=1)[:, -STRONGEST:].mean(axis=1)
        rival = np.sort(pooled)[:, -2] if background is None else pooled[:, background]
        return cells[..., shown_classes(cells.shape[-1], background)] - rival[:, None, None, None]

    def whole_odds(self, logits: np.ndarray, background: int | None) -> np.ndarray:
        cells = logits[:, None, None]
        if background is None:  # the rival is nothing, so the classes share it all
            return cells - cells.max(axis=-1, keepdims=True) + CERTAIN
        return self.cell_odds(cells, background)

    def map_probabilities(self, odds: np.ndarray) -> np.ndarray:
        """The classes share each cell with their rival, whose logit is zero."""
        top = odds.max(axis=-1, keepdims=True).clip(0)
        weights = np.exp(odds - top)
        return weights / (weights.sum(axis=-1, keepdims=True) + np.exp(-top))

    def least_odds(self) -> np.ndarray:
        return np.zeros(len(self.classes))

    def of_large_photo(
        self, strongest: np.ndarray, tiles: np.ndarray, background: int | None
    ) -> np.ndarray:
        if background is None:
            return tiles.mean(axis=0)
        shares = self.map_probabilities(strongest)
        return np.insert(shares, background, max(0, 1 - shares.sum()))

    def seeks_defects(self, background: int | None) -> bool:
        return background is not None

    def onnx_probabilities(self, graph: Any, logits: str) -> str:
        return graph("Softmax", logits, axis=1)

    def onnx_maps(self, graph: Any, cells: str, count: int, background: int | None) -> str:
        pooled = graph.mean_of_top(cells, min(STRONGEST, count), axis=2)
        if background is None:
            rival = graph("Gather", graph.several(2, "TopK", pooled, [2], axis=1)[0], [1], axis=1)
        else:
            rival = graph("Gather", pooled, [background], axis=1)
        shown = graph("Gather", cells, shown_classes(len(self.classes), background), axis=1)
        padded = graph("Pad", graph("Sub", shown, rival), [0, 0, 0, 0, 1, 0])
        return graph("Slice", graph("Softmax", padded, axis=1), [0], [-1], [1])
