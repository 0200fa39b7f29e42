"""What the rest of imgcls may ask about labels, without knowing how many a photo can have."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from imgcls.targets.intervals import counts_by_unit, drawn
from imgcls.targets.metrics import summarise

if TYPE_CHECKING:
    import torch


class Calibration(NamedTuple):
    temperature: float
    shifts: np.ndarray
    """Added to each class's logit first."""

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return (logits + self.shifts) / np.float32(self.temperature)


@dataclass(frozen=True)
class Targets(ABC):
    """`labels` and `answers` have a row for each photo, in a form that only the subclass knows."""

    classes: list[str]
    thresholds: list[float] | None = None

    multi_label: ClassVar[bool]

    # Labels

    @abstractmethod
    def names(self, label: str) -> list[str]:
        """The classes in one photo's label."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> np.ndarray: ...

    @abstractmethod
    def text(self, label: np.ndarray) -> str:
        """Undoes `encode` for one photo."""

    @abstractmethod
    def marks(self, labels: np.ndarray) -> np.ndarray:
        """Whether each photo has each class."""

    @abstractmethod
    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Photos and their classes. Having no label counts as one more class."""

    def class_counts(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(self.pairs(labels)[1], minlength=len(self.classes))[: len(self.classes)]

    def rarest(self, labels: np.ndarray) -> np.ndarray:
        """The one class that stands for each photo when photos are sampled."""
        photos, classes = self.pairs(labels)
        order = np.lexsort((np.bincount(classes)[classes], photos))
        return classes[order[np.unique(photos[order], return_index=True)[1]]]

    @abstractmethod
    def background(self, named: str | None) -> int | None:
        """The class that means "nothing here", and so has no map."""

    @abstractmethod
    def zeroed(self, named: str | None) -> int | None:
        """The class whose logit a patch head holds at zero."""

    # Learning

    @abstractmethod
    def balance(self, labels: np.ndarray) -> np.ndarray:
        """A table of weights under which rare answers count as much as common ones."""

    @abstractmethod
    def weights(self, balance: Any, labels: Any) -> Any:
        """One for each of `losses`, as an array or a tensor."""

    @abstractmethod
    def losses(self, logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
        """The classes are the last axis of `logits`. There is a loss for each value in `labels`."""

    @abstractmethod
    def is_right(self, logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor": ...

    @abstractmethod
    def problems(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """As choices of one class, which is what a linear model fits: labels, and classes."""

    @abstractmethod
    def joined(self, solutions: Sequence[np.ndarray]) -> np.ndarray:
        """From each problem's rows, one for each of its classes, to one for each of ours."""

    # Deciding

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def calibration(self, logits: np.ndarray, labels: np.ndarray) -> Calibration: ...

    def calibrated(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.calibration(logits, labels)(logits)

    @abstractmethod
    def deciding_on(self, labels: np.ndarray, probabilities: np.ndarray) -> Self:
        """With the thresholds that suit these held-out predictions."""

    @abstractmethod
    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The answers."""

    def answer(self, probabilities: np.ndarray) -> str:
        """For one photo, as text."""
        return self.text(self.decide(probabilities[None])[0])

    def strongest(self, probabilities: np.ndarray) -> np.ndarray:
        """The likeliest class in each photo's answer, or of all if that has none."""
        return (probabilities + self.marks(self.decide(probabilities))).argmax(axis=1)

    @abstractmethod
    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """The chance that each photo's whole answer is right."""

    @abstractmethod
    def margins(self, logits: np.ndarray, temperature: float) -> np.ndarray:
        """How far each photo's logits are from another answer."""

    @abstractmethod
    def margin_noise(self, rounded: np.ndarray, exact: np.ndarray) -> float:
        """The typical error in a margin."""

    # Scoring

    @abstractmethod
    def scores(
        self, labels: np.ndarray, probabilities: np.ndarray, answers: np.ndarray | None = None
    ) -> dict[str, float]:
        """`answers`, if other thresholds than these gave them."""

    def scores_of_logits(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        return self.scores(labels, self.probabilities(logits))

    @abstractmethod
    def merits(
        self, labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """A score that counts probabilities, and so varies less, for each row of units' weights."""

    def merit(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return float(self.merits(labels, probabilities, np.zeros(len(labels)), np.ones((1, 1)))[0])

    def counts(self, labels: np.ndarray, answers: np.ndarray, units: np.ndarray) -> np.ndarray:
        return counts_by_unit(self.marks(labels), self.marks(answers), units)

    def scores_with_intervals(
        self,
        labels: np.ndarray,
        probabilities: np.ndarray,
        units: np.ndarray,
        answers: np.ndarray | None = None,
    ) -> dict[str, Any]:
        answers = self.decide(probabilities) if answers is None else answers
        result: dict[str, Any] = self.scores(labels, probabilities, answers)
        # A baseline gives every photo one answer, so no other outcome is possible.
        is_constant = varies(labels) and not varies(probabilities)
        for name, ends in self._intervals(
            labels, probabilities, answers, units, is_constant
        ).items():
            result[f"{name}_interval"] = [min(ends[0], result[name]), max(ends[1], result[name])]
        return result

    @abstractmethod
    def _intervals(
        self,
        labels: np.ndarray,
        probabilities: np.ndarray,
        answers: np.ndarray,
        units: np.ndarray,
        is_constant: bool,
    ) -> dict[str, list[float]]: ...

    def resampled(
        self, labels: np.ndarray, probabilities: np.ndarray, units: np.ndarray
    ) -> np.ndarray:
        """Macro-F1 in each draw. All models get the same weights, so differences are paired."""
        return summarise(drawn(self.counts(labels, self.decide(probabilities), units)))["macro_f1"]

    @abstractmethod
    def by_class(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """Precision, recall, F1 and `images` at the least."""

    @abstractmethod
    def surest_errors(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """How sure each photo's worst wrong answer is; zero if it has none."""

    # Maps

    @abstractmethod
    def cell_odds(self, cells: np.ndarray, background: int | None) -> np.ndarray:
        """From a patch head's calibrated logits, for the classes but the background."""

    @abstractmethod
    def whole_odds(self, logits: np.ndarray, background: int | None) -> np.ndarray:
        """Likewise for any other model, to which a photo is one cell."""

    @abstractmethod
    def map_probabilities(self, odds: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def least_odds(self) -> np.ndarray:
        """For each class, the log-odds from which a region is listed."""

    @abstractmethod
    def of_large_photo(
        self, strongest: np.ndarray, tiles: np.ndarray, background: int | None
    ) -> np.ndarray:
        """Probabilities, from each shown class's strongest log-odds and from the tiles'."""

    @abstractmethod
    def seeks_defects(self, background: int | None) -> bool:
        """Whether a photo can show none of the mapped classes."""

    @abstractmethod
    def onnx_probabilities(self, graph: Any, logits: str) -> str: ...

    @abstractmethod
    def onnx_maps(self, graph: Any, cells: str, count: int, background: int | None) -> str:
        """`map_probabilities` of `cell_odds`, from and to (photos, classes, `count` cells)."""


def varies(labels: np.ndarray) -> bool:
    """Whether these photos differ, so that there is something to learn."""
    return bool((labels != labels[:1]).any())


def same(labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """For each photo, whether its whole answer is right."""
    return (labels == answers).reshape(len(labels), -1).all(axis=1)
