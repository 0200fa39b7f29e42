"""What the loop needs of its data, and the source for data that lies whole on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from imgcls.data.augment import augment
from imgcls.study import Augmentation
from imgcls.training.team import Team

Batch = tuple[torch.Tensor, torch.Tensor]
GPU_VALUES = 2**24


class Batches(Protocol):
    def train(self, batch_size: int, seed: int) -> Iterator[Batch]:
        """Inputs and labels: this worker's part of each global batch of one epoch."""

    def val(self, batch_size: int) -> Iterator[Batch]:
        """Inputs and their positions in the validation split: each goes to exactly one worker."""


@dataclass(frozen=True)
class ResidentBatches:
    team: Team
    views: torch.Tensor
    """Shaped (views, images, ...): pixels have one view, a frozen backbone's embeddings several."""
    labels: torch.Tensor
    val_inputs: torch.Tensor
    augmentation: Augmentation | None = None

    def train(self, batch_size: int, seed: int) -> Iterator[Batch]:
        random = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self.labels), generator=random).to(self.team.device)
        view = torch.randint(len(self.views), order.shape, generator=random).to(self.team.device)
        team, steps = self.team, len(order) // batch_size
        mine = order[: steps * batch_size].view(steps, -1)[:, team.rank :: team.size]
        # A GPU takes as long to start on a few photos as to finish many.
        together = max(1, team.on_gpu * GPU_VALUES // (batch_size * self.views[0, 0].numel()))
        for step in range(0, steps, together):
            rows = mine[step : step + together].flatten()
            inputs = self.views[view[rows], rows]
            if self.augmentation:
                inputs = augment(inputs, self.augmentation, mix(seed, step * batch_size, team.rank))
            size = mine.shape[1]
            yield from zip(inputs.split(size), self.labels[rows].split(size), strict=True)

    def val(self, batch_size: int) -> Iterator[Batch]:
        everything = torch.arange(len(self.val_inputs), device=self.team.device)
        for positions in everything[self.team.rank :: self.team.size].split(batch_size):
            if len(positions):
                yield self.val_inputs[positions], positions


def mix(*numbers: int) -> int:
    """One seed from several; a tuple of integers hashes the same in every process."""
    return hash(numbers) % 2**32
