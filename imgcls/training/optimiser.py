"""Optimisers and learning-rate schedules."""

import math
from typing import Any

import torch
from torch import nn

from imgcls.study import Setting

WARM_UP = 0.1
PLATEAU_EPOCHS = 3
PLATEAU_FACTOR = 0.5
BLOCK_DECAY = 0.85  # earlier blocks of a backbone hold more general features, so they move less


def make_optimiser(
    module: nn.Module, setting: Setting, backbone_blocks: list[list[nn.Parameter]]
) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": block, "scale": BLOCK_DECAY**depth}
        for depth, block in enumerate(reversed(backbone_blocks))
    ]
    taken = {parameter for block in backbone_blocks for parameter in block}
    dense = {layer.weight for layer in module.modules() if isinstance(layer, nn.Linear)}
    rest = [p for p in module.parameters() if p.requires_grad and p not in taken]
    # Adding l2 × w² to the loss adds 2 × l2 × w to the gradient.
    decay = setting.l2 if setting.optimizer == "adamw" else 2 * setting.l2
    groups.append({"params": [p for p in rest if p in dense], "scale": 1, "weight_decay": decay})
    groups.append({"params": [p for p in rest if p not in dense], "scale": 1})
    if setting.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=setting.lr, fused=True)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[setting.optimizer]
    on_gpu = next(module.parameters()).is_cuda
    return kind(groups, lr=setting.lr, weight_decay=0, fused=True, capturable=on_gpu)


def learning_rate(setting: Setting, progress: float, val_losses: list[float]) -> float:
    """A function of the past alone, so a resumed or shortened trial needs no scheduler state."""
    if setting.schedule == "cosine":
        if progress < WARM_UP:
            return setting.lr * (0.1 + 0.9 * progress / WARM_UP)
        return setting.lr * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2
    rate, best, waited = setting.lr, math.inf, 0
    for loss in val_losses if setting.schedule == "plateau" else []:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        if waited == PLATEAU_EPOCHS:
            rate, waited = rate * PLATEAU_FACTOR, 0
    return rate
