"""The one augmenter: a whole uint8 batch at a time, on any device, with fresh draws per image."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

from imgcls.data.augmentation import Augmentation

Uniform = Callable[[float, float], torch.Tensor]


def augment(pixels: torch.Tensor, settings: Augmentation, seed: int) -> torch.Tensor:
    """Takes and returns uint8 pixels shaped (images, height, width, channels)."""
    generator = torch.Generator(pixels.device).manual_seed(seed)

    def uniform(low: float, high: float) -> torch.Tensor:
        draws = torch.rand(len(pixels), generator=generator, device=pixels.device)
        return low + (high - low) * draws

    images = pixels.permute(0, 3, 1, 2).float()
    # Flips commute with blur and noise, so only those two need a random order.
    images = _move(images, settings, uniform)
    if settings.brightness:
        factor = uniform(1 - settings.brightness, 1 + settings.brightness)
        images = images.mul_(factor.view(-1, 1, 1, 1))
    late_noise = None
    if settings.noise:
        noise = torch.randn(images.shape, generator=generator, device=pixels.device)
        noise *= (255 * uniform(0, settings.noise)).view(-1, 1, 1, 1)
        early = (uniform(0, 1) < 0.5 * settings.random_order).view(-1, 1, 1, 1)
        images, late_noise = images + noise * early, noise * ~early
    if settings.blur:
        images = _blur(images, uniform(1e-3, settings.blur), math.ceil(3 * settings.blur))
    if late_noise is not None:
        images = images + late_noise
    return images.round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _move(images: torch.Tensor, settings: Augmentation, uniform: Uniform) -> torch.Tensor:
    """Flips, rotation, zoom and shift, in one resampling."""
    mirror_x = torch.where(uniform(0, 1) < 0.5 * settings.flip, -1.0, 1.0)
    mirror_y = torch.where(uniform(0, 1) < 0.5 * settings.vertical_flip, -1.0, 1.0)
    angle = uniform(-settings.rotation, settings.rotation).deg2rad()
    scale = uniform(1 - settings.zoom, 1 + settings.zoom)
    shift_x, shift_y = (uniform(-2 * settings.shift, 2 * settings.shift) for _ in range(2))
    cos, sin = scale * angle.cos(), scale * angle.sin()
    rows = [cos * mirror_x, -sin * mirror_y, shift_x, sin * mirror_x, cos * mirror_y, shift_y]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _blur(images: torch.Tensor, sigma: torch.Tensor, radius: int) -> torch.Tensor:
    """A separable Gaussian with its own width for each image, as one grouped convolution."""
    count, channels, height, width = images.shape
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = torch.softmax(-0.5 * (offsets / sigma[:, None]) ** 2, dim=1)
    kernels = kernels.repeat_interleave(channels, dim=0)
    planes = F.pad(images.reshape(1, -1, height, width), (radius,) * 4, mode="replicate")
    planes = F.conv2d(planes, kernels[:, None, :, None], groups=len(kernels))
    planes = F.conv2d(planes, kernels[:, None, None, :], groups=len(kernels))
    return planes.reshape(count, channels, height, width)
