"""A plain transformer under ONNX Runtime, with one photo on each core."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from imgcls.hardware import release_freed_memory, usable_threads
from imgcls.models.architecture import Architecture
from imgcls.models.engine import Outputs, Weights
from imgcls.models.transformer_graph import transformer_graph


class OnnxEngine:
    on_gpu = False

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        int8: bool,
        threads: int | None,
        exits: bool = False,
    ) -> None:
        graph = transformer_graph(architecture, weights, int8)
        self.is_int8, self._threads, self._shape = int8, threads, graph.shape
        self._traces = architecture.traces
        self._session = graph.graph.session(graph.exits() if exits else graph.classifier())
        del graph
        release_freed_memory()  # building it took several times what it keeps

    def run(self, pixels: np.ndarray, explain: bool = False) -> Outputs:
        features, logits, grid = self._each(pixels)
        if self._traces:
            return Outputs(features, logits, cells=grid)
        if not explain:
            return Outputs(features, logits)
        above = (grid - grid.mean(axis=(1, 2), keepdims=True)).clip(0)
        return Outputs(features, logits, heat=above / above.max((1, 2), keepdims=True).clip(1e-12))

    def exits(self, pixels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        found = self._each(pixels)
        return list(zip(found[::2], found[1::2], strict=True))

    def _each(self, pixels: np.ndarray) -> list[np.ndarray]:
        whole = slice(self._shape.side * self._shape.patch)

        def run(photo: np.ndarray) -> list[np.ndarray]:
            return self._session.run(None, {"pixels": np.ascontiguousarray(photo[whole, whole])})

        with ThreadPoolExecutor(threads := self._threads or usable_threads()) as pool:
            found = list(pool.map(run, pixels) if threads > 1 else map(run, pixels))
        return [np.stack(parts) for parts in zip(*found, strict=True)]
