"""A network with its optimiser: one training step, one validation pass, and their saved state."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from imgcls.models import precision
from imgcls.models.network import Head, Net, as_tensors
from imgcls.models.torch_engine import batch_size_for
from imgcls.study import Setting
from imgcls.training.batches import Batches
from imgcls.training.optimiser import make_optimiser
from imgcls.training.replay import Replayed
from imgcls.training.task import Task
from imgcls.training.team import Team


@dataclass
class Learner:
    task: Task
    setting: Setting
    team: Team
    steps: int = 0

    def __post_init__(self) -> None:
        task, device = self.task, self.team.device
        torch.manual_seed(task.seed)
        self.module, blocks = self._build()
        self.is_tuning = bool(blocks)
        self.module.to(device)
        torch.manual_seed(task.seed + self.team.rank)  # each worker draws its own dropout
        self.parallel: nn.Module = self.module
        if self.team.size > 1:
            if self.team.on_gpu:
                self.module = with_shared_norms(self.module)
            self.parallel = DistributedDataParallel(
                self.module, find_unused_parameters=bool(blocks)
            )
        self.optimiser = make_optimiser(self.module, self.setting, blocks)
        dtype = precision.fast_dtype(device.type)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        weights = task.targets.balance(task.train_labels)
        weights = weights if self.setting.class_weights else np.ones_like(weights)
        self.class_weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self.norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        self._replayed = Replayed(self._learn) if self.team.on_gpu and self.team.size == 1 else None

    def _build(self) -> tuple[nn.Module, list[list[nn.Parameter]]]:
        """The module to train, and the blocks of its backbone that train with it."""
        task, setting = self.task, self.setting
        architecture, classes = task.network.architecture, len(task.targets.classes)
        if task.embedding_width:
            shape = (task.embedding_width,)
            return Head(shape, architecture.layers, classes, setting.dropout), []
        net = Net(architecture, classes, setting.dropout)
        if not architecture.backbone:
            return net, []
        from imgcls.models.backbones import parameter_blocks, trunk_weights

        given = trunk_weights(architecture, task.pretrained) if task.pretrained else {}
        net.load_state_dict(net.state_dict() | as_tensors(given | (task.initial_head or {})))
        blocks = parameter_blocks(net.trunk.body)
        frozen = len(blocks) - math.ceil(setting.depth * len(blocks))
        for block in blocks[:frozen]:
            for parameter in block:
                parameter.requires_grad_(False)
        return net, blocks[frozen:]

    def start_epoch(self) -> None:
        self.parallel.train()
        if self.is_tuning:  # its head was fitted to features under the stored statistics
            for norm in self.norms:
                norm.eval()

    def step(self, inputs: torch.Tensor, labels: torch.Tensor, rate: float) -> torch.Tensor:
        """Returns this worker's summed loss, correct predictions and images."""
        self.steps += 1
        if not self.is_tuning:
            # A plain mean at first: a short trial would otherwise be scored on initial statistics.
            for norm in self.norms:
                norm.momentum = max(0.1, 1 / self.steps)
        if self._replayed:
            return self._replayed(inputs, labels, torch.full((), float(rate), device=inputs.device))
        return self._learn(inputs, labels, rate)

    def _learn(
        self, inputs: torch.Tensor, labels: torch.Tensor, rate: float | torch.Tensor
    ) -> torch.Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["scale"]
        targets = self.task.targets
        weights = targets.weights(self.class_weights, labels)
        # Divided by the global batch's weight, since workers hold uneven shares of it.
        global_weight = self.team.sum(weights.sum())
        logits = self.parallel(inputs)
        losses = targets.losses(logits, labels)
        loss = (losses * weights).sum() * self.team.size / global_weight
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        each = losses.detach().reshape(len(labels), -1).mean(dim=1)
        return torch.stack([each, targets.is_right(logits, labels), torch.ones_like(each)]).sum(
            dim=1
        )

    @torch.no_grad()
    def validation_logits(
        self, batches: Batches, on_batch: Callable[[], object] = int
    ) -> np.ndarray:
        task, device = self.task, self.team.device
        if self.team.size > 1:  # score the statistics that will be saved: the leader's
            for buffer in self.module.buffers():
                torch.distributed.broadcast(buffer, 0)
        self.module.eval()
        table = torch.zeros(len(task.val_labels), len(task.targets.classes) + 1, device=device)
        size = (
            1024 if task.embedding_width else batch_size_for(task.network.architecture.size, device)
        )
        for inputs, positions in batches.val(size):
            table[positions] += F.pad(self.module(inputs), (0, 1), value=1)
            on_batch()
        table = self.team.sum(table).cpu()
        if not (table[:, -1] == 1).all():
            raise RuntimeError("Validation did not count each image exactly once.")
        return table[:, :-1].numpy()

    def checkpoint(self, extra: dict) -> bytes:
        parts = {"module": self.module, "optimiser": self.optimiser, "scaler": self.scaler}
        state = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
        content = io.BytesIO()
        torch.save(state | {"steps": self.steps, "extra": extra}, content)
        return content.getvalue()

    def restore(self, checkpoint: bytes) -> dict:
        state = torch.load(io.BytesIO(checkpoint), self.team.device, weights_only=True)
        self.module.load_state_dict(state["module"])
        # It may have been saved on another kind of device, with other settings and no loss scale.
        own_groups = {"param_groups": self.optimiser.state_dict()["param_groups"]}
        self.optimiser.load_state_dict(state["optimiser"] | own_groups)
        self.scaler.load_state_dict(state["scaler"] or self.scaler.state_dict())
        self.steps = state["steps"]
        return state["extra"]


def with_shared_norms(module: nn.Module) -> nn.Module:
    """torch's own converter would drop the activation that timm keeps inside a norm."""
    from timm.layers import convert_sync_batchnorm

    return convert_sync_batchnorm(module)
