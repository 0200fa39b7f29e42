"""What runs a network's weights: ONNX Runtime for a plain transformer on a CPU, or else torch."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from imgcls.models.architecture import Architecture
from imgcls.models.gpu import has_gpu
from imgcls.models.transformers import transformer_of

Weights = Mapping[str, np.ndarray]
"""Named as `Net` names them."""
WEIGHT, BIAS = "head.output.weight", "head.output.bias"
PARTNER = "partner."


class Outputs(NamedTuple):
    features: np.ndarray
    logits: np.ndarray
    cells: np.ndarray | None = None
    """A patch head's logits, shaped (photos, rows, columns, classes)."""
    heat: np.ndarray | None = None
    """Grad-CAM from 0 to 1, shaped likewise, if a network with no patch head was to explain."""


class Engine(Protocol):
    is_int8: bool
    on_gpu: bool

    def run(self, pixels: np.ndarray, explain: bool = False) -> Outputs: ...

    def exits(self, pixels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """A transformer's features and patch tokens, for each of `with_earlier_exits`."""


class Pair:
    """The first gives the features and the heat."""

    def __init__(self, first: Engine, second: Engine) -> None:
        self.first, self.second = first, second
        self.is_int8, self.on_gpu = first.is_int8 or second.is_int8, first.on_gpu

    def run(self, pixels: np.ndarray, explain: bool = False) -> Outputs:
        found, other = self.first.run(pixels, explain), self.second.run(pixels)
        cells = [part.cells for part in (found, other) if part.cells is not None]
        alike = [each for each in cells if each.shape == cells[0].shape]
        return found._replace(
            logits=found.logits + other.logits, cells=np.mean(alike, axis=0) if alike else None
        )

    def exits(self, pixels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.first.exits(pixels)


def parts_of(architecture: Architecture, weights: Weights) -> list[tuple[Architecture, Weights]]:
    own = {name: array for name, array in weights.items() if not name.startswith(PARTNER)}
    others = {name.removeprefix(PARTNER): weights[name] for name in weights.keys() - own.keys()}
    return list(zip(architecture.parts, (own, others), strict=False))


def open_engine(
    architecture: Architecture,
    weights: Weights,
    int8: bool = False,
    threads: int | None = None,
    exits: bool = False,
) -> Engine:
    """`int8` holds only where ONNX Runtime does the work. With `exits`, it need not `run`."""
    if architecture.partner:
        return Pair(
            *(open_engine(*part, int8, threads) for part in parts_of(architecture, weights))
        )
    if transformer_of(architecture) and not has_gpu():
        from imgcls.models.onnx_engine import OnnxEngine

        return OnnxEngine(architecture, weights, int8, threads, exits)
    from imgcls.models.torch_engine import TorchEngine

    return TorchEngine(architecture, weights, threads)
