"""Batches for a Train worker, from its Ray Data shards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray.train
import torch
from ray.data.collate_fn import ArrowBatchCollateFn

from imgcls.data.augment import augment
from imgcls.data.shards import from_column
from imgcls.training.batches import Batch, Batches, ResidentBatches, mix
from imgcls.training.task import Encoded, Task
from imgcls.training.team import Team

SHUFFLE_BYTES = 64 * 2**20


def make_batches(task: Task, team: Team, resident: bool, encoded: Encoded | None) -> Batches:
    labels = torch.tensor(task.train_labels, device=team.device)
    if encoded:
        views, val = (torch.as_tensor(part, device=team.device) for part in vars(encoded).values())
        return ResidentBatches(team, views, labels, val)
    if resident:
        train = _gather("train", len(task.train_labels), task, team)
        val = _gather("val", len(task.val_labels), task, team)
        return ResidentBatches(team, train[None], labels, val, task.network.augmentation)
    return StreamedBatches(task, team, labels)


@dataclass
class Collate(ArrowBatchCollateFn):
    """Runs in Ray Data's prefetch threads. Given a seed, it augments."""

    task: Task
    seed: int | None = None

    def __call__(self, batch: pa.Table) -> Any:
        network = self.task.network
        pixels = torch.from_numpy(from_column(batch["pixels"], network.architecture.preprocessing))
        positions = torch.tensor(batch["position"].to_numpy())
        if network.augmentation and self.seed is not None:
            pixels = augment(pixels, network.augmentation, mix(self.seed, int(positions[0])))
        return {"pixels": pixels, "position": positions}


@dataclass(frozen=True)
class StreamedBatches:
    task: Task
    team: Team
    labels: torch.Tensor

    def train(self, batch_size: int, seed: int) -> Iterator[Batch]:
        network, on_gpu = self.task.network, self.team.on_gpu
        size, seed = self.team.share_of(batch_size), mix(seed, self.team.rank)
        buffer = SHUFFLE_BYTES // int(np.prod(network.architecture.preprocessing.shape))
        batches = ray.train.get_dataset_shard("train").iter_torch_batches(
            batch_size=size,
            drop_last=True,
            local_shuffle_buffer_size=max(size, min(buffer, 1024)),
            local_shuffle_seed=seed,
            # CPUs cannot augment as fast as a GPU trains, so a GPU does its own.
            collate_fn=Collate(self.task, None if on_gpu else seed),
            device=self.team.device,
            pin_memory=on_gpu,
            prefetch_batches=4 if on_gpu else 1,
        )
        for step, batch in enumerate(batches):
            pixels = batch["pixels"]
            if on_gpu and network.augmentation:
                pixels = augment(pixels, network.augmentation, mix(seed, step))
            yield pixels, self.labels[batch["position"]]

    def val(self, batch_size: int) -> Iterator[Batch]:
        """Ray's equal split would drop rows, so each worker reads all and keeps its own."""
        for batch in _whole("val", self.task, self.team, batch_size * self.team.size):
            mine = batch["position"] % self.team.size == self.team.rank
            if mine.any():
                yield batch["pixels"][mine], batch["position"][mine]


def _whole(name: str, task: Task, team: Team, batch_size: int) -> Any:
    shard = ray.train.get_dataset_shard(name)
    return shard.iter_torch_batches(
        batch_size=batch_size, collate_fn=Collate(task), device=team.device
    )


def _gather(name: str, count: int, task: Task, team: Team) -> torch.Tensor:
    shape = (count, *task.network.architecture.preprocessing.shape)
    pixels = torch.empty(shape, dtype=torch.uint8, device=team.device)
    for batch in _whole(name, task, team, 256):
        pixels[batch["position"]] = batch["pixels"]
    return pixels
