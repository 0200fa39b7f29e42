"""One warm actor on each of a cluster's GPUs. Starting torch takes longer than most passes do."""

import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray

from imgcls.errors import ImgclsError, describe
from imgcls.models.gpu import ORDERS_AT_ONCE, gpu_problem, unusable
from imgcls.runtime import cluster

START_SECONDS = 60
MOST_LOSSES = 3  # of one order


class GpuWorker:
    def check(self) -> tuple[str, str, str | None]:
        node = ray.get_runtime_context().get_node_id()
        return node, ray.util.get_node_ip_address(), gpu_problem()

    def run[Order, Result](self, function: Callable[[Order], Result], order: Order) -> Result:
        return function(order)


class GpuPool:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._starting: dict[ray.ObjectRef, Any] = {}
        self._ready: list[Any] = []
        self._blocking: list[Any] = []  # each holds an unusable GPU, so that no trial is put on it

    def warm(self) -> None:
        """Afterwards `cluster.nodes` counts only the GPUs that work."""
        deadline = time.monotonic() + START_SECONDS
        self._refill()
        while self._starting and (left := deadline - time.monotonic()) > 0:
            ray.wait(list(self._starting), timeout=left)
            self._refill()

    def release(self) -> None:
        """Ray Train needs the GPUs for its own workers."""
        for actor in (*self._ready, *self._starting.values()):
            ray.kill(actor)
        self._ready, self._starting = [], {}

    def map[Order, Result](
        self, function: Callable[[Order], Result], orders: Sequence[Order], at_once: int
    ) -> Generator[Result, None, list[Order]]:
        """Results come as they finish. Returns the orders that are left if every GPU is lost."""
        waiting, losses = deque(range(len(orders))), Counter[int]()
        running: dict[ray.ObjectRef, tuple[Any, int]] = {}
        while running or (waiting and cluster.gpus()):
            self._refill()
            busy = Counter(actor for actor, _ in running.values())
            for actor in (a for turn in range(at_once) for a in self._ready if busy[a] <= turn):
                if waiting:
                    at = waiting.popleft()
                    running[actor.run.remote(function, orders[at])] = actor, at
            ended = ray.wait([*running, *self._starting], timeout=1)[0]
            for answer in running.keys() & ended:
                actor, at = running.pop(answer)
                try:
                    yield ray.get(answer)
                except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as error:
                    self._ready = [other for other in self._ready if other is not actor]
                    waiting.appendleft(at)
                    losses[at] += 1
                    if losses[at] == MOST_LOSSES:
                        raise ImgclsError(f"GPU workers keep dying: {describe(error)}") from None
        return [orders[at] for at in waiting]

    def _refill(self) -> None:
        """Takes in the actors that have started, and starts one for each GPU that has none."""
        answers = list(self._starting)
        for answer in ray.wait(answers, num_returns=len(answers), timeout=0)[0] if answers else ():
            actor = self._starting.pop(answer)
            try:
                node, address, problem = ray.get(answer)
            except ray.exceptions.RayActorError:
                continue
            (self._blocking if problem else self._ready).append(actor)
            if problem and node not in cluster.without_gpus:
                cluster.without_gpus.add(node)
                self._say(unusable(f"node {address}", problem))
        for _ in range(cluster.gpus() - len(self._ready) - len(self._starting)):
            kind: Any = ray.remote(GpuWorker)
            actor = kind.options(num_cpus=0, num_gpus=1, max_concurrency=ORDERS_AT_ONCE).remote()
            self._starting[actor.check.remote()] = actor
