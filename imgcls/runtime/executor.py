"""The executor on Ray: maps run on Ray Data, sweeps on Tune, and networks on Train."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import ray

from imgcls.data.decode import BYTES_PER_PIXEL
from imgcls.hardware import cores
from imgcls.planning.placement import Node, Placement
from imgcls.runtime import cluster, pipelines
from imgcls.runtime.autoscaler import Autoscaler
from imgcls.runtime.gpu_pool import GpuPool
from imgcls.runtime.mailbox import PROGRESS, Assignment, Channel, open_mailbox
from imgcls.training.fits import Fittable, Scored
from imgcls.training.proposals import Proposals
from imgcls.training.task import Encoded, Inputs, Task
from imgcls.trials import Trial

NEGLIGIBLE_BYTES = 2**28
RESIDENT_BYTES = 2 * 2**30


class RayExecutor:
    is_started = True

    def __init__(
        self, say: Callable[[str], None] = print, scaler: Autoscaler | None = None
    ) -> None:
        self.gpus, self._scaler = GpuPool(say), scaler or Autoscaler(say)

    def start(self) -> None:
        pass

    def nodes(self) -> list[Node]:
        return cluster.nodes()

    def grow(self, more: int, seconds: float) -> bool:
        if has_grown := self._scaler.grow(more, seconds):
            self.gpus.warm()
        return has_grown

    def map[Order, Result](
        self,
        function: Callable[[Order], Result],
        orders: Sequence[Order],
        name: str,
        on_gpus: bool = False,
        per_task: int = 1,
        largest_pixels: int = 0,
    ) -> Iterator[Result]:
        memory = BYTES_PER_PIXEL * largest_pixels
        limit = min(memory, cluster.task_memory()) if memory > NEGLIGIBLE_BYTES else None
        gpus = self.gpus if on_gpus else None
        return pipelines.distribute(function, orders, name, gpus, per_task, limit)

    def sweep(self, name: str, fits: Sequence[Fittable], shared: Any) -> list[Scored]:
        from imgcls.runtime.sweep import run_sweep  # Tune takes a second to import

        return run_sweep(name, fits, shared)

    def train(
        self,
        task: Task,
        inputs: Inputs,
        proposals: Proposals,
        placement: Placement,
        on_record: Callable[[Trial], None],
        on_progress: Callable[[str, float, int], None],
    ) -> None:
        from imgcls.runtime.network_search import search_network

        self.gpus.release()
        work = Assignment(task=task, without_gpus=frozenset(cluster.without_gpus))
        if isinstance(inputs, Encoded):
            work = replace(work, encoded=ray.put(inputs))
        else:
            work = replace(
                work,
                datasets={
                    name: pipelines.pixel_dataset(shards, f"{task.network.name}-{name}")
                    for name, shards in vars(inputs).items()
                },
                resident=placement.gpus > 0
                and pipelines.shard_bytes([*inputs.train, *inputs.val]) <= RESIDENT_BYTES,
            )
            _end_idle_workers()
        with Channel(self._mailbox, PROGRESS).relayed_to(lambda message: on_progress(*message)):
            search_network(work, proposals, placement, self._mailbox, on_record)

    @functools.cached_property
    def _mailbox(self) -> Any:
        return open_mailbox()


def _end_idle_workers() -> None:
    """Those that embedded have imported torch, and would each hold 0.7 GB during training."""
    last_task = ray.remote(num_cpus=0, max_calls=1)(_linger)
    tasks = [last_task.remote() for _ in range(min(cores(), cluster.cpus()))]
    if tasks:
        ray.wait(tasks, num_returns=len(tasks), timeout=1)


def _linger() -> None:
    time.sleep(0.1)  # so that each task takes another worker
