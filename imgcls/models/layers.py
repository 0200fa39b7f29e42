"""Turning declared layers into torch modules."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from imgcls.errors import ImgclsError
from imgcls.models.architecture import Layer
from imgcls.models.winograd import Convolution

Shape = tuple[int, ...]


class SequenceReader(nn.Module):
    def __init__(self, inputs: int, units: int, final_state: bool) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, units, batch_first=True)
        self.final_state = final_state

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        if steps.ndim == 4:
            steps = steps.flatten(2).transpose(1, 2)
        outputs = self.lstm(steps)[0]
        return outputs[:, -1] if self.final_state else outputs


class Dropout(nn.Dropout):
    """On a CPU torch draws each element's chance in turn; cutting up 64-bit draws is quicker."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training or input.is_cuda or input.ndim < 4 or not 0 < self.p < 1:
            return super().forward(input)
        draws = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        chances = draws.view(torch.int16).as_strided(input.shape, input.stride())
        kept = (chances >= int(self.p * 2**16) - 2**15).to(input.dtype)
        return input * kept.div_(1 - self.p)


def build_layers(layers: Sequence[Layer], shape: Shape, rate: float) -> tuple[nn.Sequential, Shape]:
    """The modules, and the shape of one image's output given that of its input."""
    modules: list[nn.Module] = []
    for position, layer in enumerate(layers):
        match layer.kind:
            case "conv":
                padding = layer.kernel // 2 * layer.padded
                modules += [Convolution(shape[0], layer.width, layer.kernel, padding=padding)]
                modules += [nn.ReLU(inplace=True)]
                side = shape[1] + 2 * padding - layer.kernel + 1
                shape = (layer.width, side, side)
            case "pool":
                # Pooling before a ReLU gives the same result from a quarter of the values.
                after_relu = bool(modules) and isinstance(modules[-1], nn.ReLU)
                modules.insert(len(modules) - after_relu, nn.MaxPool2d(2))
                shape = (shape[0], shape[1] // 2, shape[2] // 2)
            case "norm":
                modules += [(nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(shape[0])]
            case "dropout":
                modules += [Dropout(rate if layer.rate is None else layer.rate)]
            case "average":
                modules += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
                shape = shape[:1]
            case "flatten":
                modules += [nn.Flatten()]
                shape = (math.prod(shape),)
            case "lstm":
                is_last = all(later.kind != "lstm" for later in layers[position + 1 :])
                modules += [SequenceReader(shape[0], layer.width, final_state=is_last)]
                shape = (layer.width,)
            case "dense":
                modules += [nn.Linear(shape[0], layer.width), nn.ReLU(inplace=True)]
                shape = (layer.width,)
            case _:
                raise ImgclsError(f"Unknown layer {layer.kind!r}.")
        if min(shape) < 1:
            raise ImgclsError("The images are too small for this network: raise --image-size.")
    return nn.Sequential(*modules), shape
