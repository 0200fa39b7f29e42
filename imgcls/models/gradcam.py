"""Grad-CAM heat maps, for convolutional and attention-based networks alike."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch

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


def heat_maps(net: Net, feature_maps: Sequence[torch.Tensor]) -> np.ndarray:
    """Where each class's evidence lies, from 0 to 1: shaped (photos, rows, columns, classes)."""
    heat = torch.cat([_evidence(net, features.clone()) for features in feature_maps]).relu()
    heat = heat - heat.amin((1, 2), keepdim=True)
    return (heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-12)).cpu().numpy()


def _evidence(net: Net, features: torch.Tensor) -> torch.Tensor:
    # Only the head needs a backward pass. cuDNN's LSTM has none outside training.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        totals = net.logits(features.requires_grad_()).sum(dim=0)
        gradients = (torch.autograd.grad(one, features, retain_graph=True)[0] for one in totals)
        weights = torch.stack([net.trunk.as_grid(each).mean((2, 3)) for each in gradients], dim=2)
    heat = torch.einsum("nfyx,nfc->nyxc", net.trunk.as_grid(features.detach()), weights)
    # Tokens are layer-normalised, so their zero means nothing.
    return heat - heat.mean((1, 2), keepdim=True) if features.ndim == 3 else heat
