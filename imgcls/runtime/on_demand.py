"""The executor that users get: this process's threads at first, and Ray once it is started."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from imgcls.executor import Executor
from imgcls.hardware import cores
from imgcls.models.gpu import ORDERS_AT_ONCE
from imgcls.planning.placement import Node
from imgcls.training.fits import Scored


class OnDemand:
    def __init__(self, start_ray: Callable[[], Executor], own_gpu: bool = False) -> None:
        """With `own_gpu`, the machine's only GPU is driven from here, except to train networks."""
        self.is_started, self._ray, self._own_gpu = False, functools.cache(start_ray), own_gpu

    def start(self) -> None:
        self._ray()
        self.is_started = True

    def nodes(self) -> list[Node]:
        return self._ray().nodes() if self.is_started else [Node(cores(), int(self._own_gpu))]

    def grow(self, more: int, seconds: float) -> bool:
        return self.is_started and self._ray().grow(more, seconds)

    def map[Order, Result](
        self,
        function: Callable[[Order], Result],
        orders: Sequence[Order],
        name: str,
        on_gpus: bool = False,
        *more: Any,
        **options: Any,
    ) -> Iterator[Result]:
        on_own_gpu = on_gpus and self._own_gpu
        if self.is_started and not on_own_gpu:
            yield from self._ray().map(function, orders, name, on_gpus, *more, **options)
            return
        with ThreadPoolExecutor(ORDERS_AT_ONCE if on_own_gpu else cores()) as pool:
            yield from pool.map(function, orders)

    def sweep(self, *arguments: Any, **options: Any) -> list[Scored]:
        return self._ray().sweep(*arguments, **options)

    def train(self, *arguments: Any, **options: Any) -> None:
        torch.cuda.empty_cache()
        self._ray().train(*arguments, **options)
