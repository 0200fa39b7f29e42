"""A plain transformer under ONNX Runtime, with one photo on each core."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imgcls.hardware import usable_threads
from imgcls.models.architecture import Architecture
from imgcls.models.engine import Outputs, Weights
from imgcls.models.transformer_graph import TransformerGraph
from imgcls.models.transformers import transformer_of


@dataclass
class OnnxEngine:
    architecture: Architecture
    weights: Weights
    is_int8: bool
    threads: int | None
    on_gpu: bool = False
    _sessions: dict[Callable, Any] = field(default_factory=dict)
    _opening: threading.Lock = field(default_factory=threading.Lock)

    def run(self, pixels: np.ndarray, explain: bool = False) -> Outputs:
        features, logits, evidence = self._each(TransformerGraph.classifier, pixels)

        def heat(targets: np.ndarray) -> np.ndarray:
            chosen = evidence[np.arange(len(targets)), :, targets]
            above = (chosen - chosen.mean(axis=1, keepdims=True)).clip(0)
            above /= above.max(axis=1, keepdims=True).clip(1e-12)
            return above.reshape(len(above), *[int(above.shape[1] ** 0.5)] * 2)

        return Outputs(features, logits, heat if explain else None)

    def exits(self, pixels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        found = self._each(TransformerGraph.exits, pixels)
        return list(zip(found[::2], found[1::2], strict=True))

    def _each(self, ending: Callable, pixels: np.ndarray) -> list[np.ndarray]:
        with self._opening:
            if ending not in self._sessions:
                graph = TransformerGraph(self.architecture, self.weights)
                self._sessions[ending] = ending(graph.in_int8() if self.is_int8 else graph)
        shape, session = transformer_of(self.architecture), self._sessions[ending]
        assert shape
        whole = slice(shape.side * shape.patch)

        def run(photo: np.ndarray) -> list[np.ndarray]:
            return session.run(None, {"pixels": np.ascontiguousarray(photo[whole, whole])})

        with ThreadPoolExecutor(threads := self.threads or usable_threads()) as pool:
            found = list(pool.map(run, pixels) if threads > 1 else map(run, pixels))
        return [np.stack(parts) for parts in zip(*found, strict=True)]
