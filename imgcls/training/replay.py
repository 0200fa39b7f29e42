"""A training step as one CUDA graph. Launching its kernels singly would leave the GPU waiting."""

import threading
import warnings
from collections import deque
from collections.abc import Callable

import torch

WARM_UP_STEPS = 10  # cuDNN has chosen its kernels by then, and the norms' momentum has settled
STEPS_AHEAD = 2  # of the GPU; more would outrun a deadline


class Replayed:
    """Its inputs keep their shapes, and each call overwrites the last one's result."""

    def __init__(self, step: Callable[..., torch.Tensor]) -> None:
        self._step, self._calls, self._is_recordable = step, 0, False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream, self._queued = torch.cuda.Stream(), deque[torch.Event]()

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        self._calls += 1
        if self._calls <= WARM_UP_STEPS:
            return self._warm_up(inputs)
        if not self._is_recordable:
            return self._step(*inputs)
        graph = self._graph or self._record(inputs)
        for kept, given in zip(self._inputs, inputs, strict=True):
            kept.copy_(given)
        graph.replay()
        self._queued.append(torch.cuda.current_stream().record_event())
        if len(self._queued) > STEPS_AHEAD:
            self._queued.popleft().synchronize()
        return self._result

    def _warm_up(self, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """A network that waits for the GPU in mid-step, as a few of timm's do, has no graph."""
        caller, warned = threading.get_ident(), []
        torch.cuda.synchronize()
        with warnings.catch_warnings(action="always"), torch.cuda.stream(self._stream):
            warnings.showwarning = lambda text, *_: warned.append((threading.get_ident(), text))
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        self._is_recordable = not any(
            thread == caller and "called a synchronizing" in str(text) for thread, text in warned
        )
        return result

    def _record(self, inputs: tuple[torch.Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._inputs, self._graph = [each.clone() for each in inputs], torch.cuda.CUDAGraph()
        # Ray Data's threads go on copying batches meanwhile.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._result = self._step(*self._inputs)
        return self._graph
