"""Grad-CAM heat maps, for convolutional and attention-based networks alike."""

import numpy as np
import torch
import torch.nn.functional as F

from imgcls.models.network import Net


def heat_maps(net: Net, pixels: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each image, where the evidence for its target class lies: 0 to 1, at the input's size."""
    device = net.trunk.mean.device
    with torch.no_grad():
        features = net.eval().feature_map(torch.tensor(pixels, device=device))
    # Only the head needs a backward pass. cuDNN's LSTM has none outside training.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        logits = net.head(net.trunk.pool(features.requires_grad_()))
        chosen = logits.gather(1, torch.tensor(targets, device=device)[:, None])
        (gradient,) = torch.autograd.grad(chosen.sum(), features)
    weights = net.trunk.as_grid(gradient).mean((2, 3), keepdim=True)
    heat = (weights * net.trunk.as_grid(features.detach())).sum(1, keepdim=True)
    if features.ndim == 3:  # tokens are layer-normalised, so their zero means nothing
        heat = heat - heat.mean((2, 3), keepdim=True)
    heat = F.interpolate(heat.relu(), size=pixels.shape[1:3], mode="bilinear")[:, 0]
    heat = heat - heat.amin((1, 2), keepdim=True)
    return (heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-12)).cpu().numpy()
