from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import learnable_pixels, untrained_model
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.gradcam import heat_maps, keeping_outputs
from imgcls.models.network import load_net
from imgcls.models.torch_engine import run_net


class ChannelsFirst(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, images):
        return self.net(images.permute(0, 2, 3, 1))


@pytest.mark.parametrize("name", ["bridge-cnn", "cnn-lstm", "lenet", "mobilenetv2"])
def test_matches_the_grad_cam_package(name):
    architecture = replace(ARCHITECTURES[name], size=96)
    net, (pixels, labels) = (
        load_net(architecture, untrained_model(architecture).weights),
        learnable_pixels(architecture, 4),
    )
    # Untrained statistics would leave next to no signal.
    torch.optim.swa_utils.update_bn([torch.tensor(pixels)], net)
    labels = np.r_[labels, 1 - labels]  # an untrained network may have evidence for one class only
    pixels = np.r_[pixels, pixels]
    with GradCAM(ChannelsFirst(net).eval(), [net.trunk]) as reference:
        images = torch.tensor(pixels).permute(0, 3, 1, 2).float()
        expected = reference(images, [ClassifierOutputTarget(label) for label in labels])
    assert expected.max() > 0.9
    with keeping_outputs(net.trunk) as maps:
        run_net(net, pixels)
    coarse = torch.tensor(heat_maps(net, maps)[np.arange(len(labels)), ..., labels])
    fine = torch.nn.functional.interpolate(coarse[:, None], 96, mode="bilinear")[:, 0]
    fine -= fine.amin((1, 2), keepdim=True)
    np.testing.assert_allclose(fine / (fine.amax((1, 2), True) + 1e-7), expected, atol=0.02)
