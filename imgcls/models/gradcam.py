"""Grad-CAM heat maps, for convolutional and attention-based networks alike."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from imgcls.models.network import Net


@contextlib.contextmanager
def keeping_outputs(module: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    """Those of every pass inside the block, so that explaining it needs no second pass."""
    batches: list[torch.Tensor] = []
    caller = threading.get_ident()

    def keep(module: object, inputs: object, output: torch.Tensor) -> None:
        if threading.get_ident() == caller:  # a server's threads may share one model
            batches.append(output)

    with module.register_forward_hook(keep):
        yield batches


def heat_maps(net: Net, feature_maps: Sequence[torch.Tensor], targets: np.ndarray) -> np.ndarray:
    """For each image, where the evidence for its target class lies: 0 to 1, at the input's size."""
    features, device = torch.cat(list(feature_maps)), net.trunk.mean.device
    # Only the head needs a backward pass. cuDNN's LSTM has none outside training.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        logits = net.logits(features.requires_grad_())
        chosen = logits.gather(1, torch.tensor(targets, device=device)[:, None])
        (gradient,) = torch.autograd.grad(chosen.sum(), features)
    weights = net.trunk.as_grid(gradient).mean((2, 3), keepdim=True)
    heat = (weights * net.trunk.as_grid(features.detach())).sum(1, keepdim=True)
    if features.ndim == 3:  # tokens are layer-normalised, so their zero means nothing
        heat = heat - heat.mean((2, 3), keepdim=True)
    heat = F.interpolate(heat.relu(), size=net.trunk.architecture.size, mode="bilinear")[:, 0]
    heat = heat - heat.amin((1, 2), keepdim=True)
    return (heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-12)).cpu().numpy()
