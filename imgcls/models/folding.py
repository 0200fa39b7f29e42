"""A network made quicker for inference, with the same outputs."""

import itertools

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from imgcls.models.network import Net

# In these timm families a norm that is declared after a convolution takes that one's output.
FAMILIES = ("EfficientNet", "MobileNetV3", "ResNet")


class QuickLinear(nn.Linear):
    """Through oneDNN. torch's own choice, MKL, leaves AVX-512 unused on AMD's processors."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.is_cpu and torch.is_inference_mode_enabled():
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return super().forward(input)


def for_inference(net: Net) -> Net:
    """In place, with norms merged into convolutions: it can no longer be trained or saved."""
    body = net.eval().trunk.body
    for layer in body.modules() if torch.backends.cpu.get_cpu_capability() == "AVX512" else ():
        if type(layer) is nn.Linear:
            layer.__class__ = QuickLinear
    for parent in list(body.modules()) if type(body).__name__ in FAMILIES else ():
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, getattr(norm, "act", nn.Identity()))
    return net
