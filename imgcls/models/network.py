"""The one torch module: uint8 pixels in, class logits out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from imgcls.models.architecture import Architecture
from imgcls.models.engine import BIAS
from imgcls.models.layers import Shape, build_layers
from imgcls.models.patch_head import PatchHead
from imgcls.models.precision import mixed_precision
from imgcls.models.transformers import transformer_of

VECTOR_LAYERS = ("average", "flatten", "lstm")


class Trunk(nn.Module):
    """Normalisation, then the backbone or the convolutions: all that keeps the image's layout."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, architecture: Architecture, dropout: float = 0) -> None:
        super().__init__()
        self.architecture = architecture
        side, _, channels = architecture.preprocessing.shape
        mean, std = [0.0] * channels, [1.0] * channels
        self.body: Any
        self.shape: Shape
        if backbone := architecture.backbone:
            from imgcls.models.backbones import create_backbone  # timm is slow to import

            self.body = create_backbone(backbone, side, architecture.blocks)
            mean, std = self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"]
            self.shape = (self.body.num_features * (2 if backbone.pooling == "mean_max" else 1),)
            self.depth = 0
        else:
            kinds = [layer.kind for layer in architecture.layers]
            self.depth = next((i for i, k in enumerate(kinds) if k in VECTOR_LAYERS), len(kinds))
            layers = architecture.layers[: self.depth]
            self.body, self.shape = build_layers(layers, (channels, side, side), dropout)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Takes (images, height, width, channels), which is channels-last."""
        images = pixels.permute(0, 3, 1, 2).float()
        if self.architecture.standardise:
            centred = images - images.mean((1, 2, 3), keepdim=True)
            deviation = centred.square().mean((1, 2, 3), keepdim=True).sqrt()
            images = centred / deviation.clamp_min(1)  # a flat image has none
        else:
            images = (images - 255 * self.mean) / (255 * self.std)
        body = self.body.forward_features if self.architecture.backbone else self.body
        return body(images).float()

    def patches(self, tokens: torch.Tensor) -> torch.Tensor:
        """Without the class tokens, which come first."""
        side = int((tokens.shape[1] - getattr(self.body, "num_prefix_tokens", 0)) ** 0.5)
        return tokens[:, -side * side :]

    def as_grid(self, features: torch.Tensor) -> torch.Tensor:
        """Whatever the body gives, as (images, channels, height, width)."""
        if features.ndim == 3:
            patches = self.patches(features).transpose(1, 2)
            return patches.unflatten(2, (int(patches.shape[2] ** 0.5), -1))
        if self.architecture.backbone and features.shape[1] != self.body.num_features:
            return features.permute(0, 3, 1, 2)
        return features

    def pool(self, features: torch.Tensor) -> torch.Tensor:
        """A backbone's embedding. Other trunks leave this step to their own layers."""
        if not (backbone := self.architecture.backbone):
            return features
        grid = self.as_grid(features)
        has_class_token = features.ndim == 3 and getattr(self.body, "global_pool", "") == "token"
        summary = features[:, 0] if has_class_token else grid.mean((2, 3))
        return summary if backbone.pooling == "mean" else torch.cat([summary, grid.amax((2, 3))], 1)


class Head(nn.Module):
    """The remaining layers, always in fp32. With no classes it passes its input on."""

    def __init__(self, trunk_shape: Shape, layers: tuple, classes: int, dropout: float) -> None:
        super().__init__()
        self.hidden, shape = build_layers(layers, trunk_shape, dropout)
        self.output: nn.Module = nn.Linear(shape[0], classes) if classes else nn.Identity()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.output(self.hidden(inputs))

    @torch.inference_mode()
    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.eval()(torch.tensor(features)).numpy()


class Net(nn.Module):
    def __init__(self, architecture: Architecture, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.trunk = Trunk(architecture, dropout)
        self.head = Head(
            self.trunk.shape, architecture.layers[self.trunk.depth :], classes, dropout
        )
        self.patches = None
        if architecture.patches:
            self.patches = PatchHead(architecture.patches, self.trunk.body.num_features, classes)
        self.is_transformer = bool(transformer_of(architecture))
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.logits(self.feature_map(pixels))

    def logits(self, feature_map: torch.Tensor) -> torch.Tensor:
        return self._with_patches(self.head(self.trunk.pool(feature_map)), feature_map)

    def feature_map(self, pixels: torch.Tensor) -> torch.Tensor:
        with mixed_precision(pixels.device, self.training, half=self.is_transformer):
            return self.trunk(pixels)

    def features_and_logits(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The features are a backbone's embedding, or else the last hidden layer."""
        pooled = self.trunk.pool(feature_map := self.feature_map(pixels))
        hidden = self.head.hidden(pooled)
        logits = self._with_patches(self.head.output(hidden), feature_map)
        return pooled if self.trunk.architecture.backbone else hidden, logits

    def cells(self, tokens: torch.Tensor) -> torch.Tensor:
        assert self.patches
        return self.patches.cells(self.trunk.patches(tokens))

    def _with_patches(self, logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return logits + self.patches(self.trunk.patches(tokens)) if self.patches else logits


def load_net(architecture: Architecture, weights: Mapping[str, np.ndarray]) -> Net:
    with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to use
        net = Net(architecture, len(weights.get(BIAS, ())))
    net.load_state_dict(as_tensors(weights))
    return net.eval()


def as_tensors(weights: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in cpu_state(module).items()}


def cpu_state(module: nn.Module) -> dict[str, torch.Tensor]:
    """A copy that safetensors accepts and that loads on any device."""
    layout = torch.contiguous_format
    state = module.state_dict()
    return {name: t.to("cpu", memory_format=layout, copy=True) for name, t in state.items()}
