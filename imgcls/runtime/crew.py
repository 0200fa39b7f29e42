"""A Ray Train run that stays up for one trial after another.

Starting Train costs several seconds, more than many whole trials. And a trial that Tune kills can
keep its CPUs. So a trial asks its crew to start or stop, and only a fault ends the Train run early.
"""

import functools
import tempfile
import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, RunConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from imgcls.errors import describe
from imgcls.runtime.mailbox import Channel
from imgcls.training.placement import Placement
from imgcls.training.task import Task

READY, CONTINUE, STOP, QUIT = "ready", "continue", "stop", "quit"
CLOSE_SECONDS = 8
# Train runs the loop in a thread, whose heap cannot keep tensors over 64 MB. Huge pages make them
# cheap to fault in again, without the gigabytes that keeping them would cost.
ALLOCATOR_ENVIRONMENT = {"THP_MEM_ALLOC_ENABLE": "1"}


@dataclass(frozen=True, kw_only=True)
class Job:
    task: Task
    datasets: dict[str, Any] = field(default_factory=dict)
    resident: bool = False
    """Copy the pixels to each device once, instead of streaming them for each epoch."""
    embeddings: Any = None
    """A reference to the training views and validation outputs of a backbone's frozen part."""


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
    def __init__(self, job: Job, placement: Placement, mailbox: Any) -> None:
        name = f"{job.task.network.name}-{uuid.uuid4().hex[:6]}"
        self._orders, self._news = Channel(mailbox, f"{name}/in"), Channel(mailbox, f"{name}/out")
        self._training = False
        self._thread = threading.Thread(target=self._fit, args=(name, job, placement), daemon=True)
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
        message = self._news.receive()
        if isinstance(message, dict):
            raise CrewLostError(**message)
        return message

    def _fit(self, name: str, job: Job, placement: Placement) -> None:
        resources = {"CPU": placement.reserved_cpus, "GPU": placement.gpus}
        own_data = job.resident or placement.workers == 1
        serve = functools.partial(
            _serve, ray.put(job.task), job.resident, job.embeddings, placement
        )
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
                        placement_strategy="SPREAD" if placement.spread else "PACK",
                    ),
                    datasets=job.datasets,
                    dataset_config=ray.train.DataConfig([] if own_data else ["train"]),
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


def _serve(
    task: Any, resident: bool, embeddings: Any, placement: Placement, channels: dict
) -> None:
    from imgcls.runtime.worker import serve  # only workers pay for torch

    serve(Job(task=ray.get(task), resident=resident, embeddings=embeddings), placement, **channels)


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
