"""The executor that users get: this process's threads at first, and Ray once it is started."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from imgcls.executor import Executor, Order, Result
from imgcls.hardware import cores
from imgcls.planning.placement import Node
from imgcls.training.fits import Scored


class OnDemand:
    def __init__(self, start_ray: Callable[[], Executor]) -> None:
        self.is_started, self._ray = False, functools.cache(start_ray)

    def start(self) -> None:
        self._ray()
        self.is_started = True

    def nodes(self) -> list[Node]:
        return self._ray().nodes() if self.is_started else [Node(cores())]

    def map(
        self,
        function: Callable[[Order], Result],
        orders: Sequence[Order],
        *more: Any,
        **options: Any,
    ) -> Iterator[Result]:
        if self.is_started:
            yield from self._ray().map(function, orders, *more, **options)
            return
        with ThreadPoolExecutor(cores()) as pool:
            yield from pool.map(function, orders)

    def sweep(self, *arguments: Any, **options: Any) -> list[Scored]:
        return self._ray().sweep(*arguments, **options)

    def train(self, *arguments: Any, **options: Any) -> None:
        self._ray().train(*arguments, **options)
