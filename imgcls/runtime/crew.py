"""A Ray Train run that stays up for one trial after another.

Starting Train costs several seconds, more than many whole trials. And a trial that Tune kills can
keep its CPUs. So a trial asks its crew to start or stop, and only a fault ends the Train run early.
"""

import functools
import math
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, RunConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from imgcls.errors import describe
from imgcls.planning.placement import Placement
from imgcls.runtime.mailbox import PULSE, QUIT, STOP, Assignment, Channel

CLOSE_SECONDS = 8
MOST_SILENCE, SILENCE_AFTER_DEADLINE = 900, 120  # a worker at work reports every second
# Train runs the loop in a thread, whose own heap would hand back every tensor over 64 MB.
ALLOCATOR_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1"}


@dataclass
class CrewLostError(Exception):
    cause: str
    retryable: bool
    """A process or node died, as against an error that would only recur."""


class SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the node's other GPUs


class OwnProcessGroup(BackendConfig):
    """Workers form their own group, which spares the trial and the controller importing torch."""

    @property
    def backend_cls(self) -> type[Backend]:
        return SharedDevices


class Crew:
    def __init__(self, work: Assignment, placement: Placement, mailbox: Any) -> None:
        name = f"{work.task.network.name}-{uuid.uuid4().hex[:6]}"
        self._orders, self._news = Channel(mailbox, f"{name}/in"), Channel(mailbox, f"{name}/out")
        self._training, self.deadline = False, math.inf
        self._thread = threading.Thread(target=self._fit, args=(name, work, placement), daemon=True)
        self._thread.start()

    def wait_until_ready(self) -> None:
        if self._training:
            self._training = False
            self._orders.send(STOP)
        self._receive()

    def ask(self, order: object) -> Any:
        """Start or continue a trial, and wait for its next record."""
        self._training = True
        self._orders.send(order)
        return self._receive()

    def close(self) -> None:
        for order in (STOP, QUIT):
            self._orders.send(order)
        self._thread.join(CLOSE_SECONDS)

    def _receive(self) -> Any:
        """A `TimeoutError` ends the Tune trial, and with it the Train run that hangs."""
        message = PULSE
        while message == PULSE:
            patience = max(0, self.deadline - time.time()) + SILENCE_AFTER_DEADLINE
            message = self._news.receive(min(patience, MOST_SILENCE))
        if isinstance(message, dict):
            raise CrewLostError(**message)
        return message

    def _fit(self, name: str, work: Assignment, placement: Placement) -> None:
        resources = {"CPU": placement.reserved_cpus, "GPU": placement.gpus}
        own_data = work.resident or placement.workers == 1
        serve = functools.partial(_serve, ray.put(replace(work, datasets={})), placement)
        in_order = ray.train.DataConfig.default_ingest_options()
        in_order.preserve_order = True  # or the same seed would give other batches
        try:
            with tempfile.TemporaryDirectory(prefix="imgcls-train-") as scratch:
                DataParallelTrainer(
                    serve,
                    train_loop_config={"orders": self._orders, "news": self._news},
                    backend_config=OwnProcessGroup(),
                    scaling_config=ray.train.ScalingConfig(
                        num_workers=placement.workers,
                        use_gpu=placement.gpus > 0,
                        resources_per_worker={k: v for k, v in resources.items() if v},
                        placement_strategy="SPREAD"
                        if placement.spread and not placement.gpus
                        else "PACK",
                    ),
                    datasets=work.datasets,
                    dataset_config=ray.train.DataConfig(
                        [] if own_data else ["train"], in_order, enable_shard_locality=False
                    ),
                    run_config=RunConfig(  # type: ignore[arg-type]
                        name=name,
                        storage_path=scratch,
                        worker_runtime_env={"env_vars": ALLOCATOR_ENVIRONMENT},
                        # The trial retries, since it can plan again for the nodes that are left.
                        failure_config=FailureConfig(controller_failure_limit=0),
                    ),
                ).fit()
        except Exception as error:
            self._news.send(_explain(error))


def _serve(work: Any, placement: Placement, channels: dict) -> None:
    from imgcls.runtime.worker import serve  # only workers pay for torch

    serve(ray.get(work), placement, **channels)


def _explain(error: Exception) -> dict[str, Any]:
    failures = list(getattr(error, "worker_failures", {}).values())
    lost = (
        "WorkerHealthCheck",
        "ActorDied",
        "ActorUnavailable",
        "Connection",
        "gloo",
        "NCCL",
        "Lost",
    )
    faults = [f for f in failures if not any(sign in f"{type(f)} {f}" for sign in lost)]
    return {"cause": describe((faults or failures or [error])[0]), "retryable": not faults}
